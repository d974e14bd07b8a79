"""The settings that cover a whole chain, and the rules on what may go together in one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import Field, field_validator

from nobody_sampler.checks import (
    AnyText,
    Count,
    Flag,
    Length,
    ListOf,
    Model,
    Seed,
    Text,
    TokenId,
    shown,
    whole,
)
from nobody_sampler.constraints import Constraint, ToolCalls
from nobody_sampler.constraints.places import check_places
from nobody_sampler.constraints.tools import TurnConstraint
from nobody_sampler.errors import ConfigError
from nobody_sampler.masking.automata import UntilMarker
from nobody_sampler.steps import IgnoreEos, LogitsProcessor, Step, Terminal
from nobody_sampler.steps.processors import is_processor, name_of

DEFAULT_SEED = 1234

Part = Step | LogitsProcessor | Constraint


class LoopLimit(Model):
    """When a text counts as repeating itself."""

    repeats: Annotated[int, *whole(2, 1000)] = Field(
        default=3, description="How many times in a row the same text may stand."
    )
    min_length: Annotated[int, *whole(1, 10_000)] = Field(
        default=32, description="The fewest bytes that the repeats must take together, which spares [0,0,0]."
    )
    max_period: Annotated[int, *whole(1, 10_000)] = Field(
        default=1024, description="The most bytes of one repeat."
    )


class ForAnyModel(int):
    """A limit on reasoning that comes from a preset. That must also serve a model which does not reason."""


class ChainOptions(Model):
    """The seed, and when to stop."""

    seed: Seed | None = Field(
        default=DEFAULT_SEED, description="From 0 to 2^64 - 1, or null for a fresh one at each reset."
    )
    max_tokens: Length | None = Field(
        default=None, description="The most text tokens. A text that needs more is cut off."
    )
    may_shorten: Flag | ListOf[AnyText] = Field(
        default=False,
        description="What may give way so that a constrained text fits: a list of places, or true for all.",
    )
    stop_token_ids: tuple[TokenId, ...] = Field(
        default=(), description="A list of tokens that end the text, beside the vocabulary's end tokens."
    )
    stop_strings: tuple[Text, ...] = Field(
        default=(), description="A list of strings that end the text and are not part of it."
    )
    reserve_tokens: Count | None = Field(
        default=None,
        description="Room kept for each value still to come; 0 keeps none. It implies may_shorten.",
    )
    max_reasoning_tokens: Count | None = Field(
        default=None, description="The most tokens of reasoning. Then its end marker is written."
    )
    stop_loops: LoopLimit | None = Field(
        default=None,
        description="End a value, list or text that repeats itself: true, or the repeats allowed.",
    )

    @property
    def shortens(self) -> bool | tuple[str, ...]:
        """The places that may give way to `max_tokens`, or True for all, or False for none."""
        return self.may_shorten or self.reserve_tokens is not None

    @field_validator("may_shorten", mode="before")
    @classmethod
    def _as_places(cls, given: Any) -> Any:
        if given is None or (isinstance(given, list | tuple) and not given):
            return False
        return [given] if isinstance(given, str) else given

    @field_validator("max_reasoning_tokens", mode="wrap")
    @classmethod
    def _keeping_its_origin(cls, given: Any, check: Callable[[Any], Any]) -> Any:
        return given if isinstance(given, ForAnyModel) else check(given)

    @field_validator("stop_loops", mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if isinstance(given, bool):
            return {} if given else None
        return {"repeats": given} if isinstance(given, int) else given


def check_addition(options: ChainOptions, parts: Iterable[Part], part: object, place: str) -> None:
    """Refuse a `part` that cannot come after `parts` in a chain with `options`."""
    if not isinstance(part, Step | Constraint) and not is_processor(part):
        raise ConfigError(
            f"{shown(part)} is not a step.",
            place=place,
            remedy="Give one of nobody_sampler.steps, such as TopK(40), or an object with process(ctx).",
        )
    has_free_text = isinstance(part, TurnConstraint) and part.answer is None
    if isinstance(part, Constraint) and options.stop_strings and not has_free_text:
        raise ConfigError(
            "A stop string would cut a constrained text off before it is valid.",
            place="stop_strings",
            remedy="Leave out the stop strings, and let the constraint say where the text ends.",
        )
    if isinstance(part, Constraint) and isinstance(places := options.may_shorten, tuple):
        # A chat may be given its tools later.
        is_turn = isinstance(part, ToolCalls)
        check_places(part, [each for each in places if is_turn or not each.startswith("/tool_calls/")])
    for earlier in parts:
        if isinstance(earlier, Terminal):
            what = "a second terminal" if isinstance(part, Terminal) else "anything else"
            raise ConfigError(
                f"The terminal {earlier.name} picks the token, and cannot be followed by {what}.",
                place=place,
                remedy="Give one terminal, last.",
            )
        if isinstance(earlier, Constraint) and isinstance(part, Constraint):
            raise ConfigError(
                "A sampler takes one constraint, and this is a second.",
                place=place,
                remedy="Keep one, or say both things in one pattern, grammar or schema.",
            )
        if all(isinstance(earlier, kind) or isinstance(part, kind) for kind in (Constraint, IgnoreEos)):
            raise ConfigError(
                "With ignore_eos a constrained text could never finish.",
                place=place,
                remedy="Leave out ignore_eos. To put the end off, use min_tokens.",
            )


def check_reasoning(options: ChainOptions, constraint: Constraint) -> None:
    """Refuse a limit on reasoning that could have no effect under this constraint."""
    if type(options.max_reasoning_tokens) is not int:
        return
    is_turn = isinstance(constraint, TurnConstraint) and constraint.format.reasoning is not None
    if not is_turn and not any(isinstance(each, UntilMarker) for each in constraint._fragment.markers):
        raise ConfigError(
            "This constraint has no reasoning, so max_reasoning_tokens could have no effect.",
            place="max_reasoning_tokens",
            remedy='Leave it out, give a marker such as after="</think>", or chat with a model that reasons.',
        )


def as_data(options: ChainOptions, parts: Iterable[Part]) -> dict[str, Any]:
    """`options` and `parts` in the shape of a preset. A custom processor stands as its name."""
    data: dict[str, Any] = {"steps": []}
    for part in parts:
        if isinstance(part, Constraint):
            data["constraint"] = part.to_dict()
        elif isinstance(part, Terminal):
            data["terminal"] = part.to_data()
        else:
            data["steps"].append(part.to_data() if isinstance(part, Step) else name_of(part))
    given = {name: getattr(options, name) for name in ChainOptions.model_fields}
    limits = {
        name: _plain(value) for name, value in given.items() if value not in (None, ()) and value is not False
    }
    constraint = {"constraint": data.pop("constraint")} if "constraint" in data else {}
    return data | {"seed": options.seed} | limits | constraint


def _plain(value: Any) -> Any:
    if isinstance(value, LoopLimit):
        return value.model_dump()
    if isinstance(value, ForAnyModel):
        return int(value)
    return list(value) if isinstance(value, tuple) else value
