"""The least budget, and finishing within it. The chain's side is in tests/sampling."""

import random
import re

import pytest

from benchmarks.oracle import assert_valid, validator_for
from benchmarks.walks import bytes_and, straddling_vocabulary
from nobody_sampler import Choice, ConfigError, ConstraintError, JsonSchema, Regex
from tests.constraints.json_schema.random_schemas import random_schema

VOCABULARY = straddling_vocabulary()


def least_budget(compiled):
    try:
        compiled.matcher(max_tokens=0)
    except ConfigError as error:
        return int(re.search(r"at least (\d+)", error.remedy)[1])
    return 0


def spend_it(compiled, max_tokens, rng):
    """Write random tokens for as long as they fit, never ending by choice."""
    matcher, tokens = compiled.matcher(max_tokens=max_tokens), []
    while not matcher.finished:
        allowed = [token for token in matcher.allowed_ids() if token not in VOCABULARY.eos_ids]
        picks = rng.sample(allowed, min(len(allowed), 3))
        tokens.append(next(filter(matcher.fits, picks), matcher.closing_token()))
        matcher.accept(tokens[-1])
    assert len(tokens) - 1 <= max_tokens
    return VOCABULARY.decode(tokens)


def check_budgets(seed):
    rng = random.Random(seed)
    schema = random_schema(rng)
    try:
        compiled = JsonSchema(schema, key_order=rng.choice(["schema", "any"])).compile(VOCABULARY)
    except ConstraintError:
        return False
    least = least_budget(compiled)
    for spare in (0, 1, 4, 20):
        assert_valid(validator_for(schema), spend_it(compiled, least + spare, rng))
    return True


def test_random_schemas_finish_within_any_budget_that_is_accepted():
    assert sum(map(check_budgets, range(150))) > 100


def test_the_least_budget_counts_tokens_and_not_bytes():
    vocabulary = bytes_and(b"international")
    compiled = Choice(["abc", "international"]).compile(vocabulary)
    assert least_budget(compiled) == 1
    assert compiled.matcher(max_tokens=1).closing_token() == 256


def test_a_budget_too_small_names_the_least_that_is_accepted():
    compiled = JsonSchema({"type": "array", "minItems": 300, "items": {"type": "null"}}).compile(VOCABULARY)
    least = least_budget(compiled)
    with pytest.raises(ConfigError, match=f"at least {least}"):
        compiled.matcher(max_tokens=least - 1)
    assert spend_it(compiled, least, random.Random(0)).count(b"null") == 300


def test_the_marker_is_written_when_the_budget_nears_its_end():
    constraint = JsonSchema({"type": "object", "required": ["a"]}, after="</think>")
    text = spend_it(constraint.compile(VOCABULARY), 40, random.Random(0))
    thought, _, answer = text.partition(b"</think>")
    assert len(thought) >= 20
    assert "a" in constraint.parse("</think>" + answer.decode())


def test_the_allowance_follows_a_rollback_a_fork_and_a_reset():
    matcher = Regex("a*b").compile(VOCABULARY).matcher(max_tokens=2)
    matcher.accept(ord("a"))
    twin = matcher.fork()
    assert (matcher.tokens_left, matcher.fits(ord("a")), matcher.closing_token()) == (1, False, ord("b"))
    assert not matcher.fits(ord("c")) and not matcher.fits(VOCABULARY.eos_ids[0])
    matcher.rollback()
    assert (matcher.tokens_left, matcher.fits(ord("a"))) == (2, True)
    twin.accept(ord("b"))
    assert twin.closing_token() == VOCABULARY.eos_ids[0]
    twin.reset()
    assert twin.tokens_left == 2


def test_without_a_budget_every_allowed_token_fits():
    matcher = Regex("a*b").compile(VOCABULARY).matcher()
    assert list(filter(matcher.fits, range(len(VOCABULARY)))) == matcher.allowed_ids()
    assert matcher.tokens_left is None


@pytest.mark.parametrize("max_tokens", [-1, 2.5, True, "9"])
def test_a_budget_is_a_whole_number(max_tokens):
    with pytest.raises(ConfigError, match="not a number of tokens"):
        Regex("a").compile(VOCABULARY).matcher(max_tokens=max_tokens)
