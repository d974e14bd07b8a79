"""A conversation: its history, its sampler, and the room that is left in the model's context.

Each turn renders the whole history with the model's chat template. The model runs only the tokens that differ
from those in its key-value cache, so earlier turns are not paid for again.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from nobody_sampler.chat.extraction import Extraction
from nobody_sampler.chat.labels import label_probabilities, label_tokens
from nobody_sampler.chat.llama_model import LlamaModel
from nobody_sampler.chat.messages import with_schema
from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.chat.passes import Passes
from nobody_sampler.chat.reply import Reply, as_message
from nobody_sampler.chat.transformers_model import TransformersModel
from nobody_sampler.checks import AnyText, Count, Flag, Length, Model
from nobody_sampler.config import SamplerConfig, SamplerLike, SamplerPresets, as_config
from nobody_sampler.constraints import ToolCalls, ToolFormat
from nobody_sampler.errors import ConfigError, ConstraintError, TokenRejectedError
from nobody_sampler.runtimes.messages import Message, checked_messages, plain_data
from nobody_sampler.runtimes.tools import (
    after_prompt,
    answer_constraint,
    answer_header,
    for_turn,
    tool_format,
)
from nobody_sampler.runtimes.transformers import UNSTATED_CONTEXT
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.logits import without
from nobody_sampler.sampling.reports import StepReport
from nobody_sampler.vocabulary import Vocabulary, checked_ids

Prompt = str | Sequence[Mapping[str, Any]]

_SET_BY_THE_CHAT = (
    *("messages", "conversation", "chat_template", "bos_token", "eos_token"),
    *("add_generation_prompt", "continue_final_message", "tokenize"),
)


class _Arguments(Model):
    """The arguments of a chat's methods that are single values."""

    system_prompt: AnyText | None = Field(None, description="It is the first message's text.")
    context_size: Length | None = Field(None, description="It is a number of tokens.")
    drafts: Flag | None = Field(None, description="With None, the chat decides.")
    prompt: AnyText = ""
    prefill: AnyText | None = Field(None, description="It is the text with which the reply starts.")
    show_schema: Flag = False
    logprobs: Count | None = Field(None, description="It is the number of alternatives for each token.")


class ContextFullError(ConfigError):
    """The conversation leaves no room for a reply. The chat is unchanged."""


class Chat:
    """A conversation with one model. Make one with `from_path`, `from_transformers` or `from_llama`.

    Args:
        sampler: a config, a builder, a preset's name or a path. Without one, the settings that the model
            ships are used, or else the preset `default`.
        system_prompt: the first message of the conversation.
        context_size: the most tokens that the conversation may take, if fewer than the model allows. For a
            model that states no limit, the default is 4,096.
        drafts: guess the next tokens and check several in one pass of the model. `None` does so where the
            model works in float32, and only while it is quicker.
    """

    def __init__(
        self,
        model: LanguageModel,
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
        drafts: bool | None = None,
    ) -> None:
        if not isinstance(model, LanguageModel):
            raise ConfigError(
                "A chat is not made directly from a model's name or a runtime's model.",
                place="model",
                remedy="Use Chat.from_path, Chat.from_transformers or Chat.from_llama.",
            )
        given = _Arguments(system_prompt=system_prompt, context_size=context_size, drafts=drafts)
        self._model = model
        self._context_size = min(
            filter(None, (given.context_size, model.context_size)), default=UNSTATED_CONTEXT
        )
        self._passes = Passes(model, drafts, self._context_size)
        system = {"role": "system", "content": given.system_prompt}
        self._given: list[Message] = [] if system_prompt is None else [system]
        self._turns: list[tuple[list[Message], Reply]] = []  # they follow the messages that were given
        self.set_sampler_config(sampler)

    @classmethod
    def from_path(
        cls,
        model_path: str | PathLike[str],
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
        drafts: bool | None = None,
        **options: Any,
    ) -> Self:
        """Load a hub name or a folder with transformers, or a `.gguf` file with llama-cpp-python.

        `options` go to `AutoModelForCausalLM.from_pretrained` or to `llama_cpp.Llama`.
        """
        config = None if sampler is None else as_config(sampler)  # fail before a long download
        _Arguments(system_prompt=system_prompt, context_size=context_size, drafts=drafts)
        path = Path(model_path).expanduser()
        if path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir()):
            model: LanguageModel = LlamaModel.load(path, context_size, **options)
        else:
            model = TransformersModel.load(fspath(path if path.is_dir() else model_path), **options)
        return cls(model, config, system_prompt=system_prompt, context_size=context_size, drafts=drafts)

    @classmethod
    def from_transformers(
        cls,
        model: Any,
        tokenizer: Any,
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
        drafts: bool | None = None,
    ) -> Self:
        """Chat with a model that is already loaded. Many chats can share it."""
        loaded = TransformersModel(model, tokenizer)
        return cls(loaded, sampler, system_prompt=system_prompt, context_size=context_size, drafts=drafts)

    @classmethod
    def from_llama(
        cls,
        llm: Any,
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        drafts: bool | None = None,
    ) -> Self:
        """Chat with a `llama_cpp.Llama` that is already loaded. Many chats can share it."""
        return cls(LlamaModel(llm), sampler, system_prompt=system_prompt, drafts=drafts)

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's tokens."""
        return self._model.vocabulary

    def tool_format(self, template_options: Mapping[str, Any] | None = None) -> ToolFormat:
        """How the model writes a call, or `UnsupportedError` if its template does not make that sure."""
        return tool_format(
            self._model.template, json.dumps(_template_options(template_options), sort_keys=True)
        )

    @property
    def sampler_config(self) -> SamplerConfig:
        """The config for the next reply."""
        return self._config

    def set_sampler_config(self, sampler: SamplerLike | None) -> None:
        """Use another sampler from the next reply on. `None` goes back to the model's own settings."""
        if sampler is None:
            sampler = self._model.recommended_config() or SamplerPresets.default()
        config = as_config(sampler)
        # If it does not suit this model, the old one stays. Whether the model will reason is not yet known.
        config.replace(max_reasoning_tokens=None).compile(self.vocabulary)
        self._config = config

    @property
    def history(self) -> list[Message]:
        """A copy of the messages so far. A turn counts once its reply has begun.

        Assign a list of messages to put it in the place of them all, the system prompt too.
        """
        messages = list(self._given)
        for asked, reply in self._turns:
            if reply.token_ids:
                messages += [*asked, as_message(reply)]
        return copy.deepcopy(messages)

    @history.setter
    def history(self, messages: Sequence[Mapping[str, Any]]) -> None:
        self._given, self._turns = checked_messages(messages, "history"), []

    def reset_history(self) -> None:
        """Forget every turn. The system prompt stays."""
        self.history = list(
            takewhile(lambda message: message["role"] in ("system", "developer"), self._given)
        )

    def ask(
        self,
        prompt: Prompt,
        *,
        tools: Iterable[Any] | ToolCalls | None = None,
        tool_choice: str | Mapping[str, Any] = "auto",
        show_schema: bool = False,
        prefill: str | None = None,
        logprobs: int | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Begin the reply to a prompt. An earlier reply that is still being read stops where it is.

        Args:
            prompt: the user's text, or a list of messages in OpenAI's shape. They join the history.
            tools: what the model may call in this reply: typed functions, pydantic models, or OpenAI's or
                MCP's dicts. The sampler's constraint then holds for a reply that calls none.
            tool_choice: "auto", "required", "none", or the name of the tool to call.
            show_schema: show the model the sampler's JSON schema, which it does not otherwise see.
            prefill: the start of the answer. It counts towards the constraint, but not `max_tokens`.
            logprobs: fill the reply's `logprobs`, with this many alternatives for each token.
            template_options: variables for the chat template, such as `{"enable_thinking": False}`.
        """
        given = _Arguments(show_schema=show_schema, prefill=prefill, logprobs=logprobs)
        asked, options = _messages(prompt), _template_options(template_options)
        messages = [*self.history, *asked]
        config, tokens = self._turn(self._config, messages, tools, tool_choice, options, show_schema)
        chain, bounded_by_context = self._chain(config, tokens, given.prefill or "")
        reply = Reply(self._passes, chain, tokens, messages, bounded_by_context, given.logprobs)
        if self._turns:
            self._turns[-1][1].stop()
        self._turns.append((asked, reply))
        self._passes.forget()
        return reply

    def complete(self, prompt: str | Sequence[int], *, logprobs: int | None = None) -> Reply:
        """Continue a text or some token ids as they are, with no template. The history plays no part.

        Unlike in a message, a special token's spelling in the text becomes that token.
        """
        model, alternatives = self._model, _Arguments(logprobs=logprobs).logprobs
        if isinstance(prompt, str):
            tokens = model.encode_raw(_Arguments(prompt=prompt).prompt)
        else:
            tokens = list(checked_ids(model.vocabulary, prompt, "prompt"))
        chain, bounded_by_context = self._chain(self._config, tokens, vocabulary=model.continuing_vocabulary)
        self._passes.forget()
        return Reply(self._passes, chain, tokens, [], bounded_by_context, alternatives)

    def extract(
        self,
        text: str,
        schema: Any,
        *,
        sampler: SamplerLike | None = None,
        instructions: str | None = None,
        show_schema: bool = True,
    ) -> Any:
        """The record in a text: an instance of `schema` if that is a Python type, or else JSON data.

        The model sees the system prompt and no earlier turn, and the history is unchanged. This raises
        whatever `Reply.parsed` would.

        Args:
            sampler: in place of greedy picks with room for 1,024 tokens. `schema` replaces its constraint.
            instructions: what to ask, in place of a general request. They stand before the text.
            show_schema: put the schema in the prompt.
        """
        return Extraction(self, schema, sampler, instructions, show_schema).reply(text).parsed()

    def extract_many(
        self,
        texts: Iterable[str],
        schema: Any,
        *,
        batch_size: int = 8,
        sampler: SamplerLike | None = None,
        instructions: str | None = None,
        show_schema: bool = True,
        progress: bool | None = None,
    ) -> Iterator[Reply]:
        """Yield a finished reply for each text, in order. A text that fails raises only from its `parsed`.

        Args:
            batch_size: the most texts in one pass of the model.
            progress: draw a bar on standard error. `None` does so on a terminal and in a notebook.

        The other arguments are those of `extract`.
        """
        extraction = Extraction(self, schema, sampler, instructions, show_schema)
        return extraction.replies(texts, self._passes, batch_size, progress)

    def classify(
        self, prompt: Prompt, labels: Iterable[str], *, template_options: Mapping[str, Any] | None = None
    ) -> dict[str, float]:
        """The probability of each label as the whole reply to a prompt, given that the reply is one of them.

        The model does not see the labels unless the conversation names them. The sampler plays no part, and
        the history is unchanged.
        """
        labelled = label_tokens(self._model, labels)
        messages, options = [*self.history, *_messages(prompt)], _template_options(template_options)
        config, tokens = self._turn(SamplerConfig(), messages, None, "auto", options)
        tokens += self._model.encode_text("", answer_header(config.constraint))  # no label is reasoning
        _check_not_empty(tokens)
        if len(tokens) + max(map(len, labelled.values())) > self._context_size:
            raise self._context_full(len(tokens))
        return label_probabilities(self._model, tokens, labelled)

    def explain(self, prompt: Prompt, *, leading: int = 10) -> list[StepReport]:
        """What each step would do to the first token of the reply to a prompt. The history is unchanged."""
        model, (config, tokens) = (
            self._model,
            self._turn(self._config, [*self.history, *_messages(prompt)], None, "auto", {}),
        )
        chain, _ = self._chain(config, tokens)
        return chain.explain(without(model.next_logits(tokens), model.suppressed(0)), leading=leading)

    def _turn(
        self,
        config: SamplerConfig,
        messages: list[Message],
        tools: Any,
        choice: Any,
        options: dict[str, Any],
        show_schema: bool = False,
    ) -> tuple[SamplerConfig, list[int]]:
        """The config and the prompt for the reply to these messages."""
        model = self._model
        if "tools" in options and (tools is not None or isinstance(config.constraint, ToolCalls)):
            raise ConfigError(
                "The tools are given twice.", place="template_options", remedy="Leave them out here."
            )
        config = for_turn(config, tools, choice, model.template, options, model.vocabulary)
        if show_schema:
            messages = with_schema(messages, answer_constraint(config.constraint))
        if isinstance(calls := config.constraint, ToolCalls) and calls.definitions:
            options = options | {"tools": model.writer.shown(calls.definitions, options)}
        tokens = model.encode(messages, options)
        return after_prompt(config, tokens, model.vocabulary), tokens

    def _chain(
        self,
        config: SamplerConfig,
        tokens: list[int],
        prefill: str = "",
        vocabulary: Vocabulary | None = None,
    ) -> tuple[SamplerChain, bool]:
        """A reply's chain behind its prefill, and whether the context bounds it before `max_tokens` does."""
        _check_not_empty(tokens)
        model, vocabulary, room = self._model, vocabulary or self.vocabulary, self._context_size - len(tokens)
        start = model.encode_text(prefill, answer_header(config.constraint)) if prefill else []
        if room <= len(start):
            raise self._context_full(len(tokens) + len(start))
        bounded_by_context = config.max_tokens is None or room < config.max_tokens + len(start)
        limit = room if bounded_by_context or config.max_tokens is None else config.max_tokens + len(start)
        try:
            chain = config.replace(max_tokens=limit).compile(vocabulary)
        except ConfigError as error:
            if bounded_by_context and error.place == "max_tokens":
                raise self._context_full(len(tokens)) from error
            raise
        chain.reset(prompt=tokens)
        try:
            chain.now = chain.setup.after_prefill(chain.now, start)
        except TokenRejectedError:
            cause = f"No text that the constraint allows starts with {prefill!r:.80}."
            raise ConstraintError(
                cause, place="prefill", remedy="Give the start of a valid answer."
            ) from None
        return chain, bounded_by_context

    def _context_full(self, used: int) -> ContextFullError:
        return ContextFullError(
            f"The context is full: the conversation takes {used:,} of its {self._context_size:,} tokens, "
            "which leaves too few for a reply.",
            place="prompt",
            remedy="Call reset_history(), shorten the message, or load the model with a larger context_size.",
        )


def _messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": _Arguments(prompt=prompt).prompt}]
    if not isinstance(prompt, list | tuple) or not prompt:
        what = "an empty list" if isinstance(prompt, list | tuple) else type(prompt).__name__
        raise ConfigError(
            f"A prompt is text or a list of messages, not {what}.",
            place="prompt",
            remedy='Pass a str, or a list such as [{"role": "user", "content": "Hello"}].',
        )
    return checked_messages(prompt, "prompt")


def _template_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise ConfigError(
            f"The template's options are a dict, not {type(options).__name__}.",
            place="template_options",
            remedy='Write them as {"enable_thinking": False}.',
        )
    for name in _SET_BY_THE_CHAT:
        if name in (options or ()):
            raise ConfigError(
                f"The chat sets {name} itself.", place="template_options", remedy="Leave it out."
            )
    return dict(plain_data(options or {}, "template_options"))


def _check_not_empty(tokens: list[int]) -> None:
    if not tokens:
        raise ConfigError("The model has no text to go on from.", place="prompt", remedy="Give it some.")
