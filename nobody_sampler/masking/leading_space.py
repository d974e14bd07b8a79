"""Vocabularies whose decoder drops one space from the start of a reply, as SentencePiece's does.

The tokens may then spell a space and any match, or a match that does not start with a space.
"""

from __future__ import annotations

from nobody_sampler.masking.frames import BOTTOM
from nobody_sampler.masking.grammar import Node
from nobody_sampler.masking.languages import literal
from nobody_sampler.masking.parser import Thread
from nobody_sampler.masking.terminals import READABILITY, Terminal
from nobody_sampler.masking.text import spell

_SPACE = ord(" ")


class _NotSpace(Terminal):
    """A terminal whose first byte is not a space."""

    __slots__ = ("_base",)

    def __init__(self, base: Terminal) -> None:
        super().__init__()
        self._base = base

    def _expand(self) -> dict[int, Terminal]:
        return {byte: target for byte, target in self._base.edges().items() if byte != _SPACE}

    def shortest(self) -> bytes:
        byte, target = min(self.edges().items(), key=lambda edge: (edge[1].cost(), READABILITY[edge[0]]))
        return bytes([byte]) + target.shortest()


def with_free_leading_space(threads: tuple[Thread, ...], rule: Node) -> tuple[Thread, ...]:
    """The threads for the first token, given those with which `rule` starts."""
    kept: list[Thread] = [(spell(literal(" ")), rule, BOTTOM)]
    for terminal, node, frame in threads:
        if terminal.reads_tokens or _SPACE not in terminal.edges():
            kept.append((terminal, node, frame))
        elif len(terminal.edges()) > 1:
            kept.append((_NotSpace(terminal), node, frame))
    return tuple(kept)
