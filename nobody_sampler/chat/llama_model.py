"""A GGUF model on llama-cpp-python, of which we use only the tokenizer and the raw logits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.messages import Message
from nobody_sampler.chat.model import LanguageModel, has_tools
from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.formats.reader import recommended_config
from nobody_sampler.runtimes.llama_cache import LlamaCache
from nobody_sampler.runtimes.vocabularies import llama_vocabulary
from nobody_sampler.vocabulary.gguf import read_metadata

# llama.cpp reserves the whole cache at once, and some models were trained on a million tokens.
_LARGEST_DEFAULT_CONTEXT = 8192


class LlamaModel(LanguageModel):
    def __init__(self, llm: Any) -> None:
        llama_cpp = require("llama_cpp", "llama-cpp")
        self._llm = llm
        self._cache = LlamaCache(llm)
        self.vocabulary = llama_vocabulary(llm, keep_leading_space=False)
        self.context_size = self._cache.context_size
        self.is_precise = False  # even with float32 weights, llama.cpp's cache and attention are float16
        self._plain_template = llm.metadata.get("tokenizer.chat_template")
        self.template = llm.metadata.get("tokenizer.chat_template.tool_use", self._plain_template)
        self._template_tokens = {
            name: self.vocabulary.tokens[token].decode(errors="replace") if token >= 0 else ""
            for name, token in (("bos_token", llm.token_bos()), ("eos_token", llm.token_eos()))
        }
        self._formatters: dict[str | None, Any] = {}
        self._unknown_id = int(llm.metadata.get("tokenizer.ggml.unknown_token_id", 0))
        # llama.cpp starts with exactly one BOS if the file asks for it, whatever the template writes.
        adds_bos = llama_cpp.llama_vocab_get_add_bos(llama_cpp.llama_model_get_vocab(llm.model))
        self._opening = [llm.token_bos()] if adds_bos and llm.token_bos() >= 0 else []

    @classmethod
    def load(cls, path: Path, context_size: int | None, **options: Any) -> Self:
        """Load a GGUF file. `options` go to `llama_cpp.Llama`."""
        llama_cpp = require("llama_cpp", "llama-cpp")
        metadata = read_metadata(path)
        name = metadata.get("general.architecture")
        trained = isinstance(name, bytes) and metadata.get(name.decode("latin-1") + ".context_length")
        if type(trained) is not int or trained < 1:  # llama.cpp will say what is wrong with the file
            trained = _LARGEST_DEFAULT_CONTEXT
        defaults = {"n_ctx": context_size or min(trained, _LARGEST_DEFAULT_CONTEXT), "verbose": False}
        try:
            llm = llama_cpp.Llama(str(path), **defaults | options)
        except ValueError as error:
            raise ConfigError(
                "llama.cpp cannot load this model.",
                place=str(path),
                remedy="Pass verbose=True to see its reason. A new model may need a newer llama-cpp-python.",
            ) from error
        return cls(llm)

    def recommended_config(self) -> SamplerConfig | None:
        return recommended_config(self._llm.metadata, "gguf")

    def suppressed(self, position: int) -> list[int]:
        return self._cache.suppressed

    def logits(self, tokens: list[int], count: int) -> NDArray[np.float32]:
        return self._cache.logits(tokens, count)

    def draft_room(self, length: int, wanted: int) -> int:
        return wanted if self._cache.can_cut_back else 0

    def _apply_template(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        template = self._plain_template or self.template
        if template != self.template and has_tools(messages, options):
            template, options = self.template, {**options, "tools": options.get("tools") or []}
        if template not in self._formatters:
            self._formatters[template] = self._formatter(template)
        return str(self._formatters[template](messages=messages, **options).prompt)

    def _formatter(self, template: str | None) -> Any:
        formats = require("llama_cpp.llama_chat_format", "llama-cpp")
        return formats.Jinja2ChatFormatter(template, **self._template_tokens)

    def _added_ids(self) -> Iterable[int]:
        llama_cpp = require("llama_cpp", "llama-cpp")
        handle, added = (
            llama_cpp.llama_model_get_vocab(self._llm.model),
            llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED,
        )
        return [t for t in range(len(self.vocabulary)) if llama_cpp.llama_vocab_get_attr(handle, t) & added]

    def _tokenize(self, text: str) -> list[int]:
        return list(self._llm.tokenize(text.encode(), add_bos=False, special=True))
