"""The tokens by their *contours*, in which each byte stands for its class: ` Paris` has the contour ` Aaaaa`.

Most lexemes treat all the letters of one case alike, and then all the tokens of one contour. The trie of
Llama 3's contours has a tenth of the nodes of its tokens'.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.vocabulary.trie import Nodes, Numbers, Trie, spans

_LETTERS = (b"az", b"AZ")
# UTF-8's later bytes and its first bytes, cut where its rules change, or a script begins.
_LATER_BYTES = (b"\x80\x8f", b"\x90\x9f", b"\xa0\xbf")
_FIRST_BYTES = (b"\xc3\xcf", b"\xd0\xd1", b"\xd2\xdf", b"\xe4\xe9", b"\xea\xec", b"\xf1\xf3")
_CLASSES = (*_LETTERS, *_LATER_BYTES, *_FIRST_BYTES)  # each as its lowest and highest byte
CLASS_OF = np.array([next((a for a, z in _CLASSES if a <= byte <= z), byte) for byte in range(256)])
"""For each byte, the first of its class."""


class Contours(Trie):
    """A trie whose "tokens" are the distinct contours of the texts of `trie`.

    Attributes:
        of_token, of_node: the node here for each token, and for each node of `trie`.
    """

    def __init__(self, trie: Trie, texts: Sequence[bytes]) -> None:
        table, numbers = bytes(CLASS_OF.tolist()), dict[bytes, int]()
        contour_of = np.array([numbers.setdefault(text.translate(table), len(numbers)) for text in texts])
        super().__init__(list(numbers))
        self.trie, self.of_token = trie, self.node_of.take(contour_of)
        self.of_node = np.zeros(len(trie), np.int32)
        self.of_node[trie.node_of] = self.of_token
        for start, end, parents, _ in reversed(trie.levels):
            self.of_node[parents] = self.parents.take(self.of_node[start:end])
        self.levels = [(*level[:3], level[3].astype(np.intp)) for level in self.levels]  # to save casts
        self._tokens, self._nodes = _Members(contour_of), _Members(self.of_node)
        self._node_after = np.zeros(len(self.text), np.intp)  # each spot
        spots, nodes = self.starts[1:] - 2, self.node_of
        while len(kept := nodes.nonzero()[0]):
            self._node_after[spots[kept]] = nodes[kept]
            spots, nodes = spots[kept] - 1, self.parents[nodes[kept]]

    def nodes_of(self, nodes: Nodes) -> tuple[Nodes, Nodes]:
        """The nodes of the tokens' trie that these stand for, and how many each does."""
        return self._nodes.of(nodes)

    def standing_for(self, nodes: Sequence[int]) -> Nodes | None:
        """The nodes here that stand for just these nodes of the tokens' trie, if there are such."""
        own = np.flatnonzero(np.bincount(self.of_node.take(nodes)))
        return own if self._nodes.counts.take(own).sum() == len(nodes) else None

    def leaving(self, is_end: NDArray[np.bool_], is_inside: NDArray[np.bool_]) -> tuple[Nodes, Nodes]:
        """Each time that a token goes on past an end, and is not inside: the token, and the end's depth.

        The arguments have a flag for each node.
        """
        ends = is_end.nonzero()[0]
        contours = self.below(ends[~is_end.take(self.parents.take(ends))])[0]
        contours = np.flatnonzero(np.bincount(contours[~is_inside.take(self.node_of.take(contours))]))
        firsts = self.starts.take(contours)
        lengths = self.starts.take(contours + 1) - firsts - 2
        passed = self._node_after.take(spans(firsts, lengths))
        at = is_end.take(passed).nonzero()[0]
        tokens, counts = self._tokens.of(contours.repeat(lengths).take(at))
        return tokens, self.depths.take(passed.take(at)).repeat(counts)


class _Members:
    """The indexes at which an array holds each number."""

    def __init__(self, numbers: Numbers) -> None:
        self.counts = np.bincount(numbers)
        narrow = numbers.astype(np.min_scalar_type(len(self.counts)))  # which sorts by radix
        self._firsts, self._sorted = self.counts.cumsum() - self.counts, narrow.argsort(kind="stable")

    def of(self, numbers: Nodes) -> tuple[Nodes, Nodes]:
        counts = self.counts.take(numbers)
        return self._sorted.take(spans(self._firsts.take(numbers), counts)), counts
