"""Reading the parts of a pattern that stand for one character: escapes and `[...]` classes."""

from __future__ import annotations

import re
import unicodedata

from nobody_sampler.errors import ConstraintError, UnsupportedError
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.work import spend

from ..regex import unicode
from .meanings import ECMA, character_class
from .posix import MEANINGS, POSIX_CLASS
from .tree import Span

Member = int | str | CharSet  # a code point, the letter of a shorthand such as \d, or a property's set

_CONTROLS = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_HEXADECIMAL = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_OCTAL = re.compile(r"\\(0[0-7]{0,2}|[0-3][0-7]{2})")
_OCTAL_IN_CLASS = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}(?![0-7]))")
_NAMED = re.compile(r"\\N\{([^}]{1,100})\}")
_PROPERTY = re.compile(r"\\[pP](?:\{([^}]{0,100})\}|([A-Z]))")
_ECMA_ESCAPE = re.compile(
    r"\\(?:c(?P<control>[A-Za-z])|u\{(?P<code>[0-9a-fA-F]{1,8})\}"
    r"|u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2}))"
)
_CLOSED_LATER = re.compile(r"\](?:[^\[\]\\]|\\.)*+\]", re.DOTALL)


class Cursor:
    """A place in the source of a pattern. `origin` is the text that holds the pattern, and where."""

    def __init__(self, source: str, place: str, flags: int, origin: tuple[str, int]) -> None:
        self.source, self.place, self.flags = source, place, flags
        self.offset = 0
        self._origin = origin

    def span(self, start: int) -> Span:
        """What has been read since `start`."""
        return self._origin[0], self._origin[1] + start, self.offset - start

    def take(self, expected: re.Pattern[str]) -> re.Match[str] | None:
        if match := expected.match(self.source, self.offset):
            self.offset = match.end()
        return match

    def skip(self, expected: str) -> bool:
        if found := self.source.startswith(expected, self.offset):
            self.offset += len(expected)
        return found

    def error(
        self, start: int, cause: str, remedy: str, kind: type[ConstraintError] = ConstraintError
    ) -> ConstraintError:
        return kind(cause, place=self.place, remedy=remedy).pointing_at(*self.span(start))

    def backreference(self, start: int) -> ConstraintError:
        return self.error(
            start,
            "A backreference must remember earlier text, and patterns here compile to finite automata.",
            """Write out each case instead: "\\w+"|'\\w+' in place of (["'])\\w+\\1.""",
            UnsupportedError,
        )


def read_escape(cursor: Cursor, in_class: bool) -> Member:
    """What a backslash and the characters after it stand for."""
    start = cursor.offset
    letter = cursor.source[start + 1 : start + 2]
    if letter.isascii() and letter.isalnum() and letter not in "dDsSwW" and letter not in _CONTROLS:
        member = _read_long_escape(cursor, in_class)
        if isinstance(member, int) and member > 0x10FFFF:
            raise cursor.error(start, "No character has this number.", "The last one is U+10FFFF.")
        return member
    cursor.offset += 2
    if not letter:
        raise cursor.error(start, "The pattern ends in a backslash.", r"Write \\ to match a backslash.")
    return letter if letter in "dDsSwW" else _CONTROLS.get(letter, ord(letter))


def _read_long_escape(cursor: Cursor, in_class: bool) -> Member:
    start = cursor.offset
    if cursor.flags & ECMA and (match := cursor.take(_ECMA_ESCAPE)):
        if match["high"]:
            return ord(bytes.fromhex(match["high"] + match["low"]).decode("utf-16-be"))
        return ord(match["control"]) % 32 if match["control"] else int(match["code"], 16)
    if match := cursor.take(_HEXADECIMAL):
        return int(match[1] or match[2] or match[3], 16)
    if match := cursor.take(_OCTAL_IN_CLASS if in_class else _OCTAL):
        return int(match[1], 8)
    if match := cursor.take(_NAMED):
        try:
            return ord(unicodedata.lookup(match[1]))
        except (KeyError, TypeError, ValueError):
            raise cursor.error(start, "No character has this name.", "Use its name in Unicode.") from None
    if match := cursor.take(_PROPERTY):
        charset = unicode.with_property(match[1] or match[2] or "")
        if charset is None:
            remedy = r"Name a category or a script, as in \p{Lu} or \p{Greek}."
            raise cursor.error(start, "This is not a Unicode property.", remedy)
        return ~charset if match[0][1] == "P" else charset
    cursor.offset += 2
    letter = cursor.source[start + 1]
    if not in_class and (letter.isdigit() or (letter == "k" and cursor.flags & ECMA)):
        raise cursor.backreference(start)
    raise cursor.error(
        start,
        f"\\{letter} is not a known escape, or what must follow it is missing.",
        r"Write \\ for a backslash, and \xHH, \uHHHH or \UHHHHHHHH for a character by its number.",
    )


def class_of(members: list[Member], negated: bool, flags: int) -> CharSet:
    ranges, shorthands = [], []
    for member in members:
        if isinstance(member, int):
            ranges.append((member, member))
        elif isinstance(member, str):
            shorthands.append(member)
        else:
            spend(len(member.bounds) // 2)
            ranges += member.ranges()
    return character_class(CharSet.of_ranges(ranges), shorthands, negated, flags)


def read_class(cursor: Cursor) -> CharSet:
    """The characters of a `[...]`."""
    source, opening = cursor.source, cursor.offset
    if posix := cursor.take(POSIX_CLASS):  # without its outer brackets, which can mean nothing else
        return class_of([_posix_members(posix)], False, cursor.flags)
    cursor.offset += 1
    negated = cursor.skip("^")
    # `[]` and `[^]` are whole classes in ECMA-262. To Python that bracket is a member, and one more follows.
    may_be_empty = cursor.flags & ECMA and not _CLOSED_LATER.match(source, cursor.offset)
    members: list[Member] = []
    while not ((members or may_be_empty) and cursor.skip("]")):
        start = cursor.offset
        first = _read_member(cursor, opening)
        if source.startswith("-]", cursor.offset) or not cursor.skip("-"):
            members.append(first)
            continue
        last = _read_member(cursor, opening)
        if isinstance(first, int) and isinstance(last, int) and first <= last:
            members.append(CharSet((first, last + 1)))
        elif cursor.flags & ECMA and not (isinstance(first, int) and isinstance(last, int)):
            members += first, ord("-"), last  # as browsers read [\w-.]
        else:
            remedy = r"Put the lower character first, or write \- for a hyphen."
            raise cursor.error(start, "This is not a range of characters.", remedy)
    return class_of(members, negated, cursor.flags)


def _read_member(cursor: Cursor, opening: int) -> Member:
    spend(2)
    char = cursor.source[cursor.offset : cursor.offset + 1]
    if not char:
        raise cursor.error(opening, "This class is never closed.", r"Add ], or write \[ to match a bracket.")
    if char == "\\":
        return read_escape(cursor, in_class=True)
    if posix := cursor.take(POSIX_CLASS):
        return _posix_members(posix)
    cursor.offset += 1
    return ord(char)


def _posix_members(found: re.Match[str]) -> CharSet:
    written = f"[{found[1]}{MEANINGS[found[2]]}]"
    return read_class(Cursor(written, "", 0, (written, 0)))
