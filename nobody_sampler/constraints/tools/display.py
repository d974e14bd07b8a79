"""Tools as a chat template is given them, so that the model sees what it is held to.

Many templates write a schema out in a notation of their own. They follow no `$ref`, take `anyOf` for "any",
and some fail on the type "null". So `{"anyOf": [{"$ref": "#/$defs/Speed"}, {"type": "null"}]}` is shown as
`{"type": "string", "enum": ["slow", "fast"], "nullable": true}`. What is enforced does not change.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from nobody_sampler.errors import ConstraintError

from ..json_schema.reading.arguments import REFERENCES
from ..json_schema.reading.dialects import TYPES
from ..json_schema.reading.document import HOLD_BY_NAME, HOLD_DIRECTLY, Document, Site
from ..json_schema.values.shapes import NO_VALUE, Schema

Json = dict[str, Any]

_MOST_COPIED = 20_000  # characters. Definitions that use each other can unfold to an enormous text
_DEEPEST = 8
_DEFINITIONS = ("$defs", "definitions")
_REMARKS = {"title", "description", "default"}
_NULL = {"const": None}
_PROBE = {
    "type": "array",
    "description": "d",
    "maxItems": 48271,
    "items": {"type": "string", "maxLength": 48271},
}


def shown_tools(tools: list[Json], render: Callable[[list[Json]], str] | None = None) -> list[Json]:
    """OpenAI's wrapped dicts, with each schema in the form that the most templates can write.

    `render` gives a prompt with some tools. If that leaves keywords out, the description of each parameter
    that needs them ends with its schema.
    """
    shown = [_tool(each["function"], _unfolded(each["function"]["parameters"])) for each in tools]
    listed = [each["function"]["parameters"].get("properties") for each in shown]
    parameters = [each for some in listed if isinstance(some, dict) for each in some.values()]
    intricate = [each for each in parameters if isinstance(each, dict) and not _is_simple(each)]
    probe = _tool(
        {"name": "f", "description": "d"}, {"type": "object", "properties": {"p": _PROBE}, "required": ["p"]}
    )
    if intricate and render is not None and render([probe]).count("48271") < 2:
        for each in intricate:
            rest = {key: value for key, value in each.items() if key not in _REMARKS}
            _add_remark(each, f"JSON Schema: {json.dumps(rest, ensure_ascii=False)}")
    return shown


def _tool(function: Json, parameters: Json) -> Json:
    return {"type": "function", "function": function | {"parameters": parameters}}


def _is_simple(schema: Json) -> bool:
    """True for a bare type, a list of strings to choose from, or an array of a bare type."""
    said = schema.keys() - _REMARKS - {"type"}
    if said == {"items"}:
        return isinstance(schema["items"], dict) and schema["items"].keys() <= {"type"}
    return not said or (said == {"enum"} and schema.get("type") == "string")


def _add_remark(schema: Json, remark: str) -> None:
    schema["description"] = f"{schema.get('description') or ''} {remark}".lstrip()


def _unfolded(schema: Json) -> Json:
    text = json.dumps(schema)
    try:
        unfolder = _Unfolder(Document(json.loads(text), text, "lenient", Site.read))
        shown = unfolder.shown(unfolder.document.root, ())
    except ConstraintError:  # only a tool that may not be called gets here with a broken schema
        return dict(json.loads(text))
    kept = {key: schema[key] for key in _DEFINITIONS if key in schema and unfolder.has_references}
    return {"type": "object"} | shown | {"properties": shown.get("properties", {})} | kept


class _Unfolder:
    """Copies a schema with each reference replaced by its target, unless that holds itself or is too much."""

    def __init__(self, document: Document) -> None:
        self.document, self.has_references = document, False
        self._room = _MOST_COPIED

    def shown(self, schema: Schema, around: tuple[Schema, ...]) -> Json:
        """`around` are the targets that are being copied already."""
        site = self.document.sites.get(schema)
        if site is None:
            return {"not": {}} if schema is NO_VALUE else {}
        shown: Json = {}
        for keyword, value in site.contents.items():
            if keyword in REFERENCES:
                shown = self._referred(site, keyword, around) | shown
            elif keyword in HOLD_BY_NAME and isinstance(value, dict):
                if keyword not in _DEFINITIONS:
                    shown[keyword] = {
                        key: self._child(site, around, keyword, key)
                        if isinstance(each, dict | bool)
                        else each
                        for key, each in value.items()
                    }
            elif keyword in HOLD_DIRECTLY and isinstance(value, list):
                shown[keyword] = [self._child(site, around, keyword, at) for at in range(len(value))]
            else:
                is_schema = keyword in HOLD_DIRECTLY and isinstance(value, dict)
                shown[keyword] = self._child(site, around, keyword) if is_schema else value
        return _with_plain_type(shown)

    def _child(self, site: Site, around: tuple[Schema, ...], keyword: str, *keys: str | int) -> Json:
        return self.shown(site.child(keyword, *keys), around)

    def _referred(self, site: Site, keyword: str, around: tuple[Schema, ...]) -> Json:
        target = site.referred(keyword)
        if self._room < 0 or len(around) == _DEEPEST or target in (*around, self.document.root):
            self.has_references = True
            return {keyword: site.contents[keyword]}
        self._room -= len(str(found.written)) if (found := self.document.sites.get(target)) else 0
        return self.shown(target, (*around, target))


def _with_plain_type(schema: Json) -> Json:
    """With one name as its type where it can have that, and `nullable` in place of the type "null"."""
    for keyword in ("anyOf", "oneOf", "allOf"):
        if isinstance(options := schema.get(keyword), list):
            others = [each for each in options if each != _NULL or keyword == "allOf"]
            if len(others) == 1 and others[0].keys() & schema.keys() <= _REMARKS:
                rest = {key: value for key, value in schema.items() if key != keyword}
                schema = others[0] | rest | ({"nullable": True} if options[1:] else {})
    if isinstance(types := schema.get("type"), list):
        others = list(dict.fromkeys(each for each in map(str, types) if each != "null"))
        schema["type"] = others[0] if len(others) == 1 else others
        if not others or set(TYPES) <= {*others, "null"}:
            del schema["type"]
        if not others:
            schema |= _NULL
        elif "type" in schema and "null" in types:
            schema["nullable"] = True
    # gpt-oss's template joins the default of a choice to a text.
    if schema.keys() & {"enum", "oneOf"} and not isinstance(schema.get("default", ""), str):
        _add_remark(schema, f"Default: {json.dumps(schema.pop('default'))}.")
    return schema
