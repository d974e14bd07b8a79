"""The JSON numerals of a `NumberShape`, as a regular language.

A reader turns a numeral with a point or an exponent into a float64, so those get bounds that still
hold after rounding, and never grow infinite. Without its sign a numeral is one of: an integer, an
integer with a fraction, or a mantissa with an exponent.
"""

from __future__ import annotations

import math
import sys
from fractions import Fraction

from nobody_sampler.caches import intern
from nobody_sampler.masking import languages
from nobody_sampler.masking.automata import Lexeme, spell
from nobody_sampler.masking.languages import (
    EMPTY,
    EPSILON,
    CharSet,
    Language,
    chars,
    concat,
    literal,
    repeat,
    union,
)

from ..values.number_sets import Bound, NumberShape, exact
from .multiples import FLOAT_DIGITS, multiples

_LARGEST = exact(sys.float_info.max)
_SMALLEST = Fraction(5, 10**324)
_MOST_DIGITS = 200  # with a two-digit exponent, the number is still finite


def number_lexeme(shape: NumberShape, max_digits: int) -> Lexeme | None:
    """The lexeme for a shape, or None if no numeral is left."""
    return intern(_all_numerals, shape, max_digits)


def _all_numerals(shape: NumberShape, max_digits: int) -> Lexeme | None:
    language = _numerals(shape, min(max_digits, _MOST_DIGITS))
    return None if languages.is_empty(language) else spell(language)


def _numerals(shape: NumberShape, digits: int) -> Language:
    positive = _unsigned(shape, shape.low, shape.negated_high, digits)
    if shape.low is not None and shape.low.value >= 0:
        return positive
    return union([positive, concat([literal("-"), _unsigned(shape, shape.negated_high, shape.low, digits)])])


def _unsigned(shape: NumberShape, low: Bound | None, negated_high: Bound | None, digits: int) -> Language:
    least, most = max(_least_float(low), Fraction(0)), -_least_float(negated_high)
    first, last = max(_least_integer(low), 0), min(-_least_integer(negated_high), 10**digits - 1)
    step = shape.multiple_of
    if shape.not_multiple_of or (step and 10 ** (places := _places(step)) * step != 1):
        whole = shape.plain and not shape.not_multiple_of
        return multiples(shape, first, last, digits) if whole else multiples(shape, least, most, digits)
    if shape.plain:
        return _integers(first, last)
    if step:  # a power of ten only limits the places
        zeros = repeat(literal("0"), 1, min(digits - places, FLOAT_DIGITS)) if digits > places else EMPTY
        fractions = _decimals(least, most, digits, min(places, digits), padding=zeros)
        return union([_integers(first, last), fractions])
    forms = [_integers(first, last), _decimals(least, most, digits, digits), _scientific(least, most, digits)]
    if least == 0 and most == _LARGEST:
        mantissa = union(forms[:2])
        forms.append(
            concat([mantissa, _E, repeat(chars(CharSet.of("+-")), 0, 1), repeat(_DIGIT, 1, min(2, digits))])
        )
    return union(forms)


def _places(step: Fraction) -> int:
    return next(places for places in range(400) if (step * 10**places).denominator == 1)


def _least_float(bound: Bound | None) -> Fraction:
    """The least decimal from which on the bound holds, both exactly and once rounded to a float."""
    if bound is None or bound.value < -_LARGEST:
        return -_LARGEST
    if bound.value >= _LARGEST:
        return _LARGEST + (bound.value > _LARGEST or bound.exclusive)
    nearest = float(bound.value)
    if bound.exclusive or (bound.value.denominator == 1 and nearest < bound.value):
        nearest = math.nextafter(nearest, math.inf)
    return max(exact(nearest), bound.value)


def _least_integer(bound: Bound | None) -> int:
    if bound is None or bound.exclusive or abs(bound.value) > _LARGEST:
        least = _least_float(bound)
        return max(math.ceil(least), math.ceil(float(min(least, _LARGEST))))
    if bound.value.denominator == 1 and abs(bound.value) > 2**53 and exact(float(bound.value)) == bound.value:
        return math.ceil(max(bound.value, Fraction(float(bound.value))))  # no float equals 1e23, say
    return math.ceil(bound.value)


def _digit(first: int, last: int) -> Language:
    return chars(CharSet.of_ranges([(48 + first, 48 + last)]))


_DIGIT = _digit(0, 9)
_E = chars(CharSet.of("eE"))


def _integers(first: int, last: int) -> Language:
    """From `first` to `last`, without leading zeros."""
    if first > last:
        return EMPTY
    low, high = str(first), str(last)
    if len(low) == len(high):
        return _between(low, high)
    forms, shortest, longest = [], len(low), len(high)
    if first != 10 ** (shortest - 1):
        forms.append(_between(low, "9" * shortest))
        shortest += 1
    if last != 10**longest - 1:
        forms.append(_between("1" + "0" * (longest - 1), high))
        longest -= 1
    return union([*forms, concat([_digit(1, 9), repeat(_DIGIT, shortest - 1, longest - 1)])])


def _between(low: str, high: str) -> Language:
    """The strings of digits from `low` to `high`, which have the same length."""
    rest = len(low) - 1
    if low == high:
        return literal(low)
    first, last = int(low[0]), int(high[0])
    if first == last:
        return concat([literal(low[0]), _between(low[1:], high[1:])])
    forms = []
    if low[1:] != "0" * rest:
        forms.append(concat([literal(low[0]), _between(low[1:], "9" * rest)]))
        first += 1
    if high[1:] != "9" * rest:
        forms.append(concat([literal(high[0]), _between("0" * rest, high[1:])]))
        last -= 1
    return union([*forms, concat([_digit(first, last), repeat(_DIGIT, rest, rest)])])


def _decimals(
    least: Fraction, most: Fraction, digits: int, places: int, padding: Language = EMPTY
) -> Language:
    """Numerals with a point and 1 to `places` digits after it, which `padding` may follow or replace."""
    scale = 10**places
    low, high = math.ceil(least * scale), min(math.floor(most * scale), 10**digits * scale - 1)
    if low > high:
        return EMPTY
    (first, low_rest), (last, high_rest) = divmod(low, scale), divmod(high, scale)

    def numerals(first: int, last: int, low_rest: int, high_rest: int) -> Language:
        floor = f"{low_rest:0{places}}".rstrip("0")
        ceiling = None if high_rest == scale - 1 else f"{high_rest:0{places}}".rstrip("0")
        fraction = concat([_fractions(floor, ceiling, places), union([EPSILON, padding])])
        return concat([_integers(first, last), literal("."), union([fraction, EMPTY if floor else padding])])

    if first == last:
        return numerals(first, last, low_rest, high_rest)
    forms = []
    if low_rest:
        forms.append(numerals(first, first, low_rest, scale - 1))
        first += 1
    if high_rest != scale - 1:
        forms.append(numerals(last, last, 0, high_rest))
        last -= 1
    return union([*forms, numerals(first, last, 0, scale - 1)])


def _fractions(floor: str, ceiling: str | None, places: int) -> Language:
    """The strings s of 1 to `places` digits with 0.floor <= 0.s <= 0.ceiling."""
    if ceiling == "" or (ceiling is None and not floor):
        return repeat(_DIGIT if ceiling is None else literal("0"), 1, places)

    def starting(digit: int, floor: str, ceiling: str | None) -> Language:
        rest = union([_fractions(floor, ceiling, places - 1), EMPTY if floor else EPSILON])
        return concat([_digit(digit, digit), rest])

    first, last = int(floor[:1] or 0), 9 if ceiling is None else int(ceiling[0])
    if ceiling is not None and first == last:
        return starting(first, floor[1:], ceiling[1:])
    inner = concat([_digit(first + 1, last - (ceiling is not None)), repeat(_DIGIT, 0, places - 1)])
    return union(
        [starting(first, floor[1:], None), inner, starting(last, "", ceiling[1:]) if ceiling else EMPTY]
    )


def _scientific(least: Fraction, most: Fraction, digits: int) -> Language:
    """One digit from 1 to 9, perhaps a fraction, and an exponent: the form that `json.dumps` writes."""
    least = max(least, _SMALLEST)
    if least > most:
        return EMPTY
    first, last = _exponent_of(least), _exponent_of(most)
    low, high = least / Fraction(10) ** first, most / Fraction(10) ** last
    one, ten = Fraction(1), Fraction(10)

    def numerals(low: Fraction, high: Fraction, first: int, last: int) -> Language:
        mantissa = union(
            [_integers(math.ceil(low), min(math.floor(high), 9)), _decimals(low, high, 1, digits)]
        )
        return concat([mantissa, _E, _exponents(first, last, digits)])

    if first == last:
        return numerals(low, high, first, last)
    return union(
        [
            numerals(low, ten, first, first),
            numerals(one, ten, first + 1, last - 1),
            numerals(one, high, last, last),
        ]
    )


def _exponent_of(number: Fraction) -> int:
    guess = len(str(number.numerator)) - len(str(number.denominator))
    return guess if number >= Fraction(10) ** guess else guess - 1


def _exponents(first: int, last: int, digits: int) -> Language:
    def sizes(first: int, last: int) -> Language:
        padded = concat([literal("0"), _integers(first, min(last, 9))]) if digits > 1 else EMPTY
        return union([_integers(first, min(last, 10**digits - 1)), padded])

    positive = concat([repeat(literal("+"), 0, 1), sizes(max(first, 0), last)])
    return union([positive, concat([literal("-"), sizes(max(-last, 0), -first)])])
