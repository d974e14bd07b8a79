"""The spellings that programs have for a value: units, lists inside strings, bans, orders.

Each converter takes the value and a function that notes what it cannot carry. A `TypeError` or `ValueError`
means that the value has the wrong shape, and the reader reports it with its key.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any

from nobody_sampler.checks import unquoted
from nobody_sampler.config.flat import RANDOM_SEED, SAMPLER_LETTERS

Note = Callable[[str], None]
Converter = Callable[[Any, Note], Any]

OPENAI_BAN = -100
_TAVERN_IDS = re.compile(r"\s*\[[\d,\s]*\]\s*")
_KOBOLD_SAMPLERS = (
    ("top_k",),
    ("top_a",),
    ("top_p", "min_p"),
    ("tfs",),
    ("typ_p",),
    ("temperature", "dynamic_temperature", "smoothing", "top_n_sigma"),
    ("penalties",),
)
KOBOLD_ORDER = tuple(stage for number in (6, 0, 1, 3, 4, 2, 5) for stage in _KOBOLD_SAMPLERS[number])
_NEEDS_TOKENIZER = "names text, which only that program's tokenizer can turn into ids. Give token ids instead"


def is_set(value: Any) -> bool:
    """Whether a setting is neither blank nor switched off."""
    return value is not False and value not in (None, "", [], {})


def seed(value: Any, note: Note) -> Any:
    """-1 asks for a fresh seed. Another negative one, which OpenAI takes, wraps round to 64 bits."""
    if str(value) in ("-1", str(RANDOM_SEED)):
        return None
    return value + 2**64 if type(value) is int and -(2**63) <= value < 0 else value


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
        if not isinstance(token, str) or (is_object and token.isdecimal()):
            biases.append((token, -math.inf if bias is False else bias))
        elif bias is not False:
            note(f"{_NEEDS_TOKENIZER}: {token!r}")
    return biases


def llama_phrases(value: Any, note: Note) -> list[str]:
    """The texts that those pairs ban."""
    if isinstance(value, dict):
        return [token for token, bias in value.items() if bias is False and not str(token).isdecimal()]
    return [token for token, bias in value if bias is False and isinstance(token, str)]


def openai_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    return [
        (token, -math.inf if bias <= OPENAI_BAN else bias) for token, bias in unquoted(dict(value)).items()
    ]


def kobold_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    return [(token, min(bias, -OPENAI_BAN)) for token, bias in openai_biases(value, note)]


def sequence_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    """transformers' `[[[ids], bias], ...]`."""
    for tokens, _ in value:
        if len(tokens) != 1:
            note(f"is carried for single tokens only, not for {tokens}")
    return [(tokens[0], bias) for tokens, bias in value if len(tokens) == 1]


def tavern_biases(value: Any, note: Note) -> list[tuple[Any, Any]]:
    return [(token, entry["value"]) for entry in value for token in _tavern_ids(entry["text"], note)]


def tavern_bans(value: Any, note: Note) -> list[list[Any]]:
    lists = filter(_TAVERN_IDS.fullmatch, value.splitlines())
    return [[token] for line in lists for token in _tavern_ids(line, note)]


def tavern_phrases(value: Any, note: Note) -> list[str]:
    """Each line is a list of ids, a text in quotes, or a bare text."""
    phrases = []
    for line in map(str.strip, value.splitlines()):
        if re.search(r"\{\{.*\}\}", line[:1000]):
            note(f"has a macro, which only SillyTavern can fill in, so this is not carried: {line!r}")
        elif line and not _TAVERN_IDS.fullmatch(line):
            phrases.append(line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line)
    return phrases


def tavern_global_phrases(value: Any, note: Note) -> list[str]:
    if ids := tavern_bans(value, note):
        note(f"is carried for its texts only. Move its {len(ids):,} token id(s) to banned_tokens")
    return tavern_phrases(value, note)


def _tavern_ids(entry: str, note: Note) -> list[int]:
    if _TAVERN_IDS.fullmatch(entry):
        return [int(token) for token in re.findall(r"\d+", entry)]
    if entry.strip():
        note(f"{_NEEDS_TOKENIZER}: {entry!r}")
    return []


def comma_separated_bans(value: Any, note: Note) -> list[list[Any]]:
    return one_token_each(names(str(value), note), note)


def kobold_numbers(value: Any, note: Note) -> list[str]:
    """Kobold's `sampler_order`, which numbers its samplers."""
    numbers = unquoted(value)
    if not isinstance(numbers, list) or any(number is True or number not in range(7) for number in numbers):
        raise ValueError("It should be a list of numbers from 0 to 6")
    return [stage for number in numbers for stage in _KOBOLD_SAMPLERS[int(number)]] or list(KOBOLD_ORDER)


def kobold_seed(value: Any, note: Note) -> Any:
    return None if float(value) <= 0 else seed(value, note)


def at_least_one(value: Any, note: Note) -> Any:
    return 1 if float(value) < 1 else value
