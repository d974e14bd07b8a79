"""Generate from every MaskBench and suite schema that compiles, and have `jsonschema` judge each text.

    python -m benchmarks.soundness --data FOLDER

Each schema gets a random walk under its masks, which must meet no dead end, and two runs of random logits
under a token budget, with 1 and with 25 tokens to spare.
"""

import argparse
import random
import re
from collections import Counter

import numpy as np

from benchmarks.corpus import add_data_option, maskbench, official_suite
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.oracle import assert_valid, validator_for
from benchmarks.walks import straddling_vocabulary, walk
from nobody_sampler import ConfigError, ConstraintError, JsonSchema, Vocabulary, build_sampler


def least_budget(constraint, vocabulary):
    try:
        build_sampler().constrain(constraint).may_shorten().max_tokens(1).build().compile(vocabulary)
    except ConfigError as error:
        return int(re.search(r"at least (\d+)", error.remedy)[1])
    return 1


def generate(constraint, vocabulary, max_tokens, noise, rng):
    """The text that random logits give; `noise` is twice as long as the vocabulary."""
    chain = (
        build_sampler()
        .constrain(constraint)
        .may_shorten()
        .max_tokens(max_tokens)
        .top_k(40)
        .build()
        .compile(vocabulary)
    )
    tokens = []
    while chain.finish_reason is None:
        start = rng.randrange(len(vocabulary))
        tokens.append(chain.sample(noise[start : start + len(vocabulary)]))
    assert chain.finish_reason in ("stop", "closed"), chain.finish_reason
    assert sum(token not in vocabulary.eos_ids for token in tokens) <= max_tokens
    return vocabulary.decode(tokens)


def check(cases, vocabulary):
    """Count the valid texts of each kind, and list the failures."""
    small, rng = straddling_vocabulary(), random.Random(0)
    noise = np.random.default_rng(0).normal(0, 3, 2 * len(vocabulary)).astype(np.float32)
    counts, failures = Counter(), []
    for case in cases:
        try:
            constraint = JsonSchema(case.schema, key_order=rng.choice(["schema", "any"]))
        except ConstraintError:
            continue
        if "\\p{" in constraint.text:  # Python's `re`, which the judge uses, has no such classes
            continue
        counts["schemas"] += 1
        validator = validator_for(case.schema)
        try:
            for text in walk(constraint.compile(small), rng, steps=60):
                assert_valid(validator, text)
                counts["walks"] += 1
            least = least_budget(constraint, vocabulary)
            for spare in (1, 25):
                assert_valid(validator, generate(constraint, vocabulary, least + spare, noise, rng))
                counts[f"{spare} to spare"] += 1
        except Exception as error:  # a crash is a failure to list, like any other
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    return counts, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--every", type=int, default=1, help="take every nth MaskBench schema")
    arguments = parser.parse_args()
    vocabulary = Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids())
    sets = {"suite": official_suite(arguments.data), "maskbench": maskbench(arguments.data, arguments.every)}
    for name, cases in sets.items():
        counts, failures = check(cases, vocabulary)
        print(*failures, f"{name}: {dict(counts)}, {len(failures)} failures", sep="\n", flush=True)


if __name__ == "__main__":
    main()
