"""A schema and its normal form: for each JSON type, a list of simple shapes, any of which may hold.

The normal form of `{"type": ["null", "array"], "maxItems": 3}` is the literal null and one `ArrayShape`. The
items of that shape are a `Schema` again, with a normal form of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.work import spend

from .examples import Example
from .number_sets import ANY_NUMBER, NumberShape
from .string_sets import ANY_STRING, Strings, StringShape


class Schema:
    """A set of JSON values. Later passes fill in the attributes.

    Attributes:
        values: its normal form.
        example: a short member; once `solved`, None means that there is none.
    """

    __slots__ = ("_negation", "example", "solved", "values")

    def __init__(self, values: Values | None = None) -> None:
        self.values = values
        self.example: Example | None = None
        self.solved = False
        self._negation: Schema | None = None

    def __invert__(self) -> Schema:
        if self._negation is None:
            negation = Not(self)
            negation._negation = self
            self._negation = negation
        return self._negation


class Atom(Schema):
    """The plain keywords of one schema. It has at most one shape per type, so it is easily negated."""

    __slots__ = ("other_scalars",)

    def __init__(self, values: Values | None = None) -> None:
        super().__init__(values)
        self.other_scalars: Values | None = None


class Not(Schema):
    __slots__ = ("inner",)

    def __init__(self, inner: Schema) -> None:
        super().__init__()
        self.inner = inner


ANY_VALUE, NO_VALUE = Atom(), Atom()  # they get their values below
ANY_VALUE._negation, NO_VALUE._negation = NO_VALUE, ANY_VALUE


class Word(Enum):
    """Kept apart from Python's own values, since True == 1 there."""

    NULL = "null"
    TRUE = "true"
    FALSE = "false"


Scalar = Word | int | float | str
Refusal = Callable[[], UnsupportedError]


class Contains(NamedTuple):
    """From `least` to `most` of the items from index `start` on match `schema`."""

    schema: Schema
    least: int = 1
    most: int | None = None
    start: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class ArrayShape:
    """The arrays that meet all of some conditions.

    Attributes:
        unique: if items must differ, gives the place of that keyword.
        refusal: we cannot enforce this shape, which matters only if some array still has it in the end.
    """

    prefix: tuple[Schema, ...] = ()
    rest: Schema = ANY_VALUE
    min_items: int = 0
    max_items: int | None = None
    contains: tuple[Contains, ...] = ()
    unique: Callable[[], str] | None = None
    refusal: Refusal | None = None

    def item(self, index: int) -> Schema:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True, slots=True, eq=False)
class Members:
    """What one schema asks of the values of an object's members, by their keys.

    Attributes:
        additional: for keys that neither a property nor a pattern names; None if the schema is silent.
        declares: the properties are the author's own list, which gives keys their order.
        required: the keys that the same schema requires. Only those keep that order by default.
    """

    properties: Mapping[str, Schema] = field(default_factory=dict)
    patterns: tuple[tuple[Strings, Schema], ...] = ()
    additional: Schema | None = None
    declares: bool = False
    required: tuple[str, ...] = ()

    def schemas(
        self, name: str | None, matches: Callable[[Strings], bool | None], disputed: bool
    ) -> list[Schema]:
        """The schemas for a key. Where readers dispute a pattern, include them only if `disputed`."""
        own = None if name is None else self.properties.get(name)
        found = [] if own is None else [own]
        covered: bool | None = own is not None
        for keys, schema in self.patterns:
            match = matches(keys)
            if match or (match is None and disputed):
                found.append(schema)
            covered = covered or (covered if match is False else match)
        if self.additional is not None and (covered is False or (covered is None and disputed)):
            found.append(self.additional)
        return found

    def schemas_of(self, name: str, disputed: bool) -> list[Schema]:
        return self.schemas(name, lambda keys: keys.holds(name), disputed)


@dataclass(frozen=True, slots=True, eq=False)
class ObjectShape:
    """The objects that meet all of some conditions.

    Attributes:
        members: all of these hold.
        unlike: the object matches none of these shapes, which have only `members` and `required`. Keeping
            them whole, where negating them would give a list each, is what keeps `oneOf` from blowing up.
    """

    members: tuple[Members, ...] = ()
    required: tuple[str, ...] = ()
    min_properties: int = 0
    max_properties: int | None = None
    unlike: tuple[ObjectShape, ...] = ()

    def schemas_of(self, name: str, disputed: bool) -> list[Schema]:
        spend(len(self.members))
        return [schema for members in self.members for schema in members.schemas_of(name, disputed)]

    def can_be_closed(self) -> bool:
        """Does `extra_keys=False` bear on it? It must declare properties, and be silent on other keys."""
        return any(each.declares for each in self.members) and all(
            each.additional is None for each in self.members
        )


@dataclass(frozen=True, slots=True, eq=False)
class Values:
    """A set of JSON values: the `literals`, and those of any of the shapes.

    Attributes:
        plain_integers: the schema says `integer`, so write no `.0` after a literal.
    """

    literals: frozenset[Scalar] = frozenset()
    numbers: tuple[NumberShape, ...] = ()
    strings: tuple[StringShape, ...] = ()
    arrays: tuple[ArrayShape, ...] = ()
    objects: tuple[ObjectShape, ...] = ()
    plain_integers: bool = False

    def __bool__(self) -> bool:
        return bool(self.literals or self.numbers or self.strings or self.arrays or self.objects)

    def scalars(self) -> Values:
        return Values(self.literals, self.numbers, self.strings, plain_integers=self.plain_integers)


ANY_ARRAY = ArrayShape()
ANY_OBJECT = ObjectShape()
WORDS: frozenset[Scalar] = frozenset(Word)
ALL_VALUES = ANY_VALUE.values = Values(WORDS, (ANY_NUMBER,), (ANY_STRING,), (ANY_ARRAY,), (ANY_OBJECT,))
NO_VALUES = NO_VALUE.values = Values()


def scalar(value: Any) -> Scalar:
    if value is None or isinstance(value, bool):
        return Word.NULL if value is None else Word.TRUE if value else Word.FALSE
    return value  # type: ignore[no-any-return]


def constant(value: Any) -> Atom:
    """The schema that only one JSON value satisfies."""
    spend(8)
    if isinstance(value, list):
        items = tuple(constant(item) for item in value)
        return Atom(Values(arrays=(ArrayShape(items, NO_VALUE, len(items), len(items)),)))
    if isinstance(value, dict):
        properties = {key: constant(item) for key, item in value.items()}
        return Atom(
            Values(objects=(ObjectShape((Members(properties, (), NO_VALUE, declares=True),), tuple(value)),))
        )
    return Atom(Values(frozenset([scalar(value)])))
