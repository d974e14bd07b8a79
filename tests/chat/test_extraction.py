"""`extract` and `extract_many`, against `ask` on a chat of its own."""

import gc
import tracemalloc
from itertools import count, islice
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from nobody_sampler import (
    Chat,
    ConfigError,
    ConstraintError,
    ContextFullError,
    JsonSchema,
    Regex,
    Reply,
    build_sampler,
)
from tests.chat.helpers import chat_with, record_inputs
from tests.chat.test_caches import tiny
from tests.runtimes.models import load_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model


class Pet(BaseModel):
    name: str = Field(max_length=8)
    kind: Literal["cat", "dog", "fish"]


TEXTS = [f"Pet {number} is " + "very " * (number * 7 % 11) + "old." for number in range(6)]
PET = JsonSchema(Pet, whitespace="compact")
GREEDY = build_sampler().max_tokens(60).greedy()
ASKING = {"instructions": "Find the pet.", "sampler": GREEDY}


def alone(chat, text, sampler=GREEDY):
    chat.reset_history()
    chat.set_sampler_config(sampler.to_builder().constrain(PET).build())
    reply = chat.ask(f"Find the pet.\n\n{text}", show_schema=True)
    return outcome(reply)


def outcome(reply):
    return reply.completed(), reply.token_ids, reply.finish_reason, reply.altered, reply.overruled


def test_extract_sees_the_system_prompt_and_no_turn_and_leaves_the_chat_alone():
    chat = chat_with(model := tiny_llama(), system_prompt="Be exact.")
    next(iter(pending := chat.ask("Remember Zanzibar.")))
    history, config, seen = chat.history, chat.sampler_config, record_inputs(model)
    chat._model.logits([0], 1)  # so that the whole prompt is run
    pet = chat.extract("Rex is a dog.", Pet)
    prompt = tokenizer().decode(seen[1])
    assert isinstance(pet, Pet) and pet == chat.extract("Rex is a dog.", Pet)
    assert "Be exact." in prompt and '"maxLength": 8' in prompt and "Zanzibar" not in prompt
    assert (chat.history, chat.sampler_config, pending.finish_reason) == (history, config, None)
    assert chat.extract("Rex", {"enum": ["a"]}, show_schema=False) == "a"
    with pytest.raises(ConstraintError, match="max_tokens"):
        chat.extract("Rex", Pet, sampler=build_sampler().max_tokens(10).greedy())


@pytest.mark.parametrize(
    "sampler",
    [
        GREEDY,
        build_sampler().penalties(1.2).top_k(40).seed(7).max_tokens(60).dist(),
        build_sampler().ban_phrases(["e", "a t", "in"]).max_tokens(60).greedy(),  # rows go back
    ],
    ids=["greedy", "drawn", "bans"],
)
def test_a_batch_gives_each_row_what_it_would_get_alone_in_fewer_passes(sampler):
    model = tiny_llama()
    seen, lone_chat = record_inputs(model), chat_with(model, drafts=False)
    wanted = [alone(lone_chat, text, sampler) for text in TEXTS]
    lone_passes, _ = len(seen), seen.clear()
    replies = chat_with(model).extract_many(TEXTS, PET, batch_size=4, **ASKING | {"sampler": sampler})
    assert list(map(outcome, replies)) == wanted and len({text for text, *_ in wanted}) > 1
    assert len(seen) < lone_passes / 2
    assert "".join(tokenizer().batch_decode(seen)).count("follows this schema") == 1


def test_a_recurrent_model_takes_the_rows_one_by_one():
    model = tiny("mamba", vocab_size=49152)
    replies = chat_with(model).extract_many(TEXTS[:2], PET, **ASKING)
    assert list(map(outcome, replies)) == [alone(chat_with(model), text) for text in TEXTS[:2]]


@pytest.mark.runtimes
def test_llama_cpp_takes_the_rows_one_by_one(tmp_path):
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", context=1024), n_ctx=1024)
    replies = list(Chat.from_llama(llm).extract_many(TEXTS[:3], PET, **ASKING))
    assert list(map(outcome, replies)) == [alone(Chat.from_llama(llm), text) for text in TEXTS[:3]]


class Trap:
    """A user's step that fails in the middle of one row."""

    name, priority = "trap", 2

    def process(self, context):
        if context.step == 3 and "Trap" in tokenizer().decode(list(context.previous_tokens)):
            raise ZeroDivisionError


@pytest.mark.parametrize("batch_size", [1, 3])
def test_one_bad_row_spoils_no_other(batch_size):
    bad = {"word " * 600: ContextFullError, None: ConfigError, " ": ConfigError, "\ud800": ConfigError}
    bad["Trap"] = ZeroDivisionError
    model, sampler = tiny_llama(), build_sampler().add(Trap()).max_tokens(60).greedy()
    options = ASKING | {"sampler": sampler, "batch_size": batch_size}
    first, *failed, last = chat_with(model).extract_many([TEXTS[0], *bad, TEXTS[1]], PET, **options)
    assert [outcome(first), outcome(last)] == [alone(chat_with(model), text) for text in TEXTS[:2]]
    for reply, error in zip(failed, bad.values(), strict=True):
        assert isinstance(reply, Reply) and outcome(reply) == ("", [], "error", [], {})
        with pytest.raises(error):
            reply.parsed()
    public = [name for name in {*dir(Reply), *vars(first)} if not name.startswith("_")]
    assert all(hasattr(failed[0], name) for name in public)


def test_texts_are_read_as_needed_and_a_fault_in_reading_loses_no_row():
    chat, read = chat_with(tiny_llama()), count()
    endless = (f"Pet {number}" for number in read)
    assert len(list(islice(chat.extract_many(endless, PET, batch_size=2), 3))) == 3 and next(read) < 20

    def failing():
        yield from TEXTS[:2]
        raise OSError

    replies = chat.extract_many(failing(), PET)
    assert [next(replies).finish_reason for _ in range(2)] == ["stop", "stop"]
    with pytest.raises(OSError):
        next(replies)


def test_memory_stays_level_and_a_finished_reply_holds_no_logits():
    chat, options = chat_with(tiny_llama()), {"sampler": GREEDY.replace(max_tokens=2), "show_schema": False}
    replies = chat.extract_many((f"Row {n}" for n in count()), PET, batch_size=4, **options)

    def held_after(rows):
        kept = list(islice(replies, rows))
        gc.collect()
        with_replies = tracemalloc.get_traced_memory()[0]
        del kept
        gc.collect()
        return with_replies, tracemalloc.get_traced_memory()[0]

    next(replies)
    gc.freeze()  # so that a collection does not walk torch's objects
    tracemalloc.start()
    try:
        (_, early), (with_replies, late) = held_after(8), held_after(40)
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    row_of_logits = 4 * 49152
    assert late - early < 10 * row_of_logits and with_replies - late < 40 * row_of_logits / 4


def test_a_bar_counts_the_rows_only_if_asked_or_on_a_terminal(capsys):
    chat = chat_with(tiny_llama())
    list(chat.extract_many(TEXTS[:2], PET))
    assert capsys.readouterr() == ("", "")
    list(chat.extract_many(TEXTS[:2], PET, progress=True))
    assert "2/2" in capsys.readouterr().err


def test_bad_arguments_are_refused_before_any_row_is_read():
    chat = chat_with(tiny_llama())
    for place, arguments, options in [
        ("texts", ("one text", Pet), {}),
        ("schema", (TEXTS, Regex("a")), {}),
        ("batch_size", (TEXTS, Pet), {"batch_size": 0}),
        ("instructions", (TEXTS, Pet), {"instructions": ["a"]}),
    ]:
        with pytest.raises(ConfigError) as caught:
            chat.extract_many(*arguments, **options)
        assert caught.value.place == place


def test_a_small_model_cannot_copy_an_open_schema_into_its_record():
    schema = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
        "required": ["name", "age"],
    }
    chat, sampler = (
        Chat.from_path("HuggingFaceTB/SmolLM2-135M-Instruct"),
        build_sampler().max_tokens(40).greedy(),
    )
    assert chat.extract("Mara Olsen is 34.", schema, sampler=sampler) == {"name": "Mara Olsen", "age": 34}
