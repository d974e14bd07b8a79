"""Random combinations of keywords against the `jsonschema` package, in both directions."""

import json
import random

import pytest

from benchmarks.oracle import assert_valid, validator_for
from benchmarks.walks import straddling_vocabulary, walk
from nobody_sampler import ConstraintError, JsonSchema, LimitError, UnsupportedError
from nobody_sampler.constraints.json_schema.algebra import normal_form
from tests.constraints.json_schema.random_schemas import PATTERNS, random_schema, random_value

VOCABULARY = straddling_vocabulary()


def check_generated_texts_are_valid(seed, thorough):
    """Returns whether the schema compiled."""
    rng = random.Random(seed)
    schema = random_schema(rng)
    options = {
        "key_order": rng.choice(["required", "schema", "any"]),
        "whitespace": rng.choice(["compact", "compact", "spaced", "bounded", "any"]),
        "extra_keys": rng.choice([None, None, False]),
    }
    try:
        compiled = JsonSchema(schema, **options).compile(VOCABULARY)
    except ConstraintError:
        return False
    validator = validator_for(schema)
    for _ in range(1 if thorough else 5):
        for text in walk(compiled, rng, steps=12 if thorough else 30, thorough=thorough):
            assert_valid(validator, text)
    return True


def check_matches_agrees_with_the_validator(seed):
    """Returns how many of the values were valid."""
    rng = random.Random(seed)
    schema = random_schema(rng, patterns=PATTERNS)
    try:
        matches = JsonSchema(schema, key_order="any").matches
    except (UnsupportedError, LimitError):
        return 0
    except ConstraintError:  # it says that nothing is valid
        matches = lambda text: False  # noqa: E731
    validator, valid = validator_for(schema), 0
    for _ in range(40):
        value = random_value(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.3)
        expected = validator.is_valid(value)
        if not (expected and "\\n" in text and "$" in json.dumps(schema)):  # Python's $ is not ECMA-262's
            assert matches(text) == expected, f"{text} under {json.dumps(schema)}"
        valid += expected
    return valid


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_every_generated_text_is_valid(first):
    assert (
        sum(check_generated_texts_are_valid(seed, thorough=False) for seed in range(first, first + 100)) > 60
    )


def test_masks_agree_with_accept_at_every_step():
    assert sum(check_generated_texts_are_valid(seed, thorough=True) for seed in range(1000, 1060)) > 35


def test_implications_kept_whole_mean_the_same(monkeypatch):
    monkeypatch.setattr(normal_form, "_MANY_SHAPES", 1)
    seeds = [
        seed
        for seed in range(5000, 5600)
        if '"dependentSchemas"' in json.dumps(random_schema(random.Random(seed)))
    ]
    assert sum(check_generated_texts_are_valid(seed, thorough=False) for seed in seeds) > 20
    assert sum(check_matches_agrees_with_the_validator(seed) for seed in seeds) > 100


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_a_text_matches_exactly_when_it_is_valid(first):
    assert sum(check_matches_agrees_with_the_validator(seed) for seed in range(first, first + 100)) > 500
