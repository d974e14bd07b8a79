"""No way of calling a runtime gives a text that breaks the constraint and looks finished."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from nobody_sampler import Choice, ConfigError, ConstraintError, OverruledError, build_sampler
from nobody_sampler.runtimes import calls
from nobody_sampler.runtimes import mlx as mlx_adapter
from nobody_sampler.runtimes.transformers import beam_search_kwargs, generate_kwargs
from tests.runtimes.models import tiny_llama, tiny_llama_folder, tokenizer

DIGITS = build_sampler().constrain_with_regex("[0-9]{9}!")


def encode(prompt):
    return tokenizer()([prompt], return_tensors="pt")


@pytest.mark.parametrize("make", [generate_kwargs, beam_search_kwargs])
def test_threads_can_share_the_arguments(make):
    model, prompts, barrier = tiny_llama(), ["Mara is 34.", "Bo is seven years old."], threading.Barrier(2)
    kwargs = make(DIGITS.greedy(), model, tokenizer())
    alone = [kwargs.answers(model.generate(**encode(prompt), **kwargs)) for prompt in prompts]

    def take_turns(*_):
        barrier.wait(60)

    model.register_forward_hook(take_turns)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda prompt: model.generate(**encode(prompt), **kwargs), prompts))
    assert list(map(kwargs.answers, outputs)) == alone
    assert all(re.fullmatch("[0-9]{9}!", answer.text) for (answer,) in alone)


@pytest.mark.parametrize("make", [generate_kwargs, beam_search_kwargs])
def test_a_paged_cache_is_refused(make):
    model = tiny_llama()
    with pytest.raises(ConfigError, match="paged cache"):
        model.generate(
            **encode("Hi"), **make(DIGITS.greedy(), model, tokenizer()), cache_implementation="paged"
        )


@pytest.mark.parametrize("length_penalty", [1.0, 0.0])
def test_surplus_beam_rows_are_valid(length_penalty):
    model = tiny_llama()
    kwargs = beam_search_kwargs(
        build_sampler().constrain(Choice(["7"])).greedy(), model, tokenizer(), num_beams=4
    )
    output = model.generate(**encode("Hi"), **kwargs, num_return_sequences=4, length_penalty=length_penalty)
    assert tokenizer().batch_decode(output, skip_special_tokens=True) == ["Hi7"] * 4


@pytest.mark.parametrize("make", [generate_kwargs, beam_search_kwargs])
@pytest.mark.parametrize("limit", [{"max_new_tokens": 5}, {"max_length": 6}])
def test_a_lower_limit_of_the_call_cuts_the_same_text_off(make, limit):
    model = tiny_llama()
    kwargs = make(DIGITS.max_tokens(40).greedy(), model, tokenizer())
    (whole,) = kwargs.answers(model.generate(**encode("Hi"), **kwargs))
    output = model.generate(**encode("Hi"), **kwargs | limit)
    (cut,) = kwargs.answers(output)
    assert (output.shape[1], len(cut.text), cut.finish_reason, cut.altered) == (6, 5, "length", [])
    assert make is beam_search_kwargs or whole.text.startswith(cut.text)
    with pytest.raises(ConstraintError, match="may_shorten"):
        cut.parsed()


def test_a_pipeline_changes_nothing_to_fit():
    model = tiny_llama()
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer())

    def text(limit):
        kwargs = generate_kwargs(DIGITS.max_tokens(limit).greedy(), model, tokenizer())
        return pipeline("Hi", **kwargs, return_full_text=False)[0]["generated_text"]

    assert text(4) == text(10)[:4]


def test_a_static_cache_is_not_as_large_as_a_long_context():
    model = tiny_llama()
    model.config.max_position_embeddings, model.generation_config.cache_implementation = 2**17, "static"
    kwargs = generate_kwargs(DIGITS.greedy(), model, tokenizer())
    output = model.generate(**encode("Hi"), **kwargs, return_dict_in_generate=True, disable_compile=True)
    assert (output.get("cache") or output["past_key_values"]).layers[0].keys.shape[2] <= 4096


def test_the_frame_of_transformers_generate_is_found():
    rooms = []

    def hook(input_ids, scores):
        rooms.append(calls.transformers_call(input_ids.shape[1])[0].room)
        return scores

    tiny_llama().generate(torch.tensor([[9, 9]]), max_new_tokens=2, min_new_tokens=2, logits_processor=[hook])
    assert rooms == [2, 1]


@pytest.mark.runtimes
def test_the_frames_of_mlx_are_found():
    import mlx_lm

    loaded, found = mlx_lm.load(str(tiny_llama_folder())), set()

    def hook(tokens, logits):
        found.add(calls.mlx_call()[1:])
        return logits

    for more in ({}, {"draft_model": loaded[0]}):
        mlx_lm.generate(*loaded, [9], max_tokens=3, logits_processors=[hook], **more)
    assert found == {(3, True), (3, False)}


@pytest.mark.runtimes
def test_mlx_with_embeddings_needs_a_prompt_and_a_stream_may_be_left_early():
    import mlx.core as mx
    import mlx_lm
    from mlx_lm.generate import generate_step

    model, words = mlx_lm.load(str(tiny_llama_folder()))
    kwargs, prompt = mlx_adapter.generate_kwargs(DIGITS.greedy(), words), mx.array([9, 9])
    embeddings = model.model.embed_tokens(prompt)
    with pytest.raises(ConfigError, match="one token for each embedding"):
        next(generate_step(prompt[:0], model, input_embeddings=embeddings, **kwargs))
    stream = generate_step(prompt, model, input_embeddings=embeddings, **kwargs)
    text = words.decode([next(stream)[0] for _ in range(3)])
    assert re.fullmatch("[0-9]{3}", text)
    assert tuple(kwargs.answer()) == (text, "length")


@pytest.mark.parametrize("make", [generate_kwargs, beam_search_kwargs])
def test_a_number_that_the_mask_cut_short_is_not_handed_out(make):
    model, wanted = tiny_llama(), [*tokenizer().encode("365"), tokenizer().eos_token_id]
    start = encode("Hi")["input_ids"].shape[1]

    def wanting(input_ids, scores):
        scores = torch.full_like(scores, -30.0)
        scores[:, wanted[-1]] = -20
        scores[:, wanted[min(input_ids.shape[1] - start, 3)]] = 0
        return scores

    config = build_sampler().constrain_with_json_schema({"type": "integer", "minimum": 10, "maximum": 90})
    kwargs = make(config.greedy(), model, tokenizer())
    kwargs["logits_processor"].insert(0, wanting)
    (answer,) = kwargs.answers(model.generate(**encode("Hi"), **kwargs))
    assert (answer.text, answer.overruled, answer.parsed(strict=False)) == ("36", {"": "365"}, 36)
    with pytest.raises(OverruledError):
        answer.parsed()
