"""From a schema's normal form to the rules that read its values."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from nobody_sampler.constraints.json_schema.algebra import Algebra
from nobody_sampler.constraints.json_schema.array_rules import array_opening
from nobody_sampler.constraints.json_schema.arrays import ArrayLayout
from nobody_sampler.constraints.json_schema.context import Options
from nobody_sampler.constraints.json_schema.examples import Example
from nobody_sampler.constraints.json_schema.formula import ANY_VALUE, Schema
from nobody_sampler.constraints.json_schema.numerals import number_terminal
from nobody_sampler.constraints.json_schema.object_rules import ObjectRule
from nobody_sampler.constraints.json_schema.objects import ObjectLayout, spellings
from nobody_sampler.constraints.json_schema.punctuation import Whitespace, punctuation
from nobody_sampler.constraints.json_schema.shapes import ALL_VALUES, Values, Word
from nobody_sampler.constraints.json_schema.solver import Solver
from nobody_sampler.constraints.json_schema.string_unions import string_terminals
from nobody_sampler.constraints.json_schema.strings import encoded
from nobody_sampler.masking import languages
from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.grammar import END, Edge, Ending, Node, fork
from nobody_sampler.masking.memo import SHARED, Memo
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.text import least_bytes, quote_body, spell
from nobody_sampler.masking.words import OneOf
from nobody_sampler.masking.work import spend

_T = TypeVar("_T")
_PRINTABLE = {CharSet((code, code + 1)) for code in range(0x20, 0x7F)}
_ESCAPED_OR_PRINTABLE = CharSet((0, 0x7F))


class Rules:
    """The rules of one document, built as texts reach them."""

    def __init__(self, options: Options, shared: bool = False) -> None:
        self.options = options
        self._is_shared = shared
        self.marks = punctuation(options.whitespace)
        self._memo = Memo(SHARED)
        self._interned = self._memo.table()
        self.algebra = Algebra(self._memo)
        self.solver = Solver(self._best_example)
        self._reachable: list[Schema] = []

    def intern(self, kind: Callable[..., _T], *fields: Hashable) -> _T:
        key = (kind, *fields)
        found: Any = self._interned.get(key)
        if found is None:
            found = self._interned[key] = kind(*fields)
            self._memo.size += 1200
        return found  # type: ignore[no-any-return]

    def rule(self, schema: Schema) -> Node:
        return self.intern(Rules._rule, self, schema)

    def _rule(self, schema: Schema) -> Node:
        values = schema.values
        assert values is not None
        if values is ALL_VALUES and not self._is_shared:
            return _any_value(self.options.whitespace, self.options.max_digits)
        if values.arrays or values.objects:
            return _Value(self, schema, shared=self._is_shared)
        return fork(*self.edges(schema))

    def member(self, schema: Schema) -> Node:
        return self.intern(Rules._member, self, schema)

    def _member(self, schema: Schema) -> Node:
        return fork((self.marks.colon, self.rule(schema)))

    def forget(self) -> None:
        self._memo.forget()

    def _best_example(self, schema: Schema) -> Example | None:
        best = None
        for example in self._examples(self.algebra.normal_form(schema)):
            if example is not None and (best is None or example.size < best.size):
                best = example
                if best.size == 1:
                    break
        return best

    def _examples(self, values: Values) -> Iterator[Example | None]:
        if values.literals:
            spend(len(values.literals))
            texts = _bare_literals(values)
            texts += [b'"' + quote_body(text) for text in _listed_strings(values)]
            yield Example.of([min(sorted(texts), key=len)]) if texts else None
        for terminal in self._numbers(values):
            yield Example([terminal], least_bytes(terminal))
        for terminal in string_terminals(values.strings):
            yield Example([b'"', terminal], 1 + least_bytes(terminal))
        for array in values.arrays:
            items = self.intern(ArrayLayout, self, array)
            yield items.ending(items.start, b"[")
        for shape in values.objects:
            members = self.intern(ObjectLayout, self, shape)
            yield members.ending(members.start, b"{")

    def _numbers(self, values: Values) -> list[Terminal]:
        spend(8 * len(values.numbers))
        return [t for shape in values.numbers if (t := number_terminal(shape, self.options.max_digits))]

    def _live_layouts(self, values: Values) -> tuple[list[ArrayLayout], list[ObjectLayout]]:
        arrays = [self.intern(ArrayLayout, self, shape) for shape in values.arrays]
        objects = [self.intern(ObjectLayout, self, shape) for shape in values.objects]
        if len(arrays) + len(objects) == 1 and not (values.literals or values.numbers or values.strings):
            return arrays, objects  # the schema has a value, and only this shape can hold it
        return (
            [layout for layout in arrays if layout.ending(layout.start) is not None],
            [layout for layout in objects if layout.ending(layout.start) is not None],
        )

    def edges(self, schema: Schema) -> list[Edge]:
        """How a value of a schema can begin."""
        values = schema.values
        assert values is not None
        edges: list[Edge] = [(terminal, END) for terminal in self._numbers(values)]
        bodies = string_terminals(values.strings)
        if values.literals:
            spend(len(values.literals))
            if bare := _bare_literals(values):
                edges.append((spell(languages.union(languages.literal(text.decode()) for text in bare)), END))
            if words := sorted(word for text in _listed_strings(values) for word in spellings(text)):
                bodies.append(OneOf(words, {}))
        if bodies:
            edges.append((self.marks.quote, fork(*[(body, END) for body in bodies])))
        arrays, objects = self._live_layouts(values)
        for items in arrays:
            edges += array_opening(items)
        for members in objects:
            edges += self.intern(ObjectRule, members).opening()
        return edges

    def explore(self, root: Schema) -> None:
        """Visit every schema that a text can reach, so that nothing is refused in mid-answer."""
        pending = [(root, False)]
        seen = {*pending, (ANY_VALUE, False), (ANY_VALUE, True)}
        for schema, in_unique in pending:
            if self.solver.example(schema) is None:
                continue
            self._reachable.append(schema)
            assert schema.values is not None
            if schema.values.arrays or schema.values.objects:
                for inner in self._inner_schemas(schema.values, in_unique):
                    if inner not in seen:
                        seen.add(inner)
                        pending.append(inner)

    def _inner_schemas(self, values: Values, in_unique: bool) -> Iterator[tuple[Schema, bool]]:
        """Each with whether it lies, however deep, in an item that must be unique."""
        arrays, objects = self._live_layouts(values)
        for items in arrays:
            items.check_supported(in_unique)
            yield from ((schema, in_unique or items.unique) for schema in items.item_schemas())
        for members in objects:
            for variants in (*members.variants, *(each.variants for each in members.classes)):
                yield from ((variant.schema, in_unique) for variant in variants)

    def charsets(self) -> set[CharSet]:
        """Printable ASCII, and what the patterns and listed strings need beyond it."""
        described, listed = [], set()
        for values in filter(None, (schema.values for schema in self._reachable)):
            described += [shape.strings.language() for shape in values.strings]
            listed.update(_listed_strings(values))
            for shape in values.objects:
                layout = self.intern(ObjectLayout, self, shape)
                described += [each.language for each in layout.classes]
                listed.update(name for name in layout.names if encoded(name) is not None)
        singles = {CharSet.of(char) for char in set("".join(listed))}
        return _PRINTABLE | {
            charset - _ESCAPED_OR_PRINTABLE for charset in languages.charsets(described) | singles
        }


class _Value(Node):
    """A value that may hold others, even of its own schema, so its edges wait until they are needed."""

    __slots__ = ("_edges", "_rules", "_schema", "shared")
    may_loop = False

    def __init__(self, rules: Rules, schema: Schema, shared: bool) -> None:
        self._rules, self._schema, self.shared = rules, schema, shared
        self._edges: list[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            self._edges = self._rules.edges(self._schema)
        return self._edges

    def ending(self) -> Ending:
        assert self._schema.example is not None
        return (self._schema.example,)

    def cost(self) -> float:
        assert self._schema.example is not None
        return self._schema.example.cost()


@lru_cache(maxsize=16)
def _any_value(whitespace: Whitespace, max_digits: int) -> Node:
    """Every open object can hold any value, so all documents share that rule and its masks."""
    return Rules(Options("any", whitespace, False, max_digits), shared=True).rule(ANY_VALUE)


def _listed_strings(values: Values) -> list[str]:
    return [text for text in values.literals if isinstance(text, str) and encoded(text) is not None]


def _bare_literals(values: Values) -> list[bytes]:
    """The listed values that take no quotes. A whole number may end in `.0`, unless it is an `integer`."""
    texts = []
    for value in values.literals:
        if isinstance(value, Word):
            texts.append(value.value)
        elif not isinstance(value, str):
            if value == int(value):
                texts.append(str(int(value)))
            if value != int(value) or (
                not values.plain_integers and abs(value) < 1e308 and float(value) == value
            ):
                texts.append(json.dumps(float(value)))
    return [text.encode() for text in texts]
