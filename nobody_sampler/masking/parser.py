"""One recogniser for every kind of constraint: Earley's, with its sets interned and no lexer.

A `State` is an immutable tuple of threads. Each thread is inside a terminal, and knows the node and the
frame that follow it. A terminal may end wherever it accepts, so no way of reading the text is lost.
A state seen before is a dictionary hit, and a matcher forks or rolls back by keeping old states.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from nobody_sampler.masking.frames import BOTTOM, Frame, Place, Prediction
from nobody_sampler.masking.grammar import END, Capture, Node, Recent
from nobody_sampler.masking.memo import Memo
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.work import spend

if TYPE_CHECKING:
    from nobody_sampler.masking.mask import TokenMask

Thread = tuple[Terminal, Node, Frame]

_FEW_THREADS = 2  # so few are found again sooner than their record is stored and collected


class State:
    """Where the parser stands. `next`, `mask`, `cost` and `route` are filled in by those who need them."""

    __slots__ = ("can_end", "cost", "mask", "next", "route", "threads")

    def __init__(self, threads: tuple[Thread, ...], can_end: bool) -> None:
        self.threads = threads
        self.can_end = can_end
        self.next: dict[int, State] = {}
        self.mask: TokenMask | None = None
        self.cost: int | None = None
        self.route: tuple[int, ...] | None = None

    def forget(self) -> None:
        self.next.clear()
        self.mask = self.route = None


class Parser:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._states = (memo.table(), memo.table())  # by can_end
        self._closures = memo.table()
        self._predictions = memo.table()
        self._frames = memo.table()

    def start(self, rule: Node) -> State:
        return self.state(*self._close([(rule, BOTTOM)], lambda size: b"")[:2])

    def state(self, threads: tuple[Thread, ...], can_end: bool) -> State:
        states = self._states[can_end]
        state: State | None = states.get(threads)
        if state is None:
            state = states[threads] = State(threads, can_end)
            self._memo.hold(state, 450 + 90 * len(threads))
        return state

    def prediction(self, rule: Node) -> Prediction:
        prediction: Prediction | None = self._predictions.get(rule)
        if prediction is None:
            prediction = self._predictions[rule] = Prediction.of(rule)
            self._memo.size += 400 + 80 * len(prediction.starts) + 200 * len(prediction.callers)
        return prediction

    def _close(self, places: list[Place], recent: Recent) -> tuple[tuple[Thread, ...], bool, bool]:
        """The threads that can start at some places; can the text end there; and was `recent` read?"""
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
            elif isinstance(node, Capture):
                used_text = True
                places.append((node.resolve(recent), frame))
            for symbol, target in node.edges():
                if isinstance(symbol, Terminal):
                    threads.append((symbol, target, frame))
                elif symbol is None:
                    places.append((target, frame))
                elif target is END and frame is not BOTTOM:
                    calls.setdefault(symbol, []).extend(frame.returns)
                else:
                    calls.setdefault(symbol, []).append((target, frame))
        for rule, returns in calls.items():
            threads += self._call(rule, tuple(dict.fromkeys(returns) if len(returns) > 1 else returns))
        if len(places) == 1:
            return tuple(threads), can_end, used_text
        spend(len(places) + len(threads))
        return tuple(dict.fromkeys(threads)), can_end, used_text

    def _call(self, rule: Node, returns: tuple[Place, ...]) -> Sequence[Thread]:
        frame = self._frames.get(returns)
        if frame is None:
            spend(len(returns))
            frame = self._frames[returns] = Frame(returns)
            self._memo.size += 250 + 60 * len(returns)
        if threads := _plain_threads(rule, frame):
            return threads
        prediction = self.prediction(rule)
        if not prediction.callers:
            return [(terminal, target, frame) for terminal, target, _ in prediction.starts]
        frames = self._frames.get((rule, frame))
        if frames is None:
            frames = self._frames[rule, frame] = prediction.frames(returns)
            self._memo.size += (250 + 8 * len(returns)) * len(frames)
        return [(terminal, target, frames[owner]) for terminal, target, owner in prediction.starts]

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
    ) -> tuple[State | None, bool]:
        """`feed`, joined by threads that have already read all of `data` or ended at some offset."""
        offset, end = 0, len(data)
        can_end = used_text = False
        while True:
            for terminal, node, frame in threads:
                current, position = terminal.advance(data, offset)
                while current is not None:
                    if current.accepting:
                        target = node if current.label is None else node.labelled(current.label)
                        ended.setdefault(position, []).append((target, frame))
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
                elif len(threads) > _FEW_THREADS and key not in self._closures:
                    self._closures[key] = closure
                    self._memo.size += 300 + 90 * len(threads)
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
        return self.state(
            tuple(dict.fromkeys(survivors) if len(survivors) > 1 else survivors), can_end
        ), used_text


def _earliest(ended: dict[int, list[Place]]) -> tuple[int, list[Place]]:
    offset = min(ended)
    return offset, ended.pop(offset)


def _plain_threads(node: Node, frame: Frame) -> tuple[Thread, ...]:
    """The threads at a place if only terminals can follow it, which is the usual case; or else none."""
    if node is END and len(frame.returns) == 1:
        node, frame = frame.returns[0]
    if node.may_loop or node.final:
        return ()
    threads = []
    for symbol, target in node.edges():
        if not isinstance(symbol, Terminal):
            return ()
        threads.append((symbol, target, frame))
    return tuple(threads)


def _extended(recent: Recent, data: bytes, offset: int, size: int) -> bytes:
    return recent(size) + data[:offset]
