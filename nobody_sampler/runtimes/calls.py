"""Find the runtime's own call, from inside the logits hook that it runs.

A hook is shown tokens and logits. It is not told that a new call has begun, and a prompt that repeats the
last output looks just like the next step. Nor is it told how many tokens the call allows, which it must know
to finish a constrained text in time. Both are on the stack, in the frame of the runtime's generate function.

Where no such frame is found, as in a loop of the user's own, the hook goes by the history alone.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

_IDENTITY = "<nobody_sampler call>"


class Call(NamedTuple):
    """One call of a generate function.

    Attributes:
        identity: the same object at each of its steps.
        room: how many tokens it lets through. It is read at the call's first step.
    """

    identity: object = None
    room: int | None = None


def running(module: str, functions: Collection[str]) -> Iterator[tuple[object, Mapping[str, Any]]]:
    """The identity and the variables of each call of these functions that is under way, innermost first."""
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__") == module:
            variables = frame.f_locals
            # A frame keeps an extra name for as long as it lives. Keeping the frame would keep its cache.
            yield variables.setdefault(_IDENTITY, object()), variables
