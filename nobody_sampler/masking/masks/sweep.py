"""Run a lexeme down the token trie, so that one refused byte rules out every token below it.

The walk goes a level at a time: in Python while the level is narrow, and in NumPy while it is wide. A broad
lexeme takes whole levels, dead nodes and all, of the far smaller trie of the tokens' `Contours`. Where it
tells two bytes of one class apart, as a JSON string does after a backslash, it goes on among the tokens. If
it does that too often, it takes whole levels of the tokens' trie.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from nobody_sampler.masking.automata import Lexeme, ends_character
from nobody_sampler.vocabulary.contours import Contours
from nobody_sampler.vocabulary.trie import Nodes, Trie
from nobody_sampler.work import spend

from .moves import MIXED, Moves
from .visits import Visits

_WIDE = 48  # a level of this many nodes costs about the same either way
BROAD_BYTES = 20  # a broad lexeme has more first bytes than this
# Shares of all the tokens. From the first, whole levels of contours pay, and from the second those of tokens.
_CONTOUR_SHARE, _BROAD_SHARE = 0.02, 0.25

_NONE = np.empty(0, np.intp)

Visit = tuple[int, Lexeme, int]  # a node, the state there, and the characters read on the way
_Level = tuple[Nodes, Nodes, Nodes]  # the same for many, with each state as its row of `Moves`


class Sweep:
    """All the nodes below `tops` at which a lexeme is still alive. With `counting`, it counts characters too.

    Args:
        tops: ascending.
        children: the nodes that each byte leads to from them.

    Attributes:
        visits: those of the narrow levels. They are all, unless it `went_wide`.
    """

    def __init__(
        self,
        contours: Contours,
        start: Lexeme,
        tops: Sequence[int],
        children: dict[int, tuple[int, ...]],
        counting: bool = False,
    ) -> None:
        self._trie, self._contours, self._start, self._counting = contours.trie, contours, start, counting
        self.visits: list[Visit] = []
        self._table: Moves | None = None
        self._wide: list[_Level] = []
        self._whole: tuple[Trie, Nodes, Nodes] | None = None  # the state and the count at each node of a trie
        edges = start.edges()
        groups = [(children[byte], edges[byte]) for byte in edges.keys() & children.keys()]
        level = self._start_wide(tops, groups) if len(groups) > BROAD_BYTES or len(tops) > _WIDE else None
        if level is None:
            level = [(n, to, counting and ends_character(to)) for nodes, to in groups for n in nodes]
        self._run_narrow(level)

    @property
    def went_wide(self) -> bool:
        return bool(self._wide or self._whole)

    @property
    def _moves(self) -> Moves:
        self._table = self._table or Moves.from_state(self._start)
        return self._table

    def _start_wide(
        self, tops: Sequence[int], groups: list[tuple[tuple[int, ...], Lexeme]]
    ) -> list[Visit] | None:
        """Start in NumPy, and return the level at which few are left; or None if few start."""
        trie, sizes = self._trie, [len(nodes) for nodes, _ in groups]
        nodes = np.fromiter(chain.from_iterable(nodes for nodes, _ in groups), np.intp, sum(sizes))
        is_level = len(groups) > BROAD_BYTES and trie.depths[tops[0]] == trie.depths[tops[-1]]
        share = self._share(nodes) if is_level else 0
        standing = self._contours.standing_for(tops) if share > _CONTOUR_SHARE else None
        if standing is not None and (mixed := self._run_whole(self._contours, standing)) is not None:
            return self._run_wide(*mixed)
        if share > _BROAD_SHARE:
            self._run_whole(trie, np.array(tops))
            return []
        if len(nodes) <= _WIDE:
            return None
        rows = np.repeat([self._moves.row(target) for _, target in groups], sizes)
        return self._run_wide(nodes, rows, self._moves.ticks(rows))

    def _share(self, nodes: Nodes) -> float:
        """The share of all the tokens that is below some nodes; 0 if they are only a handful."""
        below = int(self._trie.count_below.take(nodes).sum())
        return below / self._trie.count_below.item(0) if below > _WIDE else 0

    def _run_narrow(self, level: list[Visit]) -> None:
        labels, first_child, counting = self._trie.labels, self._trie.first_child, self._counting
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

    def _as_arrays(self, visits: list[Visit]) -> _Level:
        nodes, states, counts = zip(*visits, strict=True)
        return np.array(nodes), np.array(list(map(self._moves.row, states))), np.array(counts, np.intp)

    def _run_wide(self, nodes: Nodes, rows: Nodes, counts: Nodes) -> list[Visit]:
        """Go on in NumPy until the level is narrow again, and return that level."""
        trie, moves = self._trie, self._moves
        while len(nodes) > _WIDE // 2:
            self._wide.append((nodes, rows, counts))
            spend(20 + len(nodes) // 50)
            children, fan_out = trie.children(nodes)
            targets = moves.after(rows.repeat(fan_out) + trie.label_array.take(children))[0]
            alive = (targets != 0).nonzero()[0]
            nodes, rows = children.take(alive), targets.take(alive)
            counts = counts.repeat(fan_out).take(alive) + moves.ticks(rows) if self._counting else rows
        states = [moves.lexemes[row >> 8] for row in rows.tolist()]
        return list(zip(nodes.tolist(), states, counts.tolist(), strict=True))

    def _run_whole(self, trie: Trie, tops: Nodes) -> _Level | None:
        """Step every node of a trie from its parent, and return the visits from which tokens must go on.

        None if that is too many.
        """
        moves, by_class, mixed, share = self._moves, trie is self._contours, [np.empty((3, 0), np.intp)], 0.0
        rows, counts = np.zeros((2, len(trie)), np.intp)
        rows[tops] = moves.row(self._start)
        for first, end, parents, labels in trie.levels[trie.depths[tops[0]] :]:
            cells = rows.take(parents)
            cells += labels
            level, has_mixed = moves.after(cells, by_class, rows[first:end])
            if has_mixed:
                level[at := (level == MIXED).nonzero()[0]] = 0
                mixed.append(self._unmixed(at + first, cells.take(at) & -256, counts.take(parents.take(at))))
                if (share := share + self._share(mixed[-1][0])) > _BROAD_SHARE:
                    return None
            if self._counting:
                np.add(counts.take(parents), moves.ticks(level), counts[first:end])
            if not np.count_nonzero(level):
                break
        spend(100 + end // 200)
        rows[tops] = 0
        self._whole = trie, rows, counts
        nodes, rows, counts = np.concatenate(mixed, 1)
        return nodes, rows, counts

    def _unmixed(self, standing: Nodes, rows: Nodes, counts: Nodes) -> Nodes:
        """The live visits to the nodes that some of the contours' stand for, given their parents' states."""
        nodes, sizes = self._contours.nodes_of(standing)
        targets = self._moves.after(rows.repeat(sizes) + self._trie.label_array.take(nodes))[0]
        return np.array([nodes, targets, counts.repeat(sizes) + self._moves.ticks(targets)])[:, targets > 0]

    def grouped(self) -> Visits:
        """Everything, as arrays. The counts mean something only when counting. This ends the sweep."""
        levels = [*self._wide, *([self._as_arrays(self.visits)] if self.visits else [])]
        trie, *whole = self._whole or (None, _NONE, _NONE)
        nodes = np.concatenate([_NONE, *(level[0] for level in levels)])
        groups = np.concatenate([*(level[1] for level in levels), whole[0]])
        groups >>= 8
        states, counts = self._moves.lexemes.copy(), _NONE
        self._moves.keep()
        if self._counting:
            stride = self._trie.longest + 1
            keys = groups * stride + np.concatenate([*(level[2] for level in levels), whole[1]])
            is_used = np.zeros(len(states) * stride, np.bool_)
            is_used[keys] = True
            is_used[:stride] = False
            used = np.concatenate([[0], is_used.nonzero()[0]])
            numbers = np.zeros(len(is_used), np.min_scalar_type(len(used)))  # narrow, since they are cached
            numbers[used] = np.arange(len(used))
            states, counts = [states[index] for index in (used // stride).tolist()], used % stride
            groups = numbers.take(keys)
        if trie is self._trie:
            return Visits(self._contours, None, groups, None, states, counts)
        by_contour = None if trie is None else groups[len(nodes) :]
        return Visits(self._contours, nodes, groups[: len(nodes)], by_contour, states, counts)
