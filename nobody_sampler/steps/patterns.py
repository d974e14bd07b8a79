"""Find a regular expression in a text that comes a few bytes at a time, where `re.search` would.

The state is the language of the rests with which the text holds a match. It takes one derivative for each
character, however long ago the match began. The pattern is found once every rest will do.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.constraints.regex.assertions import found_in
from nobody_sampler.constraints.regex.meanings import IGNORECASE, WIDE
from nobody_sampler.constraints.regex.syntax import parse
from nobody_sampler.constraints.regex.tree import End, Look, Pattern
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.masking.languages import (
    ANYTHING,
    EVERY_CHAR,
    CharSet,
    Language,
    charsets,
    complement,
    concat,
    derivative,
    intersect,
    is_empty,
    literal,
    live_steps,
    partition,
    union,
)
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.characters import BLANK, INVISIBLE, Reading, Spelled, characters
from nobody_sampler.vocabulary import Vocabulary, derived
from nobody_sampler.work import Work

_moves: Table[tuple[Language, str], Language] = Table(PROCESS, 160)


def checked_pattern(source: str, case_sensitive: bool = True) -> Pattern:
    """The pattern's tree, or an error if it cannot be banned."""
    if odd := "\b" * ("\b" in source) or "".join(INVISIBLE.findall(source)[:1]):
        raise ConfigError(
            f"The pattern holds the invisible character U+{ord(odd):04X}.",
            remedy="For a word boundary, write \\b in a raw string, or in YAML's single quotes."
            if odd == "\b"
            else f"Remove it, or write \\u{ord(odd):04x} if it is meant.",
        )
    pending = [pattern := parse(source, WIDE | IGNORECASE * (not case_sensitive), DEFAULT_LIMITS, "")]
    for part in pending:
        pending += part.children
        if not isinstance(part, End | Look) or (isinstance(part, Look) and part.behind):
            continue
        if not (part.span and source.startswith(("\\b", "\\B"), part.span[1])):
            raise ConfigError(
                "A ban cannot depend on the text after it, as $, a lookahead and an atomic group do.",
                remedy="Write that text into the pattern, or end it with \\b.",
            )
    if pattern.language.nullable:
        raise ConfigError("The pattern matches the empty text.", remedy="Make it need a character: + for *.")
    return pattern


def _is_found(state: Language, is_last: bool) -> bool:
    return state.nullable and (is_last or is_empty(complement(state)))


def _is_doomed(state: Language, begun: bytes) -> bool:
    """Does every character that starts with these bytes complete the match? If so, none may be begun."""
    size = 2 + (begun[0] >= 0xE0) + (begun[0] >= 0xF0)
    code, missing = begun[0] & 0x7F >> size, 6 * (size - len(begun))
    for byte in begun[1:]:
        code = code << 6 | byte & 0x3F
    low, high = max(code << missing, (0x80, 0x800, 0x10000)[size - 2]), code + 1 << missing
    safe = (charset.bounds for charset, _ in live_steps(complement(state)))
    return all((at := bisect_right(each, low)) % 2 == 0 and at == bisect_left(each, high) for each in safe)


class PatternFinder:
    """One pattern, with the methods of a `PhraseFinder`."""

    def __init__(self, source: str, case_sensitive: bool) -> None:
        self._source, self._start = source, found_in(checked_pattern(source, case_sensitive))
        self._run = Work(DEFAULT_LIMITS, "max_token_steps", f"the banned pattern {source!r:.60}").run

    def before_dropped_space(self) -> Reading:
        """The first reading of a text whose decoder drops a leading space, so that `^` stands behind it."""
        space, start = literal(" "), self._start
        others = intersect([start, complement(concat([space, ANYTHING]))])
        return (union([concat([space, start]), others]),), "", b""

    def read(self, reading: Reading, data: bytes, is_last: bool, escapes: bool) -> tuple[Reading, list[str]]:
        return self._run(self._read, reading, data, is_last, escapes)

    def _read(self, reading: Reading, data: bytes, is_last: bool, escapes: bool) -> tuple[Reading, list[str]]:
        text, unread = characters(reading[2] + data, is_last, escapes)
        state = reading[0][0] if reading[0] else self._start
        for char in text:
            state = _moves[state, char] or _moves.put((state, char), derivative(state, ord(char)))
        if state.nullable and _is_found(state, is_last):
            return BLANK, [self._source]
        if unread and unread[0] > 0x7F and state.least < 2 and _is_doomed(state, unread):
            return BLANK, [self._source]
        return (() if state is self._start else (state,), "", unread), []

    def _least(self, reading: Reading) -> int:
        """No text with fewer characters than this completes a match."""
        states, _, unread = reading
        return max((states[0] if states else self._start).least - len(unread), 1)

    def completing(self, reading: Reading, vocabulary: Vocabulary, is_last: bool, escapes: bool) -> Ids:
        """The tokens that complete a match after this reading."""
        spelled, texts, least = derived(vocabulary, Spelled), vocabulary.texts, self._least(reading)
        odd = [
            t
            for t in spelled.odd
            if len(texts[t]) >= least and self.read(reading, texts[t], is_last, escapes)[1]
        ]
        found = self._run(self._found_after, reading, spelled, is_last, escapes)
        return np.append(spelled.tokens[found], np.array(odd, np.intp))

    def _found_after(self, start: Reading, spelled: Spelled, is_last: bool, escapes: bool) -> Ids:
        """The indexes of the spelled tokens that complete a match.

        They all take each step together, and one drops out once it has too few characters left.
        """
        kinds, examples = self._kinds_of(spelled.alphabet, is_in_escape=b"\\" in start[2])
        longer = np.array([*map(len, spelled.columns), 0])  # how many tokens go on past each offset
        numbers: dict[Reading | None, int] = {None: 0, start: 1}  # None: a match has been found
        live = np.arange(longer.take(self._least(start) - 1, mode="clip"))
        at = np.ones_like(live)
        targets = least = live[:0]  # by move, which is a reading with a kind; and by reading
        for offset, column in enumerate(spelled.columns):
            if len(least) < len(readings := list(numbers)):
                least = np.array([self._least(each) if each else len(longer) for each in readings])
                targets = np.append(targets, np.full(len(least) * len(examples) - len(targets), -1))
            live = live[live < longer.take(offset + least - 1, mode="clip")[at[live]]]
            moves = at[live] * len(examples) + kinds[column[live]]
            for move in np.bincount(moves[targets[moves] < 0]).nonzero()[0].tolist():
                number, kind = divmod(move, len(examples))
                after, found = self._read(readings[number] or BLANK, examples[kind], False, escapes)
                targets[move] = numbers.setdefault(None if found else after, len(numbers))
            at[live] = targets[moves]
        verdicts = [each is None or (is_last and self.would_end_on_phrase(each, escapes)) for each in numbers]
        return np.flatnonzero(np.array(verdicts)[at])

    def _kinds_of(self, alphabet: NDArray[np.uint32], is_in_escape: bool) -> tuple[Ids, list[bytes]]:
        """Number the characters alike if they are read alike, and give the last that has each number."""
        kinds = np.argmax([np.searchsorted(block.bounds, alphabet, "right") % 2 for block in self._blocks], 0)
        if is_in_escape:
            kinds = np.where(alphabet < 128, alphabet, 128 + kinds)
        examples = np.zeros(kinds.max(initial=0) + 1, np.intp)
        np.maximum.at(examples, kinds, alphabet)
        return kinds, [chr(code).encode() for code in examples.tolist()]

    @cached_property
    def _blocks(self) -> list[CharSet]:
        return [block for block, _ in partition([EVERY_CHAR, *charsets([self._start, literal(" ")])])]

    def would_end_on_phrase(self, reading: Reading, escapes: bool) -> bool:
        states, _, unread = reading
        return bool(self.read(reading, b"", True, escapes)[1] if unread else states and states[0].nullable)
