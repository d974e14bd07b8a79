"""The nodes that read an array."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from nobody_sampler.masking.parsing import END, Edge, Ending, Fork, Node, Outlook

from ..solving.array_layout import ArrayLayout, ArrayProgress
from ..solving.rivals import Move, Rivals, at_worst
from ..values.seen import Seen
from ..values.shapes import Schema, Values
from .outlook import items_ahead
from .unique_nodes import member_call

if TYPE_CHECKING:
    from .notation import Notation


class ArrayNodes:
    """An array shape that has a value, ready to be read."""

    def __init__(self, notation: Notation, layout: ArrayLayout) -> None:
        self.notation, self.layout, self.context = notation, layout, layout.context

    def opening(self, start: ArrayProgress) -> Sequence[Edge]:
        marks, first = self.notation.marks, self.item(start)
        edges = ((marks.empty_array, END),) if self.layout.can_close(start) else ()
        return edges if first is None else (*edges, (marks.open_array, first))

    def point(self, progress: ArrayProgress) -> Node:
        return self.context.intern(_AfterItem, self, progress)

    def item(self, progress: ArrayProgress) -> Node | None:
        """The node that reads the next item, if there may be one."""
        calls = [
            call for move in self.layout.moves(progress) if (call := member_call(self, move, progress.rivals))
        ]
        return Fork(calls) if calls else None

    def after_sure_comma(self, move: Move, rivals: Rivals | None) -> Node | None:
        """If a comma may follow whatever the move's value is, a stand-in for what follows that."""
        shape, worst = self.layout.shape, at_worst(move, rivals)
        if not self.layout.unique:
            return self.item(worst) and self.notation.unsure_item(False)
        if worst.rivals or shape.prefix or shape.contains:  # whether an item is left depends on this one
            return None
        if self._has_two(self._strings, worst.used):
            return self.notation.unsure_item(True)
        return self.notation.unsure_item(False) if self._has_two(shape.rest, worst.used) else None

    def _has_two(self, schema: Schema, used: Seen) -> bool:
        """True if two or more values of `schema` are unused. This item takes only one, so a comma is safe."""
        return len(list(islice(self.context.values_of(schema, used), 2))) == 2

    @cached_property
    def _strings(self) -> Schema:
        values = self.layout.shape.rest.values
        assert values is not None
        listed = frozenset(text for text in values.literals if isinstance(text, str))
        only = Values(listed, strings=values.strings)
        is_all = listed == values.literals and not (values.numbers or values.arrays or values.objects)
        return self.layout.shape.rest if is_all else Schema(only)


class _AfterItem(Node):
    """After an item."""

    may_loop = False

    def __init__(self, nodes: ArrayNodes, progress: ArrayProgress) -> None:
        self._nodes, self._progress = nodes, progress
        self._edges: Sequence[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            marks, item = self._nodes.notation.marks, self._nodes.item(self._progress)
            edges = () if item is None else ((marks.comma, item),)
            self._edges = (*edges, marks.array_end) if self._nodes.layout.can_close(self._progress) else edges
        return self._edges

    @cached_property
    def _rest(self) -> Node:
        rest = self._nodes.layout.ending(self._progress)
        assert rest is not None
        return self._nodes.notation.spelled(rest)

    def ending(self) -> Ending:
        return (self._rest,)

    def outlook(self) -> Outlook:
        return items_ahead(self._nodes.notation.json, self._nodes.layout, max(self._progress.length, 1))

    def cost(self) -> float:
        return self._rest.cost()
