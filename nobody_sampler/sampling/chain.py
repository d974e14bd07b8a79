"""`SamplerChain`: one sequence's sampler, from logits to a token.

A pick reads the state and never changes it; `accept` is the only way forward and `rollback` undoes it
exactly. Random numbers are a function of the position, so there is no generator to save or restore.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from itertools import islice
from time import perf_counter
from types import EllipsisType
from typing import Any, Self, TextIO, cast

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError, ConstraintError, LogitsError, TokenRejectedError
from nobody_sampler.sampling import banning, picking
from nobody_sampler.sampling.constrained import FinishReason
from nobody_sampler.sampling.drafting import Guess
from nobody_sampler.sampling.generation import Generation
from nobody_sampler.sampling.logits import logits_row
from nobody_sampler.sampling.options import DEFAULT_SEED, ChainOptions, Part, check_addition
from nobody_sampler.sampling.reports import Perf, Reporter, StepReport
from nobody_sampler.sampling.transcript import Transcript
from nobody_sampler.steps.base import Terminal
from nobody_sampler.steps.device_view import DeviceRow
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.model import MAX_TOKEN_COUNT, shown
from nobody_sampler.steps.pick import Environment
from nobody_sampler.steps.processors import name_of
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary import Vocabulary


def _whole_number(value: Any, least: int, most: int, place: str, remedy: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ConfigError(
            f"{shown(value)} is not a whole number from {least} to {most}.", place=place, remedy=remedy
        )
    return int(value)


def _reseed(generation: Generation, seed: int | EllipsisType | None, stream: int | None) -> None:
    if stream is not None:
        generation.stream = _whole_number(stream, 0, 2**64 - 1, "stream", "Use the row's index.")
    if seed is not ...:
        generation.take_options(ChainOptions(**dict(generation.options) | {"seed": seed}))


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
        reserve_tokens, max_reasoning_tokens, stop_loops: as in a preset.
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
        reserve_tokens: int | None = None,
        max_reasoning_tokens: int | None = None,
        stop_loops: Any = None,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary | None):
            raise ConfigError(
                f"A {type(vocabulary).__name__} is not a Vocabulary.",
                place="vocabulary",
                remedy="Make one with Vocabulary.from_pretrained or Vocabulary.from_tokenizer.",
            )
        options = ChainOptions(
            seed=seed,
            max_tokens=max_tokens,
            stop_token_ids=stop_token_ids,
            stop_strings=stop_strings,
            reserve_tokens=reserve_tokens,
            max_reasoning_tokens=max_reasoning_tokens,
            stop_loops=stop_loops,
        )
        end_ids = (*(vocabulary.eos_ids if vocabulary else ()), *options.stop_token_ids)
        self._environment = Environment(vocabulary, tuple(dict.fromkeys(end_ids)))
        self._environment.check_ids(options.stop_token_ids, "stop_token_ids")
        if options.stop_strings:
            self._environment.needed_vocabulary("to find stop_strings in the text", "stop_strings")
        self._is_timed = not no_perf
        self._perf = Perf()
        self._id_count = len(vocabulary or ())  # or the logits' width, once wider ones have come
        self._unless_freed: Generation | None = Generation(self._environment, options, 0)

    # The parts

    def _generation(self) -> Generation:
        if self._unless_freed is None:
            raise ConfigError("This chain has been freed.", place="chain", remedy="Compile a new one.")
        return self._unless_freed

    def add(self, step: Part) -> Self:
        """Append a step, a processor or a constraint. It starts with no history.

        A constraint runs before all the shift steps, wherever it was added.
        """
        generation = self._generation()
        check_addition(generation.options, generation.parts, step, "add")
        generation.add(step)
        if generation.guard is not None and generation.constrained is not None:
            try:
                banning.known_ending(generation.guard, generation.constrained)
            except ConstraintError:
                generation.remove(-1)
                raise
        return self

    def remove(self, index: int) -> Part:
        """Take out and return what was added at `index`, from 0. The other parts keep their state."""
        generation = self._generation()
        remedy = f"The chain has {len(generation.parts)} part(s), counted from 0."
        return generation.remove(_whole_number(index, 0, len(generation.parts) - 1, "index", remedy))

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return [
            name_of(part) for part in self._generation().parts if not isinstance(part, Terminal | Constraint)
        ]

    def free(self) -> None:
        """Release the parts. Any later use, other than this, is an error."""
        self._unless_freed = None

    def __enter__(self) -> Self:
        self._generation()
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    # Picking

    def sample(self, logits: Any, idx: int = -1, *, accept: bool = True) -> int:
        """Pick a token from row `idx` of `logits`, which are never changed, and accept it.

        With `accept=False` the pick can be repeated or discarded, or passed to `accept` later.
        """
        started = perf_counter()
        generation = self._generation()
        raw, width = self._read(generation, logits, idx)
        offer = generation.offer = picking.offer(generation, raw)
        if width > self._id_count:
            self._id_count = width
        if self._is_timed:
            self._perf.apply_ms += 1000 * (perf_counter() - started)
        if accept:
            self._push(generation, offer.token)
        return offer.token

    def apply(self, logits: Any, idx: int = -1, *, best: int | None = None) -> NDArray[np.float32]:
        """The logits after the constraint and the shift steps, `-inf` where dropped. Changes nothing.

        For a beam search, `best=n` keeps those of the best `n` tokens that let a constrained text finish
        within `max_tokens`, and if any does not, a token that does.
        """
        generation = self._generation()
        raw, width = self._read(generation, logits, idx)
        mask = picking.next_mask(generation)
        candidates, _ = picking.shifted(generation, banning.without_banned(generation, raw, mask), mask, 0)
        if best is None:
            return candidates.listed().spread(width)
        best = _whole_number(best, 1, MAX_TOKEN_COUNT, "best", "Leave it out to keep all.")
        return picking.within_budget(generation, candidates.top(best).listed(), width)

    def explain(self, logits: Any, idx: int = -1, *, leading: int = 10) -> list[StepReport]:
        """Report on the logits and on what each part leaves of them. Changes nothing."""
        generation = self._generation()
        raw, _ = self._read(generation, logits, idx)
        leading = _whole_number(leading, 1, MAX_TOKEN_COUNT, "leading", "Say how many tokens to list.")
        reporter = Reporter(candidates_of(raw).listed(), len(raw), self._environment.vocabulary, leading)
        return [reporter.report(*stage) for stage in picking.trace(generation, raw)]

    def draft(self, n: int) -> list[int]:
        """Up to `n` guesses at the next tokens, which the constraint allows. No pick depends on them.

        Run them through the model in one pass, `sample` from each row in turn, and stop at the first pick
        that is not its guess.
        """
        n = _whole_number(n, 0, MAX_TOKEN_COUNT, "n", "Say how many tokens to guess at most.")
        return [guess.token for guess in islice(self._generation().guesses(), n)]

    def _read(self, generation: Generation, logits: Any, index: int) -> tuple[Floats, int]:
        """The logits of the ids that have tokens, and how many logits there are in all."""
        vocabulary = self._environment.vocabulary
        if type(logits) is DeviceRow:  # from `sample_batch`, which has cut it to the vocabulary
            raw, width = cast(Floats, logits), logits.width
        else:
            width = len(raw := logits_row(logits, index))
            raw = raw if vocabulary is None else raw[: len(vocabulary.tokens)]
        if vocabulary is not None:
            return raw, width
        if (highest := generation.highest_id) >= width:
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

        `"stop"`: an end token, a stop id or a stop string came. `"length"`: `max_tokens` or a loop cut it
        off. `"closed"`: the constrained text is valid, but some of its tokens were `steered`; see `altered`.
        """
        return self._generation().finish_reason

    @property
    def altered(self) -> list[str]:
        """The values that the budget or `stop_loops` cut short, wrote or left out. All others are the
        model's.

        Under a JSON schema they are JSON Pointers. Otherwise they are the names of `Named` parts, or `""`.
        """
        return self._generation().altered()

    @property
    def steered(self) -> list[int]:
        """The indexes of the generated tokens that were written in place of the model's pick."""
        return self._generation().steered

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
        transcript = self._generation().transcript
        self._environment.needed_vocabulary("to turn tokens into text", "text")
        assert transcript is not None
        return transcript

    def accept(self, token: int, *, generated: bool = True) -> None:
        """Go on with a token that was chosen elsewhere, or by `sample(accept=False)`.

        With `generated=False` it is a prompt token: history for the penalties, and nothing else.
        """
        generation, token = self._generation(), self._checked_token(token, "token")
        if generated:
            self._push(generation, token)
        else:
            generation.feed(token)

    def _checked_token(self, token: Any, place: str) -> int:
        size = self._id_count or MAX_TOKEN_COUNT
        try:
            if not isinstance(token, bool) and 0 <= (checked := operator.index(token)) < size:
                return checked
        except TypeError:
            pass
        remedy = f"An id is a whole number from 0 to {size - 1}."
        raise TokenRejectedError(f"{shown(token)} is not a token id.", place=place, remedy=remedy)

    def _push(self, generation: Generation, token: int) -> None:
        started = perf_counter()
        generation.push(token)
        self._perf.accepts += 1
        if self._is_timed:
            self._perf.accept_ms += 1000 * (perf_counter() - started)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` generated tokens, and any prompt tokens that were fed after the first of them."""
        generation = self._generation()
        remedy = "Only tokens that were generated since the last reset can be rolled back."
        for _ in range(_whole_number(n, 0, generation.generated, "n", remedy)):
            generation.pop()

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
        last = self._generation()
        generation = Generation(self._environment, last.options, last.stream)
        _reseed(generation, seed, stream)
        for part in last.parts:
            generation.add(part)
        for token in tokens:
            generation.feed(token)
        self._unless_freed = generation

    def fork(self, *, seed: int | EllipsisType | None = ..., stream: int | None = None) -> Self:
        """An independent chain in the same state. With no new seed or stream it goes on as this one does."""
        twin, generation = object.__new__(type(self)), self._generation().fork()
        vars(twin).update(vars(self))
        _reseed(generation, seed, stream)
        twin._unless_freed, twin._perf = generation, self.perf
        return twin

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    # Counters

    @property
    def perf(self) -> Perf:
        """A copy of the counters."""
        self._generation()
        return dataclasses.replace(self._perf)

    def print_perf(self, file: TextIO | None = None) -> None:
        """Print the counters, by default to standard output."""
        print(self.perf, file=file)

    def reset_perf(self) -> None:
        """Set the counters to 0."""
        self._generation()
        self._perf = Perf()


def guesses_of(chain: SamplerChain) -> Iterator[Guess]:
    """What `draft` gives, with each token's chance, for a loop that weighs them against a pass's cost."""
    yield from chain._generation().guesses()
