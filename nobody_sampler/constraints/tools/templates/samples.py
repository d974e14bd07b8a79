"""Have a template write one turn, and cut out what follows the user's message.

Templates differ in how they want a call: its arguments as a dict or as JSON text, its content as "" or None.
The first way in which a known argument shows up properly is kept.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from nobody_sampler.errors import UnsupportedError

from .sandbox import PLACE, RenderError, Template

# No template holds these words, and they have no digits, which are how a call's index is found.
QUESTION, LATER, REPLY, THOUGHT = "Zqquestion", "Zqlater", "Zqreply", "Zqthought"
NAMES, IDS = ("zq_first", "zq_second", "zq_third"), ("zqidfirst", "zqidtwoxx", "zqidthree")
KEYS, VALUES = ("zqkeya", "zqkeyb"), ("Zqvaluea", "Zqvalueb")
EOS = "<zq_eos>"
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")

Call = tuple[str, dict[str, Any]]


def unsure(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"The tool format of this template is not sure: {reason}.",
        place=PLACE,
        remedy="If the model can call tools, name its format or describe it as a ToolFormat.",
    )


class _Manner(NamedTuple):
    name_in_id: bool  # Kimi's ids are `functions.name:0`, and some templates write only those
    needs_reasoning: bool
    no_content: str | None
    as_text: bool


class Samples:
    def __init__(self, template: Template, options: Mapping[str, Any]) -> None:
        self._template, self._options = template, options
        failure, renders = "", False
        for manner in product((False, True), (False, True), (None, ""), (False, True)):
            self.manner = _Manner(*manner)
            try:
                text = self.turn([(NAMES[0], {KEYS[0]: VALUES[0]})])
            except RenderError as error:
                failure = failure or f"it fails on a call ({error})"
                continue
            is_garbled = f"'{KEYS[0]}':" in text or f'\\"{KEYS[0]}' in text or "None" in text
            if NAMES[0] in text and VALUES[0] in text and not is_garbled:
                return
            renders = True
        raise unsure("it does not write an assistant's tool calls" if renders else failure)

    def _rendered(self, messages: list[dict[str, Any]], is_prompt: bool = False) -> str:
        text = {"type": "string", "description": "A word."}
        parameters = {"type": "object", "properties": dict.fromkeys(KEYS, text), "required": [KEYS[0]]}
        functions = [{"name": name, "description": "A tool.", "parameters": parameters} for name in NAMES]
        tools = copy.deepcopy([{"type": "function", "function": each} for each in functions])
        variables = {"bos_token": "", "functions": json.dumps(functions), "datetime": "", **self._options}
        variables |= {"eos_token": EOS, "tools": tools, "add_generation_prompt": is_prompt}
        whole = self._template.render(
            variables | {"messages": [{"role": "user", "content": QUESTION}, *messages]}
        )
        if QUESTION not in whole:
            raise RenderError("it does not write the user's message")
        return whole.rpartition(QUESTION)[2]

    def prompt(self) -> str:
        return self._rendered([], is_prompt=True)

    def turn(
        self,
        calls: Sequence[Call] = (),
        content: str | None = None,
        reasoning: str = "",
        ids: Sequence[str] = IDS,
        then: str | None = None,
    ) -> str:
        """An assistant's message; with what leads up to the next, if that is from the role `then`."""
        manner = self.manner
        message: dict[str, Any] = {
            "role": "assistant",
            "content": manner.no_content if content is None else content,
        }
        if reasoning or manner.needs_reasoning:
            message |= dict.fromkeys(_REASONING_FIELDS, reasoning)
        for index, (name, arguments) in enumerate(calls):
            given = json.dumps(arguments, ensure_ascii=False) if manner.as_text else copy.deepcopy(arguments)
            own_id = f"functions.{name}:{index}" if manner.name_in_id else ids[index]
            call = {"id": own_id, "type": "function", "function": {"name": name, "arguments": given}}
            message.setdefault("tool_calls", []).append(call)
        later = [{"role": then, "content": LATER, "tool_call_id": ids[0], "name": NAMES[0]}] if then else []
        return self._rendered([message, *later]).partition(LATER)[0]

    def attempt(self, calls: Sequence[Call] = (), **parts: Any) -> str:
        """The same, or "" if the template refuses."""
        with suppress(RenderError):
            return self.turn(calls, **parts)
        return ""
