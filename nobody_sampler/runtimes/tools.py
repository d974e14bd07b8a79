"""One turn of a loaded model: the config that holds it to its format, and the message that comes of it.

    config = for_turn(config, [get_weather], "auto", template, {}, vocabulary)    # before the prompt is made
    config = after_prompt(config, prompt, vocabulary)
    message_of(TurnReader(run).turn())    # {"role": "assistant", "content": None, "tool_calls": [...]}

The config's own constraint becomes the answer: what the model must write after its reasoning, if it calls no
tool.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from nobody_sampler.config import SamplerConfig
from nobody_sampler.constraints import Constraint, JsonSchema, ToolCalls, ToolFormat, Turn
from nobody_sampler.constraints.tools import Reasoned, TurnConstraint
from nobody_sampler.constraints.tools.definitions import openai_tools
from nobody_sampler.constraints.tools.format import PLAIN
from nobody_sampler.constraints.tools.reading import TurnStream
from nobody_sampler.errors import ConfigError, ConstraintError, UnsupportedError
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.sampling.answers import Answer
from nobody_sampler.sampling.run import Run
from nobody_sampler.sampling.unmarked_calls import UnmarkedCalls
from nobody_sampler.steps import IgnoreEos
from nobody_sampler.vocabulary import Vocabulary

_NAME_THE_FORMAT = (
    'If you know its format, name it: tools=ToolCalls(tools, "hermes"), or --tool-format hermes.'
)
_PROMPT_END = 256  # tokens, in which a marker that is spelled out still fits


def answer_constraint(constraint: Constraint | None) -> Constraint | None:
    """What a reply that calls no tool is held to, behind its reasoning."""
    return constraint.answer if isinstance(constraint, TurnConstraint) else constraint


def for_turn(
    config: SamplerConfig,
    tools: Any,
    choice: Any,
    template: str | None,
    options: Mapping[str, Any],
    vocabulary: Vocabulary,
) -> SamplerConfig:
    """The config for a turn under these tools (a list or a `ToolCalls`), under its own, or under none."""
    answer, key = answer_constraint(config.constraint), json.dumps(dict(options), sort_keys=True)
    tools = list(tools) if isinstance(tools, Iterator) else tools
    if not isinstance(tools, ToolCalls) and (tools is None or not openai_tools(tools)):
        tools = config.constraint if isinstance(config.constraint, ToolCalls) else None
    turn: TurnConstraint
    if isinstance(tools, ToolCalls):
        format, own = tools.format, _format_without_tools(template, key)
        if own and not format.reasoning and format.is_plain and own.is_plain:
            format = replace(format, reasoning=own.reasoning, reasoning_state=own.reasoning_state)
        choice, answer = tools.choice if choice == "auto" else choice, tools.answer or answer
        turn = tools.replace(format=format, choice=choice, answer=_answer_in(format, answer))
    elif tools is not None:
        format = tool_format(template, key)
        turn = ToolCalls(tools, format, choice=choice, answer=_answer_in(format, answer))
    elif choice not in ("auto", "none"):
        cause = f"{choice!r:.60} asks for a call, and there is no tool."
        raise ConfigError(cause, place="tools", remedy="Give one.")
    elif (own := _format_without_tools(template, key)) and _leaves_the_turn_to_us(config, own):
        limits = DEFAULT_LIMITS if answer is None else answer.limits
        turn = Reasoned(format=own, answer=_answer_in(own, answer), limits=limits)
    else:
        return config
    # A constraint lets no other special token through, so one that is a stop string must end the text too.
    stops = (vocabulary.id_of(each.encode()) for each in config.stop_strings)
    ends = [vocabulary.id_of(each.encode()) for each in turn.format.end_tokens]
    ends += [token for token in stops if token in vocabulary.special_ids]
    new = (token for token in ends if token is not None and token not in vocabulary.eos_ids)
    places = config.may_shorten
    if isinstance(places, tuple) and isinstance(turn, ToolCalls) and answer is config.constraint is not None:
        # They were the answer's own. A turn has no names, so a place with one lets nothing give way.
        own_places = (each for each in places if each[:1] in ("", "/"))
        places = tuple(each if each.startswith("/tool_calls") else "/content" + each for each in own_places)
    stop_ids = list(dict.fromkeys([*config.stop_token_ids, *new]))
    return config.replace(constraint=turn, stop_token_ids=stop_ids, may_shorten=places)


def _answer_in(format: ToolFormat, answer: Constraint | None) -> Constraint | None:
    """The answer without an `after` that only says what the format does: where the reasoning ends."""
    if answer is None or answer.after is None or format.reasoning is None:
        return answer
    markup = format.reasoning.partition(PLAIN)[2] + format.text.partition(PLAIN)[0]
    return answer.without_after() if answer.after.strip() and answer.after.strip() in markup else answer


def _leaves_the_turn_to_us(config: SamplerConfig, format: ToolFormat) -> bool:
    """False for a config that spells the reasoning out itself, names tokens by id, or may never end."""
    answer, closer = _answer_in(format, config.constraint), format.reasoning_markers[1]
    if answer is None:
        return not any(isinstance(step, IgnoreEos) for step in config.steps)
    is_spelled = closer and not isinstance(answer, JsonSchema) and closer in repr(answer.to_dict())
    return not is_spelled and answer._can_read_text()


def after_prompt(config: SamplerConfig, prompt: Sequence[int], vocabulary: Vocabulary) -> SamplerConfig:
    """The config with the reasoning as this prompt leaves it: open, closed, or for the model to open."""
    if not isinstance(turn := config.constraint, TurnConstraint):
        return config
    pieces = (vocabulary.tokens[token] for token in prompt[-_PROMPT_END:] if 0 <= token < len(vocabulary))
    end, format = b"".join(pieces).decode(errors="replace"), turn.format
    header, closer = format.text.split(PLAIN)
    if header and end.endswith(header) and isinstance(turn, Reasoned):  # the prompt has begun the answer
        format = replace(format, text=PLAIN + closer, reasoning_state="closed")
    else:
        format = replace(format, reasoning_state=format.state_after(end))
    format = format if config.max_reasoning_tokens is None else format.reasoning_once()
    if format.reasoning and format.reasoning_state == "closed":
        config = config.replace(max_reasoning_tokens=None)
        if format.is_plain and isinstance(turn, Reasoned):
            return config.replace(constraint=turn.answer)
    return config if format == turn.format else config.replace(constraint=turn.replace(format=format))


def answer_header(constraint: Constraint | None) -> str:
    """What must be written in front of an answer that has no reasoning before it."""
    if not isinstance(constraint, TurnConstraint):
        return ""
    format = constraint.format
    return (
        "".join(format.reasoning_markers[1:]) * (format.reasoning_state == "open")
        + format.text.split(PLAIN)[0]
    )


@lru_cache(maxsize=16)
def tool_format(template: str | None, options: str) -> ToolFormat:
    """The template's format under some options, which are JSON. That takes many renderings, so it is kept."""
    if template is None:
        raise UnsupportedError(
            "No chat template says how this model calls tools.", place="tools", remedy=_NAME_THE_FORMAT
        )
    try:
        return ToolFormat.from_template(template, **json.loads(options))
    except UnsupportedError as error:
        error.remedy = f"Use a model that was trained to call tools. {_NAME_THE_FORMAT}"
        raise


@lru_cache(maxsize=16)
def _format_without_tools(template: str | None, options: str) -> ToolFormat | None:
    """The markup of reasoning and text. None if a reply is just its text."""
    from nobody_sampler.constraints.tools.templates import reasoning_of  # loads jinja2

    if template is None:
        return None
    with suppress(ConstraintError):
        full = tool_format(template, options)
        kept = {name: getattr(full, name) for name in ("text", "reasoning", "reasoning_state", "end_tokens")}
        return ToolFormat(call=(), preamble=None, **kept) if full.reasoning or not full.is_plain else None
    return reasoning_of(template, json.loads(options), DEFAULT_LIMITS)


class TurnReader:
    """Follows a run from its start, as a turn. No call gets an id that one of the earlier `messages` has."""

    def __init__(self, run: Run, messages: Iterable[Mapping[str, Any]] = ()) -> None:
        constraint = run.setup.constraint
        self._run, self._turn = run, constraint if isinstance(constraint, TurnConstraint) else None
        self._taken = {call.get("id") for message in messages for call in message.get("tool_calls") or ()}
        if isinstance(constraint, ToolCalls) and constraint.may_mistake_calls:
            run.revisers.insert(0, UnmarkedCalls(run, constraint))

    @cached_property
    def _stream(self) -> TurnStream:
        assert self._turn is not None
        return self._turn.stream()

    def so_far(self) -> Turn:
        """The reasoning and the content that will stay, without any call."""
        text = self._run.settled_text
        return self._stream.so_far(text) if self._turn else Turn(content=text)

    def last(self, answer: Answer) -> Turn:
        """All of a turn that is over. One that `is_cut_in_call` has no calls."""
        turn, text = self._turn, answer.text
        if turn is None:
            return Turn(content=text)
        if answer.finish_reason == "length" and not self._stream.is_whole(text):
            return self._stream.so_far(text)
        if self._run.setup.stops is not None and not turn.matches(text):  # a stop string came before a closer
            return self._stream.so_far(text)
        if isinstance(turn, ToolCalls):
            return turn.parse(text, answer.altered, answer.overruled, taken=self._taken)
        return turn.turn(text)

    def is_cut_in_call(self, answer: Answer) -> bool:
        """True if the turn was cut off in what may be a call, or before one that it had to make."""
        if not isinstance(self._turn, ToolCalls) or answer.finish_reason != "length":
            return False
        must_call = self._turn.choice not in ("auto", "none")
        return not self._stream.is_whole(answer.text) and (must_call or self._stream.has_call(answer.text))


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
