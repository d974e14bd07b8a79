"""Keep a constrained text finishable within `max_tokens`.

Invariant: a known route to the end fits in the tokens that are left. With 3 left after `{"a": "x`, the token
`y` fits, since `"` and `}` still do; with 2 left it does not.

Far from the end a state's bound in bytes shows this for nothing, since no byte takes more than one token.
Near the end, each token is checked by finding a route from the state that it leads to.

That much keeps the text valid. The `Reserve` refuses some tokens sooner. Reasoning is counted here too.
"""

from __future__ import annotations

import codecs
from typing import Any

import numpy as np

from nobody_sampler.errors import ConfigError, LimitError
from nobody_sampler.masking.automata import UntilMarker
from nobody_sampler.masking.parsing import State, cost_bound, rough_bound

from .masker import Position
from .reserve import Reserve, Verdict
from .routes import Router
from .tails import Route

_LONG_ROUTE = 64  # a route of more tokens is followed without looking for a better one at each step
_UNLIMITED = 2**62


class Allowance:
    """What the budget has at one position.

    Attributes:
        route: the known route. None while the bound in bytes is enough, or if none is known.
        on_track: the text can still be finished in time, as it can as long as every token `fits`.
        is_easy: so much is left that the token which led here needs no more thought.
        reasoned: the tokens of reasoning so far, if they are limited.
    """

    __slots__ = ("is_easy", "left", "on_track", "reasoned", "route")

    def __init__(self, left: int, route: Route | None, on_track: bool, is_easy: bool, reasoned: int) -> None:
        self.left, self.route, self.on_track = left, route, on_track
        self.is_easy, self.reasoned = is_easy, reasoned


class Budget:
    """Gives each position its `Allowance`. It has no state, so going back is keeping an old position.

    With `places` only those values may give way. So the others get a generous reserve, and a budget that
    no text fits is no error.
    """

    def __init__(
        self,
        router: Router,
        max_tokens: int | None,
        share: int | None,
        most_reasoning: int | None,
        places: tuple[str, ...] = (),
    ) -> None:
        self._is_partial = bool(places)
        self._router = router
        self.max_tokens = _count(max_tokens, "max_tokens")
        self._most_reasoning = _count(most_reasoning, "max_reasoning_tokens")
        share = _count(share, "reserve_tokens")
        self.reserve = (
            Reserve(router, self.max_tokens, share, places) if self.max_tokens and share != 0 else None
        )
        self._most_reserved = self.max_tokens // 2 if self.max_tokens and self.reserve else 0

    def start(self) -> Position:
        router, route = self._router, None
        position, left = router.masker.start(), _UNLIMITED if self.max_tokens is None else self.max_tokens
        if router.has_gaps or router.masker.run(cost_bound, position.state) > left:
            route = router.route(position) or Route()
            if route.length > left:
                route = router.best_route(position) or route
            if route.length > left and not self._is_partial:
                raise ConfigError(
                    f"The budget is too small: the shortest valid text found takes {route.length} tokens.",
                    place="max_tokens",
                    remedy=f"Raise max_tokens to at least {route.length}.",
                )
        return position._replace(
            allowance=Allowance(left, route, route is None or route.length <= left, True, 0)
        )

    def after(self, here: Position, token: int, state: State) -> Position:
        """The position after an allowed token, whether or not it fits."""
        router, before = self._router, here.allowance
        left, reasoned, known = before.left - 1, before.reasoned, before.route
        if state is router.masker.finished:
            return Position(state, token, here, Allowance(before.left, Route(), True, True, reasoned))
        is_counted = self._most_reasoning is not None and is_reasoning(here.state)
        reasoned += is_counted
        try:
            cost = router.masker.run(rough_bound, state) if state.cost is None else state.cost
            if state.cost is None and cost + self._most_reserved > left:
                cost = router.masker.run(cost_bound, state)
            if cost <= left and not router.has_gaps:
                is_easy = cost + self._most_reserved <= left and not is_counted
                return Position(state, token, here, Allowance(left, None, True, is_easy, reasoned))
            is_following = known and known.length > _LONG_ROUTE and known.first() == token
            route = known.without_first() if is_following else router.route(Position(state, token, here))
        except LimitError:  # the token opens something too long to be written out, such as a million items
            route = None
        if route is None or route.length > left:
            known = self.route(here)
            route = known.without_first() if known and known.first() == token else route
        is_on_track = route is not None and route.length <= left
        return Position(state, token, here, Allowance(left, route, is_on_track, False, reasoned))

    def route(self, position: Position) -> Route | None:
        allowance: Allowance = position.allowance
        is_far = allowance.route is None and allowance.on_track
        return self._router.route(position) if is_far else allowance.route

    def verdict(self, after: Position) -> Verdict:
        """Whether the token that led to this position leaves room enough for the rest of the text."""
        state, token, here, allowance = after
        if allowance.is_easy or not allowance.on_track:
            return Verdict.FITS if allowance.on_track else Verdict.LATE
        assert here is not None
        masker, left = self._router.masker, allowance.left
        if self.reserve is None:
            return Verdict.FITS
        if is_reasoning(here.state):
            if _bytes_owed(masker.recent(here)(4)):
                return Verdict.FITS
            left -= _bytes_owed(masker.recent(after)(4)) if is_reasoning(state) else 0
        try:
            verdict = masker.run(self.reserve.judge, here, masker.vocabulary.texts[token], state, left)
            return Verdict.FITS if verdict is Verdict.FITS or not self.may_reserve(after) else verdict
        except LimitError:  # the reserve is an estimate, and the text is finished in time without it
            return Verdict.FITS

    def may_reserve(self, position: Position) -> bool:
        """True once the text plus its shortest ending needs over about half of `max_tokens`.

        Until then the reserve refuses nothing.
        """
        route = self.route(position)
        return bool(self.reserve and route and not self.reserve.spares(position.allowance.left, route.length))

    def overruns_reasoning(self, after: Position) -> bool:
        """True if the token that led here is reasoning past the limit, or begins a character that will be."""
        state, token, here, allowance = after
        if self._most_reasoning is None or here is None or not is_reasoning(here.state):
            return False
        masker = self._router.masker
        owed = _bytes_owed(masker.recent(after)(4)) if is_reasoning(state) else 0
        if allowance.reasoned + owed <= self._most_reasoning:
            return False
        text, markers = masker.vocabulary.texts[token], [each for each, _, _ in here.state.threads]
        if not text:
            return is_reasoning(state)
        rests = (marker.shortest() for marker in markers if isinstance(marker, UntilMarker))
        return not any(text.startswith(rest) or rest.startswith(text) for rest in rests)


def is_reasoning(state: State) -> bool:
    return any(isinstance(lexeme, UntilMarker) for lexeme, _, _ in state.threads)


def _bytes_owed(text: bytes) -> int:
    """How many more bytes the last character needs."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(text[-4:])
    begun = decoder.getstate()[0]
    return 2 + (begun[0] >= 0xE0) + (begun[0] >= 0xF0) - len(begun) if begun else 0


def _count(value: Any, place: str) -> int | None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0
    ):
        cause, remedy = f"{value!r:.60} is not a number of tokens.", "Give a whole number, 0 or more."
        raise ConfigError(cause, place=place, remedy=remedy)
    return None if value is None else int(value)
