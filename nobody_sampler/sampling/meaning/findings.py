"""What a sequence's moments say about its values: which were overruled, and how likely each was."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

from nobody_sampler.constraints.parts import SCALARS, Part, byte_offsets
from nobody_sampler.constraints.places import schema_at
from nobody_sampler.errors import LimitError
from nobody_sampler.masking.matching import Position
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


def is_free(setup: Setup, position: Position | None) -> bool:
    """True in a string or text that may hold anything. No number, date or mark goes on with a tilde."""
    assert setup.guide and setup.vocabulary
    tilde = setup.vocabulary.id_of(b"~")
    return position is not None and tilde is not None and bool(setup.guide.router.step(position, tilde))


def is_suspect(setup: Setup, moment: Moment) -> bool:
    """False where the mask plainly changed no value, as in whitespace. That spares most answers a parse."""
    if moment.refused is None or moment.steered or (before := moment.before) is None:
        return False
    refused, written = text_of(setup, moment.refused).strip(), moment.text.strip()
    if refused in (b"", written) and before.text[-1:] in b"{[,: \t\n":
        return is_free(setup, before.position)
    return before.size > 0 or not written.startswith(b"{") or refused[:1] in b"nN"


class Transcript:
    """A constrained text up to a moment, finished if need be, with its values and its tokens' places.

    Attributes:
        offsets: where each character starts, in bytes.
        ends: where the token of each of `moments` ends, in bytes.
    """

    def __init__(self, setup: Setup, now: Moment) -> None:
        assert setup.guide and setup.constraint and setup.vocabulary and now.position
        self.setup, self.text = setup, setup.guide.decisions(now.position, [], setup.spelled)[0]
        self.values, self.data = Values(self.text, setup.constraint.parts(self.text)), self.text.encode()
        self.offsets = byte_offsets(self.text)
        self.moments = now.constrained()
        first = self.moments[0]
        dropped = setup.vocabulary.strips_leading_space and first.text.startswith(b" ")
        self.ends = [each.size - first.size + len(first.text) - dropped for each in self.moments]

    @classmethod
    def at(cls, setup: Setup, now: Moment) -> Self | None:
        """None if the text, or the rest that it needs, is too long to read."""
        try:
            return cls(setup, now)
        except LimitError:
            return None

    def start_of(self, index: int) -> int:
        return self.ends[index - 1] if index else 0

    def over(self, part: Part) -> range:
        """The indexes of the tokens that hold some of a part."""
        last = bisect_left(self.ends, self.offsets[part.end])
        return range(bisect_right(self.ends, self.offsets[part.start]), min(last + 1, len(self.ends)))

    def site(self, index: int) -> Site | None:
        """The value in which the best token was refused at this index, unless a judge steered in it."""
        refused = self.moments[index].refused
        site = None if refused is None else self.values.site(*self._with(index, text_of(self.setup, refused)))
        is_steered = site and bisect_left(self._steered, self.over(site.part).start) < bisect_right(
            self._steered, index
        )
        return None if is_steered else site

    @cached_property
    def _steered(self) -> list[int]:
        return [at for at, each in enumerate(self.moments) if each.steered and not each.steered.is_harmless]

    def own_text(self, site: Site, index: int, aside: bytes) -> str:
        """The model's text from the start of its value, if `aside` stood in place of a token."""
        offset, text = self._with(index, aside)
        own = self.text[site.start : offset] + text[max(site.start - offset, 0) :]
        return own if site.refused_at else own.lstrip()

    def _with(self, index: int, aside: bytes) -> tuple[int, str]:
        """The character in which a token starts, and the text from there with `aside` for the token."""
        start = self.start_of(index)
        offset = bisect_right(self.offsets, start) - 1
        return offset, (self.data[self.offsets[offset] : start] + aside).decode(errors="replace")


def overruled_at(setup: Setup, now: Moment) -> dict[str, Overruled]:
    """By place, the values that the mask changed. One that a judge steered is in `altered` instead."""
    is_due = has_values(setup) and any(is_suspect(setup, each) for each in now.generated())
    if not is_due or (transcript := Transcript.at(setup, now)) is None:
        return {}
    found: dict[str, Overruled] = {}
    judged: set[Part] = set()
    for index, moment in enumerate(transcript.moments):
        site = transcript.site(index) if is_suspect(setup, moment) else None
        if site is None or site.part in judged or moment.refused is None:
            continue
        aside = moment.wanted or Aside(text_of(setup, moment.refused), moment.refused in setup.end_ids)
        own = transcript.own_text(site, index, aside.text)
        if site.is_other_text(own):
            continue
        wanted = read_value(own, site.slot, site.refused_at, aside.is_all)
        if site.may_say(own) if wanted is None else not wanted.text:
            continue  # nothing shows that the model wanted another value, but a later refusal may
        judged.add(site.part)
        if not (wanted and site.says(wanted, not moment.wanted)):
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


def confidence_at(setup: Setup, now: Moment, chances: Mapping[Moment, Chance]) -> dict[str, float]:
    """By place, the probability of each scalar value that the text holds whole."""
    if not now.count or (transcript := Transcript.at(setup, now)) is None:
        return {}
    known = [chances.get(each, Chance()) for each in transcript.moments]
    respelled = dict(each.respelled for each in known if each.respelled)
    return {
        part.pointer: respelled.get(transcript.offsets[part.start], _chance_of(transcript, part, known))
        for part in transcript.values.parts
        if part.kind in SCALARS and transcript.offsets[part.end] <= transcript.ends[-1]
    }


def _chance_of(transcript: Transcript, part: Part, known: list[Chance]) -> float:
    """The product over its tokens. A number must also end: `36` is not likely where `365` is."""
    tokens = transcript.over(part)
    chance = math.prod(known[index].token for index in tokens)
    is_open = part.kind == "number" and transcript.start_of(tokens.stop) == transcript.offsets[part.end]
    return chance * known[tokens.stop].no_more_digits if is_open and tokens.stop < len(known) else chance
