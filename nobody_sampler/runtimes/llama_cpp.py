"""Run a config inside llama-cpp-python's completion calls.

Its logits hook cannot keep our promises. An exception there is swallowed, and generation goes on
unconstrained. A `Llama` also has one sampler and one cache, which a second stream takes from the first. So
for each step of a call we stand in for three of the model's methods. `generate` becomes our own loop,
`create_completion` gives our text, and `detokenize` is spared making theirs. The prompt, the chat format and
the result's shape remain llama-cpp-python's.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nobody_sampler.config import SamplerLike, as_config
from nobody_sampler.constraints import ToolCalls
from nobody_sampler.constraints.tools import TurnConstraint
from nobody_sampler.errors import ConfigError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.chat_templates import ChatTemplate
from nobody_sampler.runtimes.following import check_end_token, started
from nobody_sampler.runtimes.llama_cache import LlamaCache
from nobody_sampler.runtimes.messages import checked_messages
from nobody_sampler.runtimes.room import within
from nobody_sampler.runtimes.tools import TurnReader, after_prompt, for_turn, message_of
from nobody_sampler.runtimes.vocabularies import llama_vocabulary
from nobody_sampler.sampling.answers import Answer, answer_at
from nobody_sampler.sampling.run import Run

__all__ = ["create_chat_completion", "create_completion"]

# Any other argument would sample or constrain outside the config.
_PASSED_ON = ("echo", "model", "stream", "suffix", "tools")


def create_completion(config: SamplerLike, llm: Any, prompt: str | list[int], **options: Any) -> Any:
    """`llm.create_completion(prompt, **options)`, with this config picking every token.

    The result's `finish_reason` is ours: `"stop"`, `"closed"` or `"length"`. Beside it, `altered` lists the
    values that were changed in the model's place, and `overruled` those that the schema could not hold.
    """
    return _Completion(config, llm, options).run(lambda: llm.create_completion(prompt, **options))


def create_chat_completion(config: SamplerLike, llm: Any, messages: list[Any], **options: Any) -> Any:
    """`llm.create_chat_completion(messages, **options)`, as `create_completion`.

    The `tools` are enforced in the model's own format, and the message has `tool_calls`. A model's reasoning
    is apart from the answer, in `reasoning_content`.
    """
    # A chat format other than the file's template would show the tools in another way, or not at all.
    is_templated = llm.chat_handler is None and llm.chat_format == "chat_template.default"
    source = llm.metadata.get("tokenizer.chat_template") if is_templated else None
    choice, vocabulary = options.pop("tool_choice", None), llama_vocabulary(llm, keep_leading_space=True)
    config = for_turn(as_config(config), options.pop("tools", None), choice or "auto", source, {}, vocabulary)
    given, calls = messages, config.constraint
    if isinstance(calls, ToolCalls):
        options["tools"], given = calls.tools, checked_messages(messages, "messages")
    if isinstance(calls, ToolCalls) and source is not None:
        template = _chat_template(source)
        messages, shown, _ = template.readable(given, {"tools": template.shown(calls.definitions, {})})
        options |= shown
    completion = _Completion(config, llm, options, given if isinstance(calls, TurnConstraint) else None)
    return completion.run(lambda: llm.create_chat_completion(messages, **options))


@lru_cache(maxsize=4)
def _chat_template(source: str) -> ChatTemplate:
    tokens = {"bos_token": "", "eos_token": ""}  # its text only shows which shape of messages it takes
    formatter = require("llama_cpp.llama_chat_format", "llama-cpp").Jinja2ChatFormatter(source, **tokens)
    return ChatTemplate(
        source, lambda messages, options: formatter(messages=messages, **options).prompt, tokens
    )


def _detokenize(
    theirs: Callable[..., bytes],
    thread: int,
    tokens: list[int],
    prev_tokens: Any = None,
    special: bool = False,
) -> bytes:
    """Blanks in place of a completion's own text, which it spells anew after each token and we never use."""
    is_unused = prev_tokens is not None and threading.get_ident() == thread
    return b" " * len(tokens) if is_unused else theirs(tokens, prev_tokens, special)


class _Completion:
    """One call. With `messages`, its text is read as the turn that follows them."""

    def __init__(
        self, config: SamplerLike, llm: Any, options: dict[str, Any], messages: list[Any] | None = None
    ) -> None:
        for name in options.keys() - _PASSED_ON:
            raise ConfigError(
                f"llama-cpp-python would apply {name} outside the config.",
                place=name,
                remedy=f"Say it in the config. These arguments are passed on: {', '.join(_PASSED_ON)}.",
            )
        if llm.draft_model is not None:
            raise ConfigError(
                "A draft model works only inside llama-cpp-python's own sampling loop.",
                place="draft_model",
                remedy="Load the model without one.",
            )
        self._llm, self._messages = llm, messages
        self._cache = LlamaCache(llm)
        self._is_stream = bool(options.get("stream"))
        self._config = as_config(config)
        # A completion continues its prompt, so a first token's space is part of the text.
        self._vocabulary = llama_vocabulary(llm, keep_leading_space=True)
        check_end_token(self._vocabulary)
        chain = self._config.compile(self._vocabulary)  # a bad config fails here, before the model runs
        self._run, self._has_run = Run(chain.setup, chain.now), False
        self._reader = TurnReader(self._run)

    def run(self, create: Callable[[], Any]) -> Any:
        result = self._standing_in(create)
        return self._stream(result) if self._is_stream else self._with_our_ending(result)

    def _stream(self, chunks: Iterator[Any]) -> Iterator[Any]:
        while (chunk := self._standing_in(lambda: next(chunks, None))) is not None:
            yield self._with_our_ending(chunk)

    def _standing_in(self, step: Callable[[], Any]) -> Any:
        attributes = vars(self._llm)
        ours: dict[str, Any] = {"generate": self._generate, "create_completion": self._create_completion}
        with self._cache.lock:
            ours["detokenize"] = partial(_detokenize, self._llm.detokenize, threading.get_ident())
            theirs = {name: attributes[name] for name in ours if name in attributes}
            try:
                attributes.update(ours)
                return step()
            finally:
                for name in ours:
                    attributes.pop(name, None)
                attributes.update(theirs)

    def _with_our_ending(self, result: Any) -> Any:
        if not self._has_run:
            raise ConfigError(
                "This chat handler made its reply without Llama.generate, so the config was not applied.",
                place="chat_handler",
                remedy="Load the model without it, or use Chat.from_llama.",
            )
        (choice,) = result["choices"]
        if choice["finish_reason"] is not None:
            answer = self._answer()
            choice.update(
                finish_reason=answer.finish_reason, altered=answer.altered, overruled=answer.overruled
            )
            if self._messages is not None:
                self._add_calls(choice, message_of(self._reader.last(answer)))
        return result

    def _add_calls(self, choice: dict[str, Any], message: dict[str, Any]) -> None:
        if "tool_calls" in message and choice["finish_reason"] == "stop":
            choice["finish_reason"] = "tool_calls"
        if not self._is_stream:
            choice["message"] = message
            return
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        choice["delta"] = {key: value for key, value in message.items() if key not in ("role", "content")}

    def _answer(self) -> Answer:
        return answer_at(self._run.setup, self._run.now)

    def _text(self, is_last: bool) -> str:
        if self._messages is not None:
            return (self._reader.last(self._answer()) if is_last else self._reader.so_far()).content
        return self._run.setup.text(self._run.now) if is_last else self._run.settled_text

    def _create_completion(
        self, prompt: Any, *, stop: str | list[str] | None = None, echo: bool = False, **arguments: Any
    ) -> Any:
        """Its own text would lose any token over 32 bytes, and could not stop at a special token."""
        if stop and self._config.constraint is None:  # a chat format's, which must not cut a constrained text
            stops = [stop] if isinstance(stop, str) else stop
            self._config = self._config.replace(
                stop_strings=(*self._config.stop_strings, *filter(None, stops))
            )
        arguments |= {"max_tokens": None, "stopping_criteria": None}  # the chain ends the text
        result = type(self._llm).create_completion(self._llm, prompt, **arguments)
        if arguments.get("stream"):
            return self._with_our_text(result)
        result["choices"][0]["text"] = (prompt if echo else "") + self._run.setup.text(self._run.now)
        return result

    def _with_our_text(self, chunks: Iterator[Any]) -> Iterator[Any]:
        given = 0
        for chunk in chunks:
            (choice,) = chunk["choices"]
            is_last = choice["finish_reason"] is not None
            if piece := self._text(is_last)[given:]:
                given += len(piece)
                yield chunk | {"choices": [choice | {"text": piece, "finish_reason": None}]}
            if is_last:
                yield chunk

    def _generate(self, prompt: Sequence[int], **_: Any) -> Iterator[int]:
        """Yield the text's tokens and then an end token, as `Llama.generate` does."""
        vocabulary, cache, tokens = self._vocabulary, self._cache, list(prompt)
        room = cache.context_size - len(tokens)
        if not tokens or room < 1:
            cause = f"The prompt takes {len(tokens):,} tokens, and the context has {cache.context_size:,}."
            raise ConfigError(
                cause, place="prompt", remedy="Give a prompt of at least one token that leaves room in n_ctx."
            )
        config = self._config if self._messages is None else after_prompt(self._config, tokens, vocabulary)
        start = started(within(config, vocabulary, room), vocabulary, np.array(tokens))
        run = Run(*start, lambda count: cache.suppressed, room=room)
        self._run, self._has_run, given = run, True, 0
        self._reader = TurnReader(run, self._messages or ())
        while not run.finished and run.now.count < room:
            run.advance(cache.logits(tokens + run.tokens, 1)[0])
            for moment in run.settled.generated(given):
                given += 1
                if moment.token not in self._config.stop_token_ids:
                    yield moment.token
        yield vocabulary.eos_ids[0]
