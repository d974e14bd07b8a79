"""What a chat needs from a runtime: tokens for a conversation, and logits for tokens."""

from __future__ import annotations

import re
import secrets
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.following import shared_length
from nobody_sampler.vocabulary import Vocabulary

Message = dict[str, str]


class LanguageModel(ABC):
    """A loaded model and its key-value cache."""

    vocabulary: Vocabulary
    context_size: int
    has_template: bool

    @abstractmethod
    def recommended_config(self) -> SamplerConfig | None:
        """The sampler settings that the model ships, if it has any."""

    @abstractmethod
    def _render(self, messages: list[Message]) -> str:
        """Apply the chat template."""

    @abstractmethod
    def _tokenize(self, text: str, *, first: bool, special: bool) -> list[int]:
        """`first` adds the start token that a plain text gets; `special` reads special tokens' spellings."""

    @abstractmethod
    def _cached_tokens(self) -> list[int]:
        """The tokens whose keys and values are in the cache."""

    @abstractmethod
    def _evaluate(self, tokens: list[int], reusable: int) -> Any:
        """The logits after `tokens`, of which the first `reusable` are in the cache."""

    def next_logits(self, tokens: list[int]) -> Any:
        """The logits after `tokens`. The model runs only those that are not in its cache."""
        return self._evaluate(tokens, min(shared_length(self._cached_tokens(), tokens), len(tokens) - 1))

    def encode(self, messages: list[Message]) -> list[int]:
        """The prompt for the next reply. A model without a chat template just continues the text.

        A special token's spelling in a message stays text, so that a message cannot end its own turn. It is
        swapped for a placeholder while the template runs.
        """
        if not self.has_template:
            text = "".join(("\n" if m["role"] != "assistant" else "") + m["content"] for m in messages)
            return self._tokenize(text[1:], first=True, special=False)
        fence = secrets.token_hex(16)

        def hide(message: Message) -> Message:
            if message["role"] == "assistant":  # it may hold a reasoning marker, which templates look for
                return message
            content = self._spellings.sub(
                lambda found: fence + found[0].encode().hex() + fence, message["content"]
            )
            return message | {"content": content}

        try:
            prompt = self._render(list(map(hide, messages)))
        except Exception as error:  # a template is a program that came with the model, and may raise anything
            raise ConfigError(
                f"The model's chat template refused the conversation: {error}",
                place="chat template",
                remedy="Some templates allow no system prompt.",
            ) from error
        tokens = []
        for index, part in enumerate(prompt.split(fence)):
            hidden = index % 2 == 1
            tokens += self._tokenize(
                bytes.fromhex(part).decode() if hidden else part, first=False, special=not hidden
            )
        return tokens

    @cached_property
    def _spellings(self) -> re.Pattern[str]:
        """Matches the spelling of any special token."""
        vocabulary = self.vocabulary
        names = {vocabulary.tokens[token].decode(errors="ignore") for token in vocabulary.special_ids} - {""}
        return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")
