"""For a loop that can run the model again: take a banned phrase back to its start, and pick again there.

A chain alone can only refuse the token that completes `shivers down`, which leaves `shivers` standing. Here
that pick takes the text back to before `shivers`, and bars that token at that moment.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

import numpy as np

from nobody_sampler.errors import LogitsError
from nobody_sampler.sampling.banning import Bans
from nobody_sampler.sampling.endings import last_text
from nobody_sampler.sampling.judges import Draw, Judge, Refusal, steerers
from nobody_sampler.sampling.phrase_guard import PhraseGuard, Readings
from nobody_sampler.sampling.picking import judges_of, pick
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.phrases import is_idle
from nobody_sampler.steps.weights import Floats

_MOST_BARRED = 16  # starts at one moment; after that, the phrase's last token is refused instead
# Going back costs passes of the model, so a reply may take back this many tokens, and more as it grows.
_MOST_AT_FIRST, _MOST_PER_TOKEN = 256, 4
_MOST_HELD = 64  # tokens that a stream holds back; a longer phrase loses its last token instead


class Rewinds(Bans):
    """The bans' judge for one run, with the tokens that the run has barred."""

    def __init__(self, setup: Setup, guard: PhraseGuard) -> None:
        super().__init__(setup, guard)
        self._plain = judges_of(setup)
        self._judges: Sequence[Judge] = [*steerers(setup), self]
        self._barred: dict[Moment, tuple[int, ...] | None] = {}  # None: the model has no other way on
        self._earliest = self._taken_back = 0
        self._starts: tuple[Moment | None, dict[Readings, int]] = None, {}

    def settled(self, now: Moment, least: int) -> int:
        """How many tokens stand before the start of any phrase in progress; `least` if that is earlier."""
        assert now.phrases is not None
        if all(map(is_idle, now.phrases.readings)):
            return now.count
        # For each token so far, what would have been read had the text begun there. Equal ones merge.
        guard, (last, starts), least = self.guard, self._starts, max(least, now.count - _MOST_HELD)
        if last is None or last not in (now, now.before):
            last, starts = now.back_to(least), {}
        for moment in now.generated(last.count):
            begun = sorted((*starts.items(), (guard.blank, moment.count - 1)), key=itemgetter(1))
            text = guard.text_of(moment.token)
            starts = {guard.read(readings, text)[0]: at for readings, at in begun if at >= least}
        self._starts = now, starts
        return max(starts.get(now.phrases.readings, least), least)

    def pick(self, now: Moment, row: Floats, earliest: int) -> Moment:
        """The next moment, or one to go back to that has at least `earliest` tokens."""
        self._earliest, draw = earliest, Draw(row)
        if barred := self._barred.get(now):
            without = Draw(row.copy(), -len(barred))
            without.row[list(barred)] = -np.inf
            with suppress(LogitsError):
                draw = without if pick(self.setup, self._plain, now, without).steered is None else draw
            if draw is not without:
                self._barred[now] = None
        picked = pick(self.setup, self._judges, now, draw)
        if picked.count < now.count:
            token, barred = now.back_to(picked.count + 1).token, self._barred.get(picked) or ()
            self._barred = {
                at: tokens for at, tokens in self._barred.items() if earliest <= at.count < picked.count
            }
            self._barred[picked] = barred if token in barred else (*barred, token)
            self._taken_back += now.count - picked.count
        return picked

    def refusal(self, picked: Moment, draw: Draw) -> Refusal | None:
        refusal = super().refusal(picked, draw)
        if (
            refusal is None
            or draw.banned
            or self._taken_back > _MOST_AT_FIRST + _MOST_PER_TOKEN * self._earliest
        ):
            return refusal
        # A phrase may also stand complete, with no way to lengthen its word.
        return refusal._replace(
            back_to=self._start_of_phrase(picked, False) or self._start_of_phrase(picked, True)
        )

    def _start_of_phrase(self, picked: Moment, ends_word: bool) -> Moment | None:
        """The moment to go back to, if the pick completes a phrase that began before it."""
        guard, (start, text, is_last) = self.guard, last_text(self.guard, picked)
        assert start.phrases is not None
        found = guard.read(start.phrases.readings, text, is_last or ends_word)[1]
        while found and start.count >= self._earliest:
            if found[0] in guard.read(guard.blank, text, is_last or ends_word)[1]:
                barred = self._barred.get(start, ())
                has_room = barred is not None and len(barred) < _MOST_BARRED
                return start if has_room and start is not picked.before else None
            if not start.count or start.before is None:
                break
            start, text = start.before, guard.text_of(start.token) + text
        return None
