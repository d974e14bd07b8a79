"""Find the tokens that a state allows, by following splits from terminal to terminal.

What a node allows below a frontier is worked out without its callers: the tokens that stay within
its rule, and the frontiers at which the rule *ends*. Only from those do we go on into a frame. So the
work on a node serves every stack that it stands on, and for a `shared` node every constraint.

Each recursive call is on a deeper frontier or an earlier node, so the recursion is about as deep as a
token is long.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from nobody_sampler.masking.frames import Frame
from nobody_sampler.masking.grammar import END, Capture, Node
from nobody_sampler.masking.memo import Memo
from nobody_sampler.masking.parser import Parser, Thread
from nobody_sampler.masking.splits import Frontier, Splitter
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.token_sets import TokenSet
from nobody_sampler.masking.work import spend

# Tokens that constraints share, a few ids of this constraint's own, and where the rule ends.
Reach = tuple[TokenSet, tuple[int, ...], tuple[Frontier, ...]]

# Frames are searched one by one, so that each answer can be kept. In an ambiguous grammar those searches
# cover the same ground, so past this many callers in one mask the rest share a single search.
_MOST_EFFORT_APART = 100_000


class _TooDeepError(Exception):
    """Python's stack ran out at a (node, frontier), which is to be worked out first and remembered."""


class Reacher:
    def __init__(self, splitter: Splitter, parser: Parser, memo: Memo) -> None:
        self._splitter, self._parser, self._memo = splitter, parser, memo
        self._join = splitter.sets.join
        self._nothing: Reach = (splitter.sets.empty, (), ())
        self._own = memo.table()  # frontier -> node, frame or terminal -> its reach or split

    def of_threads(self, threads: Sequence[Thread]) -> tuple[TokenSet, tuple[int, ...]]:
        """The tokens that some threads allow."""
        put_off: list[tuple[Node, Frontier]] = []
        while True:
            try:
                if not put_off:
                    return self._of_threads(threads)
                self._of_node(*put_off[-1])
                put_off.pop()
            except _TooDeepError as deep:
                if deep.args in put_off:
                    raise RecursionError from None
                put_off.append(deep.args)

    def _of_threads(self, threads: Sequence[Thread]) -> tuple[TokenSet, tuple[int, ...]]:
        tokens, ids, _ = empty, _, _ = self._nothing
        root = self._splitter.root
        effort = 0
        together: list[tuple[Frame, Frontier]] = []
        for terminal, node, frame in threads:
            more, more_ids, ends = self._through(terminal, node, root)
            tokens = more if tokens is empty else tokens.joins.get(more) or self._join(tokens, more)
            ids += more_ids
            for end in ends:
                table = self._own.get(end) or self._table(end)
                known: Reach | None = table.get(frame)  # type: ignore[assignment]
                if known is None:
                    if effort > _MOST_EFFORT_APART:
                        together.append((frame, end))
                        continue
                    known, steps = self._of_frames([(frame, end)])
                    table[frame] = known
                    self._memo.size += 150 + 8 * len(known[1])
                    effort += steps
                tokens = tokens.joins.get(known[0]) or self._join(tokens, known[0])
                ids += known[1]
        if together:
            more, more_ids, _ = self._of_frames(list(dict.fromkeys(together)))[0]
            return self._join(tokens, more), ids + more_ids
        return tokens, ids

    def _table(self, frontier: Frontier) -> dict[Hashable, object]:
        table: dict[Hashable, object] = {}
        self._own[frontier] = table
        self._memo.size += 300
        return table

    def _through(self, terminal: Terminal, then: Node, frontier: Frontier) -> Reach:
        """Read a terminal, and go on at a node."""
        split = frontier.splits.get(terminal)
        if split is None:
            table = self._own.get(frontier) or self._table(frontier)
            split = table.get(terminal)  # type: ignore[assignment]
            if split is None:
                split = table[terminal] = self._splitter.split(terminal, frontier)
                self._memo.size += 200 + 8 * len(split[1])
        tokens, ids, exits = split
        ends: tuple[Frontier, ...] = ()
        for label, rest in exits:
            if then is END:
                ends += (rest,)
                continue
            more, more_ids, more_ends = self._of_node(then if label is None else then.labelled(label), rest)
            tokens = tokens.joins.get(more) or self._join(tokens, more)
            ids += more_ids
            ends += more_ends
        return tokens, ids, ends

    def _of_node(self, node: Node, frontier: Frontier) -> Reach:
        table = frontier.reaches if node.shared else self._own.get(frontier) or self._table(frontier)
        reach: Reach | None = table.get(node)  # type: ignore[assignment]
        if reach is not None:
            return reach
        if isinstance(node, Capture):
            return self._of_node(node.blind(), frontier)
        try:
            reach = self._by_prediction(node, frontier) if node.may_loop else self._by_edges(node, frontier)
        except RecursionError:
            raise _TooDeepError(node, frontier) from None
        if node.shared:
            self._splitter.memo.hold(frontier, 200)
        else:
            self._memo.size += 200 + 8 * len(reach[1])
        table[node] = reach
        return reach

    def _by_edges(self, node: Node, frontier: Frontier) -> Reach:
        tokens, ids, _ = empty, _, _ = self._nothing
        ends = [frontier] if node.final else []
        for symbol, target in node.edges():
            if isinstance(symbol, Terminal):
                more, more_ids, more_ends = self._through(symbol, target, frontier)
                ends += more_ends
            elif symbol is None:
                more, more_ids, more_ends = self._of_node(target, frontier)
                ends += more_ends
            else:
                more, more_ids, returns = self._of_node(symbol, frontier)
                for rest in returns:
                    if rest is not frontier:  # a call must read something
                        after, after_ids, more_ends = self._of_node(target, rest)
                        more = more.joins.get(after) or self._join(more, after)
                        more_ids += after_ids
                        ends += more_ends
            if more is not empty:
                tokens = more if tokens is empty else tokens.joins.get(more) or self._join(tokens, more)
            ids += more_ids
        if tokens is empty and not ids and not ends:
            return self._nothing
        return tokens, _distinct(ids), tuple(dict.fromkeys(ends) if len(ends) > 1 else ends)

    def _by_prediction(self, node: Node, frontier: Frontier) -> Reach:
        """The same for a node that may come back to itself without reading, as in left recursion."""
        prediction = self._parser.prediction(node)
        tokens, ids, _ = self._nothing
        spend(3 + len(prediction.starts))
        ended: dict[tuple[Node, Frontier], None] = {}
        pending = [
            (self._through(terminal, then, frontier), rule) for terminal, then, rule in prediction.starts
        ]
        for (more, more_ids, ends), rule in pending:
            tokens = tokens.joins.get(more) or self._join(tokens, more)
            ids += more_ids
            for end in ends:
                if (rule, end) not in ended:
                    spend(3)
                    ended[rule, end] = None
                    for target, caller in prediction.callers.get(rule, ()):
                        pending.append((self._of_node(target, end), caller))
        own_ends = [end for rule, end in ended if rule == node]
        return tokens, _distinct(ids), (frontier, *own_ends) if prediction.nullable else tuple(own_ends)

    def _of_frames(self, pending: list[tuple[Frame, Frontier]]) -> tuple[Reach, int]:
        """What callers allow once their rules have ended, and the effort. Frames may be deep, or cyclic."""
        tokens, ids, _ = self._nothing
        seen, effort = set(pending), 0
        for callee, start in pending:
            effort += len(callee.returns)
            spend(2 * len(callee.returns))
            for node, caller in callee.returns:
                more, more_ids, ends = self._of_node(node, start)
                for end in ends:
                    known = self._own.get(end, _NO_TABLE).get(caller)
                    if known is not None:
                        more = more.joins.get(known[0]) or self._join(more, known[0])
                        more_ids += known[1]
                    elif (caller, end) not in seen:
                        seen.add((caller, end))
                        pending.append((caller, end))
                tokens = tokens.joins.get(more) or self._join(tokens, more)
                ids += more_ids
        return (tokens, _distinct(ids), ()), effort


_NO_TABLE: dict[Hashable, Reach] = {}


def _distinct(ids: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(set(ids)) if len(ids) > 64 else ids
