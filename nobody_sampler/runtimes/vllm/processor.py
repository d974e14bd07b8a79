"""The logits processor for vLLM's model runner V2. It forces each pick, as the other adapters do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar

import torch
from vllm import envs
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from nobody_sampler.constraints import Regex
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import Limits
from nobody_sampler.runtimes.calls import vllm_request
from nobody_sampler.runtimes.following import check_end_token
from nobody_sampler.runtimes.requests import PRESET_KEY, serving_limits
from nobody_sampler.runtimes.vllm.admission import Served, admit, is_ours
from nobody_sampler.runtimes.vllm.sequences import UNTOUCHED, Row, Sequences
from nobody_sampler.runtimes.vocabularies import served_vocabulary
from nobody_sampler.vocabulary import Vocabulary

USE_THE_PLUGIN = (
    f"Start a server as VLLM_PLUGINS={PRESET_KEY} vllm serve MODEL, without --logits-processors. "
    "Without a server, give LLM logits_processors=[Sampler], the class itself, and leave that variable unset."
)
_DEFAULTS = "nobody_sampler_defaults"


def is_plugin_on() -> bool:
    return PRESET_KEY in (envs.VLLM_PLUGINS or ())


class Sampler(LogitsProcessor):  # type: ignore[misc]
    """Runs the whole config of each request that carries one. Other requests are not touched.

    Attributes:
        limits: for reading a request's preset. A subclass may set others.
    """

    limits: ClassVar[Limits] = serving_limits()

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        from vllm.tokenizers import cached_tokenizer_from_config

        _check_set_up(vllm_config)
        self._model = model = vllm_config.model_config
        ends = model.try_get_generation_config().get("eos_token_id")
        vocabulary = served_vocabulary(cached_tokenizer_from_config(model), ends)
        check_end_token(vocabulary)
        Regex("").compile(vocabulary)  # builds the trie now, while no request is waiting
        self._sequences = Sequences(vocabulary, model.max_model_len, self.limits)
        self._states = req_states
        self._groups = _groups_that_sample_alike(vllm_config)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if is_ours(sampling_params):
            admit(sampling_params, cls.limits, _served())

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._sequences.context_size = self._model.max_model_len  # vLLM may lower it to fit the memory
        return self._sequences.add(req_idx, sampling_params)

    def apply(self, logits: Any, ctx: Any) -> Any:
        if self._sequences.slots.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        from vllm.utils.gpu_sync_debug import gpu_sync_allowed

        with gpu_sync_allowed():
            return self._forced(logits, ctx)

    def _forced(self, logits: Any, ctx: Any) -> Any:
        # A limit on work or on time may be met on one rank alone, so one rank picks for all.
        if all(group.rank_in_group == 0 for group in self._groups):
            picks = self._sequences.pick(logits, self._rows(ctx), self._history)
        else:
            picks = [UNTOUCHED] * len(logits)
        tokens = torch.tensor(picks, device=logits.device)[:, None]
        for group in self._groups:
            tokens = group.broadcast(tokens)
        is_forced, tokens = tokens != UNTOUCHED, tokens.clamp_min(0)
        kept = logits.gather(1, tokens).masked_fill_(is_forced, 0)
        return logits.masked_fill_(is_forced, -math.inf).scatter_(1, tokens, kept)

    def _rows(self, ctx: Any) -> Iterator[Row]:
        columns = (ctx.expanded_idx_mapping, ctx.input_ids, ctx.pos)
        states, layout = self._states, torch.stack([column.long() for column in columns], 1).tolist()
        for index, (slot, last, position) in enumerate(layout):
            # The token after a chunk of the prompt, or of a history that is read again, is thrown away.
            if slot in self._sequences.slots and position + 1 >= states.prefill_len.np[slot]:
                prompt_length = int(states.prompt_len.np[slot])
                yield Row(index, slot, prompt_length, position + 1 - prompt_length, last)

    def _history(self, slot: int, length: int) -> list[int]:
        tokens: list[int] = self._states.all_token_ids.gpu[slot, :length].tolist()
        return tokens


def _check_set_up(vllm_config: Any) -> None:
    """Refuse to start where a preset would be ignored, or a changed answer would pass for a plain one."""
    if envs.VLLM_USE_RUST_FRONTEND:
        cause = "vLLM's Rust front end checks no preset, and cannot tell a client of a changed answer."
        raise ConfigError(cause, place="VLLM_USE_RUST_FRONTEND", remedy=f"Set it to 0. {USE_THE_PLUGIN}")
    for each in vllm_config.model_config.logits_processors or ():
        is_flag = isinstance(each, str)
        if issubclass(resolve_name(each) if is_flag else each, Sampler) and (is_flag or is_plugin_on()):
            cause = (
                "The plugin brings the logits processor, and only it can tell a client of a changed answer."
            )
            raise ConfigError(cause, place="--logits-processors", remedy=USE_THE_PLUGIN)
    if vllm_config.model_config.is_diffusion:
        cause = "A diffusion model does not write one token after another, so no chain can pick them."
        raise ConfigError(cause, place="model", remedy="Serve it without the plugin.")
    if vllm_config.parallel_config.enable_batch_sharded_sampling:
        cause = "This moves a request from rank to rank at each step, and its chain cannot follow."
        raise ConfigError(cause, place="enable_batch_sharded_sampling", remedy="Start vLLM without it.")


def _groups_that_sample_alike(vllm_config: Any) -> list[Any]:
    """The groups of ranks in which every rank is given the same rows."""
    from vllm import distributed

    parallel, groups = vllm_config.parallel_config, []
    if parallel.tensor_parallel_size > 1:
        groups.append(distributed.get_tp_group())
    if parallel.prefill_context_parallel_size > 1:
        groups.append(distributed.get_pcp_group())
    return groups


def vocabulary_of(front: Any) -> Vocabulary:
    """The vocabulary of vLLM's `InputProcessor`."""
    return served_vocabulary(front.tokenizer, front.generation_config_fields.get("eos_token_id"))


def _served() -> Served:
    front, prompt = vllm_request()
    if _DEFAULTS not in vars(front):  # vLLM would read the checkpoint's file each time
        setattr(front, _DEFAULTS, front.model_config.get_diff_sampling_param())
    left = front.model_config.max_model_len - _length_of(prompt)
    return Served(vocabulary_of(front), left, getattr(front, _DEFAULTS))


def _length_of(prompt: Any) -> int:
    """A prompt's tokens, or 0 for one that has not been tokenized yet."""
    if not isinstance(prompt, Mapping):
        return 0
    if "decoder_prompt" in prompt:
        return _length_of(prompt["decoder_prompt"])
    given = (prompt.get(key) for key in ("prompt_token_ids", "prompt_embeds"))
    return next((len(tokens) for tokens in given if tokens is not None), 0)
