"""Lark's terminals, as languages: literals, ranges, patterns, and terminals built from others."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from lark import Token, Tree

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.languages import CharSet, Language, complement, intersect
from nobody_sampler.work import spend

from ..regex import tree
from ..regex.meanings import ASCII, IGNORECASE
from ..regex.syntax import literal
from ..regex.tree import Pattern
from ..rules.expressions import bottom_up
from . import gbnf
from .lark_json import substrings
from .lark_modules import Definition, Module
from .source import Source, Syntax, tokens_in

_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|(.))")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "\\": "\\", '"': '"'}


def operands(syntax: Syntax) -> Sequence[Syntax]:
    """The expressions directly inside an expression."""
    if isinstance(syntax, Token) or syntax.data == "range":
        return ()
    if syntax.data == "template":
        return syntax.children[1:]
    return syntax.children[:1] if syntax.data in ("loop", "alias") else syntax.children


def bounds(source: Source, loop: Tree[Token]) -> tuple[int, int | None]:
    """The counts of a `loop` or a `maybe`."""
    counts = [child for child in loop.children[1:] if isinstance(child, Token)]
    if counts and counts[0].type == "OPERATOR":
        return gbnf.bounds(source, counts[0])
    return source.bounds(counts[0], counts[0], counts[-1]) if counts else (0, 1)


def literal_pattern(module: Module, syntax: Syntax) -> Pattern:
    """A string, a regular expression, a range or `%regex`."""
    source = module.source
    if isinstance(syntax, Tree):
        first, last = (_unquoted(source, token) for token in tokens_in(syntax))
        if not len(first) == len(last) == 1 or last < first:
            remedy = 'Give one character at each end, the lower first: "a".."z".'
            raise source.error(tokens_in(syntax)[0], "This is not a range of characters.", remedy)
        return tree.one_of(CharSet((ord(first), ord(last) + 1)))
    if syntax.type == "REGEX":
        return source.pattern(syntax)
    if syntax.type == "SUBSTRINGS":
        return Pattern(substrings(source, syntax, module.json_of(syntax)), math.inf)
    text = _unquoted(source, syntax)
    if not syntax.endswith("i"):
        return tree.text(text)
    return literal(text, IGNORECASE | ASCII if text.isascii() else IGNORECASE)  # no "ſelect" for "select"i


def _unquoted(source: Source, token: Token) -> str:
    def character(escape: re.Match[str]) -> str:
        spend(2)
        if escape[4] is None:
            return chr(int(escape[1] or escape[2] or escape[3], 16))
        if escape[4] in "xuU":
            remedy = r"Write \xHH, \uHHHH or \UHHHHHHHH, or \\ for a backslash."
            offset = (token.start_pos or 0) + 1 + escape.start()
            raise source.error_at(offset, 2, "This is not the number of a character.", remedy)
        return _ESCAPES.get(escape[4], escape[0])  # lark keeps the backslash of any other escape

    return _ESCAPE.sub(character, token.removesuffix("i")[1:-1])


class Terminals:
    """Builds each terminal when it is first used. `patterns` holds those built so far."""

    def __init__(self, main: Module) -> None:
        self._main = main
        self.patterns: dict[Definition, Pattern] = {}

    def language(self, terminal: Definition) -> Language:
        return terminal.module.source.terminal(self.pattern(terminal), terminal.name)

    def pattern(self, terminal: Definition) -> Pattern:
        entered: set[Definition] = set()

        def unbuilt(definition: Definition) -> list[Definition]:
            source = definition.module.source
            if definition in entered:
                remedy = "Only rules can be recursive: give it a lower-case name."
                raise source.error(definition.name, f"{definition.name:.80} contains itself.", remedy)
            entered.add(definition)
            return [] if definition in self.patterns else self._used_by(definition)

        return bottom_up(terminal, unbuilt, self._build)

    def _used_by(self, definition: Definition) -> list[Definition]:
        if not definition.bodies:
            raise definition.module.source.error(
                definition.name,
                f"{definition.name:.80} is only declared, so there is no text to write for it.",
                "Define it with a pattern.",
                UnsupportedError,
            )
        used = []
        for body, module in definition.bodies:
            pending = [body]
            for syntax in pending:
                pending += operands(syntax)
                if isinstance(syntax, Token) and syntax.type == "TERMINAL":
                    used.append(self._lookup(syntax, module))
        return used

    def _lookup(self, name: Token, module: Module) -> Definition:
        definition = module.lookup(name)
        return definition if module is self._main else definition.overridden or definition

    def _build(self, definition: Definition, _: list[Pattern]) -> Pattern:
        if definition not in self.patterns:
            self.patterns[definition] = _longest_first(
                [self._body(definition.name, *body) for body in definition.bodies]
            )
        return self.patterns[definition]

    def _body(self, name: Token, body: Syntax, module: Module) -> Pattern:
        def pattern(syntax: Syntax, parts: list[Pattern]) -> Pattern:
            if isinstance(syntax, Token) and syntax.type == "TERMINAL":
                return self.patterns[self._lookup(syntax, module)]
            if isinstance(syntax, Token) or syntax.data == "range":
                return literal_pattern(module, syntax)
            if syntax.data in ("loop", "maybe"):
                return tree.Quantified(parts[0], *bounds(module.source, syntax))
            if syntax.data in ("both", "negation"):
                languages = [module.source.terminal(part, name) for part in parts]
                return Pattern(
                    intersect(languages) if syntax.data == "both" else complement(languages[0]), math.inf
                )
            return _longest_first(parts) if syntax.data == "either" else tree.series(parts)

        return bottom_up(body, operands, pattern)


def _longest_first(patterns: Sequence[Pattern]) -> Pattern:
    """In lark's order, which matters where a lazy quantifier makes the first match the only one."""
    return tree.alternatives(sorted(patterns, key=lambda pattern: (-pattern.most, -pattern.language.least)))
