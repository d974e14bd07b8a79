"""What every kind of constraint shares: its identity, `after=`, matching a text, and compiling."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, ClassVar

from nobody_sampler.errors import ConfigError, ConstraintError, UnsupportedError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.grammar import MaskGrammar
from nobody_sampler.masking.guide import Guide
from nobody_sampler.masking.marker import GAP_CHARACTERS, LONGEST_GAP, after_marker
from nobody_sampler.masking.matcher import Matcher
from nobody_sampler.masking.memo import SHARED, Ceiling
from nobody_sampler.masking.reading import Mismatch, Reader
from nobody_sampler.masking.work import Work
from nobody_sampler.vocabulary import Vocabulary

_LONGEST_MARKER = 256

# Constraints that are built and never compiled meet no vocabulary's limit.
_ceiling = Ceiling(DEFAULT_LIMITS.max_cache_bytes, SHARED)


class Constraint(ABC):
    """A set of texts. Immutable, equal by value, and checked as it is constructed.

    Attributes:
        kind: its key in a preset.
        after: if given, the text is free until this marker has been written.
    """

    kind: ClassVar[str]

    def __init__(self, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        """A subclass sets its own attributes first: this builds the grammar and then freezes the object."""
        if after is not None and not (
            isinstance(after, str) and 0 < len(after) <= _LONGEST_MARKER and _is_writable(after)
        ):
            raise ConstraintError(
                f"A marker must be text of 1 to {_LONGEST_MARKER} characters, not {after!r:.60}.",
                place="after",
                remedy='Pass the text that ends the free part, such as "</think>".',
            )
        self.after = after
        self.limits = limits
        _ceiling.enforce()
        with Work(limits, "max_compile_steps", self.kind):
            self._answer = self._build()
        self._grammar = self._answer if after is None else after_marker(self._answer, after)

    @abstractmethod
    def _build(self) -> MaskGrammar:
        """Turn the source into rules, or raise a `ConstraintError`."""

    @abstractmethod
    def _source(self) -> Any:
        """The constructor's first argument, as JSON data."""

    def _options(self) -> dict[str, Any]:
        """The subclass's own keyword arguments that are not at their defaults."""
        return {}

    def _all_options(self) -> dict[str, Any]:
        return self._options() | ({} if self.after is None else {"after": self.after})

    def to_dict(self) -> dict[str, Any]:
        """The constraint as it stands in a preset."""
        return {self.kind: self._source(), **self._all_options()}

    @cached_property
    def _identity(self) -> str:
        return json.dumps(self.to_dict())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraint) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        source = repr(self._source())
        arguments = [source if len(source) <= 80 else source[:77] + "..."]
        arguments += [f"{name}={value!r}" for name, value in self._all_options().items()]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __setattr__(self, name: str, value: object) -> None:
        if "_grammar" in self.__dict__:
            raise AttributeError(f"A {type(self).__name__} cannot be changed; build another.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._all_options(), limits=self.limits), (self._source(),)

    def __deepcopy__(self, memo: object) -> Constraint:
        return self

    def warnings(self) -> list[ConstraintError]:
        """What is valid in the source and probably not meant. They are returned, not raised."""
        return []

    def matches(self, text: str) -> bool:
        """Could this whole text be generated?"""
        return self._read(self._grammar, text).matched

    def mismatch(self, text: str) -> Mismatch | None:
        """Where the text stops matching and what could come there; None if it matches."""
        reader = self._read(self._grammar, text)
        return None if reader.matched else reader.mismatch()

    def _read(self, grammar: MaskGrammar, text: str) -> Reader:
        _check_text(text)
        if grammar.references:
            raise UnsupportedError(
                "A grammar that names tokens matches token ids, not text.",
                place=str(grammar.references[0]),
                remedy="Use compile(vocabulary).matcher() and accept the tokens.",
            )
        return Reader(grammar.start, text, self.limits)

    def parse(self, text: str) -> Any:
        """The answer in a generated text: the part behind `after`, as a value if it is JSON."""
        _check_text(text)
        if self.after is None:
            return self._value_of(text)
        _, marker, rest = text.partition(self.after)
        if not marker:
            raise ConstraintError(
                f"The text does not hold the marker {self.after!r}.",
                place="text",
                remedy="If the marker is a special token, keep it when you decode the reply.",
            )
        gap = min(len(rest) - len(rest.lstrip(GAP_CHARACTERS)), LONGEST_GAP)
        answers = [rest[size:] for size in range(gap, -1, -1)]  # the constraint itself may want whitespace
        if gap and not self._answer.references:
            answers = [answer for answer in answers if self._read(self._answer, answer).matched] or answers
        return self._value_of(answers[0])

    def _value_of(self, answer: str) -> Any:
        return answer

    def compile(self, vocabulary: Vocabulary) -> CompiledConstraint:
        """Bind it to a vocabulary. Doing so again is free, and shares the masks found so far."""
        return CompiledConstraint(self, vocabulary)


class CompiledConstraint:
    """A constraint on a vocabulary. Share it between threads; each sequence takes its own matcher."""

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise ConfigError(
                f"A constraint needs a Vocabulary, not {type(vocabulary).__name__}.",
                place="compile(vocabulary)",
                remedy="Build one with Vocabulary.from_tokenizer or Vocabulary.from_pretrained.",
            )
        self.constraint = constraint
        self.vocabulary = vocabulary
        self._guide = self._guide_with(())

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledConstraint, (self.constraint, self.vocabulary)

    def _guide_with(self, stop_ids: tuple[int, ...]) -> Guide:
        return Guide.of(self.constraint._grammar, self.vocabulary, stop_ids, self.constraint.limits)

    def matcher(self, stop_ids: Iterable[int] = ()) -> Matcher:
        """A matcher at the start of the text. `stop_ids` act as further end tokens, and never as text."""
        stops = sorted(set(self.vocabulary._checked_ids(stop_ids, "stop_ids")) - set(self.vocabulary.eos_ids))
        return Matcher(self._guide_with(tuple(stops)) if stops else self._guide)


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise ConfigError(
            f"The text must be a str, not {type(text).__name__}.", place="text", remedy="Decode it first."
        )


def _is_writable(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
