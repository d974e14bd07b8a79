"""A conversation: its history, its sampler, and the room that is left in the model's context.

Each turn renders the whole history with the model's chat template. The model runs only the tokens that differ
from those in its key-value cache, so earlier turns are not paid for again.
"""

from __future__ import annotations

from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from nobody_sampler.chat.llama_model import LlamaModel
from nobody_sampler.chat.model import LanguageModel, Message
from nobody_sampler.chat.reply import Reply
from nobody_sampler.chat.transformers_model import TransformersModel
from nobody_sampler.config import SamplerConfig, SamplerLike, SamplerPresets, as_config
from nobody_sampler.errors import ConfigError
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.reports import StepReport


class ContextFullError(ConfigError):
    """The conversation leaves no room for a reply. The chat is unchanged."""


class Chat:
    """A conversation with one model. Make one with `from_path`, `from_transformers` or `from_llama`.

    Args:
        sampler: a config, a builder, a preset's name or a path. Without one, the settings that the model
            ships are used, or else the preset `default`.
        system_prompt: the first message of the conversation.
        context_size: the most tokens that the conversation may take, if fewer than the model allows.
    """

    def __init__(
        self,
        model: LanguageModel,
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
    ) -> None:
        if not isinstance(model, LanguageModel):
            raise ConfigError(
                "A chat is not made directly from a model's name or a runtime's model.",
                place="model",
                remedy="Use Chat.from_path, Chat.from_transformers or Chat.from_llama.",
            )
        _check_context_size(context_size)
        self._model = model
        self._context_size = min(context_size or model.context_size, model.context_size)
        self._system = [] if system_prompt is None else [_message("system", system_prompt)]
        self._turns: list[tuple[Message, Reply]] = []
        self.set_sampler_config(sampler)

    @classmethod
    def from_path(
        cls,
        model_path: str | PathLike[str],
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
        **options: Any,
    ) -> Self:
        """Load a hub name or a folder with transformers, or a `.gguf` file with llama-cpp-python.

        `options` go to `AutoModelForCausalLM.from_pretrained` or to `llama_cpp.Llama`.
        """
        config = None if sampler is None else as_config(sampler)  # fail before a long download
        _check_context_size(context_size)
        path = Path(model_path).expanduser()
        if path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir()):
            model: LanguageModel = LlamaModel.load(path, context_size, **options)
        else:
            model = TransformersModel.load(fspath(path if path.is_dir() else model_path), **options)
        return cls(model, config, system_prompt=system_prompt, context_size=context_size)

    @classmethod
    def from_transformers(
        cls,
        model: Any,
        tokenizer: Any,
        sampler: SamplerLike | None = None,
        *,
        system_prompt: str | None = None,
        context_size: int | None = None,
    ) -> Self:
        """Chat with a model that is already loaded. Many chats can share it."""
        loaded = TransformersModel(model, tokenizer)
        return cls(loaded, sampler, system_prompt=system_prompt, context_size=context_size)

    @classmethod
    def from_llama(
        cls, llm: Any, sampler: SamplerLike | None = None, *, system_prompt: str | None = None
    ) -> Self:
        """Chat with a `llama_cpp.Llama` that is already loaded. Chats that take turns can share it."""
        return cls(LlamaModel(llm), sampler, system_prompt=system_prompt)

    @property
    def sampler_config(self) -> SamplerConfig:
        """The config for the next reply."""
        return self._config

    def set_sampler_config(self, sampler: SamplerLike | None) -> None:
        """Use another sampler from the next reply on. `None` goes back to the model's own settings."""
        if sampler is None:
            sampler = self._model.recommended_config() or SamplerPresets.default()
        config = as_config(sampler)
        config.compile(self._model.vocabulary)  # if it does not suit this model, the old one stays
        self._config = config

    @property
    def history(self) -> list[Message]:
        """The messages so far, as `{"role": ..., "content": ...}`. A turn counts once its reply has begun."""
        messages = list(self._system)
        for question, reply in self._turns:
            if reply.token_ids:
                messages += [question, {"role": "assistant", "content": reply.text}]
        return [dict(message) for message in messages]

    def reset_history(self) -> None:
        """Forget every turn. The system prompt stays."""
        self._turns = []

    def ask(self, prompt: str) -> Reply:
        """Begin the reply to a message. An earlier reply that is still being read stops where it is."""
        question = _message("user", prompt)
        reply = Reply(self._model, self._config.constraint, *self._prepare(question))
        if self._turns:
            self._turns[-1][1].stop()
        self._turns.append((question, reply))
        return reply

    def explain(self, prompt: str, *, leading: int = 10) -> list[StepReport]:
        """What each step would do to the first token of the reply to a message. The history is unchanged."""
        chain, tokens, _ = self._prepare(_message("user", prompt))
        return chain.explain(self._model.next_logits(tokens), leading=leading)

    def _prepare(self, question: Message) -> tuple[SamplerChain, list[int], bool]:
        """A reply's chain and prompt, and whether the context bounds it before `max_tokens` does."""
        tokens = self._model.encode([*self.history, question])
        if not tokens:
            raise ConfigError("The model has no text to go on from.", place="prompt", remedy="Give it some.")
        config, room = self._config, self._context_size - len(tokens)
        bounded_by_context = config.max_tokens is None or room < config.max_tokens
        try:
            # Under a constraint the room is a token budget like any other, so the text is still finished.
            chain = (config.replace(max_tokens=room) if bounded_by_context else config).compile(
                self._model.vocabulary
            )
        except ConfigError as error:  # the config itself compiled when it was set
            raise self._context_full(len(tokens)) from error
        chain.reset(prompt=tokens)
        return chain, tokens, bounded_by_context

    def _context_full(self, used: int) -> ContextFullError:
        return ContextFullError(
            f"The context is full: the conversation takes {used:,} of its {self._context_size:,} tokens, "
            "which leaves too few for a reply.",
            place="prompt",
            remedy="Call reset_history(), shorten the message, or load the model with a larger context_size.",
        )


def _message(role: str, content: str) -> Message:
    place = "prompt" if role == "user" else "system_prompt"
    if not isinstance(content, str):
        raise ConfigError(
            f"A message is text, not {type(content).__name__}.", place=place, remedy="Pass a str."
        )
    try:
        content.encode()
    except UnicodeEncodeError:
        raise ConfigError(
            "The message holds a lone surrogate, which is not text.",
            place=place,
            remedy="Decode its bytes with the right encoding.",
        ) from None
    return {"role": role, "content": content}


def _check_context_size(size: int | None) -> None:
    if size is not None and (type(size) is not int or size < 1):
        raise ConfigError(
            f"{size!r} is not a number of tokens.",
            place="context_size",
            remedy="Give a whole number above 0.",
        )
