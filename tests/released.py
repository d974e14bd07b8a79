"""What a release promises: its names, arguments and flags, and the tokens that its saved presets give.

`python -m tests.released` adds today's names to the listing. Nothing is ever taken out of it.
"""

import importlib
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pydantic
import typer.main

from nobody_sampler import Vocabulary

FOLDER = Path(__file__).parent / "data" / "released"
MODULES = ["", ".steps", ".formats", ".runtimes.transformers", ".runtimes.llama_cpp", ".runtimes.mlx"]
# These take objects that are not exported, so no program can call them.
_NOT_FOR_USERS = re.compile(r"(Matcher|Reply|Kwargs|BeamSearchProcessor)\.__init__|\.start\(|Kwargs\.keys")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("nobody_sampler")


def _arguments(name, function):
    """A positional argument is listed with its place too, and an optional one with its default."""
    for index, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name in ("self", "cls") or argument.name.startswith("_"):
            continue
        yield f"{name}({argument.name})"
        if argument.kind in _POSITIONAL:
            yield f"{name}({argument.name} at {index})"
        if argument.default is not argument.empty:
            is_plain = isinstance(argument.default, str | int | float | tuple | None)
            yield f"{name}({argument.name}={argument.default!r})" if is_plain else f"{name}({argument.name}=)"


def _members(name, kind):
    for field in kind.model_fields if issubclass(kind, pydantic.BaseModel) else ():
        yield f"{name}.{field}"
    for member in {member for base in kind.__mro__ if _is_ours(base) for member in vars(base)}:
        if member == "__init__" or not member.startswith(("_", "model_")):
            yield f"{name}.{member}"
            value = getattr(kind, member, None)
            if inspect.isroutine(value) and callable(value) and _is_ours(value):
                yield from _arguments(f"{name}.{member}", value)


def _flags():
    from nobody_sampler.cli import _app

    for name, command in typer.main.get_command(_app).commands.items():
        yield from (f"nobody-sampler {name} {flag}" for option in command.params for flag in option.opts)


def listing():
    found = set(_flags())
    for path in MODULES:
        module = importlib.import_module(f"nobody_sampler{path}")
        own = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
            value, name = getattr(module, name), f"{path}.{name}".lstrip(".")
            found.add(name)
            if inspect.isclass(value):
                found.update(_members(name, value))
            elif inspect.isfunction(value):
                found.update(_arguments(name, value))
    return {name for name in found if not _NOT_FOR_USERS.search(name)}


def tokens_of(config):
    """At most 60 tokens, from logits that are the same everywhere."""
    words = [b'{"', b'":', b'",', b'"}', b'","', b"null", b"true", b"the ", b"</think>"]
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), *words, b"<end>"], [265])
    chain, tokens = config.compile(vocabulary), []
    while chain.finish_reason is None and len(tokens) < 60:
        tokens.append(
            chain.sample((np.arange(266) * (len(tokens) % 7 + 3) * 37 % 101 / 16).astype(np.float32))
        )
    return tokens


if __name__ == "__main__":
    path = FOLDER / "api.json"
    path.write_text(json.dumps(sorted(listing().union(json.loads(path.read_text()))), indent=0) + "\n")
