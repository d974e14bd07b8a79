"""The constraint that `structural_tag` returns."""

from __future__ import annotations

import json
from typing import Any

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, compiling
from ..rules.expressions import Expression, Rule
from ..rules.nodes import Layout
from .data import PLACE, canonical_text, top_format
from .formats import Ends, FormatReader


class StructuralTag(Constraint):
    kind = "structural_tag"

    def __init__(self, data: Any, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        self._text = canonical_text(data, limits)
        super().__init__(after=after, limits=limits)

    def _source(self) -> Any:
        return json.loads(self._text)

    def _source_text(self) -> str:
        return self._text

    def _build(self) -> Fragment:
        layout = Layout(Rule(FormatReader(self.limits).read(top_format(self._source()), Ends())))
        if layout.start is None:
            remedy = "Look for a trigger that holds another, or that holds an excluded string."
            raise ConstraintError("No text matches this structural tag.", place=PLACE, remedy=remedy)
        return layout.fragment()

    def _trace(self) -> Expression:
        return FormatReader(self.limits, marked=True).read(top_format(self._source()), Ends())

    _part = Constraint._traced_part

    def warnings(self) -> list[ConstraintError]:
        """Those of its schemas, patterns and grammars."""
        reader = FormatReader(self.limits)
        with compiling(self.limits, self.kind):
            reader.read(top_format(self._source()), Ends())
        return [warning.within(place) for place, part in reader.parts for warning in part.warnings()]

    def _value_of(self, answer: str) -> Any:
        self._check_match(answer)
        return answer


def structural_tag(data: Any, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> Constraint:
    """The constraint that a structural tag of xgrammar describes, in its present or its legacy form.

    `data` is the tag or its `format`, as a dict, as JSON text or as one of xgrammar's models.
    """
    return StructuralTag(data, after=after, limits=limits)
