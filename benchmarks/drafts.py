"""What drafts save in a `Chat`, with real models in float32: `python -m benchmarks.drafts`.

SmolLM2-135M extracts records, and granite-4.0-350m calls BFCL's tools, greedily. Three chats share a model
and take turns at each prompt: with `drafts` False, None and True. Each has a vocabulary of its own, so it can
guess only from its own earlier replies, which were to other prompts. A reply's time includes the prompt's.
"""

import argparse
import copy
from collections import Counter
from time import process_time

from benchmarks.corpus import add_data_option
from benchmarks.extraction_cases import TASKS
from benchmarks.shared_passes import Runner
from benchmarks.tool_calls import MODEL, short_rows
from nobody_sampler import Chat, SamplerConfig, build_sampler

SETTINGS = (False, None, True)
TEXTS_OF_A_KIND, TOOL_ROWS = 8, 8


def extractions(runner, data):
    preset = SamplerConfig.load("extraction").to_builder().max_tokens(128)
    for task in TASKS:
        config = preset.constrain_with_json_schema(task.record).build()
        for text, _ in task.rows[:TEXTS_OF_A_KIND]:
            yield config, task.prompt(text), None


def tool_calls(runner, data):
    rows = (row for row in short_rows(data, runner.encode, 4 * TOOL_ROWS) if row["calls"])
    for row in list(rows)[:TOOL_ROWS]:
        yield build_sampler().max_tokens(128).greedy(), row["messages"], row["tools"]


def measure(runner, requests):
    """For each setting, its tokens, passes and seconds, and how many replies equal those without drafts."""
    chats = {
        drafts: Chat.from_transformers(runner.model, copy.deepcopy(runner.tokenizer), drafts=drafts)
        for drafts in SETTINGS
    }
    totals, passes = {drafts: Counter() for drafts in SETTINGS}, []
    runner.model.register_forward_hook(lambda *_: passes.append(None))
    for turn, (config, prompt, tools) in enumerate(requests):
        tokens = {}
        for drafts in SETTINGS[turn % 3 :] + SETTINGS[: turn % 3]:  # whoever goes first warms the caches
            chat = chats[drafts]
            chat.reset_history()
            chat.set_sampler_config(config)
            passes.clear()
            started = process_time()
            reply = chat.ask(prompt, tools=tools)
            reply.completed()
            tokens[drafts] = reply.token_ids
            totals[drafts].update(
                seconds=process_time() - started, passes=len(passes), tokens=len(reply.token_ids), replies=1
            )
        for drafts in SETTINGS:
            totals[drafts]["same"] += tokens[drafts] == tokens[False]
    return totals


def run(data):
    print("\n| Work | `drafts` | Passes a token | Time ÷ without | Same tokens |\n|---|---|--:|--:|--:|")
    works = {
        "Extraction": ("HuggingFaceTB/SmolLM2-135M-Instruct", extractions),
        "Tool calls": (MODEL, tool_calls),
    }
    for name, (model, requests) in works.items():
        runner = Runner(model)
        totals = measure(runner, requests(runner, data))
        for drafts, counts in totals.items():
            ratios = counts["passes"] / counts["tokens"], counts["seconds"] / totals[False]["seconds"]
            same = f"{counts['same']} / {counts['replies']}"
            print(f"| {name} | {drafts} | {ratios[0]:.2f} | {ratios[1]:.2f} | {same} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    run(parser.parse_args().data)
