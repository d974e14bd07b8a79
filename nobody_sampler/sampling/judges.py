"""What may refuse a pick that the constraint allows: the room, the limit on reasoning, and loops.

A judge looks at the moment that a pick leads to, and changes nothing. The bans are one too (`banning.py`).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.masking.matching import Detour, Guide, Position, Verdict, is_reasoning
from nobody_sampler.sampling.altering import altered_at
from nobody_sampler.sampling.record import Moment, Reason, Steered
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.weights import Floats

_ATTEMPTS = 8  # picks that may be refused at one position before the closing token is written
_CLEAR = 0.8  # the probability at which a runner-up counts as the model's own choice


class Draw(NamedTuple):
    """What the steps run on, and with which random numbers.

    Attributes:
        round: counts the picks that were taken out of `row` for a ban.
        late: the picks that left no room, which the mask now lacks. Their number is the draw's attempt.
        steered: set if whatever is drawn stands in for an earlier pick.
        banned: how many of those rounds came in this pick.
    """

    row: Floats
    round: int = 0
    late: tuple[int, ...] = ()
    steered: Steered | None = None
    banned: int = 0


class Refusal(NamedTuple):
    """A pick must not stand.

    Attributes:
        instead: gives the token to write, if there is no drawing `again` or that finds nothing.
        back_to: a better way out than either, for a loop that can run the model again.
    """

    steered: Steered
    instead: Callable[[], int]
    again: Draw | None = None
    back_to: Moment | None = None


class Judge(ABC):
    reason: ClassVar[Reason]

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def refusal(self, picked: Moment, draw: Draw) -> Refusal | None:
        """Why this pick must not stand, and what to do instead; None if it stands."""

    @abstractmethod
    def allows(self, picked: Moment) -> bool:
        """Whether a token that was chosen elsewhere, as by a beam search, may stand."""


class Steerer(Judge):
    """A judge that heads for the end of the present value. Its stand-in is final for all but the bans."""

    def __init__(self, setup: Setup, guide: Guide) -> None:
        super().__init__(setup)
        self.guide = guide

    @abstractmethod
    def detour(self, picked: Moment, after: Position) -> Detour | None:
        """What to write in place of the pick, which led to the position `after`; None if it stands."""

    def allows(self, picked: Moment) -> bool:
        assert picked.position is not None
        detour = self.detour(picked, picked.position)
        return detour is None or detour.token == picked.token

    def refusal(self, picked: Moment, draw: Draw) -> Refusal | None:
        now, after, steered = picked.before, picked.position, picked.steered
        assert now is not None and after is not None
        if steered is not None:
            is_redrawn = steered is draw.steered and steered.reason is self.reason
            return (
                self._drawing_again(picked, draw, steered)
                if is_redrawn and not self.guide.stands(after)
                else None
            )
        if (detour := self.detour(picked, after)) is None:
            return None
        steered = Steered(
            picked.token, self.reason, leaves_loop=bool(self.setup.loop_from(now, picked.token))
        )
        if (
            detour.runners_up is not None
            and not (others := candidates_of(draw.row, detour.runners_up)).is_empty()
        ):
            best = others.best()
            if others.probability(best) >= _CLEAR and self.guide.fits(self.setup.position_of(now), best):
                return Refusal(steered._replace(is_harmless=True), lambda: best)
        if detour.token is None:
            return self._drawing_again(picked, draw, steered)
        if detour.token == picked.token:
            return None
        return Refusal(steered, lambda: best_of(draw.row, way_out(self.setup, now, detour.token)))

    def _drawing_again(self, picked: Moment, draw: Draw, steered: Steered) -> Refusal:
        """All the steps run again without the pick, as a cut may have hidden a token that fits."""
        now, late = picked.before, (*draw.late, picked.token)
        assert now is not None
        again = draw._replace(late=late, steered=steered) if len(late) < _ATTEMPTS else None
        return Refusal(steered, lambda: best_of(draw.row, way_out(self.setup, now)), again)

    def _steer(self, picked: Moment, after: Position, verdict: Verdict) -> Detour | None:
        assert picked.before is not None
        if verdict is Verdict.FITS:
            return None
        return self.guide.steering.detour(
            after, verdict, not self.setup.loop_from(picked.before, picked.token)
        )


class Reasoning(Steerer):
    """Ends the reasoning at `max_reasoning_tokens`."""

    reason = Reason.REASONING

    def detour(self, picked: Moment, after: Position) -> Detour | None:
        is_late = self.guide.budget is not None and self.guide.budget.overruns_reasoning(after)
        return self._steer(picked, after, Verdict.LATE) if is_late else None


class Room(Steerer):
    """Keeps room to finish the text within `max_tokens`, by changing only what `may_shorten` allows."""

    reason = Reason.ROOM

    def detour(self, picked: Moment, after: Position) -> Detour | None:
        setup, now, budget = self.setup, picked.before, self.guide.budget
        assert now is not None and budget is not None
        is_overdue = (
            setup.deadline is not None and picked.count > setup.deadline and self.guide.steering.grows(after)
        )
        if after.allowance.is_easy and not is_overdue:
            return None
        detour = self._steer(picked, after, Verdict.LATE if is_overdue else budget.verdict(after))
        if detour is None or not isinstance(places := setup.options.shortens, tuple):
            return detour
        if is_reasoning(setup.position_of(now).state):  # no place names it
            return None
        stand_in = int(way_out(setup, now, detour.token).ids()[0])
        trial = setup.after(now, stand_in, Steered(picked.token, self.reason))
        return None if altered_at(setup, trial, allowed=places, since=now.count) else detour


class Loops(Steerer):
    """Ends a value or a list that repeats itself."""

    reason = Reason.LOOP

    def detour(self, picked: Moment, after: Position) -> Detour | None:
        now, budget = picked.before, self.guide.budget
        assert now is not None and budget is not None
        loop = self.setup.loop_from(now, picked.token)
        if loop is None and not (now.steered and now.steered.leaves_loop):
            return None
        # Whitespace that the room has let stand is no place to leave a loop.
        is_padding = budget.verdict(after) in (Verdict.PADDING, Verdict.COSTLY_PADDING)
        return None if is_padding else self.guide.steering.loop_exit(after, loop)


def steerers(setup: Setup) -> list[Judge]:
    """The steering judges that the settings ask for, in the order in which they are heard."""
    guide, options = setup.guide, setup.options
    if guide is None or guide.budget is None:
        return []
    asked: dict[Callable[[Setup, Guide], Judge], bool] = {
        Reasoning: options.max_reasoning_tokens is not None,
        Room: guide.budget.max_tokens is not None,
        Loops: options.stop_loops is not None,
    }
    return [kind(setup, guide) for kind, is_asked in asked.items() if is_asked]


def way_out(setup: Setup, now: Moment, token: int | None = None) -> TokenMask:
    """A token that is known to fit, by default the closing token. An end token stands for them all."""
    guide, here = setup.guide, setup.position_of(now)
    assert guide is not None and setup.vocabulary is not None
    token = guide.closing_token(here) if token is None else token
    if token is None:
        token = next((each for each in guide.mask(here).ids().tolist() if guide.fits(here, each)), None)
    is_end = token is None or token in setup.end_ids
    return TokenMask.of(setup.end_ids if is_end or token is None else [token], len(setup.vocabulary))


def best_of(row: Floats, mask: TokenMask) -> int:
    """The best token in `mask`, or its first if none is live."""
    live = candidates_of(row, mask)
    return int(mask.ids()[0]) if live.is_empty() else live.best()
