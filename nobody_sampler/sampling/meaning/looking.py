"""The look aside: where the mask refuses the model's best token in a value, let it finish that value freely.

    written   {"due": "14        refused: ` March`
    aside      March 2025",      greedy, with no mask, and never shown
    written   {"due": "2025-03-14",

If no spelling of the value is allowed, the mask's pick stands, and its moment keeps the aside for
`overruled`. A look costs one pass of the model for each of its tokens.
"""

from __future__ import annotations

import math
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nobody_sampler.errors import LimitError
from nobody_sampler.sampling.meaning.findings import Aside, Chance, Transcript, is_steered, text_of
from nobody_sampler.sampling.meaning.reading import Wanted, read_open_string, read_value
from nobody_sampler.sampling.meaning.respelling import spellings, wants_null
from nobody_sampler.sampling.meaning.values import Site
from nobody_sampler.sampling.meaning.writing import Revised, Writer
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.vocabulary import derived

_SHORT_LOOK, _LONG_LOOK = 32, 128  # tokens; the long one is for a string that only lacks escapes
_LOOKED_AT_FIRST, _LOOKED_PER_TOKEN = (
    256,
    4,
)  # a reply may spend so many passes on looks, and more as it grows
_PARSED_AT_FIRST, _PARSED_PER_BYTE = 1_000_000, 200  # likewise for the bytes read to find the looks' places
_MOST_HELD = 48  # bytes that a stream waits for
# Behind one of these, nothing in front of it is respelled. It takes in the next value's opening quote.
_BETWEEN_VALUES = re.compile(rb"""(?:(?<!\d):|[=>\[\]{}]|(?<!["']),\s)\s*["']?|,\s*["']""")
_RAW_WINDOWS_PATH = re.compile(
    rb"""(?<=["'][A-Za-z]:)\\(?!\\)[^"']*$"""
)  # its `\t` may turn out to be no tab
_VALUE_END = re.compile(r"\s*[,\]})]\n?|\s+")


class LookAside:
    """A reviser for a run under a JSON schema or tools.

    Args:
        room: how many generated tokens the model's context holds.

    Attributes:
        chances: the model's probabilities at each moment, for `confidence`.
    """

    def __init__(self, setup: Setup, run: Revised, room: float) -> None:
        assert setup.vocabulary is not None
        self.chances: dict[Moment, Chance] = {}
        self._setup, self._writer, self._run, self._room = setup, Writer(setup, run), run, room
        self._number_tokens = derived(setup.vocabulary, _number_tokens)
        self._looked = self._parsed = 0

    def settled(self, now: Moment) -> int:
        """How many tokens stand in front of a value that may yet be respelled. Free text is never held."""
        tail = bytes(self._setup.history.seek(now).written[-_MOST_HELD:])
        if path := _RAW_WINDOWS_PATH.search(tail):
            kept = path.start()
        elif self._writer.is_free(now.position):
            return now.count
        else:
            kept = max((found.end() for found in _BETWEEN_VALUES.finditer(tail)), default=0)
        size = now.size - len(tail) + kept
        while now.size > size and now.before is not None:
            now = now.before
        return now.count

    def revise(self, picked: Moment, row: Floats) -> Generator[list[int], Floats, Moment | None]:
        """The moment after a respelled value; or `picked` with what the model wanted; or None."""
        now, refused = picked.before, picked.refused
        assert now is not None
        shares = _probabilities(row)
        ends_number = 1 - float(shares[self._number_tokens].sum()) if now.text[-1:].isdigit() else 1.0
        self.chances[picked] = Chance(float(shares[picked.token]), max(ends_number, 0.0))
        if refused is None or picked.steered or (place := self._place(picked)) is None:
            return None
        transcript, site = place
        index, tokens = len(transcript.moments) - 1, self._setup.history.seek(now).generated.copy()
        is_free = self._writer.is_free(now.position)
        lacks_escape = site.part.kind == "string" and (is_free or site.refused_at >= len(site.written) > 0)
        last = min(
            now.count + (_LONG_LOOK if lacks_escape and not site.is_alone else _SHORT_LOOK), self._room
        )

        text, token, own_chances = b"", refused, list[tuple[int, float]]()
        while True:
            own_chances.append((len(transcript.own_text(site, index, text)), float(shares[token])))
            aside = Aside(text := text + (piece := text_of(self._setup, token)), not piece)
            own = transcript.own_text(site, index, text)
            wanted = read_value(own, site.slot, site.refused_at, aside.is_all)
            tokens = [*tokens, token]
            if wanted or aside.is_all or len(tokens) >= last or site.is_other_text(own):
                break
            token = int((shares := _probabilities((yield tokens))).argmax())
        self._looked += len(tokens) - picked.count

        revised = None
        if wanted and wanted.text and not site.is_other_text(own):
            revised = self._respelled(transcript, site, wanted, own)
        elif (
            not (wanted or aside.is_all)
            and lacks_escape
            and (start := read_open_string(own, site.slot, is_free))
        ):
            revised = self._rewritten(transcript, transcript.text[: site.start] + start)
        if revised is None or revised is picked:
            self.chances[noted := replace(picked, wanted=aside)] = self.chances[picked]
            revised = noted
            if not (wanted and site.says(wanted, False)):
                return noted
        earlier = [
            self.chances.get(transcript.moments[at], Chance()).token
            for at in transcript.over(site.part)
            if at < index
        ]
        chance = math.prod(
            earlier + [share for at, share in own_chances if at < len(wanted.text if wanted else own)]
        )
        self.chances[revised] = Chance(respelled=(transcript.offsets[site.part.start], chance))
        return revised

    def _place(self, picked: Moment) -> tuple[Transcript, Site] | None:
        """The value in which the best token was refused, if a look is due there."""
        now, refused = picked.before, picked.refused
        assert now is not None and refused is not None
        is_spacing = text_of(self._setup, refused).strip() in (b"", picked.text.strip())
        if is_spacing and now.text[-1:] in b"{[,: \t\n":
            return None
        if self._looked > _LOOKED_AT_FIRST + _LOOKED_PER_TOKEN * now.count:
            return None
        if self._parsed > _PARSED_AT_FIRST + _PARSED_PER_BYTE * now.size:
            return None
        self._parsed += now.size
        with suppress(LimitError):
            transcript = Transcript(self._setup, picked)
            index = len(transcript.moments) - 1
            if (site := transcript.site(index)) is None or is_steered(transcript, site, index):
                return None
            for earlier in range(max(transcript.over(site.part).start - 1, 0), index):
                aside, other = transcript.moments[earlier].wanted, transcript.site(earlier)
                if aside and other and other.part is site.part:
                    own = transcript.own_text(other, earlier, aside.text)
                    if not other.is_other_text(own):
                        return None  # what the model writes after it was overruled is not what it wanted
            return transcript, site
        return None

    def _respelled(self, transcript: Transcript, site: Site, wanted: Wanted, own: str) -> Moment | None:
        """The moment after an allowed spelling of the value, and after what ends it."""
        picked, part, head = transcript.moments[-1], site.part, transcript.text[: site.part.start]
        is_quoted = part.kind == "string" and part.notation != "tagged"
        is_over = transcript.offsets[part.end] + (not is_quoted) <= transcript.ends[-1] or not picked.text
        for spelling in dict.fromkeys(self._spellings(transcript, site, wanted)):
            if spelling == site.written and is_over:
                return picked
            start, rest = self._writer.fork(transcript, head + spelling)
            if self._writer.after(start.position, rest) is None:
                continue
            behind = _VALUE_END.match(own, len(wanted.text))
            if part.notation == "tagged":
                endings = ["\n" + part.closer, part.closer]
            else:
                endings = [behind[0], behind[0].strip() or ","] if behind else []
                endings += (
                    [""]
                    if spelling.endswith(('"', "'", part.closer or '"'))
                    else [*",]})", *self._onward(start, rest)]
                )
            for ending in endings:
                then_end = not ending and not spelling.endswith(('"', "'", part.closer or '"'))
                if revised := self._rewritten(transcript, head + spelling + ending, then_end):
                    return revised
        return None

    def _spellings(self, transcript: Transcript, site: Site, wanted: Wanted) -> Iterator[str]:
        yield from spellings(wanted, site.slot)
        start, rest = self._writer.fork(transcript, transcript.text[: site.part.start])
        member = self._writer.only_member(self._writer.after(start.position, rest), wanted.content, site.slot)
        if member is not None and not wants_null(wanted):
            yield site.slot.string(member)

    def _onward(self, start: Moment, value: bytes) -> list[str]:
        """What follows a bare value that stands in no object or list: some text, or with "" the end."""
        guide, position = self._setup.guide, self._writer.after(start.position, value)
        assert guide is not None and position is not None
        ending = b"".join(text_of(self._setup, token) for token in guide.router.route(position) or ())
        first = ending.decode(errors="ignore")[:1]
        return [] if first.isalnum() or first == "." else [first]

    def _rewritten(self, transcript: Transcript, text: str, then_end: bool = False) -> Moment | None:
        start, rest = self._writer.fork(transcript, text)
        if start.count < self._run.settled.count or not (rest or then_end):
            return None
        return self._writer.write(start, rest, then_end)


def _probabilities(row: Floats) -> Floats:
    if not np.isfinite(top := row.max()):  # a token that the mask refuses may have any logit
        top = (row := np.nan_to_num(row, nan=-1e30, posinf=1e30, neginf=-1e30)).max()
    shares: Floats = np.exp(row - top)
    shares /= shares.sum()
    return shares


def _number_tokens(vocabulary: Vocabulary) -> list[int]:
    """The tokens that would make a number longer."""
    return [token for token, text in enumerate(vocabulary.texts) if text[:1].isdigit() or text == b"."]
