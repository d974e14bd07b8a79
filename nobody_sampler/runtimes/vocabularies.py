"""The vocabulary of a loaded tokenizer or model, with the end tokens at which its runtime really stops.

Masks are cached on a vocabulary, so each is kept for as long as its tokenizer or model lives.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from nobody_sampler.extras import require
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.gguf import read_gguf
from nobody_sampler.vocabulary.huggingface import id_list

_LOADED: WeakKeyDictionary[Any, dict[Hashable, Vocabulary]] = WeakKeyDictionary()


def _cached(owner: Any, key: Hashable, load: Callable[[], Vocabulary]) -> Vocabulary:
    known = _LOADED.setdefault(owner, {})
    if key not in known:
        known[key] = load()
    return known[key]


def tokenizer_vocabulary(tokenizer: Any, eos_ids: int | Iterable[int] | None) -> Vocabulary:
    """For a Hugging Face tokenizer: it ends on the tokenizer's own end token and on `eos_ids`."""
    size = len(tokenizer)
    ends = tuple(
        token for token in (*id_list(tokenizer.eos_token_id), *id_list(eos_ids)) if 0 <= token < size
    )
    return _cached(tokenizer, (size, ends), lambda: Vocabulary.from_tokenizer(tokenizer, ends))


def served_vocabulary(tokenizer: Any, eos_ids: int | Iterable[int] | None) -> Vocabulary:
    """A server's vocabulary. It decodes a reply as the rest of its prompt, so a leading space stays."""
    ends = (*id_list(getattr(tokenizer, "eos_token_id", None)), *id_list(eos_ids))

    def load() -> Vocabulary:
        read = Vocabulary.from_tokenizer(tokenizer, ())
        known = [token for token in ends if 0 <= token < len(read)]
        return Vocabulary(read.tokens, known, special_ids=read.special_ids)

    return _cached(tokenizer, ("served", ends), load)


def llama_vocabulary(llm: Any, *, keep_leading_space: bool) -> Vocabulary:
    """For a `llama_cpp.Llama`: it ends on every token that llama.cpp takes as the end of generation."""
    llama_cpp = require("llama_cpp", "llama-cpp")

    def load() -> Vocabulary:
        table = read_gguf(Path(llm.model_path))
        handle = llama_cpp.llama_model_get_vocab(llm.model)
        ends = [token for token in range(len(table.tokens)) if llama_cpp.llama_vocab_is_eog(handle, token)]
        # llama.cpp makes control tokens of some spellings, whatever type the file gives them.
        kinds = (llama_cpp.llama_vocab_get_attr(handle, token) for token in range(len(table.tokens)))
        control = {token for token, kind in enumerate(kinds) if kind & llama_cpp.LLAMA_TOKEN_ATTR_CONTROL}
        for token in control.difference(table.special_ids):
            table.tokens[token] = llama_cpp.llama_vocab_get_text(handle, token)
        return Vocabulary(
            table.tokens,
            [token for token in table.eos_ids if token in ends] + ends,
            special_ids=control.union(table.special_ids),
            strips_leading_space=table.strips_leading_space and not keep_leading_space,
        )

    return _cached(llm, keep_leading_space, load)
