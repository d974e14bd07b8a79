"""Slips that have one reading, mended before a schema is read.

By the standard, `{"name": "Person", "schema": {...}}`, `{"city": "string"}` and `{"maxlength": 5}` hold no
keyword, and so allow any value. They become the schema inside, an object with a city, and `{"maxLength": 5}`.
An unknown key is left alone unless its value has the kind that the slip would explain.
"""

from __future__ import annotations

import json
import re
from collections.abc import Set
from typing import Any

from .dialects import BOUNDS, TYPES, meant_by
from .document import HOLD_BY_NAME, HOLD_DIRECTLY, subschemas
from .keywords import ASSERTIONS, ENVELOPE_KEY

Json = dict[str, Any]

_KNOWN = ASSERTIONS | {
    *("title", "description", "default", "example", "examples", "deprecated", "readOnly", "writeOnly"),
    *("id", "definitions", "contentEncoding", "contentMediaType", "contentSchema", "nullable"),
    *("$schema", "$id", "$defs"),
}
_OF_A_LEAF = _KNOWN - HOLD_BY_NAME - HOLD_DIRECTLY  # most schemas have only these, and need no second look
_KINDS: dict[str, Any] = {
    **dict.fromkeys(BOUNDS, int | float),
    **dict.fromkeys(["pattern", "format", "$ref"], str),
    **dict.fromkeys(["required", "enum", "allOf", "anyOf", "oneOf", "prefixItems"], list),
    **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "additionalItems"], bool | dict),
    "uniqueItems": bool,
    "const": object,
}
_BY_LETTERS = {keyword.lower(): keyword for keyword in ASSERTIONS if keyword[0] != "$"}
_BY_SORTED_LETTERS = {"".join(sorted(letters)): keyword for letters, keyword in _BY_LETTERS.items()}
_BY_ALL_BUT_ONE = {
    word[:at] + word[at + 1 :]: keyword for word, keyword in _BY_LETTERS.items() for at in range(len(word))
}
_REFERENCE = re.compile(r'ef":"([^"]*)"')
_OF_ANY_OBJECT = {"type", "required", "additionalProperties"}
_SCALARS = ("string", "number", "integer", "boolean")
_OBJECT = ("object", "dict")
_COMMON_NAMES = {"title", "description", "id", "format", "pattern", "minimum", "maximum"}
_TYPE_NAMES = (*TYPES, "str", "int", "float", "bool")
_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array"}


def mended(text: str) -> Json | None:
    """The schema that the writer of this compact JSON meant; None if it has no slip."""
    root = json.loads(text)
    if not isinstance(root, dict):
        return None
    paths = _REFERENCE.findall(text)
    known = _KNOWN.union("/".join(paths).split("/")) if paths else _KNOWN
    is_changed, pending = False, [root]
    for schema in pending:
        meant = schema
        if not known.issuperset(schema) and _unknown(schema, known):
            # A document that names its draft may well have a vocabulary of its own further down.
            may_hold_values = schema is root or "$schema" not in root or schema.get("type") == "object"
            meant = _as_meant(schema, known, schema is root) if may_hold_values else _respelled(schema, known)
        if (meant := _with_required_in_place(meant)) is not schema:
            schema.clear()
            schema |= meant
            is_changed = True
        pending += [each for each in subschemas(schema) if not _OF_A_LEAF.issuperset(each)]
    return root if is_changed else None


def _as_meant(schema: Json, known: Set[str], is_root: bool) -> Json:
    if isinstance(schema.get("type"), str) and not _fits("type", schema["type"]):
        return schema  # it is refused, with the remedy
    if (inner := _enveloped(schema, known)) is not None and (is_root or _is_schema(inner)):
        return beside(_as_meant(inner, known, is_root), schema)
    schema = _respelled(schema, known)
    return _with_properties(schema, _stray_properties(schema, known, is_root))


def _fits(keyword: str, value: Any) -> bool:
    """Has this value the kind that the keyword takes?"""
    if keyword == "type":
        return meant_by(value) is not None
    return isinstance(value, _KINDS.get(keyword, dict)) and not (
        keyword in BOUNDS and isinstance(value, bool)
    )


def _is_schema(value: Any) -> bool:
    keywords = ("type", "properties", "enum", "$ref", "allOf", "anyOf", "oneOf")
    return isinstance(value, dict) and any(each in value and _fits(each, value[each]) for each in keywords)


def _unknown(schema: Json, known: Set[str]) -> list[str]:
    """The keys that are no keyword, no step of a reference, and no extension by their first letters."""
    return [key for key in schema if key not in known and not key.startswith(("$", "x-", "@", "_"))]


def _says_little(schema: Json) -> bool:
    """True if it says at most that the value is an object, and nothing of what that holds."""
    said = {key for key in schema.keys() & ASSERTIONS if _fits(key, schema[key])}
    return said <= _OF_ANY_OBJECT and ("type" not in said or schema["type"] in _OBJECT)


def _keyword_for(key: str) -> str | None:
    """`maxLength` for `max_length`; in a long word also with letters swapped, or one too few or too many."""
    letters = re.sub(r"[-_ :]", "", key.lower())
    if letters in _BY_LETTERS or len(letters) < 7:
        return _BY_LETTERS.get(letters)
    shorter = (_BY_LETTERS.get(letters[:at] + letters[at + 1 :]) for at in range(len(letters)))
    near = _BY_SORTED_LETTERS.get("".join(sorted(letters))) or _BY_ALL_BUT_ONE.get(letters)
    return near or next(filter(None, shorter), None)


def _respelled(schema: Json, known: Set[str]) -> Json:
    unknown = _unknown(schema, known)
    meant = {
        key: keyword
        for key in unknown
        if (keyword := _keyword_for(key[:40])) and keyword not in schema and _fits(keyword, schema[key])
    }
    if not meant or (_says_little(schema) and any(_is_schema(schema[key]) for key in {*unknown} - {*meant})):
        return schema  # beside a stray property, "Items" is one too
    return {meant.get(key, key): value for key, value in schema.items()}


def _enveloped(schema: Json, known: Set[str]) -> Json | None:
    """The schema inside a tool's definition or a request's format."""
    unknown = _unknown(schema, known)
    keys = [key for key in unknown if ENVELOPE_KEY.fullmatch(key) and isinstance(schema[key], dict)]
    if not keys or not _says_little(schema):
        return None
    if any(_is_schema(schema[key]) or schema[key] in _TYPE_NAMES for key in {*unknown} - {*keys}):
        return None  # beside a stray property, "arguments" is one too
    inner: Json = schema[min(keys, key=lambda key: key.startswith("output"))]
    return inner


def beside(inner: Json, outer: Json) -> Json:
    """A schema, with those of its keywords that were written one level too far out."""
    strays = [
        key
        for key in (*sorted(_OF_ANY_OBJECT), "$defs", "definitions")
        if key in outer and _fits(key, outer[key])
    ]
    meant = inner | {key: outer[key] for key in strays if key not in inner}
    if "required" in strays and isinstance(own := inner.get("required"), list):
        meant["required"] = list({str(name): name for name in own + outer["required"]}.values())
    return meant


def _stray_properties(schema: Json, known: Set[str], is_root: bool) -> list[str]:
    """The keys of the object that stand among the keywords, as in `{"city": {"type": "string"}}`."""
    unknown = dict.fromkeys(_unknown(schema, known))
    if not _says_little(schema):
        declared, required = schema.get("properties"), schema.get("required")
        if not (isinstance(declared, dict) and isinstance(required, list)):
            return []
        undeclared = set(map(str, required)) - declared.keys()
        return [key for key in unknown if key in undeclared and _is_schema(schema[key])]
    if is_root and len(unknown) == len(schema):
        is_sample = not any(map(_is_schema, schema.values()))
        return [key for key in unknown if is_sample or _describes(schema[key])]
    is_short = is_root or all(value in _TYPE_NAMES for value in schema.values())
    keys = [key for key, value in schema.items() if (_describes if is_short else _is_schema)(value)]
    if {*keys}.isdisjoint(unknown):
        return []
    return [
        key
        for key in keys
        if key in unknown or key in _COMMON_NAMES or (key == "type" and schema[key] not in _OBJECT)
    ]


def _describes(value: Any) -> bool:
    """Is it a schema, the name of a type, or a list or an object that holds one?"""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value in _TYPE_NAMES or _is_schema(value) or any(map(_describes, inner))


def _with_properties(schema: Json, keys: list[str]) -> Json:
    """The schema with these keys moved under "properties". One that is given in shorthand is required."""
    if not keys:
        return schema
    properties = {key: _schema_for(schema[key]) for key in keys}
    optional = {key for key in keys if isinstance(schema[key], str) and "optional" in schema[key].lower()}
    needed = [key for key in keys if not (key in optional or _is_schema(schema[key]))]
    rest = {key: value for key, value in schema.items() if key not in properties}
    declared = rest.pop("properties") if isinstance(rest.get("properties"), dict) else {}
    return (
        {"type": "object", "properties": declared | properties}
        | ({"required": needed} if needed else {})
        | rest
    )


def _schema_for(value: Any) -> Json:
    """The schema for a property that is given as one, by the name of its type, or by a sample."""
    if isinstance(value, dict):
        return value if _is_schema(value) else {"type": "object"} | _with_properties(value, list(value))
    if isinstance(value, list) and len(value) == 1:
        return {"type": "array", "items": _schema_for(value[0])}
    meaning = meant_by(value) if isinstance(value, str) else None
    if meaning is not None:
        return meaning | {"type": types if len(types := meaning["type"]) > 1 else types[0]}
    return {} if value is None else {"type": _TYPE_OF[type(value)]}


def _with_required_in_place(schema: Json) -> Json:
    """Mend a "required" that stands on the array around, among the properties, or on one of them."""
    properties, items, names = schema.get("properties"), schema.get("items"), schema.get("required")
    if names and isinstance(names, list) and isinstance(items, dict) and schema.get("type") == "array":
        declared = items.get("properties")
        if isinstance(declared, dict) and all(isinstance(name, str) and name in declared for name in names):
            rest = {key: value for key, value in schema.items() if key != "required"}
            return rest | {"items": beside(items, {"required": names})}
    if not isinstance(properties, dict):
        return schema
    names = properties.pop("required") if isinstance(properties.get("required"), list) else None
    for name, each in properties.items():
        if isinstance(each, dict) and each.get("required") == [name] and each.get("type") in _SCALARS:
            names = [*(names or ()), *each.pop("required")]
    return schema if names is None else beside(schema, {"required": names})
