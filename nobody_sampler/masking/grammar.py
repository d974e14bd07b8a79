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
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.whole_tokens import TokenReference

Edge = tuple["Terminal | Node | None", "Node"]
Ending = Sequence["bytes | Terminal | Node"]
Recent = Callable[[int], bytes]  # gives at least the last n bytes of the text, or all of it


class Node:
    """A place in a rule. Nodes are compared by hash and equality, so equal places should be equal."""

    __slots__ = ()

    @property
    def final(self) -> bool:
        """May the rule end here?"""
        return False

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
        """Where an edge to this node really leads, when its terminal ends with a label."""
        return self


class _End(Node):
    __slots__ = ()
    final = True

    def cost(self) -> float:
        return 0


END: Node = _End()
"""The end of a rule. A call that returns to it is a tail call, and takes no room however deep it goes."""


class Step(Node):
    """Reads one terminal, or calls one rule, and goes on to another node."""

    __slots__ = ("_symbol", "_then")

    def __init__(self, symbol: Terminal | Node, then: Node) -> None:
        self._symbol, self._then = symbol, then

    def edges(self) -> Sequence[Edge]:
        return ((self._symbol, self._then),)

    def ending(self) -> Ending:
        return self._symbol, self._then

    def cost(self) -> float:
        return self._symbol.cost() + self._then.cost()


class Fork(Node):
    """Takes any one of several edges, none of which is empty or labelled."""

    __slots__ = ("_edges",)

    def __init__(self, edges: Sequence[Edge]) -> None:
        self._edges = edges

    def edges(self) -> Sequence[Edge]:
        return self._edges

    def _cheapest(self) -> Step:
        return min((Step(symbol, then) for symbol, then in self._edges if symbol is not None), key=Step.cost)

    def ending(self) -> Ending:
        return self._cheapest().ending()

    def cost(self) -> float:
        return self._cheapest().cost()


class Capture(Node, ABC):
    """A place whose future depends on the text just read, such as a key that must not come again.

    Accepting a token calls `resolve`. A mask is cached and so cannot see the text: it follows `edges`,
    which must hold whatever the text is, and end in an `Unsure` terminal where the text would matter.
    """

    __slots__ = ()

    @abstractmethod
    def resolve(self, recent: Recent) -> Node: ...


@dataclass(frozen=True, eq=False)
class MaskGrammar:
    """A constraint, ready for the engine.

    Attributes:
        start: the first node of the start rule. Some text must match.
        charsets: gives the sets of characters that its terminals are built from (`languages.charsets`).
            With them we can tell that a vocabulary which lacks some bytes never needs them.
        references: the tokens that the grammar names, to be checked against the vocabulary.
    """

    start: Node
    charsets: Callable[[], set[CharSet]]
    references: Sequence[TokenReference] = ()
