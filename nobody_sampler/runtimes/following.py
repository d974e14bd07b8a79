"""Follow a runtime that only ever shows us the token history, and pick the next token for each of its rows.

No runtime's hook says which token was kept, and most make calls whose result they discard. So each pick is
only noted, as the moment that follows another, and the history says which moment a row has reached. The
adapters then force the pick, with logits that are 0 there and `-inf` elsewhere, which no later temperature or
cut can change.
"""

from __future__ import annotations

import operator
import threading
from collections import deque
from collections.abc import Collection
from itertools import compress, count, takewhile
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConfigError
from nobody_sampler.runtimes.calls import Call
from nobody_sampler.runtimes.room import within
from nobody_sampler.sampling.answers import Answer, answer_at
from nobody_sampler.sampling.batch import Batch
from nobody_sampler.sampling.judges import Draw
from nobody_sampler.sampling.picking import judges_of, pick
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.vocabulary import Vocabulary

_KEPT_CALLS = 64  # whose answers can still be read
_State = TypeVar("_State")
Ids = NDArray[np.integer[Any]]


def shared_length(first: list[int], second: list[int]) -> int:
    """The length of the longest common prefix."""
    short, long = (first, second) if len(first) <= len(second) else (second, first)
    if short == long[: len(short)]:
        return len(short)
    return next(compress(count(), map(operator.ne, first, second)))


def check_end_token(vocabulary: Vocabulary) -> None:
    if not vocabulary.eos_ids:
        raise ConfigError(
            "The model names no end token, so a reply could not be ended.",
            place="eos_token_id",
            remedy="Set one on the tokenizer.",
        )


def started(
    config: SamplerConfig, vocabulary: Vocabulary, prompt: Ids, pad_ids: Collection[int] = (), stream: int = 0
) -> tuple[Setup, Moment]:
    """A sequence at the end of its prompt, read without left padding or ids that stand for images."""
    tokens: list[int] = prompt.tolist()
    start = next((index for index, token in enumerate(tokens) if token not in pad_ids), len(tokens))
    chain = config.compile(vocabulary)
    chain.reset([token for token in tokens[start:] if 0 <= token < len(vocabulary)], stream=stream)
    return chain.setup, chain.now


class Line:
    """One sequence's picks: for each moment, the one that was last picked to follow it."""

    def __init__(self, setup: Setup, start: Moment, pad_ids: Collection[int] = ()) -> None:
        self.setup, self.now, self._pad_ids = setup, start, pad_ids
        self._judges = judges_of(setup)
        self._picks: dict[Moment, Moment] = {}
        self._offered: set[tuple[int, int]] = set()

    @property
    def last(self) -> Moment:
        """`now`, or the pick after it, which no history has shown yet."""
        return self._picks.get(self.now, self.now)

    def pick(self, logits: Any) -> Moment:
        now, known = self.now, self._picks.get(self.now)
        new = pick(self.setup, self._judges, now, Draw(self.setup.read(now, logits)[0]))
        # An equal pick keeps its moment, and with that all that was picked after it.
        if known is None or any(getattr(known, name) != getattr(new, name) for name in _PICKED):
            self._picks[now] = new
        self._offered.add((now.count, new.token))
        return self._picks[now]

    def offered(self, generated: list[int]) -> bool:
        """Is every token here one that we followed or picked?"""
        start = shared_length(self.setup.history.seek(self.now).generated, generated)
        return all(offer in self._offered for offer in enumerate(generated[start:], start))

    def follow(self, generated: list[int]) -> bool:
        """Go to this history, as far as it can be followed. Return whether a pick is due there."""
        self.now = self.now.back_to(shared_length(self.setup.history.seek(self.now).generated, generated))
        for token in generated[self.now.count :]:
            now, picked = self.now, self._picks.get(self.now)
            if now.finish is not None:
                return False
            if picked is not None and picked.token == token:
                self.now = picked
            elif token in self._pad_ids or (picked is not None and (now.count, token) in self._offered):
                return False  # the padding of a row that the runtime ended, or a draft that we picked against
            else:
                self.now = self.setup.after(now, token)
        return self.now.finish is None


_PICKED = ("token", "steered", "refused", "terminal", "finish")


class Hook(Generic[_State]):
    """A config inside a runtime's hook. Threads can share it, since each call has its own state."""

    def __init__(self, config: SamplerConfig, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> None:
        config.compile(vocabulary)  # a bad config fails here, before the model runs
        self.config, self.vocabulary, self.pad_ids = config, vocabulary, pad_ids
        self._calls = deque[tuple[int, _State]](maxlen=_KEPT_CALLS)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def begin(self, call: Call, state: _State) -> _State:
        call.notes[self] = state
        self._calls.append((threading.get_ident(), state))
        return state

    def latest(self) -> list[_State]:
        """The states of the last calls: this thread's before the others', and the newest first."""
        calls, thread = reversed(self._calls.copy()), threading.get_ident()
        return [state for _, state in sorted(calls, key=lambda call: call[0] != thread)]


class _Rows:
    """One call's prompts, and a line for each."""

    def __init__(self, lines: list[Line], prompts: Ids, runs_ahead: bool) -> None:
        self.lines, self.prompts, self.length = lines, prompts, prompts.shape[1]
        self.runs_ahead = runs_ahead

    def generated(self, histories: Ids) -> list[list[int]] | None:
        """What follows the prompts in these histories; None if they have other prompts."""
        size = self.prompts.shape[1]
        return histories[:, size:].tolist() if np.array_equal(histories[:, :size], self.prompts) else None

    def offered(self, generated: list[list[int]]) -> bool:
        return all(map(Line.offered, self.lines, generated))


class Follower(Hook[_Rows]):
    """Picks the next token for every row of a generation call."""

    def __init__(self, config: SamplerConfig, vocabulary: Vocabulary, pad_ids: Collection[int] = ()) -> None:
        check_end_token(vocabulary)
        super().__init__(config, vocabulary, pad_ids)

    def pick(self, histories: Ids, logits: Any, call: Call) -> list[int]:
        """The next token for each row; an end token for a row that is over."""
        rows: _Rows | None = call.notes.get(self)
        generated = rows.generated(histories) if rows else None
        # The same call is one token on, or back at a place that our picks led to.
        if (
            not rows
            or generated is None
            or not (histories.shape[1] == rows.length + 1 or rows.offered(generated))
        ):
            rows, generated = self._start(histories, call), [[] for _ in histories]
        rows.length = histories.shape[1]
        is_due, batch = list(map(Line.follow, rows.lines, generated)), Batch(logits)
        for index, line in compress(enumerate(rows.lines), is_due):
            batch.expect(index, line.setup, line.now)
        return [
            line.pick(batch.row(index)).token if is_due[index] else self.vocabulary.eos_ids[0]
            for index, line in enumerate(rows.lines)
        ]

    def _start(self, prompts: Ids, call: Call) -> _Rows:
        config, pad_ids = within(self.config, self.vocabulary, call.room), self.pad_ids
        starts = (started(config, self.vocabulary, prompt, pad_ids, at) for at, prompt in enumerate(prompts))
        # Runtimes reuse the buffer that holds the prompts.
        return self.begin(
            call, _Rows([Line(*start, pad_ids) for start in starts], prompts.copy(), call.runs_ahead)
        )

    def pick_one(self, history: Ids, logits: Any, call: Call) -> int:
        """`pick` for a runtime that has one row and stops only at its own end tokens."""
        (token,) = self.pick(history[None], [logits], call)
        return self.vocabulary.eos_ids[0] if token in self.config.stop_token_ids else token

    def answers(self, histories: Ids) -> list[Answer]:
        """Each row's answer, from the call whose result these histories are."""
        calls = [(rows, rows.generated(histories)) for rows in self.latest()]
        alike = [(rows, generated) for rows, generated in calls if generated is not None]
        ends = {*self.vocabulary.eos_ids, *self.pad_ids}
        for rows, generated in sorted(
            alike, key=lambda call: not call[0].offered([text_tokens(each, ends) for each in call[1]])
        ):
            for line, tokens in zip(rows.lines, generated, strict=True):
                line.follow(tokens)
            return [answer_at(line.setup, line.now) for line in rows.lines]
        # A result like Whisper's has no prompts or end tokens, and is padded on the right.
        bare = [text_tokens(output, ends) for output in histories.tolist()]
        for rows, _ in calls:
            if bare == [
                text_tokens(line.setup.history.seek(line.last).generated, ends) for line in rows.lines
            ]:
                return [answer_at(line.setup, line.last) for line in rows.lines]
        raise not_our_call()


def text_tokens(generated: list[int], ends: Collection[int]) -> list[int]:
    """The tokens before the first that ends or pads a row."""
    return list(takewhile(lambda token: token not in ends, generated))


def not_our_call() -> ConfigError:
    return ConfigError(
        "These sequences do not come from a recent generate call with these arguments.",
        place="output",
        remedy="Pass the whole result of that call.",
    )
