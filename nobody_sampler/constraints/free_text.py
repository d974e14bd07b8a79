"""Text in which anything may stand but some strings: `FreeText(excluding=["</answer>"])`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.languages import avoiding
from nobody_sampler.masking.parsing import Fragment

from .base import Constraint, checked_text
from .captures import Embedded
from .rules.expressions import Expression, Marked, Regular, Rule
from .rules.nodes import Layout


class FreeText(Constraint):
    """Any text without the strings in `excluding`, the empty text too. No special token is text."""

    kind = "free_text"

    def __init__(
        self, excluding: Iterable[str] = (), *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        remedy = 'List the strings that must not come, as in ["```"].'
        if isinstance(excluding, bytes | Mapping) or not isinstance(excluding, Iterable):
            cause = f"What is excluded must be a list of texts, not {type(excluding).__name__}."
            raise ConstraintError(cause, place="free_text", remedy=remedy)
        words = set()
        for index, word in enumerate([excluding] if isinstance(excluding, str) else excluding):
            if not isinstance(word, str) or not word:
                cause = "Every text holds the empty one." if word == "" else f"{word!r:.60} is not text."
                raise ConstraintError(cause, place=f"free_text[{index}]", remedy=remedy)
            words.add(checked_text(word, f"free_text[{index}]"))
        self._words = sorted(words)
        limits.check_size("".join(words), "free_text")
        super().__init__(after=after, limits=limits)

    def _source(self) -> list[str]:
        return list(self._words)

    def _build(self) -> Fragment:
        return Layout(Rule(Regular(avoiding(self._words)))).fragment()

    def _trace(self) -> Expression:
        return Marked(Regular(avoiding(self._words), gives_way=True), Embedded(self._part))
