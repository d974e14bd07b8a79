"""Keep one chain per row in step with a runtime that only ever shows us the token history.

No runtime's hook says which token was kept, and most make calls whose result they discard. So a pick changes
nothing: a token is accepted when it appears in the history, and rolled back when it disappears from it. The
adapters then force the pick, with logits that are 0 there and `-inf` elsewhere, which no later temperature or
cut can change.
"""

from __future__ import annotations

import copy
from collections.abc import Collection
from itertools import compress, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.answers import Answer, answer_of, within
from nobody_sampler.runtimes.calls import Call
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.sampling.batch import Batch
from nobody_sampler.vocabulary import Vocabulary

Ids = NDArray[np.integer[Any]]


def shared_length(first: list[int], second: list[int]) -> int:
    """The length of the longest common prefix."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])


def without(logits: NDArray[np.float32], tokens: list[int]) -> NDArray[np.float32]:
    """The logits with those of `tokens` at `-inf`."""
    if tokens:
        logits = logits.copy()
        logits[[token for token in tokens if 0 <= token < len(logits)]] = -np.inf
    return logits


def check_end_token(vocabulary: Vocabulary) -> None:
    if not vocabulary.eos_ids:
        raise ConfigError(
            "The model names no end token, so a reply could not be ended.",
            place="eos_token_id",
            remedy="Set one on the tokenizer.",
        )


def prompt_history(prompt: Ids, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> list[int]:
    """A prompt as history for penalties: without its left padding, and without ids that stand for images."""
    tokens: list[int] = prompt.tolist()
    start = next((index for index, token in enumerate(tokens) if token not in pad_ids), len(tokens))
    return [token for token in tokens[start:] if 0 <= token < len(vocabulary)]


class _Row:
    """One sequence's chain, the tokens that it has accepted, and the picks that it has offered."""

    def __init__(self, chain: SamplerChain, pad_ids: Collection[int]) -> None:
        self.chain = chain
        self._accepted: list[int] = []
        self._pick: int | None = None  # the pick after those, which no history has shown yet
        self._pad_ids = pad_ids
        self._offered: set[tuple[int, int]] = set()
        self._undone: _Row | None = None  # the row as it was before a rollback

    def pick(self, logits: Any) -> int:
        self._pick = token = self.chain.sample(logits, accept=False)
        position = len(self._accepted)
        self._offered.add((position, token))
        if self._undone is not None and self._undone.with_last_pick()[position : position + 1] != [token]:
            self._undone = None
        return token

    def with_last_pick(self) -> list[int]:
        return self._accepted + ([] if self._pick is None else [self._pick])

    def offered(self, generated: list[int]) -> bool:
        """Is every token here one that we accepted or picked?"""
        start = shared_length(self._accepted, generated)
        return all(offer in self._offered for offer in enumerate(generated[start:], start))

    def follow(self, generated: list[int]) -> bool:
        """Bring the chain to this history. Return whether a pick is due there."""
        self._redo(generated)
        shared = shared_length(self._accepted, generated)
        if shared < len(self._accepted):
            self._roll_back(shared)
        for position, token in enumerate(generated[shared:], shared):
            if self.chain.finish_reason is not None or self._is_not_ours(position, token):
                return False
            self.chain.accept(token)
            self._accepted.append(token)
            self._pick = None
        return self.chain.finish_reason is None

    def _roll_back(self, length: int) -> None:
        if self._undone is None:
            self._undone = copy.copy(self)
            self.chain = self.chain.fork()
        self.chain.rollback(len(self._accepted) - length)
        self._accepted, self._pick = self._accepted[:length], None

    def _redo(self, generated: list[int]) -> None:
        """Take back a rollback, if the history has gone forward again with no new picks on the way.

        Only a token's pick tells the chain that it was steered, so accepting it a second time would lose
        that.
        """
        undone = self._undone
        if undone is not None and shared_length(undone.with_last_pick(), generated) > len(
            self.with_last_pick()
        ):
            self.chain, self._accepted, self._pick, self._undone = (
                undone.chain,
                undone._accepted,
                undone._pick,
                None,
            )

    def _is_not_ours(self, position: int, token: int) -> bool:
        """Is this the padding of a row that the runtime ended, or a draft that our last pick overruled?"""
        if (position, token) not in self._offered:
            return token in self._pad_ids
        return self._pick not in (None, token)


class Follower:
    """Picks the next token for every row of one generation call at a time."""

    def __init__(self, config: SamplerConfig, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> None:
        check_end_token(vocabulary)
        self.config = config
        self.vocabulary = vocabulary
        self._pad_ids = pad_ids
        config.compile(vocabulary)  # a bad config fails here, before the model runs
        self._rows: list[_Row] = []
        self._prompts: Ids = np.empty((0, 0), np.int64)
        self._last_length = 0
        self._restart = True
        self._identity: object = None

    def reset(self) -> None:
        """Take the next history as a new prompt, even if it looks like more of the last reply."""
        self._restart = True

    def pick(self, histories: Ids, logits: Any, call: Call) -> list[int]:
        """The next token for each row; an end token for a row that is over."""
        if self._restart or call.identity is not self._identity or not self._continues(histories):
            self._start(histories, call)
        self._last_length = histories.shape[1]
        is_due = list(map(_Row.follow, self._rows, self._generated(histories)))
        batch = Batch(logits)
        for index in compress(range(len(is_due)), is_due):
            batch.expect(index, self._rows[index].chain)
        return [
            row.pick(batch.row(index)) if is_due[index] else self.vocabulary.eos_ids[0]
            for index, row in enumerate(self._rows)
        ]

    def pick_one(self, history: Ids, logits: Any, call: Call) -> int:
        """`pick` for a runtime that has one row and stops only at its own end tokens."""
        (token,) = self.pick(history[None], [logits], call)
        return self.vocabulary.eos_ids[0] if token in self.config.stop_token_ids else token

    def answers(self, histories: Ids | None = None) -> list[Answer]:
        """Each row's answer, at these final histories or else at the last pick."""
        if histories is None:
            endings = [row.with_last_pick() for row in self._rows]
        elif self._has_our_prompts(histories):
            endings = self._generated(histories)
        else:
            endings = self._bare_endings(histories)
        answers = []
        for row, generated in zip(self._rows, endings, strict=True):
            row.follow(generated)
            answers.append(answer_of(row.chain, self.config))
        return answers

    def _bare_endings(self, outputs: Ids) -> list[list[int]]:
        """Read a result like Whisper's, which has no prompts or end tokens and is padded on the right."""
        ends = {*self.vocabulary.eos_ids, *self._pad_ids}
        endings = [row.with_last_pick() for row in self._rows]
        theirs = [text_tokens(output, ends) for output in outputs.tolist()]
        if theirs != [text_tokens(ending, ends) for ending in endings]:
            raise not_the_last_call()
        return endings

    def _start(self, prompts: Ids, call: Call) -> None:
        config, self._rows = within(self.config, self.vocabulary, call.room), []
        for index, prompt in enumerate(prompts):
            chain = config.compile(self.vocabulary)
            chain.reset(prompt_history(prompt, self.vocabulary, self._pad_ids), stream=index)
            self._rows.append(_Row(chain, self._pad_ids))
        self._prompts = prompts.copy()  # runtimes reuse the buffer
        self._restart, self._identity = False, call.identity

    def _generated(self, histories: Ids) -> list[list[int]]:
        generated: list[list[int]] = histories[:, self._prompts.shape[1] :].tolist()
        return generated

    def _has_our_prompts(self, histories: Ids) -> bool:
        return np.array_equal(histories[:, : self._prompts.shape[1]], self._prompts)

    def _continues(self, histories: Ids) -> bool:
        """Is this the same generation call: one token on, or back at a place that our picks led to?"""
        return self._has_our_prompts(histories) and (
            histories.shape[1] == self._last_length + 1
            or all(map(_Row.offered, self._rows, self._generated(histories)))
        )


def text_tokens(generated: list[int], ends: Collection[int]) -> list[int]:
    """The tokens before the first that ends or pads a row."""
    return list(takewhile(lambda token: token not in ends, generated))


def not_the_last_call() -> ConfigError:
    return ConfigError(
        "These sequences do not come from the last generate call with these arguments.",
        place="output",
        remedy="Pass the whole result of that call.",
    )
