r"""A terminal that ends with the word that it began with: `/<<(?P<end>\w+)\n(.|\n)*?\n(?P=end)\n/`.

No finite automaton reads that. But if the word follows a fixed opening and plainly stops, it can be read back
from the text, and the rest of the terminal is then an ordinary pattern.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from lark import Token

from nobody_sampler.caches import intern
from nobody_sampler.errors import ConstraintError
from nobody_sampler.masking.automata import Unsure, spell
from nobody_sampler.masking.languages import CharSet, charsets, concat, is_empty, literal, shortest
from nobody_sampler.masking.parsing import END, Edge, Ending, Fragment, Node, Recall, Recent, fork

from ..regex import syntax, tree
from ..regex.edges import as_terminal
from ..regex.meanings import FLAGS
from ..regex.tree import Alternatives, Pattern
from ..rules.expressions import Regular, Rule
from ..rules.nodes import Layout
from .lookahead import first_characters, joined
from .source import Source

_SHAPE = re.compile(r"/([^()|]++)\(\?P<(\w++)>([^()]++)\)(.+?)\(\?P=\2\)(.*)/(s?)", re.DOTALL)
_LONGEST = 1000


def here_document(source: Source, token: Token) -> Fragment | None:
    """The terminal that a `/regex/` stands for, if it is of this kind."""
    shape = _SHAPE.fullmatch(token) if len(token) <= _LONGEST else None
    if shape is None:
        return None
    try:
        pieces = [
            syntax.parse(shape[n], FLAGS.get(shape[6], 0), source.limits, source.place) for n in (1, 3, 4, 5)
        ]
    except ConstraintError:
        return None
    opening, word, body, closing = pieces
    if any(
        not piece.exact or isinstance(piece, Alternatives) or is_empty(piece.language) for piece in pieces
    ):
        return None
    start, letters = shortest(opening.language), joined(charsets([word.language]))
    is_fixed = opening.most == len(start) and charsets([opening.language]) == set(map(CharSet.of, start))
    stops = not body.language.nullable and not first_characters(Regular(body.language)) & letters
    if not (is_fixed and stops and CharSet.of(start) - letters):
        return None
    first = _Opening(start, word, _AfterWord(start, letters, body, closing))
    return Fragment(first, lambda: charsets(piece.language for piece in pieces))


class _AfterWord(Recall):
    def __init__(self, opening: str, letters: CharSet, body: Pattern, closing: Pattern) -> None:
        self._letters, self._body, self._closing = letters, body, closing
        self._in_opening = self._last_letters(opening)  # which belong to the opening, as the - of <<-
        self._stand_in = fork((Unsure(bytes(spell(body.language).edges())), END))

    def _last_letters(self, text: str) -> int:
        return next(
            (size for size, char in enumerate(reversed(text)) if ord(char) not in self._letters), len(text)
        )

    def rest(self, word: str) -> Node:
        pattern = tree.series([self._body, tree.text(word), self._closing])
        return Layout(Rule(Regular(as_terminal(pattern)))).fragment().start

    def resolve(self, recent: Recent) -> Node:
        size = 64
        while (length := self._last_letters(text := recent(size).decode(errors="ignore"))) == len(text):
            size *= 4
        return intern(_AfterWord.rest, self, text[len(text) - length + self._in_opening :])

    def stand_in(self) -> Node:
        return self._stand_in

    def cost(self) -> float:
        return math.inf


class _Opening(Node):
    may_loop = False

    def __init__(self, opening: str, word: Pattern, then: _AfterWord) -> None:
        self._edge = (spell(concat([literal(opening), word.language])), then)
        example = shortest(word.language)
        self._start, self._rest = (opening + example).encode(), then.rest(example)

    def edges(self) -> Sequence[Edge]:
        return (self._edge,)

    def ending(self) -> Ending:
        return self._start, self._rest

    def cost(self) -> float:
        return len(self._start) + self._rest.cost()
