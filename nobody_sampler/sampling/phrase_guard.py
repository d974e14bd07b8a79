"""Read a sequence's text for its banned phrases, and find the tokens that would complete one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nobody_sampler.caches import PROCESS, Ceiling, Table
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.characters import BLANK, Reading, Spelled
from nobody_sampler.steps.patterns import PatternFinder
from nobody_sampler.steps.phrases import BanPhrases, PhraseFinder, finders_of, is_idle, is_letter
from nobody_sampler.steps.pick import Environment
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.vocabulary import derived

Readings = tuple[Reading, ...]  # one for each way in which the guard reads the text
Ending = tuple[int, ...]

_SHORT_TOKENS = 400
_MOST_ENDINGS = 512  # whose phrases a guard remembers

_matching: Table[object, Ids] = Table(PROCESS, 400, 8)  # the tokens that complete a pattern after a reading


class Phrases(NamedTuple):
    """Where a text stands towards the banned phrases.

    Attributes:
        ending: under a constraint, tokens that finish the text without a phrase, if any are known.
        is_clean: the last token completed no phrase, and leads into no dead end.
    """

    readings: Readings
    ending: Ending | None = None
    is_clean: bool = True


class TokenKinds:
    """What the bans need to know of a vocabulary.

    Attributes:
        word_breaks: added to the logits, it drops the tokens that are sure to end a word.
        short: the tokens from which a way round a phrase is put together, letters first.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        texts = vocabulary.texts
        # An underscore may join two words, and a backslash may spell a letter.
        breaks = {bytes([byte]) for byte in range(128) if not is_letter(chr(byte))} - {b"_", b"\\"}
        self.word_breaks = np.where([text[:1] in breaks for text in texts], -np.inf, 0).astype(np.float32)
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        by_length = lengths.argsort(kind="stable")[np.count_nonzero(lengths == 0) :][:_SHORT_TOKENS].tolist()
        self.short: list[int] = sorted(by_length, key=lambda t: (len(texts[t]), not texts[t].islower()))


def _sorted_tokens(vocabulary: Vocabulary) -> tuple[list[bytes], list[int]]:
    order = sorted(range(len(vocabulary)), key=vocabulary.texts.__getitem__)
    return [vocabulary.texts[token] for token in order], order


def _holders(vocabulary: Vocabulary) -> WeakKeyDictionary[PhraseFinder, dict[tuple[bool, bool], list[int]]]:
    """For a list of phrases, the tokens that hold one all by themselves."""
    return WeakKeyDictionary()


class PhraseGuard:
    """Under a constraint it also reads the text with its escapes resolved, so that they hide no phrase.

    Args:
        spelled: the special tokens that a constraint makes part of the text; `None` without a constraint.
    """

    def __init__(
        self, steps: Sequence[BanPhrases], environment: Environment, spelled: Collection[int] | None
    ) -> None:
        assert environment.vocabulary is not None
        limits = environment.vocabulary.limits
        self.ceiling = Ceiling(limits.max_cache_bytes, PROCESS)
        finders = [finder for step in steps for finder in finders_of(step, limits)]
        self.ceiling.enforce()
        self.has_patterns = any(step.patterns for step in steps)
        self._ways = [(finder, escapes) for finder in finders for escapes in {False, spelled is not None}]
        self._in_endings: dict[tuple[Readings, bytes, bool], list[str]] = {}
        self.vocabulary, self.end_ids = environment.vocabulary, environment.end_ids
        self._spelled = spelled or ()
        self._stoppers: dict[tuple[str, ...], list[int]] = {}
        self.blank: Readings = tuple(
            finder.before_dropped_space()
            if isinstance(finder, PatternFinder) and self.vocabulary.strips_leading_space
            else BLANK
            for finder, _ in self._ways
        )

    def text_of(self, token: int) -> bytes:
        texts = self.vocabulary.tokens if token in self._spelled else self.vocabulary.texts
        return texts[token] if token < len(texts) else b""

    def joined(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.text_of, tokens))

    def read(self, readings: Readings, text: bytes, is_last: bool = False) -> tuple[Readings, list[str]]:
        """The readings after more text, and the phrases that it completes."""
        if len(readings) == 1:
            reading, found = self._ways[0][0].read(readings[0], text, is_last, False)
            return (reading,), found
        after, found = [], []
        for (finder, escapes), reading in zip(self._ways, readings, strict=False):
            reading, phrases = finder.read(reading, text, is_last, escapes)
            after.append(reading)
            found += phrases
        return tuple(after), found

    def phrases_in(self, readings: Readings, tokens: Ending, is_last: bool) -> list[str]:
        """The phrases that these tokens complete. The same ending is asked about at many places."""
        readings, found = self.read(readings, self.joined(tokens[:1]))
        if (rest := self._in_endings.get(key := (readings, self.joined(tokens[1:]), is_last))) is None:
            if len(self._in_endings) >= _MOST_ENDINGS:
                self._in_endings.clear()
            rest = self._in_endings[key] = self.read(*key)[1]
        return found + rest

    def ends_badly(self, readings: Readings, kind: type = object) -> bool:
        """Would the text hold a phrase if it ended here? Only the finders of this `kind` are asked."""
        for at, (finder, escapes) in enumerate(self._ways):
            if finder.would_end_on_phrase(readings[at], escapes) and isinstance(finder, kind):
                return True
        return False

    def completing(self, readings: Readings, is_last: bool) -> Ids:
        """Every text token that would complete a phrase after these readings, some of them twice."""
        doubtful, sure, of_patterns = list(self._spelled), list[int](), []
        for (finder, escapes), reading in zip(self._ways, readings, strict=False):
            if isinstance(finder, PatternFinder):
                of_patterns.append(self._matching(finder, reading, is_last, escapes))
            else:
                doubtful += self._holding(finder, is_last, escapes)
                sure += self._continuing(finder, reading, is_last, escapes)
        sure += (token for token in doubtful if self.read(readings, self.text_of(token), is_last)[1])
        return np.concatenate([np.array(sure, np.intp), *of_patterns])

    def _matching(self, finder: PatternFinder, reading: Reading, is_last: bool, escapes: bool) -> Ids:
        """The tokens that complete a match. After half an escape, each is read by itself."""
        spelled, texts, unread = derived(self.vocabulary, Spelled), self.vocabulary.texts, reading[2]
        key = spelled, finder.after(reading, ""), unread, is_last, escapes
        if (known := _matching[key]) is not None:
            return known
        if b"\\" in unread:
            sure, doubtful = spelled.tokens[:0], [*spelled.odd, *spelled.tokens.tolist()]
        else:
            state = finder.after(reading, "\ufffd" * bool(unread))
            sure, doubtful = spelled.tokens[finder.found_after(state, spelled, is_last)], spelled.odd
        others = [token for token in doubtful if finder.read(reading, texts[token], is_last, escapes)[1]]
        return _matching.put(key, ids := np.append(sure, np.array(others, np.intp)), len(ids))

    def _holding(self, finder: PhraseFinder, is_last: bool, escapes: bool) -> list[int]:
        known = derived(self.vocabulary, _holders).setdefault(finder, {})
        if (is_last, escapes) not in known:
            known[is_last, escapes] = [
                token
                for token, text in enumerate(self.vocabulary.texts)
                if (not escapes or b"\\" in text) and finder.read(BLANK, text, is_last, escapes)[1]
            ]
        return known[is_last, escapes]

    def _continuing(
        self, finder: PhraseFinder, start: Reading, is_last: bool, escapes: bool
    ) -> Iterator[int]:
        """Walk down the sorted tokens for as long as the text before them still makes a difference."""
        texts, tokens = derived(self.vocabulary, _sorted_tokens)
        stack = [(0, len(texts), 0, start, BLANK)]
        while stack:
            low, high, depth, reading, alone = stack.pop()
            if reading == alone or is_idle(reading):
                continue
            while low < high and len(texts[low]) == depth:
                if is_last and finder.read(reading, b"", True, escapes)[1]:
                    yield tokens[low]
                low += 1
            while low < high:
                prefix = texts[low][: depth + 1]
                end = bisect_right(texts, prefix, low, high, key=itemgetter(slice(depth + 1)))
                after, found = finder.read(reading, prefix[-1:], False, escapes)
                if found:
                    yield from tokens[low:end]
                else:
                    stack.append(
                        (low, end, depth + 1, after, finder.read(alone, prefix[-1:], False, escapes)[0])
                    )
                low = end

    def stoppers(self, stop_strings: tuple[str, ...]) -> list[int]:
        """The tokens that may complete a stop string."""
        if stop_strings not in self._stoppers:
            stops = tuple(stop.encode() for stop in stop_strings)
            ends = tuple(stop[at:] for stop in stops for at in range(1, len(stop)))
            self._stoppers[stop_strings] = [
                token
                for token, text in enumerate(self.vocabulary.tokens)
                if text.startswith(ends) or any(stop in text for stop in stops)
            ]
        return self._stoppers[stop_strings]
