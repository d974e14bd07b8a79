"""A Python twin of every example in NobodyWho's sampling guide, on the real model.

The schema and the grammars are exactly as the guide prints them, indentation included.
"""

import csv
import json
from itertools import islice

import jsonschema
import pytest

from nobody_sampler import Chat, SamplerConfig, SamplerPresets, build_sampler
from tests.runtimes.models import smollm2, tokenizer
from tests.vocabulary.gguf_files import write_random_model

SCHEMA = """
{
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 50},
        "age": {"type": "integer"}
    },
    "required": ["name", "age"],
    "additionalProperties": false
}
"""
LARK = r"""
    start: record (NEWLINE record)* NEWLINE?
    record: field ("," field)*
    field: /[^,"\n\r]+/
    NEWLINE: /\r?\n/
"""
GBNF = r"""
    file   ::= record (newline record)* newline?
    record ::= field ("," field)*
    field  ::= /[^,"\n\r]+/
    newline ::= "\r\n" | "\n"
"""
QUESTION = "Is the sky blue?"


@pytest.fixture(scope="module")
def shared_chat():
    return Chat.from_transformers(smollm2(), tokenizer())


@pytest.fixture
def chat_with(shared_chat):
    """Stands for `Chat.from_path(path, sampler=...)`, without loading the model each time."""

    def prepare(sampler):
        shared_chat.reset_history()
        shared_chat.set_sampler_config(sampler)
        return shared_chat

    return prepare


def opening(chat, pieces=4):
    return "".join(islice(chat.ask(QUESTION), pieces))


@pytest.mark.runtimes
def test_a_gguf_file_with_a_preset(tmp_path):
    path = write_random_model(tmp_path / "model.gguf")
    chat = Chat.from_path(model_path=str(path), sampler=SamplerPresets.constrain_with_regex("yes|no"))
    assert chat.ask(QUESTION).completed() in ("yes", "no")


def test_temperature_preset(chat_with):
    assert opening(chat_with(SamplerPresets.temperature(0.2))).startswith(("The sky", "Yes"))


def test_the_list_of_presets(chat_with):
    plain = [SamplerPresets.default(), SamplerPresets.dry(), SamplerPresets.greedy()]
    plain += [SamplerPresets.temperature(0.2), SamplerPresets.top_k(5), SamplerPresets.top_p(0.5)]
    assert len(set(plain)) == 6
    assert all(opening(chat_with(preset), 1) for preset in plain)


def test_regular_expression(chat_with):
    chat = chat_with(SamplerPresets.constrain_with_regex("yes|no"))
    assert chat.ask("Is the sky blue?").completed() in ("yes", "no")


def test_any_json(chat_with):
    chat = chat_with(SamplerPresets.json().replace(max_tokens=16, may_shorten=True))
    assert isinstance(json.loads(chat.ask(QUESTION).completed()), dict)


def test_json_schema(chat_with):
    chat = chat_with(SamplerPresets.constrain_with_json_schema(SCHEMA))
    response = chat.ask("Give me a person with name and age.").completed()
    jsonschema.validate(json.loads(response), json.loads(SCHEMA))


@pytest.mark.parametrize("grammar", [LARK, GBNF], ids=["lark", "gbnf"])
def test_custom_grammar(chat_with, grammar):
    sampler = SamplerPresets.constrain_with_grammar(grammar)
    assert sampler.constraint.matches("a,b\r\nc d,é\n")
    assert not any(map(sampler.constraint.matches, ("a,,b", '"a"', "a\n\nb", "")))
    text = (
        chat_with(sampler.replace(max_tokens=10, may_shorten=True))
        .ask("List three colours, with commas.")
        .completed()
    )
    rows = list(csv.reader(text.splitlines()))
    assert rows
    assert all(row and all(row) for row in rows)
    assert '"' not in text


def test_the_builder(chat_with):
    sampler = build_sampler().top_k(40).temperature(0.8).min_p(0.05).dist()
    assert [step.name for step in sampler.steps] == ["top_k", "temperature", "min_p"]
    assert opening(chat_with(sampler))


@pytest.mark.parametrize("terminal", ["build", "dist", "greedy", "mirostat_v1", "mirostat_v2"])
def test_every_step_with_each_terminal(chat_with, terminal):
    builder = build_sampler().top_k(40).top_p(0.95).min_p(0.05).typical_p(0.9).xtc(0.5, 0.1).temperature(0.8)
    sampler = getattr(builder.penalties(penalty_repeat=1.1).dry().seed(42), terminal)()
    assert isinstance(sampler, SamplerConfig)
    assert sampler.terminal.name == terminal.replace("build", "dist")
    assert opening(chat_with(sampler), 2)


def test_a_seed_makes_the_output_repeat(chat_with):
    def sampler(seed):
        return build_sampler().top_k(40).temperature(0.8).seed(seed).dist()

    assert opening(chat_with(sampler(42))) == opening(chat_with(sampler(42)))
    assert any(opening(chat_with(sampler(seed))) != opening(chat_with(sampler(42))) for seed in range(5))


def test_changing_the_sampler_of_a_chat(chat_with):
    chat = chat_with(SamplerPresets.constrain_with_regex("yes|no"))
    chat.ask(QUESTION).completed()
    new_sampler = build_sampler().temperature(1.2).top_p(0.9).dist()
    chat.set_sampler_config(new_sampler)
    assert chat.sampler_config == new_sampler
    assert next(iter(chat.ask("Write a poem about the sea."))) not in ("yes", "no")
    assert len(chat.history) == 4
