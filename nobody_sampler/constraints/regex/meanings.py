r"""What classes, `.`, anchors and `\b` mean under a pattern's flags.

A pattern is read in two ways at once: as Python's `re` reads it, and in a second way, which is ECMA-262
for a JSON schema and otherwise Python's with an ASCII `\d`. Where they differ we take what both allow,
so that the text passes whichever checks it. Under a negation that turns into what either allows: `WIDE`.
"""

from __future__ import annotations

from collections.abc import Sequence

from nobody_sampler.masking.languages import EPSILON, EVERY_CHAR, CharSet, literal, repeat
from nobody_sampler.work import spend

from ..regex import unicode
from .tree import Alternatives, End, Look, Pattern, Span, Start, Succession, one_of

IGNORECASE, MULTILINE, DOTALL, VERBOSE, ASCII, ECMA, WIDE = (1 << bit for bit in range(7))
FLAGS = {"i": IGNORECASE, "m": MULTILINE, "s": DOTALL, "x": VERBOSE, "a": ASCII, "u": 0}

_NOT_NEWLINE = unicode.all_but("\n")
_NOT_LINE_END = unicode.all_but("\n\r\u2028\u2029")
_ASCII_CLASSES = {"d": unicode.ASCII_DIGITS, "s": unicode.ASCII_SPACES, "w": unicode.ASCII_WORD}


def _shorthand(letter: str, flags: int, as_python: bool) -> CharSet:
    if letter.isupper():
        return ~_shorthand(letter.lower(), flags, as_python)
    if flags & ASCII:
        return _ASCII_CLASSES[letter]
    if as_python or not (flags & ECMA or letter == "d"):
        return unicode.python_class(letter)
    return unicode.ECMA_SPACES if letter == "s" else _ASCII_CLASSES[letter]


def character_class(members: CharSet, shorthands: Sequence[str], negated: bool, flags: int) -> CharSet:
    r"""`[...]`, given the characters written out in it and the letters of its `\d`, `\W` and the like."""
    if flags & IGNORECASE:
        members = unicode.in_any_case(members, bool(flags & ASCII))
    if shorthands:
        wide = bool(flags & WIDE) != negated
        reading = _with_shorthands(members, shorthands, flags, as_python=False)
        if wide or not set(shorthands) <= {"d", "w"}:  # else Python's reading only adds, and needs a scan
            as_python = _with_shorthands(members, shorthands, flags, as_python=True)
            reading = reading | as_python if wide else reading & as_python
        members = reading
    return ~members if negated else members


def _with_shorthands(members: CharSet, shorthands: Sequence[str], flags: int, as_python: bool) -> CharSet:
    for letter in set(shorthands):
        charset = _shorthand(letter, flags, as_python)
        members = members | charset if members else charset
        spend(len(members.bounds) // 8)
    return members


def _within_line(flags: int) -> CharSet:
    return _NOT_LINE_END if flags & ECMA and not flags & WIDE else _NOT_NEWLINE


def dot(flags: int) -> Pattern:
    return one_of(EVERY_CHAR if flags & DOTALL else _within_line(flags))


def line_start(flags: int, span: Span) -> Pattern:
    if flags & MULTILINE:
        return Look(one_of(_within_line(flags ^ WIDE)), behind=True, negated=True, span=span)
    return Start(span)


def line_end(flags: int, span: Span) -> Pattern:
    if flags & MULTILINE:
        return Look(one_of(_within_line(flags ^ WIDE)), negated=True, span=span)
    only_the_end = flags & ECMA and not flags & WIDE  # Python's `$` also stands before a last newline
    return End(EPSILON if only_the_end else repeat(literal("\n"), 0, 1), span)


def word_boundary(negated: bool, flags: int, span: Span) -> Pattern:
    words = dict.fromkeys(_shorthand("w", flags, as_python) for as_python in (False, True))
    readings = [_boundary(one_of(word), negated, span) for word in words]
    return Alternatives(readings) if flags & WIDE else Succession(readings)


def _boundary(word: Pattern, negated: bool, span: Span) -> Pattern:
    return Alternatives(
        [
            Succession([Look(word, behind=True, span=span), Look(word, negated=not negated, span=span)]),
            Succession(
                [Look(word, behind=True, negated=True, span=span), Look(word, negated=negated, span=span)]
            ),
        ]
    )


def not_in_empty_text(span: Span) -> Pattern:
    return Look(Succession([Start(span), End(EPSILON, span)]), negated=True, span=span)
