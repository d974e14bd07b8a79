"""Tools as people give them, turned into OpenAI's dicts.

`def add(a: int, b: int = 0)` and MCP's `{"name": "add", "inputSchema": ...}` both become
`{"type": "function", "function": {"name": "add", "description": ..., "parameters": ...}}`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

from nobody_sampler.errors import ConstraintError, SamplerError, UnsupportedError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

from ..base import checked_text
from ..json_schema.reading.dialects import meant_by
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


def closed_arguments(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's schema as it is enforced: an object with only the keys that it names, unless it says so."""
    if "type" in schema and "object" not in (meant_by(schema["type"]) or {}).get("type", ()):
        cause = f"The arguments of a tool are an object, not {schema['type']!r:.60}."
        raise ConstraintError(
            cause, place="#/type", remedy='Put this schema under "properties", with a name.'
        )
    parts = list(_in_place(schema))
    closed = schema | {"type": "object"}
    closed.pop("nullable", None)
    if "$ref" in closed and isinstance(
        closed.get("allOf", []), list
    ):  # older drafts ignore what is beside it
        closed["allOf"] = [*closed.get("allOf", []), {"$ref": closed.pop("$ref")}]
    is_map = "properties" not in schema and ("propertyNames" in schema or "minProperties" in schema)
    if is_map or any(part is None or not _SAYS_OTHERWISE.isdisjoint(part) for part in parts):
        return closed
    for keyword in ("properties", "patternProperties"):
        keys = [key for part in parts for key in _keys_named(part or {}, keyword)]
        if keys and isinstance(own := closed.get(keyword, {}), dict):
            closed[keyword] = own | {key: {} for key in keys if key not in own}
    return closed | {"additionalProperties": False}


def _keys_named(part: dict[str, Any], keyword: str) -> Iterator[str]:
    lists = [part.get(keyword)]
    if keyword == "properties":
        lists.append(part.get("required"))
        for dependent in (part.get("dependentRequired"), part.get("dependencies")):
            lists += (
                [each for each in dependent.values() if isinstance(each, list)]
                if isinstance(dependent, dict)
                else []
            )
    return (key for keys in lists if isinstance(keys, dict | list) for key in keys if isinstance(key, str))


def _in_place(root: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
    """The schemas that may describe the argument list itself; None for a reference that is no plain path."""
    pending, seen = [root], set()
    for schema in pending:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        pending += [schema[key] for key in ("if", "then", "else") if key in schema]
        for key in ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"):
            inner = schema.get(key)
            pending += inner.values() if isinstance(inner, dict) else inner if isinstance(inner, list) else ()
        if "$ref" in schema:
            if (target := _pointed_at(root, schema["$ref"])) is None:
                yield None
            pending.append(target)


def _pointed_at(root: Any, reference: object) -> Any:
    if not isinstance(reference, str) or not re.fullmatch("#(/.*)?", reference):
        return None
    for step in unquote(reference).split("/")[1:]:
        items = {str(at): item for at, item in enumerate(root)} if isinstance(root, list) else root
        root = items.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(items, dict) else None
    return root
