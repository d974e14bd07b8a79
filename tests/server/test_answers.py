"""What the real `openai` client gets from our server."""

import math

import openai
import pytest
from pydantic import BaseModel, Field

from nobody_sampler import build_sampler
from nobody_sampler.runtimes.vllm import request_fields
from tests.server.scripted import NAME, Scripted, serving


class Note(BaseModel, extra="forbid"):
    text: str
    days: int = Field(le=90)


NOTE = '{"text": "Pay the café soon, and in full", "days": 30}'
HI = [{"role": "user", "content": "Hi"}]
TOOLS = [openai.pydantic_function_tool(Note)]
CALL = f'<call>{{"name": "Note", "arguments": {NOTE}}}</call>'


def created(client, messages=HI, **fields):
    return client.chat.completions.create(model=NAME, messages=messages, **fields)


def parsed(client, **fields):
    return client.chat.completions.parse(model=NAME, messages=HI, **fields)


def streamed(client, **fields):
    with client.chat.completions.stream(model=NAME, messages=HI, **fields) as stream:
        return stream.get_final_completion()


either_way = pytest.mark.parametrize("ask", [parsed, streamed])


def test_the_one_model_is_listed(client):
    assert [each.id for each in client.models.list()] == [NAME] == [client.models.retrieve(NAME).id]


def test_a_text_and_its_usage(client, model):
    reply = created(client)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Hello", "stop")
    assert (choice.altered, choice.overruled) == ([], {})
    assert model.prompt == "<|start|>user\nHi<|end|>\n<|start|>assistant\n"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (21, 6, 27)
    type(reply).model_validate(reply.to_dict())  # the client itself checks nothing


def test_a_stream_has_whole_characters_and_ends_with_the_usage(client, model):
    model.say("Zoë!🙂")
    chunks = list(created(client, stream=True, stream_options={"include_usage": True}))
    assert [each.choices[0].delta.content for each in chunks[:-2]] == [*"Zoë!🙂"]
    assert [each.choices[0].finish_reason for each in chunks[-3:-1]] == [None, "stop"]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 10)
    for each in chunks:
        type(each).model_validate(each.to_dict())


@either_way
def test_a_typed_answer_that_just_fits(ask, client, model):
    model.say(NOTE)
    choice = ask(client, response_format=Note, max_tokens=len(NOTE.encode())).choices[0]
    assert (choice.message.parsed, choice.message.content) == (Note.model_validate_json(NOTE), NOTE)


@either_way
def test_an_answer_that_does_not_fit_raises(ask, client, model):
    model.say(NOTE)
    with pytest.raises(openai.LengthFinishReasonError) as raised:
        ask(client, response_format=Note, max_tokens=40)
    assert raised.value.completion.choices[0].message.content.encode() == NOTE.encode()[:40]


def test_a_request_may_allow_shortening(client, model):
    model.say(NOTE)
    form = {"type": "json_schema", "json_schema": {"name": "note", "schema": Note.model_json_schema()}}
    fields = {"response_format": form, "max_tokens": 44, "extra_body": {"may_shorten": ["/text"]}}
    for reply in created(client, **fields), [*created(client, stream=True, **fields)][-1]:
        assert (reply.choices[0].finish_reason, reply.choices[0].altered) == ("stop", ["/text"])


def test_the_servers_preset_gives_no_leave():
    (model := Scripted()).say(NOTE)
    with serving(model, build_sampler().may_shorten().greedy()) as url:
        client = openai.OpenAI(base_url=url, api_key="none")
        with pytest.raises(openai.LengthFinishReasonError) as raised:
            parsed(client, response_format=Note, max_tokens=44)
    assert "/text" in raised.value.completion.choices[0].altered


@pytest.mark.parametrize("text, fields", [(NOTE, {"response_format": Note}), (CALL, {"tools": TOOLS})])
def test_an_overruled_number_is_an_error(text, fields, client, model):
    model.say(text.replace("30", "365"))
    with pytest.raises(openai.UnprocessableEntityError, match="365") as raised:
        parsed(client, **fields)
    assert [*raised.value.body["overruled"].values()] == ["365"]
    with pytest.raises(openai.APIError, match="365"):
        streamed(client, **fields)


def test_an_overruled_label_is_reported(client, model):
    model.say('{"in": "CHF"}')
    schema = {"properties": {"in": {"enum": ["EUR"]}}, "type": "object"}
    form = {"type": "json_schema", "json_schema": {"name": "money", "schema": schema}}
    choice = created(client, response_format=form).choices[0]
    assert (choice.finish_reason, choice.overruled) == ("stop", {"/in": '"CHF"'})


@either_way
def test_a_tool_round(ask, client, model):
    model.script = lambda prompt: "Noted." if "tool\nsaved" in prompt else f"<think>Hm.</think>{CALL}{CALL}"
    choice = ask(client, tools=TOOLS).choices[0]
    first, second = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "Hm.")
    assert first.function.parsed_arguments == Note.model_validate_json(NOTE) and first.id != second.id
    results = [{"role": "tool", "tool_call_id": each.id, "content": "saved"} for each in (first, second)]
    assert (
        created(client, [*HI, choice.message, *results], tools=TOOLS).choices[0].message.content == "Noted."
    )
    assert model.prompt.count("<call>") == 2 and "<think>Hm." in model.prompt


def test_the_choice_of_tools(client, model):
    model.say(CALL + CALL)
    assert len(created(client, tools=TOOLS, parallel_tool_calls=False).choices[0].message.tool_calls) == 1
    assert not created(client, tools=TOOLS, tool_choice="none").choices[0].message.tool_calls
    model.say("Well, now. " + CALL)
    assert created(client, tools=TOOLS, stop=", ").choices[0].message.content == "Well"
    model.say(NOTE)
    assert parsed(client, tools=TOOLS, response_format=Note).choices[0].message.parsed.days == 30


def test_a_call_that_is_cut_off_is_not_a_call(client, model):
    model.say(CALL)
    choice = created(client, tools=TOOLS, max_tokens=60).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)


@either_way
def test_reasoning_is_apart_from_a_constrained_answer(ask, client, model):
    model.say(f"<think>Let me see.</think>{NOTE}")
    message = ask(client, response_format=Note).choices[0].message
    assert (message.reasoning, message.reasoning_content, message.content) == (*["Let me see."] * 2, NOTE)


@either_way
def test_logprobs_are_the_models_own(ask, client, model):
    model.script = lambda _: None
    tokens = (
        created(client, logprobs=True, top_logprobs=2, max_tokens=4, temperature=0)
        .choices[0]
        .logprobs.content
    )
    assert [(each.token, each.bytes, len(each.top_logprobs)) for each in tokens] == [("a", [97], 2)] * 4
    assert tokens[0].logprob == pytest.approx(-math.log(26))
    model.say("é!")
    assert [each.bytes for each in ask(client, logprobs=True).choices[0].logprobs.content] == [
        [195],
        [169],
        [33],
    ]


def test_seeds_and_choices(client, model):
    model.script = lambda _: None

    def texts(**fields):
        return [each.message.content for each in created(client, max_tokens=12, **fields).choices]

    assert texts(n=3, seed=7) == texts(n=3, seed=7) and len(set(texts(n=3, seed=7))) == 3
    assert texts() != texts() and texts(extra_body={"preset": "chat"}) != texts(extra_body={"preset": "chat"})
    assert texts(extra_body={"preset": {"seed": 1234}}) == texts(seed=1234)
    usage = created(client, n=3, max_tokens=12).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (21, 36)


def test_a_request_for_vllm_works_here(client, model):
    model.say("12345")
    config = build_sampler().constrain_with_regex("[0-9]{3}").greedy()
    assert created(client, **request_fields(config)).choices[0].message.content == "123"


def test_a_stream_never_shows_a_phrase_that_is_taken_back(client, model):
    model.say("a rich tapestry.")
    chunks = created(client, stream=True, max_tokens=30, extra_body={"banned_strings": ["tapestry"]})
    text = "".join(each.choices[0].delta.content or "" for each in chunks)
    assert text.startswith("a rich") and "tap" not in text


def test_a_final_message_is_continued(client, model):
    model.say("Dear Ada")
    messages = [*HI, {"role": "assistant", "content": "Dear"}]
    reply = created(client, messages, extra_body={"continue_final_message": True})
    assert reply.choices[0].message.content == " Ada"


def test_the_schema_is_shown_on_request(client, model):
    model.say(NOTE)
    parsed(client, response_format=Note, extra_body={"show_schema": True})
    assert '"maximum": 90' in model.prompt


def test_a_field_without_effect_is_noted(client):
    assert "temprature" in created(client, extra_body={"temprature": 0.5}).notes[0]


def test_raw_prompts(client, model):
    model.script = lambda prompt: f" {prompt[0]}. More"
    reply = client.completions.create(model=NAME, prompt=["a:", "b:"], n=2, stop=".", logprobs=1)
    assert [(each.index, each.text) for each in reply.choices] == [*enumerate([" a", " a", " b", " b"])]
    assert (reply.choices[0].logprobs.tokens[:2], reply.choices[0].logprobs.text_offset[:2]) == (
        [*" a"],
        [0, 1],
    )
    assert reply.usage.prompt_tokens == 4
    chunks = [each.choices[0] for each in client.completions.create(model=NAME, prompt=[*b"c:"], stream=True)]
    assert ("".join(each.text for each in chunks), chunks[-1].finish_reason) == (" c. More", "stop")
    reply = client.completions.create(
        model=NAME, prompt="d:", extra_body={"structured_outputs": {"choice": ["x"]}}
    )
    assert reply.choices[0].text == "x"
