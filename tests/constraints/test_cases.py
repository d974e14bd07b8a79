"""Model-written cases for faults that were reported against other engines."""

import json
from functools import partial
from pathlib import Path

import pytest

from nobody_sampler import ConstraintError, Grammar, JsonSchema, Regex, TokenRejectedError

LINES = (Path(__file__).parents[1] / "data" / "constraint_cases.jsonl").read_text("utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]
MAKERS = {
    "regex": Regex,
    "lark": Grammar,
    "gbnf": Grammar,
    "json_schema": partial(JsonSchema, key_order="any"),
}


def cases(refused):
    return [pytest.param(case, id=case["id"]) for case in CASES if bool(case.get("error")) == refused]


def masks_allow(compiled, text):
    matcher = compiled.matcher()
    for token in [*text.encode(errors="surrogatepass"), 256]:
        if token not in matcher.mask():
            with pytest.raises(TokenRejectedError):
                matcher.accept(token)
            return False
        matcher.accept(token)
    return True


@pytest.mark.parametrize("case", cases(refused=False))
def test_texts_match_as_labelled_and_masks_agree(case, byte_vocabulary):
    constraint = MAKERS[case["kind"]](case["source"], **case.get("options", {}))
    compiled = constraint.compile(byte_vocabulary)
    for label, texts in ((True, case["accept"]), (False, case["reject"])):
        for text in texts:
            assert constraint.matches(text) == label, text
            assert masks_allow(compiled, text) == label, text


@pytest.mark.parametrize("case", cases(refused=True))
def test_bad_sources_are_refused_with_a_cause_and_a_remedy(case):
    with pytest.raises(ConstraintError) as caught:
        MAKERS[case["kind"]](case["source"])
    assert caught.value.cause
    assert caught.value.remedy
