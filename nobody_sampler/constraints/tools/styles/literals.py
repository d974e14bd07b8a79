"""Python's literals and Gemma's: `{'k': [True, 'a']}` and `{k:[true,<escape>a<escape>]}`.

Both have JSON's numbers and brackets. They differ in their words, their strings and their keys.
"""

from __future__ import annotations

import ast
import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from nobody_sampler.masking.automata import Exclusion, InDoubleQuotes, InSingleQuotes, spell
from nobody_sampler.masking.languages import (
    EPSILON,
    CharSet,
    Language,
    avoiding,
    chars,
    concat,
    intersect,
    is_empty,
    literal,
    repeat,
    union,
)
from nobody_sampler.masking.parsing import END, Edge, Node

from ...json_schema.nodes.notation import Notation
from ...json_schema.nodes.syntax import JSON, Syntax, reversed_string
from ...json_schema.reading.document import escaped
from ...json_schema.solving.object_layout import ObjectLayout
from ...json_schema.solving.shortest import live_layouts
from ...json_schema.values.seen import NOTHING, Seen
from ...json_schema.values.shapes import Schema, Values, Word
from ...parts import Part
from ..markup import Ways
from .notation import (
    BareKeys,
    Style,
    Styled,
    Written,
    check_strings,
    ending_of,
    string_languages,
    without,
    writable,
)

PYTHON_WORDS = {"true": ["True"], "false": ["False"], "null": ["None"]}
_JSON_WORDS = {spellings[0]: word for word, spellings in PYTHON_WORDS.items()}
_JSON_PIECE = re.compile(rf"({JSON.pieces.pattern})(:)?|,", re.DOTALL)
_JSON_STRING = re.compile(r'"(?:[^"\\\0-\x1f]++|\\["\\/bfnrtu])*+"')
_QUOTES = (InDoubleQuotes, InSingleQuotes)
_LETTERS = CharSet.of_ranges([(65, 90), (95, 95), (97, 122)])
_IDENTIFIERS = concat([chars(_LETTERS), repeat(chars(_LETTERS | CharSet.of("0123456789")))])


def _bare_keys(never: str) -> Language:
    """The texts without some characters, that do not start with a space."""
    inner = ~CharSet.of(never + "\t\r\n")
    return concat([chars(inner - CharSet.of(" ")), repeat(chars(inner))])


class _PythonSyntax(Syntax):
    """It reads JSON too. A text that is both means the same in both."""

    name = "python"

    def __init__(self) -> None:
        strings = [rf"""{q}(?:[^{q}\\\r\n\0]++|\\['"\\abfnrtvxuU])*+{q}""" for q in "'\""]
        super().__init__(
            "|".join([_JSON_STRING.pattern, *strings]), "|".join(map(reversed_string, "'\"")), "['\"]"
        )

    def _piece_as_json(self, piece: str) -> str:
        if piece[0] not in "'\"" or _JSON_STRING.fullmatch(piece):
            return _JSON_WORDS.get(piece, piece)
        try:
            return json.dumps(ast.literal_eval(piece))
        except SyntaxError:
            raise ValueError("no string") from None


PYTHON = _PythonSyntax()


class _GemmaSyntax(Syntax):
    """A key is one piece with its colon."""

    name = "gemma"

    def __init__(self, quote: str) -> None:
        self.closer, forwards, backwards = quote, re.escape(quote), re.escape(quote[::-1])
        key = r"(?:[^:,{}\[\]<\t\r\n ][^:,{}\[\]<\t\r\n]*+)?:"
        super().__init__(f"{forwards}.*?{forwards}|{key}", f"{backwards}.*?{backwards}", backwards)

    def _piece_as_json(self, piece: str) -> str:
        if piece.startswith(self.closer):
            return json.dumps(piece[len(self.closer) : -len(self.closer)])
        return json.dumps(piece[:-1]) + ":" if piece.endswith(":") else _JSON_WORDS.get(piece, piece)


class Literals(Styled):
    """A notation for values of any depth. `spellings` has those of JSON's three words."""

    spellings: ClassVar[dict[str, list[str]]]

    @abstractmethod
    def string_edges(self, language: Language, then: Node) -> list[Edge]: ...

    @abstractmethod
    def written_string(self, text: str) -> Written: ...

    def scalar_edges(self, values: Values, barred: Seen = NOTHING) -> list[Edge]:
        scalars = self.context.scalars(self.context.intern(_without_words, values), barred)
        edges: list[Edge] = [(lexeme, END) for lexeme in scalars.bare_lexemes()]
        listed = frozenset(each for each in values.literals if each not in barred)
        if words := [
            word for each in listed if isinstance(each, Word) for word in self.spellings[each.value]
        ]:
            edges.append((spell(union(map(literal, words))), END))
        for language in string_languages(Values(listed, strings=scalars.strings)):
            edges += self.string_edges(language, END)
        return edges

    def written(self, json_text: str) -> Written:
        """Piece by piece, since the brackets and commas stay."""
        parts: Written = []
        for found in _JSON_PIECE.finditer(json_text):
            if found[2]:
                parts += self._written_key(json.loads(found[1]), "")
            elif found[0].startswith('"'):
                parts += self.written_string(json.loads(found[0]))
            else:
                parts.append(self.spellings.get(found[0], [found[0]])[0].encode())
        return parts


def _without_words(values: Values) -> Values:
    return replace(values, literals=frozenset(each for each in values.literals if not isinstance(each, Word)))


class Python(Literals):
    syntax, spellings = PYTHON, PYTHON_WORDS

    def string_edges(self, language: Language, then: Node) -> list[Edge]:
        return [(spell(literal(kind.quote)), Ways([(spell(language, kind), then)])) for kind in _QUOTES]

    def written_string(self, text: str) -> Written:
        return [b'"' + InDoubleQuotes.written(text)]

    def words(self, key: str) -> Sequence[bytes]:
        return [kind.quote.encode() + kind.written(key) for kind in _QUOTES]

    def other_keys(self, keys: Language, unused: Exclusion, waiting: Iterable[str], then: Node) -> list[Edge]:
        return [] if is_empty(left := without(keys, unused)) else self.string_edges(left, then)


class Gemma(BareKeys, Literals):
    # Its template writes None, and llama.cpp's parser wants null.
    spellings: ClassVar = {"true": ["true"], "false": ["false"], "null": ["null", "None"]}
    keys = union([EPSILON, _bare_keys(":,{}[]<")])
    key_backwards = re.compile(r"[ \t\r\n]*:(.*?)[ \t\r\n]*[{,]", re.DOTALL)

    def __init__(self, json: Notation, style: Style) -> None:
        super().__init__(json, style)
        self.syntax, self._raw = _GemmaSyntax(style.quote), avoiding([style.quote, *style.ends])
        self.wrapping = ending_of([style.quote] * 2)

    def string_edges(self, language: Language, then: Node) -> list[Edge]:
        inside = self.raw_edges(intersect([language, self._raw]), self.style.quote, then)
        return self.edges_over(self.style.quote, Ways(inside)) if inside else []

    def written_string(self, text: str) -> Written:
        return [self.style.quote, writable(text, self._raw, "string").encode(), self.style.quote]

    def check(self, layouts: Sequence[ObjectLayout], reachable: Sequence[Schema]) -> None:
        check_strings(reachable, self._raw)
        for values in filter(None, (schema.values for schema in reachable)):
            super().check(live_layouts(self.context, values)[1], ())


class Keywords(BareKeys):
    """Python's `a=1, b=2`. A declared name need not be an identifier, since templates write it as it is."""

    open, key_close, close = "", "=", ""
    keys = _bare_keys("=,()'\"")
    key_backwards = re.compile(r"=(\w+)\W", re.ASCII)  # a bracket stands in front of the first
    _keyword = re.compile("(?:, ?)?([^=]+)=")

    def __init__(self, json: Notation, style: Style) -> None:
        super().__init__(json, style)
        self._python = Python(json, style)

    def other_keys(self, keys: Language, unused: Exclusion, waiting: Iterable[str], then: Node) -> list[Edge]:
        return super().other_keys(intersect([keys, _IDENTIFIERS]), unused, waiting, then)

    def _member(self, schema: Schema) -> Node:
        rule = self._python.rule(schema)
        return rule if self.style.values == "python" else Ways([(None, rule), (None, self.json.rule(schema))])

    def written_value(self, json_text: str) -> Written:
        return self._python.written(json_text)

    def part(self, text: str, start: int, end: int) -> Part:
        whole = Part("object", start, end, notation="python")
        while found := self._keyword.match(text, start, end):
            whole.add(Part("key", *found.span(1), step := f"/{escaped(found[1])}", notation="python"))
            value = whole.add(PYTHON.part(text, found.end(), end))
            value.step, start = step, value.end
        return whole
