"""Sets of characters that come from Unicode's tables. Each is read from `re` or `regex` on first use."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

import numpy as np

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.masking.languages import EVERY_CHAR, CharSet
from nobody_sampler.work import spend

ASCII_DIGITS = CharSet.of("0123456789")
ASCII_LETTERS = CharSet.of_ranges([(ord("a"), ord("z")), (ord("A"), ord("Z"))])
ASCII_WORD = ASCII_DIGITS | ASCII_LETTERS | CharSet.of("_")
ASCII_SPACES = CharSet.of(" \t\n\r\f\v")
_SEPARATORS = CharSet.of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000") | CharSet((0x2000, 0x200B))
PYTHON_SPACES = ASCII_SPACES | _SEPARATORS | CharSet.of("\x1c\x1d\x1e\x1f\x85")
ECMA_SPACES = ASCII_SPACES | _SEPARATORS | CharSet.of("\ufeff")

_PROPERTY_NAME = re.compile(r"\^?[\w .&/=:-]{1,80}", re.ASCII)
_SCAN_STEPS = 20_000

_properties: Table[str, CharSet] = Table(PROCESS, 200, 40)
_folded: Table[tuple[CharSet, bool], CharSet] = Table(PROCESS, 300, 40)


def _all_code_points() -> str:
    return np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _of_runs(spans: Iterable[tuple[int, int]]) -> CharSet:
    return CharSet(tuple(bound for span in spans for bound in span))


@cache
def python_class(letter: str) -> CharSet:
    r"""What `\d`, `\s` or `\w` means to Python."""
    if letter == "s":
        return PYTHON_SPACES
    return _of_runs(run.span() for run in re.finditer(rf"\{letter}+", _all_code_points()))


def with_property(name: str) -> CharSet | None:
    r"""The characters of `\p{name}`: a category, script, block or binary property. None if it is unknown."""
    found = _properties[name]
    if found is None and _PROPERTY_NAME.fullmatch(name):
        import regex  # slow to import, and most patterns never need it

        try:
            runs = regex.compile(rf"(?:\p{{{name}}})+", cache_pattern=False)
        except (regex.error, ValueError, OverflowError):
            return None
        if runs.fullmatch(f"p{{{name}}}") and not runs.fullmatch("p"):  # `regex` took it for plain text
            return None
        spend(_SCAN_STEPS)
        found = _of_runs(run.span() for run in runs.finditer(_all_code_points()))
        _properties.put(name, found, len(found.bounds))
    return found


@cache
def _case_groups() -> tuple[CharSet, dict[int, list[int]]]:
    """The characters that have another case, and for each those that `re.IGNORECASE` takes for it."""
    everything, groups = _all_code_points(), dict[str, list[int]]()
    for start in range(0, 0x20000, 128):  # no later plane has letters with case
        block = everything[start : start + 128]
        if not block.lower() == block == block.upper():
            for char in block:
                groups.setdefault(char.lower()[0].upper(), []).append(ord(char))
    members = {code: group for group in groups.values() if len(group) > 1 for code in group}
    return CharSet.of_ranges((code, code) for code in members), members


def in_any_case(charset: CharSet, ascii_only: bool) -> CharSet:
    found = _folded[charset, ascii_only]
    if found is None:
        if ascii_only:
            others = [code ^ 0x20 for code in charset & ASCII_LETTERS]
        else:
            cased, groups = _case_groups()
            others = [other for code in charset & cased for other in groups[code]]
        spend(len(others))
        found = charset | CharSet.of_ranges((code, code) for code in others)
        _folded.put((charset, ascii_only), found, len(found.bounds))
    return found


def all_but(characters: str) -> CharSet:
    return EVERY_CHAR - CharSet.of(characters)
