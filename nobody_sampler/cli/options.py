"""The options that `generate` and `explain` share, and the chat that they describe."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from nobody_sampler.chat import Chat
from nobody_sampler.cli.output import remark
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.constraints import constraint_from_file
from nobody_sampler.constraints import Constraint, Grammar, Regex
from nobody_sampler.extras import require

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Prompt = Annotated[str, typer.Argument(metavar="PROMPT", help="The message. With -, standard input is read.")]
Model = Annotated[str, typer.Option(metavar="NAME|PATH", help="A hub name, a folder or a .gguf file.")]
Preset = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE", help="The sampler. Without it: the model's own settings, or else default."
    ),
]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="A system prompt.")]
SchemaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Answer in JSON that fits this schema.")
]
Pattern = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Answer with a full match of this regex.")
]
GrammarSource = Annotated[
    str | None,
    typer.Option(metavar="NAME|FILE", help="Answer in a bundled grammar, or a Lark or GBNF file's."),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed, in place of the preset's.")]


def message(prompt: str) -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if prompt == "-" else prompt


def chosen_constraint(json_schema: Path | None, regex: str | None, grammar: str | None) -> Constraint | None:
    if sum(option is not None for option in (json_schema, regex, grammar)) > 1:
        raise typer.BadParameter("Give only one of --json-schema, --regex and --grammar.")
    if regex is not None:
        return Regex(regex)
    if grammar is None:
        return None if json_schema is None else constraint_from_file(json_schema, "json_schema")
    if grammar.isidentifier() and not Path(grammar).is_file():
        return Grammar.builtin(grammar)
    return constraint_from_file(Path(grammar), "grammar")


def open_chat(model: str, preset: str | None, system: str | None, **fields: Any) -> Chat:
    """Load the model. Those of the config's `fields` that are not `None` replace the preset's."""
    given = {name: value for name, value in fields.items() if value is not None}
    config = SamplerConfig.load(preset or "default").replace(**given)  # fail before a long download
    if Path(model).exists() or model.endswith(".gguf"):
        remark(f"Loading {model}")
    else:
        _show_downloads()
        remark(f"Loading {model}, which is downloaded on first use")
    chat = Chat.from_path(model, config if preset else None, system_prompt=system)
    if not preset:
        if "constraint" in given:
            given["stop_strings"] = ()  # the model's own, which a constraint does not allow
        chat.set_sampler_config(chat.sampler_config.replace(**given))
    return chat


def _show_downloads() -> None:
    """The hub draws its progress bars only on a terminal, unless this variable is set."""
    require("tqdm", "transformers")  # first, or tqdm would read the variable too and move the cursor
    os.environ.setdefault("TQDM_POSITION", "-1")
