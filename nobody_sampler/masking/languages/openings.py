"""The fixed words that a language's strings begin with, so that reading one takes no derivative a letter.

`("Turn " | "Set ") device` has two *openings*: "Turn " and "Set ", each with `device` to follow.
"""

from __future__ import annotations

from collections.abc import Iterable

from nobody_sampler.caches import intern
from nobody_sampler.work import spend

from .derivatives import EPSILON, Chars, Concatenation, Language, Literal, Repetition, Union, concat, union

_Rest = tuple[Language, "_Rest"] | None  # languages that follow each other, as a linked list
Opening = tuple[str, int, _Rest]  # the word is the text from that index on

_FEW_CHARS = 16  # so many count as words of one letter
_MOST_PARTS = 20_000  # shared parts are visited once for each way to them


def openings_of(language: Language) -> list[Opening] | None:
    """None unless every string but the empty one begins with a word in ASCII, and some word is a literal."""
    if not language.plain:
        return None
    found: list[Opening] = []
    pending: list[tuple[Language, _Rest]] = [(language, None)]
    has_literal = False
    for part, rest in pending:
        while type(part) is Concatenation:
            if part.head.nullable:
                pending.append((part.tail, rest))
            rest, part = (part.tail, rest), part.head
        if type(part) is Literal and part.text.isascii():
            found.append((part.text, part.start, rest))
            has_literal = True
        elif type(part) is Union and len(pending) < _MOST_PARTS:
            pending += [(member, rest) for member in part.members]
        elif type(part) is Repetition:
            pending.append((part.body, (part.after_one(), rest)))
        elif type(part) is Chars and _are_few(part.charset.bounds):
            found += [(chr(code), 0, rest) for code in part.charset]
        elif part is not EPSILON:
            return None
    spend(len(pending) + len(found))
    return found if has_literal else None


def _are_few(bounds: tuple[int, ...]) -> bool:
    return bounds[-1] <= 0x80 and sum(bounds[1::2]) - sum(bounds[::2]) <= _FEW_CHARS


def left_after(words: Iterable[Opening], count: int) -> Language:
    """What may follow the first `count` letters of these openings."""
    options = []
    for text, start, rest in words:
        parts: list[Language] = [intern(Literal, text, start + count)] if start + count < len(text) else []
        while rest is not None:
            part, rest = rest
            parts.append(part)
        options.append(parts[0] if len(parts) == 1 else concat(parts))
    return options[0] if len(options) == 1 else union(options)
