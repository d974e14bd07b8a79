"""The one match that a backtracking engine finds first, as a pattern with no order of its own.

Such an engine takes a later choice only when no earlier one leads to a match. Saying so with a negative
lookahead at each choice removes the order: `a|b` before `k` becomes `a|(?!ak)b`. That gives atomic
groups, possessive quantifiers, and lazy terminals that stop at their first chance.
"""

from __future__ import annotations

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.work import spend

from .tree import Alternatives, Look, Pattern, Quantified, Succession, series


def first_match(pattern: Pattern) -> Pattern:
    return _first(pattern, Succession(()))


def _has_one_length(pattern: Pattern) -> bool:
    """True if all its matches are equally long, so that it does not matter which way it matches."""
    return pattern.language.least >= pattern.most or not pattern.children


def _unless(*items: Pattern) -> Pattern:
    return Look(series(items), negated=True)


def _first(pattern: Pattern, then: Pattern) -> Pattern:
    """The first match of `pattern` among those after which `then` matches."""
    if _has_one_length(pattern):
        return pattern
    if isinstance(pattern, Quantified):
        return _first_of_loop(pattern, then)
    if isinstance(pattern, Alternatives):
        failed: list[Pattern] = []
        branches = []
        for branch in pattern.children:
            branches.append(Succession([*failed, _first(branch, then)]))
            failed.append(_unless(branch, then))
        return Alternatives(branches)
    items = []
    for item in reversed(pattern.children):
        items.append(_first(item, then))
        then = Succession([item, then])
    return Succession(items[::-1])


def _first_of_loop(loop: Quantified, then: Pattern) -> Pattern:
    body, low, high = loop.body, loop.low, loop.high
    if body.language.nullable and high != 1:
        raise UnsupportedError(
            "The first match of a loop whose body can match nothing depends on the engine.",
            remedy="Make the body match at least one character.",
        )

    def after(done: int) -> Pattern:
        spend(100)
        return Succession([Quantified(body, max(low - done, 0), None if high is None else high - done), then])

    if _has_one_length(body):
        items: list[Pattern] = [Quantified(body, low, low)]
    else:
        items = [_first(body, after(done + 1)) for done in range(low)]
    if high is None:
        rest = after(low)
        if loop.greedy:
            return Succession([*items, Quantified(_first(body, rest), 0, None), _unless(body, rest)])
        return Succession([*items, Quantified(Succession([_unless(then), _first(body, rest)]), 0, None)])
    if loop.greedy and _has_one_length(body) and then.exact and then.language.nullable and high - low > 1:
        return Alternatives(
            [Quantified(body, high, high), Succession([Quantified(body, low, high - 1), _unless(body)])]
        )
    for done in range(low, high):
        rest = after(done + 1)
        if loop.greedy:
            items.append(Alternatives([_first(body, rest), _unless(body, rest)]))
        else:
            items.append(Alternatives([Look(then), Succession([_unless(then), _first(body, rest)])]))
    return Succession(items)
