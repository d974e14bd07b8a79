"""The cost of one step for a whole batch: `python -m benchmarks.batches`.

Each row writes a JSON record under a schema, with top-k 40, top-p 0.95, temperature 0.8 and a draw, on
128,256 logits. Every side computes the masks, picks, and accepts the record's next token, so that all go the
same way. The peer is llguidance's masks, applied by its own kernel, and then torch. Its top-p and draw run on
the 40 that the top-k leaves. All sides take turns on one thread, with schemas that they have seen, and are
timed by CPU time. A figure is the mean step of the best of three rounds.

`--device cuda` puts the logits there, and times by the clock.
"""

import argparse
import json
import time

import llguidance
import llguidance.tiktoken
import llguidance.torch
import torch

from benchmarks.far_tensor import Far
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import zipf_logits
from nobody_sampler import JsonSchema, Vocabulary, build_sampler, sample_batch

ROUNDS = 3
TOP_K = build_sampler().top_k(40).top_p(0.95).temperature(0.8).dist()
MIN_P = build_sampler().min_p(0.05).dist()


def record_for(row):
    """One of eight schemas, and a text for it. Their keys differ in length, so the rows are out of step."""
    name = "_".join(["name", "of", "the", "buyer"][: 1 + row % 4])
    values = {name: "Ada Lovelace of London", "age": 36 + row, "note": "Paid in full on the day."}
    keys = list(values)[:: 1 if row % 8 < 4 else -1]
    properties = {key: {"type": "integer" if key == "age" else "string"} for key in keys}
    schema = {"type": "object", "properties": properties, "required": keys, "additionalProperties": False}
    return schema, llama3_encoding().encode(json.dumps({key: values[key] for key in keys}))


def ours(pick, config, schemas, vocabulary):
    chains = [config.replace(constraint=JsonSchema(schema)).compile(vocabulary) for schema in schemas]

    def step(logits, tokens):
        pick(chains, logits)
        for chain, token in zip(chains, tokens, strict=True):
            chain.accept(token)

    return step


def batched(chains, logits):
    return sample_batch(chains, logits, accept=False)


def looped(chains, logits):
    return [chain.sample(row, accept=False) for chain, row in zip(chains, logits, strict=True)]


def as_on_a_device(chains, logits):
    return batched(chains, logits.as_subclass(Far))


def peer(schemas, tokenizer):
    grammars = map(llguidance.LLMatcher.grammar_from_json_schema, schemas)
    matchers = [llguidance.LLMatcher(tokenizer, grammar) for grammar in grammars]
    masks = llguidance.torch.allocate_token_bitmask(len(matchers), tokenizer.vocab_size)

    def step(logits, tokens):
        for row, matcher in enumerate(matchers):
            llguidance.torch.fill_next_token_bitmask(matcher, masks, row)
        llguidance.torch.apply_token_bitmask_inplace(logits, masks.to(logits.device))
        values, ids = logits.topk(40)
        shares = values.softmax(-1)
        values.masked_fill_(shares.cumsum(-1) - shares >= 0.95, -torch.inf)
        ids.gather(1, (values / 0.8).softmax(-1).multinomial(1)).tolist()
        assert all(map(llguidance.LLMatcher.consume_token, matchers, tokens))

    return step


def milliseconds(step, logits, steps):
    clock, total = time.process_time if logits.is_cpu else time.perf_counter, 0.0
    for tokens in steps:
        fresh = logits.clone()  # as just written by a model; the peer also changes them
        fresh[0, 0].item()  # waits for a device
        started = clock()
        step(fresh, tokens)
        total += clock() - started
    return 1000 * total / len(steps)


def share_moved(config, schemas, vocabulary, logits, steps):
    step = ours(as_on_a_device, config, schemas, vocabulary)
    Far.transfers.clear()
    for tokens in steps:
        step(logits, tokens)
    return f"{sum(Far.transfers) / logits.numel() / len(steps):.2%} in {len(Far.transfers) / len(steps):.1f}"


def run(device):
    encoding, ends = llama3_encoding(), llama3_end_ids()
    vocabulary = Vocabulary.from_tiktoken(encoding, ends)
    tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(encoding, eos_token=ends[0])
    print("| Rows | `sample_batch` | Loop | Peer | ÷ loop | ÷ peer | Moved, top-k | Moved, min-p |")
    print("|--:" * 8 + "|")
    for rows in (1, 32, 256):
        schemas, texts = zip(*map(record_for, range(rows)), strict=True)
        steps, logits = list(zip(*texts, strict=False)), torch.from_numpy(zipf_logits(len(vocabulary), rows))
        rounds = []
        for _ in range(1 + ROUNDS):
            sides = [ours(pick, TOP_K, schemas, vocabulary) for pick in (batched, looped)]
            sides.append(peer(schemas, tokenizer))
            rounds.append([milliseconds(side, logits.to(device), steps) for side in sides])
        batch, loop, theirs = map(min, zip(*rounds[1:], strict=True))
        moved = [share_moved(config, schemas, vocabulary, logits, steps) for config in (TOP_K, MIN_P)]
        times = " | ".join(f"{each:.2f} ms" for each in (batch, loop, theirs))
        print(f"| {rows} | {times} | {batch / loop:.2f} | {batch / theirs:.2f} | {' | '.join(moved)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    torch.set_num_threads(1)
    run(parser.parse_args().device)
