"""Terminals defined by a list of words: one of these, or anything but these.

They are what a schema adds of its own (keys, enums, the values seen so far), so they are met cold
all the time. Each keeps its words sorted and reads a whole token with one binary search.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence

from nobody_sampler.masking.grammar import Node
from nobody_sampler.masking.languages import ANYTHING
from nobody_sampler.masking.terminals import DONE, READABILITY, Done, Terminal
from nobody_sampler.masking.text import BACKSLASH, QUOTE, SHORT_ESCAPES, Text, quote_body
from nobody_sampler.masking.work import spend

_FEW_WORDS = 64
_WHOLE_ESCAPE = re.compile(rb"\\(?:[^u]|u[dD][89abAB]..\\u....|u(?![dD][89abAB])....)", re.DOTALL)


def unescape(body: bytes) -> bytes:
    """Replace the escapes in part of a JSON string. Half a UTF-8 character stays as it is."""

    def character(escape: re.Match[bytes]) -> bytes:
        if len(escape[0]) == 2:
            return bytes([SHORT_ESCAPES.get(escape[0][1], 0xFF)])
        try:
            return bytes.fromhex(escape[0].replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
        except ValueError:  # not a valid escape, so stand for something that no word holds
            return b"\xff"

    return _WHOLE_ESCAPE.sub(character, body) if BACKSLASH in body else body


class OneOf(Terminal):
    """One of some sorted words, none of which starts another; `depth` bytes of them have been read."""

    __slots__ = ("depth", "labels", "words")
    shared = False

    def __init__(self, words: Sequence[bytes], labels: Mapping[bytes, Hashable], depth: int = 0) -> None:
        self.accepting = False
        self._edges = None
        self.words, self.labels, self.depth = words, labels, depth

    def advance(self, data: bytes, offset: int) -> tuple[Terminal | None, int]:
        words = self.words
        text = words[0][: self.depth] + data[offset:]
        first = bisect_left(words, text)
        if first < len(words) and words[first].startswith(text):
            if words[first] == text:
                return Done(self.labels.get(text)), len(data)
            return OneOf(words[first : bisect_left(words, text + b"\xff")], self.labels, len(text)), len(data)
        if first and text.startswith(word := words[first - 1]):
            return Done(self.labels.get(word)), offset + len(word) - self.depth
        return None, offset

    def _expand(self) -> dict[int, Terminal]:
        following = sorted({word[self.depth] for word in self.words})
        return {byte: target for byte in following if (target := self.advance(bytes([byte]), 0)[0])}

    def shortest(self) -> bytes:
        return min(self.words, key=len)[self.depth :]

    def cheapest(self, then: Node) -> tuple[float, bytes]:
        """The word that is shortest together with what its label leads to, and that length."""
        least, best = math.inf, self.words[0]
        for word in self.words:
            if (cost := len(word) + then.labelled(self.labels[word]).cost()) < least:
                least, best = cost, word
        return least - self.depth, best


class Exclusion:
    """A terminal without some of its words, which are given decoded. Adding a word gives a new one.

    The words lie in sorted runs whose sizes halve, so each new exclusion shares nearly all of them.

    Attributes:
        roomy: every word could be made longer, so leaving them out makes no dead end.
    """

    __slots__ = ("_first", "base", "quoted", "roomy", "runs")

    def __init__(self, base: Terminal, quoted: bool) -> None:
        self.base, self.quoted = base, quoted
        self.runs: tuple[Sequence[bytes], ...] = ()
        self.roomy = quoted
        self._first: tuple[Terminal | None] | None = None

    def plus(self, words: Iterable[bytes]) -> Exclusion:
        larger = Exclusion(self.base, self.quoted)
        runs, run = list(self.runs), sorted(words)
        larger.roomy = self.roomy and (self._is_free_text() or not any(map(self._ends_for_good, run)))
        while runs and len(runs[-1]) <= len(run):
            run = sorted([*runs.pop(), *run])
        larger.runs = (*runs, run)
        return larger

    def over(self, base: Terminal) -> Exclusion:
        """The same words, taken out of another terminal."""
        other = Exclusion(base, self.quoted)
        other.runs, other.roomy = self.runs, False
        return other

    def words(self) -> list[bytes]:
        return [word for run in self.runs for word in run]

    def _is_free_text(self) -> bool:
        return isinstance(self.base, Text) and self.base.language is ANYTHING

    def _ends_for_good(self, word: bytes) -> bool:
        state = self.base.advance(quote_body(word.decode())[:-1], 0)[0]
        return state is not None and BACKSLASH not in state.edges()  # an escape can spell any character

    def __contains__(self, word: bytes) -> bool:
        return any((index := bisect_left(run, word)) < len(run) and run[index] == word for run in self.runs)

    def touches(self, prefix: bytes) -> bool:
        """Does a word start with `prefix`?"""
        for run in self.runs:
            index = bisect_left(run, prefix)
            if index < len(run) and run[index].startswith(prefix):
                return True
        return False

    def endings(self, prefix: bytes, among: Mapping[bytes, frozenset[bytes]]) -> frozenset[bytes]:
        """Those of `among`, which are grouped by their first byte, that make `prefix` into a word."""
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

    def terminal(self) -> Terminal | None:
        """The first state, or None if no word is left."""
        if self._first is None:
            state = self.state(self.base, b"", b"")
            self._first = (state if not isinstance(state, Excluding) or state.is_live() else None,)
        return self._first[0]

    def state(self, base: Terminal, prefix: bytes, escape: bytes) -> Terminal:
        return Excluding(self, base, prefix, escape) if self.touches(prefix) else base


class Excluding(Terminal):
    """A state of an `Exclusion` while the text could still become one of its words.

    `prefix` is the text so far, decoded, and `escape` an escape sequence that is half read.
    """

    __slots__ = ("base", "escape", "exclusion", "prefix")
    shared = False

    def __init__(self, exclusion: Exclusion, base: Terminal, prefix: bytes, escape: bytes) -> None:
        self.accepting = base.accepting and prefix not in exclusion
        self._edges = None
        self.exclusion, self.base, self.prefix, self.escape = exclusion, base, prefix, escape

    def _step(self, byte: int, base: Terminal) -> Terminal | None:
        """The next state, which may be a dead end."""
        exclusion = self.exclusion
        if not (self.escape or (exclusion.quoted and byte in (QUOTE, BACKSLASH))):
            return exclusion.state(base, self.prefix + bytes([byte]), b"")
        if not self.escape and byte == QUOTE:
            return None if self.prefix in exclusion else base
        escape = self.escape + bytes([byte])
        if _WHOLE_ESCAPE.fullmatch(escape):
            return exclusion.state(base, self.prefix + unescape(escape), b"")
        return Excluding(exclusion, base, self.prefix, escape)

    def is_live(self) -> bool:
        """Is there a way on that ends in no excluded word? The first step off their paths shows one."""
        if self.exclusion.roomy:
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

    def _live_step(self, byte: int, base: Terminal) -> Terminal | None:
        target = self._step(byte, base)
        return None if isinstance(target, Excluding) and not target.is_live() else target

    def _expand(self) -> dict[int, Terminal]:
        edges = self.base.edges().items()
        spend(2 * len(edges))
        return {byte: target for byte, base in edges if (target := self._live_step(byte, base)) is not None}

    def advance(self, data: bytes, offset: int) -> tuple[Terminal | None, int]:
        if self.escape or not self.exclusion.roomy or data.find(BACKSLASH, offset) >= 0:
            return self._advance_bytewise(data, offset)
        base, end = self.base.advance(data, offset)
        if base is DONE:
            return None if self.prefix + data[offset : end - 1] in self.exclusion else base, end
        return base and self.exclusion.state(base, self.prefix + data[offset:], b""), end

    def _advance_bytewise(self, data: bytes, offset: int) -> tuple[Terminal | None, int]:
        state: Terminal | None = self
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
        state: Terminal = self
        while isinstance(state, Excluding) and not state.accepting:
            ending = state.base.shortest()
            end, length = state.advance(ending, 0)
            if end is not None and end.accepting and length == len(ending):
                return text + ending
            byte, state = min(state.edges().items(), key=_way_out)
            text += bytes([byte])
        return text + (b"" if state.accepting else state.shortest())


def _way_out(edge: tuple[int, Terminal]) -> tuple[bool, bool, float, tuple[bool, bool, bool, int]]:
    byte, target = edge
    base = target.base if isinstance(target, Excluding) else target
    return READABILITY[byte][2], isinstance(target, Excluding), base.cost(), READABILITY[byte]
