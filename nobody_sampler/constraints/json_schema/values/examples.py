"""A short text of a schema, kept in parts so that a huge one costs nothing until it is written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.masking.parsing import UNKNOWN_COST, Node
from nobody_sampler.work import spend

_LONGEST_KEPT = 1024


class HasExample(Protocol):
    """A schema."""

    example: Example | None


class Example(Node):
    """Its parts, `times` over. A schema among them stands for its own example.

    Attributes:
        size: roughly its length, by which examples are compared. It is above that of each schema in it.
    """

    __slots__ = ("_cost", "_parts", "_text", "_times", "size")

    def __init__(self, parts: Sequence[Part], size: int, times: int = 1) -> None:
        self._parts, self._times = parts, times
        self._cost: float | None = None
        self._text: bytes | None = None
        self.size = size * times

    @staticmethod
    def of(parts: Sequence[bytes | HasExample | Example], times: int = 1) -> Example:
        size = 0
        for part in parts:
            size += len(part) if isinstance(part, bytes) else _example_of(part).size
        return Example(parts, size, times)

    def _once(self) -> list[bytes | Lexeme | Example]:
        return [part if isinstance(part, (bytes, Lexeme)) else _example_of(part) for part in self._parts]

    def _inside_out(self, is_done: Callable[[Example], bool]) -> Iterator[Example]:
        """It and the examples in it, each after its parts. They may nest deeper than Python's stack."""
        pending = [self]
        while pending:
            waiting = [p for p in pending[-1]._once() if isinstance(p, Example) and not is_done(p)]
            if waiting:
                pending += waiting
            elif not is_done(example := pending.pop()):
                yield example

    def ending(self) -> tuple[bytes]:
        return (self._text or self.text(final=True),)

    def cost(self) -> float:
        if self._cost is None:
            for each in self._inside_out(lambda part: part._cost is not None):
                once = sum(len(part) if isinstance(part, bytes) else part.cost() for part in each._once())
                each._cost = once * each._times if each.size < UNKNOWN_COST else math.inf
        assert self._cost is not None
        return self._cost

    def text(self, final: bool = False) -> bytes:
        """Short texts are kept if they are `final`: until then the solver may still replace a part."""
        texts: dict[Example, bytes] = {}

        def text_of(part: bytes | Lexeme | Example) -> bytes:
            if isinstance(part, Example):
                return part._text or texts[part]
            return part if isinstance(part, bytes) else part.shortest()

        for each in self._inside_out(lambda part: part._text is not None or part in texts):
            spend(3 + each.size // 64)
            text = texts[each] = b"".join(map(text_of, each._once())) * each._times
            if final and len(text) <= _LONGEST_KEPT:
                each._text = text
        return text_of(self)


Part = bytes | Lexeme | HasExample | Example


def size_of(schema: HasExample | None) -> int:
    """The size of a schema's example, as a sort key."""
    return 0 if schema is None or schema.example is None else schema.example.size


def _example_of(part: HasExample | Example) -> Example:
    example = part if isinstance(part, Example) else part.example
    assert example is not None
    return example
