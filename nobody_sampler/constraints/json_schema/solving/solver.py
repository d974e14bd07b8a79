"""Which schemas have a value at all, and a short one for each: a least fixpoint.

Every schema starts with no example. One is evaluated again whenever a schema that it looked at gets a
shorter example, until nothing changes. A schema still without one is empty, however it recurses.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import count

from nobody_sampler.work import spend

from ..values.examples import Example
from ..values.shapes import ANY_VALUE, NO_VALUE, Schema

_DEEPEST = 12  # past this depth schemas wait in the queue, to spare Python's stack

ANY_VALUE.example = Example.of([b"0"])
ANY_VALUE.solved = NO_VALUE.solved = True


class Solver:
    """`evaluate` gives a schema's best example, asking `example` for those of its parts.

    Attributes:
        lock: guards all work on the schemas of one document, which `uniqueItems` can ask for at any token.
        evaluation: 0 while answers are final. Else it names the call of `evaluate` for which they hold.
    """

    def __init__(self, evaluate: Callable[[Schema], Example | None]) -> None:
        self.lock = threading.RLock()
        self.evaluation = 0
        self._evaluate, self._evaluations = evaluate, count(1)
        self._watchers: dict[Schema, dict[Schema, None]] = {}
        self._queue: dict[Schema, None] = {}
        self._stack: list[Schema] = []

    def example(self, schema: Schema) -> Example | None:
        """The final answer; or, asked by `evaluate`, the best so far."""
        if schema.solved:
            return schema.example
        with self.lock:
            if not self._stack:
                self._solve(schema)
                return schema.example
            if schema not in self._watchers:
                self._watchers[schema] = {}
                if len(self._stack) < _DEEPEST:
                    self._improve(schema)
                else:
                    self._queue[schema] = None
            self._watchers[schema][self._stack[-1]] = None
            return schema.example

    def _solve(self, root: Schema) -> None:
        self._watchers, self._queue = {root: {}}, {root: None}
        try:
            while self._queue:
                self._improve(self._queue.popitem()[0])
            for schema in self._watchers:
                schema.solved = True
        finally:
            self._watchers, self._queue, self._stack = {}, {}, []
            self.evaluation = 0

    def _improve(self, schema: Schema) -> None:
        spend(10)
        self._stack.append(schema)
        outer, self.evaluation = self.evaluation, next(self._evaluations)
        found, known = self._evaluate(schema), schema.example
        self.evaluation = outer
        self._stack.pop()
        if found is not None and (known is None or found.size <= known.size):
            schema.example = found
            if known is None or found.size < known.size:
                self._queue.update(self._watchers[schema])
