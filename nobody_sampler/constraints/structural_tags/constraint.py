"""The constraint that `structural_tag` returns."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from nobody_sampler.checks import shown
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, Settings, compiling
from ..json_schema.reading.source import canonical_text
from ..rules.expressions import Expression, Rule
from ..rules.nodes import Layout
from ..traced import Traced
from .formats import LegacyTag
from .scope import Data, Format, Scope

_PLACE = "structural_tag"


class _Request(Format):
    type: Literal["structural_tag"] = "structural_tag"
    format: Data


class StructuralTag(Traced):
    kind = _PLACE

    def __init__(self, data: Any, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        self._text = _as_json(data, limits)
        super().__init__(Settings(after=after), limits)

    def _source(self) -> Any:
        return json.loads(self._text)

    def _source_text(self) -> str:
        return self._text

    def _expression(self, embed: Callable[[str, Constraint], Expression]) -> Expression:
        """The outermost format, with or without the request around it."""
        scope, data = Scope(_PLACE, self.limits, embed), self._source()
        if "structures" in data:
            return scope.checked(LegacyTag, data).expression(scope)
        if "format" in data or data.get("type") == _PLACE:
            return scope.at("format").read(scope.checked(_Request, data).format)
        return scope.read(data)

    def _build(self) -> Fragment:
        layout = Layout(Rule(self._expression(lambda _, inner: inner._fragment)))
        if layout.start is None:
            remedy = "Look for a trigger that holds another, or that holds an excluded string."
            raise ConstraintError("No text matches this structural tag.", place=_PLACE, remedy=remedy)
        return layout.fragment()

    def _marking(self) -> Expression:
        return self._expression(lambda _, inner: inner._trace())

    def warnings(self) -> list[ConstraintError]:
        """The warnings of its schemas, patterns and grammars."""
        found: dict[str, Constraint] = {}
        with compiling(self.limits, self.kind):
            self._expression(lambda place, inner: found.setdefault(place, inner)._fragment)
        return [warning.within(place) for place, inner in found.items() for warning in inner.warnings()]

    def _value_of(self, answer: str) -> Any:
        self._check_match(answer)
        return answer


def _as_json(data: Any, limits: Limits) -> str:
    """The tag as compact JSON. It is checked as a schema is, since it holds schemas."""
    data = data.model_dump(by_alias=True) if isinstance(data, BaseModel) else data
    try:
        if isinstance(data, dict | str) and (text := canonical_text(data, limits)).startswith("{"):
            return text
    except ConstraintError as error:
        if error.place != "#":
            error.cause, error.place = error.cause.replace("The schema", "The structural tag"), _PLACE
            raise
    cause = f"{shown(data)} is not a structural tag, which is a JSON object."
    remedy = 'Write, for example, {"type": "structural_tag", "format": {"type": "any_text"}}.'
    raise ConstraintError(cause, place=_PLACE, remedy=remedy)


def structural_tag(data: Any, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> Constraint:
    """The constraint that a structural tag of xgrammar describes, in its present or its legacy form.

    `data` is the tag or its `format`, as a dict, as JSON text or as one of xgrammar's models.
    """
    return StructuralTag(data, after=after, limits=limits)
