r"""The language of a pattern with anchors, lookarounds and `\b`.

An assertion is a condition on the rest of the text, so it is a language too: a *guard*, to be intersected
with what follows. Most patterns *fold* from right to left into ordinary languages that way, and anchors at
the ends vanish. What looks behind, or asserts inside a loop, is run by a `Scan` until the rest can fold.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nobody_sampler.caches import PROCESS, Table, intern
from nobody_sampler.masking.languages import (
    ANYTHING,
    EMPTY,
    EPSILON,
    CharSet,
    Language,
    Steps,
    chars,
    complement,
    concat,
    intersect,
    merged_steps,
    partition,
    union,
)
from nobody_sampler.work import spend

from .tree import Alternatives, Assertion, End, Look, Pattern, Quantified, Start, languages_in

_Rest = tuple[Language, Language]  # what may follow a place: if it is the start of the text, and if not
_Item = Language | Pattern | tuple[Quantified, int]  # the last is a loop, with the rounds that it has done
_Stack = tuple[_Item, ...]
_Thread = tuple[Language, _Stack, Language]  # what is being read, what comes after it, and the guard
_Watches = Mapping[Look, Language]

_lookaheads: Table[Look, _Rest] = Table(PROCESS, 1000)


def whole_text(pattern: Pattern) -> Language:
    """The texts that the pattern matches from end to end."""
    return pattern.language if pattern.exact else _from_start((pattern,))


def found_in(pattern: Pattern) -> Language:
    """The texts in which the pattern matches somewhere."""
    return _from_start((ANYTHING, pattern, ANYTHING))


def before_other_text(pattern: Pattern) -> Language:
    """A `Scan` whose `ending` says, after each text, what may follow if the pattern is to have matched it."""
    return _from_start((pattern,), watching=True)


def _from_start(stack: _Stack, watching: bool = False) -> Language:
    watches = {look: _watch(look.body) for pattern in _patterns(stack) for look in pattern.behinds}
    return _advance([(stack, ANYTHING)], watches, at_start=True, watching=watching)


def _watch(body: Pattern) -> Language:
    """Follows the text from its start, to tell at each place whether `body` has just matched."""
    return concat([ANYTHING, body.language]) if body.exact else _from_start((ANYTHING, body), watching=True)


def _patterns(stack: _Stack) -> list[Pattern]:
    return [item[0] if isinstance(item, tuple) else item for item in stack if not isinstance(item, Language)]


def _fold(item: _Item, rest: _Rest) -> _Rest:
    """`item`, which is foldable, and then `rest`."""
    spend(3)
    at_start, later = rest
    if isinstance(item, Pattern) and item.exact:
        item = item.language
    if isinstance(item, Language):
        both = concat([item, later])
        if at_start is later or not item.nullable:
            return both, both
        return union([at_start, *(concat([chars(first), then, later]) for first, then in item.steps())]), both
    assert isinstance(item, Pattern)
    if isinstance(item, Start):
        return at_start, EMPTY
    if isinstance(item, End | Look):
        guards = (item.rest, item.rest) if isinstance(item, End) else _lookahead(item)
        return intersect([guards[0], at_start]), intersect([guards[1], later])
    if isinstance(item, Alternatives | Quantified):
        options = [rest] if isinstance(item, Quantified) and item.low == 0 else []
        for child in item.children:
            options.append(_fold(child, rest))
        return union([option[0] for option in options]), union([option[1] for option in options])
    for child in reversed(item.children):
        rest = _fold(child, rest)
    return rest


def _lookahead(look: Look) -> _Rest:
    guards = _lookaheads[look]
    if guards is None:
        at_start, later = _fold(look.body, (ANYTHING, ANYTHING))
        guards = (complement(at_start), complement(later)) if look.negated else (at_start, later)
        _lookaheads.put(look, guards)
    return guards


def _guard(assertion: Assertion, watches: _Watches, at_start: bool) -> Language:
    """The rests of the text for which the assertion holds here."""
    if assertion.foldable:
        return _fold(assertion, (ANYTHING, ANYTHING))[not at_start]
    assert isinstance(assertion, Look)
    if not assertion.behind:
        holds = _advance([((assertion.body, ANYTHING), ANYTHING)], watches, at_start, watching=False)
    elif isinstance(watch := watches[assertion], Scan):
        holds = watch.ending
    else:
        holds = ANYTHING if watch.nullable else EMPTY
    return complement(holds) if assertion.negated else holds


def _advance(
    pending: list[tuple[_Stack, Language]], watches: _Watches, at_start: bool, watching: bool
) -> Language:
    """Take each stack, under its guard, as far as it goes without reading a character."""
    heads: dict[tuple[_Stack, Language], list[Language]] = {}
    folded: list[Language] = []
    endings: list[Language] = []
    seen = set()
    for stack, guard in pending:
        if guard is EMPTY or (stack, guard) in seen:
            continue
        seen.add((stack, guard))
        spend(4 + len(stack))
        if not watching and all(pattern.foldable for pattern in _patterns(stack)):
            rest = (EPSILON, EPSILON)
            for item in reversed(stack):
                rest = _fold(item, rest)
            folded.append(intersect([guard, rest[not at_start]]))
        elif not stack:
            endings.append(guard)
        elif isinstance(top := stack[0], Language):
            if top is not EPSILON:
                heads.setdefault((stack[1:], guard), []).append(top)
            if top.nullable:
                pending.append((stack[1:], guard))
        elif isinstance(top, Assertion):
            pending.append((stack[1:], intersect([guard, _guard(top, watches, at_start)])))
        else:
            pending += [(items + stack[1:], guard) for items in _openings(top)]
    if heads or endings:
        threads = frozenset((union(tops), rest, guard) for (rest, guard), tops in heads.items())
        needed = {look for rest, _ in heads for pattern in _patterns(rest) for look in pattern.behinds}
        still_watched = frozenset((look, watches[look]) for look in needed)
        folded.append(intern(Scan, threads, still_watched, union(endings), watching))
    return union(folded)


def _openings(item: Pattern | tuple[Quantified, int]) -> list[_Stack]:
    """The stacks that can stand in for an item."""
    if isinstance(item, tuple):
        loop, done = item
        leave: list[_Stack] = [()] if done >= loop.low else []
        if done == loop.high:
            return leave
        return [*leave, (loop.body, (loop, min(done + 1, loop.low) if loop.high is None else done + 1))]
    if item.exact:
        return [(item.language,)]
    if isinstance(item, Quantified):
        return [((item, 0),)] if item.high != 1 else [(item.body,), *([()] if item.low == 0 else [])]
    return [(child,) for child in item.children] if isinstance(item, Alternatives) else [tuple(item.children)]


class Scan(Language):
    """The threads of a pattern that wait for a character, and a watch for each lookbehind still to come.

    Attributes:
        watching: it is itself a watch, so its threads never fold.
        ending: for a watch, the rests of the text for which its pattern has just matched.
    """

    __slots__ = ("ending", "threads", "watches", "watching")

    def __init__(
        self,
        threads: frozenset[_Thread],
        watches: frozenset[tuple[Look, Language]],
        ending: Language,
        watching: bool,
    ) -> None:
        self.threads, self.watches, self.ending, self.watching = threads, watches, ending, watching
        self.nullable = self.plain = False
        self.least = max(
            1, min((head.least + sum(map(_least, rest)) for head, rest, _ in threads), default=1)
        )
        PROCESS.hold(None, 500 + sum(250 + 8 * len(rest) for _, rest, _ in threads))

    def _states(self) -> list[Language]:
        in_threads = [state for head, _, guard in self.threads for state in (head, guard)]
        return [*in_threads, *(watch for _, watch in self.watches)]

    def _derive(self) -> Steps:
        movers: dict[CharSet, list[tuple[Language, Language]]] = {}
        for state in set(self._states()):
            for charset, target in state.steps():
                movers.setdefault(charset, []).append((state, target))
        charsets = sorted(movers, key=hash)
        steps = [
            (block, self._after(dict(move for index in inside for move in movers[charsets[index]])))
            for block, inside in partition(charsets)
        ]
        return merged_steps(steps)

    def _after(self, moves: Mapping[Language, Language]) -> Language:
        """After a character that takes each of the states to its derivative, unless that is empty."""
        spend(2 + len(self.threads) + len(self.watches))
        moved = frozenset(
            [
                ((moves[head], *rest), moves[guard])
                for head, rest, guard in self.threads
                if head in moves and guard in moves
            ]
        )
        watches = frozenset([(look, moves.get(watch, EMPTY)) for look, watch in self.watches])
        return intern(_after_character, moved, watches, self.watching)

    def parts(self) -> Iterable[Language | CharSet]:
        stacks = [item for _, rest, _ in self.threads for item in rest]
        plain = [item for item in stacks if isinstance(item, Language)]
        return [*self._states(), *plain, *languages_in(_patterns(tuple(stacks)))]


def _after_character(
    moved: frozenset[tuple[_Stack, Language]], watches: frozenset[tuple[Look, Language]], watching: bool
) -> Language:
    """Interned: in a search for many words, most characters lead from most states to the same threads."""
    PROCESS.hold(None, 450 + 150 * (len(moved) + len(watches)))
    return _advance(list(moved), dict(watches), at_start=False, watching=watching)


def _least(item: _Item) -> int:
    if isinstance(item, tuple):
        return max(item[0].low - item[1], 0) * item[0].body.language.least
    return item.least if isinstance(item, Language) else item.language.least
