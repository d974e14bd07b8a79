"""What a long history costs the steps that read it: `python -m benchmarks.history`.

A figure is the mean time of one pick and one accept, on 128,256 logits, over the same 300 tokens with
1,000 and with 100,000 tokens before them. The ordinary text is the language reference that ships with Python.
"""

from pydoc_data.topics import topics
from time import perf_counter

import numpy as np

from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import zipf_logits
from nobody_sampler.config import build_sampler
from nobody_sampler.vocabulary import Vocabulary

SHORT, LONG, TIMED, ROUNDS = 1_000, 100_000, 300, 5
STEPS = {
    "penalties": build_sampler().penalties(1.1, penalty_last_n=-1, penalty_freq=0.1),
    "dry": build_sampler().dry(),
    "lz_penalty": build_sampler().lz_penalty(0.5, window=2 * LONG),
}
ENDINGS = {"greedy": lambda builder: builder.greedy(), "top-k 40": lambda builder: builder.top_k(40).dist()}


def seconds_each(chain, tokens, rows):
    seconds = []
    for position, token in enumerate(tokens):
        row = rows[position % len(rows)].copy()
        row[token] = row.max() + 1  # as from a model that knows the text
        started = perf_counter()
        chain.sample(row, accept=False)
        chain.accept(token)
        seconds.append(perf_counter() - started)
    chain.rollback(len(tokens))
    return seconds


def measure(config, vocabulary, tokens, rows):
    """For the short and the long history: microseconds to feed a token of it, and for a token after it."""
    chains, feeding = [], []
    for length in (SHORT, LONG):
        chains.append(config.compile(vocabulary))
        started = perf_counter()
        chains[-1].reset(tokens[LONG - length : LONG])
        feeding.append(1e6 * (perf_counter() - started) / length)
    following = tokens[LONG : LONG + TIMED]
    seconds = [[seconds_each(chain, following, rows) for chain in chains] for _ in range(ROUNDS)]
    return feeding, (1e6 * np.median(seconds, axis=0).mean(axis=1)).tolist()


def run():
    """Print a Markdown table, and return the cost after 100,000 tokens ÷ that after 1,000, by case."""
    vocabulary = Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids())
    ordinary = llama3_encoding().encode("\n".join(dict.fromkeys(topics.values())))
    assert len(ordinary) >= LONG + TIMED
    texts = {"ordinary": ordinary, "one token": llama3_encoding().encode(" no") * (LONG + TIMED)}
    rows = zipf_logits(len(vocabulary), rows=8)
    print(
        "| Step, then | Text | µs after 1,000 | after 100,000 | Ratio | µs to feed a token: 1,000 | 100,000 |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for name, builder in STEPS.items():
        for ending, finish in ENDINGS.items():
            for text, tokens in texts.items():
                feeding, (short, long) = measure(finish(builder), vocabulary, tokens, rows)
                ratios[name, ending, text] = long / short
                print(f"| {name}, {ending} | {text} | {short:.0f} | {long:.0f} | {long / short:.2f} ", end="")
                print(f"| {feeding[0]:.1f} | {feeding[1]:.1f} |", flush=True)
    return ratios


if __name__ == "__main__":
    run()
