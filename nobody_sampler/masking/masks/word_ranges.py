"""Which tokens a long list of words allows, whichever of its words are gone.

The words are sorted, so those that go on with a token are a range: `Al` may stand for words 310 to 890. One
walk of the trie finds each token's range. The token is allowed while a word of that range is left.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.automata import WordRange
from nobody_sampler.vocabulary.trie import Trie
from nobody_sampler.work import spend


class TokenRanges(NamedTuple):
    """The `ids` of the tokens that stay inside a word, and then the `exits`, the nodes at which one ends.

    `firsts` and `ends` give the range of words for each of them, in that order.
    """

    ids: NDArray[np.int32]
    exits: NDArray[np.int32]
    firsts: NDArray[np.int32]
    ends: NDArray[np.int32]

    def alive(self, lexeme: WordRange) -> NDArray[np.bool_]:
        """For each token and exit, whether a word of its range is left. Most often the first one is."""
        left = lexeme.left()
        spend(20 + len(left) // 500)
        alive = left.take(self.firsts)
        doubtful, gone = np.flatnonzero(~alive), np.flatnonzero(~left)
        firsts, ends = self.firsts[doubtful], self.ends[doubtful]
        alive[doubtful] = gone.searchsorted(ends) - gone.searchsorted(firsts) < ends - firsts
        return alive


def token_ranges(trie: Trie, lexeme: WordRange, children: dict[int, tuple[int, ...]]) -> TokenRanges:
    """Below the frontier that has these children."""
    words, labels, first_child = lexeme.source.words, trie.labels, trie.first_child
    inside, exits = array("i"), array("i")
    pending: list[tuple[int | None, int, int, int]] = [(None, lexeme.first, lexeme.end, lexeme.depth)]
    while pending:
        parent, first, last, depth = pending.pop()
        while first < last:
            spend(2)
            word = words[first]
            end = bisect_left(words, word[: depth + 1] + b"\xff", first + 1, last)
            if parent is None:
                nodes = children.get(word[depth], ())
            else:
                found = labels.find(word[depth], first_child[parent], first_child[parent + 1])
                nodes = (found,) if found >= 0 else ()
            for node in nodes:
                for token in trie.tokens_at([node]):
                    inside.extend((token, first, end))
                if first_child[node] < first_child[node + 1]:
                    if len(word) == depth + 1:
                        exits.extend((node, first, end))
                    else:
                        pending.append((node, first, end, depth + 1))
            first = end
    rows, count = np.array(inside + exits, np.int32).reshape(-1, 3), len(inside) // 3
    firsts, ends = rows[:, 1] - lexeme.first, rows[:, 2] - lexeme.first
    return TokenRanges(rows[:count, 0].copy(), rows[count:, 0].copy(), firsts, ends)
