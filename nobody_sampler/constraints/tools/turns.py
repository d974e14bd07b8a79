"""A whole turn: reasoning, text and calls.

One expression says what may stand where. Laid out, it is the constraint. With its parts marked, it is the
parser: `Let me see.<call>f {}</call>` gives one span of text and one of a call.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nobody_sampler.caches import intern
from nobody_sampler.masking.automata import UntilUnquoted
from nobody_sampler.masking.languages import (
    ANYTHING,
    CharSet,
    avoiding,
    chars,
    complement,
    concat,
    intersect,
    repeat,
)
from nobody_sampler.masking.parsing import Fragment

from ..rules.expressions import NOTHING, Either, Expression, Loop, Regular, Series
from .calls import CallRules
from .format import PLAIN, ToolFormat
from .markup import first_tag, fixed

REASONING, TEXT, ANSWER, CALL = "reasoning", "text", "answer", "call"
BLANKS = " \t\r\n"
_BLANK = chars(CharSet.of(BLANKS))
_GAP = Regular(repeat(_BLANK, 0, 8))
_OPENING_QUOTE = "[ \n(][`\"']"
_SURCHARGE = 2048  # more than the detour that a route may take to save tokens


@dataclass(frozen=True)
class ToolCall:
    """One call.

    Attributes:
        id: the model's own if its format has one, or else nine letters and digits.
        altered: the JSON Pointers, within `arguments`, of what the budget cut short, wrote or left out. It
            holds "" if the budget had a say in the call as a whole.
    """

    name: str
    arguments: dict[str, Any]
    id: str
    altered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Turn:
    """What a model wrote, without the markup. A part that it did not write is empty."""

    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class Allowed(NamedTuple):
    """What a turn may hold besides reasoning.

    Attributes:
        calls: None if there may be no call.
        must_call, many: whether there must be a call, and whether there may be several.
        answer: the reply without a call, if that is not free text.
    """

    calls: CallRules | None
    must_call: bool
    many: bool
    answer: Fragment | None


def reasoning_markers(format: ToolFormat) -> tuple[str, str, str]:
    """What opens the reasoning, the tag that ends it, and the fixed text after that."""
    opener, closer = (format.reasoning or PLAIN).split(PLAIN)
    tag = first_tag(closer)
    return opener.strip(), tag, closer.partition(tag)[2] if tag else ""


class TurnGrammar:
    """`mark` is given each part that the parser must find, with its label."""

    def __init__(
        self, format: ToolFormat, allowed: Allowed, mark: Callable[[Expression, str], Expression]
    ) -> None:
        self._format, self._allowed, self._mark = format, allowed, mark
        self._gap = _GAP if format.is_plain else NOTHING

    def whole(self) -> Expression:
        return Series([self._reasoning(), self._reply()])

    def _reasoning(self) -> Expression:
        format = self._format
        if format.reasoning is None or format.reasoning_state == "closed":
            return NOTHING
        opener, closer, rest = reasoning_markers(format)
        inside = [self._mark(intern(UntilUnquoted, closer.encode(), 0, 0), REASONING), _text(rest)]
        if format.reasoning_state == "open":
            return Series(inside)
        lead = [self._gap, _text(opener)] if format.is_plain else [_text(format.reasoning.split(PLAIN)[0])]
        return Loop(Series([*lead, *inside]), 0, 1)

    def _reply(self) -> Expression:
        format, (calls, must_call, many, answer) = self._format, self._allowed
        opener, closer = map(_text, format.text.split(PLAIN))
        if answer is not None:
            # No text may lead up to a call here, or a model that began with prose would have to make one up.
            ways = [self._calls(calls, answer.start.cost() + _SURCHARGE)] if calls else []
            return Series([self._gap, Either([*ways, Series([opener, self._mark(answer, ANSWER), closer])])])
        free = self._free_text()
        reply = Series([opener, free, closer])
        if calls is None:
            return reply
        if format.text_after and not must_call:
            call = self._mark(calls.fragment("", trims=True), CALL)
            return Series([free, Loop(Series([call, free]), 0, None if many else 1)])
        # Where a call starts as a reply or the reasoning does, it must not be what lets that start fit.
        section = self._calls(calls, 0 if format.is_plain or must_call else _SURCHARGE)
        if must_call:
            return Series([self._gap, section])
        if format.preamble == PLAIN:
            return Series([free, Loop(section, 0, 1)])
        ways = [Series([self._gap, section]), reply]
        if format.preamble is None:
            return Either(ways)
        opener, closer = map(_text, format.preamble.split(PLAIN))
        # The turn may end within a preamble, or the budget would have to start a call after it.
        return Either([*ways, Series([opener, free, Loop(Series([closer, Either(ways)]), 0, 1)])])

    def _free_text(self) -> Expression:
        language = avoiding(self._format.stops)
        if starts := self._format.first_characters:
            like_a_call = concat([repeat(_BLANK), chars(CharSet.of(starts)), ANYTHING])
            language = intersect([language, complement(like_a_call)])
        return self._mark(Regular(language), TEXT)

    def _calls(self, calls: CallRules, surcharge: float = 0) -> Expression:
        format = self._format
        parts = [self._mark(calls.fragment(format.open, trims=format.is_plain, surcharge=surcharge), CALL)]
        if self._allowed.many:
            # Whitespace after a call must not commit the model to another.
            is_loose = format.is_plain and not format.close and not format.separator.strip()
            call = self._mark(calls.fragment("" if is_loose else format.separator, trims=is_loose), CALL)
            parts.append(Loop(Series([_GAP, call]) if is_loose else call, 0, None))
        return Series([*parts, _text(format.close), Loop(_text(format.optional_close), 0, 1), self._gap])


def _text(text: str) -> Expression:
    return fixed(text) if text else NOTHING


def settled(format: ToolFormat, text: str, is_answer: bool) -> Turn:
    """The reasoning and the content that the start of a turn is sure to have, as far as its first call."""
    opener, closer, rest = reasoning_markers(format)
    reasoning, state = None, format.reasoning_state if format.reasoning else "closed"
    if state == "optional" and opener.startswith(text.lstrip(BLANKS)):
        return Turn()
    if state == "open" or (state == "optional" and text.lstrip(BLANKS).startswith(opener)):
        inside = text if state == "open" else text.partition(opener)[2]
        found = re.search(f"(?<!{_OPENING_QUOTE}){re.escape(closer)}", inside)
        if found is None:
            return Turn(_without_half([closer], inside).strip(BLANKS))
        reasoning, text = inside[: found.start()], inside[found.end() :]
        text = text[len(rest) :].lstrip(BLANKS if format.is_plain else "")
    reasoning = (reasoning or "").strip(BLANKS)
    if not format.is_plain:
        headers = [pattern.split(PLAIN)[0] for pattern in (format.text, format.preamble) if pattern]
        text = next((text[len(header) :] for header in headers if text.startswith(header)), "")
    elif text.lstrip(BLANKS).startswith(tuple(format.first_characters)):
        text = ""
    return Turn(reasoning, _up_to(format.stops, text.lstrip(BLANKS if is_answer else "\n")).rstrip(BLANKS))


def _up_to(markers: list[str], text: str) -> str:
    """The text in front of the first marker, or of what may yet become one."""
    for marker in markers:
        text = text.partition(marker)[0]
    return _without_half(markers, text)


def _without_half(markers: list[str], text: str) -> str:
    begun = [size for marker in markers for size in range(1, len(marker)) if text.endswith(marker[:size])]
    return text[: len(text) - max(begun, default=0)]
