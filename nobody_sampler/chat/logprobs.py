"""How probable the model itself found each token: before the constraint, the steps and any suppression."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.vocabulary import Vocabulary


class Alternative(NamedTuple):
    """One of the model's leading tokens at a position."""

    id: int
    text: str
    logprob: float


class TokenLogprob(NamedTuple):
    """One token of a reply.

    Attributes:
        text: its spelling. A byte of a split character stands as an escape, such as `\\xf0`.
        logprob: the natural logarithm of its probability under the model.
        alternatives: the model's leading tokens here, best first, which may include this one.
        steered: the token budget or `stop_loops` picked it in the model's place.
        bytes: its spelling exactly, from which split characters can be put together.
    """

    id: int
    text: str
    logprob: float
    alternatives: tuple[Alternative, ...]
    steered: bool
    bytes: bytes


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    """Log-probabilities along the last axis."""
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    normalised: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return normalised


def token_logprob(
    vocabulary: Vocabulary, logits: NDArray[np.float32], token: int, leading: int
) -> TokenLogprob:
    """The entry for a token that was picked from these logits. It is not yet marked as steered."""
    logprobs, leading = log_softmax(logits), min(leading, len(logits))

    def described(each: int) -> Alternative:
        spelling = vocabulary.tokens[each] if each < len(vocabulary) else b""  # logits may be padded
        return Alternative(each, spelling.decode(errors="backslashreplace"), float(logprobs[each]))

    best = np.argpartition(-logprobs, leading - 1)[:leading].tolist() if leading else []
    best.sort(key=lambda each: (-logprobs[each], each))
    return TokenLogprob(*described(token), tuple(map(described, best)), False, vocabulary.tokens[token])
