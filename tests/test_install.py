"""Installed outside the checkout, the package finds its presets and grammars and samples without torch.

To stay quick, the installs take no dependencies and no isolated build: both come from this environment.
"""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPT = """
import sys
sys.modules.update(torch=None, transformers=None)  # so that importing them fails

import nobody_sampler
from nobody_sampler import Grammar, SamplerConfig, Vocabulary

assert nobody_sampler.__file__.startswith(sys.argv[1]), nobody_sampler.__file__
builder = SamplerConfig.load("creative").to_builder().constrain(Grammar.builtin("json"))
config = builder.may_shorten().max_tokens(20).build()
vocabulary = Vocabulary([bytes([byte]) for byte in range(128)] + [b"<end>"], eos_ids=[128])
chain, tokens = config.compile(vocabulary), []
while chain.finish_reason is None:
    tokens.append(chain.sample([0.0] * 129))

import json
json.loads(vocabulary.decode(tokens))
"""


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the sources as they stand."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("nobody_sampler", "presets", "grammars"):
        shutil.copytree(ROOT / name, folder / name)
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init", "--quiet")
    run(*git, "add", ".")
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot")
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_alone(repository, tmp_path, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(
            sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository
        )  # through the sdist
        (requirement,) = tmp_path.glob("*-py3-none-any.whl")
    target = tmp_path / "installed"
    flags = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *flags, "--target", target, requirement)

    # -S skips .pth files, through which an editable install would lead back to the checkout.
    search_path = os.pathsep.join([str(target), *site.getsitepackages()])
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": search_path}}
    run(sys.executable, "-S", "-c", SCRIPT, target, **outside)
    listing = run(sys.executable, "-S", target / "bin" / "nobody-sampler", "presets", **outside)
    assert all(
        path.stem in listing for folder in ("presets", "grammars") for path in (ROOT / folder).iterdir()
    )
