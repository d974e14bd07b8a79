"""Run a config inside Hugging Face's `model.generate`.

`generate_kwargs` lets our chain alone pick each token. `beam_search_kwargs` only masks and shifts, and leaves
the choice to the search. Both switch off what a checkpoint's `generation_config.json` would do to the logits
before we see them, except for its forced first token and its suppressed tokens, which some models need.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nobody_sampler.config import SamplerConfig, SamplerLike, as_config
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.beams import Beams
from nobody_sampler.runtimes.calls import Call, is_paged, own_loop, transformers_call
from nobody_sampler.runtimes.following import Follower
from nobody_sampler.runtimes.room import token_limit
from nobody_sampler.runtimes.vocabularies import tokenizer_vocabulary
from nobody_sampler.sampling.answers import Answer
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
# What architectures call the length of their context. Most have the first, or an alias for it.
_CONTEXT_NAMES = (
    *("max_position_embeddings", "max_seq_len", "max_target_positions", "max_decoder_position_embeddings"),
    *("n_positions", "seq_length", "max_sequence_length", "model_max_length"),
)
UNSTATED_CONTEXT = 4096


class GenerateKwargs(dict[str, Any]):
    """The keyword arguments for `model.generate`. They serve any number of calls, in threads too."""

    def __init__(self, source: Follower | Beams, arguments: dict[str, Any]) -> None:
        super().__init__(arguments)
        self._source = source

    def answers(self, output: Any) -> list[Answer]:
        """The answer in each row of what `generate` just returned."""
        sequences = output["sequences"] if isinstance(output, Mapping) else output
        return self._source.answers(sequences.cpu().numpy())


class _BeamCount(int):
    """Under a paged cache `generate` drops every processor. Comparing this is all that it does with ours."""

    def __gt__(self, other: int) -> bool:
        if is_paged():
            raise ConfigError(
                "A paged cache runs continuous batching, which would sample without the config.",
                place="cache_implementation",
                remedy="Use another cache, or Chat.extract_many or vLLM for many prompts.",
            )
        return int(self) > other


def generate_kwargs(config: SamplerLike, model: Any, tokenizer: Any) -> GenerateKwargs:
    """Arguments under which `model.generate(**inputs, **kwargs)` follows this config and nothing else.

    Each row of a batch has its own chain and its own random stream.
    """
    config = as_config(config)
    follower = Follower(config, model_vocabulary(model, tokenizer), _pad_ids(model, tokenizer))
    arguments = _shared_arguments(config, model, follower.vocabulary, _PickingProcessor(follower, model))
    # Sampling from one forced token changes nothing, and num_return_sequences is refused without it.
    return GenerateKwargs(
        follower, arguments | {"do_sample": True, "top_k": None, "num_beams": _BeamCount(1)}
    )


def beam_search_kwargs(
    config: SamplerLike, model: Any, tokenizer: Any, *, num_beams: int = 4
) -> GenerateKwargs:
    """Arguments for a beam search over what this config's constraint and shift steps leave."""
    config = as_config(config)
    processor = BeamSearchProcessor(config, model, tokenizer)
    arguments = _shared_arguments(config, model, model_vocabulary(model, tokenizer), processor)
    return GenerateKwargs(
        processor._beams, arguments | {"do_sample": False, "num_beams": _BeamCount(num_beams)}
    )


def model_vocabulary(model: Any, tokenizer: Any) -> Vocabulary:
    """The tokenizer's vocabulary, ending also on the model's end tokens."""
    return tokenizer_vocabulary(tokenizer, model.generation_config.eos_token_id)


def context_size(model: Any) -> int | None:
    """How many tokens the model's positions cover, if it says. A recurrent model has no such limit."""
    settings = model.config.get_text_config(decoder=True)
    sizes = (getattr(settings, name, None) for name in _CONTEXT_NAMES)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _pad_ids(model: Any, tokenizer: Any) -> set[int]:
    return {*id_list(tokenizer.pad_token_id), *id_list(model.generation_config.pad_token_id)}


def _call(model_settings: Any, input_ids: Any) -> tuple[Call, Any]:
    """The `generate` call that is running, and its settings: the model's, with those of the call on top."""
    call, settings = transformers_call(input_ids.shape[1])
    return call, settings or model_settings


def _is_forced(settings: Any, input_ids: Any) -> bool:
    """Is this a fixed first token, as BART's or a translator's target language? It counts as prompt."""
    return settings.forced_bos_token_id is not None and input_ids.shape[1] == 1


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
        # The call itself may force a first token. A constrained text ends by itself, so a spare does no harm.
        may_force = settings.forced_bos_token_id is not None or config.constraint is not None
        arguments["max_new_tokens"] = limit + (model.config.is_encoder_decoder and may_force)
        if settings.max_length is not None:
            arguments["max_length"] = None
    elif config.constraint is not None and settings.max_new_tokens is None:
        # The default is 20 new tokens. A static cache is allocated for the whole limit.
        context = context_size(model) or UNSTATED_CONTEXT
        if "static" in (settings.cache_implementation or "") and context > 2 * UNSTATED_CONTEXT:
            arguments |= {"max_new_tokens": UNSTATED_CONTEXT, "max_length": None}
        else:
            arguments["max_length"] = context
    return arguments


class _PickingProcessor:
    """Runs the whole chain and forces its pick."""

    def __init__(self, follower: Follower, model: Any) -> None:
        self._follower = follower
        self._settings = model.generation_config
        self._width: int | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        call, settings = _call(self._settings, input_ids)
        if _is_forced(settings, input_ids):
            return scores
        self._width = self._width or scores.shape[1]
        if scores.shape[1] != self._width:
            raise ConfigError(
                f"The logits were {self._width:,} wide and are now {scores.shape[1]:,} wide.",
                place="assistant_model",
                remedy="Use an assistant that shares the model's tokenizer.",
            )
        picks = self._follower.pick(input_ids.cpu().numpy(), scores, call)
        forced = scores.new_full(scores.shape, -np.inf)
        forced[range(len(picks)), picks] = 0
        return forced


class BeamSearchProcessor:
    """A logits processor that applies a config's constraint and shift steps, and picks nothing."""

    def __init__(self, config: SamplerLike, model: Any, tokenizer: Any) -> None:
        self._beams = Beams(as_config(config), model_vocabulary(model, tokenizer), _pad_ids(model, tokenizer))
        self._settings = model.generation_config

    def reset(self) -> None:
        """Take the next call as the start of a new search."""
        self._beams.reset(own_loop())

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        call, settings = _call(self._settings, input_ids)
        if _is_forced(settings, input_ids):
            return scores
        histories = input_ids.cpu().numpy()
        return scores.new_tensor(
            self._beams.shift(histories, _as_array(scores), call, settings.num_beams or 1)
        )


def _as_array(scores: Any) -> Any:
    return scores.detach().float().cpu().numpy()
