"""Find a *route*: a short list of tokens that finishes the text.

After `{"name": "Al`, the parser's completion may be `","age":0}`, and its route is that text in the fewest
tokens. The budget counts routes.

Routes also keep a vocabulary with gaps free of dead ends. With a token for every byte, whatever the grammar
can finish, the vocabulary can. Most others lack only bytes that the grammar never needs, which its character
sets show. Otherwise a token stays in the mask only if a route is found from it, which is slower.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from itertools import count
from math import inf

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.caches import Table
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import partition
from nobody_sampler.masking.masks import Ids, TokenMask, pack
from nobody_sampler.masking.parsing import (
    LONGEST_DETOUR,
    UNKNOWN_COST,
    Completion,
    Fragment,
    State,
    cheapest_threads,
    complete,
    cost_bound,
    next_bytes,
    reads_tokens,
    thread_ending,
)
from nobody_sampler.vocabulary import Vocabulary, derived
from nobody_sampler.work import Work

from .destinations import destinations
from .masker import Engine, Masker, Position
from .rooms import Rooms
from .tails import BLOCK, LONGEST_TRIED, Route, Speller

# How far a search goes, in tokens tried. A new state counts for more, since its completion is worked out.
_ROUTE_TRIES = 200_000
_SHORTCUT_TRIES = 4_000
_TRIES_PER_STATE = 40
_FEW_TOKENS = 200  # are tried sooner than they are grouped
_PER_LOOKALIKE = 4  # bytes that are added to a state's estimate for each one like it that came before
_MOST_DETOURS = 6
_MOST_STOP_SETS = 8  # routers kept for one fragment


class Router:
    """Everything that the matchers of one compiled constraint share."""

    def __init__(
        self, fragment: Fragment, vocabulary: Vocabulary, stop_ids: tuple[int, ...], limits: Limits
    ) -> None:
        named: set[int] = set()
        if fragment.references:
            with Work(limits, "max_compile_steps", "compile"):
                named.update(*(reference.token_ids(vocabulary) for reference in fragment.references))
        self.masker = Masker(fragment, vocabulary, stop_ids, named, limits)
        self.speller = Speller(self.masker)
        self._dead_ends: Table[State, bool] = Table(self.masker.cache, 60)
        self._examples: Table[State, NDArray[np.bool_]] = Table(self.masker.cache, 200, 1)
        self._detours: tuple[tuple[int, bytes], ...] = ()  # how far before the gap each starts, and its text
        self._stops = frozenset(self.masker.stop_ids)
        with Work(limits, "max_compile_steps", "compile"):
            self.has_gaps = not self._spells_all_it_needs(fragment)
            start = self.masker.start()
        if self.has_gaps and self.route(start) is None:
            raise self._unspellable(start)

    @staticmethod
    def of(fragment: Fragment, vocabulary: Vocabulary, stop_ids: tuple[int, ...], limits: Limits) -> Router:
        """The vocabulary keeps the routers that were used last, for as long as their fragment lives."""
        routers: dict[tuple[int, ...], Router] = derived(vocabulary, Engine).routers.setdefault(fragment, {})
        known = routers.pop(stop_ids, None)
        router = routers[stop_ids] = known or Router(fragment, vocabulary, stop_ids, limits)
        for old in list(routers)[:-_MOST_STOP_SETS]:
            routers.pop(old, None)
        return router

    @cached_property
    def rooms(self) -> Rooms:
        return Rooms(self.masker, self.speller)

    @property
    def blank_tokens(self) -> list[int]:
        """The tokens that are only whitespace."""
        return derived(self.masker.vocabulary, _blank_tokens)

    def _spells_all_it_needs(self, fragment: Fragment) -> bool:
        """True if the character that a completion picks from any of the grammar's sets can be spelled."""
        vocabulary, engine = self.masker.vocabulary, self.masker.engine
        if any(reference.closing_token(vocabulary) in self._stops for reference in fragment.references):
            return False
        single_bytes = set(self.speller.single_bytes)
        if len(single_bytes) == 256:
            return True
        needed = "".join(chr(block.example()) for block, _ in partition(list(fragment.charsets()))).encode()
        if engine.splits_characters:
            needed += bytes(range(0x80, 0xC0))
        return single_bytes.issuperset(needed)

    def _unspellable(self, start: Position) -> ConstraintError:
        vocabulary = self.masker.vocabulary
        text = self.completion(start).text(vocabulary).decode(errors="replace")
        missing = next((char for char in text if self.speller.spell(char.encode()) is None), text[:40])
        return ConstraintError(
            f"This vocabulary cannot spell any text that matches: it has no way to write {missing!r}.",
            place="vocabulary",
            remedy="Use a model with a byte-level tokenizer, or a constraint that does without that text."
            + (" A stop id is never text, so try without them." if self._stops else ""),
        )

    def mask(self, position: Position) -> TokenMask:
        mask, used_text = self.masker.mask(position)
        if self.has_gaps:
            mask = self._without_dead_ends(position, mask)
            self.masker.cache.hold(None, mask.words.nbytes)
        if not used_text:
            position.state.mask = mask
        return mask

    def _without_dead_ends(self, position: Position, mask: TokenMask) -> TokenMask:
        """Try one token for all that lead to the same state, and the others one by one."""
        masker = self.masker
        flags = mask.flags(len(masker.vocabulary)).copy()
        live: dict[State | None, bool] = {None: False, masker.finished: True}

        def is_live(state: State | None, token: int) -> bool:
            if state is not None and state not in live:
                live[state] = self._is_live(Position(state, token, position))
            return live[state]

        numbers, states = destinations(masker, position)
        allowed, examples = np.flatnonzero(flags), np.full(len(states), -1)
        examples[numbers[allowed]] = allowed
        verdicts = [
            token >= 0 and is_live(s, token) for s, token in zip(states, examples.tolist(), strict=True)
        ]
        flags[allowed] = np.array(verdicts)[numbers[allowed]]
        # A token that leads nowhere as text may yet be read whole.
        for token in allowed[
            ~flags[allowed] if reads_tokens(position.state) else numbers[allowed] == 0
        ].tolist():
            flags[token] = is_live(masker.step(position, token), token)
        return TokenMask(pack(flags))

    def step(self, position: Position, token: int) -> State | None:
        """The state after a token of the vocabulary, or None if it is not allowed."""
        state = self.masker.step(position, token)
        if self.has_gaps and state is not None and state is not self.masker.finished:
            return state if self._is_live(Position(state, token, position)) else None
        return state

    def _is_live(self, position: Position) -> bool:
        """True if the vocabulary can finish the text.

        Thousands of states may need the same way round a gap, such as `,"":""}` for `}`. So the last ways
        that a search found are tried first.
        """
        masker, state = self.masker, position.state
        if state.can_end or state.route or masker.run(self.speller.can_finish, state):
            return True
        if state in self._dead_ends:
            return False
        text = self.completion(position).text(masker.vocabulary)
        gap = len(text) - len(text.lstrip(self.speller.single_bytes))
        for back, detour in self._detours:
            whole = text[: max(gap - back, 0)] + detour
            end = masker.run(masker.parser.feed, state, whole, masker.recent(position))[0]
            if end is not None and end.can_end and self.speller.can_spell(whole):
                return True
        if (route := self.route(position)) is not None:
            whole = b"".join(masker.vocabulary.tokens[token] for token in route)
            shared = next((at for at in range(gap) if text[at : at + 1] != whole[at : at + 1]), gap)
            self._detours = ((gap - shared, whole[shared:]), *self._detours[: _MOST_DETOURS - 1])
        return route is not None

    def completion(self, position: Position) -> Completion:
        masker, state = self.masker, position.state
        if state.can_end:
            return Completion()
        (thread,) = masker.run(cheapest_threads, state, 1)
        return masker.run(
            complete, masker.run(thread_ending, thread), thread[2], masker.recent(position), masker.vocabulary
        )

    def route(self, position: Position) -> Route | None:
        """A short list of tokens that finishes the text. Only a vocabulary with gaps may have none."""
        state = position.state
        route: Route | None = state.route
        if route is None and state not in self._dead_ends:
            route = self._direct_route(position)
            if route is None and (route := self._search(position, _ROUTE_TRIES)) is None:
                self._dead_ends.put(state, True)
        return route

    def _direct_route(self, position: Position) -> Route | None:
        route: Route | None = position.state.route or self.masker.run(self._spelled_completion, position)
        return route

    def _spelled_completion(self, position: Position) -> Route | None:
        state, recent = position.state, self.masker.recent(position)
        if state.can_end:
            return Route()
        is_long = BLOCK < cost_bound(state) < UNKNOWN_COST
        ways = [self.speller.route(thread, recent) for thread in cheapest_threads(state, 1 if is_long else 3)]
        route = min((route for route, _ in ways if route), key=lambda route: route.length, default=None)
        if route is not None and not any(used_text for _, used_text in ways):
            state.route = route
            self.masker.cache.hold(None, 120 + 8 * min(route.length, BLOCK))
        return route

    def best_route(self, position: Position) -> Route | None:
        """Like `route`, but try harder: the shortest text is not always the one with the fewest tokens."""
        route = self.route(position)
        return route and (self._search(position, _SHORTCUT_TRIES, beat=route.length) or route)

    def _search(self, start: Position, tries: int, beat: int | None = None) -> Route | None:
        """Try up to `tries` tokens, best first, for any route, or for the best with fewer than `beat`."""
        order = count()
        starts = self._along_completion(start) if beat is None else [(start, ())]
        queue = sorted(
            (cost_bound(here.state) + len(path), next(order), here, path) for here, path in starts[::-1]
        )
        depths: dict[Hashable, int] = {}
        alike, best = Counter[Hashable](), None
        while queue and tries > 0:
            *_, position, route = heapq.heappop(queue)
            if beat is not None and len(route) + 1 >= beat:
                continue
            allowed = self.masker.mask(position)[0].ids()
            if beat is not None and len(allowed) > _SHORTCUT_TRIES:
                continue
            tokens = (self._one_of_each(position, allowed) if beat is None else allowed).tolist()
            tries -= len(tokens)
            for token in tokens:
                state = self.masker.step(position, token)
                if state is None or state is self.masker.finished:
                    continue
                if (
                    beat is not None
                    and cost_bound(start.state) + LONGEST_DETOUR < cost_bound(state) < UNKNOWN_COST
                ):
                    continue
                following, path = Position(state, token, position), (*route, token)
                rest = self._direct_route(following) if beat is not None or state not in depths else None
                # Which states are one object depends on the caches, so the best route must not rest on that.
                likeness = state if beat is None else (*(rest or ()), frozenset(next_bytes(state)))
                if depths.get(likeness, inf) <= len(path):
                    continue
                depths[likeness] = len(path)
                tries -= _TRIES_PER_STATE + 2 * (rest.length if rest else 0)
                whole = rest and Route(path, rest)
                if whole and beat is None:
                    return whole
                if whole and beat is not None and whole.length < beat:
                    best, beat = whole, whole.length
                estimate = whole.length if whole else cost_bound(state)
                if beat is None:  # of a thousand states that differ only in a key, one is likely to do
                    alike[look := (estimate, frozenset(next_bytes(state)))] += 1
                    estimate += len(path) + _PER_LOOKALIKE * (alike[look] - 1)
                heapq.heappush(queue, (estimate, next(order), following, path))
                if tries <= 0:
                    break
        return best

    def _along_completion(self, start: Position) -> list[tuple[Position, tuple[int, ...]]]:
        """The positions on the completion as far as it can be spelled, each with the tokens that lead there.

        If a stop id bars the `}` of `","age":0}`, the way round is most likely just before that.
        """
        masker, offset = self.masker, 0
        text = self.completion(start).text(masker.vocabulary)[:LONGEST_TRIED]
        found: list[tuple[Position, tuple[int, ...]]] = [(start, ())]
        while ways := [
            w for w in masker.engine.splitter.trie.prefixes(text, offset) if w[0] not in self._stops
        ]:
            (token, offset), (here, path) = ways[-1], found[-1]
            if (state := masker.step(here, token)) is None:
                break
            found.append((Position(state, token, here), (*path, token)))
        return found

    def _one_of_each(self, position: Position, tokens: Ids) -> Ids:
        """Of many tokens, only the first that leads to each state, and those for which that is not known."""
        if len(tokens) <= _FEW_TOKENS or reads_tokens(position.state):
            return tokens
        if (kept := self._examples.get(position.state)) is None:
            numbers = destinations(self.masker, position)[0]
            kept = numbers == 0
            kept[np.unique(numbers, return_index=True)[1]] = True
            self._examples.put(position.state, kept, len(kept))
        return tokens[kept[tokens]]


def _blank_tokens(vocabulary: Vocabulary) -> list[int]:
    return [token for token, text in enumerate(vocabulary.texts) if text.isspace()]
