"""What a chain says about itself: what each step did to one row of logits, and the time that it has spent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nobody_sampler.steps.candidates import Candidates, Listed
from nobody_sampler.vocabulary import Vocabulary


class LeadingToken(NamedTuple):
    """A token with its probability after a step. Its `text` is `None` if the chain has no vocabulary."""

    id: int
    text: str | None
    probability: float


@dataclass(frozen=True)
class StepReport:
    """The distribution after one stage of a chain.

    Attributes:
        name: `logits` for the chain's input, `constraint`, or the step's name.
        label: the same with its parameters, as in `top_k(40)`.
        survivors: how many tokens are live.
        probability_kept: how much of the input's probability those tokens had.
        entropy: in nats.
        leading: the most probable tokens, in rank order.
        note: what the figures do not show, such as how `xtc`'s coin fell. Most stages have none.
    """

    name: str
    label: str
    survivors: int
    probability_kept: float
    entropy: float
    leading: tuple[LeadingToken, ...]
    note: str = ""


class Reporter:
    """Describes the stages that one row of logits goes through."""

    def __init__(self, original: Listed, width: int, vocabulary: Vocabulary | None, leading: int) -> None:
        self._original = np.zeros(width)
        self._original[original.ids] = original.weights() / original.mass()
        self._vocabulary = vocabulary
        self._leading = leading

    def report(self, name: str, label: str, candidates: Candidates, note: str = "") -> StepReport:
        """The report on one stage's result."""
        live = candidates.listed()
        head = live.top(self._leading).listed()
        order = head.rank_order()
        leading = zip(head.ids[order].tolist(), (head.weights()[order] / live.mass()).tolist(), strict=True)
        return StepReport(
            name,
            label,
            survivors=len(live),
            probability_kept=min(float(self._original[live.ids].sum()), 1.0),
            entropy=live.entropy(),
            leading=tuple(LeadingToken(token, self._text(token), p) for token, p in leading),
            note=note,
        )

    def _text(self, token: int) -> str | None:
        if self._vocabulary is None:
            return None
        return self._vocabulary.tokens[token].decode(errors="backslashreplace")


@dataclass
class Perf:
    """A chain's counters. With `no_perf` the times stay 0.

    Attributes:
        apply_ms: milliseconds spent on picks.
        accept_ms: milliseconds spent on accepting generated tokens.
        accepts: how many generated tokens were accepted.
    """

    apply_ms: float = 0.0
    accept_ms: float = 0.0
    accepts: int = 0

    def __str__(self) -> str:
        each = 1000 * (self.apply_ms + self.accept_ms) / max(self.accepts, 1)
        return (
            f"sampling: {self.apply_ms:.2f} ms applying, {self.accept_ms:.2f} ms accepting, "
            f"{self.accepts} tokens accepted ({each:.1f} us each)"
        )
