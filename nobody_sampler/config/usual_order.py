"""Where a step goes that is added to a preset: bans, penalties, filters, temperature, as in llama.cpp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nobody_sampler import steps as kinds
from nobody_sampler.errors import ConfigError
from nobody_sampler.steps import ProcessorPriority
from nobody_sampler.steps.processors import name_of, priority_of

_LISTS = (kinds.BanPhrases, kinds.LogitBias, kinds.BadWords)  # a second one of these only adds to the first
_ORDER: tuple[object, ...] = (
    *(*_LISTS, kinds.IgnoreEos, kinds.MinTokens, kinds.NoRepeatNgram),
    *(kinds.Penalties, kinds.RepetitionPenaltyProcessor, kinds.LzPenalty, kinds.Dry, ProcessorPriority.HIGH),
    *(kinds.TopNSigma, kinds.TopH, kinds.TopK, kinds.TailFree, kinds.TypicalP, kinds.TopP, kinds.MinP),
    *(kinds.TopA, kinds.EpsilonCutoff, kinds.EtaCutoff, ProcessorPriority.NORMAL, kinds.Xtc),
    *(kinds.Temperature, kinds.DynamicTemperature, kinds.Smoothing, ProcessorPriority.LOW, kinds.Infill),
)


def _rank(step: object) -> int:
    """A program's own step comes after the built-in ones of its priority."""
    if type(step) in _ORDER:
        return _ORDER.index(type(step))
    return _ORDER.index(min(max(priority_of(step), ProcessorPriority.LOW), ProcessorPriority.HIGH))


def with_step(steps: Sequence[Any], step: Any, place: str) -> tuple[Any, ...]:
    """`steps` with one more, after the last of those that usually come before it."""
    if type(step) in _ORDER and type(step) in map(type, steps) and not isinstance(step, _LISTS):
        raise ConfigError(
            f"The sampler already has {name_of(step)}, and with a second one both would run.",
            place=place,
            remedy=f"To change its value, use a preset's adjust, as in 'adjust: {{{name_of(step)}: ...}}'.",
        )
    at = max((index + 1 for index, other in enumerate(steps) if _rank(other) <= _rank(step)), default=0)
    return (*steps[:at], step, *steps[at:])
