"""How many values are right, and how many wrong ones pass unreported? Beside llguidance.

    python -m benchmarks.meaning [--models NAME ...] [--cache FOLDER] [--show]

Each model extracts the texts of `meaning_cases.py` greedily, in float32. Both engines get the same prompts
and schemas, with our bounded whitespace. A pass is one row of logits that an answer asked for, with no
drafts. `--cache` keeps the rows (about 5 GB), so that a second run needs few passes.
"""

import argparse
import hashlib
import json
from collections import Counter
from itertools import groupby
from pathlib import Path

import llguidance
import llguidance.hf
import llguidance.numpy
import numpy as np
import torch
from transformers import DynamicCache

from benchmarks.engines import BOUNDED_WHITESPACE
from benchmarks.meaning_cases import CANNOT_HOLD, CASES
from benchmarks.shared_passes import Runner
from nobody_sampler import ConstraintError, JsonSchema, build_sampler
from nobody_sampler.runtimes.following import shared_length
from nobody_sampler.sampling.answers import answer_at
from nobody_sampler.sampling.run import Run

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
MOST_TOKENS = 80


class PeerRun:
    """Greedy picks under llguidance's mask, with the interface of our `Run`."""

    def __init__(self, tokenizer, schema):
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema | BOUNDED_WHITESPACE)
        self._matcher, self._end = llguidance.LLMatcher(tokenizer, grammar), tokenizer.eos_token
        self._mask = llguidance.numpy.allocate_token_bitmask(1, tokenizer.vocab_size)
        self.tokens, self.finished = [], False

    def advance(self, row):
        llguidance.numpy.fill_next_token_bitmask(self._matcher, self._mask)
        allowed = np.unpackbits(self._mask.view(np.uint8), count=len(row), bitorder="little")
        token = int(np.where(allowed, row, -np.inf).argmax())
        self._matcher.consume_token(token)
        self.tokens += [token] * (token != self._end)
        self.finished = token == self._end or len(self.tokens) >= MOST_TOKENS


class Batch:
    """Rows of logits for sequences that may go back. The cache only grows; what is taken back is masked."""

    def __init__(self, model, prompts):
        shared = prompts[0][: min(shared_length(prompts[0], each) for each in prompts) - 1]
        self._model, self._cache = model, DynamicCache()
        model(torch.tensor([shared]), past_key_values=self._cache, logits_to_keep=1)
        self._cache.batch_repeat_interleave(len(prompts))
        self._held = [list(enumerate(shared)) for _ in prompts]  # (column in the cache, token)

    def keep(self, indexes):
        if len(indexes) < len(self._held):
            self._cache.batch_select_indices(torch.tensor(indexes))
            self._held = [self._held[index] for index in indexes]

    def rows(self, sequences):
        for held, tokens in zip(self._held, sequences, strict=True):
            del held[shared_length([token for _, token in held], tokens[:-1]) :]
        width = max(len(tokens) - len(held) for held, tokens in zip(self._held, sequences, strict=True))
        end = self._cache.get_seq_length() + width
        fed, places = torch.zeros(2, len(sequences), width, dtype=torch.long)
        seen = torch.zeros(len(sequences), end, dtype=torch.long)
        for index, (held, tokens) in enumerate(zip(self._held, sequences, strict=True)):
            new = tokens[len(held) :]
            fed[index, -len(new) :] = torch.tensor(new)
            places[index, -len(new) :] = torch.arange(len(held), len(tokens))
            held += enumerate(new, end - len(new))
            seen[index, [column for column, _ in held]] = 1
        inputs = {"attention_mask": seen, "position_ids": places, "past_key_values": self._cache}
        return self._model(fed, **inputs, logits_to_keep=1).logits[:, -1].numpy()


@torch.no_grad()
def drive(model, prompts, runs, folder):
    """Run each to its end, and return how many rows each asked for."""
    passes = [0] * len(runs)

    def sequence(index):
        return prompts[index] + list(runs[index].tokens)

    def file(index):
        return (
            folder / f"{hashlib.sha1(repr((model.name_or_path, sequence(index))).encode()).hexdigest()}.npy"
        )

    def needs_the_model(index):
        while folder and not runs[index].finished and file(index).exists():
            runs[index].advance(np.load(file(index)))
            passes[index] += 1
        return not runs[index].finished

    live = list(filter(needs_the_model, range(len(runs))))
    batch = live and Batch(model, [prompts[index] for index in live])
    while live:
        for index, row in zip(live, batch.rows(list(map(sequence, live))), strict=True):
            if folder:
                np.save(file(index), row)
            runs[index].advance(row)
            passes[index] += 1
        if kept := [place for place, index in enumerate(live) if needs_the_model(index)]:
            batch.keep(kept)
        live = [live[place] for place in kept]
    return passes


def is_right(value, true):
    spelled = f"{value:.10g}" if isinstance(value, float) else str(value)
    return true != CANNOT_HOLD and spelled.casefold() == true.casefold()


def score(case, text, passes, reported=(), is_refused=False):
    """The counts for one answer. All the values of one that is cut off count as wrong, and as reported."""
    try:
        data = json.loads(text)
    except json.JSONDecodeError:
        data, reported = {}, [f"/{key}" for key in case.values]
    counts = Counter({"ordinary passes" if case.is_ordinary else "other passes": passes})
    for key, true in case.values.items():
        right, told = key in data and is_right(data[key], true), f"/{key}" in reported
        counts["right" if right else "wrong, reported" if told else "wrong, not reported"] += 1
        counts.update({"false alarms": right and told, "cannot hold": true == CANNOT_HOLD})
        counts["cannot hold, reported"] += true == CANNOT_HOLD and told
    all_right = counts["right"] == len(case.values)
    return counts + Counter({"right answers": all_right, "refused": all_right and is_refused})


def is_refused(answer):
    try:
        answer.parsed()
    except ConstraintError:
        return True
    return False


def measure(name, folder, show):
    """The counts for each engine."""
    runner, totals = Runner(name), {"nobody-sampler": Counter(), "llguidance": Counter()}
    peer_tokens = llguidance.hf.from_tokenizer(runner.tokenizer)
    for _, group in groupby(CASES, lambda case: case.kind):
        cases = list(group)
        prompts = [runner.encode([{"role": "user", "content": case.prompt}]) for case in cases]
        config = build_sampler().constrain(JsonSchema(cases[0].schema)).max_tokens(MOST_TOKENS).greedy()
        ours = [Run(chain.setup, chain.now) for chain in (config.compile(runner.vocabulary) for _ in cases)]
        theirs = [PeerRun(peer_tokens, case.schema) for case in cases]
        passes = zip(*(drive(runner.model, prompts, runs, folder) for runs in (theirs, ours)), strict=True)
        for case, run, peer, (peer_passes, our_passes) in zip(cases, ours, theirs, passes, strict=True):
            answer = answer_at(run.setup, run.now)
            counts = score(case, answer.text, our_passes, answer.overruled, is_refused(answer))
            totals["nobody-sampler"] += counts
            totals["llguidance"] += score(case, runner.text(peer.tokens), peer_passes)
            if show and (counts["wrong, not reported"] or answer.overruled):
                print(*case.values.values(), "|", *answer.text.split(), answer.overruled, flush=True)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--cache", type=Path, help="a folder for the rows of logits")
    parser.add_argument("--show", action="store_true", help="print each answer that is not simply right")
    options = parser.parse_args()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    print(
        "| Model | Engine | Right values | Wrong, reported | Wrong, not reported | Cannot be held: reported "
        "| False alarms | Right answers refused | Passes, ordinary texts | Passes, the others |"
    )
    print("|---|---|" + "--:|" * 8)
    for name in options.models:
        for engine, n in measure(name, options.cache, options.show).items():
            cells = [
                name.rpartition("/")[2],
                engine,
                n["right"],
                n["wrong, reported"],
                n["wrong, not reported"],
            ]
            cells += [f"{n['cannot hold, reported']} / {n['cannot hold']}", n["false alarms"]]
            cells += [f"{n['refused']} / {n['right answers']}", n["ordinary passes"], n["other passes"]]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
