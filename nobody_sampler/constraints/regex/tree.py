"""A pattern as a tree. Each node works out what is known about it as it is built, from its children.

Most patterns hold no assertion, and their `language` is then the whole answer, with no walk of the tree.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf

from nobody_sampler.masking import languages
from nobody_sampler.masking.languages import EPSILON, CharSet, Language
from nobody_sampler.work import spend

Span = tuple[str, int, int]  # a source text, and an offset and a length in it


class Pattern:
    """A part of a pattern.

    Attributes:
        language: what it matches if every assertion is taken to hold.
        most: no match is longer.
        exact: it has no assertion, so `language` is what it matches.
        foldable: it never looks behind and has no assertion in a loop, so `assertions` needs no scan.
        behinds: its lookbehinds, without those inside another.
        lazy: it has a lazy quantifier.
    """

    __slots__ = ("behinds", "children", "exact", "foldable", "language", "lazy", "most")

    def __init__(self, language: Language, most: float, children: Sequence[Pattern] = ()) -> None:
        spend(2 + len(children))
        self.language, self.most, self.children = language, most, children
        self.exact = self.foldable = True
        self.lazy = False
        self.behinds: frozenset[Look] = frozenset()
        for child in children:
            self.lazy |= child.lazy
            if not child.exact:
                spend(len(self.behinds) // 16)
                self.exact = False
                self.foldable &= child.foldable
                self.behinds |= child.behinds


class Succession(Pattern):
    __slots__ = ()

    def __init__(self, items: Sequence[Pattern]) -> None:
        language = languages.concat([item.language for item in items])
        super().__init__(language, sum([item.most for item in items]), items)


class Alternatives(Pattern):
    __slots__ = ()

    def __init__(self, items: Sequence[Pattern]) -> None:
        language = languages.union([item.language for item in items])
        super().__init__(language, max([item.most for item in items]), items)


class Quantified(Pattern):
    __slots__ = ("body", "greedy", "high", "low")

    def __init__(self, body: Pattern, low: int, high: int | None, greedy: bool = True) -> None:
        most = 0 if high == 0 or body.most == 0 else inf if high is None else float(high) * body.most
        super().__init__(languages.repeat(body.language, low, high), most, (body,))
        self.body, self.low, self.high, self.greedy = body, low, high, greedy
        self.lazy |= not greedy
        self.foldable &= body.exact or high == 1


class Assertion(Pattern):
    """Reads nothing. `span` is where the source has it; None for one that we made."""

    __slots__ = ("span",)

    def __init__(self, span: Span | None, children: Sequence[Pattern] = ()) -> None:
        super().__init__(EPSILON, 0, children)
        self.span = span
        self.exact = self.lazy = False


class Start(Assertion):
    """The text starts here."""

    __slots__ = ()


class End(Assertion):
    """All that is left of the text is in `rest`."""

    __slots__ = ("rest",)

    def __init__(self, rest: Language, span: Span | None) -> None:
        super().__init__(span)
        self.rest = rest


class Look(Assertion):
    __slots__ = ("behind", "body", "negated")

    def __init__(
        self, body: Pattern, *, behind: bool = False, negated: bool = False, span: Span | None = None
    ) -> None:
        super().__init__(span, (body,))
        self.body, self.behind, self.negated = body, behind, negated
        if behind:
            self.foldable, self.behinds = False, frozenset([self])


def one_of(charset: CharSet) -> Pattern:
    return Pattern(languages.chars(charset), 1)


def text(literal: str) -> Pattern:
    return Pattern(languages.literal(literal), len(literal))


def series(items: Sequence[Pattern]) -> Pattern:
    return items[0] if len(items) == 1 else Succession(items)


def alternatives(items: Sequence[Pattern]) -> Pattern:
    return items[0] if len(items) == 1 else Alternatives(items)


def languages_in(patterns: Iterable[Pattern]) -> list[Language]:
    """Languages that together hold every set of characters in these patterns."""
    found, pending = [], list(patterns)
    seen = set(pending)
    for pattern in pending:
        if pattern.exact:
            found.append(pattern.language)
        elif isinstance(pattern, End):
            found.append(pattern.rest)
        else:
            pending += [child for child in pattern.children if child not in seen]
            seen.update(pattern.children)
    return found
