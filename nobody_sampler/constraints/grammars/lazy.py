"""llguidance's lazy rules, which end at their first match and take the text from any rival.

    start: call* TEXT
    call: head "=f>" /[0-9]+/
    head[lazy]: TEXT "<function"

`TEXT` could read a broken call as well. It must not: where a lazy rule may begin, no other terminal can run
past a match of it. Which terminals may begin together depends on the text so far, so we follow the set of
them from terminal to terminal, and `carrying` copies the rules for each set in which it matters.

The sets are never too small. They may be too large after two terminals that share only some strings, after a
recursive rule that is called from several places, and in a count above `_MOST_COUNTED`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cache

from nobody_sampler.masking.languages import (
    ANY_CHAR,
    ANYTHING,
    Language,
    Literal,
    complement,
    concat,
    contains,
    intersect,
    is_empty,
    shortest,
    sized,
)
from nobody_sampler.work import spend

from ..rules.carrying import carried
from ..rules.expressions import (
    NOTHING,
    Either,
    Expression,
    Loop,
    Marked,
    Regular,
    Rule,
    Series,
    callees_first,
    holders,
    leaves_of,
)

_MOST_COUNTED = 16

_Then = tuple[Expression, int, "int | Rule | None"]  # an expression, how much of it is done, and what follows
_Rest = int | Rule | None  # the number of a `_Then`; or the return from a recursive rule; or the end
_Expected = frozenset[tuple[Expression, _Rest]]  # the terminals that may come, each with what follows it


def up_to_first_match(language: Language) -> Language:
    """Its strings that no other of them starts."""
    return intersect([language, complement(concat([language, ANY_CHAR, ANYTHING]))])


def with_rivals_cut(start: Rule, lazy: Collection[Regular]) -> Rule:
    """A copy of the grammar in which no terminal runs past a lazy one."""
    rules = callees_first(start)
    order: dict[Expression, int] = {rule: index for index, rule in enumerate(rules)}
    leaves = {rule: leaves_of(rule.body) for rule in rules}
    rivals = _Rivals([each for each in lazy if not each.language.nullable])
    if not any(rivals.cut(leaf, rivals.lazy) is not leaf for each in leaves.values() for leaf in each):
        return start
    recursive = {leaf for rule in rules for leaf in leaves[rule] if order.get(leaf, -1) >= order[rule]}
    # A recursive rule that is nowhere near a lazy one, such as a query in a call, counts as one terminal.
    opaque = recursive & holders(start, rivals.lazy.__contains__)[1]
    while near := (sets := _Sets(start, rivals, recursive, opaque)).near_lazy():
        opaque -= near
    return sets.copied(start)


class _Rivals:
    def __init__(self, lazy: Iterable[Regular]) -> None:
        self.lazy: frozenset[Expression] = frozenset(lazy)
        self.overlap = cache(_overlap)

    def cut(self, terminal: Expression, expected: Iterable[Expression]) -> Expression:
        """The terminal without what a lazy one takes. Of two lazy ones that end together, both count."""
        if not isinstance(terminal, Regular):
            return terminal
        beyond = [ANY_CHAR, ANYTHING] if terminal in self.lazy else [ANYTHING]
        heads = {each.language for each in expected if isinstance(each, Regular) and each in self.lazy}
        spend(len(heads))
        taken = [
            concat([head, *beyond]) for head in heads if head is not terminal.language or len(beyond) == 1
        ]
        others = [complement(each) for each in taken if self.overlap(terminal.language, each)]
        return replace(terminal, language=intersect([terminal.language, *others])) if others else terminal

    def read_alike(self, first: Expression, second: Expression) -> bool:
        if isinstance(first, Regular) and isinstance(second, Regular):
            return self.overlap(first.language, second.language)
        return first is second


def _overlap(first: Language, second: Language) -> bool:
    """Do they share a string other than the empty one?"""
    if isinstance(first, Literal):
        return contains(second, shortest(first))
    return not is_empty(sized(intersect([first, second]), 1, None))


class _Sets:
    """Every set of terminals that can be expected together, and where each of its terminals leads."""

    def __init__(
        self, start: Rule, rivals: _Rivals, recursive: Collection[Expression], opaque: Collection[Expression]
    ) -> None:
        self._rivals, self._recursive, self._opaque = rivals, recursive, opaque
        self._thens: list[_Then] = []
        self._numbers: dict[_Then, int] = {}
        self._returns: dict[Rule, set[_Rest]] = {}
        self._expected([self._then(start, None)], explores=True)
        self._first = self._expected([self._then(start, None)])
        self._moves: dict[_Expected, dict[Expression, tuple[Expression, _Expected]]] = {}
        pending = [self._first]
        for expected in pending:
            if expected not in self._moves:
                self._moves[expected] = self._moves_of(expected)
                pending += [following for _, following in self._moves[expected].values()]

    def _then(self, step: Expression, rest: _Rest, done: int = 0) -> int:
        if (then := (step, done, rest)) not in self._numbers:
            self._numbers[then] = len(self._thens)
            self._thens.append(then)
        return self._numbers[then]

    def _expected(self, pending: list[_Rest], explores: bool = False) -> _Expected:
        """What may be read next. If it `explores`, it goes on past each terminal, to find every call."""
        found: set[tuple[Expression, _Rest]] = set()
        seen: set[Hashable] = {None}
        for then in pending:
            spend(2)
            if then in seen or then is None:
                continue
            seen.add(then)
            if isinstance(then, Rule):
                pending += self._returns[then]
                continue
            step, done, rest = self._thens[then]
            if isinstance(step, Series):
                is_over = done == len(step.items)
                pending.append(
                    rest if is_over else self._then(step.items[done], self._then(step, rest, done + 1))
                )
            elif isinstance(step, Either):
                pending += [self._then(item, rest) for item in step.items]
            elif isinstance(step, Loop):
                low = min(step.low, _MOST_COUNTED)
                is_counted = step.high is not None and step.high <= _MOST_COUNTED
                if not is_counted or done != step.high:
                    rounds = done + 1 if is_counted else min(done + 1, low)
                    pending.append(self._then(step.body, self._then(step, rest, rounds)))
                pending += [rest] * (done >= low)
            elif isinstance(step, Marked | Rule) and step not in self._opaque:
                if isinstance(step, Rule) and step in self._recursive:
                    self._returns.setdefault(step, set()).add(rest)
                    pending += [rest] * explores
                    rest = step
                pending.append(self._then(step.body, rest))
            else:
                found.add((step, rest))
                pending += [rest] * (explores or (isinstance(step, Regular) and step.language.nullable))
        return frozenset(found)

    def _moves_of(self, expected: _Expected) -> dict[Expression, tuple[Expression, _Expected]]:
        terminals = {terminal for terminal, _ in expected}
        lazy = terminals & self._rivals.lazy
        cut = {terminal: self._rivals.cut(terminal, lazy) for terminal in terminals}
        moves = {}
        for terminal, left in cut.items():
            spend(len(expected))
            rests = [rest for other, rest in expected if self._rivals.read_alike(left, cut[other])]
            moves[terminal] = left, self._expected(rests)
        return moves

    def near_lazy(self) -> set[Expression]:
        """The opaque rules at whose start or end a lazy one may begin."""
        with_lazy = {expected for expected, moves in self._moves.items() if self._rivals.lazy & moves.keys()}
        return {
            terminal
            for expected, moves in self._moves.items()
            for terminal, (_, following) in moves.items()
            if terminal in self._opaque and {expected, following} & with_lazy
        }

    def copied(self, start: Rule) -> Rule:
        before: dict[_Expected, set[_Expected]] = {expected: set() for expected in self._moves}
        for expected, moves in self._moves.items():
            for _, following in moves.values():
                before[following].add(expected)
        pending = [
            e for e, moves in self._moves.items() if any(t is not cut for t, (cut, _) in moves.items())
        ]
        matter = set(pending)
        for expected in pending:
            pending += before[expected] - matter
            matter |= before[expected]

        def ways(
            part: Expression, expected: _Expected | None
        ) -> Mapping[_Expected | None, Expression] | None:
            if expected is None or part is NOTHING:
                return {expected: part}
            if isinstance(part, Series | Either | Loop | Marked | Rule) and part not in self._opaque:
                return None
            if part not in self._moves[expected]:  # only after an opaque rule that has read nothing
                return {None: part}
            left, following = self._moves[expected][part]
            after = following if following in matter else None
            if after == expected or not (isinstance(left, Regular) and left.language.nullable):
                return {after: left}
            return {after: replace(left, language=sized(left.language, 1, None)), expected: NOTHING}

        first = self._first if self._first in matter else None
        return carried(start, first, ways, lambda expected: True)
