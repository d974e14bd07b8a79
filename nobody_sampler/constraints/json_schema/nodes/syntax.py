"""Read values back from a text that the masks have allowed: forwards into parts, or backwards for the last.

A text is a row of *pieces*: brackets, strings and bare words. This class reads JSON's. A tool style says how
its strings look and how each piece is written in JSON, so that `[True, 'a']` is read as `[true, "a"]`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from nobody_sampler.constraints.parts import Kind, Part
from nobody_sampler.masking.parsing import Recent

from ..reading.document import escaped
from ..values.strict_json import read_answer

_KINDS: dict[str, Kind] = {"{": "object", "[": "array", '"': "string", "n": "null"}
_KINDS |= {"t": "boolean", "f": "boolean"}


def kind_of(json_text: str) -> Kind:
    return _KINDS.get(json_text[0], "number")


def reversed_string(quote: str) -> str:
    """The pattern of a string with escapes, read backwards. Its own quotes are those with no backslash."""
    return rf"{quote}(?:[^{quote}]|{quote}(?=\\))*+{quote}(?=[^\\])"


class Syntax:
    """`string` is the pattern of a string or key, and `backwards` the same in a reversed text.

    `cut_off` matches there at the closing quote of a string whose start is out of sight.
    """

    name: Any = "json"
    closer = ""

    def __init__(
        self, string: str = r'"(?:[^"\\]++|\\.)*+"', backwards: str = reversed_string('"'), cut_off: str = '"'
    ) -> None:
        self.pieces = re.compile(rf"{string}|[\w.+-]+|[\[\]{{}}]", re.DOTALL)
        self._backwards = re.compile(rf"{backwards}|({cut_off})|[\[\]{{}}]|[\w.+-]+(?=[^\w.+-])", re.DOTALL)

    def as_json(self, text: str) -> str:
        return text if self is JSON else self.pieces.sub(lambda found: self._piece_as_json(found[0]), text)

    def _piece_as_json(self, piece: str) -> str:
        return piece

    def value(self, text: str) -> Any:
        return read_answer(self.as_json(text))

    def _key(self, text: str) -> Any:
        return json.loads(self._piece_as_json(text).removesuffix(":"))

    def part(self, text: str, start: int, end: int) -> Part:
        """The tree of the first value in `text[start:end]`. Raises `ValueError` if none is whole."""
        container: Part | None = None
        for found in self.pieces.finditer(text, start, end):
            if found[0] in "]}" and container is not None:
                part, container.end = container, found.end()
                container = part.parent
            else:
                part = self._piece(found, container)
                container = part if found[0] in "[{" else container
            if container is None:
                return part
        raise ValueError("no whole value")

    def _piece(self, found: re.Match[str], container: Part | None) -> Part:
        """The part that a piece is or opens, added to its container."""
        kind, step, read = kind_of(self._piece_as_json(found[0])), "", self.value
        if container is not None and container.kind == "array":
            step = f"/{len(container.inner)}"
        elif container is not None and len(container.inner) % 2:
            step = container.inner[-1].step
        elif container is not None:
            kind, step, read = "key", f"/{escaped(self._key(found[0]))}", self._key
        part = Part(kind, *found.span(), step, notation=self.name, closer=self.closer, read=read)
        return part if container is None else container.add(part)

    def last_value(self, recent: Recent) -> str:
        """The key or item that has just been written, in JSON."""
        return self.as_json(look_back(recent, self._value_at_end))

    def _value_at_end(self, text: str) -> str | None:
        depth = 0
        for piece in self._backwards.finditer(text[::-1]):
            if piece[1]:
                break
            depth += (piece[0] in "]}") - (piece[0] in "[{")
            if depth == 0:
                return text[-piece.end() :]
        return None


JSON = Syntax()


def look_back(recent: Recent, find: Callable[[str], str | None]) -> str:
    """What `find` gives for the end of the text, of which it gets more as long as it gives None."""
    size = 64
    while (found := find((text := recent(size)).decode(errors="ignore"))) is None:
        assert len(text) >= size, "a key or an item always follows some markup"
        size *= 4
    return found
