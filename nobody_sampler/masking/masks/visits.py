"""What a sweep found, and the tokens and exits that follow from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.vocabulary.contours import Contours
from nobody_sampler.vocabulary.trie import Nodes, Numbers

Flags = NDArray[np.bool_]


@dataclass(slots=True)
class Visits:
    """Many visits, in groups: those of a group have the same state, and have read as many characters.

    Attributes:
        nodes: the node of each visit in the tokens' trie. None if every node was visited, in order.
        groups: the group of each of those visits.
        by_contour: the group at each node of the contours' trie, if that was swept.
        states, counts: those of each group. Group 0 is dead.
    """

    contours: Contours
    nodes: Nodes | None
    groups: Numbers
    by_contour: Numbers | None
    states: list[Lexeme]
    counts: Numbers

    def size(self) -> int:
        """The bytes that its arrays take."""
        return sum(each.nbytes for each in (self.nodes, self.groups, self.by_contour) if each is not None)

    def sorted_out(self, alive: Flags, ending: Flags) -> tuple[Flags, Nodes, tuple[Nodes, Nodes] | None]:
        """A flag for each token that ends in an `alive` group, and where others go on past an `ending` one.

        That is given as some nodes, ascending, and perhaps also as tokens with the depths at which they do.
        """
        contours, trie, is_alive = self.contours, self.contours.trie, alive.take(self.groups)
        is_closed = all(self.states[group].closed for group in ending.nonzero()[0].tolist())
        exits, leaving = ending.take(self.groups).nonzero()[0], None
        if self.nodes is None:
            inside, reached = is_alive.take(trie.node_of), is_alive
        else:
            inside, reached = trie.token_flags(nodes := self.nodes[is_alive]), np.zeros(len(trie), np.bool_)
            reached[nodes], exits = True, self.nodes.take(exits)
        if len(exits) and not is_closed:  # where every token below is inside, what follows cannot matter
            exits = exits[trie.has_others_below(reached).take(exits)]
        if self.by_contour is not None:
            is_alive, is_end = alive.take(self.by_contour), ending.take(self.by_contour)
            inside |= is_alive.take(contours.of_token)
            if is_closed:
                exits = np.concatenate((exits, contours.nodes_of(is_end.nonzero()[0])[0]))
            else:
                leaving = contours.leaving(is_end, is_alive)
        return inside, np.sort(exits[trie.has_children.take(exits)]), leaving
