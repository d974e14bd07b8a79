"""Intersecting and negating the values that are neither arrays nor objects."""

from __future__ import annotations

from dataclasses import replace

from nobody_sampler.constraints.json_schema.numbers import all_but
from nobody_sampler.constraints.json_schema.numerals import without_integer
from nobody_sampler.constraints.json_schema.shapes import WORDS, Scalar, Values, Word
from nobody_sampler.constraints.json_schema.strings import ANY_STRING, StringShape, encoded
from nobody_sampler.masking.work import spend


def intersect_scalars(first: Values, second: Values) -> Values:
    spend(8 * len(first.numbers) * len(second.numbers) + len(first.strings) * len(second.strings))
    literals = set(first.literals & second.literals)
    numbers = [both for a in first.numbers for b in second.numbers if (both := a.intersect(b))]
    strings = [common for a in first.strings for b in second.strings if (common := a.intersect(b))]
    plain = first.plain_integers or second.plain_integers
    for listed, described in ((first, second), (second, first)):
        if not (described.numbers or described.strings):
            continue
        spend(len(listed.literals) * (1 + len(described.numbers)) // 2)
        for literal in listed.literals - literals:
            if isinstance(literal, str):
                verdicts = [shape.holds(literal) for shape in described.strings]
                if any(verdicts):
                    literals.add(literal)
                elif None in verdicts:
                    strings.append(StringShape.disputed(literal))
            elif not isinstance(literal, Word):
                holders = [shape for shape in described.numbers if shape.holds(literal)]
                if holders:
                    literals.add(literal)
                    plain = plain or all(shape.plain for shape in holders)
    return Values(frozenset(literals), tuple(numbers), tuple(strings), plain_integers=plain)


def other_scalars(atom: Values) -> Values:
    """The scalars that an atom lacks. It describes a type by one shape, or lists its members."""
    if atom.numbers:
        numbers = atom.numbers[0].complement()
    else:
        numbers = all_but([literal for literal in atom.literals if isinstance(literal, int | float)])
    if atom.strings:
        outside = map(StringShape, atom.strings[0].strings.outside())
        strings = [shape for shape in outside if not shape.is_surely_empty()]
    else:
        texts = (encoded(literal) for literal in atom.literals if isinstance(literal, str))
        strings = [ANY_STRING.without([text for text in texts if text is not None])]
    return Values(WORDS - atom.literals, tuple(numbers), tuple(strings))


def without_scalar(values: Values, used: Scalar) -> Values:
    """Take out one value. For a string, the cost does not grow with the number taken out before."""
    spend(len(values.literals) // 32)
    numbers, strings = list(values.numbers), values.strings
    if isinstance(used, str):
        strings = tuple(shape.without([used.encode()]) for shape in strings)
    elif not isinstance(used, Word):
        spend(8 * len(numbers))
        sides = all_but([used])
        numbers = [shape for shape in values.numbers if not shape.holds(used)]
        for shape in values.numbers:
            if shape.holds(used) and shape.plain:
                numbers.append(without_integer(shape, int(used)))
            elif shape.holds(used):
                numbers += filter(None, map(shape.intersect, sides))
    return replace(values, literals=values.literals - {used}, numbers=tuple(numbers), strings=strings)
