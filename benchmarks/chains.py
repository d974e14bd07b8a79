"""The cost of one pick, beside llama.cpp's and transformers' samplers: `python -m benchmarks.chains`.

We are timed through `chain.sample`, which also accepts the token. llama.cpp is timed on `llama_sampler_apply`
alone: filling its array of candidates, which a real pick also needs, is left out. All take turns at the rows,
on one thread and with the collector on, and each gets a row that has just been written, as from a model.
A figure is the mean over the rows of each row's median time.

The constrained step replays JSON records on Llama 3's vocabulary, each under a schema that neither side has
seen. The peers' time is llguidance's mask and accept plus llama.cpp's chain, without applying the mask.
"""

import ctypes
import gc
import json
import random
from time import thread_time

import llama_cpp
import llguidance
import llguidance.tiktoken
import numpy as np
import torch
import transformers

from benchmarks.chain_cases import CHAINS, TOP_K_CHAIN
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import smollm2_logits, zipf_logits
from nobody_sampler.vocabulary import Vocabulary

ROUNDS = 7
LLAMA_STEPS = {
    "top_k": lambda step: llama_cpp.llama_sampler_init_top_k(step.top_k),
    "top_p": lambda step: llama_cpp.llama_sampler_init_top_p(step.top_p, step.min_keep),
    "min_p": lambda step: llama_cpp.llama_sampler_init_min_p(step.min_p, step.min_keep),
    "temperature": lambda step: llama_cpp.llama_sampler_init_temp(step.temperature),
    "dist": lambda step: llama_cpp.llama_sampler_init_dist(1234),
    "greedy": lambda step: llama_cpp.llama_sampler_init_greedy(),
    "mirostat_v2": lambda step: llama_cpp.llama_sampler_init_mirostat_v2(1234, step.tau, step.eta),
}
TRANSFORMERS_STEPS = {
    "top_k": lambda step: transformers.TopKLogitsWarper(step.top_k),
    "top_p": lambda step: transformers.TopPLogitsWarper(step.top_p),
    "min_p": lambda step: transformers.MinPLogitsWarper(step.min_p),
    "temperature": lambda step: transformers.TemperatureLogitsWarper(step.temperature),
}


def on_fresh_row(pick, size):
    """A timer for `pick`: it takes a row of logits, and returns seconds."""
    buffer = np.empty(size, np.float32)

    def timer(row):
        buffer[:] = row
        started = thread_time()
        pick(buffer)
        return thread_time() - started

    return timer


def llama_timer(config, size):
    parameters = llama_cpp.llama_sampler_chain_default_params()
    parameters.no_perf = True
    chain = llama_cpp.llama_sampler_chain_init(parameters)
    for step in (*config.steps, config.terminal):
        llama_cpp.llama_sampler_chain_add(chain, LLAMA_STEPS[step.name](step))
    records, ids = np.zeros(size, [("id", "i4"), ("logit", "f4"), ("p", "f4")]), np.arange(size, dtype="i4")

    def timer(row):
        records["id"], records["logit"] = ids, row
        data = records.ctypes.data_as(llama_cpp.llama_token_data_p)
        candidates = llama_cpp.llama_token_data_array(data=data, size=size, selected=-1, sorted=False)
        pointer = ctypes.byref(candidates)
        started = thread_time()
        llama_cpp.llama_sampler_apply(chain, pointer)
        elapsed = thread_time() - started
        assert candidates.selected >= 0
        return elapsed

    return timer


def transformers_timer(config, size):
    processors = [TRANSFORMERS_STEPS[step.name](step) for step in config.steps]

    def pick(row):
        scores = torch.from_numpy(row)[None]
        for processor in processors:
            scores = processor(None, scores)
        return scores.argmax(-1) if config.terminal.name == "greedy" else scores.softmax(-1).multinomial(1)

    return on_fresh_row(pick, size)


def microseconds(timers, rows, rounds=ROUNDS):
    """Each timer's mean over the rows of its median over the rounds."""
    seconds = [[[timer(row) for row in rows] for timer in timers] for _ in range(rounds)]
    return (1e6 * np.median(seconds, axis=0).mean(axis=1)).tolist()


def time_chain(config, rows):
    """Microseconds for us, llama.cpp, the floor and transformers, which has no mirostat."""
    size = rows.shape[1]
    timers = [on_fresh_row(config.compile().sample, size), llama_timer(config, size)]
    times = microseconds([*timers, on_fresh_row(np.ndarray.max, size)], rows)
    if config.terminal.name == "mirostat_v2":
        return [*times, None]
    return times + microseconds([transformers_timer(config, size)], rows[::8], rounds=3)


WORDS = [
    "name",
    "city",
    "order",
    "total",
    "item",
    "price",
    "note",
    "date",
    "user",
    "status",
    "amount",
    "title",
]
VALUES = [
    ({"type": "string"}, "The quick brown fox jumps over the lazy dog."),
    ({"type": "string", "maxLength": 50}, "Ada Lovelace"),
    ({"type": "integer"}, 1815),
    ({"type": "number"}, 19.99),
    ({"type": "boolean"}, True),
    ({"enum": ["pending", "shipped", "returned"]}, "shipped"),
    ({"type": "array", "items": {"type": "string"}}, ["red", "green", "dark blue"]),
]


def new_record(rng):
    """A schema with keys of its own, and the tokens of a valid text."""
    fields = {"_".join(rng.sample(WORDS, 2)): rng.choice(VALUES) for _ in range(8)}
    properties = {key: schema for key, (schema, _) in fields.items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(fields),
        "additionalProperties": False,
    }
    return schema, llama3_encoding().encode(json.dumps({key: value for key, (_, value) in fields.items()}))


def replay(step, tokens, rows):
    """Seconds for `step(row, token)` on each token, with logits from a model that favours the text."""
    seconds = []
    for position, token in enumerate(tokens):
        row = rows[position % len(rows)].copy()
        row[token] = 24
        seconds.append(step(row, token))
    return seconds


def our_step(config, vocabulary):
    chain = config.compile(vocabulary)

    def step(row, token):
        started = thread_time()
        chain.sample(row, accept=False)
        chain.accept(token)
        return thread_time() - started

    return step


def peers_step(schema, tokenizer, llama):
    matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(schema))
    bitmask = np.empty((tokenizer.vocab_size + 31) // 32, np.int32)

    def step(row, token):
        address, size = bitmask.ctypes.data, bitmask.nbytes
        started = thread_time()
        matcher.unsafe_compute_mask_ptr(address, size)
        accepted = matcher.consume_token(token)
        elapsed = thread_time() - started
        assert accepted
        return elapsed + llama(row)

    return step


def time_constrained(rows, records=300):
    """Mean microseconds for a token: the peers, and us without and with a distant `max_tokens`.

    Each of ours has its own vocabulary, so that neither warms the other's caches. Then both go again.
    """
    encoding, chain = llama3_encoding(), CHAINS[TOP_K_CHAIN][0]
    tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(encoding, eos_token=llama3_end_ids()[0])
    llama = llama_timer(chain, rows.shape[1])
    vocabularies = {
        budget: Vocabulary.from_tiktoken(encoding, llama3_end_ids()) for budget in (None, 100_000)
    }
    rng, first, again = random.Random(0), [], []
    gc.freeze()  # or one collection of torch's objects adds a quarter to whichever column it falls in
    for record in range(records):
        schema, tokens = new_record(rng)
        config = chain.to_builder().constrain_with_json_schema(schema, whitespace="any").build()
        for seconds in (first, again):
            ours = [
                our_step(config.replace(max_tokens=budget, may_shorten=True), vocabularies[budget])
                for budget in vocabularies
            ]
            steps = [peers_step(schema, tokenizer, llama), *ours]
            # What the first of ours builds for all vocabularies, the second finds, so they take turns.
            turn = 1 if record % 2 else -1
            seconds += zip(*[replay(step, tokens, rows) for step in steps[::turn]][::turn], strict=True)
    gc.unfreeze()
    return {"a new schema": 1e6 * np.mean(first, axis=0), "the same again": 1e6 * np.mean(again, axis=0)}


def report_constrained(rows):
    print("\n| Constrained step | Ours, µs | llguidance + llama.cpp | Ratio (target 1.0) ", end="")
    print("| With a distant budget, µs | Ratio to ours without (target 1.1) |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {"constrained step": {}, "distant budget": {}}
    for kind, (peers, ours, budgeted) in time_constrained(rows).items():
        ratios["constrained step"][kind], ratios["distant budget"][kind] = ours / peers, budgeted / ours
        print(f"| {kind} | {ours:.0f} | {peers:.0f} | {ours / peers:.2f} ", end="")
        print(f"| {budgeted:.0f} | {budgeted / ours:.2f} |")
    return ratios


def run():
    """Print Markdown tables, and return the ratios by chain and then by kind of logits or schema."""
    torch.set_num_threads(1)
    logits = {
        "SmolLM2, 49,152": smollm2_logits(),
        "Zipf, 128,256": zipf_logits(128_256),
        "Zipf, 262,144": zipf_logits(262_144),
    }
    print("| Chain | Logits | Ours, µs | llama.cpp | Ours ÷ llama.cpp | Target | transformers | One `max` |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for name, (config, target) in CHAINS.items():
        for kind, rows in logits.items():
            ours, llama, floor, hugging_face = time_chain(config, rows)
            ratios.setdefault(name, {})[kind] = ours / llama
            peer = "" if hugging_face is None else f"{hugging_face:,.0f}"
            print(f"| {name} | {kind} | {ours:,.0f} | {llama:,.0f} | {ours / llama:.2f} | {target} ", end="")
            print(f"| {peer} | {floor:.0f} |", flush=True)
    return ratios | report_constrained(logits["Zipf, 128,256"])


if __name__ == "__main__":
    run()
