"""A long list of words, some of which may be gone, such as a large enum under `uniqueItems`.

The words are sorted, and those that are gone are the bits of one integer. A state is a range of the list, so
it costs the same however many words it has. Once the range is short, the state is a plain `OneOf`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .lexemes import DONE, Lexeme
from .words import OneOf

_SHORT = 128


class WordList:
    """Sorted words, none of which starts another."""

    def __init__(self, words: Sequence[bytes]) -> None:
        self.words = words

    @cached_property
    def lengths(self) -> NDArray[np.intp]:
        return np.fromiter(map(len, self.words), np.intp, len(self.words))

    def bit_of(self, word: bytes) -> int:
        """The bit that says that a word is gone; 0 if it is not in the list."""
        index = bisect_left(self.words, word)
        return 1 << index if index < len(self.words) and self.words[index] == word else 0

    def lexeme(self, gone: int = 0) -> Lexeme | None:
        """The first state, or None if no word is left."""
        return self.state(0, len(self.words), 0, gone)

    def state(self, first: int, end: int, depth: int, gone: int) -> Lexeme | None:
        """`depth` bytes into the words from `first` to `end`. The lowest bit of `gone` is for `first`."""
        gone &= (1 << end - first) - 1
        if gone.bit_count() == end - first:
            return None
        if end - first > _SHORT:
            return WordRange(self, first, end, depth, gone)
        words = self.words[first:end]
        return OneOf(
            [word for at, word in enumerate(words) if not gone >> at & 1] if gone else words, {}, depth
        )


class WordRange(Lexeme):
    """A state of a `WordList` in which many words are still in reach."""

    __slots__ = ("_shortest", "depth", "end", "first", "gone", "source")
    shared = False

    def __init__(self, source: WordList, first: int, end: int, depth: int, gone: int) -> None:
        super().__init__()
        self.source, self.first, self.end, self.depth, self.gone = source, first, end, depth, gone
        self._shortest: bytes | None = None

    def _after(self, data: bytes) -> Lexeme | None:
        words = self.source.words
        text = words[self.first][: self.depth] + data
        first = bisect_left(words, text, self.first, self.end)
        end = bisect_left(words, text + b"\xff", first, self.end)
        if end == first + 1 and words[first] == text and not self.gone >> first - self.first & 1:
            return DONE
        return self.source.state(first, end, len(text), self.gone >> first - self.first)

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        state: Lexeme | None = self
        while isinstance(state, WordRange) and offset < len(data):
            state, offset = state._after(data[offset : offset + 1]), offset + 1
        is_over = state is None or state.accepting or offset == len(data)
        return (state, offset) if is_over or state is None else state.advance(data, offset)

    def _expand(self) -> dict[int, Lexeme]:
        words, edges, index = self.source.words, {}, self.first
        while index < self.end:
            start = words[index][: self.depth + 1]
            if target := self._after(start[-1:]):
                edges[start[-1]] = target
            index = bisect_left(words, start + b"\xff", index, self.end)
        return edges

    def left(self) -> NDArray[np.bool_]:
        """For each word of the range, whether it is still there."""
        size = self.end - self.first
        packed = np.frombuffer(self.gone.to_bytes(size // 8 + 1, "little"), np.uint8)
        return np.unpackbits(~packed, count=size, bitorder="little").view(np.bool_)

    def shortest(self) -> bytes:
        if self._shortest is None:
            lengths = np.where(self.left(), self.source.lengths[self.first : self.end], np.iinfo(np.intp).max)
            self._shortest = self.source.words[self.first + int(lengths.argmin())][self.depth :]
        return self._shortest

    def longest(self) -> bytes:
        """The rest of the longest word of the range, gone or not."""
        index = self.first + int(self.source.lengths[self.first : self.end].argmax())
        return self.source.words[index][self.depth :]
