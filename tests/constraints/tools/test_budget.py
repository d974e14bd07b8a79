"""What `max_tokens` may do to a turn, at every budget from the least to one that fits."""

import json
from dataclasses import replace

import pytest

from benchmarks.walks import bytes_and
from nobody_sampler import ConfigError, JsonSchema, ToolCalls, ToolFormat

from .models import encoded, vocabulary_for, wanting
from .writers import WRITERS, pairs, written

PROPERTIES = {"s": {"type": "string"}, "n": {"type": "integer"}, "on": {"type": "array"}}
TOOLS = [
    {"name": "f", "parameters": {"properties": PROPERTIES, "required": ["n"]}},
    {"name": "f2"},
    {"name": "g"},
]
FAMILIES = [
    "hermes",
    "qwen_xml",
    "llama3",
    "pythonic",
    "mistral",
    "deepseek_v4",
    "harmony",
    "glm_4_7",
    "gemma",
]


def runs(wanted, calls, family, special=True):
    """The turn that each budget leaves of a text, and the chain."""
    vocabulary = vocabulary_for(family, special)
    size = len(encoded(vocabulary, wanted))
    for budget in (*range(1, size + 2, 1 + size // 150), 2 * size):
        try:
            text, chain, tokens = wanting(wanted, calls, vocabulary, budget)
        except ConfigError as error:
            assert "too small" in error.cause and budget < size
            continue
        assert len(tokens) <= budget + 1
        yield calls.parse(text, chain.altered), chain


@pytest.mark.parametrize("family", WRITERS)
def test_under_auto_the_budget_starts_no_call(family):
    format = ToolFormat.named(family)
    thought = (format.reasoning or "").replace("{text}", "\nHm, well.")
    for answer in (None, JsonSchema({"const": {"name": "a long and fixed answer, " * 2}})):
        reply = (
            '{"name":"' + "a long and fixed answer, " * 2 + '"}' if answer else "Hello there, <b> and all."
        )
        calls = ToolCalls(TOOLS, format, answer=answer)
        for turn, _ in runs(thought + format.text.replace("{text}", reply), calls, family):
            assert turn.tool_calls == []
            assert not answer or json.loads(turn.content) == json.loads(reply)


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_not_listed_as_altered_is_the_models_own(family, special):
    wanted = [("f", {"s": "a b c", "n": 1234, "on": [1, 22]}), ("f2", {})][
        : 1 + (WRITERS[family][2] is not None)
    ]
    calls, whole = ToolCalls(TOOLS, family), 0
    for turn, chain in runs(written(family, *wanted), calls, family, special):
        assert len(turn.tool_calls) <= len(wanted)
        for call, (name, arguments) in zip(turn.tool_calls, wanted, strict=False):
            listed = {pointer.split("/")[1] for pointer in call.altered if pointer}
            changed = {key for key in PROPERTIES if call.arguments.get(key) != arguments.get(key)}
            assert "" in call.altered or (call.name == name and changed <= listed), (turn, chain.altered)
        if len(turn.tool_calls) < len(wanted):
            # After a changed text or call, the model may end of its own accord.
            count = len(turn.tool_calls)
            reasons = ("/content", f"/tool_calls/{count}", f"/tool_calls/{count - 1}")
            assert any(pointer.startswith(reasons) for pointer in chain.altered), (turn, chain.altered)
        whole += pairs(turn) == wanted
    assert whole


@pytest.mark.parametrize("family", ["hermes", "qwen_xml", "mistral", "gemma"])
def test_a_call_that_cannot_end_does_not_begin(family):
    tools = [{"name": "f", "parameters": {"properties": {"s": {"const": "x" * 60}}, "required": ["s"]}}]
    calls, wanted = ToolCalls(tools, family), "Sure." + written(family, ("f", {"s": "x" * 60}))
    text, chain, _ = wanting(wanted, calls, vocabulary_for(family), 60)
    assert text.startswith("Sure.")
    assert calls.parse(text).tool_calls == []
    assert "/tool_calls/0" in chain.altered


def test_a_call_that_is_dropped_inside_its_marker_is_listed():
    calls, vocabulary = ToolCalls(TOOLS, "hermes"), bytes_and()
    _, chain, _ = wanting(written("hermes", ("f", {"n": 1})), calls, vocabulary, 40)
    assert "/tool_calls/0" in chain.altered


@pytest.mark.parametrize("state", ["optional", "open"])
@pytest.mark.parametrize("family", ["hermes", "harmony", "gemma", "mistral"])
def test_max_reasoning_tokens_ends_the_reasoning(family, state):
    format = replace(ToolFormat.named(family), reasoning_state=state)
    calls, opener = ToolCalls(TOOLS, format, choice="g"), format.reasoning.partition("{text}")[0]
    wanted = opener * (state == "optional") + "think " * 50
    text, _, _ = wanting(wanted, calls, vocabulary_for(family), 900, max_reasoning_tokens=30)
    turn = calls.parse(text)
    assert turn.reasoning.startswith("think think") and len(turn.reasoning) <= 30
    assert pairs(turn) == [("g", {})]
