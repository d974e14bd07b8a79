"""Naming what went wrong when YAML or JSON was pasted from a web page, a chat or another language.

A parser says only where it stopped. For `{"seed": 1,}` it expects a name at `}`; we look around that place,
and say that the comma before it has to go.
"""

from __future__ import annotations

import json
import re
import unicodedata

from nobody_sampler.errors import ConfigError, SamplerError

_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
_CURLY_QUOTE = "[“”„‘’]"
_FENCE = re.compile(r"^(?:```|~~~)|\A\s*+```", re.MULTILINE)
_QUOTED_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|(?<!\S)#.*""")
_FOR_A_SPACE = re.compile(rf"(?:^-?|:)({_ODD_SPACE})|({_ODD_SPACE})(?:#|$)")
_SLASHES = re.compile(r"(?<!\S)/[/*]")
_NEAR = 1000  # characters before a fault that are searched for its cause

NO_FENCE = "Remove the Markdown fence (```), and any text outside it."
_NO_COMMA = "Remove the trailing comma."
_NO_CURLY_QUOTES = 'Replace the curly quotes with straight ones (").'
_NO_SLASHES = "A comment in YAML starts with #, not with // or /*."


def _no_odd_space(char: str) -> str:
    name = "no-break space" if char in "\xa0\u2007\u202f" else unicodedata.name(char).lower()
    return f"Replace each {name} (U+{ord(char):04X}) with a plain space, or put it in quotes if it is meant."


def json_error(
    error: json.JSONDecodeError, kind: type[SamplerError] = ConfigError, place: str = ""
) -> SamplerError:
    """Python's complaint about a JSON text as our error, with the likely cause as its remedy."""
    text, offset = error.doc, error.pos
    if not text.strip():
        return kind("The text is empty.", place=place, remedy="Give a JSON object.")
    if error.msg.startswith("Illegal trailing comma"):  # before Python 3.13 it points at the bracket
        offset = len(text) - len(text[offset + 1 :].lstrip())
    remedy = _json_remedy(text, offset)
    cause = f"This is not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}."
    return kind(cause, place=place, remedy=remedy).pointing_at(text, offset)


def _json_remedy(text: str, offset: int) -> str:
    before, after = text[:offset].rstrip(), text[offset:]
    if _FENCE.search(text) or after.startswith("```"):
        return NO_FENCE
    if re.match(_ODD_SPACE, after):
        return _no_odd_space(after[0])
    if after.startswith(("//", "/*", "#")):
        return "Remove the comment: JSON has none."
    if (before.endswith(",") and after.startswith(("}", "]"))) or after.rstrip() == ",":
        return _NO_COMMA
    if re.match(_CURLY_QUOTE, after):
        return _NO_CURLY_QUOTES
    if after.startswith(("'", "True", "False", "None")):
        return 'This is Python\'s spelling. JSON has "double quotes", true, false and null.'
    if re.match(r"\d", after) and re.search(r"\d,\Z", before[-2:]):
        return "A decimal number has a point, as in 0.7."
    return "Check the commas and the brackets, and put names and text in double quotes."


def yaml_remedy(text: str, offset: int) -> str:
    """The remedy for a YAML text that its parser gave up on at `offset`."""
    if _FENCE.search(text):
        return NO_FENCE
    # Text without quotes runs on into the next line, so the parser may stop one line late.
    earlier, _, start = text[max(offset - _NEAR, 0) : offset].rpartition("\n")
    line = start + text[offset : offset + _NEAR].partition("\n")[0]
    near = _QUOTED_OR_COMMENT.sub("", earlier.rstrip(" \n").rpartition("\n")[2] + "\n" + line)
    if found := re.search(_ODD_SPACE, near):
        return _no_odd_space(found[0])
    if _SLASHES.search(near):
        return _NO_SLASHES
    if re.match(r",\s*(?:#|$)", line[len(start) :]):
        return _NO_COMMA
    if re.search(_CURLY_QUOTE, near):
        return _NO_CURLY_QUOTES
    return "Check the indentation, and put text with punctuation in 'single quotes'."


def odd_space_remedy(unquoted: str) -> str:
    """The remedy if a YAML scalar has a look-alike where a space would be layout and not text; else ""."""
    found = _FOR_A_SPACE.search(unquoted)
    return _no_odd_space(found[1] or found[2]) if found else ""


def scalar_remedy(unquoted: str) -> str:
    """The remedy if a YAML scalar that was refused, such as `40,`, has a mark of pasting; else ""."""
    if _SLASHES.search(unquoted):
        return _NO_SLASHES
    if unquoted.endswith(","):
        return _NO_COMMA
    if re.fullmatch(r"-?\d+,\d{1,2}", unquoted):
        return "A decimal number has a point, as in 0.7."
    return _NO_CURLY_QUOTES if re.match(_CURLY_QUOTE, unquoted) else ""
