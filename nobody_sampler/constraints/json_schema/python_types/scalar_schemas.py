"""Schemas for the Python values that JSON holds as one string or number.

Each function takes pydantic's core schema and allows only what its validator accepts. Patterns are
written so that ECMA-262 and Python read them alike. A bound on a string becomes a lookahead that
compares digit by digit.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from nobody_sampler.errors import UnsupportedError

from ..reading.formats import CLOCK, DATE, DOT_ATOM, HEX, IPV4, IPV6, OCTET, OFFSET, uri_character

Core = Mapping[str, Any]
Json = dict[str, Any]

BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_DIGITS = 28  # the precision of `decimal`'s default context
_MICROSECONDS = r"(?:\.\d{1,6})?"
_LABEL = "[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"  # never "--", which could start Punycode


def refusal(
    cause: str, remedy: str = "Use a plainer type, and check the value after generating."
) -> Exception:
    return UnsupportedError(cause, remedy=remedy)


def matching(pattern: str) -> Json:
    return {"type": "string", "pattern": f"^(?:{pattern})$"}


def both(first: Json, second: Json) -> Json:
    clashes = any(first.get(keyword, value) != value for keyword, value in second.items())
    return {**first, "allOf": [*first.get("allOf", []), second]} if clashes else first | second


def _bounds(core: Core) -> Iterator[tuple[str, Any]]:
    return ((name, core[name]) for name in BOUNDS if core.get(name) not in (None, math.inf, -math.inf))


def _beyond(text: str, inclusive: bool) -> str:
    """How the texts begin that come after `text`, a numeral or a time with no needless zeros."""
    whole, _, fraction = text.partition(".")
    text = f"{whole}.{fraction}"
    forms = [re.escape(text.rstrip(".")) if inclusive else rf"{re.escape(text)}\d*[1-9]"]
    for run in re.finditer(r"\d+", text):
        for index in range(*run.span()):
            if text[index] != "9":
                rest = r"\d" * (run.end() - index - 1) if index < len(whole) else ""
                forms.append(f"{re.escape(text[:index])}[{int(text[index]) + 1}-9]{rest}")
    return "|".join([*forms, rf"\d{{{len(whole) + 1}}}"] if whole.isdigit() else forms).replace(r"\-", "-")


def _trimmed(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text


def _comparison(name: str, text: str, sign: str = "") -> str:
    """A lookahead for the bound `name` on a text, or on what follows `sign`."""
    return f"(?{'=' if name[0] == 'g' else '!'}{sign}(?:{_beyond(_trimmed(text), name in ('ge', 'lt'))}))"


def _numeral_bounds(core: Core) -> str:
    lookaheads = ""
    for name, bound in _bounds(core):
        text = f"{Decimal(str(bound)).copy_abs():f}"
        if bound > 0 or (bound == 0 and name[0] == "g"):
            lookaheads += _comparison(name, text)
        else:  # the mirror image, among the negative numerals
            mirrored = {"g": "l", "l": "g"}[name[0]] + name[1]
            lookahead = _comparison(mirrored, text, "-")
            lookaheads += _comparison(name, text) if (name, bound) == ("le", 0) else lookahead
    return lookaheads


def _numeral(digits: int, places: int) -> str:
    whole = rf"(?:0|[1-9]\d{{0,{digits - 1}}})" if digits else "0"
    return rf"(?!-[0.]*$)-?{whole}" + (rf"(?:\.\d{{1,{places}}}){'?' * bool(digits)}" if places else "")


def number_as_key(core: Core) -> Json:
    if "multiple_of" in core:
        raise refusal("multiple_of cannot be enforced on the keys of a dict.")
    digits = (_DIGITS, 0) if core["type"] == "int" else (9, 6)  # 15 digits survive as a float
    return matching(_numeral_bounds(core) + _numeral(*digits))


def _within(size: float) -> Json:
    return {"exclusiveMinimum": -size, "exclusiveMaximum": size}


def float_limits(core: Core) -> Json:
    """pydantic tests a float's multiples to within 1e-9, which rounding outgrows in large ones."""
    if (step := core.get("multiple_of")) is None:
        return {}
    return _within(10**15 if Fraction(str(step)) == step else 2 * 10**6)


def _json_number(value: Decimal) -> float:
    return int(value) if value == value.to_integral_value() else float(value)


def decimal(core: Core) -> Json:
    """A number, or a string as pydantic dumps it."""
    most, places = core.get("max_digits"), core.get("decimal_places")
    if most is None:
        sizes = [(_DIGITS, _DIGITS if places is None else places)]
    else:
        sizes = [(most - each, each) for each in (range(most + 1) if places is None else [min(places, most)])]
    number: Json = {"type": "number"}
    for name, given in _bounds(core):
        bound = _json_number(Decimal(str(given)))
        is_rounded = Decimal(str(bound)) != Decimal(str(given))
        number = both(number, {BOUNDS[name[0] + "t" if is_rounded else name]: bound})
    if most is not None or places is not None:
        forms = [{"multipleOf": _json_number(Decimal(10) ** -b), **_within(10**a)} for a, b in sizes]
        number = both(number, forms[0] if len(forms) == 1 else {"anyOf": forms})
    if not any(digits for digits, _ in sizes):
        number = both(number, {"not": {"const": 0}})  # pydantic counts a digit before the point in it
    if (given := core.get("multiple_of")) is not None:
        step = Decimal(str(given)).normalize()
        if Decimal(str(_json_number(step))) != step:
            raise refusal(f"multiple_of={given} has more digits than a JSON number keeps.")
        digits = max(0, min(15, step.adjusted() + _DIGITS - 1))  # the quotient must fit the context
        number = both(number, {"multipleOf": _json_number(step), **_within(10**digits)})
        if step > 1 or step.as_tuple().digits != (1,):
            return number
        sizes = [(min(a, digits), min(b, -step.adjusted())) for a, b in sizes]
    numerals = "|".join(_numeral(*size) for size in sizes)
    return {"anyOf": [number, matching(f"{_numeral_bounds(core)}(?:{numerals})")]}


def _time_bounds(core: Core) -> dict[str, Any]:
    if core.get("now_op") == "future":
        raise refusal(
            "A value in the future may be in the past by the time that it is read.",
            "Give a fixed bound, such as Field(gt=date(2030, 1, 1)).",
        )
    bounds = dict(_bounds(core))
    if core.get("now_op") == "past":  # in every time zone, and for good
        limit = datetime.combine(datetime.now(UTC).date() - timedelta(days=1), time())
        limit_of_kind = limit.date() if core["type"] == "date" else limit
        given = bounds.get("lt")
        bounds["lt"] = given if given and given.isoformat() < limit_of_kind.isoformat() else limit_of_kind
    if not all(isinstance(bound, date | time | timedelta) for bound in bounds.values()):
        raise refusal(f"A bound on a {core['type']} must be a {core['type']} itself.", "Convert the bound.")
    return bounds


def calendar_date(core: Core) -> Json:
    bounds = "".join(_comparison(name, day.isoformat()[:10]) for name, day in _time_bounds(core).items())
    return {"type": "string", "format": "date"} | ({"pattern": f"^{bounds}"} if bounds else {})


def moment(core: Core) -> Json:
    """A `datetime` or a `time`. Unlike the standard formats, they may lack an offset."""
    is_time, zone, offset = core["type"] == "time", core.get("tz_constraint"), f"(?:{OFFSET})"
    lookaheads = ""
    for name, bound in _time_bounds(core).items():
        if not is_time and not isinstance(bound, datetime):
            bound = datetime.combine(bound, time())
        if bound.tzinfo is not None and zone != "naive":
            if is_time:
                raise refusal("A bound with an offset cannot be enforced on a time.", "Leave out its tzinfo.")
            bound, zone, offset = bound.astimezone(UTC), zone or "aware", "Z"
        lookaheads += _comparison(name, bound.replace(tzinfo=None).isoformat())
    if zone not in (None, "aware", "naive"):
        raise refusal("One fixed offset cannot be enforced.", "Use AwareDatetime, and convert the value.")
    ending = {None: f"{offset}?", "aware": offset, "naive": ""}[zone]
    return matching(f"{lookaheads}{'' if is_time else f'{DATE}T'}{CLOCK}{_MICROSECONDS}{ending}")


def duration(core: Core) -> Json:
    """ISO 8601, with few enough digits that the sum cannot overflow. Between bounds, only seconds."""
    bounds = {
        name: Decimal(bound // timedelta.resolution) / 10**6 for name, bound in _time_bounds(core).items()
    }
    if any(bound or name[0] == "l" for name, bound in bounds.items()):
        seconds = rf"(?:0|[1-9]\d{{0,8}}){_MICROSECONDS}S"
        mirrored = {{"g": "l", "l": "g"}[name[0]] + name[1]: -bound for name, bound in bounds.items()}
        return matching(
            f"PT{_numeral_bounds(bounds)}{seconds}|-PT(?=.*[1-9]){_numeral_bounds(mirrored)}{seconds}"
        )
    start = "(?=.*[1-9])" if "gt" in bounds else "" if bounds else "-?"
    clock = rf"T(?=\d)(?:\d{{1,5}}H)?(?:\d{{1,7}}M)?(?:\d{{1,9}}{_MICROSECONDS}S)?"
    return matching(rf"{start}P(?=.)(?:\d{{1,5}}Y)?(?:\d{{1,5}}M)?(?:\d{{1,5}}W)?(?:\d{{1,8}}D)?(?:{clock})?")


def uuid(core: Core) -> Json:
    schema = {"type": "string", "format": "uuid"}
    if (version := core.get("version")) is None:
        return schema
    return schema | matching(f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89ABab]{HEX}{{3}}-{HEX}{{12}}")


def url(core: Core) -> Json:
    """What RFC 3986 and the WHATWG parser both take. A last label that is a number would be an address."""
    schemes = core.get("allowed_schemes")
    named = [scheme.replace("+", r"\+").replace(".", r"\.") for scheme in schemes or [] if scheme != "file"]
    word = "[A-Za-z0-9._~-]+"
    user = "" if core.get("strict") else f"(?:{word}(?::{word})?@)?"
    host = rf"(?:(?:{_LABEL}\.)*(?=[A-Za-z]){_LABEL}|{IPV4}|\[{IPV6}\])"
    port = r"(?::(?:\d{1,4}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?"
    path, tail = f"/{uri_character(':@/')}*", uri_character(":@/?")
    forms = []
    if named or not schemes:
        forms.append(f"(?:{'|'.join(named) or '(?!file:)[a-z][a-z0-9+.-]*'})://{user}{host}{port}(?:{path})?")
    if not core.get("host_required") and (not schemes or "file" in schemes):
        forms.append(f"file://(?!//){path}")
    if not core.get("host_required") and not schemes:
        forms.append(f"(?:mailto|tel|urn):{uri_character(':@')}+")
    schema = matching(rf"(?:{'|'.join(forms)})(?:\?{tail}*)?(?:#{tail}*)?")
    return schema | {word: core[name] for name, word in _LENGTHS.items() if core.get(name) is not None}


_LENGTHS = {"min_length": "minLength", "max_length": "maxLength"}

_BASE64 = "(?:{0}{{4}})*(?:{0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?"
# Three bytes below 128, so that they decode as text.
_ASCII_GROUP = ("[A-Za-f]", "[A-HQ-Xg-nw-z0-3]", "[ABEFIJMNQRUVYZcdghklopstwx014589]")


def base64(marks: str, text: bool = False) -> Json:
    """`marks` are the alphabet's last two characters."""
    any_digit = f"[A-Za-z0-9{marks}]"
    if not text:
        return matching(_BASE64.format(any_digit))
    first, second, _ = _ASCII_GROUP
    return matching(
        f"(?:{''.join(_ASCII_GROUP)}{any_digit})*(?:{first}(?:[AQgw]==|{second}[AEIMQUYcgkosw048]=))?"
    )


def binary(core: Core, encoding: str) -> Json:
    lengths = {word: core[name] for name, word in _LENGTHS.items() if core.get(name) is not None}
    if encoding == "utf8":  # a character may be several bytes
        return (matching(r"[\x00-\x7f]*") if "maxLength" in lengths else {"type": "string"}) | lengths
    if encoding == "hex":
        return matching(f"(?:{HEX}{HEX})*") | {word: 2 * size for word, size in lengths.items()}
    if lengths:
        raise refusal("The length of bytes in Base64 cannot be enforced.")
    return base64("_-")


def _networks() -> tuple[str, str]:
    """No bit may be set past the prefix: any such IPv4 network, and IPv6 ones that end in whole groups."""
    short = [r"0\.0\.0\.0/0"]
    for bits in range(1, 9):
        values = OCTET if bits == 8 else f"(?:{'|'.join(map(str, range(0, 256, 256 >> bits)))})"
        short += [r"\.".join([OCTET] * n + [values] + ["0"] * (3 - n)) + f"/{8 * n + bits}" for n in range(4)]
    long = ["::/0", f"{IPV6}/128"]
    for n in range(1, 8):
        long.append(f"(?:{HEX}{{1,4}}:){{{n}}}:/(?:{'|'.join(map(str, range(16 * n, 129)))})")
    return "|".join(short), "|".join(long)


_NETWORK_4, _NETWORK_6 = _networks()
_INTERFACE_4 = rf"{IPV4}(?:/(?:[12]?\d|3[0-2]))?"
_INTERFACE_6 = rf"{IPV6}(?:/(?:[1-9]?\d|1[01]\d|12[0-8]))?"
# One bound of 64 characters keeps each part of an address within its own.
_ADDRESS = rf"{DOT_ATOM}@(?:{_LABEL}\.)+(?!(?:arpa|invalid|local|localhost|onion|test)(?![a-z]))[a-z][a-z]+"
_REAL = r"\d{1,15}(?:\.\d{1,17})?"

COMPLEX = matching(f"-?{_REAL}(?:j|[+-]{_REAL}j)?")
FRACTION = matching(r"-?\d{1,40}(?:/[1-9]\d{0,39})?")

# pydantic's types that are checked by a Python function, under that function's name.
CHECKED_IN_PYTHON: dict[str, Json] = {
    "EmailStr._validate": matching(_ADDRESS) | {"maxLength": 64},
    "NameEmail._validate": matching(f"[A-Za-z]+(?: [A-Za-z]+)* <{_ADDRESS}>|{_ADDRESS}") | {"maxLength": 64},
    "ByteSize._validate": {
        "anyOf": [{"type": "integer"}, matching(r"\d{1,15}(?:\.\d{1,3})? ?(?:[KMGTP]i?)?B")]
    },
    "IPvAnyAddress._validate": matching(f"{IPV4}|{IPV6}"),
    "IPvAnyInterface._validate": matching(f"{_INTERFACE_4}|{_INTERFACE_6}"),
    "IPvAnyNetwork._validate": matching(f"{_NETWORK_4}|{_NETWORK_6}"),
    "ip_v4_interface_validator": matching(_INTERFACE_4),
    "ip_v6_interface_validator": matching(_INTERFACE_6),
    "ip_v4_network_validator": matching(_NETWORK_4),
    "ip_v6_network_validator": matching(_NETWORK_6),
}
