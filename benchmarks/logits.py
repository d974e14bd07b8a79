"""Rows of logits to time samplers on: a real model's, and synthetic ones of any width."""

import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "Write a short story about a lighthouse keeper.",
    "Explain why the sky is blue.",
    "Write a Python function that merges two sorted lists.",
]


def smollm2_logits(tokens_each=40):
    """The logits that SmolLM2 gives while it answers a few questions, sampling at temperature 0.8."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    rows = []
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(
            **inputs,
            do_sample=True,
            temperature=0.8,
            max_new_tokens=tokens_each,
            output_logits=True,
            return_dict_in_generate=True,
        )
        rows += [logits[0].numpy() for logits in output.logits]
    return np.array(rows)


def zipf_logits(size, rows=40, seed=0):
    """A bell-shaped tail, and 1,000 tokens at random ids whose probabilities follow Zipf's law.

    The exponent differs by row, from a model in doubt (1.1) to one that is sure (2.5).
    """
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (rows, size)).astype(np.float32)
    for row, exponent in zip(logits, np.linspace(1.1, 2.5, rows), strict=True):
        row[rng.choice(size, 1000, replace=False)] = 18 - exponent * np.log(np.arange(1, 1001))
    return logits
