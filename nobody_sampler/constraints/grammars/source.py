"""The text of a grammar: parsing it with lark, and what both syntaxes read alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import TypeVar

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from nobody_sampler.errors import ConstraintError, LimitError, UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.automata import TokenReference
from nobody_sampler.masking.languages import Language
from nobody_sampler.work import spend

from ..base import Constraint
from ..regex import posix_classes, syntax
from ..regex.edges import as_leaf, as_terminal
from ..regex.meanings import FLAGS
from ..regex.tree import Pattern
from ..rules.expressions import Peeking, Regular, Rule

Syntax = Tree[Token] | Token
_T = TypeVar("_T")

_CLOSERS = {"(": ")", "(=": ")", "[": "]"}
_STEPS_PER_TOKEN = 8
_TOKEN_IDS = re.compile(r" *([0-9]{1,10})(?: *- *([0-9]{1,10}))? *")


@dataclass(frozen=True)
class Notation:
    """A syntax of grammars.

    Attributes:
        rules: the syntax itself, in Lark.
        unclosed: what each opening character begins, for when its end is missing.
        reminder: how a rule is written.
    """

    rules: str
    unclosed: Mapping[str, str]
    reminder: str

    @cached_property
    def parser(self) -> Lark:
        return Lark(self.rules, parser="lalr", lexer="basic")


@dataclass(frozen=True)
class Source:
    """A grammar's text. `place` names it in errors."""

    text: str
    limits: Limits
    place: str = "grammar"
    is_ebnf: bool = False

    def error(
        self, token: Token, cause: str, remedy: str, kind: type[ConstraintError] = ConstraintError
    ) -> ConstraintError:
        return self.error_at(token.start_pos or 0, len(token), cause, remedy, kind)

    def error_at(
        self, offset: int, length: int, cause: str, remedy: str, kind: type[ConstraintError] = ConstraintError
    ) -> ConstraintError:
        return kind(cause, place=self.place, remedy=remedy).pointing_at(self.text, offset, length)

    def relayed(self, token: Token, error: ConstraintError) -> ConstraintError:
        """An error or a warning of the schema that a token stands for."""
        pointed = self.error(token, error.cause, error.remedy, type(error))
        pointed.place += f", {error.place}" * error.place.startswith("#")
        return pointed

    def parse(self, notation: Notation, text: str | None = None) -> Tree[Token]:
        """A `text` stands in for the source's own, offset for offset."""
        parser = notation.parser.parse_interactive((self.text if text is None else text) + "\n")
        brackets: list[Token] = []
        try:
            for token in parser.iter_parse():
                spend(_STEPS_PER_TOKEN)
                if token in _CLOSERS:
                    brackets.append(token)
                    self._check_nesting(brackets)
                elif brackets and token == _CLOSERS[brackets[-1]]:
                    brackets.pop()
            tree: Tree[Token] = parser.feed_token(Token("$END", ""))
        except UnexpectedCharacters as error:
            raise self._bad_character(error.pos_in_stream or 0, notation) from None
        except UnexpectedToken as error:
            raise self._bad_token(error.token, brackets, notation) from None
        return tree

    def _check_nesting(self, brackets: Sequence[Token]) -> None:
        try:
            self.limits.check_nesting(len(brackets), self.place)
        except LimitError as error:
            raise self.error(brackets[-1], error.cause, error.remedy, LimitError) from None

    def _bad_character(self, offset: int, notation: Notation) -> ConstraintError:
        char = self.text[offset : offset + 1]
        if char in notation.unclosed:
            remedy = "Close it, and put a backslash before a closing mark that belongs inside."
            return self.error_at(offset, 1, f"This {notation.unclosed[char]} is never closed.", remedy)
        for start, length, cause, remedy in posix_classes(before := self.text[max(offset - 40, 0) : offset]):
            if char == "]":
                return self.error_at(offset - len(before) + start, length, cause, remedy)
        remedy = 'Text goes in straight double quotes: "so".' if char in "'‘’“”" else notation.reminder
        return self.error_at(offset, 1, f"The character {char!r} cannot stand here.", remedy)

    def _bad_token(self, token: Token, brackets: Sequence[Token], notation: Notation) -> ConstraintError:
        ends_rule = token.type in ("$END", "_NEWLINE", "HEAD")
        if ends_rule and brackets:
            how = ", or break the line only before a |" if token.type == "_NEWLINE" else ""
            remedy = f"Add {_CLOSERS[brackets[-1]]} before the rule ends{how}."
            return self.error(brackets[-1], "This bracket is never closed.", remedy)
        if ends_rule:
            offset = len(self.text) if token.type == "$END" else token.start_pos or 0
            return self.error_at(offset, 1, "This definition is not complete.", notation.reminder)
        return self.error(token, f"{token.strip()!r:.40} cannot stand here.", notation.reminder)

    def undefined(self, name: Token, defined: Collection[str]) -> ConstraintError:
        return self.error(name, f"{name:.80} is not defined.", _suggestion(name, defined) or "Define it.")

    def no_start(self, name: str, defined: Collection[str]) -> ConstraintError:
        remedy = _suggestion(name, defined) or 'Add it, or name another with start="...".'
        return ConstraintError(f"There is no rule {name!r:.80} to start from.", place="start", remedy=remedy)

    def bounds(self, operator: Token, low: str = "", high: str | None = "") -> tuple[int, int | None]:
        """The counts of `*`, `+` or `?`; of any other operator, those in `low` and `high`."""
        if operator in syntax.SHORT_BOUNDS:
            return syntax.SHORT_BOUNDS[operator]
        if max(len(low), len(high or "")) > syntax.MOST_DIGITS:
            cause = f"A count may have at most {syntax.MOST_DIGITS} digits."
            raise self.error(operator, cause, "Use * or + for no upper bound.", LimitError)
        least, most = int(low or 0), int(high) if high else None
        if least < 0 or (most is not None and most < least):
            raise self.error(operator, "These counts are not a range.", "Count from 0, the smaller first.")
        return least, most

    def token_names(self, token: Token, name: str) -> tuple[str | range, ...]:
        """The spelling or the ids in `<think>` or `<[7,10-20]>`, which is `token` without its negation."""
        if not name.startswith("<["):
            return (name,)
        ranges = []
        for part in name[2:-1].removesuffix("]").split(","):
            spend(2)
            ids = _TOKEN_IDS.fullmatch(part)
            if ids is None or not name.endswith("]>") or int(ids[2] or ids[1]) < int(ids[1]):
                raise self.error(token, "These are not token ids.", "Write them as in <[7]> or <[7,10-20]>.")
            ranges.append(range(int(ids[1]), int(ids[2] or ids[1]) + 1))
        return tuple(ranges)

    def pattern(self, token: Token) -> Pattern:
        """A `/regex/` with its flags."""
        body, _, letters = token[1:].rpartition("/")
        if "l" in letters:
            raise self.error(
                token, "The flag l depends on the machine's locale.", "Drop it.", UnsupportedError
            )
        if "\n" in body and "x" not in letters:
            remedy = r"Close it with /. Write \n for a line break, or add the flag x to go on over lines."
            raise self.error(token, "This regular expression is not closed on its line.", remedy)
        flags = sum(FLAGS[letter] for letter in set(letters))
        return syntax.parse(body, flags, self.limits, self.place, (self.text, (token.start_pos or 0) + 1))

    def terminal(self, pattern: Pattern, token: Token) -> Language:
        return self._meaning(as_terminal, pattern, token)

    def leaf(self, pattern: Pattern, token: Token) -> Regular | Peeking:
        return self._meaning(as_leaf, pattern, token)

    def _meaning(self, meaning: Callable[[Pattern], _T], pattern: Pattern, token: Token) -> _T:
        try:
            return meaning(pattern)
        except UnsupportedError as error:
            if error.line is None:
                raise self.error(token, error.cause, error.remedy, UnsupportedError) from None
            raise error.within(self.place) from None


@dataclass
class Reading:
    """What a front end found in a source. Each name is the token that defines it.

    Attributes:
        ignored: the languages that may stand between terminals.
        terminals: those to check for overlap, each with its priority.
        lazy: the terminals of llguidance's lazy rules.
        parts: the schemas in it.
        remarks: the makings of warnings: a place, a cause and a remedy.
    """

    start: Rule
    rules: list[tuple[Token, Rule]]
    ignored: list[Language] = field(default_factory=list)
    references: list[TokenReference] = field(default_factory=list)
    terminals: list[tuple[Token, Language, int]] = field(default_factory=list)
    lazy: list[Regular] = field(default_factory=list)
    parts: list[tuple[Token, Constraint]] = field(default_factory=list)
    remarks: list[tuple[Token, str, str]] = field(default_factory=list)

    def note_unused(self, name: Token) -> None:
        self.remarks.append((name, f"{name:.80} is never used.", "Use it in a rule, or remove it."))

    def note_posix_classes(self, pattern: Token) -> None:
        for offset, length, cause, remedy in posix_classes(pattern):
            place = Token(pattern.type, pattern[offset : offset + length], (pattern.start_pos or 0) + offset)
            self.remarks.append((place, cause, remedy))


def branches(syntax: Syntax) -> Sequence[Syntax]:
    return syntax.children if isinstance(syntax, Tree) else ()


def tokens_in(tree: Tree[Token]) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]


def _suggestion(name: str, defined: Collection[str]) -> str:
    close = get_close_matches(name[:80], [other[:80] for other in islice(defined, 2000)], n=1)
    return f"Did you mean {close[0]}?" if close else ""
