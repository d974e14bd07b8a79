"""What a sequence's moments say about its values: which were overruled, and how likely each was."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from nobody_sampler.constraints.parts import SCALARS, Part, byte_offsets
from nobody_sampler.constraints.places import schema_at
from nobody_sampler.errors import LimitError
from nobody_sampler.sampling.meaning.reading import Wanted, read_value
from nobody_sampler.sampling.meaning.values import Site, Values
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup


class Aside(NamedTuple):
    """What the model wrote with no mask, in place of one token. `is_all` if it then ended its turn."""

    text: bytes
    is_all: bool


class Chance(NamedTuple):
    """The model's probabilities at one token.

    Attributes:
        no_more_digits: that a number in front of the token ends there, in whatever way.
        respelled: if the token ends a respelling, the value's byte offset, and the probability of the model's
            own spelling.
    """

    token: float = 1.0
    no_more_digits: float = 1.0
    respelled: tuple[int, float] | None = None


class Overruled(NamedTuple):
    """A value that the mask changed.

    Attributes:
        wanted: the JSON that the model wanted.
        is_invented: the written value is too wrong to pass by default.
        cause: a sentence that says what happened.
    """

    wanted: str
    is_invented: bool
    cause: str


def has_values(setup: Setup) -> bool:
    constraint = setup.constraint
    return constraint is not None and constraint.has_values and constraint._can_read_text()


def text_of(setup: Setup, token: int) -> bytes:
    """What a token adds to a constrained text. End tokens and most special ones add nothing."""
    assert setup.vocabulary is not None
    texts = setup.vocabulary.tokens if token in setup.spelled else setup.vocabulary.texts
    return b"" if token in setup.end_ids else texts[token]


class Transcript:
    """A constrained text up to a moment, finished if need be, with its values and its tokens' places.

    Attributes:
        ends: for each of `moments`, the byte offset in `data` at which its token ends.
    """

    def __init__(self, setup: Setup, now: Moment) -> None:
        assert setup.guide and setup.constraint and setup.vocabulary and now.position
        self.setup, self.text = setup, setup.guide.decisions(now.position, [], setup.spelled)[0]
        self.values, self.data = Values(self.text, setup.constraint.parts(self.text)), self.text.encode()
        self.offsets = byte_offsets(self.text)
        # A constraint that was added late has read only the tokens that moved its position.
        self.moments = [
            each for each in now.generated() if each.before and each.position is not each.before.position
        ]
        first = self.moments[0]
        dropped = setup.vocabulary.strips_leading_space and first.text.startswith(b" ")
        self.ends = [each.size - first.size + len(first.text) - dropped for each in self.moments]

    def start_of(self, index: int) -> int:
        return self.ends[index - 1] if index else 0

    def over(self, part: Part) -> range:
        """The indexes of the tokens that hold some of a part."""
        last = bisect_left(self.ends, self.offsets[part.end])
        return range(bisect_right(self.ends, self.offsets[part.start]), min(last + 1, len(self.ends)))

    def with_aside(self, index: int, aside: bytes) -> tuple[int, str]:
        """The character at which a token starts, and the text from there if `aside` stood in its place."""
        start = self.start_of(index)
        offset = bisect_right(self.offsets, start) - 1
        return offset, (self.data[self.offsets[offset] : start] + aside).decode(errors="replace")

    def site(self, index: int) -> Site | None:
        """The value in which the model's best token was refused in place of this one."""
        refused = self.moments[index].refused
        return (
            None
            if refused is None
            else self.values.site(*self.with_aside(index, text_of(self.setup, refused)))
        )

    def own_text(self, site: Site, index: int, aside: bytes) -> str:
        return site.own_text(self.text, *self.with_aside(index, aside))


def overruled_at(setup: Setup, now: Moment) -> dict[str, Overruled]:
    """By place, the values that the mask changed. One that a judge steered is in `altered` instead."""
    if not has_values(setup) or all(each.refused is None for each in now.generated()):
        return {}
    try:
        transcript = Transcript(setup, now)
    except LimitError:
        return {}
    found: dict[str, Overruled] = {}
    judged: set[Part] = set()
    for index, moment in enumerate(transcript.moments):
        site = transcript.site(index)
        if site is None or site.part in judged or moment.refused is None:
            continue
        aside = moment.wanted or Aside(text_of(setup, moment.refused), moment.refused in setup.end_ids)
        own = transcript.own_text(site, index, aside.text)
        if site.is_other_text(own):
            continue
        wanted = read_value(own, site.slot, site.refused_at, aside.is_all)
        if not (wanted.text if wanted else not site.may_say(own)):
            continue
        judged.add(site.part)
        if not is_steered(transcript, site, index) and not (wanted and site.says(wanted, not moment.wanted)):
            wanted = wanted or Wanted(own.rstrip())
            found[site.part.pointer] = _overruled(site, wanted)
    return found


def _overruled(site: Site, wanted: Wanted) -> Overruled:
    text, rule, place = site.as_json(wanted), schema_at(site.part), site.part.pointer or "the answer"
    schema = f"The schema {rule}" if rule else "The schema"
    cause = f"{schema} does not allow {text:.200} for {place}, so {site.written:.200} was written."
    if re.fullmatch(r"-?\d+\.", text):
        cause += " The point may hide .00 or a fraction: make the field a float, or use Chat, which looks on."
    return Overruled(text, site.is_invented(wanted), cause)


def is_steered(transcript: Transcript, site: Site, index: int) -> bool:
    """True if a judge wrote some of the value, or ended it, no later than this token."""
    moments = transcript.moments[min(transcript.over(site.part).start, index) : index + 1]
    return any(each.steered and not each.steered.is_harmless for each in moments)


def confidence_at(setup: Setup, now: Moment, chances: Mapping[Moment, Chance]) -> dict[str, float]:
    """By place, the probability of each scalar value that the text holds whole."""
    if not now.count:
        return {}
    transcript = Transcript(setup, now)
    known = [chances.get(each, Chance()) for each in transcript.moments]
    respelled = dict(each.respelled for each in known if each.respelled)
    return {
        part.pointer: respelled.get(transcript.offsets[part.start], chance_of(transcript, part, known))
        for part in transcript.values.parts
        if part.kind in SCALARS and transcript.offsets[part.end] <= transcript.ends[-1]
    }


def chance_of(transcript: Transcript, part: Part, known: list[Chance]) -> float:
    """The product over its tokens. A number must also end: `36` is not likely where `365` is."""
    tokens = transcript.over(part)
    chance = math.prod(known[index].token for index in tokens)
    is_open = part.kind == "number" and transcript.start_of(tokens.stop) == transcript.offsets[part.end]
    return chance * known[tokens.stop].no_more_digits if is_open and tokens.stop < len(known) else chance
