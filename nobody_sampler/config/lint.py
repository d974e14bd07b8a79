"""Finding chains that are valid and probably not meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nobody_sampler.config.stages import keeps_the_best
from nobody_sampler.constraints import Constraint
from nobody_sampler.steps import (
    AdaptiveP,
    BanPhrases,
    Dry,
    DynamicTemperature,
    Greedy,
    LogitsProcessor,
    MinTokens,
    NoRepeatNgram,
    ShiftStep,
    Temperature,
    Terminal,
    TopK,
    Xtc,
)
from nobody_sampler.steps.biases import BiasStep
from nobody_sampler.steps.filters import Filter
from nobody_sampler.steps.penalties import RepetitionStep
from nobody_sampler.steps.terminals import Mirostat

Steps = Sequence[ShiftStep | LogitsProcessor]


@dataclass(frozen=True)
class Finding:
    """Something in a config that is probably not meant. Its `code` stays the same between releases."""

    code: str
    place: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"at {self.place}: {self.message} {self.remedy} [{self.code}]"


def findings(
    steps: Steps, terminal: Terminal, constraint: Constraint | None, max_tokens: int | None
) -> list[Finding]:
    """All that is doubtful about a config, in the order of its steps."""
    found: list[Finding] = []
    for index, step in enumerate(steps):
        if not isinstance(step, ShiftStep):
            continue
        place = f"steps[{index}].{step.name}"
        if reason := _why_idle(step, _acting(steps[:index]), _acting(steps[index + 1 :]), terminal):
            found.append(Finding("no_effect", place, f"{step.name} cannot act: {reason}.", "Remove it."))
        else:
            found += _misplaced(step, place, _acting(steps[:index]), terminal)
            found += _against_limits(step, place, constraint, max_tokens)
    if isinstance(terminal, AdaptiveP) and terminal.target >= 0 and not any(map(_is_cut, _acting(steps))):
        message = "With no filter before adaptive_p, the many unlikely tokens together win most picks."
        found.append(
            Finding("adaptive_p_without_filter", "terminal", message, "Add min_p: 0.05 to the steps.")
        )
    return found


def _acting(steps: Steps) -> Steps:
    return [step for step in steps if not (isinstance(step, ShiftStep) and step.is_off)]


def _is_cut(step: object) -> bool:
    return isinstance(step, Filter) and not isinstance(step, Xtc)


def _leaves_one(step: object) -> bool:
    if isinstance(step, Temperature | DynamicTemperature):
        return step.temperature == 0 and getattr(step, "delta", 0) == 0
    return isinstance(step, TopK) and step.top_k == 1


def _why_idle(step: ShiftStep, before: Steps, after: Steps, terminal: Terminal) -> str | None:
    if step.is_off:
        return "its parameters switch it off"
    is_ban = isinstance(step, BiasStep | BanPhrases | NoRepeatNgram)
    if not is_ban and (narrow := next(filter(_leaves_one, before), None)):
        return f"{narrow} has left only one token"
    if isinstance(step, TopK):
        for earlier in before:
            if isinstance(earlier, TopK) and earlier.top_k <= step.top_k:
                return f"{earlier} has already kept no more than that"
    if isinstance(terminal, Greedy) and all(map(keeps_the_best, (step, *after))):
        return "greedy takes the best token, and this step never changes which that is"
    return None


def _misplaced(step: ShiftStep, place: str, before: Steps, terminal: Terminal) -> Iterator[Finding]:
    cut = next((earlier for earlier in before if _is_cut(earlier) or _leaves_one(earlier)), None)
    if cut is not None and isinstance(step, RepetitionStep | BiasStep):
        code = "penalty_after_cut" if isinstance(step, RepetitionStep) else "bias_after_cut"
        message = f"{cut} has already dropped the tokens that {step.name} could make room for."
        yield Finding(code, place, message, f"Move {step.name} before {cut}.")
    if _is_cut(step) and isinstance(terminal, Mirostat):
        message = f"{terminal.name} makes its own cut, and may never reach its tau among what {step} leaves."
        yield Finding("cut_before_mirostat", place, message, f"Remove {step.name}, or end with dist.")


def _against_limits(
    step: ShiftStep, place: str, constraint: Constraint | None, max_tokens: int | None
) -> Iterator[Finding]:
    if isinstance(step, MinTokens) and max_tokens is not None and step.count > max_tokens:
        message = f"The text ends at max_tokens, {max_tokens}, before it has {step.count} tokens."
        yield Finding("min_tokens_above_max", place, message, "Lower the one or raise the other.")
    if (
        constraint is None
        or constraint.kind not in ("json_schema", "grammar")
        or not isinstance(step, RepetitionStep)
    ):
        return
    message = f"The constraint's punctuation has to repeat, and {step.name} works against it."
    if not isinstance(step, Dry):
        yield Finding("penalty_fights_constraint", place, message, "Remove it, or use dry with breakers.")
    elif constraint.kind == "json_schema" and not {'"', ":", ","} <= set(step.seq_breakers):
        remedy = """Have '"', ':' and ',' among its seq_breakers, or remove it."""
        yield Finding("penalty_fights_constraint", place, message, remedy)
    elif constraint.kind == "grammar" and set(step.seq_breakers) <= set(Dry().seq_breakers):
        remedy = "Add the grammar's punctuation to its seq_breakers, or remove it."
        yield Finding("penalty_fights_constraint", place, message, remedy)
