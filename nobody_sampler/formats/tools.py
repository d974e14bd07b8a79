"""The tools in a request, as a `ToolCalls` whose answer is the request's other constraint.

A request does not say how its model writes a call. A call that is demanded is enforced in any format, so one
can be assumed. An optional call cannot: a model that wrote its own kind would pass as free text, unchecked.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nobody_sampler.checks import unknown_name
from nobody_sampler.constraints import Constraint, ToolCalls, ToolFormat
from nobody_sampler.constraints.tools.definitions import openai_tools
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats.programs import LLAMA_CPP
from nobody_sampler.limits import Limits

_LISTS = {"tools": "tool_choice", "functions": "function_call"}  # OpenAI's present and earlier names
_ASSUMED = "hermes"
_NAME_IT = "Name the model's own with tool_format (--tool-format on the command line)."


def with_tools(
    answer: Constraint | None,
    data: Mapping[str, Any],
    format: str,
    tool_format: ToolFormat | str | None,
    limits: Limits,
) -> tuple[Constraint | None, list[str]]:
    """The request's whole constraint, and notes. Tools are carried if it enforces them, or with a format."""
    given = [listed for listed, chosen in _LISTS.items() if data.get(listed) or data.get(chosen)]
    if len(given) > 1:
        raise ConfigError(
            "Tools are given in two ways.", place="functions, tools", remedy="Keep one of them."
        )
    if not given:
        return answer, []
    listed, chosen = given[0], _LISTS[given[0]]
    tools, asked = _allowed(data.get(listed) or [], data.get(chosen) or "auto", limits)
    choice, parallel = _choice(asked)
    notes = []
    if choice == "auto" and not tools:
        return answer, []
    if tool_format is None and choice in ("auto", "none"):
        is_listed = isinstance(tools, list | tuple)
        if choice == "auto" and (format == LLAMA_CPP.name or (is_listed and any(map(_is_strict, tools)))):
            cause = "This asks for tool calls that follow their schemas, and does not say in which format."
            raise ConfigError(cause, place=listed, remedy=_NAME_IT)
        note = (
            f"{listed} is not carried: the request enforces no call, and names no format for one. {_NAME_IT}"
        )
        return answer, [note] if tools else []
    if tool_format is None:
        notes.append(f"{listed} are called in the {_ASSUMED} format, since a request names none. {_NAME_IT}")
    parallel = parallel and listed == "tools" and data.get("parallel_tool_calls", True)
    try:
        format_given = _ASSUMED if tool_format is None else tool_format
        return ToolCalls(
            tools, format_given, choice=choice, parallel=parallel, answer=answer, limits=limits
        ), notes
    except SamplerError as error:
        places = {"choice": chosen, "parallel": "parallel_tool_calls", "format": "tool_format"}
        error.place = places.get(error.place) or error.place.replace("tools", listed, 1)
        raise


def _allowed(tools: Any, choice: Any, limits: Limits) -> tuple[Any, Any]:
    """The tools that a choice of the type "allowed_tools" lists, and its mode. Any other stays as it is."""
    if not isinstance(choice, Mapping) or choice.get("type") != "allowed_tools":
        return tools, choice
    inner = choice.get("allowed_tools", choice)  # the chat API nests it, and the other does not
    if not isinstance(inner, Mapping) or inner.get("mode") not in ("auto", "required"):
        raise ConfigError("The mode is missing.", place="tool_choice", remedy='Give "auto" or "required".')
    try:
        names = [each["function"]["name"] for each in openai_tools(inner.get("tools"), limits)]
    except SamplerError as error:
        raise error.within("tool_choice") from None
    by_name = {
        each["function"]["name"]: tool for each, tool in zip(openai_tools(tools, limits), tools, strict=True)
    }
    if missing := [name for name in names if name not in by_name]:
        raise unknown_name(missing[0], by_name, "tool", "tool_choice")
    return [by_name[name] for name in names], inner["mode"]


def _choice(given: Any) -> tuple[Any, bool]:
    """The choice as `ToolCalls` takes it, and whether it allows several calls. "any" is Anthropic's word."""
    if not isinstance(given, Mapping):
        return "required" if given == "any" else given, True
    kind, parallel = given.get("type", "tool"), not given.get("disable_parallel_tool_use")
    if kind == "tool":
        return {"type": "function", "name": given.get("name")}, parallel
    return _choice(kind)[0] if kind in ("auto", "none", "any", "required") else given, parallel


def _is_strict(tool: Any) -> bool:
    if not isinstance(tool, Mapping):
        return False
    has_grammar = isinstance(tool.get("format"), Mapping) and tool["format"].get("type") == "grammar"
    return (
        has_grammar
        or bool(tool.get("strict"))
        or any(_is_strict(tool.get(key)) for key in ("function", "custom"))
    )
