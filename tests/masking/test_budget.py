"""The least budget, and finishing within it. The chain's side is in tests/sampling."""

import random
import re

import pytest

from nobody_sampler import Choice, ConfigError, ConstraintError, JsonSchema, Vocabulary
from nobody_sampler.masking.budget import Budget
from tests.constraints.json_schema.oracle import assert_valid, validator_for
from tests.constraints.json_schema.random_schemas import random_schema
from tests.masking.walks import straddling_vocabulary

VOCABULARY = straddling_vocabulary()


def least_budget(matcher):
    try:
        Budget.start(matcher, 0)
    except ConfigError as error:
        return int(re.search(r"at least (\d+)", error.remedy)[1])
    return 0


def spend_it(matcher, max_tokens, rng):
    """Write random tokens for as long as they fit, never ending by choice."""
    budget, tokens = Budget.start(matcher, max_tokens), []
    while budget.left:
        allowed = [token for token in matcher.allowed_ids() if token not in VOCABULARY.eos_ids]
        picks = rng.sample(allowed, min(len(allowed), 3))
        token = next((pick for pick in picks if budget.fits(pick)), budget.closing_token())
        if token is None:
            break
        budget = budget.after(token)
        matcher.accept(token)
        tokens.append(token)
    assert matcher.can_end
    return VOCABULARY.decode(tokens)


def check_budgets(seed):
    rng = random.Random(seed)
    schema = random_schema(rng)
    try:
        compiled = JsonSchema(schema, key_order=rng.choice(["schema", "any"])).compile(VOCABULARY)
    except ConstraintError:
        return False
    least = least_budget(compiled.matcher())
    for spare in (0, 1, 4, 20):
        assert_valid(validator_for(schema), spend_it(compiled.matcher(), least + spare, rng))
    return True


def test_random_schemas_finish_within_any_budget_that_is_accepted():
    assert sum(map(check_budgets, range(150))) > 100


def test_the_least_budget_counts_tokens_and_not_bytes():
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), b"international", b"<end>"], [257])
    matcher = Choice(["abc", "international"]).compile(vocabulary).matcher()
    assert least_budget(matcher) == 1
    assert Budget.start(matcher, 1).closing_token() == 256


def test_a_budget_too_small_names_the_least_that_is_accepted():
    matcher = (
        JsonSchema({"type": "array", "minItems": 300, "items": {"type": "null"}})
        .compile(VOCABULARY)
        .matcher()
    )
    least = least_budget(matcher)
    with pytest.raises(ConfigError, match=f"at least {least}"):
        Budget.start(matcher, least - 1)
    assert spend_it(matcher, least, random.Random(0)).count(b"null") == 300


def test_the_marker_is_written_when_the_budget_nears_its_end():
    constraint = JsonSchema({"type": "object", "required": ["a"]}, after="</think>")
    text = spend_it(constraint.compile(VOCABULARY).matcher(), 40, random.Random(0))
    thought, _, answer = text.partition(b"</think>")
    assert len(thought) >= 20
    assert "a" in constraint.parse("</think>" + answer.decode())
