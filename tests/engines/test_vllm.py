"""The real `vllm serve` on SmolLM2, asked through the `openai` client.

One server runs them all, at its most awkward: async scheduling, speculation, prompts in chunks, and so little
cache that requests are preempted.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jsonschema
import openai
import pytest
import torch
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from nobody_sampler import JsonSchema, Regex, SamplerConfig, Token, ToolCalls, build_sampler
from nobody_sampler.runtimes.transformers import generate_kwargs
from nobody_sampler.runtimes.vllm import request_fields
from tests.engines.servers import VLLM_ON_THE_CPU, check_the_manual, get, model_folder, serving

CONTEXT = 256
SPECULATION = {"method": "ngram_gpu", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
OPTIONS = {
    "served-model-name": "smollm2",
    "worker-cls": "tests.engines.vllm_worker.Worker",
    "dtype": "float32",
    "compilation-config": json.dumps({"custom_ops": ["none"]}),
    "kernel-config": json.dumps({"enable_jit_warmup": False}),
    "speculative-config": json.dumps(SPECULATION),
    "max-model-len": CONTEXT,
    "max-num-seqs": 16,
    "max-num-batched-tokens": 64,
    "block-size": 32,
    "kv-cache-memory-bytes": 2**26,
    "num-gpu-blocks-override": 16,
    "tool-call-parser": "hermes",
}
SYSTEM = {"role": "system", "content": "Be brief."}
STORY, ADA = "Tell me a story.", "Ada Lovelace is 36. Write her as JSON."
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
SUMMARY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}},
    "required": ["story", "tags"],
}


TOOLS = [
    {"type": "function", "function": {"name": "add_person", "parameters": PERSON}},
    {"type": "function", "function": {"name": "save", "parameters": SUMMARY}},
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    options = [f"--{name}={value}" for name, value in OPTIONS.items()]
    flags = ["--enforce-eager", "--enable-auto-tool-choice"]
    log = tmp_path_factory.mktemp("vllm") / "log"
    command = ["-m", "tests.engines.vllm_serve", "serve", model_folder(), *options, *flags]
    with serving(command, VLLM_ON_THE_CPU | {"VLLM_PLUGINS": "nobody_sampler"}, log) as url:
        yield url
    assert "A request was cut off" not in log.read_text().replace("A request was cut off: at bad_words", "")


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=1200)


def messages(prompt):
    return [SYSTEM, {"role": "user", "content": prompt}]


def ask(client, config, prompt=ADA, **fields):
    """`fields` go into the body as they are, and a string in place of a config is sent as it is."""
    given = {"extra_body": {"vllm_xargs": {"nobody_sampler": config}}}
    given = given if isinstance(config, str) else request_fields(config) if config else {"extra_body": {}}
    given["extra_body"] |= {"return_token_ids": True, **fields}
    return client.chat.completions.create(model="smollm2", messages=messages(prompt), **given)


@cache
def transformers_model():
    folder = model_folder()
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(
        folder
    )


def adapter(config, prompt=ADA, **options):
    """Each row's text tokens and answer, from the transformers adapter."""
    model, tokenizer = transformers_model()
    inputs = tokenizer.apply_chat_template(messages(prompt), add_generation_prompt=True, return_tensors="pt")
    arguments = generate_kwargs(config, model, tokenizer)
    output = model.generate(**inputs, **arguments | options)
    rows = output[:, inputs["input_ids"].shape[1] :].tolist()
    tokens = [[token for token in row if token != tokenizer.eos_token_id] for row in rows]
    return list(zip(tokens, arguments.answers(output), strict=True))


def check_same(choice, tokens, answer):
    assert choice.token_ids in (tokens, [*tokens, choice.token_ids[-1]])
    assert choice.message.content == answer.text
    is_changed = isinstance(choice.stop_reason, int)
    assert ("closed" if is_changed else choice.finish_reason) == answer.finish_reason


def preset(name, **fields):
    """With a constraint, it may shorten anything."""
    config = SamplerConfig.load(name).replace(**fields)
    return config if config.constraint is None else config.replace(may_shorten=True)


def mixed_requests():
    """Configs with their prompts, and a check of each text that shares no code with us."""
    person, summary = JsonSchema(PERSON), JsonSchema(SUMMARY)
    mirostat, xtc = build_sampler().mirostat_v2(3), build_sampler().dry().xtc(0.5).min_p(0.05).dist()

    def valid(schema):
        return lambda text: jsonschema.validate(json.loads(text), schema) is None

    def calls_a_tool(text):
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
        turn = re.fullmatch(r"(?s)\s*(?:<think>.*</think>\s*)?<tool_call>(.*)</tool_call>\s*", text)
        call = json.loads(turn[1])
        return jsonschema.validate(call["arguments"], schemas[call["name"]]) is None

    def free(text):
        return len(text) > 20

    for seed, name in enumerate(["chat", "creative", "deepseek_r1"]):
        yield preset(name, constraint=person, max_tokens=10 + 4 * seed, seed=seed), ADA, valid(PERSON)
        yield preset(name, constraint=summary, max_tokens=22 - 2 * seed, seed=seed), STORY, valid(SUMMARY)
    yield mirostat.replace(constraint=summary, max_tokens=30, may_shorten=True), STORY, valid(SUMMARY)
    yield mirostat.replace(constraint=summary, max_tokens=12), STORY, lambda text: text.startswith("{")
    yield mirostat.replace(max_tokens=30), STORY, free
    yield xtc.replace(max_tokens=20), STORY, free
    yield build_sampler().top_k(20).adaptive_p(0.4).replace(max_tokens=20), STORY, free
    for name, choice, budget in ("greedy", "required", 44), ("chat", "save", 40), ("dry", "add_person", 38):
        calls = ToolCalls(TOOLS, "hermes", choice=choice, parallel=False)
        yield preset(name, constraint=calls, max_tokens=budget), ADA, calls_a_tool
    banning = build_sampler().ban_phrases(["a time", "the"]).max_tokens(12).greedy()
    yield banning, STORY, lambda text: not re.search(r"\b(a time|the)\b", text, re.IGNORECASE)
    pattern = r"(ha ){6}[a-z]+!"
    yield preset("chat", constraint=Regex(pattern), max_tokens=12), STORY, re.compile(pattern).fullmatch
    yield preset("json", max_tokens=16), ADA, valid({"type": "object"})
    named = Token("<|im_start|>") + Regex("[a-z]{3}")
    yield (
        preset("greedy", constraint=named, max_tokens=8),
        ADA,
        re.compile(r"<\|im_start\|>[a-z]{3}").fullmatch,
    )


DOUBLED = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"^(.)\1$"}}}
BAD_REQUESTS = [
    ("chta", {}, "Did you mean 'chat'"),
    ('{"steps": [{"top_k": -1}]}', {}, r"steps\[0\]"),
    ('{"extends": "presets/chat.yaml"}', {}, "extends"),
    ('{"constraint": {"regex": "(a)\\\\1"}}', {}, "backreference"),
    ('{"steps": [{"logit_bias": {"999999": 1}}]}', {}, "outside the vocabulary"),
    (preset("greedy", constraint=JsonSchema(PERSON), max_tokens=4), {}, "Raise max_tokens"),
    ("json", {"stop": ["}"]}, "could break its constraint"),
    (json.dumps({"stop_strings": [*"abcde"]}), {}, "VLLM_MAX_STOP_STRINGS"),
    ("chat", {"stop_token_ids": [*range(100, 226)]}, "Too many stop_token_ids"),
    (
        None,
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": DOUBLED}}]},
        "backreference",
    ),
    (None, {"structured_outputs": {"regex": r"(a)\1"}}, "backreference"),
    ("json", {"min_tokens": 9}, "min_tokens"),
    ("json", {"ignore_eos": True}, "ignore_eos"),
    ("json", {"response_format": {"type": "json_object"}}, "each hold a constraint"),
]


def counter(url, name):
    return float(re.search(rf"^vllm:{name}_total\S* (\S+)", get(f"{url}/metrics"), re.MULTILINE)[1])


def test_a_mixed_load_gives_the_adapters_tokens_while_bad_requests_get_400(client, url):
    requests = list(mixed_requests())
    assert len(requests) > OPTIONS["max-num-seqs"]
    with ThreadPoolExecutor(len(requests) + len(BAD_REQUESTS)) as pool:
        replies = [pool.submit(ask, client, config, prompt) for config, prompt, _ in requests]
        refusals = [pool.submit(ask, client, config, **fields) for config, fields, _ in BAD_REQUESTS]
        expected = [adapter(config, prompt)[0] for config, prompt, _ in requests]
    for refusal, (_, _, message) in zip(refusals, BAD_REQUESTS, strict=True):
        assert isinstance(refusal.exception(), openai.BadRequestError), message
        assert re.search(message, refusal.exception().body["message"])
    for reply, (_, _, is_valid), (tokens, answer) in zip(replies, requests, expected, strict=True):
        check_same(reply.result().choices[0], tokens, answer)
        assert is_valid(answer.text)
    assert {answer.finish_reason for _, answer in expected} == {"stop", "closed", "length"}
    assert counter(url, "num_preemptions") > 0
    assert 0 < counter(url, "spec_decode_num_accepted_tokens") < counter(url, "spec_decode_num_draft_tokens")


def test_the_manuals_examples(url):
    check_the_manual("vLLM", url)


def test_each_choice_has_its_own_stream(client):
    config = preset("creative", max_tokens=8, seed=5)
    for fields, seed in ({}, 5), ({"seed": 77}, 77):
        choices = ask(client, config, STORY, n=2, **fields).choices
        expected = adapter(config.replace(seed=seed), STORY, num_return_sequences=2)
        for choice, (tokens, answer) in zip(choices, expected, strict=True):
            check_same(choice, tokens, answer)
        assert choices[0].token_ids != choices[1].token_ids


def test_a_stream_tells_of_a_change_in_its_last_chunk(client):
    config = preset("greedy", constraint=JsonSchema(SUMMARY))
    stream = client.chat.completions.create(
        model="smollm2", messages=messages(STORY), stream=True, max_tokens=12, **request_fields(config)
    )
    chunks = [chunk.choices[0] for chunk in stream]
    jsonschema.validate(json.loads("".join(chunk.delta.content or "" for chunk in chunks)), SUMMARY)
    assert isinstance(chunks[-1].stop_reason, int)


def test_a_stream_gets_its_refusal_as_an_event(client):
    with pytest.raises(openai.APIError, match="Did you mean 'chat'"):
        fields = {"stream": True, "extra_body": {"vllm_xargs": {"nobody_sampler": "chta"}}}
        list(client.chat.completions.create(model="smollm2", messages=messages(STORY), **fields))


class Person(BaseModel):
    name: str
    age: int


class Child(BaseModel):
    name: str
    age: int = Field(le=9)


def plain(call, **fields):
    return call(model="smollm2", messages=messages(ADA), temperature=0, **fields)


def test_a_plain_client_gets_its_object_or_an_error(client):
    completions = client.chat.completions
    whole = plain(completions.parse, response_format=Person)
    person = whole.choices[0].message.parsed
    assert person.name == "Ada Lovelace" and 10 <= person.age < 100

    def streamed(**fields):
        with plain(completions.stream, **fields) as stream:
            return stream.get_final_completion()

    count = whole.usage.completion_tokens
    with ThreadPoolExecutor(5) as pool:
        fits = pool.submit(streamed, response_format=Person, max_tokens=count)
        cut = pool.submit(plain, completions.parse, response_format=Person, max_tokens=count - 3)
        overruled = pool.submit(plain, completions.parse, response_format=Child)
        in_a_stream = pool.submit(streamed, response_format=Child)
    text = whole.choices[0].message.content
    assert fits.result().choices[0].message.content == text
    for each in cut, overruled, in_a_stream:
        assert isinstance(each.exception(), openai.LengthFinishReasonError)
    (short,), (young,) = (each.exception().completion.choices for each in (cut, overruled))
    assert text.startswith(short.message.content) and short.stop_reason is None
    assert (json.loads(young.message.content)["age"], young.stop_reason) == (person.age // 10, "overruled")


def test_every_endpoint_tells_of_an_overruled_number(client):
    schema, fields = Child.model_json_schema(), {"model": "smollm2", "temperature": 0}
    form = {"type": "json_schema", "name": "child", "schema": schema}
    anthropic = {"messages": messages(ADA)[1:], "system": SYSTEM["content"], "max_tokens": 40}
    anthropic["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    raw = {
        "prompt": "1234, 1234, 1234, ",
        "extra_body": {"structured_outputs": {"json": {"type": "integer", "maximum": 99}}},
    }
    with ThreadPoolExecutor(3) as pool:
        response = pool.submit(client.responses.create, input=messages(ADA), text={"format": form}, **fields)
        message = pool.submit(client.post, "/messages", body=fields | anthropic, cast_to=object)
        completion = pool.submit(client.completions.create, **fields, **raw)
    assert response.result().status == "incomplete" and Child.model_validate_json(
        response.result().output_text
    )
    assert message.result()["stop_reason"] == "max_tokens"
    assert (completion.result().choices[0].finish_reason, completion.result().choices[0].stop_reason) == (
        "length",
        "overruled",
    )


def test_what_vllm_alone_refuses_is_enforced(client):
    schema = {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 2, "uniqueItems": True}
    form = {"type": "json_schema", "json_schema": {"name": "letters", "schema": schema}}
    for choice in ask(client, None, response_format=form, n=2, max_tokens=30).choices:
        assert sorted(json.loads(choice.message.content)) == ["a", "b"]


def test_tools_from_a_plain_request_and_from_a_preset(client):
    calls = ToolCalls(TOOLS, "hermes", choice="add_person", parallel=False)
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 60}
    with ThreadPoolExecutor(2) as pool:
        asked = pool.submit(plain, client.chat.completions.create, tools=TOOLS[:1], **fields)
        own = pool.submit(ask, client, preset("greedy", constraint=calls, max_tokens=38), tools=strict)
    for reply in asked, own:
        (choice,) = reply.result().choices
        (call,) = choice.message.tool_calls
        assert (call.function.name, choice.finish_reason) == ("add_person", "tool_calls")
        jsonschema.validate(json.loads(call.function.arguments), PERSON)
    assert isinstance(own.result().choices[0].stop_reason, int)


def test_the_end_of_the_context_is_a_budget(client):
    config = preset("greedy", constraint=JsonSchema(SUMMARY))
    reply = ask(client, config, "word " * (CONTEXT - 34) + STORY)
    jsonschema.validate(json.loads(reply.choices[0].message.content), SUMMARY)
    assert isinstance(reply.choices[0].stop_reason, int)
    assert CONTEXT - 16 < reply.usage.prompt_tokens < reply.usage.total_tokens <= CONTEXT


def test_a_presets_stop_string_ends_the_text(client):
    config = preset("greedy", max_tokens=12, stop_strings=("e, ", " a "))
    choice, ((_, answer),) = ask(client, config, STORY).choices[0], adapter(config, STORY)
    assert (choice.message.content, choice.finish_reason) == (answer.text, "stop")
    assert choice.stop_reason in config.stop_strings


def test_an_error_in_the_worker_ends_one_request_and_a_plain_one_is_untouched(client):
    config = (
        build_sampler()
        .top_k(1)
        .bad_words([[token] for token in adapter(preset("greedy", max_tokens=1))[0][0]])
    )
    with ThreadPoolExecutor(2) as pool:
        failed = pool.submit(ask, client, config.greedy())
        untouched = pool.submit(ask, client, None, temperature=0, max_tokens=6)
    assert [(each.finish_reason, each.stop_reason) for each in failed.result().choices] == [
        ("length", "failed")
    ]
    check_same(untouched.result().choices[0], *adapter(preset("greedy", max_tokens=6))[0])
