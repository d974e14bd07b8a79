"""Lay rules out as the engine's state machines, and keep its two invariants.

One search does all the analysis (Knuth 1977, Dijkstra's algorithm for grammars). It finds the cheapest
ending of every place. A place that it never reaches cannot be finished and is pruned; a rule whose ending
costs nothing is nullable, and calls to it get an edge that reads nothing beside them.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from nobody_sampler.masking.automata import Lexeme, TokenLexeme, TokenReference, spell
from nobody_sampler.masking.languages import CharSet, Language, charsets, is_empty, live_steps
from nobody_sampler.masking.parsing import END, Edge, Ending, Fragment, Node
from nobody_sampler.work import spend

from .cutting import cut
from .expressions import Either, Expression, Loop, Regular, Rule, Series

_LONGEST_SPELLED = 10_000  # past this many characters a lexeme's cost is bounded, not counted


class _Place(Node):
    __slots__ = ("bound", "way_out", "ways")

    def __init__(self) -> None:
        self.ways: list[Edge] = []
        self.way_out: Ending = ()
        self.bound = 0.0

    def edges(self) -> Sequence[Edge]:
        return self.ways

    def ending(self) -> Ending:
        return self.way_out

    def cost(self) -> float:
        return self.bound


@dataclass(eq=False, slots=True)
class _Link:
    """An edge that is taken from `low` to `high` times."""

    source: _Place
    symbol: Lexeme | Node | None
    target: Node
    low: int = 1
    high: int | None = 1
    each: float = 0  # the cost of the symbol

    def after(self, done: int) -> Node:
        """The place after so many rounds."""
        if done == self.high:
            return self.target
        return _Count((self, min(done, self.low) if self.high is None else done))

    def owed(self, done: int) -> float:
        """The cost of the rounds that must still come."""
        return (self.low - done) * self.each if done < self.low else 0

    def ending(self, done: int) -> Ending:
        return (self.symbol, self.after(done + 1)) if self.symbol and self.owed(done) else (self.target,)


class _Count(tuple[_Link, int], Node):
    """The place in a counted loop after some rounds. It exists only once a text reaches it.

    It is a tuple because masks look many of them up, and a tuple hashes fast.
    """

    __slots__ = ()

    def edges(self) -> Sequence[Edge]:
        link, done = self
        again = (link.symbol, link.after(done + 1))
        return (again,) if link.owed(done) else (again, (None, link.target))

    def ending(self) -> Ending:
        link, done = self
        return link.ending(done)

    def cost(self) -> float:
        link, done = self
        return link.owed(done) + link.target.cost()

    def rounds(self) -> tuple[_Link, tuple[int, int]]:
        link, done = self
        return link, (max(link.low - done, 0), 0 if link.high is None else done)


class Layout:
    """The state machines of a rule and of all that it calls. `start` is None if no text matches."""

    def __init__(self, start: Rule) -> None:
        self._lexemes: dict[Language, Lexeme | None] = {}
        self._costs: dict[Lexeme, float] = {}
        self._cuts: dict[Language, Expression] = {}
        self._entries: dict[Rule, _Place] = {}
        self._links: list[_Link] = []
        self._embedded: dict[Fragment, None] = {}
        self._pending: list[tuple[Expression, bool, _Place, Node]] = []
        first = self._entry(start, False)
        while self._pending:
            spend(4)
            self._connect(*self._pending.pop())
        self._finishable = self._find_endings()
        for link in self._links:
            self._add_edges(link)
        self.start: Node | None = first if first in self._finishable else None

    def fragment(self, references: Sequence[TokenReference] = ()) -> Fragment:
        """`references` are more to check against a vocabulary, such as those of rules that are not used."""
        assert self.start is not None
        parts, languages = tuple(self._embedded), list(self._lexemes)
        own = [lexeme for lexeme in self._costs if isinstance(lexeme, TokenLexeme)]
        every = dict.fromkeys([*references, *own, *(x for p in parts for x in (*p.references, *p.markers))])

        def needed() -> set[CharSet]:
            marked = {
                CharSet.of(char) for lexeme in own if lexeme.edges() for char in lexeme.shortest().decode()
            }
            return charsets(languages).union(marked, *(part.charsets() for part in parts))

        named = [lexeme for lexeme in every if isinstance(lexeme, TokenReference)]
        markers = [lexeme for lexeme in every if not isinstance(lexeme, TokenReference)]
        return Fragment(self.start, needed, named, markers, parts)

    def is_endless(self, rule: Rule) -> bool:
        """Is it called, though no text can finish it?"""
        return rule in self._entries and self._entries[rule] not in self._finishable

    def _entry(self, rule: Rule, is_cut: bool) -> _Place:
        if rule not in self._entries:
            self._entries[rule] = _Place()
            self._pending.append((rule.body, is_cut, self._entries[rule], END))
        return self._entries[rule]

    def _connect(self, expression: Expression, is_cut: bool, source: _Place, target: Node) -> None:
        """Lead from `source` to `target`. Nothing leads back into the one or out of the other."""
        if isinstance(expression, Regular) and not is_cut:
            language = expression.language
            if language not in self._cuts:
                self._cuts[language] = cut(language)
            expression, is_cut = self._cuts[language], True
        if isinstance(expression, Regular):
            if lexeme := self._lexeme(expression.language):
                self._links.append(_Link(source, lexeme, target))
            if expression.language.nullable:
                self._links.append(_Link(source, None, target))
        elif isinstance(expression, Lexeme):
            self._costs[expression] = expression.cost()
            self._links.append(_Link(source, expression, target))
        elif isinstance(expression, Fragment):
            self._embedded[expression] = None
            self._links.append(_Link(source, expression.start, target))
        elif isinstance(expression, Rule):
            self._links.append(_Link(source, self._entry(expression, False), target))
        elif isinstance(expression, Either):
            self._pending += [(item, is_cut, source, target) for item in expression.items]
        elif isinstance(expression, Series):
            places = [source, *(_Place() for _ in expression.items[1:])]
            self._pending += [
                (item, is_cut, before, after)
                for item, before, after in zip(expression.items, places, [*places[1:], target], strict=True)
            ]
        else:
            assert isinstance(expression, Loop)
            self._connect_loop(expression, is_cut, source, target)

    def _connect_loop(self, loop: Loop, is_cut: bool, source: _Place, target: Node) -> None:
        if loop.low == 0:
            self._links.append(_Link(source, None, target))
        if loop.high == 1:
            self._pending.append((loop.body, is_cut, source, target))
        elif loop.high is None and loop.low <= 1:
            before, after = _Place(), _Place()
            self._pending.append((loop.body, is_cut, before, after))
            self._links += [
                _Link(source, None, before),
                _Link(after, None, before),
                _Link(after, None, target),
            ]
        elif loop.high != 0:
            body = self._entry(Rule(loop.body), is_cut)
            self._links.append(_Link(source, body, target, max(loop.low, 1), loop.high))

    def _lexeme(self, language: Language) -> Lexeme | None:
        """None if the language has no string but the empty one."""
        if language not in self._lexemes:
            lexeme = spell(language) if not is_empty(language) and live_steps(language) else None
            self._lexemes[language] = lexeme
            if lexeme is not None:
                huge = language.plain and language.least > _LONGEST_SPELLED
                self._costs[lexeme] = 4 * min(language.least, 2**60) if huge else lexeme.cost()
        return self._lexemes[language]

    def _find_endings(self) -> set[Node]:
        waiting: dict[Node, list[_Link]] = {}
        for link in self._links:
            for needed in {link.target, link.symbol}:
                if isinstance(needed, Node):
                    waiting.setdefault(needed, []).append(link)
        order = count()
        queue: list[tuple[float, bool, int, _Link]] = []
        finished = {part.start for part in self._embedded}
        node = END
        while True:
            finished.add(node)
            for link in waiting.get(node, ()):
                spend(3)
                symbol = link.symbol
                if link.target in finished and (not isinstance(symbol, Node) or symbol in finished):
                    if symbol is not None:
                        link.each = symbol.cost() if isinstance(symbol, Node) else self._costs[symbol]
                    cost = float(link.owed(0)) + link.target.cost()
                    heapq.heappush(queue, (cost, symbol is not None, next(order), link))
            while queue and queue[0][-1].source in finished:
                heapq.heappop(queue)
            if not queue:
                return finished
            cost, _, _, link = heapq.heappop(queue)
            node = link.source
            node.bound, node.way_out = cost, link.ending(0)

    def _add_edges(self, link: _Link) -> None:
        symbol, target = link.symbol, link.target
        if target not in self._finishable or (isinstance(symbol, Node) and symbol not in self._finishable):
            return
        link.source.ways.append((symbol, link.after(1)))
        if isinstance(symbol, Node) and link.each == 0:
            link.source.ways.append((None, target))
