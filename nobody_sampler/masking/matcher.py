"""One sequence's way through a compiled constraint."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.errors import ConfigError, TokenRejectedError
from nobody_sampler.masking.completion import forced_bytes
from nobody_sampler.masking.guide import Guide
from nobody_sampler.masking.mask import TokenMask
from nobody_sampler.masking.masker import Position
from nobody_sampler.masking.parser import State

_INT32 = np.dtype(np.int32)


class Matcher:
    """Says which tokens may come next, and follows those that do. Get one from `compiled.matcher()`."""

    __slots__ = ("_guide", "_position", "_quick_below", "_row_shape")

    def __init__(self, guide: Guide, position: Position | None = None) -> None:
        self._guide = guide
        self._position = position or guide.masker.start()
        # Ids below this need no more checks than the masker's.
        self._quick_below = 0 if guide.careful else len(guide.masker.vocabulary)
        self._row_shape = (guide.masker.engine.word_count,)

    @property
    def can_end(self) -> bool:
        """Is the text so far a whole match? False again once an end token has been accepted."""
        return self._position[0].can_end

    @property
    def finished(self) -> bool:
        """Has an end token been accepted?"""
        return self._position[0] is self._guide.masker.finished

    def mask(self) -> TokenMask:
        """The tokens that may come next. End tokens are among them when `can_end`."""
        return self._position[0].mask or self._guide.mask(self._position)

    def allowed_ids(self) -> list[int]:
        """The same, as ascending ids."""
        allowed: list[int] = self.mask().ids().tolist()
        return allowed

    def fill_bitmask(self, out: NDArray[np.int32]) -> None:
        """The same, into a row of int32: token t is bit `t & 31` of word `t >> 5`, and 1 is allowed.

        A row that is wider than the vocabulary needs is cleared beyond it.
        """
        mask = self._position[0].mask or self._guide.mask(self._position)
        try:
            if out.shape == self._row_shape and out.dtype is _INT32:
                mask.write(out)
                return
        except (AttributeError, TypeError, ValueError):  # not an array, not contiguous, or read-only
            pass
        row = self._checked_row(out)
        row[: self._row_shape[0]] = mask.words
        row[self._row_shape[0] :] = 0

    def _checked_row(self, out: Any) -> NDArray[np.int32]:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(out, torch.Tensor) and out.is_cpu and out.dtype == torch.int32:
            out = out.numpy()
        (words,) = self._row_shape
        if isinstance(out, np.ndarray) and out.dtype in (np.int32, np.uint32) and out.flags.writeable:
            row = out[0] if out.ndim == 2 and len(out) == 1 else out
            if row.ndim == 1 and len(row) >= words:
                return row.view(np.int32)
        found = f"{out.dtype} of shape {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ConfigError(
            f"A bitmask must be one writable row of at least {words} int32 values, not {found}.",
            place="fill_bitmask(out)",
            remedy=f"Pass numpy.empty({words}, numpy.int32), or one row of a batch of them.",
        )

    def accept(self, token: int) -> None:
        """Move on by one token. One that is not allowed raises `TokenRejectedError` and changes nothing."""
        position, state = self._position, None
        if type(token) is int and 0 <= token < self._quick_below:
            state = position[0].next.get(token) or self._guide.masker.step(position, token)
        if state is None:
            token, state = self._checked_step(token)
        self._position = (state, token, position)

    def _checked_step(self, token: Any) -> tuple[int, State]:
        try:
            index = operator.index(token)
        except TypeError:
            raise self._rejection(f"{token!r} is not a token id.") from None
        masker = self._guide.masker
        if not 0 <= index < len(masker.vocabulary.tokens):
            raise self._rejection(f"Token {index} is outside the vocabulary of {len(masker.vocabulary):,}.")
        state = self._guide.step(self._position, index)
        if state is not None:
            return index, state
        if self.finished:
            raise self._rejection(f"Token {index} comes after the end token.", "Call reset() or rollback(n).")
        what = "ends the text, which is not complete" if index in masker.end_ids else "breaks the constraint"
        raise self._rejection(f"Token {index} ({masker.vocabulary.tokens[index]!r}) {what}.")

    def _rejection(
        self, cause: str, remedy: str = "Pick one of the tokens in the mask."
    ) -> TokenRejectedError:
        text = self._guide.masker.recent(self._position)(40)[-40:].decode(errors="replace")
        return TokenRejectedError(
            cause, place=f"the token after {text!r}" if text else "the start", remedy=remedy
        )

    def rollback(self, n: int = 1) -> None:
        """Take back the last `n` tokens, an end token included."""
        position: Position | None = self._position if isinstance(n, int | np.integer) and n >= 0 else None
        taken = 0
        while position is not None and taken < n:
            position, taken = position[2], taken + 1
        if position is None:
            raise ConfigError(
                f"Cannot take back {n!r} tokens" + (f": only {taken - 1} were accepted." if taken else "."),
                place="rollback(n)",
                remedy="Pass a whole number from 0 to the number of tokens accepted.",
            )
        self._position = position

    def fork(self) -> Matcher:
        """A matcher that goes on from here by itself."""
        return Matcher(self._guide, self._position)

    def __copy__(self) -> Matcher:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Matcher:
        return self.fork()

    def reset(self) -> None:
        self._position = self._guide.masker.start()

    def forced_bytes(self) -> bytes:
        """What must come next, up to 4,096 bytes at a time. It may end inside a character."""
        masker, (state, _, previous) = self._guide.masker, self._position
        recent = masker.recent(self._position)
        if previous is not None or not masker.vocabulary.strips_leading_space:
            return masker.run(forced_bytes, masker.parser, state, recent)
        forced = masker.run(forced_bytes, masker.parser, masker.text_start(), recent)
        return b" " + forced if forced.startswith(b" ") else forced  # the decoder will drop the first space

    def completion(self) -> bytes:
        """A short string of bytes that finishes the text; empty if it is finished or may be."""
        guide, vocabulary = self._guide, self._guide.masker.vocabulary
        if self.finished:
            return b""
        if guide.careful:
            return b"".join(vocabulary.tokens[token] for token in guide.route(self._position) or ())
        return guide.completion(self._position).text(vocabulary)
