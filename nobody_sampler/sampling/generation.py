"""All that a chain knows of one sequence: its parts in their running form, and the tokens so far.

Whatever has state keeps a stack of it, or can undo its last change, so a rollback is a run of pops. A part
that was added late has a shorter stack than the others, and stays at its start when they go further back.

A `push` changes many of them, and Ctrl-C can come at any point of it. So `_before` is the record of which
tokens count, and after an interrupt the parts are made again from that.
"""

from __future__ import annotations

import copy
import secrets
from collections.abc import Iterator, Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import SamplerError, TokenRejectedError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.sampling.constrained import Constrained, FinishReason, Overruled
from nobody_sampler.sampling.drafting import Drafter, Guess
from nobody_sampler.sampling.loops import LoopFinder
from nobody_sampler.sampling.options import ChainOptions, Part, as_data
from nobody_sampler.sampling.phrase_guard import PhraseGuard
from nobody_sampler.sampling.transcript import Transcript
from nobody_sampler.steps.base import Runner, ShiftStep, Terminal, TerminalState, Tracker
from nobody_sampler.steps.phrases import BanPhrases
from nobody_sampler.steps.pick import Environment, Pick
from nobody_sampler.steps.processors import Processing, is_processor


class RunningPart(NamedTuple):
    """A part, and what runs it: nothing for a terminal, or for a step that is off."""

    part: Part
    runner: Runner | Constrained | None


class Offer(NamedTuple):
    """A pick. What it does to the state counts only if its token is the next one accepted."""

    token: int
    terminal_state: TerminalState
    overruled: Overruled | None = None


class Generation:
    """A chain's state from one reset to the next."""

    def __init__(self, environment: Environment, options: ChainOptions, stream: int) -> None:
        self._environment = environment
        self._max_tokens = options.max_tokens
        self.take_options(options)
        self.stream = stream
        self.running: list[RunningPart] = []
        vocabulary = environment.vocabulary
        self.transcript = None if vocabulary is None else Transcript(vocabulary, options.stop_strings)
        self.loops = LoopFinder(options.stop_loops, vocabulary) if options.stop_loops else None
        self.guard: PhraseGuard | None = None
        self.offer: Offer | None = None
        self.outranked: tuple[int, frozenset[int]] | None = None  # see `picking.within_budget`
        self.terminal_states: list[TerminalState] = []
        self.history: list[int] = []  # the prompt and the generated tokens
        self.drafter: Drafter | None = None  # only once guesses have been asked for
        self._highest_in_history = 0
        self._stopped: FinishReason | None = None
        self._before: list[tuple[int, int, FinishReason | None, int]] = []  # those three, and each token
        self._sort()

    def take_options(self, options: ChainOptions) -> None:
        """Go on with these options' seed, or with a fresh one if they have none."""
        self.options = options
        self._seed = secrets.randbits(64) if options.seed is None else options.seed

    def new_pick(self, width: int, mask: TokenMask | None, attempt: int) -> Pick:
        """The context for a run of the steps at this position."""
        return Pick(self._seed, self.stream, len(self._before), attempt, width, mask, self._settings)

    def redrawn(self, round: int) -> Self:
        """A view with other random numbers, for a pick that replaces one which was thrown away."""
        view = copy.copy(self)
        view._seed = (self._seed + round * 0x9E3779B97F4A7C15) % 2**64
        return view

    def _settings(self) -> Mapping[str, Any]:
        return MappingProxyType(as_data(self.options, self.parts))

    def _sort(self) -> None:
        """Sort the stages by role, so that a pick need not look for anything."""
        self.parts = parts = [stage.part for stage in self.running]
        runners = [stage.runner for stage in self.running if stage.runner is not None]
        self.constrained = next((runner for runner in runners if isinstance(runner, Constrained)), None)
        self.runners = [runner for runner in runners if not isinstance(runner, Constrained)]
        self.terminal = next((part for part in parts if isinstance(part, Terminal)), None)
        self._trackers = [runner for runner in runners if isinstance(runner, Tracker)]
        named = (token for part in parts if isinstance(part, ShiftStep) for token in part.token_ids)
        self._highest_named = max((*named, *self._environment.end_ids), default=0)

    def _start_guard(self) -> None:
        """The bans on phrases cover all the generated text, however late they were added."""
        bans, self.guard = [runner for runner in self.runners if isinstance(runner, BanPhrases)], None
        if bans:
            spelled = None if self.constrained is None else self.constrained.spelled
            self.guard = PhraseGuard(bans, self._environment, spelled)
            for *_, token in self._before:
                self.guard.push(token)

    @property
    def tokens_left(self) -> int | None:
        return None if self._max_tokens is None else self._max_tokens - len(self._before)

    def is_cut_by(self, token: int) -> bool:
        """With no constraint, would `max_tokens` or a loop end the text at this token?"""
        return self.tokens_left == 1 or (self.loops is not None and self.loops.round_from(token) is not None)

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
        return self._stopped if self.constrained is None else self.constrained.finish_reason

    def add(self, part: Part) -> None:
        """Start `part` with no history and append it."""
        runner: Runner | Constrained | None = None
        if isinstance(part, Constraint):
            left = None if self._max_tokens is None else max(self._max_tokens - self.generated, 0)
            runner = Constrained(part, self._environment, self.options, left)
        elif is_processor(part):
            runner = Processing(part)
        elif isinstance(part, ShiftStep):
            try:
                self._environment.check_ids(part.token_ids)
                runner = None if part.is_off else part.start(self._environment)
            except SamplerError as error:
                raise error.within(part.name) from None
        elif isinstance(part, Terminal):
            self.terminal_states = [part.initial_state()]
        self.running.append(RunningPart(part, runner))
        self.offer = None
        self._sort()
        self._start_guard()

    def remove(self, index: int) -> Part:
        """Take a part out. The others keep their state."""
        part = self.running.pop(index).part
        self.offer = None
        self._sort()
        self._start_guard()
        return part

    def feed(self, token: int, generated: bool = False) -> None:
        """Add a token to the history, and to nothing else."""
        for tracker in self._trackers:
            if generated or tracker.reads_prompt:
                tracker.push(token)
        self.history.append(token)
        if token > self._highest_in_history:
            self._highest_in_history = token

    def push(self, token: int) -> None:
        """Go on with a generated token, or raise and change nothing."""
        constrained, offer, count = self.constrained, self.offer, len(self._before)
        before = (len(self.history), self._highest_in_history, self._stopped, token)
        lengths = [len(tracker.history) for tracker in self._trackers]
        accepted, states = constrained.length if constrained else 0, len(self.terminal_states)
        try:
            self._push(token, offer if offer is not None and offer.token == token else None, before)
        except TokenRejectedError:  # it comes before anything has changed
            raise
        except BaseException:
            del self._before[count:], self.terminal_states[states:], self.history[before[0] :]
            _, self._highest_in_history, self._stopped, _ = before
            self._rebuild(lengths, accepted)
            self.offer = offer
            raise

    def _push(
        self, token: int, offer: Offer | None, before: tuple[int, int, FinishReason | None, int]
    ) -> None:
        constrained, overruled = self.constrained, offer and offer.overruled
        if constrained is not None:
            if offer is None and self.outranked and token in self.outranked[1]:
                overruled = Overruled(self.outranked[0])
            constrained.push(token, overruled)
        is_cut = constrained is None and self.is_cut_by(token)
        self.offer = self.outranked = None
        self._before.append(before)
        self.feed(token, generated=True)
        if self.terminal is not None:
            self.terminal_states.append(self.terminal_states[-1] if offer is None else offer.terminal_state)
        stops = self._write(token, self._stopped)
        if self.loops is not None:
            self.loops.push(token)
        if self.guard is not None:
            self.guard.push(token)
        if constrained is None and self._stopped is None:
            self._stopped = "stop" if stops else "length" if is_cut else None
        elif self.drafter is not None and constrained is not None and constrained.finish_reason:
            self.drafter.remember(constrained, self.history)

    def _write(self, token: int, stopped: FinishReason | None) -> bool:
        """Add a token to the transcript, and say whether it stops the text."""
        stops = token in self._environment.end_ids
        if self.transcript is not None:
            spelled = () if self.constrained is None else self.constrained.spelled
            stops |= self.transcript.push(None if stops or stopped else token, spelled)
        return stops

    def _rebuild(self, lengths: list[int], accepted: int) -> None:
        """Make the parts again: trackers with histories of these lengths, and a matcher of so many tokens."""
        tokens, kept = [each[3] for each in self._before], iter(lengths)
        for index, (part, runner) in enumerate(self.running):
            if isinstance(runner, Constrained):
                self.running[index] = RunningPart(part, runner.replayed(tokens[len(tokens) - accepted :]))
            elif isinstance(runner, Tracker):
                fresh = Processing(part) if is_processor(part) else part.start(self._environment)  # type: ignore[union-attr]
                assert isinstance(fresh, Tracker)
                for token in runner.history[: next(kept)]:
                    fresh.push(token)
                self.running[index] = RunningPart(part, fresh)
        self._sort()
        if (vocabulary := self._environment.vocabulary) is not None:
            self.transcript = Transcript(vocabulary, self.options.stop_strings)
        for _, _, stopped, token in self._before:
            self._write(token, stopped)
        if self.loops is not None:
            self.loops.keep(len(tokens))
        if self.guard is not None:
            self.guard.keep(len(tokens))

    @property
    def steered(self) -> list[int]:
        constrained = self.constrained
        return (
            [self.generated - constrained.length + at for at in constrained.overruled] if constrained else []
        )

    def altered(self) -> list[str]:
        return self.constrained.altered() if self.constrained else []

    def guesses(self) -> Iterator[Guess]:
        """The likely next tokens, as far as a pick could still follow them."""
        vocabulary = self._environment.needed_vocabulary("to guess tokens from the text", "draft")
        self.drafter = self.drafter or Drafter(vocabulary)
        if self.finish_reason is not None:
            return iter(())
        guesses = self.drafter.guesses(self.history, self.constrained, self._environment.end_ids)
        if self._max_tokens is None:
            return guesses
        return islice(guesses, max(self._max_tokens - self.generated - (self.constrained is None), 0))

    def pop(self) -> None:
        """Undo the last `push`, and whatever was fed after it."""
        length, self._highest_in_history, self._stopped, _ = self._before.pop()
        for tracker in self._trackers:
            fed = len(self.history) - length if tracker.reads_prompt else 1
            for _ in range(min(fed, len(tracker.history))):
                tracker.pop()
        del self.history[length:]
        self.offer = self.outranked = None
        if self.loops is not None:
            self.loops.keep(len(self._before))
        if self.guard is not None:
            self.guard.keep(len(self._before))
        if len(self.terminal_states) > 1:
            self.terminal_states.pop()
        if self.constrained is not None:
            self.constrained.pop()
        if self.transcript is not None:
            self.transcript.pop()

    def fork(self) -> Self:
        """A sequence that goes on independently."""
        twin = copy.copy(self)
        twin.running = [
            RunningPart(part, runner.fork() if isinstance(runner, Tracker | Constrained) else runner)
            for part, runner in self.running
        ]
        twin.transcript = self.transcript and self.transcript.fork()
        twin.loops = self.loops and self.loops.fork()
        twin.guard = self.guard and self.guard.fork()
        twin.terminal_states, twin._before = self.terminal_states.copy(), self._before.copy()
        twin.history, twin.drafter = self.history.copy(), None
        twin._sort()
        return twin
