"""The tokens that are still in the running, and the few questions that steps ask about them.

A step is written once, against `Candidates`. Each pick starts with a lazy view of all the logits
(`logits_view.py`); the first cut turns that into a short list, on which everything is cheap.

Invariants: candidates never change once made; a list holds live tokens only, with float64 logits
within ±`LARGEST`. Rank order is by descending logit, the lower id first among equals.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.mask import Ids

Floats = NDArray[np.floating[Any]]

LARGEST = float(np.finfo(np.float32).max)
_SHORT = 512  # up to this length, the number of NumPy calls matters and the length does not


class Edit(Protocol):
    """A change to the logits of some tokens, which can be worked out for any few of them."""

    @property
    def ids(self) -> Ids:
        """The tokens that it may change."""

    @property
    def raises(self) -> bool:
        """Whether any logit may go up."""

    def __call__(self, ids: Ids, logits: Floats) -> Floats:
        """New logits for these live tokens, within ±`LARGEST`; `-inf` drops one."""


class Offsets:
    """Add a finite amount to the logit of each of `ids`, which ascend. A repeated id gets its first."""

    def __init__(self, ids: Ids, amounts: Floats, *, raises: bool) -> None:
        self.ids = ids
        self.amounts = amounts
        self.raises = raises

    def __call__(self, ids: Ids, logits: Floats) -> Floats:
        at = self.ids.searchsorted(ids)
        listed = self.ids.take(at, mode="clip") == ids
        return saturated(logits + self.amounts.take(at, mode="clip") * listed)


class Drop:
    """Drop `ids`, which ascend."""

    raises = False

    def __init__(self, ids: Ids) -> None:
        self.ids = ids

    def __call__(self, ids: Ids, logits: Floats) -> Floats:
        return np.where(self.ids.take(self.ids.searchsorted(ids), mode="clip") == ids, -np.inf, logits)


def saturated(logits: Floats) -> Floats:
    """`logits` held within float32's range, so that arithmetic never kills a token."""
    return np.minimum(np.maximum(logits, -LARGEST), LARGEST)


def drawn_index(weights: Floats, u: float) -> int:
    """The first index whose cumulative weight exceeds the share `u` of the total."""
    if len(weights) <= _SHORT:
        cumulative = np.add.accumulate(weights, dtype=np.float64)
        index = int(cumulative.searchsorted(u * cumulative.item(-1), "right"))
        return index if index < len(weights) else int(weights.nonzero()[0][-1])
    sums = block_sums(weights)  # a running sum is many times slower than a plain one
    block = drawn_index(sums, u)
    inside = (u * sums.sum() - sums[:block].sum()) / sums[block]
    start = block * _SHORT
    return start + drawn_index(weights[start : start + _SHORT], max(inside, 0.0))


def block_sums(weights: Floats) -> Floats:
    """The sums of consecutive blocks of `weights`, as float64."""
    return np.add.reduceat(weights, np.arange(0, len(weights), _SHORT)).astype(np.float64)


class Candidates(ABC):
    """Live tokens with their logits `z`. `p` is the softmax of those."""

    __slots__ = ()

    @abstractmethod
    def peak(self) -> float:
        """The greatest logit; `-inf` if no token is live."""

    @abstractmethod
    def best(self) -> int:
        """The first token in rank order."""

    @abstractmethod
    def mass(self) -> float:
        """The sum of `exp(z - peak)`."""

    @abstractmethod
    def count_covering(self, share: float) -> int:
        """The least number of tokens, in rank order, whose `p` adds up to `share`."""

    @abstractmethod
    def draw(self, u: float) -> int:
        """The first token in id order whose cumulative `p` exceeds `u`."""

    @abstractmethod
    def listed(self) -> Listed:
        """Every live token. Before the first cut this is the costly question."""

    @abstractmethod
    def top(self, count: int) -> Listed:
        """The first `count` tokens of the rank order, or all if there are fewer."""

    @abstractmethod
    def reaching(self, floor: float) -> Listed:
        """The tokens with `z >= floor`, which may be none."""

    @abstractmethod
    def scaled(self, temperature: float) -> Candidates:
        """With every logit divided by `temperature`, which is above 0."""

    @abstractmethod
    def edited(self, edit: Edit) -> Candidates:
        """With `edit` made."""

    def above(self, floor: float, min_keep: int = 1) -> Listed:
        """The tokens with `z >= floor`, and no fewer than the first `min_keep`, or the first one."""
        kept = self.reaching(floor)
        return kept if len(kept.ids) >= (min_keep or 1) else self.top(min_keep or 1)

    def logit_at(self, probability: float) -> float:
        """The logit that a token with this `p` has."""
        weight = probability * self.mass()
        return self.peak() + math.log(weight) if weight > 0 else -math.inf

    def entropy(self) -> float:
        """`-Σ p·ln p`."""
        everyone = self.listed()
        mass, below_peak = everyone.mass(), everyone.peak() - everyone.logits
        return math.log(mass) + float((everyone.weights() * below_peak).sum()) / mass


class Listed(Candidates):
    """Candidates spelled out in two arrays, in id order."""

    __slots__ = ("_weights", "ids", "logits")

    def __init__(self, ids: Ids, logits: Floats) -> None:
        self.ids = ids
        self.logits = logits
        self._weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def weights(self) -> Floats:
        """`exp(z - peak)` for each token."""
        if self._weights is None:
            self._weights = np.exp(self.logits - self.peak())
        return self._weights

    def where(self, kept: NDArray[np.bool_]) -> Listed:
        """The tokens that `kept` flags."""
        at = kept.nonzero()[0]
        return type(self)(self.ids[at], self.logits[at])

    def ranked(self) -> Ranked:
        """The same tokens in rank order."""
        order = (-self.logits).argsort(kind="stable")
        return Ranked(self.ids[order], self.logits[order])

    def with_logits(self, logits: Floats) -> Listed:
        """The same tokens with new, finite logits."""
        return Listed(self.ids, logits)

    def spread(self, width: int) -> NDArray[np.float32]:
        """One logit for each of `width` ids, with `-inf` for those that are not here."""
        logits = np.full(width, -np.inf, np.float32)
        logits[self.ids] = self.logits
        return logits

    def probability(self, token: int) -> float:
        """The `p` of one of the tokens."""
        return float(self.weights()[(self.ids == token).argmax()]) / self.mass()

    def peak(self) -> float:
        return self.logits.item(self.logits.argmax()) if len(self.ids) else -math.inf

    def best(self) -> int:
        return self.ids.item(self.logits.argmax())

    def mass(self) -> float:
        return float(np.add.reduce(self.weights()))

    def count_covering(self, share: float) -> int:
        cumulative = np.add.accumulate(self._descending_weights())
        return int(cumulative.searchsorted(share * cumulative.item(-1))) + 1

    def _descending_weights(self) -> Floats:
        return np.sort(self.weights())[::-1]

    def draw(self, u: float) -> int:
        return self.ids.item(drawn_index(self.weights(), u))

    def listed(self) -> Listed:
        return self

    def top(self, count: int) -> Listed:
        size = len(self.ids)
        if size <= _SHORT:
            order = (-self.logits).argsort(kind="stable")[:count]
            return Ranked(self.ids[order], self.logits[order])
        if count >= size:
            return self
        last = np.partition(self.logits, size - count)[size - count]
        kept = self.logits > last
        kept[(self.logits == last).nonzero()[0][: count - np.count_nonzero(kept)]] = True
        return self.where(kept)

    def reaching(self, floor: float) -> Listed:
        return self.where(self.logits >= floor)

    def scaled(self, temperature: float) -> Listed:
        with np.errstate(over="ignore"):
            return self.with_logits(saturated(self.logits / temperature))

    def edited(self, edit: Edit) -> Listed:
        if len(self.ids) > _SHORT + 4 * len(edit.ids):
            at = self.ids.searchsorted(edit.ids)
            at = at[self.ids.take(at, mode="clip") == edit.ids]
            logits = self.logits.copy()
            logits[at] = edit(self.ids[at], logits[at])
        else:
            logits = edit(self.ids, self.logits)
        edited = Listed(self.ids, logits)
        return edited.reaching(-LARGEST) if isinstance(edit, Drop) else edited


class Ranked(Listed):
    """Candidates spelled out in rank order, so that a cut is a slice."""

    __slots__ = ()

    def ranked(self) -> Ranked:
        return self

    def with_logits(self, logits: Floats) -> Listed:
        order = self.ids.argsort()
        return Listed(self.ids[order], logits[order])

    def peak(self) -> float:
        return self.logits.item(0) if len(self.ids) else -math.inf

    def _descending_weights(self) -> Floats:
        return self.weights()

    def draw(self, u: float) -> int:
        return self.with_logits(self.logits).draw(u)

    def top(self, count: int) -> Ranked:
        return self if count >= len(self.ids) else Ranked(self.ids[:count], self.logits[:count])

    def reaching(self, floor: float) -> Ranked:
        return self.top(int(np.count_nonzero(self.logits >= floor)))

    def edited(self, edit: Edit) -> Listed:
        return self.with_logits(self.logits).edited(edit)
