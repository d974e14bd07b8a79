"""The nodes that read an array."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import cached_property

from nobody_sampler.constraints.json_schema.arrays import ArrayLayout, Position
from nobody_sampler.constraints.json_schema.context import last_value
from nobody_sampler.constraints.json_schema.formula import Schema
from nobody_sampler.constraints.json_schema.shapes import Values
from nobody_sampler.masking.grammar import END, Capture, Edge, Ending, Fork, Node, Recent, fork
from nobody_sampler.masking.terminals import Unsure

_ANYTHING = Unsure(bytes(range(256)))
_ANY_COMMA = Unsure(b", \t\r\n")
_ANY_ITEM = Unsure(b'"[{-0123456789tfn')
_NOT_A_STRING = Unsure(b"[{-0123456789tfn")


def array_opening(layout: ArrayLayout) -> list[Edge]:
    marks = layout.context.marks
    edges: list[Edge] = [(marks.empty_array, END)] if layout.can_close(layout.start) else []
    first = _item(layout, layout.start)
    return edges if first is None else [*edges, (marks.open_array, first)]


def _item(layout: ArrayLayout, position: Position) -> Node | None:
    """The node that reads the next item, if there may be one."""
    context = layout.context
    calls = [
        (
            context.rule(schema),
            _Used(layout, after) if layout.unique else context.intern(_Between, layout, after),
        )
        for schema, after in layout.viable_steps(position)
    ]
    return Fork(calls) if calls else None


class _Between(Node):
    """After an item."""

    may_loop = False

    def __init__(self, layout: ArrayLayout, position: Position) -> None:
        self._layout, self._position = layout, position
        self._edges: list[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            marks, item = self._layout.context.marks, _item(self._layout, self._position)
            edges: list[Edge] = [] if item is None else [(marks.comma, item)]
            self._edges = [*edges, marks.array_end] if self._layout.can_close(self._position) else edges
        return self._edges

    @cached_property
    def _rest(self) -> Node:
        rest = self._layout.ending(self._position)
        assert rest is not None
        return rest

    def ending(self) -> Ending:
        return (self._rest,)

    def cost(self) -> float:
        return self._rest.cost()


class _Used(Capture):
    """After an item that must not come again."""

    def __init__(self, layout: ArrayLayout, position: Position) -> None:
        self._layout, self._position = layout, position

    def resolve(self, recent: Recent) -> Node:
        return self._layout.context.intern(_after_item, self._layout, self._position, last_value(recent))

    def blind(self) -> Node:
        return self._blind

    @cached_property
    def _blind(self) -> Node:
        layout, marks = self._layout, self._layout.context.marks
        edges: list[Edge] = [marks.array_end] if layout.can_close(self._position) else []
        if layout.shape.prefix or layout.shape.contains:  # whether another item is left depends on this one
            return fork(*edges, (_ANY_COMMA, END))
        left = self._position.items[0]
        if not layout.steps(self._position) or len(layout.some_values(left, 2)) < 2:
            return fork(*edges)
        strings = Schema(_strings_of(layout.context.algebra.normal_form(left)))
        if len(layout.some_values(strings, 2)) < 2:
            return fork(*edges, (marks.comma, fork((_ANY_ITEM, END))))
        # A string is left whatever this item was, which settles the many tokens that end in `,"`.
        return fork(*edges, (marks.comma, fork((marks.quote, fork((_ANYTHING, END))), (_NOT_A_STRING, END))))

    def cost(self) -> float:
        return 1 if self._layout.can_close(self._position) else math.inf


def _after_item(layout: ArrayLayout, position: Position, text: str) -> Node:
    return _Between(layout, layout.without(position, json.loads(text)))


def _strings_of(values: Values) -> Values:
    return Values(
        frozenset(text for text in values.literals if isinstance(text, str)), strings=values.strings
    )
