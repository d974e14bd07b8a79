"""The tree of parts of a constraint that is an expression, such as a composite or a grammar.

Two kinds of mark in the expression become parts: a `Capture` names a group, and an `Embedded` constraint
reports its own members. A group also knows where its own expression had a choice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from nobody_sampler.masking.matching import Decision

from .parts import CONTAINERS, Part
from .rules.expressions import Either, Expression, Loop, Marked, Rule, parts_of
from .rules.tracing import Span

_Choices = dict[int, list[Expression]]  # by offset


class Capture(NamedTuple):
    """The label of a named part. `value` turns its text into what `captures` gives."""

    name: str
    value: Callable[[str], Any]


class Embedded(NamedTuple):
    """The label of a stretch that `part(text, start, end)` reads: a whole constraint, or reasoning."""

    part: Callable[[str, int, int], Part]
    constraint: Any = None


def _marks_in(expression: Expression, enters_names: bool = True) -> Iterator[Marked]:
    """Every mark that it can reach, in the order in which they are written."""
    pending, seen = [expression], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if isinstance(part, Marked):
                yield part
                if isinstance(part.label, Capture) and not enters_names:
                    continue
            pending += [part.body] if isinstance(part, Rule) else reversed(parts_of(part))


def labels_in(expression: Expression) -> Iterator[object]:
    return (mark.label for mark in _marks_in(expression))


def embedded_in(expression: Expression) -> Iterator[tuple[str, Any]]:
    """Each name with None, and with each constraint under it. One that is under no name comes with ""."""
    named = [(mark.label.name, mark) for mark in _marks_in(expression) if isinstance(mark.label, Capture)]
    for name, body in [("", expression), *named]:
        yield name, None
        labels = (mark.label for mark in _marks_in(body, enters_names=bool(name)))
        yield from ((name, label.constraint) for label in labels if isinstance(label, Embedded))


def names_in(expression: Expression) -> list[str]:
    return list(dict.fromkeys(label.name for label in labels_in(expression) if isinstance(label, Capture)))


def group_of(spans: list[Span], text: str, start: int, end: int) -> Part:
    """The tree for the spans of `text[start:end]`, which were found with their choices."""
    choices: _Choices = {}
    root = Part("group", start, end, between=partial(_between, choices))
    pending = [(span, root, choices) for span in reversed(spans)]
    while pending:
        span, group, choices = pending.pop()
        first, last = start + span.start, start + span.end
        if not isinstance(span.part, Marked):
            choices.setdefault(first, []).append(span.part)
        elif isinstance(label := span.part.label, Embedded):
            part = group.add(label.part(text, first, last))
            part.may_go_on = any(inner.start == span.end for inner in span.inner)
            continue
        elif isinstance(label, Capture):
            choices = {}
            between = partial(_between, choices)
            group = group.add(Part("group", first, last, name=label.name, read=label.value, between=between))
        pending += [(inner, group, choices) for inner in reversed(span.inner)]
    return root


def _between(choices: _Choices, group: Part, decision: Decision) -> Iterator[Part]:
    """A decision at the end of a part may have cut it short. One between parts may have left some out."""
    offset = decision.offset
    around, here = group.touching(offset), choices.get(offset, [])
    is_inside = any(part.holds(offset) for part in around)
    if group.name is not None:
        is_closed = offset == group.end and any(part.kind in CONTAINERS or part.name for part in around)
        yield from [group] * bool(here or not (is_inside or is_closed))
        return
    is_explained = is_inside or any(part.name is not None for part in around)
    for choice in here:
        names = names_in(choice) if isinstance(choice, Either | Loop) else []
        yield from (group.absent(name=name) for name in names)
        is_named = any(part.name is not None and part.holds(offset) for part in around)
        is_explained = is_explained and bool(names) and (is_named or isinstance(choice, Loop))
    yield from [group] * (not is_explained)
