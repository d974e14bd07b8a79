"""GBNF, llama.cpp's notation. A rule runs to the next `name ::=`, so line breaks may stand anywhere.

xgrammar's EBNF adds look-ahead hints, which leave the language alone, `{1, -1}`, dots in names, and more
escapes. There `[^]` is any character, and `\\x` takes every hex digit that follows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lark import Token, Tree

from nobody_sampler.caches import intern
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import TokenReference
from nobody_sampler.masking.languages import ANY_CHAR, EMPTY, CharSet, chars, literal
from nobody_sampler.work import spend

from ..rules.expressions import (
    IMPOSSIBLE,
    NOTHING,
    Either,
    Expression,
    Loop,
    Marked,
    Regular,
    Rule,
    Series,
    bottom_up,
    callees_first,
)
from .source import Notation, Reading, Source, Syntax, branches, tokens_in
from .trees import Branch, Leaf

NOTATION = Notation(
    r"""
    start: rule*
    rule: HEAD "::=" either
    ?either: series ("|" series)*
    ?series: _item*
    _item: loop | "(" either ")" | NAME | STRING | CLASS | ANY | REGEX | TOKEN
    loop: _item OPERATOR

    HEAD.2: /[A-Za-z0-9_-]++(?=\s*+::=)/
    NAME: /[A-Za-z0-9_-]+/
    STRING: /"(?:[^"\\]++|\\.)*+"/s
    CLASS: /\[(?:[^\]\\]++|\\.)*+\]/s
    ANY: "."
    REGEX: /\/(?:[^\/\\]++|\\.)++\/(?:[imsux]++(?![\w-]))?/s
    TOKEN: /!?<[^>]*+>/
    OPERATOR: /[*+?]|\{(?:[0-9,\s]|#[^\r\n]*+)*+\}/
    %ignore /(?:[\s\ufeff]++|(?:#|\/\/)[^\r\n]*+)++/
    """,
    {'"': "string", "[": "class", "/": "regular expression", "<": "token reference"},
    'A rule looks like: name ::= "text" [a-z]{1,3} (other | "x")*',
)
_EBNF = replace(
    NOTATION,
    rules=NOTATION.rules.replace("0-9_-]", "0-9_.-]")
    .replace('"::=" either', '"::=" either ("(=" series ")")?')
    .replace(r"[0-9,\s]", r"[0-9,\s-]")
    .replace('ANY: "."', r"ANY.1: /\.(?![\w.-])/"),
)
_MACRO = re.compile(r"::=\s*+(TagDispatch|Token\w*+|ExcludeToken|Regex|Substring)\(")
_LAYOUT = re.compile(r"\s+|#[^\r\n]*")
_COUNTS = re.compile(r"\{(?=,?[0-9])([0-9]*)(,?)([0-9]*)\}")
_PIECE = re.compile(r"[^\\]+|\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {char: char for char in '\\"[]-'}
_EBNF_PIECE = re.compile(_PIECE.pattern.replace("{2}", "{1,8}"), re.DOTALL)
_EBNF_ESCAPES = _ESCAPES | dict(zip("0abefv'/?^$.*+(){}|", "\0\a\b\x1b\f\v'/?^$.*+(){}|", strict=True))


def read(source: Source, start: str | None, marked: bool = False) -> Reading:
    if source.is_ebnf and (macro := _MACRO.search(source.text)):
        cause, remedy = f"xgrammar's macro {macro[1]} is not supported.", "Give the schema or the tag itself."
        raise source.error_at(macro.start(1), len(macro[1]), cause, remedy, UnsupportedError)
    definitions = [
        branches(rule)[:2] for rule in source.parse(_EBNF if source.is_ebnf else NOTATION).children
    ]
    heads = {str(head): head for head, _ in definitions if isinstance(head, Token)}
    rules = {name: Rule(IMPOSSIBLE) for name in heads}
    if start is None:
        start = "root" if "root" in rules else next(iter(rules), "root")
    if start not in rules:
        raise source.no_start(start, rules)
    reading = Reading(rules[start], [(heads[name], rule) for name, rule in rules.items()])
    references: dict[TokenReference, None] = {}

    def expression(syntax: Syntax, parts: list[Expression]) -> Expression:
        if isinstance(syntax, Tree):
            if syntax.data == "loop":
                return Loop(parts[0], *bounds(source, tokens_in(syntax)[-1]))
            return Either(parts) if syntax.data == "either" else Series(parts)
        if syntax.type == "NAME":
            if syntax not in rules:
                raise source.undefined(syntax, rules)
            return rules[syntax]
        if syntax.type == "TOKEN":
            negated = syntax[0] == "!"
            reference = intern(
                TokenReference, source.token_names(syntax, syntax[negated:]), negated, True, True
            )
            references[reference] = None
            return reference
        if syntax.type == "CLASS":
            reading.note_posix_classes(syntax)
        text = _text(source, syntax)
        return Marked(text, Leaf(lambda: "TEXT")) if marked else text

    for head, body in definitions:
        assert isinstance(head, Token)
        whole = bottom_up(body, _operands, expression)
        rules[head].body = Marked(whole, Branch(str(head))) if marked else whole
        if heads[head] is not head:
            reading.remarks.append((head, f"A later {head:.80} replaces this rule.", "Join the two with |."))
    used = set(callees_first(reading.start))
    for head, rule in reading.rules:
        if rule not in used:
            reading.note_unused(head)
    reading.references += references
    return reading


def _operands(syntax: Syntax) -> Sequence[Syntax]:
    return syntax.children[:1] if isinstance(syntax, Tree) and syntax.data == "loop" else branches(syntax)


def bounds(source: Source, operator: Token) -> tuple[int, int | None]:
    """The least and the most times that an operator repeats its item."""
    if len(operator) == 1:
        return source.bounds(operator)
    counts = _COUNTS.fullmatch(_LAYOUT.sub("", operator).replace(",-1}", ",}"))
    if counts is None:
        raise source.error(operator, "This is not a count.", "Write {n}, {n,} or {n,m}.")
    return source.bounds(operator, counts[1], counts[3] if counts[2] else counts[1])


def _text(source: Source, token: Token) -> Expression:
    if token.type == "ANY":
        return Regular(ANY_CHAR)
    if token.type == "REGEX":
        return source.leaf(source.pattern(token), token)
    if token.type == "CLASS":
        return _class(source, token)
    pieces = list(_pieces(source, token, 1))
    if any(isinstance(piece, int) and piece > 0x10FFFF for piece in pieces):
        raise source.error(token, "No character has so high a number.", r"The last is \U0010FFFF.")
    return Regular(literal("".join(chr(piece) if isinstance(piece, int) else piece for piece in pieces)))


def _pieces(source: Source, token: Token, start: int) -> Iterator[str | int]:
    """Between the token's marks: runs of plain text, and the code of each escape."""
    pieces, escapes = (_EBNF_PIECE, _EBNF_ESCAPES) if source.is_ebnf else (_PIECE, _ESCAPES)
    for match in pieces.finditer(token, start, len(token) - 1):
        spend(2)
        if not (piece := match[0]).startswith("\\"):
            yield piece
        elif len(piece) > 2:
            yield int(piece[2:], 16)
        elif piece[1] in escapes:
            yield ord(escapes[piece[1]])
        else:
            remedy = (
                r"GBNF has \n \r \t \\ \" \[ \] \- \xHH \uHHHH and \UHHHHHHHH. For \d or \s, use a /regex/."
            )
            offset = (token.start_pos or 0) + match.start()
            raise source.error_at(offset, 2, "This escape is unknown or incomplete.", remedy)


def _class(source: Source, token: Token) -> Regular:
    negated = token[1] == "^"
    spend(len(token))
    members: list[str | int] = []
    for piece in _pieces(source, token, 1 + negated):
        members += piece if isinstance(piece, str) else [piece]
    if not members:
        return Regular(ANY_CHAR if negated else EMPTY) if source.is_ebnf else NOTHING  # as in llama.cpp
    codes = [ord(member) if isinstance(member, str) else member for member in members]
    ranges, index = [], 0
    while index < len(codes):
        last = index + 2 if index + 2 < len(codes) and members[index + 1] == "-" else index
        if codes[index] <= codes[last]:
            ranges.append((codes[index], codes[last]))
        index = last + 1
    charset = CharSet.of_ranges(ranges)
    return Regular(chars(~charset if negated else charset))
