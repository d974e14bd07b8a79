"""Tools as people give them, turned into OpenAI's dicts.

`def add(a: int, b: int = 0)` and MCP's `{"name": "add", "inputSchema": ...}` both become
`{"type": "function", "function": {"name": "add", "description": ..., "parameters": ...}}`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from nobody_sampler.errors import ConstraintError, SamplerError, UnsupportedError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

from ..base import checked_text
from ..json_schema.reading.slips import beside
from ..json_schema.reading.source import schema_text
from .signatures import Signature

_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema")
_KINDS = "Give an OpenAI or MCP tool as a dict, a typed function, or a pydantic model."
_SAYS_OTHERWISE = {"additionalProperties", "unevaluatedProperties"}


def openai_tools(tools: object, limits: Limits = DEFAULT_LIMITS) -> list[dict[str, Any]]:
    """Each tool as OpenAI's wrapped dict, with a name, a description and parameters."""
    if isinstance(tools, str | bytes | Mapping | BaseModel) or not isinstance(tools, Iterable):
        cause = f"The tools must be a list, not {type(tools).__name__}."
        raise ConstraintError(cause, place="tools", remedy="Put them in [ ].")
    found: dict[str, dict[str, Any]] = {}
    for index, tool in enumerate(tools):
        place = f"tools[{index}]"
        try:
            function = _function_of(tool, limits)
        except SamplerError as error:
            raise error.within(place) from None
        name = function.get("name")
        if not isinstance(name, str) or not name:
            raise ConstraintError("This tool has no name.", place=place, remedy='Give it a "name".')
        if checked_text(name, place) in found:
            raise ConstraintError(f"Two tools are named {name!r:.60}.", place=place, remedy="Rename one.")
        found[name] = {"type": "function", "function": function}
    return list(found.values())


def typed_arguments(tool: object, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments as the tool's annotations type them. A dict has none, so JSON's types stay."""
    return Signature(tool).typed(arguments) if callable(tool) else dict(arguments)


def _function_of(tool: Any, limits: Limits) -> dict[str, Any]:
    if callable(tool):
        return Signature(tool).definition()
    if isinstance(tool, BaseModel):  # as the clients of MCP and OpenAI give them
        tool = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(tool, Mapping):
        raise ConstraintError(f"{tool!r:.60} is not a tool.", remedy=_KINDS)
    if tool.get("type", "function") != "function":
        cause = f"A tool of the type {tool['type']!r:.60} has no arguments that we could enforce."
        raise UnsupportedError(cause, remedy=_KINDS)
    function = tool.get("function", tool)
    if not isinstance(function, Mapping):
        raise ConstraintError(f'"function" cannot be {function!r:.60}.', remedy=_KINDS)
    function = {**tool, **{key: value for key, value in function.items() if value is not None}}
    schemas = [function[key] for key in _SCHEMA_KEYS if function.get(key) is not None]
    if not schemas:
        # Taking this for a tool without arguments would lose them all in silence.
        for key in function:
            if (
                re.fullmatch("par[ae]m.*|arg.*|properties|inputs?|(input_?|json_?)?schema", str(key).lower())
                and function[key]
            ):
                raise ConstraintError(
                    f'"{key}" is not a key of a tool.', remedy='Put the schema under "parameters".'
                )
    schema = schemas[0] if schemas else {"type": "object", "properties": {}}
    if not isinstance(schema, dict):
        cause = f"The parameters must be a schema, not {schema!r:.60}."
        raise ConstraintError(cause, remedy='Write, for example, {"type": "object", "properties": {}}.')
    strays = {key: value for key, value in function.items() if key != "type"}
    schema = beside(json.loads(schema_text(schema, limits)), strays)
    return {
        "name": function.get("name"),
        "description": function.get("description") or "",
        "parameters": schema,
    }
