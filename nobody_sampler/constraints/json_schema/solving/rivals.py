"""Keep an array or an object from becoming one that was seen before.

Say `{"a":1,"b":true}` and `{"a":1,"b":false}` were seen, and the schema allows no other key. At the start
of the next item both are its *rivals*. The value 1 is *spent* for "a", as every way on from it ends in a
rival. So "a" holds any integer but 1, which is the same problem one level down. After `"a":2` no rival is
left, and the rest of the item is read like any other.

Nothing is worked out before a text needs it, and all of it is built on what the item before needed (`seen`).
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from nobody_sampler.work import spend

from ..values.examples import Example
from ..values.seen import NOTHING, Seen, Slot, Value
from ..values.shapes import Schema

if TYPE_CHECKING:
    from .array_layout import ArrayLayout
    from .object_layout import ObjectLayout

    AnyLayout = ArrayLayout | ObjectLayout

Progress = Any  # an `ArrayProgress` or an `ObjectProgress`, with its `rivals`
_Parts = tuple[bytes | Example, ...]


class Rivals(NamedTuple):
    """The containers that have all the members written so far, of which there are `length`."""

    seen: Seen
    length: int = 0

    def forbid_closing(self) -> bool:
        return bool(self.seen.of_length(self.length))


class Move(NamedTuple):
    """The next member: a value of `schema` that is not `barred`. It leads to `after`, rivals aside."""

    slot: Slot
    schema: Schema
    barred: Seen
    after: Progress


def against(start: Progress, seen: Seen) -> Progress:
    """The start of a container that must be none of those `seen`."""
    return start._replace(rivals=Rivals(seen)) if seen else start


def at_worst(move: Move, rivals: Rivals | None) -> Progress:
    """After a move, as if every rival with that slot had had the value. What may follow then always may."""
    seen = rivals and rivals.seen.having(move.slot)
    return move.after._replace(rivals=Rivals(seen, rivals.length + 1)) if rivals and seen else move.after


def after_value(layout: AnyLayout, move: Move, rivals: Rivals | None, value: Value) -> Progress:
    after = (
        move.after._replace(used=layout.context.plus(move.after.used, value)) if layout.unique else move.after
    )
    seen = rivals and rivals.seen.group(move.slot, value)
    return after._replace(rivals=Rivals(seen, rivals.length + 1)) if rivals and seen else after


def spent_values(layout: AnyLayout, move: Move, rivals: Rivals) -> Seen:
    """The values after which every way on ends in a rival."""
    if not layout.unique and layout.ending(at_worst(move, rivals)) is not None:
        return NOTHING

    def step(spent: Seen, seen: Seen) -> Seen:
        """A new rival can only use up its own value."""
        value = seen.last.members[move.slot]
        if value in spent or layout.ending(after_value(layout, move, Rivals(seen, rivals.length), value)):
            return spent
        return Seen(spent, value)

    name = ("spent", layout.shape, move.slot, move.after, rivals.length)
    return rivals.seen.having(move.slot).view(name, NOTHING, step)


def ending_unlike_rivals(layout: AnyLayout, start: Progress, opening: bytes | None) -> Example | None:
    """`layout.ending` with rivals: depth first, up to the first member that none of them has."""
    trail: list[tuple[_Parts, Progress, Iterator[tuple[_Parts, Progress]]]] = []
    way: tuple[_Parts, Progress] | None = (), start
    with layout.context.solver.lock:
        while way is not None or trail:
            if way is None:
                here = trail.pop()[1]
                here.rivals.seen.known[_dead_end(layout, here)] = True
            elif (here := way[1]).rivals is None or layout.can_close(here):
                if rest := layout.closer if here.rivals else layout.ending(here):
                    return _joined(
                        layout, [*(p for parts, _, _ in trail for p in parts), *way[0], rest], opening
                    )
            elif _dead_end(layout, here) not in here.rivals.seen.known:
                trail.append((*way, _ways_on(layout, here)))
            way = next(trail[-1][2], None) if trail else None
    return None


def _dead_end(layout: AnyLayout, progress: Progress) -> Hashable:
    evaluation = layout.context.solver.evaluation
    return "dead end", layout.shape, progress._replace(rivals=None), progress.rivals.length, evaluation


def _ways_on(layout: AnyLayout, progress: Progress) -> Iterator[tuple[_Parts, Progress]]:
    context, rivals = layout.context, progress.rivals
    for move in layout.moves(progress):
        spend(20)
        lead, taken = layout.lead(move.slot), move.barred | rivals.seen.column(move.slot)
        if (example := context.example(move.schema, taken)) is None:  # the rivals have had every value
            for text, value in context.values_of(move.schema, move.barred):
                yield (lead, text), after_value(layout, move, rivals, value)
        elif layout.unique:
            text, value = next(context.values_of(move.schema, taken))
            yield (lead, text), after_value(layout, move, None, value)
        else:
            yield (lead, example), move.after


def _joined(layout: AnyLayout, parts: list[bytes | Example], opening: bytes | None) -> Example:
    if opening is not None:
        assert isinstance(parts[0], bytes)
        parts[0] = opening + parts[0].removeprefix(layout.context.punctuation.comma_text)
    return Example.of(parts)
