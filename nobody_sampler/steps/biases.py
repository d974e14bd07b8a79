"""Steps that favour or ban tokens that the user names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from nobody_sampler.checks import Count, ListOf, TokenId
from nobody_sampler.errors import ConfigError
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.base import ProcessorPriority, Runner, ShiftStep, Tracker
from nobody_sampler.steps.candidates import LARGEST, Candidates, Offsets
from nobody_sampler.steps.pick import Environment, Pick

BiasPairs = tuple[tuple[int, float], ...]


def _as_pairs(biases: Any) -> Any:
    if not isinstance(biases, Mapping):
        return biases
    return [
        (int(key) if isinstance(key, str) and key.isdecimal() else key, bias) for key, bias in biases.items()
    ]


def _finite_or_ban(bias: float) -> float:
    if not bias < math.inf:
        raise ValueError("It must be a finite number, or -inf to ban the token")
    return bias


def _summed(pairs: BiasPairs) -> BiasPairs:
    totals: dict[int, float] = {}
    for token, bias in pairs:
        earlier = totals.get(token, 0.0)
        total = totals[token] = earlier + bias
        if abs(total) > 1e308 and -math.inf not in (earlier, bias):  # only a ban is infinite
            totals[token] = math.copysign(1e308, total)
    return tuple(sorted(totals.items()))


def _as_json(pairs: BiasPairs) -> dict[str, float | str]:
    return {str(token): bias if bias > -math.inf else "-inf" for token, bias in pairs}  # JSON has no infinity


_Bias = Annotated[
    float,
    Field(strict=True),
    BeforeValidator(lambda bias: -math.inf if isinstance(bias, str) and bias == "-inf" else bias),
    AfterValidator(_finite_or_ban),
]
Biases = Annotated[
    ListOf[tuple[TokenId, _Bias]],
    BeforeValidator(_as_pairs),
    AfterValidator(_summed),
    PlainSerializer(_as_json, when_used="json"),
    Field(description="Token ids with what to add to their logits, as a mapping or as pairs."),
]


def _ascending(ids: Iterable[int]) -> Ids:
    return np.array(sorted(set(ids)), np.intp)


class BiasStep(ShiftStep):
    """A step that favours or bans particular tokens."""

    priority = ProcessorPriority.HIGH


class LogitBias(BiasStep):
    """`z[t] ← z[t] + biases[t]`. A bias of `-inf` bans the token, and repeated ids add up."""

    name = "logit_bias"
    is_keyed_by_id = True
    off_at = 0
    aliases: ClassVar = {"logit_bias": "biases"}

    biases: Biases

    @property
    def token_ids(self) -> tuple[int, ...]:
        return tuple(token for token, _ in self.biases)

    def start(self, environment: Environment) -> Runner:
        return _Biasing(self.biases)


class _Biasing:
    def __init__(self, biases: BiasPairs) -> None:
        ids = np.array([token for token, _ in biases], np.intp)
        amounts = np.array([bias for _, bias in biases])
        finite = amounts > -np.inf
        self._banned = ids[~finite]
        bounded = amounts[finite].clip(-2 * LARGEST, 2 * LARGEST)
        self._offsets = Offsets(ids[finite], bounded, raises=bool((amounts > 0).any()))

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        if len(self._offsets.ids):
            candidates = candidates.edited(self._offsets)
        return pick.ban(candidates, self._banned, LogitBias.name)


class _EndBan:
    def __init__(self, step: str, end_ids: Iterable[int], until: float) -> None:
        self._step = step
        self._ids = _ascending(end_ids)
        self._until = until
        if not len(self._ids):
            raise ConfigError(
                f"{step} bans the end tokens, and none is known.",
                remedy="Compile with a vocabulary that has eos_ids.",
            )

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return pick.ban(candidates, self._ids, self._step) if pick.position < self._until else candidates


class IgnoreEos(BiasStep):
    """Ban all the vocabulary's end tokens. Stop ids still end the text.

    Put it first, since a filter may leave only an end token. It cannot go with a constraint, which could
    then never finish.
    """

    name = "ignore_eos"

    def start(self, environment: Environment) -> Runner:
        return _EndBan(self.name, environment.vocabulary.eos_ids if environment.vocabulary else (), math.inf)


class MinTokens(BiasStep):
    """Ban the end tokens and the stop ids while fewer than `count` tokens have been generated."""

    name = "min_tokens"
    off_at = 0
    other_names = ("min_new_tokens",)

    count: Count = Field(description="The fewest tokens to generate; 0 is off.")

    def start(self, environment: Environment) -> Runner:
        return _EndBan(self.name, environment.end_ids, self.count)


class BadWords(BiasStep):
    """Ban the last token of a sequence when the history ends with the rest of it, as in transformers.

    Other tokenizations of the same text get through.
    """

    name = "bad_words"
    off_at = 0
    other_names = ("bad_words_ids",)

    sequences: ListOf[Annotated[ListOf[TokenId], Field(min_length=1)]] = Field(
        description="Lists of token ids."
    )

    @property
    def token_ids(self) -> tuple[int, ...]:
        return tuple(token for sequence in self.sequences for token in sequence)

    def start(self, environment: Environment) -> Runner:
        return _BadEndings(self.sequences)


class _BadEndings(Tracker):
    def __init__(self, sequences: tuple[tuple[int, ...], ...]) -> None:
        super().__init__()
        self._endings: dict[tuple[int, ...], list[int]] = {}
        for sequence in sequences:
            self._endings.setdefault(sequence[:-1], []).append(sequence[-1])
        self._lengths = {len(start) for start in self._endings}

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        end = len(self.history)
        starts = (tuple(self.history[end - length :]) for length in self._lengths if length <= end)
        banned = _ascending(token for start in starts for token in self._endings.get(start, ()))
        return pick.ban(candidates, banned, BadWords.name)
