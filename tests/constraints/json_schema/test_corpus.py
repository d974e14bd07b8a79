"""The outside data sets. The baselines may only rise."""

import pytest

from benchmarks import coverage, soundness
from benchmarks.corpus import maskbench, official_suite

pytestmark = pytest.mark.corpus

BASELINES = {
    "maskbench-any-order": 3756,
    "maskbench-defaults": 3715,
    "suite-2020-12": 1112,
    "suite-draft-4": 561,
}


@pytest.mark.parametrize("run", BASELINES)
def test_no_invalid_document_is_accepted_and_the_score_holds(run, data_dir):
    score = coverage.RUNS[run](data_dir)
    assert score.invalid_accepted == []
    assert score.right >= BASELINES[run], score.failures


def test_texts_generated_for_the_suite_are_valid(data_dir, llama3_vocabulary):
    counts, failures = soundness.check(official_suite(data_dir), llama3_vocabulary)
    assert failures == []
    assert counts["25 to spare"] > 300


def test_texts_generated_for_maskbench_are_valid(data_dir, llama3_vocabulary):
    counts, failures = soundness.check(maskbench(data_dir, every=20), llama3_vocabulary)
    assert failures == []
    assert counts["25 to spare"] > 180
