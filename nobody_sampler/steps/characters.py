"""From the bytes of a text, a few at a time, to the characters in which bans are looked for."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

import numpy as np

from nobody_sampler.vocabulary import Vocabulary

# Where a finder's automaton stands, the word in progress, and the bytes of an unfinished character.
Reading = tuple[tuple[Any, ...], str, bytes]
BLANK: Reading = ((), "", b"")
# What comes along, unseen, with text that is copied from a page.
INVISIBLE = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")

_HEX = "[0-9a-fA-F]"
_HIGH_HALF = rf"\\u[dD][89abAB]{_HEX}{{2}}"
_ESCAPE = re.compile(
    rf"(?P<begun>(?:{_HIGH_HALF})?\\(?:u{_HEX}{{0,3}}|x{_HEX}?|U{_HEX}{{0,7}})?\Z|{_HIGH_HALF}\Z)"
    rf'|(?P<json>{_HIGH_HALF}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u(?![dD][89a-fA-F]){_HEX}{{4}}|\\["\\/bfnrt])'
    rf"|\\(?:['av]|x{_HEX}{{2}}|U00(?!00[dD][89a-fA-F])(?:0{_HEX}|10){_HEX}{{4}})"
)


class Spelled:
    """A vocabulary's text tokens as characters, longest first.

    Attributes:
        odd: those left out, since they hold a broken character or a backslash.
        columns: for each offset, the character of each token that is so long, as an index in `alphabet`.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        texts = {token: text.decode(errors="replace") for token, text in enumerate(vocabulary.texts) if text}
        self.odd = [token for token, text in texts.items() if "\\" in text or "\ufffd" in text]
        self.tokens = np.array(sorted(texts.keys() - self.odd, key=lambda token: -len(texts[token])), np.intp)
        ordered = [texts[token] for token in self.tokens.tolist()]
        sizes = np.fromiter(map(len, ordered), np.intp)
        codes = np.frombuffer("".join(ordered).encode("utf-32-le"), "<u4")
        self.alphabet, indexes = np.unique(codes, return_inverse=True)
        starts = sizes.cumsum() - sizes
        self.columns = [indexes[starts[sizes > at] + at] for at in range(sizes.max(initial=0))]


def characters(data: bytes, is_last: bool, escapes: bool) -> tuple[str, bytes]:
    """The whole characters, and the bytes that cannot be read yet. `escapes` reads JSON's and Python's."""
    text, used = codecs.utf_8_decode(data, "replace", is_last)
    if not escapes or "\\" not in text:
        return text, data[used:]
    parts, done = [], 0
    for escape in _ESCAPE.finditer(text):
        if escape["begun"] and is_last:
            break
        parts.append(text[done : escape.start()])
        if escape["begun"]:
            return "".join(parts), escape[0].encode() + data[used:]
        parts.append(
            json.loads(f'"{escape[0]}"') if escape["json"] else codecs.decode(escape[0], "unicode_escape")
        )
        done = escape.end()
    return "".join(parts) + text[done:], data[used:]
