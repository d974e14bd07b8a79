"""Terminals that spell the strings of a language: in UTF-8, or as the body of a JSON string.

Languages think in characters and tokens in bytes; this is where they meet. Between two characters
a state is just a language. Inside one it holds the characters still possible, each with the state it
leads to, so half a character is allowed only when some way of finishing it is.
"""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from json.encoder import encode_basestring

from nobody_sampler.masking import languages, search
from nobody_sampler.masking.charset import CharSet, partition
from nobody_sampler.masking.languages import Language
from nobody_sampler.masking.memo import SHARED
from nobody_sampler.masking.terminals import DONE, READABILITY, Terminal, intern

QUOTE, BACKSLASH = b'"\\'
SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_HEX_DIGITS = [set(b"%x%X" % (digit, digit)) for digit in range(16)]
_CONTINUATIONS = [{0x80 + digit} for digit in range(64)]
_ASTRAL = CharSet((0x10000, 0x110000))
# (the characters of one length in UTF-8, the marker bits of their first byte, how many bytes follow it)
_UTF8_FORMS = [(CharSet((0x80, 0x800)), 0xC0, 1), (CharSet((0x800, 0x10000)), 0xE0, 2), (_ASTRAL, 0xF0, 3)]
_LONGEST_MEASURED = 2**20  # characters; a longer text is not written out just to learn its cost

Moves = tuple[tuple[CharSet, "Spelling"], ...]

_first_bytes = SHARED.table()


def spell(language: Language, *, quoted: bool = False) -> Spelling:
    """The terminal for a language that is not empty.

    With `quoted` it reads what follows the opening quote of a JSON string, the closing one included.
    """
    if isinstance(language, languages.Sized):
        return intern(Counted, spell(language.body, quoted=quoted), language.low, language.high)
    if (
        isinstance(language, languages.Repeat)
        and isinstance(language.body, languages.Chars)
        and (language.low or language.high is not None)
    ):
        return intern(
            Counted, intern(Text, languages.repeat(language.body), quoted), language.low, language.high
        )
    return intern(Text, language, quoted)


def quote_body(text: str) -> bytes:
    """`text` as a JSON string, without the opening quote."""
    return encode_basestring(text)[1:].encode()


class Spelling(Terminal):
    """A state of a terminal that spells a language. `between`: no character is half read."""

    __slots__ = ("_cost", "between")

    def __init__(self, accepting: bool = False, between: bool = False) -> None:
        self.accepting = accepting
        self._edges = None
        self.between = between
        self._cost: float | None = None

    @abstractmethod
    def fits(self, low: int, high: int | None) -> bool:
        """Can it end after `low` to `high` more characters, counting a half-read one?"""

    def remainder(self) -> tuple[Language, bool] | None:
        """Between characters: the language that is left, and whether it is quoted."""
        return None

    def shortest(self) -> bytes:
        if remainder := self.remainder():
            text = search.shortest(remainder[0])
            return quote_body(text) if remainder[1] else text.encode()
        edges = sorted(self.edges().items(), key=lambda edge: READABILITY[edge[0]])
        byte, target = min(edges, key=lambda edge: edge[1].cost())
        return bytes([byte]) + target.shortest()

    def cost(self) -> float:
        if self._cost is None:
            remainder = self.remainder()
            is_huge = remainder is not None and remainder[0].least > _LONGEST_MEASURED
            self._cost = math.inf if is_huge else len(self.shortest())
        return self._cost


class Text(Spelling):
    """Between two characters."""

    __slots__ = ("closed", "language", "quoted")

    def __init__(self, language: Language, quoted: bool) -> None:
        super().__init__(accepting=language.nullable and not quoted, between=True)
        self.language, self.quoted = language, quoted
        self.closed = language is languages.EPSILON and not quoted

    def fits(self, low: int, high: int | None) -> bool:
        return search.has_length(self.language, low, high)

    def remainder(self) -> tuple[Language, bool]:
        return self.language, self.quoted

    def _expand(self) -> dict[int, Terminal]:
        quoted = self.quoted
        moves = tuple((chars, spell(rest, quoted=quoted)) for chars, rest in search.live_steps(self.language))
        edges: dict[int, Terminal] = {}
        leads: dict[tuple[int, int], list[tuple[CharSet, Spelling]]] = {}
        for charset, target in moves:
            single_bytes, lead_bytes = _utf8_first_bytes(charset, quoted)
            edges.update(dict.fromkeys(single_bytes, target))
            for lead, rest in lead_bytes:
                leads.setdefault(lead, []).append((rest, target))
        for (byte, left), rests in leads.items():
            edges[byte] = intern(_Digits, tuple(rests), left, False)
        if quoted and moves:
            edges[BACKSLASH] = intern(_Escape, moves)
        if quoted and self.language.nullable:
            edges[QUOTE] = DONE
        return edges


def _utf8_first_bytes(
    charset: CharSet, quoted: bool
) -> tuple[list[int], list[tuple[tuple[int, int], CharSet]]]:
    """The characters written in one byte; and for the others ((first byte, bytes to follow), their bits)."""
    found = _first_bytes.get((charset, quoted))
    if found is None:
        single = [code for first, last in charset.ranges() for code in range(first, min(last + 1, 0x80))]
        if quoted:
            single = [code for code in single if code >= 0x20 and code not in (QUOTE, BACKSLASH)]
        leads = [
            ((marker | digit, left), rest)
            for form, marker, left in (_UTF8_FORMS if charset.bounds[-1] > 0x80 else ())
            for digit, rest in (charset & form).by_leading_digit(6 * left).items()
        ]
        found = _first_bytes[charset, quoted] = single, leads
        SHARED.size += 300 + 8 * len(single) + 130 * len(leads)
    return found


class _MidCharacter(Spelling):
    __slots__ = ("moves",)

    def __init__(self, moves: Moves) -> None:
        super().__init__()
        self.moves = moves

    def fits(self, low: int, high: int | None) -> bool:
        after = (low - 1, None if high is None else high - 1)
        return any(
            target.fits(*after) if target.between else target.fits(low, high) for _, target in self.moves
        )


class _Digits(_MidCharacter):
    """`left` more digits of a code are to come: hexadecimal ones, or UTF-8's of six bits each."""

    __slots__ = ("hexadecimal", "left")

    def __init__(self, moves: Moves, left: int, hexadecimal: bool) -> None:
        super().__init__(moves)
        self.left, self.hexadecimal = left, hexadecimal

    def _expand(self) -> dict[int, Terminal]:
        bits, spellings = (4, _HEX_DIGITS) if self.hexadecimal else (6, _CONTINUATIONS)
        left = self.left - 1
        by_digit: dict[int, list[tuple[CharSet, Spelling]]] = {}
        for codes, target in self.moves:
            for digit, rest in codes.by_leading_digit(bits * left).items():
                by_digit.setdefault(digit, []).append((rest, target))
        edges: dict[int, Terminal] = {}
        for digit, moves in by_digit.items():
            following = intern(_Digits, tuple(moves), left, self.hexadecimal) if left else moves[0][1]
            for byte in spellings[digit]:
                edges[byte] = following
        return edges


class _Escape(_MidCharacter):
    """After a backslash in a JSON string."""

    __slots__ = ()

    def _expand(self) -> dict[int, Terminal]:
        edges: dict[int, Terminal] = {
            letter: target
            for letter, code in SHORT_ESCAPES.items()
            for chars, target in self.moves
            if code in chars
        }
        edges[ord("u")] = intern(_Unicode, self.moves)
        return edges


class _Unicode(_MidCharacter):
    """After `\\u`. A character past U+FFFF takes a surrogate pair, and half a pair is never allowed."""

    __slots__ = ()

    def _expand(self) -> dict[int, Terminal]:
        units = [(basic, target) for chars, target in self.moves if (basic := chars - _ASTRAL)]
        seconds: list[tuple[CharSet, Spelling]] = []
        firsts: list[CharSet] = []
        for chars, target in self.moves:
            blocks: dict[CharSet, list[tuple[int, int]]] = {}
            for block, lows in (chars & _ASTRAL).by_leading_digit(10).items():
                blocks.setdefault(lows, []).append((0xD7C0 + block,) * 2)
            seconds += [(CharSet(tuple(0xDC00 + bound for bound in lows.bounds)), target) for lows in blocks]
            firsts += map(CharSet.of_ranges, blocks.values())
        for highs, members in partition(firsts):
            second: Spelling = intern(_Digits, tuple(seconds[index] for index in members), 4, True)
            for byte in b"u\\":
                second = intern(_Byte, ((CharSet((byte, byte + 1)), second),))
            units.append((highs, second))
        return _Digits(tuple(units), 4, True)._expand()


class _Byte(_MidCharacter):
    __slots__ = ()

    def _expand(self) -> dict[int, Terminal]:
        return {byte: target for bytes_, target in self.moves for byte in bytes_}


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
        return self.base.fits(max(low, self.low), languages.tighter(high, self.high))

    def remainder(self) -> tuple[Language, bool] | None:
        remainder = self.base.remainder()
        return remainder and (languages.sized(remainder[0], self.low, self.high), remainder[1])

    def _after(self, state: Terminal, count: int) -> Terminal | None:
        low, high = max(self.low - count, 0), None if self.high is None else self.high - count
        if not can_finish(state, low, high):
            return None
        return state if state is DONE or (low == 0 and high is None) else intern(Counted, state, low, high)

    def _expand(self) -> dict[int, Terminal]:
        edges = self.base.edges()
        wrapped = {state: self._after(state, ends_character(state)) for state in set(edges.values())}
        return {byte: target for byte, state in edges.items() if (target := wrapped[state]) is not None}

    def advance(self, data: bytes, offset: int) -> tuple[Terminal | None, int]:
        state: Terminal = self.base
        count, end = 0, len(data)
        while offset < end:
            following = (state._edges or state.edges()).get(data[offset])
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


def ends_character(state: Terminal) -> bool:
    """Does a byte that leads to this state of a spelling finish a character?"""
    return isinstance(state, Spelling) and state.between


def can_finish(state: Terminal, low: int, high: int | None) -> bool:
    """Can this state of a spelling end after `low` to `high` more characters?"""
    if high is not None and high < 0:
        return False
    return state.fits(low, high) if isinstance(state, Spelling) else low <= 0


def fewest_characters(state: Terminal) -> int:
    """How many more characters this state of a spelling needs, counting a half-read one."""
    if isinstance(state, Counted) and not state.between:
        least = max(state.low, fewest_characters(state.base))
        return next(length for length in itertools.count(least) if state.fits(length, length))
    if isinstance(state, _MidCharacter):
        return min(fewest_characters(target) + target.between for _, target in state.moves)
    remainder = state.remainder() if isinstance(state, Spelling) else None
    if remainder is None:
        return 0
    return remainder[0].least if remainder[0].plain else len(search.shortest(remainder[0]))


def least_bytes(state: Terminal) -> int:
    """Roughly how many more bytes a terminal needs, without working out a huge text."""
    remainder = state.remainder() if isinstance(state, Spelling) else None
    return len(state.shortest()) if remainder is None else remainder[0].least + remainder[1]
