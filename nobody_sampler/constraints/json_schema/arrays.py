"""The layout of an array shape: what the next item may be, and how to finish from any point.

Under `uniqueItems` each item written is subtracted from the schemas of the later ones. So an `enum`
runs out by itself, and a comma is allowed only while a value is left.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from nobody_sampler.constraints.json_schema.context import Context
from nobody_sampler.constraints.json_schema.examples import Example, size_of
from nobody_sampler.constraints.json_schema.formula import Schema
from nobody_sampler.constraints.json_schema.shapes import ArrayShape, scalar
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.work import spend


class Position(NamedTuple):
    """How far an array has come, without what no longer matters.

    Attributes:
        length: the items so far, counted only as far as a bound cares.
        found: how many of them match each `contains`, likewise.
        items: the schemas of the next items; the last one is for all that follow.
    """

    length: int
    found: tuple[int, ...]
    items: tuple[Schema, ...]


Item = Schema | Example


class ArrayLayout:
    def __init__(self, context: Context, shape: ArrayShape) -> None:
        self.context, self.shape = context, shape
        self.unique = shape.unique is not None and (shape.max_items is None or shape.max_items > 1)
        self._horizon = max([len(shape.prefix), *(each.start for each in shape.contains)])
        self._most_counted = (
            max(self._horizon, shape.min_items) if shape.max_items is None else shape.max_items
        )
        self.start = Position(0, (0,) * len(shape.contains), (*shape.prefix, shape.rest))

    def check_supported(self, in_unique: bool) -> None:
        """`in_unique`: earlier values will be subtracted from this shape, which makes it a tuple."""
        shape = self.shape
        if shape.refusal is not None:
            raise shape.refusal()
        if shape.unique and (self._counts_unique_items() or (in_unique and self.unique and shape.contains)):
            raise UnsupportedError(
                '"uniqueItems" cannot be enforced together with "contains" in a tuple or within another '
                'unique item, or with "minContains" above 1 or "maxContains". A negated "items" counts as '
                '"contains".',
                place=shape.unique(),
                remedy='Leave out "uniqueItems" or the count, and check it after generating.',
            )

    def _counts_unique_items(self) -> bool:
        contains = self.shape.contains
        return self.unique and any(
            self._horizon or each.least > 1 or each.most is not None for each in contains
        )

    def can_close(self, position: Position) -> bool:
        return position.length >= self.shape.min_items and self._has_found_enough(position)

    def _has_found_enough(self, position: Position) -> bool:
        return all(
            found >= each.least for found, each in zip(position.found, self.shape.contains, strict=True)
        )

    def steps(self, position: Position) -> list[tuple[Schema, Position]]:
        """The next item, split by which `contains` it matches, and where each leads, dead ends included."""
        shape, algebra = self.shape, self.context.algebra
        if shape.max_items is not None and position.length >= shape.max_items:
            return []
        spend(len(position.items) // 16)
        kinds: list[tuple[Schema, tuple[int, ...]]] = [(position.items[0], ())]
        for found, each in zip(position.found, shape.contains, strict=True):
            before, kinds = kinds, []
            for schema, counts in before:
                spend(5)
                if position.length < each.start or (each.most is None and found >= each.least):
                    kinds.append((schema, (*counts, found)))
                    continue
                with self.context.solver.lock:
                    if each.most is None or found < each.most:
                        kinds.append((algebra.all_of([schema, each.schema]), (*counts, found + 1)))
                    must_not_match = each.most is not None or self.unique  # else it may go uncounted
                    other = algebra.all_of([schema, ~each.schema]) if must_not_match else schema
                    kinds.append((other, (*counts, found)))
            kinds = [kind for kind in kinds if self.context.solver.example(kind[0]) is not None]
        length, items = min(position.length + 1, self._most_counted), position.items[1:] or position.items
        example = self.context.solver.example
        return [
            (schema, Position(length, counts, items))
            for schema, counts in kinds
            if example(schema) is not None
        ]

    def without(self, position: Position, used: Any) -> Position:
        spend(40 * len(position.items))
        return position._replace(items=tuple(self.exclude(schema, used) for schema in position.items))

    def exclude(self, schema: Schema, used: Any) -> Schema:
        with self.context.solver.lock:
            return self.context.algebra.without(schema, used)

    def ending(self, position: Position, opening: bytes | None = None) -> Example | None:
        """The rest of the array after an item, or all of it after `opening`; None if there is no way."""
        unique = self.unique and not self._counts_unique_items()
        runs = self._unique_items(position) if unique else self._fewest_items(position)
        if runs is None:
            return None
        comma = self.context.marks.comma_text
        parts: list[bytes | Item] = []
        if opening is not None:
            parts.append(opening)
            if runs:
                parts.append(runs[0][0])
                runs[0] = (runs[0][0], runs[0][1] - 1)
        return Example.of(
            [*parts, *(Example.of([comma, item], times) for item, times in runs if times), b"]"]
        )

    def _fewest_items(self, start: Position) -> list[tuple[Item, int]] | None:
        """Breadth first over positions, until all that is wanting is length."""
        came_by: dict[Position, tuple[Schema, Position] | None] = {start: None}
        pending = [start]
        for position in pending:
            spend(5)
            closes = self.can_close(position)
            steps = [] if closes else sorted(self.steps(position), key=lambda step: size_of(step[0]))
            fillers = [schema for schema, after in steps if after.found == position.found]
            if closes:
                runs: list[tuple[Item, int]] = []
            elif fillers and position.length >= self._horizon and self._has_found_enough(position):
                if self.shape.max_items is not None and self.shape.max_items < self.shape.min_items:
                    return None
                runs = [(fillers[0], self.shape.min_items - position.length)]
            else:
                for schema, after in steps:
                    can_wait = position.length >= self._horizon and after.found == position.found
                    if after not in came_by and not can_wait:
                        came_by[after] = schema, position
                        pending.append(after)
                continue
            while step := came_by[position]:
                runs.append((step[0], 1))
                position = step[1]
            return runs[::-1]
        return None

    def _unique_items(self, position: Position) -> list[tuple[Item, int]] | None:
        """Write the items one by one. `viable_steps` makes sure that no choice can spoil a later one."""
        runs: list[tuple[Item, int]] = []
        while not self.can_close(position):
            steps = self.viable_steps(position)
            if not steps:
                return None
            schema, position = max(steps, key=lambda step: (sum(step[1].found), -size_of(step[0])))
            assert schema.example is not None
            runs.append((Example.of([schema.example.text()]), 1))
            position = self.without(position, schema.example.value())
        return runs

    def viable_steps(self, position: Position) -> list[tuple[Schema, Position]]:
        """The steps after which the array can be finished, given that it can be from `position`."""
        steps = self.steps(position)
        if self.shape.contains:
            steps = [(schema, after) for schema, after in steps if self._fewest_items(after) is not None]
        if self.unique and len(position.items) > 1 and position.length + 1 < self.shape.min_items:
            for value in self._reserved(position):
                steps = [(self.exclude(schema, value), after) for schema, after in steps]
            steps = [step for step in steps if self.context.solver.example(step[0]) is not None]
        return steps

    def _reserved(self, position: Position) -> list[Any]:
        """The values that the later required items of a tuple cannot do without (Hall's theorem)."""
        later = self.shape.min_items - position.length - 1
        spend(later)
        schemas = [position.items[min(index, len(position.items) - 1)] for index in range(1, later + 1)]
        pools = {schema: self.some_values(schema, later + 1) for schema in set(schemas)}
        scarce = [{_identity(value): value for value in pools[s]} for s in schemas if len(pools[s]) <= later]
        values = {key: value for pool in scarce for key, value in pool.items()}
        spend(len(values) * sum(map(len, scarce)) // 16)
        return [
            value for key, value in values.items() if not _all_differ([set(pool) - {key} for pool in scarce])
        ]

    def some_values(self, schema: Schema, count: int) -> list[Any]:
        """Up to `count` different values of a schema."""
        values: list[Any] = []
        while len(values) < count and (example := self.context.solver.example(schema)) is not None:
            values.append(example.value())
            schema = self.exclude(schema, values[-1]) if len(values) < count else schema
        return values

    def item_schemas(self) -> Iterator[Schema]:
        """Every schema that an item can be read by, leaving uniqueness aside."""
        seen, pending = set(), [self.start]
        for position in pending:
            for schema, after in self.steps(position):
                yield schema
                matched = tuple(min(found, 1) for found in after.found)
                if (key := (min(after.length, self._horizon), matched)) not in seen:
                    seen.add(key)
                    pending.append(after)
        for each in self.shape.contains:
            yield self.context.algebra.all_of(
                [self.shape.rest, *([~each.schema] if each.most is not None else [])]
            )


def _identity(value: Any) -> Any:
    """Equal exactly when JSON Schema says that the values are."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else scalar(value)


def _all_differ(pools: list[set[Any]]) -> bool:
    """Can each pool give a value of its own? By augmenting paths."""
    owners: dict[Any, int] = {}

    def place(index: int, tried: set[Any]) -> bool:
        for value in pools[index]:
            spend(1)
            if value not in tried:
                tried.add(value)
                if value not in owners or place(owners[value], tried):
                    owners[value] = index
                    return True
        return False

    return all(place(index, set()) for index in range(len(pools)))
