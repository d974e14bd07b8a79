import json
import math
import random
from typing import Literal

import jsonschema
import pydantic
import pytest

from nobody_sampler import Choice, Grammar, JsonSchema, SamplerConfig, SamplerPresets, build_sampler
from nobody_sampler.errors import ConfigError
from nobody_sampler.files import bundled_files
from nobody_sampler.formats import export_settings, import_settings
from nobody_sampler.formats.exporting import exported
from tests.formats.test_import import NOBODYWHO, SCHEMA
from tests.vocabulary.gguf_files import write_random_model

B = build_sampler()
BIASED = B.logit_bias({1: -math.inf, 2: 0.5})
CUTS = BIASED.min_p(0.1, 2).xtc(0.3, 0.2, 2).typical_p(0.9, 2).top_n_sigma(2).top_p(0.9, 2).top_k(7)
RICH = CUTS.dry(penalty_last_n=99).penalties(1.1, penalty_freq=0.2).dynamic_temperature(1, 0.5, 2)
OF_THE_REPLY = {"penalty_last_n": -1, "include_prompt": False}
CLOSED = SCHEMA | {"required": ["é"], "additionalProperties": False}
RESPELT = {
    'root ::= "a"\n  | "b" # why\n  "c"': 'root ::= "a" | "b" "c"',
    'root ::= "a"{,2} // why\n': 'root ::= "a"{0,2} # why\n',
    '\ufeffa_b ::= "_" a-b a-b ::= "b"': 'root ::= a-b-\na-b- ::= "_" a-b\na-b ::= "b"',
    'root ::= "a" x |\nx ::= "b"': 'root ::= "a" x | ""\nx ::= "b"',
    'root ::=\n  "a" ( # why\n "b" |\n "c") |\n "d"': 'root ::=\n  "a" ( # why\n "b" |\n "c") |\n "d"',
}


class Custom:
    def process(self, ctx):
        ctx.mask_tokens([0])


@pytest.mark.parametrize(
    ("format", "config"),
    [
        ("nobodywho", CUTS.dry(include_prompt=False).dynamic_temperature(1, 0.5, 2).mirostat_v1(4, 0.2, 50)),
        ("nobodywho", B.penalties(1.1, penalty_freq=0.2, include_prompt=False).seed(None).dist()),
        ("nobodywho", B.constrain_with_json_schema(SCHEMA).greedy()),
        ("nobodywho", B.constrain_with_grammar('start: "é"').dist()),
        ("llama.cpp", RICH.max_tokens(9).stop(strings=["x"]).dist()),
        ("llama.cpp", B.dist()),
        ("llama.cpp", B.ignore_eos().temperature(0.5).infill().seed(None).adaptive_p(0.4, 0.5)),
        ("llama.cpp", BIASED.mirostat_v2(3, 0.2)),
        ("llama.cpp", B.temperature(2).mirostat_v1()),
        ("llama.cpp", B.penalties(1.2).constrain_with_json_schema(SCHEMA).greedy()),
        ("llama.cpp", B.constrain(Grammar('root ::= "/_" [/] # a_b', "gbnf")).dist()),
        ("openai", BIASED.penalties(penalty_freq=1, **OF_THE_REPLY).temperature(0.5).top_p(0.9).dist()),
        ("openai", B.constrain_with_json_schema(CLOSED).max_tokens(50).greedy()),
        ("openai", B.constrain_with_json_schema({"type": "object"}).dist()),
        ("openai", B.stop(strings=["a", "b"]).dist()),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_exported_is_strict_json_and_imports_as_the_same_config(format, config):
    imported = import_settings(json.loads(json.dumps(export_settings(config, format), allow_nan=False)))
    assert (imported.format, imported.config) == (format, config)


def test_each_targets_own_spelling():
    preset = SamplerPresets.constrain_with_regex("yes|no")
    assert json.dumps(export_settings(preset, "nobodywho"), separators=(",", ":")) == NOBODYWHO
    assert export_settings(BIASED.temperature(0.5).top_k(3).max_tokens(9), "llama.cpp") == {
        "samplers": ["temperature", "top_k"],
        "logit_bias": [[1, False], [2, 0.5]],
        "temperature": 0.5,
        "top_k": 3,
        "seed": 1234,
        "n_predict": 9,
    }
    greedy = BIASED.top_k(3).temperature(0.5).seed(None).greedy()
    assert export_settings(greedy, "openai") == {"logit_bias": {"1": -100, "2": 0.5}, "temperature": 0}


@pytest.mark.parametrize(("curve", "pick"), [(0.5, 2), (1, 0), (3, 0), (5, 1)])
def test_smoothing_before_a_greedy_pick_is_left_out_only_if_it_changes_nothing(curve, pick):
    config = B.smoothing(1, curve).greedy()
    assert config.compile().sample([0.0, -0.3, -20.0]) == pick

    settings = {"temperature": 0, "temperature_last": False, "smoothing_factor": 1, "smoothing_curve": curve}
    imported = import_settings(settings | {"sampler_priority": "quadratic_sampling temperature"}, "webui")
    assert imported.config.compile().sample([0.0, -0.3, -20.0]) == pick

    if pick == 0:
        assert export_settings(config, "openai")["temperature"] == 0
    else:
        with pytest.raises(ConfigError, match="cannot express the step smoothing"):
            export_settings(config, "openai")


@pytest.mark.parametrize(("ours", "plain"), RESPELT.items())
def test_gbnf_is_respelt_for_llama_cpp(ours, plain):
    assert export_settings(B.constrain_with_grammar(ours), "llama.cpp")["grammar"] == plain


def test_a_python_type_stays_closed():
    class Pet(pydantic.BaseModel):
        properties: int = 0

    class Owner(pydantic.BaseModel):
        pets: list[Pet | None]
        notes: dict[str, int] = {}

    with pytest.warns(UserWarning, match="without strict"):
        request = export_settings(B.constrain_with_json_schema(Owner), "openai")
    validator = jsonschema.Draft202012Validator(request["response_format"]["json_schema"]["schema"])
    assert validator.is_valid({"pets": [{"properties": 1}, None], "notes": {"any": 1}})
    assert not validator.is_valid({"pets": [], "more": 1})
    assert not validator.is_valid({"pets": [{"more": 1}]})


@pytest.mark.parametrize("format", ["llama.cpp", "nobodywho"])
def test_a_choice_becomes_a_grammar(format):
    choices = ['a"b', "\\n", "\n", "é|"]
    constraint = import_settings(export_settings(B.constrain(Choice(choices)), format)).config.constraint
    assert all(map(constraint.matches, choices))
    assert not any(map(constraint.matches, ["é", "n", ""]))


@pytest.mark.parametrize(
    ("format", "config", "named"),
    [
        ("nobodywho", B.lz_penalty(1), "lz_penalty"),
        ("nobodywho", B.adaptive_p(0.5), "adaptive_p"),
        ("nobodywho", B.top_n_sigma(1, anchor="mean"), "anchor"),
        ("nobodywho", B.dry(seq_breakers=[5]), "token ids"),
        ("nobodywho", B.seed(2**32), "seed"),
        ("nobodywho", B.max_tokens(5), "max_tokens"),
        ("nobodywho", B.constrain(JsonSchema(SCHEMA, after="</think>")), "after"),
        ("llama.cpp", B.top_a(0.1), "top_a"),
        ("llama.cpp", B.top_k(5).temperature(2).top_k(3), "top_k twice"),
        ("llama.cpp", B.top_k(5).logit_bias({1: 1}), "top_k before logit_bias"),
        ("llama.cpp", B.top_p(0.9, 2).min_p(0.1), "min_keep"),
        ("llama.cpp", B.penalties(1.1, repeat_mode="per_occurrence"), "repeat_mode"),
        ("llama.cpp", B.top_k(5).mirostat_v2(), "top_k before mirostat"),
        ("llama.cpp", B.mirostat_v1(m=50), "m=50"),
        ("llama.cpp", B.stop(token_ids=[3]), "stop_token_ids"),
        ("llama.cpp", B.constrain_with_regex("a"), "regex"),
        ("llama.cpp", B.constrain_with_grammar('start: "a"'), "grammar"),
        ("llama.cpp", B.constrain_with_grammar("root ::= /a+/"), "/regex/"),
        ("llama.cpp", B.constrain_with_grammar('root ::= root "a" | "b"'), "left recursion"),
        ("llama.cpp", B.constrain_with_grammar('root ::= x? y\nx ::= "x"\ny ::= root | "b"'), "left rec"),
        ("llama.cpp", B.constrain_with_grammar('root ::= x*\nx ::= y\ny ::= "a" | ""'), "can be empty"),
        ("llama.cpp", B.constrain_with_grammar('root ::= "a"{1,2001}'), "count above 2,000"),
        ("llama.cpp", B.constrain_with_grammar('root ::= "a" ""?'), "repeat of nothing"),
        ("llama.cpp", B.constrain_with_grammar('root ::= ([a-z]{1,30} " "){1,100}'), "nested counts"),
        ("llama.cpp", B.penalties(1.1, include_prompt=False), "include_prompt"),
        ("llama.cpp", B.dry(penalty_last_n=9, include_prompt=False), "include_prompt"),
        ("nobodywho", B.constrain(Grammar('root ::= "a"', "xgrammar")), "xgrammar"),
        ("llama.cpp", B.step(Custom()), "custom processor Custom"),
        ("nobodywho", B.step(Custom()), "custom processor Custom"),
        ("llama.cpp", B.constrain_with_json_schema({}), "any value"),
        ("openai", B.top_k(5), "top_k"),
        ("openai", B.top_p(0.9).temperature(0.5), "top_p before temperature"),
        ("openai", B.temperature(3), "temperature of 3"),
        ("openai", B.penalties(1.1, penalty_last_n=-1), "penalty_repeat"),
        ("openai", B.penalties(penalty_freq=1), "penalty_last_n"),
        ("openai", B.logit_bias({1: 200}), "bias"),
        ("openai", B.stop(strings=list("abcde")), "four"),
        ("openai", B.constrain(JsonSchema({"allOf": [SCHEMA]}, extra_keys=False)), "extra_keys"),
        ("ollama", B, "ollama"),
    ],
)
def test_what_the_target_cannot_express_is_an_error(format, config, named):
    with pytest.raises(ConfigError, match=named):
        export_settings(config, format)


@pytest.mark.parametrize("format", ["openai", "nobodywho"])
def test_a_target_that_never_counts_the_prompt_warns_of_a_step_that_does(format):
    expected = export_settings(B.penalties(penalty_freq=1, **OF_THE_REPLY), format)
    with pytest.warns(UserWarning, match=r"steps\[0\].*include_prompt"):
        assert export_settings(B.penalties(penalty_freq=1, penalty_last_n=-1), format) == expected


def holding(inner):
    return CLOSED | {"properties": {"é": inner}}


def nested(depth):
    return CLOSED if depth == 1 else holding(nested(depth - 1))


class Line(pydantic.BaseModel):
    kind: Literal["a", "b"]
    count: int | None = pydantic.Field(ge=0, description="How many.")


class Order(pydantic.BaseModel):
    lines: list[Line]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schema",
    [CLOSED, Order, nested(10), holding({"type": "array", "items": {"$ref": "#"}, "maxItems": 2})],
    ids=["closed", "model", "deep", "recursive"],
)
def test_a_schema_that_openai_takes_is_strict(schema):
    sent = export_settings(B.constrain_with_json_schema(schema), "openai")["response_format"]["json_schema"]
    assert sent["strict"] is True


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "array", "items": CLOSED}, "the root"),
        (CLOSED | {"anyOf": [CLOSED]}, "the root"),
        (CLOSED | {"required": []}, "differs in 'é'"),
        (SCHEMA | {"required": ["é"]}, "additionalProperties"),
        (holding({"anyOf": [{"type": "null"}, SCHEMA]}), "at #/properties/é/anyOf/1"),
        (holding({"type": ["object", "null"], "additionalProperties": {"type": "string"}}), "additionalProp"),
        (CLOSED | {"$defs": {"a": SCHEMA}}, r"at #/\$defs/a"),
        (holding({"type": "array"}), "items"),
        (holding({"type": "array", "items": True}), "must have a type"),
        (holding({"type": "array", "items": CLOSED, "uniqueItems": True}), "uniqueItems"),
        (holding({"type": "string", "not": {"const": "a"}}), "keyword not"),
        (holding({"type": "string", "format": "uri"}), "format uri"),
        (holding({"type": "string", "pattern": "^(?!a)"}), "look ahead"),
        (holding({"anyOf": [{"type": "null"}, {"$ref": "#", "title": "a"}]}), "stand alone"),
        (holding({"type": "integer", "enum": list(range(1001))}), "1,000 enum values"),
        (holding({"type": "string", "enum": [f"{n:060}" for n in range(251)]}), "15,000"),
        (nested(11), "10 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_schema_is_sent_whole_with_a_warning_and_without_strict(schema, reason):
    with pytest.warns(UserWarning, match=reason):
        request = export_settings(B.constrain_with_json_schema(schema), "openai")
    assert request["response_format"]["json_schema"] == {
        "name": "response",
        "schema": schema,
        "strict": False,
    }


@pytest.mark.runtimes
def test_counts_are_refused_exactly_where_llama_cpp_refuses_them(tmp_path):
    import llama_cpp

    llm = llama_cpp.Llama(str(write_random_model(tmp_path / "model.gguf")), verbose=False, vocab_only=True)
    vocab, rng, refused = llama_cpp.llama_model_get_vocab(llm.model), random.Random(0), 0

    def item(depth):
        if depth and rng.random() < 0.7:
            text = f'("-" {item(depth - 1)} {rng.choice(["", "|", "b"])} "+" {item(depth - 1)})'
        else:
            text = rng.choice(['"x"', "[a-z]", "a", "b"])
        count = rng.choice([1, 2, 3, 5, 44, 45, 100, 400, 500, 666, 667, 1000])
        operators = ["", "", "?", "+", f"{{{count}}}", f"{{1,{count}}}", f"{{{count},}}", "{2}{1,3}", "{0}?"]
        return text + rng.choices(operators, [9, 9, 3, 3, 3, 3, 3, 2, 0.2])[0]

    for _ in range(400):
        text = f'root ::= {item(2)} {item(1)}\na ::= "a"\nb ::= "b"'
        try:
            exported = export_settings(B.constrain_with_grammar(text), "llama.cpp")["grammar"]
        except ConfigError:
            exported, refused = None, refused + 1
        sampler = llama_cpp.llama_sampler_init_grammar(vocab, (exported or text).encode(), b"root")
        assert bool(sampler) == (exported is not None), text
        if sampler:
            llama_cpp.llama_sampler_free(sampler)
    assert 50 < refused < 350


@pytest.mark.parametrize("name", bundled_files("presets"))
@pytest.mark.parametrize("format", ["llama.cpp", "openai", "nobodywho"])
def test_a_bundled_preset_goes_to_each_target_that_can_hold_it(name, format):
    config = SamplerConfig.load(bundled_files("presets")[name])
    has_other_steps = bool({step.name for step in config.steps} - {"temperature", "top_p"})
    if (format == "openai" and has_other_steps) or (format == "nobodywho" and config.max_tokens):
        with pytest.raises(ConfigError, match=r"the step|max_tokens"):
            exported(config, format)
        return
    data, notes = exported(config, format)
    back = import_settings(data, format).config
    assert [step.name for step in back.steps] == [step.name for step in config.steps]
    assert (back.terminal, back.constraint, back.max_tokens) == (
        config.terminal,
        config.constraint,
        config.max_tokens,
    )
    for safeguard in ("stop_loops", "max_reasoning_tokens", "may_shorten"):
        assert bool(config.to_dict().get(safeguard)) == any(note.startswith(safeguard) for note in notes)


def test_a_window_over_the_whole_history_gets_a_size_for_llama_cpp():
    with pytest.warns(UserWarning, match="131,072"):
        assert export_settings(B.dry(), "llama.cpp")["dry_penalty_last_n"] == 131_072
