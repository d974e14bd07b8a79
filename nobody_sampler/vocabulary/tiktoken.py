"""Token bytes from a tiktoken `Encoding`, whose ids may have holes."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nobody_sampler.errors import ConfigError
from nobody_sampler.vocabulary.sizes import check_count
from nobody_sampler.vocabulary.table import TokenTable


def read_encoding(encoding: Any, eos_ids: Iterable[int]) -> TokenTable:
    """Read an encoding. It does not know which of its special tokens end a reply."""
    if not hasattr(encoding, "decode_single_token_bytes"):
        raise ConfigError(
            f"A {type(encoding).__name__} is not a tiktoken Encoding.",
            place="encoding",
            remedy="Pass what tiktoken.get_encoding returns.",
        )
    check_count(encoding.n_vocab)
    tokens: list[bytes] = []
    while len(tokens) < encoding.n_vocab:
        with suppress(KeyError):  # `extend` keeps what it read before the hole
            tokens.extend(map(encoding.decode_single_token_bytes, range(len(tokens), encoding.n_vocab)))
            break
        tokens.append(b"")
    special = [encoding.encode_single_token(name) for name in encoding.special_tokens_set]
    return TokenTable(tokens, eos_ids, special)
