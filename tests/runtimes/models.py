"""Models for tests, each loaded once. The tiny ones are the real classes with random weights."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tests.vocabulary.gguf_files import SMOLLM2, write_smollm2

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


@cache
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM2, padding_side="left")


@cache
def smollm2():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")


def tiny_llama(seed=0, **settings):
    """A new model with SmolLM2's vocabulary, so a test may change it."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    defaults = {"vocab_size": 49152, "max_position_embeddings": 512, "eos_token_id": 2, "pad_token_id": 2}
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(seed)
    return LlamaForCausalLM(LlamaConfig(**shape, initializer_range=0.5, **defaults | settings)).eval()


@cache
def _scratch():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def tiny_llama_folder():
    folder = _scratch() / "tiny"
    tiny_llama().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


@cache
def smollm2_gguf():
    return write_smollm2(_scratch() / "smollm2-f32.gguf")


def plain_loop(config, vocabulary, prompt, next_logits):
    """The loop of the manual, with no adapter: what every adapter has to reproduce."""
    chain, tokens = config.compile(vocabulary), []
    chain.reset(prompt=prompt)
    while chain.finish_reason is None:
        tokens.append(chain.sample(next_logits([*prompt, *tokens])))
    return vocabulary.decode(tokens).decode(errors="replace"), chain.finish_reason


def uncached_logits(model):
    """`next_logits` for a transformers model, which runs the whole sequence each time."""
    import torch

    return torch.no_grad()(lambda tokens: model(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1])


def load_gguf(path, **options):
    import llama_cpp

    defaults = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    return llama_cpp.Llama(str(path), **defaults | options)


def every_gguf_logit(path, **options):
    """A function that gives the logits after each of its tokens, from an empty cache."""
    oracle = load_gguf(path, logits_all=True, **options)

    def logits(tokens):
        oracle.reset()
        oracle.eval(tokens)
        return oracle.scores[: len(tokens)].copy()

    return logits
