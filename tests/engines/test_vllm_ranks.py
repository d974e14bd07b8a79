"""vLLM's `LLM` class on two tensor-parallel ranks, with its own verification of drafts, on a tiny model."""

import os

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from nobody_sampler import Regex, SamplerConfig, build_sampler
from nobody_sampler.runtimes.transformers import generate_kwargs
from tests.engines.servers import VLLM_ON_THE_CPU, check_on_loopback, model_folder

PROMPTS = ["Hello there", "One, two"]


def test_two_ranks_give_the_adapters_tokens(tmp_path):
    check_on_loopback()
    os.environ.update(VLLM_ON_THE_CPU, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    from vllm import LLM

    from nobody_sampler.runtimes.vllm import Sampler, sampling_params

    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**shape, vocab_size=49152, eos_token_id=2, initializer_range=0.2))
    tokenizer = AutoTokenizer.from_pretrained(model_folder())
    for part in model, tokenizer:
        part.save_pretrained(tmp_path)
    llm = LLM(
        str(tmp_path),
        logits_processors=[Sampler],
        tensor_parallel_size=2,
        speculative_config={"method": "ngram_gpu", "num_speculative_tokens": 2, "prompt_lookup_max": 2},
        worker_cls="tests.engines.vllm_worker.VerifyingWorker",
        dtype="float32",
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
        kernel_config={"enable_jit_warmup": False},
        kv_cache_memory_bytes=2**22,
        gpu_memory_utilization=0.1,
        max_model_len=64,
        max_num_seqs=4,
    )
    repeating = SamplerConfig.load("chat").replace(constraint=Regex(r"(1,2,)+3"), max_tokens=11)
    cut = repeating.replace(constraint=Regex(r"(1,2,){9}"), max_tokens=3)
    for config in build_sampler().max_tokens(6).mirostat_v2(), repeating.replace(may_shorten=True), cut:
        for prompt, output in zip(PROMPTS, llm.generate(PROMPTS, sampling_params(config)), strict=True):
            arguments = generate_kwargs(config, model, tokenizer)
            (answer,) = arguments.answers(
                model.generate(**tokenizer(prompt, return_tensors="pt"), **arguments)
            )
            (choice,) = output.outputs
            assert (
                choice.text,
                "closed" if choice.stop_reason is not None else choice.finish_reason,
            ) == tuple(answer)
