"""Read a sequence's text for its banned phrases, and find the tokens that would complete one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nobody_sampler.caches import PROCESS, Ceiling, Table
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.characters import BLANK, Reading, characters
from nobody_sampler.steps.patterns import PatternFinder
from nobody_sampler.steps.phrases import BanPhrases, Finder, PhraseFinder, finders_of, is_letter, other_word
from nobody_sampler.steps.pick import Environment
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.vocabulary import derived

Readings = tuple[Reading, ...]  # one for each way in which the guard reads the text
Ending = tuple[int, ...]

_SHORT_TOKENS = 400
_MOST_ENDINGS = 512  # whose phrases a guard remembers

_IN_ESCAPE = b"\\\"'/0123456789ABCDEFUabcdefnrtuvx"

_completing: Table[object, Ids] = Table(PROCESS, 400, 8)  # the tokens that a finder refuses after a reading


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
        in_character, in_escape: flag the tokens that may go on with half a character, or half an escape.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        texts = vocabulary.texts
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        first = np.array([text[0] if text else 0x80 for text in texts])  # no text leaves all as it is
        # An underscore may join two words, and a backslash may spell a letter.
        breaks = [byte for byte in range(128) if not is_letter(chr(byte)) and byte not in b"_\\"]
        self.word_breaks = np.where(np.isin(first, breaks), -np.inf, 0).astype(np.float32)
        self.in_character = (first >= 0x80) & ((first < 0xC0) | (lengths < 4))
        self.in_escape = self.in_character | np.isin(first, list(_IN_ESCAPE))
        by_length = lengths.argsort(kind="stable")[np.count_nonzero(lengths == 0) :][:_SHORT_TOKENS].tolist()
        self.short: list[int] = sorted(by_length, key=lambda t: (len(texts[t]), not texts[t].islower()))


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
        self.ceiling.enforce()
        named = [token for token in self._spelled if self.read(readings, self.text_of(token), is_last)[1]]
        ways = zip(self._ways, readings, strict=False)
        texts = (self._completing(finder, reading, is_last, escapes) for (finder, escapes), reading in ways)
        return np.concatenate([np.array(named, np.intp), *texts])

    def _completing(self, finder: Finder, reading: Reading, is_last: bool, escapes: bool) -> Ids:
        key = derived(self.vocabulary, TokenKinds), finder, reading, is_last, escapes
        if (ids := _completing[key]) is None:
            if isinstance(finder, PatternFinder):
                ids = finder.completing(reading, self.vocabulary, is_last, escapes)
            else:
                ids = self._completing_phrase(finder, reading, is_last, escapes)
            _completing.put(key, ids, len(ids))
        return ids

    def _completing_phrase(self, finder: PhraseFinder, reading: Reading, is_last: bool, escapes: bool) -> Ids:
        """The tokens that complete a phrase, from those of a simpler reading. Only `BLANK` has none."""
        nodes, word, unread = reading
        texts, kinds = self.vocabulary.texts, derived(self.vocabulary, TokenKinds)
        simpler = partial(self._completing, finder, is_last=is_last, escapes=escapes)
        sure = doubtful = np.arange(0)
        if unread:  # most tokens leave the character or the escape unfinished
            may_go_on = kinds.in_escape if b"\\" in unread else kinds.in_character
            broken = characters(unread, True, escapes)[0].encode()
            after, found = finder.read((nodes, word, b""), broken, False, False)
            sure = np.arange(len(texts)) if found else simpler(after)
            sure, doubtful = sure[~may_go_on[sure]], np.flatnonzero(may_go_on)
        elif reading == BLANK and escapes:
            doubtful = np.append(simpler(BLANK, escapes=False), np.flatnonzero([b"\\" in t for t in texts]))
        elif reading == BLANK:
            doubtful = np.arange(len(texts))
        else:
            sure = finder.continuing(reading, self.vocabulary, is_last, escapes)
            if reading == (bare := ((), other_word(word), b"")):
                doubtful = simpler(BLANK)
            else:
                sure = np.append(sure, simpler(bare))
        tried = [t for t in doubtful.tolist() if finder.read(reading, texts[t], is_last, escapes)[1]]
        return np.append(sure, np.array(tried, np.intp))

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
