r"""Python's string literals, after the opening quote. For the language `a\n`, `a\n'` and `a\x0a'` will do.

They differ from JSON's strings: there is `\'` and no `\/`, and `\U0001f600` in place of a surrogate pair.
"""

from __future__ import annotations

from typing import ClassVar

from nobody_sampler.caches import intern
from nobody_sampler.masking.languages import CharSet

from .json_strings import Escape, Hex, InString, without
from .lexemes import DONE, Lexeme
from .spelling import Moves, utf8_edges

_BACKSLASH = ord("\\")
_SHORT_ESCAPES = dict(zip(b"'\"\\abfnrtv", b"'\"\\\a\b\f\n\r\t\v", strict=True))
_NEVER_RAW = {*range(0x20), _BACKSLASH} - {ord("\t")}
_HEX_ESCAPES = {ord("x"): 2, ord("u"): 4, ord("U"): 8}  # how many digits follow
_WRITTEN = {code: f"\\x{code:02x}" for code in range(0x20)} | {10: "\\n", _BACKSLASH: "\\\\"}


class InSingleQuotes(InString):
    """Between two characters of a literal. `spell(language, InSingleQuotes)` gives the first state."""

    __slots__ = ()
    quote: ClassVar[str] = "'"

    @classmethod
    def written(cls, text: str) -> bytes:
        return (text.translate(_WRITTEN | {ord(cls.quote): "\\" + cls.quote}) + cls.quote).encode()

    def _expand(self) -> dict[int, Lexeme]:
        moves, quote = self.moves(), ord(self.quote)
        edges = {
            byte: to for byte, to in utf8_edges(moves).items() if byte not in _NEVER_RAW and byte != quote
        }
        edges |= self._backslash(moves, _Escape)
        if self.language.nullable:
            edges[quote] = DONE
        return edges


class InDoubleQuotes(InSingleQuotes):
    __slots__ = ()
    quote = '"'


class _Escape(Escape):
    __slots__ = ()
    short = _SHORT_ESCAPES
    by_letter = CharSet.of(bytes(short.values()).decode())

    def _by_number(self, moves: Moves) -> dict[int, Lexeme]:
        return {
            letter: intern(Hex, within, digits)
            for letter, digits in _HEX_ESCAPES.items()
            if (within := without(moves, ~CharSet((0, min(16**digits, 0x110000)))))
        }
