"""What every lexeme has: the next state for each byte, and a short way to its end.

A `Lexeme` object is one state. For the lexeme `ab*`, the first state has the edge "a", which leads to an
accepting state with the edge "b" back to itself.

Invariant: from every state an accepting one can be reached.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import ClassVar

from nobody_sampler.caches import PROCESS
from nobody_sampler.work import spend

ByteSet = int  # bit b stands for the byte b
ANY_BYTE: ByteSet = 2**256 - 1
_DIGIT_VALUES = bytes.maketrans(b"01", b"\0\1")
_BITS = [1 << byte for byte in range(256)]


def byte_set(distinct: Iterable[int]) -> ByteSet:
    return sum(map(_BITS.__getitem__, distinct))


def bit_table(bits: int) -> bytes:
    """Each bit as a byte, lowest first, and at least 256. That of a `ByteSet` suits `bytes.translate`."""
    return f"{bits:0256b}".encode()[::-1].translate(_DIGIT_VALUES)


class Lexeme:
    """A state of a lexeme.

    Attributes:
        accepting: the lexeme may end here.
        closed: and nothing more can follow. False is always safe.
        shared: it is interned, so that its splits are worth keeping on the vocabulary.
        label: on a last state, which of several words was read, such as the index of a key. Or None.
        known_edges, known_firsts: `edges()` and `firsts()` once they are known. Hot loops save the call so.
    """

    __slots__ = ("accepting", "known_edges")
    reads_tokens: ClassVar[bool] = False  # see `whole_tokens`
    shared: ClassVar[bool] = True
    closed: bool = False
    label: Hashable = None
    known_firsts: ByteSet = ANY_BYTE

    def __init__(self, accepting: bool = False) -> None:
        self.accepting = accepting
        self.known_edges: dict[int, Lexeme] | None = None

    def edges(self) -> dict[int, Lexeme]:
        """The next state for each byte that may come."""
        edges = self.known_edges
        if edges is None:
            edges = self.known_edges = self._expand()
            spend(4 + len(edges) // 8)
            PROCESS.hold(self, 240 + 45 * len(edges))
        return edges

    def _expand(self) -> dict[int, Lexeme]:
        return {}

    def firsts(self) -> ByteSet:
        """The bytes that may come next, or more if they are costly to list."""
        return self.known_firsts

    def forget(self) -> None:
        self.known_edges = None

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        """Read from `offset` until a state accepts or the data ends. None: a byte was refused."""
        state: Lexeme | None = self
        end = len(data)
        while state is not None and offset < end:
            state = (state.known_edges or state.edges()).get(data[offset])
            offset += 1
            if state is not None and state.accepting:
                break
        return state, offset

    def loops_on(self, data: bytes) -> bool:
        """Is it known, without building anything, that `data` leads back here and accepts nowhere?"""
        state: Lexeme | None = self
        for byte in data:
            edges = state.known_edges if state is not None else None
            if edges is None or (state := edges.get(byte)) is None or state.accepting:
                return False
        return state is self and bool(data)

    def surely_reads(self, data: bytes) -> bool:
        """Is it known, without building anything, that it can read all of `data`?"""
        state = self
        for byte in data:
            if (edges := state.known_edges) is None or byte not in edges:
                return False
            state = edges[byte]
        return True

    def shortest(self) -> bytes:
        """A short way to an accepting state; always the same one. By default, found breadth first."""
        level = {self: b""}
        seen = {self}
        while True:
            following: dict[Lexeme, bytes] = {}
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


class Done(Lexeme):
    """The last state of a lexeme."""

    __slots__ = ("label",)
    closed = True

    def __init__(self, label: Hashable = None) -> None:
        super().__init__(accepting=True)
        self.label = label


DONE = Done()


class Unsure(Lexeme):
    """Stands where a mask cannot be known without the text: tokens that go on with one of
    `first_bytes` are tried one by one. Only masks reach it (see `parsing.Recall`)."""

    __slots__ = ("first_bytes",)

    def __init__(self, first_bytes: bytes) -> None:
        super().__init__()
        self.first_bytes = first_bytes

    def cost(self) -> float:
        return math.inf
