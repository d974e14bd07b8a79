"""Find a regular expression in a text that comes a few bytes at a time, where `re.search` would.

The state is the language of the rests with which the text holds a match. It takes one derivative for each
character, however long ago the match began. The pattern is found once every rest will do.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.constraints.regex.assertions import found_in
from nobody_sampler.constraints.regex.meanings import IGNORECASE, WIDE
from nobody_sampler.constraints.regex.syntax import parse
from nobody_sampler.constraints.regex.tree import End, Look, Pattern
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.masking.languages import (
    ANYTHING,
    EVERY_CHAR,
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
from nobody_sampler.steps.characters import BLANK, INVISIBLE, Reading, Spelled, characters
from nobody_sampler.work import Work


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

    def after(self, reading: Reading, text: str) -> Language:
        """The state after more characters."""
        return self._run(self._after, reading[0][0] if reading[0] else self._start, text)

    def _after(self, state: Language, text: str) -> Language:
        for char in text:
            state = derivative(state, ord(char))
        return state

    def found_after(self, state: Language, spelled: Spelled, is_last: bool) -> NDArray[np.bool_]:
        """For each of many texts, whether it completes a match. They all take each step together."""
        return self._run(self._found_after, state, spelled, is_last)

    def _found_after(self, state: Language, spelled: Spelled, is_last: bool) -> NDArray[np.bool_]:
        blocks = [block for block, _ in partition([EVERY_CHAR, *charsets([self._start, literal(" ")])])]
        inside = [np.searchsorted(block.bounds, spelled.alphabet, "right") % 2 for block in blocks]
        block_of, examples = np.argmax(inside, axis=0), [block.example() for block in blocks]
        numbers, at = {state: 0}, np.zeros(len(spelled.tokens), np.intp)
        for column in spelled.columns:
            moves, states = at[: len(column)] * len(blocks) + block_of[column], list(numbers)
            targets = np.bincount(moves)
            for move in targets.nonzero()[0].tolist():
                after = derivative(states[move // len(blocks)], examples[move % len(blocks)])
                targets[move] = numbers.setdefault(after, len(numbers))
            at[: len(column)] = targets[moves]
        return np.array([_is_found(each, is_last) for each in numbers])[at]

    def read(self, reading: Reading, data: bytes, is_last: bool, escapes: bool) -> tuple[Reading, list[str]]:
        text, unread = characters(reading[2] + data, is_last, escapes)
        state = self.after(reading, text)
        if state.nullable and self._run(_is_found, state, is_last):
            return BLANK, [self._source]
        if unread and unread[0] > 0x7F and state.least < 2 and self._run(_is_doomed, state, unread):
            return BLANK, [self._source]
        return (() if state is self._start else (state,), "", unread), []

    def would_end_on_phrase(self, reading: Reading, escapes: bool) -> bool:
        states, _, unread = reading
        return bool(self.read(reading, b"", True, escapes)[1] if unread else states and states[0].nullable)
