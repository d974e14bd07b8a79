"""Run constraints and presets in vLLM: `VLLM_PLUGINS=nobody_sampler vllm serve MODEL`.

A request carries its preset as text. `admission` reads it in vLLM's front end, where an error is a 400.
`sequences` runs it in the worker, where nothing may raise. `processor` and `plugin` join both to vLLM, and
are the only modules that import it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from nobody_sampler.config import SamplerLike, as_config
from nobody_sampler.runtimes.requests import PRESET_KEY
from nobody_sampler.runtimes.room import token_limit

if TYPE_CHECKING:
    from nobody_sampler.runtimes.vllm.processor import Sampler as Sampler

__all__ = ["request_fields", "sampling_params"]  # without `Sampler`, so that a client may import them all


def request_fields(config: SamplerLike) -> dict[str, Any]:
    """Keyword arguments under which the `openai` client's `create` follows this config. Needs no vLLM."""
    config = as_config(config)
    limit = token_limit(config)
    fields: dict[str, Any] = {"extra_body": {"vllm_xargs": {PRESET_KEY: config.to_json()}}}
    return fields if limit is None else fields | {"max_tokens": limit}


def sampling_params(config: SamplerLike, **fields: Any) -> Any:
    """vLLM's `SamplingParams` under which `LLM` follows this config. `fields` are its others, such as `n`."""
    config = as_config(config)
    extra_args = {**(fields.pop("extra_args", None) or {}), PRESET_KEY: config.to_json()}
    defaults = {"max_tokens": token_limit(config), "extra_args": extra_args}
    return importlib.import_module("vllm").SamplingParams(**defaults | fields)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "Sampler":
            return importlib.import_module(f"{__name__}.processor").Sampler
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
