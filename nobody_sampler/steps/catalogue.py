"""Every step by name, and reading one from the data of a preset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.steps import biases, dry, filters, infill, penalties, temperatures, terminals
from nobody_sampler.steps.base import ShiftStep, Step, Terminal
from nobody_sampler.steps.model import shown, under_own_names, unknown_name

SHIFT_STEPS: tuple[type[ShiftStep], ...] = (
    filters.TopK,
    filters.TopP,
    filters.MinP,
    filters.TypicalP,
    filters.TopNSigma,
    filters.Xtc,
    filters.TopA,
    filters.TailFree,
    filters.EpsilonCutoff,
    filters.EtaCutoff,
    filters.TopH,
    temperatures.Temperature,
    temperatures.DynamicTemperature,
    temperatures.Smoothing,
    penalties.Penalties,
    penalties.RepetitionPenaltyProcessor,
    dry.Dry,
    penalties.LzPenalty,
    penalties.NoRepeatNgram,
    biases.LogitBias,
    biases.BadWords,
    biases.MinTokens,
    biases.IgnoreEos,
    infill.Infill,
)
TERMINALS: tuple[type[Terminal], ...] = (
    terminals.Dist,
    terminals.Greedy,
    terminals.MirostatV1,
    terminals.MirostatV2,
    terminals.AdaptiveP,
)
KINDS: tuple[type[Step], ...] = (*SHIFT_STEPS, *TERMINALS)
_BY_NAME = {name: kind for kind in KINDS for name in (kind.name, *kind.other_names)}


def step_kind(name: object, place: str) -> type[Step]:
    """The step that has this name or alias."""
    if not isinstance(name, str) or name not in _BY_NAME:
        raise unknown_name(name, (kind.name for kind in KINDS), "step", place)
    return _BY_NAME[name]


def built_step(kind: type[Step], written: object, place: str, base: Step | None = None) -> Step:
    """A step from what a preset gives for it (nothing, its main parameter, or a mapping) over `base`."""
    values: dict[str, Any]
    if written is None:
        values = {}
    elif isinstance(written, Mapping) and not (kind is biases.LogitBias and _is_keyed_by_id(written)):
        values = {str(key): value for key, value in written.items()}
    elif kind.model_fields:
        values = {next(iter(kind.model_fields)): written}
    else:
        remedy = f"Write just the name, {kind.name}, or leave the step out."
        raise ConfigError(f"{kind.name} has no parameters.", place=place, remedy=remedy)
    try:
        return kind(**(dict(base) if base else {}) | under_own_names(kind, values))
    except SamplerError as error:
        error.place = f"{place}.{error.place}" if isinstance(written, Mapping) else place
        raise


def _is_keyed_by_id(written: Mapping[Any, Any]) -> bool:
    return not written or any(str(key).lstrip("-").isdecimal() for key in written)


def step_from_data(data: object, place: str) -> Step:
    """A step from its name, or from a mapping of its name to its parameters."""
    if isinstance(data, str):
        return built_step(step_kind(data, place), None, place)
    if not isinstance(data, Mapping) or len(data) != 1:
        raise ConfigError(
            f"{shown(data)} is not one step.",
            place=place,
            remedy="Write a name (dry), a name and its main parameter (top_k: 40), or a name and a mapping "
            "(top_p: {top_p: 0.9, min_keep: 2}). In a list of steps, each has its own dash.",
        )
    ((name, written),) = data.items()
    return built_step(step_kind(name, f"{place}.{name}"), written, f"{place}.{name}")
