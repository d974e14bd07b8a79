"""The directives of llguidance's Lark that take JSON: `%json`, `%regex` and `%llguidance`.

lark's lexer cannot tell where JSON ends. So it is read first, and the grammar is parsed with spaces in its
place. The same pass refuses by name the parts of that dialect which we leave out.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from lark import Token

from nobody_sampler.errors import ConstraintError, LimitError, UnsupportedError
from nobody_sampler.masking.languages import Language, quotations
from nobody_sampler.work import spend

from ..json_schema import JsonSchema
from .source import Source

_MAY_HAVE_ANY = re.compile(r"%(?:json|regex|llguidance|lark|int_ranges|if)|@|::")
_SCAN = re.compile(
    r"""(?://|\#).*+ | "(?:[^"\\\n]++|\\.)*+"? | /(?:[^/\\]++|\\(?s:.))*+/? | <[^<>\s]*+>?
    | (?P<taking>%(?:json|regex|llguidance)\b)\s*+
    | (?P<refused>%(?:lark|int_ranges|if)\b | @(?=\w) | ::(?!=))""",
    re.VERBOSE,
)
_PARAMETERS = (
    "A rule with a parameter would need a copy for each value",
    "Write the cases out, or use %json.",
)
_REFUSED = {
    "%lark": ("A nested grammar has names of its own", "Move its rules up, or put two Grammars in a Concat."),
    "@": (
        "A grammar is one text here, with no others to refer to",
        "Use %json, or put the parts in a Concat.",
    ),
    "%int_ranges": (
        "Keeping numbers in order takes a memory",
        "Match them with a pattern, and check afterwards.",
    ),
    "%if": _PARAMETERS,
    "::": _PARAMETERS,
}
_PIECES = {"substring_words": r"\s+|\w+|[^\s\w]+", "substring_chars": r"(?s:.)"}
# The options that change no mask, each with the values for which that holds.
_HARMLESS = {
    "no_forcing": (True, False),
    "allow_initial_skip": (True,),
    "allow_invalid_utf8": (False,),
    "ignore_once": (False,),
}
_WHITESPACE: dict[tuple[Any, ...], Any] = {
    (True, ",", ":"): "any",
    (False, ",", ":"): "compact",
    (False, ", ", ": "): "spaced",
}
_LAYOUT = {"whitespace_flexible": True, "item_separator": ",", "key_separator": ":"}


class Json(NamedTuple):
    text: str
    data: Any


def taken_out(source: Source) -> tuple[str, dict[int, Json]]:
    """The source with spaces for its JSON; and each piece of JSON, by the offset of its directive."""
    text, found = source.text, {}
    kept: list[str] = []
    offset = 0
    match = _MAY_HAVE_ANY.search(text) and _SCAN.search(text)
    while match:
        spend(1)
        end = match.end()
        if word := match["refused"]:
            reason, remedy = _REFUSED[word]
            cause = f"llguidance's {word} is not supported. {reason}."
            raise source.error_at(match.start(), len(word), cause, remedy, UnsupportedError)
        if match["taking"]:
            data, end = _decoded(source, match)
            found[match.start()] = Json(text[match.end() : end], data)
            kept += text[offset : match.end("taking")], " " * (end - match.end("taking"))
            offset = end
        match = _SCAN.search(text, end)
    return "".join([*kept, text[offset:]]), found


def _decoded(source: Source, directive: re.Match[str]) -> tuple[Any, int]:
    remedy = "JSON takes double quotes, and has no comments and no trailing commas."
    try:
        return json.JSONDecoder().raw_decode(source.text, directive.end())
    except json.JSONDecodeError as error:
        cause = f"What follows {directive['taking']} is not valid JSON: {error.msg}."
        raise source.error_at(error.pos, 1, cause, remedy) from None
    except (RecursionError, ValueError):
        cause = "This JSON is nested too deeply, or has a number with too many digits."
        raise source.error_at(
            directive.start(), len(directive["taking"]), cause, "Simplify it.", LimitError
        ) from None


def schema_of(source: Source, token: Token, found: Json) -> JsonSchema:
    """`%json`. As in llguidance, any whitespace may stand in it unless `x-guidance` says otherwise."""
    options = found.data.get("x-guidance", {}) if isinstance(found.data, dict) else {}
    whitespace = None
    if isinstance(options, dict) and options.keys() <= {*_LAYOUT, "coerce_one_of", "lenient"}:
        layout = tuple(options.get(name, default) for name, default in _LAYOUT.items())
        whitespace = next((name for known, name in _WHITESPACE.items() if known == layout), None)
    if whitespace is None:
        cause = "This x-guidance is not supported. It asks for a layout that JsonSchema does not have."
        remedy = 'Keep only whitespace_flexible, or set it to false beside the separators ", " and ": ".'
        raise source.error(token, cause, remedy, UnsupportedError)
    try:
        return JsonSchema(found.text, whitespace=whitespace, limits=source.limits)
    except ConstraintError as error:
        raise source.relayed(token, error) from None


def substrings(source: Source, token: Token, found: Json) -> Language:
    """`%regex`."""
    pieces: Any = None
    if isinstance(found.data, dict) and len(found.data) == 1:
        ((kind, given),) = found.data.items()
        if kind in _PIECES and isinstance(given, str):
            spend(len(given) // 4)
            pieces = re.findall(_PIECES[kind], given)
        elif kind == "substring_chunks" and isinstance(given, list):
            pieces = given
    if pieces is None or not all(isinstance(piece, str) for piece in pieces):
        remedy = (
            "Give one of substring_words or substring_chars with a text, or substring_chunks with a list."
        )
        raise source.error(token, "This is not what %regex takes.", remedy)
    if (text := "".join(pieces)).encode(errors="ignore").decode() != text:
        raise source.error(token, "This holds a lone surrogate, which UTF-8 cannot write.", "Take it out.")
    return quotations(pieces)


def check_options(source: Source, token: Token, found: Json) -> None:
    """`%llguidance`."""
    if not isinstance(found.data, dict):
        raise source.error(token, "%llguidance takes an object of options.", "Write %llguidance {}.")
    for name, value in found.data.items():
        if value not in _HARMLESS.get(name, ()):
            cause = f"llguidance's option {name:.40} is not supported with this value."
            remedy = "Leave it out. Here text is UTF-8, and ignored text may stand anywhere, and repeat."
            raise source.error(token, cause, remedy, UnsupportedError)
