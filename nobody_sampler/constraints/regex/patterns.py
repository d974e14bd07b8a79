"""The language of a pattern's text, remembered by that text."""

from __future__ import annotations

from collections.abc import Callable

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.languages import Language

from .assertions import found_in, whole_text
from .meanings import ECMA, WIDE
from .syntax import parse
from .tree import Pattern

_known: Table[tuple[str, int, int, int], Language] = Table(PROCESS, 250, 1)


def full_match(pattern: str, limits: Limits = DEFAULT_LIMITS) -> Language:
    """The strings that a Python pattern matches from end to end."""
    return _language(pattern, 0, limits, "regex", whole_text)


def ecma_search(pattern: str, limits: Limits, outer: bool = False) -> Language:
    """The strings in which a JSON schema's pattern is found, both by ECMA-262 and by Python's `re.search`.

    With `outer`, those in which either finds it: the language to negate. An error has no `place`.
    """
    return _language(pattern, ECMA | WIDE if outer else ECMA, limits, "", found_in)


def _language(
    pattern: str, flags: int, limits: Limits, place: str, meaning: Callable[[Pattern], Language]
) -> Language:
    key = (pattern, flags, limits.max_nesting, limits.max_source_bytes)
    return _known[key] or _known.put(key, meaning(parse(pattern, flags, limits, place)), len(pattern))
