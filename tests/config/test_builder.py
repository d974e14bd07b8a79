"""The builder, and configs as values."""

import inspect
import math
import pickle

import numpy as np
import pydantic
import pytest

from nobody_sampler import steps
from nobody_sampler.config import SamplerBuilder, SamplerConfig, SamplerPresets, as_config, build_sampler
from nobody_sampler.constraints import Regex
from nobody_sampler.errors import ConfigError
from nobody_sampler.steps.catalogue import SHIFT_STEPS, TERMINALS

KINDS = [kind for kind in (*SHIFT_STEPS, *TERMINALS) if kind is not steps.RepetitionPenaltyProcessor]
UNUSUAL = {
    "anchor": "mean",
    "repeat_mode": "per_occurrence",
    "strict_length": True,
    "include_prompt": False,
    "base": 1.5,
    "seq_breakers": ["\n", "no", 7, [1, 2]],
    "biases": {3: -math.inf, 1: 1e-7},
    "phrases": ["shivers down", "12"],
    "stems": ["shiver"],
    "patterns": [r"\bnot (just|only): #'"],
    "case_sensitive": True,
    "sequences": [[1], [2, 3]],
}


def unusual_parameters(kind):
    """A distinct value that is not the default, for each parameter."""
    return {
        name: UNUSUAL.get(name, 3 + index if field.annotation is int else 0.31 + index / 100)
        for index, (name, field) in enumerate(kind.model_fields.items())
    }


@pytest.mark.parametrize("kind", KINDS)
def test_each_step_is_the_same_from_the_builder_and_from_a_preset(kind):
    method = inspect.signature(getattr(SamplerBuilder, kind.name)).parameters
    defaults = {name: method[name].default for name in list(method)[1:]}
    assert defaults == {
        name: inspect.Parameter.empty if field.is_required() else field.default
        for name, field in kind.model_fields.items()
    }
    parameters = unusual_parameters(kind)
    config = as_config(getattr(build_sampler(), kind.name)(**parameters))
    assert kind(**parameters) in (*config.steps, config.terminal)
    for name in (kind.name, *kind.other_names):
        written = {"terminal": {name: parameters}} if kind in TERMINALS else {"steps": [{name: parameters}]}
        assert SamplerConfig.from_dict(written) == config
        assert as_config(getattr(build_sampler(), name)(**parameters)) == config
    assert SamplerConfig.from_yaml(config.to_yaml()) == config
    assert SamplerConfig.from_json(config.to_json()) == config
    assert hash(pickle.loads(pickle.dumps(config))) == hash(config)
    for alias, field in kind.aliases.items():
        renamed = {alias if name == field else name: value for name, value in parameters.items()}
        assert kind(**renamed) == kind(**parameters)
        assert as_config(getattr(build_sampler(), kind.name)(**renamed)) == config


def test_a_builder_is_immutable_and_starts_empty():
    base = build_sampler().top_k(5)
    base.temperature(2).seed(1).stop(strings="END")
    assert base.build() == SamplerConfig(steps=[steps.TopK(5)], terminal=steps.Dist(), seed=1234)
    with pytest.raises(ConfigError, match="frozen"):
        base.build().seed = 3


def test_numbers_from_numpy_and_whole_floats_are_taken():
    config = build_sampler().top_k(np.int64(5)).top_p(np.float32(0.5), 2.0).seed(np.uint64(7)).dist()
    assert config.to_json() == build_sampler().top_k(5).top_p(0.5, 2).seed(7).dist().to_json()
    assert steps.LogitBias([(np.int32(1), 1), (0, 2), (1, 0.5)]).biases == ((0, 2), (1, 1.5))


@pytest.mark.parametrize(
    ("declare", "place"),
    [
        (lambda b: b.top_k(-1), "top_k.top_k"),
        (lambda b: b.top_k(1.5), "top_k.top_k"),
        (lambda b: b.top_k(True), "top_k.top_k"),
        (lambda b: b.top_k("40"), "top_k.top_k"),
        (lambda b: b.top_p(1.01), "top_p.top_p"),
        (lambda b: b.min_p(math.nan), "min_p.min_p"),
        (lambda b: b.temperature(math.inf), "temperature.temperature"),
        (lambda b: b.temperature(True), "temperature.temperature"),
        (lambda b: b.temperature(10**5000), "temperature.temperature"),
        (lambda b: b.penalties(0), "penalties.penalty_repeat"),
        (lambda b: b.penalties(penalty_last_n=-2), "penalties.penalty_last_n"),
        (lambda b: b.dry(base=0.5), "dry.base"),
        (lambda b: b.dry(seq_breakers="\n"), "dry.seq_breakers"),
        (lambda b: b.dry(seq_breakers=["a", []]), "dry.seq_breakers[1]"),
        (lambda b: b.dry(seq_breakers=["\ud800"]), "dry.seq_breakers[0]"),
        (lambda b: b.logit_bias({1: math.inf}), "logit_bias.biases[0][1]"),
        (lambda b: b.logit_bias({1: math.nan}), "logit_bias.biases[0][1]"),
        (lambda b: b.logit_bias({-1: 1}), "logit_bias.biases[0][0]"),
        (lambda b: b.mirostat_v1(m=1), "mirostat_v1.m"),
        (lambda b: b.adaptive_p(0.5, 1), "adaptive_p.decay"),
        (lambda b: b.seed(2**64), "seed"),
        (lambda b: b.max_tokens(0), "max_tokens"),
        (lambda b: b.stop(strings=[""]), "stop_strings[0]"),
        (lambda b: b.step("top_k"), "steps[0]"),
        (lambda b: b.step(steps.Greedy()).dist(), "steps[0]"),
        (lambda b: b.step(steps.Greedy()).top_k(), "steps[0]"),
        (lambda b: b.greedy().dist(), "terminal"),
        (lambda b: b.greedy().constrain_with_regex("a"), "terminal"),
        (lambda b: steps.TopK().model_copy(update={"top_k": -1}), "top_k"),
        (lambda b: SamplerConfig.model_validate({"seed": -1}), "seed"),
        (lambda b: SamplerConfig.model_validate_json("{"), "SamplerConfig"),
        (lambda b: SamplerPresets.temperature(t=-1), "temperature"),
        (lambda b: b.constrain("yes|no"), "constraint"),
        (lambda b: b.constrain_with_regex("a").constrain_with_regex("b"), "constraint"),
        (lambda b: b.constrain_with_regex("a").stop(strings="b"), "stop_strings"),
        (lambda b: b.ignore_eos().constrain_with_regex("a"), "steps[0]"),
        (lambda b: steps.TopK(topk=3), "topk"),
        (lambda b: steps.TopK(k=3, top_k=4), "top_k"),
        (lambda b: steps.Penalties(64, 1.1), "penalties"),
        (lambda b: SamplerConfig(terminal="greedy"), "terminal"),
        (lambda b: as_config(None), "sampler"),
    ],
)
def test_bad_values_get_place_cause_and_remedy(declare, place):
    with pytest.raises(ConfigError) as caught:
        declare(build_sampler())
    assert caught.value.place == place
    assert caught.value.cause and caught.value.remedy and "None" not in caught.value.remedy


def test_nobodywhos_order_of_penalties_fails_loudly():
    with pytest.raises(TypeError):
        build_sampler().penalties(64, 1.1, 0, 0)


def test_to_builder_goes_on_from_a_config():
    config = build_sampler().top_k(3).seed(9).max_tokens(5).constrain(Regex("a")).greedy()
    assert config.to_builder().build() == config
    longer = config.to_builder().min_p().dist()
    assert longer == config.replace(steps=[steps.TopK(3), steps.MinP()], terminal=steps.Dist())


def test_an_empty_breaker_is_called_empty():
    with pytest.raises(ConfigError, match="must not be empty"):
        build_sampler().dry(seq_breakers=["a", ""])


def test_a_config_can_be_a_field_of_another_model():
    class Job(pydantic.BaseModel):
        sampler: SamplerConfig

    config = build_sampler().top_k(3).logit_bias({1: -math.inf}).constrain(Regex("a")).seed(0).greedy()
    assert config.model_dump() == config.to_dict()
    assert SamplerConfig.model_validate(config.model_dump()) == config
    assert Job.model_validate_json(Job(sampler=config).model_dump_json()).sampler == config


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.yaml").write_text("seed: 5")
    assert SamplerConfig.load("~/mine.yaml").seed == 5


def test_stop_takes_a_string_first():
    builder = build_sampler()
    assert builder.stop("\n\n") == builder.stop(["\n\n"]) == builder.stop(strings="\n\n")
    assert builder.stop([7, "a"], "b") == builder.stop(7).stop(strings=["a", "b"])


def test_a_step_after_the_terminal_says_what_is_wrong():
    config = build_sampler().dist()
    for call in (lambda: config.top_k(3), lambda: config.greedy()):
        with pytest.raises(ConfigError, match="dist has finished this sampler"):
            call()
    assert config.max_tokens is None
    assert config.seed.bit_length() == 11

    class Mine(SamplerConfig):
        pass

    assert (Mine().seed, Mine(max_tokens=3).max_tokens) == (1234, 3)
