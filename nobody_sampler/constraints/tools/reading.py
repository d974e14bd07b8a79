"""What a turn says, from the spans of its grammar: when it is whole, and while it is being written.

A stream shows what all the live readings agree on. After `Wait. <tool_`, one reading has only text, and
another has the start of a call, so `Wait.` is shown. Each piece costs time for its own length only.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, NamedTuple

from nobody_sampler.limits import Limits

from ..rules.expressions import Expression, Marked
from ..rules.tracing import Span, Tracer
from .definitions import typed_arguments
from .format import ToolFormat
from .markup import BLANKS
from .turns import ANSWER, CALL, REASONING, TEXT

_AFTER_REASONING = re.compile(f"[{BLANKS}]*\n| (?![{BLANKS}])")  # an indentation is the answer's own


@dataclass(frozen=True)
class ToolCall:
    """One call.

    Attributes:
        id: the model's own if its format has one, or else nine letters and digits.
        altered: the JSON Pointers, within `arguments`, of what was cut short, written or left out in the
            model's place. It holds "" if that goes for the call as a whole.
        overruled: for each pointer within `arguments` whose schema could not hold what the model wanted, that
            value's JSON.
    """

    name: str
    arguments: dict[str, Any]
    id: str
    altered: list[str] = field(default_factory=list)
    overruled: dict[str, str] = field(default_factory=dict)
    _tool: InitVar[object] = field(default=None, kw_only=True)  # no field, so that `asdict` gives plain data

    def __post_init__(self, _tool: object) -> None:
        object.__setattr__(self, "_tool", _tool)

    def parsed(self) -> dict[str, Any]:
        """The arguments as the tool's annotations type and validate them: `book(**call.parsed())`."""
        return typed_arguments(vars(self)["_tool"], copy.deepcopy(self.arguments))

    def __deepcopy__(self, memo: object) -> ToolCall:
        """The tool is not copied, as it may be an object with a state of its own."""
        data = {name: copy.deepcopy(each) for name, each in vars(self).items() if name != "_tool"}
        return ToolCall(**data, _tool=vars(self)["_tool"])


@dataclass(frozen=True)
class Turn:
    """What a model wrote, without the markup. A part that it did not write is empty."""

    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class Stretch(NamedTuple):
    """Where some reasoning, some text, the answer or a call stands."""

    label: object
    start: int
    end: int


def stretches(spans: Sequence[Span]) -> list[Stretch]:
    marked = ((span.part.label, span.start, span.end) for span in spans if isinstance(span.part, Marked))
    return [Stretch(label, start, end) for label, start, end in marked if start < end]


def said(format: ToolFormat, text: str, parts: Sequence[Stretch], *, is_whole: bool) -> Turn:
    """The reasoning and the content. Of a turn that is not whole, as much of them as is sure to stay."""
    closer = format.reasoning_markers[1]
    thoughts = [text[start:end] for label, start, end in parts if label == REASONING]
    endings = [closer] if is_whole else [closer[:size] for size in range(len(closer), 0, -1)]
    thoughts = [each.removesuffix(next(filter(each.endswith, endings), "")) for each in thoughts]
    pieces = [text[start:end] for label, start, end in parts if label in (TEXT, ANSWER)]
    if pieces and all(label != ANSWER for label, _, _ in parts):
        is_first = next(label for label, _, _ in parts if label != REASONING) == TEXT
        lead = _AFTER_REASONING.match(pieces[0]) if thoughts and format.is_plain else None
        first = pieces[0][lead.end() if lead else 0 :].lstrip("\n" if is_first else BLANKS)
        is_all = is_whole and len(parts) == len(thoughts) + 1
        pieces = [first if is_all else first.rstrip(BLANKS), *(each.strip(BLANKS) for each in pieces[1:])]
    reasoning = "\n".join(filter(None, (each.strip(BLANKS) for each in thoughts)))
    return Turn(reasoning, "\n".join(filter(None, pieces)))


class TurnStream:
    """Reads a turn as it grows. Each method takes all the text so far, which must start as the last did.

    Attributes:
        readings: how far it has read. To go back to a shorter text, assign the readings of that text.
    """

    def __init__(self, format: ToolFormat, marked: Expression, limits: Limits) -> None:
        self._format, self._tracer = format, Tracer(marked, limits)
        self.readings = self._tracer.start

    def _each_reading(self, text: str) -> list[list[Stretch]]:
        self.readings = self._tracer.after(self.readings, text)
        return list(map(stretches, self.readings.spans()))

    def agreed(self, text: str) -> list[Stretch]:
        """The stretches that every reading has. The last may yet grow."""
        found = []
        for alike in zip(*self._each_reading(text), strict=False):
            if len({(label, start) for label, start, _ in alike}) > 1:
                break
            found.append(min(alike, key=lambda each: each.end))
            if len(set(alike)) > 1:
                break
        return found

    def first_stop(
        self, text: str, stops: Sequence[str], since: int, *, has_ended: bool
    ) -> tuple[int | None, int]:
        """Where a stop string first starts in the free text from `since` on, or None; and how much is sure.

        The blanks in front of a text are markup, so `\\n\\n` does not stop a turn right after its reasoning.
        """
        parts = self._each_reading(text)[0] if has_ended else self.agreed(text)
        for _, start, end in (each for each in parts if each.label == TEXT):
            first = max(end - len(text[start:end].lstrip(BLANKS)), since)
            if found := [at for stop in stops if (at := text.find(stop, first, end)) >= 0]:
                return min(found), min(found)
        sure = parts[-1].end if parts else 0
        begun = (
            size for stop in stops for size in range(len(stop)) if text.endswith(stop[:size], since, sure)
        )
        return None, sure - max(begun, default=0)

    def so_far(self, text: str) -> Turn:
        """The reasoning and the content that the whole turn's are sure to start with."""
        return said(self._format, text, self.agreed(text), is_whole=False)

    def has_call(self, text: str) -> bool:
        """True if a call has begun in any reading."""
        return any(each.label == CALL for parts in self._each_reading(text) for each in parts)

    def is_whole(self, text: str) -> bool:
        """True if the turn could end here, and its readings agree on how many calls it has."""
        counts = {sum(each.label == CALL for each in parts) for parts in self._each_reading(text)}
        return self.readings.accepted is not None and len(counts) == 1
