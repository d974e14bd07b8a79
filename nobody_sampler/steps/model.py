"""The base of every settings class: a frozen pydantic model whose faults are `ConfigError`s."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nobody_sampler.errors import ConfigError, SamplerError

MAX_TOKEN_COUNT = 2**24  # far above any vocabulary, and small enough for a table indexed by id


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


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer too long to print
        return "a huge number"


def unknown_name(name: object, known: Iterable[str], what: str, place: str) -> ConfigError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name)[:80].lower(), known, n=1, cutoff=0.5)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    choices = f"The choices are: {', '.join(known)}." if known else "Leave it out: there are none."
    return ConfigError(f"There is no {what} named {shown(name)}.", place=place, remedy=guess + choices)


class Model(BaseModel):
    """Checked once, then frozen. Unknown keys are errors, so that a typo never passes in silence."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    aliases: ClassVar[dict[str, str]] = {}  # other programs' names for the fields

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**self.canonical(values))
        except ValidationError as error:
            raise self._translated(error) from None

    @classmethod
    def canonical(cls, values: dict[str, Any]) -> dict[str, Any]:
        """`values` under the fields' own names."""
        renamed: dict[str, Any] = {}
        for key, value in values.items():
            field = cls.aliases.get(key, key)
            if field not in cls.model_fields:
                raise unknown_name(key, cls.model_fields, "parameter", key)
            if field in renamed:
                raise ConfigError(f"{field} is given twice, under two names.", place=key, remedy="Keep one.")
            renamed[field] = value
        return renamed

    @classmethod
    def _translated(cls, error: ValidationError) -> SamplerError:
        fault = error.errors(include_url=False)[0]
        ours = fault.get("ctx", {}).get("error")
        if isinstance(ours, SamplerError):
            return ours
        field, *inner = fault["loc"]
        place = str(field) + "".join(f"[{part}]" for part in inner if isinstance(part, int))
        meaning = cls.model_fields[str(field)].description
        if fault["type"] == "missing" and not inner:
            return ConfigError(f"{field} has no default.", place=place, remedy=f"Give it. {meaning}")
        rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "It must")
        cause = f"{field} cannot take {shown(fault['input'])}. {rule.replace('valid tuple', 'list')}."
        return ConfigError(cause, place=place, remedy=f"Correct the value. {meaning}")
