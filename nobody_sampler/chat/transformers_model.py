"""A causal language model of transformers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.messages import Message
from nobody_sampler.chat.model import LanguageModel, Pool, has_tools
from nobody_sampler.chat.transformers_cache import TransformersCache
from nobody_sampler.chat.transformers_pool import TransformersPool, can_pool
from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.formats.reader import recommended_config
from nobody_sampler.runtimes.transformers import context_size, model_vocabulary
from nobody_sampler.vocabulary.huggingface import id_list, model_not_found
from nobody_sampler.vocabulary.mistral import mistral_core

_MOST_WIDENED = 10**9  # parameters, which take 4 GB in float32


class TransformersModel(LanguageModel):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        if model.config.is_encoder_decoder:
            raise ConfigError(
                "An encoder-decoder model cannot hold a chat.",
                place="model",
                remedy="Call model.generate with nobody_sampler.runtimes.transformers.generate_kwargs.",
            )
        self._model = model
        self._tokenizer = tokenizer = _with_template(tokenizer)
        self._cache = TransformersCache(model)
        self.vocabulary = model_vocabulary(model, tokenizer)
        self.context_size = context_size(model)
        self.is_precise = _is_precise(model)
        self.template = None if tokenizer.chat_template is None else _tool_template(tokenizer)
        self._unknown_id = tokenizer.unk_token_id
        self._template_tokens = {
            name: str(getattr(tokenizer, name) or "") for name in ("bos_token", "eos_token")
        }
        self._opening = []  # a template writes its own
        if self.template is None:
            probe = tokenizer("a", return_special_tokens_mask=True)
            self._opening = probe["input_ids"][: [*probe["special_tokens_mask"], 0].index(0)]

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
        elif _gains_by_float32(model) and not options.keys() & {"dtype", "torch_dtype", "device_map"}:
            model = model.float()
        return cls(model, tokenizer)

    def recommended_config(self) -> SamplerConfig | None:
        return recommended_config(self._model.generation_config.to_diff_dict(), "transformers")

    def suppressed(self, position: int) -> list[int]:
        settings = self._model.generation_config
        return id_list(settings.suppress_tokens) + id_list(
            None if position else settings.begin_suppress_tokens
        )

    def logits(self, tokens: list[int], count: int) -> NDArray[np.float32]:
        return self._cache.logits(tokens, count)

    def draft_room(self, length: int, wanted: int) -> int:
        return self._cache.draft_room(length, wanted)

    def pool(self, context_size: int) -> Pool | None:
        return TransformersPool(self._model) if can_pool(self._model, context_size) else None

    def _apply_template(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        if isinstance(self._tokenizer.chat_template, dict):  # any list of tools chooses "tool_use"
            options = {
                **options,
                "tools": (options.get("tools") or []) if has_tools(messages, options) else None,
            }
        apply = self._tokenizer.apply_chat_template
        return str(apply(messages, add_generation_prompt=True, tokenize=False, **options))

    def _added_ids(self) -> Iterable[int]:
        return list(self._tokenizer.added_tokens_decoder)

    def _tokenize(self, text: str) -> list[int]:
        encoded = self._tokenizer(text, add_special_tokens=False, split_special_tokens=False, verbose=False)
        return list(encoded["input_ids"])


def _tool_template(tokenizer: Any) -> str:
    """The chat template, or of several named ones that for a conversation with tools."""
    try:
        return str(tokenizer.get_chat_template(tools=[]))
    except ValueError:
        raise ConfigError(
            f"None of the chat templates is named default: {', '.join(tokenizer.chat_template)}.",
            place="chat template",
            remedy="Choose one, as in tokenizer.chat_template = tokenizer.chat_template[name].",
        ) from None


def _with_template(tokenizer: Any) -> Any:
    """The tokenizer, or for Mistral's own, whose prompts come from code, its equal with a chat template."""
    core = mistral_core(tokenizer)
    file = str(getattr(tokenizer, "vocab_file", "") if core is None else core.file_path)
    is_bare_tekken = file.endswith("tekken.json") and tokenizer.chat_template is None
    return _converted(file) if is_bare_tekken or core is not None else tokenizer


@lru_cache(maxsize=2)
def _converted(tekken_file: str) -> Any:
    """Converting takes seconds, and chats with one tokenizer share their masks, so the result is kept."""
    convert = require("transformers.integrations.mistral", "transformers").convert_tekken_tokenizer
    converted = convert(tekken_file) if tekken_file.endswith(".json") else None
    if converted is None or converted.chat_template is None:
        raise ConfigError(
            "transformers found no chat template for this Mistral tokenizer.",
            place=tekken_file,
            remedy="Run `pip install -U transformers mistral-common`, or give the tokenizer a chat_template.",
        )
    return converted


def _gains_by_float32(model: Any) -> bool:
    """Most CPUs read a prompt several times faster in float32, and a small model has the room."""
    return model.num_parameters() <= _MOST_WIDENED and not getattr(model, "is_quantized", False)


def _is_precise(model: Any) -> bool:
    torch = require("torch", "transformers")
    is_rounded = getattr(model, "is_quantized", False) or torch.get_float32_matmul_precision() != "highest"
    return not is_rounded and all(each.dtype in (torch.float32, torch.float64) for each in model.parameters())
