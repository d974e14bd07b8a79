"""Split the tokens by a terminal: those that stay inside it, and what is left of those it can end in.

    mask(threads, T) = union over (r, k) in threads of  inside(r, T) ∪ mask(threads(k), exits(r, T))

`T` is a `Frontier`: a set of trie nodes, standing for whatever tokens have left below them. A split
depends on no grammar, so it is cached on the vocabulary: string bodies, numbers and punctuation are
paid for once, and a new schema only walks its own keys.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.masking.languages import takes_any_prefix
from nobody_sampler.masking.mask import pack, word_count
from nobody_sampler.masking.memo import Memo
from nobody_sampler.masking.search import contains
from nobody_sampler.masking.sweep import Sweep, Visits
from nobody_sampler.masking.terminals import Terminal, Unsure
from nobody_sampler.masking.text import QUOTE, Counted, Text, can_finish, fewest_characters
from nobody_sampler.masking.token_sets import TokenSet, TokenSets
from nobody_sampler.masking.whole_tokens import TokenTerminal
from nobody_sampler.masking.words import Excluding, OneOf, unescape
from nobody_sampler.masking.work import spend
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.trie import Nodes, Trie

_FEW = 400  # up to this many tokens are kept as ids, and more as packed bits
_STRING_BODY = re.compile(rb'(?:[^"\\]|\\.)*(?=")', re.DOTALL)


class Frontier:
    """A set of trie nodes, with what is remembered about it."""

    __slots__ = ("children", "closers", "nodes", "reaches", "splits", "walks")

    def __init__(self, nodes: tuple[int, ...]) -> None:
        self.nodes = nodes
        self.forget()

    def forget(self) -> None:
        self.splits: dict[Hashable, Split] = {}
        self.reaches: dict[Hashable, object] = {}
        self.walks: dict[bytes, tuple[tuple[int, ...], Frontier | None]] = {}
        self.children: dict[int, tuple[int, ...]] | None = None
        self.closers: dict[bytes, frozenset[bytes]] | None = None


# The tokens inside; more of them, by id, for a terminal that only one constraint has; and the exits, each
# with the label that the terminal ends with.
Split = tuple[TokenSet, tuple[int, ...], tuple[tuple[Hashable, Frontier], ...]]


@dataclass(slots=True)
class _Profile:
    """One sweep that serves every count of a `Counted`: its visits, grouped by (state, characters read)."""

    nodes: NDArray[np.int32]  # these two are most of the cache, so they are kept narrow
    groups: NDArray[np.unsignedinteger[Any]]
    group_states: list[Terminal]
    group_counts: Nodes
    group_needs: Nodes  # the fewest characters with which the group can finish, those read included
    group_accepts: NDArray[np.bool_]


class Splitter:
    """Computes and remembers the splits of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.trie = Trie(vocabulary.texts)
        self.memo = Memo()
        self.sets = TokenSets(word_count(len(vocabulary)), self.memo)
        self.root = Frontier((0,))
        self._vocabulary = vocabulary
        self._frontiers = self.memo.table()
        self._profiles = self.memo.table()
        self._few_tokens = self.memo.table()

    def split(self, terminal: Terminal, frontier: Frontier) -> Split:
        if isinstance(terminal, OneOf):
            return self._split_words(terminal, frontier)
        if isinstance(terminal, Excluding):
            return self._split_excluding(terminal, frontier)
        split = frontier.splits.get(terminal)
        if split is None:
            if isinstance(terminal, Counted):
                split = self._split_counted(terminal, frontier)
            elif isinstance(terminal, Text) and terminal.quoted and takes_any_prefix(terminal.language):
                split = self._split_searching(terminal, frontier)
            elif isinstance(terminal, Unsure):
                split = self._split_unsure(terminal, frontier)
            else:
                split = self._split_by_sweep(terminal, frontier)
            if isinstance(terminal, TokenTerminal) and frontier is self.root:
                split = self._with_whole_tokens(split, terminal)
            self._remember(frontier, terminal, split)
        return split

    def _remember(self, frontier: Frontier, key: Hashable, split: Split) -> Split:
        if not frontier.splits:
            self.memo.hold(frontier, 200)
        frontier.splits[key] = split
        self.memo.size += 120
        return split

    def _frontier(self, nodes: Iterable[int]) -> Frontier:
        key = tuple(nodes)
        frontier: Frontier | None = self._frontiers.get(key)
        if frontier is None:
            frontier = self._frontiers.setdefault(key, Frontier(key))
            self.memo.size += 250 + 40 * len(key)
        return frontier

    def _children(self, frontier: Frontier) -> dict[int, tuple[int, ...]]:
        children = frontier.children
        if children is None:
            groups: dict[int, list[int]] = {}
            nodes = self.trie.children(np.array(frontier.nodes))[0].tolist()
            spend(len(nodes) // 8)
            labels = self.trie.labels
            for node in nodes:
                groups.setdefault(labels[node], []).append(node)
            children = frontier.children = {byte: tuple(group) for byte, group in groups.items()}
            self.memo.hold(frontier, 300 + 100 * len(children) + 40 * len(nodes))
        return children

    def _split_by_sweep(self, terminal: Terminal, frontier: Frontier) -> Split:
        sweep = Sweep(self.trie)
        sweep.run(terminal, self._children(frontier), frontier is self.root)
        if sweep.went_wide:
            visits = sweep.arrays()
            accepts = np.array([state.accepting for state in visits.terminals])
            closed = all(state.closed for state in visits.terminals if state.accepting)
            return self._split_of_nodes(visits.nodes, visits.nodes[accepts[visits.states]], closed)
        first_child = self.trie.first_child
        ends = {n for n, state, _ in sweep.visits if state.accepting and first_child[n] < first_child[n + 1]}
        return self._split_of(self._few([visit[0] for visit in sweep.visits]), sorted(ends))

    def _split_of(self, inside: TokenSet, ends: list[int]) -> Split:
        return inside, (), ((None, self._frontier(ends)),) if ends else ()

    def _few(self, nodes: list[int]) -> TokenSet:
        """Equal sets are one object, which makes the unions that they are in the same too."""
        ids = tuple(sorted(self.trie.tokens_at(nodes)))
        tokens: TokenSet | None = self._few_tokens.get(ids) if ids else self.sets.empty
        if tokens is None:
            tokens = self._few_tokens[ids] = TokenSet(ids)
            self.memo.size += 300 + 40 * len(ids)
        return tokens

    def _split_of_nodes(self, alive: Nodes, ends: Nodes, closed: bool) -> Split:
        trie = self.trie
        is_alive = np.zeros(len(trie), np.bool_)
        is_alive[alive] = True
        # Where every token below an end is inside anyway, what follows the terminal cannot matter.
        matters = trie.child_counts[ends] > 0 if closed else trie.has_others_below(is_alive)[ends]
        ends = np.sort(ends[matters])
        distinct: list[int] = ends[np.diff(ends, prepend=-1) > 0].tolist()  # np.unique is far slower
        if len(alive) <= _FEW:
            return self._split_of(self._few(alive.tolist()), distinct)
        words = pack(is_alive.take(trie.node_of))
        self.memo.size += 300 + words.nbytes
        return self._split_of(TokenSet(words=words), distinct)

    def _with_whole_tokens(self, split: Split, terminal: TokenTerminal) -> Split:
        flags = np.zeros(len(self._vocabulary), np.bool_)
        flags[terminal.whole_tokens(self._vocabulary)] = True
        self.memo.size += len(flags) // 8
        return self.sets.join(split[0], TokenSet(words=pack(flags))), (), split[2]

    def _split_unsure(self, terminal: Unsure, frontier: Frontier) -> Split:
        children = self._children(frontier)
        nodes = [node for byte in terminal.first_bytes for node in children.get(byte, ())]
        unsure = [token for node in nodes for token in self.trie.tokens_under(node)]
        self.memo.size += 40 * len(unsure)
        return TokenSet(unsure=tuple(unsure)) if unsure else self.sets.empty, (), ()

    def _split_counted(self, terminal: Counted, frontier: Frontier) -> Split:
        profile = self._profile(terminal.base, frontier)
        low, high = terminal.low, terminal.high
        alive = np.ones(len(profile.group_needs), np.bool_) if high is None else profile.group_needs <= high
        if low:
            for group in np.flatnonzero(alive & (profile.group_needs < low)).tolist():
                count = int(profile.group_counts[group])
                left = None if high is None else high - count
                alive[group] = can_finish(profile.group_states[group], max(low - count, 0), left)
        ending = alive & profile.group_accepts & (profile.group_counts >= low)
        key = (terminal.base, alive.tobytes(), ending.tobytes())  # most counts come to the same thing
        split = frontier.splits.get(key)
        if split is None:
            spend(len(profile.nodes) // 100)
            closed = all(profile.group_states[group].closed for group in np.flatnonzero(ending).tolist())
            nodes, groups = profile.nodes.astype(np.intp), profile.groups.astype(np.intp)
            split = self._split_of_nodes(nodes[alive.take(groups)], nodes[ending.take(groups)], closed)
            self.memo.size += 2 * len(alive)
            self._remember(frontier, key, split)
        return split

    def _profile(self, base: Terminal, frontier: Frontier) -> _Profile:
        profile: _Profile | None = self._profiles.get((base, frontier))
        if profile is None:
            sweep = Sweep(self.trie, counting=True)
            sweep.run(base, self._children(frontier), frontier is self.root)
            profile = self._profiles[base, frontier] = _profile_of(sweep.arrays(), self.trie.longest + 1)
            self.memo.size += (
                1000 + profile.nodes.nbytes + profile.groups.nbytes + 30 * len(profile.group_states)
            )
        return profile

    def _split_words(self, terminal: OneOf, frontier: Frontier) -> Split:
        ids: list[int] = []
        exits = []
        depth, walks = terminal.depth, frontier.walks
        spend(len(terminal.words))
        for word in terminal.words:
            prefixes, rest = walks.get(word[depth:]) or self._walk_word(word[depth:], frontier)
            ids += prefixes
            if rest is not None:
                exits.append((terminal.labels.get(word), rest))
        return self.sets.empty, tuple(ids), tuple(exits)

    def _walk_word(self, word: bytes, frontier: Frontier) -> tuple[tuple[int, ...], Frontier | None]:
        labels, first_child = self.trie.labels, self.trie.first_child
        path, ends = [], []
        for node in self._children(frontier).get(word[0], ()):
            path.append(node)
            for byte in word[1:]:
                node = labels.find(byte, first_child[node], first_child[node + 1])
                if node < 0:
                    break
                path.append(node)
            else:
                if first_child[node] < first_child[node + 1]:
                    ends.append(node)
        walk = tuple(self.trie.tokens_at(path)), self._frontier(ends) if ends else None
        if not frontier.walks:
            self.memo.hold(frontier, 200)
        frontier.walks[word] = walk
        self.memo.size += 300 + len(word) + 30 * len(path)
        return walk

    def _split_excluding(self, terminal: Excluding, frontier: Frontier) -> Split:
        """Its base's split, unless some token would close one of the excluded words."""
        if terminal.escape or not terminal.exclusion.roomy:
            return self._split_by_sweep(terminal, frontier)
        closed_words = terminal.exclusion.endings(terminal.prefix, self._closers(frontier))
        if not closed_words:
            return self.split(terminal.base, frontier)
        key = (terminal.base, closed_words)
        return frontier.splits.get(key) or self._remember(
            frontier, key, self._split_by_sweep(terminal, frontier)
        )

    def _split_searching(self, terminal: Text, frontier: Frontier) -> Split:
        """A string in which a pattern is sought can go on in any way. Only how it may close differs."""
        closers = [
            closer.decode(errors="ignore") for group in self._closers(frontier).values() for closer in group
        ]
        language = terminal.language
        key = frozenset(text for text in closers if len(text) >= language.least and contains(language, text))
        return frontier.splits.get(key) or self._remember(
            frontier, key, self._split_by_sweep(terminal, frontier)
        )

    def _closers(self, frontier: Frontier) -> dict[bytes, frozenset[bytes]]:
        """The decoded texts that a token can add to a JSON string before it closes it, by first byte."""
        closers = frontier.closers
        if closers is None:
            texts = self._vocabulary.texts
            rests: list[bytes] = []
            for node in frontier.nodes:
                depth = self.trie.depth(node)
                tokens = self.trie.tokens_under(node) if node else self.trie.tokens_with(QUOTE)
                rests += [texts[token][depth:] for token in tokens]
            bodies = map(_STRING_BODY.match, rests)
            decoded = sorted({unescape(body[0]) for body in bodies if body})
            closers = {first: frozenset(group) for first, group in groupby(decoded, lambda text: text[:1])}
            frontier.closers = closers
            self.memo.hold(frontier, 300 + 100 * len(decoded))
        return closers


def _profile_of(visits: Visits, stride: int) -> _Profile:
    keys = visits.states * stride + visits.counts
    used = np.flatnonzero(np.bincount(keys))
    numbers = np.zeros(len(visits.terminals) * stride, np.min_scalar_type(len(used)))
    numbers[used] = np.arange(len(used))
    states, counts = np.divmod(used, stride)
    fewest = np.array([fewest_characters(terminal) for terminal in visits.terminals], np.intp)
    accepts = np.array([terminal.accepting for terminal in visits.terminals], np.bool_)
    group_states = [visits.terminals[state] for state in states.tolist()]
    nodes = visits.nodes.astype(np.int32)
    return _Profile(nodes, numbers[keys], group_states, counts, counts + fewest[states], accepts[states])
