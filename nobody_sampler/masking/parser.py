"""One recogniser for every kind of constraint: Earley's, with its sets interned and no lexer.

A `State` is an immutable tuple of threads. Each thread is inside a terminal, and knows the node and the
frame that follow it. A terminal may end wherever it accepts, so no way of reading the text is lost.
A state seen before is a dictionary hit, and a matcher forks or rolls back by keeping old states.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from nobody_sampler.masking.frames import BOTTOM, Frame, Place, Prediction
from nobody_sampler.masking.grammar import END, Capture, Node, Recent
from nobody_sampler.masking.memo import Memo
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.work import spend

if TYPE_CHECKING:
    from nobody_sampler.masking.mask import TokenMask

Thread = tuple[Terminal, Node, Frame]


class State:
    """Where the parser stands. `next`, `mask`, `cost` and `route` are filled in by those who need them.

    Attributes:
        blind: it was reached through a `Capture` without the text, so it serves masks only.
    """

    __slots__ = ("blind", "can_end", "cost", "mask", "next", "route", "threads")

    def __init__(self, threads: tuple[Thread, ...], can_end: bool, blind: bool = False) -> None:
        self.threads = threads
        self.can_end = can_end
        self.blind = blind
        self.next: dict[int, State] = {}
        self.mask: TokenMask | None = None
        self.cost: int | None = None
        self.route: tuple[int, ...] | None = None

    def forget(self) -> None:
        self.next = {}
        self.mask = self.route = None


class Parser:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._states = memo.table()
        self._closures = memo.table()
        self._predictions = memo.table()
        self._frames = memo.table()
        self._labelled = memo.table()

    def start(self, rule: Node) -> State:
        return self.closure(((rule, BOTTOM),))

    def state(self, threads: tuple[Thread, ...], can_end: bool, blind: bool = False) -> State:
        key = (threads, can_end, blind)
        state: State | None = self._states.get(key)
        if state is None:
            state = self._states[key] = State(threads, can_end, blind)
            self._memo.hold(state, 450 + 90 * len(threads))
        return state

    def labelled(self, node: Node, label: Hashable) -> Node:
        target: Node | None = self._labelled.get((node, label))
        if target is None:
            target = self._labelled[node, label] = node.labelled(label)
            self._memo.size += 300
        return target

    def closure(self, places: tuple[Place, ...], recent: Recent | None = None) -> State:
        """The threads that can start at these places. Without `recent`, captures are passed blind."""
        state: State | None = self._closures.get(places)
        if state is None:
            state = self._closures[places] = self._close(places, None)
            self._memo.size += 150 + 70 * len(places)
        return self._close(places, recent) if state.blind and recent is not None else state

    def _close(self, places: tuple[Place, ...], recent: Recent | None) -> State:
        threads: list[Thread] = []
        calls: dict[Node, list[Place]] = {}
        can_end = blind = False
        pending, seen = list(places), set()
        for place in pending:
            if place in seen:
                continue
            seen.add(place)
            node, frame = place
            if isinstance(node, Capture):
                if recent is not None:
                    pending.append((node.resolve(recent), frame))
                    continue
                blind = True
            if node.final:
                can_end = can_end or frame is BOTTOM
                pending += frame.returns
            for symbol, target in node.edges():
                if isinstance(symbol, Terminal):
                    threads.append((symbol, target, frame))
                elif symbol is None:
                    pending.append((target, frame))
                elif target is END and frame is not BOTTOM:
                    calls.setdefault(symbol, []).extend(frame.returns)
                else:
                    calls.setdefault(symbol, []).append((target, frame))
        for rule, returns in calls.items():
            threads += self._call(rule, tuple(dict.fromkeys(returns)))
        spend(len(pending) + len(threads))
        return self.state(tuple(dict.fromkeys(threads)), can_end, blind)

    def _call(self, rule: Node, returns: tuple[Place, ...]) -> list[Thread]:
        prediction: Prediction | None = self._predictions.get(rule)
        if prediction is None:
            prediction = self._predictions[rule] = Prediction.of(rule)
            self._memo.size += 400 + 80 * len(prediction.starts) + 200 * len(prediction.callers)
        spend(len(returns))
        if not prediction.callers:
            frame = self._frames.get(returns)
            if frame is None:
                frame = self._frames[returns] = Frame(returns)
                self._memo.size += 250 + 60 * len(returns)
            return [(terminal, target, frame) for terminal, target, _ in prediction.starts]
        frames = self._frames.get((rule, returns))
        if frames is None:
            frames = self._frames[rule, returns] = prediction.frames(returns)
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
                current: Terminal | None = terminal
                position = offset
                while current is not None and position < end:
                    current, position = current.advance(data, position)
                    if current is not None and current.accepting:
                        target = node if current.label is None else self.labelled(node, current.label)
                        ended.setdefault(position, []).append((target, frame))
                        if current.closed:
                            current = None
                if current is not None:
                    survivors.append((current, node, frame))
            if not ended:
                break
            offset = min(ended)
            places = tuple(ended.pop(offset))
            following = self.closure(places)
            if following.blind:
                used_text = True
                following = self.closure(places, _extended(recent, data[:offset]))
            if offset == end and not survivors:
                return following, used_text
            threads, can_end = following.threads, following.can_end and offset == end
            spend(len(threads))
        if not survivors and not can_end:
            return None, used_text
        return self.state(tuple(dict.fromkeys(survivors)), can_end), used_text


def _extended(recent: Recent, more: bytes) -> Recent:
    return lambda size: recent(size) + more
