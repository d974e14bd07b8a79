"""`ToolFormat.from_template` on real templates, with BFCL's calls: `python -m benchmarks.tool_templates`.

Each call is rendered through the template with its keys shuffled, by plain jinja2. It must be accepted and
parse back equal. The same call with an argument missing, repeated, unknown or mistyped must not be accepted.
A template is right only if it then carries whole conversations too, with thinking on and off.
"""

import argparse
import copy
import json
import re
from collections import Counter
from itertools import product
from random import Random

from jinja2.sandbox import SandboxedEnvironment

from benchmarks.conversations import compiled, fault_in_conversation
from benchmarks.corpus import add_data_option
from benchmarks.oracle import validator_for
from nobody_sampler import SamplerError, ToolCalls, ToolFormat, UnsupportedError

QUESTION = {"role": "user", "content": "Which tool is it?"}
# What ends an assistant's turn in these templates, and what closes its reasoning. Both are model-labelled.
ENDS = re.compile(
    r"<EOS>|<\|(im_end|eot_id|eot|call|calls|end_of_text|END_OF_TURN_TOKEN|message_sep|ifm\|im_end"
    r"|content_model_end_sampling|end_of_msg)\|>|<\|end\|>\n|<\|tool_response>|<｜end▁of▁sentence｜>|\[e~\["
    r"|<end_of_sentence>|<SPECIAL_12>|</assistant>|<｜hy_eos"
)
THINKING = {
    "<think>": "</think>",
    "<ifm|think>": "</ifm|think>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",
}


class Renderer:
    """Writes what a model would, between the generation prompt and the end token."""

    def __init__(self, source):
        self._template = compiled(source, SandboxedEnvironment)
        probe = [{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}]
        for self._manner in product((False, True), ("", None), ({}, {"reasoning_content": "", "think": ""})):
            try:
                text = self._render(probe)
            except Exception:
                continue
            if "probe_value" in text and '\\"' not in text and "'probe_key':" not in text:
                self.most_calls = 2 if self._writes_two(probe) else 1
                return
        self.most_calls = 0

    def _writes_two(self, probe):
        try:
            return self._render(probe * 2).count("probe_value") == 2
        except ValueError:
            return False

    def _render(self, calls, later=(), **options):
        as_text, content, fields = self._manner
        functions = [
            c | {"arguments": json.dumps(c["arguments"])} if as_text else c for c in copy.deepcopy(calls)
        ]
        tool_calls = [
            {"id": f"call{n:05}", "type": "function", "function": f} for n, f in enumerate(functions)
        ]
        message = {"role": "assistant", "content": content, "tool_calls": tool_calls, **fields}
        # The tools that the prompt lists do not bear on a call, and some templates cannot list an array.
        parameters = {
            "type": "object",
            "properties": {"x": {"type": "string", "description": "x"}},
            "required": [],
        }
        tools = [
            {"type": "function", "function": {"name": "t", "description": "t", "parameters": parameters}}
        ]
        variables = {"bos_token": "", "eos_token": "<EOS>", "functions": "", "datetime": "", "tools": tools}
        variables |= {"add_generation_prompt": bool(later) or not calls, **options}
        text = self._template.render(variables, messages=[QUESTION, *[message] * bool(calls), *later])
        return text.rpartition(QUESTION["content"])[2]

    def ending(self, after_user, has_tools, options):
        """How the plainest prompt ends, after a user's message or else after a tool's result."""
        options = options | ({} if has_tools else {"tools": None})
        if after_user:
            return self._render([], **options)
        result = {"role": "tool", "tool_call_id": "call00000", "content": "the result"}
        text = self._render([{"name": "t", "arguments": {}}], [result], **options)
        return re.split("the result|call00000", text)[-1]

    def turn(self, calls):
        prompt, text = self._render([]), self._render(calls)
        if text.startswith(prompt):
            return ENDS.split(text.removeprefix(prompt))[0]
        # An old turn's reasoning is spelled otherwise than the prompt's.
        opener = next(opener for opener in THINKING if opener in prompt)
        header, _, rest = prompt.partition(opener)
        body = text.removeprefix(header.rstrip()).split(THINKING[opener])[-1]
        return THINKING[opener] * (THINKING[opener] not in rest) + ENDS.split(body)[0]


def bfcl_rows(data):
    """Those with calls, all of them valid and with only declared arguments."""
    rows = map(json.loads, (data / "bfcl" / "rows.jsonl").read_text().splitlines())
    return [row for row in rows if row["calls"] and all(_is_valid(row, call) for call in row["calls"])]


def _schema(row, call):
    return next(
        each["function"]["parameters"] for each in row["tools"] if each["function"]["name"] == call["name"]
    )


def _is_valid(row, call):
    return validator_for(_schema(row, call) | {"additionalProperties": False}).is_valid(call["arguments"])


def _shuffled(value, random):
    if isinstance(value, dict):
        return {key: _shuffled(value[key], random) for key in random.sample(list(value), len(value))}
    return [_shuffled(item, random) for item in value] if isinstance(value, list) else value


def _can_be_judged(call, schema, style):
    """A template of the Python style escapes nothing. A tagged "5" whose schema has no type is also 5."""
    texts = {key: value for key, value in call["arguments"].items() if isinstance(value, str)}
    if style == "python":
        return not any(re.search(r"['\\\n]", text) for text in texts.values())
    untyped = (text for key, text in texts.items() if "type" not in schema["properties"][key])
    return style != "tagged" or not any(
        re.fullmatch(r"[-\d.]+|[\[{].*|true|false|null", text) for text in untyped
    )


def _spoilt(renderer, call, schema):
    """Each kind of wrong call that can be made of this one, as a text."""
    arguments, properties = call["arguments"], schema["properties"]

    def turn(changed):
        return renderer.turn([call | {"arguments": changed}])

    yield "unknown", turn(arguments | {"no_such_key": 1})
    for key in list(arguments)[:1]:
        yield "repeated", turn(arguments | {"no_such_key": arguments[key]}).replace("no_such_key", key)
    for key in schema.get("required", [])[:1]:
        yield "missing", turn({other: value for other, value in arguments.items() if other != key})
    for key in [key for key in arguments if properties[key].get("type", "string") != "string"][:1]:
        yield "mistyped", turn(arguments | {key: "some words"})


def judge(source, rows):
    """The outcome, the format or the cause of its refusal, and how many texts of each kind were tried."""
    renderer, random, counts = Renderer(source), Random(0), Counter()
    try:
        format = ToolFormat.from_template(source)
    except UnsupportedError as error:
        return "refused" if renderer.most_calls else "no calls", error.cause, counts
    assert renderer.most_calls, "a format was found where no call is written"
    for row in rows:
        given = row["calls"][: None if renderer.most_calls > 1 else 1]
        calls = [call | {"arguments": _shuffled(call["arguments"], random)} for call in given]
        if not all(_can_be_judged(call, _schema(row, call), format.style) for call in calls):
            counts["not judged"] += 1
            continue
        constraint, text = ToolCalls(row["tools"], format), renderer.turn(calls)
        found = constraint.parse(text).tool_calls if constraint.matches(text) else []
        parsed = [{"name": call.name, "arguments": call.arguments} for call in found]
        if json.dumps(parsed, sort_keys=True) != json.dumps(calls, sort_keys=True):
            return "WRONG", f"{row['id']}: {text!r} gives {parsed}", counts
        counts["right"] += 1
        for kind, text in _spoilt(renderer, calls[0], _schema(row, calls[0])):
            if constraint.matches(text):
                return "WRONG", f"{row['id']}: {text!r} has an argument that is {kind}", counts
            counts[kind] += 1
    for thinks in (True, False):
        try:
            fault = fault_in_conversation(source, format, renderer, thinks)
        except SamplerError as error:
            fault = error.cause
        if fault:
            return "WRONG", f"with thinking {'on' if thinks else 'off'}, {fault}", counts
    return "right", format, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--every", type=int, default=4, help="each template takes one row in so many")
    arguments = parser.parse_args()
    rows, outcomes, total = bfcl_rows(arguments.data), Counter(), Counter()
    print("| Template | Outcome | Style | Reasoning |\n|---|---|---|---|")
    for index, path in enumerate(sorted((arguments.data / "chat_templates").glob("*.jinja"))):
        outcome, found, counts = judge(path.read_text(), rows[index % arguments.every :: arguments.every])
        outcomes[outcome] += 1
        total += counts
        is_format = isinstance(found, ToolFormat)
        shown = f"{found.style} | {found.reasoning_state if found.reasoning else ''}" if is_format else found
        print(f"| {path.stem} | {outcome} | {shown} |", flush=True)
    print(f"\n{len(rows)} rows; {dict(outcomes)}; {dict(total)}")


if __name__ == "__main__":
    main()
