"""A constraint as a chain runs it: its matcher, what was written in the model's place, and why it is over."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from nobody_sampler.constraints import Constraint, named_special_tokens
from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.errors import ConfigError, TokenRejectedError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.masking.matching import Change, decisions_in
from nobody_sampler.sampling.options import ChainOptions
from nobody_sampler.steps.pick import Environment

FinishReason = Literal["stop", "length", "closed"]

_WHEN_OVER = "Stop when finish_reason is set, or call reset or rollback."


class Overruled(NamedTuple):
    """How a token came to be written that the model did not pick.

    Attributes:
        wanted: the pick, if it is known.
        is_harmless: only whitespace was left out, so no value has changed.
        left_loop: it is a step out of a loop.
        hard_until: the constraint was too much work here, so its masks are not tried again before this index.
    """

    wanted: int | None
    is_harmless: bool = False
    left_loop: bool = False
    hard_until: int = 0


class Constrained:
    """One generation's matcher. `overruled` has the tokens that the model did not pick, by index."""

    def __init__(
        self, constraint: Constraint, environment: Environment, options: ChainOptions, max_tokens: int | None
    ) -> None:
        vocabulary = environment.needed_vocabulary("to turn a constraint into allowed tokens", "constraint")
        self.constraint = constraint
        self.matcher = constraint.compile(vocabulary).matcher(
            environment.end_ids,
            max_tokens=max_tokens,
            # Leaving a loop takes the budget's routes, which any of these three arguments brings in.
            reserve_tokens=0 if options.stop_loops and max_tokens is None else options.reserve_tokens,
            max_reasoning_tokens=options.max_reasoning_tokens,
        )
        self.spelled = named_special_tokens(constraint, vocabulary)
        self._size, self._end_ids = len(vocabulary), environment.end_ids
        self.overruled: dict[int, Overruled] = {}
        self.length = 0
        self.finish_reason = self._reason()

    def mask(self) -> TokenMask:
        """The tokens that the constraint allows, whatever the budget."""
        self.check_not_over()
        return self.matcher.mask()

    def check_not_over(self) -> None:
        if self.finish_reason is not None:
            cause = f"The constrained text is over ({self.finish_reason})."
            raise ConfigError(cause, place="chain", remedy=_WHEN_OVER)

    def way_out(self, token: int | None = None) -> TokenMask:
        """A token that is known to fit, by default the closing token. An end token stands for them all."""
        token = self.matcher.closing_token() if token is None else token
        token = self._any_fitting() if token is None else token
        return TokenMask.of(self._end_ids if token is None or token in self._end_ids else [token], self._size)

    def _any_fitting(self) -> int | None:
        return next(filter(self.matcher.fits, self.matcher.allowed_ids()), None)

    def push(self, token: int, overruled: Overruled | None) -> None:
        """Accept a token. One that is refused changes nothing."""
        if self.finish_reason is not None:
            cause = f"The constrained text is over ({self.finish_reason}), so token {token} cannot follow."
            raise TokenRejectedError(cause, place="token", remedy=_WHEN_OVER)
        was_spent = self.matcher.tokens_left == 0
        self.matcher.accept(token)
        if overruled is not None:
            self.overruled[self.length] = overruled
        self.length += 1
        if token in self._end_ids:
            self.finish_reason = "closed" if self.overruled else "stop"
        else:
            self.finish_reason = "length" if was_spent else self._reason()

    def _reason(self) -> FinishReason | None:
        if not self.matcher.can_end:
            return "length" if self.matcher.tokens_left == 0 else None
        if self._end_ids or self._any_fitting() is not None:
            return None
        # With no end token to pick, the text is over when nothing more can or may be written.
        return "closed" if self.overruled or self.matcher.mask().words.any() else "stop"

    def pop(self) -> None:
        """Undo the last `push`, if there is one."""
        if self.length:
            self.matcher.rollback(1)
            self.length, self.finish_reason = self.length - 1, None
            self.overruled.pop(self.length, None)

    def replayed(self, tokens: Sequence[int]) -> Self:
        """A fresh one that has accepted these tokens, which are the first of this one's."""
        twin = self.fork()
        twin.matcher.reset()
        twin.overruled, twin.length, twin.finish_reason = {}, 0, None
        for at, token in enumerate(tokens):
            twin.push(token, self.overruled.get(at))
        return twin

    def altered(self) -> list[str]:
        """The names of the values that are not wholly the model's own."""
        changes = [Change(at, each.wanted) for at, each in self.overruled.items() if not each.is_harmless]
        if self.finish_reason == "closed" and not self._end_ids:
            changes.append(Change(self.length, None))
        return (
            altered_values(self.constraint, *decisions_in(self.matcher, changes, self.spelled))
            if changes
            else []
        )

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.matcher, twin.overruled = self.matcher.fork(), self.overruled.copy()
        return twin
