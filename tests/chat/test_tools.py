"""Tools in a chat and in the llama-cpp wrapper, with tiny models that follow a script or write at random."""

import json

import jsonschema
import pytest

from nobody_sampler import Chat, ToolCalls, ToolFormat, build_sampler
from nobody_sampler.errors import ConstraintError, SamplerError, UnsupportedError
from nobody_sampler.formats import import_settings
from nobody_sampler.runtimes.llama_cpp import create_chat_completion
from tests.chat.helpers import TOOL_TEMPLATE, Script, chat_with, record_inputs, user
from tests.runtimes.models import PERSON, load_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model

ADD = {"type": "function", "function": {"name": "add_person", "description": "", "parameters": PERSON}}
OSLO, LIMA = (f'<call>{{"name": "weather", "arguments": {{"city": "{c}"}}}}</call>' for c in ("Oslo", "Lima"))
TURN = f"<think>Not {LIMA} alone.</think>Let me <look>. {OSLO}{LIMA}"


def weather(city: str):
    """The weather in a city."""


def saying(text, builder=None):
    return (builder or build_sampler()).step(Script([*tokenizer().encode(text), 2])).greedy()


def chat_of(sampler, model=None, **options):
    return chat_with(model or tiny_llama(), sampler, template=TOOL_TEMPLATE, **options)


@pytest.mark.parametrize("drafts", [False, True])
def test_text_streams_without_the_calls_which_join_the_history(drafts):
    chat = chat_of(saying(TURN), drafts=drafts)
    reply = chat.ask("Hi", tools=[weather, ADD])
    pieces = list(reply)
    assert "".join(pieces) == reply.text == reply.parsed() == "Let me <look>." and len(pieces) > 2
    assert (reply.reasoning, reply.finish_reason) == (f"Not {LIMA} alone.", "stop")
    first, second = reply.tool_calls
    assert [(call.name, call.arguments, call.altered) for call in (first, second)] == [
        ("weather", {"city": city}, []) for city in ("Oslo", "Lima")
    ]
    first.arguments.clear()  # the caller's own copy
    message = chat.history[-1]
    assert (message["content"], message["reasoning_content"]) == (reply.text, reply.reasoning)
    assert [(call["id"], json.loads(call["function"]["arguments"])) for call in message["tool_calls"]] == [
        (first.id, {"city": "Oslo"}),
        (second.id, {"city": "Lima"}),
    ]


def test_the_next_prompt_has_the_tools_the_call_and_its_result_as_text():
    model = tiny_llama()
    chat = chat_of(saying(OSLO), model)
    (call,) = chat.ask("Hi", tools=[weather]).tool_calls
    assert chat.history[-1]["content"] is None
    seen, result = record_inputs(model), {"role": "tool", "tool_call_id": call.id, "content": "-3<|im_end|>"}
    restored = chat_of(saying("Cold."), model)
    restored.history = json.loads(json.dumps(chat.history))
    reply = restored.ask([result], tools=[weather])
    assert (reply.tool_calls, reply.text) == ([], "Cold.")
    prompt = tokenizer().decode(seen[0])
    assert (
        "The weather in a city." in prompt and f"{OSLO}<|im_end|>\n<|im_start|>tool\n-3<|im_end|>" in prompt
    )
    assert seen[0].count(2) == 3


@pytest.mark.parametrize(
    "choice", ["required", "add_person", {"type": "function", "function": ADD["function"]}]
)
def test_a_demanded_call_is_valid_and_says_that_the_budget_touched_it(choice):
    endless = saying(
        '<call>{"name": "add_person", "arguments": {"age": 3, "name": "' + "a " * 40,
        build_sampler().max_tokens(32).may_shorten(),
    )
    reply = chat_of(endless).ask("Hi", tools=[ADD], tool_choice=choice)
    (call,) = reply.tool_calls
    jsonschema.validate(call.arguments, PERSON)
    assert call.altered and (reply.text, reply.finish_reason) == ("", "closed")


def test_none_allows_no_call():
    chat = chat_of(saying(OSLO, build_sampler().max_tokens(30)))
    assert chat.ask("Hi", tools=[weather], tool_choice="none").tool_calls == []


def test_a_text_that_the_budget_ends_gains_no_call():
    chat = chat_of(
        saying("Hello there, how are you today, my friend?", build_sampler().max_tokens(5).may_shorten())
    )
    reply = chat.ask("Hi", tools=[weather])
    assert (reply.tool_calls, reply.altered) == ([], ["/content"])
    assert reply.text.startswith("Hello there") and len(reply.token_ids) <= 6


def test_the_samplers_schema_is_the_answer_when_no_tool_is_called():
    builder = build_sampler().constrain_with_json_schema(PERSON).max_tokens(80)
    answered = chat_of(saying('<think>Hm</think>{"name": "Al", "age": 3}', builder)).ask(
        "Hi", tools=[weather]
    )
    assert list(answered.partials())[-1] == answered.parsed() == {"name": "Al", "age": 3}
    called = chat_of(saying(OSLO, builder)).ask("Hi", tools=[weather], show_schema=True)
    assert list(called.partials()) == [] and called.tool_calls[0].name == "weather"
    with pytest.raises(ConstraintError, match="called a tool"):
        called.parsed()


def test_a_named_format_ends_on_its_own_token_and_the_tools_must_be_shown():
    format = ToolFormat(call="<reponame>{name}{arguments}", parallel=False, end_tokens=["<filename>"])
    chat = chat_with(tiny_llama(), saying('<reponame>weather{"city": "Oslo"}<filename>'))
    with pytest.raises(SamplerError, match="leaves out the tools"):
        chat.ask("Hi", tools=ToolCalls([weather], format))
    reply = chat.ask("You may call weather(city).", tools=ToolCalls([weather], format))
    assert (reply.tool_calls[0].arguments, reply.text) == ({"city": "Oslo"}, "")
    assert tokenizer().decode(reply.token_ids[-1]) == "<filename>"


def test_an_imported_request_brings_its_tools():
    config = import_settings({"tools": [ADD], "tool_choice": "required", "max_tokens": 70, "seed": 0}).config
    model = tiny_llama()
    seen = record_inputs(model)
    chat = chat_of(config.replace(may_shorten=True), model)
    chat.ask("Hi").completed()
    assert chat.history[-1]["tool_calls"][0]["function"]["name"] == "add_person"
    assert "add_person" in tokenizer().decode(seen[0])


def test_a_reply_that_is_stopped_in_a_call_leaves_only_its_text():
    chat = chat_of(saying(f"Wait. {OSLO}"))
    reply = chat.ask("Hi", tools=[weather])
    while len(reply.token_ids) < 12:
        reply.advance()
    reply.stop()
    assert chat.history == [user("Hi"), {"role": "assistant", "content": "Wait."}]
    with pytest.raises(ConstraintError, match="stopped"):
        _ = reply.tool_calls


def test_bad_tools_are_a_clear_error_and_change_nothing():
    chat = chat_of(saying("Hello"))
    faults = {
        "must be a list": lambda: chat.ask("Hi", tools=weather),
        "no choice among": lambda: chat.ask("Hi", tools=[weather], tool_choice="wether"),
        "there is no tool": lambda: chat.ask("Hi", tool_choice="required"),
        "given twice": lambda: chat.ask("Hi", tools=[weather], template_options={"tools": []}),
        "at max_tokens": lambda: chat_of(build_sampler().max_tokens(2).may_shorten()).ask(
            "Hi", tools=[ADD], tool_choice="required"
        ),
    }
    for message, fault in faults.items():
        with pytest.raises(SamplerError, match=message):
            fault()
    assert chat.history == [] and chat.ask("Hi", tools=[]).tool_calls == []
    with pytest.raises(UnsupportedError, match="name it"):
        chat_with(tiny_llama()).ask("Hi", tools=[weather])


@pytest.fixture
def llm(tmp_path):
    path = write_random_model(tmp_path / "m.gguf", context=1024, template=TOOL_TEMPLATE, extra={"<call>": 3})
    return load_gguf(path, n_ctx=1024)


def saying_in_bytes(text, llm):
    """With `<call>` as the control token that it is in this model."""
    tokens = [llm.n_vocab() - 1 if byte == 0 else 3 + byte for byte in text.replace("<call>", "\0").encode()]
    return build_sampler().step(Script([*tokens, 2])).greedy()


@pytest.mark.runtimes
def test_a_gguf_chat_makes_calls(llm):
    chat = Chat.from_llama(llm, saying_in_bytes(TURN, llm), drafts=True)
    reply = chat.ask("Hi", tools=[weather])
    assert "".join(reply) == "Let me <look>."
    assert [call.arguments["city"] for call in reply.tool_calls] == ["Oslo", "Lima"]
    chat.ask(
        [{"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "<call>"}], tools=[weather]
    ).completed()
    assert (
        llm.input_ids[: llm.n_tokens].tolist().count(llm.n_vocab() - 1) == 2 + 3
    )  # its calls, and the new text


@pytest.mark.runtimes
@pytest.mark.parametrize("stream", [False, True])
def test_the_wrapper_gives_calls_in_openais_shape(llm, stream):
    config = saying_in_bytes(TURN, llm)
    result = create_chat_completion(
        config, llm, [user("Hi")], tools=[weather], tool_choice="auto", stream=stream
    )
    choices = [chunk["choices"][0] for chunk in (result if stream else [result])]
    parts = [choice["delta" if stream else "message"] for choice in choices]
    assert "".join(part.get("content", "") for part in parts) == "Let me <look>."
    assert [(call.get("index"), call["function"]) for call in parts[-1]["tool_calls"]] == [
        (index if stream else None, {"name": "weather", "arguments": json.dumps({"city": city})})
        for index, city in enumerate(("Oslo", "Lima"))
    ]
    assert (choices[-1]["finish_reason"], choices[-1]["altered"]) == ("tool_calls", [])
    assert b"The weather in a city." in llm.detokenize(llm.input_ids[: llm.n_tokens].tolist())


@pytest.mark.runtimes
def test_the_wrapper_keeps_reasoning_apart_and_takes_its_own_messages_back(llm):
    def answer(text, messages, **options):
        config = saying_in_bytes(text, llm).replace(stop_strings=["."])
        return create_chat_completion(config, llm, messages, **options)["choices"][0]["message"]

    reasoned = {"role": "assistant", "content": "Four", "reasoning_content": "Hm."}
    assert answer("<think>Hm.</think>Four. Or five", [user("Hi")]) == reasoned
    first = answer(OSLO, [user("Hi")], tools=[weather])
    result = {"role": "tool", "tool_call_id": first["tool_calls"][0]["id"], "content": "-3"}
    second = answer(OSLO, [user("Hi"), first, result], tools=[weather])
    assert second["tool_calls"][0]["id"] != result["tool_call_id"]
    assert b'"arguments": {"city": "Oslo"}}</call><|im_end|>' in llm.detokenize(
        llm.input_ids[: llm.n_tokens].tolist()
    )


@pytest.mark.runtimes
def test_the_wrapper_enforces_tools_only_in_the_files_own_format(llm):
    config, asking = (
        build_sampler().max_tokens(90).may_shorten().dist(),
        {"messages": [user("Hi")], "tools": [ADD]},
    )
    (choice,) = create_chat_completion(config, llm, **asking, tool_choice="required")["choices"]
    jsonschema.validate(json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]), PERSON)
    assert choice["finish_reason"] == "closed" and choice["altered"]
    (choice,) = create_chat_completion(saying_in_bytes(OSLO, llm), llm, [user("Hi")], tools=[weather])[
        "choices"
    ]
    assert choice["finish_reason"] == "tool_calls"
    llm.chat_format = "chatml"
    with pytest.raises(UnsupportedError, match="name it"):
        create_chat_completion(config, llm, **asking, tool_choice="auto")
