"""Guess the tokens to come, so that one pass of the model can give the logits for several picks.

A guess is the token with the best odds among a few hints, one from each source:

    text, prompt, earlier    what followed the text's ending in the text, in the prompt, and in earlier
                             replies and looks aside under the same constraint
    word                     what follows the text's last word in the prompt
    outline                  what followed the same punctuation in those replies, whatever their words
    new                      a word that the last prompt lacked, and that the text has not used yet
    forced                   the bytes that the constraint forces, cut into tokens as they were earlier

    an earlier reply    {"name": "Tomas Vega", "age": 52}
    the prompt          ... Mara Olsen is 34 ...
    the text            {"name": "
    the guesses         Mara (new)   Olsen (word)   ", (outline)   "age": (earlier)   34 (new)

Endings are compared as bytes, since a word has other tokens behind a quote than behind a space. A hint's log
odds are a weighted sum of its traits, and the tokens that really come correct the weights, by gradient
descent. A guess never decides a pick, so a wrong one costs only time.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from nobody_sampler.errors import LimitError
from nobody_sampler.masking.matching import Matcher
from nobody_sampler.vocabulary import Vocabulary, derived

# The weights before any learning, fitted to SmolLM2's extractions. A hint has one of the seven `_ROLES`.
_TRAITS = ("digit", "rest", "start", "name", "next", "end", "mark", "size", "dissent")
_WEIGHTS = {
    "text": (-3.5, -3.3, -5.2, -3.1, -3.3, -3.0, -0.1, 4.6, -1.0),
    "prompt": (0.4, -1.1, -3.3, 1.0, -2.9, -3.1, -1.7, 2.9, -3.1),
    "earlier": (-3.2, -3.7, -3.7, -2.7, -0.9, -1.9, -1.3, 2.7, -2.6),
    "word": (4.4, 1.0, 0.8, 1.3, -1.4, -0.7, 0.8, -0.7, -0.9),
    "outline": (-3.5, -1.7, -4.1, -2.2, -2.2, -1.2, 1.4, 1.4, -2.4),
    "new": (1.3, 2.5, -0.2, 0.9, 0.9, 0.9, 0.9, 3.9, -1.2),
    "forced": (2.1, 3.6, 3.1, 2.1, 2.1, 4.2, -0.3, 1.5, 0.0),
}
_LEARNING_RATE = 0.25
_SUREST = 50  # in log odds, so that no run of replies can make them overflow
_WORD, _LAST_WORD = re.compile(rb"[\w\x80-\xff]+"), re.compile(rb"(?<![\w\x80-\xff])[\w\x80-\xff]+\Z")
_ROLES = re.compile(  # what a token does, by the byte before it and its own first bytes
    rb"""(?sx) (?P<digit> . \d )
             | (?P<rest> [\w\x80-\xff]{2} )     # goes on with a word
             | (?P<start> . [\w\x80-\xff] )     # starts one, with no space
             | (?P<name> . [ ] [A-Z] )
             | (?P<next> . [ ] [\w\x80-\xff] )  # any other word behind a space
             | (?P<end> [\w\x80-\xff] )         # punctuation behind a word
             | (?P<mark> )"""
)
_CHARACTER = re.compile(rb"(?s).[\x80-\xbf]*")
_SIZES = (48, 24, 12, 8, 5, 3, 2, 1)  # of the endings that are looked for, in bytes
_LONGEST_TOKEN = 24  # bytes
_RECENT = 64  # tokens
_LEAD = 4  # tokens that are kept in front of a look aside
_PLACES = 8  # the latest matches of an ending, which vote
_KEPT_CONSTRAINTS, _KEPT_TOKENS = 32, 4096  # for each vocabulary, and for each of those constraints
_KEPT_BYTES = 4096  # of a prompt's end, whose words the next prompt is compared with

_Traits = dict[tuple[str, str], float]  # by source and trait


class Guess(NamedTuple):
    """A token, and a rough probability that it comes next if the guesses before it were right."""

    token: int
    chance: float


class _Hint(NamedTuple):
    """A token that one source expects, the bytes that it matched, and the share of votes for others."""

    source: str
    token: int
    size: int
    dissent: float = 0.0


def _spelled(vocabulary: Vocabulary, tokens: list[int]) -> list[bytes]:
    spellings = vocabulary.tokens
    return [spellings[token] if token < len(spellings) else b"" for token in tokens]


def _outlined(vocabulary: Vocabulary, tokens: list[int]) -> list[bytes]:
    """The tokens' bytes, with one `_` for each run of words: `{"_": "_", "_": _}`."""
    pieces = [b"_" if _WORD.search(piece) else piece for piece in _spelled(vocabulary, tokens)]
    return [b"" if before == piece == b"_" else piece for before, piece in pairwise([b"", *pieces])]


class _Passage:
    """Some tokens, searched as text."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        tokens: list[int],
        spell: Callable[[Vocabulary, list[int]], list[bytes]] = _spelled,
    ) -> None:
        self._vocabulary, self._spell = vocabulary, spell
        self.tokens: list[int] = []
        self.text = bytearray()
        self._ends = [0]
        self.become(tokens)

    def become(self, tokens: list[int]) -> None:
        """Hold these tokens. It is quick if they go on from those that it held."""
        kept = len(self.tokens) if tokens[: len(self.tokens)] == self.tokens else 0
        self.tokens = []  # so that after an interrupt it starts again
        pieces = self._spell(self._vocabulary, tokens[kept:])
        self.text[self._ends[kept] :] = b"".join(pieces)
        self._ends[kept:] = accumulate(map(len, pieces), initial=self._ends[kept])
        self.tokens = tokens.copy()

    def hint(self, source: str, endings: list[bytes], fits: Callable[[int], bool]) -> _Hint | None:
        """The hint of the first ending that the passage goes on from, if there is one."""
        for ending in endings:
            found = Counter(islice(self._after(ending), _PLACES)).most_common()
            if votes := {token: count for token, count in found if token is not None and fits(token)}:
                token = next(iter(votes))
                return _Hint(source, token, len(ending), 1 - votes[token] / sum(votes.values()))
        return None

    def _after(self, ending: bytes) -> Iterator[int | None]:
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


class _Earlier(NamedTuple):
    """The latest replies under one constraint, and the words of the last one's prompt."""

    replies: _Passage
    outline: _Passage
    words: frozenset[bytes]


class _Memory:
    """What the drafters of one vocabulary share. A constraint is known by its hash, and so not kept alive."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.earlier: dict[int, _Earlier] = {}
        self._weights = defaultdict[tuple[str, str], float](float)
        for source, row in _WEIGHTS.items():
            self._weights.update({(source, trait): each for trait, each in zip(_TRAITS, row, strict=True)})

    def add(self, vocabulary: Vocabulary, key: int, tokens: list[int], words: frozenset[bytes]) -> None:
        """An entry is replaced and never changed, since other threads may be reading it."""
        earlier = self.earlier.pop(key, None)
        tokens = [*(earlier.replies.tokens if earlier else ()), *tokens][-_KEPT_TOKENS:]
        outline = _Passage(vocabulary, tokens, _outlined)
        self.earlier[key] = _Earlier(_Passage(vocabulary, tokens), outline, words)
        for oldest in list(self.earlier)[:-_KEPT_CONSTRAINTS]:
            self.earlier.pop(oldest, None)

    def best(self, hints: list[tuple[int, _Traits]]) -> Guess:
        """The token whose hints have the best odds together."""
        chances = defaultdict[int, float](float)
        for (token, _), share in zip(hints, self._shares(hints), strict=True):
            chances[token] += share
        return Guess(*max(chances.items(), key=lambda item: item[1]))

    def learn(self, hints: list[tuple[int, _Traits]], came: int) -> None:
        """Take one step towards the weights under which the token that came is likelier."""
        shares = self._shares(hints)
        right = sum(share for (token, _), share in zip(hints, shares, strict=True) if token == came)
        for (token, traits), share in zip(hints, shares, strict=True):
            error = (share / right if token == came else 0) - share
            for trait, amount in traits.items():
                self._weights[trait] += _LEARNING_RATE * error * amount

    def _shares(self, hints: list[tuple[int, _Traits]]) -> list[float]:
        """Each hint's probability. What they leave of 1 is that all are wrong."""
        sums = (sum(self._weights[trait] * amount for trait, amount in traits.items()) for _, traits in hints)
        odds = [math.exp(max(-_SUREST, min(each, _SUREST))) for each in sums]
        return [each / (1 + sum(odds)) for each in odds]


class Drafter:
    """Makes the guesses for one sequence."""

    def __init__(self, vocabulary: Vocabulary, constraint: Hashable, end_ids: Sequence[int]) -> None:
        self._vocabulary, self._key, self._end_ids = vocabulary, hash(constraint), end_ids
        self._prompt, self._text = _Passage(vocabulary, []), _Passage(vocabulary, [])
        self._memory = derived(vocabulary, _Memory)
        self._words: list[bytes] = []  # of the prompt
        self._hinted: list[tuple[int, list[tuple[int, _Traits]]]] = []  # the guesses after `_text`

    def begin(self, prompt: list[int]) -> None:
        """Take these tokens as the prompt. Otherwise it is the history at the first guess."""
        self._prompt.become(prompt)
        self._words = list(dict.fromkeys(_WORD.findall(bytes(self._prompt.text[-_KEPT_BYTES:]))))

    def remember(self, tokens: list[int]) -> None:
        """Keep a finished reply, behind the token that came before it, for later ones to guess from."""
        self._learn(tokens[1:])
        self._memory.add(self._vocabulary, self._key, tokens, frozenset(self._words))

    def remember_aside(self, text: list[int], start: int) -> None:
        """Keep a look aside, which is the text from `start` on, behind the few tokens that led to it."""
        self._learn(text)
        earlier = self._memory.earlier.get(self._key)
        words = earlier.words if earlier else frozenset()
        self._memory.add(self._vocabulary, self._key, text[max(start - _LEAD, 0) :], words)

    def _learn(self, text: list[int]) -> None:
        """Check the latest guesses, up to the first wrong one, against the tokens after the prompt."""
        hinted, self._hinted, start = self._hinted, [], len(self._text.tokens)
        if text[:start] == self._text.tokens:
            for (guessed, hints), token in zip(hinted, text[start:], strict=False):
                self._memory.learn(hints, token)
                if guessed != token:
                    break

    def guesses(self, history: list[int], matcher: Matcher | None) -> Iterator[Guess]:
        """Guess on from the history until the text would end or nothing is known. It moves `matcher`."""
        if not self._prompt.tokens or history[: len(self._prompt.tokens)] != self._prompt.tokens:
            self._hinted = []
            self.begin(history)
        self._learn(text := history[len(self._prompt.tokens) :])
        self._text.become(text)
        hinted, recent = self._hinted, history[-_RECENT:]
        start = max(len(recent) - len(text) - 1, 0)  # an earlier reply is kept from the token before it too
        with suppress(LimitError):  # what is too much work after a guess may never come up
            while hints := [
                self._weighed(hint, recent) for hint in self._hints(recent, start, matcher) if hint
            ]:
                hinted.append(((guess := self._memory.best(hints)).token, hints))
                if guess.token in self._end_ids:
                    return
                yield guess
                recent.append(guess.token)
                if matcher is not None:
                    matcher.accept(guess.token)

    def _weighed(self, hint: _Hint, recent: list[int]) -> tuple[int, _Traits]:
        """The hint's token and traits."""
        last = b"".join(_spelled(self._vocabulary, recent[-1:]))[-1:] or b" "
        role = _ROLES.match(last + self._vocabulary.tokens[hint.token])
        assert role and role.lastgroup
        traits = {"any": 1, role.lastgroup: 1, "size": math.log1p(hint.size) / 2, "dissent": hint.dissent}
        return hint.token, {(hint.source, trait): amount for trait, amount in traits.items()}

    def _hints(self, recent: list[int], start: int, matcher: Matcher | None) -> Iterator[_Hint | None]:
        """What each source expects after the recent tokens, of which those from `start` on are the reply."""
        vocabulary, pieces = self._vocabulary, _spelled(self._vocabulary, recent)
        fits = cache(matcher.fits) if matcher is not None else lambda token: token < len(vocabulary)
        endings = _endings(pieces)
        word = found[0] if (found := _LAST_WORD.search(b"".join(pieces)[-_LONGEST_TOKEN:])) else b""
        yield self._text.hint("text", endings, fits)
        yield self._prompt.hint("prompt", endings, fits)
        yield self._prompt.hint("word", [b" " + word, b" " + word.lower()] if word else [], fits)
        earlier = self._memory.earlier.get(self._key)
        yield (before := earlier.replies.hint("earlier", endings, fits) if earlier else None)
        if matcher is not None and (forced := matcher.forced_bytes()):
            token = before.token if before else self._forced(forced, recent, matcher)
            yield None if token is None else _Hint("forced", token, min(len(forced), _LONGEST_TOKEN))
        if earlier:
            yield (
                like := earlier.outline.hint("outline", _endings(_outlined(vocabulary, recent[start:])), fits)
            )
            known = earlier.words.union(_WORD.findall(b"".join(pieces[start:])))
            new = [each for each in self._words if each.startswith(word) and each not in known]
            # A value starts as the one in its place did, but a look aside mostly reads a number.
            starts = [word or (vocabulary.tokens[like.token] if like else b""), b"0" * (matcher is None)]
            for sort in dict.fromkeys(map(_sort, starts)):
                words = [each for each in new if _sort(each) == sort]
                token = _first_token(vocabulary, words[0][len(word) :]) if words else None
                if token is not None and fits(token):
                    yield _Hint("new", token, len(word), 1 - 1 / len(words))

    def _forced(self, forced: bytes, recent: list[int], matcher: Matcher) -> int | None:
        """A model writes long tokens: a recent one that holds all the forced bytes, or one that goes on."""
        pieces = zip(recent, _spelled(self._vocabulary, recent), strict=True)
        holding = [token for token, piece in pieces if piece.startswith(forced) and piece != forced]
        onward = _first_token(self._vocabulary, matcher.completion()[: len(forced) + 1])
        choices = (*reversed(holding), onward, _first_token(self._vocabulary, forced))
        return next((token for token in choices if token is not None and matcher.fits(token)), None)


def _endings(pieces: list[bytes]) -> list[bytes]:
    """The endings of this text that are looked for, from the longest."""
    text = b"".join(pieces)
    return list(dict.fromkeys(text[-size:] for size in _SIZES if text))


def _sort(word: bytes) -> tuple[bool, bool, bool]:
    """Whether it starts with a digit, with a capital, and with a word at all."""
    return word[:1].isdigit(), word[:1].isupper(), bool(_WORD.match(word))


def _first_token(vocabulary: Vocabulary, text: bytes) -> int | None:
    """The token that a tokenizer would likely start the text with: byte pairs merge in the order of ids."""
    pieces = _CHARACTER.findall(text[:_LONGEST_TOKEN])
    while True:
        pairs = (vocabulary.id_of(left + right) for left, right in pairwise(pieces))
        if not (merges := [(token, at) for at, token in enumerate(pairs) if token is not None]):
            return vocabulary.id_of(pieces[0]) if pieces else None
        _, at = min(merges)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
