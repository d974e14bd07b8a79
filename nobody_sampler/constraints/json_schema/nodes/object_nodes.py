"""The nodes that read an object: a key, its value, and what may follow."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nobody_sampler.masking import languages
from nobody_sampler.masking.automata import Exclusion, OneOf
from nobody_sampler.masking.parsing import (
    END,
    Alternatives,
    Edge,
    Ending,
    Fork,
    Node,
    Outlook,
    Recall,
    Recent,
    fork,
)
from nobody_sampler.work import spend

from ..solving.object_keys import ObjectProgress, Variant, bits
from ..solving.object_layout import ObjectLayout
from ..solving.rivals import Move, Rivals, at_worst
from ..values.seen import NOTHING, Seen
from ..values.shapes import Schema
from .outlook import DEPTH, MissingKeys, members_ahead, shortest_member
from .unique_nodes import UNKNOWN, member_call

if TYPE_CHECKING:
    from .notation import Notation


def cost_of(ending: Ending) -> float:
    return sum(len(part) if isinstance(part, bytes) else part.cost() for part in ending)


class ObjectNodes:
    """An object shape that has a value, ready to be read.

    Attributes:
        writable: the named keys that have a value.
        labels: each spelling of a named key, in sorted order, with the key's index.
    """

    def __init__(self, notation: Notation, layout: ObjectLayout) -> None:
        self.notation, self.layout, self.context = notation, layout, layout.context
        writable = [index for index in range(len(layout.names)) if layout.variants(index)]
        self.writable = sum(1 << index for index in writable)
        words = [(word, index) for index in writable for word in notation.words(layout.names[index])]
        self.labels = dict(sorted(words))
        self._last_total: tuple[int, float] = 0, 0
        self._closer_cost = cost_of(notation.closer)

    def opening(self, progress: ObjectProgress) -> Sequence[Edge]:
        start = self.point(progress)
        return self.notation.object_edges(True, start.next_key(), self.layout.can_close(progress))

    def point(self, progress: ObjectProgress) -> _AfterMember:
        return self.context.intern(_AfterMember, self, progress)

    def member(self, here: ObjectProgress, key: str, schema: Schema, after: ObjectProgress) -> list[Edge]:
        """The call that reads a value of a schema after its key, if the object can be finished after it."""
        if not self.layout.is_easy(after) and self.point(after).rest() is None:
            return []
        if here.rivals is None:
            return [(self.notation.member(schema), self.point(after))]
        call = member_call(self, Move(key, schema, NOTHING, after), here.rivals)
        return [] if call is None else [(self.notation.after_key(call[0]), call[1])]

    def after_sure_comma(self, move: Move, rivals: Rivals | None) -> Node | None:
        return UNKNOWN if self.point(at_worst(move, rivals)).next_key() else None

    def missing_keys(self, progress: ObjectProgress) -> Node:
        return MissingKeys((self.notation, self.layout, progress.missing, DEPTH))

    @cached_property
    def key_costs(self) -> dict[int, float]:
        """For each required key, the length of its shortest member, with the comma."""
        required = bits(self.layout.start.missing)
        return {index: cost_of(shortest_member(self.notation, self.layout, index)) for index in required}

    def cost_of_keys(self, missing: int) -> float:
        """The length of the ending that writes just these required keys. It is worked out from the last."""
        last, total = self._last_total
        for index in bits(missing ^ last) if missing != last else ():
            total += self.key_costs[index] if missing >> index & 1 else -self.key_costs[index]
        self._last_total = (missing, total) if total < math.inf else (0, 0)
        return total + self._closer_cost


class _AfterMember(Node):
    """After a member's value."""

    __slots__ = ("_edges", "_key", "_rest", "nodes", "progress")
    may_loop = False

    def __init__(self, nodes: ObjectNodes, progress: ObjectProgress) -> None:
        self.nodes, self.progress = nodes, progress
        self._key = KeyNode(nodes, progress)
        self._edges: Sequence[Edge] | None = None
        self._rest: tuple[Node | None] | None = None

    def edges(self) -> Sequence[Edge]:
        if self._edges is None:
            closes = self.nodes.layout.can_close(self.progress)
            self._edges = self.nodes.notation.object_edges(False, self.next_key(), closes)
        return self._edges

    def next_key(self) -> KeyNode | None:
        layout, progress = self.nodes.layout, self.progress
        is_sure = layout.is_easy(progress) and layout.next_names(progress) & self.nodes.writable
        return self._key if is_sure or self._key.edges() else None

    def rest(self) -> Node | None:
        """The way to the end of the object, if there is one."""
        if self._rest is None:
            example = self.nodes.layout.ending(self.progress)
            self._rest = (example and self.nodes.notation.spelled(example),)
        return self._rest[0]

    def ending(self) -> Ending:
        is_easy = self.nodes.layout.is_easy(self.progress)
        rest = self.nodes.missing_keys(self.progress) if is_easy else self.rest()
        assert rest is not None
        return (rest,)

    def outlook(self) -> Outlook:
        return members_ahead(self.nodes.notation, self.nodes.layout, self.progress)

    def cost(self) -> float:
        is_easy = self.nodes.layout.is_easy(self.progress)
        return self.nodes.cost_of_keys(self.progress.missing) if is_easy else cost_of(self.ending())


class KeyNode(Node):
    """In front of a key's own text, which in JSON is after its opening quote."""

    __slots__ = ("_edges", "_members", "_nodes", "_progress")
    may_loop = False

    def __init__(self, nodes: ObjectNodes, progress: ObjectProgress) -> None:
        self._nodes, self._progress = nodes, progress
        self._edges: Sequence[Edge] | None = None
        self._members: dict[Hashable, Node] = {}

    def edges(self) -> Sequence[Edge]:
        if (edges := self._edges) is None:
            others = self._nodes.layout.takes_others(self._progress)
            edges = self._edges = (
                (*self._named_edges(), *self._other_edges()) if others else self._named_edges()
            )
            self._nodes.context.cache.hold(self, 0)
        return edges

    def forget(self) -> None:
        self._edges = None  # they lead back here, so they would wait for the collector

    def _names(self) -> int:
        layout, progress = self._nodes.layout, self._progress
        names = layout.next_names(progress) & self._nodes.writable
        return names if layout.is_easy(progress) else sum(1 << i for i in bits(names) if self._calls(i))

    def _named_edges(self) -> Sequence[Edge]:
        nodes, names = self._nodes, self._names()
        if not names:
            return ()
        spend(len(nodes.labels) // 8)
        words = tuple([word for word, index in nodes.labels.items() if names >> index & 1])
        return nodes.notation.named_keys(words, nodes.labels, self)

    def _other_edges(self) -> list[Edge]:
        layout, edges = self._nodes.layout, []
        for index, keys in enumerate(layout.classes):
            if (other := OtherKey(self._nodes, self._progress, index)).is_possible():
                waiting = map(layout.names.__getitem__, bits(layout.waiting(self._progress)))
                edges += self._nodes.notation.other_keys(keys.language, other.keys(), waiting, other)
        return edges

    def _calls(self, index: int) -> list[Edge]:
        nodes, layout, here = self._nodes, self._nodes.layout, self._progress
        calls: list[Edge] = []
        for schema, breaks in layout.variants(index):
            calls += nodes.member(here, layout.names[index], schema, layout.after_name(here, index, breaks))
        return calls

    def labelled(self, label: Hashable) -> Node:
        member = self._members.get(label)
        if member is None:
            assert isinstance(label, int)
            member = self._members[label] = self._nodes.notation.after_word(Fork(tuple(self._calls(label))))
        return member

    def cheapest_word(self, words: OneOf) -> tuple[float, bytes]:
        """Where only the missing keys are left to write, this needs no node for each of thousands of keys."""
        nodes, layout, missing = self._nodes, self._nodes.layout, self._progress.missing
        if not layout.is_easy(self._progress):
            return super().cheapest_word(words)
        total, best = nodes.cost_of_keys(missing), (math.inf, words.words[0])
        if total == math.inf:
            return super().cheapest_word(words)
        for word in sorted(words.words, key=len):
            index = nodes.labels[word]
            cost = len(word) + total - (nodes.key_costs[index] if missing >> index & 1 else 0)
            if cost + 2 <= best[0]:  # a colon and a value take two bytes at least
                members = (nodes.notation.member(each.schema) for each in layout.variants(index))
                best = min(best, (cost + min(nodes.notation.after_word(m).cost() for m in members), word))
        return best[0] - words.depth, best[1]

    def could_close(self) -> bool:
        """Could the object have ended in place of this key?"""
        return self._nodes.layout.can_close(self._progress)

    def names(self) -> dict[str, bool]:
        """The named keys that may come here, and whether each is required."""
        names, missing = self._nodes.layout.names, self._progress.missing
        return {names[index]: bool(missing >> index & 1) for index in bits(self._names())}

    def ending(self) -> Ending:
        return self._best()[1]

    def outlook(self) -> Outlook:
        """The key that was declared next, or else some other."""
        lexeme, node = self.edges()[0]
        if not isinstance(lexeme, OneOf):
            return self.ending()
        word = min(lexeme.words, key=self._nodes.labels.__getitem__)
        return word, node.labelled(lexeme.labels[word])

    def cost(self) -> float:
        nodes, progress = self._nodes, self._progress
        if progress.missing and nodes.layout.is_easy(progress):  # the same ending, past its first mark
            return nodes.cost_of_keys(progress.missing) - nodes.notation.before_key
        return self._best()[0]

    def _best(self) -> tuple[float, Ending]:
        """The cheapest member to write now that the quote is open. A required one needs no comparing."""
        nodes, missing = self._nodes, self._progress.missing
        if missing and nodes.layout.is_easy(self._progress):
            index = next(bits(missing))
            word, member = min(nodes.notation.words(nodes.layout.names[index]), key=len), self.labelled(index)
            return len(word) + member.cost(), (word, member)
        options: list[tuple[float, Ending]] = []
        for lexeme, node in self.edges():
            if isinstance(lexeme, OneOf):
                cost, word = node.cheapest_word(lexeme)
                options.append((cost, (word, node.labelled(lexeme.labels[word]))))
            else:
                ending = (node,) if lexeme is None else (lexeme, node)
                options.append((cost_of(ending), ending))
        return min(options, key=lambda option: option[0])


class OtherKey(Recall):
    """After a key that the schema does not name, which must not come again.

    Any key of a class leaves the same options but for the key itself, so a stand-in serves the masks.

    Attributes:
        _is_free: it is sure that this key changes nothing but the keys that are left, which never run out.
    """

    __slots__ = ("_class_index", "_is_free", "_nodes", "_progress", "_stand_in")

    def __init__(self, nodes: ObjectNodes, progress: ObjectProgress, class_index: int) -> None:
        self._nodes, self._progress, self._class_index = nodes, progress, class_index
        alone = progress._replace(rivals=None) if progress.rivals else progress
        self._is_free = nodes.layout.is_easy(alone) and nodes.layout.classes[class_index].is_endless()
        self._stand_in: Node | None = None

    def _variants(self) -> list[Variant]:
        layout = self._nodes.layout
        return layout.live(layout.classes[self._class_index].variants)

    def is_data(self) -> bool:
        """Does the schema ask for such keys, as for a dict, and not merely tolerate them?"""
        layout = self._nodes.layout
        return not layout.names or any(each.patterns or each.additional for each in layout.shape.members)

    def _ways(self, here: ObjectProgress, key: str) -> list[Edge]:
        nodes, ways = self._nodes, []
        for schema, breaks in self._variants():
            after = nodes.layout.after_other(here, self._class_index, key.encode(), breaks)
            ways += nodes.member(here, key, schema, after)
        return ways

    def _stand_in_ways(self) -> list[Edge]:
        key = self._nodes.layout.first_new_key(self._progress, self._class_index)
        return [] if key is None else self._ways(self._progress._replace(rivals=None), key)

    def is_possible(self) -> bool:
        return bool(self._variants() if self._is_free else self._stand_in_ways())

    def keys(self) -> Exclusion:
        """The undeclared keys that may come next.

        Keys already written are left out, and under `uniqueItems` so is a key that would force this object to
        equal an earlier item.
        """
        layout, rivals = self._nodes.layout, self._progress.rivals
        unused = layout.unused(self._progress)[self._class_index]
        if rivals is None or self._is_free:
            return unused

        def step(keys: Exclusion, seen: Seen) -> Exclusion:
            here = self._progress._replace(rivals=Rivals(seen, rivals.length))
            for key in seen.last.members:
                is_open = key.encode() not in keys and languages.contains(
                    layout.classes[self._class_index].language, key
                )
                keys = keys.plus([key.encode()]) if is_open and not self._ways(here, key) else keys
            return keys

        name = ("keys", layout.shape, self._progress._replace(rivals=None), self._class_index, rivals.length)
        return rivals.seen.view(name, unused, step)

    def resolve(self, recent: Recent) -> Node:
        return self._nodes.context.intern(_after_key, self, self._nodes.notation.last_key(recent))

    def stand_in(self) -> Node:
        if self._stand_in is None:
            self._stand_in = self._after_any_key() if self._nodes.notation.writes_every_key else UNKNOWN
        return self._stand_in

    def _after_any_key(self) -> Node:
        notation, rivals = self._nodes.notation, self._progress.rivals
        if self._is_free:
            closes = not self._progress.missing
            is_doubtful = bool(closes and rivals and rivals.seen.of_length(rivals.length + 1))
            variants = self._nodes.layout.classes[self._class_index].variants
            return notation.context.intern(_after_free_key, notation, variants, closes, is_doubtful)
        if rivals:
            return notation.after_key(UNKNOWN)
        return fork(
            *[
                (member, fork(*[(mark, then if then is END else UNKNOWN) for mark, then in point.edges()]))
                for member, point in self._stand_in_ways()
            ]
        )

    def _members(self) -> list[Node]:
        return [self._nodes.notation.member(variant.schema) for variant in self._variants()]

    def ending(self) -> Ending:
        member = min(self._members(), key=lambda member: member.cost())
        return member, self._nodes.missing_keys(self._progress)

    def outlook(self) -> Outlook:
        members = Alternatives([(member,) for member in self._members()])
        return members, self._nodes.missing_keys(self._progress)

    def cost(self) -> float:
        nodes = self._nodes
        if not nodes.layout.is_easy(self._progress):
            return math.inf  # the keys still to be made up depend on this one
        return min(member.cost() for member in self._members()) + nodes.cost_of_keys(self._progress.missing)


def _after_free_key(notation: Notation, variants: Sequence[Variant], closes: bool, is_doubtful: bool) -> Node:
    marks = notation.object_edges(False, UNKNOWN, closes and not is_doubtful)
    after = fork(*marks, *(notation.doubtful(b"}") if is_doubtful else ()))
    example = notation.context.solver.example
    return fork(*[(notation.member(schema), after) for schema, _ in variants if example(schema)])


def _after_key(other: OtherKey, key: str) -> Node:
    return Fork(other._ways(other._progress, key))
