r"""Read the value that a model wanted from the text that it wrote with no mask.

That text need not be valid. `"3/4" valve", "n": 2` holds the string `3/4" valve`, since only its second quote
is followed by more JSON, and `1,250}` holds one number unless it stands in a list.
"""

from __future__ import annotations

import ast
import json
import re
from typing import NamedTuple

_ESCAPE = {
    "json": r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})',
    "python": r"""\\(?:["'\\abfnrtv]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})""",
}
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\(?!\\)")  # in `C:\Users\new`, `\n` is no line end
_KEY = r"""["'][^"'\n]*["']\s*:"""
_SENTENCE_GOES_ON = r"(?<=\d)[.,]? (?!hundred|thousand|[mb]illion|trillion)[^\W\d]{2}"
_CONTAINER_PIECE = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\[\]{}]""")


class Slot(NamedTuple):
    """How a value is written at some place.

    Attributes:
        notation: `"json"`, `"python"`, `"gemma"` or `"tagged"`.
        closer: Gemma's quote, or the tag that ends a tagged argument.
        in_list: a comma here may begin another value.
        key: the name of the value, which may hold its unit: `days_to_pay`.
        is_bare_number: it is a number that stands in no object or list, so a sentence may go on behind it.
    """

    notation: str = "json"
    closer: str = ""
    in_list: bool = False
    key: str = ""
    is_bare_number: bool = False
    quote: str = '"'

    def string(self, content: str) -> str:
        if self.notation == "tagged":
            return content
        if self.notation == "gemma":
            return self.closer + content + self.closer
        inside = json.dumps(content, ensure_ascii=False)[1:-1]
        return self.quote + (inside.replace("'", "\\'") if self.quote == "'" else inside) + self.quote


class Wanted(NamedTuple):
    """A value as the model spelled it.

    Attributes:
        text: all of it, with its quotes.
        string: its characters, if it stands in quotes.
        escaped: such a string in the model's own spelling, with the escapes that it lacked.
    """

    text: str
    string: str | None = None
    escaped: str | None = None

    @property
    def content(self) -> str:
        return self.text if self.string is None else self.string


def read_value(text: str, slot: Slot, refused_at: int, is_all: bool) -> Wanted | None:
    """The value that `text` begins with, or None while more text is needed to tell where it ends.

    Args:
        refused_at: the offset of the first character that the constraint refused.
        is_all: the model has ended its turn.
    """
    # With no escapes, a closer belongs to the text unless markup follows it.
    closer, ended = re.escape(slot.closer), text + "\0" * is_all
    if slot.notation == "tagged":
        if not (end := re.search(rf"\n?{closer}\s*[<\[\0]|(?:\s*<[^<>]*>)*\s*\0", ended)):
            return None
        inner = read_value(raw := text[: end.start()], Slot(), 0, True)
        return inner if inner and inner.text == raw else Wanted(raw)
    if closer and text.startswith(slot.closer):
        end = re.match(rf"{closer}(.*?){closer}(?=\s*[,\]}}\0])", ended, re.DOTALL)
        return end and Wanted(end[0], end[1])
    if text.startswith(('"', "'")):
        return _read_string(text, slot, refused_at, is_all)
    if text.startswith(("[", "{")):
        return _read_container(text)
    comma = "," if slot.in_list else r""",(?=\s*(?:["'\]})/\n]|[^\W\d]\w* ?[:=]))"""
    ends = [comma, r"\)" if slot.notation == "python" else "`", r'[\]}\n"<]| (?://|/\*|#|\()']
    end = re.search("|".join(ends + [_SENTENCE_GOES_ON] * slot.is_bare_number), text + "\n" * is_all)
    return end and Wanted(text[: end.start()].rstrip())


def _read_string(text: str, slot: Slot, refused_at: int, is_all: bool) -> Wanted | None:
    quote, brackets = text[0], r"\]})" if slot.notation == "python" else r"\]}"
    item = r"""["'\[{\d-]|true|false|null""" if slot.in_list else r"""["']|\w+ ?[:=]"""
    surely_ends = re.compile(rf"\s*(?:[{brackets}\0]|//|```|{_KEY}|,\s*(?:[{brackets}\0]|//|{item}))")
    ends = [found.end() for found in re.finditer(rf"\\.|{quote}", text, re.DOTALL) if found[0] == quote][1:]
    for end in ends:
        rest = text[end:] + "\0" * is_all
        is_plain_end = end == ends[0] and refused_at <= end and re.match(r"\s*[,\n]", rest)
        if is_plain_end or surely_ends.match(rest):
            return _string(text[:end], slot)
        if rest.startswith(":"):  # this quote ends a key, so the string was over at its first one
            return _string(text[: ends[0]], slot)
    return _string(text[: ends[0]], slot) if ends and is_all else None


def read_open_string(text: str, slot: Slot, is_sure: bool) -> str | None:
    """The start of a long string, with the escapes that it lacks.

    Unless it `is_sure` to be open, it needs two bare quotes, as one alone may have closed it.
    """
    # What comes next may yet make an escape of the last characters, or the string's end.
    quote, text = text[:1], re.sub(r"""(?:\\+\w{0,5}|\ufffd|(?<!^)["'][\s,]*\w{0,20} ?){1,3}\Z""", "", text)
    if quote not in ('"', "'") or not (is_sure or re.findall(rf"\\.|{quote}", text).count(quote) > 2):
        return None
    return (_string(text + quote, slot).escaped or "")[:-1]


def _string(text: str, slot: Slot) -> Wanted:
    quote, inside = text[0], text[1:-1]
    notation = "python" if quote == "'" or slot.notation == "python" else "json"
    kept = rf"\\[\\{quote}]" if _WINDOWS_PATH.match(inside) else _ESCAPE[notation]

    def mended(found: re.Match[str]) -> str:
        return found[1] or {"\\'": "'", "'": "\\'"}.get(found[0]) or json.dumps(found[0])[1:-1]

    escaped = quote + re.sub(rf"({kept})|\\'|[\\\0-\x1f{quote}]", mended, inside) + quote
    return Wanted(text, ast.literal_eval(escaped) if notation == "python" else json.loads(escaped), escaped)


def _read_container(text: str) -> Wanted | None:
    depth = 0
    for piece in _CONTAINER_PIECE.finditer(text):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if depth == 0:
            return Wanted(text[: piece.end()])
    return None
