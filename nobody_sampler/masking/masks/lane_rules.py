"""Follow a grammar's rules through `lanes`, so that the parser runs on all their tokens at once.

In SQL, a name may be followed by `),(` and by a thousand other rests. Each place in a rule gets one integer:
the marks that have come to it. Marks that arrive by several ways go on together. Those that have been there
before stop, and so do those of tokens that are known to be allowed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from nobody_sampler.caches import Cache, Table
from nobody_sampler.masking.automata import ByteSet, OneOf
from nobody_sampler.masking.parsing import Frame, Node, Parser, Recall, first_bytes
from nobody_sampler.work import spend

from .lanes import Lanes, Run

_Item = tuple[Node, Node | None]  # a place, and the rule that it is in


class TooDeepError(Exception):
    """Python's stack ran out. Its argument is a call to make first, whose result will be remembered."""


class LaneRules:
    def __init__(self, parser: Parser, cache: Cache) -> None:
        self._parser, self._cache = parser, cache
        # The inner tables hold only integers, so that the collector does not track them.
        self._rests: Table[tuple[Node, Lanes], dict[int, Run]] = Table(cache, 400)
        self._calls: Table[tuple[Node, Lanes], dict[int, Run]] = Table(cache, 400)
        self._frames: Table[tuple[Frame, Lanes], dict[int, int]] = Table(cache, 400)
        self._first_bytes: Table[Node, ByteSet] = Table(cache, 400)

    def rest(self, node: Node, lanes: Lanes, marks: int) -> Run:
        """Read the rest of a rule, from a node."""
        known = self._rests.get(key := (node, lanes)) or self._rests.put(key, {})
        found = known.get(marks)
        if found is None:
            found = known[marks] = self._follow(lanes, {(node, None): marks}, 0, None, {})
            self._cache.hold(None, 150 + lanes.size // 3)
        return found

    def first_bytes(self, node: Node) -> ByteSet:
        """The bytes with which the rest of a grammar's rule can begin, or more."""
        if (found := self._first_bytes.get(node)) is None:
            found = self._first_bytes.put(node, first_bytes(self._parser.prediction(node).starts))
        return found

    def _call(self, rule: Node, lanes: Lanes, marks: int) -> Run:
        """Like `rest`, but the rule must read something, and may begin with a call to itself."""
        if not (marks := marks & lanes[self._first_bytes.get(rule) or self.first_bytes(rule)]):
            return 0, 0
        known = self._calls.get(key := (rule, lanes)) or self._calls.put(key, {})
        found = known.get(marks)
        if found is None:
            waiting: dict[_Item, int] = {}
            inside, prediction = 0, self._parser.prediction(rule)
            for lexeme, then, owner in prediction.starts:
                if first := marks & lanes[lexeme.known_firsts or lexeme.firsts()]:
                    bits, exits = lanes.read(lexeme, first)
                    inside |= bits
                    for target, ends in _labelled(lexeme, then, lanes, first, exits) if exits else ():
                        waiting[target, owner] = waiting.get((target, owner), 0) | ends
            spend(3 + len(prediction.starts) // 4)
            try:
                found = known[marks] = self._follow(lanes, waiting, inside, rule, prediction.callers)
            except RecursionError:
                raise TooDeepError(partial(self._call, rule, lanes, marks)) from None
            self._cache.hold(None, 150 + lanes.size // 3)
        return found

    def _follow(
        self,
        lanes: Lanes,
        waiting: dict[_Item, int],
        inside: int,
        rule: Node | None,
        callers: Mapping[Node, Sequence[_Item]],
    ) -> Run:
        """Move the marks that are `waiting` on until none is left. `callers` are those of a `Prediction`."""
        seen: dict[_Item, int] = {}
        queue, ends = list(waiting), 0
        for item in queue:
            marks = waiting.pop(item)
            if before := seen.get(item, 0):
                marks ^= marks & before
            if not marks or (inside and lanes.ends_of(marks) | inside == inside):
                continue
            seen[item] = before | marks
            node, owner = item
            if isinstance(node, Recall):
                node = node.stand_in()
            moves: list[tuple[_Item, int]] = []
            if node.final:
                ends |= marks if owner == rule else 0
                moves = [(caller, marks) for caller in callers.get(owner, ())] if owner else []
            for symbol, target in node.edges():
                if symbol is None:
                    bits, exits = 0, marks
                elif isinstance(symbol, Node):
                    bits, exits = self._call(symbol, lanes, marks)
                elif first := marks & lanes[symbol.known_firsts or symbol.firsts()]:
                    bits, exits = lanes.read(symbol, first)
                else:
                    continue
                inside |= bits
                if exits:
                    moves += [((n, owner), m) for n, m in _labelled(symbol, target, lanes, marks, exits)]
            for following, exits in moves:
                if following not in waiting:
                    queue.append(following)
                waiting[following] = waiting.get(following, 0) | exits
        spend(2 * len(queue))
        return inside, ends

    def after_returns(self, lanes: Lanes, waiting: dict[Frame, int]) -> int:
        """What callers allow once their rules have ended at some marks. Frames may be deep, or cyclic."""
        queue, inside, effort = list(waiting), 0, 0
        only = (queue[0], waiting[queue[0]]) if len(queue) == 1 else None
        seen = waiting.copy()
        ends_after: dict[int, dict[Node, int]] = {}  # in an ambiguous grammar a few nodes are in many frames
        for frame in queue:
            marks = waiting.pop(frame)
            if (known := self._frames.get((frame, lanes))) and marks in known:
                inside |= known[marks]
                continue
            effort += len(frame.returns)
            after = ends_after.setdefault(marks, {})
            for node, caller in frame.returns:
                if (ends := after.get(node)) is None:
                    bits, ends = self.rest(node, lanes, marks)
                    inside |= bits
                    after[node] = ends
                if ends and (before := seen.get(caller, 0)) != (now := before | ends):
                    seen[caller] = now
                    if caller not in waiting:
                        queue.append(caller)
                    waiting[caller] = waiting.get(caller, 0) | now ^ before
        spend(effort)
        if only and effort:
            (self._frames.get((only[0], lanes)) or self._frames.put((only[0], lanes), {}))[only[1]] = inside
            self._cache.hold(None, 100 + lanes.size // 4)
        return inside


def _labelled(
    symbol: object, target: Node, lanes: Lanes, marks: int, exits: int
) -> Sequence[tuple[Node, int]]:
    """Where each of a symbol's `exits` leads. After the keys of an object, that depends on the key."""
    if type(symbol) is not OneOf or not symbol.labels:
        return ((target, exits),)
    found = []
    spend(len(symbol.words))
    for word in symbol.words:
        ends = marks
        for byte in word[symbol.depth :]:
            if not (ends := (ends & lanes[1 << byte]) << 1):
                break
        if ends := ends & exits:
            label = symbol.labels.get(word)
            found.append((target if label is None else target.labelled(label), ends))
    return found
