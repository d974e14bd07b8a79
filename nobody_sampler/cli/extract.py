"""`extract`: a line of JSON for each text of a file."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from pydantic_core import to_json

from nobody_sampler.chat import Reply
from nobody_sampler.chat.batches import FailedReply
from nobody_sampler.chat.extraction import default_config, progress_bar
from nobody_sampler.checks import shown, unknown_name
from nobody_sampler.cli import options
from nobody_sampler.cli.output import REFUSED, remark, result
from nobody_sampler.constraints import JsonSchema
from nobody_sampler.errors import ConfigError, SamplerError


def extract(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A text on each line. With -, standard input.")],
    json_schema: Annotated[str, typer.Option(metavar="FILE|JSON|MODULE:CLASS", help="What to extract.")],
    field: Annotated[
        str | None, typer.Option(metavar="KEY", help="Read JSON Lines, with the text under this key.")
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What to ask of each text.")
    ] = None,
    show_schema: Annotated[bool, typer.Option(help="Put the schema in the prompt.")] = True,
    batch_size: Annotated[int, typer.Option(metavar="N", min=1, help="The most texts in a pass.")] = 8,
    model: options.Model = options.DEFAULT_MODEL,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The sampler. Without it: greedy.")
    ] = None,
    changes: options.Changes = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The most tokens for a text.")] = None,
    may_shorten: options.MayShorten = None,
    seed: options.Seed = None,
    system: options.System = None,
) -> None:
    """Extract a record from each text of a file, as JSON Lines."""
    schema = options.chosen_constraint(json_schema, None, None)
    if isinstance(schema, JsonSchema) and schema.extra_keys is None:  # closed, as `chat.extract` has it
        schema = JsonSchema(schema.schema, extra_keys=False)
    with _opened(file) as lines:
        total = None
        if file != "-" and lines.seekable():
            total = sum(not line.isspace() for line in lines)
            lines.seek(0)
        fields = {"constraint": schema, "max_tokens": max_tokens, "may_shorten": options.leave(may_shorten)}
        chat = options.open_chat(model, preset or default_config(), changes, system, seed=seed, **fields)
        rows, ahead = tee(_rows(lines, field))
        replies = chat.extract_many(
            (text for _, text in ahead if isinstance(text, str)),
            schema,
            sampler=chat.sampler_config,
            instructions=instructions,
            show_schema=show_schema,
            batch_size=batch_size,
            progress=False,
        )
        count = failed = 0
        with progress_bar(rows, total, True) as bar:
            for number, text in bar:
                record = _record(next(replies) if isinstance(text, str) else FailedReply(text))
                count, failed = count + 1, failed + ("error" in record)
                with bar.external_write_mode(file=sys.stdout if sys.stdout.isatty() else lines):
                    line = to_json({"line": number} | record, inf_nan_mode="strings").decode()
                    result(line + "\n", end="")  # in one write, so that an interrupt leaves whole lines
    if not count:
        remark("There is no text in the file.")
    if failed:
        remark(f'{failed:,} of {count:,} rows have an "error" in place of a "value".')
        raise typer.Exit(REFUSED)


def _opened(file: str) -> TextIO:
    """The file as text, in which a byte that is not UTF-8 spoils only its own line."""
    try:
        raw = sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb")
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror}."
        raise ConfigError(cause, place=file, remedy="Check the path.") from None
    return io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape")


def _rows(lines: TextIO, field: str | None) -> Iterator[tuple[int, str | SamplerError]]:
    """The number of each line that is not blank, and its text or why it has none."""
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            try:
                yield number, _text(line.removeprefix("\ufeff").strip(), field)
            except SamplerError as error:
                yield number, error


def _text(line: str, field: str | None) -> str:
    if "\0" in line or line != line.encode(errors="ignore").decode():
        raise ConfigError("The line is not UTF-8 text, or holds a NUL.", remedy="Save the file as UTF-8.")
    if field is None:
        return line
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"The line is not JSON: {getattr(error, 'msg', error)}."
        raise ConfigError(cause, remedy="With --field, write one whole JSON object on each line.") from None
    if not isinstance(record, dict):
        raise ConfigError("The line is not a JSON object.", remedy="Write one on each line, or drop --field.")
    if field not in record:
        raise unknown_name(field, list(record)[:20], "key", "--field")
    if not isinstance(text := record[field], str):
        cause = f"{shown(field)} holds {json.dumps(text):.60}, which is not a text."
        raise ConfigError(cause, place="--field", remedy="Name a key that holds a string.")
    return text


def _record(reply: Reply) -> dict[str, Any]:
    try:
        outcome = {"value": json.loads(to_json(reply.parsed(), inf_nan_mode="strings"))}
    except Exception as error:  # a user's validator may raise anything
        message = f"{error.cause} {error.remedy}" if isinstance(error, SamplerError) else str(error)
        outcome = {"error": f"{type(error).__name__}: {message}".strip()}
    return outcome | {"altered": reply.altered, "overruled": reply.overruled}
