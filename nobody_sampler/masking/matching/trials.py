"""Whether a pick gets the whole mask, or tries the few tokens that it looks at. The token is the same.

A state's tokens are tried until that has cost about as much as its mask would, over all the picks that have
come to it. So a state that is met once seldom gets a mask, and one that keeps coming back soon has one. Both
costs are counts of work, so the same requests take the same way on any machine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nobody_sampler.masking.masks import TokenMask, TrialMask, WholeMaskNeededError
from nobody_sampler.masking.parsing import State

from .masker import Position
from .routes import Router

_FREE_TRIES = 18  # the cheapest mask costs as much
_MOST_TRIES = 1000
_TRIES_PER_STEP = 0.6
_TRIES_PER_QUESTION = 3  # even if its answer is known
_GLANCES_PER_TRY = 6  # with the ranking that comes before them
_FEW_TOKENS = 3  # are tried sooner than a state's possible starts are worked out


def quick_mask(router: Router, position: Position, expected: float = 0) -> TokenMask:
    """A `TrialMask`, unless the state has its mask, or that is less work than the `expected` tries."""
    mask: TokenMask | None = position.state.mask
    if mask is not None:
        return mask
    if expected > 1 and _tries_left(router, position.state, expected) < expected:
        return router.mask(position)
    return _Trials(router, position)


class _Record:
    """What is known of one state's trials.

    Attributes:
        allowed: some tokens that may be read there, though their states have not been built.
        starts: its `possible_starts`, once they have been needed.
        tries, worth: how many have been made, and how many its mask is worth, once that has been needed.
    """

    __slots__ = ("allowed", "starts", "tries", "worth")

    def __init__(self) -> None:
        self.allowed: dict[int, None] = {}  # which the collector does not track, unlike a set
        self.starts, self.tries, self.worth = b"", 0.0, math.inf


def _record_of(state: State) -> _Record:
    record = state.trials = state.trials or _Record()
    return record


def _tries_left(router: Router, state: State, wanted: float) -> float:
    """How many more tries are worth making, or at least `wanted` if so many are."""
    record = _record_of(state)
    if record.worth == math.inf:
        if record.tries + wanted <= _FREE_TRIES:
            return _FREE_TRIES - record.tries
        steps = math.inf if router.has_gaps else router.masker.mask_effort(state)
        record.worth = min(_FREE_TRIES + steps * _TRIES_PER_STEP, _MOST_TRIES)
    return record.worth - record.tries


class _Trials(TrialMask):
    __slots__ = ("_position", "_router")

    def __init__(self, router: Router, position: Position) -> None:
        self._router, self._position, self.wanted = router, position, 0

    def __contains__(self, token: int) -> bool:
        router, record = self._router, self._position.state.trials
        if record and token in record.allowed and not router.has_gaps:
            return True
        # A token that is asked about alone is likely to be picked, so its state is not built in vain.
        return token < len(router.masker.vocabulary.tokens) and router.step(self._position, token) is not None

    def first_allowed(self, tokens: list[int], most: int) -> list[int]:
        return self._router.masker.run(self._first_allowed, tokens, most)

    def _first_allowed(self, tokens: list[int], most: int) -> list[int]:
        router, position, state = self._router, self._position, self._position.state
        record, found = _record_of(state), []
        hopeful = self._hopeful(record, tokens)
        overhead, least = _TRIES_PER_QUESTION + len(tokens) / _GLANCES_PER_TRY, min(len(hopeful), most)
        record.tries += overhead
        self.wanted += overhead + least
        if (left := _tries_left(router, state, least)) < least:
            raise WholeMaskNeededError
        for at in hopeful:
            if (token := tokens[at]) in record.allowed:
                is_allowed = True
            elif (after := state.next.get(token, False)) is not False:
                is_allowed = after is not None
            elif (left := left - 1) < 0 and (left := _tries_left(router, state, 1) - 1) < 0:
                raise WholeMaskNeededError
            else:
                is_allowed = self._try(record, token)
            if is_allowed and (not router.has_gaps or router.step(position, token)):
                found.append(at)
                if len(found) == most:
                    break
        return found

    def _hopeful(self, record: _Record, tokens: list[int]) -> Sequence[int]:
        """The indexes of the tokens that a glance does not rule out."""
        masker, position = self._router.masker, self._position
        glances = masker.engine.glances
        if not record.starts:
            if len(tokens) <= _FEW_TOKENS:
                return range(len(tokens))
            recent = masker.recent(position)
            record.starts = glances.possible_starts(masker.parser, position.state, recent, masker.stop_ids)
            masker.cache.hold(None, 200 + len(record.starts))
        return glances.hopeful(tokens, record.starts)

    def _try(self, record: _Record, token: int) -> bool:
        masker = self._router.masker
        record.tries += 1
        is_allowed, used_text = masker.allows(self._position, token)
        if not used_text:
            (record.allowed if is_allowed else self._position.state.next)[token] = None
            masker.cache.hold(None, 70)
        return is_allowed
