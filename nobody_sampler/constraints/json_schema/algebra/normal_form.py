"""Normalise a formula: push and, or and not down into lists of simple shapes.

Only the top level of a value is worked out. What a shape asks of an item or a member stays a formula,
a conjunction of the document's schemas and their negations. Those are finite in number and interned,
so recursive schemas come to an end.

A shape is dropped here only when it is *surely* empty. `solver` finds the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

from nobody_sampler.caches import Cache, Table
from nobody_sampler.errors import ConstraintError
from nobody_sampler.masking.languages import tighter
from nobody_sampler.work import spend

from ..values.formula import AllOf, AtLeastOne, Deferred, ExactlyOne, Implies
from ..values.shapes import (
    ALL_VALUES,
    ANY_ARRAY,
    ANY_OBJECT,
    ANY_VALUE,
    NO_VALUE,
    NO_VALUES,
    ArrayShape,
    Atom,
    Members,
    Not,
    ObjectShape,
    Schema,
    Values,
)
from .conditions import array_conditions, implication
from .scalars import intersect_scalars, other_scalars

_DEEPEST_PEEK = 4  # levels of members that we look into for a contradiction
_DEEPEST = 40  # schemas in progress at once; then the inner half is worked out first, to spare Python's stack
_MANY_SHAPES = 8  # from here on an implication is kept whole, where splitting on it would double the shapes


class _CycleError(Exception):
    """A schema is needed for its own normal form."""


class _TooDeepError(Exception):
    """A schema is to be worked out before those that hold it."""


class Algebra:
    def __init__(self, cache: Cache) -> None:
        self._conjunctions: Table[tuple[Schema, ...], Schema] = Table(cache, 1000, 8)
        self._in_progress: list[Schema] = []
        self._peeks = 0

    def all_of(self, schemas: Iterable[Schema]) -> Schema:
        parts: dict[Schema, None] = {}
        for schema in schemas:
            if isinstance(schema, _Conjunction):
                parts.update(dict.fromkeys(schema.parts))
            elif schema is not ANY_VALUE:
                parts[schema] = None
        if len(parts) <= 1:
            return next(iter(parts), ANY_VALUE)
        spend(len(parts))
        if NO_VALUE in parts or any(isinstance(part, Not) and part.inner in parts for part in parts):
            return NO_VALUE
        key = tuple(parts)
        return self._conjunctions.get(key) or self._conjunctions.put(key, _Conjunction(key), len(key))

    def normal_form(self, schema: Schema) -> Values:
        if schema.values is not None or self._in_progress:
            return self._values(schema)
        put_off = [schema]
        try:
            while put_off:
                try:
                    self._values(put_off[-1])
                    put_off.pop()
                except _TooDeepError as deep:
                    if deep.args[0] in put_off:
                        raise _CycleError(deep.args[0]) from None
                    put_off.append(deep.args[0])
            return self._values(schema)
        except _CycleError as cycle:
            raise ConstraintError(
                "This schema refers to itself without stepping into a property or an item, so it never "
                "says what a value is.",
                place=cycle.args[0].origin.pointer(),
                remedy='Move the "$ref" under "properties" or "items", or remove it.',
            ) from None

    def is_surely_empty(self, schema: Schema) -> bool:
        if schema.values is not None:
            return not schema.values
        if self._peeks >= _DEEPEST_PEEK:
            return False
        self._peeks += 1
        try:
            with suppress(_CycleError, _TooDeepError):
                return not self._values(schema)
            return False
        finally:
            self._peeks -= 1

    def _values(self, schema: Schema) -> Values:
        if schema.values is not None:
            return schema.values
        spend(10)
        if isinstance(schema, Deferred):
            if schema in self._in_progress:
                raise _CycleError(schema)
            if len(self._in_progress) >= _DEEPEST:
                raise _TooDeepError(self._in_progress[_DEEPEST // 2])
            self._in_progress.append(schema)
            try:
                values = self._values(schema.formula())
            finally:
                self._in_progress.pop()
        elif isinstance(schema, Not):
            values = self._subtract(ALL_VALUES, schema.inner)
        elif isinstance(schema, AllOf):
            values = self._all_values(schema.parts)
        else:
            values = self._restrict(ALL_VALUES, schema)
        schema.values = values
        return values

    def _all_values(self, parts: Sequence[Schema]) -> Values:
        """Negations come last. Each shape of a `oneOf` adds one to a conjunction that is worked out."""
        if parts and isinstance(parts[-1], Not):
            before = self._conjunctions.get(tuple(parts[:-1]))
            if before is not None and before.values is not None:
                return self._restrict(before.values, parts[-1])
        values = ALL_VALUES
        for part in sorted(parts, key=lambda part: isinstance(part, Not)):
            values = self._restrict(values, part)
            if not values:
                break
        return values

    def _restrict(self, values: Values, schema: Schema) -> Values:
        """The part of `values` that satisfies a schema. A negation is applied to it, never built alone."""
        if not values:
            return values
        if isinstance(schema, Not):
            return self._subtract(values, schema.inner)
        if isinstance(schema, Implies) and len(values.objects) >= _MANY_SHAPES:
            rule = implication(
                self._values(schema.condition).objects, self._values(schema.consequence).objects
            )
            if rule is not None:
                objects = filter(None, (self._both_objects(shape, rule) for shape in values.objects))
                return _union(
                    [self._restrict(replace(values, objects=()), schema), Values(objects=tuple(objects))]
                )
        if isinstance(schema, AtLeastOne):
            return _union([self._restrict(values, part) for part in schema.parts], within=values)
        if isinstance(schema, ExactlyOne):
            branches = []
            for index, part in enumerate(schema.parts):
                branch = self._restrict(values, part)
                for other in (*schema.parts[:index], *schema.parts[index + 1 :]):
                    branch = self._subtract(branch, other)
                branches.append(branch)
            return _union(branches)
        return self._intersect(values, self._values(schema))

    def _subtract(self, values: Values, schema: Schema) -> Values:
        """The part of `values` that does not satisfy a schema."""
        spend(2)
        if isinstance(schema, Not):
            return self._restrict(values, schema.inner)
        if not values:
            return values
        taken = self._values(schema)
        spend(len(values.arrays) + len(values.objects))
        scalars = values.scalars()
        arrays = [a for a in values.arrays if any(self._both_arrays(a, b) for b in taken.arrays)]
        objects = [a for a in values.objects if any(self._both_objects(a, b) for b in taken.objects)]
        touched = replace(
            scalars if intersect_scalars(scalars, taken) else NO_VALUES,
            arrays=tuple(arrays),
            objects=tuple(objects),
        )
        if not touched:
            return values
        overlapping = {*arrays, *objects}
        untouched = replace(
            NO_VALUES if touched.scalars() else scalars,
            arrays=tuple(shape for shape in values.arrays if shape not in overlapping),
            objects=tuple(shape for shape in values.objects if shape not in overlapping),
        )
        return _union([untouched, self._subtract_overlapping(touched, schema)])

    def _subtract_overlapping(self, values: Values, schema: Schema) -> Values:
        while isinstance(schema, Deferred):
            schema = schema.formula()
        if isinstance(schema, Not):
            return self._restrict(values, schema.inner)
        if isinstance(schema, AllOf):
            return _union([self._subtract(values, part) for part in schema.parts], within=values)
        if isinstance(schema, AtLeastOne | ExactlyOne):
            pairs = combinations(schema.parts, 2) if isinstance(schema, ExactlyOne) else ()
            several = [self._restrict(self._restrict(values, first), second) for first, second in pairs]
            for part in schema.parts:
                values = self._subtract(values, part)
            return _union([values, *several])
        assert isinstance(schema, Atom) and schema.values is not None
        if schema.other_scalars is None:
            schema.other_scalars = other_scalars(schema.values)
        # The shapes left here overlap the atom, so it has a shape of their type.
        arrays = [
            rest for shape in values.arrays for rest in self._array_minus(shape, schema.values.arrays[0])
        ]
        objects = [
            rest for shape in values.objects for rest in self._object_minus(shape, schema.values.objects[0])
        ]
        return replace(
            intersect_scalars(values, schema.other_scalars), arrays=tuple(arrays), objects=tuple(objects)
        )

    def _intersect(self, first: Values, second: Values) -> Values:
        if first is ALL_VALUES or second is ALL_VALUES:
            return second if first is ALL_VALUES else first
        spend(5)
        return replace(
            intersect_scalars(first, second),
            arrays=tuple(
                filter(None, (self._both_arrays(a, b) for a in first.arrays for b in second.arrays))
            ),
            objects=tuple(
                filter(None, (self._both_objects(a, b) for a in first.objects for b in second.objects))
            ),
        )

    def _both_arrays(self, a: ArrayShape, b: ArrayShape) -> ArrayShape | None:
        if a is ANY_ARRAY or b is ANY_ARRAY or a is b:
            return b if a is ANY_ARRAY else a
        length = max(len(a.prefix), len(b.prefix))
        spend(8 + 2 * length + len(a.contains) + len(b.contains))
        prefix = [self.all_of([a.item(index), b.item(index)]) for index in range(length)]
        rest = self.all_of([a.rest, b.rest])
        contains = tuple(dict.fromkeys((*a.contains, *b.contains)))
        least = max(a.min_items, b.min_items, *(c.start + c.least for c in contains if c.least))
        most = tighter(a.max_items, b.max_items)
        if (most is not None and most < least) or any(map(self.is_surely_empty, [*prefix, rest][:least])):
            return None
        if not prefix and any(
            c.least and self.is_surely_empty(self.all_of([rest, c.schema])) for c in contains
        ):
            return None
        return ArrayShape(
            tuple(prefix), rest, least, most, contains, a.unique or b.unique, a.refusal or b.refusal
        )

    def _array_minus(self, shape: ArrayShape, atom: ArrayShape) -> Iterator[ArrayShape]:
        """Break the first condition; or keep it and break the second; and so on. The results are disjoint."""
        remaining: ArrayShape | None = shape
        for kept, broken in array_conditions(atom):
            if remaining is None:
                return
            if rest := self._both_arrays(remaining, broken):
                if not (broken.refusal and remaining.unique):
                    yield rest
                remaining = self._both_arrays(remaining, kept)

    def _both_objects(self, a: ObjectShape, b: ObjectShape) -> ObjectShape | None:
        if a is ANY_OBJECT or b is ANY_OBJECT or a is b:
            return b if a is ANY_OBJECT else a
        spend(8 + sum([len(s.members) // 4 + len(s.required) // 2 + len(s.unlike) for s in (a, b)]))
        both = ObjectShape(
            tuple(dict.fromkeys(a.members + b.members)),
            tuple(dict.fromkeys(a.required + b.required)),
            max(a.min_properties, b.min_properties),
            tighter(a.max_properties, b.max_properties),
            tuple(dict.fromkeys(a.unlike + b.unlike)),
        )
        if both.max_properties is not None and both.max_properties < max(
            both.min_properties, len(both.required)
        ):
            return None
        for name in both.required:
            if self.is_surely_empty(self.all_of(both.schemas_of(name, disputed=False))):
                return None
        return None if any(self._surely_matches(both, other) for other in both.unlike) else both

    def _surely_matches(self, shape: ObjectShape, other: ObjectShape) -> bool:
        return all(name in shape.required for name in other.required) and not any(
            members not in shape.members
            and (members.patterns or members.additional or self._names_that_may_differ(shape, members))
            for members in other.members
        )

    def _names_that_may_differ(self, shape: ObjectShape, members: Members) -> list[str]:
        return [
            name
            for name, schema in members.properties.items()
            if not self.is_surely_empty(self.all_of([*shape.schemas_of(name, disputed=False), ~schema]))
        ]

    def _object_minus(self, shape: ObjectShape, atom: ObjectShape) -> Iterator[ObjectShape]:
        ways = [ObjectShape(max_properties=atom.min_properties - 1)] if atom.min_properties else []
        ways += (
            [ObjectShape(min_properties=atom.max_properties + 1)] if atom.max_properties is not None else []
        )
        members = [members for members in atom.members if members not in shape.members]
        required = [name for name in atom.required if name not in shape.required]
        if any(each.patterns or each.additional not in (None, ANY_VALUE) for each in members):
            names = None
        else:
            names = {
                *required,
                *(name for each in members for name in self._names_that_may_differ(shape, each)),
            }
        if names is None or len(names) > 1:
            ways.append(ObjectShape(unlike=(ObjectShape(tuple(members), tuple(required)),)))
        elif names:  # all turns on one key, which is simply said
            (name,) = names
            schemas = [schema for each in members for schema in each.schemas_of(name, disputed=False)]
            differs = Members({name: ~self.all_of(schemas)})
            ways.append(ObjectShape((differs,), () if required else (name,)))
        yield from filter(None, (self._both_objects(shape, way) for way in ways))


class _Conjunction(AllOf):
    """An interned `AllOf`, whose parts are not themselves such."""

    __slots__ = ()


def _union(alternatives: list[Values], within: Values = NO_VALUES) -> Values:
    """Any of some values. If all are parts of `within`, shapes that are kept whole cover the others."""
    alternatives = [values for values in alternatives if values]
    if len(alternatives) <= 1:
        return alternatives[0] if alternatives else NO_VALUES

    def joined(name: str) -> tuple[Any, ...]:
        shapes = dict.fromkeys(shape for values in alternatives for shape in getattr(values, name))
        spend(1 + len(shapes))
        whole: tuple[Any, ...] = getattr(within, name)
        return whole if whole and all(shape in shapes for shape in whole) else tuple(shapes)

    return Values(
        frozenset().union(*(values.literals for values in alternatives)),
        joined("numbers"),
        joined("strings"),
        joined("arrays"),
        joined("objects"),
        plain_integers=any(values.plain_integers for values in alternatives),
    )
