"""The dialect "tool": a schema as the arguments of a tool, which are only those that it names.

`{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}` gains `"properties": {"a": {}, "b": {}}` and
`"additionalProperties": false`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nobody_sampler.errors import ConstraintError

from .dialects import meant_by

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
SPEAKS_OF_OTHER_KEYS = frozenset({"additionalProperties", "unevaluatedProperties"})


def as_object(root: Any) -> Any:
    """The root of a tool's schema with the type "object", which is the only one that it may have."""
    if not isinstance(root, dict):
        return root and {"type": "object"}
    if "object" not in (meant_by(root.get("type", "object")) or {}).get("type", ()):
        cause = f"The arguments of a tool are an object, not {root['type']!r:.60}."
        raise ConstraintError(
            cause, place="#/type", remedy='Put this schema under "properties", with a name.'
        )
    return {key: value for key, value in root.items() if key != "nullable"} | {"type": "object"}


def closed(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """The keywords of the root, with every key forbidden that is named nowhere, unless it says otherwise.

    `parts` are the root, and then the other schemas that describe the same object.
    """
    contents = dict(parts[0])
    if "$ref" in contents and isinstance(
        contents.get("allOf", []), list
    ):  # old drafts read nothing beside it
        contents["allOf"] = [*contents.get("allOf", []), {"$ref": contents.pop("$ref")}]
    is_map = "properties" not in contents and contents.keys() & {"propertyNames", "minProperties"}
    if is_map or any(part.keys() & SPEAKS_OF_OTHER_KEYS for part in parts):
        return contents
    for keyword in ("properties", "patternProperties"):
        keys = [key for part in parts for key in _keys_named(part, keyword)]
        if keys and isinstance(own := contents.get(keyword, {}), dict):
            contents[keyword] = own | {key: {} for key in keys if key not in own}
    return contents | {"additionalProperties": False}


def _keys_named(part: dict[str, Any], keyword: str) -> Iterator[str]:
    lists = [part.get(keyword)]
    if keyword == "properties":
        lists.append(part.get("required"))
        for dependent in (part.get("dependentRequired"), part.get("dependencies")):
            if isinstance(dependent, dict):
                lists += [each for each in dependent.values() if isinstance(each, list)]
    return (key for keys in lists if isinstance(keys, dict | list) for key in keys if isinstance(key, str))
