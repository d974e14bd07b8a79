"""Guess the tokens to come, so that one pass of the model can give the logits for several picks.

A guess is what followed the text's ending before: in the prompt, in the text, or in an earlier reply under
the same constraint. The longest ending that is found decides, and the constraint must allow the token.

    the prompt      ... Mara Olsen is 34 ...
    the text        {"name": "Mara
    the guesses     " Ol", "sen", " is", ...

Endings are compared as bytes, since a word has other tokens behind a quote than behind a space. A guess never
decides a pick, so a wrong one costs only time.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from typing import NamedTuple

from nobody_sampler.errors import LimitError
from nobody_sampler.masking.matching import Matcher
from nobody_sampler.vocabulary import Vocabulary, derived

# The sizes of ending that are looked for, in bytes, and how often such a match has foretold the next token.
_CHANCES = {24: 0.9, 12: 0.85, 8: 0.75, 5: 0.7, 3: 0.6, 2: 0.45, 1: 0.3}
_LONGEST = max(_CHANCES)
_FORCED = 0.8  # the bytes are certain, but not how the model will cut them into tokens
_COPIED = 0.6
_LAST_WORD = re.compile(rb"(?<![\w\x80-\xff])[\w\x80-\xff]+\Z")
_LEAST_BESIDE_FORCED = 3  # a shorter match says less than the forced bytes do
_RECENT = 64  # tokens
_PLACES = 8  # the latest matches of an ending, which vote
_KEPT_CONSTRAINTS, _KEPT_TOKENS = 32, 4096  # for each vocabulary, and for each of those constraints


class Guess(NamedTuple):
    """A token, and a rough probability that it comes next if the guesses before it were right."""

    token: int
    chance: float


class _Passage:
    """Some tokens, searched as text."""

    def __init__(self, vocabulary: Vocabulary, tokens: list[int]) -> None:
        self._vocabulary = vocabulary
        self.tokens: list[int] = []
        self.text = bytearray()
        self._ends = [0]
        self.become(tokens)

    def become(self, tokens: list[int]) -> None:
        """Hold these tokens. It is quick if they go on from those that it held."""
        known, spellings = self.tokens, self._vocabulary.tokens
        kept = len(known) if tokens[: len(known)] == known else 0
        self.tokens = []  # so that after an interrupt it starts again
        pieces = [spellings[token] if token < len(spellings) else b"" for token in tokens[kept:]]
        self.text[self._ends[kept] :] = b"".join(pieces)
        self._ends[kept:] = accumulate(map(len, pieces), initial=self._ends[kept])
        self.tokens = tokens.copy()

    def after(self, ending: bytes) -> Iterator[int | None]:
        """The token, or the rest of a token, that follows each match of the ending, from the last."""
        end = len(self.text) - 1
        while (found := self.text.rfind(ending, 0, max(end, 0))) >= 0:
            end = found + len(ending)
            index = bisect_right(self._ends, end)
            if self._ends[index - 1] == end:
                yield self.tokens[index - 1]
            elif ending[-1:].isalnum():  # the rest of a word; other tokens would have been written whole
                yield _first_token(self._vocabulary, bytes(self.text[end : self._ends[index]]))
            end -= 1


class _Replies:
    """The latest replies on one vocabulary, by their constraint's hash, which keeps no constraint alive."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.passages: dict[int, _Passage] = {}

    def add(self, vocabulary: Vocabulary, key: int, tokens: list[int]) -> None:
        """A passage is replaced and never changed, since other threads may be reading it."""
        earlier = self.passages.pop(key, None)
        tokens = [*(earlier.tokens if earlier else ()), *tokens]
        self.passages[key] = _Passage(vocabulary, tokens[-_KEPT_TOKENS:])
        for oldest in list(self.passages)[:-_KEPT_CONSTRAINTS]:
            self.passages.pop(oldest, None)


class Drafter:
    """Makes the guesses for one sequence."""

    def __init__(self, vocabulary: Vocabulary, constraint: Hashable, end_ids: Sequence[int]) -> None:
        self._vocabulary, self._key, self._end_ids = vocabulary, hash(constraint), end_ids
        self._own = _Passage(vocabulary, [])
        self._replies = derived(vocabulary, _Replies)

    def remember(self, tokens: list[int]) -> None:
        """Keep a finished reply, behind the token that came before it, for later ones to guess from."""
        self._replies.add(self._vocabulary, self._key, tokens)

    def guesses(self, history: list[int], matcher: Matcher | None) -> Iterator[Guess]:
        """Guess on from the history until the text would end or nothing is known. It moves `matcher`."""
        self._own.become(history)
        ending, passages = bytes(self._own.text[-_LONGEST:]), [self._own]
        if matcher is not None and (earlier := self._replies.passages.get(self._key)):
            passages.append(earlier)
        with suppress(LimitError):  # what is too much work after a guess may never come up
            while (guess := self._guess(ending, passages, matcher)) and guess.token not in self._end_ids:
                yield guess
                ending = (ending + self._vocabulary.tokens[guess.token])[-_LONGEST:]
                if matcher is not None:
                    matcher.accept(guess.token)

    def _guess(self, ending: bytes, passages: list[_Passage], matcher: Matcher | None) -> Guess | None:
        forced = b"" if matcher is None else matcher.forced_bytes()
        searches = [
            (ending[-size:], passages, chance)
            for size, chance in _CHANCES.items()
            if _LEAST_BESIDE_FORCED * bool(forced) <= size <= len(ending)
        ]
        if len(passages) > 1 and not forced and (word := _LAST_WORD.search(ending)):
            # A value comes from this prompt, however well the keys before it match an earlier reply's.
            searches.insert(0, (b" " + word[0], passages[:1], _COPIED))
        for searched, within, chance in searches:
            found = Counter(token for each in within for token in islice(each.after(searched), _PLACES))
            votes = {
                token: count
                for token, count in found.most_common()
                if token is not None and (matcher is None or matcher.fits(token))
            }
            for token, count in votes.items():
                return Guess(token, max(chance * count / sum(votes.values()), _FORCED * bool(forced)))
        return self._forced(forced, matcher) if matcher is not None and forced else None

    def _forced(self, forced: bytes, matcher: Matcher) -> Guess | None:
        """A model writes long tokens: a recent one that holds all the forced bytes, or one that goes on."""
        spellings = self._vocabulary.tokens
        recent = (token for token in reversed(self._own.tokens[-_RECENT:]) if token < len(spellings))
        holding = [
            token for token in recent if spellings[token].removeprefix(forced) not in (spellings[token], b"")
        ]
        onward = _first_token(self._vocabulary, matcher.completion()[: len(forced) + 1])
        for token in (*holding, onward, _first_token(self._vocabulary, forced)):
            if token is not None and matcher.fits(token):
                return Guess(token, _FORCED)
        return None


def _first_token(vocabulary: Vocabulary, text: bytes) -> int | None:
    """The longest token that the text starts with."""
    starts = (vocabulary.id_of(text[:size]) for size in range(min(len(text), _LONGEST), 0, -1))
    return next((token for token in starts if token is not None), None)
