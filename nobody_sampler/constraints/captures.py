"""What the spans of a text say about its named parts: their values, and which of them a choice touched."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .rules.expressions import Either, Expression, Loop, Marked, Rule, parts_of
from .rules.tracing import Span


class Capture(NamedTuple):
    """The label of a named part. `value` turns its text into what `captures` gives."""

    name: str
    value: Callable[[str], Any]


def _capture_of(part: Expression) -> Capture | None:
    return part.label if isinstance(part, Marked) and isinstance(part.label, Capture) else None


def names_in(expression: Expression) -> list[str]:
    """Every name that it can reach, in the order in which they are written."""
    names: dict[str, None] = {}
    pending, seen = [expression], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if capture := _capture_of(part):
                names[capture.name] = None
            pending += [part.body] if isinstance(part, Rule) else reversed(parts_of(part))
    return list(names)


def _in_order(spans: list[Span]) -> Iterator[tuple[Span, bool]]:
    """Each span before those inside it, and whether it is inside a named one."""
    pending = [(span, False) for span in reversed(spans)]
    while pending:
        span, is_inside = pending.pop()
        yield span, is_inside
        is_inside = is_inside or _capture_of(span.part) is not None
        pending += [(inner, is_inside) for inner in reversed(span.inner)]


def captured(expression: Expression, spans: list[Span], text: str) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {name: [] for name in names_in(expression)}
    for span, _ in _in_order(spans):
        if capture := _capture_of(span.part):
            values[capture.name].append(capture.value(text[span.start : span.end]))
    return values


def touched(spans: list[Span], offsets: Sequence[int]) -> list[str]:
    """The names that choices at these ascending offsets bear on, and "" if they bear on anything else.

    A choice at the end of a part may have cut it short. One between parts may have left some out.
    """
    names: dict[str, None] = {}
    inside: set[int] = set()
    explained: set[int] = set()
    choices: dict[Expression, list[int]] = {}
    for span, is_inside in _in_order(spans):
        if capture := _capture_of(span.part):
            if within := offsets[bisect_left(offsets, span.start) : bisect_right(offsets, span.end)]:
                names[capture.name] = None
                explained.update(within)
                inside.update(offset for offset in within if offset < span.end)
        elif not is_inside and not isinstance(span.part, Marked):
            choices.setdefault(span.part, []).append(span.start)
    is_rest_touched = not explained.issuperset(offsets)
    for choice, where in choices.items():
        options = names_in(choice) if isinstance(choice, Either | Loop) else []
        names |= dict.fromkeys(options)
        is_rest_touched |= not options or (isinstance(choice, Either) and not inside.issuperset(where))
    return [*names, *[""] * is_rest_touched]
