"""A constraint from a preset's data, or from a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nobody_sampler.config.documents import located
from nobody_sampler.constraints import Choice, Constraint, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.steps.model import shown, unknown_name

_SCHEMA_OPTIONS = ("key_order", "whitespace", "extra_keys", "max_digits", "after")
OPTIONS = {
    "json_schema": _SCHEMA_OPTIONS,
    "regex": ("after",),
    "grammar": ("syntax", "start", "after"),
    "choice": ("after",),
    "builtin": ("after",),
    "file": (*_SCHEMA_OPTIONS, "start"),
}
_MAKERS: dict[str, Callable[..., Constraint]] = {
    "json_schema": JsonSchema,
    "regex": Regex,
    "grammar": Grammar,
    "choice": Choice,
    "builtin": Grammar.builtin,
}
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
    remedy = f"Give exactly one of {', '.join(OPTIONS)}, with its options beside it."
    if not isinstance(data, Mapping):
        raise ConfigError(f"{shown(data)} is not a constraint.", place="constraint", remedy=remedy)
    every_key = dict.fromkeys([*OPTIONS, *(option for options in OPTIONS.values() for option in options)])
    for key in data:
        if key not in every_key:
            raise unknown_name(key, every_key, "constraint or option", f"constraint.{key}")
    kinds = [key for key in data if key in OPTIONS]
    if len(kinds) != 1:
        cause = f"This names {' and '.join(kinds) or 'no constraint'}."
        raise ConfigError(cause, place=".".join(["constraint", *kinds[1:2]]), remedy=remedy)
    (kind,) = kinds
    source, place = data[kind], f"constraint.{kind}"
    options = {key: value for key, value in data.items() if key != kind}
    _check_options(kind, options, "constraint.")
    path = file_beside(source, folder, place) if kind == "file" else None
    try:
        if path is not None:
            return constraint_from_file(path, limits=limits, **options)
        return _MAKERS[kind](source, limits=limits, **options)
    except SamplerError as error:
        if error.place.partition("[")[0] in data:  # it already names one of these keys
            error.place = f"constraint.{error.place}"
            raise
        raise error.within(place) from None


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
