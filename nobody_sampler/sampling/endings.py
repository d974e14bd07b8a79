"""Judge a token by the banned phrases: it must complete none, and the text must be able to end without one.

With the choices `a cat` and `the dog` and a ban on `cat`, the token `a` completes nothing and is still a
dead end. So under a constraint a token is clean only if such an *ending* is known after it. Nearly always the
route is one. If not, we change one token at or before the route's first phrase, take the route from there,
and go on with whichever has the fewest phrases left.
"""

from __future__ import annotations

import heapq
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice

from nobody_sampler.constraints import Constraint
from nobody_sampler.constraints.fixed_texts import fixed_texts
from nobody_sampler.errors import ConstraintError, LimitError, TokenRejectedError
from nobody_sampler.masking.matching import Guide, Position
from nobody_sampler.sampling.phrase_guard import Ending, PhraseGuard, Phrases, Readings, TokenKinds
from nobody_sampler.sampling.record import Moment
from nobody_sampler.steps.phrases import BanPhrases, PhraseFinder
from nobody_sampler.vocabulary.vocabulary import derived

_HORIZON = 512  # tokens of a route that are looked at after a pick; before the first, all are
_TRIES = 3000  # changed tokens, in one search
_LONGER = 32  # times that a token is repeated, to get past a word that a pattern bans
_FEW = 64  # up to this many allowed tokens are all tried
# First bytes of characters that are nearly all punctuation, symbols or Han, and thus continue no word.
_NO_LETTERS = frozenset((0xC2, *range(0xE2, 0xEA), *range(0xEF, 0xF5)))
_REMEDY = "A ban covers all of the text. Take it off the list, or let the constraint do without that text."


def last_text(guard: PhraseGuard, moment: Moment) -> tuple[Moment, bytes, bool]:
    """What a token makes of the text: the last moment that stays whole, the bytes after it, and if it ends.

    Only a stop string takes earlier tokens away.
    """
    kept, text = moment.before, guard.text_of(moment.token)
    assert kept is not None
    if moment.token in guard.end_ids:
        return kept, b"", True
    if kept.finish is None and moment.stops is not None and (cut := moment.stops.cut) is not None:
        while kept.size > cut and kept.before is not None:
            kept, text = kept.before, kept.text + text
        return kept, text[: cut - kept.size], True
    return kept, text, moment.position is None and kept.finish is None and moment.finish is not None


def phrases_after(guard: PhraseGuard, guide: Guide | None, moment: Moment, max_tokens: int | None) -> Phrases:
    """The `phrases` of a moment whose other fields are known."""
    assert moment.before is not None
    here, (kept, text, is_last) = moment.before.phrases, last_text(guard, moment)
    assert here is not None and kept.phrases is not None
    if guard.has_patterns:  # their automata grow with the text
        guard.ceiling.enforce()
    readings, found = guard.read(kept.phrases.readings, text, is_last)
    rest = here.ending[1:] if here.ending and here.ending[0] == moment.token else None
    if found or is_last:
        return Phrases(readings, rest, not found)
    is_at_phrase, unread = guard.ends_badly(readings), readings[0][2]
    is_hopeless = (
        is_at_phrase
        and bool(unread)
        and unread[0] in _NO_LETTERS
        and guard.ends_badly(readings, PhraseFinder)
    )
    if guide is None or moment.position is None:
        room = _LONGER if max_tokens is None or moment.count > max_tokens else max_tokens - moment.count
        is_stuck = is_hopeless or (is_at_phrase and not _goes_on(guard, readings, min(room, _LONGER)))
        return Phrases(readings, None, not is_stuck)
    is_late = moment.before.position is not None and guide.tokens_left(moment.before.position) == 0
    ending = (
        None
        if is_hopeless or is_late
        else _Search(guard, guide).ending(moment.position, readings, here.ending)
    )
    ending = rest if ending is None else ending
    return Phrases(readings, ending, ending is not None)


def _goes_on(guard: PhraseGuard, readings: Readings, depth: int) -> bool:
    """The text stands at the end of a phrase. Can `depth` tokens make a longer word of it?"""
    unread = readings[0][2]
    for token in derived(guard.vocabulary, TokenKinds).short if depth else ():
        text = guard.text_of(token)
        if token in guard.end_ids or (unread and not 0x80 <= text[0] < 0xC0):
            continue
        then, found = guard.read(readings, text)
        if not found and (
            not guard.ends_badly(then) or (unread and _goes_on(guard, then, min(depth, 3) - 1))
        ):
            return True
        if not (found or unread or guard.read(then, text * (depth - 1), True)[1]):
            return True
    return False


def check_fixed_texts(guard: PhraseGuard, constraint: Constraint) -> None:
    """Raise if a ban rules out some markup, a declared key or a listed value, even an optional one."""
    for what, text in fixed_texts(constraint):
        for phrase in guard.read(guard.blank, text.encode(errors="replace"), True)[1]:
            raise ConstraintError(
                f"The ban on {phrase!r:.80} rules out the constraint's {what} {text.strip()!r:.80}.",
                place=BanPhrases.name,
                remedy=_REMEDY,
            )


def known_ending(guard: PhraseGuard, guide: Guide, now: Moment) -> Ending:
    """A way to finish the constrained text from here without a phrase, or an error that names one."""
    assert now.phrases is not None and now.position is not None
    search, (readings, ending, _) = _Search(guard, guide, sys.maxsize), now.phrases
    ending = search.ending(now.position, readings) if ending is None else ending
    if ending is None:
        found = search.phrases(now.position, readings, search.route(now.position) or ())
        needed = "".join(f", such as {each!r}" for each in found[:1])
        within = "" if guide.tokens_left(now.position) is None else " within max_tokens"
        raise ConstraintError(
            f"No way was found to satisfy the constraint{within} without a banned phrase{needed}.",
            place=BanPhrases.name,
            remedy=_REMEDY,
        )
    return ending


class _Search:
    def __init__(self, guard: PhraseGuard, guide: Guide, horizon: int = _HORIZON) -> None:
        self._guard, self._guide, self._horizon = guard, guide, horizon

    def route(self, position: Position) -> Ending | None:
        """The start of the shortest known ending, unless that is past the budget."""
        try:
            route, left = self._guide.route(position), self._guide.tokens_left(position)
        except LimitError:  # it is too long to write out, so its phrases are judged when they come
            return ()
        if route is None or (left is not None and route.length > left):
            return None
        return tuple(islice(route, self._horizon))

    def phrases(self, position: Position, readings: Readings, route: Ending) -> list[str]:
        return self._guard.phrases_in(
            readings, route, len(route) < self._horizon if route else position.state.can_end
        )

    def _after(self, position: Position, tokens: Ending) -> Position | None:
        """The position after these text tokens, if they are allowed and within the budget."""
        left = self._guide.tokens_left(position)
        try:
            for token in tokens:
                position = self._guide.after(position, token)
        except (TokenRejectedError, LimitError):
            return None
        return position if left is None or len(tokens) <= left else None

    def ending(self, position: Position, readings: Readings, earlier: Ending | None = None) -> Ending | None:
        """An ending without a phrase, if one is found. The one from an `earlier` place often still serves."""
        route = self.route(position)
        found = [] if route is None else self.phrases(position, readings, route)
        if route is not None and not found:
            return route
        if earlier and not self._guard.phrases_in(readings, earlier, True):
            end = self._after(position, earlier)
            if end is not None and end.state.can_end:
                return earlier
        return None if route is None else self._best_first(position, readings, route, len(found))

    def _best_first(self, start: Position, readings: Readings, route: Ending, count: int) -> Ending | None:
        queue: list[tuple[int, int, Ending, Ending]] = [(count, 0, (), route)]
        seen: set[object] = set()
        tries = _TRIES
        while queue and tries > 0:
            count, _, path, route = heapq.heappop(queue)
            for changed, position, read in islice(self._changes(start, readings, path, route, seen), tries):
                tries -= 1
                if (rest := self.route(position)) is None:
                    continue
                tries -= (len(changed) + len(rest)) // (2 * _HORIZON)
                if not (found := self.phrases(position, read, rest)):
                    return changed + rest
                heapq.heappush(queue, (len(found), len(changed) + len(rest), changed, rest))
                if len(found) < count or tries <= 0:
                    break
        return None

    def _changes(
        self, start: Position, readings: Readings, path: Ending, route: Ending, seen: set[object]
    ) -> Iterator[tuple[Ending, Position, Readings]]:
        """Each way to follow `path` and some of `route`, then leave it. The latest turning comes first."""
        guard, forks = self._guard, deque[tuple[int, Position, Readings]](maxlen=_TRIES)
        position, read = self._after(start, path), guard.read(readings, guard.joined(path))[0]
        for at in range(len(route) + 1):
            if position is None:
                break
            forks.append((at, position, read))
            read, found = guard.read(read, guard.joined(route[at : at + 1]))
            position = None if found else self._after(position, route[at : at + 1])
        for at, position, read in reversed(forks):
            choices = self._choices(position)
            if (likeness := (route[at:], read, choices)) in seen:
                continue
            for token in choices:
                then, found = guard.read(read, guard.text_of(token))
                if (
                    not found
                    and (token,) != route[at : at + 1]
                    and (moved := self._after(position, (token,)))
                ):
                    yield (*path, *route[:at], token), moved, then
            seen.add(likeness)

    def _choices(self, position: Position) -> tuple[int, ...]:
        try:
            mask, guard = self._guide.mask(position), self._guard
        except LimitError:
            return ()
        ids = mask.sparse_ids
        if ids is not None and len(ids) <= _FEW:
            tokens = sorted(ids.tolist(), key=lambda token: -len(guard.text_of(token)))
        else:
            tokens = [token for token in derived(guard.vocabulary, TokenKinds).short if token in mask]
        return tuple(token for token in tokens if token not in guard.end_ids)
