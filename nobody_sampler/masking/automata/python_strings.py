r"""Python's string literals, after the opening quote. For the language `a\n`, `a\n'` and `\x61\x0a'` will do.

They differ from JSON's strings: there is `\'` and no `\/`, and `\U0001f600` in place of a surrogate pair.
"""

from __future__ import annotations

from typing import ClassVar

from nobody_sampler.caches import intern
from nobody_sampler.masking.languages import CharSet, Language

from .json_strings import Hex, escape_edges
from .lexemes import DONE, Lexeme
from .spelling import MidCharacter, Utf8, utf8_edges

_BACKSLASH = ord("\\")
_SHORT_ESCAPES = dict(zip(b"'\"\\abfnrtv", b"'\"\\\a\b\f\n\r\t\v", strict=True))
_NEVER_RAW = {*range(0x20), _BACKSLASH} - {ord("\t")}
_HEX_ESCAPES = {ord("x"): 2, ord("u"): 4, ord("U"): 8}  # how many digits follow
_WRITTEN = {code: f"\\x{code:02x}" for code in range(0x20)} | {10: "\\n", _BACKSLASH: "\\\\"}


class InSingleQuotes(Utf8):
    """Between two characters of a literal. `spell(language, InSingleQuotes)` gives the first state."""

    __slots__ = ()
    quote: ClassVar[str] = "'"

    def __init__(self, language: Language) -> None:
        super().__init__(language)
        self.accepting = self.closed = False

    @classmethod
    def written(cls, text: str) -> bytes:
        return (text.translate(_WRITTEN | {ord(cls.quote): "\\" + cls.quote}) + cls.quote).encode()

    def _expand(self) -> dict[int, Lexeme]:
        moves, quote = self.moves(), ord(self.quote)
        edges = {
            byte: to for byte, to in utf8_edges(moves).items() if byte not in _NEVER_RAW and byte != quote
        }
        if moves:
            edges[_BACKSLASH] = intern(_Escape, moves)
        if self.language.nullable:
            edges[quote] = DONE
        return edges


class InDoubleQuotes(InSingleQuotes):
    __slots__ = ()
    quote = '"'


class _Escape(MidCharacter):
    """After a backslash."""

    __slots__ = ()

    def _expand(self) -> dict[int, Lexeme]:
        edges = escape_edges(self, _SHORT_ESCAPES)
        for letter, digits in _HEX_ESCAPES.items():
            reach = CharSet((0, min(16**digits, 0x110000)))
            if moves := tuple((within, target) for chars, target in self.moves if (within := chars & reach)):
                edges[letter] = intern(Hex, moves, digits)
        return edges
