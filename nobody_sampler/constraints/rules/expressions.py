"""EBNF, with names already resolved. Expressions are compared by identity.

`"a" item*` is `Series([Regular(literal("a")), Loop(item, 0, None)])`. A `Fragment` among them is a whole
constraint of any kind, which is called like a rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.masking.languages import EMPTY, EPSILON, Language
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.work import spend

_Part = TypeVar("_Part")
_Value = TypeVar("_Value")


@dataclass(eq=False, slots=True)
class Regular:
    """Any string of a language, which `size` parts of the source were folded into.

    If it `gives_way`, the reading in which it is shorter is preferred (see `tracing`).
    """

    language: Language
    size: int = 1
    gives_way: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Rule:
    """A rule stands in an expression for a call to itself, so bodies form cycles."""

    body: Expression


@dataclass(eq=False, slots=True)
class Series:
    items: Sequence[Expression]


@dataclass(eq=False, slots=True)
class Either:
    items: Sequence[Expression]


@dataclass(eq=False, slots=True)
class Loop:
    body: Expression
    low: int
    high: int | None


@dataclass(eq=False, slots=True)
class Marked:
    """A part whose place in a text `tracing` is to find. If it `trims`, that is without gaps at its ends."""

    body: Expression
    label: object
    trims: bool = False


class Capture(NamedTuple):
    """The label of a named part. `value` turns its text into what `captures` gives."""

    name: str
    value: Callable[[str], Any]


class Embedded(NamedTuple):
    """The label of a whole `Constraint`, which finds its own parts; or, with None, of reasoning."""

    constraint: Any


@dataclass(eq=False, slots=True)
class Peeking:
    """A terminal that looks at the text after it. `lookahead` turns these into plain ones."""

    scan: Language


Expression = Regular | Lexeme | Fragment | Rule | Series | Either | Loop | Marked | Peeking

GAP = "gap"  # the label of text that a grammar ignores

NOTHING = Regular(EPSILON)
IMPOSSIBLE = Regular(EMPTY)


def parts_of(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, Series | Either):
        return expression.items
    return (expression.body,) if isinstance(expression, Loop | Marked) else ()


def with_parts(expression: Expression, parts: Sequence[Expression]) -> Expression:
    if isinstance(expression, Series | Either):
        return type(expression)(parts)
    return replace(expression, body=parts[0]) if isinstance(expression, Loop | Marked) else expression


def bottom_up(
    root: _Part,
    parts: Callable[[_Part], Iterable[_Part]],
    combine: Callable[[_Part, list[_Value]], _Value],
) -> _Value:
    """`combine` each part with the values of its own parts, once, and with no recursion."""
    values: dict[int, tuple[_Part, _Value]] = {}  # holding the part keeps its id from being used again
    stack: list[tuple[_Part, list[_Part] | None]] = [(root, None)]
    while stack:
        part, inner = stack.pop()
        if inner is not None:
            spend(3 + len(inner))
            values[id(part)] = part, combine(part, [values[id(each)][1] for each in inner])
        elif id(part) not in values:
            inner = list(parts(part))
            stack.append((part, inner))
            stack += [(each, None) for each in reversed(inner)]
    return values[id(root)][1]


def leaves_of(expression: Expression) -> list[Expression]:
    found, seen = [expression], {expression}
    for part in found:
        for inner in parts_of(part):
            spend(1)
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return [part for part in found if not isinstance(part, Series | Either | Loop | Marked)]


def holders(start: Rule, is_sought: Callable[[Expression], bool]) -> tuple[set[Expression], set[Expression]]:
    """All that `start` reaches, in two sets: what is sought or can lead to it, and the rest."""
    users: dict[Expression, list[Expression]] = {start: []}
    pending: list[Expression] = [start]
    for part in pending:
        for inner in (part.body,) if isinstance(part, Rule) else parts_of(part):
            pending += [inner] * (inner not in users)
            users.setdefault(inner, []).append(part)
    pending = list(filter(is_sought, users))
    found = set(pending)
    for part in pending:
        pending += set(users[part]) - found
        found.update(users[part])
    return found, users.keys() - found


def callees_first(start: Rule) -> list[Rule]:
    """The rules that `start` reaches, each after those that it calls, as far as cycles allow."""
    order: list[Rule] = []
    seen = {start}
    stack = [(start, iter(leaves_of(start.body)))]
    while stack:
        rule, leaves = stack[-1]
        callee = next((leaf for leaf in leaves if isinstance(leaf, Rule) and leaf not in seen), None)
        if callee is None:
            order.append(rule)
            stack.pop()
        else:
            seen.add(callee)
            stack.append((callee, iter(leaves_of(callee.body))))
    return order
