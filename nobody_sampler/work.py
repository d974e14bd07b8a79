"""A step counter, so that a hostile source costs one quick error.

A step is about a microsecond of Python. Loops whose length a source controls call `spend`;
each entry point opens a `Work` that says how much may be spent.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from types import TracebackType
from typing import Any, TypeVar

from nobody_sampler.errors import LimitError
from nobody_sampler.limits import Limits

_T = TypeVar("_T")
_current: ContextVar[list[Any] | None] = ContextVar("work", default=None)  # [steps left, the Work]


class Work:
    """Allows as many steps as the field `limit` of `limits` says, inside a `with` block."""

    __slots__ = ("_limit", "_limits", "_outer", "_place", "_steps")

    def __init__(self, limits: Limits, limit: str, place: str) -> None:
        self._limits, self._limit, self._place = limits, limit, place
        self._steps: int = getattr(limits, limit)

    def run(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Call a function with a fresh allowance. Quicker than `with`, and safe to share between threads."""
        return copy_context().run(self._run, function, arguments)  # so not even Ctrl-C can leave it open

    def _run(self, function: Callable[..., _T], arguments: tuple[object, ...]) -> _T:
        _current.set([self._steps, self])
        try:
            return function(*arguments)
        except RecursionError:
            raise self._too_deep() from None

    def __enter__(self) -> None:
        self._outer = _current.set([self._steps, self])

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        _current.reset(self._outer)
        if kind is RecursionError:
            raise self._too_deep() from None

    def _too_deep(self) -> LimitError:
        return LimitError(
            "The constraint nests or refers to itself too deeply to be followed.",
            place=self._place,
            remedy="Flatten its groups or its chains of references.",
        )

    def exhausted(self) -> LimitError:
        return self._limits.exceeded(self._limit, "The constraint takes too much work", self._place)


def spend(steps: int = 1) -> None:
    """Count work, and raise `LimitError` once the open `Work` has none left."""
    work = _current.get()
    if work is not None:
        work[0] -= steps
        if work[0] < 0:
            raise work[1].exhausted()


def spent() -> int:
    """The steps that the open `Work` has counted so far."""
    work = _current.get()
    return 0 if work is None else int(work[1]._steps - work[0])
