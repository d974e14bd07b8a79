"""The options that several commands share, and the chat that they describe."""

from __future__ import annotations

import atexit
import gc
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from nobody_sampler.chat import Chat
from nobody_sampler.cli.changes import with_changes
from nobody_sampler.cli.output import remark
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.constraints import constraint_from_file
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.extras import require
from nobody_sampler.formats import import_settings

DEFAULT_MAX_TOKENS = 512  # a small model that loops would otherwise fill its whole context
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ANY_PLACE = "true"
_PYTHON_NAME = re.compile(r"(?:(?P<file>.+)\.py|(?P<module>\w[\w.]*)):(?P<name>\w[\w.]*)")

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
    str | None, typer.Option(metavar="FILE|JSON|MODULE:CLASS", help="Answer in JSON that fits this schema.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change or add a step, as in temperature=0.5 or dry.base=2. It can be repeated.",
    ),
]
Pattern = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Answer with a full match of this regex.")
]
GrammarSource = Annotated[
    str | None,
    typer.Option(metavar="NAME|FILE", help="Answer in a bundled grammar, or a Lark or GBNF file's."),
]
MayShorten = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[PLACE]",
        help="Let a value, such as /summary, give way to --max-tokens; alone, any. It can be repeated.",
    ),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed, in place of the preset's.")]


def with_bare_options(arguments: Sequence[str]) -> list[str]:
    """The arguments, with a value for each --may-shorten that has no place: typer has no optional values."""
    return [
        f"{each}={_ANY_PLACE}" if each == "--may-shorten" and not following.startswith("/") else each
        for each, following in pairwise([*arguments, ""])
    ]


def leave(places: list[str] | None) -> bool | list[str] | None:
    """The config's `may_shorten` for the values of --may-shorten."""
    return places and (_ANY_PLACE in places or places)


def message(prompt: str) -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if prompt == "-" else prompt


def chosen_constraint(json_schema: str | None, regex: str | None, grammar: str | None) -> Constraint | None:
    if sum(option is not None for option in (json_schema, regex, grammar)) > 1:
        raise typer.BadParameter("Give only one of --json-schema, --regex and --grammar.")
    if regex is not None:
        return Regex(regex)
    if grammar is None:
        return None if json_schema is None else _schema(json_schema)
    if grammar.isidentifier() and not Path(grammar).is_file():
        return Grammar.builtin(grammar)
    return constraint_from_file(Path(grammar), "grammar")


def _schema(source: str) -> Constraint:
    """The schema in a file, in the JSON itself, or in a Python type such as `shop.models:Invoice`."""
    is_inline, named = source.lstrip(" \n'").startswith("{"), _PYTHON_NAME.fullmatch(source)
    if os.path.isfile(source) or not (is_inline or named):
        return constraint_from_file(Path(source), "json_schema")
    try:
        return JsonSchema(_imported(named) if named and not is_inline else source)
    except SamplerError as error:
        raise error.within("--json-schema") from None


def _imported(named: re.Match[str]) -> Any:
    """What `module:Name` or `folder/file.py:Name` stands for. A module may be in the current folder."""
    folder, module = os.path.split(named["file"] or named["module"])
    sys.path.insert(0, os.path.abspath(os.path.expanduser(folder)))
    try:
        return pkgutil.resolve_name(f"{module}:{named['name']}")
    except Exception as error:  # importing runs the user's code
        raise ConfigError(
            f"{named[0]} cannot be imported: {type(error).__name__}: {error}.",
            remedy="Write it as module:Class or file.py:Class, from the current folder.",
        ) from None


def load_preset(source: str) -> SamplerConfig:
    """A preset, or an error that points to `convert` if the file is another program's."""
    try:
        return SamplerConfig.load(source)
    except SamplerError as error:
        with suppress(SamplerError):
            config, _, format = import_settings(os.path.expanduser(source))
            if config.steps or format != "webui":  # any YAML passes for webui's
                command = f"nobody-sampler convert {shlex.quote(source)} > preset.yaml"
                error.remedy += f"\nThis looks like {format} settings. To make a preset of them: {command}"
        raise


def open_chat(
    model: str,
    preset: str | SamplerConfig | None,
    changes: list[str] | None,
    system: str | None,
    **fields: Any,
) -> Chat:
    """Load the model. Those of the config's `fields` that are not `None` replace the preset's."""
    given = {name: value for name, value in fields.items() if value is not None}
    base = preset if isinstance(preset, SamplerConfig) else load_preset(preset or "default")
    config = with_changes(base.replace(**given), changes or ())  # fail before a long download
    if Path(model).exists() or model.endswith(".gguf"):
        remark(f"Loading {model}")
    else:
        _show_downloads()
        remark(f"Loading {model}, which is downloaded on first use")
    chat = Chat.from_path(model, config if preset else None, system_prompt=system)
    if not preset:
        if "constraint" in given:
            given["stop_strings"] = ()  # the model's own, which a constraint does not allow
        chat.set_sampler_config(with_changes(chat.sampler_config.replace(**given), changes or ()))
    named = {change.partition("=")[0].partition(".")[0] for change in changes or ()}
    for finding in chat.sampler_config.lint():
        if finding.code == "no_effect" and finding.place.partition(".")[2] in named:
            remark(f"warning: {finding.message}")
    gc.collect()
    gc.freeze()  # or each full collection would walk the runtime's objects, which takes longer than a token
    atexit.register(gc.unfreeze)  # or extension modules report their frozen objects as leaks
    return chat


def limit_tokens(chat: Chat) -> None:
    """Give the chat's sampler a token budget, if it has none."""
    if chat.sampler_config.max_tokens is None:
        chat.set_sampler_config(chat.sampler_config.replace(max_tokens=DEFAULT_MAX_TOKENS))


def _show_downloads() -> None:
    """The hub draws its progress bars only on a terminal, unless this variable is set."""
    require("tqdm", "transformers")  # first, or tqdm would read the variable too and move the cursor
    os.environ.setdefault("TQDM_POSITION", "-1")
