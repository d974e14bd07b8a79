"""Every step by name, and reading one from the data of a preset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from nobody_sampler.checks import nearest_name, shown, under_own_names, unknown_name, with_numbers
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.steps import biases, dry, filters, infill, penalties, phrases, temperatures, terminals
from nobody_sampler.steps.base import ShiftStep, Step, Terminal
from nobody_sampler.steps.own_steps import Form, declared_name, form_of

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
    phrases.BanPhrases,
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
_REGISTERED: dict[type, type[Step]] = {}  # a program's class, and the step that presets read it through
_Class = TypeVar("_Class", bound=type)


def register_step(cls: _Class) -> _Class:
    """Let presets name this class of processor, and give its parameters. It can be used as a decorator.

    The name is the class's `name`, or else its own. The parameters are those of its constructor, and are
    checked against their annotations.
    """
    if not isinstance(cls, type) or not (hasattr(cls, "process") or issubclass(cls, ShiftStep | Terminal)):
        remedy = "Give the class itself, which must have a method process(self, ctx)."
        raise ConfigError(f"{shown(cls)} is not a class of step.", place="register_step", remedy=remedy)
    name = declared_name(cls)
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        remedy = 'Give the class an attribute such as name = "my_step".'
        raise ConfigError(f"{shown(name)} cannot be a step's name.", place="register_step", remedy=remedy)
    holder = getattr(_BY_NAME.get(name), "made", _BY_NAME.get(name))
    # A notebook or a reload defines the same class again.
    if holder and (
        holder in KINDS or (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__)
    ):
        cause = f"The name {name} is taken by {holder.__module__}.{holder.__qualname__}."
        raise ConfigError(cause, place="register_step", remedy="Give your step another name.")
    if issubclass(cls, Step):
        cls.name = name
    _BY_NAME[name] = _REGISTERED[cls] = cls if issubclass(cls, Step) else form_of(cls, name)
    return cls


def kind_of(step: object) -> type[Step] | None:
    """The step that a preset reads and writes this one through; `None` if it is not registered."""
    return next((kind for kind in KINDS if kind is type(step)), None) or _REGISTERED.get(type(step))


def as_step(step: object) -> Step | None:
    """The step itself, or a registered processor's form."""
    if isinstance(step, Step):
        return step
    kind = kind_of(step)
    return kind.filled_from(step) if kind and issubclass(kind, Form) else None


def step_kind(name: object, place: str, offered: Sequence[type[Step]] = KINDS) -> type[Step]:
    """The step that has this name or alias. For a name that none has, the error lists those `offered`."""
    if isinstance(name, str) and name in _BY_NAME:
        return _BY_NAME[name]
    what = "terminal" if all(issubclass(kind, Terminal) for kind in offered) else "step"
    own = _REGISTERED.values() if offered in (KINDS, SHIFT_STEPS) else ()
    error = unknown_name(name, dict.fromkeys(kind.name for kind in (*offered, *own)), what, place)
    if what == "step" and not nearest_name(name, _BY_NAME):
        error.remedy = f"A program's own step needs register_step first. {error.remedy}"
    meant = nearest_name(name, (kind.name for kind in KINDS))
    if meant and issubclass(_BY_NAME[meant], Terminal) and not set(offered) & set(TERMINALS):
        error.remedy = f"If you mean the terminal, write it outside the steps: 'terminal: {meant}'."
    raise error


def built_step(kind: type[Step], written: object, place: str, base: Step | None = None) -> Any:
    """A step from what a preset gives for it (nothing, its main parameter, or a mapping) over `base`."""
    values: dict[str, Any]
    if written is None:
        values = {}
    elif isinstance(written, Mapping) and not (kind.is_keyed_by_id and _is_keyed_by_id(written)):
        values = {str(key): value for key, value in written.items()}
    elif kind.model_fields:
        values = {next(iter(kind.model_fields)): written}
    else:
        remedy = f"Write just the name, {kind.name}, or leave the step out."
        raise ConfigError(f"{kind.name} has no parameters.", place=place, remedy=remedy)
    try:
        step = kind(**(dict(base) if base else {}) | with_numbers(kind, under_own_names(kind, values)))
        return step.processor() if isinstance(step, Form) else step
    except SamplerError as error:
        is_inside = isinstance(written, Mapping | list) and error.place
        error.place = place + _inner_place(error.place, written) if is_inside else place
        raise


def _inner_place(place: str, written: object) -> str:
    """A list stands for the main parameter, so an item's place follows the step's name."""
    return f".{place}" if isinstance(written, Mapping) else "".join(place.partition("[")[1:])


def _is_keyed_by_id(written: Mapping[Any, Any]) -> bool:
    return not written or any(str(key).lstrip("-").isdecimal() for key in written)


def step_from_data(data: object, place: str, offered: Sequence[type[Step]] = KINDS) -> Any:
    """A step from its name, or from a mapping of its name to its parameters."""
    if isinstance(data, str):
        return built_step(step_kind(data, place, offered), None, place)
    if not isinstance(data, Mapping) or len(data) != 1:
        raise ConfigError(
            f"{shown(data)} is not one step.",
            place=place,
            remedy="Write a name (dry), a name and its main parameter (top_k: 40), or a name and a mapping "
            "(top_p: {top_p: 0.9, min_keep: 2}). In a list of steps, each has its own dash.",
        )
    ((name, written),) = data.items()
    return built_step(step_kind(name, f"{place}.{name}", offered), written, f"{place}.{name}")
