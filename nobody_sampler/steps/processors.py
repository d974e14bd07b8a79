"""Users' own shift steps, after Ferrum's protocol: a processor edits all the logits in place.

That costs a few passes over the vocabulary for each processor, which the built-in steps avoid.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.checks import shown
from nobody_sampler.errors import ConfigError, LogitsError
from nobody_sampler.steps.base import ProcessorPriority, Tracker
from nobody_sampler.steps.candidates import Candidates, saturated
from nobody_sampler.steps.pick import Pick


@dataclass(eq=False)
class SamplingContext:
    """What a processor is given for one pick.

    Attributes:
        logits: one for each token id, to be edited in place. `-inf` marks a token that is dropped.
        step: how many tokens have been generated.
        sampling_params: the chain's settings, in the shape of a preset.
        previous_tokens: the history, with the prompt if the chain was given it.
        token_frequencies: how often each token occurs in the history.
        metadata: empty at the start of each pick, and shared by its processors.
    """

    logits: NDArray[np.float32]
    step: int = 0
    sampling_params: Mapping[str, Any] = field(default_factory=dict)
    previous_tokens: Sequence[int] = ()
    token_frequencies: Mapping[int, int] = field(default_factory=dict)
    metadata: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.token_frequencies:  # as when a processor is tried out by hand
            self.token_frequencies = MappingProxyType(Counter(self.previous_tokens))

    @property
    def vocab_size(self) -> int:
        """How many logits there are."""
        return len(self.logits)

    def get_logit(self, token: int) -> float | None:
        """The token's logit, or `None` if the id is out of range."""
        return float(self.logits[token]) if 0 <= token < self.vocab_size else None

    def set_logit(self, token: int, logit: float) -> bool:
        """Set the token's logit, and say whether the id is in range."""
        if not 0 <= token < self.vocab_size:
            return False
        self.logits[token] = logit
        return True

    def mask_tokens(self, tokens: Iterable[int]) -> None:
        """Ban the tokens. Ids out of range are skipped."""
        self.logits[[token for token in tokens if 0 <= token < self.vocab_size]] = -np.inf


@runtime_checkable
class LogitsProcessor(Protocol):
    """A custom shift step: any object with `process`. Subclassing this is optional.

    It may have a `name` (by default its class's) and a `priority` (by default `NORMAL`), as attributes or
    methods. A token that is already dropped stays dropped, whatever the processor writes.
    """

    if not TYPE_CHECKING:  # as a member of the protocol, `priority` would be required

        def __init_subclass__(cls, **options):
            super().__init_subclass__(**options)
            cls.priority = getattr(cls, "priority", ProcessorPriority.NORMAL)

    @abstractmethod
    def process(self, ctx: SamplingContext) -> None:
        """Edit `ctx.logits` in place. An exception aborts the pick and leaves the chain as it was."""


def is_processor(value: object) -> TypeGuard[LogitsProcessor]:
    """Whether `value` can serve as a `LogitsProcessor`."""
    return not isinstance(value, type) and callable(getattr(value, "process", None))


def _declared(step: object, attribute: str, default: object) -> Any:
    value = getattr(step, attribute, default)
    return value() if callable(value) else value


def name_of(step: object) -> str:
    """The name of a step or a processor."""
    return str(_declared(step, "name", type(step).__name__))


def priority_of(step: object) -> int:
    """The priority of a step or a processor."""
    priority = _declared(step, "priority", ProcessorPriority.NORMAL)
    if not isinstance(priority, int):
        raise ConfigError(
            f"{shown(priority)} is not a priority.",
            place=f"{name_of(step)}.priority",
            remedy="Use ProcessorPriority.HIGH, NORMAL or LOW.",
        )
    return priority


class Processing(Tracker):
    """Runs a user's processor as a step."""

    def __init__(self, processor: LogitsProcessor) -> None:
        super().__init__()
        self._processor = processor
        self._frequencies: Counter[int] = Counter()

    def push(self, token: int) -> None:
        super().push(token)
        self._frequencies[token] += 1

    def pop(self) -> None:
        token = self.history.pop()
        self._frequencies[token] -= 1
        if not self._frequencies[token]:
            del self._frequencies[token]

    def apply(self, candidates: Candidates, pick: Pick) -> Candidates:
        before, name = candidates.listed(), name_of(self._processor)
        context = SamplingContext(
            before.spread(pick.width),
            pick.position,
            pick.settings(),
            tuple(self.history),
            MappingProxyType(self._frequencies),
            pick.metadata,
        )
        self._processor.process(context)
        written = np.asarray(context.logits)
        if written.shape != (pick.width,) or not written.max() < np.inf:
            raise LogitsError(
                "The processor left NaN or +inf among the logits, or changed their shape.",
                place=name,
                remedy="Write finite logits, or -inf to ban a token. Dropped tokens come to it as -inf.",
            )
        logits = written[before.ids].astype(np.float64)
        banned = logits == -np.inf
        after = before.with_logits(saturated(np.where(banned, before.logits, logits)))
        return pick.ban(after, before.ids[banned], name)
