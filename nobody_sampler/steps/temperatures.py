"""Steps that sharpen or flatten the whole distribution."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from nobody_sampler.checks import NonNegative
from nobody_sampler.steps.base import ProcessorPriority, StatelessStep
from nobody_sampler.steps.candidates import LARGEST, Candidates, saturated
from nobody_sampler.steps.pick import Pick


def _at_temperature(candidates: Candidates, temperature: float) -> Candidates:
    return candidates.scaled(temperature) if temperature else candidates.top(1)


class Temperature(StatelessStep):
    """`z ← z / temperature`. At 0, keep only the first token in rank order, with its logit unchanged."""

    name = "temperature"
    off_at = 1
    other_names = ("temp",)
    aliases: ClassVar = {"t": "temperature", "temp": "temperature"}
    priority = ProcessorPriority.LOW

    temperature: NonNegative = Field(
        default=0.8, description="Below 1 is more focused and above 1 more random; 1 is off."
    )

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return _at_temperature(candidates, self.temperature)


class DynamicTemperature(StatelessStep):
    """A temperature that is low where the model is sure and high where it is not.

    With `lo = max(0, temperature - delta)` and `hi = temperature + delta`, apply the temperature
    `lo + (hi - lo)·(H / ln n)^exponent`. With `delta = 0` this is `temperature`; otherwise a lone token is
    left as it is.
    """

    name = "dynamic_temperature"
    other_names = ("temp_ext",)
    aliases: ClassVar = {"temp": "temperature", "dynatemp_range": "delta", "dynatemp_exponent": "exponent"}
    priority = ProcessorPriority.LOW

    temperature: NonNegative = Field(default=0.8, description="The middle of the range.")
    delta: NonNegative = Field(default=0.0, description="Half of the range's width.")
    exponent: NonNegative = Field(default=1.0, description="Above 1, the low end is used for longer.")

    @property
    def is_off(self) -> bool:
        return self.temperature == 1 and self.delta == 0

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        if self.delta == 0:
            return _at_temperature(candidates, self.temperature)
        everyone = candidates.listed()
        if len(everyone) == 1:
            return everyone
        low, high = max(0.0, self.temperature - self.delta), min(self.temperature + self.delta, 1e308)
        doubt = min(everyone.entropy() / math.log(len(everyone)), 1.0)
        return _at_temperature(candidates, low + (high - low) * math.pow(doubt, self.exponent))


class Smoothing(StatelessStep):
    """Bring the leading tokens closer together and push the rest away, as in text-generation-webui.

    With `d = z - max(z)`: `z ← max(z) - factor·d²·(3 - curve)/2 + factor·d³·(curve - 1)/2`. The order of
    the tokens is kept for a `curve` from 1 to 3.
    """

    name = "smoothing"
    off_at = 0
    aliases: ClassVar = {"smoothing_factor": "factor", "smoothing_curve": "curve"}
    priority = ProcessorPriority.LOW

    factor: NonNegative = Field(description="Greater is more focused; 0 is off.")
    curve: NonNegative = Field(default=1.0, description="1 is quadratic and 3 is cubic.")

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        everyone = candidates.listed()
        peak, curve = everyone.peak(), min(self.curve, LARGEST)
        d = everyone.logits - peak
        with np.errstate(over="ignore"):
            change = self.factor * (d * d * (d * (curve - 1) - (3 - curve)) / 2)
        return everyone.with_logits(saturated(peak + change))
