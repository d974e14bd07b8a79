"""`Regex` and `Choice`: constraints that need no rules, only terminals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from nobody_sampler.constraints.base import Constraint
from nobody_sampler.constraints.regex.patterns import full_match
from nobody_sampler.constraints.rules.expressions import NOTHING, Either, Expression, Rule, Text
from nobody_sampler.constraints.rules.nodes import Layout
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.grammar import MaskGrammar
from nobody_sampler.masking.words import OneOf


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

    def _build(self) -> MaskGrammar:
        layout = Layout(Rule(Text(full_match(self.pattern, self.limits))))
        if layout.start is None:
            raise ConstraintError(
                "No text matches this pattern.",
                place="regex",
                remedy="Look for an anchor, a lookaround or a class that rules out what stands beside it.",
            )
        return layout.grammar()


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
        plain = map(str.__str__, listed)  # a member of a string enum stands for its value
        self.choices = tuple(sorted(plain) if isinstance(choices, set | frozenset) else plain)
        super().__init__(after=after, limits=limits)

    def _source(self) -> list[str]:
        return list(self.choices)

    def _build(self) -> MaskGrammar:
        together = "".join(self.choices)
        self.limits.check_size(together, "choice")
        try:
            words = sorted({choice.encode() for choice in self.choices if choice})
        except UnicodeEncodeError as error:
            raise ConstraintError(
                "This holds a lone surrogate, which UTF-8 cannot write.",
                place=f"choice[{self.choices.index(error.object)}]",
                remedy="Write the whole character.",
            ) from None
        options: list[Expression] = [OneOf(layer, {}) for layer in _prefix_free_layers(words)]
        start = Layout(Rule(Either(options + [NOTHING] * ("" in self.choices)))).start
        assert start is not None
        return MaskGrammar(start, lambda: set(map(CharSet.of, set(together))))


def _bad_choice(cause: str, place: str = "choice") -> ConstraintError:
    return ConstraintError(cause, place=place, remedy='List the texts in quotes, as in ["yes", "no"].')


def _prefix_free_layers(ascending: Sequence[bytes]) -> list[list[bytes]]:
    """Group words by how many others start them, so that within a group none starts another."""
    layers: list[list[bytes]] = []
    prefixes: list[bytes] = []
    for word in ascending:
        while prefixes and not word.startswith(prefixes[-1]):
            prefixes.pop()
        if len(prefixes) == len(layers):
            layers.append([])
        layers[len(prefixes)].append(word)
        prefixes.append(word)
    return layers
