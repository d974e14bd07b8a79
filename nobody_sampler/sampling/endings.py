"""Find a way to finish a constrained text that holds no banned phrase.

With the choices `a cat` and `the dog` and a ban on `cat`, the token `a` completes nothing and is still a
dead end. So a token stands only if such an *ending* is known after it. Nearly always the budget's own route
is one. If not, we change one token at or before the route's first phrase, take the route from there, and go
on with whichever has the fewest phrases left.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice

from nobody_sampler.errors import LimitError, TokenRejectedError
from nobody_sampler.masking.matching import Matcher, route_of
from nobody_sampler.sampling.phrase_guard import Ending, PhraseGuard, Readings, TokenKinds
from nobody_sampler.vocabulary.vocabulary import derived

_HORIZON = 512  # tokens of a route that are looked at
_TRIES = 3000  # changed tokens, in one search
_FEW = 64  # up to this many allowed tokens are all tried


def _route(matcher: Matcher) -> Ending | None:
    """The start of the shortest known ending, unless that is past the budget."""
    try:
        route, left = route_of(matcher), matcher.tokens_left
    except LimitError:  # it is too long to write out, so its phrases are judged when they come
        return ()
    if route is None or (left is not None and route.length > left):
        return None
    return tuple(islice(route, _HORIZON))


def phrases_on_route(guard: PhraseGuard, matcher: Matcher, readings: Readings) -> list[str]:
    return _phrases(guard, matcher, readings, _route(matcher) or ())


def _phrases(guard: PhraseGuard, matcher: Matcher, readings: Readings, route: Ending) -> list[str]:
    return guard.phrases_in(readings, route, len(route) < _HORIZON if route else matcher.can_end)


def after(matcher: Matcher, tokens: Ending) -> Matcher | None:
    """A matcher that has gone on by these text tokens, if they are allowed and within the budget."""
    twin, left = matcher.fork(), matcher.tokens_left
    try:
        for token in tokens:
            twin.accept(token)
    except (TokenRejectedError, LimitError):
        return None
    return twin if left is None or len(tokens) <= left else None


def clean_ending(
    guard: PhraseGuard, matcher: Matcher, readings: Readings, earlier: Ending | None = None
) -> Ending | None:
    """An ending without a phrase, if one is found. The one from an `earlier` place often still serves."""
    route = _route(matcher)
    found = [] if route is None else _phrases(guard, matcher, readings, route)
    if route is not None and not found:
        return route
    if earlier and not guard.phrases_in(readings, earlier, True):
        end = after(matcher, earlier)
        if end is not None and end.can_end:
            return earlier
    return None if route is None else _search(guard, matcher, readings, route, len(found))


def _search(
    guard: PhraseGuard, start: Matcher, readings: Readings, route: Ending, count: int
) -> Ending | None:
    queue: list[tuple[int, int, Ending, Ending]] = [(count, 0, (), route)]
    seen: set[object] = set()
    tries = _TRIES
    while queue and tries > 0:
        count, _, path, route = heapq.heappop(queue)
        changes = _changes(guard, start, readings, path, route, seen)
        for changed, matcher, read in islice(changes, tries):
            tries -= 1
            if (rest := _route(matcher)) is None:
                continue
            if not (found := _phrases(guard, matcher, read, rest)):
                return changed + rest
            heapq.heappush(queue, (len(found), len(changed) + len(rest), changed, rest))
            if len(found) < count:
                break
    return None


def _changes(
    guard: PhraseGuard, start: Matcher, readings: Readings, path: Ending, route: Ending, seen: set[object]
) -> Iterator[tuple[Ending, Matcher, Readings]]:
    """Each way to follow `path` and some of `route`, then leave it. Those nearest its phrase come first."""
    matcher, read = after(start, path), guard.read(readings, guard.joined(path))[0]
    forks = []
    for at in range(len(route) + 1):
        if matcher is None:
            break
        forks.append((at, matcher, read))
        read, found = guard.read(read, guard.joined(route[at : at + 1]))
        matcher = None if found else after(matcher, route[at : at + 1])
    for at, matcher, read in reversed(forks):
        choices = _choices(guard, matcher)
        if (likeness := (route[at:], read, choices)) in seen:
            continue
        for token in choices:
            then, found = guard.read(read, guard.text_of(token))
            if not found and (token,) != route[at : at + 1] and (moved := after(matcher, (token,))):
                yield (*path, *route[:at], token), moved, then
        seen.add(likeness)


def _choices(guard: PhraseGuard, matcher: Matcher) -> tuple[int, ...]:
    try:
        mask = matcher.mask()
    except LimitError:
        return ()
    ids = mask.sparse_ids
    if ids is not None and len(ids) <= _FEW:
        tokens = sorted(ids.tolist(), key=lambda token: -len(guard.text_of(token)))
    else:
        tokens = [token for token in derived(guard.vocabulary, TokenKinds).short if token in mask]
    return tuple(token for token in tokens if token not in guard.end_ids)
