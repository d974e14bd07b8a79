"""Imported settings give the distribution that the program's own code gives."""

import ctypes
import random

import numpy as np
import pytest

from nobody_sampler.formats import import_settings
from tests.runtimes.models import tiny_llama
from tests.vocabulary.gguf_files import write_random_model


def softmax(logits):
    weights = np.exp(np.asarray(logits, np.float64) - np.max(logits))
    return weights / weights.sum()


def ours(settings, logits, history, vocabulary=None):
    chain = import_settings(settings).config.compile(vocabulary)
    chain.reset(prompt=history)
    return softmax(chain.apply(logits))


def assert_same(got, wanted, settings):
    assert np.array_equal(got > 0, wanted > 0), settings
    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-7, err_msg=str(settings))


def test_a_generation_config_is_transformers_own_processors(tmp_path):
    import torch
    from transformers import GenerationConfig

    model, history = tiny_llama(vocab_size=300), [5, 9, 7, 5, 9, 8, 5, 9]
    choices = {
        "temperature": [0.6, 1.5], "top_k": [0, 20], "top_p": [0.8], "min_p": [0.02], "typical_p": [0.9],
        "top_h": [0.7], "epsilon_cutoff": [0.003], "eta_cutoff": [0.01], "repetition_penalty": [1.4],
        "no_repeat_ngram_size": [3], "bad_words_ids": [[[9, 11], [12]]], "suppress_tokens": [[13, 14]],
        "sequence_bias": [[[[5], 4.0], [[11], 6.0], [[13], 6.0], [[7], 5.0]]],
    }  # fmt: skip
    generator = random.Random(0)
    for _ in range(60):
        settings = {
            key: generator.choice(values) for key, values in choices.items() if generator.random() < 0.4
        }
        GenerationConfig(do_sample=True, **settings).save_pretrained(tmp_path)
        model.generation_config = GenerationConfig.from_pretrained(tmp_path)
        outputs = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
        step = model.generate(torch.tensor([history]), max_new_tokens=1, **outputs)
        got = ours(tmp_path / "generation_config.json", step.logits[0][0], history)
        assert_same(got, softmax(step.scores[0][0].numpy()), settings)


def llama_cpps_own(request, llm, logits, history):
    """The server's chain, from libllama's samplers and with the server's defaults."""
    import llama_cpp as lib

    get, vocab = request.get, lib.llama_model_get_vocab(llm.model)
    keep, breakers = get("min_keep", 0), (ctypes.c_char_p * 4)(b"\n", b":", b'"', b"*")
    penalties = (
        get("repeat_last_n", 64),
        get("repeat_penalty", 1),
        get("frequency_penalty", 0),
        get("presence_penalty", 0),
    )
    dry = (get("dry_multiplier", 0), 1.75, get("dry_allowed_length", 2), get("dry_penalty_last_n", 64))
    makers = {
        "penalties": lambda: lib.llama_sampler_init_penalties(len(logits), *penalties),
        "dry": lambda: lib.llama_sampler_init_dry(vocab, *dry, breakers, 4),
        "top_n_sigma": lambda: lib.llama_sampler_init_top_n_sigma(get("top_n_sigma", -1)),
        "top_k": lambda: lib.llama_sampler_init_top_k(get("top_k", 40)),
        "typ_p": lambda: lib.llama_sampler_init_typical(get("typical_p", 1), keep),
        "top_p": lambda: lib.llama_sampler_init_top_p(get("top_p", 0.95), keep),
        "min_p": lambda: lib.llama_sampler_init_min_p(get("min_p", 0.05), keep),
        "xtc": lambda: lib.llama_sampler_init_xtc(
            get("xtc_probability", 0), get("xtc_threshold", 0.1), keep, 0
        ),
        "temperature": lambda: lib.llama_sampler_init_temp_ext(
            get("temperature", 0.8), get("dynatemp_range", 0), 1
        ),
    }
    chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
    biases = [lib.llama_logit_bias(token, bias) for token, bias in get("logit_bias", [])]
    array = (lib.llama_logit_bias * len(biases))(*biases)
    lib.llama_sampler_chain_add(chain, lib.llama_sampler_init_logit_bias(len(logits), len(biases), array))
    for name in get("samplers", makers):
        lib.llama_sampler_chain_add(chain, makers[name]())
    for token in history:
        lib.llama_sampler_accept(chain, token)
    records = (lib.llama_token_data * len(logits))(*((token, logit, 0) for token, logit in enumerate(logits)))
    candidates = lib.llama_token_data_array(records, len(logits), -1, False)
    lib.llama_sampler_apply(chain, ctypes.byref(candidates))
    shifted = np.full(len(logits), -np.inf)
    for record in candidates.data[: candidates.size]:
        shifted[record.id] = record.logit
    lib.llama_sampler_free(chain)
    return softmax(shifted)


@pytest.mark.runtimes
def test_a_llama_cpp_request_is_llama_cpps_own_chain(tmp_path):
    from llama_cpp import Llama

    from nobody_sampler import Vocabulary

    path = write_random_model(tmp_path / "model.gguf")
    llm, vocabulary = Llama(str(path), verbose=False), Vocabulary.from_gguf(path)
    choices = {
        "temperature": [0.3, 1.5], "top_k": [0, 9], "top_p": [0.7, 1], "min_p": [0, 0.2], "typical_p": [0.8],
        "min_keep": [5], "dynatemp_range": [0.25], "xtc_probability": [1], "xtc_threshold": [0.05],
        "repeat_penalty": [1.4], "repeat_last_n": [0, 4], "frequency_penalty": [0.1],
        "dry_multiplier": [0.8], "dry_allowed_length": [1], "dry_penalty_last_n": [8],
        "logit_bias": [[[100, 3.0], [101, -2.0]]], "presence_penalty": [0.5],
    }  # fmt: skip
    names = ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    generator = random.Random(0)
    for case in range(200):
        request = {
            key: generator.choice(values) for key, values in choices.items() if generator.random() < 0.4
        }
        if case % 2:  # Penalties stay first: after a sort, llama.cpp's own order would be stale.
            request["samplers"] = names[:2] + generator.sample(names[2:], 4)
        logits = np.random.default_rng(case).normal(0, 2, len(vocabulary)).astype(np.float32)
        logits[100:104] += 4
        history = generator.choices([100, 101, 102, 103, 3 + ord("\n")], [4, 4, 1, 1, 0.3], k=80)
        got = ours(request | {"n_predict": 1}, logits, history, vocabulary)
        assert_same(got, llama_cpps_own(request, llm, logits.tolist(), history), request)
