"""The texts that hold none of some words (Aho and Corasick 1975).

A state is the longest end of the text that starts a word: with the word `abc`, `xab` leads to the state `ab`,
where `c` may not come. "Not" would give the same language, at a far higher price for each state.
"""

from __future__ import annotations

from collections.abc import Iterable

from nobody_sampler.caches import PROCESS, intern
from nobody_sampler.work import spend

from .charset import CharSet
from .derivatives import ANYTHING, EMPTY, Language, Steps


def avoiding(words: Iterable[str], endings: Iterable[str] = ()) -> Language:
    """The texts that hold none of the words and end in none of the endings. None has a lone surrogate."""
    words, endings = frozenset(words), frozenset(endings)
    if "" in words or "" in endings:
        return EMPTY
    return intern(_Avoiding, intern(_Prefixes, words, endings), 0) if words or endings else ANYTHING


class _Prefixes:
    """The starts of the words and endings, by number. 0 is the empty one.

    Attributes:
        longer: for each, those that are one character longer.
        shorter: for each, the longest other that it ends in.
        in_word, in_ending: those that end in a word, and in an ending.
    """

    def __init__(self, words: frozenset[str], endings: frozenset[str]) -> None:
        size = sum(map(len, words | endings))
        spend(2 * size)
        PROCESS.hold(None, 300 * size)
        self.longer: list[dict[str, int]] = [{}]
        self.in_word, self.in_ending = (
            set(map(self._add, sorted(words))),
            set(map(self._add, sorted(endings))),
        )
        self.shorter = [0] * len(self.longer)
        pending = list(self.longer[0].values())
        for prefix in pending:
            for marked in (self.in_word, self.in_ending):
                marked.update([prefix] * (self.shorter[prefix] in marked))
            for char, following in self.longer[prefix].items():
                fallback = self.shorter[prefix]
                while fallback and char not in self.longer[fallback]:
                    fallback = self.shorter[fallback]
                self.shorter[following] = self.longer[fallback].get(char, 0)
                pending.append(following)

    def _add(self, text: str) -> int:
        prefix = 0
        for char in text:
            prefix = self.longer[prefix].setdefault(char, len(self.longer))
            if prefix == len(self.longer):
                self.longer.append({})
        return prefix


class _Avoiding(Language):
    __slots__ = ("prefix", "prefixes")

    def __init__(self, prefixes: _Prefixes, prefix: int) -> None:
        self.prefixes, self.prefix = prefixes, prefix
        self.nullable = prefix not in prefixes.in_ending
        self.least = int(not self.nullable)
        self.plain = not prefixes.in_ending

    def _derive(self) -> Steps:
        prefixes, prefix = self.prefixes, self.prefix
        moves = prefixes.longer[prefix]
        while prefix:
            spend(1)
            prefix = prefixes.shorter[prefix]
            moves = prefixes.longer[prefix] | moves
        steps = [
            (CharSet((ord(char), ord(char) + 1)), to)
            for char, to in moves.items()
            if to not in prefixes.in_word
        ]
        steps += [(others, 0)] if (others := ~CharSet.of("".join(moves))) else []
        return tuple((charset, intern(_Avoiding, prefixes, to)) for charset, to in steps)

    def parts(self) -> Iterable[Language | CharSet]:
        return [ANYTHING, *map(CharSet.of, {char for moves in self.prefixes.longer for char in moves})]
