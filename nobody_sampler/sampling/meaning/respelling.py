"""Other spellings of a wanted value. The constraint picks among them, so nothing here knows a schema.

"$1,250.00"       1250.00, 1250, "$1,250.00", "1250.00", "1250"
"14 March 2025"   "14 March 2025", "2025-03-14"
"03/04/2025"      only itself: each rule gives nothing for a text that has two readings
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from urllib.parse import quote

from nobody_sampler.sampling.meaning.reading import Slot, Wanted, read_value

NULLS = ("null", "none", "nil", "undefined")
_WORDS = {"true": ("true", "True"), "false": ("false", "False"), "null": ("null", "None")}
_MEANINGS = {"true": "true", "yes": "true", "false": "false", "no": "false"} | dict.fromkeys(NULLS, "null")
_MONEY = r"(?:US\$|[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|dollars?|euros?)"
_AMOUNT = re.compile(rf"([-+−]?){_MONEY}? ?([-−]?)([\d.].*?) ?(?:{_MONEY}|([a-zA-Z]{{2,}}))?", re.ASCII)
# Each way to write digits, with the marks that group them and its decimal point.
_NUMERALS = (
    (r"\d*\.?\d+(?:[eE][-+]?\d\d?)?|\d+\.", "", "."),
    (r"[1-9]\d{0,2}([,_' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:\.\d+)?", ",_' \u00a0\u202f", "."),
    (r"[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?", ",", "."),
    (r"[1-9]\d{0,2}(?:(?:[. ]\d{3})+,\d+|(?:\.\d{3}){2,})|\d+,\d\d", ". ", ","),
)
_CLOCK = re.compile(
    r"\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?)? ?[ap]\.?m\b|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?", re.IGNORECASE
)
_OFFSET = re.compile(r"(?:(?<=:\d\d:\d\d)|(?<=\.\d{3})|(?<=\.\d{6})|(?= ?\+)(?<=\d)) ?[-+]\d\d:?\d\d$")
_LONGEST_DATE = 64


def spellings(wanted: Wanted, slot: Slot) -> Iterator[str]:
    """Texts for the slot that all say what `wanted` says, the closest to the model's own first."""
    yield wanted.escaped or wanted.text
    content = wanted.content.strip()
    if wanted.string is None and content.startswith(("[", "{")):
        inside = content[1:-1].strip()
        only = read_value(inside, slot._replace(in_list=True), 0, True)
        if content[0] == "[" and inside and only and only.text == inside:
            yield from spellings(only, slot)
        return
    numerals = _numerals(content, slot)
    bare = [*numerals, *_WORDS.get(_MEANINGS.get(content.lower(), ""), ())]
    strings = [wanted.content, content, *numerals, *_dates_and_times(content), *_urls(content)]
    if wanted.string is not None:
        yield slot.string(wanted.string)
    yield from bare
    if not wants_null(wanted):
        yield from map(slot.string, strings)


def wants_null(wanted: Wanted) -> bool:
    return wanted.text.lower() in NULLS


def folded(text: str) -> str:
    """A text without what tells `In Progress` from `in_progress`. `A-` and `1-2` keep their marks."""
    return re.sub(r"(?<=[^\W_])[ _-]+(?=[^\W\d_])|(?<=[^\W\d_])[ _-]+(?=\d)", "", text.strip()).lower()


def _numerals(text: str, slot: Slot) -> list[str]:
    """`$1,250.50` gives `1250.50` and `1250.5`. A unit is dropped only if the key names it."""
    amount = _AMOUNT.fullmatch(text)
    if not amount or (amount[1] and amount[2]) or (amount[4] and not _words(amount[4]) <= _words(slot.key)):
        return []
    if slot.in_list and re.match(r"0\d", text):  # the end of `[1,050]`
        return []
    if re.search("€|EUR|euro", text) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", amount[3]):  # 1.25, or 1250
        return []
    for pattern, groupers, point in _NUMERALS:
        if re.fullmatch(pattern, amount[3], re.ASCII):
            digits = "".join(each for each in amount[3] if each not in groupers).replace(point, ".")
            plain = "-" * (amount[1] + amount[2] in ("-", "−")) + f"{Decimal(digits):f}"
            if re.fullmatch(r"[1-9]\d{0,2}\.000", amount[3]):  # one, or a thousand
                return [plain]
            return [plain, plain.rstrip("0").rstrip(".") if "." in plain else plain]
    return []


def _words(name: str) -> set[str]:
    """`daysToPay` gives `day`, `to` and `pay`."""
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _dates_and_times(text: str) -> list[str]:
    """ISO 8601 for a text that gives a whole date, a time of day, or both."""
    without_offset = _OFFSET.sub("", text)
    clocks = _CLOCK.findall(without_offset)
    if len(text) > _LONGEST_DATE or len(clocks) > 1 or not (clocks or re.search(r"\d{4}", text)):
        return []
    from dateutil import parser  # slow to import, and seldom needed

    def zone(name: str | None, seconds: int | None) -> timezone | None:
        if (name and name != "UTC") or (seconds and without_offset == text):  # IST, or GMT+3
            raise ValueError(name)
        return None if seconds is None else timezone(timedelta(seconds=seconds))

    # What the text leaves out or leaves open comes out differently in the two readings.
    is_year_first = bool(re.match(r"\d{4}", text))
    try:
        one = parser.parse(text, default=datetime(4, 1, 1, 1), tzinfos=zone)
        other = parser.parse(text, default=datetime(8, 3, 20, 3), tzinfos=zone, dayfirst=not is_year_first)
        in_utc = [one.astimezone(UTC)] if one.tzinfo else []
    except (ValueError, ArithmeticError):
        return []
    has_date, has_time = one.date() == other.date() and f"{one.year:04}" in text, one.hour == other.hour
    if has_time != bool(clocks):
        return []
    moments = [one, *in_utc] if has_time else []
    forms = [each.isoformat() for each in moments if has_date] + [one.date().isoformat()] * has_date
    forms += [each.timetz().isoformat() for each in moments]
    forms += [f"{one:%H:%M}"] * (has_time and not (one.second or one.microsecond or one.tzinfo))
    return [each for form in forms for each in (form.replace("+00:00", "Z"), form)]


def _urls(text: str) -> list[str]:
    """`https://example.org/Köln` gives `https://example.org/K%C3%B6ln`."""
    found = re.fullmatch(r"([A-Za-z][\w+.-]*://[!-~]*?)([/?#]\S*)", text)
    return [found[1] + quote(found[2].encode(errors="surrogatepass"), "%/?#:@!$&'()*+,;=")] if found else []
