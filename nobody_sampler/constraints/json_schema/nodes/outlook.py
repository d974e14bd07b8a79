"""What a JSON text is likely to hold from some point on, for the budget to keep room for (`Node.outlook`).

For `{"properties": {"n": {"type": "integer"}, "tags": {"type": "array"}}, "required": ["n"]}` that is the key
`n` with a whole number, and maybe the key `tags` with a first item. These nodes are tuples, and so equal by
value. The parser never reaches them.
"""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from nobody_sampler.masking.automata import Quoted, spell
from nobody_sampler.masking.languages import ANYTHING
from nobody_sampler.masking.parsing import Alternatives, Ending, Maybe, Node, Outlook, Times

from ..solving.array_layout import ArrayLayout
from ..solving.object_keys import ObjectProgress, bits
from ..solving.object_layout import ObjectLayout
from ..solving.shortest import live_layouts
from ..values.examples import size_of
from ..values.shapes import ALL_VALUES, Schema

if TYPE_CHECKING:
    from .notation import Notation

DEPTH = 3  # how many optional values inside each other we look into; schemas can be recursive
_MOST_KEYS, _MOST_SHAPES = 64, 8


def _prose() -> Outlook:
    return b'"', spell(ANYTHING, Quoted)


class _ValueAhead(tuple["Notation", Schema, int], Node):
    __slots__ = ()

    def outlook(self) -> Outlook:
        json, schema, depth = self
        context, values = json.context, schema.values
        if context.solver.example(schema) is None or values is None:
            return ()
        if values is ALL_VALUES or (depth < 0 and (values.arrays or values.objects)):
            return _prose()
        options: list[Outlook] = [edge for edge in json.scalar_edges(values) if edge[0] is not None]  # type: ignore[misc]
        arrays, objects = live_layouts(context, values)
        depth -= len(options) + len(arrays) + len(objects) > 1
        options += [(b"[", *items_ahead(json, layout, 0, depth)) for layout in arrays[:_MOST_SHAPES]]
        options += [members_ahead(json, layout, layout.start, depth) for layout in objects[:_MOST_SHAPES]]
        return (Alternatives(options),)


def items_ahead(json: Notation, layout: ArrayLayout, length: int, depth: int = DEPTH) -> Outlook:
    """The rest of an array that has `length` items. One that has none yet gets room for a few."""
    shape, comma = layout.shape, layout.context.punctuation.comma_text

    def item(index: int, depth: int) -> Node:
        return _ValueAhead((json, shape.item(index), depth))

    fixed = max(min(len(shape.prefix), shape.min_items), length)
    parts = [part for index in range(length, fixed) for part in (comma, item(index, depth))]
    required = (
        [Times((comma, item(fixed, depth)), shape.min_items - fixed)] if shape.min_items > fixed else []
    )
    is_open = not length and not shape.min_items and shape.max_items != 0
    return *parts, *required, *[Maybe((item(0, depth - 1), *_prose()))] * is_open, b"]"


def members_ahead(
    notation: Notation, layout: ObjectLayout, progress: ObjectProgress, depth: int = DEPTH
) -> Outlook:
    """The rest of an object. One that names no keys, like a dict, gets room for a first member."""
    optional = islice(bits(progress.open & ~progress.missing), _MOST_KEYS)
    parts = [part for index in optional for part in _member(notation, layout, index, depth - 1)]
    if layout.classes and not layout.names and progress.unused is None:
        parts += *_prose(), *_prose()
    return Maybe(parts), MissingKeys((notation, layout, progress.missing, depth))


def _member(notation: Notation, layout: ObjectLayout, index: int, depth: int) -> Outlook:
    if (schema := _shortest_variant(layout, index)) is None:
        return ()
    value = _ValueAhead((notation.json, schema, depth))
    return *notation.lead(layout.names[index]), *notation.wrapping, value


def _shortest_variant(layout: ObjectLayout, index: int) -> Schema | None:
    return min((each.schema for each in layout.variants(index)), key=size_of, default=None)


def shortest_member(notation: Notation, layout: ObjectLayout, index: int) -> Ending:
    """A named key that has a value, from the end of the value before it: `,"n":0`."""
    schema = _shortest_variant(layout, index)
    assert schema is not None
    return *notation.lead(layout.names[index]), notation.shortest_value(schema)


class MissingKeys(tuple["Notation", ObjectLayout, int, int], Node):
    """Some required members in order, and the closing brace. Each leads to the next, to share their ends."""

    __slots__ = ()

    def _later(self) -> Node:
        notation, layout, missing, depth = self
        return MissingKeys((notation, layout, missing & missing - 1, depth))

    def ending(self) -> Ending:
        notation, layout, missing, _ = self
        if not missing:
            return notation.closer
        return *shortest_member(notation, layout, next(bits(missing))), self._later()

    def outlook(self) -> Outlook:
        notation, layout, missing, depth = self
        if not missing:
            return notation.closer
        return *_member(notation, layout, next(bits(missing)), depth), self._later()


def value_ahead(json: Notation, schema: Schema) -> Outlook:
    return (_ValueAhead((json, schema, DEPTH)),)
