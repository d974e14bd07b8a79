"""From a preset's text, data or file to the fields of a config, through `extends`, `adjust` and `add`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nobody_sampler.checks import shown, unknown_name, unquoted, with_numbers
from nobody_sampler.config.constraints import constraint_from_data, file_beside
from nobody_sampler.config.documents import located, read_json, read_yaml
from nobody_sampler.config.lengths import check_breakers, check_length
from nobody_sampler.config.usual_order import with_step
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.files import bundled_files, read_text
from nobody_sampler.limits import Limits
from nobody_sampler.sampling.options import ChainOptions, ForAnyModel
from nobody_sampler.steps import Step, Terminal
from nobody_sampler.steps.catalogue import (
    SHIFT_STEPS,
    TERMINALS,
    as_step,
    built_step,
    kind_of,
    step_from_data,
    step_kind,
)

FORMAT_VERSION = 1
KEYS = (
    "version",
    "description",
    "extends",
    "adjust",
    "add",
    "steps",
    "terminal",
    *ChainOptions.model_fields,
    "constraint",
)

_MOST_ANCESTORS = 32

Fields = dict[str, Any]


def bundled_presets() -> dict[str, str]:
    """The name and the description of each preset that ships with the package."""
    return {
        name: read_yaml(read_text(path))["description"] for name, path in bundled_files("presets").items()
    }


def _is_name(source: str) -> bool:
    return source.replace("-", "_").isidentifier()


@dataclass(frozen=True)
class PresetReader:
    """Reads one preset.

    Attributes:
        check: raises if the fields do not make a config.
        files: the file that is being read, after those that extend it. Without one, no file is opened
            other than the bundled presets.
    """

    check: Callable[..., object]
    limits: Limits
    files: tuple[Path, ...] = ()

    def load(self, source: str | os.PathLike[str]) -> Fields:
        """A bundled preset by name, or a file."""
        bundled = bundled_files("presets")
        if not isinstance(source, str | os.PathLike):
            remedy = "Give a config, a builder, a bundled preset's name or a path."
            raise ConfigError(f"{shown(source)} is not a sampler.", place="sampler", remedy=remedy)
        if isinstance(source, str) and source in bundled:
            return self._from_file(bundled[source])
        if isinstance(source, str) and _is_name(source) and not os.path.isfile(source):
            raise unknown_name(source, bundled, "bundled preset or file", "preset")
        return self._from_file(Path(os.path.expanduser(source)))

    def _from_file(self, path: Path) -> Fields:
        text = read_text(path, self.limits)
        if any(path.samefile(earlier) for earlier in self.files):
            raise ConfigError(f"{path.name} extends itself.", remedy="Break the circle.")
        if len(self.files) > _MOST_ANCESTORS:
            raise ConfigError(f"Over {_MOST_ANCESTORS} presets extend one another.", remedy="Merge some.")
        read = read_json if path.suffix.lower() == ".json" else read_yaml
        try:
            return replace(self, files=(*self.files, path)).from_text(text, read)
        except SamplerError as error:
            raise error.within(file=str(path)) from None

    def from_text(self, text: str, read: Callable[[str, Limits], Any]) -> Fields:
        """A preset in the syntax that `read` reads."""
        data = read(text, self.limits)
        try:
            return self.from_data(data)
        except SamplerError as error:
            if error.file is not None:  # it is about another file
                raise
            if error.line is not None:  # it counts lines within a pattern or grammar: keep that as the cause
                error = _as_inner(error)
            raise located(error, text, self.limits) from None

    def from_data(self, data: object) -> Fields:
        """A preset as plain data that is within the limits."""
        if not isinstance(data, Mapping):
            other = "A grammar's file ends in .lark or .gbnf." if self.files else "To read a file, use load."
            raise ConfigError(
                "The preset is empty." if data is None else f"{shown(data)} is not a preset.",
                place="preset",
                remedy=f"Give a mapping with keys such as steps and terminal. {other}",
            )
        _check_heading(data)
        fields = self._inherited(data["extends"]) if data.get("extends") is not None else {}
        if "steps" in data:
            fields["steps"] = _steps(data["steps"], "steps")
        if "terminal" in data:
            fields["terminal"] = _terminal(data["terminal"])
        if data.get("adjust") is not None:
            fields |= adjusted(fields, data["adjust"])
        for index, step in enumerate(_steps(data.get("add"), "add")):
            fields["steps"] = with_step(fields.get("steps", ()), _shift_step(step, index), f"add[{index}]")
        check_length(fields.get("steps"), "steps", "add")
        check_breakers(fields.get("steps", ()), "steps")
        for key in ("stop_token_ids", "stop_strings"):
            check_length(data.get(key), key, key)
        fields |= with_numbers(
            ChainOptions, {key: data[key] for key in ChainOptions.model_fields if key in data}
        )
        if "constraint" in data:
            written = data["constraint"]
            if isinstance(written, Mapping) and "max_digits" in written:
                written = {**written, "max_digits": unquoted(written["max_digits"])}
            fields["constraint"] = (
                None if written is None else constraint_from_data(written, self._folder, self.limits)
            )
        self.check(**fields)
        if (limit := fields.get("max_reasoning_tokens")) is not None:
            fields["max_reasoning_tokens"] = ForAnyModel(limit)
        return fields

    @property
    def _folder(self) -> Path | None:
        return self.files[-1].parent if self.files else None

    def _inherited(self, parent: object) -> Fields:
        bundled = bundled_files("presets")
        if isinstance(parent, str) and parent in bundled:
            path = bundled[parent]
        elif isinstance(parent, str) and _is_name(parent):
            raise unknown_name(parent, bundled, "bundled preset", "extends")
        else:
            path = file_beside(parent, self._folder, "extends")
        try:
            return self._from_file(path)
        except SamplerError as error:
            raise (error if error.file else error.within("extends")) from None


def _as_inner(error: SamplerError) -> SamplerError:
    """An error that points into a value of the preset, remade so that it can also point at that value."""
    inner = error.within()
    inner.place = inner.remedy = ""
    return type(error)(f"In its text, at {inner}", place=error.place, remedy=error.remedy)


def _check_heading(data: Mapping[Any, Any]) -> None:
    version = unquoted(data.get("version", FORMAT_VERSION))
    if type(version) not in (int, float) or version != FORMAT_VERSION:
        raise ConfigError(
            f"This release reads presets of version {FORMAT_VERSION}, not {shown(version)}.",
            place="version",
            remedy=f"Upgrade nobody-sampler, or write version: {FORMAT_VERSION}.",
        )
    for key in data:
        if key not in KEYS:
            error = unknown_name(key, KEYS, "key", str(key))
            try:
                error.remedy = (
                    f"{step_kind(key, '').name} is a step: list it under steps or add, or as the terminal."
                )
            except ConfigError:
                raise error from None
            raise error
    if not isinstance(data.get("description"), str | None):
        raise ConfigError("The description is not text.", place="description", remedy="Put it in quotes.")
    if data.get("adjust") is not None and ("steps" in data or data.get("extends") is None):
        raise ConfigError(
            "adjust changes inherited steps, and this preset inherits none.",
            place="adjust",
            remedy="Use it with extends and without steps, or write the values in steps.",
        )


def _steps(written: object, key: str) -> tuple[Step, ...]:
    if not isinstance(written, list | tuple | None):
        remedy = "Start each step with a dash, as in '- top_k: 40'."
        raise ConfigError(f"{shown(written)} is not a list of steps.", place=key, remedy=remedy)
    check_length(written, "steps", key)
    return tuple(
        step_from_data(step, f"{key}[{index}]", SHIFT_STEPS) for index, step in enumerate(written or ())
    )


def _shift_step(step: Step, index: int) -> Step:
    if isinstance(step, Terminal):
        remedy = f"Write it outside the list: 'terminal: {step.name}'."
        raise ConfigError(
            f"{step.name} is a terminal, not a shift step.", place=f"add[{index}]", remedy=remedy
        )
    return step


def _terminal(written: object) -> Any:
    if isinstance(written, list | Mapping) and len(written) > 1:
        cause = f"A sampler has one terminal, and {shown(written)} is more than one."
        raise ConfigError(
            cause, place="terminal", remedy="Keep one, as in 'terminal: {mirostat_v2: {tau: 4}}'."
        )
    return step_from_data("dist" if written is None else written, "terminal", TERMINALS)


def adjusted(fields: Fields, changes: object) -> Fields:
    """The steps and the terminal of `fields`, each with the parameters that `changes` has under its name."""
    if not isinstance(changes, Mapping):
        remedy = "Give steps' names with their new values, as in 'adjust: {temperature: 0.3}'."
        raise ConfigError(f"{shown(changes)} is not a mapping.", place="adjust", remedy=remedy)
    steps = [*fields.get("steps", ()), fields.get("terminal") or _terminal(None)]
    for name, written in changes.items():
        place = f"adjust.{name}"
        kinds = [kind for step in steps if (kind := kind_of(step))]
        kind = step_kind(name, place, kinds)
        if kind not in kinds:
            raise ConfigError(
                f"There is no {kind.name} to adjust.",
                place=place,
                remedy=f"The inherited steps are {', '.join(kind.name for kind in kinds)}. To add one at its "
                "usual place, list it under add.",
            )
        steps = [
            built_step(kind, written, place, as_step(step)) if kind_of(step) is kind else step
            for step in steps
        ]
    return {"steps": tuple(steps[:-1]), "terminal": steps[-1]}
