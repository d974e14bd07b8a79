"""llama.cpp's filter for fill-in-the-middle completion."""

from __future__ import annotations

import numpy as np

from nobody_sampler.errors import ConfigError
from nobody_sampler.steps.base import Runner, ShiftStep
from nobody_sampler.steps.candidates import Candidates, Listed
from nobody_sampler.steps.pick import Environment, Pick
from nobody_sampler.vocabulary import Vocabulary


class Infill(ShiftStep):
    """For fill-in-the-middle: end the text unless the model is fairly sure how it goes on.

    It belongs after `top_k`. `E` is the live end tokens; the others are text, where a special token's is
    empty. Survivors keep their own logits.

    1. If `3·n·p(E) > p(text)`, keep only `E`.
    2. Otherwise start with the weights `q = p`. For each `a` and then each other `b` in rank order, while
       both are live: if the text of `a` is not empty and starts that of `b`, the one with the greater `q`
       (`a` on a tie) takes over the other's weight, and the other is dropped.
    3. Drop the text tokens with `q < 0.2`, and let `k` count those that are left. If `k = 0`, the only
       token is the vocabulary's first end token, with logit 1, even if a filter dropped it. If a constraint
       or a ban removed that token, the step does nothing instead.
    4. Renormalise `q`, and drop the text tokens with `q < 1/(k + 1)`.
    """

    name = "infill"

    def start(self, environment: Environment) -> Runner:
        vocabulary = environment.needed_vocabulary("for infill, which reads the tokens' texts")
        if not vocabulary.eos_ids:
            raise ConfigError("infill needs an end token.", remedy="Give the vocabulary its eos_ids.")
        return _Infilling(vocabulary)


class _Infilling:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        live, end_ids = candidates.listed(), self._vocabulary.eos_ids
        q = live.weights() / live.mass()
        is_end = np.isin(live.ids, end_ids)
        if 3 * len(live) * q[is_end].sum() > q[~is_end].sum():
            return live.where(is_end)
        order = live.rank_order()
        q[order] = _merged([self._vocabulary.texts[token] for token in live.ids[order]], q[order].tolist())
        is_likely = ~is_end & (q >= 0.2)
        if not is_likely.any():
            return candidates if pick.forbids(end_ids[0]) else Listed(np.array(end_ids[:1]), np.ones(1))
        least = q[is_end | is_likely].sum() / (np.count_nonzero(is_likely) + 1)
        return live.where(is_end | (is_likely & (q >= least)))


def _merged(texts: list[bytes], weights: list[float]) -> list[float]:
    """The weights after tokens that start one another have merged; 0 for those that were dropped."""
    starting_with: dict[bytes, list[int]] = {text: [] for text in texts}
    for rank, text in enumerate(texts):
        for length in range(1, len(text) + 1):
            if text[:length] in starting_with:
                starting_with[text[:length]].append(rank)
    dropped: set[int] = set()
    for a, text in enumerate(texts):
        for b in starting_with[text]:
            if a in dropped:
                break
            if a != b and b not in dropped:
                winner, loser = (b, a) if weights[b] > weights[a] else (a, b)
                weights[winner] += weights[loser]
                weights[loser] = 0.0
                dropped.add(loser)
    return weights
