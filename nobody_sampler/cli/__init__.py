"""The `nobody-sampler` command.

Results go to standard output and nothing else does. Exit status: 0, 1 for bad input, 2 for wrong usage, and 3
for an answer that `parsed` would refuse.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from nobody_sampler.cli.check import check
from nobody_sampler.cli.convert import convert
from nobody_sampler.cli.explain import explain
from nobody_sampler.cli.extract import extract
from nobody_sampler.cli.generate import generate
from nobody_sampler.cli.options import with_bare_options
from nobody_sampler.cli.output import report, result
from nobody_sampler.cli.presets import presets
from nobody_sampler.cli.serve import serve
from nobody_sampler.errors import SamplerError

__all__ = ["main"]

_app = typer.Typer(
    help="Declare a sampler once, and get output that is always valid.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors quote what the user typed
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (generate, extract, check, explain, presets, convert, serve):
    _app.command()(_command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        result(f"nobody-sampler {metadata.version('nobody-sampler')}")
        raise typer.Exit


@_app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _app(with_bare_options(sys.argv[1:] if arguments is None else arguments), prog_name="nobody-sampler")
    except SamplerError as error:
        report(error)
        sys.exit(1)
