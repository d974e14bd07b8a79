"""Arithmetic on as many weights, `exp(z - peak)`, as a vocabulary has tokens."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

ROUGH_ERROR = 0.035  # of `rough_weights`, relative to each weight

_BLOCK = 512


def rough_weights(raw: Floats, peak: float, temperature: float) -> Floats:
    """`exp(raw / temperature - peak)`, held to [e^-60, 1], at a fraction of the cost. `|peak|` is under 10^4.

    A float's bits, read as an integer, are nearly linear in its logarithm (Schraudolph's trick). Adding 2^23
    leaves that integer in the low bits of a float32, and a shift moves it into place.
    """
    steps = 2**15 / math.log(2)  # of the integer, for each nat
    one = (127 - 0.043) * 2**15  # a little low, to centre the error
    scaled = raw.clip((peak - 60) * temperature, peak * temperature).astype(np.float32, copy=False)
    scaled *= steps / temperature
    scaled += 2**23 + one - peak * steps
    bits = scaled.view(np.uint32)
    bits <<= 8
    return scaled


@lru_cache(maxsize=8)
def _block_starts(size: int) -> NDArray[np.intp]:
    return np.arange(0, size, _BLOCK)


class Cumulative:
    """The running sum of weights. That is many times slower than a plain sum, so it is taken by blocks."""

    __slots__ = ("_block", "_sums", "total", "weights")

    def __init__(self, weights: Floats) -> None:
        self.weights = weights
        self._block = 1 if len(weights) <= _BLOCK else _BLOCK
        parts = weights if self._block == 1 else np.add.reduceat(weights, _block_starts(len(weights)))
        self._sums: Floats = np.add.accumulate(parts, dtype=np.float64)
        self.total = self._sums.item(-1)

    def passing(self, u: float) -> tuple[int, float]:
        """The first index at which the sum exceeds the share `u` of the total, and the room for error.

        The index is the same for any sum that is nearer to that share than the room.
        """
        block, beyond = _passing(self._sums, u * self.total)
        index = block * self._block
        if self._block > 1:
            sums = np.add.accumulate(self.weights[index : index + _BLOCK], dtype=np.float64)
            inside, beyond = _passing(sums, beyond)
            index += inside
        return index, min(beyond, self.weights.item(index) - beyond)


def _passing(sums: Floats, target: float) -> tuple[int, float]:
    """The first index whose sum exceeds `target`, and how far that is beyond the sum before it."""
    index = int(sums.searchsorted(target, "right"))
    if index == len(sums):  # by rounding: take the last that has any weight
        index = int(sums.searchsorted(sums[-1]))
    return index, target - (sums.item(index - 1) if index else 0.0)
