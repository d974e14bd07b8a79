"""Keep banned phrases out of the picks.

Nearly every pick is harmless, so no mask is made ahead of it. The pick is judged, and one that fails is taken
out of the logits before all the steps run again. A token passes if it completes no phrase, counting an end
that it brings about, and if the text can still be finished without one.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

import numpy as np

from nobody_sampler.errors import ConstraintError, LogitsError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.sampling.constrained import Constrained, Overruled
from nobody_sampler.sampling.endings import after, clean_ending, phrases_on_route
from nobody_sampler.sampling.generation import Generation, Offer
from nobody_sampler.sampling.phrase_guard import Ending, PhraseGuard, Place, Readings, TokenKinds
from nobody_sampler.steps.device_view import DeviceRow
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.phrases import BanPhrases
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary.vocabulary import derived

_ONE_BY_ONE = 24  # failed picks at one position, after which we work out every token that completes a phrase
_MOST_PICKS = 64  # and after which a constrained text takes its known ending
_LEADING = 16  # tokens that `without_banned` also checks for dead ends
# First bytes of characters that are nearly all punctuation, symbols or Han, and thus continue no word.
_NO_LETTERS = frozenset((0xC2, *range(0xE2, 0xEA), *range(0xEF, 0xF5)))


def text_with(generation: Generation, guard: PhraseGuard, token: int) -> tuple[int, bytes, bool]:
    """What a token makes of the text: how many tokens stay whole, the bytes after them, and if it ends."""
    kept = len(guard.places) - 1
    if token in guard.end_ids:
        return kept, b"", True
    text = guard.text_of(token)
    if generation.constrained is not None:
        return kept, text, False
    if generation.options.stop_strings and generation.finish_reason is None:
        assert generation.transcript is not None
        if (cut := generation.transcript.cut_by(token)) is not None:
            return *cut, True
    return kept, text, generation.is_cut_by(token)


def _place_after(generation: Generation, guard: PhraseGuard, token: int) -> Place | None:
    """Where a token leads, if it passes."""
    here = guard.places[-1]
    kept, text, is_last = text_with(generation, guard, token)
    readings, found = guard.read(guard.places[kept].readings, text, is_last)
    if found:
        return None
    if is_last:
        return Place(token, readings)
    is_at_phrase, unread = guard.ends_badly(readings), readings[0][2]
    is_hopeless = is_at_phrase and bool(unread) and unread[0] in _NO_LETTERS
    if generation.constrained is None:
        left = generation.tokens_left
        depth = 3 if left is None or left < 1 else min(left - 1, 3)
        is_stuck = is_hopeless or (is_at_phrase and not _goes_on(guard, readings, depth))
        return None if is_stuck else Place(token, readings)
    matcher = None if is_hopeless else after(generation.constrained.matcher, (token,))
    ending = None if matcher is None else clean_ending(guard, matcher, readings, here.ending)
    if ending is None and here.ending and here.ending[0] == token:
        ending = here.ending[1:]
    return None if ending is None else Place(token, readings, ending)


def _goes_on(guard: PhraseGuard, readings: Readings, depth: int) -> bool:
    """The text stands at the end of a phrase. Can `depth` tokens make a longer word of it?"""
    unread = readings[0][2]
    for token in derived(guard.vocabulary, TokenKinds).short if depth else ():
        text = guard.text_of(token)
        if token in guard.end_ids or (unread and not 0x80 <= text[0] < 0xC0):
            continue
        then, found = guard.read(readings, text)
        if not found and (not guard.ends_badly(then) or (unread and _goes_on(guard, then, depth - 1))):
            return True
    return False


def _passes(generation: Generation, guard: PhraseGuard, token: int) -> bool:
    place = _place_after(generation, guard, token)
    guard.checked = place and (guard.places[-1], place)
    return place is not None


def cleaned(
    generation: Generation, raw: Floats, first: Offer, pick: Callable[[Generation, Floats], Offer]
) -> Offer:
    """`first` if it passes, and otherwise what `pick` gives without the tokens that do not."""
    guard, constrained, offer = generation.guard, generation.constrained, first
    assert guard is not None
    if _passes(generation, guard, first.token):
        return first
    left = _without_word_breaks(guard, raw)
    for attempt in count(1):
        if constrained is not None and (offer.overruled is not None or attempt == _MOST_PICKS):
            break
        left[offer.token] = -np.inf
        if attempt == _ONE_BY_ONE:
            _drop_completing(generation, guard, left)
        try:
            offer = pick(generation.redrawn(attempt), left)
        except LogitsError:  # no token is left
            break
        if _passes(generation, guard, offer.token):
            return offer
    if constrained is None:
        raise _nothing_left()
    overruled = offer.overruled or Overruled(first.token)
    token = _way_out(guard, constrained)
    return Offer(token, generation.terminal_states[-1], overruled._replace(is_harmless=False))


def _without_word_breaks(guard: PhraseGuard, raw: Floats | DeviceRow) -> Floats:
    """A copy of the logits. At the end of a phrase, most tokens fail, and those go all at once."""
    raw = raw.whole if isinstance(raw, DeviceRow) else raw
    if not guard.ends_badly(guard.places[-1].readings):
        return raw.copy()
    left: Floats = raw + derived(guard.vocabulary, TokenKinds).word_breaks[: len(raw)]
    left[[token for token in guard.end_ids if token < len(left)]] = -np.inf
    return left


def _drop_completing(generation: Generation, guard: PhraseGuard, left: Floats) -> None:
    is_last = generation.constrained is None and generation.tokens_left == 1
    ids = np.fromiter(guard.completing(is_last), np.intp)
    left[ids[ids < len(left)]] = -np.inf


def _nothing_left() -> LogitsError:
    return LogitsError(
        "Every token that is left would complete a banned phrase.",
        place=BanPhrases.name,
        remedy="Check what masks the logits before the chain, or ban less.",
    )


def known_ending(guard: PhraseGuard, constrained: Constrained) -> Ending:
    """A way to finish the constrained text from here without a phrase, or an error that names one."""
    here, matcher = guard.places[-1], constrained.matcher
    ending = clean_ending(guard, matcher, here.readings) if here.ending is None else here.ending
    if ending is None:
        needed = "".join(
            f", such as {each!r}" for each in phrases_on_route(guard, matcher, here.readings)[:1]
        )
        within = "" if matcher.tokens_left is None else " within max_tokens"
        raise ConstraintError(
            f"No way was found to satisfy the constraint{within} without a banned phrase{needed}.",
            place=BanPhrases.name,
            remedy="The ban covers all the text, keys and markers too. Take the phrase off the list, or "
            "let the constraint do without it.",
        )
    guard.places[-1] = here._replace(ending=ending)
    return ending


def _way_out(guard: PhraseGuard, constrained: Constrained) -> int:
    if ending := known_ending(guard, constrained):
        return ending[0]
    if not (constrained.matcher.can_end and guard.end_ids):
        raise _nothing_left()
    return guard.end_ids[0]


def without_banned(generation: Generation, raw: Floats, mask: TokenMask | None) -> Floats:
    """The logits without any token that completes a phrase, for a caller that picks by itself."""
    guard, constrained = generation.guard, generation.constrained
    if guard is None or candidates_of(raw, mask).is_empty():
        return raw
    left = _without_word_breaks(guard, raw)
    _drop_completing(generation, guard, left)
    if generation.options.stop_strings:
        stoppers = (token for token in guard.stoppers(generation.options.stop_strings) if token < len(left))
        left[[token for token in stoppers if not _passes(generation, guard, token)]] = -np.inf
    dead_ends: list[int] = []
    while _has_live(left, mask) and (constrained is None or len(dead_ends) < _MOST_PICKS):
        leading = candidates_of(left, mask).top(_LEADING).listed().ids.tolist()
        failing = [token for token in leading if not _passes(generation, guard, token)]
        left[failing] = -np.inf
        if len(failing) < len(leading):
            return left
        dead_ends += failing
    if constrained is None:
        raise _nothing_left()
    way_out = _way_out(guard, constrained)
    generation.outranked = candidates_of(raw, mask).best(), frozenset([way_out])
    left[:], left[way_out] = -np.inf, 0
    return left


def _has_live(logits: Floats, mask: TokenMask | None) -> bool:
    return logits.max() > -np.inf and not candidates_of(logits, mask).is_empty()


def hold_to_the_ban(generation: Generation, logits: Floats) -> None:
    """Drop any that fails of the few tokens that a beam search may take. If all do, add the way out."""
    if (guard := generation.guard) is None:
        return
    live = np.flatnonzero(logits > -np.inf).tolist()
    failing, lowest = [token for token in live if not _passes(generation, guard, token)], logits[live].min()
    logits[failing] = -np.inf
    if len(failing) == len(live):
        if generation.constrained is None:
            raise _nothing_left()
        token = _way_out(guard, generation.constrained)
        logits[token], generation.outranked = lowest, (failing[0], frozenset([token]))
