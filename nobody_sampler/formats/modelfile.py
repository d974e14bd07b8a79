"""The `PARAMETER` lines of an Ollama Modelfile.

A value that opens with quotes runs on to the first line that ends with them, as in Ollama. So it may hold
quotes of its own, and nothing in it is an instruction.
"""

from __future__ import annotations

import re
from typing import Any

from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import Limits
from nobody_sampler.pasted import NO_FENCE

_INSTRUCTIONS = "FROM|ADAPTER|LICENSE|TEMPLATE|SYSTEM|RENDERER|PARSER|REQUIRES|DRAFT"
_BLANKS_AND_COMMENTS = re.compile(r"(?:\s+|#.*)*+")
_INSTRUCTION = re.compile(
    rf"(?i:PARAMETER[^\S\n]++(?P<name>\w++)|MESSAGE[^\S\n]++\w++|{_INSTRUCTIONS})[^\S\n]++"
    r'(?:(?P<quotes>"""|"(?!""))(?P<quoted>(?s:.*?))(?P=quotes)[^\S\n]*+$|(?!")(?P<bare>.*))',
    re.MULTILINE,
)


def looks_like_modelfile(text: str) -> bool:
    return _INSTRUCTION.match(text, _next_instruction(text, 0)) is not None


def read_parameters(text: str, limits: Limits) -> tuple[dict[str, Any], dict[str, int]]:
    """The parameters by name, as strings, and where each stands. `stop` may repeat, and is a list."""
    if _next_instruction(text, 0) == len(text):
        raise ConfigError("The Modelfile is empty.", remedy="Write it again with `ollama show --modelfile`.")
    parameters: dict[str, Any] = {}
    offsets: dict[str, int] = {}
    offset = count = 0
    while (offset := _next_instruction(text, offset)) < len(text):
        if (count := count + 1) > limits.max_values:
            raise limits.exceeded("max_values", "There are too many instructions", "").pointing_at(
                text, offset
            )
        line = _INSTRUCTION.match(text, offset)
        if line is None:
            remedy = "Write it as in `PARAMETER temperature 0.7`, and close its quotes at the end of a line."
            raise ConfigError(
                "This is not a whole Modelfile instruction.",
                remedy=NO_FENCE if text.startswith("```", offset) else remedy,
            ).pointing_at(text, offset)
        offset = line.end()
        if name := (line["name"] or "").lower():
            offsets[name] = line.start("name")
            value = line["quoted"] if line["quotes"] else line["bare"].strip()
            if name == "stop":
                parameters.setdefault(name, []).append(value)
            else:
                parameters[name] = value
    return parameters, offsets


def _next_instruction(text: str, offset: int) -> int:
    skipped = _BLANKS_AND_COMMENTS.match(text, offset)
    assert skipped is not None  # it can match nothing
    return skipped.end()
