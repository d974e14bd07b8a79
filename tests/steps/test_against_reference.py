"""The fast path gives what the plain float64 rules give, on random chains and awkward logits."""

import math
import random

import numpy as np
import pytest

from nobody_sampler import steps
from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import LogitsError
from nobody_sampler.masking.masks.token_mask import TokenMask, pack
from nobody_sampler.steps.base import Tracker
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.pick import Environment, Pick, uniform
from tests.steps import reference
from tests.steps.generators import random_history, random_logits, random_step

SIZES = {1: 60, 2: 60, 97: 300, 4096: 120, 8209: 400, 49_152: 30, 262_144: 9}  # 97 and 8209 are primes


def random_case(rng, size):
    logits = random_logits(rng, size)
    pool = [*np.argsort(-logits)[:4].tolist(), rng.randrange(size), size - 1]
    chain = [random_step(rng, pool) for _ in range(rng.randint(0, 4))]
    return logits, random_history(rng, pool, rng.choice([0, 3, 60])), chain


def assert_same(actual, expected, case):
    assert np.array_equal(actual > -np.inf, expected > -np.inf), case
    live = expected > -np.inf
    np.testing.assert_allclose(actual[live], expected[live], rtol=1e-5, atol=1e-5, err_msg=str(case))


def check_all(check, size, count):
    too_close = 0
    for seed in range(count):
        try:
            check(random.Random(f"{size} {seed}"), seed)
        except reference.TooClose:
            too_close += 1
    assert too_close <= count // 3


@pytest.mark.parametrize(("size", "count"), SIZES.items())
@pytest.mark.filterwarnings("error")
def test_random_chains(size, count):
    def check(rng, seed):
        logits, history, chain_steps = random_case(rng, size)
        logits.flags.writeable = False
        expected = reference.shifted(logits, history, chain_steps)
        config = SamplerConfig(steps=chain_steps, seed=seed)
        drawing, greedy = config.compile(), config.replace(terminal=steps.Greedy()).compile()
        drawing.reset(history)
        greedy.reset(history)
        if expected is None:
            with pytest.raises(LogitsError, match="bans every token"):
                drawing.sample(logits)
            return
        case = (seed, list(map(str, chain_steps)))
        assert_same(drawing.apply(logits), expected, case)
        assert greedy.sample(logits) == expected.argmax(), case
        assert drawing.sample(logits) == reference.draw(expected, uniform(seed, 0, 0, 0, 0)), case

    check_all(check, size, count)


@pytest.mark.parametrize(("size", "count"), [(97, 100), (20_011, 150), (131_072, 12)])
@pytest.mark.filterwarnings("error")
def test_a_mask_acts_as_if_it_were_applied_first(size, count):
    def check(rng, seed):
        logits, history, chain_steps = random_case(rng, size)
        allowed = np.random.default_rng(seed).random(size) < rng.choice([0.001, 0.05, 0.5, 0.99, 0.999, 1])
        if rng.random() < 0.4:
            allowed[np.argsort(-logits)[: rng.choice([1, 50, size // 3])]] = False
        allowed[rng.choice(np.flatnonzero(logits > -np.inf).tolist())] = True
        expected = reference.shifted(np.where(allowed, logits, -np.inf), history, chain_steps)
        if expected is None:
            return
        mask = TokenMask(pack(allowed))
        candidates, pick = candidates_of(logits, mask), Pick(seed, 0, 0, 0, size, mask, dict)
        for rule in (step.start(Environment(None, ())) for step in chain_steps if not step.is_off):
            for token in history if isinstance(rule, Tracker) else ():
                rule.push(token)
            candidates = rule.apply(candidates, pick)
        case, u = (seed, list(map(str, chain_steps))), rng.random()
        assert candidates.best() == expected.argmax(), case
        drawn = candidates.draw(u)
        assert_same(candidates.listed().spread(size), expected, case)
        assert drawn == reference.draw(expected, u), case

    check_all(check, size, count)


@pytest.mark.parametrize("size", [1, 97, 8209])
@pytest.mark.parametrize("name", ["mirostat_v1", "mirostat_v2", "adaptive_p"])
@pytest.mark.filterwarnings("error")
def test_terminals_with_state(size, name):
    def check(rng, seed):
        tau, target = rng.choice([1.1, 4.9, 12.1]), rng.choice([0.05, 0.6])
        terminal = {"adaptive_p": {"target": target}}.get(name, {"tau": tau, "eta": 0.3})
        chain = SamplerConfig.from_dict({"terminal": {name: terminal}, "seed": seed}).compile()
        mu, mean = 2 * tau, target
        for position in range(5):
            logits = random_logits(rng, size)
            z = logits.astype(np.float64)
            if name == "adaptive_p":
                kept = reference.adaptive_p_logits(z, target, mean)
            elif name == "mirostat_v1":
                kept = reference.mirostat_v1_keeps(z, mu, 100)
            else:
                kept = reference.mirostat_v2_keeps(z, mu)
            token = chain.sample(logits)
            assert token == reference.draw(kept, uniform(seed, 0, position, 0, 0)), (seed, position)
            mu -= 0.3 * (-math.log2(reference.softmax(kept)[token]) - tau)
            mean = 0.9 * mean + 0.1 * reference.softmax(z)[token]

    check_all(check, size, 25)


@pytest.mark.parametrize("kind", [steps.Dry, steps.Penalties, steps.LzPenalty, steps.NoRepeatNgram])
def test_counts_follow_a_history_that_grows_and_shrinks(kind):
    logits = np.linspace(-1, 2, 6)
    for seed in range(60 if kind is steps.Dry else 15):
        rng = random.Random(seed)
        pool = list(range(rng.choice([1, 2, 5])))
        step = random_step(rng, pool, [kind])
        chain, history = SamplerConfig(steps=[step]).compile(), []
        for _ in range(12):
            if rng.random() < 0.3:
                count = rng.randint(0, min(len(history), 50))
                chain.rollback(count)
                del history[len(history) - count :]
            else:
                more = random_history(rng, pool, rng.randint(1, 20)) * rng.choice([1, 1, 4])
                abandoned, chain = chain, chain.fork()
                for token in more:
                    chain.accept(token)
                    abandoned.accept(0)
                history += more
            assert_same(chain.apply(logits), reference.shifted(logits, history, [step]), (seed, str(step)))
