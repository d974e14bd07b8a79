"""What sampler an OpenAI request gets, on either server."""

import pytest

from nobody_sampler import Regex, SamplerConfig, SamplerError, build_sampler
from nobody_sampler.formats import import_settings
from nobody_sampler.runtimes.requests import read_request, serving_limits

SERVER = build_sampler().ban_phrases(["delve"]).penalties(1.1).temperature(0.8).top_k(40)
START = build_sampler().ban_phrases(["delve"]).penalties(1.1)


@pytest.mark.parametrize(
    "fields, expected",
    [
        ({}, SERVER.dist()),
        ({"frequency_penalty": 0, "logit_bias": {}, "top_p": None, "stop": []}, SERVER.dist()),
        ({"temperature": 0.2}, START.temperature(0.2).top_k(40).dist()),
        ({"temperature": 1, "top_k": -1}, START.dist()),
        ({"temperature": 0}, START.top_k(40).greedy()),
        ({"min_p": 0.1}, SERVER.min_p(0.1).dist()),
        ({"typical_p": 0.5, "xtc_probability": 0}, SERVER.typical_p(0.5).dist()),
        ({"mirostat": 2, "mirostat_tau": 3}, SERVER.mirostat_v2(3)),
        ({"samplers": ["top_p", "temperature"], "top_p": 0.5}, SERVER.top_p(0.5).dist()),
        ({"rep_pen": 1}, build_sampler().ban_phrases(["delve"]).temperature(0.8).top_k(40).dist()),
    ],
)
def test_a_field_takes_the_place_of_the_presets_step(fields, expected):
    assert read_request(fields, SERVER.dist()).config == expected


def test_without_a_preset_it_is_the_import():
    fields = {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.1, "presence_penalty": 1, "stop": "."}
    assert read_request(fields).config == import_settings(fields, "openai").config


def test_bans_and_stops_add_up_and_a_temperature_undoes_greedy():
    base = build_sampler().ban_phrases(["delve"]).greedy().replace(stop_strings=["a"])
    config = read_request({"banned_strings": ["rich"], "stop": "b", "temperature": 0.5}, base).config
    assert [step.phrases for step in config.steps[:2]] == [("delve",), ("rich",)]
    assert (config.stop_strings, config.terminal.name) == (("a", "b"), "dist")


def test_the_server_gives_defaults_and_a_requests_preset_gives_bounds():
    server = SamplerConfig(max_tokens=5, constraint=Regex("a"), seed=3)
    asked = read_request({"max_tokens": 9, "regex": "b"}, server)
    assert asked.config == server.replace(max_tokens=9, constraint=Regex("b")) and not asked.has_own_leave
    asked = read_request({"max_tokens": 9, "preset": {"max_tokens": 7}}, server)
    assert asked.config == SamplerConfig(max_tokens=7, seed=None) and asked.has_own_leave
    assert read_request({"may_shorten": True}, server).has_own_leave
    assert not read_request({"may_shorten": True}, server.replace(stop_loops=True)).has_own_leave
    assert not read_request({"may_shorten": False}, server.replace(may_shorten=True)).config.may_shorten


@pytest.mark.parametrize(
    "fields, seed",
    [({}, None), ({"preset": "chat"}, None), ({"preset": '{"seed": 1234}'}, 1234), ({"seed": 0}, 0)],
)
def test_a_seed_that_nobody_sets_is_fresh(fields, seed):
    assert read_request(fields).config.seed == seed


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"preset": {"steps": [{"top_k": 1}] * 33}}, "at most 32 steps"),
        ({"no_repeat_ngram_size": 257}, "n-grams"),
        ({"preset": "presets/chat.yaml"}, "extends"),
        ({"preset": "json", "stop": "}"}, "would cut a constrained text off"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(SamplerError, match=message):
        read_request(fields)


def test_the_owner_of_a_server_may_change_its_limits(monkeypatch):
    monkeypatch.setenv("NOBODY_SAMPLER_LIMITS", '{"max_source_bytes": 3}')
    with pytest.raises(SamplerError, match="max_source_bytes is 3"):
        read_request({"regex": "abcd"}, limits=serving_limits())
    for wrong in "3", "{", '{"max_byte": 3}', '{"max_values": 0}':
        monkeypatch.setenv("NOBODY_SAMPLER_LIMITS", wrong)
        with pytest.raises(SamplerError, match="at NOBODY_SAMPLER_LIMITS"):
            serving_limits()
