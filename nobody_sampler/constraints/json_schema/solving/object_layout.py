"""The layout of an object shape: its keys (`object_keys`), and how to finish from any point.

Under `{"required": ["a"], "minProperties": 2}`, the ending is the key "a" and one more, each with a short
value. It takes a search where the object must also be unlike some shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

from nobody_sampler.masking.automata import quote_body
from nobody_sampler.work import spend

from ..values.examples import Example, size_of
from ..values.seen import NOTHING, Slot
from ..values.shapes import NO_VALUE, Schema
from .object_keys import ObjectKeys, ObjectProgress, Variant, bits
from .rivals import Move, ending_unlike_rivals

_Key = tuple[int, int]  # (_NAMED, the key's index), or (a class's index, which of its new keys)
_NAMED = -1
_FEW_SHAPES = 4


class ObjectLayout(ObjectKeys):
    unique, closer = False, b"}"

    def moves(self, progress: ObjectProgress) -> Iterator[Move]:
        """The next members, as if keys came in one order: the named ones as listed, and then the others."""
        waiting = progress.missing & -progress.missing
        for index in (*bits(waiting), *bits(progress.open & waiting - 1)):
            rest = progress._replace(open=progress.open >> index << index)
            yield from self._moves(
                self.names[index], self.variants(index), partial(self.after_name, rest, index)
            )
        rest = progress._replace(open=0)
        for index, keys in enumerate(() if waiting else self.classes):
            for key in self.new_keys(progress, index):
                moves = self._moves(key, keys.variants, partial(self.after_other, rest, index, key.encode()))
                if not moves:  # nor will any other key of this class do
                    break
                yield from moves
                rest = rest._replace(unused=moves[0].after.unused)

    def _moves(
        self, key: str, variants: Sequence[Variant], after: Callable[[int], ObjectProgress]
    ) -> list[Move]:
        moves = [Move(key, schema, NOTHING, after(breaks)) for schema, breaks in self.live(variants)]
        return [move for move in moves if self.is_easy(move.after) or self.ending(move.after)]

    def lead(self, slot: Slot) -> bytes:
        """What stands between a value and that of this key."""
        marks = self.context.punctuation
        return marks.comma_text + b'"' + quote_body(str(slot)) + marks.colon_text

    def ending(self, progress: ObjectProgress, opening: bytes | None = None) -> Example | None:
        """The rest of the object after a member, or all of it after `opening`; None if there is no way."""
        if progress.rivals:
            return ending_unlike_rivals(self, progress, opening)
        members = _Planner(self, progress).members()
        if members is None:
            return None
        marks = self.context.punctuation
        parts: list[bytes | Schema] = []
        for name, schema in members:
            parts += self.lead(name), schema
        if opening is not None:
            first = parts.pop(0) if parts else marks.comma_text
            assert isinstance(first, bytes)
            parts.insert(0, opening + first.removeprefix(marks.comma_text))
        return Example.of((*parts, b"}"))


class _Planner:
    """Searches for members that finish an object. A plan maps each slot to the shapes that it must break."""

    def __init__(self, layout: ObjectKeys, progress: ObjectProgress) -> None:
        self._layout, self._progress = layout, progress
        self._keys: dict[int, list[str]] = {}

    def members(self) -> list[tuple[str, Schema]] | None:
        required = {(_NAMED, index): 0 for index in bits(self._progress.missing)}
        spend(3 + 2 * len(required))
        if None in [self._best(slot, 0) for slot in required]:
            return None
        plan = self._complete(required, 0)
        if plan is None:
            return None
        return [(self._key(slot) or "", self._best(slot, plan[slot]) or NO_VALUE) for slot in sorted(plan)]

    def _key(self, slot: _Key) -> str | None:
        kind, index = slot
        if kind == _NAMED:
            return self._layout.names[index]
        if index >= len(self._keys.get(kind, ())):
            self._keys[kind] = list(islice(self._layout.new_keys(self._progress, kind), 2 * index + 1))
        return self._keys[kind][index] if index < len(self._keys[kind]) else None

    def _best(self, slot: _Key, breaking: int) -> Schema | None:
        """The schema with the shortest example among those that break some shapes."""
        layout = self._layout
        variants = layout.variants(slot[1]) if slot[0] == _NAMED else layout.classes[slot[0]].variants
        spend(len(variants))
        fitting = layout.live([variant for variant in variants if variant.breaks & breaking == breaking])
        return min((variant.schema for variant in fitting), key=size_of, default=None)

    def _new_slots(self, plan: dict[_Key, int], without: int) -> list[_Key]:
        slots = [
            (_NAMED, index) for index in bits(self._progress.open & ~without) if (_NAMED, index) not in plan
        ]
        for kind in range(len(self._layout.classes)):
            slot = (kind, sum(used[0] == kind for used in plan))
            if self._best(slot, 0) is not None and self._key(slot) is not None:
                slots.append(slot)
        return slots

    def _complete(self, plan: dict[_Key, int], declined: int) -> dict[_Key, int] | None:
        """Extend a plan until nothing is wanting, without adding the named keys `declined`."""
        layout, progress = self._layout, self._progress
        count = progress.length + len(plan)
        most = layout.shape.max_properties
        if most is not None and max(count, layout.shape.min_properties) > most:
            return None
        present, unbroken = progress.present, progress.unbroken
        if unbroken:
            spend(5 + len(plan))
            for (kind, index), breaking in plan.items():
                present |= (kind == _NAMED) << index
                unbroken &= ~breaking
            matched = [1 << index for index in bits(unbroken) if not layout.needs[index] & ~present]
            if matched:
                return self._break_one(plan, declined, matched)
        return plan if count >= layout.shape.min_properties else self._fill(plan, declined)

    def _break_one(self, plan: dict[_Key, int], declined: int, matched: list[int]) -> dict[_Key, int] | None:
        """Break the shape that there are fewest ways to break; or many at once, if one member can."""
        if len(matched) > _FEW_SHAPES:
            for slot, breaking in plan.items():
                at_once = plan | {slot: breaking | sum(matched)}
                if self._best(slot, at_once[slot]) and (found := self._complete(at_once, declined)):
                    return found
        slots = [*plan, *self._new_slots(plan, declined)]
        ways = [
            [(s, plan.get(s, 0) | bit) for s in slots if self._best(s, plan.get(s, 0) | bit)]
            for bit in matched
        ]
        for slot, breaking in min(ways, key=len):
            if (found := self._complete(plan | {slot: breaking}, declined)) is not None:
                return found
        return None

    def _fill(self, plan: dict[_Key, int], declined: int) -> dict[_Key, int] | None:
        """Add members until there are enough: first those that can make no `unlike` shape match."""
        layout = self._layout
        wanted = layout.shape.min_properties - self._progress.length
        risky = layout.needed if self._progress.unbroken else 0
        filled = dict(plan)
        slots = [slot for slot in self._new_slots(plan, declined) if self._best(slot, 0)]
        for kind, index in sorted(slots, key=lambda slot: size_of(self._best(slot, 0))):
            if kind == _NAMED and not risky >> index & 1 and len(filled) < wanted:
                filled[kind, index] = 0
            while kind != _NAMED and len(filled) < wanted and self._key((kind, index)) is not None:
                filled[kind, index] = 0
                index += 1
        if len(filled) >= wanted:
            return filled
        for kind, index in slots:
            if kind == _NAMED and risky >> index & 1:
                if (found := self._complete(plan | {(kind, index): 0}, declined)) is not None:
                    return found
                declined |= 1 << index
        return None
