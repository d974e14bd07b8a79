"""All that a chain knows of one sequence: its parts in their running form, and the tokens so far.

Whatever has state keeps a stack of it, or can undo its last change, so a rollback is a run of pops. A part
that was added late has a shorter stack than the others, and stays at its start when they go further back.
"""

from __future__ import annotations

import copy
import secrets
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import SamplerError
from nobody_sampler.masking.mask import TokenMask
from nobody_sampler.sampling.guide import FinishReason, Guide
from nobody_sampler.sampling.options import ChainOptions, Part, as_data
from nobody_sampler.sampling.transcript import Transcript
from nobody_sampler.steps.base import Rule, ShiftStep, Step, Terminal, Tracker
from nobody_sampler.steps.pick import Pick, Setting
from nobody_sampler.steps.processors import Processing


class Stage(NamedTuple):
    """A part, and what runs it: nothing for a terminal, or for a step that is off."""

    part: Part
    runner: Rule | Guide | None


class Offer(NamedTuple):
    """A pick. What it does to the state counts only if its token is the next one accepted."""

    token: int
    terminal_state: float
    steered: bool


class Sequence:
    """A chain's state from one reset to the next."""

    def __init__(self, setting: Setting, options: ChainOptions, stream: int) -> None:
        self._setting = setting
        self._max_tokens = options.max_tokens
        self.take_options(options)
        self.stream = stream
        self.stages: list[Stage] = []
        vocabulary = setting.vocabulary
        self.transcript = None if vocabulary is None else Transcript(vocabulary, options.stop_strings)
        self.offer: Offer | None = None
        self.terminal_states: list[float] = []
        self._history_length = 0
        self._highest_in_history = 0
        self._stopped: FinishReason | None = None
        self._before: list[tuple[int, int, FinishReason | None]] = []  # those three, for each generated token
        self._sort()

    def take_options(self, options: ChainOptions) -> None:
        """Go on with these options' seed, or with a fresh one if they have none."""
        self.options = options
        self._seed = secrets.randbits(64) if options.seed is None else options.seed

    def new_pick(self, width: int, mask: TokenMask | None, attempt: int) -> Pick:
        """The context for a run of the steps at this position."""
        return Pick(self._seed, self.stream, len(self._before), attempt, width, mask, self._settings)

    def _settings(self) -> Mapping[str, Any]:
        return MappingProxyType(as_data(self.options, self.parts))

    def _sort(self) -> None:
        """Sort the stages by role, so that a pick need not look for anything."""
        self.parts = parts = [stage.part for stage in self.stages]
        runners = [stage.runner for stage in self.stages if stage.runner is not None]
        self.guide = next((runner for runner in runners if isinstance(runner, Guide)), None)
        self.rules = [runner for runner in runners if not isinstance(runner, Guide)]
        self.terminal = next((part for part in parts if isinstance(part, Terminal)), None)
        self._trackers = [runner for runner in runners if isinstance(runner, Tracker)]
        named = (token for part in parts if isinstance(part, ShiftStep) for token in part.token_ids)
        self._highest_named = max((*named, *self._setting.end_ids), default=0)

    @property
    def generated(self) -> int:
        """How many tokens have been generated."""
        return len(self._before)

    @property
    def highest_id(self) -> int:
        """The highest token id that the history or the settings hold."""
        return max(self._highest_in_history, self._highest_named)

    @property
    def finish_reason(self) -> FinishReason | None:
        return self._stopped if self.guide is None else self.guide.finish_reason

    def add(self, part: Part) -> None:
        """Start `part` with no history and append it."""
        runner: Rule | Guide | None = None
        if isinstance(part, Constraint):
            left = None if self._max_tokens is None else max(self._max_tokens - self.generated, 0)
            runner = Guide(part, self._setting, left)
        elif isinstance(part, ShiftStep):
            try:
                self._setting.check_ids(part.token_ids)
                runner = None if part.is_off else part.start(self._setting)
            except SamplerError as error:
                raise error.within(part.name) from None
        elif isinstance(part, Terminal):
            self.terminal_states = [part.initial_state()]
        elif not isinstance(part, Step):
            runner = Processing(part)
        self.stages.append(Stage(part, runner))
        self.offer = None
        self._sort()

    def remove(self, index: int) -> Part:
        """Take a part out. The others keep their state."""
        part = self.stages.pop(index).part
        self.offer = None
        self._sort()
        return part

    def feed(self, token: int) -> None:
        """Add a token to the history, and to nothing else."""
        for tracker in self._trackers:
            tracker.push(token)
        self._history_length += 1
        if token > self._highest_in_history:
            self._highest_in_history = token

    def push(self, token: int) -> None:
        """Go on with a generated token, or raise and change nothing."""
        guide, offer = self.guide, self.offer
        if offer is not None and offer.token != token:
            offer = None
        if guide is not None:  # first, as only this can refuse
            guide.push(token, steered=offer is not None and offer.steered)
        self.offer = None
        self._before.append((self._history_length, self._highest_in_history, self._stopped))
        self.feed(token)
        if self.terminal is not None:
            self.terminal_states.append(self.terminal_states[-1] if offer is None else offer.terminal_state)
        stops = token in self._setting.end_ids
        if self.transcript is not None:
            marker = None if guide is None else guide.constraint.after
            stops |= self.transcript.push(None if stops or self._stopped else token, marker)
        if guide is None and self._stopped is None and (stops or len(self._before) == self._max_tokens):
            self._stopped = "stop" if stops else "length"

    def pop(self) -> None:
        """Undo the last `push`, and whatever was fed after it."""
        length, self._highest_in_history, self._stopped = self._before.pop()
        for tracker in self._trackers:
            for _ in range(min(self._history_length - length, len(tracker.history))):
                tracker.pop()
        self._history_length, self.offer = length, None
        if len(self.terminal_states) > 1:
            self.terminal_states.pop()
        if self.guide is not None:
            self.guide.pop()
        if self.transcript is not None:
            self.transcript.pop()

    def fork(self) -> Self:
        """A sequence that goes on independently."""
        twin = copy.copy(self)
        twin.stages = [
            Stage(part, runner.fork() if isinstance(runner, Tracker | Guide) else runner)
            for part, runner in self.stages
        ]
        twin.transcript = self.transcript and self.transcript.fork()
        twin.terminal_states, twin._before = self.terminal_states.copy(), self._before.copy()
        twin._sort()
        return twin
