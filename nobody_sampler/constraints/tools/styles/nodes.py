"""The nodes that read objects and arrays in any notation.

They follow the layouts of `json_schema.solving`, as JSON's nodes do. An ending is the layout's own example,
written again: `,"n":0}` becomes `,n=0`.
"""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from nobody_sampler.masking.languages import complement, contains, intersect, literal, union
from nobody_sampler.masking.parsing import END, Edge, Ending, Maybe, Node, Outlook, Recall, Recent
from nobody_sampler.work import spend

from ...json_schema.nodes.outlook import items_ahead, value_ahead
from ...json_schema.nodes.unique_nodes import UNKNOWN, unsure
from ...json_schema.solving.array_layout import ArrayLayout, ArrayProgress
from ...json_schema.solving.object_keys import ObjectProgress, Variant, bits
from ...json_schema.solving.object_layout import ObjectLayout
from ...json_schema.solving.rivals import Layout, Move, Progress, Rivals, after_value, at_worst, spent_values
from ...json_schema.values.seen import NOTHING, Container, Value, read_value
from ..markup import Ways, Words
from .notation import GAP, Pairs, ValueRules, Written, ending_of, value_of

_MOST_OPTIONAL = 64
COMMA, OPEN_ARRAY, CLOSE_ARRAY = f",{GAP}", f"[{GAP}", f"{GAP}]"


class Items(ValueRules, Hashable, Protocol):
    """How an array is written."""

    def written(self, value: Any) -> Written: ...

    def edges_over(self, markup: str, then: Node) -> list[Edge]: ...


class Unfolding(Node):
    """A node whose edges wait until a text reaches it, and whose ending is written out."""

    may_loop = False

    @abstractmethod
    def _unfold(self) -> list[Edge]: ...

    @abstractmethod
    def _rest(self) -> Written: ...

    @cached_property
    def _edges(self) -> list[Edge]:
        return self._unfold()

    @cached_property
    def _ending(self) -> tuple[Ending, float]:
        parts = ending_of(self._rest())
        spend(2 * len(parts))
        return parts, sum(len(part) if isinstance(part, bytes) else part.cost() for part in parts)

    def edges(self) -> Sequence[Edge]:
        return self._edges

    def ending(self) -> Ending:
        return self._ending[0]

    def cost(self) -> float:
        return self._ending[1]


def object_start(pairs: Pairs, layout: ObjectLayout, start: ObjectProgress) -> Node:
    return layout.context.intern(_InObject, pairs, layout, start, True)


class _InObject(Unfolding):
    """At the start of an object, or after a member."""

    def __init__(self, pairs: Pairs, layout: ObjectLayout, progress: ObjectProgress, is_start: bool) -> None:
        self.pairs, self.layout, self.progress, self._is_start = pairs, layout, progress, is_start

    def _unfold(self) -> list[Edge]:
        pairs, notation, edges = self.pairs, self.pairs.notation, []
        if keys := [*self._named_keys(), *self._other_keys()]:
            lead = pairs.open if self._is_start else pairs.separator
            edges += notation.edges_over(lead + pairs.key_open, Ways(keys))
        if self.layout.can_close(self.progress):
            for markup in dict.fromkeys([pairs.open, pairs.open + pairs.empty] if self._is_start else [""]):
                edges += notation.edges_over(markup + pairs.close, END)
        return edges

    def _named_keys(self) -> Sequence[Edge]:
        layout = self.layout
        labels: dict[bytes, int] = {}
        spend(len(layout.names))
        for index in bits(layout.next_names(self.progress)):
            if (
                layout.live(layout.variants[index])
                if layout.is_easy(self.progress)
                else self._named_ways(index)
            ):
                labels |= dict.fromkeys(self.pairs.words(layout.names[index]), index)
        empty = [(None, self._after_named_key(labels.pop(b"")))] if b"" in labels else []
        return [*([(None, Words(labels, self._after_named_key))] if labels else []), *empty]

    def _after_named_key(self, index: int) -> Node:
        return self.pairs.notation.behind(self.pairs.key_close, Ways(self._named_ways(index)))

    def _named_ways(self, index: int) -> list[Edge]:
        layout = self.layout
        return self._ways(
            layout.names[index], layout.variants[index], partial(layout.after_name, self.progress, index)
        )

    def other_ways(self, kind: int, key: str) -> list[Edge]:
        after = partial(self.layout.after_other, self.progress, kind, key.encode())
        return self._ways(key, self.layout.classes[kind].variants, after)

    def _ways(self, key: str, variants: list[Variant], after: Callable[[int], ObjectProgress]) -> list[Edge]:
        layout = self.layout
        moves = [Move(key, each.schema, NOTHING, after(each.breaks)) for each in layout.live(variants)]
        return [
            way
            for move in moves
            if layout.is_easy(move.after) or layout.ending(move.after) is not None
            for way in _call(self.pairs, layout, move, self.progress, self._at)
        ]

    def _at(self, progress: ObjectProgress) -> Node:
        return self.layout.context.intern(_InObject, self.pairs, self.layout, progress, False)

    def _other_keys(self) -> list[Edge]:
        layout, progress, edges = self.layout, self.progress, []
        of_rivals = {
            key for rival in (progress.rivals.seen if progress.rivals else ()) for key in _keys_of(rival)
        }
        for kind, each in enumerate(() if progress.missing & layout.ordered else layout.classes):
            used = [word.decode() for word in layout.unused(progress)[kind].words()]
            own = [key for key in of_rivals if key not in used and contains(each.language, key)]
            used += [key for key in own if not self.other_ways(kind, key)]
            # Any other key of a class leaves the same options, so one stands for them all.
            key = next((key for key in layout.new_keys(progress, kind) if key not in used), None)
            if key is not None and (ways := self.other_ways(kind, key)):
                keys = intersect([each.language, complement(union(map(literal, used)))])
                edges += self.pairs.other_keys(keys, _AfterOtherKey(self, kind, Ways(ways)))
        return edges

    def _rest(self) -> Written:
        layout, progress = self.layout, self.progress
        if layout.is_easy(progress):  # then only the missing keys matter, and many places share those
            progress = progress._replace(open=progress.missing, unused=None)
        return layout.context.intern(_rest_of_object, self.pairs, layout, progress, self._is_start)

    def outlook(self) -> Outlook:
        progress = self.progress
        optional = list(bits(progress.open & ~progress.missing))[:_MOST_OPTIONAL]
        required = [part for index in bits(progress.missing) for part in self._member_ahead(index)]
        return Maybe([part for index in optional for part in self._member_ahead(index)]), *required

    def _member_ahead(self, index: int) -> Outlook:
        layout, pairs = self.layout, self.pairs
        for variant in layout.live(layout.variants[index])[:1]:
            markup = ending_of([pairs.separator + pairs.key_open, pairs.key_close, *pairs.written_value("")])
            return *markup, layout.names[index].encode(), *value_ahead(layout.context, variant.schema)
        return ()


def _keys_of(rival: Value) -> list[str]:
    return [str(key) for key in rival.members] if isinstance(rival, Container) else []


def _rest_of_object(pairs: Pairs, layout: ObjectLayout, progress: ObjectProgress, is_start: bool) -> Written:
    example = layout.ending(progress, b"{")
    assert example is not None
    return pairs.written(value_of(example), is_start)


class _AfterOtherKey(Recall):
    """After a key that the schema does not name, and that must not come again. `like` is after some other."""

    def __init__(self, before: _InObject, kind: int, like: Node) -> None:
        self._before, self._kind, self._like = before, kind, like

    def resolve(self, recent: Recent) -> Node:
        before = self._before
        return before.layout.context.intern(_after_key, before, self._kind, before.pairs.last_key(recent))

    def stand_in(self) -> Node:
        return UNKNOWN

    def ending(self) -> Ending:
        return (self._like,)

    def cost(self) -> float:
        return self._like.cost() if self._before.layout.is_easy(self._before.progress) else math.inf


def _after_key(before: _InObject, kind: int, key: str) -> Node:
    return Ways(before.other_ways(kind, key))


def array_start(items: Items, layout: ArrayLayout, start: ArrayProgress) -> Node:
    return _InArray(items, layout, start, True)


class _InArray(Unfolding):
    """At the start of an array, or after an item."""

    def __init__(self, items: Items, layout: ArrayLayout, progress: ArrayProgress, is_start: bool) -> None:
        self._items, self._layout, self._progress, self._is_start = items, layout, progress, is_start

    def _unfold(self) -> list[Edge]:
        items, layout, progress, edges = self._items, self._layout, self._progress, []
        ways = [
            way for move in layout.moves(progress) for way in _call(items, layout, move, progress, self._at)
        ]
        if ways:
            edges += items.edges_over(OPEN_ARRAY if self._is_start else COMMA, Ways(ways))
        if layout.can_close(progress):
            edges += items.edges_over("[" * self._is_start + CLOSE_ARRAY, END)
        return edges

    def _at(self, progress: ArrayProgress) -> Node:
        return self._layout.context.intern(_InArray, self._items, self._layout, progress, False)

    def _rest(self) -> Written:
        example = self._layout.ending(self._progress, b"[")
        assert example is not None
        return written_items(self._items, value_of(example), self._is_start)

    def outlook(self) -> Outlook:
        return items_ahead(self._layout, max(self._progress.length, int(not self._is_start)))


def written_items(items: Items, values: list[Any], is_start: bool = True) -> Written:
    parts: Written = ["["] * is_start
    for index, value in enumerate(values):
        parts += "," * (index > 0 or not is_start), *items.written(value)
    return [*parts, "]"]


def _call(
    values: ValueRules, layout: Layout, move: Move, here: Progress, at: Callable[[Progress], Node]
) -> list[Edge]:
    """The edge that reads a move's value, if `uniqueItems` has left one. `at` gives the node after it."""
    barred, rivals = move.barred, here.rivals
    if rivals is not None:
        barred |= spent_values(layout, move, rivals)
    if barred and layout.context.example(move.schema, barred) is None:
        return []
    after = _AfterValue(values, layout, move, rivals, at) if rivals or layout.unique else at(move.after)
    return [(values.rule(move.schema, barred), after)]


@dataclass(eq=False)
class _AfterValue(Recall):
    """After a unique item, or a member within one."""

    values: ValueRules
    layout: Layout
    move: Move
    rivals: Rivals | None
    at: Callable[[Progress], Node]

    def resolve(self, recent: Recent) -> Node:
        value = read_value(json.dumps(self.values.last_value(recent)))
        return self.at(after_value(self.layout, self.move, self.rivals, value))

    def stand_in(self) -> Node:
        return unsure(b",]} \t\r\n")

    def ending(self) -> Ending:
        return (self.layout.closer,)

    def cost(self) -> float:
        return 1 if self.layout.can_close(at_worst(self.move, self.rivals)) else math.inf
