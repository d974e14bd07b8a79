"""A pick that tries the leading tokens one by one must be the pick that the whole mask gives."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from nobody_sampler import (
    Concat,
    FreeText,
    Grammar,
    JsonSchema,
    LogitsError,
    Regex,
    SamplerConfig,
    Token,
    ToolCalls,
    Vocabulary,
    build_sampler,
    steps,
)
from nobody_sampler.masking.matching import Router, trials
from nobody_sampler.sampling import picking
from tests.steps.generators import random_logits, random_step, random_terminal

ROOT = Path(__file__).parents[2]
PRESETS = sorted(path.stem for path in (ROOT / "presets").glob("*.yaml"))
SQL = (ROOT / "grammars" / "sql_select.lark").read_text()
UNIQUE = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
CONSTRAINTS = {
    "sql": lambda: Grammar(SQL),
    "unique": lambda: JsonSchema(UNIQUE),
    "prose": lambda: Concat(FreeText(excluding=["e"]), "<|im_start|>", JsonSchema({"type": "integer"})),
}
CUTS = [steps.TopK, steps.TopP, steps.MinP, steps.Temperature, steps.Penalties, steps.LogitBias]


@pytest.fixture(scope="module")
def vocabularies(smollm2_vocabulary):
    """Two that share no masks, with enough tokens for the lazy view of the logits."""
    return [Vocabulary(smollm2_vocabulary.tokens[:6000], [2], special_ids=range(17)) for _ in range(2)]


class Twins:
    """A chain that tries tokens whenever it can, beside one that always takes the whole mask."""

    def __init__(self, vocabularies, monkeypatch):
        self.vocabularies, self.monkeypatch, self.ways = vocabularies, monkeypatch, Counter()

    def outcome(self, chain, logits, quick_mask):
        self.monkeypatch.setattr(picking, "quick_mask", quick_mask)
        try:
            return chain.sample(logits)
        except LogitsError as error:
            return str(error)

    def trying(self, router, position, *_):
        position.state.mask = position.state.trials = None
        self.monkeypatch.setattr(trials, "_FREE_TRIES", 300)
        self.state = position.state
        return trials.quick_mask(router, position)

    def check(self, config, rng, length):
        hasty, patient = (config.compile(vocabulary) for vocabulary in self.vocabularies)
        guide = config.constraint.compile(self.vocabularies[1]).matcher()
        for _ in range(length):
            logits = random_logits(rng, len(self.vocabularies[0]) + rng.choice([0, 64]))
            if rng.random() < 0.8:  # a model that favours some allowed tokens, with ties, and some others
                liked = [*rng.choices(guide.allowed_ids(), k=8), *rng.choices(range(len(logits)), k=4)]
                logits[liked] = logits.max() + np.round([rng.uniform(0, 7) for _ in liked])
            token = self.outcome(patient, logits, lambda router, position, *_: router.mask(position))
            assert self.outcome(hasty, logits, self.trying) == token, config
            self.ways["tried" if self.state.mask is None else "masked"] += 1
            if isinstance(token, str) or patient.finish_reason:
                break
            guide.accept(token)
        assert (hasty.text, hasty.altered, hasty.now.refused) == (
            patient.text,
            patient.altered,
            patient.now.refused,
        )


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_every_preset_gives_the_same_picks(constraint, vocabularies, monkeypatch):
    twins, rng = Twins(vocabularies, monkeypatch), random.Random(constraint)
    for name in PRESETS:
        config = SamplerConfig.load(name).replace(constraint=CONSTRAINTS[constraint](), max_tokens=30, seed=1)
        twins.check(config, rng, 12)
    assert twins.ways["tried"] > 40


@pytest.mark.parametrize("kinds", [None, CUTS], ids=["any steps", "the usual steps"])
@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_random_chains_give_the_same_picks(constraint, kinds, vocabularies, monkeypatch):
    twins, rng = Twins(vocabularies, monkeypatch), random.Random(f"{constraint} {bool(kinds)}")
    for seed in range(120):
        chain = [random_step(rng, range(20, 6000, 97), kinds) for _ in range(rng.randint(0, 3))]
        if rng.random() < 0.5:
            cuts = steps.TopK(rng.choice([2, 5, 40, 150])), random_step(rng, (), [steps.TopP])
            at = rng.randint(0, len(chain))
            chain[at:at] = cuts
        config = SamplerConfig(steps=chain, terminal=random_terminal(rng), seed=seed)
        twins.check(config.replace(constraint=CONSTRAINTS[constraint]()), rng, 4)
    assert min(twins.ways["tried"], twins.ways["masked"]) > 20


WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
EVERY_KIND = CONSTRAINTS | {
    "words": lambda: Regex(r"( ?(the|then|there|a|an|and)\b[.,]?){1,9}"),
    "counted": lambda: JsonSchema(
        {"type": "array", "items": {"type": "string", "minLength": 1, "maxLength": 9}}
    ),
    "tools": lambda: ToolCalls([WEATHER], "pythonic", choice="required"),
    "whole token": lambda: Concat(Regex("[a-z]* ?"), Token(260), Regex("[0-9]+")),
}


@pytest.mark.parametrize("strips_leading_space", [False, True])
@pytest.mark.parametrize("constraint", EVERY_KIND)
def test_trying_every_token_gives_the_mask(constraint, strips_leading_space, smollm2_vocabulary, monkeypatch):
    monkeypatch.setattr(trials, "_FREE_TRIES", 10**6)
    options = {"special_ids": range(17), "strips_leading_space": strips_leading_space}
    both = [Vocabulary(smollm2_vocabulary.tokens[:2500], [2], **options) for _ in range(2)]
    ends, rng = (2, both[0].id_of(b" it")), random.Random(constraint)
    hasty, patient = (EVERY_KIND[constraint]().compile(each).guide(ends) for each in both)
    here, there = hasty.start(), patient.start()
    for _ in range(10):
        allowed = patient.mask(there).ids().tolist()
        for _again in range(2):
            assert trials.quick_mask(hasty.router, here).first_allowed(list(range(2500)), 2500) == allowed
        assert here.state.mask is None
        if not (texts := [token for token in allowed if token not in ends]):
            break
        token = rng.choice(texts[:200])
        here, there = hasty.after(here, token), patient.after(there, token)


def test_a_stop_id_that_leaves_dead_ends_is_heeded(vocabularies, monkeypatch):
    twins, rng = Twins(vocabularies, monkeypatch), random.Random(0)
    config = build_sampler().constrain_with_regex(r"[a-z ]{0,9}q|[0-9]+").min_p(0.05).dist()
    stop = vocabularies[0].id_of(b"q")
    hasty, patient = (config.replace(stop_token_ids=[stop], seed=0).compile(each) for each in vocabularies)
    for _ in range(60):
        logits = random_logits(rng, 6000)
        token = twins.outcome(patient, logits, lambda router, position, *_: router.mask(position))
        assert twins.outcome(hasty, logits, twins.trying) == token
        if patient.finish_reason:
            hasty.reset()
            patient.reset()


@pytest.mark.parametrize("sampler", [build_sampler().greedy(), build_sampler().top_k(40).top_p(0.9).dist()])
def test_a_sure_model_needs_no_mask_until_its_states_keep_coming_back(
    sampler, smollm2_vocabulary, monkeypatch
):
    vocabulary, masks, mask = Vocabulary(smollm2_vocabulary.tokens[:15_000], [2]), [], Router.mask
    monkeypatch.setattr(Router, "mask", lambda *both: masks.append(1) or mask(*both))
    config = sampler.replace(constraint=Grammar('root ::= [a-z]+ (" " [a-z]+)*', syntax="gbnf"))
    chain, logits = config.compile(vocabulary), np.zeros(len(vocabulary), np.float32)
    logits[token := vocabulary.id_of(b"the")] = 20
    assert [chain.sample(logits) for _ in range(3)] == [token] * 3
    assert not masks
    assert [chain.sample(logits) for _ in range(600)] == [token] * 600
    assert len(masks) == (0 if isinstance(config.terminal, steps.Greedy) else 1)
