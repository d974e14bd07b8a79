"""The node after a value on which the future depends: a unique item, or a member that has rivals."""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import TYPE_CHECKING

from nobody_sampler.masking.automata import Unsure
from nobody_sampler.masking.parsing import END, Edge, Ending, Node, Outlook, Recall, Recent, fork

from ..solving.rivals import Move, Rivals, after_value, at_worst, spent_values
from ..values.seen import Value

if TYPE_CHECKING:
    from .array_nodes import ArrayNodes
    from .object_nodes import ObjectNodes

    Nodes = ArrayNodes | ObjectNodes


@cache
def unsure(first_bytes: bytes) -> Node:
    """Where a mask must try the tokens that go on with one of these bytes."""
    return fork((Unsure(first_bytes), END))


UNKNOWN = unsure(bytes(range(256)))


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
    return nodes.notation.rule(move.schema, barred), after


class _AfterValue(Recall):
    def __init__(self, nodes: Nodes, move: Move, rivals: Rivals | None) -> None:
        self._nodes, self._move, self._rivals = nodes, move, rivals

    def resolve(self, recent: Recent) -> Node:
        notation = self._nodes.notation
        value = notation.context.read(notation.syntax.last_value(recent))
        return notation.context.intern(_AfterValue._given, self, value)

    def _given(self, value: Value) -> Node:
        return self._nodes.point(after_value(self._nodes.layout, self._move, self._rivals, value))

    def stand_in(self) -> Node:
        return self._stand_in

    @cached_property
    def _stand_in(self) -> Node:
        nodes, layout = self._nodes, self._nodes.layout
        edges: list[Edge] = []
        doubtful = b""
        for mark, then in nodes.point(self._move.after).edges():  # the closer, and a comma
            if then is END and layout.can_close(at_worst(self._move, self._rivals)):
                edges.append((mark, END))
            elif then is not END and (following := nodes.after_sure_comma(self._move, self._rivals)):
                edges.append((mark, following))
            else:
                doubtful += layout.closer if then is END else b","
        return fork(*edges, *(nodes.notation.doubtful(doubtful) if doubtful else ()))

    @cached_property
    def _sure_ending(self) -> Node | None:
        """An ending that is valid whatever the value was, if there is one."""
        layout, worst = self._nodes.layout, at_worst(self._move, self._rivals)
        example = layout.ending(worst) if not layout.unique or layout.can_close(worst) else None
        return example and self._nodes.notation.spelled(example)

    def ending(self) -> Ending:
        return (self._sure_ending or self._nodes.layout.closer,)

    def outlook(self) -> Outlook:
        return self._nodes.point(self._move.after).outlook()

    def cost(self) -> float:
        return math.inf if self._sure_ending is None else self._sure_ending.cost()
