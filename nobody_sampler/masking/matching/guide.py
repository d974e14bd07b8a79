"""A compiled constraint and its budget, as questions about a position. Nothing here has state."""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from nobody_sampler.errors import TokenRejectedError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.masking.parsing import State

from .budget import Budget
from .decisions import Change, Decision, decisions
from .masker import Position
from .reserve import Verdict
from .routes import Router
from .steering import Steering
from .tails import Route

_new_tuple = tuple.__new__  # `Position(...)` takes twice as long


class Guide:
    """`budget` is None where no token is ever refused that the constraint allows."""

    def __init__(self, router: Router, budget: Budget | None = None) -> None:
        self.router, self.budget = router, budget

    @cached_property
    def steering(self) -> Steering:
        assert self.budget is not None
        return Steering(self.router, self.budget)

    def start(self) -> Position:
        return (self.budget or self.router.masker).start()

    def mask(self, position: Position) -> TokenMask:
        """The tokens that the constraint allows next, whatever the budget."""
        mask: TokenMask = position.state.mask or self.router.mask(position)
        return mask

    def after(self, here: Position, token: Any) -> Position:
        """The position after a token, whether or not it fits. One that is not allowed is an error."""
        state = here.state.next.get(token) if type(token) is int and not self.router.has_gaps else None
        if state is None:
            token, state = self._checked_step(here, token)
        if self.budget is None:
            return _new_tuple(Position, (state, token, here, None))
        return self.budget.after(here, token, state)

    def tokens_left(self, position: Position) -> int | None:
        """How many more text tokens the budget allows; None if it has no `max_tokens`."""
        is_limited = self.budget is not None and self.budget.max_tokens is not None
        return max(int(position.allowance.left), 0) if is_limited else None

    def stands(self, after: Position) -> bool:
        """True if neither the room nor the limit on reasoning refuses the token that led here."""
        budget = self.budget
        if budget is None or after.allowance.is_easy:
            return True
        verdict = Verdict.LATE if budget.overruns_reasoning(after) else budget.verdict(after)
        detour = self.steering.detour(after, verdict)
        return detour is None or detour.token == after.token

    def fits(self, here: Position, token: int) -> bool:
        """True if the token is allowed here, and `stands`."""
        try:
            return self.stands(self.after(here, token))
        except TokenRejectedError:
            return False

    def route(self, position: Position) -> Route | None:
        """The known tokens that finish the text."""
        is_finished = position.state is self.router.masker.finished
        return None if is_finished else (self.budget or self.router).route(position)

    def closing_token(self, position: Position) -> int | None:
        """A token that brings the end nearer; an end token once the text is complete."""
        if self.budget is not None:
            return self.steering.closing_token(position)
        ends = self.router.masker.end_ids if position.state.can_end else ()
        return next(iter(chain(self.route(position) or (), ends)), None)

    def decisions(
        self, position: Position, changes: Sequence[Change], spelled: Container[int]
    ) -> tuple[str, list[Decision]]:
        """The text, finished if need be, and the decisions that these changes made in it."""
        return decisions(self.router.masker, position, self.route(position) or (), changes, spelled)

    def _checked_step(self, here: Position, token: Any) -> tuple[int, State]:
        try:
            index = operator.index(token)
        except TypeError:
            raise self._rejection(here, f"{token!r} is not a token id.") from None
        masker = self.router.masker
        if not 0 <= index < len(masker.vocabulary.tokens):
            cause = f"Token {index} is outside the vocabulary of {len(masker.vocabulary):,}."
            raise self._rejection(here, cause)
        state = self.router.step(here, index)
        if state is not None:
            return index, state
        if here.state is masker.finished:
            cause = f"Token {index} comes after the end token."
            raise self._rejection(here, cause, "Call reset() or rollback(n).")
        what = "ends the text, which is not complete" if index in masker.end_ids else "breaks the constraint"
        raise self._rejection(here, f"Token {index} ({masker.vocabulary.tokens[index]!r}) {what}.")

    def _rejection(
        self, here: Position, cause: str, remedy: str = "Pick a token in the mask."
    ) -> TokenRejectedError:
        text = self.router.masker.recent(here)(40)[-40:].decode(errors="replace")
        return TokenRejectedError(
            cause, place=f"the token after {text!r}" if text else "the start", remedy=remedy
        )
