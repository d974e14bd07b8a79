"""Every error that the library raises. Each says where, why, and what to do instead."""

from __future__ import annotations

import copy
from typing import Any, Self

_EXCERPT_WIDTH = 100


class SamplerError(ValueError):
    """The base of all our errors.

    Attributes:
        cause: what is wrong, as a sentence.
        remedy: what to do about it, as a sentence.
        place: where, in the user's terms: `steps[1].top_k`, a JSON pointer, an argument's name.
        file, line, column: the position in a source text (from 1), where there is one.
    """

    def __init__(self, cause: str, *, place: str = "", remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place
        self.remedy = remedy
        self.file: str | None = None
        self.line: int | None = None
        self.column: int | None = None
        self._excerpt = ""

    def pointing_at(self, source: str, offset: int, length: int = 1) -> Self:
        """Return this error with the line, the column and an excerpt of `source` at `offset`."""
        offset = max(0, min(offset, len(source)))
        start = source.rfind("\n", 0, offset) + 1
        end = source.find("\n", offset)
        end = len(source) if end < 0 else end
        located = copy.copy(self)
        located.line = source.count("\n", 0, offset) + 1
        located.column = offset - start + 1
        start = max(start, offset - _EXCERPT_WIDTH // 2)
        text = source[start : min(end, start + _EXCERPT_WIDTH)]
        shown = "".join(char if char.isprintable() else " " for char in text).rstrip()
        carets = "^" * max(1, min(length, len(shown) - (offset - start)))
        gutter = " " * len(str(located.line))
        located._excerpt = f"  {located.line} | {shown}\n  {gutter} | {' ' * (offset - start)}{carets}"
        return located

    def within(self, place: str = "", *, file: str | None = None) -> Self:
        """Return this error as seen from outside: inside `place`, and in `file` unless it has one."""
        outer = copy.copy(self)
        outer.place = ", ".join(part for part in (place, self.place) if part)
        outer.file = self.file or file
        return outer

    def __str__(self) -> str:
        if self.file is not None:
            position = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        else:
            position = "" if self.line is None else f"line {self.line}, column {self.column}"
        heading = ", ".join(part for part in (position, self.place and f"at {self.place}") if part)
        return "\n".join(part for part in (heading, self._excerpt, self.cause, self.remedy) if part)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause,), self.__dict__


class ConfigError(SamplerError):
    """A sampler's settings, or the way a chain is used, are not valid."""


class ConstraintError(SamplerError):
    """A pattern, grammar or schema is not valid, or no text satisfies it."""


class UnsupportedError(ConstraintError):
    """A constraint is valid, but we cannot enforce it, so we refuse it."""


class LimitError(ConstraintError):
    """An input is past one of the `Limits`."""


class OverruledError(ConstraintError):
    """The answer is valid, but holds a value that the model did not mean. Its text can be sent back to it.

    Attributes:
        value: what `parsed(strict=False)` gives, or the tool calls.
        overruled: for each place, the JSON that the model wanted there.
    """

    value: Any
    overruled: dict[str, str]


class TokenRejectedError(SamplerError):
    """A token is not allowed here. The chain or matcher is unchanged."""


class LogitsError(SamplerError):
    """The logits cannot be sampled from."""


class BudgetWarning(UserWarning):
    """`may_shorten()` cannot be kept to, since no valid text fits in the runtime's own limit."""
