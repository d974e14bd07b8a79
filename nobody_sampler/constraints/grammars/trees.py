"""The parse tree of a text, in the shape that lark gives it.

A front end that is asked for a tree marks each alternative with a `Branch` and each terminal with a `Leaf`.
For `flag: "-" NAME`, the spans of `-v` then give `Tree("flag", [Token("NAME", "v")])`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

from lark import Token, Tree

from ..rules.expressions import Marked, bottom_up
from ..rules.tracing import Span


class Branch(NamedTuple):
    """One alternative of a rule. The others are lark's marks `_`, `?` and `!`."""

    name: str
    is_inlined: bool = False
    collapses: bool = False
    keeps_all: bool = False


class Leaf(NamedTuple):
    """A terminal, with what gives its name. One that `is_dropped` is kept only by a rule with `!`."""

    name: Callable[[], str]
    is_dropped: bool = False


class Missing(NamedTuple):
    """A `[...]` that is not there, and stands as so many Nones."""

    size: int


def tree_of(spans: list[Span], text: str) -> Tree[Token]:
    line_starts = [0, *(offset + 1 for offset, char in enumerate(text) if char == "\n")]

    def line_and_column(offset: int) -> tuple[int, int]:
        line = bisect_right(line_starts, offset)
        return line, offset - line_starts[line - 1] + 1

    def values(span: Span, inner: list[list[Any]]) -> list[Any]:
        """What a span adds to the children of its rule. A terminal waits for that rule to keep or drop it."""
        label = span.part.label if isinstance(span.part, Marked) else None
        if isinstance(label, Leaf):
            return [(label, span)] if span.start < span.end else []
        if isinstance(label, Missing):
            return [None] * label.size
        children = [child for each in inner for child in each]
        if not isinstance(label, Branch):
            return children
        children = [
            token(*child) if isinstance(child, tuple) else child
            for child in children
            if label.keeps_all or not (isinstance(child, tuple) and child[0].is_dropped)
        ]
        is_lifted = label.is_inlined or (label.collapses and len(children) == 1)
        if span is root:
            is_lifted = is_lifted and len(children) == 1 and isinstance(children[0], Tree)
        return children if is_lifted else [Tree(label.name, children)]

    def token(leaf: Leaf, span: Span) -> Token:
        start, end = line_and_column(span.start), line_and_column(span.end)
        return Token(leaf.name(), text[span.start : span.end], span.start, *start, *end, span.end)

    (root,) = spans
    while isinstance(root.part, Marked) and not isinstance(root.part.label, Branch | Leaf):
        (root,) = root.inner
    (tree,) = bottom_up(root, lambda span: span.inner, values)
    return tree if isinstance(tree, Tree) else Tree("start", [token(*tree)])
