"""Each finding comes when it should, and sound chains get none."""

import pytest

from nobody_sampler.config import build_sampler

B = build_sampler()


def found(config):
    assert all(finding.message and finding.remedy for finding in config.lint())
    return [(finding.code, finding.place) for finding in config.lint()]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (B.top_p(1).dist(), [("no_effect", "steps[0].top_p")]),
        (B.top_k(5).top_k(9).dist(), [("no_effect", "steps[1].top_k")]),
        (B.temperature(0).min_p().dist(), [("no_effect", "steps[1].min_p")]),
        (B.penalties(1.1).temperature().greedy(), [("no_effect", "steps[1].temperature")]),
        (B.smoothing(1, curve=3).greedy(), [("no_effect", "steps[0].smoothing")]),
        (B.smoothing(1, curve=5).greedy(), []),
        (B.top_k().dry().dist(), [("penalty_after_cut", "steps[1].dry")]),
        (B.min_p().ignore_eos().dist(), [("bias_after_cut", "steps[1].ignore_eos")]),
        (B.top_p().mirostat_v2(), [("cut_before_mirostat", "steps[0].top_p")]),
        (B.temperature().adaptive_p(0.3), [("adaptive_p_without_filter", "terminal")]),
        (B.min_tokens(9).max_tokens(5).dist(), [("min_tokens_above_max", "steps[0].min_tokens")]),
        (B.top_k(9).top_k(5).dist(), []),
        (B.temperature().xtc().greedy(), []),
        (B.temperature().mirostat_v1(), []),
        (B.dry().min_p().adaptive_p(0.3), []),
    ],
)
def test_order_and_effect(config, expected):
    assert found(config) == expected


def test_constraints():
    assert found(B.constrain_with_regex("a+").penalties(1.1).dist()) == []
    json = B.constrain_with_json_schema({"type": "object"}).max_tokens(50)
    assert found(json.penalties(1.1).dist()) == [("penalty_fights_constraint", "steps[0].penalties")]
    assert found(json.dry().dist()) == [("penalty_fights_constraint", "steps[0].dry")]
    assert found(json.dry(seq_breakers=['"', ":", ",", "\n"]).dist()) == []
