"""DRY ("don't repeat yourself"): penalise the token that would extend a repeated phrase.

Only places whose last few tokens equal the history's can match, so we index places by those tokens
and compare a pick's few places all at once. The penalty stops growing at some match length. Of two
places that agree that far and have the same next token only the later matters, and the earlier
leaves the index: a text that loops for ever costs no more than its first rounds.
"""

from __future__ import annotations

import math
import sys
from array import array
from bisect import bisect_left, insort
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from nobody_sampler.checks import Count, Flag, ListOf, NonNegative, Number, Text, TokenId
from nobody_sampler.masking.masks import Ids
from nobody_sampler.steps.base import Runner, Tracker
from nobody_sampler.steps.breakers import Breakers
from nobody_sampler.steps.candidates import LARGEST, Candidates, Offsets
from nobody_sampler.steps.penalties import IncludePrompt, LastN, RepetitionStep
from nobody_sampler.steps.pick import Environment, Pick

BreakerList = Annotated[
    ListOf[TokenId | Text | Annotated[ListOf[TokenId], Field(min_length=1)]],
    Field(description="Where matches stop: a list of strings, token ids or lists of ids."),
]
DEFAULT_BREAKERS = ("\n", ":", '"', "*")

_LOG_LARGEST = 88.7228391
_LONGEST_KEY = 4
_CROWDED = 32  # places under one key before it is worth looking for ones that no longer matter
_GLANCE = 8  # tokens that are compared for all places at once; few matches are longer
_BACK = np.arange(1, _GLANCE + 1)


class Dry(RepetitionStep):
    """Penalise the token that would extend a phrase that has already occurred.

    1. A match is a run of tokens that ends the window and also occurs earlier in it, overlaps included. It
       does not reach back into the last breaker (the one that starts last; the longest, if several do).
    2. `L` is the length of the longest match that was followed by token `t`.
    3. If `L ≥ allowed_length` (`>` with `strict_length`) and `t` is not itself a breaker:
       `z[t] ← z[t] - multiplier·base^(L - allowed_length)`. The exponent stops where the power would
       overflow a float32: at 158 for the base 1.75.

    With no breakers, the history `[1, 2, 3, 1, 2]` takes 0.8 from token 3. A window of `allowed_length`
    tokens or fewer does nothing.

    A breaker is a token id, a list of ids, or a string, which needs a vocabulary. A string stands for
    every token that contains it, and for every run of tokens that spells it and ends where it ends.
    As in llama.cpp, the first 64 strings and the first 40 bytes of each are used.
    """

    name = "dry"
    aliases: ClassVar = {
        "dry_multiplier": "multiplier",
        "dry_base": "base",
        "dry_allowed_length": "allowed_length",
        "dry_penalty_last_n": "penalty_last_n",
        "dry_sequence_breakers": "seq_breakers",
    }

    multiplier: NonNegative = Field(default=0.8, description="The penalty for the shortest match; 0 is off.")
    base: Annotated[Number, Field(ge=1)] = Field(
        default=1.75, description="The penalty grows by this factor with each further token."
    )
    allowed_length: Count = Field(default=2, description="The length of the shortest match.")
    penalty_last_n: LastN = -1
    seq_breakers: BreakerList = DEFAULT_BREAKERS
    strict_length: Flag = Field(
        default=False, description="Penalise only matches longer than `allowed_length`, as in Metrale."
    )
    include_prompt: IncludePrompt = True

    @property
    def is_off(self) -> bool:
        return self.multiplier == 0 or self.penalty_last_n == 0

    @property
    def token_ids(self) -> tuple[int, ...]:
        entries = (entry if isinstance(entry, tuple) else (entry,) for entry in self.seq_breakers)
        return tuple(token for entry in entries for token in entry if isinstance(token, int))

    def start(self, environment: Environment) -> Runner:
        return _Repeats(self, Breakers(self.seq_breakers, environment))


class _Repeats(Tracker):
    """A place `j` stands for the tokens before `history[j]`, and `history[j]` is its follower."""

    def __init__(self, step: Dry, breakers: Breakers) -> None:
        super().__init__()
        self._step = step
        self._breakers = breakers
        self.reads_prompt = step.include_prompt
        self._window = step.penalty_last_n if step.penalty_last_n > 0 else sys.maxsize
        self._shortest = step.allowed_length + step.strict_length
        self._first_place = max(self._shortest, 1)
        self._key_length = min(self._shortest, _LONGEST_KEY)
        if step.base > 1.000001:
            self._most_exponent = int(_LOG_LARGEST / math.log(step.base))
        else:
            self._most_exponent = 0 if step.base == 1 else sys.maxsize
        self._longest = min(max(self._shortest, step.allowed_length + self._most_exponent), self._window)
        self._places: dict[bytes, array[int]] = {}  # by the tokens just before them; ascending
        self._latest: dict[int, int] = {}  # by the hash of all that matters about a place
        self._displaced: dict[int, int] = {}  # the place that each one pushed out of the index
        self._last_breakers = [(-1, 0)]  # the start and the end of the last breaker, for each length

    def _key(self, place: int) -> bytes:
        return self.history[place - self._key_length : place].tobytes()

    def _surroundings(self, place: int) -> bytes:
        return self.history[place - self._longest : place + 1].tobytes()

    def _is_indexed(self, place: int) -> bool:
        """Whether the place can match, and its follower is not itself a breaker."""
        return place >= self._first_place and self._last_breakers[place + 1][0] != place

    def push(self, token: int) -> None:
        place = len(self.history)
        self.history.append(token)
        breaker = self._last_breakers[-1]
        length = self._breakers.shortest_at_end(self.history)
        if length and place + 1 - length >= breaker[0]:
            breaker = (place + 1 - length, place + 1)
        self._last_breakers.append(breaker)
        if not self._is_indexed(place):
            return
        places = self._places.setdefault(self._key(place), array("q"))
        places.append(place)
        if len(places) > _CROWDED and place >= self._longest:
            surroundings = self._surroundings(place)
            earlier = self._latest.get(hash(surroundings), place)
            self._latest[hash(surroundings)] = place
            if earlier < place and self._surroundings(earlier) == surroundings:
                del places[bisect_left(places, earlier)]
                self._displaced[place] = earlier

    def pop(self) -> None:
        place = len(self.history) - 1
        if self._is_indexed(place):
            places = self._places[self._key(place)]
            places.pop()
            if place >= self._longest:
                digest = hash(self._surroundings(place))
                self._latest.pop(digest, None)
                if place in self._displaced:
                    self._latest[digest] = self._displaced.pop(place)
                    insort(places, self._latest[digest])
            if not places:
                del self._places[self._key(place)]
        self._last_breakers.pop()
        super().pop()

    def fork(self) -> Self:
        twin = super().fork()
        twin._places = {key: places[:] for key, places in self._places.items()}
        return twin

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        step, end = self._step, len(self.history)
        start = max(0, end - self._window)
        breaker_start, breaker_end = self._last_breakers[-1]
        cap = min(end - (breaker_end if breaker_start >= start else start), self._longest)
        if end - start <= step.allowed_length or cap < self._shortest:
            return candidates
        places = self._places.get(self._key(end))
        if not places or places[-1] < start + self._first_place:
            return candidates
        inside = np.array(places[bisect_left(places, start + self._first_place) :], np.intp)
        try:
            followers, lengths = self._matches(inside, start, cap)
        except BaseException:  # the traceback holds a view of the history, which then could not grow
            self.history = self.history[:]
            raise
        if self._shortest > _LONGEST_KEY:
            followers, lengths = followers[lengths >= self._shortest], lengths[lengths >= self._shortest]
            if not len(followers):
                return candidates
        order = np.lexsort((-lengths, followers))  # `Offsets` reads a token's first entry: its longest match
        exponents = np.minimum(lengths[order] - step.allowed_length, self._most_exponent)
        amounts = -min(step.multiplier, LARGEST**2) * step.base**exponents
        return candidates.edited(Offsets(followers[order], amounts, raises=False))

    def _matches(self, places: Ids, start: int, cap: int) -> tuple[Ids, Ids]:
        """Each place's follower and match length. Only a follower's longest match is sure to be in full."""
        tokens, end = np.frombuffer(self.history, np.int64), len(self.history)
        followers = tokens[places]
        differs = tokens.take(places[:, None] - _BACK, mode="clip") != tokens.take(end - _BACK, mode="clip")
        lengths = differs.argmax(1)
        unsettled = (~differs.any(1)).nonzero()[0]
        lengths[unsettled] = _GLANCE
        while cap > _GLANCE and len(unsettled):
            index, unsettled = unsettled[-1], unsettled[:-1]
            place = int(places[index])
            most = min(cap, place - start)
            mismatches = (tokens[place - most : place] != tokens[end - most :]).nonzero()[0]
            length = lengths[index] = most - 1 - int(mismatches[-1]) if len(mismatches) else most
            # An earlier place with this follower matters only if it can match one token more.
            can_beat = tokens.take(places[unsettled] - length - 1, mode="clip") == tokens[end - length - 1]
            unsettled = unsettled[(followers[unsettled] != followers[index]) | (can_beat & (length < most))]
        return followers, np.minimum(np.minimum(lengths, places - start), cap)
