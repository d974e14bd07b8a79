"""The `PARAMETER` lines of an Ollama Modelfile. A quoted value may span lines, and holds no instructions."""

from __future__ import annotations

import re
from typing import Any

from nobody_sampler.errors import ConfigError

_INSTRUCTIONS = "FROM|ADAPTER|LICENSE|TEMPLATE|SYSTEM|RENDERER|PARSER|REQUIRES|DRAFT"
_BLANKS_AND_COMMENTS = re.compile(r"(?:\s+|#.*)*+")
_INSTRUCTION = re.compile(
    rf"(?i:PARAMETER[^\S\n]+(?P<name>\w+)|MESSAGE[^\S\n]+\w+|{_INSTRUCTIONS})[^\S\n]++"
    r'(?:"""(?P<block>(?s:.*?))"""(?!")|"(?!"")(?P<quoted>(?s:.*?))"(?=[^\S\n]*$)|(?P<bare>[^"\n].*))',
    re.MULTILINE,
)


def looks_like_modelfile(text: str) -> bool:
    return _INSTRUCTION.match(text, _next_instruction(text, 0)) is not None


def read_parameters(text: str) -> dict[str, Any]:
    """The parameters by name, as strings. `stop` may repeat, and is a list."""
    if _next_instruction(text, 0) == len(text):
        raise ConfigError("The Modelfile is empty.", remedy="Write it again with `ollama show --modelfile`.")
    parameters: dict[str, Any] = {}
    offset = 0
    while (offset := _next_instruction(text, offset)) < len(text):
        line = _INSTRUCTION.match(text, offset)
        if line is None:
            raise ConfigError(
                "This is not a whole Modelfile instruction.",
                remedy="Write it as in `PARAMETER temperature 0.7`, and close its quotes.",
            ).pointing_at(text, offset)
        offset = line.end()
        value = line["bare"].strip() if line["bare"] else line["block"] or line["quoted"] or ""
        if name := (line["name"] or "").lower():
            parameters[name] = [*parameters.get(name, ()), value] if name == "stop" else value
    return parameters


def _next_instruction(text: str, offset: int) -> int:
    skipped = _BLANKS_AND_COMMENTS.match(text, offset)
    assert skipped is not None  # it can match nothing
    return skipped.end()
