"""Whole picks under a constraint, on SmolLM2's own logits: `python -m benchmarks.picks --data FOLDER`.

The model reads the first sample text of each real grammar, and a text of some MaskBench schemas. Its prompt
has the start of the schema, or another sample if the grammar has one. For each row we take the CPU time of
`chain.sample` and of accepting the text's token. The peer is llguidance's mask and accept plus llama.cpp's
chain, without applying the one to the other. A constraint counts only if both pass its text.

Each chain starts on a vocabulary that has just been loaded. The collector is on, and the objects that exist
after loading are frozen.
"""

import argparse
import json
from contextlib import suppress
from time import thread_time

import llguidance.hf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.chain_cases import CHAINS, TOP_K_CHAIN
from benchmarks.chains import llama_timer
from benchmarks.corpus import add_data_option, maskbench
from benchmarks.engines import frozen
from benchmarks.logits import SMOLLM2
from benchmarks.real_grammars import cases
from nobody_sampler import Grammar, JsonSchema, SamplerError, Vocabulary
from nobody_sampler.caches import PROCESS

NAMES = ("greedy", "min-p 0.05", TOP_K_CHAIN)
LONGEST = 150  # tokens of a text
EVERY = 101  # of MaskBench's schemas


def prompt(name, hints):
    return "\n".join([f"Write a short text in the format {name}.", *(hint[:600] for hint in hints)])


def with_logits(texts, tokenizer):
    """For each (syntax, source, prompt, text): those two, the text's tokens, and the row before each."""
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    for syntax, source, prompt, text in texts:
        messages = [{"role": "user", "content": prompt}]
        start = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
        tokens = tokenizer.encode(text, add_special_tokens=False)[:LONGEST]
        with torch.no_grad():
            output = model(torch.tensor([start["input_ids"] + tokens[:-1]]), logits_to_keep=len(tokens))
        yield syntax, source, tokens, output.logits[0].numpy()


def our_times(config, vocabulary, syntax, source, tokens, rows):
    """Seconds for each token, the first time and again."""
    constraint = JsonSchema(source, whitespace="any") if syntax == "json" else Grammar(source, syntax=syntax)
    config, buffer, seconds = config.replace(constraint=constraint), np.empty_like(rows[0]), []
    for _ in range(2):
        chain = config.compile(vocabulary)
        for token, row in zip(tokens, rows, strict=True):
            buffer[:] = row
            started = thread_time()
            chain.sample(buffer, accept=False)
            chain.accept(token)
            seconds.append(thread_time() - started)
    return np.reshape(seconds, (2, -1))


def peers_times(llama, tokenizer, syntax, source, tokens, rows):
    """Seconds for each token; None if llguidance fails."""
    with suppress(Exception):  # its reader of GBNF raises nothing narrower
        is_json = syntax == "json"
        read = llguidance.LLMatcher.grammar_from_json_schema if is_json else llguidance.grammar_from
        matcher = llguidance.LLMatcher(
            tokenizer, read(source) if is_json else read(syntax, source), log_level=0
        )
        mask, seconds = np.empty((tokenizer.vocab_size + 31) // 32, np.int32), []
        address = mask.ctypes.data
        for token, row in zip(tokens, rows, strict=True):
            started = thread_time()
            matcher.unsafe_compute_mask_ptr(address, mask.nbytes)
            if not matcher.consume_token(token):
                return None
            seconds.append(thread_time() - started + llama(row))
        return seconds
    return None


def compare(config, samples, load, their_tokenizer):
    """Microseconds for each token: ours the first time, ours again, and the peers'."""
    PROCESS.forget()
    vocabulary, llama, times = load(), llama_timer(config, samples[0][3].shape[1]), []
    with frozen():
        for sample in samples:
            with suppress(SamplerError):
                if theirs := peers_times(llama, their_tokenizer, *sample):
                    times.append([*our_times(config, vocabulary, *sample), theirs])
    return 1e6 * np.concatenate(times, axis=1), len(times)


def report(groups, load, their_tokenizer):
    print("\n| µs a token | Count | Ours | Peers | Ratio | Again ÷ peers | Our worst | Their worst |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for group, samples in groups.items():
        for name in NAMES:
            times, count = compare(CHAINS[name][0], samples, load, their_tokenizer)
            (first, again, theirs), (worst, _, their_worst) = times.mean(axis=1), times.max(axis=1)
            cells = f"{first:.0f} | {theirs:.0f} | {first / theirs:.2f} | {again / theirs:.2f}"
            print(f"| {group}: {name} | {count} | {cells} | {worst:,.0f} | {their_worst:,.0f} |", flush=True)


def run(data):
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    valid = ((case.schema, [text for text, ok in case.tests if ok]) for case in maskbench(data, EVERY))
    samples = json.loads((data / "grammars" / "samples.json").read_bytes())
    texts = {
        "Grammars": [(*own, prompt(name, samples[name][1:2]), text) for name, *own, text in cases(data)],
        "JSON": [("json", schema, prompt("JSON", [json.dumps(schema)]), ok[0]) for schema, ok in valid if ok],
    }
    groups = {group: list(with_logits(each, tokenizer)) for group, each in texts.items()}
    report(groups, lambda: Vocabulary.from_pretrained(SMOLLM2), llguidance.hf.from_tokenizer(tokenizer))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    run(parser.parse_args().data)
