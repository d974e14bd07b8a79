"""The one way to check options: a frozen pydantic `Model` whose faults are our own errors.

A field's name is the error's place, pydantic's rule is its cause, and the field's description is its remedy.
A validator may raise a `SamplerError` itself. If that has no place, it gets the field's.
"""

from __future__ import annotations

import copy
import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, ParamSpec, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nobody_sampler.errors import ConfigError, SamplerError

MAX_TOKEN_COUNT = 2**24  # far above any vocabulary, and small enough for a table indexed by id

_P = ParamSpec("_P")
_R = TypeVar("_R")
_T = TypeVar("_T")
_NUMERAL = re.compile(
    r"\s*+[-+]?(?:(?P<whole>[0-9]{1,100})|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)\s*+"
)


def _whole(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def whole(least: int | None = None, below: int | None = None) -> tuple[Any, ...]:
    """Annotations of an integer field. It takes `1e3` and NumPy's integers, and no bool or fraction."""
    return Field(strict=True, ge=least, lt=below), BeforeValidator(_whole)


Integer = Annotated[int, *whole()]
Count = Annotated[int, *whole(0)]
Length = Annotated[int, *whole(1)]
Window = Annotated[int, *whole(-1)]
TokenId = Annotated[int, *whole(0, MAX_TOKEN_COUNT)]
Seed = Annotated[int, *whole(0, 2**64)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Flag = Annotated[bool, Field(strict=True)]
Text = Annotated[str, Field(strict=True, min_length=1)]
AnyText = Annotated[str, Field(strict=True, min_length=0)]  # any length makes pydantic refuse a surrogate
ListOf = Annotated[tuple[_T, ...], Field(fail_fast=True)]  # a report on every bad item could take gigabytes


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer too long to print
        return "a huge number"


def nearest_name(name: object, known: Iterable[str]) -> str | None:
    """The one of `known` that `name` most likely misspells."""
    return next(iter(difflib.get_close_matches(str(name)[:80].lower(), list(known), n=1, cutoff=0.5)), None)


def unknown_name(
    name: object, known: Iterable[str], what: str, place: str, error_type: type[SamplerError] = ConfigError
) -> SamplerError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    known = list(known)
    nearest = nearest_name(name, known)
    guess = f"Did you mean {nearest!r}? " if nearest else ""
    choices = f"The choices are: {', '.join(known)}." if known else "Leave it out: there are none."
    return error_type(f"There is no {what} named {shown(name)}.", place=place, remedy=guess + choices)


class FinishedError(ConfigError, AttributeError):
    """A finished value was asked to change. It is an `AttributeError` too, as Python's own would be."""


class Model(BaseModel):
    """Checked once, then frozen. Unknown keys are errors, so that a typo never passes in silence."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    aliases: ClassVar[dict[str, str]] = {}  # other programs' names for the fields
    error_type: ClassVar[type[SamplerError]] = ConfigError

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**under_own_names(type(self), values))
        except ValidationError as error:
            raise _translated(type(self), error) from None

    if not TYPE_CHECKING:  # pydantic's own methods, with its signatures and our checks and errors

        def __setattr__(self, name, value):
            cause = f"A {type(self).__name__} is frozen."
            raise FinishedError(cause, place=name, remedy="Make a new one with the value that you want.")

        def __delattr__(self, name):
            self.__setattr__(name, None)

        def model_copy(self, *, update=None, deep=False):
            changed = type(self)(**dict(self) | under_own_names(type(self), update or {}))
            return copy.deepcopy(changed) if deep else changed

        @classmethod
        def model_validate(cls, obj, **options):
            with _our_errors(cls):
                return super().model_validate(obj, **options)

        @classmethod
        def model_validate_json(cls, json_data, **options):
            with _our_errors(cls):
                return super().model_validate_json(json_data, **options)


def under_own_names(kind: type[Model], values: dict[str, Any]) -> dict[str, Any]:
    """`values` with each alias replaced by its field's name."""
    renamed: dict[str, Any] = {}
    fields = kind.model_fields
    for key, value in values.items():
        field = kind.aliases.get(key, key)
        if field not in fields:
            raise unknown_name(key, fields, "parameter", key, kind.error_type)
        if field in renamed:
            raise ConfigError(f"{field} is given twice, under two names.", place=key, remedy="Keep one.")
        renamed[field] = value
    return renamed


def with_numbers(kind: type[Model], values: dict[str, Any]) -> dict[str, Any]:
    """A preset's values for `kind`'s fields, with `"0.7"` as 0.7 in each field that takes no text."""
    return {
        name: value if _takes_text(kind.model_fields[name].annotation) else unquoted(value)
        for name, value in values.items()
    }


def _takes_text(annotation: Any) -> bool:
    return annotation in (str, Any) or any(map(_takes_text, get_args(annotation)))


def unquoted(value: Any) -> Any:
    """`value` with each string that spells a number, at any depth, as that number."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, str):
        numeral = _NUMERAL.fullmatch(value)
        return value if numeral is None else int(value) if numeral["whole"] else float(value)
    if isinstance(value, list | tuple):
        return list(map(unquoted, value))
    return (
        dict(zip(value, map(unquoted, value.values()), strict=True)) if isinstance(value, Mapping) else value
    )


def taking_aliases(kind: type[Model]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Let a function whose parameters are `kind`'s fields also take their aliases."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def call(*positional: Any, **named: Any) -> _R:
            known = {key: named.pop(key) for key in (*kind.model_fields, *kind.aliases) if key in named}
            return function(*positional, **under_own_names(kind, known), **named)

        return call

    return decorate


@contextmanager
def _our_errors(kind: type[Model]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _translated(kind, error) from None


def _translated(kind: type[Model], error: ValidationError) -> SamplerError:
    faults = error.errors(include_url=False)
    # A union reports on each of its members. One that took the value's type has the most to say.
    about_first = (fault for fault in faults if fault["input"] is faults[0]["input"])
    fault = next((fault for fault in about_first if not fault["type"].endswith("_type")), faults[0])
    field, *inner = fault["loc"] or [""]
    place = str(field) + "".join(f"[{part}]" for part in inner if isinstance(part, int))
    if isinstance(ours := fault.get("ctx", {}).get("error"), SamplerError):
        ours.place = ours.place or place
        return ours
    rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "It must")
    if fault["type"].endswith("too_short") and not fault["input"]:
        rule = "It must not be empty"
    elif fault["type"] == "string_unicode":
        rule = "It holds a lone surrogate, which UTF-8 cannot write"
    if not field:
        return kind.error_type(f"{rule}.", place=kind.__name__, remedy="Give its fields by name.")
    meaning = kind.model_fields[str(field)].description or ""
    if fault["type"] == "missing" and not inner:
        return kind.error_type(f"{field} has no default.", place=place, remedy=f"Give it. {meaning}".strip())
    cause = f"{field} cannot take {shown(fault['input'])}. {rule.replace('valid tuple', 'list')}."
    return kind.error_type(cause, place=place, remedy=f"Correct the value. {meaning}".strip())
