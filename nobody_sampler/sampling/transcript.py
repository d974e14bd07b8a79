"""The text that a chain has generated, and where a stop string ends it."""

from __future__ import annotations

import codecs
import copy
from typing import Self

from nobody_sampler.vocabulary import Vocabulary


class Transcript:
    """The bytes of the generated tokens. A stop string is found wherever the tokens' edges fall."""

    def __init__(self, vocabulary: Vocabulary, stop_strings: tuple[str, ...]) -> None:
        self._vocabulary = vocabulary
        self._stops = [stop.encode() for stop in stop_strings]
        self._written = bytearray()
        self._stop_at: int | None = None
        self._lengths: list[int] = []  # before each token

    def push(self, token: int | None, marker: str | None = None) -> bool:
        """Add a token, or `None` for one that is not part of the text. Say whether a stop string has come."""
        written, before = self._written, len(self._written)
        self._lengths.append(before)
        if token is None or token >= len(self._vocabulary.tokens):
            return False
        text = self._vocabulary.texts[token]
        if not text and marker and self._vocabulary.tokens[token] == marker.encode():
            text = marker.encode()  # a special token, but the answer is found by it
        written += text
        if self._stops and self._stop_at is None:
            start = self._start()
            found = (written.find(stop, max(start, before - len(stop) + 1)) for stop in self._stops)
            self._stop_at = min((at for at in found if at >= 0), default=None)
        return self._stop_at is not None

    def pop(self) -> None:
        """Undo the last `push`."""
        length = self._lengths.pop()
        if length < len(self._written):
            del self._written[length:]
            self._stop_at = None  # nothing is written after the token that completes a stop string

    def fork(self) -> Self:
        """A transcript that goes on independently."""
        twin = copy.copy(self)
        twin._written, twin._lengths = self._written.copy(), self._lengths.copy()
        return twin

    def _start(self) -> int:
        return int(self._vocabulary.strips_leading_space and self._written.startswith(b" "))

    def text(self) -> str:
        """All the text before the stop string. Broken UTF-8 becomes U+FFFD."""
        return self._written[self._start() : self._stop_at].decode(errors="replace")

    def settled_text(self) -> str:
        """The text without an incomplete last character, or an ending that a stop string starts with."""
        start, end = self._start(), len(self._written)
        earliest = max(start, end - max(map(len, self._stops), default=0))
        unsure = (
            at for at in range(earliest, end) for stop in self._stops if stop.startswith(self._written[at:])
        )
        return codecs.getincrementaldecoder("utf-8")("replace").decode(
            self._written[start : next(unsure, end)]
        )
