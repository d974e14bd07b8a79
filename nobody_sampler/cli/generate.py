"""`generate`: stream one answer."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from nobody_sampler.chat import Reply
from nobody_sampler.cli import options
from nobody_sampler.cli.output import REFUSED, remark, report, result
from nobody_sampler.cli.trace import overruled_lines, stream, trace
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.documents import read_json
from nobody_sampler.constraints import ToolCalls
from nobody_sampler.constraints.tools.definitions import openai_tools
from nobody_sampler.errors import SamplerError
from nobody_sampler.files import read_text
from nobody_sampler.limits import DEFAULT_LIMITS
from nobody_sampler.sampling.answers import describe_altered

_CALL_FIELDS = ("name", "arguments", "id", "altered", "overruled")


def generate(
    prompt: options.Prompt,
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = None,
    changes: options.Changes = None,
    json_schema: options.SchemaFile = None,
    regex: options.Pattern = None,
    grammar: options.GrammarSource = None,
    tools_file: Annotated[
        Path | None,
        typer.Option("--tools", metavar="FILE", help="Let the model call the tools in this JSON list."),
    ] = None,
    tool_choice: Annotated[
        str, typer.Option(metavar="CHOICE", help="auto, required, none, or the name of the tool to call.")
    ] = "auto",
    tool_format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="How the model writes a call, if its template does not show that."),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help=f"The most tokens. Without it: the preset's, or else {options.DEFAULT_MAX_TOKENS}.",
        ),
    ] = None,
    may_shorten: options.MayShorten = None,
    seed: options.Seed = None,
    system: options.System = None,
    traced: Annotated[
        bool, typer.Option("--trace", help="Show each token's probability, and which tokens were steered.")
    ] = False,
) -> None:
    """Answer a prompt with a local model."""
    constraint = options.chosen_constraint(json_schema, regex, grammar)
    listed = [] if tools_file is None else _read_tools(tools_file)
    tools = ToolCalls(listed, tool_format) if listed and tool_format else listed
    message = options.message(prompt)
    fields = {"constraint": constraint, "max_tokens": max_tokens, "may_shorten": options.leave(may_shorten)}
    chat = options.open_chat(model, preset, changes, system, seed=seed, **fields)
    options.limit_tokens(chat)
    reply = chat.ask(message, tools=tools, tool_choice=tool_choice, logprobs=1 if traced else None)
    if traced:
        trace(reply, Console())
    else:
        stream(reply)
        for line in overruled_lines(reply):
            remark(line)
    _describe(reply, chat.sampler_config)
    try:
        for call in reply.tool_calls:
            result(json.dumps({name: getattr(call, name) for name in _CALL_FIELDS}, ensure_ascii=False))
        reply.check()
    except SamplerError as error:
        if reply.finish_reason != "length":  # that has been said, in the command's own terms
            report(error)
        raise typer.Exit(REFUSED) from None


def _describe(reply: Reply, config: SamplerConfig) -> None:
    """Say what in the answer is not the model's own."""
    if reply.context_full:
        why, remedy = "to fit the model's context", "Shorten the prompt for more room"
    else:
        why, remedy = f"to fit {config.max_tokens} tokens", "Raise --max-tokens for more room"
    if config.stop_loops:
        why = f"to end a loop, or {why}"
    if reply.finish_reason == "closed":
        remark(f"The answer was closed {why}: it is valid, but may say less. {remedy}.")
    elif reply.finish_reason == "length":
        leave = ", or let values give way with --may-shorten" if config.constraint else ""
        remark(f"The answer was cut off {why}. {remedy}{leave}.")
    if altered := reply.altered:
        remark(describe_altered(altered))


def _read_tools(path: Path) -> list[dict[str, Any]]:
    """A list of tools, or an object that has one under "tools", as a request and MCP's listing do."""
    text = read_text(path, DEFAULT_LIMITS)
    try:
        data = read_json(text)
        return openai_tools(data.get("tools", [data]) if isinstance(data, dict) else data)
    except SamplerError as error:
        raise error.within(file=str(path)) from None
