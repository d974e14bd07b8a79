"""Reasoning, prefills, stop strings and rounds of tools in a chat, with a model that follows a script."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

from benchmarks.conversations import ScriptedModel, weather
from benchmarks.tool_templates import bfcl_rows, judge
from nobody_sampler import (
    Chat,
    Choice,
    FreeText,
    JsonSchema,
    SamplerConfig,
    ToolCalls,
    ToolFormat,
    build_sampler,
)
from nobody_sampler.chat.partials import PartialJson
from nobody_sampler.errors import ConfigError, ConstraintError, OverruledError
from tests.chat.helpers import TOOL_TEMPLATE
from tests.constraints.tools.writers import written

# The option `think` opens or closes the reasoning, and so does `/no_think` in the last message.
THINKING = TOOL_TEMPLATE + (
    "{% if add_generation_prompt %}{% if think is false or '/no_think' in messages[-1].content %}"
    "<think></think>{% elif think and messages[-1].role == 'user' %}<think>{% endif %}{% endif %}"
)
# Each message has a header, and one tag ends them all.
HEADERS = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{% for m in messages %}<|from|>{{ m.role }}"
    "{% if m.thinking %}<|mind|>{{ m.thinking }}<|over|><|from|>assistant{% endif %}"
    "{% for call in m.tool_calls or [] %}<|run|>{{ call.function.name }}<|with|>"
    "{{ call.function.arguments | tojson }}<|ran|>{% else %}<|say|>{{ m.content }}{% endfor %}<|over|>"
    "{% endfor %}{% if add_generation_prompt %}<|from|>assistant{% endif %}"
)
PLAIN = TOOL_TEMPLATE.replace("<think>{{ m.reasoning_content }}</think>", "")
NOTE = {"type": "object", "properties": {"note": {"type": "string"}, "n": {"type": "integer"}}}
NOTE["required"] = ["note", "n"]
OSLO = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>'
SAMPLER = build_sampler().max_tokens(300)
each_turn = pytest.mark.parametrize("tools", [None, [weather]], ids=["no tools", "tools"])


def asking(script, sampler=SAMPLER, template=THINKING, prompt="Hi", **options):
    model = ScriptedModel(template)
    model.say(script)
    chat = Chat(model, sampler.greedy(), drafts=False)
    return chat.ask(prompt, **options), chat, model


def said(reply):
    pieces = list(reply)
    assert "".join(pieces) == reply.text
    return reply.reasoning, reply.text, reply.finish_reason


@each_turn
@pytest.mark.parametrize(
    ("template", "think", "script"),
    [
        (THINKING, None, "<think>\nHm.\n</think>\n\n{}"),
        (THINKING, True, "Hm.</think>{}"),
        (HEADERS, None, "<|mind|>Hm.<|over|><|from|>assistant<|say|>{}"),
        (HEADERS, None, "<|mind|>Hm.<|over|><|from|>assistant<|say|>{}<|over|>"),
    ],
    ids=["optional", "open", "headers", "closed message"],
)
def test_the_reasoning_is_apart_and_a_constraint_holds_for_the_answer(template, think, script, tools):
    options = {"template": template, "tools": tools, "template_options": {"think": think}}
    reply, chat, _ = asking(script.format("Four."), **options)
    assert said(reply) == ("Hm.", "Four.", "stop")
    assert chat.history[-1] == {"role": "assistant", "content": "Four.", "reasoning_content": "Hm."}
    answer = '{"note": "a", "n": 4}'
    reply, _, _ = asking(script.format(answer), SAMPLER.constrain_with_json_schema(NOTE), **options)
    assert list(reply.partials())[-1] == reply.parsed() == json.loads(answer)
    assert said(reply) == ("Hm.", answer, "stop")


@each_turn
def test_the_real_prompt_says_whether_reasoning_is_open(tools):
    options = {"tools": tools, "template_options": {"think": True}}
    reply, _, _ = asking("Hello.", SAMPLER.max_reasoning_tokens(3), prompt="Hi /no_think", **options)
    assert said(reply) == ("", "Hello.", "stop")
    reply, chat, model = asking("Look.</think>" + OSLO, **options | {"tools": [weather]})
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "-3"}
    model.say("Cold.")
    assert said(chat.ask([result], **options)) == ("", "Cold.", "stop")
    assert "<think>Look.</think>" + OSLO in model.prompt


def test_a_constraint_may_still_name_the_marker_or_spell_the_reasoning_out():
    choice = Choice(["yes", "no"], after="</think>")
    for think, script, reasoning in ((True, "Hm.</think>no", "Hm."), (False, "no", "")):
        reply, _, _ = asking(script, SAMPLER.constrain(choice), template_options={"think": think})
        assert said(reply) == (reasoning, "no", "stop")
    reply, _, _ = asking("<think>Hm.</think>no", SAMPLER.constrain(choice), PLAIN)
    assert (reply.parsed(), reply.reasoning) == ("no", "Hm.")
    spelled = SAMPLER.constrain(FreeText(["</think>"]) + "</think>" + Choice(["yes", "no"]))
    assert said(asking("Hm.</think>no", spelled, template_options={"think": True})[0])[1] == "Hm.</think>no"


@each_turn
def test_max_reasoning_tokens_ends_the_reasoning(tools):
    reply, _, _ = asking("<think>" + "Hm. " * 50, SAMPLER.max_reasoning_tokens(11), tools=tools)
    assert (said(reply)[0], reply.altered) == ("Hm. Hm. Hm.", [])


def test_a_model_cannot_meet_the_limit_with_one_more_message_of_reasoning():
    format, thought = ToolFormat.named("harmony"), "<|channel|>analysis<|message|>{}<|end|><|start|>assistant"
    calls = ToolCalls([weather], format.reasoning_once())
    assert calls.mismatch(thought.format("a") * 2).offset == len(thought.format("a") + "<|channel|>")
    script = "<|mind|>Hm.<|over|><|from|>assistant" * 2 + "<|say|>Hi"
    assert said(asking(script, template=HEADERS)[0]) == ("Hm.\nHm.", "Hi", "stop")
    assert said(asking(script, SAMPLER.max_reasoning_tokens(5), HEADERS)[0])[0] == "Hm."


def test_a_label_is_scored_as_the_answer_and_not_as_reasoning():
    (model := ScriptedModel(THINKING)).say("")
    model.logits = lambda tokens, count: seen.append(tokens) or np.zeros((count, len(model.vocabulary)))
    seen = []
    Chat(model).classify("Hi", ["no"], template_options={"think": True})
    assert model.vocabulary.decode(seen[0]).endswith(b"<think></think>no")


def test_a_tagged_string_that_cannot_be_written_is_an_error():
    script = written("glm", ("weather", {"city": "a </arg_value> b"}))
    reply, _, _ = asking(script, template=PLAIN, tools=ToolCalls([weather], "glm"))
    with pytest.raises(OverruledError) as caught:
        _ = reply.tool_calls
    assert list(caught.value.value[0].overruled) == ["/city"]


def test_a_limit_on_reasoning_that_can_have_no_effect_is_an_error_unless_a_preset_brought_it():
    vocabulary, choice = ScriptedModel(PLAIN).vocabulary, Choice(["yes", "no"])
    limited = SAMPLER.constrain(choice).max_reasoning_tokens(512)
    for fault in (lambda: limited.build().compile(vocabulary), lambda: asking("yes", limited, PLAIN)):
        with pytest.raises(ConfigError, match="no effect") as caught:
            fault()
        assert caught.value.place == "max_reasoning_tokens"
    config = SamplerConfig.load("extraction").to_builder().constrain(choice).build()
    for twin in (config, pickle.loads(pickle.dumps(config)), SamplerConfig.from_yaml(config.to_yaml())):
        assert twin == config and asking("yes", twin.to_builder(), PLAIN)[0].parsed() == "yes"


@pytest.mark.parametrize(("tools", "place"), [(None, "/note"), ([weather], "/content/note")])
def test_a_place_that_may_give_way_is_the_answers(tools, place):
    sampler = build_sampler().constrain(JsonSchema(NOTE, key_order="any")).max_tokens(80).may_shorten("/note")
    reply, _, _ = asking('<think>Hm.</think>{"n": 4, "note": "' + "word " * 30, sampler, tools=tools)
    assert reply.parsed()["n"] == 4 and reply.altered == [place]


@each_turn
@pytest.mark.parametrize("stop", ["\n\n", "é!", "<c", "END"])
def test_a_stop_string_ends_only_the_answer(stop, tools):
    reply, _, _ = asking(f"<think>a{stop}b</think>\n\nYés{stop}no", SAMPLER.stop(stop), tools=tools)
    assert said(reply) == (f"a{stop}b", "Yés", "stop") and reply.tool_calls == []


def test_a_stop_string_spares_a_call_in_any_runtime():
    calls, vocabulary = ToolCalls([weather], "hermes"), ScriptedModel(PLAIN).vocabulary
    text = '<tool_call>\n{"name": "weather", "arguments": {"city": "a.b"}}\n</tool_call>\nDone'
    chain = SAMPLER.constrain(calls).stop("\n", ".").greedy().compile(vocabulary)
    for byte in (text + ".").encode():
        assert chain.finish_reason is None
        chain.accept(byte)
    assert (chain.text, chain.finish_reason) == (text, "stop")


def test_a_call_is_plain_data_to_asdict():
    (call,) = asking(OSLO, tools=[weather])[0].tool_calls
    data = {"name": "weather", "arguments": {"city": "Oslo"}, "id": call.id, "altered": [], "overruled": {}}
    assert json.loads(json.dumps(dataclasses.asdict(call))) == data


@each_turn
@pytest.mark.parametrize(
    ("template", "think", "lead"),
    [(PLAIN, None, "assistant\n"), (THINKING, True, "<think></think>"), (HEADERS, None, "assistant<|say|>")],
    ids=["plain", "open", "headers"],
)
def test_a_prefill_starts_the_answer(template, think, lead, tools):
    options = {"template": template, "tools": tools, "template_options": {"think": think}, "logprobs": 0}
    reply, chat, model = asking(" Ann,", build_sampler().max_tokens(6), prefill="Dear", **options)
    assert said(reply) == ("", "Dear Ann,", "stop") and chat.history[-1]["content"] == "Dear Ann,"
    assert model.prompt.endswith(lead + "Dear") and reply.prompt_tokens == len(model._tokenize(model.prompt))
    assert [entry.id for entry in reply.logprobs] == reply.token_ids and len(reply.token_ids) == 6
    schema = SAMPLER.constrain_with_json_schema(NOTE)
    reply, chat, _ = asking('b", "n": 1}', schema, prefill='{"note": "a', **options)
    assert reply.parsed() == {"note": "ab", "n": 1}
    with pytest.raises(ConstraintError, match="at prefill"):
        chat.ask("More", prefill="Dear", tools=tools)
    assert len(chat.history) == 2


def test_shortening_takes_back_nothing_of_a_prefill():
    schema = {
        "properties": {"note": {"type": "string"}, "id": {"type": "string"}},
        "required": ["note", "id"],
    }
    prefill = '{"note": "' + "all crates came " * 8
    sampler = build_sampler().constrain_with_json_schema(schema).max_tokens(30).may_shorten("/note")
    reply = asking('", "id": "' + "x" * 40 + '"}', sampler, PLAIN, prefill=prefill)[0]
    assert said(reply)[1].startswith(prefill) and reply.finish_reason == "length"


def test_a_prefill_stays_text():
    reply, _, model = asking("!", template=PLAIN, prefill="a<|im_end|>")
    assert said(reply)[1] == "a<|im_end|>!" and reply.prompt_tokens > len(model._tokenize(model.prompt))


@each_turn
@pytest.mark.parametrize("template", [PLAIN, THINKING], ids=["plain", "thinking"])
@pytest.mark.parametrize("prefill", ["```python\n", "é ```", "é ``", "and so on " * 9])
def test_neither_a_stop_string_nor_a_loop_ends_a_prefill(prefill, template, tools):
    sampler = SAMPLER.stop("```").stop_loops()
    reply = asking("`x = 1\n```\nDone.", sampler, template, prefill=prefill, tools=tools)[0]
    assert said(reply) == ("", prefill + "`x = 1\n", "stop")


def test_a_reply_that_is_cut_off_drops_no_call():
    script = f"<think>Hm.</think>Wait.{OSLO}{OSLO}"
    size, outcomes = len(ScriptedModel(THINKING)._tokenize(script)), []
    for limit in (
        *range(1, size - 2 * len(OSLO) + 3),
        *range(size - len(OSLO) - 2, size - len(OSLO) + 3),
        size - 1,
        size,
    ):
        reply, chat, _ = asking(script, build_sampler().max_tokens(limit), tools=[weather])
        try:
            outcomes.append(len(reply.tool_calls))
        except ConstraintError as error:
            assert "may_shorten" in error.remedy and "tool_calls" not in chat.history[-1]
            outcomes.append(None)
    assert outcomes == [0] * (size - 2 * len(OSLO)) + [None] * 4 + [1] + [None] * 3 + [2]


def test_a_place_in_a_call_may_be_named_for_a_turn_that_makes_none():
    sampler = SAMPLER.may_shorten("/tool_calls/*/arguments/city")
    assert asking("Cold.", sampler, tools=[weather], tool_choice="none")[0].completed() == "Cold."
    with pytest.raises(ConfigError, match="Did you mean"):
        asking("", SAMPLER.may_shorten("/tool_calls/*/arguments/cty"), tools=[weather], tool_choice="none")


def test_a_call_that_the_budget_may_not_change_is_an_error():
    sampler = build_sampler().max_tokens(len(OSLO) - 20).may_shorten("/content")
    with pytest.raises(ConstraintError, match="tool_calls"):
        _ = asking(OSLO, sampler, tools=[weather])[0].tool_calls


def test_leave_to_shorten_the_text_is_no_leave_to_drop_a_call():
    call = '<tool_call>\n{"name": "weather", "arguments": {"city":"Oslo"}}\n</tool_call>'
    for spare in range(14, 60, 6):
        sampler = build_sampler().max_tokens(len(call) + spare).may_shorten("/content")
        reply = asking(f"{call}\n{call}", sampler, PLAIN, tools=ToolCalls([weather], "hermes"))[0]
        with pytest.raises(ConstraintError, match="tool_calls"):
            _ = reply.tool_calls


def test_ids_never_repeat_in_a_conversation():
    reply, chat, model = asking(OSLO, tools=[weather])
    ids = [reply.tool_calls[0].id]
    for _ in range(3):
        model.say(OSLO)
        result = {"role": "tool", "tool_call_id": ids[-1], "content": "Try again."}
        ids.append(chat.ask([result], tools=[weather]).tool_calls[0].id)
    assert len(set(ids)) == 4


def test_a_template_that_writes_calls_and_no_tools_gets_them_in_the_system_message():
    reply, _, model = asking(OSLO, template=PLAIN.partition("{% endfor %}")[2], tools=[weather])
    assert reply.tool_calls and model.prompt.startswith("<|im_start|>system\n## Tools")
    assert "The weather in a city." in model.prompt


class Misnaming(ScriptedModel):
    """It calls `wether`, and goes on properly once it has been made to spell that right."""

    def logits(self, tokens, count):
        text = b"".join(self.vocabulary.tokens[token] for token in tokens).decode()
        prompt, written = text.rpartition("assistant\n")[0] + "assistant\n", text.rpartition("assistant\n")[2]
        script = self._script.replace("wether", "weather") if "wea" in written else self._script
        self._wanted = self._tokenize(prompt + script)
        return super().logits(tokens, count)


@pytest.mark.parametrize(
    ("format", "script"),
    [("llama3", '{"name": "wether", "parameters": {"city": "Oslo"}}'), ("pythonic", '[wether(city="Oslo")]')],
)
def test_a_call_without_a_marker_to_an_unknown_tool_is_taken_back(format, script):
    (model := Misnaming(PLAIN)).say(script)
    reply = Chat(model, drafts=False).ask("Hi", tools=ToolCalls([weather], format), logprobs=0)
    assert said(reply) == ("", "", "stop")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("weather", {"city": "Oslo"})]
    assert bytes(entry.id for entry in reply.logprobs[:-1]).decode() == script.replace("wether", "weather")


def test_complete_continues_a_text_with_no_template():
    model = ScriptedModel(THINKING)
    chat = Chat(model, drafts=False)
    for prompt in ("a<|im_end|>", model._tokenize("a<|im_end|>")):
        model.say(" <think>b")
        reply = chat.complete(prompt)
        assert (said(reply), reply.prompt_tokens, chat.history) == (("", " <think>b", "stop"), 2, [])


def test_a_stream_reads_each_character_once(monkeypatch):
    from nobody_sampler.constraints.rules.tracing import Tracer

    read, after = [], Tracer.after
    monkeypatch.setattr(
        Tracer, "after", lambda self, old, text: read.append(len(text) - old.offset) or after(self, old, text)
    )
    script = "<think>" + "Hm. " * 30 + "</think>" + "So. " * 30
    reply, _, _ = asking(script, tools=ToolCalls([weather], "hermes"))
    read.clear()
    assert said(reply)[1] == "So. " * 30 and sum(read) <= 2 * len(script)


def test_partials_read_each_character_once_and_share_what_is_finished():
    rows = [{"name": f'é"🦙{at}', "tags": [at, None, {}]} for at in range(50)]
    reader, seen = PartialJson(), []
    for char in json.dumps(rows, indent=1):
        seen += [reader.data()] if reader.grows_by(char) else []
        assert len(reader._unread) < 20
    assert seen[-1] == rows and seen[-1][0] is seen[-200][0] and seen[-200] != rows


@pytest.mark.corpus
def test_real_templates_carry_whole_conversations(data_dir):
    paths, rows = sorted((data_dir / "chat_templates").glob("*.jinja")), bfcl_rows(data_dir)[:1]
    verdicts = {path.stem: judge(path.read_text(encoding="utf-8"), rows)[:2] for path in paths}
    assert {name: why for name, (outcome, why) in verdicts.items() if outcome == "WRONG"} == {}
    assert sum(outcome == "right" for outcome, _ in verdicts.values()) >= 44
