"""Terminals: automata over bytes, built a state at a time.

Invariant: every `Terminal` object is a state from which an accepting one can be reached.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeVar

from nobody_sampler.masking.memo import SHARED
from nobody_sampler.masking.work import spend

_T = TypeVar("_T")
_interned = SHARED.table()


class Terminal:
    """A state of a terminal.

    Attributes:
        accepting: the terminal may end here.
        closed: and nothing more can follow. False is always safe.
        shared: it is interned, so that its splits are worth keeping on the vocabulary.
        label: tells the parser which of several words was read, or is None.
    """

    __slots__ = ("_edges", "accepting")
    reads_tokens: ClassVar[bool] = False  # see `whole_tokens`
    shared: ClassVar[bool] = True
    closed: bool = False
    label: Hashable = None

    def __init__(self, accepting: bool = False) -> None:
        self.accepting = accepting
        self._edges: dict[int, Terminal] | None = None

    def edges(self) -> dict[int, Terminal]:
        """The next state for each byte that may come."""
        edges = self._edges
        if edges is None:
            edges = self._edges = self._expand()
            spend(4 + len(edges) // 8)
            SHARED.hold(self, 240 + 45 * len(edges))
        return edges

    def _expand(self) -> dict[int, Terminal]:
        return {}

    def forget(self) -> None:
        self._edges = None

    def advance(self, data: bytes, offset: int) -> tuple[Terminal | None, int]:
        """Read from `offset` until a state accepts or the data ends. None: a byte was refused."""
        state: Terminal | None = self
        end = len(data)
        while state is not None and offset < end:
            state = (state._edges or state.edges()).get(data[offset])
            offset += 1
            if state is not None and state.accepting:
                break
        return state, offset

    def loops_on(self, data: bytes) -> bool:
        """Is it known, without building anything, that `data` leads back here and accepts nowhere?"""
        state: Terminal | None = self
        for byte in data:
            edges = state._edges if state is not None else None
            if edges is None or (state := edges.get(byte)) is None or state.accepting:
                return False
        return state is self and bool(data)

    def shortest(self) -> bytes:
        """A short way to an accepting state; always the same one. By default, found breadth first."""
        level = {self: b""}
        seen = {self}
        while True:
            following: dict[Terminal, bytes] = {}
            for state, text in level.items():
                if state.accepting:
                    return text
                spend(len(state.edges()))
                for byte, target in sorted(state.edges().items(), key=lambda edge: READABILITY[edge[0]]):
                    if target not in seen:
                        seen.add(target)
                        following[target] = text + bytes([byte])
            level = following

    def cost(self) -> float:
        """At least `len(self.shortest())`, and cheap."""
        return len(self.shortest())


# Sort keys for bytes: when any will do, letters and digits read best and are in every vocabulary.
READABILITY = [
    (not bytes([byte]).islower(), not bytes([byte]).isalnum(), not 32 <= byte < 127, byte)
    for byte in range(256)
]


def intern(kind: Callable[..., _T], *fields: Hashable) -> _T:
    """The one `kind(*fields)`, so that all constraints share its masks."""
    key = (kind, *fields)
    found: Any = _interned.get(key)
    if found is None:
        spend(2)
        found = _interned.setdefault(key, kind(*fields))
        SHARED.size += 260
    return found  # type: ignore[no-any-return]


class Done(Terminal):
    """The last state of a terminal."""

    __slots__ = ("label",)
    closed = True

    def __init__(self, label: Hashable = None) -> None:
        super().__init__(accepting=True)
        self.label = label


DONE = Done()


class Unsure(Terminal):
    """Stands where a mask cannot be known without the text: tokens that go on with one of
    `first_bytes` are tried one by one. Only masks reach it (see `grammar.Capture`)."""

    __slots__ = ("first_bytes",)

    def __init__(self, first_bytes: bytes) -> None:
        super().__init__()
        self.first_bytes = first_bytes

    def cost(self) -> float:
        return math.inf
