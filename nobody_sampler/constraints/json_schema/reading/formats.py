"""The standard formats, as regular expressions written from their RFCs.

Each has an inner pattern, which we write and every validator accepts, and an outer one, beyond which
no validator does (see `strings`). Where a format is not regular, the inner pattern is a safe subset.
"""

from __future__ import annotations

from functools import cache

from nobody_sampler.constraints.regex import full_match
from nobody_sampler.masking import languages

from ..values.string_sets import Strings

HEX = "[0-9A-Fa-f]"

# RFC 3339, without year 0000, second 60 and a lower-case "t" or "z", which readers refuse.
_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
DATE = rf"(?:{_YEAR}-{_MONTH_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_HOUR_MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
CLOCK = rf"{_HOUR_MINUTE}:[0-5]\d"
OFFSET = f"Z|[+-]{_HOUR_MINUTE}"
_TIME = rf"{CLOCK}(?:\.\d{{1,20}})?(?:{OFFSET})"
_N = r"\d{1,9}"
_DURATION_TIME = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION_DATE = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"
_DURATION = f"P(?:{_DURATION_DATE}(?:{_DURATION_TIME})?|{_DURATION_TIME}|{_N}W)"

OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IPV4 = rf"{OCTET}(?:\.{OCTET}){{3}}"
_GROUP = f"{HEX}{{1,4}}"


def _ipv6() -> str:
    """Eight groups, of which "::" stands for one or more, and the last two may be an IPv4 address."""
    forms = [f"(?:{_GROUP}:){{7}}{_GROUP}", f"(?:{_GROUP}:){{6}}{IPV4}"]
    for before in range(8):
        room = 7 - before
        ends = [f"{_GROUP}(?::{_GROUP}){{0,{room - 1}}}"] if room else []
        ends += [f"(?:{_GROUP}:){{0,{room - 2}}}{IPV4}"] if room >= 2 else []
        forms.append(":".join([_GROUP] * before) + f"::(?:{'|'.join([*ends, ''])})")
    return f"(?:{'|'.join(forms)})"


IPV6 = _ipv6()

# RFC 1123. Labels with "--" in third place are reserved for Punycode, which is not regular.
_ALNUM, _LDH = "[A-Za-z0-9]", "[A-Za-z0-9-]"
_LABEL = f"{_ALNUM}(?:{_LDH}{{0,61}}{_ALNUM})?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_PUNYCODE = r"(?s)(?:.*\.)?[^.][^.]--.*"

# RFC 5321: a dot-atom, and a domain whose labels are not counted.
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_LOOSE_LABEL = f"{_ALNUM}(?:{_LDH}*{_ALNUM})?"
DOT_ATOM = rf"{_ATOM}(?:\.{_ATOM})*"
_EMAIL = rf"{DOT_ATOM}@{_LOOSE_LABEL}(?:\.{_LOOSE_LABEL})*"


def uri_character(extra: str) -> str:
    """One of RFC 3986's plain characters, one of `extra`, or a percent escape."""
    return f"(?:[A-Za-z0-9._~!$&'()*+,;={extra}-]|%{HEX}{HEX})"


def _uri(reference: bool, international: bool = False) -> str:
    """RFC 3986, and with `international` RFC 3987's characters of the basic plane."""

    def char(extra: str) -> str:
        return uri_character(extra + r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef" * international)

    address = "" if international else rf"\[{IPV6}\]|"
    authority = rf"//(?:{char(':')}*@)?(?:{address}{char('')}*)(?::\d*)?"
    segments = f"(?:/{char(':@/')}*)?"
    rooted = f"{authority}{segments}|/(?:{char(':@')}{char(':@/')}*)?|"
    start = rf"[A-Za-z][A-Za-z0-9+.\-]*:(?:{rooted}|{char(':@')}{char(':@/')}*)"
    if reference:
        start = f"(?:{start}|{rooted}|{char('@')}+{segments})"
    return rf"{start}(?:\?{char(':@/?')}*)?(?:#{char(':@/?')}*)?"


# RFC 6570.
_VARIABLE = r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*(?::[1-9]\d{0,2}|\*)?"
_TEMPLATE = rf"(?:[!#$&(-;=?-\[\]_a-z~]|%{HEX}{HEX}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"


def _regex(depth: int) -> str:
    """Patterns that ECMA-262 and Python both read: simple classes, and groups nested up to `depth`."""
    escape = r"\\[dDwWsSnrt\\^$.*+?()\[\]{}|/]"
    bracket = rf"\[\^?(?:a-z|A-Z|0-9|a-f|A-F|1-9|[^\\\[\]^&~|\x00-\x1f-]|{escape})+-?\]"
    group = rf"|\((?:\?:)?{_regex(depth - 1)}\)" if depth else ""
    counts = "|".join(f"{low},[{low}-9]" for low in range(10))
    quantifier = rf"(?:[*+?]|\{{(?:\d{{1,3}},?|{counts}|\d,[1-9]\d{{1,2}})\}})\??"
    return rf"(?:[\^$|]|(?:[^\\^$*+?()\[\]{{}}|\x00-\x1f]|{escape}|{bracket}{group})(?:{quantifier})?)*"


_ANY = "(?s:.*)"
_TIME_LIKE = r"\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)\n?"
_URI_LIKE = rf"[A-Za-z][A-Za-z0-9+.\-]*:{_ANY}"
_UNSPACED = r'[^ "<>\\^`{|}]*'
_UUID = "-".join(f"{HEX}{{{size}}}" for size in (8, 4, 4, 4, 12))

# name: (inner, outer)
_FORMATS = {
    "date": (DATE, rf"{DATE}|0000-\d\d-\d\d"),
    "time": (_TIME, _TIME_LIKE),
    "date-time": (f"{DATE}T{_TIME}", rf"\d{{4}}-\d\d-\d\d[Tt ]{_TIME_LIKE}"),
    "duration": (_DURATION, f"[+-]?P{_ANY}"),
    "email": (_EMAIL, f"{_ANY}@{_ANY}"),
    "idn-email": (_EMAIL, f"{_ANY}@{_ANY}"),
    "hostname": (_HOSTNAME, r"[^\x00-\x09\x0b-,/:-@\[-^`{-\x7f]+"),
    "idn-hostname": (_HOSTNAME, r"[^\x00-\x09\x0b-,/:-@\[-^`{-\x7f]+"),
    "ipv4": (IPV4, IPV4),
    "ipv6": (IPV6, IPV6),
    "uri": (_uri(reference=False), _URI_LIKE),
    "uri-reference": (_uri(reference=True), _UNSPACED),
    "iri": (_uri(reference=False, international=True), _URI_LIKE),
    "iri-reference": (_uri(reference=True, international=True), _UNSPACED),
    "uri-template": (_TEMPLATE, _ANY),
    "uuid": (_UUID, "(?s:.{8}-.{4}-.{4}-.{4}-.{12,})"),
    "json-pointer": (_POINTER, _POINTER),
    "relative-json-pointer": (rf"(?:0|[1-9]{{1,8}}0?)(?:#|{_POINTER})", rf"[^/#]{_ANY}"),
    "regex": (_regex(depth=2), _ANY),
}
FORMATS = tuple(_FORMATS)


@cache
def _standard(name: str) -> Strings:
    def language(outer: bool) -> languages.Language:
        found = full_match(_FORMATS[name][outer])
        if outer or not name.endswith("hostname"):
            return found
        return languages.sized(
            languages.intersect([found, languages.complement(full_match(_PUNYCODE))]), 0, 253
        )

    return Strings(language)


def format_strings(name: str) -> Strings | None:
    """The strings of a standard format; None for any other name, which is an annotation."""
    return _standard(name) if name in _FORMATS else None
