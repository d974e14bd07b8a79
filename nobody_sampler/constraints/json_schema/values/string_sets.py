"""Sets of strings on which validators may disagree.

ECMA-262 and Python read `\\d` and `$` differently, and we enforce some formats by a safe subset. So a
set has an *inner* language, which every reader accepts, and an *outer* one, which any reader might.
We write only inner strings; negation swaps the two, so what we write stays valid under `not` too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nobody_sampler.masking import languages
from nobody_sampler.masking.automata import Exclusion, Lexeme, Quoted, StringExclusion, spell
from nobody_sampler.masking.languages import Language
from nobody_sampler.work import spend


class Strings:
    """`make(outer)` gives each language when it is first needed; the outer one seldom is."""

    __slots__ = ("_factors", "_known", "_make")

    def __init__(self, make: Callable[[bool], Language], factors: Sequence[Strings] = ()) -> None:
        self._make = make
        self._factors = factors
        self._known: dict[bool, Language] = {}

    @staticmethod
    def exactly(language: Language) -> Strings:
        return Strings(lambda outer: language)

    @staticmethod
    def all_of(sets: Sequence[Strings]) -> Strings:
        sets = [strings for strings in sets if strings is not ANY_STRINGS]
        if len(sets) <= 1:
            return sets[0] if sets else ANY_STRINGS
        return Strings(lambda outer: languages.intersect(strings.language(outer) for strings in sets), sets)

    def outside(self) -> list[Strings]:
        """The other strings, a set for each condition that they break, which keeps lengths as counts."""
        return [other for factor in self._factors for other in factor.outside()] or [~self]

    def __invert__(self) -> Strings:
        return Strings(lambda outer: languages.complement(self.language(not outer)))

    def language(self, outer: bool = False) -> Language:
        if outer not in self._known:
            self._known[outer] = self._make(outer)
        return self._known[outer]

    def holds(self, text: str) -> bool | None:
        """None where readers disagree."""
        spend(len(text))
        if languages.contains(self.language(), text):
            return True
        return None if languages.contains(self.language(outer=True), text) else False


ANY_STRINGS = Strings.exactly(languages.ANYTHING)


def encoded(text: str) -> bytes | None:
    """`text` in UTF-8, or None if it holds a lone surrogate, which we never write."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return None


@dataclass(frozen=True, slots=True, eq=False)
class StringShape:
    """Some strings, without a list of single ones."""

    strings: Strings
    exclusion: Exclusion | None = None

    @staticmethod
    def disputed(text: str) -> StringShape:
        """A string that we must neither write nor take for impossible."""
        return StringShape(Strings(lambda outer: languages.literal(text) if outer else languages.EMPTY))

    def is_surely_empty(self) -> bool:
        return languages.is_empty(self.strings.language()) and languages.is_empty(
            self.strings.language(outer=True)
        )

    def holds(self, text: str) -> bool | None:
        if self.exclusion is not None and text.encode(errors="surrogatepass") in self.exclusion:
            return False
        return self.strings is ANY_STRINGS or self.strings.holds(text)

    def intersect(self, other: StringShape) -> StringShape | None:
        if self is ANY_STRING or other is ANY_STRING:
            return other if self is ANY_STRING else self
        if other.strings is ANY_STRINGS:
            return self.without(other.exclusion.words()) if other.exclusion else self
        both = StringShape(Strings.all_of([self.strings, other.strings]))
        if both.is_surely_empty():
            return None
        return both.without(
            [word for shape in (self, other) if shape.exclusion for word in shape.exclusion.words()]
        )

    def without(self, words: Sequence[bytes]) -> StringShape:
        if not words or languages.is_empty(self.strings.language()):
            return self
        spend(len(words))
        exclusion = self.exclusion or StringExclusion(spell(self.strings.language(), Quoted))
        return StringShape(self.strings, exclusion.plus(words))

    def language(self, outer: bool) -> Language:
        """The shape as one language, which is slower to run than its `lexeme`."""
        words = (
            [languages.literal(word.decode()) for word in self.exclusion.words()] if self.exclusion else []
        )
        return languages.intersect(
            [self.strings.language(outer), languages.complement(languages.union(words))]
        )

    def lexeme(self) -> Lexeme | None:
        """What follows the opening quote; None if there is no such string."""
        if self.exclusion is not None:
            return self.exclusion.lexeme()
        language = self.strings.language()
        return None if languages.is_empty(language) else spell(language, Quoted)


ANY_STRING = StringShape(ANY_STRINGS)
