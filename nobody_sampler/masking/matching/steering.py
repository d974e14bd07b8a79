"""What to write in place of a pick that must not stand.

The model's next best token is a poor stand-in. If `,` is refused after `[12`, the next best may be `3`, which
turns a right number into a wrong one. So we write as little as we can: the first byte of the shortest ending,
here `]`, with whatever is forced after it. Then the model chooses again.
"""

from __future__ import annotations

from itertools import islice, takewhile
from typing import NamedTuple

from nobody_sampler.masking.automata import WHITESPACE, is_whole_value
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.masking.parsing import cost_bound

from .budget import Budget
from .masker import Position
from .probes import Probe
from .reserve import Verdict
from .routes import Router

_LOOK_AHEAD = 16  # tokens of the route that a closing token may be cut from
_NEVER = 2**30


class Detour(NamedTuple):
    """A pick is overruled.

    Attributes:
        token: what to write, unless one of the `runners_up` will do. It is the pick itself if that may
            stand, and None if the sampler should pick again.
        runners_up: for a pick of whitespace, the tokens that could have followed it. If the model clearly
            prefers one of those, writing it at once changes no value.
    """

    token: int | None
    runners_up: TokenMask | None = None


class Steering:
    def __init__(self, router: Router, budget: Budget) -> None:
        self._router, self._masker, self._budget = router, router.masker, budget

    def _probe(self, position: Position) -> Probe:
        return Probe(self._masker.parser, position.state, self._masker.recent(position))

    def _is_in_time(self, here: Position, token: int) -> bool:
        state = self._router.step(here, token)
        return state is not None and self._budget.after(here, token, state).allowance.on_track

    def closing_token(self, here: Position) -> int | None:
        """A token that brings the end nearer and decides as little as it can."""
        route = self._budget.route(here)
        first = route.first() if route else None
        if route is None or first is None:
            return next(iter(self._masker.end_ids), None) if here.state.can_end else None
        texts = self._masker.vocabulary.texts
        if not texts[first] or first in self._masker.never_text:
            return first
        ahead = b"".join(takewhile(bool, (texts[token] for token in islice(route, _LOOK_AHEAD))))
        tokens = self._router.speller.spell(self._masker.run(self._closing_bytes, here, ahead))
        return tokens[0] if tokens and self._is_in_time(here, tokens[0]) else first

    def _closing_bytes(self, here: Position, ahead: bytes) -> bytes:
        probe: Probe | None = self._probe(here)
        in_prose = True  # the end of prose may be a marker of many bytes, which is all one decision
        for size in range(min(len(ahead), 64)):
            if probe is None:
                break
            in_prose = in_prose and probe.is_in_prose()
            is_after_mark = ahead[size - 1 : size] in b",:"
            if (
                size
                and not in_prose
                and (len(probe.choices()) > 1 or (is_after_mark and probe.is_padding(b" ")))
            ):
                return ahead[:size]
            probe = probe.after(ahead[size : size + 1])
        return ahead[:64]

    def loop_exit(self, after: Position, loop: bytes | None) -> Detour | None:
        """How to leave a loop, in place of the token that led to `after`; None if that token stands.

        `loop` is one round of it, starting with that token. With None we have just written a token to leave a
        loop, and only a token that undoes it is refused.
        """
        here, text = after.before, self._masker.vocabulary.texts[after.token]
        assert here is not None
        if after.state is self._masker.finished:
            return None
        if loop is None:
            return self.detour(after, Verdict.LATE) if self._masker.run(self._reopens, after) else None
        kept = self._masker.run(self._bytes_before_exit, here, loop)
        if kept == 0:
            return self.detour(after, Verdict.LATE, may_draw_again=False)
        return Detour(self._start_of(here, text[:kept])) if kept < len(text) else None

    def detour(self, after: Position, verdict: Verdict, may_draw_again: bool = True) -> Detour | None:
        """What to write in place of the token that led to `after`, given its verdict; None if it stands."""
        here, token, text = after.before, after.token, self._masker.vocabulary.texts[after.token]
        assert here is not None
        if verdict is Verdict.FITS or after.state is self._masker.finished:
            return None
        probe = self._probe(here)
        if not self._masker.run(probe.is_padding, text):
            closing = self.closing_token(here)
            is_free = may_draw_again and self._masker.run(self._is_free_choice, probe, text, closing)
            return Detour(None if is_free else closing)
        if len(self._masker.run(probe.choices)) == 1:
            return Detour(self._spaced_closing_token(here))
        last = probe.recent(1)[-1:]
        stands = verdict is Verdict.PADDING or (verdict is Verdict.COSTLY_PADDING and last not in WHITESPACE)
        # Whitespace straight after a value is how a model begins to close a list, so its next best misleads.
        runners_up = self._runners_up(after) if last in WHITESPACE + b",:[{(" or not stands else None
        return (
            Detour(token if stands else self.closing_token(here), runners_up)
            if runners_up or not stands
            else None
        )

    def grows(self, after: Position) -> bool:
        """True if the token that led here begins another word of some prose, or another item."""
        here, text = after.before, self._masker.vocabulary.texts[after.token]
        assert here is not None
        if not text or self._masker.run(cost_bound, after.state) < self._masker.run(cost_bound, here.state):
            return False
        probe = self._probe(here)
        is_in_word = 0x80 <= text[0] < 0xC0 or (text[:1].isalnum() and probe.recent(1)[-1:].isalnum())
        return not is_in_word if probe.is_in_prose() else b"," in text

    def _spaced_closing_token(self, here: Position) -> int | None:
        """Keep one space if it costs no token. After `,"` a model goes on in a style that it knows less."""
        closing, vocabulary = self.closing_token(here), self._masker.vocabulary
        spaced = None if closing is None else vocabulary.id_of(b" " + vocabulary.texts[closing])
        return spaced if spaced is not None and self._is_in_time(here, spaced) else closing

    def _is_free_choice(self, probe: Probe, text: bytes, closing: int | None) -> bool:
        """Is this a choice among several, as in an enum, with no value that a new pick could extend?"""
        closer = b"" if closing is None else self._masker.vocabulary.texts[closing]
        could_extend = probe.is_in_prose() or any(is_whole_value(each) for each, _, _ in probe.state.threads)
        return not could_extend and text[:1] != closer[:1] and len(probe.choices()) > 2

    def _runners_up(self, after: Position) -> TokenMask:
        assert after.before is not None
        both = TokenMask(self._router.mask(after.before).words & self._router.mask(after).words)
        return both.without(self._router.blank_tokens)

    def _start_of(self, here: Position, text: bytes) -> int | None:
        tokens = self._router.speller.spell(text)
        return tokens[0] if tokens and self._is_in_time(here, tokens[0]) else self.closing_token(here)

    def _reopens(self, after: Position) -> bool:
        assert after.before is not None
        return (
            cost_bound(after.state) > cost_bound(after.before.state)
            and self._probe(after.before).is_in_prose()
        )

    def _bytes_before_exit(self, here: Position, loop: bytes) -> int:
        """Leave a loop where the end is nearest: between the items of a list, or between words."""
        probe: Probe | None = self._probe(here)
        exits = []
        for offset, byte in enumerate(loop + loop[:1]):
            if probe is None:  # the constraint itself ends the loop soon
                return _NEVER
            is_continuation = 0x80 <= byte < 0xC0
            exits.append((cost_bound(probe.state), is_continuation, byte not in WHITESPACE, offset))
            probe = probe.after(bytes([byte]))
        return _NEVER if exits[-1][0] < exits[0][0] else min(exits)[-1]
