"""From messages to the tokens that the model's own runtime would give it.

There is one difference: a special token's spelling in a message stays text (see `spellings`). So does a
marker that the template writes, such as `<tool_call>`, where that is a token without being a special one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from nobody_sampler.chat.spellings import Spellings
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.chat_templates import ChatTemplate
from nobody_sampler.runtimes.messages import Message
from nobody_sampler.vocabulary import Vocabulary


class Prompter(ABC):
    """A model's chat template and tokenizer.

    Attributes:
        template: the source of the chat template, if there is one.
    """

    vocabulary: Vocabulary
    template: str | None
    _opening: list[int]  # the tokens that the runtime puts before a prompt
    _template_tokens: Mapping[str, str] = {}  # the spellings of `bos_token` and `eos_token`
    _unknown_id: int | None  # the token for characters that the vocabulary lacks

    @abstractmethod
    def _apply_template(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        """The conversation's text, up to where the assistant's reply begins."""

    @abstractmethod
    def _tokenize(self, text: str) -> list[int]:
        """The text's tokens, special ones too, with no start or end token added."""

    @abstractmethod
    def _added_ids(self) -> Iterable[int]:
        """The tokens that the tokenizer finds by their spelling, before it cuts up the rest of a text."""

    @cached_property
    def writer(self) -> ChatTemplate:
        """What turns messages into text."""
        return ChatTemplate(self.template, self._apply_template, self._template_tokens)

    def encode(self, messages: list[Message], options: Mapping[str, Any] | None = None) -> list[int]:
        """The prompt for the next reply. Only the template's own text can become a special token."""
        spellings = self._spellings
        shaped, options, text = self.writer.readable(messages, dict(options or {}))
        marked = [self._marked(each, spellings) for each in shaped], spellings.marked(options, edges=False)
        pieces, own = spellings.pieces(text if marked == (shaped, options) else self.writer.render(*marked))
        if len(pieces) == 1 and spellings.marked([shaped, options], edges=False) == [shaped, options]:
            pieces, own = spellings.pieces(text)  # a mark can change how a template sorts or compares
        return self._opened(self._tokens_of(pieces, own, spellings))

    def encode_raw(self, text: str) -> list[int]:
        """The prompt for a text that takes no template. A special token's spelling becomes that token."""
        return self._opened(self._tokenize(text))

    def _opened(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[: len(self._opening)] == self._opening else self._opening + tokens

    def encode_text(self, text: str, markup: str = "") -> list[int]:
        """The tokens of a reply that is this text, behind some markup in which special tokens count."""
        spellings = self._spellings
        return self._tokens_of(*spellings.pieces(markup + spellings.marked(text, edges=False)), spellings)

    @cached_property
    def continuing_vocabulary(self) -> Vocabulary:
        """The vocabulary for text that goes on from its prompt, so that a first token keeps its space."""
        own = self.vocabulary
        return (
            Vocabulary(own.tokens, own.eos_ids, special_ids=own.special_ids)
            if own.strips_leading_space
            else own
        )

    def _marked(
        self,
        fields: dict[str, Any],
        spellings: Spellings,
        inner: tuple[str, ...] = ("tool_calls", "function"),
    ) -> Message:
        """Mark a message, a call or its function. The template must still know its keys, role and type."""
        marked = {}
        for key, value in fields.items():
            if inner[:1] != (key,):
                value = spellings.marked(value, edges=key not in ("role", "type"))
            elif key == "tool_calls":
                value = [self._marked(call, spellings, inner[1:]) for call in value]
            else:
                value = self._marked(value, spellings, ())
            marked[spellings.marked(key, edges=False)] = value
        return marked

    def _tokens_of(self, pieces: list[str], own: Counter[str], spellings: Spellings) -> list[int]:
        """The tokens of a text in pieces, which may hold no more special tokens than the template wrote."""
        tokens = self._tokenize(pieces[0])
        for piece in pieces[1:]:
            tokens += _continuing(self._tokenize, piece)
        names = spellings.names
        found = Counter(names[token] for token in tokens if token in names and token != self._unknown_id)
        for name in found - own:
            raise ConfigError(
                f"This tokenizer can read some of the text only as the special token {name!r:.60}.",
                place="prompt",
                remedy="Take that token's spelling, and any look-alike of it, out of the messages.",
            )
        return tokens

    @cached_property
    def _spellings(self) -> Spellings:
        """The special tokens, and the added ones that the template writes, as text could pose as those."""
        text, added = self.writer.own_text(), self._names(self._added_ids()).items()
        markers = {token: name for token, name in added if len(name) > 1 and name in text}
        return Spellings(self._names(self.vocabulary.special_ids.union(self.vocabulary.eos_ids)) | markers)

    def _names(self, tokens: Iterable[int]) -> dict[int, str]:
        return {token: self.vocabulary.tokens[token].decode(errors="ignore") for token in tokens}


def _continuing(tokenize: Callable[[str], list[int]], text: str) -> list[int]:
    """Tokenize behind a line break and drop that, or SentencePiece would put a space before the text."""
    lead, tokens = tokenize("\n"), tokenize("\n" + text)
    return tokens[len(lead) :] if tokens[: len(lead)] == lead else tokenize(text)
