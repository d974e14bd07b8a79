"""How a config's `max_tokens` and a runtime's own limit go together."""

from __future__ import annotations

import inspect
import warnings

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import BudgetWarning, ConfigError
from nobody_sampler.vocabulary import Vocabulary


def token_limit(config: SamplerConfig) -> int | None:
    """How many tokens a runtime must let through: a constrained text is followed by its end token."""
    return None if config.max_tokens is None else config.max_tokens + (config.constraint is not None)


def within(config: SamplerConfig, vocabulary: Vocabulary, room: int | None) -> SamplerConfig:
    """The config for a call that lets only `room` tokens through, which then act as `max_tokens`."""
    limit = token_limit(config)
    if room is None or room < 1 or (limit is not None and limit <= room):
        return config
    if config.constraint is None or not config.shortens:
        return config.replace(max_tokens=room)
    try:
        bounded = config.replace(max_tokens=room - 1)  # the end token counts
        bounded.compile(vocabulary)
    except ConfigError as error:
        warn(f"The runtime allows only {room:,} token(s) here, so the text will be cut off. {error.cause}")
        return config.replace(max_tokens=room, may_shorten=False, reserve_tokens=None)
    return bounded


def warn(message: str, category: type[Warning] = BudgetWarning) -> None:
    """Warn at the caller's line: the nearest that is neither ours nor a runtime's."""
    frame, level = inspect.currentframe(), 1
    inside = ("nobody_sampler", "transformers", "torch", "llama_cpp", "mlx_lm")
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in inside:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
