"""JSON masks against llguidance and xgrammar, on MaskBench with Llama 3's tokens.

    python -m benchmarks.masks --data FOLDER

The engines take turns on each schema, in one process and one thread, with the collector on. We time the
mask and the accept of every token of every valid text, where both we and llguidance allow them all. One
vocabulary serves the whole run and starts cold.
"""

import argparse
import gc
import json
import time
from contextlib import suppress

import numpy as np

from benchmarks.corpus import add_data_option, maskbench
from benchmarks.engines import Llguidance, Ours, Xgrammar, replay
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler.masking.memo import SHARED

clock = time.perf_counter_ns
XGRAMMAR_LONGEST = 600  # characters of a schema; on some longer ones it takes minutes
PHASES = ("first", "again", "compile")


def time_schema(engine, schema, texts):
    """Nanoseconds per token the first time and again, and to the first mask; None if the engine fails."""
    with suppress(ValueError, RuntimeError):
        start = clock()
        calls = engine.start("json_schema", schema)
        calls[0]()
        to_first_mask = clock() - start
        passes = [[replay(engine, calls, tokens, clock) for tokens in texts] for _ in range(2)]
        if None not in passes[0]:
            first, again = (np.concatenate(times) for times in passes)
            return {"first": first, "again": again, "compile": np.array([to_first_mask])}
    return None


def measure(engines, cases, encode):
    """For each engine and phase, all times in microseconds, on the schemas that all the engines pass."""
    times = {engine.name: {phase: [] for phase in PHASES} for engine in engines}
    for case in cases:
        if texts := [encode(text) for text, valid in case.tests if valid]:
            results = [time_schema(engine, case.schema, texts) for engine in engines]
            for engine, result in zip(engines, results, strict=True) if None not in results else ():
                for phase in PHASES:
                    times[engine.name][phase].append(result[phase])
    return {name: {p: np.concatenate(t) / 1000 for p, t in phases.items()} for name, phases in times.items()}


def summary(times):
    first = times["first"]
    return {
        "JSON masks, first time: mean": first.mean(),
        "JSON masks, first time: p50": np.percentile(first, 50),
        "JSON masks, first time: p99": np.percentile(first, 99),
        "JSON masks, same texts again: mean": times["again"].mean(),
        "Schema to first mask: p50": np.percentile(times["compile"], 50),
    }


def compare(ours, peer, cases, encoding, extra=None):
    """Print one table, and return ours divided by the peer's."""
    times = measure([ours, peer], cases, encoding.encode_ordinary)
    mine, theirs = (
        summary(times[engine.name]) | (extra or {}).get(engine.name, {}) for engine in (ours, peer)
    )
    counts = {phase: len(values) for phase, values in times[ours.name].items()}
    print(f"\n{counts['compile']:,} schemas, {counts['first']:,} tokens of {encoding.n_vocab:,} kinds\n")
    print(f"| µs | Ours | {peer.name} | Ratio |\n|---|--:|--:|--:|")
    for row, value in mine.items():
        print(f"| {row} | {value:,.1f} | {theirs[row]:,.1f} | {value / theirs[row]:.3g} |")
    return {row: value / theirs[row] for row, value in mine.items()}


def load(kind, encoding, end_ids):
    start = clock()
    return kind(encoding, end_ids), {"Loading the vocabulary": (clock() - start) / 1000}


def run(data, every=1, encoding=None, peer=Llguidance):
    encoding = encoding or llama3_encoding()
    end_ids = llama3_end_ids(encoding)
    peer(encoding, end_ids)  # so that importing it is not timed
    SHARED.forget()  # an earlier run in this process would have left its terminals
    gc.collect()  # and its garbage
    (ours, our_load), (other, its_load) = (load(kind, encoding, end_ids) for kind in (Ours, peer))
    cases = maskbench(data, every)
    if peer is Xgrammar:
        cases = (case for case in cases if len(json.dumps(case.schema)) <= XGRAMMAR_LONGEST)
    return compare(ours, other, cases, encoding, {ours.name: our_load, other.name: its_load})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--every", type=int, default=1, help="take every nth schema")
    parser.add_argument("--peer", choices=["llguidance", "xgrammar"], default="llguidance")
    arguments = parser.parse_args()
    run(arguments.data, arguments.every, peer=Xgrammar if arguments.peer == "xgrammar" else Llguidance)


if __name__ == "__main__":
    main()
