"""Lexemes that spell the strings of a language in UTF-8.

Languages think in characters and tokens in bytes; this is where they meet. Between two characters a state
is just a language. Inside one it holds the characters that are still possible: for `[éñ]`, after the byte
C3 those are A9 and B1. So half a character is allowed only when some way of finishing it is.
"""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from typing import ClassVar

from nobody_sampler.caches import PROCESS, LatestTable, Table, intern
from nobody_sampler.masking.languages import (
    EPSILON,
    Chars,
    CharSet,
    Language,
    Opening,
    Repetition,
    Sized,
    has_length,
    left_after,
    live_steps,
    openings_of,
    repeat,
    shortest,
    sized,
    tighter,
)

from .lexemes import DONE, READABILITY, ByteSet, Lexeme, byte_set

ASTRAL = CharSet((0x10000, 0x110000))
# (the characters of one length in UTF-8, the marker bits of their first byte, how many bytes follow it)
_UTF8_FORMS = [(CharSet((0x80, 0x800)), 0xC0, 1), (CharSet((0x800, 0x10000)), 0xE0, 2), (ASTRAL, 0xF0, 3)]
_LONGEST_MEASURED = 2**20  # characters; a longer text is not written out just to learn its cost

Moves = tuple[tuple[CharSet, "Spelling"], ...]

# The characters of one byte; and for the others ((their first byte, the bytes to follow), their other bits).
_FirstBytes = tuple[list[int], list[tuple[tuple[int, int], CharSet]]]

_first_bytes: Table[CharSet, _FirstBytes] = LatestTable(PROCESS, 300, 8, 100)


def spell(language: Language, kind: type[Utf8] | None = None) -> Spelling:
    """The lexeme for a language that is not empty. A `kind` writes its characters in another way."""
    if isinstance(language, Sized):
        return intern(Counted, spell(language.body, kind), language.low, language.high)
    if isinstance(language, Repetition) and isinstance(language.body, Chars):
        run = intern(kind or Utf8, repeat(language.body))
        is_counted = language.low or language.high is not None
        return intern(Counted, run, language.low, language.high) if is_counted else run
    return intern(kind or Utf8, language)


class Spelling(Lexeme):
    """A state of a lexeme that spells a language. `between`: no character is half read."""

    __slots__ = ("_cost", "between", "known_firsts")

    def __init__(self, accepting: bool = False, between: bool = False) -> None:
        self.accepting = accepting
        self.known_edges, self.known_firsts = None, 0
        self.between = between
        self._cost: float | None = None

    def firsts(self) -> ByteSet:
        self.known_firsts = self.known_firsts or byte_set(self.edges())
        return self.known_firsts

    @abstractmethod
    def fits(self, low: int, high: int | None) -> bool:
        """Can it end after `low` to `high` more characters, counting a half-read one?"""

    def remainder(self) -> Utf8 | None:
        """Between characters: the state for the language that is left, its counts included."""
        return None

    def shortest(self) -> bytes:
        if remainder := self.remainder():
            return remainder.written(shortest(remainder.language))
        edges = sorted(self.edges().items(), key=lambda edge: READABILITY[edge[0]])
        byte, target = min(edges, key=lambda edge: edge[1].cost())
        return bytes([byte]) + target.shortest()

    def cost(self) -> float:
        if self._cost is None:
            remainder = self.remainder()
            is_huge = remainder is not None and remainder.language.least > _LONGEST_MEASURED
            self._cost = math.inf if is_huge else len(self.shortest())
        return self._cost


class Utf8(Spelling):
    """Between two characters."""

    __slots__ = ("closed", "language")

    def __init__(self, language: Language) -> None:
        super().__init__(accepting=language.nullable, between=True)
        self.language, self.closed = language, language is EPSILON

    @staticmethod
    def written(text: str) -> bytes:
        """The bytes that spell `text` and end the lexeme."""
        return text.encode()

    def fits(self, low: int, high: int | None) -> bool:
        return has_length(self.language, low, high)

    def remainder(self) -> Utf8:
        return self

    def moves(self) -> Moves:
        return tuple((chars, spell(rest, type(self))) for chars, rest in live_steps(self.language))

    def _expand(self) -> dict[int, Lexeme]:
        words = openings_of(self.language)
        return utf8_edges(self.moves()) if words is None else _word_edges(words, 0)


class _InWords(Spelling):
    """`count` letters into some openings, none of which ends here. It costs far less than its language."""

    __slots__ = ("count", "words")

    def __init__(self, words: list[Opening], count: int) -> None:
        self.accepting, self.between, self.known_firsts = False, True, 0
        self.known_edges = self._cost = None
        self.words, self.count = words, count

    def fits(self, low: int, high: int | None) -> bool:
        return self.remainder().fits(low, high)

    def remainder(self) -> Utf8:
        return Utf8(left_after(self.words, self.count))

    def _expand(self) -> dict[int, Lexeme]:
        return _word_edges(self.words, self.count)


def _word_edges(words: list[Opening], count: int) -> dict[int, Lexeme]:
    groups: dict[str, list[Opening]] = {}
    ending = set()
    for word in words:
        text, start, _ = word
        groups.setdefault(letter := text[start + count], []).append(word)
        if start + count + 1 == len(text):
            ending.add(letter)
    count += 1
    edges: dict[int, Lexeme] = {}
    for letter, group in groups.items():
        edges[ord(letter)] = spell(left_after(group, count)) if letter in ending else _InWords(group, count)
    return edges


def utf8_edges(moves: Moves) -> dict[int, Lexeme]:
    edges: dict[int, Lexeme] = {}
    leads: dict[tuple[int, int], list[tuple[CharSet, Spelling]]] = {}
    for charset, target in moves:
        if (bounds := charset.bounds)[-1] - bounds[0] == 1 and bounds[0] < 0x80:
            edges[bounds[0]] = target
            continue
        single_bytes, lead_bytes = _first_bytes[charset] or _first_bytes_of(charset)
        edges.update(dict.fromkeys(single_bytes, target))
        for lead, rest in lead_bytes:
            leads.setdefault(lead, []).append((rest, target))
    for (byte, left), rests in leads.items():
        edges[byte] = intern(Digits, tuple(rests), left)
    return edges


def _first_bytes_of(charset: CharSet) -> _FirstBytes:
    single = [code for first, last in charset.ranges() for code in range(first, min(last + 1, 0x80))]
    leads = [
        ((marker | digit, left), rest)
        for form, marker, left in (_UTF8_FORMS if charset.bounds[-1] > 0x80 else ())
        for digit, rest in (charset & form).by_leading_digit(6 * left).items()
    ]
    return _first_bytes.put(charset, (single, leads), len(single) + 16 * len(leads))


class MidCharacter(Spelling):
    __slots__ = ("moves",)

    def __init__(self, moves: Moves) -> None:
        super().__init__()
        self.moves = moves

    def fits(self, low: int, high: int | None) -> bool:
        after = (low - 1, None if high is None else high - 1)
        return any(
            target.fits(*after) if target.between else target.fits(low, high) for _, target in self.moves
        )


class Digits(MidCharacter):
    """`left` more digits of a character's code are to come. In UTF-8 each has six bits."""

    __slots__ = ("left",)
    bits: ClassVar[int] = 6
    bytes_of_digit: ClassVar[list[set[int]]] = [{0x80 + digit} for digit in range(64)]

    def __init__(self, moves: Moves, left: int) -> None:
        super().__init__(moves)
        self.left = left

    def _expand(self) -> dict[int, Lexeme]:
        left = self.left - 1
        by_digit: dict[int, list[tuple[CharSet, Spelling]]] = {}
        for codes, target in self.moves:
            for digit, rest in codes.by_leading_digit(self.bits * left).items():
                by_digit.setdefault(digit, []).append((rest, target))
        edges: dict[int, Lexeme] = {}
        for digit, moves in by_digit.items():
            following = intern(type(self), tuple(moves), left) if left else moves[0][1]
            for byte in self.bytes_of_digit[digit]:
                edges[byte] = following
        return edges


class Counted(Spelling):
    """`base`, with `low` to `high` characters still to come.

    The counts stay outside the automaton, so all of them share its edges and its one pass over the tokens.
    """

    __slots__ = ("base", "closed", "high", "low")

    def __init__(self, base: Spelling, low: int, high: int | None) -> None:
        super().__init__(accepting=base.accepting and low == 0, between=base.between)
        self.base, self.low, self.high = base, low, high
        self.closed = self.accepting and high == 0

    def fits(self, low: int, high: int | None) -> bool:
        return self.base.fits(max(low, self.low), tighter(high, self.high))

    def firsts(self) -> ByteSet:
        self.known_firsts = self.base.firsts()
        return self.known_firsts

    def remainder(self) -> Utf8 | None:
        remainder = self.base.remainder()
        return remainder and type(remainder)(sized(remainder.language, self.low, self.high))

    def _after(self, state: Lexeme, count: int) -> Lexeme | None:
        low, high = max(self.low - count, 0), None if self.high is None else self.high - count
        if not can_finish(state, low, high):
            return None
        return state if state is DONE or (low == 0 and high is None) else intern(Counted, state, low, high)

    def _expand(self) -> dict[int, Lexeme]:
        edges = self.base.edges()
        wrapped = {state: self._after(state, ends_character(state)) for state in set(edges.values())}
        return {byte: target for byte, state in edges.items() if (target := wrapped[state]) is not None}

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        state: Lexeme = self.base
        count, end = 0, len(data)
        while offset < end:
            following = (state.known_edges or state.edges()).get(data[offset])
            if following is None:
                return None, offset
            state = following
            offset += 1
            if state is DONE:
                break
            count += state.between  # type: ignore[attr-defined]
            if state.accepting and count >= self.low:
                break
        return self._after(state, count), offset


def uncounted(lexeme: Lexeme) -> Lexeme:
    """`[a-z]*` for `[a-z]+`, which reads any token alike; any other lexeme as it is."""
    if type(lexeme) is Counted and lexeme.high is None and lexeme.low == 1 and type(lexeme.base) is Utf8:
        return lexeme.base  # not so in a JSON string, where a quote is something to read
    return lexeme


def ends_character(state: Lexeme) -> bool:
    """Does a byte that leads to this state of a spelling finish a character?"""
    return isinstance(state, Spelling) and state.between


def can_finish(state: Lexeme, low: int, high: int | None) -> bool:
    """Can this state of a spelling end after `low` to `high` more characters?"""
    if high is not None and high < 0:
        return False
    return state.fits(low, high) if isinstance(state, Spelling) else low <= 0


def fewest_characters(state: Lexeme) -> int:
    """How many more characters this state of a spelling needs, counting a half-read one."""
    if isinstance(state, Counted) and not state.between:
        least = max(state.low, fewest_characters(state.base))
        return next(length for length in itertools.count(least) if state.fits(length, length))
    if isinstance(state, MidCharacter):
        return min(fewest_characters(target) + target.between for _, target in state.moves)
    remainder = state.remainder() if isinstance(state, Spelling) else None
    if remainder is None:
        return 0
    return remainder.language.least if remainder.language.plain else len(shortest(remainder.language))


def least_bytes(state: Lexeme) -> int:
    """Roughly how many more bytes a lexeme needs, without working out a huge text."""
    remainder = state.remainder() if isinstance(state, Spelling) else None
    return (
        len(state.shortest()) if remainder is None else remainder.language.least + len(remainder.written(""))
    )
