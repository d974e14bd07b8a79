"""Keep one chain per row in step with a runtime that only ever shows us the token history.

No runtime's hook says which token was kept, and most make calls whose result they discard. So a pick changes
nothing: a token is accepted when it appears in the history, and rolled back when it disappears from it. The
adapters then force the pick, with logits that are 0 there and `-inf` elsewhere, which no later temperature or
cut can change.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary

Ids = NDArray[np.integer[Any]]


class Answer(NamedTuple):
    """What a runtime generated for one prompt.

    Attributes:
        text: exactly the text that the constraint saw, without the end token or the stop string.
        finish_reason: `"stop"`, `"closed"` (valid, but steered to fit `max_tokens`) or `"length"` (cut off).
    """

    text: str
    finish_reason: str


def shared_length(first: list[int], second: list[int]) -> int:
    """The length of the longest common prefix."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])


def token_limit(config: SamplerConfig) -> int | None:
    """How many tokens a runtime must let through: a constrained text is followed by its end token."""
    return None if config.max_tokens is None else config.max_tokens + (config.constraint is not None)


def prompt_history(prompt: Ids, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> list[int]:
    """A prompt as history for penalties: without its left padding, and without ids that stand for images."""
    tokens: list[int] = prompt.tolist()
    start = next((index for index, token in enumerate(tokens) if token not in pad_ids), len(tokens))
    return [token for token in tokens[start:] if 0 <= token < len(vocabulary)]


class _Row:
    """One sequence's chain, the tokens that it has accepted, and the picks that it has offered."""

    def __init__(self, chain: SamplerChain, pad_ids: Collection[int]) -> None:
        self.chain = chain
        self.accepted: list[int] = []
        self._pad_ids = pad_ids
        self._offered: set[tuple[int, int]] = set()
        self._last_offer: tuple[int, int] | None = None

    def pick(self, logits: Any) -> int:
        token = self.chain.sample(logits, accept=False)
        self._last_offer = (len(self.accepted), token)
        self._offered.add(self._last_offer)
        return token

    def with_last_pick(self) -> list[int]:
        """The accepted tokens, and the pick that no history has shown yet."""
        if self._last_offer is None or self._last_offer[0] != len(self.accepted):
            return list(self.accepted)
        return [*self.accepted, self._last_offer[1]]

    def offered(self, generated: list[int]) -> bool:
        """Is every token here one that we accepted or picked?"""
        start = shared_length(self.accepted, generated)
        return all(offer in self._offered for offer in enumerate(generated[start:], start))

    def follow(self, generated: list[int]) -> bool:
        """Bring the chain to this history. Return whether a pick is due there."""
        shared = shared_length(self.accepted, generated)
        if shared < len(self.accepted):
            self.chain.rollback(len(self.accepted) - shared)
            del self.accepted[shared:]
        for position, token in enumerate(generated[shared:], shared):
            if self.chain.finish_reason is not None or self._is_not_ours(position, token):
                return False
            self.chain.accept(token)
            self.accepted.append(token)
        return self.chain.finish_reason is None

    def _is_not_ours(self, position: int, token: int) -> bool:
        """Is this the padding of a row that the runtime ended, or a draft that our last pick overruled?"""
        if (position, token) not in self._offered:
            return token in self._pad_ids
        return (
            self._last_offer is not None and self._last_offer[0] == position and self._last_offer[1] != token
        )


class Follower:
    """Picks the next token for every row of one generation call at a time."""

    def __init__(self, config: SamplerConfig, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> None:
        if not vocabulary.eos_ids:
            raise ConfigError(
                "The model names no end token, so a reply could not be ended.",
                place="eos_token_id",
                remedy="Set one on the tokenizer.",
            )
        self.config = config
        self.vocabulary = vocabulary
        self._pad_ids = pad_ids
        config.compile(vocabulary)  # a bad config fails here, before the model runs
        self._rows: list[_Row] = []
        self._prompts: Ids = np.empty((0, 0), np.int64)
        self._last_length = 0
        self._restart = True

    @property
    def finished(self) -> bool:
        """Did the chains end every row, and not the runtime?"""
        return all(row.chain.finish_reason is not None for row in self._rows)

    def reset(self) -> None:
        """Take the next history as a new prompt, even if it looks like more of the last reply."""
        self._restart = True

    def pick(self, histories: Ids, logits: Any) -> list[int]:
        """The next token for each row; an end token for a row that is over."""
        if self._restart or not self._continues(histories):
            self._start(histories)
        self._last_length = histories.shape[1]
        return [
            row.pick(row_logits) if row.follow(generated) else self.vocabulary.eos_ids[0]
            for row, generated, row_logits in zip(self._rows, self._generated(histories), logits, strict=True)
        ]

    def pick_one(self, history: Ids, logits: Any) -> int:
        """`pick` for a runtime that has one row and stops only at its own end tokens."""
        (token,) = self.pick(history[None], [logits])
        return self.vocabulary.eos_ids[0] if token in self.config.stop_token_ids else token

    def answers(self, histories: Ids | None = None) -> list[Answer]:
        """Each row's text and finish reason, at these final histories or else at the last pick."""
        if histories is not None and not self._has_our_prompts(histories):
            raise ConfigError(
                "These sequences do not come from the last generate call with these arguments.",
                place="output",
                remedy="Pass the whole result of that call, with its prompt tokens.",
            )
        if histories is None:
            endings = [row.with_last_pick() for row in self._rows]
        else:
            endings = self._generated(histories)
        answers = []
        for row, generated in zip(self._rows, endings, strict=True):
            row.follow(generated)
            answers.append(Answer(row.chain.text, row.chain.finish_reason or "length"))
        return answers

    def _start(self, prompts: Ids) -> None:
        self._rows = []
        for index, prompt in enumerate(prompts):
            chain = self.config.compile(self.vocabulary)
            chain.reset(prompt_history(prompt, self.vocabulary, self._pad_ids), stream=index)
            self._rows.append(_Row(chain, self._pad_ids))
        self._prompts = prompts.copy()  # runtimes reuse the buffer
        self._restart = False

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


class GenerationArguments(dict[str, Any]):
    """Keyword arguments for a generate function. Each `**` unpacking of them begins a new reply.

    A logits processor is never told that a call has begun, and a prompt that repeats the last output looks
    just like the next step. Unpacking is the one thing that happens once for each call.
    """

    def __init__(self, follower: Follower, arguments: dict[str, Any]) -> None:
        super().__init__(arguments)
        self._follower = follower

    def keys(self) -> Any:
        self._follower.reset()
        return super().keys()

    def __iter__(self) -> Iterator[str]:  # without this, `**` copies a dict's items and never calls `keys`
        return super().__iter__()
