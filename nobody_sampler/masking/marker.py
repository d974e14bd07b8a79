"""`after=`: free text, a marker, a little whitespace, and then the constraint."""

from __future__ import annotations

from collections.abc import Sequence

from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.grammar import Edge, Ending, MaskGrammar, Node, fork
from nobody_sampler.masking.languages import chars, repeat
from nobody_sampler.masking.terminals import intern
from nobody_sampler.masking.text import spell
from nobody_sampler.masking.whole_tokens import UntilMarker

GAP_CHARACTERS = " \t\r\n"
LONGEST_GAP = 16


class _Gap(Node):
    __slots__ = ("_rule",)

    def __init__(self, rule: Node) -> None:
        self._rule = rule

    def edges(self) -> Sequence[Edge]:
        whitespace = spell(repeat(chars(CharSet.of(GAP_CHARACTERS)), 1, LONGEST_GAP))
        return (None, self._rule), (whitespace, self._rule)

    def ending(self) -> Ending:
        return (self._rule,)

    def cost(self) -> float:
        return self._rule.cost()


def after_marker(grammar: MaskGrammar, marker: str) -> MaskGrammar:
    start = fork((intern(UntilMarker, marker.encode(), 0), _Gap(grammar.start)))
    needed = set(map(CharSet.of, marker))
    return MaskGrammar(
        start, lambda: grammar.charsets() | needed, grammar.references, reads_special_tokens=True
    )
