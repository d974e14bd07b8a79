r"""From the text of a pattern to its tree, in one pass and with no recursion.

The syntax is that of Python's `re`, with `\p{..}`. The flag `ECMA` adds what only ECMA-262 has.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from nobody_sampler.errors import ConstraintError, LimitError, UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import EPSILON
from nobody_sampler.work import spend

from ..regex import meanings, tree
from .characters import Cursor, class_of, read_class, read_escape
from .meanings import ASCII, ECMA, FLAGS, IGNORECASE, VERBOSE, WIDE
from .priority import first_match
from .tree import End, Look, Pattern, Quantified, Start

MOST_DIGITS = 18  # of a repeat count

_PLAIN = r"[^\\\[().*+?{|^$#\s]"
_RUN = re.compile(rf"{_PLAIN}+(?![*+?{{(#\s])|.", re.DOTALL)  # a quantifier takes only the last character
_QUANTIFIER = re.compile(r"(?:([*+?])|\{(?!\})([0-9]*+)(,?)([0-9]*+)\})([?+]?)")
SHORT_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_LAYOUT = re.compile(r"(?:[ \t\n\r\f\v]|#(?:[^\\\n]|\\.)*+)++", re.DOTALL)
_COMMENT = re.compile(r"\(\?#(?:[^\\)]|\\.)*+\)", re.DOTALL)
_OPENER = re.compile(r"\((?:\?(<?[=!]|[:>])|(?!\?))")
_NAME = re.compile(r"\(\?(P?)<([^>]{0,200})>")
_FLAG_GROUP = re.compile(r"\(\?(?!\))([imsxau]*)(?:\)|(?:-([imsx]+))?(:))")
_EMPTY_TEXT_HAS_NO_BOUNDARY = re.match(r"\B", "") is not None  # true from Python 3.14


def parse(
    source: str, flags: int, limits: Limits, place: str, origin: tuple[str, int] | None = None
) -> Pattern:
    """Errors point into `origin`, a text and the pattern's offset in it, if there is one."""
    limits.check_size(source, place)
    return _Parser(Cursor(source, place, flags, origin or (source, 0)), limits).parse()


@dataclass(slots=True)
class _Group:
    start: int
    opener: str
    outer_flags: int
    branches: list[Pattern] = field(default_factory=list)
    items: list[Pattern] = field(default_factory=list)

    def body(self) -> Pattern:
        return tree.alternatives([*self.branches, tree.series(self.items)])


class _Parser:
    def __init__(self, cursor: Cursor, limits: Limits) -> None:
        self._cursor, self._limits = cursor, limits
        self._groups = [_Group(0, "", cursor.flags)]
        self._names: set[str] = set()
        self._can_repeat = False

    def parse(self) -> Pattern:
        cursor, source = self._cursor, self._cursor.source
        while cursor.offset < len(source):
            spend(3)
            char, group = source[cursor.offset], self._groups[-1]
            if cursor.flags & VERBOSE and cursor.take(_LAYOUT):
                continue
            if char == "(":
                self._open()
            elif char == ")":
                self._close()
            elif char == "|":
                cursor.offset += 1
                group.branches.append(tree.series(group.items))
                group.items, self._can_repeat = [], False
            elif char in "*+?{" and (quantifier := cursor.take(_QUANTIFIER)):
                group.items[-1] = self._repeated(quantifier)
                self._can_repeat = False
            else:
                anchor = self._anchor(char)
                group.items.append(anchor or self._atom(char))
                self._can_repeat = anchor is None
        if len(self._groups) > 1:
            start = self._groups[-1].start
            cursor.offset = start + 1
            raise cursor.error(start, "This group is never closed.", r"Add ), or write \( to match one.")
        return self._groups[0].body()

    def _anchor(self, char: str) -> Pattern | None:
        cursor, start, flags = self._cursor, self._cursor.offset, self._cursor.flags
        if char in "^$":
            cursor.offset += 1
            return (meanings.line_start if char == "^" else meanings.line_end)(flags, cursor.span(start))
        if char != "\\" or not (letter := cursor.source[start + 1 : start + 2]) or letter not in "AZzbB":
            return None
        cursor.offset += 2
        span = cursor.span(start)
        if letter not in "bB":
            return Start(span) if letter == "A" else End(EPSILON, span)
        boundary = meanings.word_boundary(letter == "B", flags, span)
        if letter == "b" or _EMPTY_TEXT_HAS_NO_BOUNDARY or (flags & ECMA and flags & WIDE):
            return boundary
        return tree.series([meanings.not_in_empty_text(span), boundary])

    def _atom(self, char: str) -> Pattern:
        cursor = self._cursor
        if char == "[":
            return tree.one_of(read_class(cursor))
        if char == "\\":
            return tree.one_of(class_of([read_escape(cursor, in_class=False)], False, cursor.flags))
        if cursor.skip("."):
            return meanings.dot(cursor.flags)
        run = cursor.take(_RUN)
        assert run is not None
        return literal(run[0], cursor.flags)

    def _repeated(self, quantifier: re.Match[str]) -> Pattern:
        cursor, start = self._cursor, quantifier.start()
        if not self._can_repeat:
            remedy = rf"Put what is to be repeated in a group, or write \{quantifier[0][0]} to match this."
            raise cursor.error(start, "There is nothing here to repeat.", remedy)
        symbol, least, comma, most, mode = quantifier.groups()
        if symbol:
            low, high = SHORT_BOUNDS[symbol]
        elif max(len(least), len(most)) > MOST_DIGITS:
            cause = f"A count may have at most {MOST_DIGITS} digits."
            raise cursor.error(start, cause, "Leave the upper bound out, as in {1,}.", LimitError)
        else:
            low = int(least or 0)
            high = int(most) if most else None if comma else low
        if high is not None and high < low:
            raise cursor.error(start, "The least count is above the most.", "Put the smaller one first.")
        loop = Quantified(self._groups[-1].items[-1], low, high, greedy=mode != "?")
        return self._atomic(loop, start) if mode == "+" else loop

    def _atomic(self, body: Pattern, start: int) -> Pattern:
        cursor = self._cursor
        if cursor.flags & ECMA:
            cause = "ECMA-262 has no atomic groups or possessive quantifiers."
            raise cursor.error(start, cause, "Use a plain group or quantifier.", UnsupportedError)
        try:
            return first_match(body)
        except UnsupportedError as error:
            raise cursor.error(start, error.cause, error.remedy, UnsupportedError) from None

    def _open(self) -> None:
        cursor, start, flags = self._cursor, self._cursor.offset, self._cursor.flags
        opener = ""
        if match := cursor.take(_OPENER):
            opener = match[1] or ""
            cursor.flags ^= WIDE if opener.endswith("!") else 0
        elif cursor.take(_COMMENT):
            return
        elif match := cursor.take(_NAME):
            self._check_name(match)
        elif match := cursor.take(_FLAG_GROUP):
            self._set_flags(match)
            if not match[3]:
                return
        else:
            raise self._unknown_group()
        try:
            self._limits.check_nesting(len(self._groups), cursor.place)
        except LimitError as error:
            raise error.pointing_at(*cursor.span(start)) from None
        self._groups.append(_Group(start, opener, flags))
        self._can_repeat = False

    def _check_name(self, match: re.Match[str]) -> None:
        cursor, name = self._cursor, match[2]
        if cursor.flags & ECMA:
            name = name.replace("$", "_")
        elif not match[1]:
            raise cursor.error(match.start(), "This is not Python's syntax.", "Write (?P<name>...).")
        elif name in self._names:
            raise cursor.error(match.start(), "Two groups have this name.", "Rename one of them.")
        if not name.isidentifier():
            raise cursor.error(match.start(), "This is not a name.", "Use letters, digits and underscores.")
        self._names.add(name)

    def _set_flags(self, match: re.Match[str]) -> None:
        cursor, top = self._cursor, self._groups[0]
        added, removed = set(match[1]), set(match[2] or "")
        if not match[3] and (len(self._groups) > 1 or top.items or top.branches):
            remedy = f"Move them there, or write (?{match[1]}:...) around the part that they are for."
            raise cursor.error(match.start(), "Flags for the whole pattern must stand at its start.", remedy)
        if added & removed or {"a", "u"} <= added:
            raise cursor.error(match.start(), "These flags contradict each other.", "Leave one out.")
        cursor.flags |= sum(FLAGS[letter] for letter in added)
        cursor.flags &= ~(sum(FLAGS[letter] for letter in removed) | (ASCII if "u" in added else 0))

    def _unknown_group(self) -> ConstraintError:
        cursor, start = self._cursor, self._cursor.offset
        if cursor.skip("(?P="):
            return cursor.backreference(start)
        if cursor.skip("(?("):
            cause = "A conditional must remember whether a group matched, and patterns here cannot."
            return cursor.error(start, cause, "Write each case as an alternative.", UnsupportedError)
        cursor.offset += 3
        return cursor.error(
            start,
            "This kind of group is unknown, or its opening is incomplete.",
            "Groups open with (  (?:  (?P<name>  (?=  (?!  (?<=  (?<!  (?>  (?#  or flags, as in (?i:.",
        )

    def _close(self) -> None:
        cursor = self._cursor
        cursor.offset += 1
        if len(self._groups) == 1:
            raise cursor.error(
                cursor.offset - 1, "No group is open here.", r"Write \) to match a parenthesis."
            )
        group = self._groups.pop()
        body, opener = group.body(), group.opener
        if opener == ">":
            body = self._atomic(body, group.start)
        elif opener.endswith(("=", "!")):
            span = cursor.span(group.start)
            body = Look(body, behind=opener[0] == "<", negated=opener[-1] == "!", span=span)
        self._groups[-1].items.append(body)
        cursor.flags, self._can_repeat = group.outer_flags, True


def literal(text: str, flags: int) -> Pattern:
    """Exactly `text`; in any case, if the flags say so."""
    if flags & IGNORECASE:
        spend(6 * len(text))
        return tree.series([tree.one_of(class_of([ord(char)], False, flags)) for char in text])
    return tree.text(text)
