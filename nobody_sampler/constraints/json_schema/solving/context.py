"""What the layouts and the nodes of one document share."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nobody_sampler.caches import PROCESS, Cache, Interner

from ..algebra.normal_form import Algebra
from ..spelling.punctuation import Whitespace, punctuation
from ..spelling.scalars import Scalars
from ..values.examples import Example
from ..values.seen import Seen, Value, read_value
from ..values.shapes import Schema, Values
from .solver import Solver

KeyOrder = Literal["required", "schema", "any"]
_LONG_TEXT, _LONG_TEXTS_KEPT = 256, 8


@dataclass(frozen=True)
class Options:
    key_order: KeyOrder
    whitespace: Whitespace
    closed: bool
    max_digits: int


class Context:
    """`intern(kind, *fields)` gives the one such object of this document, as long as there is room for it."""

    def __init__(
        self,
        options: Options,
        best_example: Callable[[Context, Schema], Example | None],
        other_example: Callable[[Context, Schema, Seen], Example | None],
    ) -> None:
        self.options, self._other_example = options, other_example
        self.punctuation = punctuation(options.whitespace)
        self.cache = Cache(PROCESS)
        self.intern = Interner(self.cache, entry_bytes=1200).intern
        self.algebra = Algebra(self.cache)
        self.solver = Solver(partial(best_example, self))
        self._last_read: deque[tuple[str, Value]] = deque(maxlen=_LONG_TEXTS_KEPT)

    def read(self, text: str) -> Value:
        """A text's value. Where unique arrays nest, each item holds the last one, which is not read again."""
        if len(text) < _LONG_TEXT or text[0] not in "[{":
            return read_value(text)
        known = tuple(self._last_read)
        if (entry := (text, read_value(text, known))) not in known:
            self._last_read.appendleft(entry)
        return entry[1]

    def plus(self, seen: Seen, value: Value) -> Seen:
        return self.intern(Seen, seen, value)

    def scalars(self, values: Values, barred: Seen) -> Scalars:
        """The scalars among some values, without those that are `barred`."""
        if not (barred or values.literals):
            return Scalars.of(values, self.options.max_digits)
        whole = self.intern(Scalars.of, values, self.options.max_digits)
        return barred.view(values, whole, lambda scalars, seen: scalars.without(seen.last))

    def example(self, schema: Schema, barred: Seen) -> Example | None:
        """A short value of a schema that is none of those `barred`."""
        if (example := self.solver.example(schema)) is None or not barred:
            return example
        with self.solver.lock:
            if (name := (schema, self.solver.evaluation)) not in barred.known:
                barred.known[name] = self._other_example(self, schema, barred)
        other: Example | None = barred.known[name]
        return other

    def values_of(self, schema: Schema, barred: Seen) -> Iterator[tuple[bytes, Value]]:
        """Each value of a schema that is not `barred`, with its text. Short ones tend to come first."""
        while (example := self.example(schema, barred)) is not None:
            text = example.text(final=not self.solver.evaluation)
            value = self.intern(read_value, text.decode())
            yield text, value
            barred = self.plus(barred, value)
