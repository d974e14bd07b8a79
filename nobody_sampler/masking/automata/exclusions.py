"""A lexeme without some of its words, such as any integer but those already in a unique array.

Without "12", the states after "" and "1" and "12" are `Excluding` ones, and the last does not accept. After
"13" or "120" no excluded word is left in reach, so the state is the base's own again, with its cached masks.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from nobody_sampler.work import spend

from .lexemes import READABILITY, Lexeme

_FEW_WORDS = 64


class Exclusion:
    """A lexeme without some of its words, which are given decoded. Adding a word gives a new one.

    The words lie in sorted runs whose sizes halve, so each new exclusion shares nearly all of them.

    Attributes:
        extendable: every word could be made longer, so leaving them out makes no dead end.
    """

    __slots__ = ("_first", "base", "extendable", "runs")

    def __init__(self, base: Lexeme) -> None:
        self.base = base
        self.runs: tuple[Sequence[bytes], ...] = ()
        self.extendable = False
        self._first: tuple[Lexeme | None] | None = None

    def plus(self, words: Iterable[bytes]) -> Self:
        larger = type(self)(self.base)
        runs, run = list(self.runs), sorted(words)
        while runs and len(runs[-1]) <= len(run):
            run = sorted([*runs.pop(), *run])
        larger.runs = (*runs, run)
        return larger

    def words(self) -> list[bytes]:
        return [word for run in self.runs for word in run]

    def __contains__(self, word: bytes) -> bool:
        return any((index := bisect_left(run, word)) < len(run) and run[index] == word for run in self.runs)

    def touches(self, prefix: bytes) -> bool:
        """Does a word start with `prefix`?"""
        for run in self.runs:
            index = bisect_left(run, prefix)
            if index < len(run) and run[index].startswith(prefix):
                return True
        return False

    def count(self, prefix: bytes) -> int:
        """How many words start with `prefix`?"""
        return sum(bisect_left(run, prefix + b"\xff") - bisect_left(run, prefix) for run in self.runs)

    def endings(self, prefix: bytes, among: Mapping[bytes, frozenset[bytes]]) -> frozenset[bytes]:
        """The texts of `among`, which are grouped by their first byte, that make `prefix` into a word."""
        found: list[bytes] = []
        for run in self.runs:
            first, end = bisect_left(run, prefix), bisect_left(run, prefix + b"\xff")
            if end - first <= _FEW_WORDS:
                found += [word[len(prefix) :] for word in run[first:end]]
                continue
            # Skip from one first byte to the next, and look only at those that some of `among` start with.
            while first < end:
                start = run[first][: len(prefix) + 1]
                rests = among.get(start[len(prefix) :], ())
                found += [rest for rest in rests if prefix + rest in self]
                first = bisect_left(run, start + b"\xff" if start != prefix else start + b"\0", first, end)
        return frozenset([rest for rest in found if rest in among.get(rest[:1], ())])

    def lexeme(self) -> Lexeme | None:
        """The first state, or None if no word is left."""
        if self._first is None:
            state = self.state(self.base, b"", b"")
            self._first = (state if not isinstance(state, Excluding) or state.is_live() else None,)
        return self._first[0]

    def state(self, base: Lexeme, prefix: bytes, escape: bytes) -> Lexeme:
        return Excluding(self, base, prefix, escape) if self.touches(prefix) else base


class Excluding(Lexeme):
    """A state of an `Exclusion` while the text could still become one of its words.

    `prefix` is the text so far, decoded, and `escape` an escape sequence that is half read.
    """

    __slots__ = ("base", "escape", "exclusion", "prefix")
    shared = False

    def __init__(self, exclusion: Exclusion, base: Lexeme, prefix: bytes, escape: bytes) -> None:
        self.accepting = base.accepting and prefix not in exclusion
        self.known_edges = None
        self.exclusion, self.base, self.prefix, self.escape = exclusion, base, prefix, escape

    def _step(self, byte: int, base: Lexeme) -> Lexeme | None:
        """The next state, which may be a dead end."""
        return self.exclusion.state(base, self.prefix + bytes([byte]), b"")

    def is_live(self) -> bool:
        """Is there a way on that ends in no excluded word? The first step off their paths shows one."""
        if self.exclusion.extendable:
            return True
        pending, seen = [self], set()
        while pending:
            state = pending.pop()
            if state.accepting:
                return True
            for byte, base in state.base.edges().items():
                spend(2)
                target = state._step(byte, base)
                if isinstance(target, Excluding):
                    if (key := (target.prefix, target.escape.lower())) not in seen:
                        seen.add(key)
                        pending.append(target)
                elif target is not None:
                    return True
        return False

    def _live_step(self, byte: int, base: Lexeme) -> Lexeme | None:
        target = self._step(byte, base)
        return None if isinstance(target, Excluding) and not target.is_live() else target

    def _expand(self) -> dict[int, Lexeme]:
        edges = self.base.edges().items()
        spend(2 * len(edges))
        return {byte: target for byte, base in edges if (target := self._live_step(byte, base)) is not None}

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        state: Lexeme | None = self
        while isinstance(state, Excluding) and offset < len(data):
            base = state.base.edges().get(data[offset])
            state = base and state._live_step(data[offset], base)
            offset += 1
            if state is not None and state.accepting:
                return state, offset
        return (state, offset) if state is None or offset == len(data) else state.advance(data, offset)

    def shortest(self) -> bytes:
        """Try the base's own ending; if that is excluded, step aside from it as early as possible."""
        text = b""
        state: Lexeme = self
        while isinstance(state, Excluding) and not state.accepting:
            ending = state.base.shortest()
            end, length = state.advance(ending, 0)
            if end is not None and end.accepting and length == len(ending):
                return text + ending
            byte, state = min(state.edges().items(), key=_way_out)
            text += bytes([byte])
        return text + (b"" if state.accepting else state.shortest())


def _way_out(edge: tuple[int, Lexeme]) -> tuple[bool, bool, float, tuple[bool, bool, bool, int]]:
    byte, target = edge
    base = target.base if isinstance(target, Excluding) else target
    return READABILITY[byte][2], isinstance(target, Excluding), base.cost(), READABILITY[byte]
