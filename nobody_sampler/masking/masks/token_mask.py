"""A set of allowed tokens, in the forms that a sampler wants."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.intp]
Words = NDArray[np.int32]

_SPARSE = 2048  # tokens
_BIT = np.array([1 << bit for bit in range(8)], np.uint8)


def word_count(size: int) -> int:
    """How many 32-bit words a packed mask of `size` tokens has."""
    return (size + 31) // 32


def pack(allowed: NDArray[np.bool_]) -> Words:
    """Pack one flag per token: token t is bit `t & 31` of word `t >> 5`."""
    packed = np.packbits(allowed, bitorder="little")
    if len(allowed) % 32 == 0:
        return packed.view(np.int32)
    words = np.zeros(word_count(len(allowed)), np.int32)
    words.view(np.uint8)[: len(packed)] = packed
    return words


def set_bits(words: Words, ids: Collection[int]) -> None:
    packed = words.data.cast("B")
    for token in ids:
        packed[token >> 3] |= 1 << (token & 7)


class TokenMask:
    """An immutable set of token ids. Never write to the arrays that it hands out.

    Most masks are one that many states share, plus a few tokens; they hold no array of their own.
    """

    __slots__ = ("_barred", "_base", "_bytes", "_extra", "_ids", "_is_dense", "_shared")

    def __init__(self, words: Words, extra: Collection[int] = (), shared: TokenMask | None = None) -> None:
        # As bytes, which Python reads quickly, and which the collector does not track, unlike a memoryview.
        self._bytes: bytes = words.tobytes() if shared is None else shared._bytes
        self._base: Words = np.frombuffer(self._bytes, np.int32) if shared is None else words
        self._extra = extra
        self._shared = shared  # the mask of `words` alone, if there are extra tokens
        self._ids: Ids | None = None
        self._is_dense = False
        self._barred: tuple[int, Ids | None] = (-1, None)

    @staticmethod
    def of(ids: Collection[int], size: int) -> TokenMask:
        words = np.zeros(word_count(size), np.int32)
        set_bits(words, ids)
        return TokenMask(words)

    def without(self, ids: Collection[int]) -> TokenMask:
        words = self.words.copy()
        for token in ids:
            words.data.cast("B")[token >> 3] &= ~(1 << (token & 7))
        return TokenMask(words)

    def plus(self, ids: Collection[int]) -> TokenMask:
        """This mask, with those tokens allowed too."""
        packed = self._bytes
        extra = [token for token in {*ids, *self._extra} if not packed[token >> 3] >> (token & 7) & 1]
        if len(extra) == len(self._extra):
            return self
        if len(extra) > 48:
            words = self._base.copy()
            set_bits(words, extra)
            return TokenMask(words)
        return TokenMask(self._base, tuple(extra), self._shared or self)

    def own_bytes(self, shared: TokenMask) -> int:
        """About how much memory it takes beyond the mask that it was made from."""
        if self is shared:
            return 0
        return 400 + (40 * len(self._extra) if self._base is shared._base else self._base.nbytes)

    def write(self, out: Words) -> None:
        """Copy it into a contiguous row of its own size."""
        out[...] = self._base  # quicker than a slice
        if self._extra:
            set_bits(out, self._extra)

    @property
    def words(self) -> Words:
        if not self._extra:
            return self._base
        words = np.empty_like(self._base)
        self.write(words)
        return words

    @property
    def sparse_ids(self) -> Ids | None:
        """The allowed ids, ascending, if they are few enough that gathering them is the cheap way."""
        if self._shared is not None:
            ids = self._shared.sparse_ids
            if ids is not None:
                ids = np.concatenate((ids, np.array(self._extra)))
                ids.sort(kind="stable")
            return ids
        if self._ids is None and not self._is_dense:
            words = self._base
            self._is_dense = np.bitwise_count(words.view(np.uint32)).sum() > _SPARSE
            if not self._is_dense:
                used = (words != 0).nonzero()[0]
                flags = np.unpackbits(words[used].view(np.uint8), bitorder="little")
                bits = flags.view(np.bool_).nonzero()[0]
                self._ids = (used[bits >> 5] << 5) + (bits & 31)
        return self._ids

    def few_barred(self, size: int) -> Ids | None:
        """The ids below `size` that are not allowed, ascending, if they are few, as in free text."""
        known_size, ids = self._barred
        if known_size != size:
            allowed = int(np.bitwise_count(self._base.view(np.uint32)).sum())
            is_few = not self._extra and size - allowed <= _SPARSE
            ids = np.flatnonzero(~self.flags(size)) if is_few else None
            self._barred = size, ids
        return ids

    def __contains__(self, token: int) -> bool:
        in_base = token >> 3 < len(self._bytes) and self._bytes[token >> 3] >> (token & 7) & 1
        return bool(in_base) or token in self._extra

    def ids(self) -> Ids:
        """The allowed ids, ascending."""
        return np.flatnonzero(self.flags(32 * len(self._base)))

    def flags(self, size: int) -> NDArray[np.bool_]:
        """One flag for each of `size` ids; those past the vocabulary are false."""
        return np.unpackbits(self.words.view(np.uint8), count=size, bitorder="little").view(np.bool_)

    def allows(self, ids: Ids) -> NDArray[np.bool_]:
        """One flag for each of `ids`, which may reach past the vocabulary."""
        packed = self.words.view(np.uint8)
        bits = packed.take(ids >> 3, mode="clip") & _BIT.take(ids & 7)
        allowed: NDArray[np.bool_] = np.logical_and(bits, ids < 8 * len(packed))
        return allowed
