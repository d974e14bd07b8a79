"""`Regex` and `Choice`: constraints that need no rules, only terminals."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic import Field, StrictStr

from nobody_sampler.checks import AnyText, ListOf
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.automata import WordList, prefix_free_layers
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, Settings
from ..rules.expressions import NOTHING, Either, Expression, Regular, Rule
from ..rules.nodes import Layout
from .patterns import full_match


class _RegexSettings(Settings):
    regex: StrictStr = Field(description="The pattern's source, with any flags inline, as in (?i)yes|no.")


class Regex(Constraint):
    r"""The texts that a pattern matches in full.

    The syntax is that of Python's `re`, with `\p{..}` and without backreferences; `\d` is ASCII.
    """

    kind = "regex"

    def __init__(self, pattern: str, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        settings = _RegexSettings(regex=pattern, after=after)
        self.pattern = settings.regex
        super().__init__(settings, limits)

    def _build(self) -> Fragment:
        layout = Layout(Rule(Regular(full_match(self.pattern, self.limits))))
        if layout.start is None:
            raise ConstraintError(
                "No text matches this pattern.",
                place="regex",
                remedy="Look for an anchor, a lookaround or a class that rules out what stands beside it.",
            )
        return layout.fragment()


class _ChoiceSettings(Settings):
    choice: ListOf[AnyText] = Field(min_length=1, description='The texts in quotes, as in ["yes", "no"].')


class Choice(Constraint):
    """Exactly one of some texts. No character in them has a special meaning."""

    kind = "choice"

    def __init__(
        self, choices: Iterable[str], *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        in_order = (
            sorted(choices, key=lambda each: str(getattr(each, "value", each)))
            if isinstance(choices, set | frozenset)
            else choices
        )
        settings = _ChoiceSettings(choice=in_order, after=after)
        self.choices = settings.choice
        super().__init__(settings, limits)

    def _build(self) -> Fragment:
        together = "".join(self.choices)
        self.limits.check_size(together, "choice")
        words = sorted({choice.encode() for choice in self.choices if choice})
        layers = (WordList(layer).lexeme() for layer in prefix_free_layers(words))
        options: list[Expression] = [layer for layer in layers if layer]
        start = Layout(Rule(Either(options + [NOTHING] * ("" in self.choices)))).start
        assert start is not None
        return Fragment(start, lambda: set(map(CharSet.of, set(together))))
