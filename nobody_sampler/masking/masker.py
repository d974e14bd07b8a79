"""A grammar on a vocabulary: the mask of each state, and the state after each token.

Invariant: a text token is allowed exactly when the output so far plus its bytes can still grow
into a match.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Optional
from weakref import WeakKeyDictionary

import numpy as np

from nobody_sampler.limits import Limits
from nobody_sampler.masking.frames import Place
from nobody_sampler.masking.grammar import MaskGrammar, Node, Recent
from nobody_sampler.masking.leading_space import with_free_leading_space
from nobody_sampler.masking.mask import TokenMask, set_bits, word_count
from nobody_sampler.masking.memo import SHARED, Ceiling, Memo
from nobody_sampler.masking.parser import Parser, State, Thread
from nobody_sampler.masking.splits import Frontier, Split, Splitter
from nobody_sampler.masking.whole_tokens import TokenTerminal
from nobody_sampler.masking.work import Work, spend
from nobody_sampler.vocabulary import Vocabulary

# A point in a sequence: the state, the token that led to it, and the point before. Sharing its past
# makes a fork free.
Position = tuple[State, int, Optional["Position"]]

_engine_lock = threading.Lock()


class Engine:
    """What all the constraints on one vocabulary share."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.splitter = Splitter(vocabulary)
        self.memo = self.splitter.memo
        self.ceiling = Ceiling(vocabulary.limits.max_cache_bytes, SHARED, self.memo)
        self.word_count = word_count(len(vocabulary))
        self.guides: WeakKeyDictionary[MaskGrammar, Any] = WeakKeyDictionary()
        self.single_bytes = {byte for byte in range(256) if self.splitter.trie.prefixes(bytes([byte]))}
        self._vocabulary = vocabulary
        self._unions = self.memo.table()

    @cached_property
    def splits_characters(self) -> bool:
        """Does any token hold part of a character?"""
        text = b" ".join(self._vocabulary.texts)
        return text.decode(errors="ignore").encode() != text

    @staticmethod
    def of(vocabulary: Vocabulary) -> Engine:
        if vocabulary._engine is None:
            with _engine_lock:
                vocabulary._engine = vocabulary._engine or Engine(vocabulary)
        assert isinstance(vocabulary._engine, Engine)
        return vocabulary._engine

    def union(self, splits: frozenset[Split], added: tuple[int, ...], removed: tuple[int, ...]) -> TokenMask:
        """The tokens inside some splits, without those `removed`, and with those `added`."""
        key = (splits, added, removed)
        mask: TokenMask | None = self._unions.get(key)
        if mask is None:
            words = np.zeros(self.word_count, np.int32)
            for split in splits:
                if split.words is not None:
                    words |= split.words
                elif split.ids:
                    set_bits(words, split.ids)
            for token in removed:
                words.data.cast("B")[token >> 3] &= ~(1 << (token & 7))
            set_bits(words, added)
            mask = TokenMask(words)
            if all(split.shared for split in splits):
                self._unions[key] = mask
            self.memo.size += 900 + words.nbytes + 50 * len(splits)
        return mask


class Masker:
    """Masks and steps for one grammar. `stop_ids` act as further end tokens; `named` ones are read whole."""

    def __init__(
        self, rule: Node, vocabulary: Vocabulary, stop_ids: Iterable[int], named: set[int], limits: Limits
    ) -> None:
        self.vocabulary = vocabulary
        self.limits = limits
        self.engine = Engine.of(vocabulary)
        self.memo = Memo(self.engine.memo)
        self.parser = Parser(self.memo)
        self.stop_ids = tuple(token for token in stop_ids if token not in vocabulary.eos_ids)
        self.end_ids = (*vocabulary.eos_ids, *self.stop_ids)
        self._whole_only = frozenset(t for t in named if vocabulary.texts[t] and t not in self.stop_ids)
        self.never_text = (*self.stop_ids, *self._whole_only)
        self.finished = State((), can_end=False)
        self._rule = rule
        self._starts = self.memo.table()
        self._reached = self.memo.table()
        self._unsure = self.memo.table()

    def work(self) -> Work:
        """The allowance for one token. Each cold step also keeps the caches within their limit."""
        self.engine.ceiling.enforce()
        return Work(self.limits, "max_token_steps", "the next token")

    def text_start(self) -> State:
        """The state before the first byte of the text, as the user will read it."""
        return self.parser.start(self._rule)

    def start(self) -> Position:
        state: State | None = self._starts.get(None)
        if state is None:
            state = self.text_start()
            if self.vocabulary.strips_leading_space:
                state = self.parser.state(with_free_leading_space(state.threads, self._rule), state.can_end)
            self._starts[None] = state
        return state, -1, None

    def recent(self, position: Position) -> Recent:
        texts = self.vocabulary.texts

        def last(size: int) -> bytes:
            chunks, (_, token, previous) = [], position
            while previous is not None and size > 0:
                chunks.append(texts[token])
                size -= len(chunks[-1])
                _, token, previous = previous
            return b"".join(reversed(chunks))

        return last

    def step(self, position: Position, token: int) -> State | None:
        """The state after a token of the vocabulary, or None if the grammar refuses it."""
        state = position[0]
        if (following := state.next.get(token)) is not None:
            return following
        if token in self.end_ids:
            return self.finished if state.can_end else None
        data = self.vocabulary.texts[token]
        survivors: list[Thread] = []
        ended: dict[int, list[Place]] = {}
        for terminal, node, frame in state.threads:
            if terminal.reads_tokens:
                assert isinstance(terminal, TokenTerminal)
                if (after := terminal.read_token(token, self.vocabulary)) is None:
                    continue
                if after.accepting:
                    ended.setdefault(len(data), []).append((node, frame))
                else:
                    survivors.append((after, node, frame))
        threads = state.threads if data and token not in self._whole_only else ()
        following, used_text = self.parser.resume(threads, data, self.recent(position), survivors, ended)
        if following is not None and not used_text:
            state.next[token] = following
            self.memo.size += 70
        return following

    def mask(self, position: Position) -> tuple[TokenMask, bool]:
        """The tokens that the grammar allows; and whether the text so far, too, had a say in that."""
        state = position[0]
        known: tuple[TokenMask, list[int]] | None = self._unsure.get(state)
        mask, unsure = known or self._sure_mask(state)
        if not unsure:
            return mask, False
        self._unsure[state] = mask, unsure
        return mask.plus([token for token in unsure if self.step(position, token) is not None]), True

    def _sure_mask(self, state: State) -> tuple[TokenMask, list[int]]:
        """The tokens that are allowed whatever the text so far, and those that it decides."""
        splits = self._reach(state, self.engine.splitter.root)
        ids: list[int] = []
        unsure: list[int] = []
        for split in list(splits):
            if split.unsure:
                unsure += split.unsure
            elif not split.shared and split.words is None:
                ids += split.ids
                splits.remove(split)
        added = self.end_ids if state.can_end else ()
        if self._whole_only:
            for terminal in {thread[0] for thread in state.threads}:
                if isinstance(terminal, TokenTerminal):
                    added += tuple(t for t in self._whole_only if terminal.read_token(t, self.vocabulary))
        shared = self.engine.union(frozenset(splits), added, self.never_text)
        mask = shared.plus(set(ids).difference(self.never_text)) if ids else shared
        self.memo.size += mask.own_bytes(shared) + 10 * len(unsure)
        return mask, [
            token for token in dict.fromkeys(unsure) if token not in mask and token not in self.end_ids
        ]

    def _reach(self, state: State, frontier: Frontier) -> set[Split]:
        """The splits that together hold every allowed token below a frontier."""
        splitter, parser = self.engine.splitter, self.parser
        found: set[Split] = set()
        onward: dict[Frontier, list[Place]] = {}
        known = frontier.splits
        for terminal, node, frame in state.threads:
            split = known.get(terminal) or splitter.split(terminal, frontier)
            if split.ids or split.words is not None or split.unsure:
                found.add(split)
            for label, exits in split.exits:
                target = node if label is None else parser.labelled(node, label)
                onward.setdefault(exits, []).append((target, frame))
        for exits, places in onward.items():
            key = (parser.closure(tuple(places)), exits)
            below = self._reached.get(key)
            if below is None:
                spend(3 + len(key[0].threads))
                below = self._reached[key] = tuple(self._reach(*key))
                self.memo.size += 200 + 8 * len(below)
            found.update(below)
        return found
