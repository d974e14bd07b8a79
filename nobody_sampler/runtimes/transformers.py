"""Run a config inside Hugging Face's `model.generate`.

`generate_kwargs` lets our chain alone pick each token. `beam_search_kwargs` only masks and shifts, and leaves
the choice to the search. Both switch off what a checkpoint's `generation_config.json` would do to the logits
before we see them, except for its forced first token and its suppressed tokens, which some models need.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nobody_sampler.config import SamplerConfig, SamplerLike, as_config
from nobody_sampler.errors import ConfigError, TokenRejectedError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.following import (
    Answer,
    Follower,
    GenerationArguments,
    Ids,
    prompt_history,
    token_limit,
)
from nobody_sampler.runtimes.vocabularies import tokenizer_vocabulary
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.huggingface import id_list

__all__ = ["BeamSearchProcessor", "GenerateKwargs", "beam_search_kwargs", "generate_kwargs"]

# They are passed as keywords: inside a GenerationConfig, None would mean "inherit from the model".
_OFF_VALUES: dict[str, Any] = {
    "bad_words_ids": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "exponential_decay_length_penalty": None,
    "forced_eos_token_id": None,
    "guidance_scale": None,
    "min_length": 0,
    "min_new_tokens": None,
    "min_p": None,
    "no_repeat_ngram_size": 0,
    "penalty_alpha": None,
    "repetition_penalty": 1.0,
    "sequence_bias": None,
    "stop_strings": None,
    "temperature": 1.0,
    "top_h": None,
    "top_p": 1.0,
    "typical_p": 1.0,
}
_CONTEXT_IF_UNSTATED = 4096


class GenerateKwargs(GenerationArguments):
    """The keyword arguments for `model.generate`. They serve one call at a time, and any number in turn."""

    def answers(self, output: Any) -> list[Answer]:
        """The text and the finish reason of each row of what `generate` just returned."""
        return self._follower.answers(getattr(output, "sequences", output).cpu().numpy())


def generate_kwargs(config: SamplerLike, model: Any, tokenizer: Any) -> GenerateKwargs:
    """Arguments under which `model.generate(**inputs, **kwargs)` follows this config and nothing else.

    Each row of a batch has its own chain and its own random stream.
    """
    config = as_config(config)
    follower = Follower(config, model_vocabulary(model, tokenizer), _pad_ids(model, tokenizer))
    arguments = _shared_arguments(config, model, follower.vocabulary, _PickingProcessor(follower, model))
    # Sampling from one forced token changes nothing, and num_return_sequences is refused without it.
    return GenerateKwargs(follower, arguments | {"do_sample": True, "top_k": None, "num_beams": 1})


def beam_search_kwargs(
    config: SamplerLike, model: Any, tokenizer: Any, *, num_beams: int = 4
) -> dict[str, Any]:
    """Arguments for a beam search over what this config's constraint and shift steps leave."""
    config = as_config(config)
    processor = BeamSearchProcessor(config, model, tokenizer)
    arguments = _shared_arguments(config, model, model_vocabulary(model, tokenizer), processor)
    return arguments | {"do_sample": False, "num_beams": num_beams}


def model_vocabulary(model: Any, tokenizer: Any) -> Vocabulary:
    """The tokenizer's vocabulary, ending also on the model's end tokens."""
    return tokenizer_vocabulary(tokenizer, model.generation_config.eos_token_id)


def context_size(model: Any) -> int:
    """How many tokens the model's positions cover."""
    settings = model.config.get_text_config(decoder=True)
    return getattr(settings, "max_position_embeddings", None) or _CONTEXT_IF_UNSTATED


def _pad_ids(model: Any, tokenizer: Any) -> set[int]:
    return {*id_list(tokenizer.pad_token_id), *id_list(model.generation_config.pad_token_id)}


def _forces_first_token(model: Any) -> bool:
    """Does every output open with a fixed token, as BART's does? It counts as part of the prompt."""
    return model.config.is_encoder_decoder and model.generation_config.forced_bos_token_id is not None


def _shared_arguments(
    config: SamplerConfig, model: Any, vocabulary: Vocabulary, processor: Any
) -> dict[str, Any]:
    settings = model.generation_config
    arguments = {
        key: off for key, off in _OFF_VALUES.items() if getattr(settings, key, None) not in (None, off)
    }
    arguments["logits_processor"] = require("transformers", "transformers").LogitsProcessorList([processor])
    ends = list(dict.fromkeys([*id_list(settings.eos_token_id), *vocabulary.eos_ids, *config.stop_token_ids]))
    if ends != id_list(settings.eos_token_id):
        arguments["eos_token_id"] = ends
    if (limit := token_limit(config)) is not None:
        arguments["max_new_tokens"] = limit + _forces_first_token(model)
        if settings.max_length is not None:
            arguments["max_length"] = None
    elif config.constraint is not None and settings.max_new_tokens is None:
        arguments["max_length"] = context_size(model)  # the default of 20 new tokens would cut it off
    return arguments


class _PickingProcessor:
    """Runs the whole chain and forces its pick."""

    def __init__(self, follower: Follower, model: Any) -> None:
        self._follower = follower
        self._forces_first_token = _forces_first_token(model)
        self._width: int | None = None

    def reset(self) -> None:
        """Take the next call as the start of a new reply."""
        self._follower.reset()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self._forces_first_token and input_ids.shape[1] == 1:
            return scores
        self._width = self._width or scores.shape[1]
        if scores.shape[1] != self._width:
            raise ConfigError(
                f"The logits were {self._width:,} wide and are now {scores.shape[1]:,} wide.",
                place="assistant_model",
                remedy="Use an assistant that shares the model's tokenizer.",
            )
        picks = self._follower.pick(input_ids.cpu().numpy(), _as_array(scores))
        forced = scores.new_full(scores.shape, -np.inf)
        forced[range(len(picks)), picks] = 0
        return forced


class BeamSearchProcessor:
    """A logits processor that applies a config's constraint and shift steps, and picks nothing.

    Beam search reorders, copies and drops rows without notice, so each row's chain is forked from the one
    that stood for the same tokens, less the last, in the call before. Its scores are log-probabilities.
    """

    def __init__(self, config: SamplerLike, model: Any, tokenizer: Any) -> None:
        self._vocabulary = model_vocabulary(model, tokenizer)
        self._config = as_config(config)
        self._config.compile(self._vocabulary)  # a bad config fails here, before the model runs
        self._pad_ids = _pad_ids(model, tokenizer)
        self._forces_first_token = _forces_first_token(model)
        self._chains: dict[bytes, SamplerChain | None] = {}  # None: a beam that was kept only to fill a row

    def reset(self) -> None:
        """Take the next call as the start of a new search."""
        self._chains = {}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self._forces_first_token and input_ids.shape[1] == 1:
            return scores
        histories = input_ids.cpu().numpy()
        if any(history[:-1].tobytes() not in self._chains for history in histories):
            self.reset()
        distinct = {history.tobytes(): history for history in histories}
        self._chains = {key: self._chain_at(history) for key, history in distinct.items()}

        # Only the tokens that a search can take from one row are held to the budget; the rest are dropped.
        has_budget = self._config.constraint is not None and self._config.max_tokens is not None
        best = (1 + len(self._vocabulary.eos_ids)) * len(histories) if has_budget else None
        shifted = np.full(scores.shape, -np.inf, np.float32)
        for row, history, logits in zip(shifted, histories, _as_array(scores), strict=True):
            chain = self._chains[history.tobytes()]
            if chain is None or chain.finish_reason is not None:
                ends = list(self._vocabulary.eos_ids)
                row[ends] = logits[ends]
            else:
                row[:] = chain.apply(logits, best=best)
        return scores.new_tensor(shifted)

    def _chain_at(self, history: Ids) -> SamplerChain | None:
        if not self._chains:
            chain = self._config.compile(self._vocabulary)
            chain.reset(prompt_history(history, self._vocabulary, self._pad_ids))
            return chain
        parent = self._chains[history[:-1].tobytes()]
        if parent is None or parent.finish_reason is not None:
            return parent
        chain = parent.fork()
        try:
            chain.accept(int(history[-1]))
        except TokenRejectedError:  # fewer tokens were allowed than there are beams; its score is -inf
            return None
        return chain


def _as_array(scores: Any) -> Any:
    return scores.detach().float().cpu().numpy()
