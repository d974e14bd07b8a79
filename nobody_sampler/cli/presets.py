"""`presets`: the presets and grammars that ship with the package."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nobody_sampler.checks import unknown_name
from nobody_sampler.cli.output import result
from nobody_sampler.config import bundled_presets
from nobody_sampler.files import bundled_files, read_text


def presets(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="Print this one. Add its extension if both kinds have the name."
        ),
    ] = None,
) -> None:
    """List the bundled presets and grammars, or print one."""
    grammars = bundled_files("grammars")
    if name is None:
        _list("Presets (--preset NAME)", bundled_presets())
        result("")
        _list("Grammars (--grammar NAME)", {name: _headline(path) for name, path in grammars.items()})
        return
    by_stem = grammars | bundled_files("presets")
    by_filename = {path.name: path for path in (*grammars.values(), *by_stem.values())}
    path = by_stem.get(name) or by_filename.get(name)
    if path is None:
        raise unknown_name(name, sorted(by_stem), "bundled preset or grammar", "NAME")
    result(read_text(path), end="")


def _headline(grammar: Path) -> str:
    return read_text(grammar).partition("\n")[0].lstrip("/# ").rstrip(".")


def _list(title: str, descriptions: dict[str, str]) -> None:
    result(title)
    width = max(map(len, descriptions))
    for name, description in descriptions.items():
        result(f"  {name:{width}}  {description}")
