"""The nodes that read an object: a key, its value, and what may follow."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property

from nobody_sampler.constraints.json_schema.context import last_value
from nobody_sampler.constraints.json_schema.objects import ObjectLayout, Progress, Variant, bits, spellings
from nobody_sampler.masking.grammar import END, Capture, Edge, Ending, Fork, Node, Recent, Step
from nobody_sampler.masking.terminals import Terminal, Unsure
from nobody_sampler.masking.words import OneOf
from nobody_sampler.masking.work import spend

_ANY_KEY: Node = Step(Unsure(bytes(range(256))), END)


class ObjectRule:
    """An object shape that has a value, ready to be read."""

    def __init__(self, layout: ObjectLayout) -> None:
        self.layout = layout
        self.context = layout.context
        self.marks = layout.context.marks

    def opening(self) -> list[Edge]:
        start = self.point(self.layout.start)
        edges: list[Edge] = [(self.marks.empty_object, END)] if self.layout.can_close(start.progress) else []
        return [*edges, (self.marks.first_key, start.key)] if start.has_next_key() else edges

    def point(self, progress: Progress) -> _Between:
        return self.context.intern(_Between, self, progress)

    @cached_property
    def variants(self) -> list[list[Variant]]:
        return [self.layout.live(variants) for variants in self.layout.variants]

    @cached_property
    def writable(self) -> int:
        """The named keys that have a value."""
        return sum(1 << index for index, variants in enumerate(self.variants) if variants)

    @cached_property
    def labels(self) -> dict[bytes, int]:
        """Each spelling of a named key, in sorted order, with the key's index."""
        return dict(
            sorted((word, index) for index, name in enumerate(self.layout.names) for word in spellings(name))
        )

    def can_finish(self, progress: Progress) -> bool:
        return self.layout.is_easy(progress) or self.point(progress).rest is not None

    def member(self, ways: list[tuple[Variant, Node]]) -> Node:
        """After a key: the colon, a value of one of the variants, and what follows that."""
        calls = [(self.context.rule(variant.schema), then) for variant, then in ways]
        return Step(self.marks.colon, Step(*calls[0]) if len(calls) == 1 else Fork(calls))


class _Between(Node):
    """After a member's value."""

    def __init__(self, rule: ObjectRule, progress: Progress) -> None:
        self.rule, self.progress = rule, progress
        self.key = _Key(self)

    def edges(self) -> Sequence[Edge]:
        rule = self.rule
        edges: list[Edge] = [(rule.marks.next_key, self.key)] if self.has_next_key() else []
        return [*edges, (rule.marks.close_object, END)] if rule.layout.can_close(self.progress) else edges

    def has_next_key(self) -> bool:
        layout, progress = self.rule.layout, self.progress
        if layout.is_easy(progress) and layout.next_names(progress) & self.rule.writable:
            return True
        return bool(self.key.edges())

    @cached_property
    def rest(self) -> Node | None:
        return self.rule.layout.ending(self.progress)

    def ending(self) -> Ending:
        assert self.rest is not None
        return (self.rest,)

    def cost(self) -> float:
        layout, progress = self.rule.layout, self.progress
        if layout.is_easy(progress):  # then only the missing keys matter, and many points share those
            return self.rule.point(Progress(progress.missing, *progress[1:5], None)).exact_cost()
        return self.exact_cost()

    def exact_cost(self) -> float:
        assert self.rest is not None
        return self.rest.cost()


class _Key(Node):
    """After a key's opening quote."""

    def __init__(self, point: _Between) -> None:
        self._rule, self._progress = point.rule, point.progress
        self._edges: list[Edge] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            self._edges = self._named_edges() + self._other_edges()
        return self._edges

    def _named_edges(self) -> list[Edge]:
        rule, progress = self._rule, self._progress
        names = rule.layout.next_names(progress) & rule.writable
        if not rule.layout.is_easy(progress):
            names = sum(1 << index for index in bits(names) if self._ways(index))
        spend(len(rule.labels) // 8)
        words = [word for word, index in rule.labels.items() if names >> index & 1] if names else []
        return [(OneOf(words, rule.labels), self)] if words else []

    def _other_edges(self) -> list[Edge]:
        layout, progress = self._rule.layout, self._progress
        if progress.missing & layout.ordered:
            return []
        edges: list[Edge] = []
        for index, unused in enumerate(layout.unused(progress)):
            other = _OtherKey(self._rule, progress, index)
            if (terminal := unused.terminal()) is not None and other.is_possible():
                edges.append((terminal, other))
        return edges

    def _ways(self, index: int) -> list[tuple[Variant, Node]]:
        rule = self._rule
        afters = ((v, rule.layout.after_name(self._progress, index, v.breaks)) for v in rule.variants[index])
        return [(variant, rule.point(after)) for variant, after in afters if rule.can_finish(after)]

    def labelled(self, label: Hashable) -> Node:
        assert isinstance(label, int)
        return self._rule.member(self._ways(label))

    def ending(self) -> Ending:
        return self._best()[1]

    def cost(self) -> float:
        return self._best()[0]

    def _best(self) -> tuple[float, Ending]:
        """The cheapest member to write now that the quote is open. A required one needs no comparing."""
        rule, missing = self._rule, self._progress.missing
        if missing and rule.layout.is_easy(self._progress):
            index = next(bits(missing))
            ways = [(min(spellings(rule.layout.names[index]), key=len), self.labelled(index))]
            return len(ways[0][0]) + ways[0][1].cost(), ways[0]
        options: list[tuple[float, Ending]] = []
        for terminal, node in self.edges():
            assert isinstance(terminal, Terminal)
            if isinstance(terminal, OneOf):
                cost, word = terminal.cheapest(node)
                options.append((cost, (word, node.labelled(terminal.labels[word]))))
            else:
                options.append((terminal.cost() + node.cost(), (terminal, node)))
        return min(options, key=lambda option: option[0])


class _OtherKey(Capture):
    """After a key that the schema does not name, which must not come again.

    Any key of a class leaves the same options but for the key itself, so a stand-in serves the masks.
    """

    def __init__(self, rule: ObjectRule, progress: Progress, class_index: int) -> None:
        self._rule, self._progress, self._class_index = rule, progress, class_index

    def _ways(self, key: bytes | None) -> list[tuple[Variant, _Between]]:
        rule, layout = self._rule, self._rule.layout
        variants = layout.live(layout.classes[self._class_index].variants)
        afters = ((v, layout.after_other(self._progress, self._class_index, key, v.breaks)) for v in variants)
        return [(variant, rule.point(after)) for variant, after in afters if rule.can_finish(after)]

    @cached_property
    def _stand_in_ways(self) -> list[tuple[Variant, _Between]]:
        layout = self._rule.layout
        if layout.is_easy(self._progress) and layout.unused(self._progress)[self._class_index].is_endless():
            return self._ways(None)
        return self._ways(layout.new_keys(self._progress, self._class_index, 1)[0].encode())

    def is_possible(self) -> bool:
        return bool(self._stand_in_ways)

    def resolve(self, recent: Recent) -> Node:
        return self._rule.member([*self._ways(last_value(recent).encode())])

    def edges(self) -> Sequence[Edge]:
        rule, ways = self._rule, []
        for variant, point in self._stand_in_ways:
            edges: list[Edge] = [(rule.marks.next_key, _ANY_KEY)] if point.has_next_key() else []
            edges += [(rule.marks.close_object, END)] if rule.layout.can_close(point.progress) else []
            ways.append((variant, rule.context.intern(Fork, tuple(edges))))
        return rule.member(ways).edges()  # type: ignore[arg-type]

    def cost(self) -> float:
        if not self._rule.layout.is_easy(self._progress):
            return math.inf  # the keys still to be made up depend on this one
        return self._rule.member([*self._stand_in_ways]).cost()
