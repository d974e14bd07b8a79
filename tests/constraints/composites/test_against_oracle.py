"""Random composites against plain search, on a vocabulary whose tokens straddle the parts."""

from random import Random

import numpy as np
import pytest

from benchmarks.walks import bytes_and
from nobody_sampler import ConfigError, ConstraintError, SamplerConfig, build_sampler
from tests.constraints.brute_force import all_texts, check_masks, mutated
from tests.constraints.composites.random_composites import ALPHABET, random_composite

SEEDS = range(1)
SHORT_TEXTS = all_texts(ALPHABET, 2)


def vocabulary_for(texts, random):
    """Every byte, and pieces that are cut from matching texts with no regard for their parts."""
    data = "".join(texts).encode() + ALPHABET.encode()
    starts = [random.randrange(len(data) - 2) for _ in range(25)]
    pieces = sorted({data[start : start + random.randint(2, 5)] for start in starts})
    return bytes_and(*pieces)


@pytest.mark.parametrize("seed", SEEDS)
def test_texts_and_masks_agree_with_the_oracle(seed):
    random = Random(seed)
    for _ in range(80):
        constraint, readings, example = random_composite(random)
        examples = [example(random) for _ in range(12)]
        texts = [*SHORT_TEXTS, *examples, *(mutated(text, random, ALPHABET) for text in examples)]
        known = [text for text in texts if readings(text)]
        assert list(filter(constraint.matches, texts)) == known, constraint
        if "after" not in str(constraint.to_dict()):  # whose free text need not be UTF-8
            check_masks(
                constraint, vocabulary_for(examples, random), ALPHABET, readings, known, random, steps=4
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_text_is_valid_under_a_tight_budget(seed):
    random, noise, runs = Random(seed), np.random.default_rng(seed), 0
    for _ in range(80):
        constraint, readings, example = random_composite(random)
        vocabulary = vocabulary_for([example(random) for _ in range(8)], random)
        liked = np.array([set(token) <= set(ALPHABET.encode()) for token in vocabulary.tokens])
        shortest = len(constraint.compile(vocabulary).matcher().completion())
        for budget in (shortest - 1, shortest, shortest + 1, shortest + 4):
            try:
                chain = (
                    build_sampler()
                    .constrain(constraint)
                    .may_shorten()
                    .max_tokens(budget)
                    .greedy()
                    .compile(vocabulary)
                )
            except ConfigError:
                assert budget < max(shortest, 1)
                continue
            tokens = []
            while chain.finish_reason is None:
                tokens.append(chain.sample((noise.normal(size=len(liked)) + 9 * liked).astype(np.float32)))
            runs += 1
            assert chain.finish_reason != "length"
            assert len([token for token in tokens if token not in vocabulary.eos_ids]) <= budget
            assert readings(chain.text), (constraint, chain.text)
    assert runs > 150


@pytest.mark.parametrize("seed", SEEDS)
def test_the_named_parts_are_one_of_the_oracles_readings(seed):
    random, compared = Random(seed), 0
    for _ in range(200):
        constraint, readings, example = random_composite(random, named=True)
        for text in {example(random)[:6] for _ in range(6)}:
            if readings(text):
                named = (part for part in constraint.parts(text).walk() if part.name)
                found = tuple((part.name, part.start, part.end) for part in named)
                assert found in readings(text), (constraint, text)
                captures = constraint.captures(text)
                assert sorted(name for name in captures for _ in captures[name]) == sorted(
                    x[0] for x in found
                )
                compared += bool(found)
            else:
                with pytest.raises(ConstraintError):
                    constraint.captures(text)
    assert compared > 150


def test_random_composites_survive_a_round_trip():
    random = Random(0)
    for _ in range(60):
        config = build_sampler().constrain(random_composite(random, named=True).constraint).dist()
        assert SamplerConfig.from_yaml(config.to_yaml()) == config
