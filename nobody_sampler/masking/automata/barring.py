"""A JSON string that may not start with some texts, such as an undeclared key while `city` must wait.

If only the whole word were left out, a model that wants `city` would write it, find the quote refused, and go
on to a key of no use such as `city: `. So the bar comes one byte sooner, where it can still pick another key.
"""

from __future__ import annotations

from .exclusions import Excluding
from .lexemes import Lexeme

MOST_BARRED = 32  # fewer than the bytes that can follow any state, so there is always a way on


class Barring(Excluding):
    """The state `inner`, where the text may not go on with any of `starts`.

    `inner` must be able to go on with any character, and the starts hold no quote or escape.
    """

    __slots__ = ("inner", "starts")

    def __init__(self, inner: Excluding, starts: tuple[bytes, ...]) -> None:
        super().__init__(inner.exclusion, inner.base, inner.prefix, inner.escape)
        self.inner, self.starts = inner, starts

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        if data.startswith(self.starts, offset):
            return None, offset
        state, end = self.inner.advance(data, offset)
        read = data[offset:]
        left = tuple([start[len(read) :] for start in self.starts if start.startswith(read)])
        return Barring(state, left) if left and isinstance(state, Excluding) else state, end

    def _expand(self) -> dict[int, Lexeme]:
        return {byte: state for byte in self.inner.edges() if (state := self.advance(bytes([byte]), 0)[0])}
