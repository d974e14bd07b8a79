"""What a front end hands to the engine: rules, as small state machines that unfold on demand.

A `Node` is a place in a rule. Its edges read a terminal, call a rule (given by its first node), or
read nothing (None). Since nodes are built only when a text reaches them, "an object with these keys
seen" or "an array with 70,000 items" is just a node.

Two invariants keep the parser simple and the masks free of dead ends:
1. A terminal or a call reads at least one byte. For one that may be empty, add a None edge beside it.
2. Every edge can be followed to the end of its rule. Prune what can never finish.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.terminals import Terminal, intern
from nobody_sampler.masking.whole_tokens import TokenReference

Edge = tuple["Terminal | Node | None", "Node"]
Ending = Sequence["bytes | Terminal | Node"]
Recent = Callable[[int], bytes]  # gives at least the last n bytes of the text, or all of it


class Node:
    """A place in a rule. Nodes are compared by hash and equality, so equal places should be equal.

    Attributes:
        final: the rule may end here.
        may_loop: it may lead back to itself without reading. Saying that it cannot saves an analysis.
        shared: it belongs to no one constraint, so its masks are kept on the vocabulary.
    """

    __slots__ = ()
    final: ClassVar[bool] = False
    may_loop: ClassVar[bool] = True
    shared: bool = False

    def edges(self) -> Sequence[Edge]:
        return ()

    def ending(self) -> Ending:
        """A short way to the end of the rule: bytes, terminals and nodes, each to be finished in turn.

        Expanding the nodes in it, and those in theirs, must come to an end. It reads nothing exactly
        when the rule can end without reading anything.
        """
        return ()

    def cost(self) -> float:
        """At least the number of bytes that `ending` comes to, in constant time; `inf` if unknown."""
        return math.inf

    def labelled(self, label: Hashable) -> Node:
        """Where an edge to this node really leads, when its terminal ends with a label. Remember it."""
        return self


class _End(Node):
    __slots__ = ()
    final = shared = True
    may_loop = False

    def cost(self) -> float:
        return 0


END: Node = _End()
"""The end of a rule. A call that returns to it is a tail call, and takes no room however deep it goes."""


class Fork(Node):
    """Takes any one of several edges, none of which is empty or labelled, or leads back here."""

    __slots__ = ("_cost", "_edges", "shared")
    may_loop = False

    def __init__(self, edges: Sequence[Edge], shared: bool = False) -> None:
        self._edges = edges
        self._cost: float | None = None
        self.shared = shared

    def edges(self) -> Sequence[Edge]:
        return self._edges

    def ending(self) -> Ending:
        symbol, then = min(self._edges, key=_edge_cost) if len(self._edges) > 1 else self._edges[0]
        assert symbol is not None
        return symbol, then

    def cost(self) -> float:
        if self._cost is None:
            self._cost = min(map(_edge_cost, self._edges))
        return self._cost


def _edge_cost(edge: Edge) -> float:
    return edge[1].cost() + (0 if edge[0] is None else edge[0].cost())


def fork(*edges: Edge) -> Node:
    """A `Fork`; the same one for all constraints, if all that it leads to is shared."""
    for symbol, then in edges:
        if not (then.shared and symbol is not None and symbol.shared):
            return Fork(edges)
    return intern(Fork, edges, True)


class Capture(Node):
    """A place whose future depends on the text just read, such as a key that must not come again.

    Accepting a token calls `resolve`. A mask is cached and so cannot see the text: it follows `blind`,
    which must hold whatever the text is, and ends in an `Unsure` terminal where the text would matter.
    """

    __slots__ = ()

    @abstractmethod
    def resolve(self, recent: Recent) -> Node: ...

    @abstractmethod
    def blind(self) -> Node: ...


@dataclass(frozen=True, eq=False)
class MaskGrammar:
    """A constraint, ready for the engine.

    Attributes:
        start: the first node of the start rule. Some text must match.
        charsets: gives the sets of characters that its terminals are built from (`languages.charsets`).
            With them we can tell that a vocabulary which lacks some bytes never needs them.
        references: the tokens that the grammar names, to be checked against the vocabulary.
        reads_special_tokens: it has a marker, which may come as a special token.
    """

    start: Node
    charsets: Callable[[], set[CharSet]]
    references: Sequence[TokenReference] = ()
    reads_special_tokens: bool = False
