"""A step counter, so that a hostile source costs one quick error.

A step is about a microsecond of Python. Loops whose length a source controls call `spend`;
each entry point opens a `Work` that says how much may be spent.
"""

from __future__ import annotations

from contextvars import ContextVar
from types import TracebackType

from nobody_sampler.errors import LimitError
from nobody_sampler.limits import Limits

_current: ContextVar[Work | None] = ContextVar("work", default=None)


class Work:
    """Allows as many steps as the field `limit` of `limits` says, inside a `with` block."""

    __slots__ = ("_limit", "_limits", "_outer", "_place", "left")

    def __init__(self, limits: Limits, limit: str, place: str) -> None:
        self._limits = limits
        self._limit = limit
        self._place = place
        self.left: int = getattr(limits, limit)

    def __enter__(self) -> None:
        self._outer = _current.set(self)

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        _current.reset(self._outer)
        if kind is RecursionError:
            raise LimitError(
                "The constraint nests or refers to itself too deeply to be followed.",
                place=self._place,
                remedy="Flatten its groups or its chains of references.",
            ) from None

    def exhausted(self) -> LimitError:
        return self._limits.exceeded(self._limit, "The constraint takes too much work", self._place)


def spend(steps: int = 1) -> None:
    """Count work, and raise `LimitError` once the open `Work` has none left."""
    work = _current.get()
    if work is not None:
        work.left -= steps
        if work.left < 0:
            raise work.exhausted()
