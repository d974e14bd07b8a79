"""`SamplerConfig`: a whole sampler as a frozen value, and its saved forms."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

from pydantic import ConfigDict, Field, SkipValidation, model_serializer, model_validator

from nobody_sampler.checks import FinishedError, shown
from nobody_sampler.config.builder import BuilderMethods
from nobody_sampler.config.documents import check_data, read_json, read_yaml, write_yaml
from nobody_sampler.config.lint import Finding, findings
from nobody_sampler.config.preset_files import FORMAT_VERSION, PresetReader
from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.options import ChainOptions, Part, as_data, check_addition
from nobody_sampler.steps import Dist, LogitsProcessor, ShiftStep, Step, Terminal
from nobody_sampler.steps.catalogue import KINDS, as_step, kind_of
from nobody_sampler.steps.processors import name_of
from nobody_sampler.vocabulary import Vocabulary

if TYPE_CHECKING:
    AnyShiftStep = ShiftStep | LogitsProcessor
else:
    AnyShiftStep = Any  # a processor is any object with `process`, which `_check_parts` sees to


def _identity(part: Part) -> object:
    """A registered step is a value, whose parameters need not be hashable. Any other processor is itself."""
    if isinstance(part, Constraint) or type(part) in KINDS:
        return part
    if kind_of(part) is not None:
        with suppress(ConfigError):
            return type(part), json.dumps(cast(Step, as_step(part)).to_data(), sort_keys=True)
    return part if isinstance(part, Step) else id(part)


class SamplerConfig(ChainOptions):
    """A sampler: an optional constraint, shift steps in order, a terminal, a seed, and when to stop.

    It is immutable, hashable and picklable, and may be shared between threads. `compile` makes the chain
    that runs it for one sequence.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    steps: tuple[AnyShiftStep, ...] = Field(default=(), description="A list of shift steps and processors.")
    terminal: SkipValidation[Terminal] = Field(default_factory=Dist)
    constraint: SkipValidation[Constraint | None] = None

    def __init__(self, /, **fields: Any) -> None:
        if "version" in fields:  # what `model_dump` wrote, as pydantic hands it back
            fields = dict(self.from_dict(fields))
        super().__init__(**fields)

    @model_serializer
    def _as_preset(self) -> dict[str, Any]:
        return self.to_dict()

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not isinstance(self.terminal, Terminal):
            remedy = "The terminals are dist, greedy, mirostat_v1, mirostat_v2 and adaptive_p."
            raise ConfigError(f"{shown(self.terminal)} is not a terminal.", place="terminal", remedy=remedy)
        if not isinstance(self.constraint, Constraint | None):
            remedy = "Give a Regex, Choice, Grammar or JsonSchema."
            raise ConfigError(
                f"{shown(self.constraint)} is not a constraint.", place="constraint", remedy=remedy
            )
        constraints = [] if self.constraint is None else [self.constraint]
        for constraint in constraints:
            check_addition(self, [], constraint, "constraint")
        for index, step in enumerate(self.steps):
            if isinstance(step, Terminal | Constraint):
                key = "terminal" if isinstance(step, Terminal) else "constraint"
                raise ConfigError(
                    f"{name_of(step)} is a {key}, not a shift step, and a sampler has only one {key}.",
                    place=f"steps[{index}]",
                    remedy=f"Take it out of steps, and give it as the {key}.",
                )
            check_addition(self, constraints, step, f"steps[{index}]")
        return self

    if not TYPE_CHECKING:  # so that a type checker still knows which attributes there are

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and hasattr(SamplerBuilder, name):
                raise FinishedError(
                    f"The terminal {self.terminal.name} has finished this sampler, so {name} cannot follow.",
                    place="terminal",
                    remedy="Call one terminal, last. To change a finished config, start from to_builder().",
                )
            return super().__getattr__(name)

    def _parts(self) -> list[Part]:
        return [*([] if self.constraint is None else [self.constraint]), *self.steps, self.terminal]

    def _key(self) -> tuple[object, ...]:
        return (*(getattr(self, name) for name in ChainOptions.model_fields), *map(_identity, self._parts()))

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, SamplerConfig) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def compile(self, vocabulary: Vocabulary | None = None, *, no_perf: bool = False) -> SamplerChain:
        """A new chain for one sequence. The vocabulary is optional unless something needs it."""
        options = {name: getattr(self, name) for name in ChainOptions.model_fields}
        chain = SamplerChain(vocabulary=vocabulary, no_perf=no_perf, **options)
        for part in self._parts():
            chain.add(part)
        return chain

    def lint(self) -> list[Finding]:
        """What is valid here and probably not meant."""
        return findings(self.steps, self.terminal, self.constraint, self.max_tokens)

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return [name_of(step) for step in self.steps]

    def replace(self, **fields: Any) -> Self:
        """A copy with these fields changed, and checked."""
        return type(self)(**dict(self) | fields)

    def to_builder(self) -> SamplerBuilder:
        """A builder that goes on from here. `build()` keeps this terminal; `dist()` and its like do not."""
        return SamplerBuilder(self)

    @classmethod
    def load(cls, source: str | os.PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """A bundled preset by name, or a YAML or JSON file, which may name other files."""
        return cls(**PresetReader(cls, limits).load(source))

    @classmethod
    def from_yaml(cls, text: str, *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """A preset's YAML. Safe on a stranger's text: it can make us open no file and import nothing."""
        return cls(**PresetReader(cls, limits).from_text(text, read_yaml))

    @classmethod
    def from_json(cls, text: str, *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """A preset's JSON. Safe on a stranger's text."""
        return cls(**PresetReader(cls, limits).from_text(text, read_json))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """A preset as plain data. Safe on a stranger's data."""
        check_data(data, limits)
        return cls(**PresetReader(cls, limits).from_data(data))

    def to_dict(self) -> dict[str, Any]:
        """The preset as JSON data, from which `from_dict` makes an equal config."""
        for index, step in enumerate(self.steps):
            if kind_of(step) is None:
                raise ConfigError(
                    f"{name_of(step)} is a custom processor, and a preset holds data, not code.",
                    place=f"steps[{index}]",
                    remedy="Call register_step on its class, or save the config without it.",
                )
        return {"version": FORMAT_VERSION} | as_data(self, (as_step(part) or part for part in self._parts()))

    def to_json(self) -> str:
        """The preset as JSON text."""
        return json.dumps(self.to_dict())

    def to_yaml(self) -> str:
        """The preset as YAML text."""
        return write_yaml(self.to_dict())


@dataclass(frozen=True)
class SamplerBuilder(BuilderMethods[SamplerConfig]):
    """An unfinished sampler. It is immutable: a shift step returns a new builder, and a terminal the config.

    Each step's class in `nobody_sampler.steps` gives its exact rule.
    """

    _draft: SamplerConfig = field(default_factory=SamplerConfig)


SamplerLike = SamplerConfig | SamplerBuilder | str | os.PathLike[str]


def build_sampler() -> SamplerBuilder:
    """An empty builder: `build_sampler().top_k(40).temperature(0.8).dist()`."""
    return SamplerBuilder()


def as_config(sampler: SamplerLike) -> SamplerConfig:
    """The config that a config, a builder, a bundled preset's name or a path stands for."""
    if isinstance(sampler, SamplerBuilder):
        return sampler.build()
    return sampler if isinstance(sampler, SamplerConfig) else SamplerConfig.load(sampler)
