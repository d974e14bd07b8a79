"""The lexemes for a list of string shapes, as few as can be had cheaply.

The normal form multiplies alternatives out: an `allOf` of three `anyOf`s of five patterns has 125 shapes.
Each lexeme costs a pass over the tokens, so we factor them again: `a & x | a & y` is `a & (x | y)`.
"""

from __future__ import annotations

from collections.abc import Sequence

from nobody_sampler.masking.automata import Lexeme, Quoted, spell
from nobody_sampler.masking.languages import (
    ANY_CHAR,
    Intersection,
    Language,
    Sized,
    intersect,
    is_empty,
    repeat,
    states,
    union,
)
from nobody_sampler.work import spend

from ..values.string_sets import StringShape

_MOST_APART = 32  # a few lexemes are better left apart, as other constraints may have swept them already
_MOST_STATES = 1000  # one automaton for many patterns can be exponentially larger than all of theirs

_Term = tuple[Language, frozenset[Language]]  # the lengths that are allowed, and the other conditions


def string_lexemes(shapes: Sequence[StringShape]) -> list[Lexeme]:
    """What may follow the opening quote of a string that has any of these shapes."""
    if len(shapes) > _MOST_APART and all(shape.exclusion is None for shape in shapes):
        terms = list(dict.fromkeys(_term(shape.strings.language()) for shape in shapes))
        while len(fewer := _factored(terms)) < len(terms):
            terms = fewer
        if len(terms) <= _MOST_APART and all(states(intersect(each), _MOST_STATES) for _, each in terms):
            joined = [intersect([lengths, *conditions]) for lengths, conditions in terms]
            return [spell(language, Quoted) for language in joined if not is_empty(language)]
    return [lexeme for shape in shapes if (lexeme := shape.lexeme())]


def _term(language: Language) -> _Term:
    lengths = repeat(ANY_CHAR)
    if isinstance(language, Sized):
        lengths, language = repeat(ANY_CHAR, language.low, language.high), language.body
    return lengths, language.members if isinstance(language, Intersection) else frozenset([language])


def _factored(terms: Sequence[_Term]) -> list[_Term]:
    """Join terms that share all conditions but one. The result is the same in every process."""
    groups: dict[_Term, dict[int, Language]] = {}
    for index, (lengths, conditions) in enumerate(terms):
        spend(len(conditions) ** 2)
        for condition in conditions:
            groups.setdefault((lengths, conditions - {condition}), {})[index] = condition
    left, joined = dict(enumerate(terms)), []
    for (lengths, shared), group in sorted(groups.items(), key=lambda item: (-len(item[1]), list(item[1]))):
        if len(indexes := [index for index in group if index in left]) > 1:
            joined.append((lengths, shared | {union(group[index] for index in indexes)}))
            for index in indexes:
                del left[index]
    return list(dict.fromkeys([*left.values(), *joined]))
