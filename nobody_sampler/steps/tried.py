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
from itertools import accumulate, repeat
from operator import neg, sub

from nobody_sampler.masking.masks import TrialMask, WholeMaskNeededError
from nobody_sampler.steps.candidates import Candidates, Edit, Listed, Shortlist

_FIRST_RANKED, _FIRST_DEPTH = 56, 4.5  # how many tokens are ranked at first, or how far below the best
_LARGEST_CUT = 200  # past this, the bounds cost more than they save
_MOST_NEAR = 1000
_MARGIN = 2.0  # the tokens this far below a floor mostly settle a top-p's cut
_ROUNDING = 1 + 1e-9
_UNKNOWN = -1


class Search:
    """The `ids` and `logits` of the allowed tokens that have been found so far, in rank order."""

    __slots__ = (
        "_ceiling",
        "_favourite",
        "_is_raw",
        "_ranked",
        "_ranked_logits",
        "_tried",
        "everyone",
        "ids",
        "logits",
        "mask",
    )

    def __init__(self, everyone: Candidates, mask: TrialMask, is_raw: bool = False) -> None:
        """With `is_raw` no step has changed a logit, which makes the best token and a floor cheap to find."""
        self.everyone, self.mask, self._is_raw = everyone, mask, is_raw
        self.ids: list[int] = []
        self.logits: list[float] = []
        self._ranked: list[int] = []
        self._ranked_logits: list[float] = []
        self._tried, self._ceiling = 0, math.inf  # every token that is not ranked is below the ceiling
        self._favourite = _UNKNOWN if is_raw else None

    def favourite(self) -> int | None:
        """The best of all the tokens, if it is allowed, and can be found without ranking."""
        if self._favourite == _UNKNOWN:
            everyone = self.everyone
            self._favourite = (
                None if everyone.is_empty() or (best := everyone.best()) not in self.mask else best
            )
        return self._favourite

    def rank_down_to(self, floor: float, most: int) -> bool:
        """Rank all the tokens that reach a floor, unless they are more than `most`: then return False."""
        if floor < self._ceiling:
            if (near := self.everyone.ranked_down_to(floor, most)) is None:
                return False
            (self._ranked, self._ranked_logits), self._ceiling = near, floor
        return True

    def _rank_more(self) -> None:
        is_first = self._is_raw and not self._ranked
        if not (is_first and self.rank_down_to(self.everyone.peak() - _FIRST_DEPTH, 4 * _FIRST_RANKED)):
            count = _FIRST_RANKED + 4 * self._tried
            self._ranked, self._ranked_logits = self.everyone.top(count).ranked()
            is_all = len(self._ranked) < count
            self._ceiling = -math.inf if is_all else math.nextafter(self._ranked_logits[-1], math.inf)

    def has_tried(self, floor: float) -> bool:
        """Have all the tokens that reach a floor been tried?"""
        is_left = self._tried < len(self._ranked)
        return self._ranked_logits[self._tried] < floor if is_left else self._ceiling <= floor

    def untried(self, count: int) -> list[float]:
        """Bounds on the logits of the next `count` tokens, or of all that are left."""
        known = self._ranked_logits[self._tried : self._tried + count]
        if self._ceiling == -math.inf:
            return known
        return known + [min([self._ceiling, *self._ranked_logits[-1:]])] * (count - len(known))

    def go_on(self, wanted: int, floor: float = -math.inf) -> None:
        """Try the next ranked tokens down to a floor, until so many more are allowed."""
        if (start := self._tried) == len(self._ranked):
            self._rank_more()
        tokens = self._ranked[start : bisect_right(self._ranked_logits, -floor, key=neg)]
        allowed = [0] if tokens == [self._favourite] else self.mask.first_allowed(tokens, wanted)
        self._tried += allowed[-1] + 1 if len(allowed) == wanted else len(tokens)
        for at in allowed:
            self.ids.append(tokens[at])
            self.logits.append(self._ranked_logits[start + at])


@dataclass(slots=True, eq=False)
class Tried(Candidates):
    """The allowed tokens, with two cuts pending: to the first `count`, and then to a `share` of the mass."""

    search: Search
    count: int | None = None
    share: float | None = None
    min_keep: int = 1

    def _kept(self, floor: float = -math.inf, most: int = 2**62) -> Shortlist:
        """The first `most` of these candidates, as far as they reach the floor."""
        search, share, most = self.search, self.share, min(most, self.count or most)
        if floor > -math.inf and share is not None and not search.logits:
            search.rank_down_to(floor - _MARGIN, _LARGEST_CUT)
        is_ranked = floor > -math.inf and search.rank_down_to(floor, _MOST_NEAR)
        if not is_ranked and most > _LARGEST_CUT:
            raise WholeMaskNeededError
        while True:
            found = search.logits
            kept = min(bisect_right(found, -floor, key=neg), most)
            is_all = kept == most or search.has_tried(floor)
            if not is_all and (share is None or floor > -math.inf):
                search.go_on(most - kept, floor)
                continue
            if share is not None and found:
                sums = list(accumulate(map(math.exp, map(sub, found[: self.count], repeat(found[0])))))
                least = max(bisect_left(sums, share * sums[-1]) + 1, self.min_keep)
                is_all = (is_all and kept <= least) or self._is_the_most(least, sums, share)
                kept = min(kept, least)
            if is_all:
                return Shortlist(search.ids[:kept], found[:kept])
            search.go_on(1 + len(found) // 2)

    def _is_the_most(self, kept: int, sums: list[float], share: float) -> bool:
        """Would top-p keep no more, even if all the next tokens were allowed? `sums` are those found's."""
        assert self.count is not None
        untried = self.search.untried(self.count - len(sums))
        more = sum(map(math.exp, map(sub, untried, repeat(self.search.logits[0]))))
        greatest = (sums[-1] + more) * _ROUNDING if untried else sums[-1]
        return bisect_left(sums, share * greatest) < kept <= len(sums)

    def is_empty(self) -> bool:
        return self.search.favourite() is None and self.peak() == -math.inf

    def best(self) -> int:
        token = self.search.favourite()
        return self._kept(most=1).best() if token is None else token

    def peak(self) -> float:
        search = self.search
        if search.favourite() is not None:
            return search.everyone.peak()
        while not search.logits and not search.has_tried(-math.inf):
            search.go_on(1)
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
