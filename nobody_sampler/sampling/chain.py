"""`SamplerChain`: one sequence's sampler, from logits to a token.

A chain is a `Setup` and the present `Moment`. A pick gives the next moment and changes nothing; accepting it
is one assignment. Random numbers are a function of the position, so there is no generator to save or restore.
"""

from __future__ import annotations

import codecs
import dataclasses
import operator
from collections.abc import Iterable
from itertools import islice
from time import perf_counter
from types import EllipsisType
from typing import Any, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.checks import MAX_TOKEN_COUNT, shown
from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError, TokenRejectedError
from nobody_sampler.sampling.altering import altered_at
from nobody_sampler.sampling.judges import Draw
from nobody_sampler.sampling.meaning import overruled_at
from nobody_sampler.sampling.options import DEFAULT_SEED, ChainOptions, Part, check_addition
from nobody_sampler.sampling.picking import judges_of, options, pick, trace
from nobody_sampler.sampling.record import FinishReason, Moment
from nobody_sampler.sampling.reports import Perf, Reporter, StepReport
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.base import Terminal
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.pick import Environment
from nobody_sampler.steps.processors import name_of
from nobody_sampler.vocabulary import Vocabulary


def _whole_number(value: Any, least: int, most: int, place: str, remedy: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ConfigError(
            f"{shown(value)} is not a whole number from {least} to {most}.", place=place, remedy=remedy
        )
    return int(value)


def _reseed(setup: Setup, seed: int | EllipsisType | None, stream: int | None) -> None:
    if stream is not None:
        setup.stream = _whole_number(stream, 0, 2**64 - 1, "stream", "Use the row's index.")
    if seed is not ...:
        setup.take_options(ChainOptions(**dict(setup.options) | {"seed": seed}))


def _freed() -> ConfigError:
    return ConfigError("This chain has been freed.", place="chain", remedy="Compile a new one.")


class SamplerChain:
    """A constraint, shift steps and a terminal, with the state of one sequence. Not for sharing by threads.

    Most chains come from `SamplerConfig.compile`. To assemble one by hand, `add` its parts in order.

    Args:
        vocabulary: needed by constraints, stop strings and the steps that read tokens' texts.
        seed: from 0 to 2^64 - 1, or `None` for a fresh one at each reset.
        no_perf: do not time the picks.
        max_tokens: the most text tokens. A text that needs more is cut off.
        stop_token_ids: tokens that end the text, beside the vocabulary's end tokens.
        stop_strings: strings that end the text and are not part of it.
        may_shorten, reserve_tokens, max_reasoning_tokens, stop_loops: as in a preset.
    """

    def __init__(
        self,
        *,
        vocabulary: Vocabulary | None = None,
        seed: int | None = DEFAULT_SEED,
        no_perf: bool = False,
        max_tokens: int | None = None,
        may_shorten: bool | Iterable[str] = False,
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
        given = ChainOptions(
            seed=seed,
            max_tokens=max_tokens,
            may_shorten=may_shorten,
            stop_token_ids=stop_token_ids,
            stop_strings=stop_strings,
            reserve_tokens=reserve_tokens,
            max_reasoning_tokens=max_reasoning_tokens,
            stop_loops=stop_loops,
        )
        end_ids = (*(vocabulary.eos_ids if vocabulary else ()), *given.stop_token_ids)
        environment = Environment(vocabulary, tuple(dict.fromkeys(end_ids)))
        environment.check_ids(given.stop_token_ids, "stop_token_ids")
        self._is_timed = not no_perf
        self._perf = Perf()
        self._id_count = len(vocabulary or ())  # or the logits' width, once wider ones have come
        setup = Setup(environment, given, 0)
        self._take(setup, setup.first_moment())

    def _take(self, setup: Setup, now: Moment) -> None:
        self._unless_freed: Setup | None = setup
        self.now, self._judges = now, judges_of(setup)
        self._offers: dict[int, Moment] = {}  # the picks at `now` that have not been accepted, by their token

    # The parts

    @property
    def setup(self) -> Setup:
        """The sampler in running form. Adapters start from it and `now`; neither is meant for programs."""
        if self._unless_freed is None:
            raise _freed()
        return self._unless_freed

    def _live_now(self) -> Moment:
        if self._unless_freed is None:
            raise _freed()
        return self.now

    def add(self, step: Part) -> Self:
        """Append a step, a processor or a constraint. It starts with no history.

        A constraint runs before all the shift steps, wherever it was added.
        """
        setup = self.setup
        check_addition(setup.options, setup.parts, step, "add")
        self._take(setup, setup.add(step, self.now))
        return self

    def remove(self, index: int) -> Part:
        """Take out and return what was added at `index`, from 0. The other parts keep their state."""
        setup = self.setup
        remedy = f"The chain has {len(setup.parts)} part(s), counted from 0."
        part, now = setup.remove(_whole_number(index, 0, len(setup.parts) - 1, "index", remedy), self.now)
        self._take(setup, now)
        return part

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return [name_of(part) for part in self.setup.parts if not isinstance(part, Terminal | Constraint)]

    def free(self) -> None:
        """Release the parts. Any later use, other than this, is an error."""
        self._unless_freed, self._judges = None, []

    def __enter__(self) -> Self:
        self._live_now()
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    # Picking

    def sample(self, logits: Any, idx: int = -1, *, accept: bool = True) -> int:
        """Pick a token from row `idx` of `logits`, which are never changed, and accept it.

        With `accept=False` the pick can be repeated or discarded, or passed to `accept` later.
        """
        started = perf_counter()
        setup, now = self.setup, self.now
        raw, width = setup.read(now, logits, idx)
        picked = pick(setup, self._judges, now, Draw(raw))
        if width > self._id_count:
            self._id_count = width
        if self._is_timed:
            self._perf.apply_ms += 1000 * (perf_counter() - started)
        if accept:
            self._go_on(setup, picked.token, picked)
        else:
            self._offers[picked.token] = picked
        return picked.token

    def apply(self, logits: Any, idx: int = -1, *, best: int | None = None) -> NDArray[np.float32]:
        """The logits after the constraint and the shift steps, `-inf` where dropped. Changes nothing.

        For a beam search, `best=n` keeps those of the best `n` tokens that the budget, `stop_loops` and the
        bans let stand, and if they refuse any, a token that they do.
        """
        raw, width = self.setup.read(self.now, logits, idx)
        if best is not None:
            best = _whole_number(best, 1, MAX_TOKEN_COUNT, "best", "Leave it out to keep all.")
        return options(self.setup, self._judges, self.now, raw, width, best).logits

    def explain(self, logits: Any, idx: int = -1, *, leading: int = 10) -> list[StepReport]:
        """Report on the logits and on what each part leaves of them. Changes nothing."""
        setup = self.setup
        raw, _ = setup.read(self.now, logits, idx)
        leading = _whole_number(leading, 1, MAX_TOKEN_COUNT, "leading", "Say how many tokens to list.")
        reporter = Reporter(candidates_of(raw).listed(), len(raw), setup.vocabulary, leading)
        return [reporter.report(*stage) for stage in trace(setup, self.now, raw)]

    def draft(self, n: int) -> list[int]:
        """Up to `n` guesses at the next tokens, which the constraint allows. No pick depends on them.

        Run them through the model in one pass, `sample` from each row in turn, and stop at the first pick
        that is not its guess.
        """
        n = _whole_number(n, 0, MAX_TOKEN_COUNT, "n", "Say how many tokens to guess at most.")
        return [guess.token for guess in islice(self.setup.guesses(self.now), n)]

    # The sequence

    @property
    def finish_reason(self) -> FinishReason | None:
        """`None` until the text is over; then why.

        `"stop"`: an end token, a stop id or a stop string came. `"length"`: `max_tokens` or a loop cut it
        off. `"closed"`: the constrained text is valid, but some of its tokens were `steered`; see `altered`.
        """
        return self._live_now().finish

    @property
    def altered(self) -> list[str]:
        """The places of the values that were cut short, written or left out for the model.

        Under a JSON schema they are JSON Pointers. Otherwise they are the names of `Named` parts, or `""`.
        """
        return altered_at(self.setup, self.now)

    @property
    def overruled(self) -> dict[str, str]:
        """For each value that the mask changed, the JSON that the model wanted, up to the refused token."""
        return {place: each.wanted for place, each in overruled_at(self.setup, self.now).items()}

    @property
    def steered(self) -> list[int]:
        """The indexes of the generated tokens that were written in place of the model's pick."""
        return [moment.count - 1 for moment in self._live_now().generated() if moment.steered]

    @property
    def text(self) -> str:
        """The text that has been generated, without the end token or the stop string."""
        return self.setup.text(self.now)

    @property
    def settled_text(self) -> str:
        """The start of `text` that no later token can change, and that is thus safe to stream."""
        settled = self.setup.written(self.now, 0, self.setup.settled_size(self.now))
        return codecs.utf_8_decode(settled, "replace", self.now.finish is not None)[0]

    def accept(self, token: int, *, generated: bool = True) -> None:
        """Go on with a token that was chosen elsewhere, or by `sample(accept=False)`.

        With `generated=False` it is a prompt token: history for the penalties, and nothing else.
        """
        setup, token = self.setup, self._checked_token(token, "token")
        if generated:
            offer = self._offers.get(token)
            self._go_on(setup, token, offer if offer is not None and offer.before is self.now else None)
        else:
            self.now = setup.fed(self.now, (token,))

    def _checked_token(self, token: Any, place: str) -> int:
        size = self._id_count or MAX_TOKEN_COUNT
        try:
            if not isinstance(token, bool) and 0 <= (checked := operator.index(token)) < size:
                return checked
        except TypeError:
            pass
        remedy = f"An id is a whole number from 0 to {size - 1}."
        raise TokenRejectedError(f"{shown(token)} is not a token id.", place=place, remedy=remedy)

    def _go_on(self, setup: Setup, token: int, picked: Moment | None) -> None:
        started = perf_counter()
        self.now = now = picked or setup.after(self.now, token)
        if self._offers:
            self._offers = {}
        if now.finish is not None:
            setup.remember(now)
        self._perf.accepts += 1
        if self._is_timed:
            self._perf.accept_ms += 1000 * (perf_counter() - started)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` generated tokens, and any prompt tokens that were fed after the first of them."""
        history, now = self.setup.history, self.now
        remedy = "Only tokens that were generated since the last reset can be rolled back."
        self.now = now.back_to(now.count - _whole_number(n, 0, now.count, "n", remedy))
        history.seek(self.now)  # a step that was added late now starts here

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
        last = self.setup
        setup = Setup(last.environment, last.options, last.stream)
        _reseed(setup, seed, stream)
        now = setup.first_moment()
        for part in last.parts:
            now = setup.add(part, now)
        setup.history.seek(now := setup.fed(now, tokens))
        self._take(setup, now)

    def fork(self, *, seed: int | EllipsisType | None = ..., stream: int | None = None) -> Self:
        """An independent chain in the same state. With no new seed or stream it goes on as this one does."""
        twin, setup = object.__new__(type(self)), self.setup.fork()
        vars(twin).update(vars(self))
        _reseed(setup, seed, stream)
        twin._take(setup, self.now)
        twin._offers, twin._perf = self._offers.copy(), self.perf
        return twin

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    # Counters

    @property
    def perf(self) -> Perf:
        """A copy of the counters."""
        self._live_now()
        return dataclasses.replace(self._perf)

    def print_perf(self, file: TextIO | None = None) -> None:
        """Print the counters, by default to standard output."""
        print(self.perf, file=file)

    def reset_perf(self) -> None:
        """Set the counters to 0."""
        self._live_now()
        self._perf = Perf()
