"""The same seed gives the same tokens as in the last release."""

import json

import pytest

from nobody_sampler.sampling.run import Run
from tests.released import FOLDER
from tests.sampling.seeded_runs import CASES, outcome

RELEASED = json.loads((FOLDER / "seeded_runs.json").read_text())


def with_rewinds(chain, logits_after):
    run = Run(chain.setup, chain.now)
    run.revisers.clear()  # the recording is of the rewinds alone, without the look aside
    while not run.finished:
        run.advance(logits_after(run.tokens))
    return [[moment.token for moment in run.now.generated()], run.now.finish]


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_the_released_tokens(case):
    assert outcome(case, with_rewinds) == RELEASED[case]
