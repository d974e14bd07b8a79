"""Rule tokens out by how they start, which is far less work than a step of the parser.

A token's *start* is its first byte, or its second if the first is a space, as it is for most words.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress, count

import numpy as np

from nobody_sampler.masking.automata import ANY_BYTE, bit_table
from nobody_sampler.masking.parsing import Parser, Recent, State, first_bytes
from nobody_sampler.vocabulary.trie import Trie

_SPACE = 32
_SPACED, _NO_TEXT = 256, 512  # starts past the bytes': each byte after a space, and then a token with no text
_MANY_BYTES = 100  # a state that takes so many is free text, where the second byte rules out little


class Glances:
    """The starts of one vocabulary's tokens."""

    def __init__(self, trie: Trie) -> None:
        first, second = (trie.text.take(trie.starts[:-1] + at, mode="clip").astype(np.int16) for at in (0, 1))
        lengths = np.diff(trie.starts) - 1
        starts = np.where((first == _SPACE) & (lengths > 1), _SPACED + second, first)
        starts[lengths == 0] = _NO_TEXT
        self._start_of = starts.data.__getitem__

    def hopeful(self, tokens: list[int], starts: bytes) -> list[int]:
        """The indexes of the tokens that have one of the `possible_starts`."""
        return list(compress(count(), map(starts.__getitem__, map(self._start_of, tokens))))

    def possible_starts(self, parser: Parser, state: State, recent: Recent, stop_ids: Iterable[int]) -> bytes:
        """A flag for each start: 0 if no token that has it can come in this state."""
        first = first_bytes(state.threads)
        second = ANY_BYTE * (first >> _SPACE & 1)
        if second and first.bit_count() < _MANY_BYTES:
            spaced, used_text = parser.feed(state, b" ", recent)
            second = second if used_text else first_bytes(spaced.threads if spaced else ())
        starts = first | second << _SPACED | 1 << _NO_TEXT
        for token in stop_ids:  # which are not read as text
            starts |= 1 << self._start_of(token)
        return bit_table(starts)
