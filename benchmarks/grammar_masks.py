"""Masks of Lark and GBNF grammars against llguidance and xgrammar, with Llama 3's tokens.

    python -m benchmarks.grammar_masks

The engines take turns on each text, in one process and one thread, with the collector on. We time the mask
and the accept of every token. One vocabulary serves the whole run and starts cold, and no text comes twice.
The texts are made by seeded generators. The first of them, which is the coldest, also has a row of its own.
xgrammar is given only that one, as the rest would take it minutes.
"""

import gc
import time

import numpy as np

from benchmarks.engines import Llguidance, Ours, Xgrammar, replay
from benchmarks.grammar_cases import CASES
from benchmarks.llama3 import llama3_encoding, llama3_end_ids

clock = time.thread_time_ns


def measure(engines, case, texts, encode):
    """For each engine, the microseconds to its first mask, and those of each token of each text."""
    calls, to_first_mask = {}, {}
    for engine in engines:
        start = clock()
        calls[engine] = engine.start(case.syntax, case.grammar)
        calls[engine][0]()
        to_first_mask[engine] = (clock() - start) / 1000
    times = {engine: [] for engine in engines}
    for text in texts:
        for engine in engines:
            timed = replay(engine, calls[engine], encode(text), clock)
            if timed is None:
                raise AssertionError(f"{engine.name} refuses a token of {text!r}")
            times[engine].append(np.array(timed) / 1000)
    return {engine: (to_first_mask[engine], times[engine]) for engine in engines}


def summary(to_first_mask, times):
    together = np.concatenate(times)
    return {
        "mean": together.mean(),
        "p50": np.percentile(together, 50),
        "p99": np.percentile(together, 99),
        "mean of the first text": times[0].mean(),
        "grammar to first mask": to_first_mask,
    }


def run(encoding=None, with_xgrammar=True):
    """Print the table, and return ours divided by llguidance's for each of its rows."""
    encoding = encoding or llama3_encoding()
    kinds = [Ours, Llguidance, *[Xgrammar] * with_xgrammar]
    ours, llguidance, *others = (kind(encoding, llama3_end_ids()) for kind in kinds)
    for syntax, tiny in (("lark", 'start: "a"'), ("gbnf", 'root ::= "a"')):
        for engine in (ours, llguidance):
            engine.start(syntax, tiny)  # so that importing a front end is not timed
    gc.collect()  # the garbage of an earlier run in this process is not this one's
    ratios = {}
    print("\n| µs | Ours | llguidance | Ratio | xgrammar |\n|---|--:|--:|--:|--:|")
    for case in CASES:
        texts, encode = case.texts(), encoding.encode_ordinary
        results = measure([ours, llguidance], case, texts, encode)
        mine, theirs = summary(*results[ours]), summary(*results[llguidance])
        tokens = sum(map(len, results[ours][1]))
        third = {}
        if others and case.syntax == "gbnf":
            (result,) = measure(others, case, texts[:1], encode).values()
            third = {row: f"{value:,.1f}" for row, value in summary(*result).items() if "first" in row}
        for row, value in mine.items():
            ratio = ratios[f"{case.name}: {row}"] = value / theirs[row]
            label = f"{case.name}: {row}" + (f" of {tokens:,} tokens" if row == "mean" else "")
            print(f"| {label} | {value:,.1f} | {theirs[row]:,.1f} | {ratio:.2f} | {third.get(row, '')} |")
    return ratios


if __name__ == "__main__":
    run()
