"""The sampler that an OpenAI request asks for. Our own server and vLLM's plugin both read it here.

A request starts from a preset, which is its own or else the server's, and its fields change that:

    preset [ban_phrases, top_k 40, temperature 0.8]  +  {"temperature": 0.2, "top_k": 0, "min_p": 0.1}
        -> [ban_phrases, min_p 0.1, temperature 0.2]

A request is a stranger's text, so it can make us open no file, and its size and work are limited.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from nobody_sampler.checks import shown
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.documents import read_json
from nobody_sampler.config.stages import STAGES
from nobody_sampler.config.usual_order import with_step
from nobody_sampler.constraints import ToolCalls, ToolFormat
from nobody_sampler.errors import ConfigError, LimitError, SamplerError
from nobody_sampler.formats.programs import KOBOLDCPP, LLAMA_CPP, OPENAI, WEBUI
from nobody_sampler.formats.reader import read_settings
from nobody_sampler.limits import Limits
from nobody_sampler.steps import Dist, Greedy, NoRepeatNgram, Penalties
from nobody_sampler.steps.processors import name_of

PRESET_KEY = "nobody_sampler"  # in `vllm_xargs`
# Every other request waits while one is read, so these are tighter than the defaults.
SERVING_LIMITS = Limits(max_source_bytes=2**20, max_values=50_000, max_compile_steps=500_000)

_LIMITS_VARIABLE = "NOBODY_SAMPLER_LIMITS"
_MOST_STEPS = 32
_LONGEST_NGRAM = 256  # its memory is this length times that of the prompt
_OUR_KEYS = ("preset", "vllm_xargs", "may_shorten")
_LISTS = {"logit_bias", "bad_words", "ban_phrases"}  # a request's are added to the preset's
# Clients send these whether or not they are used, so alone they switch off no step of a preset.
_ALWAYS_SENT = {"min_keep", "frequency_penalty", "presence_penalty", "penalty_window"}
# A writer's front end sends the fields of several servers at once. Their hidden defaults do not apply.
_FRONT_ENDS = replace(
    OPENAI,
    keys=KOBOLDCPP.keys | WEBUI.keys | LLAMA_CPP.keys | OPENAI.keys,
    text_bans=KOBOLDCPP.text_bans | OPENAI.text_bans,
    order=WEBUI.order,
    order_setting="sorts",
)


class Asked(NamedTuple):
    """What a request asks of the sampler.

    Attributes:
        tools: with the request's constraint as their answer. They go to `Chat.ask` beside `config`.
        has_own_leave: what `config` allows to be changed, the request allowed, and not only the server.
        notes: a sentence on each field that is on and has no effect.
    """

    config: SamplerConfig
    tools: ToolCalls | None
    has_own_leave: bool
    notes: list[str]


def serving_limits() -> Limits:
    """`SERVING_LIMITS`, with the changes that the server's owner has put in the environment."""
    try:
        return replace(SERVING_LIMITS, **read_json(os.environ.get(_LIMITS_VARIABLE, "{}")))
    except (TypeError, SamplerError) as error:
        remedy = """Write fields of Limits as '{"max_compile_steps": 2000000}'."""
        raise ConfigError(f"These are not limits: {error}", place=_LIMITS_VARIABLE, remedy=remedy) from None


def read_request(
    body: Mapping[str, Any],
    default: SamplerConfig | None = None,
    tool_format: ToolFormat | str | None = None,
    limits: Limits = SERVING_LIMITS,
) -> Asked:
    """Read a request's body. `default` is the server's preset. A seed that nobody sets is `None`."""
    extra = body.get("vllm_xargs")
    named = body.get("preset") or (extra.get(PRESET_KEY) if isinstance(extra, Mapping) else None)
    base = read_preset(named, limits) if named else default or SamplerConfig(seed=None)
    fields = {key: value for key, value in body.items() if value is not None and key not in _OUR_KEYS}
    others = {*_FRONT_ENDS.keys, *_FRONT_ENDS.text_bans} - {*OPENAI.keys, *OPENAI.text_bans}
    program = OPENAI if others.isdisjoint(fields) else _FRONT_ENDS
    # Read apart: beside a constraint an import drops them, and a request is refused.
    stopping: dict[str, Any] = {key: fields.pop(key) for key in ("stop", "stop_sequence") if key in fields}
    stops = read_settings(stopping, program, limits).config.stop_strings
    given, notes, _ = read_settings(fields, program, limits, tool_format)
    settings = {program.setting(key) for key in fields.keys() & program.keys if fields[key] not in ("", [])}

    tools = given.constraint if isinstance(given.constraint, ToolCalls) else None
    answer = given.constraint if tools is None else tools.answer
    if named and answer is not None and base.constraint is not None:
        raise ConfigError("The request and its preset each hold a constraint.", remedy="Keep one of them.")
    lengths = (given.max_tokens, base.max_tokens if named or not given.max_tokens else None)
    changes = {
        "constraint": answer or base.constraint,
        "seed": base.seed if given.seed is None else given.seed,
        "max_tokens": min(filter(None, lengths), default=None),
        "stop_strings": stops if answer and not named else (*base.stop_strings, *stops),
        "stop_token_ids": (*base.stop_token_ids, *given.stop_token_ids),
    }
    if (leave := body.get("may_shorten")) is not None:
        changes["may_shorten"] = leave
    draws_again = "mirostat" in settings or ("temperature" in settings and isinstance(base.terminal, Greedy))
    terminal = given.terminal if draws_again or not isinstance(given.terminal, Dist) else base.terminal
    config = base.replace(steps=_steps(base, given, settings), terminal=terminal, **changes)
    has_own_leave = bool(named or (leave and not base.stop_loops))
    return Asked(_checked(config), tools, has_own_leave, [n for n in notes if "is not carried" in n])


def read_preset(given: Any, limits: Limits) -> SamplerConfig:
    """A bundled preset's name, or a preset as JSON data or text."""
    if isinstance(given, str):
        return _read_text(given, limits)
    if not isinstance(given, Mapping):
        remedy = "Give a bundled preset's name, or a preset in JSON."
        raise ConfigError(f"{shown(given)} is not a preset.", place="preset", remedy=remedy)
    return _checked(fresh_unless_seeded(SamplerConfig.from_dict(given, limits=limits)))


def fresh_unless_seeded(preset: SamplerConfig) -> SamplerConfig:
    """A preset that was just read, with a new seed for each text unless it sets one."""
    return preset if "seed" in preset.model_fields_set else preset.replace(seed=None)


@lru_cache(maxsize=32)
def _read_text(text: str, limits: Limits) -> SamplerConfig:
    if text.lstrip().startswith("{"):
        return _checked(fresh_unless_seeded(SamplerConfig.from_json(text, limits=limits)))
    return read_preset({"extends": text}, limits)


def _checked(config: SamplerConfig) -> SamplerConfig:
    if len(config.steps) > _MOST_STEPS:
        raise LimitError(f"A server runs at most {_MOST_STEPS} steps.", place="steps", remedy="Use fewer.")
    if any(isinstance(step, NoRepeatNgram) and step.size > _LONGEST_NGRAM for step in config.steps):
        cause = f"A server bans n-grams of at most {_LONGEST_NGRAM} tokens."
        raise LimitError(cause, place=NoRepeatNgram.name, remedy="Use a smaller size.")
    return config


def _steps(base: SamplerConfig, given: SamplerConfig, settings: Set[str]) -> tuple[Any, ...]:
    """The preset's steps, with the request's in the place of those of the same kind."""
    named = settings - _ALWAYS_SENT
    replaced = {stage.step for stage in STAGES.values() if not named.isdisjoint(stage.parameters.values())}
    replaced = {*replaced, *given.processor_names()} - _LISTS
    kept = [step for step in base.steps if name_of(step) not in replaced]
    if not kept or "order" in settings:
        return (*kept, *given.steps)
    steps: tuple[Any, ...] = ()
    new = list(given.steps)
    for step in base.steps:
        if name_of(step) in replaced:
            steps += tuple(each for each in new if type(each) is type(step))
            new = [each for each in new if type(each) is not type(step)]
        else:
            steps += (step,)
    for step in new:  # OpenAI's penalties may be two steps, which `with_step` would take for a slip
        steps = (step, *steps) if isinstance(step, Penalties) else with_step(steps, step, name_of(step))
    return steps
