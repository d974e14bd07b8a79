"""Spell completions in tokens, without paying again for the part that they share.

Deep inside `[[[[`, each new state's completion is one bracket followed by the last state's. So we keep a
`Tail` for each place in the grammar, with its stack, and a route is a few new tokens linked to a known one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nobody_sampler.caches import Table
from nobody_sampler.masking.automata import OneOf
from nobody_sampler.masking.parsing import (
    BOTTOM,
    Frame,
    Node,
    Place,
    Recent,
    State,
    Thread,
    complete,
    needs_text,
    thread_ending,
)
from nobody_sampler.work import spend

from .masker import Masker

BLOCK = 128  # a long text is spelled in blocks of this many bytes, counted from its end
_STEPS_PER_FRAME = 50
_LEAD = 3  # bytes, as the `"` of `"}`
LONGEST_TRIED = 2**14  # bytes of an ending that may not be the shortest


class Route:
    """Tokens that finish a text: some of its own, and then those of another route."""

    __slots__ = ("_rest", "_tokens", "length")

    def __init__(self, tokens: Sequence[int] = (), rest: Route | None = None) -> None:
        self._tokens, self._rest = tokens, rest
        self.length: int = len(tokens) + (rest.length if rest else 0)

    def __iter__(self) -> Iterator[int]:
        route: Route | None = self
        while route is not None:
            yield from route._tokens
            route = route._rest

    def first(self) -> int | None:
        return next(iter(self), None)

    def without_first(self) -> Route:
        route = self
        while not route._tokens and route._rest is not None:
            route = route._rest
        return Route(route._tokens[1:], route._rest)


class Tail(NamedTuple):
    """The end of a completion: bytes that do not fill a block yet, and the route after them."""

    head: bytes
    route: Route


_EMPTY = Tail(b"", Route())
_UNKNOWN = Tail(b"", Route())  # it depends on the text, or cannot be spelled in blocks


class Speller:
    def __init__(self, masker: Masker) -> None:
        self._masker, self._trie = masker, masker.engine.splitter.trie
        self._stops, self._never_text = frozenset(masker.stop_ids), frozenset(masker.never_text)
        self._blocks: Table[bytes, list[int] | None] = Table(masker.cache, 20 * BLOCK)
        self._tails: Table[Place, Tail] = Table(masker.cache, 300 + BLOCK, 100)
        barred = (masker.vocabulary.texts[token] for token in self._never_text)
        self.single_bytes = bytes(masker.engine.single_bytes - {text[0] for text in barred if len(text) == 1})

    def spell(self, text: bytes) -> list[int] | None:
        """`text` in as few tokens as possible, if it can be spelled."""
        return self._trie.fewest_tokens(text, self._never_text)

    def route(self, thread: Thread, recent: Recent) -> tuple[Route | None, bool]:
        """The thread's completion in tokens, if it can be spelled; and whether the text so far had a say."""
        first, node = thread_ending(thread)
        vocabulary, tail = self._masker.vocabulary, self._tail((node, thread[2]))
        if tail is not _UNKNOWN:
            tail = self._before(complete([first], BOTTOM, None, vocabulary).parts, tail)
            if route := self._spelled(tail):
                return route, False
        whole = complete([first, node], thread[2], recent, vocabulary)
        return self._spelled(self._before(whole.parts, _EMPTY)) or self._unblocked(
            whole.parts
        ), whole.used_text

    def can_finish(self, state: State) -> bool:
        """True if some ending is sure to have a route, which is far less work than to find a short one."""
        for lexeme, node, frame in sorted(state.threads, key=lambda thread: not isinstance(thread[0], OneOf)):
            if isinstance(lexeme, OneOf) and lexeme.labels:  # any word will do
                first, node = lexeme.words[0][lexeme.depth :], node.labelled(lexeme.labels[lexeme.words[0]])
            elif lexeme.reads_tokens or lexeme.cost() > BLOCK:
                continue
            else:
                first = lexeme.shortest()
            if frame.cost() + node.cost() > LONGEST_TRIED:
                continue
            if (tail := self._tail((node, frame))) is not _UNKNOWN and self.can_spell(first + tail.head):
                return True
        return False

    def can_spell(self, text: bytes) -> bool:
        """True if the text is sure to have tokens. The doubt begins just before a byte that has none."""
        doubtful = text[-len(rest) - _LEAD :] if (rest := text.lstrip(self.single_bytes)) else b""
        return self._spelled_block(doubtful) is not None

    def _spelled_block(self, block: bytes) -> list[int] | None:
        return self._blocks.get(block) or self._blocks.put(block, self.spell(block))

    def _tail(self, place: Place) -> Tail:
        pending: list[tuple[Place, list[bytearray | int] | None]] = []
        while (tail := self._tails.get(place)) is None:
            spend(3)
            own, following = self._own_part(*place)
            pending.append((place, own))
            if own is None or following is None:
                tail = _EMPTY
                break
            place = following
        for place, own in reversed(pending):
            tail = _UNKNOWN if own is None else self._before(own, tail)
            self._tails.put(
                place, tail, sum(len(part) // BLOCK for part in own or () if not isinstance(part, int))
            )
        return tail

    def _own_part(self, node: Node, frame: Frame) -> tuple[list[bytearray | int] | None, Place | None]:
        """What a node's ending writes before it comes to another place, and that place."""
        if needs_text(node):
            return None, None
        parts = node.ending()
        if parts and isinstance(last := parts[-1], Node):
            parts, following = parts[:-1], (last, frame)
        else:
            spend(-_STEPS_PER_FRAME)  # a token has paid for each frame, so no nesting is too deep to close
            following = None if frame is BOTTOM else frame.way_out()  # type: ignore[assignment]
        own = complete(parts, BOTTOM, None, self._masker.vocabulary)
        return None if own.used_text else own.parts, following

    def _before(self, parts: Sequence[bytearray | int], tail: Tail) -> Tail:
        for part in reversed(parts):
            if tail is _UNKNOWN:
                break
            if isinstance(part, int):
                rest = None if part in self._stops else self._spelled(tail)
                tail = _UNKNOWN if rest is None else Tail(b"", Route([part], rest))
                continue
            text, route, end = bytes(part) + tail.head, tail.route, len(part) + len(tail.head)
            while end > BLOCK:
                block, end = text[end - BLOCK : end], end - BLOCK
                if (tokens := self._spelled_block(block)) is None:
                    return _UNKNOWN
                route = Route(tokens, route)
            tail = Tail(text[:end], route)
        return tail

    def _spelled(self, tail: Tail) -> Route | None:
        tokens = None if tail is _UNKNOWN else self.spell(tail.head)
        return None if tokens is None else Route(tokens, tail.route)

    def _unblocked(self, parts: Sequence[bytearray | int]) -> Route | None:
        """A vocabulary with gaps may have no token that ends where a block does."""
        route: list[int] = []
        for part in parts:
            tokens = [part] if isinstance(part, int) else self.spell(bytes(part))
            if tokens is None or not self._stops.isdisjoint(tokens):
                return None
            route += tokens
        return Route(route)
