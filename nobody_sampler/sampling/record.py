"""The record of a sequence: one immutable `Moment` for each token.

A moment holds all that the next pick depends on, and points to the one before. So accepting a pick is one
assignment, which Ctrl-C cannot split; a rollback follows `before`; and a fork shares the reference.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, fields, make_dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, TypeVar

from nobody_sampler.masking.matching import Position
from nobody_sampler.sampling.phrase_guard import Phrases
from nobody_sampler.sampling.stops import Stops
from nobody_sampler.steps.base import TerminalState
from nobody_sampler.steps.weights import Floats

FinishReason = Literal["stop", "length", "closed"]
_Result = TypeVar("_Result")
Errand = Generator[list[int], Floats, _Result]
"""Work that needs the model: `row = yield tokens` gives its logits after these generated tokens."""


class Reason(Enum):
    """Why the model's pick was not written. Each value says it as the subject of a sentence."""

    ROOM = "The token budget"
    REASONING = "max_reasoning_tokens"
    LOOP = "stop_loops"
    BAN = "A banned phrase"
    TOO_HARD = "The limit max_token_steps"


class Steered(NamedTuple):
    """How a token came to be written that the model did not pick.

    Attributes:
        wanted: the pick, if it is known.
        is_harmless: only whitespace was left out, so no value has changed.
        leaves_loop: the pick would have gone on with a loop.
        hard_until: for `TOO_HARD`, the count of tokens before which no mask is tried again.
    """

    wanted: int | None
    reason: Reason
    is_harmless: bool = False
    leaves_loop: bool = False
    hard_until: int = 0


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Moment:
    """A sequence just after one generated token, or after some tokens of its `prompt`.

    Attributes:
        depth: how many moments come before it.
        count: how many tokens have been generated.
        text, size: the bytes that the token adds to the text, and the text's length in bytes with them.
        highest: the highest id in the history.
        position: the constraint's state, with the budget's allowance.
        stops, phrases: how far the text has come towards a stop string, and towards a banned phrase.
        refused: the model's best token, if the mask did not allow it.
        wanted: what a look aside found that the model was about to write.
    """

    before: Moment | None = None
    token: int = -1
    depth: int = 0
    count: int = 0
    text: bytes = b""
    size: int = 0
    highest: int = 0
    position: Position | None = None
    terminal: TerminalState = None
    stops: Stops | None = None
    phrases: Phrases | None = None
    steered: Steered | None = None
    refused: int | None = None
    finish: FinishReason | None = None
    prompt: Sequence[int] = ()
    wanted: Any = None

    def generated(self, since: int = 0) -> list[Moment]:
        """The moments of the generated tokens up to this one, oldest first, without the first `since`."""
        found, moment = [], self
        while moment.count > since and moment.before is not None:
            if not moment.prompt:
                found.append(moment)
            moment = moment.before
        return found[::-1]

    def constrained(self) -> list[Moment]:
        """The generated moments that the constraint has read: all of them, unless it was added late."""
        return [
            each for each in self.generated() if each.before and each.position is not each.before.position
        ]

    def back_to(self, count: int) -> Moment:
        """The last moment, up to this one, at which only `count` tokens had been generated."""
        moment = self
        while moment.count > count and moment.before is not None:
            moment = moment.before
        return moment


# A frozen dataclass takes four times as long to fill, which shows in a greedy pick. So the moment after a
# token is filled as one of these, and then sealed by becoming a `Moment`.
Unsealed = make_dataclass(
    "Unsealed", [(each.name, Any, each.default) for each in fields(Moment)], slots=True, eq=False
)
