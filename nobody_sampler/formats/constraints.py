"""The constraint in another program's settings. It is carried or it is an error, and never a note.

Servers copy each other's keys, so every spelling is read in every format: `guided_regex` and
`structured_outputs: {regex: ...}` both give a `Regex`. An unknown key that sounds like a constraint is
refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from nobody_sampler.checks import shown, unknown_name
from nobody_sampler.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, structural_tag
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats.programs import SILLYTAVERN
from nobody_sampler.formats.values import is_set
from nobody_sampler.limits import Limits

_ANY_OBJECT = {"type": "object"}
_TO_IMPORT_THE_REST = "Take it out to import the rest."

# The kind of constraint that each key holds, in the settings themselves and in vLLM's `structured_outputs`.
_KINDS = {
    **dict.fromkeys(("json_schema", "guided_json"), "json_schema"),
    **dict.fromkeys(("regex", "guided_regex"), "regex"),
    **dict.fromkeys(("grammar", "grammar_string"), "gbnf"),
    **dict.fromkeys(("guided_grammar", "ebnf"), "grammar"),
    "guided_choice": "choice",
    "guided_json_object": "json_object",
    "guided_whitespace_pattern": "whitespace_pattern",
    "structural_tag": "structural_tag",
}
_OPTIONS = ("whitespace_pattern", "disable_any_whitespace", "disable_additional_properties")
_INNER_KINDS = {"json": "json_schema"} | {
    kind: kind for kind in ("regex", "choice", "grammar", "json_object", "structural_tag", *_OPTIONS)
}
_ABOUT_THE_ENGINE = ("backend", "_backend", "_backend_was_auto", "disable_fallback")
_SOUNDS_LIKE_ONE = re.compile(
    r"schema|gramm[ae]r|regex|guided|constrain|structur|[eg]bnf|lark|json|choice|allowed_?token"
    r"|respon\w{,4}(format|mime)",
    re.IGNORECASE,
)

KEYS = frozenset(
    {*_KINDS, "structured_outputs", "guided_decoding", "response_format", "output_format", "output_config"}
    | {"text", "format", "tool_choice", "function_call", "guided_decoding_backend", "json_schema_allow_empty"}
    | {"tools", "functions", "parallel_tool_calls"}
)


class _Asked(NamedTuple):
    """A constraint, or an option of one, as the settings give it."""

    place: str
    kind: str
    source: Any


_MAKERS: dict[str, Callable[..., Constraint]] = {
    "json_schema": JsonSchema,
    "json_object": JsonSchema,
    "regex": Regex,
    "choice": Choice,
    "grammar": Grammar,
    "gbnf": partial(Grammar, syntax="gbnf"),
    "structural_tag": structural_tag,
}


def read_constraint(data: Mapping[str, Any], format: str, limits: Limits) -> Constraint | None:
    """The one constraint, apart from tools, that settings in this format ask for. They hold no nulls."""
    found = list(_asked(data, format))
    options = {asked.kind: asked for asked in found if asked.kind in _OPTIONS}
    wanted = [asked for asked in found if asked.kind not in _OPTIONS]
    if any(asked.kind == "json_schema" for asked in wanted):  # it says which object, as llama.cpp reads it
        wanted = [asked for asked in wanted if asked.kind != "json_object"]
    if not wanted:
        return None
    first = wanted[0]
    for other in wanted:
        if other[1:] != first[1:]:
            places = ", ".join(sorted((first.place, other.place)))
            raise ConfigError("The settings hold two constraints.", place=places, remedy="Keep one of them.")
    keywords = _schema_options(options) if first.kind.startswith("json") else {}
    try:
        return _MAKERS[first.kind](first.source, limits=limits, **keywords)
    except SamplerError as error:
        raise error.within(first.place) from None


def refuse_hidden_constraint(key: str, value: Any, outside: str = "") -> None:
    """Refuse an unknown setting that may be a constraint, or that has one inside."""
    if is_set(value) and (_SOUNDS_LIKE_ONE.search(key) or (outside and key == "format")):
        raise ConfigError(
            "This looks like a constraint, in a form that we do not read.",
            place=outside + key[:100],
            remedy="Give it as response_format, structured_outputs or grammar, at the top of the settings. "
            "If it is no constraint, take it out.",
        )
    for inner in value if isinstance(value, Mapping) else ():
        refuse_hidden_constraint(str(inner), value[inner], f"{outside}{key[:100]}.")


def _asked(data: Mapping[str, Any], format: str) -> Iterator[_Asked]:
    for key, value in data.items():
        if key == "json_schema" and value == {}:
            if format != SILLYTAVERN.name or data.get("json_schema_allow_empty"):
                yield _Asked(key, "json_object", _ANY_OBJECT)
        elif key in _KINDS:
            yield from _of_kind(key, _KINDS[key], value)
        elif key in ("structured_outputs", "guided_decoding"):
            yield from _structured_outputs(key, _mapping(key, value))
        elif key in ("response_format", "output_format"):
            yield from _response_format(key, _mapping(key, value))
        elif key in ("text", "output_config") and isinstance(value, Mapping):
            refuse_hidden_constraint(key, {name: value[name] for name in value if name != "format"})
            yield from _response_format(f"{key}.format", _mapping(f"{key}.format", value.get("format") or {}))
        elif key == "format" and value in ("json", {}):
            yield _Asked(key, "json_object", _ANY_OBJECT)
        elif key == "format" and value is not False:
            yield from _of_kind(key, "json_schema", value)


def _of_kind(place: str, kind: str, value: Any) -> Iterator[_Asked]:
    start = value.lstrip()[:1] if isinstance(value, str) else None
    if start == "" and kind not in ("regex", "whitespace_pattern"):  # a field that was left blank
        return
    if kind == "gbnf" and start == "{":  # koboldcpp takes a schema's text here
        kind = "json_schema"
    if value is not False or kind == "json_schema":
        yield _Asked(place, kind, _ANY_OBJECT if kind == "json_object" else value)


def _mapping(place: str, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(
            f"{shown(value)} is not an object.", place=place, remedy="Write it as the server takes it."
        )
    return {key: inner for key, inner in value.items() if inner is not None}


def _structured_outputs(place: str, fields: Mapping[Any, Any]) -> Iterator[_Asked]:
    for key, value in fields.items():
        if key in _INNER_KINDS:
            yield from _of_kind(f"{place}.{key}", _INNER_KINDS[key], value)
        elif key not in _ABOUT_THE_ENGINE:
            raise unknown_name(key, _INNER_KINDS, "constraint or option", f"{place}.{key}")


def _response_format(place: str, fields: dict[Any, Any]) -> Iterator[_Asked]:
    """OpenAI's chat API has the schema in a wrapper. Its other API and llama.cpp have it beside `type`."""
    kind = fields.get("type", "text")
    if kind == "structural_tag":
        yield _Asked(place, kind, fields)
        return
    if kind not in ("text", "json_object", "json_schema"):
        remedy = "Its type should be text, json_object or json_schema."
        raise ConfigError(f"{shown(kind)} is not a type of response format.", place=place, remedy=remedy)
    inner = f"{place}.json_schema"
    wrapper, about = (
        _mapping(inner, fields.get("json_schema", {})),
        {"name", "description", "strict", "schema"},
    )
    stray = [
        key for key in fields if key != "type" and (kind == "text" or key not in {*about, "json_schema"})
    ]
    stray += [key for key in wrapper if key not in about]
    schemas = [
        _Asked(f"{at}.schema", "json_schema", holder["schema"])
        for at, holder in ((inner, wrapper), (place, fields))
        if holder.get("schema", {}) != {}
    ]
    remedy = 'Write {"type": "json_schema", "json_schema": {"name": ..., "schema": ...}}.'
    if stray and (kind == "text" or not schemas):
        cause = f"A server would not read {shown(stray[0])} here, and so would enforce no schema."
        raise ConfigError(cause, place=place, remedy=remedy)
    if kind == "json_schema" and "schema" not in wrapper | fields:
        raise ConfigError("The schema is missing.", place=place, remedy=remedy)
    if kind != "text":
        yield from schemas or [_Asked(place, "json_object", _ANY_OBJECT)]


def _schema_options(options: Mapping[str, _Asked]) -> dict[str, Any]:
    pattern = options.get("whitespace_pattern")
    if pattern is not None and pattern.source != "":
        raise ConfigError(
            "A pattern for JSON's whitespace cannot be imported.",
            place=pattern.place,
            remedy=f"{_TO_IMPORT_THE_REST} A JsonSchema has the option whitespace.",
        )
    keywords: dict[str, Any] = {"extra_keys": False} if "disable_additional_properties" in options else {}
    return keywords | ({"whitespace": "compact"} if pattern or "disable_any_whitespace" in options else {})
