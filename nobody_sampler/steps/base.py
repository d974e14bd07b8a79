"""What a step is: a frozen value that holds parameters and a rule.

Running state lives in the chain. A shift step with no state is its own `Runner`; one that looks at
the history hands the chain a `Tracker`. A terminal's state is an immutable value, which the chain keeps.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from array import array
from enum import IntEnum
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from nobody_sampler.checks import Model
from nobody_sampler.errors import ConfigError
from nobody_sampler.steps.candidates import Candidates
from nobody_sampler.steps.pick import Environment, Pick

TerminalState = Any  # any immutable value, such as mirostat's one number


class ProcessorPriority(IntEnum):
    """Where `processors(...)` puts a step: higher priorities run first."""

    LOW = 1  # temperature
    NORMAL = 2  # filters
    HIGH = 3  # masks and penalties


class Runner(Protocol):
    """A shift step as a chain runs it."""

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """The candidates after the step. Changes no state."""


class Tracker(ABC):
    """A runner that keeps a summary of the history up to date, so that a pick need not read it all."""

    reads_prompt = True  # if not, the chain gives it only the generated tokens
    looks_back = 0  # if above 0, no token before the last so many matters, and the chain may leave those out

    def __init__(self) -> None:
        self.history = array("q")

    @abstractmethod
    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """The candidates after the step. Changes no state."""

    def push(self, token: int) -> None:
        """Add a token to the history."""
        self.history.append(token)

    def pop(self) -> None:
        """Undo the last `push`."""
        self.history.pop()

    def fork(self) -> Self:
        """A tracker that goes on independently. A subclass that nests containers copies the inner ones."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, array | bytearray | list | dict | np.ndarray):
                setattr(twin, name, copy.copy(value))
        return twin


class Step(Model):
    """A shift step or a terminal. Its first field is its main parameter, and may be given by position."""

    name: ClassVar[str]
    other_names: ClassVar[tuple[str, ...]] = ()
    is_keyed_by_id: ClassVar[bool] = False  # its main parameter is a mapping that no name can be a key of

    def __init__(self, /, *main: Any, **values: Any) -> None:
        super().__init__(**with_main(type(self), main, values))

    def __str__(self) -> str:
        parameters = self.parameters()
        first = next(iter(type(self).model_fields), None)
        written = (repr(value) if key == first else f"{key}={value!r}" for key, value in parameters.items())
        return f"{self.name}({', '.join(written)})"

    def parameters(self) -> dict[str, Any]:
        """The main parameter and the others that are not at their default, as JSON data."""
        main = set(list(type(self).model_fields)[:1])
        return self.model_dump(mode="json", include=main) | self.model_dump(
            mode="json", exclude_defaults=True
        )

    def to_data(self) -> str | dict[str, Any]:
        """The step as a preset writes it."""
        parameters = self.parameters()
        if not parameters:
            return self.name
        main, *others = parameters.values()
        # Alone, null would be read as the defaults, and a mapping as the parameters.
        is_unclear = main is None or (isinstance(main, dict) and not self.is_keyed_by_id)
        return {self.name: parameters if others or is_unclear else main}


def with_main(kind: type[Step], main: tuple[Any, ...], values: dict[str, Any]) -> dict[str, Any]:
    """`values`, and under its name the parameter that was given by position, if one was."""
    first = list(kind.model_fields)[:1]
    if len(main) > len(first) or (main and first[0] in values):
        raise ConfigError(
            "Only a step's first parameter can be given by position, and only once.",
            place=kind.name,
            remedy=f"Name the parameters: {', '.join(kind.model_fields) or 'it has none'}.",
        )
    return dict(zip(first, main, strict=False)) | values


class ShiftStep(Step):
    """A step that drops tokens or changes their logits."""

    priority: ClassVar[ProcessorPriority] = ProcessorPriority.NORMAL
    off_at: ClassVar[object] = None  # the main parameter that turns the step off; 0 also means empty

    @property
    def is_off(self) -> bool:
        """Whether these parameters make it do nothing. A chain skips such a step."""
        return any((getattr(self, main) or 0) == self.off_at for main in list(type(self).model_fields)[:1])

    @property
    def token_ids(self) -> tuple[int, ...]:
        """The ids that the parameters name, which must be in the vocabulary."""
        return ()

    def start(self, environment: Environment) -> Runner:
        """The step's runner, with no history. A step that has `process` runs as a processor instead."""
        raise ConfigError(
            f"{type(self).__name__} has no rule.", remedy="Give it a method process(self, ctx)."
        )


class StatelessStep(ShiftStep):
    """A shift step that needs nothing but the candidates."""

    def start(self, environment: Environment) -> Runner:
        return self

    @abstractmethod
    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """The candidates after the step."""


class Terminal(Step):
    """The step that picks the token."""

    def initial_state(self) -> TerminalState:
        """The state at the start and after a reset."""
        return 0.0

    def distribution(self, candidates: Candidates, state: TerminalState, width: int) -> Candidates:
        """What the token is drawn from, given logits of this `width`."""
        return candidates

    def choose(self, candidates: Candidates, state: TerminalState, pick: Pick) -> tuple[int, TerminalState]:
        """A token, and the state to go on with if it is accepted."""
        return self.distribution(candidates, state, pick.width).draw(pick.uniform()), state
