"""Strings under an `allOf` of `anyOf`s, whose normal form has a shape for each combination."""

import itertools
import json
import random

import pytest

from benchmarks.oracle import assert_valid, validator_for
from benchmarks.walks import walk
from nobody_sampler import JsonSchema, Limits
from tests.constraints.json_schema.test_exact_masks import VOCABULARY, assert_masks_are_exact, spellings

WORDS = ["".join(word) for size in range(5) for word in itertools.product("abc", repeat=size)]
PAIRS = [word for word in WORDS if len(word) == 2]


def product_of(groups, **more):
    return {"type": "string", "allOf": [{"anyOf": group} for group in groups], **more}


def condition(rng):
    pattern = {"pattern": rng.choice(["{}{}", "^{}{}", "{}{}$", "{}.*{}"]).format(*rng.choice(PAIRS))}
    return rng.choice([pattern, pattern, {"not": pattern}, pattern | {"minLength": 3}])


@pytest.mark.parametrize("seed", range(25))
def test_masks_are_exact(seed):
    rng = random.Random(seed)
    groups = [[condition(rng) for _ in range(5)] for _ in range(3)]
    schema = product_of(groups, pattern="^[abc]*$", maxLength=4)
    valid = list(filter(validator_for(schema).is_valid, WORDS))
    constraint = JsonSchema(schema)
    assert [word for word in WORDS if constraint.matches(json.dumps(word))] == valid
    assert_masks_are_exact(constraint, {text.encode() for word in valid for text in spellings(word)}, rng)


def assert_walks_are_valid(schema, vocabulary, **options):
    texts = list(walk(JsonSchema(schema, **options).compile(vocabulary), random.Random(0), steps=20))
    assert texts
    for text in texts:
        assert_valid(validator_for(schema), text)


def test_a_mask_does_not_pay_for_each_combination(llama3_vocabulary):
    groups = [[{"pattern": f"{letter}{digit}"} for digit in range(6)] for letter in "xyz"]
    limits = Limits(max_token_steps=200_000)
    assert_walks_are_valid(product_of(groups, maxLength=40), llama3_vocabulary, limits=limits)


def test_patterns_whose_union_is_huge_stay_apart():
    group = [{"pattern": f"{chr(0x4E00 + number)}.*{chr(0x5E00 + number)}"} for number in range(40)]
    assert_walks_are_valid(product_of([group], minLength=30), VOCABULARY)
