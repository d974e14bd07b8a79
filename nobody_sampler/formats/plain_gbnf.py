"""Our GBNF as llama.cpp reads it.

We accept more than llama.cpp does. What is only spelling (layout, comments, names, `{,n}`, a missing `root`)
is rewritten where it stands, so a plain grammar comes out as it went in. The rest is an error.
"""

from __future__ import annotations

import re
from graphlib import CycleError, TopologicalSorter

from lark import Token

from nobody_sampler.constraints import Grammar
from nobody_sampler.constraints.grammars import gbnf
from nobody_sampler.constraints.grammars.source import Reading, Source
from nobody_sampler.constraints.rules.expressions import (
    Either,
    Expression,
    Loop,
    Regular,
    Rule,
    Series,
    bottom_up,
    parts_of,
)
from nobody_sampler.errors import SamplerError
from nobody_sampler.formats.programs import LLAMA_CPP
from nobody_sampler.formats.targets import cannot_express
from nobody_sampler.masking.languages import EPSILON
from nobody_sampler.work import Work

_LARGEST_COUNT = 2000  # llama.cpp reads a larger upper bound as none
_COMMENT_OR_ODD_SPACE = re.compile(r"(?:#|//)([^\r\n]*)|[^ \t\r\n]")
_LINE_BREAK = re.compile(r"[\r\n]")
_NO_ITEM = ('""', "[]", "[^]")


def plain_gbnf(grammar: Grammar) -> str:
    """The text of a GBNF grammar, for llama.cpp. It matches the same texts there, or this raises."""
    source = Source(grammar.text, grammar.limits)
    with Work(grammar.limits, "max_compile_steps", grammar.kind):
        text = _respelt(source)
        _refuse_large_repeats(source)
        _refuse_left_recursion(source, gbnf.read(source, grammar.start))
    return text


def _refusal(source: Source, token: Token, what: str, remedy: str) -> SamplerError:
    error = cannot_express(what, LLAMA_CPP.name, "constraint.grammar", remedy)
    return error.pointing_at(source.text, token.start_pos or 0, len(token))


def _respelt(source: Source) -> str:
    tokens = list(gbnf.NOTATION.parser.lex(source.text))
    names = _plain_names([str(token) for token in tokens if token.type == "HEAD"])
    pieces = [] if "root" in names else [f"root ::= {names[tokens[0]]}\n"]
    depth, end, previous = 0, 0, ""
    for token in tokens:
        gap = _plain_gap(source.text[end : token.start_pos])
        goes_on = depth > 0 or previous in ("", "::=", "|")  # llama.cpp reads on past a line break here
        if token.type == "HEAD" and previous:
            gap = ' ""' * goes_on + (gap if _LINE_BREAK.search(gap) else "\n")
        elif not goes_on and _LINE_BREAK.search(gap):
            gap = " "
        spelling = names[token] if token.type in ("HEAD", "NAME") else _plain_item(source, token)
        if token.type == "OPERATOR" and previous in _NO_ITEM:
            raise _refusal(source, token, "a repeat of nothing", "Remove it.")
        pieces += gap, spelling
        depth += (token == "(") - (token == ")")
        end, previous = token.end_pos or 0, token
    return "".join([*pieces, _plain_gap(source.text[end:])]).replace("\0", r"\x00")  # it reads a C string


def _plain_names(names: list[str]) -> dict[str, str]:
    plain, taken = {}, set(names)
    for name in dict.fromkeys(names):
        spelling = name.replace("_", "-")
        while spelling != name and spelling in taken:
            spelling += "-"
        plain[name] = spelling
        taken.add(spelling)
    return plain


def _plain_gap(gap: str) -> str:
    return _COMMENT_OR_ODD_SPACE.sub(lambda found: "" if found[1] is None else f"#{found[1]}", gap)


def _plain_item(source: Source, token: Token) -> str:
    if token.type == "REGEX":
        raise _refusal(source, token, "a /regex/ item", 'Write it with "text" and [classes].')
    if token.type != "OPERATOR" or len(token) == 1:
        return str(token)
    low, high = gbnf.bounds(source, token)
    if max(low, high or 0) > _LARGEST_COUNT:
        raise _refusal(source, token, f"a count above {_LARGEST_COUNT:,}", "Lower it, or use * or +.")
    return f"{{{low}}}" if low == high else f"{{{low},{'' if high is None else high}}}"


def _refuse_large_repeats(source: Source) -> None:
    """llama.cpp bounds a count times the rules in its item: one for each new name, group and option."""
    named, rules_at_group = set(), []
    rules = repeated = 0  # in all so far, and for the last item
    for token in gbnf.NOTATION.parser.lex(source.text):
        if token.type in ("HEAD", "NAME") and token not in named:
            named.add(token)
            rules += 1
        if token == "(":
            rules_at_group.append(rules)
            rules += 1
        elif token.type != "OPERATOR":
            repeated = rules - rules_at_group.pop() if token == ")" else 1
        elif repeated == 0:
            raise _refusal(source, token, "a repeat of nothing", "Remove it.")
        else:
            low, high = gbnf.bounds(source, token)
            repeated *= high or low or 1
            if repeated > _LARGEST_COUNT:
                what = f"nested counts that multiply to over {_LARGEST_COUNT:,}"
                raise _refusal(
                    source, token, what, "Give what is repeated a rule of its own, and repeat its name."
                )
            rules += 1 if high is None else high - low
            repeated *= high != 0


def _refuse_left_recursion(source: Source, reading: Reading) -> None:
    """llama.cpp follows every call that can come before any text, and makes a loop into such a call."""
    heads = {rule: head for head, rule in reading.rules}
    can_be_empty: set[Rule] = set()

    def opening(rule: Rule) -> tuple[bool, set[Rule]]:
        """Whether the rule's body can be empty, and the rules that it can begin with."""

        def combine(expression: Expression, parts: list[tuple[bool, set[Rule]]]) -> tuple[bool, set[Rule]]:
            if isinstance(expression, Rule):
                return expression in can_be_empty, {expression}
            if isinstance(expression, Loop):
                is_empty, calls = parts[0]
                if is_empty and expression.high is None:
                    remedy = "Let what is repeated match at least one character."
                    raise _refusal(source, heads[rule], "a loop whose body can be empty", remedy)
                return is_empty or expression.low == 0, calls
            if isinstance(expression, Either):
                return any(is_empty for is_empty, _ in parts), set().union(*(calls for _, calls in parts))
            if isinstance(expression, Series):
                solid = next((index for index, (is_empty, _) in enumerate(parts) if not is_empty), len(parts))
                return solid == len(parts), set().union(*(calls for _, calls in parts[: solid + 1]))
            return isinstance(expression, Regular) and expression.language is EPSILON, set()

        return bottom_up(rule.body, parts_of, combine)

    while found := {rule for rule in heads if rule not in can_be_empty and opening(rule)[0]}:
        can_be_empty |= found
    try:
        TopologicalSorter({rule: opening(rule)[1] for rule in heads}).prepare()
    except CycleError as error:
        remedy = 'Use a loop: sum ::= term ("+" term)*'
        raise _refusal(source, heads[error.args[1][0]], "left recursion", remedy) from None
