"""Guess the tokens to come, so that one pass of the model can give the logits for several picks.

A guess is what followed the text's ending before: in the prompt, in the text, or in an earlier reply under
the same constraint. Each of these gives a hint from the longest ending that it has, and so do the bytes that
the constraint forces. Hints are weighed by how often their kind has been right with this vocabulary.

    the prompt      ... Mara Olsen is 34 ...
    the text        {"name": "Mara
    the guesses     " Ol", "sen", " is", ...

Endings are compared as bytes, since a word has other tokens behind a quote than behind a space. A guess never
decides a pick, so a wrong one costs only time.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from nobody_sampler.errors import LimitError
from nobody_sampler.masking.matching import Matcher
from nobody_sampler.vocabulary import Vocabulary, derived

# The sizes of ending that are looked for, in bytes, and how often such a match has foretold the next token.
_CHANCES = {24: 0.95, 12: 0.9, 8: 0.75, 5: 0.7, 3: 0.6, 2: 0.35, 1: 0.2}
_LONGEST = max(_CHANCES)
_FORCED = 0.8  # the bytes are certain, but not how the model will cut them into tokens
_COPIED = 0.6  # a word of the prompt goes on as it does there
_FROM_PROMPT = 0.6  # any other match counts less there, since the prompt is not laid out as a reply is
_TRUST = 2  # a hint's own chance counts as much as this many checked ones
_LAST_WORD = re.compile(rb"(?<![\w\x80-\xff])[\w\x80-\xff]+\Z")
_LONG = 8  # bytes; hints from a shorter match are of another kind
_START = re.compile(rb'( ?)(?:([A-Z])|([a-z\x80-\xff])|([0-9])|(")|(\s)|(.?))')
_RECENT = 64  # tokens
_PLACES = 8  # the latest matches of an ending, which vote
_KEPT_CONSTRAINTS, _KEPT_TOKENS = 32, 4096  # for each vocabulary, and for each of those constraints


class Guess(NamedTuple):
    """A token, and a rough probability that it comes next if the guesses before it were right."""

    token: int
    chance: float


class _Hint(NamedTuple):
    """A token that one source expects, the kind of evidence for it, and its chance until that is learnt."""

    token: int
    kind: Hashable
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
        self.checked, self.right = Counter[Hashable](), Counter[Hashable]()  # hints, by their kind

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
        self._prompt, self._text = _Passage(vocabulary, []), _Passage(vocabulary, [])
        self._hinted: tuple[int, list[tuple[int, list[_Hint]]]] = (0, [])  # where, and each guess's hints
        self._replies = derived(vocabulary, _Replies)

    def remember(self, tokens: list[int]) -> None:
        """Keep a finished reply, behind the token that came before it, for later ones to guess from."""
        self._replies.add(self._vocabulary, self._key, tokens)

    def guesses(self, history: list[int], matcher: Matcher | None) -> Iterator[Guess]:
        """Guess on from the history until the text would end or nothing is known. It moves `matcher`."""
        self._learn(history)
        if not self._prompt.tokens or history[: len(self._prompt.tokens)] != self._prompt.tokens:
            self._prompt.become(history)
        self._text.become(history[len(self._prompt.tokens) :])
        self._hinted = _, hinted = len(history), []
        ending = bytes(self._prompt.text[-_LONGEST:] + self._text.text[-_LONGEST:])[-_LONGEST:]
        with suppress(LimitError):  # what is too much work after a guess may never come up
            while hints := list(self._hints(ending, matcher)):
                hinted.append(((guess := self._best(hints)).token, hints))
                if guess.token in self._end_ids:
                    return
                yield guess
                ending = (ending + self._vocabulary.tokens[guess.token])[-_LONGEST:]
                if matcher is not None:
                    matcher.accept(guess.token)

    def _learn(self, history: list[int]) -> None:
        """Check the latest hints against the tokens that came, up to the first wrong guess."""
        start, hinted = self._hinted
        for (guessed, hints), token in zip(hinted, history[start:], strict=False):
            self._replies.checked.update(hint.kind for hint in hints)
            self._replies.right.update(hint.kind for hint in hints if hint.token == token)
            if guessed != token:
                break

    def _best(self, hints: list[_Hint]) -> Guess:
        """The token whose hints have the best odds together."""
        odds = defaultdict[int, float](float)
        for token, kind, chance in hints:
            right = self._replies.right[kind]  # read first, since another thread may be counting
            wrong = self._replies.checked[kind] - right
            odds[token] += (right + _TRUST * chance) / (wrong + _TRUST * (1 - chance))
        best = max(odds, key=odds.__getitem__)
        return Guess(best, odds[best] / (1 + sum(odds.values())))

    def _hints(self, ending: bytes, matcher: Matcher | None) -> Iterator[_Hint]:
        fits = cache(matcher.fits) if matcher is not None else lambda token: token < len(self._vocabulary)
        endings = [(ending[-size:], chance) for size, chance in _CHANCES.items() if size <= len(ending)]
        yield from self._match("text", self._text, endings, fits)
        yield from self._match("prompt", self._prompt, [(e, c * _FROM_PROMPT) for e, c in endings], fits)
        if word := _LAST_WORD.search(ending):
            yield from self._match("word", self._prompt, [(b" " + word[0], _COPIED)], fits)
        if matcher is not None:
            if earlier := self._replies.passages.get(self._key):
                yield from self._match("earlier", earlier, endings, fits)
            if (forced := matcher.forced_bytes()) and (token := self._forced(forced, matcher)) is not None:
                yield _Hint(token, ("forced", self._start(token)), _FORCED)

    def _match(
        self, source: str, passage: _Passage, endings: list[tuple[bytes, float]], fits: Callable[[int], bool]
    ) -> Iterator[_Hint]:
        """The hint of the first ending that the passage goes on from, if there is one."""
        for ending, chance in endings:
            found = Counter(islice(passage.after(ending), _PLACES)).most_common()
            if votes := {token: count for token, count in found if token is not None and fits(token)}:
                token = next(iter(votes))
                kind = source, len(ending) >= _LONG, len(votes) == 1, self._start(token)
                yield _Hint(token, kind, chance * votes[token] / sum(votes.values()))
                return

    def _forced(self, forced: bytes, matcher: Matcher) -> int | None:
        """A model writes long tokens: a recent one that holds all the forced bytes, or one that goes on."""
        spellings = self._vocabulary.tokens
        latest = [*self._prompt.tokens[-_RECENT:], *self._text.tokens[-_RECENT:]][-_RECENT:]
        recent = (token for token in reversed(latest) if token < len(spellings))
        holding = [
            token for token in recent if spellings[token].removeprefix(forced) not in (spellings[token], b"")
        ]
        onward = _first_token(self._vocabulary, matcher.completion()[: len(forced) + 1])
        choices = (*holding, onward, _first_token(self._vocabulary, forced))
        return next((token for token in choices if token is not None and matcher.fits(token)), None)

    def _start(self, token: int) -> Hashable:
        """How a token starts: with a space or not, and then with which sort of character."""
        found = _START.match(self._vocabulary.tokens[token])
        return found and (found[1], found.lastindex)


def _first_token(vocabulary: Vocabulary, text: bytes) -> int | None:
    """The longest token that the text starts with."""
    starts = (vocabulary.id_of(text[:size]) for size in range(min(len(text), _LONGEST), 0, -1))
    return next((token for token in starts if token is not None), None)
