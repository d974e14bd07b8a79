"""Whole tokens in a constraint: `Concat(FreeText(), Token("<|call|>"))`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated

from pydantic import Field

from nobody_sampler.caches import intern
from nobody_sampler.checks import Text, whole
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.automata import Marker, TokenReference
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.vocabulary import Vocabulary

from .base import Constraint, Settings
from .rules.expressions import NOTHING, Either, Expression, Rule, Series
from .rules.nodes import Layout

TokenName = Text | Annotated[int, *whole(0, 2**32)]
_ENDS_OF_MARKUP = ">]=:{ \n"


class _TokenSettings(Settings):
    token: TokenName = Field(description='Its spelling, as in "<|call|>", or its id, which is 0 or more.')


class Token(Constraint):
    """One whole token, special or not, given by its spelling or by its id. It is looked up at `compile`."""

    kind = "token"

    def __init__(
        self, token: str | int, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        settings = _TokenSettings(token=token, after=after)
        limits.check_size(str(settings.token), "token")
        super().__init__(settings, limits)

    def _build(self) -> Fragment:
        return Layout(Rule(self._trace())).fragment()

    def _trace(self) -> Expression:
        return one_token([self._source()])


def one_token(names: Sequence[str | int], negated: bool = False) -> Expression:
    """One of the tokens with these spellings or ids; or, `negated`, any other."""
    named = (name if isinstance(name, str) else range(name, name + 1) for name in names)
    return intern(TokenReference, tuple(dict.fromkeys(named)), negated)


def marker(text: str) -> Expression:
    """Exactly this text. Any piece of it may come as the special token that is spelled so."""
    return intern(Marker, text.encode(), 0) if text else NOTHING


def after_markers(options: Sequence[tuple[str, Expression]]) -> Expression:
    """Any one of some markers, and then what goes with it.

    What they all start with is read once, or free text in front of them would try each at every character.
    It is cut where markup ends, so that the cut does not fall inside a special token.
    """
    columns = zip(*(text for text, _ in options), strict=False) if len(options) > 1 else ()
    common = "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
    cut = 1 + max(map(common.rfind, _ENDS_OF_MARKUP))
    return Series(
        [marker(common[:cut]), Either([Series([marker(text[cut:]), then]) for text, then in options])]
    )


def named_special_tokens(constraint: Constraint, vocabulary: Vocabulary) -> frozenset[int]:
    """The special tokens that a text must keep, as they are spelled, for the constraint to parse it."""
    lexemes = (*constraint._fragment.references, *constraint._fragment.markers)
    return vocabulary.special_ids.intersection(
        t for lexeme in lexemes for t in lexeme.named_tokens(vocabulary)
    )
