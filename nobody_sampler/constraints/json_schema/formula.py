"""A schema as a formula: plain keywords, joined by and, or and not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from nobody_sampler.constraints.json_schema.examples import Example
    from nobody_sampler.constraints.json_schema.shapes import Values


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


class Combination(Schema):
    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Schema]) -> None:
        super().__init__()
        self.parts = parts


class AllOf(Combination):
    __slots__ = ()


class AnyOf(Combination):
    __slots__ = ()


class Implies(AnyOf):
    __slots__ = ("condition", "consequence")

    def __init__(self, condition: Schema, consequence: Schema) -> None:
        super().__init__([AllOf([condition, consequence]), ~condition])
        self.condition, self.consequence = condition, consequence


class ExactlyOne(Combination):
    __slots__ = ()


class Origin(Protocol):
    def read(self) -> Schema: ...

    def pointer(self) -> str: ...


class Deferred(Schema):
    """A schema of the document, read when it is first needed, which is what lets references form cycles."""

    __slots__ = ("_formula", "origin")

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.origin = origin
        self._formula: Schema | None = None

    def formula(self) -> Schema:
        if self._formula is None:
            self._formula = self.origin.read()
        return self._formula


ANY_VALUE = Atom()  # `shapes` gives these two their values
NO_VALUE = Atom()
ANY_VALUE._negation, NO_VALUE._negation = NO_VALUE, ANY_VALUE
