"""Group all the tokens by the parser's state after them, without reading each one.

Inside a name, 40,000 tokens lead to a handful of states. So we go down the trie one level at a time, with the
number of a state at each node, and ask the parser only about a state and a byte that it has not seen.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.parsing import State

from .masker import Masker, Position


def destinations(masker: Masker, position: Position) -> tuple[NDArray[np.intp], list[State | None]]:
    """The number of the state that each token's text leads to, and the states by their numbers.

    0 stands for None: the token is refused, or is never text, or where it leads depends on the text so far.
    """
    trie, moves = masker.engine.splitter.trie, _Moves(masker, position)
    numbers, nodes = np.zeros(len(trie), np.intp), np.zeros(1, np.intp)
    numbers[0] = 1
    while len(nodes := trie.children(nodes)[0]):
        numbers[nodes] = moves.after(numbers[trie.parents[nodes]] * 256 + trie.label_array[nodes])
        nodes = nodes[numbers[nodes] > 0]
    numbers[0] = 0
    by_token = numbers[trie.node_of]
    by_token[list(masker.never_text)] = 0
    return by_token, [None, *(state for state, _ in moves.reached[1:])]


class _Moves:
    """The states that have been reached, by number. A *move* is 256 times such a number, plus a byte."""

    def __init__(self, masker: Masker, position: Position) -> None:
        self._masker, self._recent = masker, masker.recent(position)
        self._numbers: dict[State, int] = {position.state: 1}
        self.reached = [
            (position.state, b"")
        ] * 2  # each state, and a text that leads to it; none has number 0
        self._targets = np.empty(0, np.intp)  # of each move; -1 until it is known
        self._by_lexemes: dict[Hashable, int] = {}

    def after(self, moves: NDArray[np.intp]) -> NDArray[np.intp]:
        new = np.full(256 * len(self.reached) - len(self._targets), -1)
        self._targets = targets = np.concatenate((self._targets, new))
        for move in np.flatnonzero(np.bincount(moves[targets[moves] < 0])).tolist():
            targets[move] = self._masker.run(self._target, move >> 8, bytes([move & 255]))
        found: NDArray[np.intp] = targets[moves]
        return found

    def _target(self, number: int, byte: bytes) -> int:
        state, text = self.reached[number]
        # Bytes that move every lexeme alike, as most letters do, need one step of the parser for them all.
        key = (number, *[lexeme.advance(byte, 0)[0] for lexeme, _, _ in state.threads])
        if key not in self._by_lexemes:
            after, used_text = self._masker.parser.feed(state, byte, lambda size: self._recent(size) + text)
            if after is not None and not used_text and after not in self._numbers:
                self._numbers[after] = len(self.reached)
                self.reached.append((after, text + byte))
            self._by_lexemes[key] = 0 if after is None or used_text else self._numbers[after]
        return self._by_lexemes[key]
