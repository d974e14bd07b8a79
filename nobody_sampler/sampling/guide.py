"""A constraint as a chain runs it: the mask, and the token budget that makes the text finish in time.

Invariant: as long as the tokens are the chain's own picks, a known completion fits in the tokens that
are left. A pick that would break this leaves the mask, and the steps run again.
"""

from __future__ import annotations

import copy
from typing import Literal, NamedTuple, Self

import numpy as np

from nobody_sampler.constraints import Constraint
from nobody_sampler.errors import ConfigError, TokenRejectedError
from nobody_sampler.masking.budget import Budget
from nobody_sampler.masking.mask import TokenMask, pack
from nobody_sampler.steps.pick import Setting

FinishReason = Literal["stop", "length", "closed"]


_WHEN_OVER = "Stop when finish_reason is set, or call reset or rollback."


class _Progress(NamedTuple):
    budget: Budget | None
    steered: bool  # whether the budget has overruled any pick so far
    finish_reason: FinishReason | None


def without(mask: TokenMask, token: int) -> TokenMask:
    """`mask` with one token fewer."""
    words = mask.words.copy()
    words.view(np.uint8)[token >> 3] &= 0xFF ^ 1 << (token & 7)
    return TokenMask(words)


class Guide:
    """One sequence's matcher, with the budget at each position so that a rollback is a pop."""

    def __init__(self, constraint: Constraint, setting: Setting, max_tokens: int | None) -> None:
        vocabulary = setting.needed_vocabulary("to turn a constraint into allowed tokens", "constraint")
        stop_ids = tuple(token for token in setting.end_ids if token not in vocabulary.eos_ids)
        self.constraint = constraint
        self._size = len(vocabulary)
        self._end_ids = setting.end_ids
        self._matcher = constraint.compile(vocabulary).matcher(stop_ids=stop_ids)
        budget = None if max_tokens is None else Budget.start(self._matcher, max_tokens)
        self._checked: tuple[Budget, int, Budget] | None = None
        self._progress = [self._reached(budget, steered=False)]

    @property
    def finish_reason(self) -> FinishReason | None:
        return self._progress[-1].finish_reason

    def mask(self) -> TokenMask:
        """The tokens that the constraint allows, whatever the budget."""
        if (reason := self._progress[-1].finish_reason) is not None:
            raise ConfigError(f"The constrained text is over ({reason}).", place="chain", remedy=_WHEN_OVER)
        return self._matcher.mask()

    def fits(self, token: int) -> bool:
        """Whether the text can still be finished in time after this allowed token."""
        budget = self._progress[-1].budget
        if budget is None or token in self._end_ids:
            return True
        if budget.left <= 0:
            return False
        after = budget.after(token)
        self._checked = budget, token, after
        return after.on_track

    def _after(self, budget: Budget, token: int) -> Budget:
        """`budget.after(token)`, which is known if this token was the last to be checked."""
        checked = self._checked
        return checked[2] if checked and checked[0] is budget and checked[1] == token else budget.after(token)

    def way_out(self) -> TokenMask:
        """The tokens that are known to fit: the next of the known completion, or else the end tokens."""
        budget = self._progress[-1].budget
        assert budget is not None  # only a budget overrules a pick
        token = budget.closing_token()
        if token is None and not self._end_ids:
            token = self._any_fitting(budget)
        allowed = np.zeros(self._size, np.bool_)
        allowed[list(self._end_ids) if token is None else token] = True
        return TokenMask(pack(allowed))

    def _any_fitting(self, budget: Budget | None) -> int | None:
        allowed: list[int] = self._matcher.mask().ids().tolist()
        fitting = (token for token in allowed if budget is None or (budget.left > 0 and budget.fits(token)))
        return next(fitting, None)

    def push(self, token: int, *, steered: bool) -> None:
        """Accept a token, or raise and change nothing."""
        budget, steered_before, finish_reason = self._progress[-1]
        if finish_reason is not None:
            raise TokenRejectedError(
                f"The constrained text is over ({finish_reason}), so token {token} cannot follow.",
                place="token",
                remedy=_WHEN_OVER,
            )
        self._matcher.accept(token)
        steered |= steered_before
        if token in self._end_ids:
            progress = _Progress(budget, steered, "closed" if steered else "stop")
        elif budget is not None and budget.left == 0:
            progress = _Progress(budget, steered, "length")
        else:
            try:
                progress = self._reached(None if budget is None else self._after(budget, token), steered)
            except BaseException:
                self._matcher.rollback(1)
                raise
        self._progress.append(progress)

    def _reached(self, budget: Budget | None, steered: bool) -> _Progress:
        reason: FinishReason | None = None
        if budget is not None and budget.left == 0 and not self._matcher.can_end:
            reason = "length"
        elif not self._end_ids and self._matcher.can_end and self._any_fitting(budget) is None:
            # With no end token to pick, the text is over when nothing more can or may be written.
            reason = "closed" if steered or self._matcher.mask().words.any() else "stop"
        return _Progress(budget, steered, reason)

    def pop(self) -> None:
        """Undo the last `push`, if there is one."""
        if len(self._progress) > 1:
            self._progress.pop()
            self._matcher.rollback(1)

    def fork(self) -> Self:
        """A guide that goes on independently."""
        twin = copy.copy(self)
        twin._matcher, twin._progress = self._matcher.fork(), self._progress.copy()
        return twin
