"""Terminals that look at the text after them, such as `/:(?!:)/`.

Such a terminal leaves a *guard*: the language in which the rest of the text must be, here "does not start
with a colon". The terminals that follow are read together with the guard until it is settled, and `carrying`
copies the rules in between. A token, like the end of the grammar's text, counts as the end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nobody_sampler.caches import Cache, intern
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.masking.languages import (
    ANYTHING,
    EMPTY,
    NO_CHAR,
    CharSet,
    Language,
    Steps,
    intersect,
    live_steps,
    overlay,
    union,
)
from nobody_sampler.masking.parsing import Fragment, Parser, next_bytes
from nobody_sampler.work import spend

from ..regex.assertions import Scan
from ..rules.carrying import carried
from ..rules.expressions import NOTHING, Expression, Peeking, Regular, Rule, holders, parts_of

_Pair = tuple[Language, Language]  # what is left of a terminal, and of the guard that it began under
_BEYOND_ASCII = CharSet((0x80, 0x110000))


def with_lookaheads(start: Rule) -> Rule:
    """A grammar for the same texts with no `Peeking` in it; `start` itself if it has none."""
    peeking, calm = holders(start, lambda part: isinstance(part, Peeking))

    def is_calm(part: Expression) -> bool:
        return part in calm or (part not in peeking and all(map(is_calm, parts_of(part))))

    def ways(part: Expression, guard: Language) -> Mapping[Language, Expression] | None:
        if part is NOTHING or (guard is ANYTHING and is_calm(part)):
            return {guard: part}
        if isinstance(part, Lexeme):
            return {ANYTHING: part} if guard.nullable else {}
        reads = isinstance(part, Fragment) or (isinstance(part, Regular) and not part.language.nullable)
        if reads and _is_settled_by(first_characters(part), guard):
            return {ANYTHING: part}
        if isinstance(part, Fragment):
            if first_characters(part) & joined(charset for charset, _ in live_steps(guard)):
                raise UnsupportedError(
                    "A lookahead or an ignored terminal would have to see inside %json or a here-document.",
                    place="grammar",
                    remedy="Put a mark such as a space or a colon between the two.",
                )
            return {}
        if isinstance(part, Regular | Peeking):
            return _Table((part.language if isinstance(part, Regular) else part.scan, guard)).by_guard()
        return None

    return carried(start, ANYTHING, ways, lambda guard: guard.nullable) if peeking else start


def first_characters(terminal: Expression) -> CharSet:
    """At least those with which it can start."""
    if isinstance(terminal, Fragment):
        first = next_bytes(Parser(Cache()).start(terminal.start))
        return CharSet.of_ranges((byte, byte) for byte in first) | (
            _BEYOND_ASCII if max(first) > 0x7F else NO_CHAR
        )
    if isinstance(terminal, Regular):
        return joined(charset for charset, _ in live_steps(terminal.language))
    return (
        joined(charset for charset, _ in terminal.scan.steps()) if isinstance(terminal, Peeking) else NO_CHAR
    )


def joined(charsets: Iterable[CharSet]) -> CharSet:
    ranges = [span for charset in set(charsets) for span in charset.ranges()]
    spend(len(ranges))
    return CharSet.of_ranges(ranges)


def _is_settled_by(first: CharSet, guard: Language) -> bool:
    return not first - joined(charset for charset, rest in guard.steps() if rest is ANYTHING)


def _left_by(terminal: Language) -> Language:
    """The guard that a terminal leaves if it ends in this state."""
    if isinstance(terminal, Scan) and terminal.watching:
        return terminal.ending
    return ANYTHING if terminal.nullable else EMPTY


class _Table:
    """The automaton of a terminal under a guard, as far as either still has something to look at.

    It is written out because guards are told apart by identity, which the caches do not keep for good.
    """

    def __init__(self, first: _Pair) -> None:
        self.first = first
        self.steps: dict[_Pair, list[tuple[CharSet, _Pair]]] = {}
        self.guards: dict[_Pair, Language] = {}
        self.plain: set[Language] = set()  # the terminal's states in which it goes on as any other
        pending = [first]
        for pair in pending:
            terminal, guard = pair
            if guard is ANYTHING and not (isinstance(terminal, Scan) and terminal.watching):
                self.plain.add(terminal)
            elif pair not in self.steps:
                spend(10 + 2 * len(terminal.steps()) * len(guard.steps()))
                self.guards[pair] = intersect([guard, _left_by(terminal)])
                self.steps[pair] = [
                    (both, (rest, still))
                    for charset, rest in terminal.steps()
                    for allowed, still in guard.steps()
                    if (both := charset & allowed)
                ]
                pending += [target for _, target in self.steps[pair]]

    def by_guard(self) -> dict[Language, Expression]:
        """The terminal's strings, grouped by the guard that they leave."""
        guards = dict.fromkeys([*[ANYTHING] * bool(self.plain), *self.guards.values()])
        return {guard: Regular(self.language(self.first, guard)) for guard in guards if guard is not EMPTY}

    def language(self, pair: _Pair, guard: Language) -> Language:
        if pair in self.steps:
            return intern(_Leaving, self, pair, guard)
        return pair[0] if guard is ANYTHING else EMPTY


class _Leaving(Language):
    """The strings that lead from a state of a table to one that leaves a given guard."""

    __slots__ = ("guard", "pair", "table")

    def __init__(self, table: _Table, pair: _Pair, guard: Language) -> None:
        self.table, self.pair, self.guard = table, pair, guard
        self.nullable = table.guards[pair] is guard
        self.least, self.plain = int(not self.nullable), False

    def _derive(self) -> Steps:
        steps = self.table.steps[self.pair]
        return overlay([(charset, self.table.language(pair, self.guard)) for charset, pair in steps], union)

    def parts(self) -> Iterable[Language | CharSet]:
        return [*self.table.plain, *(charset for steps in self.table.steps.values() for charset, _ in steps)]
