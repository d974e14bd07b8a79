"""`SamplerChain`: one sequence's sampler, from logits to a token.

A pick reads the state and never changes it; `accept` is the only way forward and `rollback` undoes it
exactly. Random numbers are a function of the position, so there is no generator to save or restore.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Iterable
from time import perf_counter
from types import EllipsisType
from typing import Any, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError, LogitsError, TokenRejectedError
from nobody_sampler.sampling import picking
from nobody_sampler.sampling.guide import FinishReason
from nobody_sampler.sampling.logits import logits_row
from nobody_sampler.sampling.options import DEFAULT_SEED, ChainOptions, Part, check_addition
from nobody_sampler.sampling.reports import Perf, Reporter, StepReport
from nobody_sampler.sampling.sequence import Sequence
from nobody_sampler.sampling.transcript import Transcript
from nobody_sampler.steps.base import Terminal
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.model import MAX_TOKEN_COUNT, shown
from nobody_sampler.steps.pick import Setting
from nobody_sampler.steps.processors import name_of
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary import Vocabulary


def _whole_number(value: Any, least: int, most: int, place: str, remedy: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ConfigError(
            f"{shown(value)} is not a whole number from {least} to {most}.", place=place, remedy=remedy
        )
    return int(value)


def _reseed(sequence: Sequence, seed: int | EllipsisType | None, stream: int | None) -> None:
    if stream is not None:
        sequence.stream = _whole_number(stream, 0, 2**64 - 1, "stream", "Use the row's index.")
    if seed is not ...:
        sequence.take_options(ChainOptions(**dict(sequence.options) | {"seed": seed}))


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
        options = ChainOptions(
            seed=seed, max_tokens=max_tokens, stop_token_ids=stop_token_ids, stop_strings=stop_strings
        )
        end_ids = (*(vocabulary.eos_ids if vocabulary else ()), *options.stop_token_ids)
        self._setting = Setting(vocabulary, tuple(dict.fromkeys(end_ids)))
        self._setting.check_ids(options.stop_token_ids, "stop_token_ids")
        if options.stop_strings:
            self._setting.needed_vocabulary("to find stop_strings in the text", "stop_strings")
        self._is_timed = not no_perf
        self._perf = Perf()
        self._id_count = len(vocabulary or ())  # or the logits' width, once wider ones have come
        self._unless_freed: Sequence | None = Sequence(self._setting, options, 0)

    # The parts

    def _sequence(self) -> Sequence:
        if self._unless_freed is None:
            raise ConfigError("This chain has been freed.", place="chain", remedy="Compile a new one.")
        return self._unless_freed

    def add(self, step: Part) -> Self:
        """Append a step, a processor or a constraint. It starts with no history.

        A constraint runs before all the shift steps, wherever it was added.
        """
        sequence = self._sequence()
        check_addition(sequence.options, sequence.parts, step, "add")
        sequence.add(step)
        return self

    def remove(self, index: int) -> Part:
        """Take out and return what was added at `index`, from 0. The other parts keep their state."""
        sequence = self._sequence()
        remedy = f"The chain has {len(sequence.parts)} part(s), counted from 0."
        return sequence.remove(_whole_number(index, 0, len(sequence.parts) - 1, "index", remedy))

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return [
            name_of(part) for part in self._sequence().parts if not isinstance(part, Terminal | Constraint)
        ]

    def free(self) -> None:
        """Release the parts. Any later use, other than this, is an error."""
        self._unless_freed = None

    def __enter__(self) -> Self:
        self._sequence()
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    # Picking

    def sample(self, logits: Any, idx: int = -1, *, accept: bool = True) -> int:
        """Pick a token from row `idx` of `logits`, which are never changed, and accept it.

        With `accept=False` the pick can be repeated or discarded, or passed to `accept` later.
        """
        started = perf_counter()
        sequence = self._sequence()
        raw, width = self._read(sequence, logits, idx)
        offer = sequence.offer = picking.offer(sequence, raw)
        if width > self._id_count:
            self._id_count = width
        if self._is_timed:
            self._perf.apply_ms += 1000 * (perf_counter() - started)
        if accept:
            self._push(sequence, offer.token)
        return offer.token

    def apply(self, logits: Any, idx: int = -1, *, best: int | None = None) -> NDArray[np.float32]:
        """The logits after the constraint and the shift steps, `-inf` where dropped. Changes nothing.

        For a beam search, `best=n` keeps those of the best `n` tokens that let a constrained text finish
        within `max_tokens`, and if any does not, a token that does.
        """
        sequence = self._sequence()
        raw, width = self._read(sequence, logits, idx)
        candidates, _ = picking.shifted(sequence, raw, picking.next_mask(sequence), 0)
        if best is None:
            return candidates.listed().spread(width)
        best = _whole_number(best, 1, MAX_TOKEN_COUNT, "best", "Leave it out to keep all.")
        return picking.within_budget(sequence, candidates.top(best).listed(), width)

    def explain(self, logits: Any, idx: int = -1, *, leading: int = 10) -> list[StepReport]:
        """Report on the logits and on what each part leaves of them. Changes nothing."""
        sequence = self._sequence()
        raw, _ = self._read(sequence, logits, idx)
        leading = _whole_number(leading, 1, MAX_TOKEN_COUNT, "leading", "Say how many tokens to list.")
        reporter = Reporter(candidates_of(raw).listed(), len(raw), self._setting.vocabulary, leading)
        return [reporter.report(*stage) for stage in picking.trace(sequence, raw)]

    def _read(self, sequence: Sequence, logits: Any, index: int) -> tuple[Floats, int]:
        """The logits of the ids that have tokens, and how many logits there are in all."""
        raw, vocabulary = logits_row(logits, index), self._setting.vocabulary
        width = len(raw)
        if vocabulary is not None:
            return raw[: len(vocabulary.tokens)], width
        if (highest := sequence.highest_id) >= width:
            raise LogitsError(
                f"The history or the settings name token {highest}, and there are only {width:,} logits.",
                place="logits",
                remedy="Use the ids of this model's tokenizer.",
            )
        return raw, width

    # The sequence

    @property
    def finish_reason(self) -> FinishReason | None:
        """`None` until the text is over; then why.

        `"stop"`: an end token, a stop id or a stop string came. `"length"`: `max_tokens` cut the text off.
        `"closed"`: the constrained text is valid, but `max_tokens` steered its ending.
        """
        return self._sequence().finish_reason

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
        transcript = self._sequence().transcript
        self._setting.needed_vocabulary("to turn tokens into text", "text")
        assert transcript is not None
        return transcript

    def accept(self, token: int, *, generated: bool = True) -> None:
        """Go on with a token that was chosen elsewhere, or by `sample(accept=False)`.

        With `generated=False` it is a prompt token: history for the penalties, and nothing else.
        """
        sequence, token = self._sequence(), self._checked_token(token, "token")
        if generated:
            self._push(sequence, token)
        else:
            sequence.feed(token)

    def _checked_token(self, token: Any, place: str) -> int:
        size = self._id_count or MAX_TOKEN_COUNT
        try:
            if not isinstance(token, bool) and 0 <= (checked := operator.index(token)) < size:
                return checked
        except TypeError:
            pass
        remedy = f"An id is a whole number from 0 to {size - 1}."
        raise TokenRejectedError(f"{shown(token)} is not a token id.", place=place, remedy=remedy)

    def _push(self, sequence: Sequence, token: int) -> None:
        started = perf_counter()
        sequence.push(token)
        self._perf.accepts += 1
        if self._is_timed:
            self._perf.accept_ms += 1000 * (perf_counter() - started)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` generated tokens, and any prompt tokens that were fed after the first of them."""
        sequence = self._sequence()
        remedy = "Only tokens that were generated since the last reset can be rolled back."
        for _ in range(_whole_number(n, 0, sequence.generated, "n", remedy)):
            sequence.pop()

    def reset(
        self, prompt: Iterable[int] = (), *, seed: int | EllipsisType | None = ..., stream: int | None = None
    ) -> None:
        """Start a new sequence, with `prompt` as history for the penalties. The counters of `perf` stay.

        Args:
            seed: the seed from now on, if it is to change.
            stream: likewise the random stream, from 0. Give each row of a batch its own.
        """
        prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        if not isinstance(prompt, Iterable) or isinstance(prompt, str | bytes):
            remedy = "Tokenize the prompt, and pass the ids as a flat list."
            raise TokenRejectedError(f"{shown(prompt)} is not a list of ids.", place="prompt", remedy=remedy)
        tokens = [self._checked_token(token, "prompt") for token in prompt]
        last = self._sequence()
        sequence = Sequence(self._setting, last.options, last.stream)
        _reseed(sequence, seed, stream)
        for part in last.parts:
            sequence.add(part)
        for token in tokens:
            sequence.feed(token)
        self._unless_freed = sequence

    def fork(self, *, seed: int | EllipsisType | None = ..., stream: int | None = None) -> Self:
        """An independent chain in the same state. With no new seed or stream it goes on as this one does."""
        twin, sequence = copy.copy(self), self._sequence().fork()
        _reseed(sequence, seed, stream)
        twin._unless_freed, twin._perf = sequence, self.perf
        return twin

    # Counters

    @property
    def perf(self) -> Perf:
        """A copy of the counters."""
        self._sequence()
        return dataclasses.replace(self._perf)

    def print_perf(self, file: TextIO | None = None) -> None:
        """Print the counters, by default to standard output."""
        print(self.perf, file=file)

    def reset_perf(self) -> None:
        """Set the counters to 0."""
        self._sequence()
        self._perf = Perf()
