"""From messages to the tokens that the model's own runtime would give it.

There is one difference: a special token's spelling in a message stays text (see `spellings`). In a
conversation with tools, so does a marker such as `<tool_call>` that is a token without being a special one.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from nobody_sampler.chat.messages import Message, for_template
from nobody_sampler.chat.spellings import Spellings
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.answers import warn
from nobody_sampler.vocabulary import Vocabulary


class Prompter(ABC):
    """A model's chat template and tokenizer.

    Attributes:
        template: the source of the chat template, if there is one.
    """

    vocabulary: Vocabulary
    template: str | None
    _opening: list[int]  # the tokens that the runtime puts before a prompt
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

    def encode(self, messages: list[Message], options: Mapping[str, Any] | None = None) -> list[int]:
        """The prompt for the next reply. Only the template's own text can become a special token."""
        options = dict(options or {})
        has_tools = options.get("tools") or any(m["role"] == "tool" or m.get("tool_calls") for m in messages)
        spellings = self._tool_spellings if has_tools else self._spellings
        shaped, text = self._readable(messages, options)
        if options.get("tools") and not _names_a_tool(text, options["tools"]):
            warn("This model's chat template leaves out the tools. Describe them in a message.", UserWarning)
        marked = [self._marked(each, spellings) for each in shaped], spellings.marked(options, edges=False)
        pieces, own = spellings.pieces(text if marked == (shaped, options) else self._render(*marked))
        if len(pieces) == 1 and spellings.marked([shaped, options], edges=False) == [shaped, options]:
            pieces, own = spellings.pieces(text)  # a mark can change how a template sorts or compares
        tokens = self._tokens_of(pieces, own, spellings)
        return tokens if tokens[: len(self._opening)] == self._opening else self._opening + tokens

    def encode_text(self, text: str) -> list[int]:
        """The tokens of a reply that is this text."""
        spellings = self._spellings
        return self._tokens_of(*spellings.pieces(spellings.marked(text, edges=False)), spellings)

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

    def _readable(self, messages: list[Message], options: Mapping[str, Any]) -> tuple[list[Message], str]:
        """The messages in a shape in which the template shows their tool calls, and its text for them."""
        if "developer" not in (self.template or ""):
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        names = {call["function"]["name"] for m in messages for call in m.get("tool_calls") or ()}
        results: list[tuple[list[Message], str] | ConfigError] = []
        for as_openai in (False, True):
            shaped = [for_template(message, as_openai=as_openai) for message in messages]
            try:
                text = self._render(shaped, options)
            except ConfigError as error:
                results.append(error)
                continue
            if not names or any(name in text for name in names):
                return shaped, text
            results.append((shaped, text))
        if isinstance(results[0], ConfigError):
            raise results[0]
        warn("This model's chat template leaves out tool calls, so the model will not see them.", UserWarning)
        return results[0]

    def _render(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        if self.template is None:  # the model just continues the text
            lines = (("" if m["role"] == "assistant" else "\n") + (m["content"] or "") for m in messages)
            return "".join(lines).removeprefix("\n")
        try:
            return self._apply_template(messages, options)
        except Exception as error:  # a template is a program that came with the model, and may raise anything
            raise ConfigError(
                f"The model's chat template refused the conversation: {error}",
                place="chat template",
                remedy="Some templates allow no system prompt or no tools, or want the roles to take turns.",
            ) from error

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
        return Spellings(self._names(self.vocabulary.special_ids.union(self.vocabulary.eos_ids)))

    @cached_property
    def _tool_spellings(self) -> Spellings:
        """With the added tokens that the template writes, by which a tool's result could pose as a turn."""
        added = self._names(self._added_ids()).items()
        markers = {token: name for token, name in added if len(name) > 1 and name in (self.template or "")}
        return Spellings(self._spellings.names | markers)

    def _names(self, tokens: Iterable[int]) -> dict[int, str]:
        return {token: self.vocabulary.tokens[token].decode(errors="ignore") for token in tokens}


def _names_a_tool(text: str, tools: Any) -> bool:
    """Tools in a shape of the template's own, which only `template_options` can give, count as named."""
    try:
        names = [tool["function"]["name"] for tool in tools]
        return any(name in text or json.dumps(name) in text for name in names)
    except (KeyError, TypeError):
        return True


def _continuing(tokenize: Callable[[str], list[int]], text: str) -> list[int]:
    """Tokenize behind a line break and drop that, or SentencePiece would put a space before the text."""
    lead, tokens = tokenize("\n"), tokenize("\n" + text)
    return tokens[len(lead) :] if tokens[: len(lead)] == lead else tokenize(text)
