"""Finding DRY's sequence breakers, given as tokens or as text, at the end of a history.

Only the history's tokens are ever asked about, so each is searched as it comes, and the vocabulary never is.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from nobody_sampler.steps.pick import Environment

Breaker = int | tuple[int, ...] | str

_MOST_BYTES = 40  # llama.cpp's bounds on the strings
_MOST_STRINGS = 64


def used_strings(entries: Sequence[Breaker]) -> list[bytes]:
    """The breakers that are text, as far as they count."""
    encoded = (entry.encode()[:_MOST_BYTES] for entry in entries if isinstance(entry, str))
    return list(dict.fromkeys(encoded))[:_MOST_STRINGS]


class Breakers:
    """The breakers of one `dry` step, for one vocabulary."""

    def __init__(self, entries: Sequence[Breaker], environment: Environment) -> None:
        sequences = {(entry,) if isinstance(entry, int) else entry for entry in entries}
        self._singles = {entry[0] for entry in sequences if isinstance(entry, tuple) and len(entry) == 1}
        self._sequences = {entry for entry in sequences if isinstance(entry, tuple) and len(entry) > 1}
        self._lengths = sorted({len(sequence) for sequence in self._sequences})
        self._spellings: tuple[bytes, ...] = ()
        texts = used_strings(entries)
        if texts:
            vocabulary = environment.needed_vocabulary(
                "to find the tokens of dry's seq_breakers", other_way=", or give the breakers as token ids"
            )
            self._spellings = vocabulary.tokens
        self._find_text = re.compile(b"|".join(map(re.escape, texts))).search
        self._long_texts = [text for text in texts if len(text) > 1]

    def shortest_at_end(self, history: Sequence[int]) -> int:
        """The length in tokens of the shortest breaker that ends the history; 0 if none does."""
        token = history[-1]
        if token in self._singles or (
            token < len(self._spellings) and self._find_text(self._spellings[token])
        ):
            return 1
        if not (self._lengths or self._long_texts):
            return 0
        lengths = [length for length in self._lengths if tuple(history[-length:]) in self._sequences]
        lengths += filter(None, (self._tokens_spelling(text, history) for text in self._long_texts))
        return min(lengths, default=0)

    def _tokens_spelling(self, text: bytes, history: Sequence[int]) -> int:
        """How many of the last tokens it takes to spell `text`, which ends with them; or 0."""
        whole = text
        for count in range(1, min(len(text), len(history)) + 1):
            token = history[-count]
            spelling = self._spellings[token] if token < len(self._spellings) else b""
            if spelling.endswith(text):
                return 0 if whole in spelling else count  # a token that holds all of it breaks alone
            if not spelling or not text.endswith(spelling):
                break
            text = text[: -len(spelling)]
        return 0
