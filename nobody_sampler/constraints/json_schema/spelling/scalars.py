"""The lexemes for the values that are neither arrays nor objects, and for what `uniqueItems` leaves of them.

`{"enum": [1, "a", "b"]}` has one lexeme for 1, and one for what follows the quote. Taking "a" out gives new
lexemes, at a cost that does not grow with the number of values taken out before.
"""

from __future__ import annotations

from typing import NamedTuple

from nobody_sampler.masking import languages
from nobody_sampler.masking.automata import Exclusion, Lexeme, WordList, spell
from nobody_sampler.work import spend

from ..values.seen import Container, Value
from ..values.shapes import Values, Word
from ..values.string_sets import StringShape
from .literals import bare_literals, listed_strings, spellings
from .numerals import number_lexeme
from .other_numbers import NumberExclusion
from .string_unions import string_lexemes


class Scalars(NamedTuple):
    """Some scalars.

    Attributes:
        unquoted: numbers, booleans and null. A plain `Exclusion` is over a lexeme with few spellings a value.
        gone: a bit for each word of `listed` that has been taken out.
    """

    unquoted: tuple[Exclusion, ...]
    strings: tuple[StringShape, ...]
    listed: WordList | None
    gone: int = 0

    @staticmethod
    def of(values: Values, max_digits: int) -> Scalars:
        spend(8 * len(values.numbers) + len(values.literals))
        unquoted = [
            (Exclusion if shape.plain else NumberExclusion)(lexeme)
            for shape in values.numbers
            if (lexeme := number_lexeme(shape, max_digits))
        ]
        if not values.literals:
            return Scalars(tuple(unquoted), values.strings, None)
        if bare := bare_literals(values):
            unquoted.append(Exclusion(spell(languages.union(languages.literal(t.decode()) for t in bare))))
        words = sorted(word for text in listed_strings(values) for word in spellings(text))
        return Scalars(tuple(unquoted), values.strings, WordList(words) if words else None)

    def without(self, value: Value) -> Scalars:
        spend(4 * (len(self.unquoted) + len(self.strings)))
        if isinstance(value, Container):
            return self
        if isinstance(value, str):
            gone = self.gone | sum(map(self.listed.bit_of, spellings(value))) if self.listed else 0
            return self._replace(strings=tuple(s.without([value.encode()]) for s in self.strings), gone=gone)
        texts = bare_literals(Values(frozenset([value]))) + [b"-0", b"-0.0"] * (value == 0)
        return self._replace(
            unquoted=tuple(
                each if isinstance(value, Word) and isinstance(each, NumberExclusion) else each.plus(texts)
                for each in self.unquoted
            )
        )

    def bare_lexemes(self) -> list[Lexeme]:
        return [found for each in self.unquoted if (found := each.lexeme() if each.runs else each.base)]

    def quoted_lexemes(self) -> list[Lexeme]:
        """What may follow an opening quote."""
        listed = self.listed and self.listed.lexeme(self.gone)
        return [*string_lexemes(self.strings), *([listed] if listed else [])]
