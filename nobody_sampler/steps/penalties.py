"""Steps that discourage repetition by counting tokens and n-grams in the history.

Counts are kept up to date as tokens enter and leave the window, and only for the tokens that are in it.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from nobody_sampler.checks import Count, Flag, Length, NonNegative, Number, Positive, Window
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.base import ProcessorPriority, Runner, ShiftStep, Tracker
from nobody_sampler.steps.candidates import LARGEST, Candidates, Offsets, saturated
from nobody_sampler.steps.pick import Environment, Pick
from nobody_sampler.steps.processors import SamplingContext
from nobody_sampler.steps.weights import Floats

LastN = Annotated[Window, Field(description="How many of the last tokens count; -1 is all, 0 is off.")]
IncludePrompt = Annotated[Flag, Field(description="Whether the prompt counts, or only the generated tokens.")]


class RepetitionStep(ShiftStep):
    """A step that works against repetition."""

    priority = ProcessorPriority.HIGH


class Penalties(RepetitionStep):
    """Lower the logit of each token that occurs `c ≥ 1` times in the window.

    1. With `r = penalty_repeat`, or `penalty_repeat^c` in the mode `per_occurrence`: `z ← z / r` if
       `z > 0`, else `z ← z·r`.
    2. `z ← z - c·penalty_freq - penalty_present`.

    For `z = [4, -1, 2]`, the history `[0, 0, 1]` and penalties of 2, 0.5 and 0.25, `once` gives
    `[0.75, -2.75, 2]` and `per_occurrence` gives `[-0.25, -2.75, 2]`.
    """

    name = "penalties"
    aliases: ClassVar = {
        "repeat_penalty": "penalty_repeat",
        "repeat_last_n": "penalty_last_n",
        "frequency_penalty": "penalty_freq",
        "presence_penalty": "penalty_present",
    }

    penalty_repeat: Positive = Field(default=1.0, description="Scales a repeated token's logit; 1 is off.")
    penalty_last_n: LastN = 64
    penalty_freq: Number = Field(default=0.0, description="Taken off for each occurrence; 0 is off.")
    penalty_present: Number = Field(default=0.0, description="Taken off once; 0 is off.")
    repeat_mode: Literal["once", "per_occurrence"] = Field(
        default="once", description="once as in llama.cpp, or per_occurrence as in Metrale and Ferrum."
    )
    include_prompt: IncludePrompt = True

    @property
    def is_off(self) -> bool:
        neutral = (self.penalty_repeat, self.penalty_freq, self.penalty_present) == (1, 0, 0)
        return neutral or self.penalty_last_n == 0

    def start(self, environment: Environment) -> Runner:
        return _TokenCounts(self)

    @np.errstate(over="ignore")
    def _penalised(self, logits: Floats, seen: NDArray[np.bool_], counts: Floats) -> Floats:
        if self.penalty_repeat != 1:
            # A ratio of 0 or infinity would make a NaN of a logit of 0.
            if self.repeat_mode == "once":
                ratio = np.where(seen, min(max(self.penalty_repeat, 1e-300), 1e300), 1.0)
            else:
                ratio = np.minimum(np.maximum(self.penalty_repeat**counts, 1e-300), 1e300)
            logits = saturated(np.where(logits > 0, logits / ratio, logits * ratio))
        if self.penalty_freq:
            logits = logits - counts * self.penalty_freq
        if self.penalty_present:
            logits = logits - seen * self.penalty_present
        return saturated(logits) if self.penalty_freq or self.penalty_present else logits


class _TokenCounts(Tracker):
    """How often each token is in the window. It is its own edit, so a pick looks up only its head."""

    def __init__(self, step: Penalties) -> None:
        super().__init__()
        self._step = step
        self.looks_back = max(step.penalty_last_n, 0)
        self.reads_prompt = step.include_prompt
        self.raises = step.penalty_repeat < 1 or step.penalty_freq < 0 or step.penalty_present < 0
        self._tokens = array("q")  # those in the window, ascending
        self._counts = array("d")  # in the same order

    @property
    def ids(self) -> Ids:
        return np.array(self._tokens)

    def __call__(self, ids: Ids, logits: Floats) -> Floats:
        # No view gets a name: one that a traceback kept alive would stop its array from growing.
        at = np.frombuffer(self._tokens, np.int64).searchsorted(ids)
        seen = np.frombuffer(self._tokens, np.int64).take(at, mode="clip") == ids
        return self._step._penalised(logits, seen, np.frombuffer(self._counts).take(at, mode="clip") * seen)

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        return candidates.edited(self) if self._tokens else candidates

    def push(self, token: int) -> None:
        self.history.append(token)
        self._enter(token)
        if 0 < self.looks_back < len(self.history):
            self._leave(self.history[-self.looks_back - 1])

    def pop(self) -> None:
        if 0 < self.looks_back < len(self.history):
            self._enter(self.history[-self.looks_back - 1])
        self._leave(self.history.pop())

    def _enter(self, token: int) -> None:
        at = bisect_left(self._tokens, token)
        if at < len(self._tokens) and self._tokens[at] == token:
            self._counts[at] += 1
        else:
            self._tokens.insert(at, token)
            self._counts.insert(at, 1)

    def _leave(self, token: int) -> None:
        at = bisect_left(self._tokens, token)
        self._counts[at] -= 1
        if not self._counts[at]:
            del self._tokens[at], self._counts[at]


class RepetitionPenaltyProcessor(RepetitionStep):
    """Ferrum's processor: `penalties(penalty, penalty_last_n=-1, repeat_mode="per_occurrence")`.

    It has no builder method of its own: add it with `step` or `processors`.
    """

    name = "repetition_penalty"
    off_at = 1

    penalty: Positive = Field(description="Scales a token's logit once for each occurrence; 1 is off.")

    if TYPE_CHECKING:

        def __init__(self, penalty: float) -> None: ...

    def _as_penalties(self) -> Penalties:
        """The same rule as the more general step."""
        return Penalties(penalty_repeat=self.penalty, penalty_last_n=-1, repeat_mode="per_occurrence")

    def start(self, environment: Environment) -> Runner:
        return self._as_penalties().start(environment)

    def process(self, ctx: SamplingContext) -> None:
        """Apply the rule to `ctx.logits`, for use from within another processor."""
        frequencies = ctx.token_frequencies
        ids = [token for token in frequencies if token < ctx.vocab_size and ctx.logits[token] > -np.inf]
        counts = np.array([frequencies[token] for token in ids], np.intp)
        logits = ctx.logits[ids].astype(np.float64)
        ctx.logits[ids] = self._as_penalties()._penalised(logits, counts > 0, counts.astype(np.float64))


class _NgramCounts(Tracker):
    """For the n-grams of some sizes in a window: how often each token has followed each start."""

    def __init__(self, sizes: tuple[int, ...], window: int | None) -> None:
        super().__init__()
        self._sizes = tuple(size for size in sizes if window is None or size <= window)
        self._window = window
        self._followers: dict[bytes, dict[int, int]] = {}

    def followers(self, size: int) -> dict[int, int]:
        """The tokens that would complete an n-gram of this size again, with how often it has occurred."""
        start = len(self.history) - size + 1
        return self._followers.get(self.history[start:].tobytes(), {}) if start > 0 else {}

    def push(self, token: int) -> None:
        super().push(token)
        self._slide(1)

    def pop(self) -> None:
        self._slide(-1)
        super().pop()

    def fork(self) -> Self:
        twin = super().fork()
        twin._followers = {start: counts.copy() for start, counts in self._followers.items()}
        return twin

    def _slide(self, direction: int) -> None:
        """Count the n-grams that the last token ends and discount those that it pushed out, or undo that."""
        length = len(self.history)
        for size in self._sizes:
            if length >= size:
                self._count(length - size, size, direction)
            if self._window is not None and length > self._window:
                self._count(length - self._window - 1, size, -direction)

    def _count(self, at: int, size: int, change: int) -> None:
        start, token = self.history[at : at + size - 1].tobytes(), self.history[at + size - 1]
        counts = self._followers.setdefault(start, {})
        counts[token] = counts.get(token, 0) + change
        if not counts[token]:
            del counts[token]
            if not counts:
                del self._followers[start]


class LzPenalty(RepetitionStep):
    """Metrale's n-gram penalty: `z[t] ← z[t] - strength·(c₃ + 2·c₄ + 3·c₅)`.

    `c_g` counts the places in the window, overlaps included, where its last `g - 1` tokens are followed by
    `t`. With fewer than 4 tokens of history the step does nothing. At strength 1, the history
    `[1, 2, 3, 1, 2]` takes 1 from token 3. Despite its name this is not a penalty on LZ77 code length, and
    strengths published for that do not carry over.
    """

    name = "lz_penalty"
    off_at = 0
    aliases: ClassVar = {"lz_penalty": "strength"}

    strength: NonNegative = Field(description="Taken off for each repeated 3-gram; 0 is off.")
    window: Length = Field(default=256, description="How many of the last tokens count.")

    def start(self, environment: Environment) -> Runner:
        return _LzCounts(self)


class _LzCounts(_NgramCounts):
    def __init__(self, step: LzPenalty) -> None:
        super().__init__((3, 4, 5), step.window)
        self._strength = min(step.strength, 2 * LARGEST)

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        scores = self.followers(3).copy()  # a longer n-gram repeats only where its last three tokens do
        if not scores or len(self.history) < 4:
            return candidates
        for size in (4, 5):
            for token, count in self.followers(size).items():
                scores[token] += (size - 2) * count
        ids = sorted(scores)
        amounts = [-self._strength * scores[token] for token in ids]
        return candidates.edited(Offsets(np.array(ids), np.array(amounts), raises=False))


class NoRepeatNgram(RepetitionStep):
    """Ban each token that would repeat an n-gram of the history, as in transformers.

    Size 1 bans every token that has occurred.
    """

    name = "no_repeat_ngram"
    off_at = 0
    other_names = ("no_repeat_ngram_size",)

    size: Count = Field(description="The length of the n-grams; 0 is off.")

    def start(self, environment: Environment) -> Runner:
        return _SeenNgrams((self.size,), None)


class _SeenNgrams(_NgramCounts):
    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        banned = np.fromiter(self.followers(self._sizes[0]), np.intp)
        return pick.ban(candidates, np.sort(banned), NoRepeatNgram.name)
