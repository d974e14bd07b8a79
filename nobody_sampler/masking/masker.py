"""A grammar on a vocabulary: the mask of each state, and the state after each token.

Invariant: a text token is allowed exactly when the output so far plus its bytes can still grow
into a match.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, Optional
from weakref import WeakKeyDictionary

from nobody_sampler.limits import Limits
from nobody_sampler.masking.frames import Place
from nobody_sampler.masking.grammar import MaskGrammar, Recent
from nobody_sampler.masking.leading_space import with_free_leading_space
from nobody_sampler.masking.mask import TokenMask, word_count
from nobody_sampler.masking.memo import SHARED, Ceiling, Memo
from nobody_sampler.masking.parser import Parser, State, Thread
from nobody_sampler.masking.reach import Reacher
from nobody_sampler.masking.splits import Splitter
from nobody_sampler.masking.whole_tokens import TokenTerminal
from nobody_sampler.masking.work import Work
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


class Masker:
    """Masks and steps for one grammar. `stop_ids` act as further end tokens; `named` ones are read whole."""

    def __init__(
        self,
        grammar: MaskGrammar,
        vocabulary: Vocabulary,
        stop_ids: Iterable[int],
        named: set[int],
        limits: Limits,
    ) -> None:
        self.vocabulary = vocabulary
        self.run = Work(limits, "max_token_steps", "the next token").run
        self.engine = Engine.of(vocabulary)
        self.memo = Memo(self.engine.memo)
        self.parser = Parser(self.memo)
        self.stop_ids = tuple(token for token in stop_ids if token not in vocabulary.eos_ids)
        self.end_ids = (*vocabulary.eos_ids, *self.stop_ids)
        self._whole_only = frozenset(t for t in named if vocabulary.texts[t] and t not in self.stop_ids)
        self.never_text = (*self.stop_ids, *self._whole_only)
        self.finished = State((), can_end=False)
        self._rule = grammar.start
        self._reads_tokens = grammar.reads_special_tokens or bool(grammar.references)
        self._texts = vocabulary.texts
        self._checked_at = 1  # the size of the memo when the limit was last looked at
        self._check_every = vocabulary.limits.max_cache_bytes // 2**14
        self._starts = self.memo.table()
        self._reacher = Reacher(self.engine.splitter, self.parser, self.memo)
        self._sets = self.engine.splitter.sets

    def __del__(self) -> None:
        self.memo.forget()  # states form cycles, which would otherwise wait for the collector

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
        return partial(_last_bytes, self.vocabulary.texts, position)

    def step(self, position: Position, token: int) -> State | None:
        """The state after a token of the vocabulary, or None if the grammar refuses it."""
        state = position[0]
        if (following := state.next.get(token)) is not None:
            return following
        if token in self.end_ids:
            return self.finished if state.can_end else None
        data = b"" if token in self._whole_only else self._texts[token]
        threads, used_text = state.threads, False
        if len(threads) == 1 and not state.can_end and threads[0][0].loops_on(data):
            following = state
        else:
            survivors, ended = self._read_whole(threads, token, len(data)) if self._reads_tokens else ([], {})
            recent = partial(_last_bytes, self._texts, position)
            threads = threads if data else ()
            following, used_text = self.run(self.parser.resume, threads, data, recent, survivors, ended)
        if following is not None and not used_text:
            state.next[token] = following
            self.memo.size += 70
        if not self._checked_at <= self.memo.size < self._checked_at + self._check_every:
            self._keep_within_limit()
        return following

    def _keep_within_limit(self) -> None:
        self.engine.ceiling.enforce()
        self._checked_at = self.memo.size

    def _read_whole(
        self, threads: tuple[Thread, ...], token: int, length: int
    ) -> tuple[list[Thread], dict[int, list[Place]]]:
        """The threads that read a token by its id and go on, and the places of those that end with it."""
        survivors, places = [], []
        for terminal, node, frame in threads:
            if isinstance(terminal, TokenTerminal) and (after := terminal.read_token(token, self.vocabulary)):
                if after.accepting:
                    places.append((node, frame))
                else:
                    survivors.append((after, node, frame))
        return survivors, {length: places} if places else {}

    def mask(self, position: Position) -> tuple[TokenMask, bool]:
        """The tokens that the grammar allows; and whether the text so far, too, had a say in that."""
        state = position[0]
        tokens, ids = self.run(self._reacher.of_threads, state.threads)
        added = self.end_ids if state.can_end else ()
        if self._whole_only:
            added += tuple(t for t in self._whole_only if any(self._read_whole(state.threads, t, 0)))
        if added or self.never_text:
            mask = shared = self._sets.edited_mask(tokens, added, self.never_text)
            ids = tuple(token for token in ids if token not in self.never_text)
        else:
            mask = shared = tokens.mask or self._sets.mask(tokens)
        if ids:
            mask = shared.plus(ids)
            self.memo.size += mask.own_bytes(shared)
        if not tokens.unsure:
            return mask, False
        unsure = [token for token in tokens.unsure if token not in mask]
        return mask.plus([token for token in unsure if self.step(position, token) is not None]), bool(unsure)


def _last_bytes(texts: tuple[bytes, ...], position: Position, size: int) -> bytes:
    chunks, (_, token, previous) = [], position
    while previous is not None and size > 0:
        chunks.append(texts[token])
        size -= len(chunks[-1])
        _, token, previous = previous
    return b"".join(reversed(chunks))
