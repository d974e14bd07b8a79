"""A constraint from a preset's data, or from a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any

from nobody_sampler.checks import shown, unknown_name
from nobody_sampler.config.documents import located
from nobody_sampler.constraints import Constraint, Grammar, compiling
from nobody_sampler.constraints.base import KINDS
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

_MAKERS: dict[str, Callable[..., Constraint]] = KINDS | {"builtin": Grammar.builtin}


def _options_of(kind: str) -> tuple[str, ...]:
    """The keys that may stand beside `kind`: its constructor's arguments after the first."""
    if kind == "file":
        return *_options_of("json_schema"), "start"
    return tuple(name for name in list(signature(_MAKERS[kind]).parameters)[1:] if name != "limits")


_PLAIN = ("json_schema", "regex", "grammar", "choice", "builtin", "file")
_COMPOSED = ("concat", "any_of", "repeat", "free_text", "named", "token", "structural_tag", "tool_calls")
OPTIONS = {kind: _options_of(kind) for kind in (*_PLAIN, *_COMPOSED)}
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
        if kind == "free_text" and source is None:
            source = ()
        return _MAKERS[kind](*source if kind in ("concat", "any_of") else [source], limits=limits, **options)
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
