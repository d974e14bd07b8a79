"""The node after a value on which the future depends: a unique item, or a member that has rivals."""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import Protocol

from nobody_sampler.masking.automata import Unsure
from nobody_sampler.masking.parsing import END, Edge, Ending, Node, Outlook, Recall, Recent, fork

from ..solving.rivals import Layout, Move, Progress, Rivals, after_value, at_worst, spent_values
from ..spelling.punctuation import Punctuation
from ..values.seen import Value
from .read_back import last_value


@cache
def unsure(first_bytes: bytes) -> Node:
    """Where a mask must try the tokens that go on with one of these bytes."""
    return fork((Unsure(first_bytes), END))


UNKNOWN = unsure(bytes(range(256)))


def doubtful_marks(marks: Punctuation, first_bytes: bytes) -> list[Edge]:
    """A stand-in for marks that may or may not come. Some mark does, so the whitespace before it is sure."""
    return [*unsure(first_bytes).edges(), *([(marks.gap, unsure(first_bytes))] if marks.gap else [])]


class Nodes(Protocol):
    """The nodes of one array or object shape."""

    @property
    def layout(self) -> Layout: ...

    def point(self, progress: Progress) -> Node:
        """The node after a member. Its edge to `END` closes the container, and any other is a comma."""

    def after_sure_comma(self, move: Move, rivals: Rivals | None) -> Node | None:
        """If a comma may follow whatever the move's value is, a stand-in for what follows that."""


def member_call(nodes: Nodes, move: Move, rivals: Rivals | None) -> tuple[Node, Node] | None:
    """The rule for a move's value and the node after it; None if no value is left."""
    layout, barred = nodes.layout, move.barred
    if rivals is not None:
        spent = spent_values(layout, move, rivals)
        barred |= spent
        if layout.context.example(move.schema, barred) is None:
            return None
        if len(spent) == len(rivals.seen.column(move.slot)):  # each value that is left leaves them behind
            rivals = None
    after = _AfterValue(nodes, move, rivals) if rivals or layout.unique else nodes.point(move.after)
    return layout.context.rule(move.schema, barred), after


class _AfterValue(Recall):
    def __init__(self, nodes: Nodes, move: Move, rivals: Rivals | None) -> None:
        self._nodes, self._move, self._rivals = nodes, move, rivals

    def resolve(self, recent: Recent) -> Node:
        context = self._nodes.layout.context
        return context.intern(_AfterValue._given, self, context.read(last_value(recent)))

    def _given(self, value: Value) -> Node:
        return self._nodes.point(after_value(self._nodes.layout, self._move, self._rivals, value))

    def stand_in(self) -> Node:
        return self._stand_in

    @cached_property
    def _stand_in(self) -> Node:
        nodes, layout = self._nodes, self._nodes.layout
        edges: list[Edge] = []
        doubtful = b""
        for mark, then in nodes.point(self._move.after).edges():
            if then is END and layout.can_close(at_worst(self._move, self._rivals)):
                edges.append((mark, END))
            elif then is not END and (following := nodes.after_sure_comma(self._move, self._rivals)):
                edges.append((mark, following))
            else:
                doubtful += layout.closer if then is END else b","
        return fork(*edges, *(doubtful_marks(layout.context.marks, doubtful) if doubtful else ()))

    @cached_property
    def _sure_ending(self) -> Node | None:
        """One that holds whatever the value is."""
        layout, worst = self._nodes.layout, at_worst(self._move, self._rivals)
        return layout.ending(worst) if not layout.unique or layout.can_close(worst) else None

    def ending(self) -> Ending:
        return (self._sure_ending or self._nodes.layout.closer,)

    def outlook(self) -> Outlook:
        return self._nodes.point(self._move.after).outlook()

    def cost(self) -> float:
        return math.inf if self._sure_ending is None else self._sure_ending.cost()
