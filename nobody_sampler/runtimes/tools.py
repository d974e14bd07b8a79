"""Tools for one reply of a loaded model: the config that enforces them, and the message that comes of it.

    config = with_tools(config, [get_weather], "auto", template, {}, vocabulary)
    message_of(config.constraint.parse(text))    # {"role": "assistant", "content": None, "tool_calls": [...]}

The config's own constraint becomes the answer: what the model must write when it calls no tool.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import Constraint, ToolCalls, ToolFormat, Turn
from nobody_sampler.constraints.tools.definitions import openai_tools
from nobody_sampler.errors import ConfigError, UnsupportedError
from nobody_sampler.vocabulary import Vocabulary

_NAME_THE_FORMAT = (
    'If you know its format, name it: tools=ToolCalls(tools, "hermes"), or --tool-format hermes.'
)


def answer_constraint(constraint: Constraint | None) -> Constraint | None:
    """What a reply that calls no tool is held to."""
    return constraint.answer if isinstance(constraint, ToolCalls) else constraint


def with_tools(
    config: SamplerConfig,
    tools: Any,
    choice: Any,
    template: str | None,
    options: Mapping[str, Any],
    vocabulary: Vocabulary,
) -> SamplerConfig:
    """The config under these tools, which are a list or a `ToolCalls`; or under its own, if it has any."""
    answer = answer_constraint(config.constraint)
    if not isinstance(tools, ToolCalls):
        tools = [] if tools is None else openai_tools(tools)
    if not tools and isinstance(config.constraint, ToolCalls):
        tools = config.constraint
    if isinstance(tools, ToolCalls):
        choice, answer = tools.choice if choice == "auto" else choice, tools.answer or answer
        calls = ToolCalls(
            tools.definitions,
            tools.format,
            choice=choice,
            parallel=tools.parallel,
            answer=answer,
            limits=tools.limits,
        )
    elif tools:
        format = _format_of(template, json.dumps(dict(options), sort_keys=True))
        calls = ToolCalls(tools, format, choice=choice, answer=answer)
    elif choice in ("auto", "none"):
        return config
    else:
        raise ConfigError(
            f"{choice!r:.60} asks for a call, and there is no tool.", place="tools", remedy="Give one."
        )
    if answer is not None and answer.after and answer.after in (calls.format.reasoning or ""):
        raise ConfigError(
            "With tools, the model's format already lets it reason before its answer.",
            place="after",
            remedy="Leave after out of the answer's constraint.",
        )
    ends = (vocabulary.id_of(spelling.encode()) for spelling in calls.format.end_tokens)
    stops = [token for token in ends if token is not None and token not in vocabulary.eos_ids]
    return config.replace(
        constraint=calls, stop_token_ids=list(dict.fromkeys([*config.stop_token_ids, *stops]))
    )


@lru_cache(maxsize=16)
def _format_of(template: str | None, options: str) -> ToolFormat:
    """Working a format out takes many renderings of the template, so it is kept."""
    if template is None:
        raise UnsupportedError(
            "No chat template says how this model calls tools.", place="tools", remedy=_NAME_THE_FORMAT
        )
    try:
        return ToolFormat.from_template(template, **json.loads(options))
    except UnsupportedError as error:
        error.remedy = f"Use a model that was trained to call tools. {_NAME_THE_FORMAT}"
        raise


def message_of(turn: Turn) -> dict[str, Any]:
    """The turn as an assistant's message in OpenAI's shape."""
    message: dict[str, Any] = {
        "role": "assistant",
        "content": turn.content or (None if turn.tool_calls else ""),
    }
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    for call in turn.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return message
