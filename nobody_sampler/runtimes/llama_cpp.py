"""Run a config inside llama-cpp-python's completion calls.

Its logits hook is a ctypes callback: an exception there is swallowed, and generation goes on unconstrained.
That is why these are wrappers and not a bare processor. Ours keeps the exception, ends the text, and the
wrapper raises it. `Chat.from_path("model.gguf")` has its own loop and needs none of this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerLike, as_config
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.following import Follower, Ids
from nobody_sampler.runtimes.vocabularies import llama_vocabulary

__all__ = ["create_chat_completion", "create_completion"]

# Any other argument would sample or constrain behind our back; `logit_bias` even drops our processor.
_PASSED_ON = ("echo", "model", "stream", "suffix", "tools")


def create_completion(config: SamplerLike, llm: Any, prompt: str | list[int], **options: Any) -> Any:
    """`llm.create_completion(prompt, **options)`, with this config picking every token.

    The result's `finish_reason` is ours: `"stop"`, `"closed"` or `"length"`.
    """
    return _Completion(config, llm, options).run(llm.create_completion, prompt)


def create_chat_completion(config: SamplerLike, llm: Any, messages: list[Any], **options: Any) -> Any:
    """`llm.create_chat_completion(messages, **options)`, as `create_completion`."""
    return _Completion(config, llm, options).run(llm.create_chat_completion, messages)


class _Completion:
    """One call. It stands in for the model's tokenizer meanwhile, which loses any token over 32 bytes."""

    def __init__(self, config: SamplerLike, llm: Any, options: dict[str, Any]) -> None:
        for name in options.keys() - _PASSED_ON:
            raise ConfigError(
                f"llama-cpp-python would apply {name} outside the config.",
                place=name,
                remedy=f"Say it in the config. These arguments are passed on: {', '.join(_PASSED_ON)}.",
            )
        if llm.draft_model is not None:
            raise ConfigError(
                "With a draft model, llama-cpp-python does not show which position it is sampling.",
                place="draft_model",
                remedy="Load the model without one.",
            )
        self._llm = llm
        self._options = options
        self._tokenizer = llm.tokenizer_
        self.tokenize = self._tokenizer.tokenize
        # A completion continues its prompt, so a first token's space is part of the text.
        self._follower = Follower(as_config(config), llama_vocabulary(llm, keep_leading_space=True))
        self._error: BaseException | None = None

    def run(self, create: Callable[..., Any], prompt: Any) -> Any:
        processors = require("llama_cpp", "llama-cpp").LogitsProcessorList([self._force_pick])
        result = self._guarded(
            lambda: create(
                prompt,
                logits_processor=processors,
                temperature=0,
                max_tokens=None,  # we end the text ourselves: its own count overruns inside a character
                stop=list(self._follower.config.stop_strings),
                **self._options,
            )
        )
        return self._chunks(result) if self._options.get("stream") else self._with_our_reason(result)

    def detokenize(self, tokens: Sequence[int], prev_tokens: Any = None, special: bool = False) -> bytes:
        vocabulary = self._follower.vocabulary
        table = vocabulary.tokens if special else vocabulary.texts
        return b"".join(table[token] for token in tokens)

    def _force_pick(self, history: Ids, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        token = self._follower.vocabulary.eos_ids[0]
        try:
            token = self._follower.pick_one(history, np.array(logits))  # it is a strided view
        except BaseException as error:  # Ctrl-C too
            self._error = error
        forced = np.full(len(logits), -np.inf, np.float32)
        forced[token] = 0
        return forced

    def _guarded(self, call: Callable[[], Any]) -> Any:
        self._llm.tokenizer_ = self
        try:
            result = call()
        finally:
            self._llm.tokenizer_ = self._tokenizer
        if self._error is not None:
            raise self._error
        return result

    def _chunks(self, chunks: Iterator[Any]) -> Iterator[Any]:
        while (chunk := self._guarded(lambda: next(chunks, None))) is not None:
            yield self._with_our_reason(chunk)

    def _with_our_reason(self, result: Any) -> Any:
        (choice,) = result["choices"]
        if choice["finish_reason"] is not None:
            (answer,) = self._follower.answers()
            # A chat format may stop at strings of its own, which cuts off only a constrained text.
            if self._follower.config.constraint is not None or self._follower.finished:
                choice["finish_reason"] = answer.finish_reason
        return result
