"""`SamplerChain`: one sequence's sampler, from logits to a token.

A pick reads the state and never changes it; `accept` is the only way forward and `rollback` undoes it
exactly. Random numbers are a function of the position, so there is no generator to save or restore.
"""

from __future__ import annotations

import copy
import dataclasses
import math
import operator
import secrets
from collections.abc import Iterable, Mapping
from time import perf_counter
from types import EllipsisType, MappingProxyType
from typing import Any, NamedTuple, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.errors import ConfigError, LogitsError, TokenRejectedError
from nobody_sampler.masking.mask import TokenMask
from nobody_sampler.sampling.guide import FinishReason, Guide, without
from nobody_sampler.sampling.logits import logits_row
from nobody_sampler.sampling.options import DEFAULT_SEED, ChainOptions, Part
from nobody_sampler.sampling.reports import Perf, Reporter, StepReport
from nobody_sampler.sampling.stages import Stages, check_ids
from nobody_sampler.sampling.transcript import Transcript
from nobody_sampler.steps.base import Step, Terminal
from nobody_sampler.steps.candidates import Candidates, Floats
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.model import MAX_TOKEN_COUNT, shown
from nobody_sampler.steps.pick import Pick, Setting
from nobody_sampler.steps.processors import name_of
from nobody_sampler.vocabulary import Vocabulary

_TRIES = 8  # picks that the token budget may refuse at one position before it takes its own way out


class _Offer(NamedTuple):
    """The last pick, which counts only if its token is the next one accepted."""

    token: int
    terminal_state: float
    steered: bool


class _Position(NamedTuple):
    """What to go back to when a generated token is rolled back."""

    history_length: int
    highest_id: int
    finish_reason: FinishReason | None


def _whole_number(value: Any, least: int, most: int, place: str, remedy: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ConfigError(
            f"{shown(value)} is not a whole number from {least} to {most}.", place=place, remedy=remedy
        )
    return int(value)


class SamplerChain:
    """A constraint, shift steps and a terminal, with the state of one sequence. Not for sharing by threads.

    Most chains come from `SamplerConfig.compile`. To assemble one by hand, `add` its parts in order.

    Args:
        vocabulary: needed by constraints, stop strings and the steps that read tokens' texts.
        seed: from 0 to 2^64 - 1, or `None` for a fresh one at each reset.
        no_perf: do not time the picks.
        max_tokens: the most text tokens. A constrained text is finished within them.
        stop_token_ids: tokens that end the text, beside the vocabulary's end tokens.
        stop_strings: strings that end the text and are not part of it.
    """

    def __init__(
        self,
        *,
        vocabulary: Vocabulary | None = None,
        seed: int | None = DEFAULT_SEED,
        no_perf: bool = False,
        max_tokens: int | None = None,
        stop_token_ids: Iterable[int] = (),
        stop_strings: Iterable[str] = (),
    ) -> None:
        if not isinstance(vocabulary, Vocabulary | None):
            raise ConfigError(
                f"A {type(vocabulary).__name__} is not a Vocabulary.",
                place="vocabulary",
                remedy="Make one with Vocabulary.from_pretrained or Vocabulary.from_tokenizer.",
            )
        self._options = ChainOptions(
            seed=seed, max_tokens=max_tokens, stop_token_ids=stop_token_ids, stop_strings=stop_strings
        )
        end_ids = (*(vocabulary.eos_ids if vocabulary else ()), *self._options.stop_token_ids)
        self._setting = Setting(vocabulary, tuple(dict.fromkeys(end_ids)))
        check_ids(self._options.stop_token_ids, self._setting, "stop_token_ids")
        if self._options.stop_strings:
            self._setting.needed_vocabulary("to find stop_strings in the text")
        self._is_timed = not no_perf
        self._perf = Perf()
        self._stream = 0
        self._width = 0  # of the last logits that were sampled from
        self._live: Stages | None = Stages(self._setting)
        self.reset()

    # The parts

    @property
    def _stages(self) -> Stages:
        return self._live or self._check_not_freed()

    def _check_not_freed(self) -> Stages:
        if self._live is None:
            raise ConfigError("This chain has been freed.", place="chain", remedy="Compile a new one.")
        return self._live

    def add(self, step: Part) -> Self:
        """Append a step, a processor or a constraint. It starts with no history.

        A constraint runs before all the shift steps, wherever it was added.
        """
        stages, limit = self._stages, self._options.max_tokens
        self._options.check_addition(stages.parts, step, "add")
        stages.add(step, None if limit is None else max(limit - len(self._positions), 0))
        self._offer = None
        return self

    def remove(self, index: int) -> Part:
        """Take out and return what was added at `index`, from 0. The other parts keep their state."""
        stages = self._stages
        remedy = f"The chain has {len(stages.parts)} part(s), counted from 0."
        part = stages.remove(_whole_number(index, 0, len(stages.parts) - 1, "index", remedy))
        self._offer = None
        return part

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return self._stages.shift_names()

    def free(self) -> None:
        """Release the parts. Any later use, other than this, is an error."""
        self._live = self._transcript = None

    def __enter__(self) -> Self:
        self._check_not_freed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    # Picking

    def sample(self, logits: Any, idx: int = -1, *, accept: bool = True) -> int:
        """Pick a token from row `idx` of `logits`, which are never changed, and accept it.

        With `accept=False` the pick can be repeated or discarded, or passed to `accept` later.
        """
        started = perf_counter()
        stages = self._stages
        raw, width = self._read(logits, idx)
        if stages.terminal is None:
            raise ConfigError(
                "The chain has no terminal to pick a token.",
                place="sample",
                remedy="Add one, such as Dist().",
            )
        if stages.guide is None:
            self._offer = _Offer(*self._chosen(stages.terminal, raw, None, 0), False)
        else:
            self._offer = self._guided(stages.terminal, raw, stages.guide)
        self._width, token = width, self._offer.token
        if self._is_timed:
            self._perf.apply_ms += 1000 * (perf_counter() - started)
        if accept:
            self._advance(token)
        return token

    def apply(self, logits: Any, idx: int = -1, *, best: int | None = None) -> NDArray[np.float32]:
        """The logits after the constraint and the shift steps, `-inf` where dropped. Changes nothing.

        For a beam search, `best=n` keeps those of the best `n` tokens that let a constrained text finish
        within `max_tokens`, and if any does not, a token that does.
        """
        guide = self._stages.guide
        raw, width = self._read(logits, idx)
        candidates, _ = self._shifted(raw, self._mask(), 0)
        if best is None:
            return candidates.listed().spread(width)
        head = candidates.top(_whole_number(best, 1, MAX_TOKEN_COUNT, "best", "Leave it out to keep all."))
        shifted = head.spread(width)
        if guide is not None and (late := [token for token in head.ids.tolist() if not guide.fits(token)]):
            shifted[late] = -np.inf
            way_out = guide.way_out().flags(width) & (shifted == -np.inf)
            shifted[way_out] = head.logits.min()
        return shifted

    def explain(self, logits: Any, idx: int = -1, *, leading: int = 10) -> list[StepReport]:
        """Report on the logits and on what each part leaves of them. Changes nothing."""
        stages = self._stages
        raw, _ = self._read(logits, idx)
        leading = _whole_number(leading, 1, MAX_TOKEN_COUNT, "leading", "Say how many tokens to list.")
        original = candidates_of(raw).listed()
        reporter = Reporter(original, len(raw), self._setting.vocabulary, leading)
        reports = [reporter.report("logits", "logits", original)]
        mask = self._mask()
        candidates, pick = self._allowed(raw, mask), self._pick(raw, mask, 0)
        if stages.guide is not None:
            reports.append(
                reporter.report("constraint", f"constraint({stages.guide.constraint.kind})", candidates)
            )
        for part, runner in stages.all:
            if isinstance(runner, Guide):
                continue
            if isinstance(part, Terminal):
                candidates = part.distribution(candidates, stages.terminal_states[-1], len(raw))
            elif runner is not None:
                candidates = runner.apply(candidates, pick)
            name = name_of(part)
            reports.append(reporter.report(name, str(part) if isinstance(part, Step) else name, candidates))
        return reports

    def _read(self, logits: Any, index: int) -> tuple[Floats, int]:
        """The logits of the ids that have tokens, and how many logits there are in all."""
        raw, vocabulary = logits_row(logits, index), self._setting.vocabulary
        width = len(raw)
        if vocabulary is not None:
            return raw[: len(vocabulary.tokens)], width
        if (highest := max(self._highest_id, self._stages.highest_id)) >= width:
            raise LogitsError(
                f"The history or the settings name token {highest}, and there are only {width:,} logits.",
                place="logits",
                remedy="Use the ids of this model's tokenizer.",
            )
        return raw, width

    def _mask(self) -> TokenMask | None:
        guide = self._stages.guide
        if guide is not None and guide.finish_reason is not None:
            raise ConfigError(
                f"The constrained text is over ({guide.finish_reason}), so no token can follow.",
                place="chain",
                remedy="Stop when finish_reason is set, or call reset or rollback.",
            )
        return None if guide is None else guide.mask()

    def _allowed(self, raw: Floats, mask: TokenMask | None) -> Candidates:
        candidates = candidates_of(raw, mask)
        if mask is not None and candidates.peak() == -math.inf:
            raise LogitsError(
                "Every token that the constraint allows here has a logit of -inf, or none at all.",
                place="logits",
                remedy="Check what masks the logits before they reach the chain, and that the vocabulary is "
                "this model's.",
            )
        return candidates

    def _pick(self, raw: Floats, mask: TokenMask | None, attempt: int) -> Pick:
        return Pick(self._seed, self._stream, len(self._positions), attempt, len(raw), mask, self._settings)

    def _settings(self) -> Mapping[str, Any]:
        return MappingProxyType(self._options.as_data(self._stages.parts))

    def _shifted(self, raw: Floats, mask: TokenMask | None, attempt: int) -> tuple[Candidates, Pick]:
        candidates, pick = self._allowed(raw, mask), self._pick(raw, mask, attempt)
        for rule in self._stages.rules:
            candidates = rule.apply(candidates, pick)
        return candidates, pick

    def _chosen(
        self, terminal: Terminal, raw: Floats, mask: TokenMask | None, attempt: int
    ) -> tuple[int, float]:
        candidates, pick = self._shifted(raw, mask, attempt)
        return terminal.choose(candidates, self._stages.terminal_states[-1], pick)

    def _guided(self, terminal: Terminal, raw: Floats, guide: Guide) -> _Offer:
        """Pick until the token fits the budget. All steps run again: a cut may have hidden a way out."""
        mask = self._mask()
        assert mask is not None
        for attempt in range(_TRIES):
            token, state = self._chosen(terminal, raw, mask, attempt)
            if guide.fits(token):
                return _Offer(token, state, attempt > 0)
            mask = without(mask, token)
            if candidates_of(raw, mask).peak() == -math.inf:
                break
        way_out = guide.way_out()
        live = candidates_of(raw, way_out)
        token = live.best() if live.peak() > -math.inf else int(way_out.ids()[0])
        return _Offer(token, self._stages.terminal_states[-1], True)

    # The sequence

    @property
    def finish_reason(self) -> FinishReason | None:
        """`None` until the text is over; then why.

        `"stop"`: an end token, a stop id or a stop string came. `"length"`: `max_tokens` cut the text off.
        `"closed"`: the constrained text is valid, but `max_tokens` steered its ending.
        """
        guide = self._stages.guide
        return self._finish_reason if guide is None else guide.finish_reason

    @property
    def text(self) -> str:
        """The text that has been generated, without the end token or the stop string."""
        return self._needed_transcript().text()

    @property
    def settled_text(self) -> str:
        """The start of `text` that no later token can change, and that is thus safe to stream."""
        transcript = self._needed_transcript()
        return transcript.text() if self.finish_reason else transcript.settled_text()

    def _needed_transcript(self) -> Transcript:
        self._stages.setting.needed_vocabulary("to turn tokens into text")
        assert self._transcript is not None
        return self._transcript

    def accept(self, token: int, *, generated: bool = True) -> None:
        """Go on with a token that was chosen elsewhere, or by `sample(accept=False)`.

        With `generated=False` it is a prompt token: history for the penalties, and nothing else.
        """
        (token,) = self._checked_tokens([token], "token")
        if generated:
            self._advance(token)
        else:
            self._remember(token)

    def _checked_tokens(self, tokens: Any, place: str) -> list[int]:
        vocabulary = self._stages.setting.vocabulary
        size = max(len(vocabulary or ()), self._width) or MAX_TOKEN_COUNT
        try:
            tokens = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
            checked = [operator.index(token) for token in tokens]
            fault = next(
                (token for token in tokens if isinstance(token, bool) or not 0 <= token < size), None
            )
        except TypeError:
            fault = tokens[0] if place == "token" else tokens
        else:
            if fault is None:
                return checked
        remedy = f"Give {'an id' if place == 'token' else 'a flat list of ids'} from 0 to {size - 1}."
        raise TokenRejectedError(f"{shown(fault)} is not a token id.", place=place, remedy=remedy)

    def _remember(self, token: int) -> None:
        for tracker in self._stages.trackers:
            tracker.push(token)
        self._history_length += 1
        if token > self._highest_id:
            self._highest_id = token

    def _advance(self, token: int) -> None:
        started = perf_counter()
        stages, offer = self._stages, self._offer
        if offer is not None and offer.token != token:
            offer = None
        if stages.guide is not None:  # first, as only this can refuse
            stages.guide.push(token, steered=offer is not None and offer.steered)
        self._offer = None
        self._positions.append(_Position(self._history_length, self._highest_id, self._finish_reason))
        self._remember(token)
        if stages.terminal is not None:
            stages.terminal_states.append(
                stages.terminal_states[-1] if offer is None else offer.terminal_state
            )
        stops = token in self._setting.end_ids
        if self._transcript is not None:
            marker = None if stages.guide is None else stages.guide.constraint.after
            stops |= self._transcript.push(None if stops or self._finish_reason else token, marker)
        if (
            stages.guide is None
            and self._finish_reason is None
            and (stops or len(self._positions) == self._options.max_tokens)
        ):
            self._finish_reason = "stop" if stops else "length"
        self._perf.accepts += 1
        if self._is_timed:
            self._perf.accept_ms += 1000 * (perf_counter() - started)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` generated tokens, and any prompt tokens that were fed after the first of them."""
        stages = self._stages
        remedy = "Only tokens that were generated since the last reset can be rolled back."
        for _ in range(_whole_number(n, 0, len(self._positions), "n", remedy)):
            length, self._highest_id, self._finish_reason = self._positions.pop()
            for tracker in stages.trackers:
                for _ in range(min(self._history_length - length, len(tracker.history))):
                    tracker.pop()
            self._history_length, self._offer = length, None
            if len(stages.terminal_states) > 1:
                stages.terminal_states.pop()
            if stages.guide is not None:
                stages.guide.pop()
            if self._transcript is not None:
                self._transcript.pop()

    def reset(
        self, prompt: Iterable[int] = (), *, seed: int | EllipsisType | None = ..., stream: int | None = None
    ) -> None:
        """Start a new sequence, with `prompt` as history for the penalties. The counters of `perf` stay.

        Args:
            seed: the seed from now on, if it is to change.
            stream: likewise the random stream, from 0. Give each row of a batch its own.
        """
        tokens = self._checked_tokens(prompt, "prompt")
        stages = Stages(self._setting)
        for part in self._stages.parts:
            stages.add(part, self._options.max_tokens)
        self._reseed(self._options.seed if seed is ... else seed, stream)
        self._live = stages
        vocabulary = self._setting.vocabulary
        self._transcript = None if vocabulary is None else Transcript(vocabulary, self._options.stop_strings)
        self._positions: list[_Position] = []
        self._history_length = self._highest_id = 0
        self._finish_reason: FinishReason | None = None
        self._offer: _Offer | None = None
        for token in tokens:
            self._remember(token)

    def fork(self, *, seed: int | EllipsisType | None = ..., stream: int | None = None) -> Self:
        """An independent chain in the same state. With no new seed or stream it goes on as this one does."""
        twin = copy.copy(self)
        twin._live = self._stages.fork()
        twin._transcript = None if self._transcript is None else self._transcript.fork()
        twin._positions, twin._perf = self._positions.copy(), self.perf
        twin._reseed(seed, stream)
        return twin

    def _reseed(self, seed: int | EllipsisType | None, stream: int | None) -> None:
        if stream is not None:
            stream = _whole_number(stream, 0, 2**64 - 1, "stream", "Use the row's index.")
        if seed is not ...:
            self._options = ChainOptions(**dict(self._options) | {"seed": seed})
            self._seed = secrets.randbits(64) if self._options.seed is None else self._options.seed
        if stream is not None:
            self._stream = stream

    # Counters

    @property
    def perf(self) -> Perf:
        """A copy of the counters."""
        self._check_not_freed()
        return dataclasses.replace(self._perf)

    def print_perf(self, file: TextIO | None = None) -> None:
        """Print the counters, by default to standard output."""
        print(self.perf, file=file)

    def reset_perf(self) -> None:
        """Set the counters to 0."""
        self._check_not_freed()
        self._perf = Perf()
