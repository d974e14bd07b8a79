"""Keep a constrained text finishable within `max_tokens`.

Invariant: a known route to the end fits in the tokens that are left. Far from the end a state's bound
in bytes shows this for nothing, since no byte takes more than one token. Near the end, each token is
checked by spelling out a completion from the state that it leads to.
"""

from __future__ import annotations

from nobody_sampler.errors import ConfigError, LimitError
from nobody_sampler.masking.completion import cost_bound
from nobody_sampler.masking.guide import Guide, Route
from nobody_sampler.masking.masker import Position
from nobody_sampler.masking.matcher import Matcher

_LONG_ROUTE = 64  # a route of more tokens is followed without looking for a better one at each step
_NO_ROUTE: Route = (-1,)


class Budget:
    """The tokens left at one point of a sequence. Immutable, so going back is keeping an old one.

    Attributes:
        on_track: a known route still fits, as it does as long as every token `fits`.
    """

    __slots__ = ("_guide", "_position", "_route", "left", "on_track")

    def __init__(self, guide: Guide, position: Position, left: int, route: Route | None) -> None:
        self._guide = guide
        self._position = position
        self._route = route  # None while the bound in bytes is enough
        self.left = left
        self.on_track = route is not _NO_ROUTE and (len(route) if route else 0) <= left

    @staticmethod
    def start(matcher: Matcher, max_tokens: int) -> Budget:
        guide, position = matcher._guide, matcher._position
        budget = Budget(guide, position, max_tokens, None)
        if budget._is_far(position, max_tokens):
            return budget
        route = guide.route(position) or ()
        if len(route) > max_tokens:
            route = guide.best_route(position) or ()
        if len(route) > max_tokens:
            raise ConfigError(
                f"The budget is too small: the shortest valid text found takes {len(route)} tokens.",
                place="max_tokens",
                remedy=f"Raise max_tokens to at least {len(route)}.",
            )
        return Budget(guide, position, max_tokens, route)

    def _is_far(self, position: Position, left: int) -> bool:
        cost = position[0].cost
        if cost is None:
            cost = self._guide.masker.run(cost_bound, position[0])
        return cost <= left and not self._guide.careful

    def after(self, token: int) -> Budget:
        """The budget after an allowed text token, whether or not it `fits`."""
        guide, here, left = self._guide, self._position, self.left - 1
        state = here[0].next.get(token) or guide.step(here, token)
        assert state is not None, "the matcher has refused this token"
        position = (state, token, here)
        try:
            if self._is_far(position, left):
                return Budget(guide, position, left, None)
            if self._route and len(self._route) > _LONG_ROUTE and self._route[0] == token:
                return Budget(guide, position, left, self._route[1:])
            route = guide.route(position)
        except LimitError:  # the token opens something too long to be written out, such as a million items
            route = None
        if route is None or len(route) > left:
            known = self._known_route()
            route = known[1:] if known and known[0] == token else route
        return Budget(guide, position, left, _NO_ROUTE if route is None else route)

    def fits(self, token: int) -> bool:
        """Can the text still be finished in time after this allowed text token?"""
        return self.after(token).on_track

    def closing_token(self) -> int | None:
        """The first token of the known route; None when the text is complete."""
        route = self._known_route()
        return route[0] if route else None

    def _known_route(self) -> Route | None:
        if self._route is None:
            return self._guide.route(self._position)
        return None if self._route is _NO_ROUTE else self._route
