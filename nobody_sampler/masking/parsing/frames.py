"""The parser's stack: what to do when a rule ends.

While the value in `{"age": 3` is read, its *frame* says "then go on in the object, after `age`". A frame
lists every caller that is waiting for the rule, so one frame stands for many stacks, and ambiguity stays
polynomial. Left recursion makes a frame one of its own callers.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from nobody_sampler.masking.automata import Lexeme
from nobody_sampler.work import spend

from .nodes import END, Node

Place = tuple[Node, "Frame"]  # somewhere in a rule, with all that is to follow it

UNKNOWN_COST = 2**40
_HOP = 2**20  # a distance is bytes * _HOP + frames, so that going round a cycle is never free


class Frame:
    __slots__ = ("_distance", "returns")

    def __init__(self, returns: tuple[Place, ...] = ()) -> None:
        self.returns = returns
        self._distance: int | None = None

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
            frame.returns = tuple(dict.fromkeys(self._returns_of(rule, returns, frames)))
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
