"""Let each terminal depend on those before it, by copying the rules (Bar-Hillel's product).

A *condition* is what the text so far asks of the next terminal, such as "do not start with a colon". Each
part of a grammar gets one copy for each pair of conditions under which it can begin and end. The result is an
ordinary grammar, so its layout still prunes all that cannot be finished, and the masks have no dead ends.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

from nobody_sampler.work import spend

from .expressions import (
    NOTHING,
    Either,
    Expression,
    Loop,
    Marked,
    Rule,
    Series,
    bottom_up,
    parts_of,
    with_parts,
)

_Condition = TypeVar("_Condition", bound=Hashable)


def carried(
    start: Rule,
    first: _Condition,
    ways: Callable[[Expression, _Condition], Mapping[_Condition, Expression] | None],
    can_end: Callable[[_Condition], bool],
) -> Rule:
    """The new start rule, for texts that begin under the condition `first`.

    `ways` gives what an expression becomes under a condition, by the condition that it leaves. It must know
    every terminal. For anything else it may give None, and is then asked about the parts.
    """
    product = _Product(ways)
    whole = Either([rule for left, rule in product.copies_of(start, first).items() if can_end(left)])
    for rule, options in product.options.items():
        rule.body = Either([option for _, option in sorted(options, key=lambda ranked: ranked[0])])
    return _inlined(Rule(whole), product.options)


class _Product(Generic[_Condition]):
    """Every copy is a rule, which gains `options` as they are found. Each has its rank in the source."""

    def __init__(
        self, ways: Callable[[Expression, _Condition], Mapping[_Condition, Expression] | None]
    ) -> None:
        self._ways = ways
        self.options: dict[Rule, list[tuple[int, Expression]]] = {}
        self._copies: dict[tuple[Expression, _Condition], dict[_Condition, Rule]] = {}
        self._listeners: dict[tuple[Expression, _Condition], list[Callable[[_Condition, Rule], None]]] = {}
        self._simpler: dict[Expression, Expression] = {}
        self._tasks: list[Callable[[], None]] = []

    def copies_of(self, start: Rule, condition: _Condition) -> dict[_Condition, Rule]:
        self._listen(start, condition, lambda left, copy: None)
        while self._tasks:
            spend(3)
            self._tasks.pop()()
        return self._copies[start, condition]

    def _listen(
        self, part: Expression, condition: _Condition, listener: Callable[[_Condition, Rule], None]
    ) -> None:
        """Have the listener called with each copy of a part, now or once it is found."""
        if (key := (part, condition)) not in self._copies:
            self._copies[key], self._listeners[key] = {}, []
            self._tasks.append(partial(self._copy, part, condition))
        self._listeners[key].append(listener)
        self._tasks += [partial(listener, left, copy) for left, copy in self._copies[key].items()]

    def _add(
        self, key: tuple[Expression, _Condition], rank: int, left: _Condition, option: Expression
    ) -> None:
        copy = self._copies[key].get(left)
        if copy is None:
            copy = self._copies[key][left] = Rule(NOTHING)
            self._tasks += [partial(listener, left, copy) for listener in self._listeners[key]]
        self.options.setdefault(copy, []).append((rank, option))

    def _copy(self, part: Expression, condition: _Condition) -> None:
        key = (part, condition)
        add = partial(self._add, key, 0)
        if (known := self._ways(part, condition)) is not None:
            for left, option in known.items():
                add(left, option)
            return
        if part not in self._simpler:
            self._simpler[part] = _simpler(part)
        simple = self._simpler[part]
        if isinstance(simple, Either):
            for rank, item in enumerate(simple.items):
                self._listen(item, condition, partial(self._add, key, rank))
        elif isinstance(simple, Marked):
            self._listen(simple.body, condition, lambda left, copy: add(left, with_parts(part, [copy])))
        else:
            head, tail = parts_of(simple)

            def after_head(between: _Condition, before: Rule) -> None:
                self._listen(tail, between, lambda left, copy: add(left, Series([before, copy])))

            self._listen(head, condition, after_head)


def _simpler(part: Expression) -> Expression:
    """An equal choice, marked part or series of two. A loop becomes its first round and the others."""
    if isinstance(part, Rule):
        return Either([part.body])
    if isinstance(part, Series) and len(part.items) != 2:
        half = len(part.items) // 2
        return (
            Series([Series(part.items[:half]), Series(part.items[half:])])
            if half
            else Either(part.items or [NOTHING])
        )
    if isinstance(part, Loop):
        body, low, high = part.body, part.low, part.high
        others = part if low == 0 and high is None else Loop(body, max(low - 1, 0), high and high - 1)
        rounds: list[Expression] = [] if high == 0 else [body if high == 1 else Series([body, others])]
        return Either(rounds + [NOTHING] * (low == 0))
    return part


def _inlined(start: Rule, copies: Collection[Rule]) -> Rule:
    """Put each copy that is used once in the place of its call."""
    uses: Counter[Expression] = Counter()
    pending: list[Expression] = [start.body]
    for part in pending:
        uses[part] += 1
        if uses[part] == 1:
            pending += [part.body] if isinstance(part, Rule) and part in copies else parts_of(part)

    def parts(part: Expression) -> Sequence[Expression]:
        return (
            [part.body] if isinstance(part, Rule) and part in copies and uses[part] == 1 else parts_of(part)
        )

    def joined(part: Expression, inner: list[Expression]) -> Expression:
        return inner[0] if len(inner) == 1 and isinstance(part, Rule | Either) else with_parts(part, inner)

    for rule in [start, *(copy for copy in copies if uses[copy] > 1)]:
        rule.body = bottom_up(rule.body, parts, joined)
    return start
