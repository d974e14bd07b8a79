"""Run a terminal down the token trie, so that one refused byte rules out every token below it.

The walk goes a level at a time: in Python while the level is narrow, and in NumPy while it is wide. A
broad terminal starts on whole levels, dead nodes and all, which takes a quarter of the passes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nobody_sampler.masking.memo import SHARED
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.text import ends_character
from nobody_sampler.masking.work import spend
from nobody_sampler.vocabulary.trie import Nodes, Trie

_WIDE = 48  # a level of this many nodes costs about the same either way
_BROAD_BYTES, _BROAD_SHARE = 20, 0.12  # a terminal whose first bytes lead to this much of the trie is broad
_UNFILLED = -1

_rows = SHARED.table()  # a terminal's targets, and for each byte the number of its target, or 0

Visit = tuple[int, Terminal, int]  # a node, the state there, and the characters read on the way


@dataclass(slots=True)
class Visits:
    """Many visits, as arrays. `states` holds indexes into `terminals`."""

    nodes: Nodes
    states: Nodes
    counts: Nodes
    terminals: list[Terminal]


class Sweep:
    """All the nodes at which a terminal is still alive. With `counting`, it counts characters too."""

    def __init__(self, trie: Trie, counting: bool = False) -> None:
        self._trie = trie
        self._counting = counting
        self.visits: list[Visit] = []
        self._wide: list[tuple[Nodes, Nodes, Nodes]] = []
        self._terminals: list[Terminal] = []
        self._indexes: dict[Terminal, int] = {}

    @property
    def went_wide(self) -> bool:
        """If not, `visits` holds everything."""
        return bool(self._wide)

    def run(self, start: Terminal, children: dict[int, tuple[int, ...]], from_root: bool) -> None:
        """Start with the first bytes: `children` holds the nodes that each leads to."""
        counting = self._counting
        edges = start.edges()
        level: list[Visit] = []
        for byte in edges.keys() & children.keys():
            target = edges[byte]
            count = int(counting and ends_character(target))
            level += [(node, target, count) for node in children[byte]]
        if from_root and len(level) > _BROAD_BYTES:
            below = self._trie.subtree_sizes[[visit[0] for visit in level]].sum()
            if below > max(len(self._trie) * _BROAD_SHARE, _WIDE):
                level = self._run_broad(start)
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
                edges = state._edges or state.edges()
                if len(edges) < end - first:
                    for byte, target in edges.items():
                        if (child := labels.find(byte, first, end)) >= 0:
                            level.append((child, target, count + (counting and ends_character(target))))
                else:
                    for child in range(first, end):
                        if (following := edges.get(labels[child])) is not None:
                            level.append((child, following, count + (counting and ends_character(following))))

    def _index(self, terminal: Terminal) -> int:
        index = self._indexes.setdefault(terminal, len(self._terminals))
        if index == len(self._terminals):
            self._terminals.append(terminal)
        return index

    def _as_arrays(self, visits: list[Visit]) -> tuple[Nodes, Nodes, Nodes]:
        nodes, states, counts = zip(*visits, strict=True)
        return np.array(nodes), np.array([self._index(state) for state in states]), np.array(counts, np.intp)

    def _run_wide(self, nodes: Nodes, states: Nodes, counts: Nodes) -> list[Visit]:
        """Go on in NumPy until the level is narrow again, and return that level."""
        trie, terminals = self._trie, self._terminals
        table = np.empty((0, 256), np.int32)
        filled: set[int] = set()
        while len(nodes) > _WIDE // 2:
            self._wide.append((nodes, states, counts))
            spend(20 + len(nodes) // 50)
            children, fan_out = trie.children(nodes)
            if len(table) < len(terminals):
                table = np.concatenate([table, np.full((len(terminals) + 16, 256), -1, np.int32)])
            if len(filled) < len(terminals):
                for index in set(np.flatnonzero(np.bincount(states, fan_out)).tolist()) - filled:
                    self._fill(table[index], terminals[index])
                    filled.add(index)
            cells = np.repeat(states << 8, fan_out)
            cells += trie.label_array[children]
            targets = table.ravel()[cells]
            alive = np.flatnonzero(targets >= 0)
            nodes, states = children[alive], targets[alive].astype(np.intp)
            if self._counting:
                counts = (
                    np.repeat(counts, fan_out)[alive] + np.array(list(map(ends_character, terminals)))[states]
                )
        counted = counts.tolist() if self._counting else [0] * len(nodes)
        return list(zip(nodes.tolist(), map(terminals.__getitem__, states.tolist()), counted, strict=True))

    def _run_broad(self, start: Terminal) -> list[Visit]:
        """Step every node of the trie from its parent until few are alive, and return that level."""
        trie, terminals = self._trie, self._terminals
        # A state is held as the offset of its row, which is its index + 1: row 0 is dead.
        table = np.zeros(256 * 34, np.intp)
        table[256:] = _UNFILLED
        states = np.zeros(len(trie), np.intp)
        counts = np.zeros(len(trie) if self._counting else 0, np.intp)
        states[0] = (self._index(start) + 1) << 8
        first = end = 1
        for first, end in trie.levels():
            spend(10 + (end - first) // 200)
            parents = trie.parents[first:end]
            cells = states.take(parents)
            cells += trie.label_array[first:end]
            level = table.take(cells, out=states[first:end], mode="clip")
            if level.min() == _UNFILLED:
                for row in np.flatnonzero(np.bincount(cells[level == _UNFILLED] >> 8)).tolist():
                    cells_of_row = table[row << 8 : (row + 1) << 8]
                    self._fill(cells_of_row, terminals[row - 1])
                    cells_of_row += 1
                    cells_of_row <<= 8
                if len(table) < (len(terminals) + 1) << 8:
                    table = np.concatenate([table, np.full(len(terminals) << 8, _UNFILLED)])
                table.take(cells, out=level, mode="clip")
            if self._counting:
                ticks = np.array([0, *map(ends_character, terminals)])
                np.add(counts.take(parents), ticks.take(level >> 8), out=counts[first:end])
            if np.count_nonzero(level) < max((end - first) // 16, _WIDE // 2):
                break
        alive = np.flatnonzero(states[:end] != 0)[1:]
        columns = alive, (states.take(alive) >> 8) - 1, counts.take(alive) if self._counting else alive
        last = int(np.searchsorted(alive, first))
        self._wide.append((columns[0][:last], columns[1][:last], columns[2][:last]))
        return self._run_wide(columns[0][last:], columns[1][last:], columns[2][last:])

    def _fill(self, row: np.ndarray, terminal: Terminal) -> None:
        known = _rows.get(terminal)
        if known is None:
            edges = terminal.edges()
            numbers = {target: number for number, target in enumerate(dict.fromkeys(edges.values()), 1)}
            by_byte = np.zeros(256, np.uint16)
            by_byte[np.frombuffer(bytes(edges), np.uint8)] = list(map(numbers.__getitem__, edges.values()))
            known = _rows[terminal] = tuple(numbers), by_byte
            SHARED.size += 800 + 8 * len(numbers)
        spend(10 + len(known[0]))
        row[:] = np.array([-1, *map(self._index, known[0])]).take(known[1])

    def arrays(self) -> Visits:
        """Everything, as arrays. The counts mean something only when counting."""
        parts = [*self._wide, self._as_arrays(self.visits)] if self.visits else self._wide
        none = np.empty(0, np.intp)
        nodes, states, counts = (
            np.concatenate([none, *(part[column] for part in parts)])
            if column < 2 or self._counting
            else none
            for column in range(3)
        )
        return Visits(nodes, states, counts, self._terminals)
