"""What 5,000 banned phrases add to a step: `python -m benchmarks.phrases`.

The logits favour the next token of the language reference that ships with Python. The phrases are runs of one
to four words from other parts of it, so many begin in the text and some are completed. A figure is the mean
CPU time of a pick and its accept, refused picks included, in the median of several rounds.
"""

import random
import re
from pydoc_data.topics import topics
from time import process_time

import numpy as np

from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from benchmarks.logits import zipf_logits
from nobody_sampler import SamplerConfig, Vocabulary

PHRASES, TOKENS, ROUNDS = 5_000, 1_000, 7
STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "moral": {"type": "string"}},
    "required": ["story", "moral"],
}


def phrases_from(words):
    rng, phrases = random.Random(0), set()
    while len(phrases) < PHRASES:
        at, length = rng.randrange(len(words)), rng.randint(1, 4)
        if len(phrase := " ".join(words[at : at + length])) >= 12:
            phrases.add(phrase)
    return phrases


def run_once(config, vocabulary, tokens, rows):
    """Microseconds for each token, and how many picks were not the text's own."""
    chain, seconds, refused = config.compile(vocabulary), 0.0, 0
    for position, token in enumerate(tokens):
        row = rows[position % len(rows)].copy()
        row[token] = row.max() + 15
        started = process_time()
        refused += chain.sample(row) != token
        seconds += process_time() - started
    return 1e6 * seconds / len(tokens), refused


def run():
    vocabulary = Vocabulary.from_tiktoken(llama3_encoding(), llama3_end_ids())
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(dict.fromkeys(topics.values())))
    phrases = phrases_from([word.strip(",.") for word in words[2 * TOKENS :]])
    prose = llama3_encoding().encode(" ".join(words[:TOKENS]))[:TOKENS]
    in_json = llama3_encoding().encode('{"story":"') + prose
    rows = zipf_logits(len(vocabulary), rows=8)
    cases = {name: (SamplerConfig.load(name).to_builder(), prose) for name in ("greedy", "chat", "creative")}
    cases["chat, in a JSON string"] = (cases["chat"][0].constrain_with_json_schema(STORY), in_json)

    started = process_time()
    cases["greedy"][0].ban_phrases(phrases).build().compile(vocabulary)
    print(f"Reading the list takes {1000 * (process_time() - started):.0f} ms, once.\n")
    print("| Preset | µs without | µs with 5,000 phrases | Ratio | Picks refused |\n|---|--:|--:|--:|--:|")
    for name, (builder, tokens) in cases.items():
        configs = (builder.build(), builder.ban_phrases(phrases).build())
        rounds = [[run_once(config, vocabulary, tokens, rows) for config in configs] for _ in range(ROUNDS)]
        (without, _), (banning, refused) = np.median(rounds, axis=0)
        share = refused / len(tokens)
        print(f"| {name} | {without:.0f} | {banning:.0f} | {banning / without:.2f} | {share:.1%} |")


if __name__ == "__main__":
    run()
