"""Find the key or item that has just been written, by reading the text backwards."""

from __future__ import annotations

import re

from nobody_sampler.masking.parsing import Recent

# Backwards, a string's own quotes are those not followed by an odd run of backslashes.
_REVERSED_TOKEN = re.compile(rb'"(?:[^"]|"(?=\\))*+"(?=[^\\])|[\[\]{}]|[\w.+-]+(?=[^\w.+-])|(")')


def last_value(recent: Recent) -> str:
    """The text of the key or item that has just been written."""
    size = 64
    while True:
        text = recent(size)
        depth = 0
        for token in _REVERSED_TOKEN.finditer(text[::-1]):
            if token[1]:  # the start of this string lies further back
                break
            depth += (token[0] in b"]}") - (token[0] in b"[{")
            if depth == 0:
                return text[-token.end() :].decode()
        assert len(text) >= size, "a key or item always follows a bracket"
        size *= 4
