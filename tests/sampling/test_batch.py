"""`sample_batch` gives what each chain would pick alone, on the host and by the path for devices."""

import random

import numpy as np
import pytest
import torch

from benchmarks.far_tensor import Far
from benchmarks.logits import zipf_logits
from nobody_sampler import (
    ConfigError,
    Grammar,
    Limits,
    LogitsError,
    Regex,
    SamplerConfig,
    SamplerError,
    build_sampler,
    sample_batch,
    steps,
)
from nobody_sampler.formats import import_settings
from tests.runtimes.models import PERSON
from tests.sampling.test_constrained import random_constraint
from tests.steps.generators import random_history, random_logits, random_step, random_terminal

FORMS = {
    "numpy": lambda logits: logits,
    "lists": lambda logits: logits.tolist(),
    "torch": lambda logits: torch.from_numpy(logits).requires_grad_(),
    "bfloat16": lambda logits: torch.from_numpy(logits).bfloat16(),
    "far": lambda logits: torch.from_numpy(logits).as_subclass(Far),
    "far bfloat16": lambda logits: torch.from_numpy(logits).bfloat16().as_subclass(Far),
    "far float64": lambda logits: torch.from_numpy(logits).double().as_subclass(Far),
}


def far(logits):
    Far.transfers.clear()
    return FORMS["far"](logits)


def alone(chain, row):
    """The pick of a twin, or None if the row has none."""
    try:
        return chain.fork().sample(row)
    except SamplerError:
        return None


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_steps_picks_as_alone(seed):
    rng = random.Random(seed)
    width = rng.choice([50, 3000, 20_000, 70_000])
    logits = np.stack([random_logits(rng, width) for _ in range(24)])
    chains = []
    for row in logits:
        pool = [*np.argsort(-row)[:6].tolist(), *rng.choices(range(width), k=3)]
        cut = rng.choice([[], [steps.TopK(rng.choice([1, 40, 100]))], [steps.MinP(0.05)]])
        before, after = ([random_step(rng, pool) for _ in range(rng.randrange(3))] for _ in range(2))
        config = SamplerConfig(steps=[*before, *cut, *after], terminal=random_terminal(rng), seed=seed)
        chains.append(config.compile())
        chains[-1].reset(random_history(rng, pool, 20), stream=len(chains))
    expected = list(map(alone, chains, logits))
    kept = [index for index, token in enumerate(expected) if token is not None]
    assert len(kept) > 12
    assert sample_batch([chains[i] for i in kept], far(logits[kept])) == [expected[i] for i in kept]


@pytest.mark.parametrize("seed", range(4))
def test_constraints_and_budgets_end_as_alone(seed, smollm2_vocabulary, byte_vocabulary):
    rng = random.Random(seed)
    builders = [
        build_sampler().top_k(40),
        build_sampler().min_p(0.1),
        build_sampler().penalties(1.5).top_p(0.9),
    ]
    constraints = [
        None,
        Regex("[a-z ]{5,}!"),
        Regex("[0-9a-f]+-"),
        *(random_constraint(rng)[0] for _ in "abc"),
    ]
    configs = [
        rng.choice(builders).dist().replace(constraint=each, max_tokens=30, may_shorten=True)
        for each in constraints
    ]
    configs.append(builders[0].constrain_with_json_schema(PERSON).may_shorten().max_tokens(14).mirostat_v2())
    chains = [config.compile(smollm2_vocabulary) for config in configs]
    chains.append(configs[1].compile(byte_vocabulary))
    twins = [chain.fork() for chain in chains]
    while live := [index for index, chain in enumerate(chains) if chain.finish_reason is None]:
        logits = zipf_logits(len(smollm2_vocabulary) + 64, len(live), rng.getrandbits(32))
        expected = [twins[index].sample(row) for index, row in zip(live, logits, strict=True)]
        assert sample_batch([chains[index] for index in live], far(logits)) == expected
    ends = [[(each.text, each.finish_reason, each.altered) for each in side] for side in (chains, twins)]
    assert ends[0] == ends[1]
    assert any(chain.altered for chain in chains)


def test_a_mask_that_is_too_much_work_picks_as_alone(smollm2_vocabulary):
    def chain():
        source = 'start: x "!"\nx: x x | x x x | /[a-z ]/'
        grammar = Grammar(source, limits=Limits(max_token_steps=3000))
        return (
            build_sampler()
            .constrain(grammar)
            .may_shorten()
            .max_tokens(12)
            .top_k(5)
            .dist()
            .compile(smollm2_vocabulary)
        )

    ours, twin = chain(), chain()
    for row in zipf_logits(len(smollm2_vocabulary), 13):
        if ours.finish_reason is None:
            assert sample_batch([ours], far(row[None])) == [twin.sample(row)]
    assert ours.finish_reason == "closed"


@pytest.mark.parametrize("form", FORMS)
def test_logits_come_in_any_form_and_are_not_changed(form):
    logits = torch.from_numpy(zipf_logits(5000, 4)).bfloat16().float().numpy()
    chains = [SamplerConfig.load(name).compile() for name in ("chat", "greedy", "creative", "llama3")]
    expected, before = list(map(alone, chains, logits)), logits.copy()
    assert sample_batch(chains, FORMS[form](logits), accept=False) == expected
    assert [chain.perf.accepts for chain in chains] == [0] * 4
    assert sample_batch(iter(chains), FORMS[form](logits)) == expected
    assert [chain.perf.accepts for chain in chains] == [1] * 4
    assert np.array_equal(logits, before)


@pytest.mark.parametrize("preset", ["chat", "creative", "greedy", "dry", "qwen3", "json"])
def test_a_cut_takes_one_small_transfer(preset, llama3_vocabulary):
    chains = [SamplerConfig.load(preset).compile(llama3_vocabulary) for _ in range(8)]
    for seed in range(2):
        logits = zipf_logits(len(llama3_vocabulary), 8, seed)
        logits[:, llama3_vocabulary.eos_ids] = -99
        if preset == "json":
            for chain in chains:
                chain.apply(logits[0])  # so that no mask is still to be worked out
        sample_batch(chains, far(logits))
        assert len(Far.transfers) == 1
        assert Far.transfers[0] < 0.01 * logits.size


@pytest.mark.parametrize("name", ["chat", "greedy", "creative"])
def test_a_slow_mask_is_tried_on_the_leading_tokens_or_applied_later(name, smollm2_vocabulary, monkeypatch):
    monkeypatch.setattr("nobody_sampler.masking.matching.masker.Masker.mask_effort", lambda *_: 10**6)
    for pattern in (f"{name}|[^!]+!", f"{name}|[a-f]+!", f"{name}|[0-9]+!"):
        config = SamplerConfig.load(name).replace(constraint=Regex(pattern))
        chain, logits = config.compile(smollm2_vocabulary), zipf_logits(len(smollm2_vocabulary), 1)
        picks = sample_batch([chain], far(logits), accept=False)
        assert sum(Far.transfers) < 0.04 * logits.size
        assert len(Far.transfers) == 1 or "^" not in pattern
        assert picks == [chain.sample(logits[0])]


def test_a_banned_phrase_is_picked_again_from_the_whole_row(smollm2_vocabulary):
    config = build_sampler().ban_phrases(["cat"]).top_k(3).greedy()
    chain, logits = config.compile(smollm2_vocabulary), zipf_logits(len(smollm2_vocabulary), 1)
    chain.accept(smollm2_vocabulary.id_of(b"cat"))
    logits[0, smollm2_vocabulary.id_of(b".")] = 30
    assert sample_batch([chain], far(logits), accept=False) == [chain.sample(logits[0])]
    assert chain.text != "cat."


def test_only_the_rows_that_need_it_come_whole():
    chains = [SamplerConfig.load(name).compile() for name in ("chat", "deepseek_r1", "greedy")]
    chains.append(build_sampler().logit_bias({7: 30, 9: 30}).top_k(1000).dist().compile())
    logits = zipf_logits(128_256, 4)
    expected = list(map(alone, chains, logits))
    assert sample_batch(chains, far(logits)) == expected
    assert Far.transfers[1:] == [2]
    assert 128_256 < Far.transfers[0] < 128_256 + 0.02 * logits.size


@pytest.mark.parametrize("pattern", [None, "[^!]+!", "yes|no"])
@pytest.mark.parametrize(
    "fields",
    [{}, {"temperature": 0.7}, {"temperature": 1.3, "top_p": 0.9}, {"presence_penalty": -1}],
    ids=str,
)
def test_openais_defaults_take_one_transfer_for_the_whole_batch(fields, pattern, smollm2_vocabulary):
    config = import_settings(fields | {"regex": pattern}, "openai").config
    chains = [config.replace(seed=seed).compile(smollm2_vocabulary) for seed in range(12)]
    chains.append(SamplerConfig.load("chat").compile(smollm2_vocabulary))
    for seed in range(2):
        logits = zipf_logits(len(smollm2_vocabulary) + 64, len(chains), seed)
        for chain in chains:
            chain.apply(logits[0])  # so that no mask is still to be worked out
        expected = list(map(alone, chains, logits))
        assert sample_batch(chains, far(logits)) == expected
        assert len(Far.transfers) == 1
        assert pattern != "yes|no" or Far.transfers[0] < 0.02 * logits.size


@pytest.mark.parametrize("form", ["numpy", "far"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_is_named_and_nothing_is_accepted(form, bad, smollm2_vocabulary):
    config = build_sampler().constrain_with_regex("a+").top_k(5).dist()
    chains = [config.compile(smollm2_vocabulary) for _ in range(3)]
    logits = zipf_logits(len(smollm2_vocabulary), 3)
    logits[2, 11] = bad
    with pytest.raises(LogitsError, match=r"row 2, logits\nThe logit of token 11"):
        sample_batch(chains, FORMS[form](logits))
    assert [chain.text for chain in chains] == [""] * 3


def test_misuse_is_refused():
    chain, logits = SamplerConfig().compile(), np.zeros((2, 9))
    assert sample_batch([], logits[:0]) == []
    assert len(sample_batch([chain, chain], logits, accept=False)) == 2
    with pytest.raises(ConfigError, match="two rows"):
        sample_batch([chain, chain], logits)
    for wrong in (chain, [SamplerConfig()] * 2):
        with pytest.raises(ConfigError, match="not a list of chains"):
            sample_batch(wrong, logits)
    for wrong in (logits, logits[0], logits[None], None, [[1], [2]]):
        with pytest.raises(LogitsError, match="1 chain"):
            sample_batch([chain], wrong)


def test_a_banned_phrase_is_kept_out_on_a_device(smollm2_vocabulary):
    cat, comma, letter = map(smollm2_vocabulary.id_of, (b" cat", b",", b"s"))
    chain = build_sampler().ban_phrases("cat").top_k(5).greedy().compile(smollm2_vocabulary)
    chain.accept(cat)
    logits = zipf_logits(len(smollm2_vocabulary), rows=1)
    logits[0, [comma, letter]] = 40, 30
    assert sample_batch([chain], far(logits)) == [letter]
