r"""POSIX classes, such as `[[:digit:]]`. Patterns read them as PCRE and Rust do; GBNF has none."""

from __future__ import annotations

import re
from itertools import islice
from typing import NamedTuple

MEANINGS = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-\x2f:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "a-zA-Z0-9_",
    "xdigit": "0-9a-fA-F",
}
_CLASS = re.compile(rf"\\.|\[:(\^?)({'|'.join(MEANINGS)}):\]", re.DOTALL)
POSIX_CLASS = re.compile(rf"\[:(\^?)({'|'.join(MEANINGS)}):\]")
_MOST = 100


class PosixClass(NamedTuple):
    """Where one stands in a pattern, and the words for a warning about it."""

    offset: int
    length: int
    cause: str
    remedy: str


def posix_classes(pattern: str) -> list[PosixClass]:
    found = (match for match in _CLASS.finditer(pattern) if match[2])
    return [
        PosixClass(
            match.start(),
            len(match[0]),
            f"{match[0]} is a POSIX class, and this syntax has none: it is read as those very characters.",
            f"Write [{match[1]}{MEANINGS[match[2]]}] in place of [{match[0]}].",
        )
        for match in islice(found, _MOST)
    ]
