"""A model's chat template, given a conversation so that it shows all of it, or else an error."""

from __future__ import annotations

import copy
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from nobody_sampler.constraints.tools import history
from nobody_sampler.constraints.tools.display import shown_tools
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.runtimes.messages import Message, for_template
from nobody_sampler.work import Work

_PLACE = "chat template"
_USE_ANOTHER = "Use a model that was trained to call tools"


class ChatTemplate:
    """`apply` is the runtime's rendering of `source`. `tokens` spells `bos_token` and `eos_token`."""

    def __init__(
        self,
        source: str | None,
        apply: Callable[[list[Message], Mapping[str, Any]], str],
        tokens: Mapping[str, str],
    ) -> None:
        self.source, self._apply, self._tokens = source, apply, tokens

    def own_text(self) -> str:
        """Its source and some of what it writes, since a marker may be put together: '<|' + role + '|>'."""
        written, question = [self.source or ""], history.question()
        for messages in ([question], [{"role": "system", "content": "."}, question]):
            with suppress(ConfigError):
                written.append(self.render(messages, {}))
        with suppress(ConfigError):
            sample = history.sample_round(history.ONE_CALL, reasoning=history.THOUGHT)
            written.append(self._sample(history.shaped(sample, self._manner('{"tools": null}')), {}))
        return "\0".join(written)

    def readable(
        self, messages: list[Message], options: dict[str, Any]
    ) -> tuple[list[Message], dict[str, Any], str]:
        """The messages and the options in a shape in which the template shows them all, and its text."""
        if "developer" not in (self.source or ""):
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        messages = list(map(for_template, messages))
        has_tools = _has_openai_tools(options)  # those in a shape of the template's own cannot be checked
        if not has_tools and all(message["role"] in ("system", "user") for message in messages):
            return messages, options, self.render(messages, options)
        manner = self._manner(json.dumps(options | {"tools": None}))
        if not manner.writes_calls and any("tool_calls" in message for message in messages):
            raise _left_out("tool calls", f"{_USE_ANOTHER}, or write the calls as a message's content.")
        if not manner.writes_results and any(message["role"] == "tool" for message in messages):
            raise _left_out("the results of tools", f"{_USE_ANOTHER}, or give them as the user's words.")
        messages = history.shaped(messages, manner)
        if not has_tools:
            return messages, options, self.render(messages, options)
        if not manner.writes_tools and (manner.writes_calls or self.source is None):
            messages = history.with_tools_described(messages, options["tools"])
        try:
            text = self.render(messages, options)
        except ConfigError:
            options = options | {"tools": [self._showable(tool, options) for tool in options["tools"]]}
            text = self.render(messages, options)
        for function in (tool["function"] for tool in options["tools"]):
            # A tool's name alone may stand in the question by chance.
            keys = () if manner.writes_tools else function.get("parameters", {}).get("properties", ())
            if not all(word in text or json.dumps(word) in text for word in (function["name"], *keys)):
                remedy = f"{_USE_ANOTHER}, or describe each tool and its parameters in a message."
                raise _left_out("the tools", remedy)
        return messages, options, text

    def shown(self, definitions: list[dict[str, Any]], options: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The tools in the form in which this template shows the most of their schemas."""

        def render(tools: list[dict[str, Any]]) -> str:
            with suppress(ConfigError):
                return self.render([history.question()], {**options, "tools": tools})
            return ""

        return shown_tools(definitions, render)

    def _showable(self, tool: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        """The tool, with plainer types if the template fails on it."""
        for shown in (tool, history.with_plain_types(tool)):
            try:
                self.render([history.question()], options | {"tools": [shown]})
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
        return self.render(messages, options | {"tools": history.sample_tools()})

    def render(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        if self.source is None:  # the model just continues the text
            lines = (("" if m["role"] == "assistant" else "\n") + (m["content"] or "") for m in messages)
            return "".join(lines).removeprefix("\n")
        if "+ functions" in self.source:
            tools = options["tools"] if _has_openai_tools(options) else []
            options = history.variables_for(tools, time.strftime("%b %d %Y")) | dict(options)
        try:
            return self._apply(messages, options)
        except Exception as error:  # a template is a program that came with the model, and may raise anything
            if (text := self._render_in_sandbox(self.source, messages, options)) is not None:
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

        variables = copy.deepcopy({**self._tokens, **options, "messages": messages})
        variables |= {"add_generation_prompt": True, "strftime_now": time.strftime}
        with suppress(RenderError, SamplerError), Work(DEFAULT_LIMITS, "max_compile_steps", _PLACE):
            return Template(source, DEFAULT_LIMITS).render(variables)
        return None


def _has_openai_tools(options: Mapping[str, Any]) -> bool:
    try:
        return bool([tool["function"]["name"] + "" for tool in options["tools"]])
    except (KeyError, TypeError):
        return False


def _left_out(what: str, remedy: str) -> ConfigError:
    cause = f"This model's chat template leaves out {what}, so the model would not see them."
    return ConfigError(cause, place=_PLACE, remedy=remedy)
