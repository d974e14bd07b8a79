"""What a finished sequence amounts to: its text, why it ended, and what in it is not the model's own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nobody_sampler.constraints import Constraint, ToolCalls
from nobody_sampler.errors import ConstraintError, OverruledError
from nobody_sampler.sampling.altering import altered_at
from nobody_sampler.sampling.meaning import Overruled, overruled_at
from nobody_sampler.sampling.record import Moment, Reason
from nobody_sampler.sampling.setup import Setup, is_steered

_MOST_TOLD = 10
_REMEDIES = {
    Reason.ROOM: "Raise max_tokens, or name these places in may_shorten.",
    Reason.LOOP: "Raise the repeats of stop_loops if the data really repeats.",
    Reason.BAN: "Take the phrase off the list, or let the constraint do without it.",
    Reason.TOO_HARD: "Raise the limit, or make the constraint simpler.",
}


@dataclass(frozen=True)
class Answer:
    """What was generated for one prompt. It unpacks as `text, finish_reason`.

    Attributes:
        text: exactly the text that the constraint saw, without the end token or the stop string.
        finish_reason: `"stop"`, `"closed"` (valid, but some picks were steered) or `"length"` (cut off).
        altered: the places of the values that were cut short, written or left out for the model.
        overruled: for each place whose value the mask changed, the JSON that the model wanted.
        unasked: the altered places that no setting allowed, by their reason.
        findings: more on each overruled value.
    """

    text: str
    finish_reason: str
    altered: list[str] = field(default_factory=list)
    overruled: dict[str, str] = field(default_factory=dict)
    unasked: dict[Reason, list[str]] = field(default_factory=dict, repr=False, compare=False)
    findings: dict[str, Overruled] = field(default_factory=dict, repr=False, compare=False)
    constraint: Constraint | None = field(default=None, repr=False, compare=False)

    def __iter__(self) -> Iterator[str]:
        return iter((self.text, self.finish_reason))

    def parsed(self, strict: bool | None = None) -> Any:
        """The answer without any reasoning: under a JSON schema its data or object, otherwise its text.

        It is a `ConstraintError` if the text was cut off, or if a value was changed without leave; an
        `OverruledError` if the mask did that. With `strict=True` any change is an error, and with
        `strict=False` only a text that is not valid.
        """
        self.check(strict)
        return self._value()

    def _value(self) -> Any:
        if isinstance(self.constraint, ToolCalls):
            return self.constraint.parse(self.text, self.altered, self.overruled)
        return self.text if self.constraint is None else self.constraint.parse(self.text)

    def check(
        self,
        strict: bool | None = None,
        place: str = "parsed()",
        more_room: str = "Raise max_tokens",
        value: Callable[[], Any] | None = None,
    ) -> None:
        """Raise what `parsed(strict)` would. `value` gives that of an `OverruledError`."""
        if self.finish_reason == "length" and not self._is_whole_enough(strict):
            raise ConstraintError(
                "The answer was cut off before it was complete.",
                place=place,
                remedy=f"{more_room}, or name the values that may give way with may_shorten.",
            )
        for reason, places in self.unasked.items() if strict is not False else ():
            raise ConstraintError(
                describe_altered(places, reason.value), place=place, remedy=_REMEDIES[reason]
            )
        causes = [each.cause for each in self.findings.values() if strict or each.is_invented]
        if causes and strict is not False:
            more = [f"So it went for {len(causes) - _MOST_TOLD} more values."] * (len(causes) > _MOST_TOLD)
            more += [describe_altered(self.altered)] * bool(strict and self.altered)
            remedy = (
                "Answer again with values that the schema allows. If the first were right, widen the schema."
            )
            error = OverruledError("\n".join(causes[:_MOST_TOLD] + more), place=place, remedy=remedy)
            error.value, error.overruled = None, dict(self.overruled)
            with suppress(ConstraintError):  # a validator of the user's may refuse what the mask wrote
                error.value = (value or self._value)()
            raise error
        if strict and self.altered:
            remedy = f"{more_room} for more room, unless the model was looping."
            raise ConstraintError(describe_altered(self.altered), place=place, remedy=remedy)

    def _is_whole_enough(self, strict: bool | None) -> bool:
        """Whether a text that was cut off may be handed out."""
        if self.constraint is None:
            return not strict
        return strict is False and self.constraint.matches(self.text)


def answer_at(setup: Setup, end: Moment) -> Answer:
    """The answer of a sequence that goes no further than this moment."""
    finish = end.finish or "length"
    if end.finish is None and end.position and end.position.state.can_end and not end.position.state.threads:
        finish = "closed" if is_steered(end) else "stop"  # only the end token could have followed
    altered, shortens = altered_at(setup, end), setup.options.shortens
    # Each reason that can change a value unasked, with the places where it has leave to.
    leave: dict[Reason, Sequence[str]] = {Reason.BAN: (), Reason.TOO_HARD: ()}
    leave |= {Reason.ROOM: shortens} if isinstance(shortens, tuple) else {}
    unasked = {
        why: found for why in leave if altered and (found := altered_at(setup, end, [why], leave[why]))
    }
    findings = overruled_at(setup, end)
    overruled = {place: each.wanted for place, each in findings.items()}
    return Answer(setup.text(end), finish, altered, overruled, unasked, findings, setup.constraint)


def describe_altered(places: Collection[str], subject: str = "The token budget or stop_loops") -> str:
    """A sentence that names them."""
    names = ", ".join(place or "the answer as a whole" for place in places)
    return f"{subject} cut short, wrote or left out: {names}."
