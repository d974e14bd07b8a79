"""What a chat needs from a runtime: its template, its tokenizer, and logits for tokens."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.messages import Message
from nobody_sampler.chat.prompts import Prompter
from nobody_sampler.config import SamplerConfig

Request = tuple[list[int], int]  # a sequence, and after how many of its last tokens a row is wanted
Pool = Callable[[Sequence[Request]], list[NDArray[np.float32]]]


class LanguageModel(Prompter, ABC):
    """A loaded model and its key-value cache.

    Attributes:
        context_size: the most tokens in a sequence, if the model has a limit.
        is_precise: it works in float32, so that a token has nearly the same logits in a pass of any size.
    """

    context_size: int | None
    is_precise: bool

    @abstractmethod
    def recommended_config(self) -> SamplerConfig | None:
        """The sampler settings that the model ships, if it has any."""

    @abstractmethod
    def suppressed(self, position: int) -> list[int]:
        """The tokens that the model's own runtime never picks at this position of a reply."""

    @abstractmethod
    def logits(self, tokens: list[int], count: int) -> NDArray[np.float32]:
        """A row of logits after each of the last `count` tokens.

        Any sequence may follow any other: the cache is cut back to what they share, and the rest is run.
        """

    @abstractmethod
    def draft_room(self, length: int, wanted: int) -> int:
        """How many of `wanted` tokens can be run behind `length` others, and then be cut off the cache."""

    def pool(self, context_size: int) -> Pool | None:
        """A new cache that gives `logits` for many sequences in one pass; `None` if the model has none."""
        return None

    def next_logits(self, tokens: list[int]) -> NDArray[np.float32]:
        """The logits after `tokens`."""
        row: NDArray[np.float32] = self.logits(tokens, 1)[0]
        return row


def has_tools(messages: list[Message], options: Mapping[str, Any]) -> bool:
    """True if tools are offered or were called. A model with a template named "tool_use" then needs that."""
    return bool(options.get("tools")) or any(m["role"] == "tool" or m.get("tool_calls") for m in messages)
