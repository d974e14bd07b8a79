"""How many fields of an extracted record are right when tokens are short? Beside llguidance.

    python -m benchmarks.extraction [--models 135M 360M] [--budgets 48 64 128]

SmolLM2 in float32 extracts three kinds of record, greedily, in one batch for each kind. llguidance gets the
same language as we do: a closed object, with our bounded whitespace. It does not know the budget, so it runs
once and its tokens are cut at each; "repaired" then passes the text through json-repair. "No budget" stops at
256 tokens. A field is scored wherever the text can be read as a JSON object, even if the record is not valid.
An answer is "trimmed" if it would have fitted, and has an `altered` value all the same.
"""

import argparse
import json
from collections import Counter

import json_repair
import llguidance
import llguidance.hf
import llguidance.numpy
import numpy as np
import pydantic

from benchmarks.engines import BOUNDED_WHITESPACE
from benchmarks.extraction_cases import TASKS
from benchmarks.shared_passes import Runner
from nobody_sampler import JsonSchema, SamplerConfig, build_sampler
from nobody_sampler.chat.messages import with_schema

NO_BUDGET = 256


class Llguidance:
    """A greedy pick under llguidance's mask, with the part of a chain's interface that `generate` uses."""

    def __init__(self, tokens, record):
        schema = record.model_json_schema() | {"additionalProperties": False} | BOUNDED_WHITESPACE
        self._matcher = llguidance.LLMatcher(tokens, llguidance.LLMatcher.grammar_from_json_schema(schema))
        self._mask = llguidance.numpy.allocate_token_bitmask(1, tokens.vocab_size)
        self._end, self.finish_reason = tokens.eos_token, None

    def sample(self, logits):
        llguidance.numpy.fill_next_token_bitmask(self._matcher, self._mask)
        allowed = np.unpackbits(self._mask.view(np.uint8), count=len(logits), bitorder="little")
        token = int(np.where(allowed, logits, -np.inf).argmax())
        self._matcher.consume_token(token)
        self.finish_reason = "stop" if token == self._end else None
        return token


def score(task, texts):
    counts = Counter(answers=len(texts), fields=3 * len(texts))
    for text, (_, expected) in zip(texts, task.rows, strict=True):
        try:
            data = json.loads(text)
            found = [data.get(name) for name in task.scored]
            spelled = [f"{value:.10g}" if isinstance(value, float) else str(value) for value in found]
            counts["right"] += sum(
                a.casefold() == b.casefold() for a, b in zip(spelled, expected, strict=True)
            )
            task.record.model_validate_json(text)
            counts["valid"] += 1
        except (AttributeError, json.JSONDecodeError, pydantic.ValidationError):
            continue
    return counts


def measure(runner, task, budgets):
    """The counts for each (budget, row of the table)."""
    constraint = JsonSchema(task.record)
    chats = [[{"role": "user", "content": task.prompt(text)}] for text, _ in task.rows]
    prompts = list(map(runner.encode, chats))
    shown = [runner.encode(with_schema(chat, constraint)) for chat in chats]
    plain = build_sampler().constrain(constraint)
    preset = SamplerConfig.load("best_effort").to_builder().constrain(constraint)
    places = [f"/{name}" for name in task.record.model_fields if name not in task.scored]
    builders = {
        "`max_tokens` alone": plain,
        "`may_shorten()`": plain.may_shorten(),
        "`may_shorten` the prose and the list": plain.may_shorten(*places),
        "`reserve_tokens(0)`": plain.reserve_tokens(0),
        "preset `best_effort`": preset,
    }

    def chains(builder):
        return [builder.greedy().compile(runner.vocabulary) for _ in prompts]

    ours = {("none", "no budget"): chains(plain)}
    ours |= {(n, name): chains(each.max_tokens(n)) for n in budgets for name, each in builders.items()}
    peer_tokens = llguidance.hf.from_tokenizer(runner.tokenizer)
    written = runner.generate(
        prompts, ours | {"peer": [Llguidance(peer_tokens, task.record) for _ in prompts]}, NO_BUDGET
    )
    theirs, free = written.pop("peer"), written["none", "no budget"]
    written |= runner.generate(
        shown,
        {(n, "`may_shorten()`, `show_schema`"): chains(plain.may_shorten().max_tokens(n)) for n in budgets},
        NO_BUDGET,
    )
    results = {row: score(task, list(map(runner.text, tokens))) for row, tokens in written.items()}
    for budget in budgets:
        for name in builders:
            for chain, unlimited in zip(ours[budget, name], free, strict=True):
                if len(unlimited) <= budget:
                    results[budget, name].update(fitting=1, trimmed=bool(chain.altered))
        cut = [runner.text(tokens[:budget]) for tokens in theirs]
        results[budget, "llguidance"] = score(task, cut)
        results[budget, "llguidance, repaired"] = score(task, list(map(json_repair.repair_json, cut)))
    return {row: results[row] for n in (*budgets, "none") for row in results if row[0] == n}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["135M", "360M"])
    parser.add_argument("--budgets", type=int, nargs="+", default=[48, 64, 128])
    options = parser.parse_args()
    print("| Model | `max_tokens` | Sampler | Valid | Fields right | Trimmed |\n|---|--:|---|--:|--:|--:|")
    for size in options.models:
        runner, totals = Runner(f"HuggingFaceTB/SmolLM2-{size}-Instruct"), {}
        for task in TASKS:
            for row, counts in measure(runner, task, options.budgets).items():
                totals.setdefault(row, Counter()).update(counts)
        for (budget, name), counts in totals.items():
            valid, right = (
                f"{counts['valid']} / {counts['answers']}",
                f"{counts['right']} / {counts['fields']}",
            )
            trimmed = f"{counts['trimmed']} / {counts['fitting']}" if counts["fitting"] else ""
            print(f"| {size} | {budget} | {name} | {valid} | {right} | {trimmed} |", flush=True)


if __name__ == "__main__":
    main()
