"""The text that a chain has generated, and where a stop string ends it."""

from __future__ import annotations

import codecs
import copy
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator
from itertools import takewhile
from typing import NamedTuple, Self

from nobody_sampler.vocabulary import Vocabulary


class _Named(NamedTuple):
    """A special token that a stop string spells: how many tokens there were with it, and where it stands."""

    number: int
    offset: int
    spelling: bytes


class Transcript:
    """The bytes of the generated tokens. A stop string is found wherever the tokens' edges fall.

    A special token adds nothing to the text, yet a stop string that holds its whole spelling still finds it.
    """

    def __init__(self, vocabulary: Vocabulary, stop_strings: tuple[str, ...]) -> None:
        self._vocabulary = vocabulary
        self._stops = [stop.encode() for stop in stop_strings]
        self._written = bytearray()
        self._stop_at: int | None = None
        self._lengths: list[int] = []  # before each token
        self._named: list[_Named] = []

    def push(self, token: int | None, kept: Container[int] = ()) -> bool:
        """Add a token, or `None` for one that is not part of the text. Say whether a stop string has come."""
        written, before = self._written, len(self._written)
        self._lengths.append(before)
        if token is None or token >= len(self._vocabulary.tokens):
            return False
        # A special token that the constraint names is kept, or the text could not be parsed.
        text = (self._vocabulary.tokens if token in kept else self._vocabulary.texts)[token]
        written += text
        spelling = b"" if text else self._vocabulary.tokens[token]
        if spelling and any(spelling in stop for stop in self._stops):
            self._named.append(_Named(len(self._lengths), before, spelling))
        if self._stops and self._stop_at is None:
            start = self._start()
            found = (written.find(stop, max(start, before - len(stop) + 1)) for stop in self._stops)
            spelled = self._spelled_stops(before, bytes.startswith)
            self._stop_at = min((at for at in (*found, *spelled) if at >= 0), default=None)
        return self._stop_at is not None

    def pop(self) -> None:
        """Undo the last `push`."""
        was_named = bool(self._named) and self._named[-1].number == len(self._lengths)
        length = self._lengths.pop()
        if was_named:
            self._named.pop()
        if was_named or length < len(self._written):
            del self._written[length:]
            self._stop_at = None  # nothing is written after the token that completes a stop string

    def cut_by(self, token: int) -> tuple[int, bytes] | None:
        """If this token would complete a stop string: how many tokens stay whole, and the text after them."""
        try:
            if not self.push(token) or self._stop_at is None:
                return None
            whole = bisect_right(self._lengths, self._stop_at) - 1
            return whole, bytes(self._written[self._lengths[whole] : self._stop_at])
        finally:
            self.pop()

    def fork(self) -> Self:
        """A transcript that goes on independently."""
        twin = copy.copy(self)
        twin._written, twin._lengths = self._written.copy(), self._lengths.copy()
        twin._named = self._named.copy()
        return twin

    def _spelled_stops(self, since: int, fits: Callable[[bytes, bytes], bool]) -> Iterator[int]:
        """Each place near `since` from which the rest `fits` a stop string that names a special token.

        The rest is the text with those tokens spelled out.
        """
        longest = max(map(len, self._stops), default=0)
        start = max(0, since - longest)
        near = list(takewhile(lambda named: named.offset >= start, reversed(self._named[-longest:])))
        if not near:
            return
        parts = [(at, self._written[at : at + 1]) for at in range(start, len(self._written))]
        for named in near:  # the last first, so that the earlier places stay right
            parts.insert(named.offset - start, (named.offset, bytearray(named.spelling)))
        stops = [stop for stop in self._stops if any(named.spelling in stop for named in near)]
        rest = b"".join(part for _, part in parts)
        for at, part in parts:
            if any(fits(rest, stop) for stop in stops):
                yield at
            rest = rest[len(part) :]

    def _start(self) -> int:
        return int(self._vocabulary.strips_leading_space and self._written.startswith(b" "))

    def text(self) -> str:
        """All the text before the stop string. Broken UTF-8 becomes U+FFFD."""
        return self._written[self._start() : self._stop_at].decode(errors="replace")

    def settled_text(self, count: int | None = None) -> str:
        """The text without an incomplete last character, or an ending that a stop string starts with.

        With `count`, it is what was settled after that many tokens.
        """
        if count is not None and count < len(self._lengths):
            earlier = self.fork()
            for _ in range(len(self._lengths) - count):
                earlier.pop()
            return earlier.settled_text()
        start, end = self._start(), len(self._written)
        earliest = max(start, end - max(map(len, self._stops), default=0))
        unsure = (
            at for at in range(earliest, end) for stop in self._stops if stop.startswith(self._written[at:])
        )
        spelled = self._spelled_stops(end, lambda rest, stop: stop.startswith(rest))
        settled = min(next(unsure, end), next(spelled, end))
        return codecs.getincrementaldecoder("utf-8")("replace").decode(self._written[start:settled])
