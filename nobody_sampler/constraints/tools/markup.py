"""The fixed texts of a format, and the few kinds of node that string them together.

A *pattern* is a text with slots, such as `<function={name}>{arguments}</function>`. A *tag* is a piece of it
that a vocabulary may have as one token, such as `</function>` or `[ARGS]`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import takewhile

from nobody_sampler.caches import intern
from nobody_sampler.masking.automata import Lexeme, Marker, OneOf, TokenLexeme, prefix_free_layers, spell
from nobody_sampler.masking.languages import CharSet, chars, literal, repeat
from nobody_sampler.masking.parsing import Alternatives, Edge, Ending, Node, Outlook, fork

TAG = re.compile(r'<[^<>"={}\n]{1,80}>|\[/?[A-Z][A-Z_ ]{2,40}\]')
SLOT = re.compile(r"(\{(?:name|arguments|id|index|key|value|text)\})")
BLANKS = " \t\r\n"
GAP = repeat(chars(CharSet.of(BLANKS)), 0, 8)
_PIECE = re.compile(f"{TAG.pattern}|.", re.DOTALL)
_MAY_HOLD_SPECIAL = re.compile(r"[<\[|].|[^\x00-\x7f]", re.DOTALL)


def first_tag(text: str) -> str:
    """The tag that a text starts with, or else all of it; without whitespace around."""
    found = TAG.match(text.lstrip())
    return found[0] if found else text.strip()


def without_lead(text: str) -> str:
    """`<f=` for `<call> <f=`: the text behind its first tag, if more markup starts there. Otherwise ""."""
    rest = text.removeprefix(first_tag(text)).lstrip()
    return rest if rest.startswith("<") else ""


def common_start(first: str, second: str) -> str:
    """What two texts start with. It never ends inside a tag."""
    return "".join(_alike(_PIECE.findall(first), _PIECE.findall(second)))


def common_end(first: str, second: str) -> str:
    return "".join(_alike(_PIECE.findall(first)[::-1], _PIECE.findall(second)[::-1])[::-1])


def _alike(first: list[str], second: list[str]) -> list[str]:
    return [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def fixed(text: str) -> Lexeme:
    """Reads a text that is not empty. Any tag in it may come as a special token."""
    return intern(Marker, text.encode(), 0) if _MAY_HOLD_SPECIAL.search(text) else spell(literal(text))


def markers_in(texts: Iterable[str]) -> list[TokenLexeme]:
    return [lexeme for text in texts if text and isinstance(lexeme := fixed(text), TokenLexeme)]


def behind(text: str, node: Node) -> Node:
    return fork((fixed(text), node)) if text else node


def calling(rule: Node, then: Node) -> Node:
    """A rule that may be empty, and what follows it."""
    return Ways([(rule, then)] if rule.cost() else [(rule, then), (None, then)])


class Ways(Node):
    """Any one of some edges, which unlike those of a `Fork` may read nothing. None leads back here."""

    __slots__ = ("_best", "_edges")
    may_loop = False

    def __init__(self, edges: Sequence[Edge]) -> None:
        self._edges = edges
        self._best: tuple[float, Ending] | None = None

    def edges(self) -> Sequence[Edge]:
        return self._edges

    def _endings(self) -> list[list[Lexeme | Node]]:
        return [[then] if symbol is None else [symbol, then] for symbol, then in self._edges]

    def _cheapest(self) -> tuple[float, Ending]:
        if self._best is None:
            ways = [(sum(part.cost() for part in parts), parts) for parts in self._endings()]
            self._best = min(ways, key=lambda way: way[0])
        return self._best

    def ending(self) -> Ending:
        return self._cheapest()[1]

    def cost(self) -> float:
        return self._cheapest()[0]

    def outlook(self) -> Outlook:
        return (Alternatives(self._endings()),)


class Words(Node):
    """One of some words, such as the names of the tools. `follow` gives the node after each word's label.

    They are only ever text. The words of a `OneOf` may not start each other, so `get` and `get_all` are read
    by two of them.
    """

    __slots__ = ("_best", "_edges", "_follow", "_followers", "_labels")
    may_loop = False

    def __init__(self, labels: Mapping[bytes, int], follow: Callable[[int], Node]) -> None:
        self._labels, self._follow = labels, follow
        self._followers: dict[Hashable, Node] = {}
        self._best: tuple[float, bytes] | None = None
        self._edges = [(OneOf(tuple(layer), labels), self) for layer in prefix_free_layers(sorted(labels))]

    def edges(self) -> Sequence[Edge]:
        return self._edges

    def labelled(self, label: Hashable) -> Node:
        assert isinstance(label, int)
        return self._followers.get(label) or self._followers.setdefault(label, self._follow(label))

    def _cheapest(self) -> tuple[float, bytes]:
        if self._best is None:
            self._best = min(self.cheapest_word(words) for words, _ in self._edges)
        return self._best

    def ending(self) -> Ending:
        word = self._cheapest()[1]
        return word, self.labelled(self._labels[word])

    def cost(self) -> float:
        return self._cheapest()[0]
