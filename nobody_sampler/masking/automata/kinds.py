"""Tell what a lexeme reads by trying it: prose, a number, a short value, or fixed text.

A token budget treats these differently, and a pattern or a grammar does not say which is which. So we walk
the automaton, always by the edge with the most still to come. A date gives the sample `1000-01-10` and ends;
an integer goes on with digits; a string offers most of the alphabet again and again.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from nobody_sampler.caches import intern

from .exclusions import Excluding
from .lexemes import READABILITY, Lexeme
from .spelling import Counted
from .word_lists import WordRange
from .words import OneOf

WHITESPACE = b" \t\r\n"
_DIGITS = frozenset(b"0123456789")
_PASSED_OVER = frozenset([*WHITESPACE, *b"\\"])
_WIDE, _WIDE_STEPS = 16, 4  # prose offers this many characters that are not digits, this many times in a row
_MOST_DIGITS = 13  # a UUID has a run of 12
_LONGEST_SHORT = 48


class Kind(Enum):
    FIXED = "text with no choice in it but whitespace"
    SHORT = "a value with a known greatest length: a date, a boolean, a member of an enum"
    NUMBER = "a run of digits that may be long"
    PROSE = "anything else that may be long"


class Sample(NamedTuple):
    """A lexeme's kind, and for the first two kinds a text that is about as long as any."""

    kind: Kind
    text: bytes = b""


def sample_of(lexeme: Lexeme) -> Sample:
    if isinstance(lexeme, OneOf):
        longest = max(lexeme.words, key=len)[lexeme.depth :]
        return Sample(Kind.SHORT if len(lexeme.words) > 1 else Kind.FIXED, longest)
    if isinstance(lexeme, WordRange):
        return Sample(Kind.SHORT, lexeme.longest())
    return intern(_walked, lexeme.base if isinstance(lexeme, Excluding) else lexeme)


def is_prose(lexeme: Lexeme) -> bool:
    """Is this state inside prose, however few characters it has left?"""
    while isinstance(lexeme, Counted | Excluding):
        lexeme = lexeme.base
    return sample_of(lexeme).kind is Kind.PROSE


def is_whole_value(lexeme: Lexeme) -> bool:
    """Is this the state of a value that could end here, and could go on?"""
    return lexeme.accepting and not _PASSED_OVER.issuperset(lexeme.edges())


def _walked(state: Lexeme) -> Sample:
    text, kind, wide, digits = bytearray(), Kind.FIXED, 0, 0
    while edges := {byte: target for byte, target in state.edges().items() if byte not in _PASSED_OVER}:
        letters = [byte for byte in edges if byte not in _DIGITS]
        wide = wide + 1 if len(letters) >= _WIDE else 0
        digits = digits + 1 if len(_DIGITS & edges.keys()) > 1 else 0
        if digits == _MOST_DIGITS and not wide:
            return Sample(Kind.NUMBER)
        if wide == _WIDE_STEPS or (len(text) >= _LONGEST_SHORT + state.cost()):
            return Sample(Kind.PROSE)
        kind = Kind.SHORT if len(edges) > 1 else kind
        ways = sorted(edges, key=READABILITY.__getitem__)
        if digits and text[-1:].isdigit():  # stay within the run, to learn how long it can be
            ways = [byte for byte in ways if byte in _DIGITS]
        byte = ways[0] if wide else max(ways, key=lambda way: (edges[way].cost(), len(edges[way].edges())))
        text.append(byte)
        state = edges[byte]
    return Sample(kind, bytes(text) + (b"" if state.accepting else state.shortest()))
