"""A lexeme's edges as a table, so that NumPy can take a step from thousands of nodes at once."""

from __future__ import annotations

from itertools import chain

import numpy as np

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.masking.automata import Lexeme, ends_character
from nobody_sampler.vocabulary.contours import CLASS_OF
from nobody_sampler.vocabulary.trie import Nodes
from nobody_sampler.work import spend

MIXED = -1  # the bytes of one class lead to different states
_UNFILLED = -2
_MANY_STATES = 200
_DEAD = Lexeme()

# The last table that had many states. The next sweep starts at one of them, as a rule.
_last_large: Table[None, Moves] = Table(PROCESS, 200, 4200)


class _Rows(dict[Lexeme, int]):
    """Gives each state the next row when it is first looked up."""

    def __init__(self) -> None:
        self.lexemes = [_DEAD]

    def __missing__(self, state: Lexeme) -> int:
        row = self[state] = len(self.lexemes) << 8
        self.lexemes.append(state)
        return row


class Moves:
    """The states that a sweep has met. Each has a *row*: 256 times its index in `lexemes`. Row 0 is dead.

    A row plus a byte is a *cell*, which holds the next state's row.
    """

    def __init__(self) -> None:
        self._rows = _Rows()
        self.lexemes, self.row = self._rows.lexemes, self._rows.__getitem__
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
            self._fill(np.bincount(cells[found == _UNFILLED] >> 8).nonzero()[0], by_class)
            lowest = table.take(cells, None, found, "wrap").item(found.argmin())
        return found, lowest == MIXED

    def _fill(self, indexes: Nodes, by_class: bool) -> None:
        edges = [self.lexemes[index].edges() for index in indexes.tolist()]
        sizes = list(map(len, edges))
        spend(10 + 5 * len(edges) + sum(sizes) // 16)
        members = np.frombuffer(b"".join(map(bytes, edges)), np.uint8)
        targets = map(self.row, chain.from_iterable(map(dict.values, edges)))
        rows = np.zeros((len(edges), 256), np.intp)
        rows[np.arange(len(edges)).repeat(sizes), members] = np.fromiter(targets, np.intp, len(members))
        self._by_byte.reshape(-1, 256)[indexes] = rows
        if by_class:
            at, mixed = (rows != rows.take(CLASS_OF, 1)).nonzero()
            rows[at, CLASS_OF.take(mixed)] = MIXED
            self._by_class.reshape(-1, 256)[indexes] = rows

    def ticks(self, rows: Nodes) -> Nodes:
        """For each of some states, 1 if the byte that led to it finished a character, and otherwise 0."""
        if len(self._ticks) < len(self.lexemes):
            self._ticks = np.array(list(map(ends_character, self.lexemes)), np.intp)
        return self._ticks.take(rows >> 8)
