"""Any numeral of a lexeme but those of some numbers, however these are written.

Without 0.25, the texts `0.25`, `0.250` and `25e-2` do not accept. All of them have significant digits that
start like 25000..., or like 24999... for one that rounds up to it. After `0.26` no such numeral is left in
reach, so the state is the base's own again.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Self

from nobody_sampler.masking.automata import Excluding, Exclusion, Lexeme
from nobody_sampler.work import spend

_TELLING = 14  # the numerals of one float start with one of two runs of this many digits
_ENOUGH = 18  # digits that tell any two floats apart
_EVERY_NUMERAL = b"*"


def _significant(numeral: bytes) -> bytes:
    return numeral.lower().partition(b"e")[0].replace(b".", b"").lstrip(b"-0")


def _word(number: float) -> bytes:
    return b"=%r" % (number + 0.0)  # which makes -0.0 into 0.0


class NumberExclusion(Exclusion):
    """It is given numerals, and keeps as its words their floats and the digits that those can start with."""

    __slots__ = ()

    def plus(self, words: Iterable[bytes]) -> Self:
        kept = []
        for number in map(float, words):
            neighbours = (math.nextafter(number, way) for way in (-math.inf, math.inf)) if number else ()
            kept += [_word(number), *{_significant(b"%.30e" % each)[:_TELLING] for each in neighbours}]
            kept += [_EVERY_NUMERAL] * (0 < abs(number) < sys.float_info.min)  # too coarse to start alike
        return super().plus(kept)

    def __contains__(self, word: bytes) -> bool:
        return super().__contains__(_word(float(word)))

    def state(self, base: Lexeme, prefix: bytes, escape: bytes) -> Lexeme:
        is_in_reach = self.touches(_significant(prefix)[:_TELLING]) or self.touches(_EVERY_NUMERAL)
        return _ExcludingNumber(self, base, prefix, escape) if is_in_reach else base


class _ExcludingNumber(Excluding):
    __slots__ = ()

    def is_live(self) -> bool:
        pending: list[_ExcludingNumber] = [self]
        while pending and not pending[-1].accepting:
            for _, state in pending.pop()._telling_steps():
                if not isinstance(state, _ExcludingNumber) or state.accepting:
                    return True
                pending.append(state)
        return bool(pending)

    def _telling_steps(self) -> Iterator[tuple[int, Lexeme | None]]:
        """Late digits do not change a float, nor does an exponent change 0. Of those the lowest will do."""
        digits, has_exponent = len(_significant(self.prefix)), b"e" in self.prefix.lower()
        edges = sorted(self.base.edges().items())
        if digits == 0 if has_exponent else digits >= _ENOUGH:
            alike = [edge for edge in edges if chr(edge[0]).isdigit()]
            edges = alike[:1] + [edge for edge in edges if edge not in alike]
        for byte, base in edges:
            spend(6)
            yield byte, self._step(byte, base)

    def shortest(self) -> bytes:
        """Go by the digit under which the fewest numbers are gone, which keeps the numeral short."""
        text = b""
        state: Lexeme = self
        while isinstance(state, _ExcludingNumber) and not state.accepting:
            steps = [(byte, target) for byte, target in state._telling_steps() if target is not None]
            byte, state = next(
                step
                for step in sorted(steps, key=_crowding)
                if not isinstance(step[1], Excluding) or step[1].is_live()
            )
            text += bytes([byte])
        return text + (b"" if state.accepting else state.shortest())


def _crowding(step: tuple[int, Lexeme]) -> tuple[bool, int]:
    state = step[1]
    if state.accepting or not isinstance(state, Excluding):
        return not state.accepting, 0
    return True, state.exclusion.count(_significant(state.prefix)[:_TELLING])
