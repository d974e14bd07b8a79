"""Grammars that people wrote, against llguidance, with Llama 3's tokens.

    python -m benchmarks.real_grammars --data FOLDER

The engines take turns on the first sample text of each grammar, in one process and one thread, with the
collector on and the objects that exist after loading frozen. One vocabulary serves the whole run, and starts
as it was loaded. We take the CPU time of the mask and the accept of every token, the first included. A second
run, on a new vocabulary, times the picks of a min-p chain on logits that favour the text.
"""

import argparse
import json
import time
from contextlib import suppress

import numpy as np

from benchmarks.corpus import add_data_option
from benchmarks.engines import Llguidance, Ours, frozen, replay
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import zipf_logits
from nobody_sampler import Grammar, build_sampler
from nobody_sampler.caches import PROCESS

clock = time.thread_time_ns  # single slow masks matter here, so other processes must not count


def cases(data):
    """Each grammar's name, syntax, source and first sample."""
    for name, texts in json.loads((data / "grammars" / "samples.json").read_bytes()).items():
        syntax = "lark" if name.endswith(".lark") else "gbnf"
        yield name, syntax, (data / "grammars" / name).read_text(encoding="utf-8"), texts[0]


def cold(kind, encoding):
    PROCESS.forget()
    engine = kind(encoding, llama3_end_ids())
    for syntax, tiny in (("lark", 'start: "a"'), ("gbnf", 'root ::= "a"')):
        engine.start(syntax, tiny)  # so that importing a front end is not timed
    return engine


def time_masks(engine, syntax, source, tokens):
    """Milliseconds to compile, and those of each token; None if the engine fails on either."""
    with suppress(Exception):  # llguidance's reader of GBNF raises nothing narrower
        start = clock()
        calls = engine.start(syntax, source)
        compiled = clock() - start
        if times := replay(engine, calls, tokens, clock):
            return compiled / 1e6, np.array(times) / 1e6
    return None


def time_picks(vocabulary, syntax, source, tokens, rows):
    """Milliseconds for each pick and accept."""
    chain = build_sampler().constrain(Grammar(source, syntax=syntax)).min_p(0.05).dist().compile(vocabulary)
    times = []
    for position, token in enumerate(tokens):
        row = rows[position % len(rows)].copy()
        row[token] = 19  # a little above the others
        start = clock()
        chain.sample(row, accept=False)
        chain.accept(token)
        times.append(clock() - start)
    return np.array(times) / 1e6


def run(data):
    """Print the table, and return ours divided by llguidance's."""
    encoding = llama3_encoding()
    grammars = {name: (*rest, encoding.encode_ordinary(text)) for name, *rest, text in cases(data)}
    engines = [cold(kind, encoding) for kind in (Llguidance, Ours)][::-1]
    with frozen():
        masks = {name: [time_masks(engine, *case) for engine in engines] for name, case in grammars.items()}
    rows = zipf_logits(encoding.n_vocab, rows=8)
    vocabulary = cold(Ours, encoding).vocabulary
    with frozen():
        picks = {
            name: time_picks(vocabulary, *grammars[name], rows).max() for name in masks if masks[name][0]
        }
    print(
        "\n| ms | Mean | llguidance | Ratio | Worst mask | llguidance | Worst pick | Compile | llguidance |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, (ours, theirs) in masks.items():
        if ours is None:
            print(f"| {name} | fails |")
            continue
        pick = picks[name]
        (compiled, times), (its_compiled, its_times) = ours, theirs or (np.nan, np.full(1, np.nan))
        mean, its_mean = times.mean(), its_times.mean()
        whole = (compiled + times.sum()) / (its_compiled + its_times.sum())
        ratios.append((mean / its_mean, times.max() / its_times.max(), whole))
        row = (mean, its_mean, mean / its_mean, times.max(), its_times.max(), pick, compiled, its_compiled)
        print(f"| {name} |", *(f"{value:.2f} |".replace("nan", "fails") for value in row))
    names = ("first text: mean", "first text: worst", "compile and first text")
    medians = dict(zip((f"Real grammars, {name}" for name in names), np.nanmedian(ratios, 0), strict=True))
    print("\nMedians of the ratios:", *(f"{name} {ratio:.2f};" for name, ratio in medians.items()))
    print(f"Geometric mean of the means' ratios: {np.exp(np.nanmean(np.log(ratios)[:, 0])):.2f}")
    worst = max(ours[1].max() for ours, _ in masks.values() if ours)
    print(f"Worst mask: {worst:.0f} ms. Worst pick: {max(picks.values()):.0f} ms.")
    return medians


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    run(parser.parse_args().data)
