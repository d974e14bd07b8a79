"""A short text of a schema, kept in parts so that a huge one costs nothing until it is written."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from nobody_sampler.constraints.json_schema.formula import Schema
from nobody_sampler.masking.grammar import Node
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.work import spend

_LONGEST_KEPT = 1024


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
    def of(parts: Sequence[bytes | Schema | Example], times: int = 1) -> Example:
        size = 0
        for part in parts:
            size += len(part) if isinstance(part, bytes) else _example_of(part).size
        return Example(parts, size, times)

    def _once(self) -> list[bytes | Terminal | Example]:
        return [_example_of(part) if isinstance(part, Schema) else part for part in self._parts]

    def ending(self) -> tuple[bytes]:
        if self._text is None:  # not in `text`, which may be asked before the parts are final
            text = self._spelled(lambda part: b"".join(part.ending()))
            self._text = text if len(text) <= _LONGEST_KEPT else None
            return (text,)
        return (self._text,)

    def cost(self) -> float:
        if self._cost is None:
            self._cost = self._times * sum(len(p) if isinstance(p, bytes) else p.cost() for p in self._once())
        return self._cost

    def text(self) -> bytes:
        return self._spelled(Example.text)

    def _spelled(self, text_of: Callable[[Example], bytes]) -> bytes:
        spend(1 + self.size // 64)
        texts = (
            p if isinstance(p, bytes) else text_of(p) if isinstance(p, Example) else p.shortest()
            for p in self._once()
        )
        return b"".join(texts) * self._times

    def value(self) -> Any:
        return json.loads(self.text())


Part = bytes | Terminal | Schema | Example


def _example_of(part: Schema | Example) -> Example:
    example = part if isinstance(part, Example) else part.example
    assert example is not None
    return example
