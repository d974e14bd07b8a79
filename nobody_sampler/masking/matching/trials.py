"""Whether a pick gets the whole mask, or tries the few tokens that it looks at. The token is the same."""

from __future__ import annotations

from nobody_sampler.masking.masks import TokenMask, TrialMask
from nobody_sampler.work import within

from .masker import Position
from .routes import Router

_PATIENCE = 0.002  # seconds that a pick gives to a mask. What is done by then is kept for the next


def quick_mask(router: Router, position: Position) -> TokenMask:
    """The mask if it is known or soon worked out, and otherwise a `TrialMask`."""
    return (
        position.state.mask
        or within(_PATIENCE, router.mask, position)
        or TrialMask(
            lambda token: token < len(router.masker.vocabulary) and bool(router.step(position, token))
        )
    )
