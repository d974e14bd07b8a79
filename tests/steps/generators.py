"""Seeded random logits, histories and steps, leaning towards the awkward ones."""

import math

import numpy as np

from nobody_sampler import steps
from nobody_sampler.steps.catalogue import SHIFT_STEPS

SHAPES = ("normal", "peaked", "bf16", "flat", "holes", "floor", "coarse", "ramp", "far")


def random_logits(rng, size):
    shape = rng.choice(SHAPES)
    noise = np.random.default_rng(rng.getrandbits(32))
    z = noise.normal(0, rng.choice([0.5, 2, 5]), size).astype(np.float32)
    if shape in ("peaked", "bf16"):
        z = (12 - 1.3 * np.log(noise.permutation(size) + 1) + z / 10).astype(np.float32)
    if shape == "bf16":
        z = (z.view(np.uint32) & 0xFFFF0000).view(np.float32)
    elif shape == "flat":
        z[:] = rng.choice([0, -3.5, 7])
    elif shape in ("holes", "floor"):
        hidden = noise.random(size) < rng.choice([0.3, 0.99, 0.9999])
        hidden[rng.randrange(size)] = False
        z[hidden] = -np.inf if shape == "holes" else np.finfo(np.float32).min
    elif shape == "coarse":
        z = np.round(z)
    elif shape == "ramp":
        z = np.sort(z)[:: rng.choice([1, -1])].copy()
    elif shape == "far":
        z += rng.choice([-300, 90, 2e4])
    return z


def random_history(rng, pool, length):
    """Tokens of `pool`, with copies of earlier stretches so that phrases repeat."""
    history = []
    while len(history) < length:
        if history and rng.random() < 0.4:
            start = rng.randrange(len(history))
            history += history[start : start + rng.randint(1, 12)] * rng.choice([1, 1, 3])
        else:
            history.append(rng.choice(pool))
    return history[:length]


def random_step(rng, pool, kinds=None):
    """Any step that needs no vocabulary, naming only tokens of `pool`."""

    def one(*values):
        return rng.choice(values)

    def tokens(most):
        return [rng.choice(pool) for _ in range(rng.randint(1, most))]

    keep, window = one(0, 1, 1, 1, 3, 700), one(-1, -1, 0, 1, 5, 30)
    makers = {
        steps.TopK: lambda: steps.TopK(one(0, 1, 2, 40, 129, 600, 5000, 10**9)),
        steps.TopP: lambda: steps.TopP(one(0, 0.31, 0.901, 0.9507, 1), min_keep=keep),
        steps.MinP: lambda: steps.MinP(one(0, 1e-6, 0.05, 0.5, 1), min_keep=keep),
        steps.TypicalP: lambda: steps.TypicalP(one(0, 0.21, 0.901, 1), min_keep=keep),
        steps.TopNSigma: lambda: steps.TopNSigma(one(0, 0.6, 1.1, 3), anchor=one("max", "mean")),
        steps.Xtc: lambda: steps.Xtc(one(0, 1, 1), xtc_threshold=one(0, 0.003, 0.11, 0.6), min_keep=keep),
        steps.TopA: lambda: steps.TopA(one(0, 0.02, 0.7), min_keep=keep),
        steps.TailFree: lambda: steps.TailFree(one(0.31, 0.951, 1), min_keep=keep),
        steps.EpsilonCutoff: lambda: steps.EpsilonCutoff(one(0, 3e-4, 0.3), min_keep=keep),
        steps.EtaCutoff: lambda: steps.EtaCutoff(one(0, 3e-4, 0.3), min_keep=keep),
        steps.TopH: lambda: steps.TopH(one(0.123, 0.456, 0.987), min_keep=keep),
        steps.Temperature: lambda: steps.Temperature(one(0, 1e-5, 0.3, 0.8, 0.8, 1, 2.5)),
        steps.DynamicTemperature: lambda: steps.DynamicTemperature(
            one(0.3, 1), delta=one(0, 0.5), exponent=one(0, 1, 2)
        ),
        steps.Smoothing: lambda: steps.Smoothing(one(0, 0.3), curve=one(1, 2.5)),
        steps.Penalties: lambda: steps.Penalties(
            one(0.7, 1, 1.3, 4),
            penalty_last_n=window,
            penalty_freq=one(0, 0, 0.5, -0.25),
            penalty_present=one(0, 0, 3, -9),
            repeat_mode=one("once", "per_occurrence"),
        ),
        steps.RepetitionPenaltyProcessor: lambda: steps.RepetitionPenaltyProcessor(one(1, 1.2)),
        steps.Dry: lambda: steps.Dry(
            one(0, 0.8, 5),
            base=one(1, 1.75, 1e6),
            allowed_length=one(0, 1, 2, 2, 6),
            penalty_last_n=window,
            seq_breakers=one([], [], tokens(1), [tokens(3), tokens(2)]),
            strict_length=one(False, True),
        ),
        steps.LzPenalty: lambda: steps.LzPenalty(one(0, 0.5), window=one(1, 3, 4, 9, 256)),
        steps.NoRepeatNgram: lambda: steps.NoRepeatNgram(one(0, 1, 2, 3)),
        steps.LogitBias: lambda: steps.LogitBias(
            [(token, one(-math.inf, -2.5, 1, 30)) for token in tokens(4)]
        ),
        steps.BadWords: lambda: steps.BadWords([tokens(3) for _ in range(4)]),
    }
    assert set(SHIFT_STEPS) - set(makers) == {
        steps.MinTokens,
        steps.IgnoreEos,
        steps.Infill,
        steps.BanPhrases,
    }
    return makers[rng.choice(kinds or list(makers))]()


def random_terminal(rng):
    return rng.choice(
        [steps.Dist(), steps.Greedy(), steps.MirostatV1(3), steps.MirostatV2(3), steps.AdaptiveP(0.3)]
    )
