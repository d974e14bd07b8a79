"""Whether a pick gets the whole mask, or tries the few tokens that it looks at. The token is the same.

A state's tokens are tried until that has cost about as much as its mask would, over all the picks that have
come to it. So a state that is met once seldom gets a mask, and one that keeps coming back soon has one. Both
costs are counts of work, so the same requests take the same way on any machine.
"""

from __future__ import annotations

from typing import Any

from nobody_sampler.masking.masks import TokenMask, TrialMask, WholeMaskNeededError
from nobody_sampler.masking.parsing import State

from .masker import Position
from .routes import Router

USUAL_TRIES = 30  # what a pick that ranks its tokens costs without a mask
_FREE_TRIES = 8  # the cheapest mask costs as much
_MOST_TRIES = 1000
_TRIES_PER_STEP = 0.6
_TRIES_PER_QUESTION = 2  # even if its answer is known


def quick_mask(router: Router, position: Position, expected: int = USUAL_TRIES) -> TokenMask:
    """A `TrialMask` if the `expected` number of tries is less work than the mask; or else the mask."""
    state = position.state
    mask: TokenMask | None = state.mask
    if mask is not None:
        return mask
    # One try is always worth it, as the token has to be read anyway.
    if expected > 1 and _charged(router, state, _TRIES_PER_QUESTION) < (0 if state.verdicts else expected):
        return router.mask(position)
    return _Trials(router, position)


def _charged(router: Router, state: State, tries: int) -> float:
    """Count some tries against a state, and return how many more are worth making."""
    if (left := state.tries_left) is None:
        worth = _MOST_TRIES if router.has_gaps else router.masker.mask_effort(state) * _TRIES_PER_STEP
        left = min(_FREE_TRIES + worth, _MOST_TRIES)
    state.tries_left = left - tries
    return left - tries


class _Trials(TrialMask):
    __slots__ = ("_position", "_router", "_state")

    def __init__(self, router: Router, position: Position) -> None:
        self._router, self._position, self._state = router, position, position.state

    def __contains__(self, token: int) -> bool:
        if not self._router.has_gaps and (is_allowed := self._state.verdicts.get(token)) is not None:
            return is_allowed
        # A token that is asked about alone is likely to be picked, so its state is not built in vain.
        is_known = token < len(self._router.masker.vocabulary.tokens)
        return is_known and (bool(self._router.step(self._position, token)) or self._tried([token])[0])

    def verdicts(self, tokens: list[int], count: int) -> list[bool]:
        known: list[Any] = [*map(self._state.verdicts.get, tokens), None]
        count, first_new = min(count, len(tokens)), 0 if self._router.has_gaps else known.index(None)
        if _charged(self._router, self._state, _TRIES_PER_QUESTION + known[:count].count(None)) < 0:
            raise WholeMaskNeededError
        return known[:first_new] if first_new >= count else self._tried(tokens[:count])

    def _tried(self, tokens: list[int]) -> list[bool]:
        router, position = self._router, self._position
        allowed = router.masker.run(router.masker.allows, position, tokens)
        if router.has_gaps:
            return [ok and bool(router.step(position, t)) for t, ok in zip(tokens, allowed, strict=True)]
        return allowed
