"""A causal language model of transformers, run one token at a time."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any, Self

from nobody_sampler.chat.model import LanguageModel, Message
from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.formats.reader import recommended_config
from nobody_sampler.runtimes.transformers import context_size, model_vocabulary
from nobody_sampler.vocabulary.huggingface import model_not_found


class TransformersModel(LanguageModel):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        if model.config.is_encoder_decoder:
            raise ConfigError(
                "An encoder-decoder model cannot hold a chat.",
                place="model",
                remedy="Call model.generate with nobody_sampler.runtimes.transformers.generate_kwargs.",
            )
        self._torch = require("torch", "transformers")
        self._model = model
        self._tokenizer = tokenizer
        self.vocabulary = model_vocabulary(model, tokenizer)
        self.context_size = context_size(model)
        self.has_template = tokenizer.chat_template is not None
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # renamed within version 5
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._cache: Any = None
        self._cached: list[int] = []

    @classmethod
    def load(cls, name: str, **options: Any) -> Self:
        """Load a hub model or a folder, onto the GPU if there is one and `device_map` does not say."""
        torch = require("torch", "transformers")
        transformers = require("transformers", "transformers")
        try:
            model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
            shared = {
                key: options[key] for key in ("revision", "token", "trust_remote_code") if key in options
            }
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **shared)
        except Exception as error:  # damaged weights raise safetensors' own error
            if isinstance(error, OSError) and not Path(name).is_dir():
                raise model_not_found(name, error) from error
            reason = str(error).strip().partition("\n")[0]
            raise ConfigError(
                f"transformers cannot load this as a causal language model: {reason}",
                place=name,
                remedy="Give a hub name, a model folder or a .gguf file of a text-generation model.",
            ) from error
        if torch.cuda.is_available() and "device_map" not in options:
            model = model.to("cuda")
        return cls(model, tokenizer)

    def recommended_config(self) -> SamplerConfig | None:
        return recommended_config(self._model.generation_config.to_diff_dict(), "transformers")

    def _render(self, messages: list[Message]) -> str:
        return str(self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def _tokenize(self, text: str, *, first: bool, special: bool) -> list[int]:
        encoded = self._tokenizer(
            text, add_special_tokens=first, split_special_tokens=not special, verbose=False
        )
        return list(encoded["input_ids"])

    def _cached_tokens(self) -> list[int]:
        return self._cached

    def _evaluate(self, tokens: list[int], reusable: int) -> Any:
        cache, stale = self._cache, len(self._cached) - reusable
        self._cache, self._cached = None, []  # an interrupted forward pass leaves the cache half written
        with self._torch.inference_mode():
            if not reusable or cache is None or (stale and not _cropped(cache, stale)):
                cache, reusable = None, 0
            fresh = self._torch.tensor([tokens[reusable:]], device=self._model.device)
            output = self._model(
                input_ids=fresh, use_cache=True, **{self._cache_name: cache}, **self._options
            )
        self._cache, self._cached = output.get(self._cache_name), list(tokens)
        return output.logits[0, -1].float().cpu().numpy()


def _cropped(cache: Any, count: int) -> bool:
    """Drop the last `count` tokens, which a recurrent state or a full sliding window cannot do."""
    if not getattr(cache, "is_croppable", True):
        return False
    try:
        cache.crop(-count)
    except (AttributeError, RuntimeError, ValueError):
        return False
    return True
