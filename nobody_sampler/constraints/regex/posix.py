r"""POSIX classes, such as `[[:digit:]]`. Patterns read them as PCRE and Rust do; GBNF has none."""

from __future__ import annotations

import re
from itertools import islice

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
POSIX_CLASS = re.compile(rf"\[:(\^?)({'|'.join(MEANINGS)}):\]")
_ESCAPE_OR_CLASS = re.compile(rf"\\.|{POSIX_CLASS.pattern}", re.DOTALL)
_MOST = 100


def posix_classes(pattern: str) -> list[tuple[int, int, str, str]]:
    """The offset and the length of each, with the cause and the remedy for a warning about it in GBNF."""
    found = (match for match in _ESCAPE_OR_CLASS.finditer(pattern) if match[2])
    return [
        (
            match.start(),
            len(match[0]),
            f"{match[0]} is a POSIX class, and this syntax has none: it is read as those very characters.",
            f"Write [{match[1]}{MEANINGS[match[2]]}] in place of [{match[0]}].",
        )
        for match in islice(found, _MOST)
    ]
