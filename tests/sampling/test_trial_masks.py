"""A pick that tries the leading tokens one by one must be the pick that the whole mask gives."""

import math
from pathlib import Path

import numpy as np
import pytest

from nobody_sampler import Grammar, JsonSchema, Vocabulary, build_sampler
from nobody_sampler.masking.masks import TrialMask
from nobody_sampler.masking.matching import trials

SQL = (Path(__file__).parents[2] / "grammars" / "sql_select.lark").read_text()
CONSTRAINTS = {
    "sql": lambda: Grammar(SQL),
    "unique": lambda: JsonSchema({"type": "array", "items": {"type": "string"}, "uniqueItems": True}),
}
CHAINS = {
    "greedy": lambda sampler: sampler.greedy(),
    "min-p": lambda sampler: sampler.min_p(0.05).dist(),
    "penalties, top-k": lambda sampler: sampler.penalties(penalty_repeat=1.3).top_k(5).temperature(2).dist(),
    "top-p": lambda sampler: sampler.top_p(0.9).dist(),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_the_picks_are_the_same(constraint, chain, smollm2_vocabulary, monkeypatch):
    config = CHAINS[chain](build_sampler().constrain(CONSTRAINTS[constraint]()).max_tokens(30))
    cold = Vocabulary(smollm2_vocabulary.tokens, eos_ids=smollm2_vocabulary.eos_ids)
    warm = Vocabulary(smollm2_vocabulary.tokens, eos_ids=smollm2_vocabulary.eos_ids)
    hasty, patient = config.compile(cold), config.compile(warm)
    guide = config.constraint.compile(warm).matcher()
    tried, contains = [], TrialMask.__contains__
    monkeypatch.setattr(TrialMask, "__contains__", lambda *both: tried.append(1) or contains(*both))
    rng = np.random.default_rng(0)
    while patient.finish_reason is None:
        logits = rng.normal(0, 2, len(warm)).astype(np.float32)
        if rng.random() < 0.8:  # a model that mostly favours allowed tokens, and some others
            logits[rng.choice(guide.allowed_ids(), 8)] = rng.normal(14, 1, 8)
            logits[rng.choice(len(warm), 8)] = rng.normal(14, 1, 8)
        monkeypatch.setattr(trials, "_PATIENCE", math.inf)
        token = patient.sample(logits)
        monkeypatch.setattr(trials, "_PATIENCE", -1)
        assert hasty.sample(logits) == token
        guide.accept(token)
    assert tried
    assert (hasty.text, hasty.altered) == (patient.text, patient.altered)
