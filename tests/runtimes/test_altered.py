"""What the budget changed is reported alike by every runtime, and as a chain in a plain loop reports it."""

import copy
import json
import pickle
import warnings

import numpy as np
import pytest
import torch

from nobody_sampler import Chat, ConstraintError, Vocabulary, build_sampler
from nobody_sampler.runtimes import Answer, llama_cpp, mlx
from nobody_sampler.runtimes.calls import own_loop
from nobody_sampler.runtimes.following import Follower
from nobody_sampler.runtimes.transformers import beam_search_kwargs, generate_kwargs
from tests.chat.helpers import chat_with, templated, user
from tests.runtimes.models import (
    every_gguf_logit,
    load_gguf,
    tiny_llama,
    tiny_llama_folder,
    tokenizer,
    uncached_logits,
)
from tests.vocabulary.gguf_files import write_random_model

NOTE = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["ok", "note"],
    "additionalProperties": False,
}


class Rambler:
    """Makes a model that never ends a string by itself, and writes no whitespace."""

    name, priority = "rambler", 2

    def __init__(self, vocabulary):
        self.unwanted = [token for token, text in enumerate(vocabulary.texts) if not text.isalpha()]

    def process(self, context):
        context.logits[self.unwanted] -= 100


def rambling(vocabulary):
    return (
        build_sampler()
        .step(Rambler(vocabulary))
        .constrain_with_json_schema(NOTE, whitespace="compact")
        .may_shorten()
        .max_tokens(40)
        .greedy()
    )


@pytest.fixture(scope="module")
def config(smollm2_vocabulary):
    return rambling(smollm2_vocabulary)


def plain_chain(config, vocabulary, prompt, next_logits):
    chain, tokens = config.compile(vocabulary), list(prompt)
    while chain.finish_reason is None:
        tokens.append(chain.sample(next_logits(tokens)))
    assert chain.altered == ["/note"]
    return chain


def whole(answer):
    return answer.text, answer.finish_reason, answer.altered


def test_an_answer_unpacks_as_a_pair_and_prints_what_was_altered():
    answer = Answer("{}", "closed", ["/a"])
    assert tuple(answer) == ("{}", "closed")
    assert "altered=['/a']" in repr(answer)
    assert answer == pickle.loads(pickle.dumps(answer)) == copy.deepcopy(answer) != Answer("{}", "closed")


def test_a_reply_gives_what_was_allowed_quietly_or_refuses_if_strict(config, smollm2_vocabulary):
    model = tiny_llama()
    chain = plain_chain(config, smollm2_vocabulary, templated([user("Hi")]), uncached_logits(model))
    reply = chat_with(model, config).ask("Hi", logprobs=0)
    assert reply.altered == ["/note"]
    assert [index for index, token in enumerate(reply.logprobs) if token.steered] == chain.steered != []
    for read in (reply.parsed, lambda: list(reply.partials())[-1]):
        with warnings.catch_warnings(action="error"):
            assert read() == json.loads(chain.text)
    with pytest.raises(ConstraintError, match="/note"):
        reply.parsed(strict=True)


def test_a_reply_that_is_the_models_own_is_quiet():
    (true,) = tokenizer().encode("true")
    builder = build_sampler().logit_bias({true: 100, 2: 50}).constrain_with_json_schema({"type": "boolean"})
    config = builder.max_tokens(40).greedy()
    reply = chat_with(tiny_llama(), config).ask("Hi", logprobs=0)
    with warnings.catch_warnings(action="error"):
        assert reply.parsed() is reply.parsed(strict=True)
    assert (reply.altered, any(token.steered for token in reply.logprobs)) == ([], False)


@pytest.mark.parametrize("helper", [None, "itself", "other", "lookup"])
def test_transformers(config, smollm2_vocabulary, helper):
    model, prompt = tiny_llama(), tokenizer().encode("one two one two")
    chain = plain_chain(config, smollm2_vocabulary, prompt, uncached_logits(model))
    more = {"prompt_lookup_num_tokens": 3} if helper == "lookup" else {}
    if helper in ("itself", "other"):
        more = {"assistant_model": tiny_llama(seed=int(helper == "other"))}
    kwargs = generate_kwargs(config, model, tokenizer())
    output = model.generate(torch.tensor([prompt]), **kwargs, **more)
    assert list(map(whole, kwargs.answers(output))) == [whole(chain)]
    assert kwargs.answers(output[:, :-9])[0].finish_reason == "length"  # this goes back
    assert list(map(whole, kwargs.answers(output))) == [whole(chain)]


def test_a_history_that_goes_back_and_jumps_forward_keeps_what_was_steered(config, smollm2_vocabulary):
    follower, next_logits, tokens = Follower(config, smollm2_vocabulary), uncached_logits(tiny_llama()), [9]

    def pick(history):
        return follower.pick_one(np.array(history), next_logits(history), own_loop())

    while tokens[-1] != 2:
        tokens.append(pick(tokens))
    assert (pick(tokens[:9]), pick(tokens[:3]), pick(tokens[:-1])) == (tokens[9], tokens[3], 2)
    assert whole(*follower.answers(np.array([tokens]))) == whole(
        plain_chain(config, smollm2_vocabulary, [9], next_logits)
    )


def test_every_beam_that_the_budget_closed_says_so_and_no_other_does(config):
    model, inputs = tiny_llama(), tokenizer()(["Hi", "one two"], padding=True, return_tensors="pt")
    roomy = build_sampler().constrain_with_regex("[0-9]{3}").max_tokens(40)
    ended = (
        build_sampler().logit_bias({2: -100}).constrain_with_regex("[0-9]+").may_shorten().max_tokens(4)
    )  # by the end token
    for sampler, wanted in (
        (config, ("closed", ["/note"])),
        (ended, ("closed", [""])),
        (roomy, ("stop", [])),
    ):
        kwargs = beam_search_kwargs(sampler, model, tokenizer(), num_beams=3)
        output = model.generate(**inputs, **kwargs, num_return_sequences=2)
        texts = tokenizer().batch_decode(output[:, 2:], skip_special_tokens=True)
        assert list(map(whole, kwargs.answers(output))) == [(text, *wanted) for text in texts]


@pytest.mark.runtimes
def test_llama_cpp(tmp_path):
    path = write_random_model(tmp_path / "m.gguf")
    llm, read, logits = load_gguf(path), Vocabulary.from_gguf(path), every_gguf_logit(path)
    vocabulary = Vocabulary(read.tokens, read.eos_ids, special_ids=read.special_ids)
    config = rambling(vocabulary)
    chain = plain_chain(config, vocabulary, llm.tokenize(b"Hi"), lambda tokens: logits(tokens)[-1])
    (choice,) = llama_cpp.create_completion(config, llm, "Hi")["choices"]
    assert (choice["text"], choice["finish_reason"], choice["altered"]) == whole(chain)
    results = [
        llama_cpp.create_chat_completion(config, llm, [user("Hi")]),
        list(llama_cpp.create_chat_completion(config, llm, [user("Hi")], stream=True))[-1],
        list(llama_cpp.create_completion(config, llm, "Hi", stream=True))[-1],
    ]
    assert [result["choices"][0]["altered"] for result in results] == [["/note"]] * 3
    assert Chat.from_llama(llm, config).ask("Hi").altered == ["/note"]


@pytest.mark.runtimes
@pytest.mark.parametrize("scale", [None, 1, -1])
def test_mlx(config, smollm2_vocabulary, scale):
    import mlx_lm

    loaded, more = mlx_lm.load(str(tiny_llama_folder())), {}
    if scale:
        more["draft_model"], _ = mlx_lm.load(str(tiny_llama_folder()))
        more["draft_model"].lm_head.weight *= scale
    kwargs = mlx.generate_kwargs(config, loaded[1])
    mlx_lm.generate(*loaded, [9], **kwargs, **more)
    chain = plain_chain(config, smollm2_vocabulary, [9], uncached_logits(tiny_llama()))
    assert whole(kwargs.answer()) == whole(chain)
