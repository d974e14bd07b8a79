"""What a step may know about the chain that runs it, and about the pick in progress."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from nobody_sampler.errors import ConfigError, LogitsError
from nobody_sampler.masking.masks import Ids, TokenMask
from nobody_sampler.steps.candidates import Candidates, Drop
from nobody_sampler.vocabulary import Vocabulary

_COUNTER = struct.Struct("<5Q")


def uniform(seed: int, stream: int, position: int, draw: int, attempt: int) -> float:
    """A number in [0, 1) that depends on the arguments alone. Seeded output rests on it: never change it."""
    digest = blake2b(_COUNTER.pack(seed, stream, position, draw, attempt), digest_size=8).digest()
    return (int.from_bytes(digest, "little") >> 11) / 2**53


@dataclass(frozen=True)
class Environment:
    """What stays the same while a chain runs."""

    vocabulary: Vocabulary | None
    end_ids: tuple[int, ...]  # the vocabulary's end tokens, then the stop ids

    def needed_vocabulary(self, purpose: str, place: str = "", other_way: str = "") -> Vocabulary:
        """The vocabulary, or an error that says why one is needed."""
        if self.vocabulary is None:
            remedy = f"Pass one, as in config.compile(Vocabulary.from_pretrained(model)){other_way}."
            raise ConfigError(f"A vocabulary is needed {purpose}.", place=place, remedy=remedy)
        return self.vocabulary

    def check_ids(self, ids: tuple[int, ...], place: str = "") -> None:
        """Refuse settings that name a token outside the vocabulary, if that is known."""
        if ids and self.vocabulary is not None and max(ids) >= len(self.vocabulary):
            raise ConfigError(
                f"Token {max(ids)} is outside the vocabulary of {len(self.vocabulary):,} tokens.",
                place=place,
                remedy="Use the ids of this model's tokenizer.",
            )


@dataclass(slots=True)
class Pick:
    """One run of the steps over one row of logits."""

    _seed: int
    _stream: int
    position: int  # tokens generated so far
    _attempt: int
    width: int  # of the logits
    _mask: TokenMask | None
    settings: Callable[[], Mapping[str, Any]]
    metadata: dict[str, float] = field(default_factory=dict)
    _bans: tuple[Ids, ...] = ()
    _coins: int = 0

    def uniform(self, draw: int = 0) -> float:
        """This pick's random number for `draw`; draw 0 is the terminal's."""
        return uniform(self._seed, self._stream, self.position, draw, self._attempt)

    def coin(self) -> float:
        """A random number of its own, for a shift step."""
        self._coins += 1
        return self.uniform(self._coins)

    @property
    def last_coin(self) -> float:
        return self.uniform(self._coins)

    def ban(self, candidates: Candidates, ids: Ids, step: str) -> Candidates:
        """Drop `ids`, which ascend. Under a constraint, a ban that would leave nothing gives way."""
        if not len(ids):
            return candidates
        left = candidates.edited(Drop(ids))
        if not left.is_empty():
            self._bans += (ids,)
            return left
        if self._mask is not None:
            return candidates
        raise LogitsError(
            f"{step} bans every token that is left.",
            place=step,
            remedy="Put it before the filters, or ban less.",
        )

    def forbids(self, token: int) -> bool:
        """Whether the constraint or a ban has removed `token`, or it has no logit."""
        masked = self._mask is not None and token not in self._mask
        return masked or token >= self.width or any(token in ids for ids in self._bans)
