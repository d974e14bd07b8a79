"""A ban that would take away some of a constraint's own text is an error before the first token."""

import ast
import re

import pytest

from nobody_sampler import (
    AnyOf,
    Choice,
    Concat,
    ConstraintError,
    Grammar,
    JsonSchema,
    Regex,
    Repeat,
    ToolCalls,
    ToolFormat,
    build_sampler,
    structural_tag,
)
from nobody_sampler.constraints.tools.families import FAMILIES
from tests.sampling.test_banned_phrases import vocabulary_of, written

VOCABULARY = vocabulary_of()
PET = {
    "type": "object",
    "properties": {
        "mood": {"enum": ["calm", "very cross", 1984]},
        "toys": {"type": "array", "items": {"$ref": "#/$defs/toy"}},
        "gone": False,
    },
    "$defs": {"toy": {"type": "object", "properties": {"squeaks": {"type": "boolean"}}, "title": "ball"}},
}
TOOLS = [{"name": "feed", "description": "Gives food.", "parameters": PET}]
TAG = {"begin": "<function=feed>", "content": {"type": "json_schema", "json_schema": PET}, "end": "</done>"}


def compiled(constraint, *phrases, **others):
    return build_sampler().ban_phrases(phrases, **others).constrain(constraint).greedy().compile(VOCABULARY)


@pytest.mark.parametrize(
    "constraint",
    [
        JsonSchema(PET),
        Repeat(Concat("pet=", JsonSchema(PET)), 0, 2),
        structural_tag({"type": "triggered_tags", "triggers": ["<function="], "tags": [TAG]}),
        ToolCalls([{"name": "wait", "parameters": {}}], "hermes", answer=JsonSchema(PET)),
        *(ToolCalls(TOOLS, family) for family in ("hermes", "qwen_xml", "pythonic", "gemma")),
    ],
)
def test_optional_keys_and_listed_values_count_at_any_depth(constraint):
    for phrase in ("mood", "Cross", "1984", "squeaks", "false", ","):
        with pytest.raises(ConstraintError, match=f"The ban on '{phrase}' rules out"):
            compiled(constraint, phrase)
    for ban in ({"stems": "squeak"}, {"patterns": "very.*ss"}):
        with pytest.raises(ConstraintError, match=r"rules out the constraint's (key|listed value)"):
            compiled(constraint, **ban)
    compiled(constraint, "gone", "ball", "food", "toy", "calm down", "—")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_word_of_a_call_is_kept(family):
    call = ToolCalls(TOOLS, family, choice="feed")
    words = set(
        re.findall(
            r"\b[A-Za-z_]+\b",
            written(
                build_sampler().constrain(call).may_shorten().max_tokens(200).greedy(), b"\0", VOCABULARY
            ).text,
        )
    )
    assert "feed" in words
    for word in words:
        with pytest.raises(ConstraintError, match="rules out"):
            compiled(ToolCalls(TOOLS, family), word)
    compiled(ToolCalls(TOOLS, family, choice="none"), "feed", "mood")


@pytest.mark.parametrize(
    ("constraint", "phrase"),
    [
        (Choice(["a cat", "the dog"]), "cat"),
        (AnyOf("A", Regex("[0-9]")), "a"),
        (JsonSchema({"type": "object", "propertyNames": {"enum": ["cat", "dog"]}}), "cat"),
        (Grammar('start: "select" NAME ("where" NAME)?\nNAME: /[xy]/\n%ignore " "'), "where"),
        (Grammar('start: PET\nPET: "cow" | "hen"'), "hen"),
        (Grammar('root ::= "go" (" back")?'), "back"),
        (structural_tag({"type": "optional", "content": TAG}), "done"),
        (ToolCalls(TOOLS, "pythonic"), "False"),
        (
            ToolCalls(TOOLS, ToolFormat(call="<c>{name} {arguments}</c>", reasoning="<think>{text}</think>")),
            "think",
        ),
    ],
)
def test_other_kinds_of_fixed_text(constraint, phrase):
    with pytest.raises(ConstraintError, match=f"The ban on '{phrase}' rules out"):
        compiled(constraint, phrase, case_sensitive=phrase != "a")


def test_a_needed_phrase_is_found_however_far_ahead_it_lies():
    with pytest.raises(ConstraintError, match="without a banned phrase, such as 'cat'"):
        compiled(Regex("x{700} cat x{700}"), "cat")
    config = build_sampler().ban_phrases("cat").constrain(Regex("x{600} (cat|tiger)")).greedy()
    assert written(config, b"x cat", VOCABULARY).text == "x" * 600 + " tiger"


@pytest.mark.parametrize(
    "literal", [r"'I don\'t'", r"'I \x64on\x27t'", r'"I d\U0000006fn\u0027t"', r"'I\vdon\'t'", r"'I\adon\'t'"]
)
def test_no_escape_of_python_hides_a_phrase(literal):
    say = {"name": "say", "parameters": {"properties": {"text": {"type": "string"}}, "required": ["text"]}}
    calls = ToolCalls([say], "pythonic", choice="say")
    builder, wanted = build_sampler().constrain(calls).may_shorten().max_tokens(50), f"[say(text={literal})]"
    free, banned = (
        calls.parse(written(each.greedy(), wanted.encode(), vocabulary_of(wanted[:-3], wanted[-3:])).text)
        .tool_calls[0]
        .arguments["text"]
        for each in (builder, builder.ban_phrases("don't"))
    )
    assert free == ast.literal_eval(literal) and free.endswith("don't")
    assert not re.search(r"\bdon't\b", banned)
