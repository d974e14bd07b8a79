"""A lexeme's edges as a table, so that NumPy can take a step from thousands of nodes at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.caches import PROCESS, LatestTable, Table
from nobody_sampler.masking.automata import Lexeme, ends_character
from nobody_sampler.vocabulary.shapes import CLASS_OF
from nobody_sampler.vocabulary.trie import Nodes
from nobody_sampler.work import spend

MIXED = -1  # the bytes of one class lead to different states
_UNFILLED = -2
_MANY_STATES = 200
_DEAD = Lexeme()

# A lexeme's targets, and for each byte the number of its target, or 0.
_rows: Table[Lexeme, tuple[tuple[Lexeme, ...], NDArray[np.uint16]]] = LatestTable(PROCESS, 800, 8, 300)
# The last table that had many states. The next sweep starts at one of them, as a rule.
_last_large: Table[None, Moves] = Table(PROCESS, 200, 4200)


class Moves:
    """The states that a sweep has met. Each has a *row*: 256 times its index in `lexemes`. Row 0 is dead.

    A row plus a byte is a *cell*, which holds the next state's row.
    """

    def __init__(self) -> None:
        self.lexemes = [_DEAD]
        self._rows: dict[Lexeme, int] = {}
        self._by_byte, self._by_class = np.zeros((2, 256), np.intp)
        self._ticks = np.zeros(1, np.intp)

    @staticmethod
    def from_state(start: Lexeme) -> Moves:
        """The table that was kept, if it has this state; or else a new one. It is the caller's alone."""
        last = _last_large[None]
        return last if last and start in last._rows and _last_large.remove(None) is last else Moves()

    def keep(self) -> None:
        """Offer it to the next sweep, if it is worth that. It must not be used after this."""
        if len(self.lexemes) > _MANY_STATES:
            _last_large.remove(None)
            _last_large.put(None, self, len(self._by_byte) >> 8)

    def row(self, state: Lexeme) -> int:
        row = self._rows.setdefault(state, len(self.lexemes) << 8)
        if row >> 8 == len(self.lexemes):
            self.lexemes.append(state)
        return row

    def after(self, cells: Nodes, by_class: bool = False, out: Nodes | None = None) -> tuple[Nodes, bool]:
        """What some cells hold, and whether any is `MIXED`, as they can be if a byte stands for its class."""
        if len(self._by_byte) >> 8 < len(self.lexemes):
            more = np.full((len(self.lexemes) + 8) << 8, _UNFILLED)
            self._by_byte, self._by_class = (
                np.concatenate((t, more)) for t in (self._by_byte, self._by_class)
            )
        table = self._by_class if by_class else self._by_byte
        found = table.take(cells, None, out, "wrap")
        if (lowest := found.item(found.argmin()) if len(found) else 0) == _UNFILLED:
            for index in np.bincount(cells[found == _UNFILLED] >> 8).nonzero()[0].tolist():
                self._fill(index, by_class)
            lowest = table.take(cells, None, found, "wrap").item(found.argmin())
        return found, lowest == MIXED

    def _fill(self, index: int, by_class: bool) -> None:
        state, cells = self.lexemes[index], slice(index << 8, index + 1 << 8)
        known = _rows[state]
        if known is None:
            edges = state.edges()
            numbers = {target: number for number, target in enumerate(dict.fromkeys(edges.values()), 1)}
            by_byte = np.zeros(256, np.uint16)
            by_byte[np.frombuffer(bytes(edges), np.uint8)] = list(map(numbers.__getitem__, edges.values()))
            known = _rows.put(state, (tuple(numbers), by_byte), len(numbers))
        spend(10 + len(known[0]))
        self._by_byte[cells] = targets = np.array([0, *map(self.row, known[0])]).take(known[1])
        if by_class:
            targets[CLASS_OF[targets != targets.take(CLASS_OF)]] = MIXED
            self._by_class[cells] = targets

    def ticks(self, rows: Nodes) -> Nodes:
        """For each of some states, 1 if the byte that led to it finished a character, and otherwise 0."""
        if len(self._ticks) < len(self.lexemes):
            self._ticks = np.array(list(map(ends_character, self.lexemes)), np.intp)
        return self._ticks.take(rows >> 8)
