"""Classifying by the probability that each label is the model's whole reply.

That is the product over the label's tokens, times the probability that an end token follows. Without the end,
"no" would always beat "not sure", which starts with it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nobody_sampler.chat.logprobs import log_softmax
from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.errors import ConfigError, LogitsError
from nobody_sampler.runtimes.messages import plain_data

_REMEDY = 'Give a list of different texts, such as ["yes", "no"].'


def label_tokens(model: LanguageModel, labels: Any) -> dict[str, list[int]]:
    """The tokens of each label."""
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise ConfigError(
            f"The labels are a list, not {type(labels).__name__}.", place="labels", remedy=_REMEDY
        )
    labelled: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        place = f"labels[{index}]"
        tokens = model.encode_text(plain_data(label, place)) if isinstance(label, str) else []
        if not tokens:
            raise ConfigError(f"{label!r:.60} is not a text with any tokens.", place=place, remedy=_REMEDY)
        if tokens in labelled.values():
            raise ConfigError(
                f"To the model, {label!r:.60} is an earlier label.", place=place, remedy=_REMEDY
            )
        labelled[label] = tokens
    if not labelled:
        raise ConfigError("There are no labels.", place="labels", remedy=_REMEDY)
    return labelled


def label_probabilities(
    model: LanguageModel, prompt: list[int], labelled: Mapping[str, list[int]]
) -> dict[str, float]:
    """The labels' shares of their total probability. Each takes one pass, on top of the cached prompt."""
    scores, ends = [], list(model.vocabulary.eos_ids)
    for tokens in labelled.values():
        logprobs = log_softmax(model.logits(prompt + tokens, len(tokens) + 1))
        ending = np.logaddexp.reduce(logprobs[-1, ends]) if ends else 0.0
        scores.append(logprobs[range(len(tokens)), tokens].sum() + ending)
    total = np.logaddexp.reduce(scores)
    if not np.isfinite(total):
        remedy = "Check that the model's logits are numbers; in float16 they can overflow."
        raise LogitsError("The model gives no label a probability.", place="labels", remedy=remedy)
    return {label: float(np.exp(score - total)) for label, score in zip(labelled, scores, strict=True)}
