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
from dataclasses import replace

import numpy as np

from nobody_sampler.sampling.meaning.findings import Aside, Chance, Transcript, is_free, is_suspect, text_of
from nobody_sampler.sampling.meaning.reading import Wanted, read_open_string, read_value
from nobody_sampler.sampling.meaning.values import Site
from nobody_sampler.sampling.meaning.writing import Revised, Writer, biased
from nobody_sampler.sampling.record import Errand, Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.weights import Floats
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.vocabulary.vocabulary import derived

_SHORT_LOOK, _LONG_LOOK = 32, 128  # tokens; the long one is for a string that only lacks escapes
_LOOKED_AT_FIRST, _LOOKED_PER_TOKEN = (
    256,
    4,
)  # a reply may spend so many passes on looks, and more as it grows
_PARSED_AT_FIRST, _PARSED_PER_BYTE = 1_000_000, 400  # likewise for the bytes read to find the looks' places
_MOST_HELD = 48  # bytes that a stream waits for
# Behind one of these, nothing in front of it is respelled. It takes in the next value's opening quote.
_BETWEEN_VALUES = re.compile(rb"""(?:(?<!\d):|[=>\[\]{}]|(?<!["']),\s)\s*["']?|,\s*["']""")
_RAW_WINDOWS_PATH = re.compile(
    rb"""(?<=["'][A-Za-z]:)\\(?!\\)[^"']*$"""
)  # its `\t` may turn out to be no tab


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
        self._setup, self._writer, self._room = setup, Writer(setup, run), room
        self._number_tokens = derived(setup.vocabulary, _number_tokens)
        self._looked = self._parsed = 0

    def settled(self, now: Moment) -> int:
        """How many tokens stand in front of a value that may yet be respelled. Free text is never held."""
        tail = bytes(self._setup.history.seek(now).written[-_MOST_HELD:])
        if path := _RAW_WINDOWS_PATH.search(tail):
            kept = path.start()
        elif is_free(self._setup, now.position):
            return now.count
        else:
            kept = max((found.end() for found in _BETWEEN_VALUES.finditer(tail)), default=0)
        size = now.size - len(tail) + kept
        while now.size > size and now.before is not None:
            now = now.before
        return now.count

    def revise(self, picked: Moment, row: Floats) -> Errand[Moment | None]:
        """The moment after a respelled value; or `picked` with what the model wanted; or None."""
        now = picked.before
        assert now is not None
        shares = _probabilities(row)
        more_digits = float(shares[self._number_tokens].sum()) if now.text[-1:].isdigit() else 0.0
        self.chances[picked] = Chance(float(shares[picked.token]), max(1 - more_digits, 0.0))
        if not is_suspect(self._setup, picked):
            return None
        if biased(self._setup, now, row).argmax() != row.argmax():  # the user's steps had ruled it out
            self.chances[unrefused := replace(picked, refused=None)] = self.chances[picked]
            return unrefused
        if (place := self._place(picked)) is None:
            return None
        transcript, site = place
        is_open = is_free(self._setup, now.position)
        may_lack_escape = site.part.kind == "string" and (is_open or site.refused_at >= len(site.written) > 0)
        most = _LONG_LOOK if may_lack_escape and not site.is_alone else _SHORT_LOOK
        aside, own, wanted, chance = yield from self._look(transcript, site, shares, most)

        revised = None
        if wanted and wanted.text and not site.is_other_text(own):
            revised = self._writer.respelled(transcript, site, wanted, own)
        elif may_lack_escape and not (wanted or aside.is_all):
            start = read_open_string(own, site.slot, is_open)
            revised = (
                self._writer.rewritten(transcript, transcript.text[: site.start] + start) if start else None
            )
        if revised is None:
            self.chances[revised := replace(picked, wanted=aside)] = self.chances[picked]
        else:
            self.chances[revised] = Chance(respelled=(transcript.offsets[site.part.start], chance))
        return revised

    def _look(
        self, transcript: Transcript, site: Site, shares: Floats, most: int
    ) -> Errand[tuple[Aside, str, Wanted | None, float]]:
        """What the model writes freely; that from its value's start; the value; and its probability."""
        index, picked = len(transcript.moments) - 1, transcript.moments[-1]
        tokens, token, slot = self._setup.history.seek(picked).generated[:-1], picked.refused, site.slot
        assert token is not None
        text, own, last = b"", transcript.own_text(site, index, b""), min(len(tokens) + most, self._room)
        earlier = (transcript.moments[at] for at in transcript.over(site.part) if at < index)
        chances = [
            (0, self.chances.get(each, Chance()).token) for each in earlier
        ]  # by where each token starts
        while True:
            chances.append((len(own), float(shares[token])))
            tokens, piece = [*tokens, token], text_of(self._setup, token)
            own = transcript.own_text(site, index, text := text + piece)
            wanted = read_value(own, slot, site.refused_at, not piece)
            if wanted or not piece or len(tokens) >= last or site.is_other_text(own):
                break
            token = int((shares := _probabilities((yield tokens))).argmax())
        self._looked += len(tokens) - picked.count
        chance = math.prod(share for at, share in chances if at < len(wanted.text if wanted else own))
        return Aside(text, not piece), own, wanted, chance

    def _place(self, picked: Moment) -> tuple[Transcript, Site] | None:
        """The value in which the best token was refused, if a look is due there."""
        may_look = self._looked <= _LOOKED_AT_FIRST + _LOOKED_PER_TOKEN * picked.count
        if not may_look or self._parsed > _PARSED_AT_FIRST + _PARSED_PER_BYTE * picked.size:
            return None
        self._parsed += picked.size
        if (transcript := Transcript.at(self._setup, picked)) is None:
            return None
        index = len(transcript.moments) - 1
        if (site := transcript.site(index)) is None:
            return None
        for earlier in range(max(transcript.over(site.part).start - 1, 0), index):
            aside = transcript.moments[earlier].wanted
            other = aside and transcript.site(earlier)
            if (
                other
                and other.part is site.part
                and not other.is_other_text(transcript.own_text(other, earlier, aside.text))
            ):
                return None  # what the model writes after it was overruled is not what it wanted
        return transcript, site


def _probabilities(row: Floats) -> Floats:
    if not np.isfinite(top := row.max()):  # a token that the mask refuses may have any logit
        top = (row := np.nan_to_num(row, nan=-1e30, posinf=1e30, neginf=-1e30)).max()
    shares: Floats = np.exp(row - top)
    shares /= shares.sum()
    return shares


def _number_tokens(vocabulary: Vocabulary) -> list[int]:
    """The tokens that would make a number longer."""
    return [token for token, text in enumerate(vocabulary.texts) if text[:1].isdigit() or text == b"."]
