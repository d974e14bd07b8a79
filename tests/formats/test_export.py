import json
import math

import jsonschema
import pydantic
import pytest

from nobody_sampler import Choice, Grammar, JsonSchema, SamplerPresets, build_sampler
from nobody_sampler.errors import ConfigError
from nobody_sampler.formats import export_settings, import_settings
from tests.formats.test_import import NOBODYWHO, SCHEMA

B = build_sampler()
BIASED = B.logit_bias({1: -math.inf, 2: 0.5})
CUTS = BIASED.min_p(0.1, 2).xtc(0.3, 0.2, 2).typical_p(0.9, 2).top_n_sigma(2).top_p(0.9, 2).top_k(7)
RICH = CUTS.dry(penalty_last_n=99).penalties(1.1, penalty_freq=0.2).dynamic_temperature(1, 0.5, 2)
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
        ("nobodywho", RICH.dry().seed(None).mirostat_v1(4, 0.2, 50)),
        ("nobodywho", B.constrain_with_json_schema(SCHEMA).greedy()),
        ("nobodywho", B.constrain_with_grammar('start: "é"').dist()),
        ("llama.cpp", RICH.max_tokens(9).stop(strings=["x"]).dist()),
        ("llama.cpp", B.dist()),
        ("llama.cpp", B.ignore_eos().temperature(0.5).infill().seed(None).adaptive_p(0.4, 0.5)),
        ("llama.cpp", BIASED.mirostat_v2(3, 0.2)),
        ("llama.cpp", B.temperature(2).mirostat_v1()),
        ("llama.cpp", B.penalties(1.2).constrain_with_json_schema(SCHEMA).greedy()),
        ("llama.cpp", B.constrain(Grammar('root ::= "/_" [/] # a_b', "gbnf")).dist()),
        ("openai", BIASED.penalties(penalty_last_n=-1, penalty_freq=1).temperature(0.5).top_p(0.9).dist()),
        ("openai", B.constrain_with_json_schema(SCHEMA).max_tokens(50).greedy()),
        ("openai", B.constrain_with_json_schema({"type": "object"}).dist()),
        ("openai", B.stop(strings=["a", "b"]).dist()),
    ],
)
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


@pytest.mark.parametrize(("ours", "plain"), RESPELT.items())
def test_gbnf_is_respelt_for_llama_cpp(ours, plain):
    assert export_settings(B.constrain_with_grammar(ours), "llama.cpp")["grammar"] == plain


def test_a_python_type_stays_closed():
    class Pet(pydantic.BaseModel):
        properties: int = 0

    class Owner(pydantic.BaseModel):
        pets: list[Pet | None]
        notes: dict[str, int] = {}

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
        ("llama.cpp", B.dry(), "whole history"),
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
