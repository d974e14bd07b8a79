"""Requests: whose tokens the penalties count, and the rule that a constraint is carried or is an error."""

import json

import numpy as np
import pytest

from nobody_sampler import (
    Choice,
    ConfigError,
    Grammar,
    JsonSchema,
    Regex,
    SamplerError,
    ToolCalls,
    structural_tag,
)
from nobody_sampler.formats import import_settings
from nobody_sampler.formats.programs import PROGRAMS
from nobody_sampler.formats.reader import recommended_config

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OTHER = {"type": "string"}
WRAPPED = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA, "strict": False}}
BESIDE = {"type": "json_schema", "name": "n", "schema": SCHEMA}
OBJECT = {"type": "json_object"}
GBNF, LARK = 'root ::= "a"', 'start: "a"'
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}
LEGACY_TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<f>", "schema": SCHEMA, "end": "</f>"}],
    "triggers": ["<f"],
}
ONE_OF_ANTHROPICS = {"type": "any", "disable_parallel_tool_use": True}
FORMATS = [name for name in PROGRAMS if name != "gguf"]


def test_only_vllms_repetition_penalty_counts_the_prompt():
    request = {"model": "m", "repetition_penalty": 2, "frequency_penalty": 0.5, "presence_penalty": 0.25}
    chain = import_settings(request).config.compile()
    chain.reset(prompt=[0, 0, 0, 1])
    for token in (1, 2, 2):
        chain.accept(token)
    np.testing.assert_allclose(chain.apply([4, 4, -4, 4]), [2, 2 - 0.5 - 0.25, -8 - 1 - 0.25, 4])


@pytest.mark.parametrize("format", ["llama.cpp", "ollama", "webui", "koboldcpp"])
def test_other_programs_count_the_prompt(format):
    assert import_settings({"presence_penalty": 1}, format).config.steps[0].include_prompt


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"response_format": WRAPPED}, JsonSchema(SCHEMA)),
        ({"response_format": BESIDE}, JsonSchema(SCHEMA)),
        ({"response_format": OBJECT | {"schema": SCHEMA}}, JsonSchema(SCHEMA)),
        ({"response_format": BESIDE | {"json_schema": {"name": "n"}}}, JsonSchema(SCHEMA)),
        ({"response_format": OBJECT, "json_schema": SCHEMA}, JsonSchema(SCHEMA)),
        ({"response_format": {"type": "text"}, "json_schema": SCHEMA}, JsonSchema(SCHEMA)),
        ({"response_format": WRAPPED, "guided_json": SCHEMA}, JsonSchema(SCHEMA)),
        ({"text": {"format": BESIDE, "verbosity": "low"}}, JsonSchema(SCHEMA)),
        ({"output_config": {"format": BESIDE}}, JsonSchema(SCHEMA)),
        ({"format": SCHEMA}, JsonSchema(SCHEMA)),
        ({"format": "json"}, JsonSchema({"type": "object"})),
        ({"grammar": json.dumps(SCHEMA)}, JsonSchema(SCHEMA)),
        ({"guided_json": json.dumps(SCHEMA), "guided_decoding_backend": "xgrammar"}, JsonSchema(SCHEMA)),
        ({"guided_json": SCHEMA, "guided_whitespace_pattern": ""}, JsonSchema(SCHEMA, whitespace="compact")),
        ({"guided_regex": "a+", "guided_json": None, "grammar": ""}, Regex("a+")),
        ({"guided_choice": ["a", "b"]}, Choice(["a", "b"])),
        ({"guided_grammar": LARK}, Grammar(LARK)),
        ({"guided_grammar": GBNF}, Grammar(GBNF)),
        ({"grammar": GBNF}, Grammar(GBNF, "gbnf")),
        ({"ebnf": GBNF}, Grammar(GBNF)),
        ({"regex": "a+"}, Regex("a+")),
        ({"extra_body": {"guided_choice": ["a"]}}, Choice(["a"])),
        ({"structured_outputs": {"json": SCHEMA, "regex": None, "json_object": False}}, JsonSchema(SCHEMA)),
        ({"structured_outputs": {"regex": "a+", "disable_any_whitespace": True}}, Regex("a+")),
        ({"structured_outputs": {"choice": ["a"]}}, Choice(["a"])),
        ({"structured_outputs": {"grammar": LARK}}, Grammar(LARK)),
        ({"structured_outputs": {"json_object": True}}, JsonSchema({"type": "object"})),
        ({"guided_decoding": {"json": SCHEMA, "backend": "outlines"}}, JsonSchema(SCHEMA)),
        (
            {"structured_outputs": {"disable_additional_properties": True}, "response_format": WRAPPED},
            JsonSchema(SCHEMA, extra_keys=False),
        ),
        ({"tools": [TOOL], "tool_choice": "required"}, ToolCalls([TOOL], "hermes", choice="required")),
        (
            {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "f"}}},
            ToolCalls([TOOL], "hermes", choice="f"),
        ),
        (
            {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": ONE_OF_ANTHROPICS},
            ToolCalls([TOOL], "hermes", choice="required", parallel=False),
        ),
        (
            {"functions": [TOOL["function"]], "function_call": {"name": "f"}},
            ToolCalls([TOOL], "hermes", choice="f", parallel=False),
        ),
        ({"response_format": TAG}, structural_tag(TAG)),
        ({"response_format": LEGACY_TAG}, structural_tag(LEGACY_TAG)),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, structural_tag(TAG)),
        ({"extra_body": {"structural_tag": json.dumps(LEGACY_TAG)}}, structural_tag(LEGACY_TAG)),
        ({"response_format": {"type": "text"}, "format": "", "structured_outputs": {}}, None),
        ({"tools": [TOOL | {"strict": True}], "tool_choice": "none"}, None),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_constraint_is_carried_in_every_format(fields, expected):
    for format in (None, *FORMATS):
        assert import_settings({"model": "m"} | fields, format).config.constraint == expected, format


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, "response_format"),
        ({"response_format": {"type": "json_object", "value": SCHEMA}}, "response_format"),
        ({"response_format": {"json_schema": {"schema": SCHEMA}}}, "response_format"),
        ({"response_format": {"properties": {}}}, "response_format"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n"}}}, "response_format"),
        ({"response_format": SCHEMA}, "response_format"),
        ({"response_format": "json"}, "response_format"),
        (
            {"response_format": WRAPPED, "json_schema": OTHER},
            "json_schema, response_format.json_schema.schema",
        ),
        ({"response_format": OBJECT, "guided_regex": "a"}, "guided_regex, response_format"),
        ({"structured_outputs": {"regex": "a", "choice": ["b"]}}, "structured_outputs.choice, struct"),
        ({"structured_outputs": {"json_schema": SCHEMA}}, "structured_outputs.json_schema"),
        ({"structured_outputs": {"json": SCHEMA, "whitespace_pattern": " ?"}}, "structured_outputs.white"),
        ({"guided_regex": "a", "extra_body": {"guided_regex": "b"}}, "extra_body.guided_regex"),
        ({"guided_regex": "(a"}, "guided_regex"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_jsn": SCHEMA}, "guided_jsn"),
        ({"responseFormat": OBJECT}, "responseFormat"),
        ({"grammar": {"type": "regex", "value": "a"}}, "grammar"),
        ({"format": "xml"}, "format"),
        ({"sampling_params": {"regex": "a"}}, "sampling_params.regex"),
        ({"text": {"json_schema": SCHEMA}}, "text.json_schema"),
        ({"allowed_token_ids": [1, 2]}, "allowed_token_ids"),
        ({"response_format": TAG | {"format": {"type": "any_txt"}}}, "response_format"),
        ({"structured_outputs": {"structural_tag": "{"}}, "structured_outputs.structural_tag"),
        ({"response_format": TAG, "guided_regex": "a"}, "guided_regex, response_format"),
        ({"tool_choice": "required"}, "tools"),
        ({"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "g"}}}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "tools": []}}, "tool_choice"),
        ({"functions": [{"parameters": SCHEMA}], "function_call": {"name": "f"}}, "functions[0]"),
        ({"tools": [TOOL], "functions": [TOOL["function"]]}, "functions, tools"),
        ({"tools": [{"type": "function", "function": {"name": "f", "strict": True}}]}, "tools"),
        ({"tools": [{"type": "custom", "format": {"type": "grammar", "definition": LARK}}]}, "tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_constraint_is_an_error_in_every_format(fields, place):
    for format in (None, *FORMATS):
        with pytest.raises(SamplerError) as caught:
            import_settings({"model": "m"} | fields, format)
        assert caught.value.place.startswith(place) and caught.value.remedy, format


def test_an_imported_structural_tag_is_enforced_and_survives_a_preset():
    config = import_settings({"model": "m", "response_format": LEGACY_TAG}).config
    constraint = type(config).from_yaml(config.to_yaml()).constraint
    assert constraint.matches('So: <f>{"n": 1}</f>') and not constraint.matches('So: <f>{"n": "1"}</f>')


def test_tools_that_may_go_uncalled_constrain_only_in_llama_cpp():
    assert "tools" in import_settings({"model": "m", "tools": [TOOL]}).notes[-1]
    with pytest.raises(ConfigError, match="tool calls"):
        import_settings({"tools": [TOOL]}, "llama.cpp")


def test_optional_calls_are_carried_in_a_format_that_is_named_and_the_schema_is_the_answer():
    request = {"tools": [TOOL], "parallel_tool_calls": False, "response_format": WRAPPED}
    imported = import_settings(request, tool_format="llama3")
    assert imported.config.constraint == ToolCalls(
        [TOOL], "llama3", parallel=False, answer=JsonSchema(SCHEMA)
    )
    assert not any("tools" in note for note in imported.notes)
    assert type(imported.config).from_yaml(imported.config.to_yaml()) == imported.config
    assert "hermes" in import_settings(request | {"tool_choice": "required"}).notes[-1]
    with pytest.raises(SamplerError, match="at tool_format"):
        import_settings(request, tool_format="lama3")


def test_sillytaverns_empty_schema_counts_only_if_it_says_so():
    preset = {"temp": 1, "json_schema": {}, "json_schema_allow_empty": True}
    assert import_settings(preset).config.constraint == JsonSchema({"type": "object"})


def test_a_models_own_settings_bring_no_constraint():
    settings = {"do_sample": True, "top_k": 5, "format": "pt", "regex": "a"}
    assert recommended_config(settings, "transformers").to_dict()["steps"] == [{"top_k": 5}]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "asked", [{"logprobs": True}, {"logprobs": 0}, {"top_logprobs": 3}, {"n_probs": 3}], ids=str
)
def test_logprobs_get_a_note(asked, format):
    assert any(note.startswith(*asked) and "Chat" in note for note in import_settings(asked, format).notes)
    off = {"logprobs": False, "top_logprobs": 0, "n_probs": 0}
    assert import_settings(off, format).notes == import_settings({}, format).notes


def test_vllms_other_fields():
    assert import_settings({"model": "m", "stop_token_ids": [7]}).config.stop_token_ids == (7,)
    assert import_settings({"prompt": "a", "guided_regex": "a"}).format == "openai"
    with pytest.raises(ConfigError, match="Beam search"):
        import_settings({"model": "m", "use_beam_search": True})


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_the_allowed_tools_can_be_called(mode, is_nested):
    def constraint_for(name):
        tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools"} | ({"allowed_tools": allowed} if is_nested else allowed)
        return import_settings(
            {"tools": tools, "tool_choice": choice}, tool_format="hermes"
        ).config.constraint

    calls = [f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>' for name in "ab"]
    assert list(map(constraint_for("a").matches, [*calls, "Hello."])) == [True, False, mode == "auto"]
    with pytest.raises(ConfigError, match="tool_choice"):
        constraint_for("c")


def test_each_negative_seed_is_a_seed_of_its_own():
    seeds = [import_settings({"seed": seed}, "openai").config.seed for seed in (-1, -5, 5, -(2**63))]
    assert seeds == [None, 2**64 - 5, 5, 2**63]


def test_stop_strings_are_carried_beside_tools():
    request = {"tools": [{"name": "f"}], "stop": ["User:"]}
    assert import_settings(request, tool_format="hermes").config.stop_strings == ("User:",)
