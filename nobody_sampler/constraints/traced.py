"""Constraints that are an expression over others, such as composites and grammars, and their tree of parts.

Two kinds of mark in the expression become parts: a `Capture` names a group, and an `Embedded` constraint
reports its own members. A group also knows where its own expression had a choice.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from nobody_sampler.masking.matching import Decision

from .base import Constraint, compiling
from .parts import CONTAINERS, Part
from .rules.expressions import Capture, Either, Embedded, Expression, Loop, Marked, Rule, parts_of
from .rules.tracing import Span

_Choices = dict[int, list[Expression]]  # by offset


class Traced(Constraint):
    """A constraint whose parts are found by tracing a text through its expression."""

    @abstractmethod
    def _marking(self) -> Expression:
        """Build the expression that `_trace` gives."""

    @cached_property
    def _marked(self) -> Expression:
        with compiling(self.limits, self.kind):
            return self._marking()

    def _trace(self) -> Expression:
        return self._marked

    @cached_property
    def _names(self) -> list[str]:
        return _names_in(self._trace())

    @cached_property
    def has_values(self) -> bool:
        return any(inner.has_values for inner in _embedded_in(self._trace()) if inner is not None)

    def _places(self) -> list[tuple[str, Any]]:
        named = [
            (mark.label.name, mark) for mark in _marks_in(self._trace()) if isinstance(mark.label, Capture)
        ]
        found: list[tuple[str, Any]] = []
        for name, body in [("", self._trace()), *named]:
            inner = filter(None, _embedded_in(body, enters_names=bool(name))) if self.has_values else ()
            found += [
                (name, None),
                *((name + place, schema) for each in inner for place, schema in each._places()),
            ]
        return list(dict.fromkeys(found))

    def _part(self, text: str, start: int, end: int) -> Part:
        if not (self._names or self.has_values or None in _embedded_in(self._trace())):
            return Part("text", start, end)
        if not self._can_read_text():
            return Part("group", start, end, between=self._anywhere)
        return _group_of(self._spans(self._trace(), text[start:end], choices=True), text, start, end)

    def _anywhere(self, whole: Part, _: Decision) -> list[Part]:
        """In a text that cannot be traced, a decision may have touched any name."""
        return [*(whole.absent(name=name) for name in self._names), whole]

    def captures(self, text: str) -> dict[str, list[Any]]:
        if not self._names:
            return super().captures(text)
        self._check_readable(text)
        values: dict[str, list[Any]] = {name: [] for name in self._names}
        for part in self.parts(text).walk():
            if part.name in values:
                values[part.name].append(part.read(text[part.start : part.end]))
        return values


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


def _embedded_in(expression: Expression, enters_names: bool = True) -> list[Constraint | None]:
    labels = (mark.label for mark in _marks_in(expression, enters_names))
    return [label.constraint for label in labels if isinstance(label, Embedded)]


def _names_in(expression: Expression) -> list[str]:
    labels = (mark.label for mark in _marks_in(expression))
    return list(dict.fromkeys(label.name for label in labels if isinstance(label, Capture)))


def _group_of(spans: list[Span], text: str, start: int, end: int) -> Part:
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
            owner = label.constraint
            part = group.add(owner._part(text, first, last) if owner else Part("reasoning", first, last))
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
        names = _names_in(choice) if isinstance(choice, Either | Loop) else []
        yield from (group.absent(name=name) for name in names)
        is_named = any(part.name is not None and part.holds(offset) for part in around)
        is_explained = is_explained and bool(names) and (is_named or isinstance(choice, Loop))
    yield from [group] * (not is_explained)
