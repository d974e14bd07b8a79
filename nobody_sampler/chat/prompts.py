"""From messages to the tokens that the model's own runtime would give it.

There is one difference: a special token's spelling in a message stays text (see `spellings`). So does a
marker that the template writes, such as `<tool_call>`, where that is a token without being a special one.
"""

from __future__ import annotations

import copy
import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from nobody_sampler.chat.messages import Message, for_template
from nobody_sampler.chat.spellings import Spellings
from nobody_sampler.constraints.tools import history
from nobody_sampler.constraints.tools.display import shown_tools
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.work import Work

_PLACE = "chat template"
_USE_ANOTHER = "Use a model that was trained to call tools"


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

    def encode(self, messages: list[Message], options: Mapping[str, Any] | None = None) -> list[int]:
        """The prompt for the next reply. Only the template's own text can become a special token."""
        spellings = self._spellings
        shaped, options, text = self._readable(messages, dict(options or {}))
        marked = [self._marked(each, spellings) for each in shaped], spellings.marked(options, edges=False)
        pieces, own = spellings.pieces(text if marked == (shaped, options) else self._render(*marked))
        if len(pieces) == 1 and spellings.marked([shaped, options], edges=False) == [shaped, options]:
            pieces, own = spellings.pieces(text)  # a mark can change how a template sorts or compares
        return self._opened(self._tokens_of(pieces, own, spellings))

    def encode_raw(self, text: str) -> list[int]:
        """The prompt for a text that takes no template. A special token's spelling becomes that token."""
        return self._opened(self._tokenize(text))

    def _opened(self, tokens: list[int]) -> list[int]:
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

    def _readable(
        self, messages: list[Message], options: dict[str, Any]
    ) -> tuple[list[Message], dict[str, Any], str]:
        """The messages and the options in a shape in which the template shows them all, and its text."""
        if "developer" not in (self.template or ""):
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        messages = list(map(for_template, messages))
        if any(message["role"] in ("assistant", "tool") for message in messages):
            manner = self._manner(json.dumps(options | {"tools": None}))
            if not manner.writes_calls and any("tool_calls" in message for message in messages):
                raise _left_out("tool calls", f"{_USE_ANOTHER}, or write the calls as a message's content.")
            if not manner.writes_results and any(message["role"] == "tool" for message in messages):
                raise _left_out("the results of tools", f"{_USE_ANOTHER}, or give them as the user's words.")
            messages = history.shaped(messages, manner)
        if not _has_openai_tools(options):  # those in a shape of the template's own cannot be checked
            return messages, options, self._render(messages, options)
        try:
            text = self._render(messages, options)
        except ConfigError:
            options = options | {"tools": [self._showable(tool, options) for tool in options["tools"]]}
            text = self._render(messages, options)
        names = (tool["function"]["name"] for tool in options["tools"])
        if not all(name in text or json.dumps(name) in text for name in names):
            raise _left_out("the tools", f"{_USE_ANOTHER}, or name and describe each tool in a message.")
        return messages, options, text

    def shown(self, definitions: list[dict[str, Any]], options: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The tools in the form in which this template shows the most of their schemas."""

        def render(tools: list[dict[str, Any]]) -> str:
            with suppress(ConfigError):
                return self._render([history.question()], {**options, "tools": tools})
            return ""

        return shown_tools(definitions, render)

    def _showable(self, tool: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        """The tool, with plainer types if the template fails on it."""
        for shown in (tool, history.with_plain_types(tool)):
            try:
                self._render([history.question()], options | {"tools": [shown]})
                return shown
            except ConfigError as error:
                reason = error.__cause__
        cause = f"The model's chat template fails on the tool {tool['function']['name']!r:.60}: {reason}"
        raise ConfigError(cause, place="tools", remedy=f"{_USE_ANOTHER}, or simplify the tool's schema.")

    @cached_property
    def _manner(self) -> Callable[[str], history.Manner]:
        """The template's manner under some options, which are given as JSON."""

        def manner(options: str) -> history.Manner:
            return history.manner_of(lambda messages: self._sample(messages, json.loads(options)))

        return lru_cache(maxsize=8)(manner)

    def _sample(self, messages: list[Message], options: dict[str, Any]) -> str:
        return self._render(messages, options | {"tools": history.sample_tools()})

    def _render(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        if self.template is None:  # the model just continues the text
            lines = (("" if m["role"] == "assistant" else "\n") + (m["content"] or "") for m in messages)
            return "".join(lines).removeprefix("\n")
        if "+ functions" in self.template:
            tools = options["tools"] if _has_openai_tools(options) else []
            options = history.variables_for(tools, time.strftime("%b %d %Y")) | dict(options)
        try:
            return self._apply_template(messages, options)
        except Exception as error:  # a template is a program that came with the model, and may raise anything
            if (text := self._render_in_sandbox(self.template, messages, options)) is not None:
                return text
            raise ConfigError(
                f"The model's chat template refused the conversation: {error}",
                place=_PLACE,
                remedy="Some templates allow no system prompt or no tools, or want the roles to take turns.",
            ) from error

    def _render_in_sandbox(
        self, source: str, messages: list[Message], options: Mapping[str, Any]
    ) -> str | None:
        """Unlike the runtimes' Jinja, ours lets a template change its own lists, as Kimi K2's does."""
        from nobody_sampler.constraints.tools.templates.sandbox import RenderError, Template  # loads jinja2

        variables = copy.deepcopy({**self._template_tokens, **options, "messages": messages})
        variables |= {"add_generation_prompt": True, "strftime_now": time.strftime}
        with suppress(RenderError, SamplerError), Work(DEFAULT_LIMITS, "max_compile_steps", _PLACE):
            return Template(source, DEFAULT_LIMITS).render(variables)
        return None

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
        written = [self.template or ""]  # some markers are put together, as in '<|' + role + '|>'
        with suppress(ConfigError):
            written.append(self._render([{"role": "system", "content": "."}, history.question()], {}))
        with suppress(ConfigError):
            written.append(self._render([history.question()], {}))
        with suppress(ConfigError):
            sample = history.sample_round(history.ONE_CALL, reasoning=history.THOUGHT)
            written.append(self._sample(history.shaped(sample, self._manner('{"tools": null}')), {}))
        text, added = "\0".join(written), self._names(self._added_ids()).items()
        markers = {token: name for token, name in added if len(name) > 1 and name in text}
        return Spellings(self._names(self.vocabulary.special_ids.union(self.vocabulary.eos_ids)) | markers)

    def _names(self, tokens: Iterable[int]) -> dict[int, str]:
        return {token: self.vocabulary.tokens[token].decode(errors="ignore") for token in tokens}


def _has_openai_tools(options: Mapping[str, Any]) -> bool:
    try:
        return bool([tool["function"]["name"] + "" for tool in options["tools"]])
    except (KeyError, TypeError):
        return False


def _left_out(what: str, remedy: str) -> ConfigError:
    cause = f"This model's chat template leaves out {what}, so the model would not see them."
    return ConfigError(cause, place=_PLACE, remedy=remedy)


def _continuing(tokenize: Callable[[str], list[int]], text: str) -> list[int]:
    """Tokenize behind a line break and drop that, or SentencePiece would put a space before the text."""
    lead, tokens = tokenize("\n"), tokenize("\n" + text)
    return tokens[len(lead) :] if tokens[: len(lead)] == lead else tokenize(text)
