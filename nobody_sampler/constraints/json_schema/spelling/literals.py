"""How the members of an `enum`, and the keys that a schema names, are written."""

from __future__ import annotations

import json

from nobody_sampler.masking.automata import quote_body

from ..values.shapes import Values, Word
from ..values.string_sets import encoded


def spellings(text: str) -> set[bytes]:
    """A listed string after its opening quote, as `json.dumps` writes it with and without `ensure_ascii`."""
    if text.isascii() and "\x7f" not in text:
        return {quote_body(text)}
    return set() if encoded(text) is None else {quote_body(text), json.dumps(text)[1:].encode()}


def listed_strings(values: Values) -> list[str]:
    return [text for text in values.literals if isinstance(text, str) and encoded(text) is not None]


def bare_literals(values: Values) -> list[bytes]:
    """The listed values that take no quotes. A whole number may end in `.0`, unless it is an `integer`."""
    texts = []
    for value in values.literals:
        if isinstance(value, Word):
            texts.append(value.value)
        elif not isinstance(value, str):
            if value == int(value):
                texts.append(str(int(value)))
            if value != int(value) or (
                not values.plain_integers and abs(value) < 1e308 and float(value) == value
            ):
                texts.append(json.dumps(float(value)))
    return [text.encode() for text in texts]
