"""The data in a JSON text that is still being written.

    {"name": "Ma                 gives  {"name": "Ma"}
    {"name": "Mara", "age": 3    gives  {"name": "Mara"}

The start of a string is true as far as it goes. The start of a number is another number, so it is held back.
Each character is read once, and only the lists and objects that are still open are copied for each result.
"""

from __future__ import annotations

import json
import re
from typing import Any

_TOKEN = re.compile(r'[\s,:]*+([\[\]{}"]|true|false|null|-?\d[\d.eE+-]*+(?!\Z))')
# Whole escapes only, and the two halves of a surrogate pair together.
_IN_STRING = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*+')


class PartialJson:
    """Reads a valid JSON text piece by piece."""

    def __init__(self) -> None:
        self._unread = ""
        self._open: list[Any] = [[]]  # the first only holds the whole value
        self._slots: list[Any] = [None]  # in each, the index or key that is being written
        self._string: str | None = None
        self._is_key = False

    def grows_by(self, piece: str) -> bool:
        """Read on. True if that added to the data."""
        text, at, has_grown = self._unread + piece, 0, False
        while found := (_TOKEN if self._string is None else _IN_STRING).match(text, at):
            at = found.end()
            if self._string is None:
                has_grown |= self._take(found[1])
                continue
            self._string += json.loads(f'"{found[0]}"')
            if self._is_key:
                self._slots[-1] = self._string
            elif found[0]:
                self._open[-1][self._slots[-1]], has_grown = self._string, True
            if not text.startswith('"', at):
                break
            self._string, at = None, at + 1
        self._unread = text[at:]
        return has_grown

    def _take(self, token: str) -> bool:
        inner, was_key = self._open[-1], self._is_key
        self._string = "" if token == '"' else None
        self._is_key = token == '"' and isinstance(inner, dict) and not was_key
        if token in "]}":
            del self._open[-1], self._slots[-1]
        if token in "]}" or self._is_key:
            return False
        value = json.loads(token + {'"': '"', "[": "]", "{": "}"}.get(token, ""))
        if isinstance(inner, list):
            self._slots[-1] = len(inner)
            inner.append(value)
        inner[self._slots[-1]] = value
        if token in "[{":
            self._open.append(value)
            self._slots.append(None)
        return True

    def data(self) -> Any:
        """The data so far. The lists and objects in it that are finished are shared with later results."""
        copies = [each.copy() for each in self._open]
        for outer, slot, inner in zip(copies, self._slots, copies[1:], strict=False):
            outer[slot] = inner
        return copies[0][0]
