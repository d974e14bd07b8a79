"""The model's passes for a chat, with as many guessed tokens in each as pay.

A pass over the last token and some guesses gives a row of logits after each. A row is used only if the tokens
before it have really been picked, so guesses change how many passes a reply takes and not what it says.

A pass runs the number of guesses that is expected to get past all of them soonest. Say that one token takes
60 ms, a larger pass 95 ms and 4 more for each token, and an unsure guess comes before nine sure ones:

    run all ten, and the nine again if the first was wrong     139 + (1 - its chance) * 135
    run none, and then the nine                                60 + 135, which is less below a chance of 0.6

Both are learnt as the chat goes: the costs by the clock, and the chances in `sampling.drafting`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.model import LanguageModel
from nobody_sampler.runtimes.following import shared_length
from nobody_sampler.sampling.drafting import Guess

_MOST_GUESSES = 32
_CPU_SHARE = 0.25  # what a guess adds to a pass of one token, until that is timed
_LEAST_CHANCE = 0.05
_SHORTEST_PASS = 0.004  # seconds; below that, guessing takes too large a share of the time
_KEPT_PASSES = 3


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
        self._cached: list[int] = []

    def forget(self) -> None:
        """Begin a reply. The model may have been changed since the last."""
        self._latest = Latest()

    def next_logits(self, tokens: list[int], guesses: Iterator[Guess]) -> NDArray[np.float32]:
        """The logits after `tokens`. The guesses at what follows them are read only if a pass is needed."""
        if (row := self._latest.row_after(tokens)) is not None:
            return row
        uncached = max(len(tokens) - shared_length(self._cached, tokens), 1)
        started, draft = perf_counter(), self._draft(tokens, uncached, guesses)
        started = started if draft else perf_counter()  # a single pass is timed as it is with no guessing
        self._cached = tokens + draft
        rows: list[NDArray[np.float32]] = list(self.model.logits(self._cached, 1 + len(draft)))
        self._timings.note(uncached + len(draft), perf_counter() - started)
        self._latest.add(self._cached, rows)
        return rows[0]

    def _draft(self, tokens: list[int], uncached: int, guesses: Iterator[Guess]) -> list[int]:
        """The first guesses, as many as pay in a pass that has to run `uncached` tokens anyway."""
        if self._drafts is False or (self._drafts is None and self._timings.single() < _SHORTEST_PASS):
            return []
        room = self.model.draft_room(len(tokens), self.context_size - len(tokens))
        made = list(likely(guesses, room, _LEAST_CHANCE))
        if made and not self._drafts:
            made = made[: _quickest(made, uncached, self._timings.by_size(uncached + len(made)))]
        return [token for token, _ in made]


def _quickest(guesses: list[Guess], uncached: int, seconds: NDArray[np.float64]) -> int:
    """How many of these `likely` guesses to run now, given the seconds of a pass by its size."""
    reached = np.array([1.0, *(chance for _, chance in guesses)])
    left = np.zeros(len(reached) + 1)  # the seconds to the end, for a pass that starts at each token
    for start in reversed(range(len(reached))):
        # Each right guess moves the start of the next pass on by one.
        later = np.cumsum(reached[start:] / reached[start] * np.diff(left[start + 1 :], prepend=0))
        totals = seconds[1 if start else uncached :][: len(later)] + later
        left[start] = totals.min()
    return int(totals.argmin())


class Latest:
    """The rows of a reply's latest passes. After a look aside, the draft from before it is often right."""

    def __init__(self) -> None:
        self._passes = deque[tuple[list[int], Sequence[NDArray[np.float32]]]](maxlen=_KEPT_PASSES)

    def add(self, tokens: list[int], rows: Sequence[NDArray[np.float32]]) -> None:
        """Keep the logits after the last few of these tokens."""
        self._passes.appendleft((tokens, rows))

    def row_after(self, tokens: list[int]) -> NDArray[np.float32] | None:
        """The logits after `tokens`, if one of these passes gave them."""
        for sequence, rows in self._passes:
            beyond = len(sequence) - len(tokens)
            if 0 <= beyond < len(rows) and sequence[: len(tokens)] == tokens:
                return rows[-beyond - 1]
        return None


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
        self._larger = deque[tuple[int, float]](maxlen=32)  # tokens and seconds

    def note(self, size: int, seconds: float) -> None:
        if size == 1:
            self._singles.append(seconds)
        elif self._singles:  # the very first pass may have to load the weights
            self._larger.append((size, seconds))

    def single(self) -> float:
        """The seconds of a pass of one token; 0 until one has been timed."""
        return median(self._singles or [0.0])

    def by_size(self, largest: int) -> NDArray[np.float64]:
        """The seconds for 0 to `largest` tokens: a line, but for one token, which has a quicker kernel."""
        single = self.single()
        sizes, times = np.array([(1, single), *self._larger]).T
        wider, longer = sizes - sizes[:, None], times - times[:, None]
        slope = max(np.median([_CPU_SHARE * single, *longer[wider > 0] / wider[wider > 0]]), 0)
        line = np.median(times - slope * sizes) + slope * np.arange(largest + 1)
        line[1] = single
        return np.asarray(np.maximum(line, single))
