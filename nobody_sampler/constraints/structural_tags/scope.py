"""Where a format stands in a tag. Formats are checked one level at a time, so that each knows its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from pydantic import Field

from nobody_sampler.checks import Model, unknown_name
from nobody_sampler.errors import ConstraintError, SamplerError
from nobody_sampler.limits import Limits
from nobody_sampler.work import spend

from ..base import KINDS, Constraint
from ..rules.expressions import Expression

Data = Annotated[dict[str, Any], Field(strict=True, description='A format, such as {"type": "any_text"}.')]
FORMATS: dict[str, type[Format]] = {}
_Format = TypeVar("_Format", bound="Format")
_Built = TypeVar("_Built")


class Format(Model):
    """A subclass names the `types` that it reads."""

    error_type: ClassVar = ConstraintError
    types: ClassVar[tuple[str, ...]] = ()

    type: str = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        FORMATS.update(dict.fromkeys(vars(cls).get("types", ()), cls))

    def expression(self, scope: Scope) -> Expression:
        raise NotImplementedError


class Scope(NamedTuple):
    """What a format is read in.

    Attributes:
        embed: gives the expression for a constraint that stands at a place in the tag.
        end_texts, end_tokens: what ends the nearest tag around it. Free text there leaves these out.
    """

    place: str
    limits: Limits
    embed: Callable[[str, Constraint], Expression]
    end_texts: tuple[str, ...] = ()
    end_tokens: tuple[str | int, ...] = ()

    def at(self, key: str) -> Scope:
        return self._replace(place=f"{self.place}.{key}")

    def error(
        self, cause: str, remedy: str, kind: type[ConstraintError] = ConstraintError
    ) -> ConstraintError:
        return kind(cause, place=self.place, remedy=remedy)

    def read(self, data: dict[str, Any]) -> Expression:
        """The expression for a format of any type. One with a `begin` needs no type."""
        name = data.get("type") or "tag" * ("begin" in data)
        if not isinstance(name, str) or name not in FORMATS:
            raise unknown_name(name, FORMATS, "type", f"{self.place}.type", ConstraintError)
        return self.checked(FORMATS[name], data).expression(self)

    def checked(self, kind: type[_Format], data: dict[str, Any]) -> _Format:
        """A null is as good as no key, since xgrammar's models write one for each that is not set."""
        spend(sum(len(value) if isinstance(value, list) else 1 for value in data.values()))
        if kind.types and data.get("type") not in (None, *kind.types):
            raise unknown_name(data["type"], kind.types, "type", f"{self.place}.type", ConstraintError)
        try:
            return kind(**{key: value for key, value in data.items() if value is not None})
        except SamplerError as error:
            error.place = f"{self.place}.{error.place}"
            raise

    def built(self, build: Callable[[], _Built]) -> _Built:
        """The result of `build`, whose errors are placed here."""
        try:
            return build()
        except SamplerError as error:
            error.place = "" if error.place in KINDS else error.place
            raise error.within(self.place) from None

    def embedded(self, build: Callable[[], Constraint]) -> Expression:
        return self.embed(self.place, self.built(build))
