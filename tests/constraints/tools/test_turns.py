"""What may stand where in a turn, and how it is parsed."""

import copy
import pickle
from dataclasses import replace
from datetime import date

import pytest
from pydantic import BaseModel

from benchmarks.oracle import validator_for
from nobody_sampler import (
    Choice,
    ConstraintError,
    JsonSchema,
    SamplerConfig,
    ToolCalls,
    ToolFormat,
    UnsupportedError,
    build_sampler,
)
from nobody_sampler.constraints import Turn

from .models import at_random, vocabulary_for, wanting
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
        stream = calls.stream()
        for size in range(len(text) + 1):
            start = stream.so_far(text[:size])
            assert turn.reasoning.startswith(start.reasoning), (text, size)
            assert turn.content.startswith(start.content), (text, size)


def test_text_may_stand_around_the_calls():
    first, second = written("hermes", F), written("hermes", G)
    turn = ToolCalls(TOOLS, "hermes").parse(f"<think>\nHm.\n</think>\n\nFirst:\n{first}\nThen:{second}\n")
    assert (turn.reasoning, turn.content, pairs(turn)) == ("Hm.", "First:\nThen:", [F, G])


def test_an_answer_keeps_its_indentation_and_may_mention_any_marker():
    for family, answer in (
        ("hermes", "    x = 1\n    y = 2"),
        ("hermes", "Strip `<think>` and <think>, and look for `<tool_call>` or '<tool_call>'."),
        ("qwen_xml", "Each has a `<function=name>` inside."),
    ):
        turn = ToolCalls(TOOLS, family).parse("<think>\nHm.\n</think>\n\n" + answer)
        assert (turn.reasoning, turn.content, turn.tool_calls) == ("Hm.", answer, [])


@pytest.mark.parametrize(
    ("family", "answer"),
    [
        ("llama3", '{"colour": "red"}'),
        ("llama3", '{"name": "Alice", "age": 3}'),
        ("llama3", '{\n  "name": "f",\n  "kind": "a tool"\n}'),
        ("pythonic", "[1, 2, 3]"),
        ("pythonic", "[f is fine] and [g](http://localhost)"),
        ("pythonic", "[len(x) for x in xs]"),
    ],
)
def test_text_may_start_as_a_call_without_a_marker_does(family, answer):
    for choice in ("auto", "none"):
        calls = ToolCalls(TOOLS, family, choice=choice)
        text, chain, _ = wanting(answer, calls, vocabulary_for(family), 200)
        assert (calls.parse(text), chain.altered) == (Turn(content=answer), [])


@pytest.mark.parametrize(
    ("family", "text", "content"),
    [
        ("llama3", '{\n  "name":"f",\n  "parameters":{"n": 1}\n}', ""),
        ("llama3", '{"type": "function", "name": "f", "parameters": {"n": 1}}', ""),
        ("llama3", "I will look.\n" + written("llama3", F), "I will look."),
        ("pythonic", "I will look. " + written("pythonic", F), "I will look."),
        ("qwen_xml", "Wait.\n\n" + written("qwen_xml", F).removeprefix("<tool_call>\n"), "Wait."),
        ("minimax", "Wait." + written("minimax", F).partition("<minimax:tool_call>")[2], "Wait."),
    ],
)
def test_a_call_that_is_written_loosely_is_no_text(family, text, content):
    turn = ToolCalls(TOOLS, family).parse(text)
    assert (turn.content, pairs(turn)) == (content, [F])


@pytest.mark.parametrize("family", ["hermes", "qwen_xml", "kimi"])
def test_a_call_closes_the_reasoning_if_the_turn_ends_with_it(family):
    calls, call = ToolCalls(TOOLS, family), written(family, F)
    text, _, _ = wanting(f"<think>Now.\n{call}", calls, vocabulary_for(family), 400)
    assert (calls.parse(text).reasoning, pairs(calls.parse(text))) == ("Now.", [F])
    assert not calls.stream().is_whole(text)  # if it is cut off here, that may have been a draft
    assert not calls.matches(f"<think>Now.\n{call} Or not.")


def test_reasoning_that_is_a_message_may_come_again():
    format = ToolFormat.named("harmony")
    one, two, word = (
        pattern.replace("{text}", text)
        for pattern, text in (
            (format.reasoning, 'With ", "'),
            (format.reasoning, "Two."),
            (format.preamble, "Wait."),
        )
    )
    calls = ToolCalls(TOOLS, format)
    assert calls.parse(one + two + format.text.replace("{text}", "Hi")) == Turn('With ", "\nTwo.', "Hi")
    turn = calls.parse(one + word + two + written("harmony", F))
    assert (turn.content, pairs(turn)) == ("Wait.", [F])


@pytest.mark.parametrize("thought", ['Join with ", "', "Use ' ' or ', '", 'sep="a" + " "'])
def test_a_closing_quote_does_not_hide_the_end_of_the_reasoning(thought):
    assert ToolCalls(TOOLS, "hermes").parse(f"<think>{thought}</think>Done.") == Turn(thought, "Done.")


def test_a_marker_of_several_special_tokens_ends_the_free_part():
    marker, vocabulary = "<|channel|>final<|message|>", vocabulary_for("harmony")
    wanted = f"<|channel|>analysis<|message|>Easy.<|end|><|start|>assistant{marker}4"
    text, chain, _ = wanting(wanted, JsonSchema({"type": "integer"}, after=marker), vocabulary, 200)
    assert (text, chain.finish_reason) == (wanted, "stop") and chain.text.endswith(marker + "4")


def test_a_stream_adds_up_to_an_answer_that_starts_with_a_space():
    calls, text = ToolCalls(TOOLS, "hermes", answer=Choice([" yes", " no"])), "<think>Hm</think>\n yes"
    stream = calls.stream()
    contents = [stream.so_far(text[:size]).content for size in range(len(text) + 1)]
    assert all(map(" yes".startswith, contents)) and contents[-1] == calls.parse(text).content == " yes"


def test_parsed_gives_typed_arguments():
    def book(day: date) -> None: ...

    calls = ToolCalls([book], "hermes").replace(choice="required")
    (call,) = copy.deepcopy(calls.parse(written("hermes", ("book", {"day": "2025-03-03"}))).tool_calls)
    assert (call.parsed(), call.arguments) == ({"day": date(2025, 3, 3)}, {"day": "2025-03-03"})


@pytest.mark.parametrize("family", ["hermes", "kimi", "mistral_nemo"])
def test_no_call_gets_an_id_that_is_taken(family):
    calls, ids = ToolCalls(TOOLS, family), []
    for _ in range(4):
        ids += [call.id for call in calls.parse(written(family, F, F), taken=ids).tool_calls]
    assert len(set(ids)) == 8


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
