"""The layout of an array shape: what the next item may be, and how to finish from any point.

Under `uniqueItems` each item written is barred from the later ones. So an `enum` runs out by itself, and a
comma is allowed only while a value is left.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.work import spend

from ..values.examples import Example, size_of
from ..values.seen import NOTHING, Seen, Slot, Value
from ..values.shapes import ArrayShape, Schema
from .context import Context
from .rivals import Move, Rivals, after_value, ending_unlike_rivals

_FEW_ITEMS = 8


class ArrayProgress(NamedTuple):
    """How far an array has come, without what no longer matters.

    Attributes:
        length: the items so far, counted only as far as a bound cares.
        found: how many of them match each `contains`, likewise.
        used: the items so far, if they must differ.
        rivals: inside a unique item, the earlier arrays that this one could still become.
    """

    length: int
    found: tuple[int, ...]
    used: Seen = NOTHING
    rivals: Rivals | None = None


Item = Schema | Example


class ArrayLayout:
    closer = b"]"

    def __init__(self, context: Context, shape: ArrayShape) -> None:
        self.context, self.shape = context, shape
        self.unique = shape.unique is not None and (shape.max_items is None or shape.max_items > 1)
        self._horizon = max([len(shape.prefix), *(each.start for each in shape.contains)])
        self._most_counted = (
            max(self._horizon, shape.min_items) if shape.max_items is None else shape.max_items
        )
        self.start = ArrayProgress(0, (0,) * len(shape.contains))
        self._spares: list[tuple[bytes, Value]] = []

    def check_supported(self) -> None:
        shape = self.shape
        if shape.refusal is not None:
            raise shape.refusal()
        if shape.unique and self._counts_unique_items():
            raise UnsupportedError(
                '"uniqueItems" cannot be enforced together with "contains" in a tuple, or with "minContains" '
                'above 1 or "maxContains". A negated "items" counts as "contains".',
                place=shape.unique(),
                remedy='Leave out "uniqueItems" or the count, and check it after generating.',
            )

    def _counts_unique_items(self) -> bool:
        contains = self.shape.contains
        return self.unique and any(
            self._horizon or each.least > 1 or each.most is not None for each in contains
        )

    def can_close(self, progress: ArrayProgress) -> bool:
        return (
            progress.length >= self.shape.min_items
            and self._has_found_enough(progress)
            and not (progress.rivals and progress.rivals.forbid_closing())
        )

    def _has_found_enough(self, progress: ArrayProgress) -> bool:
        return all(
            found >= each.least for found, each in zip(progress.found, self.shape.contains, strict=True)
        )

    def steps(self, progress: ArrayProgress) -> list[tuple[Schema, ArrayProgress]]:
        """The next item, split by which `contains` it matches, and where each leads, dead ends included."""
        shape, algebra = self.shape, self.context.algebra
        if shape.max_items is not None and progress.length >= shape.max_items:
            return []
        kinds: list[tuple[Schema, tuple[int, ...]]] = [(shape.item(progress.length), ())]
        for found, each in zip(progress.found, shape.contains, strict=True):
            before, kinds = kinds, []
            for schema, counts in before:
                spend(5)
                if progress.length < each.start or (each.most is None and found >= each.least):
                    kinds.append((schema, (*counts, found)))
                    continue
                with self.context.solver.lock:
                    if each.most is None or found < each.most:
                        kinds.append((algebra.all_of([schema, each.schema]), (*counts, found + 1)))
                    must_not_match = each.most is not None or self.unique  # else it may go uncounted
                    other = algebra.all_of([schema, ~each.schema]) if must_not_match else schema
                    kinds.append((other, (*counts, found)))
            kinds = [kind for kind in kinds if self.context.solver.example(kind[0]) is not None]
        length, used = min(progress.length + 1, self._most_counted), progress.used
        return [
            (schema, ArrayProgress(length, counts, used))
            for schema, counts in kinds
            if self.context.example(schema, used) is not None
        ]

    def lead(self, slot: Slot) -> bytes:
        return self.context.punctuation.comma_text

    def ending(self, progress: ArrayProgress, opening: bytes | None = None) -> Example | None:
        """The rest of the array after an item, or all of it after `opening`; None if there is no way."""
        if progress.rivals:
            return ending_unlike_rivals(self, progress, opening)
        unique = self.unique and not self._counts_unique_items()
        runs = self._unique_items(progress) if unique else self._fewest_items(progress)
        if runs is None:
            return None
        comma = self.context.punctuation.comma_text
        parts: list[bytes | Item] = []
        if opening is not None:
            parts.append(opening)
            if runs:
                parts.append(runs[0][0])
                runs[0] = (runs[0][0], runs[0][1] - 1)
        return Example.of(
            [*parts, *(Example.of([comma, item], times) for item, times in runs if times), b"]"]
        )

    def _fewest_items(self, start: ArrayProgress) -> list[tuple[Item, int]] | None:
        """Breadth first over positions, until all that is wanting is length."""
        came_by: dict[ArrayProgress, tuple[Schema, ArrayProgress] | None] = {start: None}
        pending = [start]
        for progress in pending:
            spend(5)
            closes = self.can_close(progress)
            steps = [] if closes else sorted(self.steps(progress), key=lambda step: size_of(step[0]))
            fillers = [schema for schema, after in steps if after.found == progress.found]
            if closes:
                runs: list[tuple[Item, int]] = []
            elif fillers and progress.length >= self._horizon and self._has_found_enough(progress):
                if self.shape.max_items is not None and self.shape.max_items < self.shape.min_items:
                    return None
                runs = [(fillers[0], self.shape.min_items - progress.length)]
            else:
                for schema, after in steps:
                    can_wait = progress.length >= self._horizon and after.found == progress.found
                    if after not in came_by and not can_wait:
                        came_by[after] = schema, progress
                        pending.append(after)
                continue
            while step := came_by[progress]:
                runs.append((step[0], 1))
                progress = step[1]
            return runs[::-1]
        return None

    def _unique_items(self, progress: ArrayProgress) -> list[tuple[Item, int]] | None:
        """Write the items one by one. `moves` makes sure that no choice can spoil a later one."""
        runs: list[tuple[Item, int]] = []
        while not self.can_close(progress):
            if not (moves := self.moves(progress)):
                return None
            is_alike = progress.length >= self._horizon and self._has_found_enough(progress)
            if is_alike and self.shape.min_items - progress.length > _FEW_ITEMS:
                rest = self._many_items(progress)
                return None if rest is None else [*runs, (rest, 1)]
            move = max(moves, key=lambda move: (sum(move.after.found), -size_of(move.schema)))
            text, value = next(self.context.values_of(move.schema, move.barred))
            runs.append((Example.of([text]), 1))
            progress = after_value(self, move, None, value)
        return runs

    def _many_items(self, progress: ArrayProgress) -> Example | None:
        """The items still wanted, from one list of spares. The shortest come last, so endings end alike."""
        shape, context = self.shape, self.context
        if shape.max_items is not None and shape.max_items < shape.min_items:
            return None
        spend(shape.min_items // 8)
        with context.solver.lock:
            spares = self._spares or list(islice(context.values_of(shape.rest, NOTHING), shape.min_items))
            self._spares = [] if context.solver.evaluation else spares
        used, wanted = set(progress.used), shape.min_items - progress.length
        texts = [text for text, value in spares if value not in used][:wanted]
        return (
            Example.of([context.punctuation.comma_text.join(texts[::-1])]) if len(texts) == wanted else None
        )

    def moves(self, progress: ArrayProgress) -> list[Move]:
        """The steps after which the array can be finished, given that it can be from here. Rivals aside."""
        steps, barred = self.steps(progress), progress.used
        if self.shape.contains:
            steps = [(schema, after) for schema, after in steps if self._fewest_items(after) is not None]
        if self.unique and progress.length < min(len(self.shape.prefix), self.shape.min_items - 1):
            for value in self._reserved(progress):
                barred = self.context.plus(barred, value)
            steps = [step for step in steps if self.context.example(step[0], barred) is not None]
        index = progress.rivals.length if progress.rivals else 0
        return [Move(index, schema, barred, after) for schema, after in steps]

    def _reserved(self, progress: ArrayProgress) -> list[Value]:
        """The values that the later required items of a tuple cannot do without (Hall's theorem)."""
        later = self.shape.min_items - progress.length - 1
        spend(later)
        schemas = [self.shape.item(index) for index in range(progress.length + 1, self.shape.min_items)]
        pools = {
            schema: [value for _, value in islice(self.context.values_of(schema, progress.used), later + 1)]
            for schema in set(schemas)
        }
        scarce = [pools[schema] for schema in schemas if len(pools[schema]) <= later]
        values = dict.fromkeys(value for pool in scarce for value in pool)
        spend(len(values) * sum(map(len, scarce)) // 16)
        return [value for value in values if not _all_differ([set(pool) - {value} for pool in scarce])]

    def item_schemas(self) -> Iterator[Schema]:
        """Every schema that an item can be read by, leaving uniqueness aside."""
        seen, pending = set(), [self.start]
        for progress in pending:
            for schema, after in self.steps(progress):
                yield schema
                matched = tuple(min(found, 1) for found in after.found)
                if (key := (min(after.length, self._horizon), matched)) not in seen:
                    seen.add(key)
                    pending.append(after)
        for each in self.shape.contains:
            yield self.context.algebra.all_of(
                [self.shape.rest, *([~each.schema] if each.most is not None else [])]
            )


def _all_differ(pools: list[set[Value]]) -> bool:
    """Can each pool give a value of its own? By augmenting paths."""
    owners: dict[Value, int] = {}

    def place(index: int, tried: set[Value]) -> bool:
        for value in pools[index]:
            spend(1)
            if value not in tried:
                tried.add(value)
                if value not in owners or place(owners[value], tried):
                    owners[value] = index
                    return True
        return False

    return all(place(index, set()) for index in range(len(pools)))
