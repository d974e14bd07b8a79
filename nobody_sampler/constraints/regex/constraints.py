"""`Regex` and `Choice`: constraints that need no rules, only terminals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.automata import OneOf, prefix_free_layers
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, checked_text
from ..rules.expressions import NOTHING, Either, Expression, Regular, Rule
from ..rules.nodes import Layout
from .patterns import full_match
from .posix import posix_classes


class Regex(Constraint):
    r"""The texts that a pattern matches in full.

    The syntax is that of Python's `re`, with `\p{..}` and without backreferences; `\d` is ASCII.
    """

    kind = "regex"

    def __init__(self, pattern: str, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        if not isinstance(pattern, str):
            raise ConstraintError(
                f"A pattern must be text, not {type(pattern).__name__}.",
                place="regex",
                remedy="Pass its source as a string, with any flags inline, as in (?i)yes|no.",
            )
        self.pattern = pattern
        super().__init__(after=after, limits=limits)

    def _source(self) -> str:
        return self.pattern

    def _build(self) -> Fragment:
        layout = Layout(Rule(Regular(full_match(self.pattern, self.limits))))
        if layout.start is None:
            raise ConstraintError(
                "No text matches this pattern.",
                place="regex",
                remedy="Look for an anchor, a lookaround or a class that rules out what stands beside it.",
            )
        return layout.fragment()

    def warnings(self) -> list[ConstraintError]:
        """POSIX classes, which this syntax does not have."""
        return [
            ConstraintError(cause, place="regex", remedy=remedy).pointing_at(self.pattern, offset, length)
            for offset, length, cause, remedy in posix_classes(self.pattern)
        ]


class Choice(Constraint):
    """Exactly one of some texts. No character in them has a special meaning."""

    kind = "choice"

    def __init__(
        self, choices: Iterable[str], *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        if isinstance(choices, str | bytes | Mapping) or not isinstance(choices, Iterable):
            raise _bad_choice(f"The choices must be a list of texts, not {type(choices).__name__}.")
        listed = list(choices)
        if not listed:
            raise _bad_choice("There is nothing to choose from.")
        for index, choice in enumerate(listed):
            if not isinstance(choice, str):
                raise _bad_choice(f"A choice must be text, not {choice!r:.60}.", f"choice[{index}]")
        plain = [checked_text(choice, f"choice[{index}]") for index, choice in enumerate(listed)]
        self.choices = tuple(sorted(plain) if isinstance(choices, set | frozenset) else plain)
        super().__init__(after=after, limits=limits)

    def _source(self) -> list[str]:
        return list(self.choices)

    def _build(self) -> Fragment:
        together = "".join(self.choices)
        self.limits.check_size(together, "choice")
        words = sorted({choice.encode() for choice in self.choices if choice})
        options: list[Expression] = [OneOf(layer, {}) for layer in prefix_free_layers(words)]
        start = Layout(Rule(Either(options + [NOTHING] * ("" in self.choices)))).start
        assert start is not None
        return Fragment(start, lambda: set(map(CharSet.of, set(together))))


def _bad_choice(cause: str, place: str = "choice") -> ConstraintError:
    return ConstraintError(cause, place=place, remedy='List the texts in quotes, as in ["yes", "no"].')
