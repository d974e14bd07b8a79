"""The parts of one chain in their running form, with the history that each has been told of."""

from __future__ import annotations

import copy
from typing import NamedTuple, Self

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.sampling.guide import Guide
from nobody_sampler.sampling.options import Part
from nobody_sampler.steps.base import Rule, ShiftStep, Step, Terminal, Tracker
from nobody_sampler.steps.pick import Setting
from nobody_sampler.steps.processors import Processing, name_of


class Stage(NamedTuple):
    """A part, and what runs it: nothing for a terminal or a step that is off."""

    part: Part
    runner: Rule | Guide | None


class Stages:
    """What `add` and `remove` change, sorted by role so that a pick need not look for anything."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.all: list[Stage] = []
        self.terminal_states: list[float] = []  # the first, and one after each generated token
        self._sort()

    def _sort(self) -> None:
        parts = [stage.part for stage in self.all]
        runners = [stage.runner for stage in self.all if stage.runner is not None]
        self.parts = parts
        self.guide = next((runner for runner in runners if isinstance(runner, Guide)), None)
        self.rules = [runner for runner in runners if not isinstance(runner, Guide)]
        self.trackers = [runner for runner in runners if isinstance(runner, Tracker)]
        self.terminal = next((part for part in parts if isinstance(part, Terminal)), None)
        named = (token for part in parts if isinstance(part, ShiftStep) for token in part.token_ids)
        self.highest_id = max((*named, *self.setting.end_ids), default=0)

    def add(self, part: Part, tokens_left: int | None) -> None:
        """Start `part` with no history and append it."""
        runner: Rule | Guide | None = None
        if isinstance(part, Constraint):
            runner = Guide(part, self.setting, tokens_left)
        elif isinstance(part, ShiftStep):
            runner = self._started(part)
        elif isinstance(part, Terminal):
            self.terminal_states = [part.initial_state()]
        elif not isinstance(part, Step):
            runner = Processing(part)
        self.all.append(Stage(part, runner))
        self._sort()

    def _started(self, step: ShiftStep) -> Rule | None:
        try:
            check_ids(step.token_ids, self.setting, "")
            return None if step.is_off else step.start(self.setting)
        except SamplerError as error:
            raise error.within(step.name) from None

    def remove(self, index: int) -> Part:
        """Take a part out. The others keep their state."""
        part = self.all.pop(index).part
        self._sort()
        return part

    def shift_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return [name_of(part) for part in self.parts if not isinstance(part, Terminal | Constraint)]

    def fork(self) -> Self:
        """Stages that go on independently."""
        twin = copy.copy(self)
        twin.all = [
            Stage(part, runner.fork() if isinstance(runner, Tracker | Guide) else runner)
            for part, runner in self.all
        ]
        twin.terminal_states = self.terminal_states.copy()
        twin._sort()
        return twin


def check_ids(ids: tuple[int, ...], setting: Setting, place: str) -> None:
    """Refuse a setting that names a token outside the vocabulary, if that is known."""
    if ids and setting.vocabulary is not None and max(ids) >= len(setting.vocabulary):
        raise ConfigError(
            f"Token {max(ids)} is outside the vocabulary of {len(setting.vocabulary):,} tokens.",
            place=place,
            remedy="Use the ids of this model's tokenizer.",
        )
