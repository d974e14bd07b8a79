"""The nodes that read an object: a key, its value, and what may follow."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Sequence

from nobody_sampler.constraints.json_schema.context import last_value
from nobody_sampler.constraints.json_schema.objects import ObjectLayout, Progress, Variant, bits, spellings
from nobody_sampler.masking.grammar import END, Capture, Edge, Ending, Fork, Node, Recent, fork
from nobody_sampler.masking.terminals import Terminal, Unsure
from nobody_sampler.masking.words import OneOf
from nobody_sampler.masking.work import spend

_ANY_KEY = fork((Unsure(bytes(range(256))), END))


class ObjectRule:
    """An object shape that has a value, ready to be read.

    Attributes:
        writable: the named keys that have a value.
        labels: each spelling of a named key, in sorted order, with the key's index.
    """

    def __init__(self, layout: ObjectLayout) -> None:
        self.layout = layout
        self.context = layout.context
        self.marks = layout.context.marks
        self.variants = [layout.live(variants) for variants in layout.variants]
        self.writable = sum(1 << index for index, variants in enumerate(self.variants) if variants)
        words = [(word, index) for index, name in enumerate(layout.names) for word in spellings(name)]
        self.labels = dict(sorted(words))

    def opening(self) -> list[Edge]:
        start = self.point(self.layout.start)
        edges: list[Edge] = [(self.marks.empty_object, END)] if self.layout.can_close(start.progress) else []
        return [*edges, (self.marks.first_key, start.key)] if start.has_next_key() else edges

    def point(self, progress: Progress) -> _Between:
        return self.context.intern(_Between, self, progress)

    def can_finish(self, progress: Progress) -> bool:
        return self.layout.is_easy(progress) or self.point(progress).rest() is not None


class _Between(Node):
    """After a member's value."""

    __slots__ = ("_edges", "_rest", "key", "progress", "rule")
    may_loop = False

    def __init__(self, rule: ObjectRule, progress: Progress) -> None:
        self.rule, self.progress = rule, progress
        self.key = _Key(rule, progress)
        self._edges: Sequence[Edge] | None = None
        self._rest: tuple[Node | None] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            marks = self.rule.marks
            edges: tuple[Edge, ...] = ((marks.next_key, self.key),) if self.has_next_key() else ()
            closes = self.rule.layout.can_close(self.progress)
            self._edges = (*edges, marks.object_end) if closes else edges
        return self._edges

    def has_next_key(self) -> bool:
        layout, progress = self.rule.layout, self.progress
        if layout.is_easy(progress) and layout.next_names(progress) & self.rule.writable:
            return True
        return bool(self.key.edges())

    def rest(self) -> Node | None:
        """The way to the end of the object, if there is one."""
        if self._rest is None:
            self._rest = (self.rule.layout.ending(self.progress),)
        return self._rest[0]

    def ending(self) -> Ending:
        rest = self.rest()
        assert rest is not None
        return (rest,)

    def cost(self) -> float:
        if self.rule.layout.is_easy(self.progress):
            return self.rule.layout.cost_of_keys(self.progress.missing)
        rest = self.rest()
        assert rest is not None
        return rest.cost()


class _Key(Node):
    """After a key's opening quote."""

    __slots__ = ("_edges", "_members", "_progress", "_rule")
    may_loop = False

    def __init__(self, rule: ObjectRule, progress: Progress) -> None:
        self._rule, self._progress = rule, progress
        self._edges: Sequence[Edge] | None = None
        self._members: dict[Hashable, Node] = {}

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            layout, progress = self._rule.layout, self._progress
            others = layout.classes and not progress.missing & layout.ordered
            self._edges = (*self._named_edges(), *self._other_edges()) if others else self._named_edges()
        return self._edges

    def _named_edges(self) -> Sequence[Edge]:
        rule, progress = self._rule, self._progress
        names = rule.layout.next_names(progress) & rule.writable
        if not rule.layout.is_easy(progress):
            names = sum(1 << index for index in bits(names) if self._calls(index))
        if not names:
            return ()
        spend(len(rule.labels) // 8)
        words = tuple([word for word, index in rule.labels.items() if names >> index & 1])
        return ((OneOf(words, rule.labels), self),)

    def _other_edges(self) -> list[Edge]:
        edges: list[Edge] = []
        for index, unused in enumerate(self._rule.layout.unused(self._progress)):
            if (terminal := unused.terminal()) is not None:
                other = _OtherKey(self._rule, self._progress, index)
                if other.is_possible():
                    edges.append((terminal, other))
        return edges

    def _calls(self, index: int) -> list[Edge]:
        rule = self._rule
        calls: list[Edge] = []
        for schema, breaks in rule.variants[index]:
            after = rule.layout.after_name(self._progress, index, breaks)
            if rule.can_finish(after):
                calls.append((rule.context.member(schema), rule.point(after)))
        return calls

    def labelled(self, label: Hashable) -> Node:
        member = self._members.get(label)
        if member is None:
            assert isinstance(label, int)
            member = self._members[label] = Fork(tuple(self._calls(label)))
        return member

    def ending(self) -> Ending:
        return self._best()[1]

    def cost(self) -> float:
        layout, progress = self._rule.layout, self._progress
        if progress.missing and layout.is_easy(progress):  # the same ending, past its first comma and quote
            return layout.cost_of_keys(progress.missing) - len(self._rule.marks.comma_text) - 1
        return self._best()[0]

    def _best(self) -> tuple[float, Ending]:
        """The cheapest member to write now that the quote is open. A required one needs no comparing."""
        rule, missing = self._rule, self._progress.missing
        if missing and rule.layout.is_easy(self._progress):
            index = next(bits(missing))
            word, member = min(spellings(rule.layout.names[index]), key=len), self.labelled(index)
            return len(word) + member.cost(), (word, member)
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

    __slots__ = ("_blind", "_class_index", "_progress", "_rule")

    def __init__(self, rule: ObjectRule, progress: Progress, class_index: int) -> None:
        self._rule, self._progress, self._class_index = rule, progress, class_index
        self._blind: Node | None = None

    def _variants(self) -> list[Variant]:
        layout = self._rule.layout
        return layout.live(layout.classes[self._class_index].variants)

    def _is_free(self) -> bool:
        """Is it sure that this key changes nothing but the keys that are left, which never run out?"""
        layout = self._rule.layout
        return layout.is_easy(self._progress) and layout.classes[self._class_index].is_endless()

    def _ways(self, key: bytes) -> list[tuple[Node, _Between]]:
        rule, ways = self._rule, []
        for schema, breaks in self._variants():
            after = rule.layout.after_other(self._progress, self._class_index, key, breaks)
            if rule.can_finish(after):
                ways.append((rule.context.member(schema), rule.point(after)))
        return ways

    def _stand_in_ways(self) -> list[tuple[Node, _Between]]:
        return self._ways(self._rule.layout.new_keys(self._progress, self._class_index, 1)[0].encode())

    def is_possible(self) -> bool:
        return bool(self._variants() if self._is_free() else self._stand_in_ways())

    def resolve(self, recent: Recent) -> Node:
        return self._rule.context.intern(_after_key, self, last_value(recent))

    def blind(self) -> Node:
        if self._blind is None:
            rule = self._rule
            if self._is_free():
                ways = [
                    (rule.context.member(v.schema), True, not self._progress.missing)
                    for v in self._variants()
                ]
            else:
                ways = [
                    (member, point.has_next_key(), rule.layout.can_close(point.progress))
                    for member, point in self._stand_in_ways()
                ]
            ends = ((rule.marks.next_key, _ANY_KEY), rule.marks.object_end)
            self._blind = fork(
                *[(member, fork(*ends[1 - more : 1 + closes])) for member, more, closes in ways]
            )
        return self._blind

    def cost(self) -> float:
        rule = self._rule
        if not rule.layout.is_easy(self._progress):
            return math.inf  # the keys still to be made up depend on this one
        member = min(rule.context.member(variant.schema).cost() for variant in self._variants())
        return member + rule.layout.cost_of_keys(self._progress.missing)


def _after_key(other: _OtherKey, text: str) -> Node:
    return Fork(other._ways(json.loads(text).encode()))
