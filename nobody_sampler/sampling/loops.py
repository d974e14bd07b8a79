"""Notice that a text has begun to repeat itself.

`... and so on and so on and so on` ends in three rounds of ` and so on`. Any such ending also stands one
round earlier, so the earlier places of the last few bytes give the only lengths worth trying.
"""

from __future__ import annotations

import copy
from typing import Self

from nobody_sampler.sampling.options import LoopLimit
from nobody_sampler.vocabulary import Vocabulary


class LoopFinder:
    """Without a vocabulary it compares ids, and counts each as four bytes."""

    def __init__(self, limit: LoopLimit, vocabulary: Vocabulary | None) -> None:
        self._limit, self._texts = limit, vocabulary.texts if vocabulary else ()
        self._written = bytearray()
        self._lengths: list[int] = []  # before each token

    def _bytes_of(self, token: int) -> bytes:
        return (self._texts[token] if token < len(self._texts) else b"") or b"\xff" + token.to_bytes(3)

    def push(self, token: int) -> None:
        self._lengths.append(len(self._written))
        self._written += self._bytes_of(token)

    def keep(self, count: int) -> None:
        """Take back all but the first `count` tokens."""
        if count < len(self._lengths):
            del self._written[self._lengths[count] :]
            del self._lengths[count:]

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._written, twin._lengths = self._written.copy(), self._lengths.copy()
        return twin

    def round_from(self, token: int) -> bytes | None:
        """If the text repeats itself with this token added: one round of the loop, from that token on."""
        limit, piece = self._limit, self._bytes_of(token)
        text = self._written[-limit.max_period - limit.min_length :] + piece
        ending, end = text[-max(limit.min_length // 2, 1) :], len(text) - 1
        while (found := text.rfind(ending, 0, end)) >= 0:
            end = found + len(ending) - 1
            period = len(text) - end - 1
            # A list's first item has no separator before it, so its first round is a little short.
            length = max(period * limit.repeats - min(period // 8, 2), limit.min_length)
            if period > limit.max_period or length > len(self._written) + len(piece):
                break
            stretch = (self._written[-length:] + piece)[-length:]
            if stretch[period:] == stretch[:-period]:
                start = -len(piece) % period
                return bytes(stretch[-period:] * 2)[start : start + period]
        return None
