"""Keep a chain for each row of a beam search, which reorders, copies and drops rows without notice.

Each row's chain is forked from the one that stood for the same tokens, less the last, in the step before. The
scores are log-probabilities, and the search itself picks from what the chains leave of them.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import TokenRejectedError
from nobody_sampler.runtimes.answers import Answer, answer_of, within
from nobody_sampler.runtimes.calls import Call
from nobody_sampler.runtimes.following import Ids, not_the_last_call, prompt_history, text_tokens
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary


class _Refusal(NamedTuple):
    """The best token that the budget kept from a row, and the tokens that were better still."""

    token: int
    better: list[int]


class Beams:
    """The chains of one search at a time."""

    def __init__(self, config: SamplerConfig, vocabulary: Vocabulary, pad_ids: Collection[int]) -> None:
        config.compile(vocabulary)  # a bad config fails here, before the model runs
        self._given = self._config = config
        self._vocabulary = vocabulary
        self._pad_ids = pad_ids
        self._chains: dict[bytes, SamplerChain | None] = {}  # None: a beam that was kept only to fill a row
        self._prompts: Ids = np.empty((0, 0), np.int64)
        self._identity: object = None
        self._refusals: dict[tuple[int, bytes], _Refusal] = {}  # by prompt and history
        self._seen: set[int] = set()  # the hash of every history so far

    def reset(self) -> None:
        """Take the next histories as the start of a new search."""
        self._chains = {}

    def shift(self, histories: Ids, scores: Any, call: Call, beams: int) -> NDArray[np.float32]:
        """The scores after the constraint and the shift steps. Each prompt has `beams` rows in a run."""
        if call.identity is not self._identity or any(
            h[:-1].tobytes() not in self._chains for h in histories
        ):
            self.reset()
            self._config, self._identity = within(self._given, self._vocabulary, call.room), call.identity
            self._prompts, self._refusals, self._seen = histories[::beams].copy(), {}, set()
        distinct = {history.tobytes(): history for history in histories}
        self._chains = {key: self._chain_at(history) for key, history in distinct.items()}
        self._seen.update(map(hash, distinct))

        # Only the tokens that a search can take from one row are held to the budget; the rest are dropped.
        has_budget = self._config.constraint is not None and self._config.max_tokens is not None
        best = (1 + len(self._vocabulary.eos_ids)) * len(histories) if has_budget else None
        shifted = np.full(scores.shape, -np.inf, np.float32)
        for index, (row, history, logits) in enumerate(zip(shifted, histories, scores, strict=True)):
            chain = self._chains[history.tobytes()]
            if chain is None or chain.finish_reason is not None:
                ends = list(self._vocabulary.eos_ids)
                row[ends] = logits[ends]
            else:
                row[:] = chain.apply(logits, best=best)
                if best is not None and (refusal := _refusal(chain.apply(logits), row, best)):
                    self._refusals[index // beams, history.tobytes()] = refusal
        return shifted

    def _chain_at(self, history: Ids) -> SamplerChain | None:
        if not self._chains:
            chain = self._config.compile(self._vocabulary)
            chain.reset(prompt_history(history, self._vocabulary, self._pad_ids))
            return chain
        parent = self._chains[history[:-1].tobytes()]
        if parent is None or parent.finish_reason is not None:
            return parent
        chain = parent.fork()
        try:
            chain.accept(int(history[-1]))
        except TokenRejectedError:  # fewer tokens were allowed than there are beams; its score is -inf
            return None
        return chain

    def answers(self, histories: Ids) -> list[Answer]:
        """The answer in each row of the search's result, which has as many rows for each prompt."""
        count, length = self._prompts.shape
        if not count or len(histories) % count:
            raise not_the_last_call()
        prompts = np.arange(count).repeat(len(histories) // count).tolist()
        if np.array_equal(histories[:, :length], self._prompts[prompts]):
            return list(map(self._replayed, prompts, histories))
        return list(map(self._replayed, prompts, map(self._restored, prompts, histories)))

    def _restored(self, prompt: int, bare: Ids) -> Ids:
        """Put back the prompt and the end token, which Whisper leaves out of its result."""
        ends = self._vocabulary.eos_ids
        tokens = [*self._prompts[prompt], *text_tokens(bare.tolist(), {*ends, *self._pad_ids})]
        history = np.array(tokens, self._prompts.dtype)
        if hash(history.tobytes()) in self._seen:
            return np.append(history, ends[0])
        if history[:-1].tobytes() in self._chains:  # it was cut off at the last step
            return history
        raise not_the_last_call()

    def _replayed(self, prompt: int, history: Ids) -> Answer:
        """Run a new chain over a row.

        Keeping the chain of every beam that might have ended would take too much memory. So we keep only the
        refusals, and show the new chain each one again, beside the token that the row took.
        """
        chain = self._config.replace(steps=()).compile(self._vocabulary)
        for position in range(self._prompts.shape[1], len(history)):
            if chain.finish_reason is not None:
                break
            token = int(history[position])
            refusal = self._refusals.get((prompt, history[:position].tobytes()))
            if refusal is not None and token not in refusal.better:
                logits = np.full(len(self._vocabulary), -np.inf, np.float32)
                logits[[token, refusal.token]] = 0, 1
                chain.apply(logits, best=2)  # now it counts accepting the token as steering
            try:
                chain.accept(token)
            except TokenRejectedError:  # padding, or a row that is only filler
                break
        return answer_of(chain, self._config)


def _refusal(free: NDArray[np.float32], kept: NDArray[np.float32], best: int) -> _Refusal | None:
    """What the budget took from a row, given its scores without the budget and with it."""
    floor = np.partition(free, -best - 1)[-best - 1] if best < len(free) else -np.inf
    refused = np.flatnonzero((free > floor) & (kept == -np.inf))
    if not len(refused):
        return None
    token = int(refused[free[refused].argmax()])
    return _Refusal(token, np.flatnonzero(free > free[token]).tolist())
