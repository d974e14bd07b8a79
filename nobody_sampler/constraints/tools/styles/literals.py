"""Python's literals and Gemma's: `{'k': [True, 'a']}` and `{k:[true,<escape>a<escape>]}`.

Both have JSON's numbers and brackets. They differ in their words, their strings and their keys.
"""

from __future__ import annotations

import ast
import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from nobody_sampler.masking.automata import InDoubleQuotes, InSingleQuotes, spell
from nobody_sampler.masking.languages import (
    ANYTHING,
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
from nobody_sampler.masking.parsing import END, Edge, Node, Outlook, Recent

from ...json_schema.nodes.builder import NodeBuilder
from ...json_schema.nodes.outlook import value_ahead
from ...json_schema.solving.array_layout import ArrayLayout
from ...json_schema.solving.shortest import live_layouts, other_containers
from ...json_schema.values.seen import NOTHING, Seen
from ...json_schema.values.shapes import Schema, Values, Word
from ..markup import Ways
from .nodes import COMMA, Unfolding, array_start, object_start, written_items
from .notation import (
    GAP,
    Arguments,
    Member,
    Notation,
    Numeral,
    Pairs,
    Style,
    Written,
    check_strings,
    look_back,
    string_languages,
    value_of,
    writable,
)

PYTHON_WORDS = {"true": ["True"], "false": ["False"], "null": ["None"]}
_MEANINGS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_BARE = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|" + "|".join(_MEANINGS), re.ASCII)
_BLANKS = re.compile(r"[ \t\r\n]*")
_QUOTES = (InDoubleQuotes, InSingleQuotes)
_LETTERS = CharSet.of_ranges([(65, 90), (95, 95), (97, 122)])
_IDENTIFIERS = concat([chars(_LETTERS), repeat(chars(_LETTERS | CharSet.of("0123456789")))])


def _past(text: str, offset: int, markup: str) -> int | None:
    """The offset behind some markup and the whitespace around it, if it stands there."""
    found = re.compile(rf"{_BLANKS.pattern}{re.escape(markup)}{_BLANKS.pattern}").match(text, offset)
    return found and found.end()


class Literals(Notation):
    """A notation for values of any depth.

    Attributes:
        words: the spellings of JSON's three words.
        pairs: how an object is written.
    """

    words: ClassVar[dict[str, list[str]]]
    pairs: _Braces
    _backwards: re.Pattern[str]  # finds a string in a reversed text; in group 1, one that starts further back

    @abstractmethod
    def string_edges(self, language: Language, then: Node) -> list[Edge]: ...

    @abstractmethod
    def written_string(self, text: str) -> Written: ...

    @abstractmethod
    def read_string(self, text: str, offset: int) -> tuple[str, int]:
        """Raises `ValueError` if there is none."""

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        return self.builder.intern(_Value, self, schema, barred)

    def edges(self, values: Values, barred: Seen) -> list[Edge]:
        scalars = self.builder.scalars(self.builder.intern(_without_words, values), barred)
        edges: list[Edge] = [(lexeme, END) for lexeme in scalars.bare_lexemes()]
        listed = frozenset(each for each in values.literals if each not in barred)
        if words := [word for each in listed if isinstance(each, Word) for word in self.words[each.value]]:
            edges.append((spell(union(map(literal, words))), END))
        for language in string_languages(Values(listed, strings=scalars.strings)):
            edges += self.string_edges(language, END)
        for layout, start, _ in other_containers(self.builder, values, barred):
            if isinstance(layout, ArrayLayout):
                edges += array_start(self, layout, start).edges()
            else:
                edges += object_start(self.pairs, layout, start).edges()
        return edges

    def written(self, value: Any) -> Written:
        if isinstance(value, dict):
            return self.pairs.written(value, True)
        if isinstance(value, list):
            return written_items(self, value)
        if isinstance(value, str):
            return [value.encode()] if isinstance(value, Numeral) else self.written_string(value)
        return [self.words[json.dumps(value)][0].encode()]

    def read(self, text: str, offset: int) -> tuple[Any, int]:
        """The value that starts there, and its end. Raises `ValueError` if there is none."""
        if bare := _BARE.match(text, offset):
            return _MEANINGS[bare[0]] if bare[0] in _MEANINGS else json.loads(bare[0]), bare.end()
        if not text.startswith(("[", "{"), offset):
            return self.read_string(text, offset)
        is_array = text[offset] == "["
        members: list[tuple[str, Any]] = []
        mark, closer = ("[", "]") if is_array else ("{", "}")
        while (start := _past(text, offset, mark)) is not None:
            if not members and text.startswith(closer, start):
                return [] if is_array else {}, start + 1
            key, start = ("", start) if is_array else self.pairs.read_key(text, start)
            value, offset = self.read(text, start)
            members.append((key, value))
            mark = ","
        end = text.index(closer, offset)
        if text[offset:end].strip():
            raise ValueError(closer)
        return [value for _, value in members] if is_array else dict(members), end + 1

    def last_value(self, recent: Recent, skipping: int = 0) -> Any:
        """The value that has just been written, in front of so many characters."""

        def find(text: str) -> tuple[Any] | None:
            text, depth = text[: len(text) - skipping], 0
            for token in self._backwards.finditer(text[::-1]):
                if token[1]:
                    break
                depth += (token[0] in "]}") - (token[0] in "[{")
                if depth == 0:
                    return (self.read(text, len(text) - token.end())[0],)
            return None

        return look_back(recent, find)[0]


def _without_words(values: Values) -> Values:
    return replace(values, literals=frozenset(each for each in values.literals if not isinstance(each, Word)))


class _Value(Unfolding):
    def __init__(self, literals: Literals, schema: Schema, barred: Seen) -> None:
        self._literals, self._schema, self._barred = literals, schema, barred

    def _unfold(self) -> list[Edge]:
        assert self._schema.values is not None
        return self._literals.edges(self._schema.values, self._barred)

    def _rest(self) -> Written:
        example = self._literals.builder.example(self._schema, self._barred)
        assert example is not None
        return self._literals.written(value_of(example))

    def outlook(self) -> Outlook:
        return value_ahead(self._literals.builder, self._schema)


_OTHER_TOKENS = r"[\[\]{}]|[\w.+-]+(?=[^\w.+-])"


class Python(Literals):
    words = PYTHON_WORDS
    _string = re.compile(r"""'(?:[^'\\\n\0]++|\\[^N0-9])*+'|"(?:[^"\\\n\0]++|\\[^N0-9])*+\"""")
    _unknown_escape = re.compile(r"""\\(?:['"\\abfnrtvxuU]|(.))""", re.DOTALL)
    # Backwards, a string's own quotes are those that no backslash follows.
    _backwards = re.compile(
        "|".join([*(rf"{q}(?:[^{q}]|{q}(?=\\))*+{q}(?=[^\\])" for q in "'\""), _OTHER_TOKENS, "(['\"])"])
    )

    def __init__(self, style: Style, builder: NodeBuilder) -> None:
        super().__init__(style, builder)
        self.pairs = _Dict(self)

    def string_edges(self, language: Language, then: Node) -> list[Edge]:
        return [(spell(literal(kind.quote)), Ways([(spell(language, kind), then)])) for kind in _QUOTES]

    def written_string(self, text: str) -> Written:
        return [b'"' + InDoubleQuotes.written(text)]

    def read_string(self, text: str, offset: int) -> tuple[str, int]:
        found = self._string.match(text, offset)
        if found is None or any(self._unknown_escape.findall(found[0])):
            raise ValueError("no string")
        try:
            return ast.literal_eval(found[0]), found.end()
        except SyntaxError:
            raise ValueError("no string") from None


class Gemma(Literals):
    # Its template writes None, and llama.cpp's parser wants null.
    words: ClassVar = {"true": ["true"], "false": ["false"], "null": ["null", "None"]}

    def __init__(self, style: Style, builder: NodeBuilder) -> None:
        super().__init__(style, builder)
        self.raw, self.pairs = avoiding([style.quote, *style.ends]), _BareKeys(self)
        quote = re.escape(style.quote[::-1])
        self._backwards = re.compile(rf"{quote}.*?{quote}|({quote})|{_OTHER_TOKENS}", re.DOTALL)

    def string_edges(self, language: Language, then: Node) -> list[Edge]:
        inside = self.raw_edges(intersect([language, self.raw]), self.style.quote, then)
        return self.edges_over(self.style.quote, Ways(inside)) if inside else []

    def written_string(self, text: str) -> Written:
        return [self.style.quote, writable(text, self.raw, "string").encode(), self.style.quote]

    def read_string(self, text: str, offset: int) -> tuple[str, int]:
        quote = self.style.quote
        end = text.index(quote, offset + len(quote))
        return text[offset + len(quote) : end], end + len(quote)


class _Braces(Pairs):
    open, separator, key_close, close = f"{{{GAP}", COMMA, ":", f"{GAP}}}"
    notation: Literals

    def __init__(self, notation: Literals) -> None:
        self.notation = notation

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        return self.notation.builder.intern(self.notation.behind, GAP, self.notation.rule(schema, barred))

    def last_value(self, recent: Recent) -> Any:
        return self.notation.last_value(recent)

    def written_value(self, value: Any) -> Written:
        return self.notation.written(value)

    @abstractmethod
    def read_key(self, text: str, offset: int) -> tuple[str, int]:
        """The key that starts there, and where its value does."""


class _Dict(_Braces):
    keys = ANYTHING

    def words(self, key: str) -> Sequence[bytes]:
        return [kind.quote.encode() + kind.written(key) for kind in _QUOTES]

    def other_keys(self, keys: Language, then: Node) -> list[Edge]:
        return [] if is_empty(keys) else self.notation.string_edges(keys, self.notation.behind(":", then))

    def last_key(self, recent: Recent) -> str:
        return str(self.notation.last_value(recent, skipping=1))

    def read_key(self, text: str, offset: int) -> tuple[str, int]:
        key, offset = self.notation.read_string(text, offset)
        if (start := _past(text, offset, ":")) is None:
            raise ValueError(key)
        return key, start


class _BareKeys(_Braces, Arguments):
    """Gemma's objects, and so its arguments too."""

    _inner = ~CharSet.of(":,{}[]<\t\r\n")
    keys = union([EPSILON, concat([chars(_inner - CharSet.of(" ")), repeat(chars(_inner))])])

    def last_key(self, recent: Recent) -> str:
        return look_back(recent, lambda text: re.match("(.*?)[{,]", text[-2::-1], re.DOTALL))[1][::-1].lstrip(
            " \t\r\n"
        )

    def read_key(self, text: str, offset: int) -> tuple[str, int]:
        end = text.index(":", offset)
        return text[offset:end], _past(text, end, ":") or end

    def members_at(self, text: str, offset: int) -> Iterator[Member]:
        if (start := _past(text, offset, "," if offset else "{")) is not None and start < len(text) - 1:
            key, value_start = self.read_key(text, start)
            value, end = self.notation.read(text, value_start)
            yield Member(key, value, offset, value_start, end)

    def check(self, schemas: Sequence[Schema], top: Sequence[Schema]) -> None:
        assert isinstance(self.notation, Gemma)
        for schema in schemas:
            assert schema.values is not None
            check_strings(schema.values, self.notation.raw)
            for layout in live_layouts(self.notation.builder, schema.values)[1]:
                object_start(self, layout, layout.start).cost()
                for name, variants in zip(layout.names, layout.variants, strict=True):
                    if layout.live(variants):
                        self.words(name)


class Keywords(Arguments):
    """Python's `a=1, b=2`. A declared name need not be an identifier, since templates write it as it is."""

    separator, key_close = COMMA, "="
    _inner = ~CharSet.of("=,()'\"\t\r\n")
    keys = concat([chars(_inner - CharSet.of(" ")), repeat(chars(_inner))])
    notation: Python

    def __init__(self, notation: Python) -> None:
        self.notation = notation

    def other_keys(self, keys: Language, then: Node) -> list[Edge]:
        return super().other_keys(intersect([keys, _IDENTIFIERS]), then)

    def last_key(self, recent: Recent) -> str:
        # The name of the tool and a bracket stand in front of the first.
        return look_back(recent, lambda text: re.match(r"(\w+)\W", text[-2::-1], re.ASCII))[1][::-1]

    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        return self.notation.builder.intern(self._value_rule, schema)

    def _value_rule(self, schema: Schema) -> Node:
        rule = self.notation.rule(schema)
        if self.notation.style.values == "python":
            return rule
        return Ways([(None, rule), (None, self.notation.builder.rule(schema))])

    def written_value(self, value: Any) -> Written:
        return self.notation.written(value)

    def members_at(self, text: str, offset: int) -> Iterator[Member]:
        if offset < len(text):
            start = _past(text, offset, ",") or offset
            value_start = text.index("=", start) + 1
            try:  # a text that is both means the same in both
                value, end = json.JSONDecoder().raw_decode(text, value_start)
            except ValueError:
                value, end = self.notation.read(text, value_start)
            yield Member(text[start : value_start - 1], value, offset, value_start, end)

    def check(self, schemas: Sequence[Schema], top: Sequence[Schema]) -> None:
        """Python can write any value."""


def python_arguments(style: Style, builder: NodeBuilder) -> Arguments:
    return Keywords(Python(style, builder))


def gemma_arguments(style: Style, builder: NodeBuilder) -> Arguments:
    pairs = Gemma(style, builder).pairs
    assert isinstance(pairs, Arguments)
    return pairs
