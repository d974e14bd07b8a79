"""For a loop that can run the model again: take a banned phrase back to its start, and pick again there.

A chain alone can only refuse the token that completes `shivers down`, which leaves `shivers` standing. Here
that pick takes the text back to before `shivers`, and bars that token at that position.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from nobody_sampler.errors import LogitsError
from nobody_sampler.sampling import banning, picking
from nobody_sampler.sampling.chain import SamplerChain
from nobody_sampler.sampling.generation import Generation, Offer
from nobody_sampler.sampling.phrase_guard import PhraseGuard
from nobody_sampler.steps.phrases import is_idle
from nobody_sampler.steps.weights import Floats

_MOST_BARRED = 16  # starts at one position; after that, the phrase's last token is refused instead
# Going back costs passes of the model, so a reply may take back this many tokens, and more as it grows.
_MOST_AT_FIRST, _MOST_PER_TOKEN = 256, 4


class Rewinder:
    """Stands in for `chain.sample(logits, accept=False)`. The caller accepts each token that it gives."""

    def __init__(self, chain: SamplerChain) -> None:
        self._chain = chain
        self._barred: dict[int, list[int]] = {}  # by position
        self._settled = self._taken_back = 0

    @property
    def generated(self) -> int:
        """How many generated tokens the chain holds."""
        return self._chain._generation().generated

    @property
    def settled(self) -> int:
        """How many of those will never be taken back. It never falls."""
        generation = self._chain._generation()
        guard = generation.guard
        if guard is None or generation.finish_reason is not None:
            return generation.generated
        readings, starts = guard.places[-1].readings, range(generation.generated - 1, self._settled - 1, -1)
        if all(map(is_idle, readings)):
            self._settled = generation.generated
        else:
            begun = (at for at in starts if guard.read(guard.blank, _since(guard, at))[0] == readings)
            self._settled = next(begun, self._settled)
        return self._settled

    @property
    def settled_text(self) -> str:
        """The chain's `settled_text`, without what may yet be taken back."""
        generation = self._chain._generation()
        if generation.guard is None or generation.finish_reason is not None:
            return self._chain.settled_text
        assert generation.transcript is not None
        return generation.transcript.settled_text(self.settled)

    def sample(self, logits: Any) -> int | None:
        """The next token, not yet accepted; or `None` if the chain has gone back to `generated` tokens."""
        chain, generation = self._chain, self._chain._generation()
        if generation.guard is None:
            return chain.sample(logits, accept=False)
        raw, width = chain._read(generation, logits, -1)
        chain._id_count = max(chain._id_count, width)
        position, settled = generation.generated, self.settled
        if barred := self._barred.get(position):
            left = raw.copy()
            left[barred] = -np.inf
            with suppress(LogitsError):
                offer = picking.offer(generation.redrawn(-len(barred)), left)
                if offer.overruled is None:
                    return self._unless_rewound(generation, left, settled, -len(barred))
            self._barred[position] = barred * _MOST_BARRED  # the model has no other way on from here
        return self._unless_rewound(generation, raw, settled, 0)

    def _unless_rewound(self, generation: Generation, raw: Floats, settled: int, round: int) -> int | None:
        picker = generation.redrawn(round) if round else generation
        first = picking.unchecked_offer(picker, raw)
        start = self._start_of_phrase(generation, first, settled)
        if start is None:
            offer = banning.cleaned(picker, raw, first, picking.unchecked_offer)
            if offer.token != first.token:  # a phrase may stand complete, with no way to lengthen its word
                start = self._start_of_phrase(generation, first, settled, ends_word=True)
            if start is None:
                generation.offer = offer
                return offer.token
        assert generation.guard is not None
        self._barred = {at: tokens for at, tokens in self._barred.items() if at <= start}
        self._barred.setdefault(start, []).append(generation.guard.places[start + 1].token)
        self._taken_back += generation.generated - start
        self._chain.rollback(generation.generated - start)
        return None

    def _start_of_phrase(
        self, generation: Generation, offer: Offer, settled: int, ends_word: bool = False
    ) -> int | None:
        """The position to go back to, if the pick completes a phrase that began before it."""
        guard = generation.guard
        assert guard is not None
        if self._taken_back > _MOST_AT_FIRST + _MOST_PER_TOKEN * settled:
            return None
        kept, text, is_last = banning.text_with(generation, guard, offer.token)
        is_last |= ends_word
        found = guard.read(guard.places[kept].readings, text, is_last)[1]
        for at in range(kept, settled - 1, -1) if found else ():
            if found[0] in guard.read(guard.blank, _since(guard, at, kept) + text, is_last)[1]:
                has_room = len(self._barred.get(at, ())) < _MOST_BARRED
                return at if has_room and at < generation.generated else None
        return None


def _since(guard: PhraseGuard, start: int, end: int | None = None) -> bytes:
    """The text of the generated tokens from `start` to `end`."""
    return guard.joined(place.token for place in guard.places[start + 1 : None if end is None else end + 1])
