"""The lenient dialect: schemas as OpenAPI and the authors of tools write them.

`{"type": "list[int]", "nullable": true, "maxItems": "3"}` is respelled as
`{"type": ["array", "null"], "items": {"type": ["integer"]}, "maxItems": 3}`, and then read like any other.
"""

from __future__ import annotations

import math
import re
from typing import Any, Literal

Dialect = Literal["standard", "lenient", "tool"]

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *(end + what for end in ("min", "max") for what in ("Length", "Items", "Contains", "Properties")),
}
# Each pattern matches whole names in lower case.
_ALIASES: dict[str, dict[str, Any]] = {
    "null|none|nonetype|nil": {"type": ["null"]},
    "bool|boolean": {"type": ["boolean"]},
    r"(big|small|tiny)?int|integer|long|short|(int|i)\d+": {"type": ["integer"]},
    r"uint\d*|u\d+|unsigned": {"type": ["integer"], "minimum": 0},
    r"num|number|numeric|decimal|real|double|float\d*|f32|f64": {"type": ["number"]},
    "str|string|text|n?(var)?char|character|enum": {"type": ["string"]},
    "date": {"type": ["string"], "format": "date"},
    "date-?time": {"type": ["string"], "format": "date-time"},
    "uuid|guid": {"type": ["string"], "format": "uuid"},
    "arr|array|arraylist|list|sequence|tuple|vec|vector": {"type": ["array"]},
    "set|frozenset": {"type": ["array"], "uniqueItems": True},
    "obj|object|dict|dictionary|map|hashmap|mapping|record": {"type": ["object"]},
    "any": {"type": list(TYPES)},
}
_GENERIC = re.compile(r"(?:typing\.)?([\w-]+) *(?:[\[<](.+)[\]>]|\((\d+)(?:, *\d+)?\))?")
_LONGEST_TYPE = 200


def respelled(contents: dict[str, Any]) -> dict[str, Any]:
    """The keywords of one schema in their standard spelling. What has none stays, to be refused."""
    standard = {key: number_in(value) if key in BOUNDS else value for key, value in contents.items()}
    if "type" in contents and (meaning := meant_by(contents["type"])):
        if contents.keys() & {"pattern", "enum", "const"}:
            meaning.pop("format", None)  # the author has said how the date is written
        if meaning["type"] == ["array"] and _lists_items(contents):
            items = standard.get("items", meaning.get("items", {}))
            standard["items"] = {"allOf": [items, {"enum": standard.pop("enum")}]}
        nullable = ["null"] * (contents.get("nullable") is True)
        return meaning | standard | {"type": meaning["type"] + nullable}
    return standard


def _lists_items(contents: dict[str, Any]) -> bool:
    """Has this array an `enum` in which no member is an array?"""
    members = contents.get("enum")
    return (
        isinstance(members, list)
        and bool(members)
        and not any(isinstance(each, list | None) for each in members)
    )


def number_in(value: Any) -> Any:
    """The number that a string spells; any other value as it is."""
    for read in (int, float) if isinstance(value, str) else ():
        try:
            return number if math.isfinite(number := read(value)) else value
        except (ValueError, OverflowError):
            pass
    return value


def meant_by(given: Any) -> dict[str, Any] | None:
    """The standard schema for a type, or a list of types, in the words of some programming language."""
    names = ["null" if name is None else name for name in given] if isinstance(given, list) else [given]
    if not all(isinstance(name, str) and len(name) <= _LONGEST_TYPE for name in names):
        return None
    options = [part for name in names for part in _split(name.lower().removesuffix(", optional"), "|")]
    merged: dict[str, Any] = {"type": []}
    for meaning in map(_one_type, dict.fromkeys(options)):
        if meaning is None:
            return None
        # Keywords bear on one type each, so options can share a schema unless they share a type.
        kinds = [{"number" if t == "integer" else t for t in each["type"]} for each in (merged, meaning)]
        if (kinds[0] & kinds[1]) - {"null"} and len(merged | meaning) > 1:
            return None
        merged |= meaning | {"type": list(dict.fromkeys(merged["type"] + meaning["type"]))}
    return merged


def _one_type(text: str) -> dict[str, Any] | None:
    found = _GENERIC.fullmatch(f"list[{text[:-2]}]" if text.endswith("[]") else text)
    if found is None:
        return None
    name, inside, size = found.groups()
    arguments = _split(inside, ",") if inside else []
    if name in ("optional", "union") and arguments:
        return meant_by(arguments + ["null"] * (name == "optional"))
    meaning = next((each for pattern, each in _ALIASES.items() if re.fullmatch(pattern, name)), None)
    inner = [meant_by(argument) for argument in arguments if argument != "..."]
    if meaning is None or None in inner:
        return None
    if not inner:
        return meaning | ({"maxLength": int(size)} if size and meaning["type"] == ["string"] else {})
    if name == "tuple" and "..." not in arguments:
        return meaning | {"items": inner, "minItems": len(inner), "maxItems": len(inner)}
    if meaning["type"] == ["array"] and len(inner) == 1:
        return meaning | {"items": inner[0]}
    is_map = meaning["type"] == ["object"] and inner[:-1] == [{"type": ["string"]}]
    return meaning | {"additionalProperties": inner[1]} if is_map else None


def _split(text: str, separator: str) -> list[str]:
    """The parts between the separators that stand outside all brackets."""
    parts, depth = [""], 0
    for char in text:
        depth += (char in "[<(") - (char in "]>)")
        if char == separator and not depth:
            parts.append("")
        else:
            parts[-1] += char
    return [part.strip() for part in parts]
