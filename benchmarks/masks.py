"""JSON masks against llguidance, xgrammar and GLRMask, on MaskBench with Llama 3's tokens.

    python -m benchmarks.masks --data FOLDER

The engines take turns on each schema, in one process and one thread, with the collector on and the objects
that exist after loading frozen. We take the CPU time of the mask and the accept of every token of every valid
text, where both engines allow them all. One vocabulary serves the whole run, and starts as it was loaded. A
request is the compiling and the first text of a schema.
"""

import argparse
import gc
import json
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import numpy as np

from benchmarks.corpus import add_data_option, maskbench
from benchmarks.engines import Glrmask, Llguidance, Ours, Xgrammar, frozen, replay
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler.caches import PROCESS

clock = time.process_time_ns  # GLRMask compiles on a thread of its own
PEERS = {peer.name.lower(): peer for peer in (Llguidance, Xgrammar, Glrmask)}
LONGEST = {Xgrammar: 600, Glrmask: 5000}  # characters of a schema; on some longer ones they take minutes
PHASES = ("first", "again", "compile", "request")
WARM_UP = (0, 25, 100, 400, 1600)  # the schemas at which the curve has its steps


def time_schema(engine, kind, schema, texts):
    """Nanoseconds per token the first time and again, and to the first mask; None if the engine fails."""
    with suppress(ValueError, RuntimeError):
        start = clock()
        calls = engine.start(kind, schema)
        calls[0]()
        to_first_mask = clock() - start
        passes = [[replay(engine, calls, tokens, clock) for tokens in texts] for _ in range(2)]
        if None not in passes[0]:
            first, again = (np.concatenate(times) for times in passes)
            request = to_first_mask + sum(passes[0][0])
            return {"first": first, "again": again, "compile": [to_first_mask], "request": [request]}
    return None


def measure(engines, kind, cases, encode):
    """For each engine and phase, each schema's times in nanoseconds, if all the engines pass it."""
    times = {engine.name: {phase: [] for phase in PHASES} for engine in engines}
    failures = Counter()
    for case in cases:
        if texts := [encode(text) for text, valid in case.tests if valid]:
            results = [time_schema(engine, kind, case.schema, texts) for engine in engines]
            failures.update(e.name for e, result in zip(engines, results, strict=True) if result is None)
            for engine, result in zip(engines, results, strict=True) if None not in results else ():
                for phase in PHASES:
                    times[engine.name][phase].append(result[phase])
    print("\nSchemas that an engine refused, or whose valid text it blocked:", dict(failures))
    return times


def summary(by_schema):
    times = {phase: np.concatenate(each) / 1000 for phase, each in by_schema.items()}
    first, count = times["first"], len(by_schema["first"])
    curve = {
        f"First time, schemas {start + 1} to {end}: mean": np.concatenate(
            by_schema["first"][start:end]
        ).mean()
        / 1000
        for start, end in pairwise([*(step for step in WARM_UP if step < count / 2 or not step), count])
    }
    return {
        "First time: mean": first.mean(),
        "First time: p50": np.percentile(first, 50),
        "First time: p99": np.percentile(first, 99),
        "First time: worst": first.max(),
        **curve,
        "Same texts again: mean": times["again"].mean(),
        "Schema to first mask: p50": np.percentile(times["compile"], 50),
        "A whole request: p50": np.percentile(times["request"], 50),
        "A whole request: mean": times["request"].mean(),
    }


def compare(ours, peer, kind, cases, encoding, extra=None):
    """Print one table, and return ours divided by the peer's."""
    times = measure([ours, peer], kind, cases, encoding.encode_ordinary)
    mine, theirs = (
        summary(times[engine.name]) | (extra or {}).get(engine.name, {}) for engine in (ours, peer)
    )
    schemas = times[ours.name]["first"]
    tokens = sum(map(len, schemas))
    print(f"\n{kind}: {len(schemas):,} schemas, {tokens:,} tokens of {encoding.n_vocab:,} kinds\n")
    print(f"| µs | Ours | {peer.name} | Ratio |\n|---|--:|--:|--:|")
    for row, value in mine.items():
        print(f"| {row} | {value:,.1f} | {theirs[row]:,.1f} | {value / theirs[row]:.3g} |")
    return {row: value / theirs[row] for row, value in mine.items()}


def load(engine, encoding, end_ids):
    start = clock()
    return engine(encoding, end_ids), {"Loading the vocabulary": (clock() - start) / 1000}


def run(data, every=1, encoding=None, peer=Llguidance, kind="json_schema"):
    encoding = encoding or llama3_encoding()
    end_ids = llama3_end_ids(encoding)
    peer(encoding, end_ids)  # so that importing it is not timed
    PROCESS.forget()  # an earlier run in this process would have left its terminals
    gc.collect()  # and its garbage
    (ours, our_load), (other, its_load) = (load(each, encoding, end_ids) for each in (Ours, peer))
    cases = maskbench(data, every)
    if peer in LONGEST:
        cases = (case for case in cases if len(json.dumps(case.schema)) <= LONGEST[peer])
    with frozen():
        return compare(ours, other, kind, cases, encoding, {ours.name: our_load, other.name: its_load})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--every", type=int, default=1, help="take every nth schema")
    parser.add_argument("--peer", choices=PEERS, default="llguidance")
    arguments = parser.parse_args()
    run(arguments.data, arguments.every, peer=PEERS[arguments.peer])


if __name__ == "__main__":
    main()
