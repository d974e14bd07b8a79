"""The steps that pick the token. A chain ends with exactly one."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from nobody_sampler.checks import NonNegative, Number, Positive, whole
from nobody_sampler.steps.base import Terminal
from nobody_sampler.steps.candidates import Candidates
from nobody_sampler.steps.pick import Pick


class Dist(Terminal):
    """Draw a token from `p`. This is the terminal when none is given."""

    name = "dist"


class Greedy(Terminal):
    """Take the first token in rank order. The seed plays no part."""

    name = "greedy"

    def distribution(self, candidates: Candidates, state: float, width: int) -> Candidates:
        return candidates.top(1)

    def choose(self, candidates: Candidates, state: float, pick: Pick) -> tuple[int, float]:
        return candidates.best(), state


class Mirostat(Terminal):
    """What the two versions share. The state is `μ`, the most surprise that a token may have."""

    aliases: ClassVar = {"mirostat_tau": "tau", "mirostat_eta": "eta"}

    tau: Positive = Field(default=5.0, description="The surprise to aim for, in bits.")
    eta: NonNegative = Field(default=0.1, description="How quickly `μ` follows the error.")

    def initial_state(self) -> float:
        return 2 * self.tau

    def choose(self, candidates: Candidates, state: float, pick: Pick) -> tuple[int, float]:
        kept = self.distribution(candidates, state, pick.width)
        token = kept.draw(pick.uniform())
        moved = state - self.eta * (-math.log2(kept.probability(token)) - self.tau)
        return token, moved if math.isfinite(moved) else state


class MirostatV1(Mirostat):
    """Hold the text's surprise near `tau` by a top-k that follows it.

    `μ` starts at `2·tau`. For `i = 1 … min(m, n) - 1` in rank order, let `x = ln((i + 1)/i)` and
    `y = ln(p[i] / p[i+1])`. With `s = Σ x·y / Σ x²` and `ε = s - 1`, keep the first
    `k = (ε·2^μ / (1 - V^-ε))^(1/s)` tokens, rounded down and at least one. `ε = 0` gives `k = 2^μ / ln V`,
    and `s = 0` or an overflow keeps all. Renormalise to `q` and draw `t`. When `t` is accepted,
    `μ ← μ - eta·(-log₂ q(t) - tau)`.
    """

    name = "mirostat_v1"
    other_names = ("mirostat",)

    m: Annotated[int, *whole(2)] = Field(default=100, description="How many tokens `s` is estimated from.")

    def distribution(self, candidates: Candidates, state: float, width: int) -> Candidates:
        head = candidates.top(self.m).listed()
        if len(head) == 1:
            return head
        x = np.log1p(1 / np.arange(1, len(head)))
        s = float(x @ np.diff(np.sort(-head.logits)) / (x @ x))
        if s == 0:
            return candidates
        log_width = math.log(width)
        ratio = 1 / log_width if s == 1 else (s - 1) / -math.expm1((1 - s) * log_width)
        log_count = (math.log(ratio) + state * math.log(2)) / s
        return candidates if log_count >= log_width else candidates.top(max(int(math.exp(log_count)), 1))


class MirostatV2(Mirostat):
    """Hold the text's surprise near `tau` by a cut on surprise that follows it.

    `μ` starts at `2·tau`. Keep the tokens with `-log₂ p ≤ μ`, and at least one. Renormalise to `q` and
    draw `t`. When `t` is accepted, `μ ← μ - eta·(-log₂ q(t) - tau)`.
    """

    name = "mirostat_v2"

    def distribution(self, candidates: Candidates, state: float, width: int) -> Candidates:
        return candidates.likelier_than(math.pow(2, -max(state, -1)))


class AdaptiveP(Terminal):
    """Favour the tokens whose probability is near `target`.

    A running mean `a` starts at `target`. With `g = 2·target - a`, held to [0, 1], and `d = |p - g| / 0.3`,
    give each token the logit `5 - 10·d²/(1 + d)` and draw `t` from the softmax of those. When `t` is
    accepted, `a ← decay·a + (1 - decay)·p(t)`. All unlikely tokens get about the same logit, so together
    they win unless a filter such as `min_p` comes first.
    """

    name = "adaptive_p"
    aliases: ClassVar = {"adaptive_target": "target", "adaptive_decay": "decay"}

    target: Annotated[Number, Field(le=1)] = Field(
        description="The probability to aim for; a negative one makes this `dist`."
    )
    decay: Annotated[Number, Field(ge=0, le=0.99)] = Field(
        default=0.9, description="How long the running mean remembers."
    )

    def initial_state(self) -> float:
        return self.target

    def distribution(self, candidates: Candidates, state: float, width: int) -> Candidates:
        if self.target < 0:
            return candidates
        everyone = candidates.listed()
        goal = min(max(2 * self.target - state, 0.0), 1.0)
        d = np.abs(everyone.weights() / everyone.mass() - goal) / 0.3
        return everyone.with_logits(5 - 10 * d * d / (1 + d))

    def choose(self, candidates: Candidates, state: float, pick: Pick) -> tuple[int, float]:
        token, _ = super().choose(candidates, state, pick)
        if self.target < 0:
            return token, state
        return token, self.decay * state + (1 - self.decay) * candidates.probability(token)
