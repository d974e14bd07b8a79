"""Find phrases, as whole words, in a text that comes a few bytes at a time.

Text and phrases are folded alike and cut into *units*: a word, or one other character. `Shivers  down,` is
`shivers`, a space, a space, `down` and a comma. The phrases are a trie of units, so the work for a token does
not grow with their number. A word is a unit only once it is over, since `cat` may yet become `catalog`.
"""

from __future__ import annotations

import codecs
import json
import re
import unicodedata
from bisect import bisect_left
from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from nobody_sampler.checks import Flag, ListOf, Text
from nobody_sampler.steps.base import ProcessorPriority, Runner, ShiftStep
from nobody_sampler.steps.candidates import Candidates
from nobody_sampler.steps.pick import Environment, Pick

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character is a unit.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
_LETTER = f"[^\\W_{_UNSPACED}\U00020000-\U0003ffff]"
is_letter = re.compile(_LETTER).match

_HEX = "[0-9a-fA-F]"
_HIGH_HALF = rf"\\u[dD][89abAB]{_HEX}{{2}}"
_ESCAPE = re.compile(
    rf"(?P<begun>(?:{_HIGH_HALF})?\\(?:u{_HEX}{{0,3}})?\Z|{_HIGH_HALF}\Z)"
    rf'|(?:{_HIGH_HALF})?\\u{_HEX}{{4}}|\\["\\/bfnrt]'
)
_END = "\uffff"  # no character, so it ends a word and is in no phrase
# In these scripts, from Hebrew to those of India, a mark is part of its word.
_MARKED = range(0x590, 0x1AB0)
# Two letters that folding removes. They stand for a word that no phrase has: in another script, or in those.
_OTHER_WORDS = ("\u017f", "\u0958")
_SAME = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u017f": "s", "\u0958": "\u0915\u093c"}

# The trie's nodes that the text has reached, the word in progress, and the bytes of an unfinished character.
Reading = tuple[tuple[int, ...], str, bytes]
BLANK: Reading = ((), "", b"")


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


class PhraseFinder:
    """One list of phrases. It has no state: `read` leads from one `Reading` to the next."""

    def __init__(self, phrases: tuple[str, ...], case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self._folding, self._split = _Folding(case_sensitive), _units().findall
        self._edges: list[dict[str, int]] = [{}]
        self._phrase_at: dict[int, str] = {}
        for phrase in phrases:
            for spelling in {phrase, *(unicodedata.normalize(form, phrase) for form in ("NFC", "NFD"))}:
                self._add(spelling, phrase)
        self._units = {unit for edges in self._edges for unit in edges}
        self._sorted_units = [*sorted(self._units), "\U0010ffff"]

    def _add(self, spelling: str, phrase: str) -> None:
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
        self._phrase_at.setdefault(node, phrase)

    def read(self, reading: Reading, data: bytes, is_last: bool, is_json: bool) -> tuple[Reading, list[str]]:
        """The reading after `data`, and the phrases that it completes. `is_json` reads `\\n` as a newline."""
        nodes, word, unread = reading
        if data[:1] == b" " and data[1:].isalpha() and not (unread or is_last or word[-1:] == "_"):
            units = [word, " "] if word else [" "]  # the commonest kind of token, in a fraction of the time
            word = (data if self._case_sensitive else data.lower())[1:].decode()
        else:
            units, word, unread = self._cut(word, unread + data, is_last, is_json)
        edges, found = self._edges, []
        for unit in units:
            reached = []
            for node in (*nodes, 0):
                if (after := edges[node].get(unit)) and after not in reached:
                    reached.append(after)
                    if after in self._phrase_at:
                        found.append(self._phrase_at[after])
            nodes = tuple(reached)
        if word and word not in self._units:
            stem = word.rstrip("_")
            if not self._sorted_units[bisect_left(self._sorted_units, stem)].startswith(stem):
                nodes, word = (), _OTHER_WORDS[ord(stem[-1]) in _MARKED] + word[len(stem) :]
        return (nodes, word, unread), found

    def _cut(self, word: str, data: bytes, is_last: bool, is_json: bool) -> tuple[list[str], str, bytes]:
        """The units that are complete, the word in progress, and the bytes that cannot be read yet."""
        text, used = codecs.utf_8_decode(data, "replace", is_last)
        unread = data[used:]
        if is_json and "\\" in text:
            text, begun = _unescaped(text + _END * is_last)
            unread = begun.encode() + unread
        units = self._split(word + text.translate(self._folding) + _END * is_last)
        return units, units.pop() if units and is_letter(units[-1]) else "", unread

    def would_end_on_phrase(self, reading: Reading, is_json: bool) -> bool:
        """Would the text hold one more phrase if it ended here?"""
        nodes, word, unread = reading
        if unread or word[-1:] == "_":
            return bool(self.read(reading, b"", True, is_json)[1])
        for node in (0, *nodes):  # noqa: SIM110 (a generator is slower, and this runs for every token)
            if self._edges[node].get(word) in self._phrase_at:
                return True
        return False


def is_idle(reading: Reading) -> bool:
    """Is it sure that no phrase has begun?"""
    nodes, word, unread = reading
    return not nodes and not unread and word in ("", *_OTHER_WORDS)


def _unescaped(text: str) -> tuple[str, str]:
    """The text with JSON's escapes read, and an escape at its end that is not complete."""
    parts, done = [], 0
    for escape in _ESCAPE.finditer(text):
        parts.append(text[done : escape.start()])
        if escape["begun"]:
            return "".join(parts), escape[0]
        parts.append(json.loads(f'"{escape[0]}"'))
        done = escape.end()
    return "".join(parts) + text[done:], ""


finder_of = lru_cache(maxsize=16)(PhraseFinder)  # a config is compiled again for every sequence


def _visible(phrase: str) -> str:
    if not phrase.replace("\ufeff", "").strip():
        raise ValueError("A phrase needs a character that is not whitespace")
    return phrase


def _as_list(phrases: Any) -> Any:
    if isinstance(phrases, set | frozenset):  # in a fixed order, so that equal sets give equal configs
        return sorted(phrases, key=str)
    return (phrases,) if isinstance(phrases, str) else phrases


_Phrase = Annotated[Text, Field(max_length=1000), AfterValidator(_visible)]


class BanPhrases(ShiftStep):
    """Keep these phrases out of the generated text, as whole words and in any tokenization.

    Banning `cat` also bans `Cat,` and allows `catalog`. A pick that would complete a phrase is thrown away,
    and all the steps run again without it, so this step's place among them does not matter. It never gives
    way to a constraint. See [Banning phrases](banning-phrases.md).
    """

    name = "ban_phrases"
    priority = ProcessorPriority.HIGH
    off_at = 0

    phrases: Annotated[ListOf[_Phrase], BeforeValidator(_as_list)] = Field(
        description="A list of texts, each of at most 1,000 characters."
    )
    case_sensitive: Flag = Field(default=False, description="Whether `Cat` differs from `cat`.")

    def __str__(self) -> str:
        return super().__str__() if len(self.phrases) <= 3 else f"{self.name}({len(self.phrases):,} phrases)"

    def start(self, environment: Environment) -> Runner:
        environment.needed_vocabulary("to find phrases in the text")
        return self

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """Nothing happens here: the chain judges the finished pick, in `sampling/banning.py`."""
        return candidates
