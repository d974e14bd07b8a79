"""JSON's punctuation, each mark fused with the whitespace that may stand around it.

No key or value is fused in, so these lexemes are the same for all schemas and their masks are shared.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple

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
from nobody_sampler.masking.parsing import END, Edge, Node

Whitespace = Literal["bounded", "compact", "spaced", "any"]
_LONGEST_INDENT = 64


Mark = Callable[[Node], Sequence[Edge]]  # gives the edges that read it and lead to a node


class Marks(NamedTuple):
    """The punctuation of containers in some notation. Those that end one are edges to `END`.

    Attributes:
        first_key, next_key: all that stands in front of a key's own text: `{"` and `,"` in JSON.
        next_key_size, object_end_size: the fewest bytes that those marks take.
    """

    first_key: Mark
    next_key: Mark
    open_array: Mark
    comma: Mark
    empty_object: Sequence[Edge]
    object_end: Sequence[Edge]
    empty_array: Sequence[Edge]
    array_end: Sequence[Edge]
    next_key_size: int
    object_end_size: int = 1


class Punctuation:
    """JSON's `marks`, three more lexemes, and the shortest spellings of the comma and the colon."""

    def __init__(self, whitespace: Whitespace) -> None:
        gap = after_mark = EPSILON
        if whitespace == "bounded":
            indent = repeat(chars(CharSet.of(" \t")), 0, _LONGEST_INDENT)
            gap = after_mark = union([EPSILON, literal(" "), concat([literal("\n"), indent])])
        elif whitespace == "any":
            gap = after_mark = repeat(chars(CharSet.of(" \t\n\r")))
        elif whitespace == "spaced":
            after_mark = literal(" ")

        def lexeme(*parts: str | Language) -> Lexeme:
            return spell(concat(literal(part) if isinstance(part, str) else part for part in parts))

        def mark(*parts: str | Language) -> Mark:
            first = lexeme(*parts)
            return lambda then: ((first, then),)

        self.gap = None if gap is EPSILON else lexeme(intersect([gap, repeat(ANY_CHAR, 1)]))
        self.quote, self.colon = lexeme('"'), lexeme(gap, ":", after_mark)
        self.comma_text, self.colon_text = lexeme(",", after_mark).shortest(), self.colon.shortest()
        self.marks = Marks(
            first_key=mark("{", gap, '"'),
            next_key=mark(gap, ",", after_mark, '"'),
            open_array=mark("[", gap),
            comma=mark(gap, ",", after_mark),
            empty_object=mark("{", gap, "}")(END),
            object_end=mark(gap, "}")(END),
            empty_array=mark("[", gap, "]")(END),
            array_end=mark(gap, "]")(END),
            next_key_size=len(self.comma_text) + 1,
        )


punctuation = cache(Punctuation)
