"""Makes a grammar's masks hold for a vocabulary that cannot spell everything, and finds routes in tokens.

With a token for every byte, whatever the grammar can finish, the vocabulary can. Most others lack only
bytes that the grammar never needs, which its character sets show. For the rest we are *careful*: a token
stays in the mask only if a route of tokens is found from it to the end. That is far slower.
"""

from __future__ import annotations

import heapq
from itertools import count
from math import inf

import numpy as np

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.charset import partition
from nobody_sampler.masking.completion import Completion, completions, cost_bound
from nobody_sampler.masking.frames import UNKNOWN_COST
from nobody_sampler.masking.grammar import MaskGrammar
from nobody_sampler.masking.mask import TokenMask, pack
from nobody_sampler.masking.masker import Engine, Masker, Position
from nobody_sampler.masking.parser import State
from nobody_sampler.masking.work import Work
from nobody_sampler.vocabulary import Vocabulary

Route = tuple[int, ...]

# How far a search goes, in tokens tried. A new state counts for more, since its completion is worked out.
_ROUTE_TRIES = 200_000
_SHORTCUT_TRIES = 4_000
_TRIES_PER_STATE = 40
_BLOCK = 128  # bytes


class Guide:
    """Everything that the matchers of one compiled constraint share."""

    def __init__(
        self, grammar: MaskGrammar, vocabulary: Vocabulary, stop_ids: tuple[int, ...], limits: Limits
    ) -> None:
        named: set[int] = set()
        if grammar.references:
            with Work(limits, "max_compile_steps", "compile"):
                named.update(*(reference.token_ids(vocabulary) for reference in grammar.references))
        self.masker = Masker(grammar, vocabulary, stop_ids, named, limits)
        self._trie = self.masker.engine.splitter.trie
        self._blocks = self.masker.memo.table()
        self._dead_ends = self.masker.memo.table()
        self._stops = frozenset(self.masker.stop_ids)
        self._never_text = frozenset(self.masker.never_text)
        with Work(limits, "max_compile_steps", "compile"):
            self.careful = not self._spells_all_it_needs(grammar)
            start = self.masker.start()
        if self.careful and self.route(start) is None:
            raise self._unspellable(start)

    @staticmethod
    def of(grammar: MaskGrammar, vocabulary: Vocabulary, stop_ids: tuple[int, ...], limits: Limits) -> Guide:
        """The vocabulary keeps each guide for as long as its grammar lives."""
        guides: dict[tuple[int, ...], Guide] = Engine.of(vocabulary).guides.setdefault(grammar, {})
        return guides.get(stop_ids) or guides.setdefault(
            stop_ids, Guide(grammar, vocabulary, stop_ids, limits)
        )

    def _spells_all_it_needs(self, grammar: MaskGrammar) -> bool:
        """True if the character that a completion picks from any of the grammar's sets can be spelled."""
        vocabulary, engine = self.masker.vocabulary, self.masker.engine
        if any(reference.closing_token(vocabulary) in self._stops for reference in grammar.references):
            return False
        single_bytes = engine.single_bytes
        if self._never_text:
            single_bytes = single_bytes - {
                text[0] for t in self._never_text if len(text := vocabulary.texts[t]) == 1
            }
        if len(single_bytes) == 256:
            return True
        needed = "".join(chr(block.example()) for block, _ in partition(list(grammar.charsets()))).encode()
        if engine.splits_characters:
            needed += bytes(range(0x80, 0xC0))
        return single_bytes.issuperset(needed)

    def _unspellable(self, start: Position) -> ConstraintError:
        vocabulary = self.masker.vocabulary
        text = self.completion(start).text(vocabulary).decode(errors="replace")
        missing = next((char for char in text if self._spell(char.encode()) is None), text[:40])
        return ConstraintError(
            f"This vocabulary cannot spell any text that matches: it has no way to write {missing!r}.",
            place="vocabulary",
            remedy="Use a model with a byte-level tokenizer, or a constraint that does without that text."
            + (" A stop id is never text, so try without them." if self._stops else ""),
        )

    def mask(self, position: Position) -> TokenMask:
        mask, used_text = self.masker.mask(position)
        if self.careful:
            flags = mask.flags(len(self.masker.vocabulary)).copy()
            live: dict[State | None, bool] = {None: False, self.masker.finished: True}
            for token in np.flatnonzero(flags).tolist():
                state = self.masker.step(position, token)
                if state is not None and state not in live:
                    live[state] = self.route((state, token, position)) is not None
                flags[token] = live[state]
            mask = TokenMask(pack(flags))
            self.masker.memo.size += mask.words.nbytes
        if not used_text:
            position[0].mask = mask
        return mask

    def step(self, position: Position, token: int) -> State | None:
        """The state after a token of the vocabulary, or None if it is not allowed."""
        state = self.masker.step(position, token)
        if self.careful and state is not None and state is not self.masker.finished:
            return state if self.route((state, token, position)) is not None else None
        return state

    def completion(self, position: Position) -> Completion:
        return self._completions(position, 1)[0]

    def _completions(self, position: Position, most: int) -> list[Completion]:
        masker = self.masker
        return masker.run(completions, position[0], masker.recent(position), masker.vocabulary, most)

    def route(self, position: Position) -> Route | None:
        """A short list of tokens that finishes the text. Only a careful guide may find none."""
        state = position[0]
        route = state.route
        if route is None and state not in self._dead_ends:
            route = self._direct_route(position)
            if route is None:
                route = self._search(position, _ROUTE_TRIES)
            if route is None:
                self._dead_ends[state] = True
        return route

    def _direct_route(self, position: Position) -> Route | None:
        masker, state = self.masker, position[0]
        is_long = _BLOCK < masker.run(cost_bound, state) < UNKNOWN_COST
        ways = self._completions(position, 1 if is_long else 3)
        route = min((r for way in ways if (r := self._spell_all(way)) is not None), key=len, default=None)
        if route is not None and not any(way.used_text for way in ways):
            state.route = route
            masker.memo.size += 60 + 8 * len(route)
        return route

    def _spell_all(self, completion: Completion) -> Route | None:
        route: list[int] = []
        for part in completion.parts:
            tokens = [part] if isinstance(part, int) else self._spell(bytes(part))
            if tokens is None or not self._stops.isdisjoint(tokens):
                return None
            route += tokens
        return tuple(route)

    def _spell(self, text: bytes) -> list[int] | None:
        """A long text is spelled in blocks counted from its end, which the next completion will share."""
        if len(text) <= _BLOCK:
            return self._trie.fewest_tokens(text, self._never_text)
        tokens = self._trie.fewest_tokens(text[: len(text) % _BLOCK], self._never_text)
        for start in range(len(text) % _BLOCK, len(text), _BLOCK):
            block = text[start : start + _BLOCK]
            spelled = self._blocks.get(block)
            if spelled is None:
                spelled = self._blocks[block] = self._trie.fewest_tokens(block, self._never_text)
                self.masker.memo.size += 20 * _BLOCK
            if tokens is None or spelled is None:
                return self._trie.fewest_tokens(text, self._never_text)
            tokens += spelled
        return tokens

    def best_route(self, position: Position) -> Route | None:
        """Like `route`, but try harder: the shortest text is not always the one with the fewest tokens."""
        route = self.route(position)
        return route and (self._search(position, _SHORTCUT_TRIES, beat=len(route)) or route)

    def _search(self, start: Position, tries: int, beat: int | None = None) -> Route | None:
        """Try up to `tries` tokens, best first, for any route, or for the best with fewer than `beat`."""
        order = count()
        queue: list[tuple[int, int, Position, Route]] = [(0, 0, start, ())]
        depths = {start[0]: 0}
        best = None
        while queue and tries > 0:
            *_, position, route = heapq.heappop(queue)
            if beat is not None and len(route) + 1 >= beat:
                continue
            tokens = self.masker.mask(position)[0].ids().tolist()
            if beat is not None and len(tokens) > _SHORTCUT_TRIES:
                continue
            tries -= len(tokens)
            for token in tokens:
                state = self.masker.step(position, token)
                if state is None or state is self.masker.finished or depths.get(state, inf) <= len(route) + 1:
                    continue
                depths[state] = len(route) + 1
                following, path = (state, token, position), (*route, token)
                rest = self._direct_route(following)
                tries -= _TRIES_PER_STATE + 2 * len(rest or ())
                if rest is not None and beat is None:
                    return path + rest
                if rest is not None and beat is not None and len(path + rest) < beat:
                    best, beat = path + rest, len(path + rest)
                estimate = cost_bound(state) if rest is None else len(path + rest)
                heapq.heappush(queue, (estimate, next(order), following, path))
                if tries <= 0:
                    break
        return best
