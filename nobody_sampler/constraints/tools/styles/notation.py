"""What the nodes need to know about a way of writing values."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import Lexeme, spell
from nobody_sampler.masking.languages import (
    CharSet,
    Language,
    chars,
    contains,
    intersect,
    is_empty,
    literal,
    live_steps,
    repeat,
    shortest,
    union,
)
from nobody_sampler.masking.parsing import Edge, Node, Recent

from ...json_schema.nodes.builder import NodeBuilder
from ...json_schema.spelling.literals import listed_strings
from ...json_schema.values.examples import Example
from ...json_schema.values.seen import NOTHING, Seen
from ...json_schema.values.shapes import Schema, Values
from ..format import ValueSpelling
from ..markup import Ways, fixed

GAP = "\0"  # in a style's texts, a place where whitespace may stand
Written = list[str | bytes]  # markup, and the data between it
_T = TypeVar("_T")


class Style(NamedTuple):
    """A way to write arguments. Most fields mean what they do in a `ToolFormat`.

    Attributes:
        other_argument: it may have the slot `{type}`, for the value's type in JSON.
        last: what follows the last argument.
        ends: more texts that a raw string cannot hold.
        loose_newlines: the line breaks around a raw string may be left out.
        blanks, most_blanks: what may fill a `GAP`.
    """

    kind: Literal["tagged", "python", "gemma"]
    argument: str = ""
    other_argument: str = ""
    separator: str = ""
    no_arguments: str = ""
    last: str = ""
    values: ValueSpelling = "json"
    quote: str = ""
    ends: tuple[str, ...] = ()
    loose_newlines: bool = False
    blanks: str = " "
    most_blanks: int | None = 0


class Numeral(str):
    """A number of an example, kept as it was spelled, since the masks may not take another spelling."""


def value_of(example: Example) -> Any:
    return json.loads(example.text(final=True), parse_int=Numeral, parse_float=Numeral)


class Member(NamedTuple):
    """An argument in a text. It stands from `start` to `end`, and its value begins at `value_start`."""

    key: str
    value: Any
    start: int
    value_start: int
    end: int


class Notation:
    """The markup of one style, over the solved schemas of one document."""

    def __init__(self, style: Style, builder: NodeBuilder) -> None:
        self.style, self.builder = style, builder

    def edges_over(self, markup: str, then: Node) -> list[Edge]:
        """The edges that read some markup, which may be empty."""
        text, gap, rest = markup.partition(GAP)
        if text:
            return [(fixed(text), self.behind(gap + rest, then))]
        edges: list[Edge] = self.edges_over(rest, then) if gap else [(None, then)]
        if gap and self.style.most_blanks != 0:
            blanks = repeat(chars(CharSet.of(self.style.blanks)), 1, self.style.most_blanks)
            edges = [*edges, (spell(blanks), Ways(edges))]
        return edges

    def behind(self, markup: str, then: Node) -> Node:
        return Ways(self.edges_over(markup, then)) if markup else then

    def raw_edges(self, language: Language, closer: str, then: Node) -> list[Edge]:
        """The edges that read a text as it is, and then its closer."""
        if is_empty(language):
            return []
        closing = self.edges_over(closer, then)
        edges: list[Edge] = [(spell(language), Ways(closing))] if live_steps(language) else []
        return edges + closing * language.nullable


class ValueRules(Protocol):
    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        """The rule for the values of a schema but those `barred`, given that there is one."""

    def last_value(self, recent: Recent) -> Any:
        """The value that has just been written."""


class Pairs(ABC):
    """How the members of an object are written: `open key_open KEY key_close VALUE separator ... close`."""

    open = separator = key_open = key_close = close = empty = ""
    keys: Language  # those that can be written
    notation: Notation

    def words(self, key: str) -> Sequence[bytes]:
        """The spellings of a key."""
        return [writable(key, self.keys, "key").encode()]

    def other_keys(self, keys: Language, then: Node) -> list[Edge]:
        """The edges that read one of some keys, and `key_close`."""
        return self.notation.raw_edges(intersect([keys, self.keys]), self.key_close, then)

    @abstractmethod
    def last_key(self, recent: Recent) -> str:
        """The key in front of the `key_close` that has just been read."""

    @abstractmethod
    def rule(self, schema: Schema, barred: Seen = NOTHING) -> Node:
        """The rule for what follows `key_close`."""

    def last_value(self, recent: Recent) -> Any:
        raise AssertionError("the arguments as a whole are no unique item")

    @abstractmethod
    def written_value(self, value: Any) -> Written: ...

    def written(self, members: dict[str, Any], is_start: bool) -> Written:
        """These members and the end of the object, from its start or from behind another member."""
        parts: Written = [self.open] * is_start
        for index, (key, value) in enumerate(members.items()):
            lead = self.separator * (index > 0 or not is_start) + self.key_open
            parts += lead, self.words(key)[0], self.key_close, *self.written_value(value)
        return [*parts, self.close]


class Arguments(Pairs):
    """The pairs at the top, which are also parsed."""

    @abstractmethod
    def members_at(self, text: str, offset: int) -> Iterator[Member]:
        """Each reading of the member that begins there, with its lead. A typed one comes before a string."""

    @abstractmethod
    def check(self, schemas: Sequence[Schema], top: Sequence[Schema]) -> None:
        """Refuse what cannot be written, among all the schemas or among those of the arguments themselves."""


def ending_of(parts: Written) -> list[bytes | Lexeme]:
    texts = (part.replace(GAP, "") if isinstance(part, str) else part for part in parts)
    return [fixed(part) if isinstance(part, str) else part for part in texts if part]


def writable(text: str, language: Language, what: str) -> str:
    if not contains(language, text):
        raise UnsupportedError(
            f"This style of arguments has no escapes, so it cannot write the {what} {text!r:.60}.",
            remedy="Do without that text, or use a model whose format is JSON.",
        )
    return text


def string_languages(values: Values) -> list[Language]:
    listed = listed_strings(values)
    shapes = [
        shape.language(False) if shape.exclusion else shape.strings.language() for shape in values.strings
    ]
    return [each for each in (union(map(literal, listed)), *shapes) if not is_empty(each)]


def check_strings(values: Values, raw: Language) -> None:
    for text in (*listed_strings(values), *map(shortest, string_languages(values))):
        writable(text, raw, "string")


def look_back(recent: Recent, find: Callable[[str], _T | None]) -> _T:
    """What `find` gives for the end of the text, of which it gets more as long as it gives None."""
    size = 64
    while (found := find((text := recent(size)).decode(errors="ignore"))) is None:
        assert len(text) >= size, "a key or an item always follows some markup"
        size *= 4
    return found
