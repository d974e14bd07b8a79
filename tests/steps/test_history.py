"""Which tokens the penalties and DRY count, and the memory that the counting takes."""

import random
import tracemalloc

import numpy as np
import pytest

from nobody_sampler import SamplerConfig, build_sampler, steps
from tests.steps import reference
from tests.steps.generators import random_history, random_step
from tests.steps.test_against_reference import assert_same


@pytest.mark.parametrize("kind", [steps.Penalties, steps.Dry])
def test_without_the_prompt_only_generated_tokens_count(kind):
    logits, pool, differed = np.linspace(-1, 2, 6), [0, 1, 2], 0
    for seed in range(60):
        rng = random.Random(seed)
        step = random_step(rng, pool, [kind]).model_copy(update={"include_prompt": False})
        chain, reply, prompt = SamplerConfig(steps=[step]).compile(), [], random_history(rng, pool, 20)
        chain.reset(prompt)
        for _ in range(12):
            if rng.random() < 0.2:
                chain.accept(rng.choice(pool), generated=False)
            elif rng.random() < 0.2 and reply:
                chain.rollback()
                reply.pop()
            else:
                reply.append(rng.choice(pool))
                chain = chain.fork()
                chain.accept(reply[-1])
            assert_same(chain.apply(logits), reference.shifted(logits, reply, [step]), (seed, str(step)))
            with_prompt = reference.shifted(logits, prompt + reply, [step])
            differed += not np.allclose(chain.apply(logits), with_prompt)
    assert differed > 10


def test_include_prompt_is_saved_only_where_it_is_off():
    config = build_sampler().penalties(1.1, include_prompt=False).dry(include_prompt=False).dry().dist()
    assert config.to_dict()["steps"] == [
        {"penalties": {"penalty_repeat": 1.1, "include_prompt": False}},
        {"dry": {"multiplier": 0.8, "include_prompt": False}},
        {"dry": 0.8},
    ]
    assert SamplerConfig.from_yaml(config.to_yaml()) == config


def test_a_live_chain_takes_memory_by_its_history(llama3_vocabulary):
    builder = build_sampler().penalties(1.1, penalty_freq=0.1).dry(seq_breakers=["\n", " ", "e"])
    config, prompt = builder.dist(), range(127_900, 128_000)
    config.compile(llama3_vocabulary)
    tracemalloc.start()
    try:
        chain = config.compile(llama3_vocabulary)
        chain.reset(prompt)
        twin = chain.fork()
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert twin is not chain and size < 60_000


@pytest.mark.parametrize("step", [steps.Dry(seq_breakers=[]), steps.Penalties(penalty_freq=1)], ids=str)
def test_the_history_can_grow_while_an_interrupts_traceback_is_kept(step, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    chain = SamplerConfig(steps=[step]).compile()
    chain.reset([1, 2, 3, 1, 2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(np, "minimum", interrupt)
        chain.apply(np.zeros(600))
    for token in range(500):
        chain.accept(token)
    assert kept.tb is not None and chain.apply(np.zeros(600))[599] == 0


@pytest.mark.parametrize("window", [1, 3, 8, -1])
def test_penalties_count_just_their_window_of_any_prompts_and_rollbacks(window):
    rng = random.Random(window)
    chain = build_sampler().penalties(penalty_last_n=window, penalty_freq=1.0).greedy().compile()
    for _ in range(20):
        chain.reset(prompt := rng.choices(range(6), k=rng.randint(0, 20)))
        history, starts = list(prompt), []
        for _ in range(15):
            if starts and rng.random() < 0.3:
                chain.rollback(count := rng.randint(1, len(starts)))
                del history[starts[-count] :], starts[-count:]
            else:
                chain.accept(token := rng.randrange(6), generated=(generated := rng.random() < 0.8))
                starts += [len(history)] * generated
                history.append(token)
            counts = np.bincount(np.array(history[-window if window > 0 else 0 :], int), minlength=6)
            assert chain.apply(np.zeros(6, np.float32)).tolist() == (-counts).tolist()
