"""The unsigned numerals of the multiples of a number within a range.

A state is the numeral so far. Whether it can still be finished is arithmetic: the numerals that
extend it fill a few intervals, and we ask whether one of those holds a multiple. So a large divisor
costs no more than a small one, where an automaton would need a state for each remainder.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

from nobody_sampler.caches import intern
from nobody_sampler.masking.languages import EMPTY, CharSet, Language, Steps, tighter
from nobody_sampler.work import spend

from ..values.number_sets import NumberShape

FLOAT_DIGITS = 15  # a float64 keeps this many, so a reader sees the same multiple that we wrote
_BEFORE_POINT = -1


class _Range:
    """The numbers wanted, counted in units of each decimal place."""

    def __init__(
        self, shape: NumberShape, least: Fraction | int, most: Fraction | int, max_digits: int
    ) -> None:
        self._max_places = 0 if shape.plain else max_digits
        whole = shape.plain and not shape.not_multiple_of
        self.max_digits = max_digits if whole else min(max_digits, FLOAT_DIGITS)
        scales = [10**places for places in range(self.places_after(1) + 1)]
        self._units = [
            (
                math.ceil(least * scale),
                math.floor(most * scale),
                (shape.multiple_of * scale).numerator if shape.multiple_of else 1,
                [(divisor * scale).numerator for divisor in shape.not_multiple_of],
            )
            for scale in scales
        ]
        # Past its lower bound, an unbounded range cares only for the remainder.
        self.unbounded_from = math.ceil(least) if most >= 10**self.max_digits - 1 and shape.plain else None
        self.period = math.lcm(self._units[0][2], *self._units[0][3])

    def places_after(self, digits: int) -> int:
        return max(0, min(self._max_places, FLOAT_DIGITS - digits))

    def holds_one(self, prefix: int, free_digits: int, places: int) -> bool:
        """Add `free_digits` to `prefix`, and put the point before the last `places`: can that be wanted?"""
        spend(1)
        least, most, step, banned = self._units[places]
        if any(step % divisor == 0 for divisor in banned):
            return False
        first = max(least, prefix * 10**free_digits)
        last = min(most, (prefix + 1) * 10**free_digits - 1)
        return any(
            all(unit % divisor for divisor in banned) for unit in range(first + -first % step, last + 1, step)
        )

    def fewest_places(self, prefix: int, free_digits: int, written: int, room: int) -> int | None:
        """How many places must follow those `written`, if up to `room` in all will do."""

        def will_do(places: int) -> bool:
            return self.holds_one(prefix, free_digits + places - written, places)

        if room < max(written, 1) or not will_do(room):
            return None
        return next(filter(will_do, range(max(written, 1), room + 1))) - written


class _Numeral(Language):
    """What can follow `digits` digits and `places` more after the point, which together read `value`."""

    __slots__ = ("digits", "places", "range", "value")

    def __init__(self, wanted: _Range, value: int, digits: int, places: int, least: int) -> None:
        self.range, self.value, self.digits, self.places = wanted, value, digits, places
        self.nullable, self.least, self.plain = least == 0, least, True

    def _derive(self) -> Steps:
        wanted, value, digits, places = self.range, self.value, self.digits, self.places
        if places != _BEFORE_POINT:
            following = {str(d): (10 * value + d, digits, places + 1) for d in range(10)}
        else:
            following = {".": (value, digits, 0)} if digits else {}
            if value or not digits:
                following |= {str(d): (10 * value + d, digits + 1, places) for d in range(10)}
        steps = ((CharSet.of(char), _numeral(wanted, *state)) for char, state in following.items())
        return tuple(step for step in steps if step[1] is not EMPTY)

    def parts(self) -> Iterable[CharSet]:
        return map(CharSet.of, "0123456789.")


def _numeral(wanted: _Range, value: int, digits: int, places: int) -> Language:
    least = _fewest_characters(wanted, value, digits, places)
    if least is None:
        return EMPTY
    if wanted.unbounded_from is not None and value > (start := max(wanted.unbounded_from, 1)):
        value = start + (value - start) % wanted.period
    return intern(_Numeral, wanted, value, digits, places, least)


def _fewest_characters(wanted: _Range, value: int, digits: int, places: int) -> int | None:
    """How many characters must still come; None for a dead end."""
    if places != _BEFORE_POINT:
        return wanted.fewest_places(value, 0, places, wanted.places_after(digits))
    if not digits:
        rests = [_fewest_characters(wanted, first, 1, places) for first in range(10)]
        return min((rest + 1 for rest in rests if rest is not None), default=None)
    best = None
    for more in range(min(wanted.max_digits - digits, wanted.max_digits if value else 0) + 1):
        if best is not None and best <= more:
            break
        if wanted.holds_one(value, more, 0):
            return more
        if needed := wanted.fewest_places(value, more, 0, wanted.places_after(digits + more)):
            best = tighter(best, more + 1 + needed)
    return best


def multiples(shape: NumberShape, least: Fraction | int, most: Fraction | int, max_digits: int) -> Language:
    """The numerals from `least` to `most` that are the multiples which `shape` asks for."""
    return _numeral(_Range(shape, least, most, max_digits), 0, 0, _BEFORE_POINT)
