"""Bounds on the lists of a preset or a settings file whose items each cost time at every token."""

from __future__ import annotations

from collections.abc import Iterable

from nobody_sampler.errors import LimitError
from nobody_sampler.steps import Dry
from nobody_sampler.steps.breakers import used_strings

_MOST = {"steps": 1000, "stop_strings": 10_000, "stop_token_ids": 100_000}
MOST_BREAKERS = 4096


def check_length(items: object, kind: str, place: str) -> None:
    """Refuse a list with too many items of this kind. Anything that is no list is left to its reader."""
    if isinstance(items, list | tuple) and len(items) > _MOST[kind]:
        cause = f"A sampler that is read can have at most {_MOST[kind]:,} {kind.replace('_', ' ')}."
        raise LimitError(cause, place=place, remedy="Keep fewer, or add the others with to_builder().")


def check_breakers(steps: Iterable[object], place: str) -> None:
    """Refuse steps that together look for too many strings."""
    if sum(len(used_strings(step.seq_breakers)) for step in steps if isinstance(step, Dry)) > MOST_BREAKERS:
        cause = f"The dry steps together can have at most {MOST_BREAKERS:,} strings as seq_breakers."
        raise LimitError(cause, place=place, remedy="Keep fewer dry steps: one is nearly always enough.")
