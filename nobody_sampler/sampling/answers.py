"""What a finished sequence amounts to: its text, why it ended, and what in it is not the model's own."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.masking.matching import Change
from nobody_sampler.sampling.record import Moment, Reason
from nobody_sampler.sampling.setup import Setup


@dataclass(frozen=True)
class Answer:
    """What was generated for one prompt. It unpacks as `text, finish_reason`.

    Attributes:
        text: exactly the text that the constraint saw, without the end token or the stop string.
        finish_reason: `"stop"`, `"closed"` (valid, but some picks were steered) or `"length"` (cut off).
        altered: the places of the values that were cut short, written or left out for the model.
    """

    text: str
    finish_reason: str
    altered: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        return iter((self.text, self.finish_reason))


def answer_at(setup: Setup, end: Moment) -> Answer:
    """The answer of a sequence that goes no further than this moment."""
    return Answer(setup.text(end), end.finish or "length", altered_at(setup, end))


def altered_at(setup: Setup, now: Moment, reasons: Collection[Reason] = tuple(Reason)) -> list[str]:
    """The places of the values that were changed for one of these reasons."""
    guide, constraint = setup.guide, setup.constraint
    if guide is None or constraint is None or now.position is None:
        return []
    # A constraint that was added late has read only the tokens that moved its position.
    read = [each for each in now.generated() if each.before and each.position is not each.before.position]
    changes = [
        Change(at, steered.wanted)
        for at, each in enumerate(read)
        if (steered := each.steered) and not steered.is_harmless and steered.reason in reasons
    ]
    if now.finish == "closed" and not setup.end_ids and Reason.ROOM in reasons:
        changes.append(Change(len(read), None))
    return (
        altered_values(constraint, *guide.decisions(now.position, changes, setup.spelled)) if changes else []
    )


def describe_altered(places: list[str]) -> str:
    """A sentence that names them."""
    names = ", ".join(place or "the answer as a whole" for place in places)
    return f"The token budget or stop_loops cut short, wrote or left out: {names}."
