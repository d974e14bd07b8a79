"""What a whole extraction costs, with SmolLM2-135M in float32: `python -m benchmarks.extract_many`.

Three ways get the same prompts, with the schema shown, and pick greedily: transformers' `generate` under
llguidance, `Chat` one text after another, and `Chat.extract_many`. They take turns at going first. Each has a
tokenizer of its own, so it can guess only from its own earlier replies. Times are the process's CPU time.

The works are three nested records, with one full batch of 8 texts for each, and one flat record for 24 texts.
"""

import argparse
import copy
from collections import Counter
from time import process_time

import llguidance.hf
import torch
from pydantic import BaseModel
from transformers import LogitsProcessorList

from benchmarks.extraction import Llguidance
from benchmarks.extraction_cases import TASKS
from benchmarks.shared_passes import Runner
from nobody_sampler import Chat, JsonSchema, build_sampler
from nobody_sampler.chat.messages import with_schema

INSTRUCTIONS, MOST_TOKENS = "Extract the data from this text as JSON.", 128
SAMPLER = build_sampler().max_tokens(MOST_TOKENS).greedy()
PEER, LOOP, BATCH = "`generate` under llguidance", "`Chat`, one after another", "`extract_many`"


class Contact(BaseModel):
    name: str
    age: int
    city: str


_MOVES = [
    f"{name} moved to {city} last spring, at the age of {age}." for _, (name, age, city) in TASKS[0].rows
]
WORKS = {
    "nested": [(task.record, [text for text, _ in task.rows[:8]]) for task in TASKS],
    "flat": [(Contact, [text for text, _ in TASKS[0].rows] + _MOVES)],
}


def under_llguidance(runner):
    peer_tokens = llguidance.hf.from_tokenizer(runner.tokenizer)

    def extract(text, record):
        messages = with_schema([{"role": "user", "content": f"{INSTRUCTIONS}\n\n{text}"}], JsonSchema(record))
        prompt, peer = torch.tensor([runner.encode(messages)]), Llguidance(peer_tokens, record)

        def masked(_, scores):
            return torch.full_like(scores, -torch.inf).index_fill(
                1, torch.tensor(peer.sample(scores[0].numpy())), 0
            )

        options = {"max_new_tokens": MOST_TOKENS, "logits_processor": LogitsProcessorList([masked])}
        return runner.model.generate(prompt, do_sample=False, **options)[0, prompt.shape[1] :].tolist()

    return lambda texts, record: [extract(text, record) for text in texts]


def in_a_chat(runner, batch_size):
    chat = Chat.from_transformers(runner.model, copy.deepcopy(runner.tokenizer))
    options = {"sampler": SAMPLER, "instructions": INSTRUCTIONS, "batch_size": batch_size, "progress": False}
    return lambda texts, record: [reply.token_ids for reply in chat.extract_many(texts, record, **options)]


def run(works=tuple(WORKS), names=(PEER, LOOP, BATCH)):
    for work in works:
        measure(work, names)


def measure(work, names):
    runner, passes = Runner("HuggingFaceTB/SmolLM2-135M-Instruct"), []
    ways = {PEER: under_llguidance(runner), LOOP: in_a_chat(runner, 1), BATCH: in_a_chat(runner, 8)}
    runner.model.register_forward_hook(lambda *_: passes.append(None))
    totals = {name: Counter() for name in names}
    for turn, (record, texts) in enumerate(WORKS[work]):
        tokens = {}
        for name in names[turn:] + names[:turn]:
            passes.clear()
            started = process_time()
            tokens[name] = ways[name](texts, record)
            totals[name].update(seconds=process_time() - started, passes=len(passes), rows=len(texts))
        for name in names:
            same = sum(ours == alone for ours, alone in zip(tokens[name], tokens[LOOP], strict=True))
            totals[name].update(same=same, tokens=sum(map(len, tokens[name])))
    print(f"\n| {work.title()} records | Tokens | Passes | Seconds | ÷ the row above | Same tokens |")
    print("|---|--:|--:|--:|--:|--:|")
    for above, name in zip((None, *names), names, strict=False):
        counts = totals[name]
        ratio = f"{counts['seconds'] / totals[above]['seconds']:.2f}" if above else ""
        figures = f"{counts['tokens']:,} | {counts['passes']:,} | {counts['seconds']:.1f} | {ratio}"
        print(f"| {name} | {figures} | {counts['same']} / {counts['rows']} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--no-peer", action="store_true", help="leave out llguidance, which takes longest")
    options = parser.parse_args()
    run(options.works, (LOOP, BATCH) if options.no_peer else (PEER, LOOP, BATCH))
