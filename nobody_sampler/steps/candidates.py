"""The tokens that are still in the running, and the few questions that steps ask about them.

A step is written once, against `Candidates`. Each pick starts with a lazy view of all the logits
(`logits_view.py`). The first cut turns that into arrays (`Listed`) or, if few are left, into plain
lists (`Shortlist`), on which everything is cheap.

Invariants: candidates never change once made; a list holds live tokens only, with float64 logits
within ±`LARGEST`. Rank order is by descending logit, the lower id first among equals.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate, repeat
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.weights import Cumulative, Floats

LARGEST = float(np.finfo(np.float32).max)
_FEW = 64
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
        """New logits for these live tokens, within ±`LARGEST`. Only a `Drop` gives `-inf`."""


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
    if len(logits) > _SHORT:
        return logits.clip(-LARGEST, LARGEST)
    held: Floats = np.minimum(np.maximum(logits, -LARGEST), LARGEST)  # less overhead, more for each logit
    return held


class Candidates(ABC):
    """Live tokens with their logits `z`. `p` is the softmax of those."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def logit(self, token: int) -> float:
        """The logit of one of the tokens."""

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
    def top(self, count: int) -> Candidates:
        """The first `count` tokens of the rank order, or all if there are fewer."""

    @abstractmethod
    def reaching(self, floor: float) -> Candidates:
        """The tokens with `z >= floor`, which may be none."""

    @abstractmethod
    def scaled(self, temperature: float) -> Candidates:
        """With every logit divided by `temperature`, which is above 0."""

    @abstractmethod
    def edited(self, edit: Edit) -> Candidates:
        """With `edit` made."""

    def is_empty(self) -> bool:
        """Whether no token is live."""
        return self.peak() == -math.inf

    def ranked(self) -> tuple[list[int], list[float]]:
        """Every token in rank order, and their logits."""
        everyone = self.listed()
        order = everyone.rank_order()
        return everyone.ids[order].tolist(), everyone.logits[order].tolist()

    def ranked_down_to(self, floor: float, most: int) -> tuple[list[int], list[float]] | None:
        """A start of `ranked` that has all the tokens which reach a floor; None if more than `most` do."""
        return near.ranked() if len(near := self.reaching(floor)) <= most else None

    def covering(self, share: float, min_keep: int) -> Candidates:
        """The fewest tokens, in rank order, whose `p` adds up to `share`; and at least `min_keep`."""
        return self.top(max(self.count_covering(share), min_keep))

    def above(self, floor: float, min_keep: int = 1) -> Candidates:
        """The tokens with `z >= floor`, and no fewer than the first `min_keep`, or the first one."""
        kept = self.reaching(floor)
        return kept if len(kept) >= (min_keep or 1) else self.top(min_keep or 1)

    def likelier_than(self, least: float, min_keep: int = 1) -> Candidates:
        """Like `above`, for the tokens with `p >= least`."""
        return self.above(self.logit_at(least * self.mass()), min_keep)

    def logit_at(self, weight: float) -> float:
        """The logit for which `exp(z - peak)` is `weight`."""
        return self.peak() + math.log(weight) if weight > 0 else -math.inf

    def probability(self, token: int) -> float:
        """The `p` of one of the tokens."""
        return math.exp(self.logit(token) - self.peak()) / self.mass()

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
        return Listed(self.ids[at], self.logits[at])

    def rank_order(self) -> Ids:
        """The indices that put the tokens in rank order."""
        return (-self.logits).argsort(kind="stable")

    def with_logits(self, logits: Floats) -> Listed:
        """The same tokens with new, finite logits."""
        return Listed(self.ids, logits)

    def spread(self, width: int) -> NDArray[np.float32]:
        """One logit for each of `width` ids, with `-inf` for those that are not here."""
        logits = np.full(width, -np.inf, np.float32)
        logits[self.ids] = self.logits
        return logits

    def logit(self, token: int) -> float:
        return self.logits.item(self.ids.searchsorted(token))

    def peak(self) -> float:
        return self.logits.item(self.logits.argmax()) if len(self.ids) else -math.inf

    def best(self) -> int:
        return self.ids.item(self.logits.argmax())

    def mass(self) -> float:
        return float(np.add.reduce(self.weights()))

    def count_covering(self, share: float) -> int:
        cumulative = np.add.accumulate(np.sort(self.weights())[::-1])
        return int(cumulative.searchsorted(share * cumulative.item(-1))) + 1

    def draw(self, u: float) -> int:
        return self.ids.item(Cumulative(self.weights()).passing(u)[0])

    def listed(self) -> Listed:
        return self

    def top(self, count: int) -> Candidates:
        size = len(self.ids)
        if size <= _FEW or (count <= _FEW and size <= 2 * _FEW):
            order = self.rank_order()[:count]
            return Shortlist(self.ids[order].tolist(), self.logits[order].tolist())
        if count >= size:
            return self
        partitioned = self.logits.copy()
        partitioned.partition(size - count)
        last = partitioned.item(size - count)
        kept = self.reaching(last)
        if len(kept.ids) > count:  # a tie at the cut, which the lower ids win
            flags = kept.logits > last
            flags[(~flags).nonzero()[0][: count - np.count_nonzero(flags)]] = True
            kept = kept.where(flags)
        return kept.top(count)

    def reaching(self, floor: float) -> Listed:
        return self.where(self.logits >= floor)

    def scaled(self, temperature: float) -> Listed:
        if temperature < 1e-200:  # even a float64 could overflow
            return self.scaled(1e-200).scaled(temperature * 1e200)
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


class Shortlist(Candidates):
    """A few candidates in rank order, in plain lists: at this size a NumPy call costs more than its work."""

    __slots__ = ("_ids", "_logits")

    def __init__(self, ids: list[int], logits: list[float]) -> None:
        self._ids = ids
        self._logits = logits

    def __len__(self) -> int:
        return len(self._ids)

    def _cumulative(self, logits: Iterable[float]) -> list[float]:
        return list(accumulate(map(math.exp, map(operator.sub, logits, repeat(self._logits[0])))))

    def logit(self, token: int) -> float:
        return self._logits[self._ids.index(token)]

    def peak(self) -> float:
        return self._logits[0] if self._logits else -math.inf

    def best(self) -> int:
        return self._ids[0]

    def mass(self) -> float:
        return self._cumulative(self._logits)[-1]

    def count_covering(self, share: float) -> int:
        cumulative = self._cumulative(self._logits)
        return bisect_left(cumulative, share * cumulative[-1]) + 1

    def draw(self, u: float) -> int:
        if len(self._ids) == 1:
            return self._ids[0]
        order = sorted(range(len(self._ids)), key=self._ids.__getitem__)
        cumulative = self._cumulative(map(self._logits.__getitem__, order))
        last = bisect_left(cumulative, cumulative[-1])
        return self._ids[order[bisect_right(cumulative, u * cumulative[-1], 0, last)]]

    def ranked(self) -> tuple[list[int], list[float]]:
        return self._ids, self._logits

    def listed(self) -> Listed:
        ids = np.array(self._ids, np.intp)
        order = ids.argsort()
        return Listed(ids[order], np.array(self._logits)[order])

    def top(self, count: int) -> Shortlist:
        return self if count >= len(self._ids) else Shortlist(self._ids[:count], self._logits[:count])

    def reaching(self, floor: float) -> Shortlist:
        return self.top(bisect_right(self._logits, -floor, key=operator.neg))

    def scaled(self, temperature: float) -> Candidates:
        logits = [logit / temperature for logit in self._logits]
        if logits[-1] > -LARGEST and logits[0] < LARGEST and temperature < LARGEST:
            return Shortlist(self._ids, logits)
        return self.listed().scaled(temperature)  # new ties change the rank order

    def edited(self, edit: Edit) -> Listed:
        return self.listed().edited(edit)
