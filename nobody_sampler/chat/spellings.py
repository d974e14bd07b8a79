"""Keep what messages say from being read as special tokens, so that no message can end its own turn.

A template turns the messages and its own special tokens into one text. To tell them apart afterwards, we put
a mark in the messages wherever a special token's spelling starts, or could be completed by the template's
text:

    the message     a<|end|>b
    rendered        <|user|>a•<|end|>b<|end|>
    the pieces      <|user|>a<|     end|>b<|end|>

The marks are then taken out, and the text is cut inside each spelling that held one. No piece has that
spelling whole, so no tokenizer can find it. A mark stands before a spelling and not in it, so a template that
drops earlier reasoning still finds `</think>`.
"""

from __future__ import annotations

import re
import secrets
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

_LONGEST = 256  # characters of a spelling that we look for
_MARK = str(secrets.randbits(128))  # digits pass through `tojson`, `upper` and `trim` unchanged


class Spellings:
    """The spellings of one model's special tokens."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names = {token: name for token, name in names.items() if name.strip()}
        self._known = {name for name in self.names.values() if len(name) <= _LONGEST}
        self._lengths = sorted({len(name) for name in self._known})
        firsts = re.escape("".join({name[0] for name in self._known}))
        self._first_character = re.compile(f"[{firsts}]" if firsts else "(?!)")
        self._forwards = sorted(self._known)
        self._backwards = sorted(name[::-1] for name in self._known)
        self._joined = "\0".join(self._known)

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where a special token is spelled, overlaps included."""
        for start in (found.start() for found in self._first_character.finditer(text)):
            ends = (start + length for length in self._lengths if start + length <= len(text))
            yield from ((start, end) for end in ends if text[start:end] in self._known)

    def marked(self, data: Any, *, edges: bool) -> Any:
        """JSON data with marks in all its strings. With `edges`, also where one holds part of a spelling."""
        if isinstance(data, dict):
            return {self.marked(k, edges=edges): self.marked(v, edges=edges) for k, v in data.items()}
        if isinstance(data, list):
            return [self.marked(item, edges=edges) for item in data]
        if not isinstance(data, str):
            return data
        places = {start for start, _ in self._spans(data)}.union(self._open_edges(data) if edges else ())
        return _MARK.join(data[start:end] for start, end in pairwise([0, *sorted(places), len(data)]))

    def _open_edges(self, text: str) -> Iterator[int]:
        """Where this text, trimmed or not, holds the start, the middle or the end of a spelling."""
        core, first = text.strip(), len(text) - len(text.lstrip())
        sizes = range(1, min(len(core), max(self._lengths, default=0)) + 1)
        yield from (first + len(core) - size for size in sizes if _begins_one(self._forwards, core[-size:]))
        if sizes and (
            core in self._joined or any(_begins_one(self._backwards, core[:size][::-1]) for size in sizes)
        ):
            yield first

    def pieces(self, rendered: str) -> tuple[list[str], Counter[str]]:
        """The text without marks, cut in each marked spelling; and a count of the spellings that are left."""
        parts = rendered.split(_MARK)
        text, marks = "".join(parts), list(accumulate(map(len, parts[:-1])))
        cuts, unmarked = set(), Counter[str]()
        for start, end in self._spans(text):
            if bisect_left(marks, start) == bisect_left(marks, end):
                unmarked[text[start:end]] += 1
            else:  # before a word, where a tokenizer would mostly cut it too
                cuts.add(next((at for at in range(start + 1, end) if text[at].isalnum()), start + 1))
        return [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])], unmarked


def _begins_one(ordered: list[str], start: str) -> bool:
    index = bisect_left(ordered, start)
    return index < len(ordered) and ordered[index].startswith(start)
