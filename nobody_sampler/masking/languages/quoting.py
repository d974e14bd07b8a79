"""The runs of consecutive pieces of a text, with which an answer can only quote its source.

The pieces `to`, ` `, `top` give `to t` as the start of a run, and `to` as a whole one. A state is the places
in the text that the characters so far lead to, so nothing is built for what is never read.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate

from nobody_sampler.caches import PROCESS, intern
from nobody_sampler.work import spend

from .charset import CharSet
from .derivatives import Language, Steps


def quotations(pieces: Sequence[str]) -> Language:
    """Every run of the pieces, the empty one too. They must hold no lone surrogate."""
    text = "".join(pieces)
    spend(4 * len(text))  # about what its first mask takes, so a text that is too long is refused now
    starts = array("i", dict.fromkeys(accumulate(map(len, pieces), initial=0))).tobytes()
    return intern(_Quotation, intern(_Quoted, text, starts), starts)


class _Quoted:
    """A text, and for each place in it the number of characters to the end of its piece."""

    __slots__ = ("left", "text")

    def __init__(self, text: str, starts: bytes) -> None:
        self.text, self.left = text, array("i")
        for start in array("i", starts):
            self.left.extend(range(start - len(self.left), -1, -1))
        PROCESS.hold(None, 10 * len(text))


class _Quotation(Language):
    __slots__ = ("places", "quoted")

    def __init__(self, quoted: _Quoted, places: bytes) -> None:
        self.quoted, self.places = quoted, places
        self.least = min(map(quoted.left.__getitem__, array("i", places)))
        self.nullable, self.plain = self.least == 0, True
        PROCESS.hold(None, len(places))

    def _derive(self) -> Steps:
        text, places = self.quoted.text, array("i", self.places)
        spend(len(places) // 8)
        following: dict[str, list[int]] = {}
        for place in places:
            following.setdefault(text[place : place + 1], []).append(place + 1)
        following.pop("", None)
        return tuple(
            (
                CharSet((ord(char), ord(char) + 1)),
                intern(_Quotation, self.quoted, array("i", after).tobytes()),
            )
            for char, after in following.items()
        )

    def parts(self) -> Iterable[CharSet]:
        return map(CharSet.of, set(self.quoted.text))
