"""What all the styles share: markup that may hold special tokens, and keys without quotes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import Exclusion, Lexeme, OneOf, prefix_free_layers, spell
from nobody_sampler.masking.languages import (
    EPSILON,
    CharSet,
    Language,
    chars,
    complement,
    concat,
    contains,
    intersect,
    is_empty,
    literal,
    live_steps,
    repeat,
    shortest,
    union,
)
from nobody_sampler.masking.parsing import END, Edge, Ending, Node, Recent
from nobody_sampler.work import spend

from ...json_schema.nodes.notation import Notation
from ...json_schema.nodes.object_nodes import ObjectNodes, cost_of
from ...json_schema.nodes.syntax import JSON, look_back
from ...json_schema.nodes.unique_nodes import UNKNOWN
from ...json_schema.solving.object_layout import ObjectLayout
from ...json_schema.spelling.literals import listed_strings
from ...json_schema.spelling.punctuation import Punctuation
from ...json_schema.values.examples import Example
from ...json_schema.values.shapes import Schema, Values
from ...parts import Part
from ..format import ValueSpelling
from ..markup import Ways, fixed, markers_in

GAP = "\0"  # in a style's texts, a place where whitespace may stand
Written = list[str | bytes]  # markup, and the data between it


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


_punctuation = lru_cache(maxsize=16)(Punctuation)


class Styled(Notation):
    """A notation whose objects are `open key_open KEY key_close VALUE separator ... close`.

    Attributes:
        empty: what may stand between `open` and `close` in place of members.
    """

    open, separator, key_open, key_close, close, empty = f"{{{GAP}", f",{GAP}", "", f":{GAP}", f"{GAP}}}", ""

    def __init__(self, json: Notation, style: Style) -> None:
        super().__init__(json.context)
        self.json, self.style = json, style
        self._blanks = repeat(chars(CharSet.of(style.blanks)), 0, style.most_blanks)
        self.marks = _punctuation(self._blanks, self._blanks)
        self.closer = ending_of([self.close])
        self.before_key = int(cost_of(ending_of([self.separator + self.key_open])))

    def object_edges(self, is_start: bool, key: Node | None, closes: bool) -> Sequence[Edge]:
        lead = (self.open if is_start else self.separator) + self.key_open
        edges = [] if key is None else self.edges_over(lead, key)
        for inside in dict.fromkeys(["", self.empty * is_start] if closes else []):
            edges += self.edges_over(self.open.rstrip(GAP) * is_start + inside + self.close, END)
        return edges

    def edges_over(self, markup: str, then: Node) -> list[Edge]:
        """The edges that read some markup, which may be empty. Without tags it is one lexeme."""
        texts = markup.split(GAP)
        if markers_in(texts):
            at = markup.find(GAP)
            if at < 0:
                return [(fixed(markup), then)]
            return self.edges_over(markup[: at or 1], self.behind(markup[at or 1 :], then))
        language = concat([part for text in texts for part in (self._blanks, literal(text))][1:])
        edges: list[Edge] = [] if language is EPSILON else [(spell(language), then)]
        return [*edges, (None, then)] if language.nullable else edges

    def behind(self, markup: str, then: Node) -> Node:
        return Ways(self.edges_over(markup, then)) if markup else then

    def raw_edges(self, language: Language, closer: str, then: Node) -> list[Edge]:
        """The edges that read a text as it is, and then its closer."""
        if is_empty(language):
            return []
        closing = self.edges_over(closer, then)
        edges: list[Edge] = [(spell(language), Ways(closing))] if live_steps(language) else []
        return edges + closing * language.nullable

    def lead(self, key: str) -> Ending:
        return ending_of(self._written_key(key, self.separator))

    def _written_key(self, key: str, after: str) -> Written:
        return [after + self.key_open, min(self.words(key), key=len), self.key_close]

    def spelled(self, example: Example) -> Node:
        return self.context.intern(_Spelled, self, example.text(final=True).decode())

    def written(self, json_text: str) -> Written:
        """An example in this notation. Here that is an object or the rest of one, member by member."""
        is_whole = json_text.startswith("{")
        text = json_text if is_whole else "{" + json_text.removeprefix(",")
        parts: Written = [self.open] * is_whole
        for index, (key, value) in enumerate(pairs_in(JSON.part(text, 0, len(text)))):
            parts += self._written_key(read(key, text), self.separator * (index > 0 or not is_whole))
            parts += self.written_value(text[value.start : value.end])
        return [*parts, self.close]

    def written_value(self, json_text: str) -> Written:
        return self.written(json_text)

    def unsure_item(self, may_be_string: bool) -> Node:
        return UNKNOWN


class BareKeys(Styled):
    """A notation whose keys have no quotes and no escapes. Each style writes its arguments in one.

    Attributes:
        keys: those that can be written.
        key_backwards: in a reversed text that starts with `key_close`, its group 1 finds the key.
    """

    keys: Language
    key_backwards: re.Pattern[str]
    writes_every_key = False

    def words(self, key: str) -> Sequence[bytes]:
        return [writable(key, self.keys, "key").encode()]

    def named_keys(self, words: Sequence[bytes], labels: Mapping[bytes, int], node: Node) -> Sequence[Edge]:
        """Nothing ends these words, so `n` and `name` are read by two lexemes, and the empty key by none."""
        return [
            (OneOf(layer, labels), node) if layer[0] else (None, node.labelled(labels[b""]))
            for layer in prefix_free_layers(words)
        ]

    def after_word(self, then: Node) -> Node:
        return self.behind(self.key_close, then)

    def other_keys(self, keys: Language, unused: Exclusion, waiting: Iterable[str], then: Node) -> list[Edge]:
        return self.raw_edges(intersect([without(keys, unused), self.keys]), self.key_close, then)

    def last_key(self, recent: Recent) -> str:
        return look_back(recent, lambda text: (key := self.key_backwards.match(text[::-1])) and key[1][::-1])

    def after_key(self, rule: Node) -> Node:
        return rule

    def shortest_value(self, schema: Schema) -> Node:
        return self.member(schema)

    def check(self, layouts: Sequence[ObjectLayout], reachable: Sequence[Schema]) -> None:
        """Refuse the arguments if a named key cannot be written, or their shortest text cannot."""
        for layout in layouts:
            self.context.intern(ObjectNodes, self, layout)
            if example := layout.ending(layout.start, b"{"):
                self.spelled(example)

    def part(self, text: str, start: int, end: int) -> Part:
        """The tree of the arguments in `text[start:end]`."""
        return self.syntax.part(text, start, end)


class _Spelled(Node):
    """An ending that writes an example in a style."""

    __slots__ = ("_cost", "_ending")

    def __init__(self, notation: Styled, json_text: str) -> None:
        self._ending = ending_of(notation.written(json_text))
        spend(2 * len(self._ending))
        self._cost = cost_of(self._ending)

    def ending(self) -> Ending:
        return self._ending

    def cost(self) -> float:
        return self._cost


def past_markup(node: Node) -> Iterable[Node]:
    """The first nodes that read anything but markup, from this one on."""
    if not isinstance(node, Ways):
        return (node,)
    edges = node.edges()
    return [found for symbol, then in edges if not isinstance(symbol, Node) for found in past_markup(then)]


def pairs_in(whole: Part) -> Iterable[tuple[Part, Part]]:
    return zip(whole.inner[::2], whole.inner[1::2], strict=True)


def read(part: Part, text: str) -> Any:
    return part.read(text[part.start : part.end])


def without(keys: Language, unused: Exclusion) -> Language:
    return intersect([keys, complement(union(literal(word.decode()) for word in unused.words()))])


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


def check_strings(schemas: Iterable[Schema], raw: Language) -> None:
    for values in filter(None, (schema.values for schema in schemas)):
        for text in (*listed_strings(values), *map(shortest, string_languages(values))):
            writable(text, raw, "string")
