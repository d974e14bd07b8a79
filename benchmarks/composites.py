"""What free text costs, with Llama 3's tokens: `python -m benchmarks.composites`.

We time `chain.sample` inside free text, beside the same chain with no constraint. They take
turns at the same rows of logits, on one thread, and both have seen those rows before. A figure is the mean
over the rows of each row's median time.
"""

from time import thread_time

import numpy as np

from benchmarks.chain_cases import CHAINS
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import zipf_logits
from nobody_sampler import Concat, FreeText, JsonSchema, Vocabulary

ROUNDS = 45
REPORT = Concat(FreeText(excluding=["```"]), "```json\n", JsonSchema({"type": "object"}), "\n```")


def prose_logits(vocabulary):
    """Rows whose likely tokens are words, so that a pick stays in the free text."""
    rows = zipf_logits(len(vocabulary))
    is_word = np.array([text.strip().isalpha() for text in vocabulary.texts])
    return np.where(is_word | (rows < 4), rows, rows - 14)


def time_picks(chains, rows):
    buffer, seconds = np.empty_like(rows[0]), np.empty((ROUNDS, len(chains), len(rows)))
    for turn, timed in enumerate(seconds):
        order = np.roll(range(len(chains)), turn).tolist()  # whoever goes first finds the row colder
        for index, row in enumerate(rows):
            for chain, times in ((chains[which], timed[which]) for which in order):
                buffer[:] = row
                started = thread_time()
                chain.sample(buffer)
                times[index] = thread_time() - started
        for chain in chains:
            chain.reset()
    return 1e6 * np.median(seconds, axis=0).mean(axis=1)


def free_text(vocabulary):
    rows = prose_logits(vocabulary)
    print("| µs for a pick | No constraint | `FreeText()` | Ratio | Prose before JSON | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (config, _) in CHAINS.items():
        chains = [config.replace(constraint=each).compile(vocabulary) for each in (None, FreeText(), REPORT)]
        plain, *others = time_picks(chains, rows)
        print(f"| {name} | {plain:.0f} |", *(f"{time:.0f} | {time / plain:.2f} |" for time in others))


if __name__ == "__main__":
    free_text(Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids()))
