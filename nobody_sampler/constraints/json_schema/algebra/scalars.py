"""Intersecting and negating the values that are neither arrays nor objects."""

from __future__ import annotations

from nobody_sampler.work import spend

from ..values.number_sets import all_but
from ..values.shapes import WORDS, Values, Word
from ..values.string_sets import ANY_STRING, StringShape, encoded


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
