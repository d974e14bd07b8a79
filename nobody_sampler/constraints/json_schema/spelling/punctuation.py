"""JSON's punctuation, each mark fused with the whitespace that may stand around it.

Python's and Gemma's literals have the same brackets and commas. No key or value is fused in, so
these lexemes are the same for all schemas and their masks are shared.
"""

from __future__ import annotations

from functools import cache
from typing import Literal

from nobody_sampler.masking.automata import Lexeme, spell
from nobody_sampler.masking.languages import (
    ANY_CHAR,
    EPSILON,
    CharSet,
    Language,
    chars,
    concat,
    intersect,
    literal,
    repeat,
    union,
)
from nobody_sampler.masking.parsing import END

Whitespace = Literal["bounded", "compact", "spaced", "any"]
_LONGEST_INDENT = 64


class Punctuation:
    """Lexemes; but `object_end` and `array_end` are whole edges, and `..._text` the shortest spellings."""

    def __init__(self, gap: Language, after_mark: Language) -> None:
        def lexeme(*parts: str | Language) -> Lexeme:
            return spell(concat(literal(part) if isinstance(part, str) else part for part in parts))

        self.gap = None if gap is EPSILON else lexeme(intersect([gap, repeat(ANY_CHAR, 1)]))
        self.quote = lexeme('"')
        self.empty_object = lexeme("{", gap, "}")
        self.first_key = lexeme("{", gap, '"')
        self.next_key = lexeme(gap, ",", after_mark, '"')
        self.colon = lexeme(gap, ":", after_mark)
        self.object_end = (lexeme(gap, "}"), END)
        self.empty_array = lexeme("[", gap, "]")
        self.open_array = lexeme("[", gap)
        self.comma = lexeme(gap, ",", after_mark)
        self.array_end = (lexeme(gap, "]"), END)
        self.comma_text, self.colon_text = self.comma.shortest(), self.colon.shortest()


@cache
def punctuation(whitespace: Whitespace) -> Punctuation:
    gap = EPSILON
    if whitespace == "bounded":
        indent = repeat(chars(CharSet.of(" \t")), 0, _LONGEST_INDENT)
        gap = union([EPSILON, literal(" "), concat([literal("\n"), indent])])
    elif whitespace == "any":
        gap = repeat(chars(CharSet.of(" \t\n\r")))
    return Punctuation(gap, literal(" ") if whitespace == "spaced" else gap)
