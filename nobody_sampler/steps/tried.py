"""Candidates under a `TrialMask`: try the tokens from the best downwards, until the rest cannot matter.

A real model's row is peaked, so that is soon. The answer is always the one that the whole mask would give.

- Greedy stops at the first allowed token, and min-p at its floor.
- Top-k would need k allowed tokens, so its cut is kept pending. A top-p after it needs their mass only to
  place its own cut. That mass lies between what has been found and that plus the next tokens of the row, so
  we stop once both bounds leave the same tokens.

A question about all the tokens, such as a draw with no cut before it, raises `WholeMaskNeededError`.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, compress, repeat
from operator import neg, sub

from nobody_sampler.masking.masks import TrialMask, WholeMaskNeededError
from nobody_sampler.steps.candidates import Candidates, Edit, Listed, Shortlist

_FIRST_RANKED = 56
_LARGEST_CUT = 200  # past this, the bounds cost more than they save
_MOST_NEAR = 1000
_ROUNDING = 1 + 1e-9


class Search:
    """The `ids` and `logits` of the allowed tokens that have been found so far, in rank order."""

    __slots__ = ("_ranked", "_ranked_logits", "_tried", "_wanted", "everyone", "ids", "logits", "mask")

    def __init__(self, everyone: Candidates, mask: TrialMask) -> None:
        self.everyone, self.mask = everyone, mask
        self.ids: list[int] = []
        self.logits: list[float] = []
        self._tried = self._wanted = 0

    def favourite(self) -> int | None:
        """The best of all the tokens, if it is allowed. Finding it takes no ranking."""
        if self._wanted or self.everyone.is_empty():
            return None
        return token if (token := self.everyone.best()) in self.mask else None

    def untried(self, count: int) -> list[float]:
        """The logits of the next `count` tokens, or of all that are left."""
        if self._tried + count > self._wanted:
            self._wanted = max(_FIRST_RANKED, 4 * self._tried + count)
            self._ranked, self._ranked_logits = self.everyone.top(self._wanted).ranked()
        return self._ranked_logits[self._tried : self._tried + count]

    def go_on(self) -> None:
        """Try about as many tokens again as have been tried, of those that are ranked."""
        start = self._tried
        allowed = self.mask.verdicts(tokens := self._ranked[start:], 1 + start * 3 // 4)
        self._tried += len(allowed)
        self.ids += compress(tokens, allowed)
        self.logits += compress(self._ranked_logits[start:], allowed)

    def reaching(self, floor: float) -> Shortlist:
        """All the allowed tokens down to a floor, which are tried at once."""
        if floor == -math.inf or len(near := self.everyone.reaching(floor)) > _MOST_NEAR:
            raise WholeMaskNeededError
        ids, logits = near.ranked()
        allowed = self.mask.verdicts(ids, len(ids))
        return Shortlist(list(compress(ids, allowed)), list(compress(logits, allowed)))


@dataclass(slots=True, eq=False)
class Tried(Candidates):
    """The allowed tokens, with two cuts pending: to the first `count`, and then to a `share` of the mass."""

    search: Search
    count: int | None = None
    share: float | None = None
    min_keep: int = 1

    def _kept(self, floor: float = -math.inf, most: int = 2**62) -> Shortlist:
        """The first `most` of these candidates, as far as they reach the floor."""
        search, count = self.search, self.count
        if count is None and most > _LARGEST_CUT:
            return search.reaching(floor)
        most = min(most, count or most)
        while True:
            found = search.logits
            kept = min(bisect_right(found, -floor, key=neg), most)
            is_all = kept == most or kept < len(found) or not (rest := search.untried(1)) or rest[0] < floor
            if self.share is not None and found:
                least, greatest = self._bounds(self.share)
                is_all = (is_all and kept <= least) or least == greatest <= len(found)
                kept = min(kept, least)
            if is_all:
                return Shortlist(search.ids[:kept], found[:kept])
            search.go_on()

    def _bounds(self, share: float) -> tuple[int, int]:
        """The fewest and the most tokens that top-p may keep, given those found so far."""
        assert self.count is not None
        found = self.search.logits[: self.count]
        logits = found + self.search.untried(self.count - len(found))
        sums = list(accumulate(map(math.exp, map(sub, logits, repeat(found[0])))))
        least = sums[len(found) - 1]
        greatest = sums[-1] * _ROUNDING if len(logits) > len(found) else least
        return (
            max(bisect_left(sums, share * least) + 1, self.min_keep),
            max(bisect_left(sums, share * greatest) + 1, self.min_keep),
        )

    def is_empty(self) -> bool:
        return self.search.favourite() is None and self.peak() == -math.inf

    def best(self) -> int:
        token = self.search.favourite()
        return self._kept(most=1).best() if token is None else token

    def peak(self) -> float:
        search = self.search
        if self.count is None and search.favourite() is not None:
            return search.everyone.peak()
        while not search.logits and search.untried(1):
            search.go_on()
        return search.logits[0] if search.logits else -math.inf

    def top(self, count: int) -> Candidates:
        if self.share is not None or count > _LARGEST_CUT:
            return self._kept(most=count)
        return Tried(self.search, min(count, self.count or count))

    def covering(self, share: float, min_keep: int) -> Candidates:
        if self.count is None or self.share is not None:
            return self._kept().covering(share, min_keep)
        return Tried(self.search, self.count, share, min_keep or 1)

    def reaching(self, floor: float) -> Shortlist:
        return self._kept(floor)

    def scaled(self, temperature: float) -> Candidates:
        if self.count is not None:
            return self._kept().scaled(temperature)
        return Tried(Search(self.search.everyone.scaled(temperature), self.search.mask))

    def edited(self, edit: Edit) -> Candidates:
        if self.count is not None:
            return self._kept().edited(edit)
        return Tried(Search(self.search.everyone.edited(edit), self.search.mask))

    def __len__(self) -> int:
        return len(self._kept())

    def logit(self, token: int) -> float:
        return self.search.everyone.logit(token)

    def mass(self) -> float:
        return self._kept().mass()

    def count_covering(self, share: float) -> int:
        return self._kept().count_covering(share)

    def draw(self, u: float) -> int:
        return self._kept().draw(u)

    def listed(self) -> Listed:
        return self._kept().listed()
