"""Whatever is exported is in the manual, and importing it is cheap."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nobody_sampler

MANUAL = "".join(page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
MODULES = [
    "",
    ".steps",
    ".formats",
    ".runtimes",
    ".runtimes.transformers",
    ".runtimes.llama_cpp",
    ".runtimes.mlx",
]


@pytest.mark.parametrize("path", MODULES)
def test_each_export_resolves_and_is_in_the_manual(path):
    module = importlib.import_module(f"nobody_sampler{path}")
    assert all(getattr(module, name) is not None for name in module.__all__)
    assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", MANUAL)] == []


def test_nothing_else_is_exported():
    assert dir(nobody_sampler) == sorted(nobody_sampler.__all__)
    assert not hasattr(nobody_sampler, "Masker")


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from nobody_sampler import *", {"torch", "transformers", "typer", "rich", "interegular", "jinja2"}),
        ("from nobody_sampler import Regex, Vocabulary", {"torch", "yaml", "nobody_sampler.chat"}),
    ],
)
def test_importing_loads_no_more_than_it_needs(statement, unwanted):
    script = f"{statement}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert unwanted & set(loaded.split()) == set()
