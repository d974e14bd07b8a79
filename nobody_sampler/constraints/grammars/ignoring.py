"""`%ignore`: gaps that may stand before and after every terminal.

As in lark, an ignored terminal runs as far as it can. With `%ignore /#[a-z]*/`, the text `#ab` is one
comment, and never the comment `#a` followed by a terminal `b`. So each gap leaves a *ban*: the characters
that would have made it longer, here a to z.

If no terminal starts with a banned character, as is usual, such a gap may simply follow any terminal. Any
other gap is put in front of the terminals, joined to their first characters less its ban, and at the very
end.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nobody_sampler.caches import intern
from nobody_sampler.errors import LimitError
from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.masking.languages import (
    EPSILON,
    NO_CHAR,
    CharSet,
    Language,
    Steps,
    chars,
    concat,
    live_steps,
    overlay,
    states,
    union,
)
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.work import spend

from ..regex.assertions import before_other_text
from ..regex.tree import Look, one_of
from ..rules.expressions import (
    GAP,
    Either,
    Expression,
    Loop,
    Marked,
    Peeking,
    Regular,
    Rule,
    Series,
    bottom_up,
    callees_first,
    leaves_of,
    parts_of,
    with_parts,
)
from .lookahead import first_characters, joined

_MOST_STATES = 5_000


def with_gaps(start: Rule, ignored: Sequence[Language], marked: bool) -> Rule:
    """Put gaps around the texts of all rules, in place, and return the new start."""
    rules = callees_first(start)
    leaves = {leaf for rule in rules for leaf in leaves_of(rule.body)}
    beginnings = joined(map(first_characters, leaves))
    endings = {
        state: _ban(state) for language in ignored for state in _all_states(language) if state.nullable
    }
    bans = set(endings.values())
    binding = sorted((ban for ban in bans if ban & beginnings), key=hash)
    if binding:  # then a gap can follow a gap, and must not begin with what that one bans
        clashing = {ban for state, ban in endings.items() if _splits_differently(state, ignored)}
        binding = sorted(clashing.union(binding), key=hash)

    def gap(wanted: Iterable[CharSet]) -> Expression:
        text = Regular(intern(_Gap, None, tuple(ignored), frozenset(wanted)))
        return Marked(text, GAP) if marked else text

    free = Loop(gap(bans.difference(binding)), 0, 1)

    def spaced(expression: Expression, parts: list[Expression]) -> Expression:
        if isinstance(expression, Peeking | Fragment | Lexeme):
            behind = [Series([gap([ban]), _not_before(ban), expression]) for ban in binding]
            return Series([Either([expression, *behind]), free])
        if not isinstance(expression, Regular) or expression.language is EPSILON:
            return with_parts(expression, parts)
        language = expression.language
        ways: list[Expression] = [Regular(_not_starting(language, NO_CHAR))]
        ways += [Series([gap([ban]), Regular(_not_starting(language, ban))]) for ban in binding]
        return Loop(Series([Either(ways), free]), int(not language.nullable), 1)  # no gap follows nothing

    for rule in rules:
        rule.body = bottom_up(rule.body, parts_of, spaced)
    return Rule(Series([free, start, Loop(gap(binding), 0, 1)]))


def _not_before(ban: CharSet) -> Peeking:
    return Peeking(before_other_text(Look(one_of(ban), negated=True)))


def _all_states(ignored: Language) -> list[Language]:
    found = states(ignored, _MOST_STATES)
    if found is None:
        raise LimitError(
            f"An ignored terminal may have at most {_MOST_STATES:,} states.",
            place="%ignore",
            remedy="Simplify it. It can follow itself, so it needs no large count.",
        )
    return found


def _ban(state: Language) -> CharSet:
    """The characters with which an ignored terminal that could end here is longer, and still complete."""
    return joined(charset for charset, target in state.steps() if target.nullable)


def _splits_differently(state: Language, ignored: Sequence[Language]) -> bool:
    """Would it matter if an ignored terminal ended here too early, and another took over?"""
    longer = [step for step in state.steps() if step[1].nullable]
    fresh = [step for language in ignored for step in language.steps()]
    spend(len(longer) * len(fresh))
    return any(target is not other and first & start for first, target in longer for start, other in fresh)


def _not_starting(language: Language, ban: CharSet) -> Language:
    """Its strings that have a first character, and not a banned one."""
    steps = live_steps(language)
    if not language.nullable and not any(charset & ban for charset, _ in steps):
        return language
    return union([concat([chars(charset - ban), target]) for charset, target in steps])


class _Gap(Language):
    """Ignored terminals, one after another, the last of which leaves one of `bans`.

    `current` is what is left of the one being read, or None before the first.
    """

    __slots__ = ("bans", "current", "ignored")

    def __init__(
        self, current: Language | None, ignored: Sequence[Language], bans: frozenset[CharSet]
    ) -> None:
        self.current, self.ignored, self.bans = current, ignored, bans
        self.nullable = current is not None and current.nullable and _ban(current) in bans
        self.least, self.plain = int(not self.nullable), False

    def _derive(self) -> Steps:
        current = self.current or EPSILON
        steps = list(current.steps())
        if current.nullable:
            ban = _ban(current)
            steps += [(charset - ban, target) for each in self.ignored for charset, target in each.steps()]
        gaps = [(charset, intern(_Gap, target, self.ignored, self.bans)) for charset, target in steps]
        return overlay(gaps, union)

    def parts(self) -> Iterable[Language]:
        return self.ignored
