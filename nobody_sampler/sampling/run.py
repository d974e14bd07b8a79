"""The one generation loop, for callers that can run the model again: `Chat` and the llama.cpp wrapper.

A run never calls the model. It says which row it needs, and is given it, so one driver can serve a batch:

    while not run.finished:
        run.advance(model(prompt + run.tokens))
        show(run.settled)

It may go back: to the start of a banned phrase, or wherever a `Reviser` such as the look aside sends it.
Only what is `settled` is safe to show. If Ctrl-C comes in the middle of a step, that step starts again.
"""

from __future__ import annotations

import codecs
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from nobody_sampler.sampling.drafting import Drafter, Guess
from nobody_sampler.sampling.judges import Draw
from nobody_sampler.sampling.logits import without
from nobody_sampler.sampling.meaning import LookAside, confidence_at, has_values
from nobody_sampler.sampling.picking import judges_of, pick
from nobody_sampler.sampling.record import Errand, Moment
from nobody_sampler.sampling.rewinding import Rewinds
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.sampling.shortening import Shortening
from nobody_sampler.steps.weights import Floats


class Reviser(Protocol):
    """A reason to go back."""

    def revise(self, picked: Moment, row: Floats) -> Errand[Moment | None]:
        """The moment to go on from in place of `picked`, which came from `row`; None if that stands."""

    def settled(self, now: Moment) -> int:
        """How many of the generated tokens it will never take back."""


class Run:
    """One reply, from the moment after its prompt.

    Args:
        suppressed: the tokens that the model's runtime never picks after so many generated ones.
        score: if given, `scores` gets its result for each token, from the logits before it and its id.
        room: how many generated tokens the model's context holds. A look aside stays within them.
    """

    def __init__(
        self,
        setup: Setup,
        start: Moment,
        suppressed: Callable[[int], Sequence[int]] = lambda count: (),
        score: Callable[[Any, int], Any] | None = None,
        room: float = math.inf,
    ) -> None:
        self.setup, self.now, self._settled = setup, start, start
        self.judges = judges_of(setup)
        # With no cycle of references, a finished run and its last row are freed at once.
        self._look = LookAside(setup, weakref.proxy(self), room) if has_values(setup) else None
        self.revisers: list[Reviser] = [self._look] if self._look else []
        if setup.guide and setup.max_tokens and isinstance(places := setup.options.shortens, tuple):
            self.revisers.append(Shortening(setup, start, setup.max_tokens, places))
        self.scores: dict[Moment, Any] = {}
        self._suppressed, self._score = suppressed, score
        self._rewinds = setup.guard and Rewinds(setup, setup.guard)
        self._errand: tuple[Errand[Moment], list[int]] | None = (
            None  # the step under way, and what it asks for
        )
        self._drafter: Drafter | None = None
        self._logits: Any = None  # as they were last given

    @property
    def finished(self) -> bool:
        return self.now.finish is not None

    @property
    def tokens(self) -> list[int]:
        """The generated tokens after which the model's logits are needed next."""
        return self._step_under_way()[1]

    def guesses(self) -> Iterator[Guess]:
        """The tokens that are likely to follow `tokens`."""
        setup, tokens = self.setup, self.tokens
        if tokens == (history := setup.history.seek(self.now)).generated:
            yield from setup.guesses(self.now)
        elif setup.vocabulary is not None:  # a look aside, which has no mask and mostly copies the prompt
            prompt = history.tokens[: len(history.tokens) - self.now.count]
            self._drafter = self._drafter or Drafter(setup.vocabulary, setup.constraint, setup.end_ids)
            self._drafter.begin(prompt)
            is_list = b"[" in setup.vocabulary.decode(tokens[self.now.count :])
            for guess in self._drafter.guesses(prompt + tokens, None):
                if not is_list and b'"' in setup.vocabulary.tokens[guess.token]:  # the look ends there
                    return
                yield guess

    def advance(self, logits: Any) -> None:
        """Go on with the logits after `tokens`."""
        (step, tokens), self._errand, self._logits = self._step_under_way(), None, logits
        row = without(self.setup.read(self.now, logits)[0], self._suppressed(len(tokens)))
        try:
            self._errand = step, step.send(row)
        except StopIteration as done:
            if self._drafter and len(tokens) > self.now.count:
                self._drafter.remember_aside([*tokens, int(row.argmax())], self.now.count)
            self.now = done.value
        if self.finished:
            self.setup.remember(self.now)
            self._logits = self._drafter = None  # a row may be a view of a whole batch's

    @property
    def settled(self) -> Moment:
        """The last moment that will never be taken back. It only moves forward."""
        now, least = self.now, self._settled.count
        if now.finish is not None:
            return now
        counts = [reviser.settled(now) for reviser in self.revisers]
        count = min([self._rewinds.settled(now, least) if self._rewinds else now.count, *counts])
        if count > least:
            self._settled = now.back_to(count)
        return self._settled

    def settled_bytes(self, start: int = 0) -> bytes:
        """The text that is safe to show, from a byte offset on. It may stop inside a character."""
        return self.setup.written(self.now, start, self.setup.settled_size(self.settled))

    @property
    def settled_text(self) -> str:
        """All the text that is safe to show."""
        return codecs.utf_8_decode(self.settled_bytes(), "replace", self.finished)[0]

    @property
    def confidence(self) -> dict[str, float]:
        """By place, the model's probability of each scalar value that is settled."""
        return confidence_at(self.setup, self.settled, self._look.chances) if self._look else {}

    def written(self, now: Moment, token: int) -> Moment | None:
        """The moment after a token of a reviser's choice, unless the constraint or a judge refuses it."""
        guide = self.setup.guide
        if now.finish is not None or (guide and now.position and not guide.router.step(now.position, token)):
            return None
        moment = self.setup.after(now, token)
        return moment if all(judge.allows(moment) for judge in self.judges) else None

    def _step_under_way(self) -> tuple[Errand[Moment], list[int]]:
        if self._errand is None:
            step = self._step(self.now)
            self._errand = step, next(step)
        return self._errand

    def _step(self, now: Moment) -> Errand[Moment]:
        row = yield self.setup.history.seek(now).generated.copy()
        logits, settled = self._logits, self.settled.count
        rewinds = self._rewinds
        picked = rewinds.pick(now, row, settled) if rewinds else pick(self.setup, self.judges, now, Draw(row))
        for reviser in self.revisers if picked.before is now else ():
            if (revised := (yield from reviser.revise(picked, row))) is not None:
                picked = revised
                if picked.before is not now and picked.finish != "length":
                    break
        for moment in picked.generated(settled) if self._score else ():
            if self._score and moment not in self.scores and moment.before is not None:
                if moment.before is not now:
                    yield self.setup.history.seek(moment.before).generated.copy()
                self.scores[moment] = self._score(
                    logits if moment.before is now else self._logits, moment.token
                )
        return picked
