"""The judge that keeps banned phrases out of the picks.

Nearly every pick is harmless, so no mask is made ahead of it. A pick that is not clean (`endings.py`) is
taken out of the logits before all the steps run again.
"""

from __future__ import annotations

import numpy as np

from nobody_sampler.errors import LogitsError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.sampling.endings import known_ending
from nobody_sampler.sampling.judges import Draw, Judge, Refusal
from nobody_sampler.sampling.phrase_guard import PhraseGuard, TokenKinds
from nobody_sampler.sampling.record import Moment, Reason, Steered
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.device_view import DeviceRow
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.phrases import BanPhrases
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary.vocabulary import derived

_ONE_BY_ONE = 24  # failed picks at one position, after which we work out every token that completes a phrase
_MOST_PICKS = 64  # and after which a constrained text takes its known ending
_LEADING = 16  # tokens that `without_banned` also checks for dead ends


class Bans(Judge):
    reason = Reason.BAN

    def __init__(self, setup: Setup, guard: PhraseGuard) -> None:
        super().__init__(setup)
        self.guard = guard

    def allows(self, picked: Moment) -> bool:
        return picked.phrases is None or picked.phrases.is_clean

    def refusal(self, picked: Moment, draw: Draw) -> Refusal | None:
        if self.allows(picked):
            return None
        now, earlier, banned = picked.before, picked.steered, draw.banned + 1
        assert now is not None
        steered = Steered(picked.token, Reason.BAN) if earlier is None else earlier
        if steered.is_harmless:
            steered = steered._replace(is_harmless=False, reason=Reason.BAN)
        if self.setup.guide is not None and (earlier is not None or banned == _MOST_PICKS):
            return Refusal(steered, lambda: self.way_out(now))
        left = draw.row if draw.banned else self._without_word_breaks(now, draw.row)
        left[picked.token] = -np.inf
        if banned == _ONE_BY_ONE:
            self._drop_completing(now, left)
        return Refusal(steered, lambda: self.way_out(now), Draw(left, draw.round + 1, banned=banned))

    def way_out(self, now: Moment) -> int:
        """The next token of the known ending. With no constraint there is none, which is an error."""
        guide, end_ids = self.setup.guide, self.setup.end_ids
        if guide is not None and (ending := known_ending(self.guard, guide, now)):
            return ending[0]
        if now.position is not None and now.position.state.can_end and end_ids:
            return end_ids[0]
        raise LogitsError(
            "Every token that is left would complete a banned phrase.",
            place=BanPhrases.name,
            remedy="Check what masks the logits before the chain, or ban less.",
        )

    def without_banned(self, now: Moment, raw: Floats, mask: TokenMask | None) -> Floats | None:
        """The logits without any token that completes a phrase, for a caller that picks by itself.

        None if no token is left but the `way_out`.
        """
        if candidates_of(raw, mask).is_empty():
            return raw
        left, dead_ends = self._without_word_breaks(now, raw), 0
        self._drop_completing(now, left)
        if stop_strings := self.setup.options.stop_strings:
            stoppers = [token for token in self.guard.stoppers(stop_strings) if token < len(left)]
            left[self._failing(now, [token for token in stoppers if mask is None or token in mask])] = -np.inf
        while _has_live(left, mask) and (mask is None or dead_ends < _MOST_PICKS):
            leading = candidates_of(left, mask).top(_LEADING).listed().ids.tolist()
            left[failing := self._failing(now, leading)] = -np.inf
            if len(failing) < len(leading):
                return left
            dead_ends += len(failing)
        return None

    def _failing(self, now: Moment, tokens: list[int]) -> list[int]:
        return [token for token in tokens if not self.allows(self.setup.after(now, token))]

    def _without_word_breaks(self, now: Moment, raw: Floats | DeviceRow) -> Floats:
        """A copy of the logits. At the end of a phrase, most tokens fail, and those go all at once."""
        raw = raw.whole if isinstance(raw, DeviceRow) else raw
        if now.phrases is None or not self.guard.ends_badly(now.phrases.readings):
            return raw.copy()
        left: Floats = raw + derived(self.guard.vocabulary, TokenKinds).word_breaks[: len(raw)]
        left[[token for token in self.guard.end_ids if token < len(left)]] = -np.inf
        return left

    def _drop_completing(self, now: Moment, left: Floats) -> None:
        assert now.phrases is not None
        is_last = self.setup.guide is None and now.count + 1 == self.setup.max_tokens
        ids = self.guard.completing(now.phrases.readings, is_last)
        left[ids[ids < len(left)]] = -np.inf


def _has_live(logits: Floats, mask: TokenMask | None) -> bool:
    return logits.max() > -np.inf and not candidates_of(logits, mask).is_empty()
