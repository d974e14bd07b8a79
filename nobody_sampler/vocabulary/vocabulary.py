"""The bytes of every token, and which tokens are not text.

We work in bytes because a token may stop in the middle of a UTF-8 character.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, TypeVar

from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.vocabulary.gguf import read_gguf
from nobody_sampler.vocabulary.huggingface import read_pretrained, read_tokenizer
from nobody_sampler.vocabulary.sizes import check_tokens
from nobody_sampler.vocabulary.table import TokenTable
from nobody_sampler.vocabulary.tiktoken import read_encoding

_T = TypeVar("_T")
_FEWEST_WARMED = 16_000  # tokens; with fewer, no first mask is slow


class Vocabulary:
    """A model's tokens. Build it once and share it: masks are cached on it.

    Building a real model's takes a fraction of a second, in which the usual pieces of masks are worked out.

    Args:
        tokens: the bytes of each id. A special token holds its spelling; an unused id holds `b""`.
        eos_ids: the tokens that end a reply. The first is the end of a turn.
        special_ids: tokens that are not text. Like end tokens, they never match a constraint.
        strips_leading_space: the decoder drops one space from the start of a reply.
        limits: its `max_cache_bytes` bounds the caches.
    """

    def __init__(
        self,
        tokens: Iterable[bytes],
        eos_ids: Iterable[int],
        *,
        special_ids: Iterable[int] = (),
        strips_leading_space: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.tokens = tuple(tokens)
        if set(map(type, self.tokens)) != {bytes}:
            raise ConfigError(
                "A vocabulary needs at least one token, and each must be bytes.",
                place="tokens",
                remedy="Use a loader such as Vocabulary.from_pretrained, or encode each token as UTF-8.",
            )
        self.eos_ids = tuple(dict.fromkeys(checked_ids(self, eos_ids, "eos_ids")))
        self.special_ids = frozenset(checked_ids(self, special_ids, "special_ids"))
        self.strips_leading_space = strips_leading_space
        self.limits = limits
        if len(self.tokens) >= _FEWEST_WARMED and self.eos_ids:
            # The one import that points up: only the front ends know which lexemes are the usual ones.
            from nobody_sampler.constraints.warming import warm_up

            warm_up(self)

    @classmethod
    def from_pretrained(
        cls, name_or_dir: str | PathLike[str], *, revision: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> Self:
        """Load a model folder's or hub repository's `tokenizer.json`, without torch.

        The end tokens are the tokenizer's and those of `generation_config.json`.
        """
        return cls._from_table(read_pretrained(fspath(name_or_dir), revision, limits), limits)

    @classmethod
    def from_tokenizer(
        cls, hf_tokenizer: Any, eos_ids: Iterable[int] | None = None, *, limits: Limits = DEFAULT_LIMITS
    ) -> Self:
        """Read a tokenizer of transformers or tokenizers. `eos_ids` defaults to its `eos_token_id`."""
        return cls._from_table(read_tokenizer(hf_tokenizer, eos_ids), limits)

    @classmethod
    def from_tiktoken(cls, encoding: Any, eos_ids: Iterable[int], *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """Read a tiktoken `Encoding`."""
        return cls._from_table(read_encoding(encoding, eos_ids), limits)

    @classmethod
    def from_gguf(cls, path: str | PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> Self:
        """Read the tokenizer of a GGUF file, without llama.cpp and without loading the weights."""
        return cls._from_table(read_gguf(Path(path)), limits)

    @classmethod
    def _from_table(cls, table: TokenTable, limits: Limits) -> Self:
        check_tokens(table.tokens)
        return cls(
            table.tokens,
            table.eos_ids,
            special_ids=table.special_ids,
            strips_leading_space=table.strips_leading_space,
            limits=limits,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens, ending on {list(self.eos_ids)}>"

    def __getstate__(self) -> dict[str, Any]:
        kept = ("tokens", "eos_ids", "special_ids", "strips_leading_space", "limits")
        return {name: getattr(self, name) for name in kept}

    @cached_property
    def texts(self) -> tuple[bytes, ...]:
        """What each id adds to a reply: like `tokens`, but empty for end and special tokens."""
        texts = list(self.tokens)
        for token in (*self.eos_ids, *self.special_ids):
            texts[token] = b""
        return tuple(texts)

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        ids = {token: index for index, token in enumerate(self.tokens) if token}
        return ids | {self.tokens[index]: index for index in self.special_ids if self.tokens[index]}

    def id_of(self, spelling: bytes) -> int | None:
        """The token that is spelled so, if there is one; a special token before a text token."""
        return self._ids.get(spelling)

    def decode(self, ids: Iterable[int]) -> bytes:
        """The bytes of a whole reply. Ids past the last token, as in padded logits, add nothing."""
        texts = self.texts
        text = b"".join(texts[token] for token in ids if token < len(texts))
        return text.removeprefix(b" ") if self.strips_leading_space else text


def checked_ids(vocabulary: Vocabulary, ids: Iterable[int], place: str) -> list[int]:
    remedy = f"Give a list of ids from 0 to {len(vocabulary) - 1}."
    try:
        checked = [operator.index(token) for token in ids]
    except TypeError:
        raise ConfigError(f"{ids!r} is not a list of token ids.", place=place, remedy=remedy) from None
    for token in checked:
        if not 0 <= token < len(vocabulary):
            raise ConfigError(f"Token {token} is outside the vocabulary.", place=place, remedy=remedy)
    return checked


def derived(vocabulary: Vocabulary, make: Callable[[Vocabulary], _T]) -> _T:
    """`make(vocabulary)`, made once and kept for as long as the vocabulary lives."""
    kept: dict[object, _T] = vars(vocabulary).setdefault("_derived", {})
    return kept.get(make) or kept.setdefault(make, make(vocabulary))
