"""`%ignore`: gaps that may stand before and after every terminal.

As in lark, an ignored terminal runs as far as it can: a comment does not stop half-way for the grammar to
go on. So a gap leaves a *ban*, the characters that would have gone on with it. Most bans touch no terminal,
and such gaps simply follow each one. The rest stand only before what they do not ban, and at the very end.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nobody_sampler.constraints.rules.expressions import (
    Either,
    Expression,
    Loop,
    Rule,
    Series,
    Text,
    bottom_up,
    callees_first,
    leaves_of,
    parts_of,
    with_parts,
)
from nobody_sampler.errors import LimitError
from nobody_sampler.masking.charset import NO_CHAR, CharSet
from nobody_sampler.masking.languages import (
    EPSILON,
    Language,
    Steps,
    chars,
    concat,
    intern,
    overlay,
    union,
)
from nobody_sampler.masking.search import live_steps, states
from nobody_sampler.masking.work import spend

_MOST_STATES = 5_000


def with_gaps(start: Rule, ignored: Sequence[Language]) -> Rule:
    """Put gaps around the texts of all rules, in place, and return the new start."""
    rules = callees_first(start)
    languages = {leaf.language for rule in rules for leaf in leaves_of(rule.body) if isinstance(leaf, Text)}
    beginnings = _joined(charset for language in languages for charset, _ in live_steps(language))
    endings = {
        state: _ban(state) for language in ignored for state in _all_states(language) if state.nullable
    }
    bans = set(endings.values())
    binding = sorted((ban for ban in bans if ban & beginnings), key=hash)
    if binding:  # then a gap can follow a gap, and must not begin with what that one bans
        clashing = {ban for state, ban in endings.items() if _splits_differently(state, ignored)}
        binding = sorted(clashing.union(binding), key=hash)

    def gap(wanted: Iterable[CharSet]) -> Text:
        return Text(intern(_Gap, None, tuple(ignored), frozenset(wanted)))

    free = Loop(gap(bans.difference(binding)), 0, 1)

    def spaced(expression: Expression, parts: list[Expression]) -> Expression:
        if not isinstance(expression, Text) or expression.language is EPSILON:
            return with_parts(expression, parts)
        language = expression.language
        ways: list[Expression] = [Text(_not_starting(language, NO_CHAR))]
        ways += [Series([gap([ban]), Text(_not_starting(language, ban))]) for ban in binding]
        return Loop(Series([Either(ways), free]), int(not language.nullable), 1)  # no gap follows nothing

    for rule in rules:
        rule.body = bottom_up(rule.body, parts_of, spaced)
    return Rule(Series([free, start, Loop(gap(binding), 0, 1)]))


def _all_states(ignored: Language) -> list[Language]:
    found = states(ignored, _MOST_STATES)
    if found is None:
        raise LimitError(
            f"An ignored terminal may have at most {_MOST_STATES:,} states.",
            place="%ignore",
            remedy="Simplify it. It can follow itself, so it needs no large count.",
        )
    return found


def _joined(charsets: Iterable[CharSet]) -> CharSet:
    ranges = [span for charset in set(charsets) for span in charset.ranges()]
    spend(len(ranges))
    return CharSet.of_ranges(ranges)


def _ban(state: Language) -> CharSet:
    """The characters with which an ignored terminal that could end here is longer, and still complete."""
    return _joined(charset for charset, target in state.steps() if target.nullable)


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
