"""Masks for 100 of GitHub's MCP tools, against xgrammar, with Llama 3's tokens.

    python -m benchmarks.tool_masks --data FOLDER

Both engines get the tools in the hermes format, and replay turns of prose and one call, on one thread. Each
starts cold. In every later request one tool has changed, and each engine may use what it has cached.
"""

import argparse
import gc
import json
from time import thread_time_ns

import numpy as np

from benchmarks.corpus import add_data_option
from benchmarks.engines import Ours, Xgrammar, replay
from benchmarks.llama3 import llama3_encoding, llama3_end_ids
from nobody_sampler.caches import PROCESS

TOOLS, REQUESTS, TURNS = 100, 6, 20
ROWS = ("to the first mask", "mean mask", "mean mask, same turns again", "compile and one turn")
EXAMPLES = {"string": "Fix the flaky upload test", "number": 42, "integer": 42, "boolean": True}


def example(schema):
    """A value with every declared key, in the schema's order, which xgrammar needs."""
    schema = (schema.get("anyOf") or schema.get("oneOf") or [schema])[0]
    kind = schema.get("type", "string")
    kind = kind if isinstance(kind, str) else kind[0]
    if "enum" in schema:
        return schema["enum"][0]
    if kind == "object":
        return {key: example(each) for key, each in schema.get("properties", {}).items()}
    return [example(schema.get("items", {}))] if kind == "array" else EXAMPLES[kind]


def request(schemas, number):
    """The tools, of which one is new, and turns that call that tool and some of the others."""
    changed = list(schemas)[number]
    properties = schemas[changed].get("properties", {}) | {f"note_{number}": {"type": "string"}}
    schemas = schemas | {changed: schemas[changed] | {"properties": properties}}
    tools = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in schemas.items()]
    called = list(schemas)[number :: TOOLS // TURNS]
    calls = (json.dumps({"name": name, "arguments": example(schemas[name])}) for name in called)
    return tools, [f"I will ask GitHub for that.\n<tool_call>\n{call}\n</tool_call>" for call in calls]


def measure(engine, tools, turns):
    """Microseconds for each of `ROWS`."""
    started = thread_time_ns()
    calls = engine.start("tools", tools)
    calls[0]()
    to_first_mask = thread_time_ns() - started
    first, again = ([replay(engine, calls, tokens, thread_time_ns) for tokens in turns] for _ in range(2))
    assert None not in first, f"{engine.name} refused a turn"
    means = np.concatenate(first).mean(), np.concatenate(again).mean()
    return np.array([to_first_mask, *means, to_first_mask + sum(first[0])]) / 1000


def run(data):
    """Print the table, and return ours divided by xgrammar's."""
    listed = json.loads((data / "grammars" / "schemas" / "github_mcp_tools.json").read_bytes())
    schemas, encoding = dict(list(listed.items())[:TOOLS]), llama3_encoding()
    PROCESS.forget()
    gc.collect()
    engines = [Ours(encoding, llama3_end_ids()), Xgrammar(encoding, llama3_end_ids(), caches=True)]
    figures = []
    for number in range(REQUESTS):
        tools, texts = request(schemas, number)
        turns = [encoding.encode_ordinary(text) for text in texts]
        figures.append(np.transpose([measure(engine, tools, turns) for engine in engines]))
    names = [f"{which}: {row}" for which in ("First request", "One tool changed") for row in ROWS]
    rows = dict(zip(names, [*figures[0], *np.mean(figures[1:], axis=0)], strict=True))
    print("\n| µs | Ours | xgrammar | Ratio |\n|---|--:|--:|--:|")
    for name, (ours, theirs) in rows.items():
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.3g} |")
    return {name: ours / theirs for name, (ours, theirs) in rows.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_option(parser)
    run(parser.parse_args().data)
