"""Cases worked by hand, and what each step does at its edges."""

import math

import numpy as np
import pytest

from nobody_sampler import steps
from nobody_sampler.config import SamplerConfig, build_sampler
from nobody_sampler.errors import ConfigError, LogitsError
from nobody_sampler.steps.weights import ROUGH_ERROR, rough_weights
from nobody_sampler.vocabulary import Vocabulary
from tests.steps.reference import LARGEST


def after(step, logits, history=(), vocabulary=None):
    chain = SamplerConfig(steps=step if isinstance(step, list) else [step]).compile(vocabulary)
    chain.reset(history)
    return chain.apply(logits)


def survivors(*arguments, **keywords):
    return np.flatnonzero(after(*arguments, **keywords) > -np.inf).tolist()


@pytest.mark.parametrize("padding", [0, 10_000], ids=["listed", "lazy"])
@pytest.mark.parametrize(
    ("step", "logits", "kept"),
    [
        (steps.TopK(2), [1, 3, 3, 3], [1, 2]),
        (steps.TopP(0.5), [1, 1, 1, 1], [0, 1]),
        (steps.TopP(0), [1, 2, 2, 1], [1]),
        (steps.MinP(1), [1, 2, 2, 1], [1, 2]),
        (steps.MinP(1, min_keep=99), [1, 2, 2, 1], [0, 1, 2, 3]),
        (steps.TypicalP(0.5), [1, 1, 1, 1], [0, 1, 2]),
        (steps.TypicalP(0.1), [2] + [0] * 20, [1, 2, 3]),
        (steps.TopNSigma(1), [0, 1, 2, 3, 4], [3, 4]),
        (steps.TopNSigma(1, anchor="mean"), [0, 1, 2, 3, 4], [1, 2, 3, 4]),
        (steps.TopNSigma(1, anchor="mean"), [0.1] * 7, list(range(7))),
        (steps.Xtc(1, xtc_threshold=0.25), [1, 1, 1, 1], [3]),
        (steps.Xtc(1, xtc_threshold=0.25, min_keep=2), [1, 1, 1, 1], [0, 1, 2, 3]),
        (steps.Temperature(0), [1, 5, 5], [1]),
        (steps.TailFree(0.5), [1, 1, 1, 1], [0, 1, 2, 3]),
        (steps.TailFree(0), [1, 9], [0, 1]),
        (steps.TopH(1), [1, 2, 3], [0, 1, 2]),
    ],
    ids=str,
)
def test_cuts(step, logits, kept, padding):
    assert survivors(step, np.array(logits + [-np.inf] * padding, np.float32)) == kept


@pytest.mark.parametrize(
    ("mode", "expected"), [("once", [0.75, -2.75, 2]), ("per_occurrence", [-0.25, -2.75, 2])]
)
def test_penalties(mode, expected):
    step = steps.Penalties(2, penalty_freq=0.5, penalty_present=0.25, repeat_mode=mode)
    assert after(step, [4, -1, 2], [0, 0, 1]).tolist() == expected


@pytest.mark.parametrize(
    ("step", "history", "losses"),
    [
        (steps.Dry(seq_breakers=[]), [1, 2, 3, 1, 2], {3: 0.8}),
        (steps.Dry(seq_breakers=[], strict_length=True), [1, 2, 3, 1, 2], {}),
        (steps.Dry(seq_breakers=[]), [1, 2, 3, 4, 1, 2, 3], {4: 1.4}),
        (steps.Dry(seq_breakers=[], strict_length=True), [1, 2, 3, 4, 1, 2, 3], {4: 1.4}),
        (steps.Dry(seq_breakers=[2]), [1, 2, 3, 4, 1, 2, 3], {}),
        (steps.Dry(seq_breakers=[]), [7] * 5000, {7: min(0.8 * 1.75**158, LARGEST)}),
        (steps.Dry(seq_breakers=[], base=1.01), [7] * 300, {7: 0.8 * 1.01**297}),
        (steps.LzPenalty(1), [1, 2, 3, 1, 2], {3: 1}),
        (steps.LzPenalty(1), [1, 2, 3, 4, 5, 1, 2, 3, 4], {5: 6}),
        (steps.LzPenalty(1), [7, 7, 7, 7, 7], {7: 10}),
        (steps.LzPenalty(1), [7, 7, 7], {}),
    ],
)
def test_phrase_penalties(step, history, losses):
    expected = [-losses.get(token, 0) for token in range(8)]
    np.testing.assert_allclose(after(step, np.zeros(8), history), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("between", "breaks"),
    [
        (["x##y"], True),
        (["x#", "#"], True),
        (["#", "#"], True),
        (["<s>"], True),
        (["x#"], False),
        (["#", "b"], False),
    ],
)
def test_dry_finds_string_breakers_within_and_across_tokens(between, breaks):
    texts = ["a", "b", "c", "x##y", "x#", "#", "<s>"]
    vocabulary = Vocabulary([text.encode() for text in texts], [], special_ids=[6])
    phrase = [texts.index(text) for text in ["a", *between, "a"]]
    step = steps.Dry(seq_breakers=["##", "<s>"])
    assert (after(step, np.zeros(7), [*phrase, 2, *phrase], vocabulary)[2] == 0) == breaks


def test_a_token_that_holds_a_whole_breaker_does_not_begin_a_longer_one():
    vocabulary = Vocabulary([b"aba", b"b", b"x", b"y"], [])
    logits = after(steps.Dry(seq_breakers=["ab"]), np.zeros(4), [1, 2, 3, 0, 1, 2], vocabulary)
    assert logits.tolist() == pytest.approx([0, 0, 0, -0.8])


def test_string_breakers_need_a_vocabulary():
    with pytest.raises(ConfigError, match="as token ids") as caught:
        build_sampler().dry().dist().compile()
    assert caught.value.place == "dry"


@pytest.mark.parametrize("size", [8, 5000])
@pytest.mark.parametrize(
    "step",
    [
        steps.Temperature(5e-324),
        steps.Temperature(0.01),
        steps.Temperature(1e308),
        steps.DynamicTemperature(1e308, delta=9e307),
        steps.Smoothing(1e308, curve=1e308),
        steps.Penalties(1e308, penalty_freq=1e308, penalty_present=-1e308, repeat_mode="per_occurrence"),
        steps.Penalties(5e-324, penalty_freq=-1e308, repeat_mode="per_occurrence"),
        steps.Dry(1e308, base=1e308, seq_breakers=[]),
        steps.Dry(1e308, seq_breakers=[], penalty_last_n=10**30),
        steps.Dry(seq_breakers=[], allowed_length=10**30),
        steps.LzPenalty(1e308, window=10**30),
        steps.LogitBias([(0, 1e308), (0, 1e308), (1, -1e308)]),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_arithmetic_saturates(step, size):
    logits = np.zeros(size, np.float32)
    logits[:4] = [LARGEST, -LARGEST, 0, -3]
    assert np.isfinite(after(step, logits, [0, 1, 2, 3] * 50)).all()
    for terminal in (steps.Dist(), steps.MirostatV1(1e308), steps.MirostatV2(eta=1e308), steps.AdaptiveP(1)):
        chain = SamplerConfig(steps=[step], terminal=terminal).compile()
        assert all(0 <= chain.sample(logits) < size for _ in range(4))


@pytest.mark.parametrize(("peak", "temperature"), [(0, 1), (25.3, 0.8), (-9999, 1e-3), (9999, 1e3)])
def test_rough_weights_keep_to_their_bound(peak, temperature):
    raw = (np.linspace(peak - 59, peak - 0.01, 100_000) * temperature).astype(np.float32)
    exact = np.exp(raw.astype(np.float64) / temperature - peak)
    assert np.abs(exact / rough_weights(raw, peak, temperature) - 1).max() < ROUGH_ERROR


ENDS = Vocabulary([b"a", b"b", b"c", b"<eot>", b"<eos>", b"d", b"e", b"f"], [3, 4])


def test_ignore_eos_bans_every_end_token():
    assert survivors(steps.IgnoreEos(), np.zeros(8), vocabulary=ENDS) == [0, 1, 2, 5, 6, 7]
    with pytest.raises(ConfigError, match="none is known"):
        build_sampler().ignore_eos().dist().compile()
    with pytest.raises(LogitsError, match="before the filters"):
        after([steps.TopK(1), steps.IgnoreEos()], [0, 0, 0, 9, 0], vocabulary=ENDS)


def test_min_tokens_counts_generated_tokens_and_covers_stop_ids():
    chain = build_sampler().min_tokens(2).stop(token_ids=[2]).greedy().compile(ENDS)
    chain.reset([0, 0, 0])
    assert [chain.sample([0, 1, 5, 4, 3]) for _ in range(3)] == [1, 1, 2]
    assert chain.finish_reason == "stop"


def test_infill_revives_the_end_of_turn_unless_it_is_banned():
    logits = [0, 0, 0, -9, -9, 0, 0, 0]
    revived = after([steps.TopK(6), steps.Infill()], logits, vocabulary=ENDS)
    assert revived[3] == 1 and np.isfinite(revived).sum() == 1
    for ban in (steps.IgnoreEos(), steps.LogitBias({3: -math.inf})):
        assert survivors([ban, steps.TopK(6), steps.Infill()], logits, vocabulary=ENDS) == [0, 1, 2, 5, 6, 7]


@pytest.mark.parametrize(
    ("step", "processor", "argument"),
    [
        (steps.EpsilonCutoff(3e-3), "EpsilonLogitsWarper", 3e-3),
        (steps.EtaCutoff(3e-2), "EtaLogitsWarper", 3e-2),
        (steps.TopH(0.4), "TopHLogitsWarper", 0.4),
        (steps.TypicalP(0.7), "TypicalLogitsWarper", 0.7),
        (steps.NoRepeatNgram(1), "NoRepeatNGramLogitsProcessor", 1),
        (steps.NoRepeatNgram(3), "NoRepeatNGramLogitsProcessor", 3),
        (steps.BadWords([[9], [1, 8], [0, 1, 7]]), "NoBadWordsLogitsProcessor", [[9], [1, 8], [0, 1, 7]]),
    ],
    ids=str,
)
def test_steps_from_transformers_keep_what_it_keeps(step, processor, argument):
    import torch
    from transformers.generation import logits_process

    theirs, rng = getattr(logits_process, processor)(argument), np.random.default_rng(0)
    for _ in range(20):
        logits, history = rng.normal(0, 3, 5000).astype(np.float32), rng.integers(0, 3, 12)
        scores = theirs(torch.tensor(history)[None], torch.tensor(logits)[None])[0].numpy()
        assert survivors(step, logits, history) == np.flatnonzero(scores > -np.inf).tolist()
