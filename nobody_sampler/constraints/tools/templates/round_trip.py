"""Check a format against its template: what the template writes must parse back to what it was given.

The format was read off calls with one plain word. These have every type of value, and the characters that a
template might escape, so one that we have misread is refused here.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nobody_sampler.errors import ConstraintError, LimitError
from nobody_sampler.limits import Limits

from ..constraint import ToolCalls
from ..format import ToolFormat, ValueSpelling
from ..history import NAMES, REPLY, THOUGHT, Call
from .framing import Framing
from .samples import Samples, unsure

_AWKWARD = ' It\'s "é" <b> & 日本 \\ {x}, y:\n\tz '
_TAME = " é <b> & 日本 {x}, y=(z) "  # templates of the Python style escape nothing, though their models do
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_SPELLINGS: dict[str, list[ValueSpelling]] = {
    "tagged": ["json", "mixed", "python"],
    "python": ["python", "mixed"],
}


def _turns(text: str) -> list[list[Call]]:
    scalars = {"text": text, "digits": "12", "empty": "", "count": -3, "ratio": 2.5, "yes": True, "no": False}
    nested = {"items": [text, 1, True, None, [], {"k": "v"}], "options": {"b": {"c": [False]}, "a key": text}}
    first, second, third = NAMES
    return [
        [(first, scalars)],
        [("zq.dotted-Name", nested | {"nothing": None, "none": []})],
        [(third, {})],
        [(first, {"count": 0}), (second, {"text": "x"}), (first, {"no": False})],
    ]


def _tools(turns: Sequence[Sequence[Call]]) -> list[dict[str, Any]]:
    properties: dict[str, dict[str, Any]] = {}
    for name, arguments in (call for calls in turns for call in calls):
        own = {key: {"type": _TYPES.get(type(value), "null")} for key, value in arguments.items()}
        properties.setdefault(name, {}).update(own)
    return [{"name": name, "parameters": {"properties": own}} for name, own in properties.items()]


def check(format: ToolFormat, samples: Samples, framing: Framing, limits: Limits) -> ToolFormat:
    """The format, with the first spelling of values under which every sample comes back."""
    turns = _turns(_TAME if format.style == "python" else _AWKWARD)
    expected: list[tuple[str, str, str, Sequence[Call]]] = [
        (framing.lead() + framing.body(samples.turn(calls)), "", "", calls)
        for calls in turns
        if format.parallel or len(calls) == 1
    ]
    expected.append((framing.lead() + framing.body(samples.turn(content=REPLY)), "", REPLY, []))
    for content in ("", REPLY) if format.preamble else ("",):
        if turns[2][0][0] in (
            body := framing.body(samples.attempt(turns[2], content=content) or samples.prompt())
        ):
            expected.append((framing.lead() + body, "", content * (content in body), turns[2]))
    if format.reasoning and format.reasoning_state != "closed":
        expected.append((framing.lead(THOUGHT) + framing.body(samples.turn(turns[2])), THOUGHT, "", turns[2]))
    fault = None
    for values in _SPELLINGS.get(format.style, [format.values]):
        candidate = replace(format, values=values)
        fault = _first_fault(ToolCalls(_tools(turns), candidate, limits=limits), expected)
        if fault is None:
            return candidate
    raise unsure(f"it writes {fault!r:.300}, which does not parse back to what it was given")


def _first_fault(calls: ToolCalls, expected: Sequence[tuple[str, str, str, Sequence[Call]]]) -> str | None:
    for text, *parts in expected:
        try:
            turn = calls.parse(text)
        except LimitError:
            raise
        except ConstraintError:
            return text
        found = [
            turn.reasoning,
            turn.content.strip(),
            [(call.name, call.arguments) for call in turn.tool_calls],
        ]
        if json.dumps(found, sort_keys=True) != json.dumps(parts, sort_keys=True):  # as text, True is not 1
            return text
    return None
