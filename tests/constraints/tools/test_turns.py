"""What may stand where in a turn, and how it is parsed."""

import pickle
from dataclasses import replace

import pytest
from pydantic import BaseModel

from benchmarks.oracle import validator_for
from nobody_sampler import (
    ConstraintError,
    JsonSchema,
    SamplerConfig,
    ToolCalls,
    ToolFormat,
    UnsupportedError,
    build_sampler,
)

from .models import at_random, vocabulary_for
from .writers import WRITERS, pairs, written

SCHEMA = {
    "type": "object",
    "properties": {"s": {"type": "string"}, "n": {"type": "integer"}},
    "required": ["n"],
}
TOOLS = [{"name": "f", "parameters": SCHEMA}, {"name": "g"}]
F, G = ("f", {"n": 1}), ("g", {})


@pytest.mark.parametrize("family", WRITERS)
def test_each_choice_allows_just_its_own_turns(family):
    turns = {"text": ToolFormat.named(family).text.replace("{text}", "Hello")}
    turns |= {"f": written(family, F), "g": written(family, G), "both": written(family, F, G)}
    both = {"both"} if WRITERS[family][2] is not None else set()
    for options, expected in (
        ({}, {"text", "f", "g"} | both),
        ({"parallel": False}, {"text", "f", "g"}),
        ({"choice": "required"}, {"f", "g"} | both),
        ({"choice": "required", "parallel": False}, {"f", "g"}),
        ({"choice": "g"}, {"g"}),
        ({"choice": {"type": "function", "function": {"name": "f"}}}, {"f"}),
        ({"choice": "none"}, {"text"}),
    ):
        calls = ToolCalls(TOOLS, family, **options)
        assert {name for name, text in turns.items() if calls.matches(text)} == expected, options


@pytest.mark.parametrize("family", WRITERS)
def test_whatever_is_generated_parses_and_streams(family):
    vocabulary, validator = vocabulary_for(family), validator_for(SCHEMA | {"additionalProperties": False})
    for seed, choice in enumerate(["auto", "auto", "required"]):
        calls = ToolCalls(TOOLS, family, choice=choice)
        text, chain, _ = at_random(calls, vocabulary, seed, 110, max_reasoning_tokens=9)
        turn = calls.parse(text, chain.altered)
        assert all(validator.is_valid(call.arguments) for call in turn.tool_calls if call.name == "f"), text
        assert turn.tool_calls or choice == "auto"
        for size in range(len(text) + 1):
            start = calls.parse_start(text[:size])
            assert turn.reasoning.startswith(start.reasoning), (text, size)
            assert turn.content.startswith(start.content), (text, size)


def test_text_may_stand_around_the_calls():
    first, second = written("hermes", F), written("hermes", G)
    turn = ToolCalls(TOOLS, "hermes").parse(f"<think>\nHm.\n</think>\n\nFirst:\n{first}\nThen:{second}\n")
    assert (turn.reasoning, turn.content, pairs(turn)) == ("Hm.", "First:\nThen:", [F, G])


def test_the_prompt_decides_whether_reasoning_may_or_must_come():
    texts = ["Hi", "<think>a</think>Hi", "a</think>Hi"]
    contents = {
        "optional": ["Hi", "Hi", texts[2]],
        "open": [None, "Hi", "Hi"],
        "closed": ["Hi", None, texts[2]],
    }
    for state, expected in contents.items():
        calls = ToolCalls(TOOLS, replace(ToolFormat.named("hermes"), reasoning_state=state))
        assert [calls.parse(text).content if calls.matches(text) else None for text in texts] == expected


def test_ids_are_the_models_own_and_never_repeat():
    nemo = ToolCalls(TOOLS, "mistral_nemo").parse(written("mistral_nemo", F, G)).tool_calls
    assert nemo[0].id == "call00000" != nemo[1].id
    kimi = ToolCalls(TOOLS, "kimi").parse(written("kimi", F, F)).tool_calls
    assert [call.id for call in kimi] == ["functions.f:0", "functions.f:1"]


def test_every_kind_of_tool_gives_the_same_calls():
    def f(n: int, s: str = "") -> None:
        """Does it.

        Args:
            n: how often.
        """

    model = type("f", (BaseModel,), {"__annotations__": {"n": int, "s": str}, "s": ""})
    dicts = [{"type": "function", "function": TOOLS[0]}, TOOLS[0], {"name": "f", "inputSchema": SCHEMA}]
    for tool in (f, model, *dicts):
        calls = ToolCalls([tool], "hermes")
        tried = [{"s": "a", "n": 1}, {"s": "a"}, {"n": "1"}, {"n": 1, "x": 1}]
        assert [calls.matches(written("hermes", ("f", each))) for each in tried] == [
            True,
            False,
            False,
            False,
        ]
    shown = ToolCalls([f], "hermes").tools[0]["function"]
    assert (shown["description"], shown["parameters"]["properties"]["n"]["description"]) == (
        "Does it.",
        "how often.",
    )


@pytest.mark.parametrize(
    ("schema", "takes_others"),
    [
        ({"allOf": [{"properties": {"a": {}}}]}, False),
        ({"$ref": "#/$defs/x", "$defs": {"x": {"properties": {"a": {}}}}}, False),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, False),
        ({"type": "dict", "properties": {"a": {"type": "int", "required": True}}}, False),
        ({"properties": {"a": {}}, "additionalProperties": True}, True),
    ],
)
def test_the_argument_list_is_closed_unless_it_says_otherwise(schema, takes_others):
    calls = ToolCalls([{"name": "f", "parameters": schema}], "hermes")
    assert calls.matches(written("hermes", ("f", {"a": 1})))
    assert calls.matches(written("hermes", ("f", {"a": 1, "z": 1}))) == takes_others


@pytest.mark.parametrize("format", ["glm", {"name": "qwen_xml", "reasoning_state": "open"}])
def test_it_survives_a_preset_and_a_pickle(format):
    calls = ToolCalls(TOOLS, format, parallel=False, answer=JsonSchema({"type": "integer"}))
    config = build_sampler().constrain(calls).greedy()
    assert SamplerConfig.from_yaml(config.to_yaml()) == config
    assert pickle.loads(pickle.dumps(calls)) == calls != ToolCalls(TOOLS, format)


@pytest.mark.parametrize(
    ("tools", "options", "error", "place"),
    [
        (TOOLS[0], {}, ConstraintError, "tools"),
        ([*TOOLS, {"name": "f"}], {}, ConstraintError, "tools[2]"),
        ([{"parameters": {}}], {}, ConstraintError, "tools[0]"),
        ([{"name": "f", "params": SCHEMA}], {}, ConstraintError, "tools[0]"),
        ([{"type": "web_search"}], {}, UnsupportedError, "tools[0]"),
        ([lambda x: x], {}, ConstraintError, "tools[0]"),
        ([{"name": "f", "parameters": {"type": "string"}}], {}, ConstraintError, "tools[0] (f), #/type"),
        ([], {"choice": "required"}, ConstraintError, "tools"),
        (TOOLS, {"choice": "h"}, ConstraintError, "choice"),
        (TOOLS, {"answer": SCHEMA}, ConstraintError, "answer"),
        (TOOLS, {"format": "hermez"}, ConstraintError, "format"),
        (TOOLS, {"format": {"call": "<c>{name}</c>"}}, ConstraintError, "format.call"),
        (TOOLS, {"format": {"name": "hermes", "style": "tagged"}}, ConstraintError, "format.argument"),
    ],
)
def test_bad_input_is_refused_with_its_place(tools, options, error, place):
    with pytest.raises(error) as caught:
        ToolCalls(tools, **{"format": "hermes"} | options)
    assert caught.value.place == place
    assert caught.value.remedy


def test_a_turn_that_was_cut_off_is_not_parsed():
    with pytest.raises(ConstraintError, match="does not match"):
        ToolCalls(TOOLS, "hermes").parse(written("hermes", F)[:-20])
