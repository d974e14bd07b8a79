"""A GGUF model on llama-cpp-python, of which we use only `eval` and the raw logits."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import numpy as np

from nobody_sampler.chat.model import LanguageModel, Message
from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.formats.reader import recommended_config
from nobody_sampler.runtimes.vocabularies import llama_vocabulary
from nobody_sampler.vocabulary.gguf import read_metadata

# llama.cpp reserves the whole cache at once, and some models were trained on a million tokens.
_LARGEST_DEFAULT_CONTEXT = 8192


class LlamaModel(LanguageModel):
    def __init__(self, llm: Any) -> None:
        self._llama_cpp = require("llama_cpp", "llama-cpp")
        self._llm = llm
        self.vocabulary = llama_vocabulary(llm, keep_leading_space=False)
        self.context_size = min(llm.n_ctx(), len(llm.input_ids))  # llama.cpp rounds its own size up
        self.has_template = "tokenizer.chat_template" in llm.metadata

    @classmethod
    def load(cls, path: Path, context_size: int | None, **options: Any) -> Self:
        """Load a GGUF file. `options` go to `llama_cpp.Llama`."""
        llama_cpp = require("llama_cpp", "llama-cpp")
        metadata = read_metadata(path)
        architecture = metadata.get("general.architecture", b"").decode(errors="replace")
        trained = metadata.get(f"{architecture}.context_length", _LARGEST_DEFAULT_CONTEXT)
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

    def _render(self, messages: list[Message]) -> str:
        bos, eos = (
            self.vocabulary.tokens[token].decode() if token >= 0 else ""
            for token in (self._llm.token_bos(), self._llm.token_eos())
        )
        formatter = require("llama_cpp.llama_chat_format", "llama-cpp").Jinja2ChatFormatter(
            self._llm.metadata["tokenizer.chat_template"], eos_token=eos, bos_token=bos
        )
        return str(formatter(messages=messages).prompt)

    def _tokenize(self, text: str, *, first: bool, special: bool) -> list[int]:
        return list(self._llm.tokenize(text.encode(), add_bos=first, special=special))

    def _cached_tokens(self) -> list[int]:
        return list(self._llm.input_ids[: self._llm.n_tokens].tolist())

    def _evaluate(self, tokens: list[int], reusable: int) -> Any:
        llama_cpp, llm = self._llama_cpp, self._llm
        if not llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(llm.ctx), -1, reusable, -1):
            llm.reset()  # a recurrent state cannot be cut back
            reusable = 0
        llm.n_tokens = reusable
        llm.eval(tokens[reusable:])
        logits = llama_cpp.llama_get_logits_ith(llm.ctx, -1)
        return np.ctypeslib.as_array(logits, shape=(llm.n_vocab(),)).copy()
