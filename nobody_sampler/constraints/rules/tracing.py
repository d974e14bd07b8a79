"""Find where each marked part of an expression stands in a text.

With `digits` marked in `Series([Regular(literal("x=")), digits])`, the text `x=42` gives one span, from 2 to
4. The masks' parser keeps no history, so this is a parser of its own, over characters. Its readings run side
by side, the preferred one first, and of two with the same future only the first is kept (Pike's machine).
That makes the time linear unless recursive rules are ambiguous. Rules are called as in Earley's parser.

The preferred reading is that of a regular expression: the earlier alternative, the longer text, one more
round. A round that reads nothing counts only if the loop needs it.

Readings that differ only in a loop's count would pile up, one for each round. So `spans` first drops all but
the most preferred, and tries again with more only if none of those matches.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from nobody_sampler.caches import PROCESS, Cache, Ceiling
from nobody_sampler.limits import Limits
from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.masking.languages import EMPTY, EPSILON, Language, Literal, derivative
from nobody_sampler.masking.parsing import END, Fragment, State, TextParser, fork
from nobody_sampler.work import Work, spend

from .expressions import GAP, Either, Expression, Loop, Marked, Regular, Rule, Series

_CLOSE, _ACCEPT, _ENTER, _LEAVE = (object() for _ in range(4))
_CHECK_EVERY = 64  # characters between two looks at the size of the caches


@dataclass(slots=True)
class Span:
    """Where a `Marked` part stands. Or, with no length, where the expression `part` had a choice."""

    part: Expression
    start: int
    end: int
    inner: list[Span] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Then:
    """What is left of a rule: a step, with its items or rounds that are `done`, and the rest. Interned."""

    step: Any
    done: int
    rest: _Then | None


# What has happened in a rule: (the earlier events, the last one, its offset, a callee's trail).
_Trail = tuple[Any, Any, int, Any] | None


class _Call:
    """A rule that was entered at some offset.

    Attributes:
        callers: where it returns to, each with the trail up to the call.
        empty: the trail by which it ended without reading, if it did.
        future: the same object for all calls whose callers go on alike.
    """

    __slots__ = ("callers", "empty", "future")

    def __init__(self) -> None:
        self.callers: list[tuple[_Then, _Trail, _Call]] = []
        self.empty: tuple[_Trail] | None = None
        self.future = self


# A reading. Its last member is the state of its first step, if that is a text which has been begun.
_Reading = tuple[_Then | None, _Trail, _Call, Language | State | None]


class Readings(NamedTuple):
    """The ways to read a text up to `offset`: those that wait for more, and the best that ends there."""

    offset: int
    waiting: list[_Reading]
    accepted: _Trail

    def spans(self) -> list[list[Span]]:
        """The outermost spans of each reading; an open one ends at `offset`. Not for use inside a `Rule`."""
        open_ones = ((None, _LEAVE, self.offset, trail) for _, trail, _, _ in self.waiting)
        return [_nested(trail) for trail in (self.accepted, *open_ones) if trail]


def spans(expression: Expression, text: str, limits: Limits, *, choices: bool = False) -> list[Span] | None:
    """The outermost spans of the preferred reading; None if the text does not match.

    The `choices` are the forks of the expression, and where a text that is not fixed starts or could go on.
    """
    width = 1
    while True:
        tracer = Tracer(expression, limits, choices, width)
        trail = tracer.after(tracer.start, text).accepted
        if trail or not tracer.has_dropped:
            return trail and _nested(trail)
        width *= 8


class Tracer:
    """Reads a text piece by piece. It follows at most `width` counts of one loop at a time."""

    def __init__(
        self, expression: Expression, limits: Limits, notes_choices: bool = False, width: float = math.inf
    ) -> None:
        self._notes_choices, self._width, self.has_dropped = notes_choices, width, False
        self._cache = Cache(PROCESS)
        self._parser = TextParser(self._cache)
        self._thens: dict[Hashable, _Then] = {}
        self._futures: dict[Hashable, _Call] = {}
        self._starts: dict[Fragment | Lexeme, State] = {}
        self._run = Work(limits, "max_token_steps", "text").run
        self._ceiling = Ceiling(limits.max_cache_bytes // 2, PROCESS)
        first = self._then(expression, self._then(_ACCEPT, None))
        self.start: Readings = self._run(self._expanded, [(first, None, _Call(), None)], 0)

    def after(self, readings: Readings, text: str) -> Readings:
        """The readings of `text`, given those of its start, which stay usable."""
        for offset in range(readings.offset, len(text)):
            if offset % _CHECK_EVERY == 0:
                self._cache.touch()
                self._ceiling.enforce()
            if not readings.waiting:
                return Readings(len(text), [], None)
            readings = self._run(self._after_character, readings.waiting, text, offset)
        return readings

    def _then(self, step: object, rest: _Then | None, done: int = 0) -> _Then:
        key = (step, done, rest)
        return self._thens.get(key) or self._thens.setdefault(key, _Then(*key))

    def _after_character(self, readings: list[_Reading], text: str, offset: int) -> Readings:
        code = ord(text[offset])
        stack: list[_Reading] = []
        for then, trail, call, state in reversed(readings):
            assert then is not None and state is not None
            following = (
                self._fed(state, text, offset) if isinstance(state, State) else derivative(state, code)
            )
            if len(readings) == 1 and isinstance(following, State) and not following.can_end:
                return Readings(offset + 1, [(then, trail, call, following)], None)  # the usual case
            if following is not None and following is not EMPTY:
                stack += self._within(then, trail, call, following, offset + 1)
        return self._expanded(stack, offset + 1)

    def _fed(self, state: State, text: str, offset: int) -> State | None:
        char = text[offset]
        following = state.next.get(ord(char))
        if following is None:
            data = char.encode(errors="surrogatepass")
            following, used_text = self._parser.feed(state, data, partial(_before, text, offset))
            if following is not None and not used_text:
                state.next[ord(char)] = following
        return following

    def _within(
        self, then: _Then, trail: _Trail, call: _Call, state: Language | State, offset: int
    ) -> list[_Reading]:
        """The readings that go on with a text and that leave it, the preferred one last."""
        if isinstance(state, State):
            can_end, can_go_on = state.can_end, bool(state.threads)
        else:
            can_end, can_go_on = state.nullable, state is not EPSILON
        left = (trail, (then.step,), offset, None) if self._notes_choices and can_go_on else trail
        ways: list[_Reading] = [(then.rest, left, call, None)] * can_end
        ways += [(then, trail, call, state)] * can_go_on
        return ways[::-1] if isinstance(then.step, Regular) and then.step.gives_way else ways

    def _start(self, text: Regular | Fragment | Lexeme) -> Language | State:
        if isinstance(text, Regular):
            return text.language
        if text not in self._starts:
            self._starts[text] = self._parser.start(
                text.start if isinstance(text, Fragment) else fork((text, END))
            )
        return self._starts[text]

    def _expanded(self, stack: list[_Reading], offset: int) -> Readings:
        """Take each reading as far as it goes without a character. The stack has the preferred one last."""
        waiting: list[_Reading] = []
        seen: set[Hashable] = set()
        fewest_rounds: dict[Hashable, int] = {}
        calls: dict[Rule, _Call] = {}
        counts: dict[Hashable, int] = {}
        accepted: _Trail = None
        while stack:
            spend(2)
            reading = then, trail, call, state = stack.pop()
            if (key := (then, call.future, state)) in seen:
                continue
            seen.add(key)
            if state is not None:
                waiting.append(reading)
                continue
            if then is None:
                call.empty = (trail,)  # only a call of this offset can still get callers
                for rest, before, caller in reversed(call.callers):
                    stack.append((rest, (before, _LEAVE, offset, trail), caller, None))
                continue
            step, done, after = then.step, then.done, then.rest
            if step is _CLOSE:
                stack.append((after, (trail, _CLOSE, offset, None), call, None))
            elif step is _ACCEPT:
                accepted = (None, _LEAVE, offset, trail)
            elif isinstance(step, Marked):  # at the end of a rule, leaving the rule closes it
                then = self._then(step.body, after and self._then(_CLOSE, after))
                stack.append((then, (trail, step, offset, None), call, None))
            elif isinstance(step, Series):
                after = self._then(step, after, done + 1) if done + 1 < len(step.items) else after
                stack.append(
                    (self._then(step.items[done], after) if step.items else after, trail, call, None)
                )
            elif isinstance(step, Either | Loop):
                if isinstance(step, Loop) and done >= step.low:
                    if fewest_rounds.get(loop := (step, after, call.future), done) < done:
                        continue
                    fewest_rounds[loop] = done
                if isinstance(step, Loop) and done:
                    loop = (step, after, call.future)
                    counts[loop] = counts.get(loop, 0) + 1
                    if counts[loop] > self._width:
                        self.has_dropped = True
                        break  # with all that are less preferred, so that no worse reading wins in its place
                ways = self._ways(step, done, after)
                trail = (trail, (step,), offset, None) if self._notes_choices and len(ways) > 1 else trail
                stack += [(way, trail, call, None) for way in reversed(ways)]
            elif not isinstance(step, Rule):
                if self._notes_choices and not _is_fixed(step):
                    trail = (trail, (step,), offset, None)
                stack += self._within(then, trail, call, self._start(step), offset)
            elif after is None:  # a tail call, so that right recursion takes no room
                stack.append((self._then(step.body, None), trail, call, None))
            else:
                if (callee := calls.get(step)) is None:
                    callee = calls[step] = _Call()
                    stack.append((self._then(step.body, None), None, callee, None))
                elif callee.empty:
                    stack.append((after, (trail, _LEAVE, offset, callee.empty[0]), call, None))
                callee.callers.append((after, trail, call))
        for call in calls.values():
            ways_on = frozenset((rest, None if by is call else by.future) for rest, _, by in call.callers)
            call.future = self._futures.setdefault(ways_on, call)
        return Readings(offset, waiting, accepted)

    def _ways(self, step: Either | Loop, done: int, after: _Then | None) -> list[_Then | None]:
        if isinstance(step, Either):
            return [self._then(item, after) for item in step.items]
        ways: list[_Then | None] = []
        if done != step.high:
            rounds = min(done + 1, step.low) if step.high is None else done + 1
            is_tail = after is None and rounds == step.high
            ways.append(self._then(step.body, None if is_tail else self._then(step, after, rounds)))
        return ways + [after] * (done >= step.low)


def _before(text: str, offset: int, size: int) -> bytes:
    return text[max(offset - size, 0) : offset].encode(errors="surrogatepass")


def _is_fixed(text: Expression) -> bool:
    """Is it one string and no other?"""
    if not isinstance(text, Regular):
        return isinstance(text, Lexeme)
    steps = [(charset.bounds[-1] - charset.bounds[0], rest) for charset, rest in text.language.steps()]
    return isinstance(text.language, Literal) or (steps == [(1, EPSILON)] and not text.language.nullable)


def _nested(last: _Trail) -> list[Span]:
    events: list[tuple[Any, int]] = []
    pending = [last]
    while pending:
        if (trail := pending.pop()) is not None:
            earlier, event, offset, callee = trail
            events.append((event, offset))
            pending += ((earlier, _ENTER, offset, None), callee) if event is _LEAVE else (earlier,)
    whole = Span(Series(()), 0, 0)
    opened, depths = [whole], []
    gaps: tuple[dict[int, int], dict[int, int]] = {}, {}  # the end of each by its start, and the reverse
    for event, offset in reversed(events):
        if event is _ENTER:
            depths.append(len(opened))
        elif event is _CLOSE or event is _LEAVE:
            for _ in range(1 if event is _CLOSE else len(opened) - depths.pop()):
                _close(opened.pop(), opened[-1], offset, *gaps)
        elif isinstance(event, Marked):
            opened.append(Span(event, offset, offset))
        else:
            opened[-1].inner.append(Span(event[0], offset, offset))
    return whole.inner


def _close(span: Span, outer: Span, end: int, gap_ends: dict[int, int], gap_starts: dict[int, int]) -> None:
    assert isinstance(span.part, Marked)
    span.end = end
    if span.part.label is GAP:
        gap_ends[span.start], gap_starts[end] = end, span.start
        return
    while span.part.trims and span.start < gap_ends.get(span.start, 0) <= span.end:
        span.start = gap_ends[span.start]
    while span.part.trims and span.start <= gap_starts.get(span.end, end) < span.end:
        span.end = gap_starts[span.end]
    outer.inner.append(span)
