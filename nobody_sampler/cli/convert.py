"""`convert`: another program's settings to a preset, and back."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from nobody_sampler.cli.output import remark, result
from nobody_sampler.config import SamplerConfig
from nobody_sampler.formats import import_settings
from nobody_sampler.formats.exporting import EXPORTERS, exported
from nobody_sampler.formats.importing import FORMATS


def convert(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Another program's settings; with --to, a preset's name or file."
        ),
    ],
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="FORMAT", help=f"The file's format, if it is unclear: {', '.join(FORMATS)}."
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option("--to", metavar="FORMAT", help=f"Write JSON for {', '.join(EXPORTERS)}.")
    ] = None,
    tool_format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="How the model calls a request's tools, such as hermes."),
    ] = None,
) -> None:
    """Turn another program's settings into a preset, or back."""
    if target is not None and source is None:
        config = SamplerConfig.load(file)
    else:
        config, notes, source = import_settings(file, source, tool_format=tool_format)
        remark(f"Read as {source} settings.")
        for note in notes:
            remark(f"note: {note}")
    if target is None:
        result(config.to_yaml(), end="")
    else:
        data, differences = exported(config, target)
        for note in differences:
            remark(f"note: {note}")
        result(json.dumps(data, indent=2, ensure_ascii=False))
