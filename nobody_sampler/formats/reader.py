"""The one reader: a program's table and its settings in, a config and notes out.

Whatever is switched on ends up as a step, a note or an error, and never just disappears.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats.programs import (
    BEFORE_ANY_LIST,
    GGUF,
    GGUF_PREFIX,
    PROGRAMS,
    SILLYTAVERN,
    STAGE_ALIASES,
    WEBUI,
    Program,
)
from nobody_sampler.formats.settings import KEEP_THE_BEST, STAGES, TERMINALS, Settings
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.steps import Dist, Greedy, Step
from nobody_sampler.steps.catalogue import step_kind
from nobody_sampler.steps.model import shown

_TEMPERATURES = ("temperature", "dynamic_temperature", "smoothing")
_STAGE_NAMES = {name.replace("_", ""): name for name in STAGES} | STAGE_ALIASES
_EMPTY: tuple[Any, ...] = ("", [], {})


class Imported(NamedTuple):
    """Another program's settings as ours.

    Attributes:
        config: the same chain, with that program's order and hidden defaults.
        notes: sentences on what was assumed, and on each setting that is on and could not be carried.
        format: the format that was read.
    """

    config: SamplerConfig
    notes: tuple[str, ...]
    format: str


def read_settings(data: Mapping[str, Any], program: Program, limits: Limits = DEFAULT_LIMITS) -> Imported:
    """Read one program's flat settings."""
    reader = _Reader(data, program, limits)
    return Imported(reader.config(), tuple(reader.notes), program.name)


def gguf_settings(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The sampler settings among a GGUF file's metadata."""
    return {
        key.removeprefix(GGUF_PREFIX): value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in metadata.items()
        if key.startswith(GGUF_PREFIX)
    }


def recommended_config(data: Mapping[str, Any], format: str) -> SamplerConfig | None:
    """The sampler in a model's generation config or GGUF metadata, if there is one and it is a chain."""
    program = PROGRAMS[format]
    data = gguf_settings(data) if program is GGUF else data
    if not any(key in program.keys and program.setting(key) not in ("max_tokens", "stop") for key in data):
        return None
    try:
        config = read_settings(data, program).config
    except ConfigError:  # beam search, say
        return None
    return config.replace(seed=SamplerConfig().seed)


class _Reader:
    def __init__(self, data: Mapping[str, Any], program: Program, limits: Limits) -> None:
        self.program = program
        self.limits = limits
        self.notes = [program.remark] if program.remark else []
        self.given = {key: value for key, value in data.items() if value is not None}  # null means unset
        self.key_of: dict[str, str] = {}
        self._note_the_rest()
        self.settings = self._settings()

    def _note_the_rest(self) -> None:
        program = self.program
        for key, value in self.given.items():
            if key in program.keys or key in program.ignored or value in _EMPTY or value is False:
                continue
            if key in program.refused:
                raise ConfigError(
                    program.refused[key], place=key, remedy="Take the setting out to import the rest."
                )
            if key in program.unsupported:
                if value not in program.unsupported[key]:
                    self.notes.append(f"{key} is {shown(value)}, and is not carried: no step does that.")
            elif value != 0:
                self.notes.append(f"{key} is not carried: it is not a {program.name} setting that we know.")

    def _settings(self) -> Settings:
        fields: dict[str, Any] = {}
        for key in self.program.keys:
            setting = self.program.setting(key)
            value = self.given.get(key, self.program.defaults.get(key))
            # Where two keys mean one thing, the first that is on counts.
            if value is not None and not fields.get(setting):
                fields[setting], self.key_of[setting] = self._converted(key, value), key
        try:
            settings = Settings.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            key = self.key_of[str(fault["loc"][0])]
            raise self._wrong_shape(key, fault["msg"].removeprefix("Value error, ")) from None
        if self.program is WEBUI:
            settings.dry_window = settings.penalty_window
        if settings.dynatemp:
            low, high = settings.dynatemp_low, settings.dynatemp_high
            settings.temperature, settings.dynatemp_range = (
                round((low + high) / 2, 12),
                round((high - low) / 2, 12),
            )
        return settings

    def _converted(self, key: str, value: Any) -> Any:
        entry = self.program.keys[key]
        if isinstance(entry, str):
            return value
        try:
            return entry[1](value, lambda note: self.notes.append(f"{key} {note}."))
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise self._wrong_shape(key, str(error)) from None

    def _wrong_shape(self, key: str, reason: str) -> ConfigError:
        return ConfigError(
            f"{shown(self.given[key])} is not a value for {key}: {reason}.",
            place=key,
            remedy=f"Write it as {self.program.name} saves it. A decimal number has a point, as in 0.7.",
        )

    def config(self) -> SamplerConfig:
        settings = self.settings
        self._refuse_searches()
        running = [stage for stage in self._order() if STAGES[stage].is_on(settings)]
        greedy = not settings.do_sample or (settings.temperature == 0 and "temperature" in running)
        if greedy:
            running, why_not = self._before_greedy(running), "the pick is greedy"
        elif terminal := next((stage for stage in running if stage in TERMINALS), None):
            running, why_not = running[: running.index(terminal) + 1], f"it does not run before {terminal}"
        else:
            why_not = "the list of samplers leaves it out"
        self._note_idle(running, why_not, greedy)
        self._note_defaults(running, greedy)

        steps = [self._step(stage) for stage in running]
        last = steps.pop() if running and running[-1] in TERMINALS else Greedy() if greedy else Dist()
        constraint, stops = self._constraint(), settings.stop
        if constraint is not None and stops:
            self.notes.append(f"{self.key_of['stop']} is not carried: it could cut a constrained text short.")
            stops = []
        return SamplerConfig(
            steps=steps,
            terminal=last,
            constraint=constraint,
            seed=settings.seed,
            max_tokens=settings.max_tokens if settings.max_tokens > 0 else None,
            stop_strings=stops,
        )

    def _refuse_searches(self) -> None:
        settings = self.settings
        if settings.num_beams > 1:
            raise ConfigError(
                "Beam search compares whole sequences, so it is not a chain of steps.",
                place="num_beams",
                remedy="Set num_beams to 1 to import the rest, which beam_search_kwargs can then run.",
            )
        if settings.penalty_alpha > 0 and settings.top_k > 1 and not settings.do_sample:
            raise ConfigError(
                "Contrastive search needs the model's hidden states, so it is not a chain of steps.",
                place="penalty_alpha",
                remedy="Set penalty_alpha to 0 to import the rest. The dry step also curbs repetition.",
            )
        if settings.penalty_alpha > 0:
            self.notes.append(
                "penalty_alpha is not carried: it acts only in contrastive search, which is off."
            )
        if settings.mirostat not in (0, 1, 2):
            raise self._wrong_shape(self.key_of["mirostat"], "It should be 0, 1 or 2")

    def _order(self) -> list[str]:
        settings, usual = self.settings, self.program.order
        listed = self._listed() if "order" in self.key_of else list(usual)
        if self.program.order_setting == "sorts":
            order = self._with_unlisted(listed)
            # Most of SillyTavern's back ends apply the temperature before mirostat, whatever the switch says.
            if settings.temperature_last and not (self.program is SILLYTAVERN and settings.mirostat):
                order.sort(key=lambda stage: _TEMPERATURES.index(stage) if stage in _TEMPERATURES else -1)
        elif settings.mirostat:
            settings.dynatemp_range, order = 0, ["temperature", "mirostat_v1", "mirostat_v2"]
        else:
            order = sorted(listed, key=lambda stage: stage in TERMINALS)
            if settings.dynatemp_range > 0:
                order = ["dynamic_temperature" if stage == "temperature" else stage for stage in order]
        return [stage for stage in BEFORE_ANY_LIST if stage not in order] + order

    def _listed(self) -> list[str]:
        stages = []
        for name in self.settings.order:
            if stage := _STAGE_NAMES.get(name.lower().replace("_", "").replace("-", "")):
                stages.append(stage)
            elif name != "encoder_repetition_penalty":  # its own key is noted when it is on
                self.notes.append(f"{self.key_of['order']} lists {name!r}, which is not a step that we know.")
        self.settings.order = stages
        return stages

    def _with_unlisted(self, listed: list[str]) -> list[str]:
        """Lists from older versions lack steps that still run. Each goes after its usual predecessor."""
        order, place = list(dict.fromkeys(listed)), 0
        for stage in self.program.order:
            if stage not in order:
                order.insert(place, stage)
                if STAGES[stage].is_on(self.settings):
                    self.notes.append(
                        f"{self.key_of['order']} does not list {stage}, so it has its usual place."
                    )
            place = order.index(stage) + 1
        return order

    def _before_greedy(self, running: list[str]) -> list[str]:
        if self.settings.do_sample:
            running = running[: running.index("temperature")]
        else:
            running = [stage for stage in running if STAGES[stage].step not in KEEP_THE_BEST | {"typical_p"}]
        running = [stage for stage in running if stage not in TERMINALS]
        while running and STAGES[running[-1]].step in KEEP_THE_BEST:
            running.pop()
        return running

    def _note_idle(self, running: list[str], why_not: str, greedy: bool) -> None:
        for name, stage in STAGES.items():
            if name in running or not stage.is_on(self.settings):
                continue
            if greedy and name == "temperature" and self.settings.temperature == 0:
                continue
            if keys := [key for key in self._keys(name) if key in self.given and key != "min_keep"]:
                self.notes.append(f"{', '.join(keys)}: not carried and without effect, as {why_not}.")

    def _note_defaults(self, running: list[str], greedy: bool) -> None:
        in_effect = {key for stage in running for key in self._keys(stage)} | (
            {"do_sample"} if greedy else set()
        )
        defaults = self.program.defaults
        if assumed := [
            f"{key} {defaults[key]}" for key in defaults if key in in_effect and key not in self.given
        ]:
            self.notes.append(
                f"Where the settings are silent, the program's defaults hold: {', '.join(assumed)}."
            )

    def _keys(self, stage: str) -> list[str]:
        return [
            self.key_of[setting] for setting in STAGES[stage].parameters.values() if setting in self.key_of
        ]

    def _step(self, name: str) -> Step:
        stage = STAGES[name]
        values = {
            parameter: getattr(self.settings, setting) for parameter, setting in stage.parameters.items()
        }
        try:
            return step_kind(stage.step, name)(**values)
        except SamplerError as error:
            error.place = self.key_of.get(stage.parameters.get(error.place.partition("[")[0], ""), name)
            raise

    def _constraint(self) -> Constraint | None:
        settings = self.settings
        if settings.grammar.strip() and settings.json_schema is not None:
            raise ConfigError(
                "The settings hold both a grammar and a JSON schema.",
                place=f"{self.key_of['grammar']}, {self.key_of['json_schema']}",
                remedy="Keep one of them.",
            )
        try:
            if settings.grammar.strip():
                return Grammar(settings.grammar, "gbnf", limits=self.limits)
            return (
                None if settings.json_schema is None else JsonSchema(settings.json_schema, limits=self.limits)
            )
        except SamplerError as error:
            raise error.within(
                self.key_of["grammar" if settings.grammar.strip() else "json_schema"]
            ) from None
