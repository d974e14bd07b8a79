"""Put a text in place of the end of a constrained one, by asking the constraint what it allows."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import Protocol

from nobody_sampler.masking.matching import Position
from nobody_sampler.sampling.meaning.findings import Transcript
from nobody_sampler.sampling.meaning.reading import Slot
from nobody_sampler.sampling.meaning.respelling import folded
from nobody_sampler.sampling.meaning.values import shared_length
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup

_MOST_TRIES = 2000  # characters that the search for a listed string may try


class Revised(Protocol):
    """What is needed here of a `Run`, whose module imports this one."""

    @property
    def settled(self) -> Moment: ...

    def written(self, now: Moment, token: int) -> Moment | None: ...


class Writer:
    def __init__(self, setup: Setup, run: Revised) -> None:
        assert setup.guide and setup.vocabulary
        self._run, self._router, self._end_ids = run, setup.guide.router, setup.end_ids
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

    def after(self, position: Position | None, text: str | bytes) -> Position | None:
        """The constraint's position after a text, whatever the judges say; None if it is not allowed."""
        tokens = self._tokens(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))
        for token in tokens or ():
            state = position and self._router.step(position, token)
            position = Position(state, token, position) if state else None
        return None if tokens is None else position

    def is_free(self, position: Position | None) -> bool:
        """True in a string or text that may hold anything. No number, date or mark goes on with a tilde."""
        return self.after(position, "~") is not None

    def fork(self, transcript: Transcript, text: str) -> tuple[Moment, bytes]:
        """The moment to go back to for `text`, which is before the newest, and the bytes to write there."""
        data = text.encode(errors="surrogatepass")
        shared = transcript.offsets[shared_length(transcript.text, text)]
        index = min(bisect_right(transcript.ends, shared), len(transcript.ends) - 1)
        start = transcript.moments[index].before
        assert start is not None
        return start, data[transcript.start_of(index) :]

    def write(self, now: Moment, text: bytes, then_end: bool) -> Moment | None:
        """The moment after a text, or where `max_tokens` cuts it off; None if anything refuses it."""
        if self.after(now.position, text) is None:
            return None
        moment: Moment | None = now
        for token in [*(self._tokens(text) or ()), *list(self._end_ids)[:then_end]]:
            moment = moment if moment is None or moment.finish else self._run.written(moment, token)
        return moment

    def only_member(self, start: Position | None, content: str, slot: Slot) -> str | None:
        """The one string allowed here that differs from `content` only in case or separators."""
        opener, closer = slot.string("@").split("@")
        closers = [closer] if closer else ["\n" + slot.closer, slot.closer]
        letters, found = folded(content), set[str]()
        if (start := self.after(start, opener)) is None or self.is_free(start):
            return None
        pending = [(start, "", 0)]
        for _ in range(_MOST_TRIES):
            if not pending or len(found) > 1:
                return found.pop() if len(found) == 1 else None
            position, text, done = pending.pop()
            if done == len(letters):
                found |= {text for each in closers if self.after(position, each)}
                continue
            may_part = done and re.fullmatch(r"(?!\d\d)[^\W_]{2}", letters[done - 1 : done + 1])
            for gap in ("", " ", "_", "-") if may_part else ("",):
                for piece in {gap + letters[done], gap + letters[done].upper()}:
                    spelled = slot.string(piece).removeprefix(opener).removesuffix(closer)
                    if following := self.after(position, spelled):
                        pending.append((following, text + piece, done + 1))
        return None
