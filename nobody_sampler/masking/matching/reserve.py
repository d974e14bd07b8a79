"""Share a token budget among the values of a text, so that one of them cannot starve the rest.

With 20 tokens left inside `{"note": "a long story`, the shortest ending `","total":0}` would allow a dozen
more words, and then cut the total to one digit. So each token is judged by what it spends its room on:

| The token | must leave room for |
|---|---|
| brings the end nearer, or goes on with a number, a date or an enum | nothing but the shortest ending |
| goes on with a word, or with a very long number | whole short values and numbers |
| begins a declared key, or a list's first item | that, and a few words for each required string |
| begins a word | a share for each later value, which grows with what this value has had |
| begins another item | the same, and all of the last item again |
| is only whitespace | all that and more, so that it is the first to go |

At most half of the budget is kept back, so an answer that needs half or less is not touched.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from itertools import islice, takewhile

from nobody_sampler.masking.automata import Lexeme, OneOf, UntilMarker, is_prose, is_whole_value
from nobody_sampler.masking.parsing import State, Thread, cheapest_threads, cost_bound

from .masker import Position
from .probes import Probe
from .rooms import SPACING, Room
from .routes import Router

_SHARES, _GENEROUS_SHARES = 12, 4  # by default a value's share is this part of the budget
_LARGEST_SHARE = 256
_LONGEST_ITEM = 512  # tokens that we look back for the start of the last item
_SAFE_NUMBER, _LONGEST_WORD = 14, 32  # bytes
_OPTIONAL_PER_TOKEN = 3
_WORD = re.compile(rb'[^\s",;()\[\]{}<>=|]*')
_SEPARATOR = re.compile(rb"[,;\n\[]")
_OPENER = re.compile(rb"\s*[\[{(]")


class Verdict(Enum):
    FITS = "the token stands"
    PADDING = "it is whitespace that should go, if that changes nothing else"
    COSTLY_PADDING = "it is whitespace that would cut a value short"
    LATE = "it must not be written"


class Reserve:
    """`share` is the room for each value still to come; None works it out from the budget.

    If only some `places` may give way, each later value gets a large share. If one is in a list, there is
    no telling how many items will follow, so all that may be kept back is.
    """

    def __init__(self, router: Router, max_tokens: int, share: int | None, places: tuple[str, ...]) -> None:
        self._is_generous = bool(places)
        self._for_items = max_tokens // 2 * any("*" in place.split("/") for place in places)
        self._router, self._masker = router, router.masker
        self._max_tokens, self._given_share = max_tokens, share

    def spares(self, left: int, route_length: int) -> bool:
        """Is half of the budget still free? A route can be a little longer than the model's own ending."""
        return left - route_length >= self._max_tokens // 2 - route_length // 4

    def judge(self, here: Position, text: bytes, state: State, left: int) -> Verdict:
        """The verdict on a token that leads to `state`, where a route still fits in the tokens `left`."""
        if not state.threads or cost_bound(state) < cost_bound(here.state) or self._is_at_ease(state, left):
            return Verdict.FITS
        if Probe(self._masker.parser, here.state, self._masker.recent(here)).is_padding(text):
            return Verdict.COSTLY_PADDING if self._closed(self._beginning(state)) > left else Verdict.PADDING
        return Verdict.FITS if self._needed(here, text, state) <= left else Verdict.LATE

    def _is_at_ease(self, state: State, left: int) -> bool:
        """Is there room for everything, with whitespace and a share to spare?"""
        room = self._beginning(state)
        spacing = 2 * (room.numbers + room.prose + room.optional_values)
        return self._full(room) + self._share() + spacing <= left

    # What a room comes to in tokens

    def _share(self) -> int:
        shares = _GENEROUS_SHARES if self._is_generous else _SHARES
        default = min(max(self._max_tokens // shares, self._router.rooms.name), _LARGEST_SHARE)
        return default if self._given_share is None else self._given_share

    def _closed(self, room: Room) -> int:
        return room.fixed + room.numbers * min(self._router.rooms.short_number, self._share())

    def _for_prose(self, room: Room, share: int) -> int:
        """No word is begun without room for a long one, so that much of the last share cannot be used."""
        return room.prose * share + min(self._router.rooms.word, share) * bool(room.prose)

    def _brief(self, room: Room) -> int:
        return self._closed(room) + self._for_prose(room, min(self._router.rooms.name, self._share()))

    def _full(self, room: Room, had: int | None = None) -> int:
        """Tokens to keep for all later values. `had`, the current value's length, caps each share.

        After a note of 20 tokens, no later string is promised more than 20.
        """
        rooms, share = self._router.rooms, self._share()
        optional = room.optional_fixed + room.optional_values * share
        if had is not None and had < share and not self._is_generous:
            share, optional = had, min(optional, _OPTIONAL_PER_TOKEN * had)
        number = share if self._given_share else min(share, rooms.long_number)
        return (
            max(room.fixed + room.numbers * number, self._closed(room))
            + self._for_prose(room, share)
            + optional
            + self._for_items
        )

    def _beginning(self, state: State) -> Room:
        """The room of a state whose lexemes may not have begun, by the likeliest few ways to go on."""
        ways = (self._router.rooms.of_thread(thread, True) for thread in cheapest_threads(state, 3))
        return max((own.plus(rest) for own, rest in ways), key=Room.weight)

    # What a token must leave room for

    def _needed(self, here: Position, text: bytes, state: State) -> int:
        rooms, threads, texts = self._router.rooms, here.state.threads, self._masker.vocabulary.texts
        (was,), (now,) = cheapest_threads(here.state, 1), cheapest_threads(state, 1)
        before, rest = rooms.of_thread(was)[1], rooms.of_thread(now)[1]
        rest = rest._replace(fixed=rest.fixed + rooms.to_finish(now[0]))
        backwards = self._masker.recent(here)(_LONGEST_WORD)[::-1]
        word = (
            _word_length(backwards) if _word_length(text) else 0
        )  # of the word that this token goes on with
        is_key = any(_is_key(lexeme) and lexeme.advance(text, 0)[0] for lexeme, _, _ in threads)

        if not is_key and any(is_prose(lexeme) and _reads_all(lexeme, text) for lexeme, _, _ in threads):
            # A token that undoes the start of a closing marker finishes no word.
            undoes = cost_bound(state) > cost_bound(here.state) and text.isascii() and b"\\" not in text
            least = self._closed(rest) - SPACING * rest.numbers  # a word matters more than a number's spaces
            is_begun = word or (
                _word_length(text) and texts[here.token].isspace() and _is_in_prose(here.before)
            )
            if is_begun and word < _LONGEST_WORD and not undoes:
                return least
            had = sum(1 for _ in islice(takewhile(_is_in_prose, _back_from(here)), self._share()))
            has_words = ord(" ") in now[0].edges() and not isinstance(now[0], UntilMarker) and not word
            is_brief = 2 * had <= rooms.name and not self._is_generous
            wanted = least + rest.prose * had if is_brief else self._full(rest, had)
            return max(wanted, least + rooms.word * has_words)

        is_whole = here.state.can_end or is_whole_value(was[0])
        if word and not is_key and (text[:1].isalnum() or text[:1] == b"." or _reads_all(was[0], text)):
            if word < _SAFE_NUMBER or not is_whole:
                return 0
            return self._closed(rest) if word < _LONGEST_WORD else self._full(rest)

        grows = self._brief(rooms.of_thread(now)[1]) > self._brief(before)
        if not (is_whole or grows or _SEPARATOR.search(text.lstrip())):
            return 0  # some value has to be written here, and this token only chooses which
        room = self._beginning(state)
        if is_key:
            return self._brief(Room.plus(*rooms.of_thread(now)))
        if any(map(_is_before_key, state.threads)) or _OPENER.match(backwards) or _OPENER.match(text):
            return self._brief(room) + 2  # so that whitespace cannot then make the key itself late
        return self._for_another_item(here, state, before, room)

    def _for_another_item(self, here: Position, state: State, before: Room, room: Room) -> int:
        """`room` has the new item in it, and `before` has not. The item itself need only be brief."""
        optional = min(before[3:], room[3:])
        later, own_prose = Room(*before[:3], *optional), max(room.prose - before.prose, 0)
        numbers = max(room.numbers - before.numbers, 0)
        estimate = self._brief(Room(max(room.fixed - before.fixed, 0), numbers, own_prose))
        texts, cost = self._masker.vocabulary.texts, cost_bound(state)
        tokens = [
            (texts[each.token], cost_bound(each.state))
            for each in islice(_back_from(here), _LONGEST_ITEM)
            if each.before
        ]
        starts = (at for at, (text, then) in enumerate(tokens, 3) if then == cost and _SEPARATOR.search(text))
        had = next((at for at, (text, then) in enumerate(tokens, 1) if then <= cost and b"[" in text), None)
        return self._full(later, had) + max(estimate, next(starts, 0))


def _word_length(text: bytes) -> int:
    found = _WORD.match(text)
    return found.end() if found else 0


def _reads_all(lexeme: Lexeme, text: bytes) -> bool:
    state: Lexeme | None = lexeme
    offset = 0
    while state is not None and offset < len(text):
        state, offset = state.advance(text, offset)
    return state is not None


def _back_from(position: Position | None) -> Iterator[Position]:
    while position is not None:
        yield position
        position = position.before


def _is_in_prose(position: Position | None) -> bool:
    return position is not None and any(is_prose(lexeme) for lexeme, _, _ in position.state.threads)


def _is_key(symbol: object) -> bool:
    """A key that the schema names can come only once, so it cannot start a loop."""
    return isinstance(symbol, OneOf) and bool(symbol.labels)


def _is_before_key(thread: Thread) -> bool:
    return _is_key(thread[0]) or any(_is_key(symbol) for symbol, _ in thread[1].edges())
