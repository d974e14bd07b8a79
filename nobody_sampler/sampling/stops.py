"""Find a stop string in the generated text, wherever the tokens' edges fall.

A special token adds nothing to the text, yet a stop string that holds its whole spelling still finds it.
In a turn with reasoning or calls, it counts only in the text of the answer.
"""

from __future__ import annotations

import codecs
import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nobody_sampler.constraints.rules.tracing import Readings
from nobody_sampler.constraints.tools import TurnConstraint
from nobody_sampler.constraints.tools.reading import TurnStream
from nobody_sampler.vocabulary import Vocabulary

_BY_BYTE = "surrogateescape"


class Stops(NamedTuple):
    """The end of a text, as far as a stop string could reach back.

    Attributes:
        tail: its last bytes, which start at the offset `base`.
        named: the offset and the spelling of each special token among them that a stop string spells.
        cut: where a stop string starts, once one has come.
        readings: in a turn, the ways to read the text. `base` is then where the sure text ends.
    """

    tail: bytes = b""
    base: int = 0
    named: tuple[tuple[int, bytes], ...] = ()
    cut: int | None = None
    readings: Readings | None = None


class StopFinder:
    """No stop string starts in the first `since` bytes, which are the user's own."""

    def __init__(self, vocabulary: Vocabulary, stop_strings: tuple[str, ...]) -> None:
        self._vocabulary, self.since = vocabulary, 0
        self._stops = [stop.encode() for stop in stop_strings]
        self._strings, self._longest = stop_strings, max(map(len, self._stops))
        self._stream: tuple[TurnConstraint, TurnStream] | None = None

    def after(self, end: Stops, token: int, text: bytes) -> Stops:
        """The text's end after a token that adds `text` to it."""
        known, tail, named = len(end.tail), end.tail + text, end.named
        spelling = b"" if text else self._vocabulary.tokens[token]
        if spelling and any(spelling in stop for stop in self._stops):
            named = (*named, (end.base + known, spelling))[-self._longest :]
        whole = Stops(tail, end.base, named)
        start = self._start(whole)
        found = (tail.find(stop, max(start, known - len(stop) + 1)) for stop in self._stops)
        cuts = (*(end.base + at for at in found if at >= 0), *self._spelled(whole, bytes.startswith))
        base = end.base + max(len(tail) - self._longest, 0)
        near = named and tuple(each for each in named if each[0] >= base)
        return Stops(tail[base - end.base :], base, near, min(cuts, default=None))

    def after_in_turn(self, end: Stops, turn: TurnConstraint, written: bytes, *, has_ended: bool) -> Stops:
        """The end of a turn whose text is now `written`."""
        if self._stream is None or self._stream[0] is not turn:
            self._stream = turn, turn.stream()
        dropped = int(self._vocabulary.strips_leading_space and written.startswith(b" "))
        # Reasoning may hold bytes that are not UTF-8. Each is one character here, so sizes stay right.
        stream, text = (
            copy.copy(self._stream[1]),
            codecs.utf_8_decode(written[dropped:], _BY_BYTE, has_ended)[0],
        )
        stream.readings = end.readings or stream.readings
        since = len(written[dropped : self.since].decode(errors=_BY_BYTE))
        cut, sure = stream.first_stop(text, self._strings, since, has_ended=has_ended)
        size = dropped + len(text[:sure].encode(errors=_BY_BYTE))
        return Stops(base=size, cut=None if cut is None else size, readings=stream.readings)

    def settled_size(self, end: Stops) -> int:
        """The text's length in bytes, without an ending that a stop string starts with."""
        tail, size = end.tail, end.base + len(end.tail)
        starts = range(self._start(end), len(tail))
        unsure = (end.base + at for at in starts for stop in self._stops if stop.startswith(tail[at:]))
        spelled = self._spelled(end, lambda rest, stop: stop.startswith(rest))
        return min(next(unsure, size), next(spelled, size))

    def _start(self, end: Stops) -> int:
        """Where in the tail a stop string can start: behind a prefill, or a space that the decoder drops."""
        is_dropped = self._vocabulary.strips_leading_space and not end.base and end.tail.startswith(b" ")
        return max(int(is_dropped), self.since - end.base)

    def _spelled(self, end: Stops, fits: Callable[[bytes, bytes], bool]) -> Iterator[int]:
        """Each offset from which the text, with its special tokens spelled out, `fits` a stop string."""
        if not end.named:
            return
        parts = [(end.base + at, bytes([byte])) for at, byte in enumerate(end.tail)]
        for offset, spelling in reversed(end.named):  # the last first, so that the earlier places stay right
            parts.insert(offset - end.base, (offset, spelling))
        stops = [stop for stop in self._stops if any(spelling in stop for _, spelling in end.named)]
        rest = b"".join(part for _, part in parts)
        for offset, part in parts:
            if any(fits(rest, stop) for stop in stops):
                yield offset
            rest = rest[len(part) :]
