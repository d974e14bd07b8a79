"""NobodyWho's JSON, which is a list of steps like ours and so needs no order table.

The layout is taken from NobodyWho's source (4.1) and not from captured output.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from nobody_sampler.checks import shown, unknown_name
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.documents import check_data
from nobody_sampler.config.flat import RANDOM_SEED
from nobody_sampler.config.lengths import check_breakers, check_length
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats import targets
from nobody_sampler.formats.constraints import refuse_hidden_constraint
from nobody_sampler.formats.reader import Imported
from nobody_sampler.formats.values import Note
from nobody_sampler.limits import Limits
from nobody_sampler.steps import Step
from nobody_sampler.steps.catalogue import step_from_data

NAME = "nobodywho"
_BAN = -3.4e38  # its JSON library writes -inf as null, and cannot read that back

# Each type's parameters, in the order in which it writes them.
_SHIFTS = {
    "top_k": ("top_k",),
    "top_p": ("min_keep", "top_p"),
    "min_p": ("min_keep", "min_p"),
    "typical_p": ("typ_p", "min_keep"),
    "top_n_sigma": ("n",),
    "xtc": ("xtc_probability", "xtc_threshold", "min_keep"),
    "temperature": ("temperature",),
    "temp_ext": ("temperature", "delta", "exponent"),
    "penalties": ("penalty_last_n", "penalty_repeat", "penalty_freq", "penalty_present"),
    "dry": ("multiplier", "base", "allowed_length", "penalty_last_n", "seq_breakers"),
    "logit_bias": ("biases",),
}
_TERMINALS = {"dist": (), "greedy": (), "mirostat_v1": ("tau", "eta", "m"), "mirostat_v2": ("tau", "eta")}
_CONSTRAINTS = ("json_schema", "regex", "lark", "lark_with_slices", "grammar")
_LISTS = ("grammar_steps", "constraining_steps", "steps")  # where constraints stand varies by version

# It hands values to llama.cpp, which reads one that is out of range as the nearest that is in it.
_FLOORS = {"penalty_last_n": -1} | dict.fromkeys(
    ("top_k", "n", "min_p", "temperature", "delta", "xtc_probability", "min_keep", "multiplier"), 0
)
_CEILINGS = {"top_p": 1, "typ_p": 1}


def read(data: Mapping[str, Any], limits: Limits) -> Imported:
    """NobodyWho's JSON as a config."""
    for key in ("steps", "sample_step"):
        if key not in data:
            raise ConfigError(f"{key} is missing.", place=key, remedy="Save the sampler with its to_json().")
    check_data(data, limits)
    notes = []
    for key in data:
        if key not in (*_LISTS, "sample_step", "seed"):
            refuse_hidden_constraint(key, data[key])
            notes.append(f"{key} is not carried: NobodyWho ignores it too.")
    steps: list[Step] = []
    constraint: Constraint | None = None
    for key in _LISTS:
        entries = data.get(key) or []
        if not isinstance(entries, list):
            raise _malformed(entries, key, "a list")
        check_length([*steps, *entries], "steps", key)
        for index, entry in enumerate(entries):
            place = f"{key}[{index}]"
            kind, value = _entry(entry, (*_SHIFTS, *_CONSTRAINTS), place)
            if kind not in _CONSTRAINTS:
                steps.append(_step(kind, _SHIFTS[kind], value, place))
            elif constraint is None:
                constraint = _constraint(kind, value, place, limits)
            else:
                raise ConfigError("There is more than one constraint.", place=place, remedy="Keep one.")
    check_breakers(steps, "steps")
    kind, value = _entry(data["sample_step"], tuple(_TERMINALS), "sample_step")
    seed = data.get("seed", SamplerConfig().seed)
    config = SamplerConfig(
        steps=steps,
        terminal=_step(kind, _TERMINALS[kind], value, "sample_step"),
        seed=None if seed in (-1, RANDOM_SEED) else seed,
        constraint=constraint,
    )
    return Imported(config, tuple(notes), NAME)


def _entry(entry: Any, kinds: tuple[str, ...], place: str) -> tuple[str, Any]:
    if not isinstance(entry, Mapping) or "type" not in entry:
        raise _malformed(entry, place, 'an object with a "type"')
    if entry["type"] not in kinds:
        raise unknown_name(entry["type"], kinds, "NobodyWho step", f"{place}.type")
    return entry["type"], entry.get("value", {})


def _step(kind: str, parameters: tuple[str, ...], value: Any, place: str) -> Step:
    if parameters and not (isinstance(value, Mapping) and all(name in value for name in parameters)):
        raise _malformed(value, f"{place}.value", f"an object with {', '.join(parameters)}")
    written = {name: _in_range(name, value[name]) for name in parameters}
    if kind == "dry" and _is_number(written["base"]) and written["base"] < 1:
        written |= {"base": 1, "multiplier": 0}
    if kind == "penalties" and _is_number(value["penalty_last_n"]) and value["penalty_last_n"] < -1:
        written["penalty_last_n"] = 0
    if kind in ("penalties", "dry"):
        written["include_prompt"] = False  # its chain is never given the prompt
    if kind == "logit_bias" and isinstance(written["biases"], Mapping):
        written["biases"] = {
            token: -math.inf if bias is None or (_is_number(bias) and bias <= _BAN) else bias
            for token, bias in written["biases"].items()
        }
    step: Step = step_from_data({kind: written}, place)
    return step


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _in_range(name: str, value: Any) -> Any:
    return (
        min(max(value, _FLOORS.get(name, value)), _CEILINGS.get(name, math.inf))
        if _is_number(value)
        else value
    )


def _constraint(kind: str, value: Any, place: str, limits: Limits) -> Constraint:
    try:
        match kind, value:
            case "json_schema", str(schema):
                return JsonSchema(schema, limits=limits)
            case "regex", str(pattern):
                return Regex(pattern, limits=limits)
            case ("lark", str(text)) | ("lark_with_slices", [str(text), _]):
                return Grammar(text, limits=limits)
            case "grammar", {"trigger_on": str()}:
                raise ConfigError(
                    "A grammar with a trigger may never start, whereas a constraint always holds.",
                    remedy="Set trigger_on to null to import it. A constraint's `after` waits for a marker.",
                )
            case "grammar", {"grammar": str(text), "root": str(root)}:
                return Grammar(text, "gbnf", None if root == "root" else root, limits=limits)
    except SamplerError as error:
        raise error.within(place) from None
    raise _malformed(value, f"{place}.value", f"the source text of a {kind} step")


def _malformed(value: Any, place: str, expected: str) -> ConfigError:
    return ConfigError(
        f"{shown(value)} is not {expected}.", place=place, remedy="Write it as NobodyWho saves it."
    )


def write(config: SamplerConfig, note: Note) -> dict[str, Any]:
    """A config as NobodyWho's JSON."""
    targets.check_options(config, NAME, note, "seed")
    config = targets.for_reply_only(config, NAME, note)
    return {
        "grammar_steps": [_written_constraint(config.constraint)] if config.constraint else [],
        "steps": [_written(step, _SHIFTS, f"steps[{index}]") for index, step in enumerate(config.steps)],
        "sample_step": _written(config.terminal, _TERMINALS, "terminal"),
        "seed": RANDOM_SEED if config.seed is None else targets.seed_below(config.seed, RANDOM_SEED, NAME),
    }


def _written(step: Any, table: Mapping[str, tuple[str, ...]], place: str) -> dict[str, Any]:
    kind = "temp_ext" if step.name == "dynamic_temperature" else step.name
    value = targets.parameters(step, table.get(kind), NAME, place)
    if kind == "logit_bias":
        value["biases"] = {str(token): max(bias, _BAN) for token, bias in value["biases"]}
    return {"type": kind, "value": value} if value else {"type": kind}


def _written_constraint(constraint: Constraint) -> dict[str, Any]:
    kind, source = targets.plain_source(constraint, NAME)
    if kind == "json_schema":
        return {"type": kind, "value": json.dumps(source, ensure_ascii=False, separators=(",", ":"))}
    return {"type": "regex" if kind == "regex" else "lark", "value": source}
