"""`register_step`, and adding a step at its usual place."""

import pickle
from dataclasses import dataclass, field
from typing import Annotated

import pydantic
import pytest

from nobody_sampler import ConfigError, ProcessorPriority, SamplerConfig, build_sampler, register_step, steps

pytestmark = pytest.mark.usefixtures("fresh_registry")


class Boosting:
    def process(self, ctx):
        ctx.logits[self.token] += self.by


@dataclass
class AsDataclass(Boosting):
    name = "boost"
    priority = ProcessorPriority.HIGH
    token: Annotated[int, pydantic.Field(ge=0)]
    by: float = 5.0
    tags: list[str] = field(default_factory=list)


class AsModel(Boosting, pydantic.BaseModel):
    name: str = "boost"
    token: int = pydantic.Field(ge=0)
    by: float = 5.0


class AsPlainClass(Boosting):
    name = "boost"

    def __init__(self, token: int, by: float = 5.0):
        if token < 0:
            raise ValueError("token must not be negative")
        self.token, self.by = token, by


class AsStep(Boosting, steps.ShiftStep):
    name = "boost"
    token: int = pydantic.Field(ge=0)
    by: float = 5.0


class WithAlias(Boosting, pydantic.BaseModel):
    name: str = "boost"
    token: int = pydantic.Field(ge=0)
    by: float = pydantic.Field(5.0, alias="amount")


@dataclass
class WithMethods(Boosting):
    token: int
    by: float = 5.0

    def __post_init__(self):
        assert self.token >= 0, "token must not be negative"

    def name(self):
        return "boost"


@pytest.mark.parametrize("kind", [AsDataclass, AsModel, AsPlainClass, AsStep, WithAlias, WithMethods])
def test_a_preset_names_a_registered_step(kind, tmp_path):
    text = "{steps: [boost: 2], terminal: greedy}"
    with pytest.raises(ConfigError, match="no step named 'boost'"):
        SamplerConfig.from_yaml(text)
    with pytest.raises(ConfigError, match="register_step"):
        build_sampler().step(kind(token=2)).greedy().to_yaml()
    assert register_step(kind) is register_step(kind) is kind

    config = SamplerConfig.from_yaml(text)
    assert isinstance(config.steps[0], kind)
    assert config.compile().sample([3.0, 1.0, 0.0]) == 2
    built = build_sampler().step(kind(token=2)).greedy()
    assert (
        len({config, built, SamplerConfig.from_yaml(built.to_yaml()), pickle.loads(pickle.dumps(built))}) == 1
    )
    assert config != build_sampler().add("boost", token=2, by=1).greedy()

    (tmp_path / "base.yaml").write_text(text)
    (tmp_path / "less.yaml").write_text("{extends: base.yaml, adjust: {boost: {by: 1}}}")
    assert SamplerConfig.load(tmp_path / "less.yaml").compile().sample([3.0, 1.0, 0.0]) == 0

    for written, said in (
        ("-1", "-1|negative"),
        ("x", "token"),
        ("{token: 1, bye: 2}", "'by'"),
        ("{}", "token"),
    ):
        with pytest.raises(ConfigError, match=said) as caught:
            SamplerConfig.from_yaml(f"steps:\n- boost: {written}")
        assert caught.value.line == 2


@pytest.mark.parametrize("weights", [{1: 2.0}, {}, None])
def test_a_main_parameter_that_is_a_mapping_or_none_is_saved(weights):
    @register_step
    @dataclass
    class Weigh(Boosting):
        weights: dict[int, float] | None = field(default_factory=lambda: {0: 1.0})

    saved = build_sampler().step(Weigh(weights)).dist().to_yaml()
    assert SamplerConfig.from_yaml(saved).steps == (Weigh(weights),)


def test_what_cannot_be_registered():
    class Shadow(Boosting):
        name = "top_k"

    class Odd(Boosting):
        def __init__(self, source: Boosting): ...

    register_step(AsDataclass)
    for kind, said in ((Shadow, "taken"), (AsModel, "taken"), (Odd, "cannot give"), (dict, "not a class of")):
        with pytest.raises(ConfigError, match=said):
            register_step(kind)
    assert SamplerConfig.from_yaml("steps: [top_k: 3]").steps == (steps.TopK(3),)


@pytest.mark.parametrize(
    ("base", "added", "order"),
    [
        ("chat", ["dry"], "dry top_k top_p min_p temperature"),
        ("chat", ["xtc", "dry", "penalties"], "penalties dry top_k top_p min_p xtc temperature"),
        ("creative", ["top_k"], "top_k min_p temperature"),
        ("llama3", ["min_p", "dry"], "dry temperature top_p min_p"),
        ("greedy", ["dry"], "dry"),
    ],
)
def test_a_step_is_added_at_its_usual_place(base, added, order):
    builder = SamplerConfig.load(base).to_builder()
    for name in added:
        builder = builder.add(name)
    assert builder.processor_names() == order.split()
    assert SamplerConfig.from_dict({"extends": base, "add": added}) == builder.build()


def test_add_takes_parameters_and_objects_and_refuses_a_second_of_a_kind():
    chat = SamplerConfig.load("chat").to_builder()
    assert chat.add("dry", base=2) == chat.add(steps.Dry(base=2))
    assert chat.add("dry", 0.5, base=2) == chat.add(steps.Dry(0.5, base=2))
    assert chat.add("logit_bias", {1: 2}) == chat.add(steps.LogitBias({1: 2}))
    with pytest.raises(ConfigError, match="only once"):
        chat.add("dry", 0.5, multiplier=2)
    assert chat.add("dry").add(AsDataclass(1)).processor_names()[:3] == ["dry", "boost", "top_k"]
    for added, said in (("temperature: 1", "already has temperature"), ("greedy", "terminal: greedy")):
        with pytest.raises(ConfigError, match=said) as caught:
            SamplerConfig.from_yaml(f"extends: chat\nadd:\n- dry\n- {added}")
        assert caught.value.line == 4


def test_a_bad_item_of_a_long_list_is_pointed_at():
    with pytest.raises(ConfigError) as caught:
        SamplerConfig.from_yaml("add:\n- ban_phrases:\n  - one\n  - 1984\n  - three")
    assert caught.value.line == 4
