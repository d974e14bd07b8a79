"""Time and memory as the output grows, and memory over many schemas, with Llama 3's tokens.

    python -m benchmarks.scaling

Each case runs at 2,000 and at 20,000 tokens, on a fresh constraint. Linear growth is a ratio of 10 or less.
Time is the processor's, for each token's mask and accept: the best of three runs, with the collector on.
A short run can end before any full collection, so the ratio is also given with the collector off.
Memory is the peak that tracemalloc sees.
"""

import gc
import itertools
import json
import random
import time
import tracemalloc
from functools import partial

import numpy as np

from benchmarks.footprint import peak_megabytes
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler import Grammar, JsonSchema, Limits, Regex, Vocabulary

LENGTHS = (2_000, 20_000)
_SIZES = itertools.count(2**23)
RIGHT_RECURSIVE = 'root ::= item more\nmore ::= "," root | ""\nitem ::= [a-z]+ | "[" root "]"'
LEFT_RECURSIVE = 'start: start "+" INT | start "*" "(" start ")" | INT\n%import common.INT\n%ignore " "'

# name: (the constraint, the beginning of a text of at least n tokens)
CASES = {
    "String under maxLength": (
        partial(JsonSchema, {"type": "string", "maxLength": 100_000}),
        lambda n: '"' + " the" * n,
    ),
    "Array of objects": (
        partial(JsonSchema, {"type": "array", "items": {"properties": {"id": {"type": "integer"}}}}),
        lambda n: json.dumps([{"id": number} for number in range(n)]),
    ),
    "Object with ever new keys": (
        partial(JsonSchema, {"type": "object"}),
        lambda n: json.dumps({f"key{number}": 0 for number in range(n)}),
    ),
    "JSON that only nests": (partial(JsonSchema, {}), lambda n: '{"a": [' * n),
    "Grammar that only nests": (partial(Grammar.builtin, "arithmetic"), lambda n: "(1 + " * n),
    "Right-recursive list": (partial(Grammar, RIGHT_RECURSIVE), lambda n: "item," * n),
    "Left-recursive sum": (partial(Grammar, LEFT_RECURSIVE), lambda n: "1 + " * n),
    "Counted words": (partial(Regex, r"(?:[a-z]+ ){1,100000}"), lambda n: "word " * n),
}


def fresh(make):
    """Equal constraints share their masks, unless their limits differ."""
    return make(limits=Limits(max_source_bytes=next(_SIZES)))


def follow(constraint, vocabulary, tokens):
    matcher = constraint.compile(vocabulary).matcher()
    row = np.empty((len(vocabulary) + 31) // 32, np.int32)
    for token in tokens:
        matcher.fill_bitmask(row)
        matcher.accept(token)


def milliseconds(make, vocabulary, tokens):
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        follow(fresh(make), vocabulary, tokens)
        times.append(time.process_time() - start)
    return min(times) * 1000


def cost(make, vocabulary, tokens):
    """Milliseconds with the collector and without, and megabytes: separate runs, as tracing is slow."""
    gc.disable()
    without = milliseconds(make, vocabulary, tokens)
    gc.enable()
    with_collector = milliseconds(make, vocabulary, tokens)
    gc.collect()  # it also empties Python's free lists, which would hide the first 2,000 tuples
    tracemalloc.start()
    follow(fresh(make), vocabulary, tokens)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return with_collector, without, peak / 2**20


def memory_over_schemas(vocabulary, count):
    """The peak of resident memory after each fifth of `count` schemas, no two of them alike."""
    peaks = []
    for number in range(1, count + 1):
        properties = {
            f"name{number}": {"type": "string", "maxLength": number},
            f"code{number}": {"type": "string", "pattern": f"^x{number}-[0-9]{{2}}$"},
            "size": {"type": "integer", "minimum": number},
            "kind": {"enum": [f"kind{number}", "other"]},
        }
        constraint = JsonSchema({"type": "object", "properties": properties, "required": list(properties)})
        text = constraint.compile(vocabulary).matcher().completion()
        follow(constraint, vocabulary, [vocabulary.id_of(bytes([byte])) for byte in text])
        if number % (count // 5) == 0:
            peaks.append(round(peak_megabytes(), 1))
    return peaks


def long_unique_enum(size=50_000, written=200):
    """Print the time for a token of a unique array of names, on a vocabulary that starts cold."""
    encoding, rng = llama3_encoding(), random.Random(0)
    vocabulary = Vocabulary.from_tiktoken(encoding, llama3_end_ids())
    words = [
        text[1:].decode().title() for text in vocabulary.texts if text[:1] == b" " and text[1:].isalpha()
    ]
    names = list({f"{rng.choice(words)} {rng.choice(words)}": None for _ in range(2 * size)})[:size]
    matcher = JsonSchema({"uniqueItems": True, "items": {"enum": names}}).compile(vocabulary).matcher()
    row, times = np.empty((len(vocabulary) + 31) // 32, np.int32), []
    for token in encoding.encode_ordinary(json.dumps(rng.sample(names, written))):
        start = time.process_time()
        matcher.fill_bitmask(row)
        matcher.accept(token)
        times.append(1000 * (time.process_time() - start))
    print(f"\nA unique array over {size:,} names: {np.mean(times):.2f} ms a token, {max(times):.0f} at worst")


def run(schemas=10_000):
    """Print the figures, and return each case's ratios of time and memory."""
    encoding = llama3_encoding()
    vocabulary, ratios = Vocabulary.from_tiktoken(encoding, llama3_end_ids()), {}
    print("\n| Case | ms at 2,000 | at 20,000 | Ratio | Collector off | MB at 2,000 | at 20,000 | Ratio |")
    print("|---|" + "--:|" * 7)
    for name, (make, write) in CASES.items():
        tokens = encoding.encode_ordinary(write(LENGTHS[-1]))
        follow(fresh(make), vocabulary, tokens[:200])  # what all constraints share is paid for once
        costs = [cost(make, vocabulary, tokens[:n]) for n in LENGTHS]
        (short_ms, short_off, short_mb), (long_ms, long_off, long_mb) = costs
        by_time, by_memory = ratios[name] = long_ms / short_ms, long_mb / short_mb
        print(f"| {name} | {short_ms:,.1f} | {long_ms:,.1f} | {by_time:.1f} |", end=" ")
        print(f"{long_off / short_off:.1f} | {short_mb:.2f} | {long_mb:.2f} | {by_memory:.1f} |")
    if schemas:
        peaks = memory_over_schemas(vocabulary, schemas)
        print("\n| Schemas |", *(f"{schemas * fifth // 5:,} |" for fifth in range(1, 6)))
        print("|---|" + "--:|" * 5, "\n| Peak MB |", *(f"{peak:.0f} |" for peak in peaks))
    return ratios


if __name__ == "__main__":
    run()
