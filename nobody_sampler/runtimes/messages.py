"""Messages in OpenAI's shape: checking them, and giving them the shape that chat templates read.

OpenAI writes a call's arguments as a string of JSON and its missing content as null. Most templates want a
mapping and "". The history keeps what the caller gave, and `for_template` converts it for each prompt.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from nobody_sampler.errors import ConfigError

Message = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool")
_CALL = '{"id": ..., "type": "function", "function": {"name": ..., "arguments": ...}}'
_DEEPEST = 100


def checked_messages(messages: Any, place: str) -> list[Message]:
    """A copy of the messages that shares nothing with the caller's."""
    if not isinstance(messages, list | tuple):
        raise ConfigError(
            f"This must be a list of messages, not {type(messages).__name__}.",
            place=place,
            remedy='Write it as [{"role": "user", "content": "Hello"}].',
        )
    return [_checked(message, f"{place}[{index}]") for index, message in enumerate(messages)]


def plain_data(value: Any, place: str, depth: int = 0) -> Any:
    """A copy of a value that must be JSON data, or a pydantic model such as OpenAI's client returns."""
    if depth > _DEEPEST:
        raise ConfigError(f"This is nested over {_DEEPEST} deep.", place=place[:80], remedy="Flatten it.")
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {plain_data(k, place): plain_data(v, f"{place}.{k}", depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, str):
        try:
            return value.encode().decode()  # a plain str, also from a member of an enum
        except UnicodeEncodeError:
            cause = "The message holds a lone surrogate, which is not text."
            raise ConfigError(
                cause, place=place, remedy="Decode its bytes with the right encoding."
            ) from None
    if value is None or isinstance(value, int | float):
        return value
    raise ConfigError(
        f"This {type(value).__name__} is not JSON data.",
        place=place,
        remedy="Use only text, numbers, booleans, None, lists, and dicts whose keys are text.",
    )


def _checked(given: Any, place: str) -> Message:
    message = plain_data(given, place)
    if not isinstance(message, dict):
        remedy = 'Write it as {"role": "user", "content": "Hello"}.'
        raise ConfigError(f"A message is a dict, not {type(given).__name__}.", place=place, remedy=remedy)
    role, calls = message.get("role"), message.get("tool_calls")
    if role not in _ROLES:
        remedy = f"The roles are {', '.join(_ROLES)}."
        raise ConfigError(f"{role!r:.60} is not a role.", place=f"{place}.role", remedy=remedy)
    if calls is not None and (role != "assistant" or not isinstance(calls, list)):
        raise ConfigError(
            "Tool calls are a list, in a message of the assistant.",
            place=f"{place}.tool_calls",
            remedy=f"Write each as {_CALL}.",
        )
    for index, call in enumerate(calls or ()):
        _arguments(call, f"{place}.tool_calls[{index}]")
    if message.get("content") is not None or not calls:
        content_text(message.get("content"), f"{place}.content")
    return message


def content_text(content: Any, place: str) -> str:
    """A message's content, which is a text or a list of text parts."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        remedy = "Pass a str. Turn a tool's result into one with json.dumps."
        raise ConfigError(f"Content is text, not {type(content).__name__}.", place=place, remedy=remedy)
    for index, part in enumerate(content):
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            remedy = 'Write each part as {"type": "text", "text": ...}. A chat takes no images or sound.'
            raise ConfigError("This part is not text.", place=f"{place}[{index}]", remedy=remedy)
    return "".join(part["text"] for part in content)


def _arguments(call: Any, place: str) -> dict[str, Any]:
    """A call's arguments, which are a mapping or its JSON."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ConfigError("This call names no function.", place=place, remedy=f"Write it as {_CALL}.")
    arguments, place = function.get("arguments"), f"{place}.function.arguments"
    try:
        arguments = json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        remedy = "Give a dict, or its JSON as a str."
        raise ConfigError("The arguments are not a JSON object.", place=place, remedy=remedy)
    return dict(plain_data(arguments, place))


def for_template(message: Message) -> Message:
    """A checked message with text or None for its content, and mappings for its calls' arguments."""
    shaped = {key: value for key, value in message.items() if value is not None and key != "tool_calls"}
    shaped["content"] = (
        None if message.get("content") is None else content_text(message["content"], "content")
    )
    for call in message.get("tool_calls") or ():
        function = call["function"] | {"arguments": _arguments(call, "tool_calls")}
        shaped.setdefault("tool_calls", []).append({"type": "function"} | call | {"function": function})
    return shaped
