"""Schemas that are made of other schemas: and, or, "exactly one", and those not read yet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from .shapes import Schema


class Combination(Schema):
    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Schema]) -> None:
        super().__init__()
        self.parts = parts


class AllOf(Combination):
    __slots__ = ()


class AtLeastOne(Combination):
    __slots__ = ()


class Implies(AtLeastOne):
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
