"""A config as another program's settings: the import tables, read backwards."""

from __future__ import annotations

import math
import warnings
from typing import Any

from nobody_sampler.checks import unknown_name
from nobody_sampler.config import SamplerConfig, SamplerLike, as_config
from nobody_sampler.config.flat import RANDOM_SEED
from nobody_sampler.config.stages import STAGES, Settings, keeps_the_best
from nobody_sampler.constraints import Choice, Constraint, Grammar
from nobody_sampler.formats import nobodywho, targets
from nobody_sampler.formats.programs import LLAMA_CPP, OPENAI, Program
from nobody_sampler.formats.strict_schemas import why_not_strict
from nobody_sampler.formats.targets import cannot_express
from nobody_sampler.formats.values import OPENAI_BAN, Note
from nobody_sampler.steps import Step, Temperature
from nobody_sampler.steps.processors import name_of

_STAGE_OF_STEP = {stage.step: name for name, stage in STAGES.items()}
_OFF = Settings()
_LLAMA_FIRST = ("ignore_eos", "logit_bias")
_LLAMA_STAGES = (*_LLAMA_FIRST, *LLAMA_CPP.order, "dynamic_temperature", "infill")
_LLAMA_WINDOW = 131_072
_OPENAI_ORDER = ("logit_bias", "penalties", "temperature", "top_p")
_OPENAI_RANGES = {"temperature": (0, 2), "frequency_penalty": (-2, 2), "presence_penalty": (-2, 2)}
_OPENAI_MOST_STOPS = 4


def export_settings(config: SamplerLike, format: str) -> dict[str, Any]:
    """The config as JSON data for `"nobodywho"`, `"llama.cpp"` (a server request) or `"openai"` (a request).

    What the target cannot express is a `ConfigError`. Where it takes a setting but will run it differently,
    there is a `UserWarning`.
    """
    data, notes = exported(config, format)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return data


def exported(config: SamplerLike, format: str) -> tuple[dict[str, Any], list[str]]:
    """The data of `export_settings`, and the sentences that it warns with."""
    if not isinstance(format, str) or format not in EXPORTERS:
        raise unknown_name(format, EXPORTERS, "format to export", "format")
    config = as_config(config)
    for index, step in enumerate(config.steps):
        if not isinstance(step, Step):
            raise cannot_express(f"the custom processor {name_of(step)}", format, f"steps[{index}]")
    notes: list[str] = []
    return EXPORTERS[format](config, notes.append), notes


class _Flattened:
    """A chain as flat settings, and the stages that they switch on, in order."""

    def __init__(self, config: SamplerConfig, program: Program, known: tuple[str, ...], note: Note) -> None:
        targets.check_options(config, program.name, note, "seed", "max_tokens", "stop_strings")
        self.target = program.name
        self.settings: dict[str, Any] = {}
        self.places: dict[str, str] = {}
        steps: list[tuple[str, Any]] = [(f"steps[{index}]", step) for index, step in enumerate(config.steps)]
        if config.terminal.name == "greedy":
            while steps and keeps_the_best(steps[-1][1]):
                steps.pop()
            steps.append(("terminal", Temperature(temperature=0)))
        elif config.terminal.name != "dist":
            steps.append(("terminal", config.terminal))
        for place, step in steps:
            self._add(step, place, known)

    def _add(self, step: Any, place: str, known: tuple[str, ...]) -> None:
        name = _STAGE_OF_STEP.get(step.name, "")
        if name not in known:
            raise cannot_express(f"the step {step.name}", self.target, place)
        setting_of = STAGES[name].parameters
        listed_as = "temperature" if name == "dynamic_temperature" else name
        if listed_as in self.places:
            raise cannot_express(f"{listed_as} twice", self.target, place, "Keep one.")
        self.places[listed_as] = place
        for parameter, value in targets.parameters(step, setting_of, self.target, place).items():
            value = max(value, 1) if parameter == "min_keep" else value
            if self.settings.setdefault(setting_of[parameter], value) != value:
                remedy = "Give all the steps that have it one value."
                raise cannot_express(f"a {parameter} for each step", self.target, place, remedy)

    def require_order(self, order: list[str], remedy: str) -> None:
        for stage, expected in zip(self.places, order, strict=True):
            if stage != expected:
                raise cannot_express(f"{stage} before {expected}", self.target, self.places[stage], remedy)


def _llama_cpp(config: SamplerConfig, note: Note) -> dict[str, Any]:
    flat = _Flattened(config, LLAMA_CPP, (*_LLAMA_STAGES, "mirostat_v1", "mirostat_v2", "adaptive_p"), note)
    flat.require_order(
        sorted(flat.places, key=lambda stage: stage not in _LLAMA_FIRST), "Put the biases first."
    )
    samplers = [stage for stage in flat.places if stage not in _LLAMA_FIRST]
    settings = flat.settings
    if config.terminal.name.startswith("mirostat"):
        settings["mirostat"] = int(samplers.pop()[-1])
        settings.setdefault("temperature", 1.0)  # the server's default would run
        for stage in samplers:
            if stage != "temperature" or settings.get("dynatemp_range"):
                remedy = "With mirostat, llama.cpp runs only the biases and a plain temperature."
                raise cannot_express(f"this {stage} before mirostat", flat.target, flat.places[stage], remedy)
    for stage, window in (("penalties", "penalty_window"), ("dry", "dry_window")):
        if settings.get(window, 0) < 0:
            settings[window] = _LLAMA_WINDOW
            note(f"llama.cpp has no unlimited window, so {stage} gets one of {_LLAMA_WINDOW:,} tokens.")
    if settings.get("dry_breakers") == []:
        raise cannot_express("DRY without breakers", flat.target, flat.places["dry"], "Give it one.")
    if "logit_bias" in settings:
        settings["logit_bias"] = [
            [token, bias if bias > -math.inf else False] for token, bias in settings["logit_bias"]
        ]
    if "ignore_eos" in flat.places:
        settings["ignore_eos"] = True

    request = {"samplers": samplers, **_under_keys(settings, LLAMA_CPP)}
    request["seed"] = -1 if config.seed is None else targets.seed_below(config.seed, RANDOM_SEED, flat.target)
    if config.max_tokens is not None:
        request["n_predict"] = config.max_tokens
    if config.stop_strings:
        request["stop"] = list(config.stop_strings)
    return request | (_llama_constraint(config.constraint) if config.constraint else {})


def _llama_constraint(constraint: Constraint) -> dict[str, Any]:
    kind, source = targets.plain_source(constraint, LLAMA_CPP.name)
    if kind == "json_schema":
        return {kind: _stated_schema(source, LLAMA_CPP.name)}
    if isinstance(constraint, Choice):
        return {kind: source}
    if isinstance(constraint, Grammar) and constraint.syntax == "gbnf":
        from nobody_sampler.formats.plain_gbnf import plain_gbnf  # it imports lark

        return {kind: plain_gbnf(constraint)}
    what = "a Lark grammar" if kind == "grammar" else f"a {kind}"
    raise cannot_express(what, LLAMA_CPP.name, "constraint", "Write it as GBNF.")


def _stated_schema(schema: Any, target: str) -> Any:
    if schema in (True, {}):  # the servers read an empty schema as "any object"
        raise cannot_express("a schema that allows any value", target, "constraint", "Give it a type.")
    return schema


def _openai(config: SamplerConfig, note: Note) -> dict[str, Any]:
    flat = _Flattened(targets.for_reply_only(config, OPENAI.name, note), OPENAI, _OPENAI_ORDER, note)
    flat.require_order(
        sorted(flat.places, key=_OPENAI_ORDER.index), f"Its order is {', '.join(_OPENAI_ORDER)}."
    )
    settings = flat.settings
    for name, stage in (
        ("repeat_penalty", "penalties"),
        ("penalty_window", "penalties"),
        ("min_keep", "top_p"),
    ):
        if settings.pop(name, off := getattr(_OFF, name)) != off:
            parameter = next(key for key, setting in STAGES[stage].parameters.items() if setting == name)
            raise cannot_express(f"this {parameter}", flat.target, flat.places[stage], f"Set it to {off}.")
    for name, (low, high) in _OPENAI_RANGES.items():
        if not low <= settings.get(name, low) <= high:
            raise cannot_express(
                f"a {name} of {settings[name]}", flat.target, name, f"Keep it in [{low}, {high}]."
            )
    if "logit_bias" in settings:
        if any(bias > -math.inf and abs(bias) > -OPENAI_BAN for _, bias in settings["logit_bias"]):
            raise cannot_express(
                "a bias beyond ±100", flat.target, flat.places["logit_bias"], "Use -inf to ban."
            )
        settings["logit_bias"] = {str(token): max(bias, OPENAI_BAN) for token, bias in settings["logit_bias"]}

    request = _under_keys(settings, OPENAI)
    if config.seed is not None:
        request["seed"] = targets.seed_below(config.seed, 2**63, flat.target)
    if config.max_tokens is not None:
        request["max_completion_tokens"] = config.max_tokens
    if len(config.stop_strings) > _OPENAI_MOST_STOPS:
        raise cannot_express("more than four stop strings", flat.target, "stop_strings", "Keep four.")
    if config.stop_strings:
        request["stop"] = list(config.stop_strings)
    return request | (
        {"response_format": _response_format(config.constraint, note)} if config.constraint else {}
    )


def _response_format(constraint: Constraint, note: Note) -> dict[str, Any]:
    kind, source = targets.plain_source(constraint, OPENAI.name)
    if kind != "json_schema":
        raise cannot_express(
            f"a {constraint.kind}", OPENAI.name, "constraint", "It takes only a JSON schema."
        )
    if source == {"type": "object"}:
        return {"type": "json_object"}
    if reason := why_not_strict(_stated_schema(source, OPENAI.name)):
        note(
            f"The schema is sent without strict, so OpenAI will take it only as a hint. For strict, {reason}."
        )
    described = {"name": "response", "schema": source, "strict": reason is None}
    return {"type": "json_schema", "json_schema": described}


def _under_keys(settings: dict[str, Any], program: Program) -> dict[str, Any]:
    key_of = {program.setting(key): key for key in program.keys}
    return {key_of[setting]: value for setting, value in settings.items()}


EXPORTERS = {nobodywho.NAME: nobodywho.write, LLAMA_CPP.name: _llama_cpp, OPENAI.name: _openai}
