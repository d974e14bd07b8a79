"""Which schemas OpenAI takes with `strict: true`, by its guide to structured outputs.

It refuses the whole request for any other, such as a list, or an object with an optional property.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_NOTES = {"title", "description", "default", "examples", "$schema", "$comment"}
_KEYWORDS = _NOTES | {"type", "enum", "const", "anyOf", "$ref", "$defs", "definitions"}
_KEYWORDS |= {"properties", "required", "additionalProperties", "items", "minItems", "maxItems"}
_KEYWORDS |= {"pattern", "format", "minLength", "maxLength"}
_KEYWORDS |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NAMED = ("properties", "$defs", "definitions")
_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def why_not_strict(schema: Any) -> str | None:
    """The first of OpenAI's rules that a valid schema breaks, as a clause; `None` if it keeps them all."""
    if not isinstance(schema, dict) or schema.get("type") != "object" or "anyOf" in schema:
        return 'the root must have the type "object", and no anyOf'
    properties = choices = characters = 0
    for pointer, part, depth in _parts(schema, "#", 1):
        if reason := _broken_rule(part, depth):
            return f"at {pointer}, {reason}"
        properties += len(part.get("properties", ()))
        choices += len(part.get("enum", ()))
        texts = [
            *(name for key in _NAMED for name in part.get(key, ())),
            *part.get("enum", ()),
            part.get("const"),
        ]
        characters += _length(texts)
    if properties > 5000 or choices > 1000 or characters > 120_000:
        return "the most is 5,000 properties, 1,000 enum values, and 120,000 characters of names and values"
    return None


def _length(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))


def _parts(schema: Any, pointer: str, depth: int) -> Iterator[tuple[str, Any, int]]:
    """Each subschema before those inside it, with how many objects deep it stands."""
    yield pointer, schema, depth
    for key in _NAMED:
        for name, inner in schema.get(key, {}).items():
            yield from _parts(inner, f"{pointer}/{key}/{name}", depth + 1 if key == "properties" else 1)
    for index, inner in enumerate(schema.get("anyOf", ())):
        yield from _parts(inner, f"{pointer}/anyOf/{index}", depth)
    if "items" in schema:
        yield from _parts(schema["items"], f"{pointer}/items", depth)


def _broken_rule(schema: Any, depth: int) -> str | None:
    if not isinstance(schema, dict) or not schema.keys() & {"type", "anyOf", "$ref"}:
        return "a schema must have a type"
    if unknown := [key for key in schema if key not in _KEYWORDS]:
        return f"the keyword {unknown[0]} is not supported"
    if "$ref" in schema and (len(schema) > 1 or not _REFERENCE.fullmatch(schema["$ref"])):
        return "a $ref must stand alone, and name the root or a definition"
    if schema.get("format", "date") not in _FORMATS:
        return f"the format {schema['format']} is not supported"
    if _LOOKAROUND.search(schema.get("pattern", "")):
        return "a pattern cannot look ahead or behind"
    if any(isinstance(schema.get(key), bool) for key in ("exclusiveMinimum", "exclusiveMaximum")):
        return "an exclusive bound must be a number"
    if len(schema.get("enum", ())) > 250 and _length(schema["enum"]) > 15_000:
        return "an enum of over 250 values may have at most 15,000 characters"
    types = schema.get("type", ())
    if "array" in types and "items" not in schema:
        return "an array must have items"
    if "object" not in types:
        return None
    if schema.get("additionalProperties") is not False or "properties" not in schema:
        return "an object must have properties, and additionalProperties: false"
    if odd := sorted(schema["properties"].keys() ^ set(schema.get("required", ()))):
        return f"required must list exactly the properties, and differs in {odd[0]!r}"
    return "objects may nest at most 10 deep" if depth > 10 else None
