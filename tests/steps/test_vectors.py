"""llama.cpp's own outputs, row by row."""

import json
from pathlib import Path

import numpy as np
import pytest

from nobody_sampler.config import SamplerConfig
from nobody_sampler.vocabulary import Vocabulary

FOLDER = Path(__file__).parents[1] / "data" / "sampler_vectors"


def rows(name):
    parsed = [json.loads(line) for line in (FOLDER / name).read_text().splitlines()]
    return [pytest.param(row, id=row["id"]) for row in parsed]


def vocabulary_of(row):
    if "vocab" not in row:
        return None
    vocab = row["vocab"]
    return Vocabulary([piece.encode() for piece in vocab["pieces"]], [vocab["eot"], *vocab["eog"]])


@pytest.mark.parametrize("row", rows("shift_steps.jsonl"))
def test_shift_steps(row):
    chain = SamplerConfig.from_dict({"steps": row["steps"]}).compile(vocabulary_of(row))
    for token in row["history"]:
        chain.accept(token)
    shifted = chain.apply(np.array([float(logit) for logit in row["logits"]], np.float32))
    live = np.flatnonzero(shifted > -np.inf)
    assert live.tolist() == row["expected"]["ids"]
    np.testing.assert_allclose(shifted[live], row["expected"]["logits"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("row", rows("terminal_traces.jsonl"))
def test_terminal_traces(row, monkeypatch):
    chain = SamplerConfig.from_dict({"terminal": row["terminal"]}).compile()
    for one in row["rounds"]:
        logits = [float(logit) for logit in one["logits"]]
        drawn_from = sorted(chain.explain(logits, leading=len(logits))[-1].leading)
        ids, probabilities = [token.id for token in drawn_from], [token.probability for token in drawn_from]
        assert ids == one["expected"]["ids"]
        np.testing.assert_allclose(probabilities, one["expected"]["probs"], atol=1e-4)
        at = ids.index(one["token"])
        u = sum(probabilities[:at]) + probabilities[at] / 2
        monkeypatch.setattr("nobody_sampler.steps.pick.uniform", lambda *counter, u=u: u)
        assert chain.sample(logits) == one["token"]
