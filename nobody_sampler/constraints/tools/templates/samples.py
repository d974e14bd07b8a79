"""Have a template write one turn, and cut out what follows the user's message."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nobody_sampler.errors import ConfigError, UnsupportedError

from ..history import (
    IDS,
    LATER,
    NAMES,
    QUESTION,
    Call,
    Manner,
    Message,
    manner_of_calls,
    question,
    sample_message,
    sample_tools,
    shaped,
    variables_for,
)
from .sandbox import PLACE, RenderError, Template

EOS = "<zq_eos>"


def unsure(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"The tool format of this template is not sure: {reason}.",
        place=PLACE,
        remedy="If the model can call tools, name its format or describe it as a ToolFormat.",
    )


class Samples:
    """Turns of a conversation that has tools, or else of one that has none and so makes no call."""

    def __init__(self, template: Template, options: Mapping[str, Any], has_tools: bool) -> None:
        self._template, self._options, self.has_tools = template, options, has_tools
        try:
            self._manner = (
                manner_of_calls(self._with_call, with_result=False) if has_tools else self._plainest()
            )
        except ConfigError as error:
            raise unsure(error.cause) from None
        if not self._manner.writes_calls:
            raise unsure("it does not write an assistant's tool calls")

    def _with_call(self, messages: list[Message]) -> str:
        try:
            return self._whole(messages)
        except RenderError as error:
            raise ConfigError(f"it fails on a call ({error})") from None

    def _plainest(self) -> Manner:
        with suppress(RenderError):
            self._whole([question(), sample_message((), LATER)])
            return Manner()
        return Manner(needs_reasoning=True)

    def _whole(self, messages: list[Message], is_prompt: bool = False) -> str:
        tools = sample_tools() if self.has_tools else []
        variables = {"bos_token": "", **variables_for(tools, ""), **self._options, "eos_token": EOS}
        variables |= {"tools": tools or None, "add_generation_prompt": is_prompt}
        whole = self._template.render(variables | {"messages": copy.deepcopy(messages)})
        if QUESTION not in whole:
            raise RenderError("it does not write the user's message")
        return whole

    def prompt(self) -> str:
        return self._whole([question()], is_prompt=True).rpartition(QUESTION)[2]

    def turn(
        self,
        calls: Sequence[Call] = (),
        content: str | None = None,
        reasoning: str = "",
        ids: Sequence[str] = IDS,
        then: str | None = None,
    ) -> str:
        """An assistant's message; with what leads up to the next, if that is from the role `then`."""
        later = [{"role": then, "content": LATER, "tool_call_id": ids[0], "name": NAMES[0]}] if then else []
        messages = shaped([question(), sample_message(calls, content, reasoning, ids), *later], self._manner)
        return self._whole(messages).rpartition(QUESTION)[2].partition(LATER)[0]

    def attempt(self, calls: Sequence[Call] = (), **parts: Any) -> str:
        """What `turn` gives, or "" if the template refuses."""
        with suppress(RenderError):
            return self.turn(calls, **parts) if self.has_tools or not calls else ""
        return ""
