"""Find phrases, as whole words, in a text that comes a few bytes at a time.

Text and phrases are folded alike and cut into *units*: a word, or one other character. `Shivers  down,` is
`shivers`, a space, a space, `down` and a comma. The phrases are a trie of units, so the work for a token does
not grow with their number. A word is a unit only once it is over, since `cat` may yet become `catalog`.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from operator import itemgetter
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.checks import Flag, ListOf, Text
from nobody_sampler.constraints import compiling
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.base import ProcessorPriority, Runner, ShiftStep
from nobody_sampler.steps.candidates import Candidates
from nobody_sampler.steps.characters import INVISIBLE, Reading, characters
from nobody_sampler.steps.patterns import PatternFinder, checked_pattern
from nobody_sampler.steps.pick import Environment, Pick
from nobody_sampler.vocabulary import Vocabulary, derived

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character is a unit.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
_LETTER = f"[^\\W_{_UNSPACED}\U00020000-\U0003ffff]"
is_letter = re.compile(_LETTER).match

_END = "\uffff"  # no character, so it ends a word and is in no phrase
# In these scripts, from Hebrew to those of India, a mark is part of its word.
_MARKED = range(0x590, 0x1AB0)
# Two letters that folding removes. They stand for a word that no phrase has: in another script, or in those.
_OTHER_WORDS = ("\u017f", "\u0958")
_SAME = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u017f": "s", "\u0958": "\u0915\u093c"}
_NODE_BYTES = 260


@cache
def _units() -> re.Pattern[str]:
    """An underscore joins `first_name`, and is no part of the word in Markdown's `_emphasis_`."""
    marks = "".join(char for char in map(chr, _MARKED) if unicodedata.category(char)[0] == "M")
    mark = f"(?<=[{chr(_MARKED[0])}-{chr(_MARKED[-1])}])[{marks}]"
    return re.compile(rf"{_LETTER}++(?:{mark}|_*+{_LETTER}++)*+(?:_++\Z)?|.", re.DOTALL)


class _Folding(dict[int, str]):
    """A table for `str.translate` that gives one spelling to the characters that a reader takes for one."""

    def __init__(self, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self.update({ord(char): same for char, same in _SAME.items()})
        if not case_sensitive:
            self.update({0x130: "i", 0x131: "i"})  # Turkish pairs its two i's with other capitals

    def __missing__(self, code: int) -> str:
        char = " " if chr(code).isspace() else chr(code)
        return self.setdefault(code, char if self._case_sensitive else char.casefold())


class _SortedTokens:
    """A vocabulary's tokens, sorted by their folded characters, so that those with a prefix are a range."""

    def __init__(self, vocabulary: Vocabulary, case_sensitive: bool, is_last: bool, escapes: bool) -> None:
        folding = _Folding(case_sensitive)
        texts = [characters(text, is_last, escapes)[0].translate(folding) for text in vocabulary.texts]
        texts = [re.sub(" +", " ", text) if "  " in text else text for text in texts]  # more change nothing
        order = sorted(range(len(texts)), key=texts.__getitem__)
        self.texts, self.ids = [texts[token] for token in order], np.array(order, np.intp)

    def has(self, prefix: str) -> bool:
        return (at := bisect_left(self.texts, prefix)) < len(self.texts) and self.texts[at].startswith(prefix)

    def end_of(self, prefix: str) -> int:
        return bisect_right(self.texts, prefix, key=itemgetter(slice(len(prefix))))


def _sorted_tokens(vocabulary: Vocabulary) -> dict[tuple[bool, bool, bool], _SortedTokens]:
    return {}


class PhraseFinder:
    """Phrases and stems. It has no state: `read` leads from one `Reading` to the next."""

    def __init__(
        self, phrases: tuple[str, ...], stems: tuple[str, ...], case_sensitive: bool, limits: Limits
    ) -> None:
        self._case_sensitive = case_sensitive
        self._folding, self._split = _Folding(case_sensitive), _units().findall
        self._edges: list[dict[str, int]] = [{}]
        self._phrase_at: dict[int, str] = {}
        self._stem_at: dict[int, str] = {}
        for texts, ends in ((phrases, self._phrase_at), (stems, self._stem_at)):
            for text in texts:
                for spelling in _spellings(text):
                    ends.setdefault(self._added(spelling), text)
                if self.size > max(limits.max_cache_bytes, DEFAULT_LIMITS.max_cache_bytes):
                    raise limits.exceeded(
                        "max_cache_bytes", "The list takes too much memory", BanPhrases.name
                    )
        last_units = {unit for edges in self._edges for unit, to in edges.items() if to in self._stem_at}
        self._stem_sizes: dict[str, tuple[int, ...]] = {}  # by the first two characters
        for start, size in sorted({(unit[:2], len(unit)) for unit in last_units}):
            self._stem_sizes[start] = (*self._stem_sizes.get(start, ()), size)
        self._units = {unit for edges in self._edges for unit in edges}
        self._sorted_units = [*sorted(self._units), "\U0010ffff"]

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return _NODE_BYTES * len(self._edges)

    def _added(self, spelling: str) -> int:
        """Put a phrase in the trie, and return its last node."""
        units = self._split(spelling.strip("\r\n\ufeff").translate(self._folding) + _END)[:-1]
        visible = [at for at, unit in enumerate(units) if unit != " "]
        # A space at an edge says something only beside punctuation, as in " - ".
        start = visible[0] if is_letter(units[visible[0]]) else 0
        end = visible[-1] + 1 if is_letter(units[visible[-1]]) else None
        node = 0
        for unit in units[start:end]:
            node = self._edges[node].setdefault(unit, len(self._edges))
            if node == len(self._edges):
                self._edges.append({" ": node} if unit == " " else {})  # more spaces change nothing
        return node

    def read(self, reading: Reading, data: bytes, is_last: bool, escapes: bool) -> tuple[Reading, list[str]]:
        """The reading after `data`, and the phrases that it completes. `escapes` reads `\\n` as a newline."""
        nodes, word, unread = reading
        if data[:1] == b" " and data[1:].isalpha() and not (unread or is_last or word[-1:] == "_"):
            units = [word, " "] if word else [" "]  # the commonest kind of token, in a fraction of the time
            word = (data if self._case_sensitive else data.lower())[1:].decode()
        else:
            units, word, unread = self._cut(word, unread + data, is_last, escapes)
        edges, found = self._edges, []
        for unit in units:
            reached = []
            if self._stem_at:
                found += self._stems_of(unit, nodes)
            for node in (*nodes, 0):
                if (after := edges[node].get(unit)) and after not in reached:
                    reached.append(after)
                    if after in self._phrase_at:
                        found.append(self._phrase_at[after])
            nodes = tuple(reached)
        if self._stem_at and (stems := self._stems_of(word, nodes)):
            return ((), _OTHER_WORDS[0], unread), found + stems
        if word and word not in self._units:
            bare = word.rstrip("_")
            if not self._sorted_units[bisect_left(self._sorted_units, bare)].startswith(bare):
                nodes, word = (), other_word(word)
        return (nodes, word, unread), found

    def _stems_of(self, word: str, nodes: tuple[int, ...]) -> list[str]:
        """The stems that end somewhere in this word."""
        sizes = self._stem_sizes.get(word[:1], ()) + self._stem_sizes.get(word[:2], ())
        if not sizes:
            return []
        ends = [
            self._edges[node].get(word[:size]) for size in sizes if size <= len(word) for node in (*nodes, 0)
        ]
        return [self._stem_at[end] for end in dict.fromkeys(ends) if end in self._stem_at]

    def _cut(self, word: str, data: bytes, is_last: bool, escapes: bool) -> tuple[list[str], str, bytes]:
        """The units that are complete, the word in progress, and the bytes that cannot be read yet."""
        text, unread = characters(data, is_last, escapes)
        units = self._split(word + text.translate(self._folding) + _END * is_last)
        return units, units.pop() if units and is_letter(units[-1]) else "", unread

    def would_end_on_phrase(self, reading: Reading, escapes: bool) -> bool:
        """Would the text hold one more phrase if it ended here?"""
        nodes, word, unread = reading
        if unread or word[-1:] == "_":
            return bool(self.read(reading, b"", True, escapes)[1])
        for node in (0, *nodes):  # noqa: SIM110 (a generator is slower, and this runs for every token)
            if self._edges[node].get(word) in self._phrase_at:
                return True
        return False

    def continuing(self, reading: Reading, vocabulary: Vocabulary, is_last: bool, escapes: bool) -> Ids:
        """The tokens that complete a phrase which has begun before them. The reading has no unread bytes."""
        known, way = derived(vocabulary, _sorted_tokens), (self._case_sensitive, is_last, escapes)
        tokens = known.get(way) or known.setdefault(way, _SortedTokens(vocabulary, *way))
        found, prefixes = [tokens.ids[:0]], list(set(self._rests(reading, tokens)))
        for prefix in prefixes:
            after, phrases = self.read(reading, prefix.encode(), False, False)
            low, high = bisect_left(tokens.texts, prefix), tokens.end_of(prefix)
            if phrases:
                found.append(tokens.ids[low:high])
            elif self.would_end_on_phrase(after, False):  # the next character says if the word is over
                at = bisect_right(tokens.texts, prefix)
                found.append(tokens.ids[low : at if is_last else low])
                while at < high:
                    at = tokens.end_of(longer := tokens.texts[at][: len(prefix) + 1])
                    prefixes += [] if is_letter(longer[-1]) else [longer]
        return np.concatenate(found)

    def _rests(self, reading: Reading, tokens: _SortedTokens) -> Iterator[str]:
        """What is missing of each phrase under way, where some token starts with that."""
        nodes, word, _ = reading
        stack = [(node, "") for node in nodes]  # each with the text that leads to it, from the word's start
        stack += [(0, word[:at]) for at in range(len(word)) if not at or not word[at:].strip("_")]
        while stack:
            node, before = stack.pop()
            for unit, after in self._edges[node].items():
                text = before + unit
                if tokens.has(text[len(word) :]) if text.startswith(word) else word.startswith(text):
                    stack.append((after, text))
                    if after in self._phrase_at or after in self._stem_at:
                        yield text[len(word) :]


def other_word(word: str) -> str:
    """A word that is in no phrase, and that any text after it ends at the same place as this one."""
    bare = word.rstrip("_")
    return word and _OTHER_WORDS[ord(bare[-1]) in _MARKED] + word[len(bare) :]


def is_idle(reading: Reading) -> bool:
    """Is it sure that no phrase has begun?"""
    nodes, word, unread = reading
    return not nodes and not unread and word in ("", *_OTHER_WORDS)


def _spellings(phrase: str) -> list[str]:
    """The phrase composed and decomposed, with and without the invisible characters in it."""
    texts = [phrase, *filter(str.strip, [INVISIBLE.sub("", phrase)])]
    forms = (unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD"))
    return list(dict.fromkeys([*texts, *forms]))


Finder = PhraseFinder | PatternFinder
_finders: Table[BanPhrases, list[Finder]] = Table(PROCESS, 1000, 1)  # a config is compiled for every sequence


def finders_of(step: BanPhrases, limits: Limits) -> list[Finder]:
    """One finder for the step's phrases and stems, and one for each of its patterns."""
    if (known := _finders[step]) is not None:
        return known
    words = PhraseFinder(step.phrases, step.stems, step.case_sensitive, limits)
    with compiling(DEFAULT_LIMITS, step.name):
        finders: list[Finder] = [PatternFinder(pattern, step.case_sensitive) for pattern in step.patterns]
    size = words.size + sum(2 * len(text) + 200 for text in (*step.phrases, *step.stems, *step.patterns))
    return _finders.put(step, [words, *finders] if step.phrases or step.stems else finders, size)


def _quoted(phrase: Any) -> Any:
    if isinstance(phrase, int | float):
        raise ValueError("A phrase is a text, so put it in quotes")
    return phrase


def _visible(phrase: str) -> str:
    if not phrase.replace("\ufeff", "").strip():
        raise ValueError("A phrase needs a character that is not whitespace")
    return phrase


def _as_list(phrases: Any) -> Any:
    if isinstance(phrases, set | frozenset):  # in a fixed order, so that equal sets give equal configs
        return sorted(phrases, key=str)
    return (phrases,) if isinstance(phrases, str) else phrases


def _checked_patterns(given: Any, as_texts: Any) -> Any:
    with compiling(DEFAULT_LIMITS, BanPhrases.name):
        for at, pattern in enumerate(patterns := as_texts(given)):
            try:
                checked_pattern(pattern)
            except SamplerError as error:
                error.place = f"patterns[{at}]"
                raise
    return patterns


_Phrase = Annotated[Text, Field(max_length=1000), BeforeValidator(_quoted), AfterValidator(_visible)]
_Phrases = Annotated[ListOf[_Phrase], BeforeValidator(_as_list)]
_Patterns = Annotated[
    ListOf[_Phrase], Field(max_length=100), BeforeValidator(_as_list), WrapValidator(_checked_patterns)
]


class BanPhrases(ShiftStep):
    """Keep phrases, stems and patterns out of the generated text, in any tokenization.

    Banning the phrase `cat` also bans `Cat,` and allows `catalog`. A pick that would complete a phrase is
    thrown away, and all the steps run again without it, so this step's place among them does not matter. It
    never gives way to a constraint. See [Banning phrases](banning-phrases.md).
    """

    name = "ban_phrases"
    priority = ProcessorPriority.HIGH
    off_at = 0

    phrases: _Phrases = Field(default=(), description="A list of texts, each of at most 1,000 characters.")
    case_sensitive: Flag = Field(default=False, description="Whether `Cat` differs from `cat`.")
    stems: _Phrases = Field(default=(), description="A list of phrases whose last word may have any ending.")
    patterns: _Patterns = Field(default=(), description="A list of at most 100 regular expressions.")

    @model_validator(mode="after")
    def _has_a_list(self) -> Self:
        if self.model_fields_set <= {"case_sensitive"}:
            raise ConfigError("There is nothing to ban.", remedy="Give phrases, stems or patterns.")
        return self

    @property
    def is_off(self) -> bool:
        return not (self.phrases or self.stems or self.patterns)

    def __str__(self) -> str:
        count = len(self.phrases) + len(self.stems) + len(self.patterns)
        return super().__str__() if count <= 3 else f"{self.name}({count:,} phrases)"

    def start(self, environment: Environment) -> Runner:
        environment.needed_vocabulary("to find phrases in the text")
        return self

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """Nothing happens here: the chain judges the finished pick, in `sampling/banning.py`."""
        return candidates
