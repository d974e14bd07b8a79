"""A set of allowed tokens, in the forms that a sampler wants."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.intp]
Words = NDArray[np.int32]


def word_count(size: int) -> int:
    """How many 32-bit words a packed mask of `size` tokens has."""
    return (size + 31) // 32


def pack(allowed: NDArray[np.bool_]) -> Words:
    """Pack one flag per token: token t is bit `t & 31` of word `t >> 5`."""
    words = np.zeros(word_count(len(allowed)), np.int32)
    packed = np.packbits(allowed, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


class TokenMask:
    """An immutable set of token ids. Never write to the arrays that it hands out."""

    __slots__ = ("_ids", "words")

    def __init__(self, words: Words) -> None:
        self.words = words
        self._ids: Ids | None = None

    @property
    def sparse_ids(self) -> Ids | None:
        """The allowed ids, ascending, if they are few enough that gathering them is the cheap way."""
        if self._ids is None and np.count_nonzero(self.words) <= 512:
            self._ids = self.ids()
        return self._ids

    def ids(self) -> Ids:
        """The allowed ids, ascending."""
        return np.flatnonzero(self.flags(32 * len(self.words)))

    def flags(self, size: int) -> NDArray[np.bool_]:
        """One flag for each of `size` ids; those past the vocabulary are false."""
        return np.unpackbits(self.words.view(np.uint8), count=size, bitorder="little").view(np.bool_)

    def allows(self, ids: Ids) -> NDArray[np.bool_]:
        """One flag for each of `ids`, which may reach past the vocabulary."""
        packed = self.words.view(np.uint8)
        bits = (packed.take(ids >> 3, mode="clip") >> (ids & 7)) & 1
        allowed: NDArray[np.bool_] = (bits == 1) & (ids < 8 * len(packed))
        return allowed
