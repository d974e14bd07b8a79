"""The parser's stack: what to do when a rule ends.

While the value in `{"age": 3` is read, its *frame* says "then go on in the object, after `age`". A frame
lists every caller that is waiting for the rule, so one frame stands for many stacks, and ambiguity stays
polynomial. Left recursion makes a frame one of its own callers.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import count
from operator import itemgetter, le
from typing import Any, TypeVar

from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.work import spend

from .nodes import END, Node

Place = tuple[Node, "Frame"]  # somewhere in a rule, with all that is to follow it
_Rounds = tuple[Hashable, tuple[int, ...]] | None
_Way = TypeVar("_Way", bound=tuple[Any, ...])  # ends in a node and a frame

UNKNOWN_COST = 2**40
_HOP = 2**20  # a distance is bytes * _HOP + frames, so that going round a cycle is never free


class Frame:
    __slots__ = ("_distance", "returns", "rounds")

    def __init__(self, returns: tuple[Place, ...] = ()) -> None:
        self._distance: int | None = None
        self.return_to(returns)

    def return_to(self, returns: tuple[Place, ...]) -> None:
        self.returns = returns
        self.rounds: _Rounds = _rounds(*returns[0]) if len(returns) == 1 else None

    def cost(self) -> int:
        """At least the bytes that it takes to finish the text once the rule has ended."""
        if self._distance is None:
            self._settle()
        return (self._distance or 0) // _HOP

    def way_out(self) -> Place:
        """The caller that finishes soonest."""
        self.cost()
        return min(self.returns, key=lambda place: _length(place[0]) + (place[1]._distance or 0))

    def _settle(self) -> None:
        """Dijkstra's algorithm over the frames whose distance is not known yet."""
        if len(self.returns) == 1 and (distance := self.returns[0][1]._distance) is not None:
            self._distance = distance + _length(self.returns[0][0])
            return
        order = count()
        queue: list[tuple[int, int, Frame]] = []
        callees: dict[Frame, list[tuple[int, Frame]]] = {self: []}
        pending = [self]
        while pending:
            frame = pending.pop()
            for node, caller in frame.returns:
                if (distance := caller._distance) is not None:
                    heapq.heappush(queue, (distance + _length(node), next(order), frame))
                    continue
                if caller not in callees:
                    pending.append(caller)
                callees.setdefault(caller, []).append((_length(node), frame))
        while queue:
            distance, _, frame = heapq.heappop(queue)
            if frame in callees:
                frame._distance = distance
                for length, callee in callees.pop(frame):
                    heapq.heappush(queue, (distance + length, next(order), callee))


def _rounds(node: Node, frame: Frame) -> _Rounds:
    """What `Node.rounds` gives for the innermost counted loop around a place."""
    if (own := node.rounds()) is not None:
        return (own[0], frame), own[1]
    return frame.rounds and ((node, frame.rounds[0]), frame.rounds[1])


def without_outdone(ways: Iterable[_Way]) -> list[_Way]:
    """Places or threads, without each that differs from another only by having used up more of a loop.

    Where a text can be cut into rounds in several ways, there would otherwise be one for every count.
    """
    kept = dict.fromkeys(ways)
    rivals: dict[Hashable, list[tuple[tuple[int, ...], _Way]]] = {}
    for way in kept:
        if (rounds := _rounds(way[-2], way[-1])) is not None:
            rivals.setdefault((way[:-2], rounds[0]), []).append((rounds[1], way))
    for group in rivals.values():
        best, _ = min(group, key=itemgetter(0))
        for counts, way in group:
            if counts != best and all(map(le, best, counts)):
                del kept[way]
    return list(kept)


def _length(node: Node) -> int:
    return int(min(node.cost(), UNKNOWN_COST)) * _HOP + 1


BOTTOM = Frame()  # below the start rule: reaching it means that the text is complete
BOTTOM._distance = 0


@dataclass(slots=True)
class Prediction:
    """All that a call to `rule` can begin with, whoever calls it.

    Attributes:
        starts: each first lexeme, where it leads, and the rule that it stands in.
        callers: for each rule entered before a byte is read, where it returns to and in which rule.
    """

    rule: Node
    starts: list[tuple[Lexeme, Node, Node]]
    callers: dict[Node, list[tuple[Node, Node]]]
    nullable: bool = False

    @staticmethod
    def of(rule: Node) -> Prediction:
        prediction = Prediction(rule, [], {})
        places = [(rule, rule)]
        seen = {(rule, rule)}
        for node, owner in places:
            prediction.nullable |= node.final and owner == rule
            for symbol, target in node.edges():
                spend(2)
                if isinstance(symbol, Lexeme):
                    prediction.starts.append((symbol, target, owner))
                    continue
                if symbol is not None:
                    prediction.callers.setdefault(symbol, []).append((target, owner))
                place = (target, owner) if symbol is None else (symbol, symbol)
                if place not in seen:
                    seen.add(place)
                    places.append(place)
        return prediction

    def frames(self, returns: tuple[Place, ...]) -> dict[Node, Frame]:
        """A frame for each rule entered, given where the first one returns to."""
        frames = {rule: Frame() for rule in (self.rule, *self.callers)}
        for rule, frame in frames.items():
            frame.return_to(tuple(dict.fromkeys(self._returns_of(rule, returns, frames))))
        return frames

    def _returns_of(self, rule: Node, outer: tuple[Place, ...], frames: dict[Node, Frame]) -> Iterable[Place]:
        ending_together = [rule]  # through tail calls
        seen = {rule}
        for ended in ending_together:
            if ended == self.rule:
                yield from outer
            for target, owner in self.callers.get(ended, ()):
                spend(1)
                if target is not END:
                    yield target, frames[owner]
                elif owner not in seen:
                    seen.add(owner)
                    ending_together.append(owner)
