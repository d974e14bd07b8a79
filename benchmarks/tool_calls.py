"""Are a small model's tool calls valid, and right? Unconstrained, under xgrammar's structural tag, and ours.

    python -m benchmarks.tool_calls [--rows 100] [--save FILE]

granite-4.0-350m answers BFCL rows greedily, with `tool_choice="auto"`. The rows are a seeded sample of those
whose prompt is short. One reader, which shares no code with ours, scores all three texts. A call is valid if
it is closed, is JSON, names a tool, and has only that tool's arguments, which `jsonschema` accepts. A row is
right if its calls, in any order, are those that BFCL accepts; where no tool fits, that is none.
"""

import argparse
import json
import random
import re
from collections import Counter
from itertools import permutations
from pathlib import Path

import jsonschema
import numpy as np
import xgrammar

from benchmarks.corpus import add_data_option
from benchmarks.shared_passes import Runner
from nobody_sampler import ToolCalls, ToolFormat, build_sampler

MODEL = "ibm-granite/granite-4.0-350m"
LONGEST_PROMPT, MAX_TOKENS, BATCH = 512, 200, 20
CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


class Xgrammar:
    """A greedy pick under xgrammar's own tag for Qwen 3, whose format granite shares."""

    def __init__(self, compiler, tools, size):
        tag = xgrammar.get_model_structural_tag("qwen_3", tools, reasoning="disabled")
        self._matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
        self._mask, self.finish_reason = xgrammar.allocate_token_bitmask(1, size), None

    def sample(self, logits):
        self._matcher.fill_next_token_bitmask(self._mask)
        allowed = np.unpackbits(self._mask.numpy().view(np.uint8), count=len(logits), bitorder="little")
        token = int(np.where(allowed, logits, -np.inf).argmax())
        self._matcher.accept_token(token)
        self.finish_reason = "stop" if self._matcher.is_terminated() else None
        return token


def short_rows(data, encode, count):
    """A sample of rows, each with its `prompt` in tokens."""
    rows = [json.loads(line) for line in (data / "bfcl" / "rows.jsonl").read_text().splitlines()]
    random.Random(0).shuffle(rows)
    encoded = (row | {"prompt": encode(row["messages"], tools=row["tools"])} for row in rows)
    short = (row for row in encoded if len(row["prompt"]) <= LONGEST_PROMPT)
    return [row for _, row in zip(range(count), short, strict=False)]


def read_calls(text, tools):
    """Each call that the text begins, or None in the place of one that is not valid."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    for body, closer in CALL.findall(text):
        try:
            call = json.loads(body)
            jsonschema.validate(call["arguments"], {"additionalProperties": False} | schemas[call["name"]])
            yield call if closer else None
        except (ValueError, KeyError, TypeError, jsonschema.ValidationError):
            yield None


def is_acceptable(value, wanted):
    """As in BFCL: an object lists the choices for each key, "" for none, and strings are compared loosely."""
    if isinstance(wanted, dict):
        choices = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
        return (
            isinstance(value, dict)
            and value.keys() <= choices.keys()
            and all(any(is_acceptable(value.get(key, ""), one) for one in choices[key]) for key in choices)
        )
    if isinstance(wanted, list):
        return (
            isinstance(value, list) and len(value) == len(wanted) and all(map(is_acceptable, value, wanted))
        )
    if isinstance(wanted, str) and isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", value).lower() == re.sub(r"[ ,./\-_*^]", "", wanted).lower()
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def score(row, text):
    calls, wanted = list(read_calls(text, row["tools"])), row["acceptable"]
    is_right = (
        None not in calls
        and len(calls) == len(wanted)
        and any(
            all(
                call["name"] in one and is_acceptable(call["arguments"], one[call["name"]])
                for call, one in zip(order, wanted, strict=True)
            )
            for order in permutations(calls)
        )
    )
    kind = "needing" if wanted else "idle"
    return Counter(
        {"calls": len(calls), "valid": len(calls) - calls.count(None), kind: 1, f"{kind} right": is_right}
    )


def answers(runner, rows):
    """Yield each row with its three texts, and with what our budget altered."""
    vocabulary, size = runner.vocabulary, runner.model.config.vocab_size
    format = ToolFormat.from_template(runner.tokenizer.chat_template)
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(runner.tokenizer, vocab_size=size), max_threads=1
    )
    plain, rows = build_sampler().max_tokens(MAX_TOKENS), sorted(rows, key=lambda row: len(row["prompt"]))
    for batch in (rows[start : start + BATCH] for start in range(0, len(rows), BATCH)):
        ours = [
            plain.constrain(ToolCalls(row["tools"], format=format)).may_shorten().greedy() for row in batch
        ]
        samplers = {
            "unconstrained": [plain.greedy().compile(vocabulary) for _ in batch],
            "xgrammar": [Xgrammar(compiler, row["tools"], size) for row in batch],
            "ours": [config.compile(vocabulary) for config in ours],
        }
        written = runner.generate([row["prompt"] for row in batch], samplers, MAX_TOKENS + 1)
        for index, row in enumerate(batch):
            texts = {name: runner.text(tokens[index]) for name, tokens in written.items()}
            yield row, texts, samplers["ours"][index].altered


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--save", type=Path, help="a file to which each row's texts are added, as JSON lines")
    options, runner = parser.parse_args(), Runner(MODEL)
    totals, altered_rows = {}, 0
    for row, texts, altered in answers(runner, short_rows(options.data, runner.encode, options.rows)):
        altered_rows += bool(altered)
        for name, text in texts.items():
            totals.setdefault(name, Counter()).update(score(row, text))
        if options.save:
            with options.save.open("a") as file:
                print(json.dumps({"id": row["id"], "altered": altered} | texts), file=file)
    print("| Sampler | Valid calls | Right, where a tool fits | Right, where none does |\n|---|--:|--:|--:|")
    for name, counts in totals.items():
        pairs = (("valid", "calls"), ("needing right", "needing"), ("idle right", "idle"))
        print(f"| {name} |", " | ".join(f"{counts[part]:d} / {counts[whole]}" for part, whole in pairs), "|")
    print(f"\nOur budget of {MAX_TOKENS} tokens altered {altered_rows} of the rows.")


if __name__ == "__main__":
    main()
