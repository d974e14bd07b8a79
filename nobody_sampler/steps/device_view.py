"""A row of logits that stays on its device, of which only the leading tokens have been brought over.

Say the 512 best tokens have come, and the last of them has the logit 3.1: the *ceiling* of all the others.
Then top-k 40 is settled, and so is any cut above 3.1. A question that the leading tokens do not settle, such
as the sum of all the weights, fetches the row and is answered as it would be on the host.

Invariant: no live token outside the head has a logit above the ceiling.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nobody_sampler.masking.masks import Ids, TokenMask, TrialMask, WholeMaskNeededError
from nobody_sampler.steps.candidates import LARGEST, Candidates, Edit, Listed
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.weights import Floats

_MOST_TRIED = 128  # leading tokens that go through the parser while the mask is not known


class Head(NamedTuple):
    """The leading live tokens among those that `mask` allows. None of the others is above `ceiling`.

    `best` is the row's best token, allowed or not.
    """

    mask: TokenMask | None
    tokens: Listed
    ceiling: float
    best: int


@dataclass(eq=False)
class DeviceRow:
    """Stands in for the logits of one pick.

    Attributes:
        size: how many of the `width` logits belong to tokens.
        head: None if a logit is unusable.
        fetch: brings over the logits of some ids, or with None those of all the tokens.
        fetch_head: brings over the head under another mask.
    """

    width: int
    size: int
    head: Head | None
    fetch: Callable[[Ids | None], Floats]
    fetch_head: Callable[[TokenMask | None], Head | None]

    def __len__(self) -> int:
        return self.size

    @cached_property
    def whole(self) -> Floats:
        return self.fetch(None)

    def best_unless(self, token: int) -> int:
        """The token with the highest logit, as `Peaks.best_unless` gives it."""
        return token if self.head is None else self.head.best

    def gathered(self, ids: Ids) -> Listed:
        """The live tokens among `ids`, which ascend."""
        ids = ids[ids < self.size]
        return Listed(ids, self.fetch(ids).astype(np.float64)).reaching(-LARGEST)

    def candidates(self, mask: TokenMask | None) -> Candidates:
        """What `candidates_of` gives for the whole row."""
        few = None if mask is None else mask.sparse_ids
        if self.head is not None and not _serves(self.head.mask, mask):
            if few is not None:
                return self.gathered(few)
            self.head = self.fetch_head(mask)
        if self.head is None:
            return candidates_of(self.whole, mask)
        known, tokens, ceiling, _ = self.head
        if isinstance(mask, TrialMask) and len(tokens) > _MOST_TRIED:
            tokens = tokens.top(_MOST_TRIED).listed()
            ceiling = float(tokens.logits.min())
        if mask is not None and mask is not known:
            tokens = tokens.where(mask.allows(tokens.ids))
        if few is not None and (ceiling == -math.inf or len(tokens) == len(few)):
            return tokens
        return _HeadView(self, mask, (), tokens, ceiling)


def _serves(known: TokenMask | None, mask: TokenMask | None) -> bool:
    """Does a head under the `known` mask hold the leading tokens of this one, and likely enough of them?"""
    if mask is known or isinstance(mask, TrialMask):  # which stands for the mask of the same position
        return True
    if known is None or mask is None:
        return False
    return len(mask.words) == len(known.words) and not (mask.words & ~known.words).any()


def _changed(candidates: Candidates, changes: tuple[Edit | float, ...]) -> Candidates:
    for change in changes:
        candidates = candidates.scaled(change) if isinstance(change, float) else candidates.edited(change)
    return candidates


@dataclass(eq=False)
class _HeadView(Candidates):
    """The head with a mask and some changes worked in. They are kept, to be made again on the whole row."""

    row: DeviceRow
    mask: TokenMask | None
    changes: tuple[Edit | float, ...]
    head: Listed
    ceiling: float

    @cached_property
    def _whole(self) -> Candidates:
        if isinstance(self.mask, TrialMask):
            raise WholeMaskNeededError
        few = None if self.mask is None else self.mask.sparse_ids
        start = candidates_of(self.row.whole, self.mask) if few is None else self.row.gathered(few)
        return _changed(start, self.changes)

    @cached_property
    def _sure(self) -> Listed:
        """A start of the rank order. At the ceiling itself, a lower id may have been left behind."""
        return self.head.where(self.head.logits > self.ceiling)

    def peak(self) -> float:
        return peak if (peak := self.head.peak()) >= self.ceiling else self._whole.peak()

    def is_empty(self) -> bool:
        return not len(self.head) and super().is_empty()

    def best(self) -> int:
        return self.head.best() if self.head.peak() > self.ceiling else self._whole.best()

    def top(self, count: int) -> Candidates:
        is_settled = len(self._sure) >= count or self.ceiling == -math.inf
        return (self._sure if is_settled else self._whole).top(count)

    def reaching(self, floor: float) -> Candidates:
        return (self.head if floor > self.ceiling else self._whole).reaching(floor)

    def scaled(self, temperature: float) -> Candidates:
        ceiling = self.ceiling
        if ceiling > -math.inf:  # by the same arithmetic as the logits, so that ties stay ties
            ceiling = Listed(np.zeros(1, np.intp), np.array([ceiling])).scaled(temperature).peak()
        changes = (*self.changes, float(temperature))
        return _HeadView(self.row, self.mask, changes, self.head.scaled(temperature), ceiling)

    def edited(self, edit: Edit) -> Candidates:
        head = self.head
        if edit.raises and self.ceiling > -math.inf:  # any token that it names may rise above the ceiling
            ids = np.setdiff1d(edit.ids[edit.ids < self.row.size], head.ids)
            ids = ids if self.mask is None else ids[self.mask.allows(ids)]
            if len(ids):
                more = _changed(self.row.gathered(ids), self.changes).listed()
                order = (ids := np.concatenate((head.ids, more.ids))).argsort()
                head = Listed(ids[order], np.concatenate((head.logits, more.logits))[order])
        return _HeadView(self.row, self.mask, (*self.changes, edit), head.edited(edit), self.ceiling)

    def __len__(self) -> int:
        return len(self._whole)

    def logit(self, token: int) -> float:
        return (self.head if token in self.head.ids else self._whole).logit(token)

    def mass(self) -> float:
        return self._whole.mass()

    def count_covering(self, share: float) -> int:
        return self._whole.count_covering(share)

    def likelier_than(self, least: float, min_keep: int = 1) -> Candidates:
        return self._whole.likelier_than(least, min_keep)

    def draw(self, u: float) -> int:
        return self._whole.draw(u)

    def listed(self) -> Listed:
        return self._whole.listed()
