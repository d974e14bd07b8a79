"""A moment's past, laid out for reading: its tokens, its text, and the steps' tables of them.

It is only a cache. `seek` brings it to any moment, by going back to what the two share and then forward. If
Ctrl-C comes in the middle of that, the next `seek` starts from nothing.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Self

from nobody_sampler.sampling.record import Moment
from nobody_sampler.steps.base import Runner, Tracker


class Slot:
    """A step's runner, and how to make it again. A tracker sees the history from the index `since`."""

    __slots__ = ("runner", "since", "start")

    def __init__(self, start: Callable[[], Runner], runner: Runner, since: int) -> None:
        self.start, self.runner, self.since = start, runner, since


class History:
    """Read the attributes after `seek`, and never change them.

    Attributes:
        tokens, generated: the prompt with the generated tokens, and the generated ones alone.
        written: the bytes of the text.
        moments: those that lead to the present one, by their depth.
    """

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.tokens: list[int] = []
        self.generated: list[int] = []
        self.written = bytearray()
        self.moments: list[Moment] = []
        self._at: Moment | None = None
        self.sort()

    def sort(self) -> None:
        """Take note that `slots` has changed."""
        self.runners = [slot.runner for slot in self.slots]
        self.trackers = [(slot, slot.runner) for slot in self.slots if isinstance(slot.runner, Tracker)]

    def seek(self, moment: Moment) -> Self:
        at = self._at
        if at is moment:
            return self
        self._at = None
        if at is not None and moment.before is at:
            self._push(moment)
        else:
            if at is None and self.moments:
                self.clear()
            ahead, moments = [], self.moments
            shared: Moment | None = moment
            while shared and not (shared.depth < len(moments) and moments[shared.depth] is shared):
                ahead.append(shared)
                shared = shared.before
            while moments and moments[-1] is not shared:
                self._pop()
            for each in reversed(ahead):
                self._push(each)
        self._at = moment
        return self

    def relabel(self, moments: list[Moment]) -> None:
        """Go on with other moments that have the same tokens and text."""
        self.moments, self._at = moments, moments[-1]

    def _push(self, moment: Moment) -> None:
        self.moments.append(moment)
        if moment.prompt:
            for slot, tracker in self.trackers:
                if tracker.reads_prompt and slot.since <= len(self.tokens):
                    for token in moment.prompt[0 if tracker.history else -tracker.looks_back :]:
                        tracker.push(token)
            self.tokens += moment.prompt
        elif moment.before is not None:
            for slot, tracker in self.trackers:
                if slot.since <= len(self.tokens):
                    tracker.push(moment.token)
            self.tokens.append(moment.token)
            self.generated.append(moment.token)
            self.written += moment.text

    def _pop(self) -> None:
        moment = self.moments[-1]
        count = len(moment.prompt) or int(moment.before is not None)
        del self.tokens[len(self.tokens) - count :]
        for slot, tracker in self.trackers:
            slot.since = min(slot.since, len(self.tokens))
            for _ in range(
                min(count, len(tracker.history)) if tracker.reads_prompt or not moment.prompt else 0
            ):
                tracker.pop()
        if count and not moment.prompt:
            self.generated.pop()
            del self.written[moment.size - len(moment.text) :]
        self.moments.pop()

    def clear(self) -> None:
        """Free the memory."""
        self._at = None
        for slot, _ in self.trackers:
            slot.runner = slot.start()
        self.sort()
        self.tokens, self.generated, self.written, self.moments = [], [], bytearray(), []

    def fork(self) -> Self:
        """A cache that goes on independently."""
        twin = copy.copy(self)
        twin.slots = [
            Slot(
                slot.start,
                slot.runner.fork() if isinstance(slot.runner, Tracker) else slot.runner,
                slot.since,
            )
            for slot in self.slots
        ]
        twin.tokens, twin.generated = self.tokens.copy(), self.generated.copy()
        twin.written, twin.moments = self.written.copy(), self.moments.copy()
        twin.sort()
        return twin
