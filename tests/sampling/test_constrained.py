"""Chains under a constraint: the token budget, stops and bans."""

import json
import math
import random
import re

import jsonschema
import lark
import numpy as np
import pytest

from nobody_sampler import steps
from nobody_sampler.config import SamplerConfig, build_sampler
from nobody_sampler.constraints import Choice, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError, LogitsError, TokenRejectedError
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary
from tests.steps.generators import random_step, random_terminal

LETTERS = Vocabulary([b"a", b"b", b"c", b"<end>", b"<stop>"], [3])
A, B, C, END, STOP = range(5)
WANTS_A, WANTS_END = [9, 2, 1, 0, 0], [1, 2, 0, 9, 0]

BRACKETS = 'start: item ("," item)*\nitem: "a" | "é" | "[" start "]" | "(" item ")" "b"'
BRACKETS_PARSER = lark.Lark(BRACKETS)
SCHEMAS = [
    {"type": "array", "items": {"type": "integer", "minimum": 10}, "minItems": 2},
    {
        "type": "object",
        "properties": {"a": {"type": "string", "minLength": 2}, "b": {"$ref": "#"}, "c": {"enum": ["é", 10]}},
        "required": ["a", "c"],
    },
]


def random_pattern(rng, depth=3):
    if depth == 0:
        return rng.choice(["a", "b", "é", "ab,", "[a-c]", "[0-9]"])
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    return rng.choice(["{}{}", "{}{}", "(?:{}|{})", "(?:{})*{}", "(?:{})+{}", "(?:{}){{2,3}}{}"]).format(
        left, right
    )


def random_constraint(rng):
    """A constraint, and an oracle that shares no code with it."""
    after = rng.choice([None, None, None, "</t>"])
    kind = rng.choice(["regex", "regex", "choice", "lark", "gbnf", "schema"])
    if kind == "regex":
        pattern = random_pattern(rng)
        return Regex(pattern, after=after), re.compile(pattern).fullmatch
    if kind == "choice":
        choices = ["".join(rng.choices("abé", k=rng.randint(1, 9))) for _ in range(3)]
        return Choice(choices, after=after), choices.__contains__
    if kind == "lark":
        return Grammar(BRACKETS, after=after), BRACKETS_PARSER.parse
    if kind == "gbnf":
        grammar = Grammar('root ::= "a" root "bb" | "c"', after=after)
        return grammar, lambda text: text == "a" * text.count("a") + "c" + "bb" * text.count("a")
    schema = rng.choice(SCHEMAS)
    return JsonSchema(schema, after=after), lambda text: jsonschema.validate(json.loads(text), schema) is None


def random_vocabulary(rng):
    singles = [bytes([byte]) for byte in range(256)]
    parts = [*(bytes([byte]) for byte in 'abcé,[]()":{}01'.encode()), b"</t", b">"]
    longer = {b"".join(rng.choices(parts, k=rng.randint(2, 4))) for _ in range(60)}
    ends = rng.choice([[], [0], [0], [0, 1]])
    return Vocabulary([b"<e0>", b"<e1>", *singles, *sorted(longer)], ends, special_ids=[0, 1])


VOCABULARIES = [random_vocabulary(random.Random(seed)) for seed in range(6)]


def random_sampler(seed):
    rng = random.Random(seed)
    (constraint, is_valid), vocabulary = random_constraint(rng), rng.choice(VOCABULARIES)
    pool = [0, *(2 + byte for byte in b'ab,"}]')]
    chain_steps = [random_step(rng, pool) for _ in range(rng.randint(0, 3))]
    if vocabulary.eos_ids and rng.random() < 0.3:
        chain_steps.append(rng.choice([steps.MinTokens(50), steps.Infill()]))
    config = SamplerConfig(steps=chain_steps, terminal=random_terminal(rng), constraint=constraint, seed=seed)
    return config, vocabulary, is_valid


def run(chain, size, seed, most=math.inf):
    rng, tokens = np.random.default_rng(seed), []
    while chain.finish_reason is None and len(tokens) < most:
        tokens.append(chain.sample(rng.normal(0, 3, size)))
    return tokens


def least_budget(config, vocabulary):
    try:
        config.replace(may_shorten=True, max_tokens=1).compile(vocabulary)
    except ConfigError as error:
        return int(re.search(r"\d+", error.remedy)[0])
    return 1


@pytest.mark.parametrize("seed", range(80))
def test_every_accepted_budget_ends_in_a_valid_text(seed):
    config, vocabulary, is_valid = random_sampler(seed)
    least = least_budget(config, vocabulary)
    for budget in (least, least + 1, least + 3, least + 12):
        chain = config.replace(may_shorten=True, max_tokens=budget).compile(vocabulary)
        tokens = run(chain, len(vocabulary), seed, budget + 2)
        text_tokens = [token for token in tokens if token not in vocabulary.eos_ids]
        assert chain.finish_reason in ("stop", "closed")
        assert len(text_tokens) <= budget and len(tokens) - len(text_tokens) == bool(vocabulary.eos_ids)
        text = vocabulary.decode(tokens)
        answer = text.partition(b"</t>")[2].lstrip() if config.constraint.after else text
        assert is_valid(answer.decode())
        unlimited = run(config.compile(vocabulary), len(vocabulary), seed, len(tokens) + 1)
        assert (chain.finish_reason == "stop") == (tokens == unlimited)


@pytest.mark.parametrize("seed", range(40))
def test_a_distant_budget_changes_no_token(seed):
    config, vocabulary, _ = random_sampler(seed)
    limited, unlimited = (
        config.replace(may_shorten=True, max_tokens=10_000).compile(vocabulary),
        config.compile(vocabulary),
    )
    assert run(limited, len(vocabulary), seed, 25) == run(unlimited, len(vocabulary), seed, 25)


def letters_chain(pattern, max_tokens=None, builder=None, vocabulary=LETTERS):
    builder = (builder or build_sampler()).constrain_with_regex(pattern).may_shorten().max_tokens(max_tokens)
    return builder.greedy().compile(vocabulary)


def test_steering_starts_as_late_as_it_can_and_survives_a_cut():
    chain = letters_chain("a*bc", 5, build_sampler().top_k(1))
    assert [chain.sample(WANTS_A) for _ in range(6)] == [A, A, A, B, C, END]
    assert (chain.finish_reason, chain.text) == ("closed", "aaabc")


def test_closed_follows_the_pick_through_accept_rollback_and_fork():
    chain = letters_chain("a*b", 2)
    chain.sample(WANTS_A)
    assert chain.sample(WANTS_A, accept=False) == B
    twin, elsewhere = chain.fork(), chain.fork()
    assert elsewhere.sample(WANTS_END, accept=False) == B  # the same token, and this time by choice
    for one, reason in ((chain, "closed"), (twin, "closed"), (elsewhere, "stop")):
        one.accept(B)
        one.sample(WANTS_A)
        assert one.finish_reason == reason
    chain.rollback(1)
    assert chain.finish_reason is None
    chain.accept(END)
    assert chain.finish_reason == "closed"
    chain.rollback(2)
    assert [chain.sample(WANTS_END), chain.sample(WANTS_END), chain.finish_reason] == [B, END, "stop"]


@pytest.mark.parametrize(("logits", "reason"), [(WANTS_A, "closed"), (WANTS_END, "stop")])
def test_one_more_pick_gives_the_end_token(logits, reason):
    chain = letters_chain("a+", 1)
    chain.accept(A)
    assert chain.finish_reason is None
    assert (chain.sample(logits), chain.finish_reason) == (END, reason)


@pytest.mark.parametrize(
    ("pattern", "max_tokens", "text", "reason"),
    [
        ("ab", None, "ab", "stop"),
        ("ab", 2, "ab", "stop"),
        ("a+", 2, "aa", "closed"),
        ("(ab)+", 3, "ab", "closed"),
    ],
)
def test_a_vocabulary_with_no_end_token(pattern, max_tokens, text, reason):
    chain = letters_chain(pattern, max_tokens, vocabulary=Vocabulary([b"a", b"b"], []))
    run(chain, 2, 0, 9)
    assert (chain.text, chain.finish_reason) == (text, reason)


def test_tokens_from_elsewhere_can_overrun_the_budget():
    chain = letters_chain("a*b", 2)
    chain.accept(A)
    chain.accept(A)
    assert chain.finish_reason == "length"
    with pytest.raises(TokenRejectedError, match="over"):
        chain.accept(B)
    with pytest.raises(ConfigError, match="over"):
        chain.sample(WANTS_A)


def test_too_small_a_budget_names_one_that_would_do():
    with pytest.raises(ConfigError, match="at least 4"):
        letters_chain("a{4}", 3)


def test_a_redraw_is_not_biased():
    config = build_sampler().constrain_with_regex("aa|b|c").may_shorten().max_tokens(1).dist()
    chain, logits = config.compile(LETTERS), np.log([0.6, 0.1, 0.3, 1, 1])
    picks = [chain.fork(seed=seed).sample(logits) for seed in range(1500)]
    assert picks.count(B) / len(picks) == pytest.approx(0.25, abs=0.035)


def test_a_search_can_keep_to_the_budget():
    chain = letters_chain("a*b", 2)
    assert np.flatnonzero(chain.apply(WANTS_A, best=1) > -np.inf).tolist() == [A]
    chain.accept(A)
    assert np.flatnonzero(chain.apply(WANTS_A, best=1) > -np.inf).tolist() == [B]
    assert np.flatnonzero(chain.apply(WANTS_A) > -np.inf).tolist() == [A, B]


def test_stop_ids_act_as_end_tokens_and_never_as_text():
    chain = letters_chain("[ac]{2}", builder=build_sampler().stop(token_ids=[C]))
    assert [chain.sample([1, 0, 9, 0, 0]) for _ in range(3)] == [A, A, C]
    assert (chain.finish_reason, chain.text) == ("stop", "aa")


@pytest.mark.parametrize(
    "ban",
    [steps.MinTokens(9), steps.NoRepeatNgram(1), steps.BadWords([[A, A]]), steps.LogitBias({A: -math.inf})],
    ids=str,
)
def test_a_ban_gives_way_where_it_would_leave_nothing(ban):
    chain = letters_chain("aa", builder=build_sampler().step(ban))
    assert run(chain, 5, 0) == [A, A, END]


def test_a_ban_holds_where_there_is_another_way():
    chain = letters_chain("[ab]+", builder=build_sampler().logit_bias({B: -math.inf}).min_tokens(2))
    assert [chain.sample(WANTS_END) for _ in range(3)] == [A, A, END]


def test_a_refused_token_or_bad_logits_change_nothing():
    chain = letters_chain("ab", 2, build_sampler().penalties(penalty_present=1))
    for token in (B, END):
        with pytest.raises(TokenRejectedError):
            chain.accept(token)
    for logits in ([-math.inf, 0, 0, 0, 0], [0, 0, math.nan, 0, 0]):
        with pytest.raises(LogitsError):
            chain.sample(logits)
    assert run(chain, 8, 0) == [A, B, END]


def test_a_constraint_runs_first_and_ignores_the_prompt():
    chain = SamplerChain(vocabulary=LETTERS).add(steps.TopK(1)).add(Regex("c")).add(steps.Dist())
    chain.reset([A, B, END])
    assert [report.name for report in chain.explain(WANTS_A)] == ["logits", "constraint", "top_k", "dist"]
    assert chain.sample(WANTS_A) == C
    assert chain.remove(1) == Regex("c")
    assert chain.sample(WANTS_A) == A


def test_a_marker_that_is_a_special_token_is_part_of_the_text():
    vocabulary = Vocabulary([b"a", b"b", b"</think>", b"<end>"], [3], special_ids=[2])
    chain = (
        build_sampler()
        .constrain(Regex("b", after="</think>"))
        .may_shorten()
        .max_tokens(4)
        .greedy()
        .compile(vocabulary)
    )
    while chain.finish_reason is None:
        chain.sample([9, 1, 0, 5])
    assert (chain.text, chain.finish_reason) == ("aa</think>b", "closed")


def test_a_real_vocabulary(llama3_vocabulary):
    config = (
        build_sampler()
        .dry()
        .top_p()
        .constrain_with_json_schema(SCHEMAS[1])
        .may_shorten()
        .max_tokens(20)
        .dist()
    )
    for seed in range(3):
        chain = config.compile(llama3_vocabulary)
        assert len(run(chain, len(llama3_vocabulary) + 64, seed)) <= 21
        jsonschema.validate(json.loads(chain.text), SCHEMAS[1])
