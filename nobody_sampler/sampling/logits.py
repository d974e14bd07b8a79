"""Reading the caller's logits, whatever holds them, as one row that NumPy can scan."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from nobody_sampler.checks import shown
from nobody_sampler.errors import LogitsError
from nobody_sampler.steps.candidates import saturated
from nobody_sampler.steps.weights import Floats

_FLOAT32 = np.dtype(np.float32)
_REMEDY = "Pass one float for each token, or rows of them: a list, a NumPy array or a torch tensor."


def logits_row(logits: Any, index: int) -> Floats:
    """Row `index` as contiguous float32 or float64. It may be the caller's own memory: only read it."""
    if (
        type(logits) is np.ndarray
        and logits.dtype == _FLOAT32
        and logits.ndim == 1
        and index == -1
        and len(logits)
    ):
        return np.ascontiguousarray(logits)
    is_tensor = hasattr(logits, "detach")  # so that torch is never imported here
    if not is_tensor:
        logits = _as_array(logits)
    if logits.ndim != 1 or index != -1:
        logits = _row(logits, index)
    if is_tensor:
        tensor = logits.detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
        logits = (tensor.float() if is_narrow else tensor).numpy()
    if not len(logits):
        raise LogitsError("There are no logits.", place="logits", remedy=_REMEDY)
    if logits.dtype == np.float32:
        return np.ascontiguousarray(logits)
    if logits.dtype.kind not in "fiu":
        raise LogitsError(f"The logits are of type {logits.dtype}.", place="logits", remedy=_REMEDY)
    if logits.dtype == np.float16:
        return np.asarray(logits, np.float32)
    wide = np.asarray(logits, np.float64)
    return np.where(np.isfinite(wide), saturated(wide), wide)


def without(logits: Floats, tokens: Iterable[int]) -> Floats:
    """The logits with those of `tokens` at `-inf`. They are copied only if that changes them."""
    if inside := [token for token in tokens if 0 <= token < len(logits)]:
        logits = logits.copy()
        logits[inside] = -np.inf
    return logits


def _as_array(logits: Any) -> Any:
    try:
        return np.asarray(logits)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LogitsError(f"The logits cannot be read: {error}", place="logits", remedy=_REMEDY) from None


def _row(logits: Any, index: int) -> Any:
    if logits.ndim not in (1, 2):
        raise LogitsError(f"The logits have the shape {tuple(logits.shape)}.", place="logits", remedy=_REMEDY)
    rows = logits if logits.ndim == 2 else logits[None]
    try:
        return rows[operator.index(index)]
    except (TypeError, IndexError, OverflowError):
        raise LogitsError(
            f"The logits have {len(rows)} row(s), and no row {shown(index)}.",
            place="idx",
            remedy="Count rows from 0, or pass -1 for the last.",
        ) from None
