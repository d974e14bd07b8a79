"""Steps that drop tokens by their rank or probability. They never drop the last one, nor change a logit."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from nobody_sampler.checks import Count, NonNegative, Number, Share
from nobody_sampler.steps.base import StatelessStep
from nobody_sampler.steps.candidates import Candidates, Drop
from nobody_sampler.steps.pick import Pick

MinKeep = Annotated[Count, Field(description="The fewest tokens to keep; 0 acts as 1.")]
Cutoff = Annotated[Number, Field(ge=0, lt=1, description="The least probability that is kept; 0 is off.")]


class Filter(StatelessStep):
    """A step that cuts the candidates down."""


class TopK(Filter):
    """Keep the first `top_k` tokens in rank order: exactly that many, even across a tie."""

    name = "top_k"
    off_at = 0
    aliases: ClassVar = {"k": "top_k"}

    top_k: Count = Field(default=40, description="How many tokens to keep; 0 is off.")

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.top(self.top_k)


class TopP(Filter):
    """Keep the fewest tokens, in rank order, whose `p` adds up to at least `top_p`.

    This is nucleus sampling. Four equal logits at 0.5 keep ids 0 and 1.
    """

    name = "top_p"
    off_at = 1
    other_names = ("nucleus",)
    aliases: ClassVar = {"p": "top_p"}

    top_p: Share = Field(default=0.95, description="The share of the probability to keep; 1 is off.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.covering(self.top_p, self.min_keep)


class MinP(Filter):
    """Keep the tokens with `p ≥ min_p · max(p)`.

    The softmax's normaliser cancels, which leaves `z ≥ max(z) + ln(min_p)`. At 1, all tied maxima stay.
    """

    name = "min_p"
    off_at = 0
    aliases: ClassVar = {"p": "min_p"}

    min_p: Share = Field(default=0.05, description="A share of the best token's probability; 0 is off.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.above(candidates.peak() + math.log(self.min_p), self.min_keep)


class TypicalP(Filter):
    """Keep the tokens whose surprise is nearest to the average.

    Order the tokens by ascending `|-ln p - H|`, ties in rank order. Keep the fewest whose `p` adds up to
    more than `typ_p`, and at least the first `min_keep` of that order. The best token can be dropped.
    Four equal logits at 0.5 keep ids 0, 1 and 2.
    """

    name = "typical_p"
    off_at = 1
    other_names = ("typical", "typ_p", "typ")
    aliases: ClassVar = {"p": "typ_p", "typical_p": "typ_p"}

    typ_p: Share = Field(default=0.9, description="The share of the probability to keep; 1 is off.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        everyone = candidates.listed()
        peak, mass = everyone.peak(), everyone.mass()
        typical_gap = everyone.entropy() - math.log(mass)  # how far below the peak -ln p equals H
        size = 256
        while True:
            head = everyone.top(size).listed()
            gaps = peak - head.logits
            distances = np.abs(gaps - typical_gap)
            order = np.lexsort((gaps, distances))
            covering = int(head.weights()[order].cumsum().searchsorted(self.typ_p * mass, "right")) + 1
            count = max(covering, self.min_keep)
            # Every token outside the head is at least as far from typical as the head's last.
            settled = count <= len(head) and distances[order[count - 1]] <= gaps.max() - typical_gap
            if settled or size >= len(everyone):
                kept = np.zeros(len(head), np.bool_)
                kept[order[:count]] = True
                return head.where(kept)
            size *= 16


class TopNSigma(Filter):
    """Keep the tokens with `z ≥ a - n·σ`.

    `σ` is the population standard deviation of the live logits, and `a` is their maximum or their mean.
    For `z = [0, 1, 2, 3, 4]` and `n = 1`, the maximum keeps ids 3 and 4, and the mean keeps 1 to 4.
    """

    name = "top_n_sigma"
    off_at = 0
    aliases: ClassVar = {"top_n_sigma": "n"}

    n: NonNegative = Field(default=1.0, description="How many standard deviations to keep; 0 is off.")
    anchor: Literal["max", "mean"] = Field(
        default="max", description="Where to measure from: max as in llama.cpp, or mean as in Metrale."
    )

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        everyone = candidates.listed()
        peak = everyone.peak()
        gaps = everyone.logits - peak  # so that equal logits give a mean and a σ of exactly 0
        anchor = 0.0 if self.anchor == "max" else float(gaps.mean())
        return everyone.where(gaps >= anchor - self.n * float(gaps.std()))


class Xtc(Filter):
    """Now and then, exclude the top choices: drop every likely token but the least likely of them.

    The step acts with probability `xtc_probability`. Let `c` count the tokens with `p ≥ xtc_threshold`.
    If `c ≥ 2`, it drops the first `c - 1` in rank order, unless that would leave fewer than `min_keep`:
    then it drops nothing. Newlines and end tokens get no protection.
    """

    name = "xtc"
    aliases: ClassVar = {"p": "xtc_probability", "t": "xtc_threshold"}

    xtc_probability: Share = Field(default=0.5, description="How often the step acts; 0 is off.")
    xtc_threshold: Share = Field(default=0.1, description="The `p` of a top choice; above 0.5 is off.")
    min_keep: MinKeep = 1

    @property
    def is_off(self) -> bool:
        return self.xtc_probability == 0 or self.xtc_threshold > 0.5

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        if pick.coin() >= self.xtc_probability:
            return candidates
        likely = candidates.likelier_than(self.xtc_threshold)
        dropped = len(likely) - 1
        if dropped < 1 or len(candidates.top(dropped + self.min_keep)) < dropped + self.min_keep:
            return candidates
        return candidates.edited(Drop(likely.top(dropped).listed().ids))

    def note(self, pick: Pick) -> str:
        """How the coin fell in the `apply` that has just run."""
        if self.xtc_probability == 1:
            return ""
        outcome = "acts" if pick.last_coin < self.xtc_probability else "does not act"
        share = f"{100 * self.xtc_probability:g}%"
        return f"A coin flip: xtc acts on {share} of picks. With this seed it {outcome} here."


class TopA(Filter):
    """Keep the tokens with `p ≥ a · max(p)²`, as in text-generation-webui."""

    name = "top_a"
    off_at = 0
    aliases: ClassVar = {"top_a": "a"}

    a: Share = Field(description="A share of the square of the best token's probability; 0 is off.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.above(candidates.logit_at(self.a / candidates.mass()), self.min_keep)


class TailFree(Filter):
    """Cut where the sorted probabilities level out, as in text-generation-webui.

    Let `d[i] = |p[i] - 2·p[i+1] + p[i+2]|` in rank order, scaled to add up to 1. Keep the first token,
    and token `i + 1` while `d[1] + … + d[i] ≤ tfs`; the last always goes. With two tokens or fewer, or
    if every `d` is 0, do nothing.
    """

    name = "tail_free"
    off_at = 1
    other_names = ("tfs", "tfs_z")

    tfs: Share = Field(description="The share of the curvature to keep; 1 is off.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        everyone = candidates.listed()
        curvature = np.abs(np.diff(np.sort(everyone.weights())[::-1], 2)).cumsum()
        if not len(curvature) or curvature[-1] == 0:
            return everyone
        count = 1 + int(curvature.searchsorted(self.tfs * curvature[-1], "right"))
        return everyone.top(max(count, self.min_keep))


class EpsilonCutoff(Filter):
    """Keep the tokens with `p ≥ epsilon`, as in transformers."""

    name = "epsilon_cutoff"
    off_at = 0
    aliases: ClassVar = {"epsilon_cutoff": "epsilon"}

    epsilon: Cutoff
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.likelier_than(self.epsilon, self.min_keep)


class EtaCutoff(Filter):
    """Keep the tokens with `p ≥ min(epsilon, √epsilon · e^-H)`, as in transformers."""

    name = "eta_cutoff"
    off_at = 0
    aliases: ClassVar = {"eta_cutoff": "epsilon"}

    epsilon: Cutoff
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        everyone = candidates.listed()
        least = min(self.epsilon, math.sqrt(self.epsilon) * math.exp(-everyone.entropy()))
        return everyone.likelier_than(least, self.min_keep)


class TopH(Filter):
    """Keep the best tokens up to a share of the entropy, as in transformers.

    Renormalise `p` over the first 100 tokens in rank order, and let `H'` be their entropy. Keep the
    longest start of them whose `Σ -p·ln p ≤ h·H'`.
    """

    name = "top_h"
    aliases: ClassVar = {"top_h": "h"}

    h: Annotated[Number, Field(gt=0, le=1)] = Field(description="The share of the entropy to keep.")
    min_keep: MinKeep = 1

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        head = candidates.top(100).listed()
        surprises = head.peak() - head.logits + math.log(head.mass())
        entropies = (head.weights() * surprises)[head.rank_order()].cumsum()
        count = int(entropies.searchsorted(self.h * entropies[-1], "right"))
        return candidates.top(max(count, self.min_keep, 1))
