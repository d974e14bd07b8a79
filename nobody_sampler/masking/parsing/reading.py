"""Run a grammar over a whole text, with no vocabulary, and say where it stops matching."""

from __future__ import annotations

from dataclasses import dataclass

from nobody_sampler.caches import PROCESS, Cache, Ceiling
from nobody_sampler.limits import Limits
from nobody_sampler.masking.automata import TokenLexeme
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.work import Work

from .completion import forced_bytes, next_bytes
from .nodes import Fragment, Recent
from .parser import Parser, State, Thread

_CHUNK = 16  # characters read at a time, each chunk with the work allowed for one token
_MOST_OPTIONS = 16
_NON_ASCII = "certain characters beyond ASCII"


@dataclass(frozen=True)
class Mismatch:
    """Where a text stops matching.

    Attributes:
        offset: how many characters matched; the whole length if the text just ends too early.
        expected: what could come there, ready to show.
        can_end: the text could have ended there.
    """

    offset: int
    expected: list[str]
    can_end: bool


class TextParser(Parser):
    """A parser that takes tokens as they are spelled. It must stop at each character where one can begin."""

    def state(self, threads: tuple[Thread, ...], can_end: bool) -> State:
        spelled = [
            (lexeme.as_text() if isinstance(lexeme, TokenLexeme) else lexeme, node, frame)
            for lexeme, node, frame in threads
        ]
        return super().state(tuple(dict.fromkeys(spelled)), can_end)


class TextReader:
    """Reads as much of a text as matches."""

    def __init__(self, fragment: Fragment, text: str, limits: Limits) -> None:
        self._cache = Cache(PROCESS)
        self._limits = limits
        self._ceiling = Ceiling(limits.max_cache_bytes // 2, PROCESS)
        self._parser = (TextParser if fragment.references or fragment.markers else Parser)(self._cache)
        self._read = bytearray()
        self._offset = 0
        with self._work():
            self._state = self._parser.start(fragment.start)
        for size in (1,) if fragment.references else (_CHUNK, 1):
            while self._offset < len(text) and self._take(text[self._offset : self._offset + size]):
                pass
        self.matched = self._offset == len(text) and self._state.can_end

    def _work(self) -> Work:
        self._cache.touch()
        self._ceiling.enforce()
        return Work(self._limits, "max_token_steps", f"character {self._offset} of the text")

    def _recent(self, more: bytes = b"") -> Recent:
        return lambda size: bytes(self._read[-size:]) + more

    def _take(self, chunk: str) -> bool:
        data = chunk.encode(errors="surrogatepass")  # a lone surrogate then matches nothing
        with self._work():
            state = self._parser.feed(self._state, data, self._recent())[0]
        if state is not None:
            self._state = state
            self._read += data
            self._offset += len(chunk)
        return state is not None

    def mismatch(self) -> Mismatch:
        with self._work():
            return Mismatch(self._offset, self._expected(self._state), self._state.can_end)

    def _expected(self, state: State) -> list[str]:
        options = sorted(next_bytes(state))
        shown = []
        if len(options) <= _MOST_OPTIONS:
            for data in (bytes([byte]) for byte in options):
                following = self._parser.feed(state, data, self._recent())[0]
                rest = forced_bytes(self._parser, following, self._recent(data))[:40] if following else b""
                shown.append(repr(text) if (text := (data + rest).decode(errors="ignore")) else _NON_ASCII)
        else:
            for first, last in CharSet.of_ranges((byte, byte) for byte in options if byte < 0x80).ranges():
                shown.append(repr(chr(first)) if first == last else f"{chr(first)!r} to {chr(last)!r}")
            shown += [_NON_ASCII] * (options[-1] >= 0x80)
        return list(dict.fromkeys(shown))
