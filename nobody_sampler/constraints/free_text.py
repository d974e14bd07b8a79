"""Text in which anything may stand but some strings: `FreeText(excluding=["</answer>"])`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field

from nobody_sampler.checks import ListOf, Text
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.languages import avoiding
from nobody_sampler.masking.parsing import Fragment

from .base import Constraint, Settings
from .rules.expressions import Embedded, Expression, Marked, Regular, Rule
from .rules.nodes import Layout


class _FreeTextSettings(Settings):
    free_text: Annotated[ListOf[Text], AfterValidator(lambda words: tuple(sorted(set(words))))] = Field(
        description='The strings that must not come, as in ["```"].'
    )


class FreeText(Constraint):
    """Any text without the strings in `excluding`, the empty text too. No special token is text."""

    kind = "free_text"

    def __init__(
        self, excluding: Iterable[str] = (), *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        words = [excluding] if isinstance(excluding, str) else excluding
        settings = _FreeTextSettings(free_text=words, after=after)
        limits.check_size("".join(settings.free_text), "free_text")
        super().__init__(settings, limits)

    def _build(self) -> Fragment:
        return Layout(Rule(Regular(avoiding(self._source())))).fragment()

    def _trace(self) -> Expression:
        return Marked(Regular(avoiding(self._source()), gives_way=True), Embedded(self))
