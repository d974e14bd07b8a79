"""Cached logits against a pass with no cache, for each kind of cache, over all that a chat does with one."""

import random

import numpy as np
import pytest
import torch
import transformers

from nobody_sampler import Chat, ContextFullError, build_sampler
from nobody_sampler.chat.transformers_cache import TransformersCache
from nobody_sampler.chat.transformers_pool import TransformersPool, can_pool
from nobody_sampler.runtimes.llama_cache import LlamaCache
from tests.chat.helpers import chat_with, record_evaluations, record_inputs, templated, user
from tests.runtimes.models import every_gguf_logit, load_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model

SHAPE = {
    "vocab_size": 200, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "pad_token_id": 0,
    "num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2, "bos_token_id": 1,
    "eos_token_id": 2,
}  # fmt: skip
MAMBA2 = {"mamba_d_state": 4, "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_chunk_size": 8}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
WINDOW = {"sliding_window": 8, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}
FACTORS = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
KINDS = {
    "llama": {},
    "gpt2": {},  # learned positions
    "bloom": {},  # positions from the attention mask
    "mpt": {},
    "mistral": {"sliding_window": 8},
    "gemma2": WINDOW,
    "llama4_text": {
        "attention_chunk_size": 8,
        "head_dim": 16,
        "num_local_experts": 2,
        "intermediate_size_mlp": 32,
    },
    "phi3": {"original_max_position_embeddings": 42, "rope_parameters": {"rope_type": "longrope", **FACTORS}},
    "mamba": {"state_size": 4},
    "falcon_mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
    "bamba": {"attn_layer_indices": [1], **MAMBA2},
    "falcon_h1": {"mamba_d_ssm": 64, **MAMBA2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 16, **MAMBA2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False, **EXPERTS},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        **EXPERTS,
    },
    "minimax": {"num_local_experts": 2},
    "rwkv": {},
    "openai-gpt": {},  # no cache at all
}

PROMPT = list(range(10, 50))
# Each is a sequence, and how many rows of logits are wanted at its end.
REQUESTS = [
    (PROMPT[:5], 1),
    (PROMPT[:6], 1),  # the next token
    ([*PROMPT[:3], 7, 8], 2),  # back, inside any window
    (PROMPT, 1),  # the next turn
    ([*PROMPT, 60], 1),
    ([*PROMPT, 60, 61, 62], 2),  # a few at once
    ([*PROMPT, 60, 61, 62, *PROMPT[:12]], 3),
    ([*PROMPT, 70, 71], 1),  # back, beyond any window
    ([*PROMPT, 70, 71], 1),  # the same again
    (PROMPT[:1], 1),
    (PROMPT[:2], 1),  # after fewer tokens than a convolution is wide
]


def tiny(kind, **settings):
    torch.manual_seed(0)
    if kind == "gemma3":  # a text model inside one that also reads images
        sight = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Gemma3Config(text_config=SHAPE | WINDOW, vision_config=sight)
    else:
        config = transformers.AutoConfig.for_model(kind, **SHAPE | KINDS[kind] | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", [*KINDS, "gemma3"])
def test_transformers_gives_the_logits_of_an_uncached_pass(kind):
    model = tiny(kind)
    cache, rival = TransformersCache(model), TransformersCache(model)
    for tokens, count in REQUESTS:
        wanted = uncached(model, tokens, count)
        rival.logits([99, 98, 97], 1)
        np.testing.assert_allclose(cache.logits(tokens, count), wanted, atol=1e-3, err_msg=str(tokens))


@pytest.mark.parametrize(("kind", "passes"), [("llama", [2, 1]), ("mamba", [1, 1, 41]), ("mistral", [2, 41])])
def test_a_cache_is_built_again_only_when_it_cannot_go_back(kind, passes):
    model = tiny(kind)
    cache = TransformersCache(model)
    cache.logits(PROMPT, 1)
    seen = record_inputs(model)
    cache.logits([*PROMPT, 60, 61], 2)
    cache.logits([*PROMPT, 70], 1)
    assert list(map(len, seen)) == passes


POOLED = ["llama", "gpt2", "mistral", "gemma2", "gemma3", "granitemoehybrid"]


def uncached(model, tokens, count):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0, -count:]


def test_only_a_cache_of_keys_and_values_is_pooled():
    pooled = [kind for kind in (*KINDS, "gemma3") if can_pool(tiny(kind), 100)]
    assert pooled == POOLED[:-1]


@pytest.mark.parametrize("kind", POOLED)
def test_a_pool_gives_each_sequence_the_logits_of_an_uncached_pass(kind, monkeypatch):
    monkeypatch.setattr("nobody_sampler.chat.transformers_pool._LONGEST_PIECE", 16)
    model = tiny(kind, **{"layer_types": ["attention"] * 2} if kind == "granitemoehybrid" else {})
    assert can_pool(model, 100)
    pool, draw, sequences = TransformersPool(model), random.Random(0), [PROMPT[:20]] * 4
    for _ in range(12):  # each goes on, goes back, or gives its place to a new one
        kept = [draw.choice([len(each), len(each), len(each) - 2, 20, 0]) for each in sequences]
        new = [draw.choices([3, 4, 5], k=draw.choice([1, 1, 3, 20])) for _ in sequences]
        sequences = [each[:end] + more for each, end, more in zip(sequences, kept, new, strict=True)]
        requests = [(each, draw.randint(1, min(len(each), 4))) for each in sequences]
        for request, rows in zip(requests, pool(requests), strict=True):
            np.testing.assert_allclose(rows, uncached(model, *request), atol=1e-3, err_msg=str(request))


def test_a_pool_runs_a_shared_start_once_and_uses_its_slots_again():
    model = tiny("llama")
    pool, seen = TransformersPool(model), record_inputs(model)
    pool([([*PROMPT, 60], 1), ([*PROMPT, 61, 62], 1)])
    pool([([*PROMPT, 60, 63], 1), ([*PROMPT, 61, 64], 1)])
    assert seen == [[*PROMPT, 60, 61, 62], [63, 64]]
    for token in range(60, 160):
        pool([([*PROMPT, token, token], 1), ([*PROMPT, 7, token], 1)])
    assert max(map(len, seen[2:])) == 3 and max(each.shape[2] for each in pool._pools.values()) < 60


def test_a_nan_in_one_sequence_spoils_no_other():
    model = tiny("llama")
    model.get_input_embeddings().weight.data[99] = torch.nan
    bad, good = TransformersPool(model)([([*PROMPT, 99], 1), ([*PROMPT, 60], 1)])
    assert np.isnan(bad).all()
    np.testing.assert_allclose(good, uncached(model, [*PROMPT, 60], 1), atol=1e-3)


@pytest.mark.runtimes
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "mamba"])
def test_llama_cpp_gives_the_logits_of_an_uncached_pass(tmp_path, architecture):
    path = write_random_model(tmp_path / "m.gguf", architecture=architecture, context=2048)
    small_window_cache = {"n_ctx": 2048, "n_batch": 16, "n_ubatch": 16, "swa_full": False}
    cache, whole = LlamaCache(load_gguf(path, **small_window_cache)), every_gguf_logit(path, n_ctx=2048)
    for tokens, count in [*REQUESTS, (PROMPT, 35), (PROMPT * 20, 1), ([*PROMPT, 9], 1)]:
        np.testing.assert_allclose(cache.logits(tokens, count), whole(tokens)[-count:], atol=0.02)


@pytest.mark.runtimes
def test_a_recurrent_gguf_model_runs_each_token_once(tmp_path):
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", architecture="mamba"))
    evaluated = record_evaluations(llm)
    Chat.from_llama(llm, build_sampler().ignore_eos().max_tokens(5).build()).ask("Hi").completed()
    assert evaluated[1:] == [1] * 4


def test_the_context_is_the_one_that_the_model_states_and_is_free_if_it_states_none():
    long_question, one_token = "word " * 4200, build_sampler().max_tokens(1).build()
    with pytest.raises(ContextFullError, match="of its 64 tokens"):
        chat_with(tiny("mpt", max_seq_len=64), context_size=10_000).ask("word " * 64)
    with pytest.raises(ContextFullError, match="of its 4,096 tokens"):
        chat_with(tiny("mamba")).ask(long_question)
    assert chat_with(tiny("mamba"), one_token, context_size=10_000).ask(long_question).finish_reason is None


def test_suppressed_tokens_are_those_of_generate():
    model, prompt = tiny_llama(), torch.tensor([templated([user("Hi")])])
    greedy = build_sampler().max_tokens(4).greedy()
    free = model.generate(prompt, max_new_tokens=4)[0, -4:].tolist()
    for settings in (
        {"begin_suppress_tokens": free},
        {"suppress_tokens": free[1:]},
        {"begin_suppress_tokens": free[1:]},
    ):
        model = tiny_llama()
        model.generation_config.update(**settings)
        chat = Chat.from_transformers(model, tokenizer(), greedy)
        first = chat.explain("Hi")[0].leading[0].id
        reply = chat.ask("Hi")
        reply.completed()
        assert reply.token_ids == model.generate(prompt, max_new_tokens=4)[0, -4:].tolist()
        assert reply.token_ids[0] == first
