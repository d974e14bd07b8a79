"""A tag for each argument: `<arg=s>hi</arg><arg=n>2</arg>`.

A string is written as it is, so only the schema tells `2` from "2". It cannot hold the tag that closes it.
Nor can it hold the tags that follow that one, or a misspelt closer would swallow the rest of the call.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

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
from nobody_sampler.masking.parsing import END, Edge, Node, Recent

from ...json_schema.nodes.builder import NodeBuilder
from ...json_schema.values.seen import NOTHING, Seen
from ...json_schema.values.shapes import Schema, Values, Word
from ..markup import SLOT, Ways, common_start, first_tag
from .literals import PYTHON_WORDS, Python
from .notation import (
    GAP,
    Arguments,
    Member,
    Numeral,
    Style,
    Written,
    check_strings,
    look_back,
    string_languages,
    writable,
)

_TYPE = "{type}"
_PYTHON_MEANINGS = {"True": True, "False": False, "None": None}


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_JSON = json.JSONDecoder(parse_constant=_refuse)


class Tagged(Arguments):
    notation: Python  # for the values too, if the style writes them so

    def __init__(self, style: Style, builder: NodeBuilder) -> None:
        self.notation, self._style, self._builder = Python(style, builder), style, builder
        self.separator, self.empty, self.close = style.separator, style.no_arguments, style.last
        self.key_open, _, before_string, _, self._string_close = SLOT.split(style.argument)
        _, _, before_other, _, self._other_close = SLOT.split(style.other_argument or style.argument)
        self.key_close = common_start(before_string, before_other).partition(GAP)[0] or before_string[0]
        self._string_open = before_string.removeprefix(self.key_close)
        self._other_open = before_other.removeprefix(self.key_close)
        self._opener = self.key_open.replace(GAP, "").lstrip() or self.key_open
        self._closer = first_tag(self._string_close)
        self._ends = [self._closer, *style.ends]
        self._raw = avoiding(self._ends)
        self.keys = avoiding(["<", ">", "\n", self.key_close[0], self._opener])

    def last_key(self, recent: Recent) -> str:
        def find(text: str) -> str | None:
            _, opener, key = text.removesuffix(self.key_close).rpartition(self._opener)
            return key if opener else None

        return look_back(recent, find)

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        return self._builder.intern(self._value_rule, schema)

    def _value_rule(self, schema: Schema) -> Node:
        values, notation = schema.values, self.notation
        assert values is not None
        edges = [edge for language in string_languages(values) for edge in self._string_edges(language)]
        closing = notation.behind(self._other_close, END)
        for name, part in _by_type(values).items() if _TYPE in self._other_open else [("", _others(values))]:
            if part and self._builder.solver.example(others := Schema(part)) is not None:
                rule = notation.rule(others) if self._style.values == "python" else self._builder.rule(others)
                ways: list[Edge] = [(rule, closing)]
                words = [PYTHON_WORDS[each.value][0] for each in part.literals if isinstance(each, Word)]
                if words and self._style.values == "mixed":
                    ways.append((spell(union(map(literal, words))), closing))
                edges += notation.edges_over(self._other_open.replace(_TYPE, name), Ways(ways))
        return Ways(edges)

    def _string_edges(self, language: Language) -> list[Edge]:
        notation, edges = self.notation, []
        opens, closes = [(self._string_open, language)], [(self._string_close, self._raw)]
        if self._style.loose_newlines:  # a reader takes one off at each end, so a bare string has none there
            bare = intersect([language, complement(concat([literal("\n"), ANYTHING]))])
            opens.append((self._string_open.removesuffix("\n"), bare))
            closes.append((self._string_close.removeprefix("\n"), avoiding(self._ends, ["\n"])))
        for opener, texts in opens:
            inside = [
                way for end, raw in closes for way in notation.raw_edges(intersect([texts, raw]), end, END)
            ]
            edges += (notation.edges_over(opener, Ways(inside)) if opener else inside) if inside else []
        return edges

    def written_value(self, value: Any) -> Written:
        if isinstance(value, str) and not isinstance(value, Numeral):
            return [self._string_open, writable(value, self._raw, "string").encode(), self._string_close]
        inside = (
            self.notation.written(value) if self._style.values == "python" else [_as_json(value).encode()]
        )
        return [self._other_open.replace(_TYPE, _type_of(value)), *inside, self._other_close]

    def members_at(self, text: str, offset: int) -> Iterator[Member]:
        lead = self.separator * (offset > 0) + self.key_open
        if not text.startswith(lead, offset):
            return
        key, _, _ = text[offset + len(lead) :].partition(self.key_close)
        start = offset + len(lead) + len(key) + len(self.key_close)
        if text.startswith(self._other_open, start):
            with suppress(ValueError, RecursionError):
                value, end = self._typed(text, start + len(self._other_open))
                if not isinstance(value, str) and text.startswith(self._other_close, end):
                    yield Member(key, value, offset, start, end + len(self._other_close))
        inside = start + len(self._string_open)
        end = text.find(self._closer, inside) - self._string_close.index(self._closer)
        if (
            text.startswith(self._string_open, start)
            and end >= inside
            and text.startswith(self._string_close, end)
        ):
            yield Member(key, text[inside:end], offset, start, end + len(self._string_close))

    def _typed(self, text: str, offset: int) -> tuple[Any, int]:
        if self._style.values == "python":
            return self.notation.read(text, offset)
        for word, meaning in _PYTHON_MEANINGS.items() if self._style.values == "mixed" else ():
            if text.startswith(word, offset):
                return meaning, offset + len(word)
        return _JSON.raw_decode(text, offset)

    def check(self, schemas: Sequence[Schema], top: Sequence[Schema]) -> None:
        for schema in top:
            assert schema.values is not None
            check_strings(schema.values, self._raw)


def _others(values: Values) -> Values:
    return replace(
        values, strings=(), literals=frozenset(v for v in values.literals if not isinstance(v, str))
    )


def _by_type(values: Values) -> dict[str, Values]:
    numbers = frozenset(each for each in values.literals if not isinstance(each, str | Word))
    return {
        "number": Values(numbers, values.numbers, plain_integers=values.plain_integers),
        "boolean": Values(values.literals & {Word.TRUE, Word.FALSE}),
        "null": Values(values.literals & {Word.NULL}),
        "array": Values(arrays=values.arrays),
        "object": Values(objects=values.objects),
    }


def _type_of(value: Any) -> str:
    return {Numeral: "number", bool: "boolean", list: "array", dict: "object"}.get(type(value), "null")


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(key)}:{_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_json, value)) + "]"
    return value if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False)
