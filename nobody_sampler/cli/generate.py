"""`generate`: stream one answer."""

from __future__ import annotations

from typing import Annotated

import typer

from nobody_sampler.cli import options
from nobody_sampler.cli.output import remark, result

_DEFAULT_MAX_TOKENS = 512  # a small model that loops would otherwise fill its whole context


def generate(
    prompt: options.Prompt,
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = None,
    json_schema: options.SchemaFile = None,
    regex: options.Pattern = None,
    grammar: options.GrammarSource = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            metavar="N", help=f"The most tokens. Without it: the preset's, or else {_DEFAULT_MAX_TOKENS}."
        ),
    ] = None,
    seed: options.Seed = None,
    system: options.System = None,
) -> None:
    """Answer a prompt with a local model."""
    constraint = options.chosen_constraint(json_schema, regex, grammar)
    message = options.message(prompt)
    chat = options.open_chat(model, preset, system, constraint=constraint, max_tokens=max_tokens, seed=seed)
    if chat.sampler_config.max_tokens is None:
        chat.set_sampler_config(chat.sampler_config.replace(max_tokens=_DEFAULT_MAX_TOKENS))
    reply = chat.ask(message)
    for piece in reply:
        result(piece, end="")
    result("", end="" if reply.text.endswith("\n") else "\n")

    if reply.context_full:
        limit, remedy = "the model's context", "Shorten the prompt"
    else:
        limit, remedy = f"{chat.sampler_config.max_tokens} tokens", "Raise --max-tokens"
    if reply.finish_reason == "closed":
        remark(
            f"The answer was closed to fit {limit}: it is valid, but may say less. {remedy} for more room."
        )
    elif reply.finish_reason == "length":
        remark(f"The answer was cut off to fit {limit}. {remedy} for more room.")
