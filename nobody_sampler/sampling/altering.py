"""From the tokens that were steered to the places of the values that they changed."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.masking.matching import Change
from nobody_sampler.sampling.record import Moment, Reason
from nobody_sampler.sampling.setup import Setup


def altered_at(
    setup: Setup,
    now: Moment,
    reasons: Collection[Reason] = tuple(Reason),
    allowed: Sequence[str] = (),
    since: int = 0,
) -> list[str]:
    """The places, outside the `allowed` ones, that were changed for these reasons after `since` tokens."""
    guide, constraint = setup.guide, setup.constraint
    if guide is None or constraint is None or now.position is None:
        return []
    read = now.constrained()
    changes = [
        Change(at, steered.wanted)
        for at, each in enumerate(read)
        if (steered := each.steered)
        and not steered.is_harmless
        and steered.reason in reasons
        and each.count > since
    ]
    if now.finish == "closed" and not setup.end_ids and Reason.ROOM in reasons:
        changes.append(Change(len(read), None))
    if not changes:
        return []
    return altered_values(constraint, *guide.decisions(now.position, changes, setup.spelled), allowed)
