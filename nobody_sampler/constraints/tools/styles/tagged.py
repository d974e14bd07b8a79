"""A tag for each argument: `<arg=s>hi</arg><arg=n>2</arg>`.

A string is written as it is, so only the schema tells `2` from "2". It cannot hold the tag that closes it.
Nor can it hold the tags that follow that one, or a misspelt closer would swallow the rest of the call.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from nobody_sampler.errors import LimitError
from nobody_sampler.masking.automata import spell
from nobody_sampler.masking.languages import (
    ANYTHING,
    Language,
    avoiding,
    complement,
    concat,
    intersect,
    literal,
    union,
)
from nobody_sampler.masking.parsing import END, Edge, Node

from ...json_schema.nodes.notation import Notation
from ...json_schema.nodes.syntax import kind_of
from ...json_schema.reading.document import escaped
from ...json_schema.solving.object_layout import ObjectLayout
from ...json_schema.values.shapes import Schema, Values, Word
from ...parts import Part
from ..markup import SLOT, Ways, common_start, first_tag
from .literals import PYTHON, PYTHON_WORDS, Python
from .notation import GAP, BareKeys, Style, Written, check_strings, ending_of, string_languages, writable

_TYPE = "{type}"
_PYTHON_WORD = re.compile("True|False|None")


class Argument(NamedTuple):
    """One way to read an argument. Its closing tag ends at `end`."""

    key: Part
    value: Part
    end: int


class Tagged(BareKeys):
    open = ""

    def __init__(self, json: Notation, style: Style) -> None:
        self.separator, self.empty, self.close = style.separator, style.no_arguments, style.last
        self.key_open, _, before_string, _, self._string_close = SLOT.split(style.argument)
        _, _, before_other, _, self._other_close = SLOT.split(style.other_argument or style.argument)
        self.key_close = common_start(before_string, before_other).partition(GAP)[0] or before_string[0]
        super().__init__(json, style)
        self._others = Python(json, style) if style.values == "python" else json
        self._string_open = before_string.removeprefix(self.key_close)
        self._other_open = before_other.removeprefix(self.key_close)
        self._closer = first_tag(self._string_close)
        self._ends = [self._closer, *style.ends]
        self._raw = avoiding(self._ends)
        opener = self.key_open.replace(GAP, "").lstrip() or self.key_open
        self.keys = avoiding(["<", ">", "\n", self.key_close[0], opener])
        self.key_backwards = re.compile(f"{re.escape(self.key_close[::-1])}(.*?){re.escape(opener[::-1])}")
        self.wrapping = ending_of([self._string_open, self._string_close])

    def _member(self, schema: Schema) -> Node:
        values = schema.values
        assert values is not None
        edges = [edge for language in string_languages(values) for edge in self._string_edges(language)]
        closing = self.behind(self._other_close, END)
        for name, part in _by_type(values).items():
            if part and self.context.solver.example(others := Schema(part)) is not None:
                ways: list[Edge] = [(self._others.rule(others), closing)]
                words = [PYTHON_WORDS[each.value][0] for each in part.literals if isinstance(each, Word)]
                if words and self.style.values == "mixed":
                    ways.append((spell(union(map(literal, words))), closing))
                edges += self.edges_over(self._other_open.replace(_TYPE, name), Ways(ways))
        return Ways(edges)

    def _string_edges(self, language: Language) -> list[Edge]:
        edges: list[Edge] = []
        opens, closes = [(self._string_open, language)], [(self._string_close, self._raw)]
        if self.style.loose_newlines:  # a reader takes one off at each end, so a bare string has none there
            bare = intersect([language, complement(concat([literal("\n"), ANYTHING]))])
            opens.append((self._string_open.removesuffix("\n"), bare))
            closes.append((self._string_close.removeprefix("\n"), avoiding(self._ends, ["\n"])))
        for opener, texts in opens:
            inside = [way for end, raw in closes for way in self.raw_edges(intersect([texts, raw]), end, END)]
            edges += (self.edges_over(opener, Ways(inside)) if opener else inside) if inside else []
        return edges

    def written_value(self, json_text: str) -> Written:
        if (kind := kind_of(json_text)) == "string":
            text = writable(json.loads(json_text), self._raw, "string")
            return [self._string_open, text.encode(), self._string_close]
        inside = self._others.written(json_text) if isinstance(self._others, Python) else [json_text.encode()]
        return [self._other_open.replace(_TYPE, kind), *inside, self._other_close]

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """A key with its markup; a string with its own; what opens and closes another value; and the end."""

        def of(markup: str) -> str:
            pattern = re.escape(markup).replace(GAP, f"[{self.style.blanks}]*")
            return pattern.replace(re.escape(_TYPE), "(?!string)[a-z]+")

        opener, closer, raw = of(self._string_open), of(self._string_close), f"(?:(?!{of(self._closer)}).)*?"
        if self.style.loose_newlines:
            opener, closer = opener + "?", closer.replace("\n", "\n?", 1)
        patterns = (
            f"(?:{of(self.separator)})?{of(self.key_open)}(.*?){of(self.key_close)}",
            f"{opener}({raw}){closer}",
            of(self._other_open),
            of(self._other_close),
            f"(?:{of(self.empty)})?{of(self.close)}",
        )
        return [re.compile(pattern, re.DOTALL) for pattern in patterns]

    def arguments_at(self, text: str, start: int, end: int) -> list[Argument]:
        """Each reading of the argument that begins there, the likelier first.

        That is the one that is not a string, unless it is a number that would lose its text, as `1.10` does.
        """
        lead, string, other_open, other_close, _ = self._patterns
        if not (key := lead.match(text, start, end)):
            return []
        values, step = [], f"/{escaped(key[1])}"
        if found := string.match(text, key.end(), end):
            values.append((Part("string", *found.span(1)), found.end()))
        other = (opened := other_open.match(text, key.end(), end)) and self._other_at(text, opened.end(), end)
        if other and (closed := other_close.match(text, other.end, end)):
            values.insert(0 if _keeps_text(other, text) else 1, (other, closed.end()))
        for value, _ in values:
            value.step, value.notation, value.closer = step, "tagged", self._closer
        return [Argument(Part("key", *key.span(1), step, notation="tagged"), *each) for each in values]

    def _other_at(self, text: str, start: int, end: int) -> Part | None:
        """The value that starts there, if there is one and it is not a string."""
        is_python = self.style.values == "mixed" and _PYTHON_WORD.match(text, start)
        try:
            value = (PYTHON if is_python else self._others.syntax).part(text, start, end)
            value.read(text[start : value.end])
        except LimitError:
            raise
        except ValueError:
            return None
        return value if value.start == start and value.kind != "string" else None

    def is_end(self, text: str, start: int, end: int) -> bool:
        return self._patterns[-1].fullmatch(text, start, end) is not None

    def check(self, layouts: Sequence[ObjectLayout], reachable: Sequence[Schema]) -> None:
        super().check(layouts, reachable)
        check_strings((schema for layout in layouts for schema in layout.member_schemas()), self._raw)


def _by_type(values: Values) -> dict[str, Values]:
    numbers = frozenset(each for each in values.literals if not isinstance(each, str | Word))
    return {
        "number": Values(numbers, values.numbers, plain_integers=values.plain_integers),
        "boolean": Values(values.literals & {Word.TRUE, Word.FALSE}),
        "null": Values(values.literals & {Word.NULL}),
        "array": Values(arrays=values.arrays),
        "object": Values(objects=values.objects),
    }


def _keeps_text(value: Part, text: str) -> bool:
    """False for a number that would be written in another way once it is read: `1.10`, `4521e10` or `-0`."""
    numeral = text[value.start : value.end]
    return value.kind != "number" or json.dumps(json.loads(numeral)) == numeral
