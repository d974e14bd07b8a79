"""Declaring a sampler: the builder, the config and its saved forms, presets and flat parameters."""

from nobody_sampler.config.config import SamplerBuilder, SamplerConfig, SamplerLike, as_config, build_sampler
from nobody_sampler.config.flat import LlamaCppParams, SamplingParams
from nobody_sampler.config.lint import Finding
from nobody_sampler.config.preset_files import bundled_presets
from nobody_sampler.config.presets import SamplerPresets

__all__ = [
    "Finding",
    "LlamaCppParams",
    "SamplerBuilder",
    "SamplerConfig",
    "SamplerLike",
    "SamplerPresets",
    "SamplingParams",
    "as_config",
    "build_sampler",
    "bundled_presets",
]
