"""The faults that have been reported against other engines' tool calls. Each test names its report."""

import json
from itertools import permutations
from random import Random

import pytest

from nobody_sampler import JsonSchema, ToolCalls, UnsupportedError, structural_tag

from .models import at_random, encoded, vocabulary_for, wanting
from .writers import ONE_OF_EACH_STYLE, WRITERS, pairs, same, written

each_style = pytest.mark.parametrize("family", ONE_OF_EACH_STYLE)
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def tool(family, properties, required=(), **options):
    parameters = {"properties": properties, "required": list(required)}
    return ToolCalls([{"name": "f", "parameters": parameters}], family, **options)


def comes_back(calls, family, arguments, name="f"):
    return same(pairs(calls.parse(written(family, (name, arguments)))), [(name, arguments)])


def after(text, calls, vocabulary):
    matcher = calls.compile(vocabulary).matcher()
    for token in encoded(vocabulary, text):
        matcher.accept(token)
    return matcher


@each_style
def test_an_optional_argument_that_was_skipped_can_still_come(family):
    """ggml-org/llama.cpp#20171"""
    calls = tool(family, {"path": TEXT, "offset": NUMBER, "limit": NUMBER}, ["path"])
    for order in permutations([("path", "a"), ("offset", 1), ("limit", 2)]):
        assert comes_back(calls, family, dict(order))


@each_style
def test_many_required_arguments_come_in_any_order_once_each(family):
    """ggml-org/llama.cpp#24351 and #26472"""
    keys = [f"key_{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
    calls = tool(family, dict.fromkeys(keys, NUMBER), keys)
    Random(0).shuffle(keys)
    assert comes_back(calls, family, dict.fromkeys(keys, 1))
    assert not calls.matches(written(family, ("f", dict.fromkeys(keys[1:], 1))))
    assert not calls.matches(
        written(family, ("f", dict.fromkeys([*keys, "twice"], 1))).replace("twice", keys[0])
    )


@pytest.mark.parametrize(
    ("family", "closer"),
    [
        ("qwen_xml", "</parameter>"),
        ("glm", "</arg_value>"),
        ("minimax", "</parameter>"),
        ("deepseek_v4", "</｜DSML｜parameter>"),
        ("gemma", '<|"|>'),
    ],
)
def test_a_misspelt_closer_does_not_swallow_the_rest_of_the_call(family, closer):
    """ggml-org/llama.cpp#28612"""
    calls = tool(family, {"a": TEXT, "b": NUMBER})
    head, _, tail = written(family, ("f", {"a": "x", "b": 1})).partition(
        "x" + "\n" * (family == "qwen_xml") + closer
    )
    with pytest.raises(ValueError, match="breaks the constraint"):
        after(f"{head}x{closer[:-2]}>{tail}", calls, vocabulary_for(family, special=False))


@pytest.mark.parametrize("quote", "`\"'")
@pytest.mark.parametrize("special", [True, False])
def test_a_quoted_closer_does_not_end_the_reasoning(quote, special):
    """ggml-org/llama.cpp#28679"""
    calls, thought = tool("hermes", {}, choice="required"), f"I end with {quote}</think>{quote} as usual."
    text = f"<think>{thought}</think>" + written("hermes", ("f", {}))
    assert after(text, calls, vocabulary_for("hermes", special)).can_end
    assert calls.parse(text).reasoning == thought


@pytest.mark.parametrize("family", WRITERS)
def test_a_tool_without_arguments_cannot_loop_on_whitespace(family):
    """mlc-ai/xgrammar#802"""
    calls, vocabulary = tool(family, {}, choice="f"), vocabulary_for(family)
    matcher = calls.compile(vocabulary).matcher()
    for token in encoded(vocabulary, written(family, ("f", {}))):
        matcher.accept(token)
        for blank in b" \n\t":
            fork, count = matcher.fork(), 0
            while fork.fits(blank):
                fork.accept(blank)
                count += 1
                assert count < 20


@pytest.mark.parametrize("special", [True, False])
def test_a_marker_is_written_whole_and_read_however_it_comes(special):
    """mlc-ai/xgrammar#314"""
    calls, vocabulary = tool("mistral", {}, choice="f"), vocabulary_for("mistral", special)
    matcher, route = calls.compile(vocabulary).matcher(), []
    while not matcher.can_end:
        route.append(matcher.closing_token())
        matcher.accept(route[-1])
    assert [vocabulary.tokens[token] for token in route] == [b"[TOOL_CALLS]", b"f", b"[ARGS]", b"{", b"}"]
    matcher = calls.compile(vocabulary).matcher()
    for byte in b"[TOOL_CALLS]f[ARGS]{}":
        matcher.accept(byte)
    assert matcher.can_end


def test_free_text_in_a_tag_with_an_empty_end():
    """mlc-ai/xgrammar#535"""
    tag = structural_tag({"type": "tag", "begin": "<a>", "content": {"type": "any_text"}, "end": ""})
    assert tag.matches("<a>anything")
    assert not tag.matches("anything")


@each_style
def test_an_answer_schema_leaves_calls_possible(family):
    """vllm-project/vllm#39929"""
    answer = JsonSchema({"properties": {"n": NUMBER}, "required": ["n"], "type": "object"})
    calls = tool(family, {"a": TEXT}, answer=answer)
    assert comes_back(calls, family, {"a": "x"})
    assert (calls.parse('{"n": 1}').content, calls.parse('{"n": 1}').tool_calls) == ('{"n": 1}', [])
    assert not calls.matches('{"n": "x"}')
    assert not calls.matches("Hello")


@each_style
def test_each_tool_keeps_its_own_definitions(family):
    """vllm-project/vllm#20629"""
    shared = {"properties": {"a": {"$ref": "#/$defs/a"}}}
    kinds = {"f": NUMBER, "g": {"type": "boolean"}}
    tools = [{"name": name, "parameters": shared | {"$defs": {"a": kind}}} for name, kind in kinds.items()]
    calls = ToolCalls(tools, family)
    assert comes_back(calls, family, {"a": 1}, "f")
    assert comes_back(calls, family, {"a": True}, "g")
    assert not calls.matches(written(family, ("f", {"a": True})))
    assert not calls.matches(written(family, ("g", {"a": 1})))


@each_style
def test_arguments_under_ref_and_any_of_keep_their_types(family):
    """vllm-project/vllm#46924 and #36032"""
    properties = {
        "point": {"type": "object", "properties": {"x": NUMBER}},
        "other": {"$ref": "#/properties/point"},
        "ids": {"anyOf": [{"type": "array", "items": NUMBER}, {"type": "null"}]},
        "code": {"allOf": [TEXT]},
    }
    assert comes_back(tool(family, properties), family, {"other": {"x": 1}, "ids": [1, 2], "code": "007"})


@pytest.mark.parametrize("family", WRITERS)
def test_required_is_never_auto(family):
    """vllm-project/vllm#54120"""
    calls = tool(family, {}, choice="required")
    assert not calls.matches("")
    assert not calls.matches(calls.format.text.replace("{text}", "Hello"))
    text, _, _ = wanting("Hello", calls, vocabulary_for(family), 200, max_reasoning_tokens=2)
    assert pairs(calls.parse(text)) == [("f", {})]


@each_style
def test_a_nullable_boolean_is_no_string(family):
    """sgl-project/sglang#27640"""
    spellings = [{"type": ["boolean", "null"]}, {"type": "boolean", "nullable": True}]
    for schema in (*spellings, {"anyOf": [{"type": "boolean"}, {"type": "null"}]}):
        for value in (False, True, None):
            assert comes_back(tool(family, {"a": schema}), family, {"a": value})


@pytest.mark.parametrize("family", ["qwen_xml", "glm", "minimax"])
def test_only_a_string_can_be_an_empty_tag(family):
    """sgl-project/sglang#36835"""
    for kind in ("integer", "boolean", "array", "object", ["number", "null"]):
        assert not tool(family, {"a": {"type": kind}}).matches(written(family, ("f", {"a": ""})))
    assert comes_back(tool(family, {"a": TEXT}), family, {"a": ""})


@each_style
def test_a_text_that_looks_like_code_stays_text(family):
    """ml-explore/mlx-lm#1236"""
    date = tool(family, {"a": TEXT | {"format": "date"}})
    assert comes_back(date, family, {"a": "2026-05-01"})
    assert not date.matches(written(family, ("f", {"a": "2026-13-01"})))
    for text in ("2026-05-01", "1 + 1", "[1,", "{a: 1}", "NaN", "1e", "__import__('os')", "[" * 2000):
        assert comes_back(tool(family, {"a": {}}), family, {"a": text})


@each_style
def test_a_closer_within_a_value_is_kept_or_not_accepted(family):
    """raullenchai/Rapid-MLX#1515"""
    calls = tool(family, {"a": TEXT, "b": {"type": "array"}})
    closers = {
        "qwen_xml": "</parameter>",
        "glm": "</arg_value>",
        "deepseek_v3_2": "</｜DSML｜parameter>",
        "gemma": '<|"|>',
    }
    value = f"x {closers.get(family, '</tool_call>)]')} y"
    if family in closers:
        assert not calls.matches(written(family, ("f", {"a": value})))
    else:
        assert comes_back(calls, family, {"a": value})
    assert family == "gemma" or comes_back(calls, family, {"b": [value]})


@pytest.mark.parametrize("family", [name for name in WRITERS if tool(name, {}).format.reasoning])
def test_a_call_drafted_in_reasoning_is_not_a_call(family):
    """PrimeIntellect-ai/renderers#80"""
    calls, draft = tool(family, {"a": NUMBER}), written(family, ("f", {"a": "a draft"})).strip()
    reasoning = calls.format.reasoning.replace("{text}", f"\n{draft}\n")
    assert pairs(calls.parse(reasoning + written(family, ("f", {"a": 2})))) == [("f", {"a": 2})]
    turn = calls.parse(reasoning + calls.format.text.replace("{text}", "No."))
    assert (turn.reasoning, turn.content, turn.tool_calls) == (draft, "No.", [])


@pytest.mark.parametrize("family", WRITERS)
def test_a_name_stays_text_or_is_refused(family):
    """ai-dynamo/dynamo#9711"""
    plain, vocabulary = ["a.b-c", "f.*", "é/ü"], vocabulary_for(family)
    for name in (
        *plain,
        'a"b',
        "a>b",
        "a\nb",
        "a\\",
        "</tool_call>",
        "f[ARGS]",
        "{name}",
        "f(x=1), g",
        "a:1",
    ):
        try:
            calls = ToolCalls([{"name": name}], family, choice="required", parallel=False)
        except UnsupportedError as error:
            assert name not in plain and "markup" in error.cause
            continue
        assert comes_back(calls, family, {}, name)
        assert not calls.matches(written(family, ("fx", {})))
        text, _, _ = at_random(calls, vocabulary, 0, 200, max_reasoning_tokens=2)
        assert pairs(calls.parse(text)) == [(name, {})]


@each_style
def test_a_call_that_the_budget_closed_says_so(family):
    """jaseci-labs/jac#6766"""
    calls, vocabulary = tool(family, {"path": TEXT, "body": TEXT}, ["path", "body"]), vocabulary_for(family)
    whole = written(family, ("f", {"path": "a.txt", "body": json.dumps(list(range(99)))[1:]}))
    text, chain, _ = wanting(whole, calls, vocabulary, 300)
    (call,) = calls.parse(text, chain.altered).tool_calls
    assert (call.arguments["path"], call.altered) == ("a.txt", ["/body"])
    assert call.arguments["body"].startswith("0, 1, 2")
    text, chain, _ = wanting(whole, calls, vocabulary, 2000)
    assert (text, calls.parse(text, chain.altered).tool_calls[0].altered) == (whole, [])
