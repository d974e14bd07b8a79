"""The spellings that programs have for a value: units, lists inside strings, bans, response formats.

Each converter takes the value and a function that notes what it cannot carry. A `TypeError` or `ValueError`
means that the value has the wrong shape, and the reader reports it with its key.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any

from nobody_sampler.config.flat import RANDOM_SEED, SAMPLER_LETTERS

Note = Callable[[str], None]
Converter = Callable[[Any, Note], Any]

OPENAI_BAN = -100
_ANY_OBJECT = {"type": "object"}
_NEEDS_TOKENIZER = "names text, which only that program's tokenizer can turn into ids. Give token ids instead"


def seed(value: Any, note: Note) -> Any:
    return None if str(value) in ("-1", str(RANDOM_SEED)) else value


def zero_is_everything(value: Any, note: Note) -> Any:
    return -1 if float(value) <= 0 else value


def zero_is_off(value: Any, note: Note) -> Any:
    return -1 if float(value) == 0 else value


def negative_is_off(value: Any, note: Note) -> Any:
    if float(value) >= 0:
        return value
    note("is negative, which switches the penalties off here; older versions read it as the whole context")
    return 0


def dry_base(value: Any, note: Note) -> Any:
    return 1.75 if float(value) < 1 else value  # as llama.cpp's server does


def ten_thousandths(value: Any, note: Note) -> float:
    return float(f"{float(value) / 10_000:.12g}")


def float32(value: Any, note: Note) -> float:
    """0.949999988 was 0.95 before it was stored."""
    return float(f"{float(value):.6g}")


def strings(value: Any, note: Note) -> list[Any]:
    return [item for item in ([value] if isinstance(value, str) else value) if item != ""]


def list_in_string(value: Any, note: Note) -> Any:
    """A JSON list inside a string, with or without its brackets."""
    if not isinstance(value, str):
        return value
    return json.loads(value if value.lstrip().startswith("[") else f"[{value}]")


def names(value: Any, note: Note) -> Any:
    return re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value


def names_or_letters(value: Any, note: Note) -> Any:
    if isinstance(value, str) and set(value) <= set(SAMPLER_LETTERS):
        return [SAMPLER_LETTERS[letter] for letter in value]
    return names(value, note)


def one_token_each(value: Any, note: Note) -> list[list[Any]]:
    return [[token] for token in value]


def llama_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    """`[[id or text, number or false], ...]`, or an object with the same pairs."""
    is_object = isinstance(value, dict)
    biases = []
    for token, bias in value.items() if is_object else value:
        if isinstance(token, str) and not (is_object and token.isdecimal()):
            note(f"{_NEEDS_TOKENIZER}: {token!r}")
        else:
            biases.append((token, -math.inf if bias is False else bias))
    return biases


def openai_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    return [(token, -math.inf if bias <= OPENAI_BAN else bias) for token, bias in dict(value).items()]


def sequence_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    """transformers' `[[[ids], bias], ...]`."""
    for tokens, _ in value:
        if len(tokens) != 1:
            note(f"is carried for single tokens only, not for {tokens}")
    return [(tokens[0], bias) for tokens, bias in value if len(tokens) == 1]


def tavern_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    return [(token, entry["value"]) for entry in value for token in _tavern_ids(entry["text"], note)]


def tavern_bans(value: Any, note: Note) -> list[list[Any]]:
    return [[token] for line in value.splitlines() for token in _tavern_ids(line, note)]


def _tavern_ids(entry: str, note: Note) -> list[int]:
    if re.fullmatch(r"\s*\[[\d,\s]*\]\s*", entry):
        return [int(token) for token in re.findall(r"\d+", entry)]
    if entry.strip():
        note(f"{_NEEDS_TOKENIZER}: {entry!r}")
    return []


def comma_separated_bans(value: Any, note: Note) -> list[list[Any]]:
    return one_token_each(names(str(value), note), note)


def empty_is_none(value: Any, note: Note) -> Any:
    return None if value == {} else value


def empty_is_object(value: Any, note: Note) -> Any:
    return _ANY_OBJECT if value == {} else value


def ollama_format(value: Any, note: Note) -> Any:
    return _ANY_OBJECT if value == "json" else value or None


def response_format(value: Any, note: Note) -> Any:
    """OpenAI's field. llama.cpp also takes `schema` beside `type`."""
    kind = value.get("type", "text")
    if kind not in ("text", "json_object", "json_schema"):
        raise ValueError(f"Its type should be text, json_object or json_schema, not {kind!r}")
    schema = (value.get("json_schema") or value).get("schema")
    return None if kind == "text" else _ANY_OBJECT if schema in (None, {}) else schema
