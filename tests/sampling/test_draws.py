"""The random numbers: fixed for good, and distributed as they should be."""

import math

import numpy as np
import pytest

from nobody_sampler.config import build_sampler
from nobody_sampler.steps.pick import uniform

P = np.array([0.05, 0.4, 0.1, 0.25, 0.2])
DRAWS = 3000


def assert_fits(tokens, probabilities):
    """Pearson's chi-square test at the 0.1% level, by the Wilson-Hilferty approximation."""
    counts, expected = (
        np.bincount(tokens, minlength=len(probabilities)),
        len(tokens) * np.array(probabilities),
    )
    assert not counts[expected == 0].any()
    statistic = ((counts - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
    freedom = np.count_nonzero(expected) - 1
    assert statistic < freedom * (1 - 2 / (9 * freedom) + 3.09 * math.sqrt(2 / (9 * freedom))) ** 3


def test_the_test_can_fail():
    with pytest.raises(AssertionError):
        assert_fits(np.random.default_rng(0).choice(5, DRAWS, p=P), [0.05, 0.35, 0.1, 0.3, 0.2])


def test_the_generator_never_changes():
    assert [uniform(1234, 0, 0, 0, 0), uniform(2**64 - 1, 1, 2, 3, 4)] == [
        0.5871628900837143,
        0.6830018499992369,
    ]
    chain = build_sampler().dist().compile()
    assert [chain.sample(np.zeros(1000)) for _ in range(5)] == [587, 397, 930, 649, 673]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (build_sampler().dist(), P),
        (build_sampler().temperature(0.5).dist(), P**2 / (P**2).sum()),
        (build_sampler().top_k(2).dist(), np.array([0, 0.4, 0, 0.25, 0]) / 0.65),
        (build_sampler().mirostat_v2(tau=1.25, eta=0), np.array([0, 0.4, 0, 0.25, 0.2]) / 0.85),
        # If the coin and the draw shared a number, the mixture would be far from this.
        (build_sampler().xtc(0.3, 0.15).dist(), 0.7 * P + 0.3 * np.array([0.05, 0, 0.1, 0, 0.2]) / 0.35),
    ],
)
def test_draws_along_a_sequence(config, expected):
    chain = config.compile()
    assert_fits([chain.sample(np.log(P)) for _ in range(DRAWS)], expected)


@pytest.mark.parametrize("keyword", ["seed", "stream"])
def test_first_draws_across(keyword):
    chain = build_sampler().dist().compile()
    assert_fits([chain.fork(**{keyword: number}).sample(np.log(P)) for number in range(DRAWS)], P)


def test_draws_from_a_whole_vocabulary_reach_its_tail():
    logits = np.full(10_000, math.log(0.25 / 9998), np.float32)
    logits[[3000, 9999]] = np.log([0.5, 0.25])
    chain = build_sampler().dist().compile()
    groups = np.searchsorted([3000, 3001, 9999], [chain.sample(logits) for _ in range(DRAWS)], "right")
    assert_fits(groups, [0.25 * 3000 / 9998, 0.5, 0.25 * 6998 / 9998, 0.25])


def test_no_seed_is_fresh_at_each_reset_and_steady_between():
    chain, logits = build_sampler().seed(None).dist().compile(), np.zeros(1000)

    def run(chain):
        return [chain.sample(logits) for _ in range(8)]

    twin, first = chain.fork(), run(chain)
    assert run(twin) == first
    chain.rollback(8)
    assert run(chain) == first
    chain.reset()
    assert run(chain) != first
