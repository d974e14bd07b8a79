"""A constraint from a preset's data, or from a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nobody_sampler.config.documents import located
from nobody_sampler.constraints import (
    AnyOf,
    Choice,
    Concat,
    Constraint,
    FreeText,
    Grammar,
    JsonSchema,
    Named,
    Regex,
    Repeat,
    Token,
    ToolCalls,
    compiling,
    structural_tag,
)
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.steps.model import shown, unknown_name

_SCHEMA_OPTIONS = ("key_order", "whitespace", "extra_keys", "max_digits", "dialect", "after")
OPTIONS = {
    "json_schema": _SCHEMA_OPTIONS,
    "regex": ("after",),
    "grammar": ("syntax", "start", "after"),
    "choice": ("after",),
    "builtin": ("after",),
    "file": (*_SCHEMA_OPTIONS, "start"),
    "concat": ("after",),
    "any_of": ("after",),
    "repeat": ("min", "max", "separator", "after"),
    "free_text": ("after",),
    "named": ("part", "after"),
    "token": ("after",),
    "structural_tag": ("after",),
    "tool_calls": ("format", "choice", "parallel", "answer"),
}
_MAKERS: dict[str, Callable[..., Constraint]] = {
    "json_schema": JsonSchema,
    "regex": Regex,
    "grammar": Grammar,
    "choice": Choice,
    "builtin": Grammar.builtin,
    "concat": lambda parts, **options: Concat(*parts, **options),
    "any_of": lambda parts, **options: AnyOf(*parts, **options),
    "repeat": Repeat,
    "free_text": lambda excluding, **options: FreeText(() if excluding is None else excluding, **options),
    "named": Named,
    "token": Token,
    "structural_tag": structural_tag,
    "tool_calls": ToolCalls,
}
_EVERY_KEY = dict.fromkeys([*OPTIONS, *(option for options in OPTIONS.values() for option in options)])
_FILE_KINDS = {".json": "json_schema", ".lark": "grammar", ".gbnf": "grammar"}


def _check_options(kind: str, options: Mapping[str, Any], prefix: str) -> None:
    for key in options:
        if key not in OPTIONS[kind]:
            raise unknown_name(key, OPTIONS[kind], f"option of {kind}", f"{prefix}{key}")


def constraint_from_file(
    path: Path, kind: str | None = None, *, limits: Limits = DEFAULT_LIMITS, **options: Any
) -> Constraint:
    """A JSON schema or a grammar, with its keyword `options`. Without a `kind`, the file's name tells."""
    suffix = path.suffix.lower()
    if (kind := kind or _FILE_KINDS.get(suffix)) is None:
        raise ConfigError(
            "The file's name does not say what kind of constraint it holds.",
            place=str(path),
            remedy="End it in .json for a JSON schema, or in .lark or .gbnf for a grammar.",
        )
    _check_options(kind, options, "")
    syntax = {"syntax": suffix[1:]} if kind == _FILE_KINDS.get(suffix) == "grammar" else {}
    text = read_text(path, limits)
    try:
        return _MAKERS[kind](text, limits=limits, **syntax | options)
    except SamplerError as error:
        found = located(error, text, limits) if error.place.startswith("#/") else error
        raise found.within(file=str(path)) from None


def constraint_from_data(data: object, folder: Path | None, limits: Limits) -> Constraint:
    """A preset's `constraint`. `file:` is relative to `folder`, and is refused without one."""
    with compiling(limits, "constraint"):
        return _constraint(data, "constraint", folder, limits)


def _constraint(data: object, outer: str, folder: Path | None, limits: Limits) -> Constraint:
    remedy = f"Give exactly one of {', '.join(OPTIONS)}, with its options beside it."
    if not isinstance(data, Mapping):
        raise ConfigError(f"{shown(data)} is not a constraint.", place=outer, remedy=remedy)
    for key in data:
        if key not in _EVERY_KEY:
            raise unknown_name(key, _EVERY_KEY, "constraint or option", f"{outer}.{key}")
    kinds = [key for key in data if key in OPTIONS and not (key == "choice" and "tool_calls" in data)]
    if len(kinds) != 1:
        cause = f"This names {' and '.join(kinds) or 'no constraint'}."
        raise ConfigError(cause, place=".".join([outer, *kinds[1:2]]), remedy=remedy)
    (kind,) = kinds
    place = f"{outer}.{kind}"
    _check_options(kind, {key: value for key, value in data.items() if key != kind}, f"{outer}.")
    if kind == "named" and "part" not in data:
        raise ConfigError(
            "This name has no part.", place=place, remedy="Give the constraint beside it, as part."
        )
    if kind == "tool_calls" and "format" not in data:
        remedy = "Give it beside them, as in format: hermes."
        raise ConfigError("These tools have no format.", place=place, remedy=remedy)
    options = {key: _with_parts(key, value, f"{outer}.{key}", folder, limits) for key, value in data.items()}
    source = options.pop(kind)
    path = file_beside(source, folder, place) if kind == "file" else None
    try:
        if path is not None:
            return constraint_from_file(path, limits=limits, **options)
        return _MAKERS[kind](source, limits=limits, **options)
    except SamplerError as error:
        if kind == "tool_calls" and error.place.startswith("tools"):
            error.place = kind + error.place.removeprefix("tools")
        if re.split(r"[.\[]", error.place)[0] in data:  # it already names one of these keys
            error.place = f"{outer}.{error.place}"
            raise
        raise error.within(place) from None


def _with_parts(key: str, value: Any, place: str, folder: Path | None, limits: Limits) -> Any:
    """The value of a key, with the constraints in it built."""
    if key in ("concat", "any_of"):
        if not isinstance(value, list | tuple):
            raise ConfigError(f"{shown(value)} is not a list of parts.", place=place, remedy="Put it in [ ].")
        return [
            _with_parts("part", part, f"{place}[{index}]", folder, limits) for index, part in enumerate(value)
        ]
    if key == "answer" and value is not None:
        return _constraint(value, place, folder, limits)
    if key not in ("repeat", "separator", "part") or isinstance(value, str):
        return value
    if not isinstance(value, Mapping):
        remedy = "Put a text in quotes, or give a constraint, as in {regex: '[0-9]+'}."
        raise ConfigError(f"{shown(value)} cannot be a part.", place=place, remedy=remedy)
    return _constraint(value, place, folder, limits)


def file_beside(name: object, folder: Path | None, place: str) -> Path:
    """The file that a preset in `folder` names."""
    if folder is None:
        raise ConfigError(
            f"{shown(name)} would have to be read from a file, and only SamplerConfig.load reads files.",
            place=place,
            remedy="Write its content in place, or save the preset and load it.",
        )
    if not isinstance(name, str):
        raise ConfigError(f"{shown(name)} is not a path.", place=place, remedy="Give the file's name.")
    return folder / name
