"""From a schema's normal form to the rule that reads its values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from nobody_sampler.masking.parsing import END, Edge, Ending, Node, Outlook, fork

from ..solving.array_layout import ArrayLayout
from ..solving.context import Context, Options
from ..solving.shortest import best_example, live_layouts, other_containers, other_example
from ..spelling.punctuation import Whitespace
from ..values.examples import Example
from ..values.seen import NOTHING, Seen
from ..values.shapes import ALL_VALUES, ANY_VALUE, Schema, Values
from .array_nodes import ArrayNodes
from .object_nodes import ObjectNodes
from .outlook import value_ahead


class NodeBuilder(Context):
    """The rules of one document, built as texts reach them."""

    def __init__(self, options: Options, shared: bool = False) -> None:
        super().__init__(options, best_example)
        self._is_shared = shared

    def _other_example(self, schema: Schema, barred: Seen) -> Example | None:
        return other_example(self, schema, barred)

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        return (
            self.intern(_Value, self, schema, False, barred)
            if barred
            else self.intern(NodeBuilder._rule, self, schema)
        )

    def _rule(self, schema: Schema) -> Node:
        values = schema.values
        assert values is not None
        if values is ALL_VALUES and not self._is_shared:
            return _any_value(self.options.whitespace, self.options.max_digits)
        if values.arrays or values.objects:
            return _Value(self, schema, self._is_shared, NOTHING)
        return fork(*self.scalar_edges(values))

    def scalar_edges(self, values: Values, barred: Seen = NOTHING) -> list[Edge]:
        scalars = self.scalars(values, barred)
        edges: list[Edge] = [(lexeme, END) for lexeme in scalars.bare_lexemes()]
        if bodies := scalars.quoted_lexemes():
            edges.append((self.marks.quote, fork(*[(body, END) for body in bodies])))
        return edges

    def edges(self, values: Values, barred: Seen) -> list[Edge]:
        """How one of some values can begin."""
        edges = self.scalar_edges(values, barred)
        if barred:
            starts = [(layout, start) for layout, start, _ in other_containers(self, values, barred)]
        else:
            arrays, objects = live_layouts(self, values)
            starts = [(layout, layout.start) for layout in arrays + objects]
        for layout, start in starts:
            if isinstance(layout, ArrayLayout):
                edges += self.intern(ArrayNodes, layout).opening(start)
            else:
                edges += self.intern(ObjectNodes, layout).opening(start)
        return edges


class _Value(Node):
    """A value that may hold others, even of its own schema, so its edges wait until they are needed."""

    __slots__ = ("_barred", "_builder", "_edges", "_schema", "shared")
    may_loop = False

    def __init__(self, builder: NodeBuilder, schema: Schema, shared: bool, barred: Seen) -> None:
        self._builder, self._schema, self.shared, self._barred = builder, schema, shared, barred
        self._edges: list[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        edges = self._edges
        if edges is None:
            assert self._schema.values is not None
            edges = self._edges = self._builder.edges(self._schema.values, self._barred)
            self._builder.cache.hold(self, 300)
        return edges

    def forget(self) -> None:
        self._edges = None  # every node inside the value hangs from these

    def _example(self) -> Example:
        example = self._builder.example(self._schema, self._barred) if self._barred else self._schema.example
        assert example is not None
        return example

    def ending(self) -> Ending:
        return (self._example(),)

    def outlook(self) -> Outlook:
        return value_ahead(self._builder, self._schema)

    def cost(self) -> float:
        return self._example().cost()


@lru_cache(maxsize=16)
def _any_value(whitespace: Whitespace, max_digits: int) -> Node:
    """Every open object can hold any value, so all documents share that rule and its masks."""
    return NodeBuilder(Options("any", whitespace, False, max_digits), shared=True).rule(ANY_VALUE)
