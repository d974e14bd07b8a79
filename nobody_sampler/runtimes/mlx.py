"""Run a config inside mlx-lm's `generate` and `stream_generate`.

Their loop runs one step ahead of what it yields, and rewinds when a draft model is used. Following the
history copes with both.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nobody_sampler.config import SamplerLike, as_config
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.calls import mlx_call
from nobody_sampler.runtimes.following import Follower
from nobody_sampler.runtimes.room import token_limit
from nobody_sampler.runtimes.vocabularies import tokenizer_vocabulary
from nobody_sampler.sampling.answers import Answer, answer_at
from nobody_sampler.vocabulary.huggingface import id_list

__all__ = ["GenerateKwargs", "generate_kwargs"]


class GenerateKwargs(dict[str, Any]):
    """The keyword arguments for mlx-lm. They serve any number of calls."""

    def __init__(self, follower: Follower, arguments: dict[str, Any]) -> None:
        super().__init__(arguments)
        self._follower = follower

    def answer(self) -> Answer:
        """The answer of the call that just ended."""
        for rows in self._follower.latest():
            (line,) = rows.lines
            is_unused = rows.runs_ahead and line.last.token not in line.setup.end_ids
            return answer_at(line.setup, line.now if is_unused else line.last)
        raise ConfigError("Nothing has been generated yet.", place="answer()", remedy="Call generate first.")


def generate_kwargs(config: SamplerLike, tokenizer: Any) -> GenerateKwargs:
    """Arguments under which `mlx_lm.generate(model, tokenizer, prompt, **kwargs)` follows this config."""
    mx = require("mlx.core", "mlx")
    config = as_config(config)
    ends = sorted(id_list(getattr(tokenizer, "eos_token_ids", None)))
    follower = Follower(config, tokenizer_vocabulary(tokenizer, ends))

    def force_pick(tokens: Any, logits: Any) -> Any:
        row = np.array(logits[0].astype(mx.float32))  # NumPy has no bf16
        token = follower.pick_one(np.array(tokens), row, mlx_call())
        forced = mx.full(logits.shape, -np.inf, logits.dtype)
        forced[0, token] = 0
        return forced

    arguments: dict[str, Any] = {"logits_processors": [force_pick]}
    if (limit := token_limit(config)) is not None:
        arguments["max_tokens"] = limit
    return GenerateKwargs(follower, arguments)
