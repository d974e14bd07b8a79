"""Put a text in place of the end of a constrained one, by asking the constraint what it allows."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import replace
from typing import Protocol

import numpy as np

from nobody_sampler.masking.matching import Position
from nobody_sampler.sampling.meaning.findings import Transcript, is_free, text_of
from nobody_sampler.sampling.meaning.reading import Slot, Wanted
from nobody_sampler.sampling.meaning.respelling import folded, spellings, wants_null
from nobody_sampler.sampling.meaning.values import Site, shared_length
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.biases import BiasStep
from nobody_sampler.steps.logits_view import candidates_of
from nobody_sampler.steps.processors import is_processor
from nobody_sampler.steps.weights import Floats

_VALUE_END = re.compile(r"\s*[,\]})]\n?|\s+")
_MOST_TRIES = 2000  # characters that the search for a listed string may try


class Revised(Protocol):
    """What is needed here of a `Run`, whose module imports this one."""

    @property
    def settled(self) -> Moment: ...

    def written(self, now: Moment, token: int) -> Moment | None: ...


class Writer:
    def __init__(self, setup: Setup, run: Revised) -> None:
        assert setup.guide and setup.vocabulary
        self._setup, self._run, self._router = setup, run, setup.guide.router
        self._width = len(setup.vocabulary)
        self._trie = self._router.masker.engine.splitter.trie
        self._markers = {
            setup.vocabulary.tokens[each]: each for each in setup.spelled if each not in setup.end_ids
        }

    def _tokens(self, text: bytes) -> list[int] | None:
        """The longest token first, as tokenizers split digits, and a marker as its special token."""
        tokens, start = [], 0
        while start < len(text):
            cut = min(
                (at for each in self._markers if (at := text.find(each, start)) >= 0), default=len(text)
            )
            ways = [
                (token, start + len(each))
                for each, token in self._markers.items()
                if text.startswith(each, start)
            ]
            if not (ways := ways or self._trie.prefixes(text[:cut], start)):
                return None
            token, start = ways[-1]
            tokens.append(token)
        return tokens

    def _after(self, position: Position | None, text: str | bytes) -> Position | None:
        """The constraint's position after a text, whatever the judges say; None if it is not allowed."""
        tokens = self._tokens(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))
        for token in tokens or ():
            state = position and self._router.step(position, token)
            position = Position(state, token, position) if state else None
        return None if tokens is None else position

    def respelled(self, transcript: Transcript, site: Site, wanted: Wanted, own: str) -> Moment | None:
        """The moment after an allowed spelling of a value, and after what ends it.

        A number needs that ending: after `5`, a mask that refuses the model's comma might pick `0`.
        """
        picked, part, head = transcript.moments[-1], site.part, transcript.text[: site.part.start]
        is_quoted = part.kind == "string" and part.notation != "tagged"
        is_over = transcript.offsets[part.end] + (not is_quoted) <= transcript.ends[-1] or not picked.text
        behind = found[0] if (found := _VALUE_END.match(own, len(wanted.text))) else ""
        start, rest = self._fork(transcript, head)
        position = self._after(start.position, rest)
        member = None if wants_null(wanted) else self._only_member(position, wanted.content, site.slot)
        for spelling in dict.fromkeys([*spellings(wanted, site.slot), *filter(None, [member])]):
            if spelling == site.written and is_over:
                return replace(picked, refused=None)
            if (after := self._after(position, spelling)) is None:
                continue
            if part.notation == "tagged":
                endings: list[str | None] = ["\n" + part.closer, part.closer]
            elif spelling.endswith(('"', "'", part.closer or '"')):
                endings = [behind, ""]
            else:
                endings = [*filter(None, (behind, behind.strip(), ",")), *self._onward(after)]
            for ending in endings:
                if revised := self.rewritten(transcript, head + spelling + (ending or ""), ending is None):
                    return revised
        return None

    def _onward(self, position: Position) -> list[str | None]:
        """The mark with which the shortest way goes on behind a bare value; None for the end of the text."""
        ending = b"".join(text_of(self._setup, token) for token in self._router.route(position) or ())
        mark = ending.decode(errors="ignore")[:1]
        return [] if mark.isalnum() or mark == "." else [mark or None]

    def rewritten(self, transcript: Transcript, text: str, then_end: bool = False) -> Moment | None:
        """The moment after `text` in place of the transcript's, or where `max_tokens` cuts it off.

        None if that takes back a settled token, or if the constraint, a ban or a judge refuses it.
        """
        moment, rest = self._fork(transcript, text)
        if (
            moment.count < self._run.settled.count
            or not (rest or then_end)
            or not self._after(moment.position, rest)
        ):
            return None
        for token in [*(self._tokens(rest) or ()), *sorted(self._setup.end_ids)[:then_end]]:
            if moment.finish:
                break
            if self._is_banned(moment, token) or (following := self._run.written(moment, token)) is None:
                return None
            moment = following
        return moment

    def _fork(self, transcript: Transcript, text: str) -> tuple[Moment, bytes]:
        """The moment to go back to for `text`, which is before the newest, and the bytes to write there."""
        shared = transcript.offsets[shared_length(transcript.text, text)]
        index = min(bisect_right(transcript.ends, shared), len(transcript.ends) - 1)
        start = transcript.moments[index].before
        assert start is not None
        return start, text.encode(errors="surrogatepass")[transcript.start_of(index) :]

    def _is_banned(self, now: Moment, token: int) -> bool:
        """True if a step such as `logit_bias` bans the token. OpenAI's clients do that with -100."""
        row = np.zeros(self._width, np.float32)
        row[token] = 50  # so that no filter drops it
        return bool(biased(self._setup, now, row)[token] <= 50 - 100)

    def _only_member(self, start: Position | None, content: str, slot: Slot) -> str | None:
        """The spelling of the one allowed string that differs from `content` only in case or separators."""
        opener, closer = slot.string("@").split("@")
        closers = [closer] if closer else ["\n" + slot.closer, slot.closer]
        letters, found = folded(content), set[str]()
        if (start := self._after(start, opener)) is None or is_free(self._setup, start):
            return None
        pending = [(start, "", 0)]
        for _ in range(_MOST_TRIES):
            if not pending or len(found) > 1:
                return slot.string(found.pop()) if len(found) == 1 else None
            position, text, done = pending.pop()
            if done == len(letters):
                found |= {text for each in closers if self._after(position, each)}
                continue
            may_part = done and re.fullmatch(r"(?!\d\d)[^\W_]{2}", letters[done - 1 : done + 1])
            for gap in ("", " ", "_", "-") if may_part else ("",):
                for piece in {gap + letters[done], gap + letters[done].upper()}:
                    spelled = slot.string(piece).removeprefix(opener).removesuffix(closer)
                    if following := self._after(position, spelled):
                        pending.append((following, text + piece, done + 1))
        return None


def biased(setup: Setup, now: Moment, row: Floats) -> Floats:
    """A row after the steps with which the user favours or bans tokens: biases, and processors."""
    steps = [
        slot for part, slot in setup.running if slot and (isinstance(part, BiasStep) or is_processor(part))
    ]
    if not steps:
        return row
    setup.history.seek(now)
    candidates, pick = candidates_of(row), setup.new_pick(now, len(row), None)
    for slot in steps:
        candidates = slot.runner.apply(candidates, pick)
    return candidates.listed().spread(len(row))
