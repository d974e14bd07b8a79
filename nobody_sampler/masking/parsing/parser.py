"""One recogniser for every kind of constraint: Earley's, with its sets interned and no lexer.

After `[12` under "an array of integers", the `State` has three threads: more digits, a comma, and `]`. Each
*thread* is a lexeme in some state, with the node and the frame that follow it. To read a token, we give its
bytes to every thread; where a lexeme can end, we start those that may follow.

A state seen before is a dictionary hit, and a matcher forks or rolls back by keeping old states.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from nobody_sampler.caches import Cache, Table
from nobody_sampler.masking.automata import ByteSet, Lexeme
from nobody_sampler.work import spend

from .frames import BOTTOM, Frame, Place, Prediction, without_outdone
from .nodes import END, Node, Recall, Recent

Thread = tuple[Lexeme, Node, Frame]
# The threads that start at some places; whether the text can end there; whether the text so far had a say.
_Closure = tuple[tuple[Thread, ...], bool, bool]

_THREADS_PER_STEP = 8
_FEW_THREADS = 2  # so few are found again sooner than their record is stored and collected


class State:
    """Where the parser stands. It never changes, but for what the floors above remember about it.

    Attributes:
        next: the state after each token that has been read here; None if it was refused.
        trials: what trying tokens here has shown, and has cost.
        cost: see `cost_bound`.
        mask, route: its `TokenMask` and its `Route`, which this floor does not know.
    """

    __slots__ = ("can_end", "cost", "mask", "next", "route", "threads", "trials")

    def __init__(self, threads: tuple[Thread, ...], can_end: bool) -> None:
        self.threads = threads
        self.can_end = can_end
        self.next: dict[int, State | None] = {}
        self.trials: Any = None
        self.mask: Any = None
        self.cost: int | None = None
        self.route: Any = None

    def forget(self) -> None:
        self.next.clear()
        self.mask = self.route = self.trials = None


class Parser:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._states: list[Table[tuple[Thread, ...], State]] = [
            Table(cache, 0),
            Table(cache, 0),
        ]  # by can_end
        self._closures: Table[tuple[Place, ...], _Closure] = Table(cache, 300, 90)
        self._next_bytes: Table[Place, ByteSet] = Table(cache, 200)  # at least those that may follow
        self._predictions: Table[Node, Prediction] = Table(cache, 400, 80)
        self._frames: Table[tuple[Place, ...], Frame] = Table(cache, 250, 60)
        self._nested_frames: Table[tuple[Node, Frame], dict[Node, Frame]] = Table(cache, 100, 8)

    def start(self, rule: Node) -> State:
        return self.state(*self._close([(rule, BOTTOM)], lambda size: b"")[:2])

    def state(self, threads: tuple[Thread, ...], can_end: bool) -> State:
        states = self._states[can_end]
        state = states.get(threads)
        if state is None:
            state = states[threads] = State(threads, can_end)
            self._cache.hold(state, 520 + 90 * len(threads))
        return state

    def prediction(self, rule: Node) -> Prediction:
        prediction = self._predictions.get(rule)
        if prediction is None:
            prediction = Prediction.of(rule)
            self._predictions.put(rule, prediction, len(prediction.starts) + 3 * len(prediction.callers))
        return prediction

    def _close(self, places: list[Place], recent: Recent) -> _Closure:
        threads: list[Thread] = []
        calls: dict[Node, list[Place]] = {}
        can_end = used_text = False
        seen = set()
        for place in places:
            if place in seen:
                continue
            seen.add(place)
            node, frame = place
            if node.final:
                can_end = can_end or frame is BOTTOM
                places += frame.returns
            elif isinstance(node, Recall):
                used_text = True
                places.append((node.resolve(recent), frame))
            for symbol, target in node.edges():
                if isinstance(symbol, Lexeme):
                    threads.append((symbol, target, frame))
                elif symbol is None:
                    places.append((target, frame))
                elif target is END and frame is not BOTTOM:
                    calls.setdefault(symbol, []).extend(frame.returns)
                else:
                    calls.setdefault(symbol, []).append((target, frame))
        for rule, returns in calls.items():
            threads += self._call(rule, tuple(without_outdone(returns) if len(returns) > 1 else returns))
        if len(places) == 1:
            return tuple(threads), can_end, used_text
        spend(len(places) + len(threads))
        return tuple(dict.fromkeys(threads)), can_end, used_text

    def _call(self, rule: Node, returns: tuple[Place, ...]) -> Sequence[Thread]:
        frame = self._frames.get(returns)
        if frame is None:
            spend(len(returns))
            frame = self._frames.put(returns, Frame(returns), len(returns))
        if threads := _plain_threads(rule, frame):
            return threads
        prediction = self.prediction(rule)
        if not prediction.callers:
            return [(lexeme, target, frame) for lexeme, target, _ in prediction.starts]
        frames = self._nested_frames.get((rule, frame))
        if frames is None:
            frames = prediction.frames(returns)
            self._nested_frames.put((rule, frame), frames, (32 + len(returns)) * len(frames))
        return [(lexeme, target, frames[owner]) for lexeme, target, owner in prediction.starts]

    def feed(self, state: State, data: bytes, recent: Recent) -> tuple[State | None, bool]:
        """The state after `data`, or None; and whether that depended on the `recent` text before it."""
        return self.resume(state.threads, data, recent, [], {})

    def resume(
        self,
        threads: tuple[Thread, ...],
        data: bytes,
        recent: Recent,
        survivors: list[Thread],
        ended: dict[int, list[Place]],
        stand_in: State | None = None,
    ) -> tuple[State | None, bool]:
        """`feed`, joined by threads that have already read all of `data` or ended at some offset.

        A `stand_in` is given for the next state, as soon as one thread has read all of `data`.
        """
        offset, end = 0, len(data)
        can_end = used_text = False
        while True:
            if len(threads) > _FEW_THREADS and offset < end:
                if len(threads) >= _THREADS_PER_STEP:
                    spend(len(threads) // _THREADS_PER_STEP)
                byte = data[offset]
                threads = tuple([t for t in threads if (edges := t[0].known_edges) is None or byte in edges])
            for lexeme, node, frame in threads:
                current, position = lexeme.advance(data, offset)
                while current is not None:
                    if stand_in and position == end:
                        return stand_in, used_text
                    if current.accepting:
                        target = node if current.label is None else node.labelled(current.label)
                        next_bytes = self._next_bytes.get(place := (target, frame))
                        if next_bytes is None or position == end or next_bytes >> data[position] & 1:
                            ended.setdefault(position, []).append(place)
                        if current.closed:
                            break
                    if position == end:
                        survivors.append((current, node, frame))
                        break
                    current, position = current.advance(data, position)
            if not ended:
                break
            offset, places = ended.popitem() if len(ended) == 1 else _earliest(ended)
            threads = _plain_threads(*places[0]) if len(places) == 1 else ()
            ends_here = False
            if not threads:
                key = tuple(places)
                closure = self._closures.get(key) or self._close(
                    places, partial(_extended, recent, data, offset)
                )
                threads, ends_here, read_text = closure
                if read_text:
                    used_text = True
                elif offset < end and places[0] not in self._next_bytes:
                    self._next_bytes.put(places[0], first_bytes(threads))
                if not read_text and len(threads) > _FEW_THREADS and key not in self._closures:
                    self._closures.put(key, closure, len(threads))
            if offset == end:
                can_end = ends_here
                if not survivors:
                    return self.state(threads, can_end), used_text
                survivors += threads
                break
            if len(threads) > _FEW_THREADS:
                spend(len(threads))
        if not survivors:
            return None, used_text
        distinct = dict.fromkeys(survivors) if len(survivors) > 1 else survivors
        if len(distinct) > _FEW_THREADS and any(frame.rounds for _, _, frame in distinct):
            return self.state(tuple(without_outdone(distinct)), can_end), used_text
        return self.state(tuple(distinct), can_end), used_text


def first_bytes(ways: Iterable[tuple[Lexeme, Any, Any]]) -> ByteSet:
    """At least the bytes that the lexemes of some threads can read next."""
    found = 0
    for lexeme, _, _ in ways:
        found |= lexeme.known_firsts or lexeme.firsts()
    return found


def _earliest(ended: dict[int, list[Place]]) -> tuple[int, list[Place]]:
    offset = min(ended)
    return offset, ended.pop(offset)


def _plain_threads(node: Node, frame: Frame) -> tuple[Thread, ...]:
    """The threads at a place if only lexemes can follow it, which is the usual case; or else none."""
    if node is END and len(frame.returns) == 1:
        node, frame = frame.returns[0]
    if node.may_loop or node.final:
        return ()
    threads = []
    for symbol, target in node.edges():
        if not isinstance(symbol, Lexeme):
            return ()
        threads.append((symbol, target, frame))
    return tuple(threads)


def _extended(recent: Recent, data: bytes, offset: int, size: int) -> bytes:
    return recent(size) + data[:offset]
