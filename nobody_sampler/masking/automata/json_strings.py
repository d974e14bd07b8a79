r"""All that the engine knows about JSON strings: their escapes, and their closing quote.

The lexemes here read what follows the opening quote. For the language `a\n`, they take `a\n"` and
`a\u000a"` alike. A schema's patterns, lengths and excluded words are all about the decoded text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from json.encoder import encode_basestring
from typing import ClassVar, Self

from nobody_sampler.caches import intern
from nobody_sampler.masking.languages import (
    ANY_CHAR,
    ANYTHING,
    CharSet,
    Language,
    Repetition,
    live_steps,
    partition,
)

from .exclusions import Excluding, Exclusion
from .lexemes import DONE, Lexeme
from .spelling import ASTRAL, Digits, MidCharacter, Moves, Spelling, Utf8, spell, utf8_edges

QUOTE, _BACKSLASH = b'"\\'
_SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_NEVER_RAW = (*range(0x20), QUOTE, _BACKSLASH)
_PLAIN_ASCII = CharSet((0x20, 0x7F)) - CharSet.of('"\\')
_WHOLE_ESCAPE = re.compile(rb"\\(?:[^u]|u[dD][89abAB]..\\u....|u(?![dD][89abAB])....)", re.DOTALL)
_UP_TO_QUOTE = re.compile(rb'(?:[^"\\]|\\.)*(?=")', re.DOTALL)


def quote_body(text: str) -> bytes:
    """`text` as a JSON string, without the opening quote."""
    return encode_basestring(text)[1:].encode()


def text_before_quote(data: bytes) -> bytes | None:
    """The decoded text that `data` adds to a string before it closes it; None if it does not close it."""
    body = _UP_TO_QUOTE.match(data)
    return None if body is None else _unescape(body[0])


def _unescape(body: bytes) -> bytes:
    """Replace the escapes in part of a JSON string. Half a UTF-8 character stays as it is."""

    def character(escape: re.Match[bytes]) -> bytes:
        if len(escape[0]) == 2:
            return bytes([_SHORT_ESCAPES.get(escape[0][1], 0xFF)])
        try:
            return bytes.fromhex(escape[0].replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
        except ValueError:  # not a valid escape, so stand for something that no word holds
            return b"\xff"

    return _WHOLE_ESCAPE.sub(character, body) if _BACKSLASH in body else body


class InString(Utf8):
    r"""Between two characters of a string that has escapes.

    Only a free string may write plain ASCII by its number, as in `\u0030`. Under a pattern, a model whose
    character is refused would flee into such escapes, and spell digits that it cannot read.
    """

    __slots__ = ()
    follows_pattern: ClassVar[bool] = False  # the pattern is satisfied, so the language no longer shows it

    def __init__(self, language: Language) -> None:
        super().__init__(language)
        self.accepting = self.closed = False

    def _is_free(self) -> bool:
        return _is_any_text(self.language) and not self.follows_pattern

    def moves(self) -> Moves:
        kind = type(self)
        open_kind = kind if _is_any_text(self.language) else _after_pattern(kind)  # type: ignore[arg-type]
        steps = live_steps(self.language)
        return tuple((chars, spell(rest, open_kind if _is_any_text(rest) else kind)) for chars, rest in steps)

    def _backslash(self, moves: Moves, escape: type[Escape]) -> dict[int, Lexeme]:
        """The edge for a backslash, if an escape can spell one of the next characters."""
        barred = CharSet(()) if self._is_free() else _PLAIN_ASCII
        moves = without(moves, barred - escape.by_letter)
        return {_BACKSLASH: intern(escape, moves, barred)} if moves else {}


def _is_any_text(language: Language) -> bool:
    """Does it say nothing of a string but its length?"""
    return (language.body if isinstance(language, Repetition) else language) is ANY_CHAR


@cache
def _after_pattern(kind: type[InString]) -> type[InString]:
    return type(kind.__name__, (kind,), {"__slots__": (), "follows_pattern": True})


def without(moves: Moves, barred: CharSet) -> Moves:
    return tuple((rest, target) for chars, target in moves if (rest := chars - barred))


class Quoted(InString):
    """Between two characters of a JSON string. `spell(language, Quoted)` gives the first state."""

    __slots__ = ()
    written = staticmethod(quote_body)

    def _expand(self) -> dict[int, Lexeme]:
        moves = self.moves()
        edges = utf8_edges(moves)
        for byte in edges.keys() & _NEVER_RAW:
            del edges[byte]
        edges |= self._backslash(moves, Escape)
        if self.language.nullable:
            edges[QUOTE] = DONE
        return edges


class Hex(Digits):
    __slots__ = ()
    bits = 4
    bytes_of_digit: ClassVar = [set(b"%x%X" % (digit, digit)) for digit in range(16)]


class Escape(MidCharacter):
    """After a backslash in a JSON string. The characters in `barred` may not be given by their number."""

    __slots__ = ("barred",)
    short: ClassVar = _SHORT_ESCAPES  # the character that each letter stands for
    by_letter: ClassVar = CharSet.of(bytes(short.values()).decode())

    def __init__(self, moves: Moves, barred: CharSet) -> None:
        super().__init__(moves)
        self.barred = barred

    def _by_number(self, moves: Moves) -> dict[int, Lexeme]:
        return {ord("u"): intern(_Unicode, moves)} if moves else {}

    def _expand(self) -> dict[int, Lexeme]:
        short = {
            letter: to for letter, code in self.short.items() for chars, to in self.moves if code in chars
        }
        return short | self._by_number(without(self.moves, self.barred))


class _Unicode(MidCharacter):
    """After `\\u`. A character past U+FFFF takes a surrogate pair, and half a pair is never allowed."""

    __slots__ = ()

    def _expand(self) -> dict[int, Lexeme]:
        units = [(basic, target) for chars, target in self.moves if (basic := chars - ASTRAL)]
        seconds: list[tuple[CharSet, Spelling]] = []
        firsts: list[CharSet] = []
        for chars, target in self.moves:
            blocks: dict[CharSet, list[tuple[int, int]]] = {}
            for block, lows in (chars & ASTRAL).by_leading_digit(10).items():
                blocks.setdefault(lows, []).append((0xD7C0 + block,) * 2)
            seconds += [(CharSet(tuple(0xDC00 + bound for bound in lows.bounds)), target) for lows in blocks]
            firsts += map(CharSet.of_ranges, blocks.values())
        for highs, members in partition(firsts):
            second: Spelling = intern(Hex, tuple(seconds[index] for index in members), 4)
            for byte in b"u\\":
                second = intern(_Byte, ((CharSet((byte, byte + 1)), second),))
            units.append((highs, second))
        return Hex(tuple(units), 4).edges()


class _Byte(MidCharacter):
    __slots__ = ()

    def _expand(self) -> dict[int, Lexeme]:
        return {byte: target for bytes_, target in self.moves for byte in bytes_}


class StringExclusion(Exclusion):
    """A JSON string that is none of some words, however it is escaped."""

    __slots__ = ()

    def plus(self, words: Iterable[bytes]) -> Self:
        larger = super().plus(words := list(words))
        is_free = isinstance(self.base, Quoted) and self.base.language is ANYTHING
        was_extendable = self.extendable or not self.runs
        larger.extendable = was_extendable and (is_free or not any(map(self._ends_for_good, words)))
        return larger

    def _ends_for_good(self, word: bytes) -> bool:
        state = self.base.advance(quote_body(word.decode())[:-1], 0)[0]
        return state is not None and state.edges().keys() <= {QUOTE}

    def state(self, base: Lexeme, prefix: bytes, escape: bytes) -> Lexeme:
        return _ExcludingString(self, base, prefix, escape) if self.touches(prefix) else base


class _ExcludingString(Excluding):
    __slots__ = ()

    def _step(self, byte: int, base: Lexeme) -> Lexeme | None:
        if not self.escape and byte != _BACKSLASH:
            if byte != QUOTE:
                return super()._step(byte, base)
            return None if self.prefix in self.exclusion else base
        escape = self.escape + bytes([byte])
        if _WHOLE_ESCAPE.fullmatch(escape):
            return self.exclusion.state(base, self.prefix + _unescape(escape), b"")
        return _ExcludingString(self.exclusion, base, self.prefix, escape)

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        if self.escape or not self.exclusion.extendable or data.find(_BACKSLASH, offset) >= 0:
            return super().advance(data, offset)
        base, end = self.base.advance(data, offset)
        if base is DONE:
            return None if self.prefix + data[offset : end - 1] in self.exclusion else base, end
        return base and self.exclusion.state(base, self.prefix + data[offset:], b""), end
