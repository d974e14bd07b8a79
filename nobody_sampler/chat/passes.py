"""The model's passes for a chat, with as many guessed tokens in each as pay.

A pass over the last token and some guesses gives a row of logits after each. A row is used only if the tokens
before it have really been picked, so guesses change how many passes a reply takes and not what it says.

    guesses with chances of 0.9, 0.8 and 0.3     1 + 0.9 + 0.72 + 0.22 tokens are expected
    passes that cost 1.2, 1.3 and 1.7 single ones    1.9 / 1.2, 2.62 / 1.3, 2.84 / 1.7: run two

Both figures are learnt as the chat goes: the costs by the clock, and the chances in `sampling.drafting`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.sampling.drafting import Guess

_MOST_GUESSES = 16
_CPU_SHARE, _FREE_SHARE = 0.25, 0.01  # what a guess adds to a pass: until it is timed, and with drafts=True
_LEAST_GAIN = 1.1  # the estimates are rough
_LEAST_CHANCE = 0.05
_SHORTEST_PASS = 0.004  # seconds; below that, guessing takes too large a share of the time


class Passes:
    """Gives a chat its logits.

    Args:
        drafts: whether to guess. With `None`, only while that is quicker and cannot change a pick.
    """

    def __init__(self, model: LanguageModel, drafts: bool | None, context_size: int) -> None:
        self.model, self.context_size, self.may_guess = model, context_size, drafts is not False
        self._drafts = False if drafts is None and not model.is_precise else drafts
        self._timings = Timings()
        self._latest = Latest()

    def forget(self) -> None:
        """Begin a reply. The model may have been changed since the last."""
        self._latest = Latest()

    def next_logits(self, tokens: list[int], guesses: Iterator[Guess]) -> NDArray[np.float32]:
        """The logits after `tokens`. The guesses at what follows them are read only if a pass is needed."""
        if (row := self._latest.row_after(tokens)) is not None:
            return row
        started, draft = perf_counter(), self._draft(tokens, guesses)
        started = started if draft else perf_counter()  # a single pass is timed as it is with no guessing
        rows = self.model.logits(tokens + draft, 1 + len(draft))
        if self._latest.tokens[: len(tokens) - 1] == tokens[:-1]:  # so no prompt was run
            self._timings.note(len(draft), perf_counter() - started)
        self._latest = Latest(tokens + draft, list(rows))
        return self._latest.rows[0]

    def _draft(self, tokens: list[int], guesses: Iterator[Guess]) -> list[int]:
        """The first guesses, as many as give the most tokens for the time."""
        if self._drafts is False or (self._drafts is None and self._timings.single() < _SHORTEST_PASS):
            return []
        room = self.model.draft_room(len(tokens), self.context_size - len(tokens))
        made = list(likely(guesses, room, _LEAST_CHANCE))
        expected, best, best_gain = 1.0, 0, 1.0 if self._drafts else _LEAST_GAIN
        for count, (_, chance) in enumerate(made, 1):
            expected += chance
            cost = 1 + _FREE_SHARE * count if self._drafts else self._timings.cost(count)
            if expected / cost > best_gain:
                best, best_gain = count, expected / cost
        return [token for token, _ in made[:best]]


class Latest(NamedTuple):
    """The sequence of a reply's latest pass, and the rows of logits after its last tokens."""

    tokens: Sequence[int] = ()
    rows: Sequence[NDArray[np.float32]] = ()

    def row_after(self, tokens: list[int]) -> NDArray[np.float32] | None:
        """The logits after `tokens`, if this pass gave them."""
        beyond = len(self.tokens) - len(tokens)
        is_known = 0 <= beyond < len(self.rows) and self.tokens[: len(tokens)] == tokens
        return self.rows[-beyond - 1] if is_known else None


def likely(guesses: Iterator[Guess], room: int, least: float) -> Iterator[Guess]:
    """At most `room` guesses, each with the chance that all up to it are right, down to `least`."""
    chance = 1.0
    for guess in islice(guesses, max(min(room, _MOST_GUESSES), 0)):
        if (chance := chance * guess.chance) < least:
            return
        yield Guess(guess.token, chance)


class Timings:
    """What passes have cost lately. Medians keep a stall of the machine from counting."""

    def __init__(self) -> None:
        self._singles = deque[float](maxlen=5)  # seconds
        self._costs = defaultdict[int, deque[float]](lambda: deque(maxlen=5))  # by the number of guesses
        self._shares = deque([_CPU_SHARE], maxlen=9)

    def note(self, guesses: int, seconds: float) -> None:
        if not guesses:
            self._singles.append(seconds)
        elif single := self.single():
            self._costs[guesses].append(seconds / single)
            self._shares.append((seconds / single - 1) / guesses)

    def single(self) -> float:
        """The seconds of a pass with no guess; 0 until one has been timed."""
        return median(self._singles or [0.0])

    def cost(self, guesses: int) -> float:
        """A pass with so many guesses, in single ones. Kernels change with the size, so each is timed."""
        return max(median([1 + guesses * median(self._shares), *self._costs[guesses]]), 1.0)
