"""How values are written: their marks, keys and scalars, and the rule for each schema.

This class writes JSON. A tool style overrides what differs, and gets the same object and array nodes. The
solver's examples are always JSON, so a style also says how to spell one: `,"n":0}` becomes `,n=0`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from nobody_sampler.caches import Table, intern
from nobody_sampler.masking.automata import MOST_BARRED, Barring, Excluding, Exclusion, OneOf, quote_body
from nobody_sampler.masking.languages import ANYTHING, Language
from nobody_sampler.masking.parsing import END, Edge, Ending, Node, Outlook, Recent, fork

from ..solving.array_layout import ArrayLayout
from ..solving.context import Context, Options
from ..solving.shortest import live_layouts, new_context, other_containers
from ..spelling.literals import spellings
from ..spelling.punctuation import Punctuation, Whitespace
from ..spelling.scalars import Scalars
from ..values.examples import Example
from ..values.seen import NOTHING, Seen
from ..values.shapes import ALL_VALUES, ANY_VALUE, WORDS, Schema, Values
from ..values.string_sets import ANY_STRING
from .array_nodes import ArrayNodes
from .object_nodes import ObjectNodes
from .outlook import value_ahead
from .syntax import JSON
from .unique_nodes import UNKNOWN, unsure

_ANY_ITEM, _NOT_A_STRING = unsure(b'"[{-0123456789tfn'), unsure(b"[{-0123456789tfn")


class Notation:
    """The rules of one document, built as texts reach them.

    Attributes:
        json: the same document in JSON's notation.
        closer: the shortest end of an object.
        before_key: the fewest bytes between a value and the text of the next key: `,"` in JSON.
        wrapping: the markup around a member's value, for the budget to keep room for.
        writes_every_key: keys have escapes. Otherwise a class of keys may run out before the layout knows.
    """

    syntax = JSON
    closer: Ending = (b"}",)
    wrapping: Outlook = ()
    writes_every_key = True

    def __init__(self, context: Context, shared: bool = False) -> None:
        self.context, self.json, self._is_shared = context, self, shared
        self.marks = context.punctuation
        self.before_key = len(self.marks.comma_text) + 1
        self._rules: Table[Schema, Node] = Table(context.cache, 1200)
        self._members: Table[Schema, Node] = Table(context.cache, 1200)

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        """The rule that reads a value of a schema but those `barred`, given that there is one."""
        if barred:
            return self.context.intern(_Value, self, schema, False, barred)
        return self._rules.get(schema) or self._rules.put(schema, self._rule(schema))

    def _rule(self, schema: Schema) -> Node:
        values, options = schema.values, self.context.options
        assert values is not None
        if self.json is not self:
            return _Value(self, schema, False, NOTHING)
        if values is ALL_VALUES and not self._is_shared:
            return _any_value(options.whitespace, options.max_digits)
        if values.arrays or values.objects:
            return _Value(self, schema, self._is_shared, NOTHING)
        if values.literals <= WORDS and values.strings in ((), (ANY_STRING,)):
            plain = values.literals, values.numbers, values.strings
            return intern(_plain_rule, self.marks, options.max_digits, *plain)
        return fork(*self.scalar_edges(values))

    def scalar_edges(self, values: Values, barred: Seen = NOTHING) -> list[Edge]:
        """The first edges of the scalars among some values."""
        return _scalar_edges(self.context.scalars(values, barred), self.marks)

    def edges(self, values: Values, barred: Seen) -> list[Edge]:
        """The first edges of some values."""
        edges = self.scalar_edges(values, barred)
        if barred:
            starts = [(layout, start) for layout, start, _ in other_containers(self.context, values, barred)]
        else:
            arrays, objects = live_layouts(self.context, values)
            starts = [(layout, layout.start) for layout in arrays + objects]
        for layout, start in starts:
            if isinstance(layout, ArrayLayout):
                edges += self.context.intern(ArrayNodes, self, layout).opening(start)
            else:
                edges += self.context.intern(ObjectNodes, self, layout).opening(start)
        return edges

    def object_edges(self, is_start: bool, key: Node | None, closes: bool) -> Sequence[Edge]:
        """The marks that may open an object or follow a member: one that leads to a `key`, and its end."""
        marks = self.marks
        edges = () if key is None else ((marks.first_key if is_start else marks.next_key, key),)
        return (*edges, (marks.empty_object, END) if is_start else marks.object_end) if closes else edges

    def words(self, key: str) -> Iterable[bytes]:
        """The spellings of a named key, without the mark that leads to it."""
        return spellings(key)

    def named_keys(self, words: Sequence[bytes], labels: Mapping[bytes, int], node: Node) -> Sequence[Edge]:
        """The edges that read one of some sorted `words`, whose label selects a place in `node`."""
        return ((OneOf(words, labels), node),)

    def after_word(self, then: Node) -> Node:
        """The node that reads what closes a named key, which in JSON is part of the word."""
        return then

    def other_keys(self, keys: Language, unused: Exclusion, waiting: Iterable[str], then: Node) -> list[Edge]:
        """The edges that read and close one of some keys, leaving out the words of `unused`.

        Where it is cheap, they also leave out those that start with a required key that is `waiting`.
        """
        lexeme = unused.lexeme()
        starts = [name.encode() for name in islice(waiting, MOST_BARRED) if b"\\" not in quote_body(name)]
        if any(starts) and keys is ANYTHING and isinstance(lexeme, Excluding):
            lexeme = Barring(lexeme, tuple(filter(None, starts)))
        return [] if lexeme is None else [(lexeme, then)]

    def last_key(self, recent: Recent) -> str:
        """The key that has just been closed."""
        key: str = json.loads(self.syntax.last_value(recent))
        return key

    def after_key(self, rule: Node) -> Node:
        """The rule for what follows a closed key: in JSON a colon, and then the value."""
        return fork((self.marks.colon, rule))

    def member(self, schema: Schema) -> Node:
        """The rule that reads a value of this schema after its key."""
        return self._members.get(schema) or self._members.put(schema, self._member(schema))

    def _member(self, schema: Schema) -> Node:
        return self.after_key(self.rule(schema))

    def lead(self, key: str) -> Ending:
        """The shortest text from the end of a value to `shortest_value` for this key."""
        return (self.marks.comma_text + b'"' + quote_body(key) + self.marks.colon_text,)

    def shortest_value(self, schema: Schema) -> Node:
        assert schema.example is not None
        return self.spelled(schema.example)

    def spelled(self, example: Example) -> Node:
        """An ending that writes an example, which is a value or the rest of a container."""
        return example

    def doubtful(self, first_bytes: bytes) -> list[Edge]:
        """A stand-in for marks that may not come. Some mark does, so the whitespace before it is sure."""
        doubt = unsure(first_bytes)
        return [*doubt.edges(), *([(self.marks.gap, doubt)] if self.marks.gap else [])]

    def unsure_item(self, may_be_string: bool) -> Node:
        """A stand-in for an item. Being sure of a string settles the many tokens that end in `,"`."""
        return fork((self.marks.quote, UNKNOWN), *_NOT_A_STRING.edges()) if may_be_string else _ANY_ITEM


class _Value(Node):
    """A value that may hold others, even of its own schema, so its edges wait until they are needed."""

    __slots__ = ("_barred", "_edges", "_notation", "_schema", "shared")
    may_loop = False

    def __init__(self, notation: Notation, schema: Schema, shared: bool, barred: Seen) -> None:
        self._notation, self._schema, self.shared, self._barred = notation, schema, shared, barred
        self._edges: list[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        edges = self._edges
        if edges is None:
            assert self._schema.values is not None
            edges = self._edges = self._notation.edges(self._schema.values, self._barred)
            self._notation.context.cache.hold(self, 300)
        return edges

    def forget(self) -> None:
        self._edges = None  # every node inside the value hangs from these

    def _example(self) -> Node:
        example = self._notation.context.example(self._schema, self._barred)
        assert example is not None
        return self._notation.spelled(example)

    def ending(self) -> Ending:
        return (self._example(),)

    def outlook(self) -> Outlook:
        return value_ahead(self._notation.json, self._schema)

    def cost(self) -> float:
        return self._example().cost()


def _scalar_edges(scalars: Scalars, marks: Punctuation) -> list[Edge]:
    edges: list[Edge] = [(lexeme, END) for lexeme in scalars.bare_lexemes()]
    if bodies := scalars.quoted_lexemes():
        edges.append((marks.quote, fork(*[(body, END) for body in bodies])))
    return edges


def _plain_rule(marks: Punctuation, max_digits: int, *values: Any) -> Node:
    """The rule for booleans, null, numbers or any string. Most members are such, so documents share it."""
    return fork(*_scalar_edges(Scalars.of(Values(*values), max_digits), marks))


@lru_cache(maxsize=16)
def _any_value(whitespace: Whitespace, max_digits: int) -> Node:
    """Every open object can hold any value, so all documents share that rule and its masks."""
    return Notation(new_context(Options("any", whitespace, False, max_digits)), shared=True).rule(ANY_VALUE)
