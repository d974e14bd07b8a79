"""Give a conversation with tools the shape that one template can write.

Templates differ in how they want a call: its arguments as a dict or as JSON text, its content as "" or None,
its reasoning under one key or another. `manner_of` has the template write a sample round in each shape, and
keeps the first in which the call shows up properly. `shaped` then gives real messages that shape.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product, takewhile
from typing import Any, NamedTuple

from nobody_sampler.errors import ConfigError

# No template holds these words, and they have no digits, which are how a call's index is found.
QUESTION, LATER, REPLY, THOUGHT = "Zqquestion", "Zqlater", "Zqreply", "Zqthought"
NAMES, IDS = ("zq_first", "zq_second", "zq_third"), ("zqidfirst", "zqidtwoxx", "zqidthree")
KEYS, VALUES = ("zqkeya", "zqkeyb"), ("Zqvaluea", "Zqvalueb")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")

Call = tuple[str, dict[str, Any]]
Message = dict[str, Any]
Render = Callable[[list[Message]], str]  # the text of a conversation with the sample tools, or `ConfigError`

ONE_CALL = [(NAMES[0], {KEYS[0]: VALUES[0]})]
TWO_CALLS = [*ONE_CALL, (NAMES[1], {KEYS[0]: VALUES[1]})]


class Manner(NamedTuple):
    """How a template wants an assistant's message.

    Attributes:
        name_in_id: it writes only a call's id, which must so be `functions.name:0`, as Kimi's are.
        needs_reasoning: the key for the reasoning must be there, even if it is empty.
        no_content: the content of a message that has only calls.
        as_text: arguments are JSON text, and not a dict.
        writes_tools, writes_calls, writes_results: whether it shows them in any manner.
        reasoning_keys: where it may look for the reasoning.
        takes_empty: "" will do for `no_content` too.
        takes_preamble: text may stand beside calls. If not, that text goes to the end of the reasoning.
        takes_several: it writes every call of a message. If not, each call gets a message of its own.
    """

    name_in_id: bool = False
    needs_reasoning: bool = False
    no_content: str | None = ""
    as_text: bool = False
    writes_tools: bool = True
    writes_calls: bool = True
    writes_results: bool = True
    reasoning_keys: tuple[str, ...] = REASONING_KEYS[:3]
    takes_empty: bool = False
    takes_preamble: bool = True
    takes_several: bool = True


def variables_for(tools: list[dict[str, Any]], today: str) -> dict[str, Any]:
    """The tools as Firefunction's template wants them, which is under names of its own."""
    return {"functions": json.dumps([tool["function"] for tool in tools], indent=4), "datetime": today}


def sample_tools() -> list[dict[str, Any]]:
    def tool(name: str) -> dict[str, Any]:
        properties = {key: {"type": "string", "description": "A word."} for key in KEYS}
        parameters = {"type": "object", "properties": properties, "required": [KEYS[0]]}
        function = {"name": name, "description": "A tool.", "parameters": parameters}
        return {"type": "function", "function": function}

    return list(map(tool, NAMES))


def sample_message(
    calls: Sequence[Call], content: str | None = None, reasoning: str = "", ids: Sequence[str] = IDS
) -> Message:
    written = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, (name, arguments) in zip(ids, calls, strict=False)
    ]
    message: Message = {"role": "assistant", "content": content}
    message |= {"reasoning_content": reasoning} if reasoning else {}
    return message | {"tool_calls": written} if written else message


def question() -> Message:
    return {"role": "user", "content": QUESTION}


def sample_round(calls: Sequence[Call], content: str | None = None, reasoning: str = "") -> list[Message]:
    results = [{"role": "tool", "tool_call_id": id, "content": LATER} for id in IDS[: len(calls)]]
    return [question(), sample_message(calls, content, reasoning), *results]


def manner_of_calls(render: Render, *, with_result: bool) -> Manner:
    """The first manner in which the template writes a call. `ConfigError` if it fails on them all."""
    errors = []
    manners = [Manner(*each) for each in product((False, True), (False, True), (None, ""), (False, True))]
    for manner in manners:
        try:
            text = render(shaped(sample_round(ONE_CALL)[: 2 + with_result], manner)).rpartition(QUESTION)[2]
        except ConfigError as error:
            errors.append(error)
            continue
        is_garbled = f"'{KEYS[0]}':" in text or f'\\"{KEYS[0]}' in text or "None" in text
        if NAMES[0] in text and VALUES[0] in text and not is_garbled:
            return manner
    if len(errors) == len(manners):
        raise errors[0]
    return Manner(writes_calls=False)


def manner_of(render: Render) -> Manner:
    """The manner for whole rounds: a question, reasoning, text, calls and their results."""

    def text(manner: Manner, messages: list[Message]) -> str:
        with suppress(ConfigError):
            return render(shaped(messages, manner))
        return ""

    try:
        manner = manner_of_calls(render, with_result=True)
    except ConfigError:  # a real conversation will then get the template's own complaint
        return Manner()
    reasoned = sample_round(ONE_CALL, reasoning=THOUGHT)
    with_each_key = (manner._replace(reasoning_keys=(key,)) for key in REASONING_KEYS)
    manner = next((each for each in with_each_key if THOUGHT in text(each, reasoned)), manner)
    # Gemma 4 writes text beside a call after the result, and closes the turn. gpt-oss refuses it.
    plain, with_preamble = text(manner, reasoned), text(manner, sample_round(ONE_CALL, REPLY, THOUGHT))
    return manner._replace(
        writes_tools=NAMES[2] in plain or not plain,
        writes_results=LATER in plain or QUESTION not in plain,
        takes_empty=VALUES[0] in text(manner._replace(no_content=""), reasoned),
        takes_preamble=VALUES[0] in with_preamble
        and with_preamble.partition(LATER)[1:] == plain.partition(LATER)[1:],
        takes_several=VALUES[1] in text(manner, sample_round(TWO_CALLS)),
    )


def shaped(messages: Sequence[Message], manner: Manner) -> list[Message]:
    """The messages in this manner. They come with text or None for content, and dicts for arguments."""
    ids: dict[str, str] = {}  # those that had to change
    written = []
    for message in messages if manner.takes_several else _one_call_each(messages):
        if message["role"] == "assistant":
            message = _assistant(message, manner, ids)
        elif (id := str(message.get("tool_call_id"))) in ids:
            message = message | {"tool_call_id": ids[id]}
        written.append(message)
    return written


def _assistant(message: Message, manner: Manner, ids: dict[str, str]) -> Message:
    reasoning = next((message[key] for key in REASONING_KEYS if isinstance(message.get(key), str)), "")
    content, calls = message["content"], []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if manner.as_text:
            call = call | {"function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}}
        if manner.name_in_id and name not in (id := str(call.get("id"))):
            ids[id] = f"functions.{name}:{len(ids)}"
            call = call | {"id": ids[id]}
        calls.append(call)
    if calls and content and not manner.takes_preamble:
        reasoning, content = f"{reasoning}\n{content}".lstrip("\n"), None
    if not content and not (content == "" and manner.takes_empty):
        content = manner.no_content
    keys = manner.reasoning_keys if reasoning or manner.needs_reasoning else ()
    own = message | dict.fromkeys(keys, reasoning)
    return own | {"content": content, "tool_calls": calls} if calls else own


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Two calls and then two results become a call, its result, a call and its result."""
    at = 0
    while at < len(messages):
        message, at = messages[at], at + 1
        if len(calls := message.get("tool_calls", ())) < 2:
            yield message
            continue
        results = list(takewhile(lambda each: each["role"] == "tool", messages[at : at + len(calls)]))
        at += len(results)
        for call in calls:
            yield message | {"tool_calls": [call]}
            message, own = {"role": "assistant", "content": None}, (call.get("id"), None)
            if result := next((each for each in results if each.get("tool_call_id") in own), None):
                results.remove(result)
                yield result
        yield from results


def with_tools_described(messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> list[Message]:
    """For a template that leaves it to the system message to list the tools, as DeepSeek V3.1's does."""
    lines = (json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    listing = "\n".join(
        ["## Tools", "You can call these tools. Each has a JSON Schema for its arguments.", *lines]
    )
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": listing}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{listing}"}, *messages[1:]]


def with_plain_types(tool: Mapping[str, Any]) -> dict[str, Any]:
    """The tool for a template that knows only simple types. Each parameter's schema is in its description."""

    def plain(schema: Any) -> dict[str, str]:
        schema = schema if isinstance(schema, dict) else {}
        kind, rest = schema.get("type"), {key: each for key, each in schema.items() if key != "description"}
        kinds = [each for each in (kind if isinstance(kind, list) else [kind]) if each not in (None, "null")]
        described = f"{schema.get('description', '')} JSON Schema: {json.dumps(rest, ensure_ascii=False)}"
        kind = kinds[0] if kinds else "string"
        return {"type": "object" if kind == "array" else kind, "description": described.lstrip()}

    function = tool["function"]
    given = function.get("parameters", {})
    properties = {key: plain(schema) for key, schema in given.get("properties", {}).items()}
    parameters = {"type": "object", "properties": properties, "required": given.get("required", [])}
    return {"type": "function", "function": {"description": ""} | function | {"parameters": parameters}}
