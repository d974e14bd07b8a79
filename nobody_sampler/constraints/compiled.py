"""A constraint bound to a vocabulary: `Regex("a+").compile(vocabulary).matcher()`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from nobody_sampler.constraints.parts import Part, is_covered, listed, touched
from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.matching import Budget, Decision, Guide, Matcher, Router
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.vocabulary import Vocabulary, checked_ids


class Compilable(Protocol):
    """What is needed here of a `Constraint`, whose module imports this one."""

    limits: Limits

    @property
    def _fragment(self) -> Fragment: ...

    def parts(self, text: str) -> Part: ...


class CompiledConstraint:
    """A constraint on a vocabulary. Share it between threads; each sequence takes its own matcher."""

    def __init__(self, constraint: Compilable, vocabulary: Vocabulary) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise ConfigError(
                f"A constraint needs a Vocabulary, not {type(vocabulary).__name__}.",
                place="compile(vocabulary)",
                remedy="Build one with Vocabulary.from_tokenizer or Vocabulary.from_pretrained.",
            )
        self.constraint: Any = constraint
        self.vocabulary = vocabulary
        self._router = self._router_with(())

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledConstraint, (self.constraint, self.vocabulary)

    def _router_with(self, stop_ids: tuple[int, ...]) -> Router:
        return Router.of(self.constraint._fragment, self.vocabulary, stop_ids, self.constraint.limits)

    def matcher(
        self,
        stop_ids: Iterable[int] = (),
        *,
        max_tokens: int | None = None,
        reserve_tokens: int | None = None,
        max_reasoning_tokens: int | None = None,
    ) -> Matcher:
        """A matcher at the start of the text. `stop_ids` act as further end tokens, and never as text.

        The other arguments mean what they do in a sampler. Accept only tokens that `fits` allows, or else the
        `closing_token`, and the text keeps to them.
        """
        router, limits = self.guide(stop_ids).router, (max_tokens, reserve_tokens, max_reasoning_tokens)
        return Matcher(Guide(router, None if limits == (None, None, None) else Budget(router, *limits)))

    def guide(self, stop_ids: Iterable[int]) -> Guide:
        """What a matcher with these stop ids runs on. A chain keeps its own positions."""
        stops = sorted(set(checked_ids(self.vocabulary, stop_ids, "stop_ids")) - set(self.vocabulary.eos_ids))
        return Guide(self._router_with(tuple(stops)) if stops else self._router)


def altered_values(
    constraint: Compilable, text: str, decisions: Sequence[Decision], allowed: Sequence[str] = ()
) -> list[str]:
    """What `SamplerChain.altered` lists for a whole text, without the values inside the `allowed` places."""
    parts = touched(constraint.parts(text), decisions) if decisions else []
    return listed(part for part in parts if not any(is_covered(each, allowed) for each in part.pointers()))
