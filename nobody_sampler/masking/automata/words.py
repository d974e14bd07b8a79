"""One of a list of words, such as the keys of an object or the members of an enum.

Such lists are what a schema adds of its own, so they are met cold all the time. No automaton is built: the
words are kept sorted, and a state is the range of those that start with the text so far. After `na`, the
words `age"`, `name"` and `nation"` are narrowed to the last two, by one binary search for the whole token.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence

from .lexemes import Done, Lexeme


class OneOf(Lexeme):
    """One of some sorted words, none of which starts another; `depth` bytes of them have been read."""

    __slots__ = ("depth", "labels", "words")
    shared = False

    def __init__(self, words: Sequence[bytes], labels: Mapping[bytes, Hashable], depth: int = 0) -> None:
        self.accepting = False
        self.known_edges = None
        self.words, self.labels, self.depth = tuple(words), labels, depth

    def advance(self, data: bytes, offset: int) -> tuple[Lexeme | None, int]:
        words = self.words
        text = words[0][: self.depth] + data[offset:]
        first = bisect_left(words, text)
        if first < len(words) and words[first].startswith(text):
            if words[first] == text:
                return Done(self.labels.get(text)), len(data)
            return OneOf(words[first : bisect_left(words, text + b"\xff")], self.labels, len(text)), len(data)
        if first and text.startswith(word := words[first - 1]):
            return Done(self.labels.get(word)), offset + len(word) - self.depth
        return None, offset

    def _expand(self) -> dict[int, Lexeme]:
        following = sorted({word[self.depth] for word in self.words})
        return {byte: target for byte in following if (target := self.advance(bytes([byte]), 0)[0])}

    def shortest(self) -> bytes:
        return min(self.words, key=len)[self.depth :]


def prefix_free_layers(ascending: Sequence[bytes]) -> list[list[bytes]]:
    """Group words by how many others start them, so that within a group none starts another."""
    layers: list[list[bytes]] = []
    prefixes: list[bytes] = []
    for word in ascending:
        while prefixes and not word.startswith(prefixes[-1]):
            prefixes.pop()
        if len(prefixes) == len(layers):
            layers.append([])
        layers[len(prefixes)].append(word)
        prefixes.append(word)
    return layers
