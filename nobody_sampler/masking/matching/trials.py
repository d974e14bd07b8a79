"""Whether a pick gets the whole mask, or tries the few tokens that it looks at. The token is the same.

A state's tokens are tried until that has cost about as much as its mask would, over all the picks that have
come to it. So a state that is met once seldom gets a mask, and one that keeps coming back soon has one. Both
costs are counts of work, so the same requests take the same way on any machine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nobody_sampler.masking.masks import TokenMask, TrialMask, WholeMaskNeededError

from .masker import Position
from .routes import Router

_FREE_TRIES = 12  # the cheapest mask costs as much
_MOST_TRIES = 1000
_TRIES_PER_STEP = 0.6
_TRIES_PER_QUESTION = 1  # even if its answer is known
_GLANCES_PER_TRY = 20  # a glance is at a token's first bytes
_FEW_TOKENS = 3  # are tried sooner than a state's first bytes are worked out


def quick_mask(router: Router, position: Position, expected: int = 0) -> TokenMask:
    """A `TrialMask`, unless the state has its mask, or that is less work than the `expected` tries."""
    state = position.state
    mask: TokenMask | None = state.mask
    if mask is not None:
        return mask
    trials = _Trials(router, position)
    try:
        if expected:
            trials.tries_left(expected)
    except WholeMaskNeededError:
        return router.mask(position)
    return trials


class _Record:
    """What is known of one state's trials.

    Attributes:
        allowed: some tokens that may be read there, though their states have not been built.
        tries, worth: how many have been made, and how many its mask is worth, once that has been asked.
        starts: its `possible_starts`, once they have been needed.
    """

    __slots__ = ("allowed", "starts", "tries", "worth")

    def __init__(self) -> None:
        self.allowed: set[int] = set()
        self.starts, self.tries, self.worth = b"", 0.0, math.inf


class _Trials(TrialMask):
    __slots__ = ("_position", "_record", "_router")

    def __init__(self, router: Router, position: Position) -> None:
        self._router, self._position = router, position
        self._record: _Record = position.state.trials or _Record()
        position.state.trials = self._record

    def __contains__(self, token: int) -> bool:
        router = self._router
        if token in self._record.allowed and not router.has_gaps:
            return True
        # A token that is asked about alone is likely to be picked, so its state is not built in vain.
        return token < len(router.masker.vocabulary.tokens) and router.step(self._position, token) is not None

    def first_allowed(self, tokens: list[int], most: int) -> list[int]:
        return self._router.masker.run(self._first_allowed, tokens, most)

    def _first_allowed(self, tokens: list[int], most: int) -> list[int]:
        router, position, record = self._router, self._position, self._record
        masker, known, found = router.masker, position.state.next, []
        hopeful: Sequence[int] = range(len(tokens))
        if record.starts or len(tokens) > _FEW_TOKENS:
            glances = masker.engine.glances
            if not record.starts:
                recent = masker.recent(position)
                record.starts = glances.possible_starts(
                    masker.parser, position.state, recent, masker.stop_ids
                )
            hopeful = glances.hopeful(tokens, record.starts)
        record.tries += _TRIES_PER_QUESTION + len(tokens) / _GLANCES_PER_TRY
        left = self.tries_left(min(len(hopeful), most))
        for at in hopeful:
            if (token := tokens[at]) in known:
                is_allowed = known[token] is not None
            elif not (is_allowed := token in record.allowed):
                if (left := left - 1) < 0:
                    left = self.tries_left(1)
                record.tries += 1
                is_allowed, used_text = masker.allows(position, token)
                if is_allowed and not used_text:
                    record.allowed.add(token)
                elif not used_text:
                    known[token] = None
            if is_allowed and (not router.has_gaps or router.step(position, token)):
                found.append(at)
                if len(found) == most:
                    break
        masker.cache.hold(None, 600 + 70 * len(hopeful))
        return found

    def tries_left(self, needed: int) -> float:
        """How many more tries are surely worth making. If not even `needed` are, the mask is."""
        router, record = self._router, self._record
        if record.worth == math.inf:
            if record.tries + needed <= _FREE_TRIES:
                return _FREE_TRIES - record.tries
            steps = math.inf if router.has_gaps else router.masker.mask_effort(self._position.state)
            record.worth = min(_FREE_TRIES + steps * _TRIES_PER_STEP, _MOST_TRIES)
        if record.tries + needed > record.worth:
            raise WholeMaskNeededError
        return record.worth - record.tries
