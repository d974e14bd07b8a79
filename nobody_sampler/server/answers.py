"""A chat's replies as OpenAI's completions and chunks.

Invariant: a choice ends as "stop" or "tool_calls" only if it is whole, and nothing in it was changed without
the request's leave. Nothing of one request is left in the chat for the next, but the model's cached prefix.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any

from nobody_sampler.chat import Chat, Reply
from nobody_sampler.chat.logprobs import Alternative, TokenLogprob
from nobody_sampler.constraints import ToolFormat
from nobody_sampler.errors import ConfigError, ConstraintError, OverruledError, SamplerError
from nobody_sampler.runtimes.requests import Asked, read_request, serving_limits
from nobody_sampler.server.bodies import ChatBody, CompletionBody

Data = dict[str, Any]

_LEAST_LOGPROB = -9999.0  # OpenAI's spelling of minus infinity, which JSON lacks


class Answerer:
    """Answers requests with a chat, which it owns from now on. The chat's sampler is their default.

    Args:
        name: the model's, as clients give it.
        tool_format: how the model writes a call, if its template does not show that.
    """

    def __init__(self, chat: Chat, name: str, tool_format: ToolFormat | None = None) -> None:
        self.name, self._chat, self._tool_format = name, chat, tool_format
        self._default, self._limits = chat.sampler_config, serving_limits()

    def answer(self, body: ChatBody | CompletionBody) -> Iterator[Data | None]:
        """Yield the chunks of a stream, or else one completion. A step with nothing to send yields None."""
        is_chat, asked = isinstance(body, ChatBody), self._read(body)
        kind = ("chat.completion" + ".chunk" * body.stream) if is_chat else "text_completion"
        head = {"id": f"cmpl-{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}
        head |= {"model": self.name} | ({"notes": asked.notes} if asked.notes else {})
        choices, read, written = [], 0, 0
        prompts = body.prompt if isinstance(body, CompletionBody) else [None]
        for index, (prompt, number) in enumerate(product(prompts, range(body.n))):
            reply, start = self._begin(body, asked, prompt, number)
            choice = (_ChatChoice if is_chat else _Choice)(self._chat, reply, index, start)
            while reply.finish_reason is None:
                reply.advance()
                news = body.stream and choice.news()
                yield head | {"choices": [news]} if news else None
            ending = _ending(reply, asked)
            if body.stream:
                yield from (head | {"choices": [each]} for each in choice.last_chunks(ending))
            else:
                choices.append(choice.whole() | ending)
            read += reply.prompt_tokens if number == 0 else 0
            written += len(reply.token_ids[: asked.config.max_tokens])  # an end token may come after those
        if not body.stream or body.stream_options.get("include_usage"):
            usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
            yield head | {"choices": choices, "usage": usage}

    def _read(self, body: ChatBody | CompletionBody) -> Asked:
        fields, tool_format = body.others, None
        if fields.get("tools") and not isinstance(body, ChatBody):
            raise ConfigError("A raw prompt has no tools.", place="tools", remedy="Use /v1/chat/completions.")
        if fields.get("tools") and isinstance(body, ChatBody):
            tool_format = self._tool_format or self._chat.tool_format(body.template_options())
        return read_request(fields, self._default, tool_format, self._limits)

    def _begin(
        self, body: ChatBody | CompletionBody, asked: Asked, prompt: Any, number: int
    ) -> tuple[Reply, str]:
        """The reply for the choice with this number, and the start of its text that the client gave."""
        chat, seed = self._chat, asked.config.seed
        chat.history = []
        chat.set_sampler_config(asked.config.replace(seed=None if seed is None else (seed + number) % 2**64))
        if isinstance(body, CompletionBody):
            return chat.complete(prompt, logprobs=body.logprobs), ""
        messages, start = body.conversation()
        try:
            return chat.ask(
                messages,
                tools=asked.tools,
                show_schema=body.show_schema,
                logprobs=body.top_logprobs if body.logprobs or body.top_logprobs else None,
                template_options=body.template_options(),
                prefill=start,
            ), start
        except SamplerError as error:
            error.place = error.place.replace("prompt", "messages", 1)
            raise


def _ending(reply: Reply, asked: Asked) -> Data:
    """How a choice ended, and what was changed in it. An overruled value that `parsed` refuses is raised."""
    reason = "length"
    if reply.finish_reason != "length" and (asked.has_own_leave or not reply.altered):
        try:
            reply.check()
            reason = "tool_calls" if reply.tool_calls else "stop"
        except OverruledError:
            raise
        except ConstraintError:
            reason = "length"
    return {"finish_reason": reason, "altered": reply.altered, "overruled": reply.overruled}


class _Choice:
    """One choice of /v1/completions. It remembers how much of its reply has been sent."""

    def __init__(self, chat: Chat, reply: Reply, index: int, start: str) -> None:
        self._chat, self._reply, self._index = chat, reply, index
        self._sent = {"text": len(start), "reasoning": 0, "logprobs": 0}

    def news(self) -> Data | None:
        """The next chunk's choice, if the reply has grown."""
        return self._with({"text": text}) if (text := self._new("text")) else None

    def last_chunks(self, ending: Data) -> list[Data]:
        return [self.whole() | ending]

    def whole(self) -> Data:
        return self._with({"text": self._new("text")})

    def _new(self, name: str) -> Any:
        """What has been added to this attribute of the reply since it was last asked for."""
        new = getattr(self._reply, name)[self._sent[name] :]
        self._sent[name] += len(new)
        return new

    def _with(self, fields: Data) -> Data:
        logprobs, ends = None, self._chat.vocabulary.eos_ids
        if self._reply.logprobs is not None:
            logprobs = self._logprobs([each for each in self._new("logprobs") if each.id not in ends])
        return {"index": self._index, **fields, "logprobs": logprobs, "finish_reason": None}

    def _logprobs(self, tokens: list[TokenLogprob]) -> Data:
        *offsets, self._sent["offset"] = accumulate(
            (len(each.text) for each in tokens), initial=self._sent.get("offset", 0)
        )
        return {
            "tokens": [each.text for each in tokens],
            "token_logprobs": [_finite(each) for each in tokens],
            "top_logprobs": [{other.text: _finite(other) for other in each.alternatives} for each in tokens],
            "text_offset": offsets,
        }


class _ChatChoice(_Choice):
    """One choice of /v1/chat/completions. Calls are sent whole, once they are known to be sound."""

    _has_begun = False

    def news(self) -> Data | None:
        delta = self._texts() | ({} if self._has_begun else {"role": "assistant"})
        self._has_begun = True
        return self._with({"delta": delta}) if delta else None

    def last_chunks(self, ending: Data) -> list[Data]:
        calls = [call | {"index": at} for at, call in enumerate(self._calls())]
        rest = [self.news(), self._with({"delta": {"tool_calls": calls}}) if calls else None]
        return [*filter(None, rest), self._with({"delta": {}}) | ending]

    def whole(self) -> Data:
        calls = self._calls()
        message = {"content": None, "tool_calls": calls} if calls else {"content": ""}
        return self._with({"message": {"role": "assistant"} | message | self._texts()})

    def _texts(self) -> Data:
        """Clients look for the reasoning under one of two names."""
        reasoning = self._new("reasoning")
        texts = {"content": self._new("text"), "reasoning_content": reasoning, "reasoning": reasoning}
        return {name: text for name, text in texts.items() if text}

    def _calls(self) -> list[Data]:
        last = self._chat.history[-1] if self._reply.token_ids else {}
        return list(last.get("tool_calls", ()))

    def _logprobs(self, tokens: list[TokenLogprob]) -> Data:
        def entry(token: TokenLogprob | Alternative) -> Data:
            spelling = b"".join(self._chat.vocabulary.tokens[token.id : token.id + 1])  # logits may be padded
            return {"token": token.text, "logprob": _finite(token), "bytes": list(spelling)}

        return {
            "content": [entry(each) | {"top_logprobs": [*map(entry, each.alternatives)]} for each in tokens]
        }


def _finite(token: TokenLogprob | Alternative) -> float:
    return max(token.logprob, _LEAST_LOGPROB)
