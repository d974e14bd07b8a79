"""The worker's side: a line of moments for each request that has a preset, in step with vLLM's batch.

vLLM can only sample the token that we force, so a pick is accepted at once, and each step merely checks the
position and the last token. The history is read when those disagree, and when a request enters the batch.

A preempted request keeps its line, so it goes on exactly where it was.

An exception here would kill the engine for every user, so one request's error only ends its text as failed.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import thread_time
from typing import Any, NamedTuple

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import ConstraintError, LimitError, OverruledError, SamplerError
from nobody_sampler.limits import Limits
from nobody_sampler.runtimes.following import Line
from nobody_sampler.runtimes.vllm import admission
from nobody_sampler.runtimes.vllm.admission import TICKET_KEY, Ticket
from nobody_sampler.sampling.answers import answer_at
from nobody_sampler.sampling.batch import Batch
from nobody_sampler.vocabulary import Vocabulary

UNTOUCHED = -1

# The whole batch waits for each chain. A request may use this much CPU time at once, and earns it back.
_MOST_SECONDS, _SECONDS_PER_TOKEN = 5.0, 0.05
_PROMPT_PART = 1024  # tokens that are fed between two looks at the clock
_FOLLOWED_PART = 16  # likewise, generated ones
_MOST_UNFINISHED = 1024  # lines that are kept of requests that were preempted, or else aborted
_MOST_FINISHED = 32  # a preemption may also discard the step that ended a text

_Key = tuple[int, int | None]

_log = logging.getLogger("vllm.nobody_sampler")


class Row(NamedTuple):
    """One row of logits. A request has one, and then one more for each draft token.

    Attributes:
        at: its index in the logits.
        generated: how many generated tokens come before the one that it is for.
        last: the token before that one.
    """

    at: int
    slot: int
    prompt_length: int
    generated: int
    last: int


class _Sequence:
    """One request. `ending` is where its text is over, and the token that says how."""

    def __init__(self, params: Any, owner: Sequences) -> None:
        self.params, self._owner = params, owner
        self.line: Line | None = None
        self.ending: tuple[int, int] | None = None
        self.is_placed = False  # since it got its slot, it has been brought to vLLM's history
        self._marks, self._unseen = owner.marks, list[int]()
        self._has_foreign_token = False  # one that was not picked here, so that it may have been steered
        self._seconds_left, self._since = _MOST_SECONDS, 0.0

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Charge the time to this request, and end its text if anything goes wrong."""
        self._since = thread_time()
        try:
            yield
            self._charge()
        except Exception as error:
            _log.error("A request was cut off: %s", error, exc_info=not isinstance(error, SamplerError))
            self.line, self.ending = None, (0, self._marks.failed)

    def _charge(self) -> None:
        now = thread_time()
        self._seconds_left, self._since = self._seconds_left - (now - self._since), now
        if self._seconds_left < 0:
            raise LimitError("Its preset takes so long that it holds up the other requests.")

    def end_at(self, generated: int) -> int | None:
        """The token that ends the text, if it is over after so many."""
        return self.ending[1] if self.ending is not None and generated >= self.ending[0] else None

    def follow(self, row: Row, history: Callable[[], list[int]]) -> None:
        """Bring the line to the place of this row."""
        now = self.line.now if self.line and self.is_placed else None
        if now is not None and now.count == row.generated and (not now.count or now.token == row.last):
            return
        whole = history()
        line = self.line = self.line or self._started(whole[: row.prompt_length])
        generated, self.is_placed, self.ending = whole[row.prompt_length :], True, None
        self._has_foreign_token |= not line.offered(generated)
        for start in range(min(line.now.count, len(generated)), len(generated) + 1, _FOLLOWED_PART):
            line.follow(generated[: start + _FOLLOWED_PART])
            self._charge()
        if line.now.finish is not None:
            self._finish(line)

    def _started(self, prompt: list[int]) -> Line:
        params, vocabulary = self.params, self._owner.vocabulary
        config = admission.preset_of(params, self._owner.limits)
        self._marks = admission.marks_of(config, vocabulary)
        if params.skip_special_tokens:  # then these add nothing to the text, and do not end it
            self._unseen = [t for t in admission.spare_specials(config, vocabulary) if t not in self._marks][
                :1
            ]
        config = admission.fitted(config, params, vocabulary, self._owner.context_size - len(prompt))
        chain = config.compile(vocabulary, no_perf=True)
        ticket = Ticket(*params.extra_args[TICKET_KEY])
        chain.reset(seed=ticket.seed, stream=(params.seed or 0) - ticket.first_choice)
        setup, now = chain.setup, chain.now
        for start in range(0, len(prompt), _PROMPT_PART):
            part = prompt[start : start + _PROMPT_PART]  # ids outside the vocabulary stand for images
            setup.history.seek(now := setup.fed(now, (each for each in part if 0 <= each < len(vocabulary))))
            self._charge()
        return Line(setup, now)

    def pick(self, logits: Any, width: int) -> None:
        """Go on by a token, or end the text."""
        line = self.line
        assert line is not None
        self._since = thread_time()  # the wait for the device is not this request's doing
        line.now = picked = line.pick(logits)
        assert picked.token < width
        self._seconds_left = min(self._seconds_left + _SECONDS_PER_TOKEN, _MOST_SECONDS)
        if picked.finish is not None or picked.count == self.params.max_tokens:
            self._finish(line)

    def _finish(self, line: Line) -> None:
        count = line.now.count - (line.now.token in line.setup.end_ids)
        self.ending = count, self._end_token(line, count)
        line.setup.history.clear()

    def _end_token(self, line: Line, count: int) -> int:
        """The token that tells the front end how a text of `count` tokens has ended."""
        answer, marks = answer_at(line.setup, line.now), self._marks
        if answer.finish_reason == "length":  # in the last place, any token makes vLLM say so itself
            return self._unseen[0] if self._unseen and count + 1 == self.params.max_tokens else marks.cut_off
        try:
            answer.check()
        except ConstraintError as error:
            return marks.overruled if isinstance(error, OverruledError) else marks.altered
        if self._has_foreign_token:
            return marks.altered
        return marks.allowed if answer.finish_reason == "closed" else self._owner.vocabulary.eos_ids[0]

    def token_after(self, generated: int) -> int:
        """The token to force after so many, once `pick` has run or the text is over."""
        if (end := self.end_at(generated)) is not None:
            return end
        assert self.line is not None
        return self.line.now.back_to(generated + 1).token


def _ticket_of(params: Any) -> Ticket | None:
    given = params.extra_args.get(TICKET_KEY)
    is_whole = isinstance(given, list) and [*map(type, given)] == [int] * len(Ticket._fields)
    return Ticket(*given) if is_whole else None


class Sequences:
    """The requests with a preset, by their slot in vLLM's batch."""

    def __init__(self, vocabulary: Vocabulary, context_size: int, limits: Limits) -> None:
        self.vocabulary, self.context_size = vocabulary, context_size
        # The front end has let the preset through, perhaps with warmer caches than these.
        self.limits = replace(limits, max_compile_steps=2 * limits.max_compile_steps)
        self.marks = admission.marks_of(SamplerConfig(), vocabulary)
        self.slots: dict[int, _Sequence] = {}
        self._slot_of: dict[_Key, int] = {}
        self._unfinished: dict[_Key, _Sequence] = {}  # of requests with no slot, oldest first
        self._finished: dict[_Key, _Sequence] = {}

    def add(self, slot: int, params: Any) -> bool:
        """Give a slot to a request, and say whether it has a preset."""
        self._vacate(slot)
        if not admission.is_ours(params):
            return False
        sequence = _Sequence(params, self)
        if (key := _key_of(params)) is not None:
            if key in self._slot_of:  # vLLM does not tell us when a request leaves
                self._vacate(self._slot_of[key])
            sequence = self._unfinished.pop(key, self._finished.pop(key, sequence))
            self._slot_of[key] = slot
        self.slots[slot] = sequence
        sequence.ending, sequence.is_placed = None, False
        return True

    def _vacate(self, slot: int) -> None:
        sequence = self.slots.pop(slot, None)
        if sequence is None or (key := _key_of(sequence.params)) is None:
            return
        del self._slot_of[key]
        if sequence.line is not None:
            sequence.line.setup.history.clear()
        is_over = sequence.ending is not None
        kept, most = (self._finished, _MOST_FINISHED) if is_over else (self._unfinished, _MOST_UNFINISHED)
        kept[key] = sequence
        if len(kept) > most:
            del kept[next(iter(kept))]

    def pick(self, logits: Any, rows: Iterable[Row], history: Callable[[int, int], list[int]]) -> list[int]:
        """The token to force in each row of `logits`, or `UNTOUCHED`.

        `history(slot, length)` gives the first tokens of a slot, prompt included.
        """
        picks, batch = [UNTOUCHED] * len(logits), Batch(logits)
        waiting: dict[int, list[Row]] = {}
        for row in rows:
            waiting.setdefault(row.slot, []).append(row)
        due, offset = [own[0] for own in waiting.values()], 0
        while due:
            self._pick_together(due, batch, picks, history, logits.shape[1])
            offset += 1
            # After a draft that is not our pick, vLLM drops the rest.
            drafts = (waiting[row.slot][offset] for row in due if offset < len(waiting[row.slot]))
            due = [row for row in drafts if row.last == picks[row.at - 1]]
        return picks

    def _pick_together(
        self,
        rows: list[Row],
        batch: Batch,
        picks: list[int],
        history: Callable[[int, int], list[int]],
        width: int,
    ) -> None:
        for row in rows:
            if (sequence := self.slots[row.slot]).end_at(row.generated) is None:
                with sequence.guarded():
                    sequence.follow(row, partial(history, row.slot, row.prompt_length + row.generated))
                    if sequence.line is not None and sequence.ending is None:
                        batch.expect(row.at, sequence.line.setup, sequence.line.now)
        for row in rows:
            if (sequence := self.slots[row.slot]).ending is None:
                with sequence.guarded():
                    sequence.pick(batch.row(row.at), width)
            picks[row.at] = sequence.token_after(row.generated)


def _key_of(params: Any) -> _Key | None:
    ticket = _ticket_of(params)
    return None if ticket is None else (ticket.number, params.seed)
