"""Finding DRY's sequence breakers, given as tokens or as text, at the end of a history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

from nobody_sampler.steps.pick import Setting
from nobody_sampler.vocabulary import Vocabulary

Breaker = int | tuple[int, ...] | str

_MOST_BYTES = 40  # llama.cpp's bounds on the strings
_MOST_STRINGS = 64

_searches: WeakKeyDictionary[Vocabulary, Callable[[bytes], frozenset[int]]] = WeakKeyDictionary()


def _tokens_containing(vocabulary: Vocabulary, text: bytes) -> frozenset[int]:
    """A scan of the vocabulary costs as much as many picks, so its results are kept."""
    if vocabulary not in _searches:
        tokens = vocabulary.tokens

        @lru_cache(maxsize=2 * _MOST_STRINGS)
        def search(text: bytes) -> frozenset[int]:
            return frozenset(token for token, spelling in enumerate(tokens) if spelling.find(text) >= 0)

        _searches[vocabulary] = search
    return _searches[vocabulary](text)


class Breakers:
    """The breakers of one `dry` step, for one vocabulary."""

    def __init__(self, entries: Sequence[Breaker], setting: Setting) -> None:
        sequences = {(entry,) if isinstance(entry, int) else entry for entry in entries}
        singles = {entry[0] for entry in sequences if isinstance(entry, tuple) and len(entry) == 1}
        self._sequences = {entry for entry in sequences if isinstance(entry, tuple) and len(entry) > 1}
        self._lengths = sorted({len(sequence) for sequence in self._sequences})
        self._spellings: tuple[bytes, ...] = ()
        encoded = (entry.encode()[:_MOST_BYTES] for entry in entries if isinstance(entry, str))
        texts = list(dict.fromkeys(encoded))[:_MOST_STRINGS]
        if texts:
            vocabulary = setting.needed_vocabulary(
                "to find the tokens of dry's seq_breakers", other_way=", or give the breakers as token ids"
            )
            self._spellings = vocabulary.tokens
            singles.update(*(_tokens_containing(vocabulary, text) for text in texts))
        self._long_texts = [text for text in texts if len(text) > 1]
        self.single_tokens = frozenset(singles)

    def shortest_at_end(self, history: Sequence[int]) -> int:
        """The length in tokens of the shortest breaker that ends the history; 0 if none does."""
        if history[-1] in self.single_tokens:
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
