"""What a front end hands to the engine: rules, as small state machines that unfold on demand.

A `Node` is a place in a rule. Each of its edges reads a lexeme, calls a rule (given by its first node), or
reads nothing (None). The rule `"(" item ")"` is `fork((open, fork((item, fork((close, END))))))`. Since nodes
are built only when a text reaches them, "an object with these keys seen" is just a node.

Two invariants keep the parser simple and the masks free of dead ends:
1. A lexeme or a call reads at least one byte. For one that may be empty, add a None edge beside it.
2. Every edge can be followed to the end of its rule. Prune what can never finish.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from nobody_sampler.caches import intern
from nobody_sampler.masking.automata import Lexeme, OneOf, TokenLexeme, TokenReference
from nobody_sampler.masking.languages import CharSet

Edge = tuple["Lexeme | Node | None", "Node"]
Ending = Sequence["bytes | Lexeme | Node"]
Outlook = Sequence["bytes | Lexeme | Node | Maybe | Alternatives | Times"]
Recent = Callable[[int], bytes]  # gives at least the last n bytes of the text, or all of it


class Maybe(NamedTuple):
    """In an outlook: something that the text may leave out."""

    parts: Outlook


class Alternatives(NamedTuple):
    """In an outlook: any one of several."""

    options: Sequence[Outlook]


class Times(NamedTuple):
    """In an outlook: the same thing, a number of times."""

    parts: Outlook
    times: int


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
        """A short way to the end of the rule: bytes, lexemes and nodes, each to be finished in turn.

        Expanding the nodes in it, and those in theirs, must come to an end. It reads nothing exactly
        when the rule can end without reading anything.
        """
        return ()

    def cost(self) -> float:
        """At least the number of bytes that `ending` comes to, in constant time; `inf` if unknown."""
        return math.inf

    def rounds(self) -> tuple[Hashable, tuple[int, ...]] | None:
        """In a counted loop: the loop, and the rounds owed and used. With fewer of both, more can follow."""
        return None

    def labelled(self, label: Hashable) -> Node:
        """The place to go on from, given which word of a `OneOf` was read on the way here.

        One edge reads all the keys of an object, and the key's index, its *label*, selects the value that
        follows. Give the same node for the same label each time, or its masks cannot be found again.
        """
        return self

    def cheapest_word(self, words: OneOf) -> tuple[float, bytes]:
        """Of the labelled words that lead here, the one with the shortest way to the end, and its length."""
        costs = [len(word) + self.labelled(words.labels[word]).cost() for word in words.words]
        return min(costs) - words.depth, words.words[costs.index(min(costs))]

    def outlook(self) -> Outlook:
        """What the rest of the rule is likely to hold, so that a token budget can keep room for it.

        It is like `ending`, but each value stands as its lexeme, and not as its shortest text. It is an
        estimate, on which no text's validity rests.
        """
        ending = self.ending()
        if len(ending) > 1 or not all(isinstance(part, Node) for part in ending):
            return ending
        # The ending skips something. A lone lexeme, as in `\d*`, is a value, and anything else may not come.
        skipped = [edge for edge in self.edges() if edge[0] is not None or edge[1] not in ending]
        skipped = [each for edge in skipped for each in (edge[1].edges() if edge[0] is None else [edge])]
        lexemes = [(symbol, then) for symbol, then in skipped if isinstance(symbol, Lexeme)]
        values = [(symbol,) for symbol, then in lexemes if then in ending]
        others = [(symbol,) for symbol, then in lexemes if then not in ending]
        return Alternatives(values), Maybe([Alternatives(others)]), *ending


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

    def outlook(self) -> Outlook:
        return (Alternatives([edge for edge in self._edges if edge[0] is not None]),)  # type: ignore[misc]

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


class Recall(Node):
    """A place whose future depends on the text just read, such as a key that must not come again.

    Accepting a token calls `resolve`. A mask is cached and so cannot see the text: it follows
    `stand_in`, which must hold whatever the text is, and ends in an `Unsure` lexeme where the text matters.
    If its `cost` is finite, its `ending` holds whatever the text is.
    """

    __slots__ = ()

    @abstractmethod
    def resolve(self, recent: Recent) -> Node: ...

    @abstractmethod
    def stand_in(self) -> Node: ...


@dataclass(frozen=True, eq=False)
class Fragment:
    """What a front end returns: a rule that can be run by itself, or be called from inside another.

    Attributes:
        start: its first node. Some text must match, and its cost is 0 exactly when the empty text does.
        charsets: gives the sets of characters that its lexemes are built from (`languages.charsets`).
            With them we can tell that a vocabulary which lacks some bytes never needs them.
        references: the tokens that the grammar names, to be checked against the vocabulary.
        markers: its lexemes that read text, and may also read a special token.
        parts: the fragments that it calls. Their masks are kept for every constraint that holds them.
    """

    start: Node
    charsets: Callable[[], set[CharSet]]
    references: Sequence[TokenReference] = ()
    markers: Sequence[TokenLexeme] = ()
    parts: Sequence[Fragment] = ()
