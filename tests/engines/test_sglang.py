"""The real `sglang serve` on SmolLM2, and our grammars under SGLang's own code for drafts and reasoning."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jsonschema
import openai
import pytest
import torch

import tests.engines.sglang_serve  # noqa: F401 - lets SGLang be imported
from nobody_sampler import ConfigError, Grammar, Limits
from tests.constraints.json_schema.shorthand import record
from tests.engines.servers import check_on_loopback, check_the_manual, model_folder, serving

check_on_loopback()
os.environ["SGLANG_USE_CPU_ENGINE"] = "1"

OPTIONS = {
    "grammar-backend": "nobody_sampler",
    "reasoning-parser": "qwen3",
    "tool-call-parser": "qwen25",
    "served-model-name": "smollm2",
    "device": "cpu",
    "dtype": "float32",
    "attention-backend": "torch_native",
    "sampling-backend": "pytorch",
    "max-total-tokens": 2048,
    "context-length": 512,
}


REFUSED_BY_DEFAULT = [
    record(tags={"type": "array", "items": {"enum": ["a", "b", "c"]}, "minItems": 3, "uniqueItems": True}),
    record(age={"type": "integer", "multipleOf": 7, "minimum": 30, "maximum": 60}),
    record(name={"type": "string", "pattern": "^[A-Z][a-z]+$", "minLength": 5, "maxLength": 8}),
    record(name={"enum": ["Ada", "Bo"], "not": {"const": "Ada"}}),
]
# Each with a text that is not valid, and that the default backend lets through.
WRONG_BY_DEFAULT = [
    (record(age={"oneOf": [{"enum": [36, 37]}, {"enum": [36, 38]}]}), '{"age": 36}'),
    (record(name={"type": "string", "enum": ["Ada", "Lovelace"], "minLength": 4}), '{"name": "Ada"}'),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sglang")
    options = [f"--{name}={value}" for name, value in OPTIONS.items()]
    command = ["-m", "tests.engines.sglang_serve", "serve", "--model-path", model_folder(), *options]
    # Otherwise torch's store listens on every interface.
    environment = {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/store"}
    with serving(command, environment, folder / "log") as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=600)


@pytest.fixture(scope="module")
def tokenizer():
    from sglang.srt.utils.hf_transformers_utils import get_tokenizer

    return get_tokenizer(model_folder())


def backend_with(tokenizer, **settings):
    from nobody_sampler.runtimes.sglang.backend import backend_for

    defaults = {"constrained_json_disable_any_whitespace": False, "enable_strict_thinking": False}
    return backend_for(SimpleNamespace(**defaults | {"reasoning_parser": None} | settings), tokenizer, {2})


def ask(client, finish_reason="stop", **fields):
    messages = [{"role": "user", "content": "Ada Lovelace is 36. Write her as JSON."}]
    body = {"chat_template_kwargs": {"enable_thinking": False}, **fields}
    reply = client.chat.completions.create(
        model="smollm2", messages=messages, temperature=0, max_tokens=60, extra_body=body
    )
    assert reply.choices[0].finish_reason == finish_reason
    return reply.choices[0].message


def in_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def allowed(grammar, size=49152):
    """The ids that the grammar's mask leaves, by the calls that SGLang makes."""
    mask, logits = grammar.allocate_vocab_mask(size, 2, "cpu"), torch.zeros(2, size)
    grammar.fill_vocab_mask(mask, 1)
    grammar.apply_vocab_mask(logits=logits, vocab_mask=grammar.move_vocab_mask(mask, "cpu"))
    assert logits[0].isfinite().all()
    return logits[1].isfinite().nonzero()[:, 0].tolist()


def accepts(grammar, tokens):
    try:
        for token in tokens:
            grammar.accept_token(token)
    except ValueError:
        return False
    return True


def test_the_default_backend_refuses_these_schemas_or_gets_them_wrong(tokenizer):
    from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject
    from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

    theirs, ours = XGrammarGrammarBackend(tokenizer, 49152, [2]), backend_with(tokenizer)
    for schema in REFUSED_BY_DEFAULT:
        assert isinstance(theirs.dispatch_json(json.dumps(schema)), InvalidGrammarObject), schema
    for schema, text in WRONG_BY_DEFAULT:
        assert not jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
        tokens = [*tokenizer.encode(text), 2]
        assert accepts(theirs.dispatch_json(json.dumps(schema)), tokens), schema
        assert not accepts(ours.dispatch_json(json.dumps(schema)), tokens)


def test_the_server_gives_valid_output_for_them(client):
    schemas = 2 * [*REFUSED_BY_DEFAULT, *(schema for schema, _ in WRONG_BY_DEFAULT)]
    with ThreadPoolExecutor(len(schemas) // 2) as pool:  # the second of each is a copy from SGLang's cache
        replies = list(pool.map(lambda schema: ask(client, **in_schema(schema)), schemas))
    for schema, reply in zip(schemas, replies, strict=True):
        jsonschema.validate(json.loads(reply.content), schema)


def test_the_other_kinds_of_constraint(client):
    assert re.fullmatch(r"Age: \d\d\.", ask(client, regex=r"Age: \d\d\.").content)
    assert re.fullmatch(r"\(\([ab]\)\)", ask(client, ebnf='root ::= "((" x "))"\nx ::= [ab]').content)
    structure = {"begin": "<age>", "schema": {"enum": [35, 36]}, "end": "</age>"}
    tag = {"type": "tag", "begin": "<age>", "end": "</age>"}
    tag["content"] = {"type": "json_schema", "json_schema": structure["schema"]}
    text = ask(client, response_format={"type": "structural_tag", "format": tag}).content
    assert re.fullmatch(r"<age>\s*3[56]\s*</age>", text)


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "save"}}])
def test_a_tool_call_follows_such_a_schema(client, choice):
    schema = REFUSED_BY_DEFAULT[1]
    tool = {"type": "function", "function": {"name": "save", "parameters": schema, "strict": True}}
    fields = {"tools": [tool], "tool_choice": choice, "parallel_tool_calls": False}
    (call,) = ask(client, "tool_calls", **fields).tool_calls
    assert call.function.name == "save"
    jsonschema.validate(json.loads(call.function.arguments), schema)


def test_the_manuals_example(url):
    """The manual's server has no reasoning parser, so this one's is switched off."""
    check_the_manual("SGLang", url, 'extra_body={"chat_template_kwargs": {"enable_thinking": False}},')


def test_a_bad_constraint_gets_400_with_our_message(client):
    with pytest.raises(openai.BadRequestError, match="backreference"):
        ask(client, regex=r"(a)\1")
    assert ask(client, regex="yes").content == "yes"


def test_the_server_leaves_reasoning_free(client):
    messages = [{"role": "user", "content": "Tell me a story."}]
    body = {"regex": r"\d+", "chat_template_kwargs": {"enable_thinking": True}}
    reply = client.chat.completions.create(
        model="smollm2", messages=messages, temperature=0, max_tokens=4, extra_body=body
    )
    message = reply.choices[0].message
    assert re.search("[a-z]", message.reasoning_content or message.content)


def test_the_constraint_starts_after_reasoning_and_rolls_back_into_it(tokenizer):
    backend = backend_with(tokenizer, reasoning_parser="qwen3", enable_strict_thinking=True)
    grammar = backend.get_cached_or_future_value(("regex", "[12]x"), True)[0].result()
    assert len(allowed(grammar)) > 49_000
    tokens = [*tokenizer.encode("Hmm"), *tokenizer.encode("</think>")]
    assert accepts(grammar, tokens)
    assert sorted(tokenizer.convert_ids_to_tokens(allowed(grammar))) == ["1", "2"]
    assert accepts(grammar, [*tokenizer.encode("1x"), 2]) and grammar.is_terminated()
    grammar.rollback(4)
    assert len(allowed(grammar)) > 49_000


def drafts_masks(grammar, drafts, children, siblings):
    from sglang.srt.speculative.spec_utils import traverse_tree

    masks = grammar.allocate_vocab_mask(49152, len(drafts), "cpu")
    traverse_tree(*map(torch.tensor, (children, siblings, drafts)), grammar, masks, 49152)
    logits = torch.zeros(len(drafts), 49152)
    grammar.apply_vocab_mask(logits, masks)
    return [row.isfinite().nonzero()[:, 0].tolist() for row in logits]


def test_a_tree_of_drafts_gets_its_masks_and_leaves_the_grammar_as_it_was(tokenizer):
    one, two, three, four = tokenizer.convert_tokens_to_ids(list("1234"))
    grammar = backend_with(tokenizer).dispatch_regex("13|24")
    masks = drafts_masks(grammar, [0, one, two, three, 2], [1, 3, -1, 4, -1], [-1, 2, -1, -1, -1])
    assert masks[:4] == [[one, two], [three], [four], [2]]
    assert allowed(grammar) == allowed(grammar.copy()) == [one, two]


def test_too_much_work_aborts_the_request_and_raises_nowhere_else(tokenizer):
    from nobody_sampler.runtimes.sglang.backend import RequestGrammar

    source = Grammar('start: "1" x\nx: x x | x x x | /[a-z ]/', limits=Limits(max_token_steps=3000))
    grammar, one = (
        RequestGrammar(source.compile(backend_with(tokenizer).vocabulary), None),
        tokenizer.encode("1")[0],
    )
    assert drafts_masks(grammar, [0, one, 2], [1, 2, -1], [-1, -1, -1])[:2] == [[one], [2]]
    with pytest.raises(ValueError, match="too much work"):
        grammar.accept_token(one)


def test_the_servers_settings_and_its_own_spellings(tokenizer):
    backend = backend_with(tokenizer, constrained_json_disable_any_whitespace=True)
    assert accepts(backend.dispatch_json("$$ANY$$"), [*tokenizer.encode('[1, {"a": 2}]'), 2])
    assert not accepts(backend.dispatch_json("$$ANY$$"), tokenizer.encode("[1,\n2]"))
    # A tool without parameters comes with no schema.
    legacy = {"structures": [{"begin": "<a>", "schema": None, "end": "</a>"}], "triggers": ["<a>"]}
    grammar = backend.dispatch_structural_tag(
        json.dumps({**legacy, "type": "structural_tag", "at_least_one": True})
    )
    assert 2 not in allowed(grammar) and accepts(grammar, [*tokenizer.encode("<a>{}</a>"), 2])
    with pytest.raises(ConfigError, match="whitespace_pattern"):
        backend_with(tokenizer, constrained_json_whitespace_pattern=" ?")
