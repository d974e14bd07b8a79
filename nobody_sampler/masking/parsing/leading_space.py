"""Vocabularies whose decoder drops one space from the start of a reply, as SentencePiece's does.

The tokens may then spell a space and any match, or a match that does not start with a space.
"""

from __future__ import annotations

from nobody_sampler.masking.automata import READABILITY, Lexeme, UntilMarker, spell
from nobody_sampler.masking.languages import literal

from .frames import BOTTOM
from .nodes import Node
from .parser import Thread

_SPACE = ord(" ")


class _NotSpace(Lexeme):
    """A lexeme whose first byte is not a space."""

    __slots__ = ("_base",)

    def __init__(self, base: Lexeme) -> None:
        super().__init__()
        self._base = base

    def _expand(self) -> dict[int, Lexeme]:
        return {byte: target for byte, target in self._base.edges().items() if byte != _SPACE}

    def shortest(self) -> bytes:
        byte, target = min(self.edges().items(), key=lambda edge: (edge[1].cost(), READABILITY[edge[0]]))
        return bytes([byte]) + target.shortest()


def with_free_leading_space(threads: tuple[Thread, ...], rule: Node) -> tuple[Thread, ...]:
    """The threads for the first token, given those with which `rule` starts."""
    kept: list[Thread] = [(spell(literal(" ")), rule, BOTTOM)]
    for lexeme, node, frame in threads:
        if isinstance(lexeme, UntilMarker) or _SPACE not in lexeme.edges():
            kept.append((lexeme, node, frame))
        elif len(lexeme.edges()) > 1:
            kept.append((_NotSpace(lexeme), node, frame))
    return tuple(kept)
