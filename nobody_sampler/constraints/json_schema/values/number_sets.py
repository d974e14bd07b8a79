"""Sets of numbers, by their exact decimal values. `numerals` says how they are written."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple


def exact(number: float) -> Fraction:
    """The value as its author wrote it: 0.1 is a tenth, not the nearest float."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


class Bound(NamedTuple):
    """A lower bound. An upper bound is kept as a lower bound on the negated number."""

    value: Fraction
    exclusive: bool = False

    def admits(self, number: Fraction) -> bool:
        return number > self.value if self.exclusive else number >= self.value

    def opposite(self) -> Bound:
        """The bound from the other side that admits exactly what this one does not."""
        return Bound(-self.value, not self.exclusive)


@dataclass(frozen=True, slots=True)
class NumberShape:
    """An interval, narrowed to multiples.

    Attributes:
        plain: the schema says `integer`, so write no fraction, not even `.0`.
    """

    low: Bound | None = None
    negated_high: Bound | None = None
    multiple_of: Fraction | None = None
    not_multiple_of: frozenset[Fraction] = frozenset()
    plain: bool = False

    def holds(self, value: float) -> bool:
        number = exact(value)
        return (
            (self.low is None or self.low.admits(number))
            and (self.negated_high is None or self.negated_high.admits(-number))
            and (self.multiple_of is None or number % self.multiple_of == 0)
            and all(number % divisor for divisor in self.not_multiple_of)
        )

    def intersect(self, other: NumberShape) -> NumberShape | None:
        """None if the two surely share no number."""
        if self is ANY_NUMBER or other is ANY_NUMBER:
            return other if self is ANY_NUMBER else self
        low = max(filter(None, (self.low, other.low)), default=None)
        negated_high = max(filter(None, (self.negated_high, other.negated_high)), default=None)
        if low and negated_high and not (low.admits(-negated_high.value) and negated_high.admits(-low.value)):
            return None
        multiple_of = _common_multiple(self.multiple_of, other.multiple_of)
        banned = self.not_multiple_of | other.not_multiple_of
        if multiple_of and any(multiple_of % divisor == 0 for divisor in banned):
            return None
        return NumberShape(low, negated_high, multiple_of, banned, self.plain or other.plain)

    def complement(self) -> list[NumberShape]:
        """The other numbers, for a shape that keywords gave."""
        outside = [NumberShape(negated_high=self.low.opposite())] if self.low else []
        outside += [NumberShape(low=self.negated_high.opposite())] if self.negated_high else []
        if self.multiple_of:
            outside.append(
                replace(self, multiple_of=None, not_multiple_of=frozenset([self.multiple_of]), plain=False)
            )
        return outside


ANY_NUMBER = NumberShape()
INTEGER = NumberShape(multiple_of=Fraction(1), plain=True)


def _common_multiple(first: Fraction | None, second: Fraction | None) -> Fraction | None:
    if first is None or second is None:
        return first or second
    return Fraction(
        math.lcm(first.numerator, second.numerator), math.gcd(first.denominator, second.denominator)
    )


def all_but(numbers: list[float]) -> list[NumberShape]:
    """The intervals between some numbers."""
    points = sorted(set(map(exact, numbers)))
    lows = [None, *(Bound(point, exclusive=True) for point in points)]
    highs = [*(Bound(-point, exclusive=True) for point in points), None]
    return list(map(NumberShape, lows, highs)) if points else [ANY_NUMBER]
