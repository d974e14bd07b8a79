"""Run a lexeme down the token trie, so that one refused byte rules out every token below it.

The walk goes a level at a time: in Python while the level is narrow, and in NumPy while it is wide. A
broad lexeme starts on whole levels, dead nodes and all, which takes a quarter of the passes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.masking.automata import Lexeme, ends_character
from nobody_sampler.vocabulary.trie import Nodes, Trie
from nobody_sampler.work import spend

_WIDE = 48  # a level of this many nodes costs about the same either way
BROAD_BYTES, _BROAD_SHARE = 20, 0.12  # a lexeme whose first bytes lead to this much of the trie is broad
_MANY_STATES = 200
_UNFILLED = -1
_DEAD = Lexeme()  # the state with index 0, at nodes that the lexeme does not reach

# A lexeme's targets, and for each byte the number of its target, or 0.
_rows: Table[Lexeme, tuple[tuple[Lexeme, ...], NDArray[np.uint16]]] = Table(PROCESS, 800, 8)
# The last broad sweep's numbered states and table, if it had many. The next starts at one of them, as a rule.
_last_large: Table[None, tuple[dict[Lexeme, int], NDArray[np.int32]]] = Table(PROCESS, 200, 1100)

Visit = tuple[int, Lexeme, int]  # a node, the state there, and the characters read on the way


Numbers = NDArray[np.integer[Any]]


@dataclass(slots=True)
class Visits:
    """Many visits, in groups: those of a group have the same state, and have read as many characters.

    Attributes:
        nodes: the node of each visit. None after a broad sweep, which visits every node in order.
        groups: the group of each visit.
        states, counts: those of each group. Group 0 is dead.
    """

    size: int  # of the trie
    nodes: Numbers | None
    groups: Numbers
    states: list[Lexeme]
    counts: Numbers

    def reached_by(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each node of the trie, whether one of the `chosen` groups visits it."""
        visits = chosen.take(self.groups)
        if self.nodes is None:
            return visits
        flags = np.zeros(self.size, np.bool_)
        flags[self.nodes[visits]] = True
        return flags


class Sweep:
    """All the nodes at which a lexeme is still alive. With `counting`, it counts characters too."""

    def __init__(self, trie: Trie, counting: bool = False) -> None:
        self._trie = trie
        self._counting = counting
        self.visits: list[Visit] = []
        self._wide: list[tuple[Nodes, Nodes, Nodes]] = []
        self._broad: tuple[Numbers, Numbers] | None = None  # the state and the count at every node
        self._lexemes = [_DEAD]
        self._indexes: dict[Lexeme, int] = {}

    @property
    def went_wide(self) -> bool:
        """If not, `visits` holds everything."""
        return bool(self._wide or self._broad)

    def run(self, start: Lexeme, tops: Sequence[int], children: dict[int, tuple[int, ...]]) -> None:
        """Start below the nodes `tops`, which ascend. `children` holds the nodes that each byte leads to."""
        counting = self._counting
        edges = start.edges()
        first_bytes = edges.keys() & children.keys()
        groups = [children[byte] for byte in first_bytes]
        targets = [edges[byte] for byte in first_bytes]
        counts = [int(ends_character(target)) for target in targets] if counting else [0] * len(targets)
        sizes = list(map(len, groups))
        is_level = len(groups) > BROAD_BYTES and self._trie.depths[tops[0]] == self._trie.depths[tops[-1]]
        if is_level and self._is_broad(list(chain.from_iterable(groups))):
            level = self._run_broad(start, tops)
        elif sum(sizes) > _WIDE:
            nodes = np.fromiter(chain.from_iterable(groups), np.intp, sum(sizes))
            level = self._run_wide(nodes, *np.repeat([list(map(self._index, targets)), counts], sizes, 1))
        else:
            level = [(n, t, c) for group, t, c in zip(groups, targets, counts, strict=True) for n in group]
        labels, first_child = self._trie.labels, self._trie.first_child
        while level:
            if len(level) > _WIDE:
                level = self._run_wide(*self._as_arrays(level))
            spend(len(level))
            self.visits += level
            parents, level = level, []
            for node, state, count in parents:
                first, end = first_child[node], first_child[node + 1]
                if first == end or state.closed:
                    continue
                edges = state.known_edges or state.edges()
                if len(edges) < end - first:
                    for byte, target in edges.items():
                        if (child := labels.find(byte, first, end)) >= 0:
                            level.append((child, target, count + (counting and ends_character(target))))
                else:
                    for child in range(first, end):
                        if (following := edges.get(labels[child])) is not None:
                            level.append((child, following, count + (counting and ends_character(following))))

    def _is_broad(self, nodes: Nodes | list[int]) -> bool:
        below = self._trie.count_below.take(nodes).sum()
        return bool(below > max(self._trie.count_below[0] * _BROAD_SHARE, _WIDE))

    def _index(self, lexeme: Lexeme) -> int:
        index = self._indexes.setdefault(lexeme, len(self._lexemes))
        if index == len(self._lexemes):
            self._lexemes.append(lexeme)
        return index

    def _as_arrays(self, visits: list[Visit]) -> tuple[Nodes, Nodes, Nodes]:
        nodes, states, counts = zip(*visits, strict=True)
        return np.array(nodes), np.array([self._index(state) for state in states]), np.array(counts, np.intp)

    def _run_wide(self, nodes: Nodes, states: Nodes, counts: Nodes) -> list[Visit]:
        """Go on in NumPy until the level is narrow again, and return that level."""
        trie, lexemes = self._trie, self._lexemes
        table = np.empty((0, 256), np.int32)
        filled: set[int] = set()
        while len(nodes) > _WIDE // 2:
            self._wide.append((nodes, states, counts))
            spend(20 + len(nodes) // 50)
            children, fan_out = trie.children(nodes)
            if len(table) < len(lexemes):
                table = np.concatenate([table, np.zeros((len(lexemes) + 16, 256), np.int32)])
            if len(filled) < len(self._indexes):
                for index in set(np.flatnonzero(np.bincount(states, fan_out)).tolist()) - filled:
                    self._fill(table[index], lexemes[index])
                    filled.add(index)
            cells = np.repeat(states << 8, fan_out)
            cells += trie.label_array[children]
            targets = table.ravel()[cells]
            alive = np.flatnonzero(targets != 0)
            nodes, states = children[alive], targets[alive].astype(np.intp)
            if self._counting:
                ticks = np.array(list(map(ends_character, lexemes)))
                counts = np.repeat(counts, fan_out)[alive] + ticks[states]
        counted = counts.tolist() if self._counting else [0] * len(nodes)
        return list(zip(nodes.tolist(), map(lexemes.__getitem__, states.tolist()), counted, strict=True))

    def _run_broad(self, start: Lexeme, tops: Sequence[int]) -> list[Visit]:
        """Step every node of the trie from its parent until few are alive, and return that level."""
        trie, lexemes = self._trie, self._lexemes
        table = np.zeros((34, 256), np.int32)
        table[1:] = _UNFILLED
        if (last := _last_large[None]) and start in last[0]:
            self._indexes, table = last[0].copy(), last[1].copy()
            lexemes += self._indexes
        # Narrow types, since most of the time goes on moving these through memory.
        states = np.zeros(len(trie), np.int32)
        counts = np.zeros(len(trie) if self._counting else 0, np.min_scalar_type(trie.longest))
        states[tops] = self._index(start)
        first = end = 1
        for first, end in trie.levels()[trie.depths[tops[0]] :]:
            spend(10 + (end - first) // 200)
            parents = trie.parents[first:end]
            cells = np.left_shift(states.take(parents, mode="wrap"), 8, dtype=np.intp)
            cells += trie.label_array[first:end]
            level = table.take(cells, out=states[first:end], mode="wrap")
            if level.min() == _UNFILLED:
                for row in np.flatnonzero(np.bincount(cells[level == _UNFILLED] >> 8)).tolist():
                    self._fill(table[row], lexemes[row])
                if len(table) < len(lexemes):
                    table = np.concatenate([table, np.full((len(lexemes), 256), _UNFILLED, np.int32)])
                table.take(cells, out=level, mode="wrap")
            if self._counting:
                ticks = np.array(list(map(ends_character, lexemes)))
                np.add(counts.take(parents), ticks.take(level), out=counts[first:end])
            is_few = np.count_nonzero(level) < max((end - first) // 16, _WIDE // 2)
            if is_few and not self._is_broad(first + level.nonzero()[0]):
                break
        states[tops] = 0
        if len(lexemes) > _MANY_STATES:
            _last_large.remove(None)
            _last_large.put(None, (self._indexes.copy(), table), len(table))
        self._broad = states, counts
        alive = first + np.flatnonzero(states[first:end] != 0)
        return self._run_wide(
            alive, states[alive].astype(np.intp), counts[alive] if self._counting else alive
        )

    def _fill(self, row: np.ndarray, lexeme: Lexeme) -> None:
        known = _rows[lexeme]
        if known is None:
            edges = lexeme.edges()
            numbers = {target: number for number, target in enumerate(dict.fromkeys(edges.values()), 1)}
            by_byte = np.zeros(256, np.uint16)
            by_byte[np.frombuffer(bytes(edges), np.uint8)] = list(map(numbers.__getitem__, edges.values()))
            known = _rows.put(lexeme, (tuple(numbers), by_byte), len(numbers))
        spend(10 + len(known[0]))
        row[:] = np.array([0, *map(self._index, known[0])]).take(known[1])

    def grouped(self) -> Visits:
        """Everything, as arrays. The counts mean something only when counting."""
        parts = [*self._wide, self._as_arrays(self.visits)] if self.visits else self._wide
        none = np.empty(0, np.intp)
        nodes: Numbers | None
        nodes, states = (np.concatenate([none, *(part[column] for part in parts)]) for column in range(2))
        counts = np.concatenate([none, *(part[2] for part in parts)]) if self._counting else none
        if self._broad is not None:
            self._broad[0][nodes] = states
            if self._counting:
                self._broad[1][nodes] = counts
            nodes, (states, counts) = None, self._broad
        if not self._counting:
            return Visits(len(self._trie), nodes, states, self._lexemes, none)
        stride = self._trie.longest + 1
        keys = np.multiply(states, stride, dtype=np.intp)
        keys += counts
        is_used = np.zeros(len(self._lexemes) * stride, np.bool_)
        is_used[keys] = True
        is_used[:stride] = False
        used = np.concatenate([[0], np.flatnonzero(is_used)])
        numbers = np.zeros(len(is_used), np.min_scalar_type(len(used)))  # narrow, since they are cached
        numbers[used] = np.arange(len(used))
        group_states = [self._lexemes[index] for index in (used // stride).tolist()]
        nodes = None if nodes is None else nodes.astype(np.int32)
        return Visits(len(self._trie), nodes, numbers.take(keys), group_states, used % stride)
