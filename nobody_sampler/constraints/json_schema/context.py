"""What the rules of one document share, and reading back the value that has just been written."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from nobody_sampler.constraints.json_schema.algebra import Algebra
from nobody_sampler.constraints.json_schema.formula import Schema
from nobody_sampler.constraints.json_schema.punctuation import Punctuation, Whitespace
from nobody_sampler.constraints.json_schema.solver import Solver
from nobody_sampler.masking.grammar import Node, Recent

KeyOrder = Literal["schema", "any"]
_T = TypeVar("_T")

# Backwards, a string's own quotes are those not followed by an odd run of backslashes.
_REVERSED_TOKEN = re.compile(rb'"(?:[^"]|"(?=\\))*+"(?=[^\\])|[\[\]{}]|[\w.+-]+(?=[^\w.+-])|(")')


@dataclass(frozen=True)
class Options:
    key_order: KeyOrder
    whitespace: Whitespace
    closed: bool
    max_digits: int


class Context(Protocol):
    options: Options
    marks: Punctuation
    algebra: Algebra
    solver: Solver

    def rule(self, schema: Schema) -> Node:
        """The rule that reads a value of a schema that has one."""

    def member(self, schema: Schema) -> Node:
        """The rule that reads a colon and such a value."""

    def intern(self, kind: Callable[..., _T], *fields: Hashable) -> _T:
        """The one `kind(*fields)` in this document, for as long as there is room for it."""


def last_value(recent: Recent) -> str:
    """The text of the key or item that has just been written."""
    size = 64
    while True:
        text = recent(size)
        depth = 0
        for token in _REVERSED_TOKEN.finditer(text[::-1]):
            if token[1]:  # the start of this string lies further back
                break
            depth += (token[0] in b"]}") - (token[0] in b"[{")
            if depth == 0:
                return text[-token.end() :].decode()
        assert len(text) >= size, "a key or item always follows a bracket"
        size *= 4
