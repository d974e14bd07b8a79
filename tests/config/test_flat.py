"""Flat parameters give their own program's chain."""

import pytest

from nobody_sampler.config import LlamaCppParams, SamplingParams, build_sampler
from nobody_sampler.errors import ConfigError

UNSEEDED = build_sampler().seed(None)


def test_metrales_order():
    params = SamplingParams(
        temperature=0.7,
        top_k=5,
        top_p=0.9,
        top_n_sigma=2,
        min_p=0.1,
        logit_bias=[(1, 2.0)],
        repetition_penalty=1.1,
        repetition_penalty_window=0,
        presence_penalty=0.2,
        frequency_penalty=-0.3,
        lz_penalty=0.4,
        dry_multiplier=0.5,
        dry_base=2,
        dry_allowed_length=3,
        dry_sequence_breakers=[4],
        max_tokens=6,
        stop_token_ids=[7],
        seed=8,
    )
    assert len(params.model_fields_set) == len(SamplingParams.model_fields) == 18
    start = build_sampler().seed(8).max_tokens(6).stop(token_ids=[7])
    start = start.penalties(
        1.1, penalty_last_n=-1, penalty_freq=-0.3, penalty_present=0.2, repeat_mode="per_occurrence"
    )
    start = start.lz_penalty(0.4).dry(0.5, 2, 3, -1, [4], strict_length=True).logit_bias({1: 2})
    rest = start.top_n_sigma(2, anchor="mean").temperature(0.7).top_k(5).min_p(0.1).top_p(0.9)
    assert params.to_config() == rest.dist()
    assert SamplingParams(**dict(params) | {"temperature": 0}).to_config() == start.greedy()


def test_metrales_spellings_of_off():
    off = SamplingParams(top_p=2, top_n_sigma=-1, repetition_penalty=0, lz_penalty=-1, dry_multiplier=-1)
    assert off.to_config() == SamplingParams().to_config() == UNSEEDED.dist()
    assert SamplingParams.greedy(9).to_config() == UNSEEDED.max_tokens(9).greedy()
    assert SamplingParams.greedy(9).is_greedy and not off.is_greedy


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, UNSEEDED.top_k(40).top_p(0.95).min_p(0.05).temperature(0.8).dist()),
        ({"samplers": "tk", "seed": 2**32 - 1}, UNSEEDED.temperature().top_k().dist()),
        ({"samplers": "temp", "temp": -1, "seed": -1}, UNSEEDED.temperature(0).dist()),
        (
            {"samplers": "Top-K;nucleus;minp", "min_keep": 3},
            UNSEEDED.top_k().top_p(0.95, 3).min_p(0.05, 3).dist(),
        ),
        ({"samplers": ["temperature"], "dynatemp_range": 0.5}, UNSEEDED.dynamic_temperature(0.8, 0.5).dist()),
        (
            {"samplers": "am", "adaptive_target": 0.3, "adaptive_decay": 5},
            UNSEEDED.min_p().adaptive_p(0.3, 0.99),
        ),
        ({"samplers": "i", "adaptive_target": 0.3}, UNSEEDED.infill().dist()),
        (
            {"mirostat": 1, "mirostat_tau": 3, "ignore_eos": True, "logit_bias": {1: 2}},
            UNSEEDED.ignore_eos().logit_bias({1: 2}).temperature().mirostat_v1(3),
        ),
        ({"mirostat": 2, "temp": 1, "seed": 5}, build_sampler().seed(5).mirostat_v2()),
        (
            {"top_k": -1, "top_p": 2, "min_p": -1, "typ_p": 2, "temp": 1, "xtc_probability": -1}
            | {"penalty_repeat": 2, "penalty_last_n": -1, "dry_multiplier": 1, "dry_base": 0.5},
            UNSEEDED.dist(),
        ),
        (
            {
                "penalty_repeat": 2,
                "dry_multiplier": 1,
                "dry_penalty_last_n": -5,
                "top_n_sigma": 1,
                "typ_p": 0.9,
            }
            | {"xtc_probability": 0.5},
            UNSEEDED.penalties(2)
            .dry(1)
            .top_n_sigma()
            .top_k()
            .typical_p()
            .top_p()
            .min_p()
            .xtc()
            .temperature()
            .dist(),
        ),
    ],
)
def test_llama_cpps_chain(params, expected):
    assert LlamaCppParams(**params).to_config() == expected


@pytest.mark.parametrize(
    "params",
    [
        {"samplers": []},
        {"samplers": ""},
        {"samplers": ["top_q"]},
        {"mirostat": 3},
        {"penalty_repeat": 0},
        {"tmp": 1},
    ],
)
def test_llama_cpps_errors(params):
    with pytest.raises(ConfigError) as caught:
        LlamaCppParams(**params)
    assert caught.value.place.startswith(*params)
