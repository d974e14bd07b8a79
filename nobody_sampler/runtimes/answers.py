"""What a runtime generated, and keeping a constrained text finished within the runtime's own limit."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import BudgetWarning, ConfigError
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary


class _Pair(NamedTuple):
    text: str
    finish_reason: str


class Answer(_Pair):
    """What a runtime generated for one prompt. It unpacks, compares and prints as its first two attributes.

    Attributes:
        text: exactly the text that the constraint saw, without the end token or the stop string.
        finish_reason: `"stop"`, `"closed"` (valid, but steered to fit `max_tokens`) or `"length"` (cut off).
        altered: the JSON Pointers of the values that are not wholly the model's own.
    """

    altered: list[str]

    def __new__(cls, text: str, finish_reason: str, altered: Iterable[str] = ()) -> Self:
        answer = super().__new__(cls, text, finish_reason)
        answer.altered = list(altered)
        return answer

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> Self:  # type: ignore[override]
        return cls(*iterable)

    def _replace(self, **fields: Any) -> Self:
        return type(self)(**{**self._asdict(), "altered": self.altered, **fields})


def answer_of(chain: SamplerChain, config: SamplerConfig) -> Answer:
    """The answer of a chain that the runtime has stopped running."""
    reason = chain.finish_reason or "length"
    if reason == "length" and config.constraint is not None:
        warn("The runtime stopped before the constrained text was finished, so it may not be valid.")
    return Answer(chain.text, reason, chain.altered)


def describe_altered(paths: Iterable[str]) -> str:
    """A sentence that names them."""
    names = ", ".join(path or "the answer as a whole" for path in paths)
    return f"The token budget or stop_loops cut short, wrote or left out: {names}."


def token_limit(config: SamplerConfig) -> int | None:
    """How many tokens a runtime must let through: a constrained text is followed by its end token."""
    return None if config.max_tokens is None else config.max_tokens + (config.constraint is not None)


def within(config: SamplerConfig, vocabulary: Vocabulary, room: int | None) -> SamplerConfig:
    """The config for a call that lets only `room` tokens through, which are then a budget like any other."""
    limit = token_limit(config)
    if room is None or (limit is not None and limit <= room):
        return config
    try:
        bounded = config.replace(max_tokens=room - (config.constraint is not None))
        bounded.compile(vocabulary)
    except ConfigError as error:
        warn(f"The runtime allows only {room:,} token(s) here, so the text may be cut off. {error.cause}")
        return config
    return bounded


def warn(message: str, category: type[Warning] = BudgetWarning) -> None:
    """Warn at the caller's line: the nearest that is neither ours nor a runtime's."""
    frame, level = inspect.currentframe(), 1
    inside = ("nobody_sampler", "transformers", "torch", "llama_cpp", "mlx_lm")
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in inside:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
