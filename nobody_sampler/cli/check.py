"""`check`: errors and warnings for presets, schemas and grammars, and where a text stops matching."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from nobody_sampler.cli.options import chosen_constraint, load_preset
from nobody_sampler.cli.output import harmless, report, result
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.constraints import constraint_from_file
from nobody_sampler.config.documents import located, read_json
from nobody_sampler.config.preset_files import KEYS
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema
from nobody_sampler.errors import ConfigError, ConstraintError, SamplerError
from nobody_sampler.files import bundled_files, read_text

_PRESET_KEYS = set(KEYS) - {"description"}  # schemas have that too
_SCHEMA_KEYS = {"$schema", "$ref", "type", "properties", "items", "enum", "const", "allOf", "anyOf", "oneOf"}
_NOUNS = {"json_schema": "JSON schema"}


def check(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Files, or names of bundled ones.")
    ] = None,
    regex: Annotated[str | None, typer.Option(metavar="PATTERN", help="Check this pattern.")] = None,
    json_schema: Annotated[
        str | None, typer.Option(metavar="FILE|JSON|MODULE:CLASS", help="Check this schema.")
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="T", help="Show where this text stops matching.")
    ] = None,
) -> None:
    """Find faults in presets, schemas, patterns and grammars."""
    sources = [(file, partial(_load, file)) for file in files or ()]
    if regex is not None:
        sources.append(("--regex", partial(_given, None, regex)))
    if json_schema is not None:
        sources.append(("--json-schema", partial(_given, json_schema, None)))
    if not sources:
        raise typer.BadParameter("Give a FILE, --regex or --json-schema.")
    passed = True
    for file, load in sources:
        try:
            passed &= _check(file, *load(), text)
        except SamplerError as error:
            report(error if file in error.place else error.within(file=file))
            passed = False
    if not passed:
        raise typer.Exit(1)


def _check(
    file: str, loaded: SamplerConfig | Constraint, warnings: list[SamplerError], text: str | None
) -> bool:
    constraint = loaded.constraint if isinstance(loaded, SamplerConfig) else loaded
    if text is not None and constraint is None:
        raise ConfigError(
            "The preset has no constraint to match.", place="--text", remedy="Leave --text out."
        )
    if isinstance(loaded, SamplerConfig):
        source = read_text(Path(file)) if Path(file).is_file() else ""
        for finding in loaded.lint():
            cause = f"{finding.message} [{finding.code}]"
            warnings.append(located(ConfigError(cause, place=finding.place, remedy=finding.remedy), source))
    if constraint is not None:
        inner = "" if constraint is loaded else "constraint"
        warnings += [warning.within(inner) for warning in constraint.warnings()]
    for warning in warnings:
        _say(f"warning: {warning.within(file=file)}")
    noun = "preset" if isinstance(loaded, SamplerConfig) else _NOUNS.get(loaded.kind, loaded.kind)
    count = f", {len(warnings)} warning{'s' * (len(warnings) > 1)}" if warnings else ""
    _say(f"{file}: ok ({noun}{count})")
    return text is None or constraint is None or _matches(file, constraint, text)


def _given(
    json_schema: str | None, regex: str | None
) -> tuple[SamplerConfig | Constraint, list[SamplerError]]:
    constraint = chosen_constraint(json_schema, regex, None)
    assert constraint is not None
    return constraint, []


def _load(file: str) -> tuple[SamplerConfig | Constraint, list[SamplerError]]:
    path = Path(file)
    suffix = path.suffix.lower()
    if suffix in (".lark", ".gbnf"):
        return constraint_from_file(path), []
    if suffix == ".json":
        data = read_json(read_text(path))
        keys = set(data) if isinstance(data, dict) else set()
        if keys & _SCHEMA_KEYS or not keys & _PRESET_KEYS:
            doubt = ConstraintError(
                "This was read as a JSON schema, but has none of the usual keywords, such as type.",
                remedy="If these are another program's settings, use the convert command.",
            )
            return constraint_from_file(path), [doubt] if keys and not keys & _SCHEMA_KEYS else []
    if file in bundled_files("grammars").keys() - bundled_files("presets").keys():
        return Grammar.builtin(file), []
    return load_preset(file), []


def _matches(file: str, constraint: Constraint, text: str) -> bool:
    mismatch = constraint.mismatch(text)
    if mismatch is None:
        _say(f"{file}: the text matches")
        return True
    expected = [*mismatch.expected, *(["the end of the text"] if mismatch.can_end else [])]
    cause = "The text ends too soon." if mismatch.offset >= len(text) else "The text stops matching here."
    if _is_key_order(constraint, text, mismatch.offset):
        cause += ' Its keys are not in the order that a model must write. key_order="any" allows every order.'
    remedy = f"Expected: {', '.join(expected)}"
    shown = ConstraintError(cause, remedy=remedy).pointing_at(text, mismatch.offset)
    _say(f"{file}: the text does not match, at {shown}")
    return False


def _is_key_order(constraint: Constraint, text: str, offset: int) -> bool:
    """True if the text, which stops matching at `offset`, goes further when keys may come in any order."""
    if not isinstance(constraint, JsonSchema):
        return False
    options: dict[str, Any] = constraint.to_dict() | {"key_order": "any"}
    with suppress(SamplerError):  # every order of many keys can be past the limits
        mismatch = JsonSchema(options.pop(constraint.kind), **options).mismatch(text)
        return mismatch is None or ":" in text[offset : mismatch.offset]  # by a whole key
    return False


def _say(text: str) -> None:
    result(harmless(text))
