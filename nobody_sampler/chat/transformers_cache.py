"""Logits from a model of transformers, running only the tokens that are not in its cache.

A cache that is used wrongly gives wrong logits and no error, and each architecture has its own. So we do with
one only what `generate` does: fill it from nothing, or add one token, with the inputs that the model prepares
for itself. Only a cache that is nothing but keys and values is also cut back, or given several tokens at
once. Any other is built again.
"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.extras import require
from nobody_sampler.runtimes.following import shared_length

CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")  # by version and by architecture
STEP_COST = 16  # a pass of one token takes about as long as this many tokens of a prompt
_LEAST_STATE = 8  # some versions pad a convolution's state wrongly after fewer tokens than its width


class TransformersCache:
    """One conversation's cache. Many of them can share a model."""

    def __init__(self, model: Any) -> None:
        self._torch = require("torch", "transformers")
        self._model = model
        mixin = require("transformers", "transformers").GenerationMixin
        self._accepted = set(inspect.signature(model.forward).parameters)
        # One of these two says which tokens are new, by the version of transformers.
        preparing = inspect.signature(mixin.prepare_inputs_for_generation).parameters
        self._accepted |= preparing.keys() & {"cache_position", "next_sequence_length"}
        self._short_length = short_length(model.config.get_text_config(decoder=True))
        self._cache: dict[str, Any] = {}  # under the name that the model gave it
        self._tokens: list[int] = []

    def logits(self, tokens: list[int], count: int) -> NDArray[np.float32]:
        """A row of logits after each of the last `count` tokens."""
        kept = min(shared_length(self._tokens, tokens), len(tokens) - count)
        stale = len(self._tokens) - kept
        if (len(self._tokens) > self._short_length) != (len(tokens) > self._short_length):
            kept = 0
        with self._torch.inference_mode():
            if kept and holds_keys_and_values(*self._cache.values()) and (not stale or self._cut_back(stale)):
                return self._run(tokens, kept, count)
            if kept >= _LEAST_STATE and not stale and (len(tokens) - kept - 1) * STEP_COST < len(tokens):
                rows = [self._run(tokens[: end + 1], end, 1) for end in range(kept, len(tokens))]
                return np.concatenate(rows[-count:])
            return self._run(tokens, 0, count)

    def draft_room(self, length: int, wanted: int) -> int:
        """How many of `wanted` tokens can follow `length` others and be cut off; 0 before any pass."""
        if not self._cache or not holds_keys_and_values(*self._cache.values()):
            return 0
        (cache,) = self._cache.values()
        # A sliding layer keeps one token fewer than its window.
        limits = [layer.sliding_window - 1 for layer in cache.layers if layer.is_sliding]
        limits += [self._short_length] * (length <= self._short_length)
        return max(min([wanted, *(limit - length for limit in limits)]), 0)

    def _cut_back(self, count: int) -> bool:
        """Drop the last `count` tokens, unless a sliding window has forgotten those before them."""
        (cache,) = self._cache.values()
        held = len(self._tokens)
        if any(layer.keys is None or layer.keys.shape[-2:-1] != (held,) for layer in cache.layers):
            return False
        self._tokens = []
        cache.crop(-count)
        return all(layer.get_seq_length() == held - count for layer in cache.layers)

    def _run(self, tokens: list[int], kept: int, count: int) -> NDArray[np.float32]:
        """One pass over the tokens after the first `kept`, which are just those in the cache."""
        torch, model, cache = self._torch, self._model, self._cache if kept else {}
        self._cache, self._tokens = {}, []  # an interrupted pass leaves the cache half written
        ids = torch.tensor([tokens], device=model.device)
        positions = torch.arange(kept, len(tokens), device=model.device)
        offered = {
            "attention_mask": torch.ones_like(ids),
            "position_ids": positions[None],
            "cache_position": positions,
            "next_sequence_length": len(tokens) - kept,
        }
        arguments = {name: value for name, value in offered.items() if name in self._accepted}
        inputs = model.prepare_inputs_for_generation(
            ids, use_cache=True, is_first_iteration=not kept, **cache, **arguments
        )
        if "logits_to_keep" in self._accepted:  # set last, since Bamba and its kin overwrite it
            inputs["logits_to_keep"] = count
        output = model(**inputs, return_dict=True)
        if name := next((name for name in CACHE_NAMES if name in output), None):
            self._cache, self._tokens = {name: output[name]}, list(tokens)
        rows: NDArray[np.float32] = output.logits[0, -count:].float().cpu().numpy()
        return rows


def holds_keys_and_values(cache: Any) -> bool:
    """True if the cache holds nothing else. A subclass is how an architecture adds state of its own."""
    caches = require("transformers.cache_utils", "transformers")
    plain = (caches.DynamicLayer, caches.DynamicSlidingWindowLayer)
    return type(cache) is caches.DynamicCache and all(type(layer) in plain for layer in cache.layers)


def short_length(settings: Any) -> int:
    """The length past which LongRoPE encodes every position anew, the earlier ones too; else 0."""
    name, rope = "original_max_position_embeddings", getattr(settings, "rope_parameters", None) or {}
    return getattr(settings, name, 0) or (rope.get(name, 0) if rope.get("rope_type") == "longrope" else 0)
