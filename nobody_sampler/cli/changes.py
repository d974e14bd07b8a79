"""`--set NAME=VALUE`: change one step or setting of a sampler, as a preset's `adjust` and `add` would."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nobody_sampler.checks import nearest_name, with_numbers
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.documents import read_yaml
from nobody_sampler.config.preset_files import adjusted
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.sampling.options import ChainOptions
from nobody_sampler.steps import Step, Terminal
from nobody_sampler.steps.catalogue import KINDS, TERMINALS, built_step, step_from_data, step_kind

_OF_TEXTS = ("stop_strings", "ban_phrases")
_SWITCHES = ("stop_loops", "may_shorten")


def with_changes(config: SamplerConfig, changes: Iterable[str]) -> SamplerConfig:
    for change in changes:
        try:
            config = _changed(config, change)
        except SamplerError as error:
            raise type(error)(error.cause, place=f"--set {change}", remedy=error.remedy) from None
    return config


def _changed(config: SamplerConfig, change: str) -> SamplerConfig:
    path, equals, text = change.partition("=")
    name, _, parameter = path.strip().replace("-", "_").partition(".")
    is_setting = name in ChainOptions.model_fields
    if not text and (equals or parameter or (is_setting and name not in _SWITCHES)):
        raise ConfigError("The value is missing.", remedy=f"Write {path}=VALUE.")
    # As YAML, `User:` would be a mapping, and `no #1` would lose its end.
    is_literal = name in _OF_TEXTS and not parameter and not text.startswith(("[", "{", '"', "'"))
    value = text if text and is_literal else read_yaml(text or ("true" if is_setting else ""))
    written = {parameter: value} if parameter else value
    if is_setting:
        return config.replace(**with_numbers(ChainOptions, {name: _setting(config, name, written)}))
    if name == "terminal":
        return config.replace(terminal=step_from_data(written, "", TERMINALS))
    kind = _kind(name)
    if kind in map(type, (*config.steps, config.terminal)):
        return config.replace(**adjusted(dict(config), {name: written}))
    step = built_step(kind, written, "")
    return (
        config.replace(terminal=step) if isinstance(step, Terminal) else config.to_builder().add(step).build()
    )


def _setting(config: SamplerConfig, name: str, written: Any) -> Any:
    if name == "stop_loops":
        return dict(config.stop_loops or ()) | written if isinstance(written, dict) else written
    return [written] if name.startswith("stop_") and not isinstance(written, list) else written


def _kind(name: str) -> type[Step]:
    """The step of this name. A name that is no step's may be meant for a setting or for a parameter."""
    try:
        return step_kind(name, "")
    except SamplerError as error:
        meant = [f"{kind.name}.{name}" for kind in KINDS if name in (*kind.model_fields, *kind.aliases)]
        setting = nearest_name("stop_strings" if name == "stop" else name, ChainOptions.model_fields)
        if not meant and setting and setting[:4] == name[:4]:
            meant = [setting]
        if meant:
            error.remedy = f"Did you mean {' or '.join(map(repr, meant))}?"
        raise
