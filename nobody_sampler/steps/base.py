"""What a step is: a frozen value that holds parameters and a rule.

Running state lives in the chain. A shift step with no state is its own `Rule`; one that looks at
the history hands the chain a `Tracker`. A terminal's state is one number, which the chain keeps.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from array import array
from enum import IntEnum
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from nobody_sampler.errors import ConfigError
from nobody_sampler.steps.candidates import Candidates
from nobody_sampler.steps.model import Model
from nobody_sampler.steps.pick import Pick, Setting


class ProcessorPriority(IntEnum):
    """Where `processors(...)` puts a step: higher priorities run first."""

    LOW = 1  # temperature
    NORMAL = 2  # filters
    HIGH = 3  # masks and penalties


class Rule(Protocol):
    """A shift step as a chain runs it."""

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """The candidates after the step. Changes no state."""


class Tracker(ABC):
    """A rule that keeps a summary of the history up to date, so that a pick need not read it all."""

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
            if isinstance(value, array | list | dict | np.ndarray):
                setattr(twin, name, copy.copy(value))
        return twin


class Step(Model):
    """A shift step or a terminal. Its first field is its main parameter, and may be given by position."""

    name: ClassVar[str]
    other_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, *main: Any, **values: Any) -> None:
        first = list(type(self).model_fields)[:1]
        if len(main) > len(first) or (main and first[0] in values):
            raise ConfigError(
                "Only a step's first parameter can be given by position, and only once.",
                place=self.name,
                remedy=f"Name the parameters: {', '.join(type(self).model_fields) or 'it has none'}.",
            )
        super().__init__(**dict(zip(first, main, strict=False)), **values)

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
        return {self.name: parameters if len(parameters) > 1 else next(iter(parameters.values()))}


class ShiftStep(Step):
    """A step that drops tokens or changes their logits."""

    priority: ClassVar[ProcessorPriority] = ProcessorPriority.NORMAL

    @property
    def is_off(self) -> bool:
        """Whether these parameters make it do nothing. A chain skips such a step."""
        return False

    @property
    def token_ids(self) -> tuple[int, ...]:
        """The ids that the parameters name, which must be in the vocabulary."""
        return ()

    @abstractmethod
    def start(self, setting: Setting) -> Rule:
        """The step's rule, with no history."""


class StatelessStep(ShiftStep):
    """A shift step that needs nothing but the candidates."""

    def start(self, setting: Setting) -> Rule:
        return self

    @abstractmethod
    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        """The candidates after the step."""


class Terminal(Step):
    """The step that picks the token."""

    def initial_state(self) -> float:
        """The state at the start and after a reset."""
        return 0.0

    def distribution(self, candidates: Candidates, state: float, width: int) -> Candidates:
        """What the token is drawn from, given logits of this `width`."""
        return candidates

    def choose(self, candidates: Candidates, state: float, pick: Pick) -> tuple[int, float]:
        """A token, and the state to go on with if it is accepted."""
        return self.distribution(candidates, state, pick.width).draw(pick.uniform()), state
