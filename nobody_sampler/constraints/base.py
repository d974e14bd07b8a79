"""What every kind of constraint shares: its identity, `after=`, reading a text, and compiling."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Self, cast

from pydantic import Field

from nobody_sampler.caches import PROCESS, Ceiling, intern
from nobody_sampler.checks import Model, Text
from nobody_sampler.constraints.compiled import CompiledConstraint
from nobody_sampler.constraints.parts import Part
from nobody_sampler.constraints.rules.expressions import Embedded, Expression, Marked, Regular, Rule, Series
from nobody_sampler.constraints.rules.nodes import Layout
from nobody_sampler.constraints.rules.tracing import Span, spans
from nobody_sampler.constraints.sharing import shared_fragment
from nobody_sampler.errors import ConfigError, ConstraintError, UnsupportedError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.automata import UntilMarker
from nobody_sampler.masking.languages import CharSet, chars, repeat
from nobody_sampler.masking.parsing import Fragment, Mismatch, TextReader
from nobody_sampler.vocabulary import Vocabulary
from nobody_sampler.work import Work, spend

STEPS_PER_CONSTRAINT = 50
_LONGEST_MARKER, _LONGEST_REPR = 256, 200
_GAP_CHARACTERS, _LONGEST_GAP = " \t\r\n", 16

# Constraints that are built and never compiled meet no vocabulary's limit.
_ceiling = Ceiling(DEFAULT_LIMITS.max_cache_bytes, PROCESS)
_is_compiling = ContextVar("is_compiling", default=False)
KINDS: dict[str, Any] = {}  # each class of constraint, by its key in a preset


@contextmanager
def compiling(limits: Limits, place: str) -> Iterator[None]:
    """All the constraints that are built inside share one allowance of work, as parts of one source."""
    if _is_compiling.get():
        yield
        return
    outer = _is_compiling.set(True)
    try:
        with Work(limits, "max_compile_steps", place):
            yield
    finally:
        _is_compiling.reset(outer)


class Settings(Model):
    """A constraint's arguments, under their keys in a preset. The source's key is the constraint's `kind`.

    A constraint's equality, `repr`, pickling and `to_dict` follow from these.
    """

    error_type: ClassVar = ConstraintError

    after: Text | None = Field(
        None, max_length=_LONGEST_MARKER, description='The text that ends the free part, such as "</think>".'
    )


class Constraint(ABC):
    """A set of texts. Immutable, equal by value, and checked as it is constructed.

    Attributes:
        kind: its key in a preset.
        after: if given, the text is free until this marker has been written.
    """

    kind: ClassVar[str]
    _builds_late = False  # on first use, for one that is known to be valid and may never be used

    def __init_subclass__(cls) -> None:
        KINDS.setdefault(getattr(cls, "kind", ""), cls)

    def __init__(self, settings: Settings, limits: Limits) -> None:
        """A subclass sets its own attributes first: this builds the grammar and then freezes the object."""
        self._settings = settings
        self.after, self.limits = settings.after, limits
        self._fragments = None if self._builds_late else self._built()

    def _built(self) -> tuple[Fragment, Fragment]:
        _ceiling.enforce()
        key, size = (type(self), self._identity, self.limits), self._source_size()
        with compiling(self.limits, self.kind):
            spend(STEPS_PER_CONSTRAINT)
            whole = answer = shared_fragment(self, key, size, self._build)
            if (marker := self.after) is not None:
                whole = shared_fragment(self, (key, marker), size, partial(_behind, marker, answer))
        return answer, whole

    def _both_fragments(self) -> tuple[Fragment, Fragment]:
        fragments = vars(self)["_fragments"] = self._fragments or self._built()
        return fragments

    @property
    def _answer(self) -> Fragment:
        """The rules for the text behind `after`."""
        return self._both_fragments()[0]

    @property
    def _fragment(self) -> Fragment:
        return self._both_fragments()[1]

    @abstractmethod
    def _build(self) -> Fragment:
        """Turn the source into rules, or raise a `ConstraintError`."""

    def _source(self) -> Any:
        """The constructor's first argument, as JSON data and constraints."""
        return getattr(self._settings, self.kind)

    def _positional(self) -> tuple[Any, ...]:
        """The constructor's positional arguments."""
        return (self._source(),)

    def _options(self) -> dict[str, Any]:
        """The constructor's keyword arguments that are not at their defaults, without `after`."""
        defaults = _defaults(type(self._settings))
        given = vars(self._settings)
        return {name: given[name] for name in defaults if name != self.kind and given[name] != defaults[name]}

    def _all_options(self) -> dict[str, Any]:
        return self._options() | ({} if self.after is None else {"after": self.after})

    def to_dict(self) -> dict[str, Any]:
        """The constraint as it stands in a preset."""
        values = {self.kind: self._source(), **self._all_options()}
        return {key: _data(value) for key, value in values.items()}

    def _source_text(self) -> str:
        return json.dumps(self._source(), default=_digest)

    def _source_size(self) -> int:
        return len(self._identity[1])

    @cached_property
    def _identity(self) -> tuple[str, str, str]:
        return self.kind, self._source_text(), json.dumps(self._options(), default=_digest)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Constraint) and self._identity == other._identity and self.after == other.after
        )

    def __hash__(self) -> int:
        return hash((self._identity, self.after))

    def __repr__(self) -> str:
        first = self._positional()[:_LONGEST_REPR]
        shown = ", ".join(repr(list(each) if isinstance(each, tuple) else each) for each in first)
        arguments = [shown if len(shown) <= _LONGEST_REPR else shown[: _LONGEST_REPR - 3] + "..."]
        arguments += [f"{name}={value!r}" for name, value in self._all_options().items()]
        return f"{type(self).__name__}({', '.join(filter(None, arguments))})"

    def __setattr__(self, name: str, value: object) -> None:
        if "_fragments" in self.__dict__:
            raise AttributeError(f"A {type(self).__name__} cannot be changed; build another.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._all_options(), limits=self.limits), self._positional()

    def __deepcopy__(self, memo: object) -> Constraint:
        return self

    def __add__(self, other: Constraint | str) -> Constraint:
        return _joined("concat", self, other)

    def __radd__(self, other: str) -> Constraint:
        return _joined("concat", other, self)

    def __or__(self, other: Constraint | str) -> Constraint:
        return _joined("any_of", self, other)

    def __ror__(self, other: str) -> Constraint:
        return _joined("any_of", other, self)

    def without_after(self) -> Self:
        """The constraint on the answer alone, for a prompt that has already ended the reasoning."""
        if self.after is None:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), after=None, _fragments=(self._answer, self._answer))
        return twin

    def warnings(self) -> list[ConstraintError]:
        """What is valid in the source and probably not meant. They are returned, not raised."""
        return []

    def matches(self, text: str) -> bool:
        """Could this whole text be generated?"""
        return self._read(self._fragment, text).matched

    def mismatch(self, text: str) -> Mismatch | None:
        """Where the text stops matching and what could come there; None if it matches."""
        reader = self._read(self._fragment, text)
        return None if reader.matched else reader.mismatch()

    def _read(self, fragment: Fragment, text: str) -> TextReader:
        self._check_readable(text)
        return TextReader(fragment, text, self.limits)

    def _can_read_text(self) -> bool:
        return all(reference.spelling for reference in self._answer.references)

    def _check_readable(self, text: str) -> None:
        _check_text(text)
        for reference in self._answer.references:
            if reference.spelling is None:
                raise UnsupportedError(
                    "A constraint that names tokens in this way matches token ids, not text.",
                    place=str(reference),
                    remedy="Use compile(vocabulary).matcher() and accept the tokens.",
                )

    def _check_match(self, answer: str) -> None:
        """Raise if the text behind `after` is known not to match."""
        if self._can_read_text() and not (reader := self._read(self._answer, answer)).matched:
            mismatch = reader.mismatch()
            expected = ", ".join([*mismatch.expected, *["the end"] * mismatch.can_end])
            raise ConstraintError(
                f"The text does not match the constraint. What could come here: {expected}.",
                place="text",
                remedy="Read only a finished reply, with the special tokens that the constraint names.",
            ).pointing_at(answer, mismatch.offset)

    def parse(self, text: str) -> Any:
        """The answer in a generated text: the part behind `after`, as a value if it is JSON."""
        _check_text(text)
        return self._value_of(self._answer_in(text))

    def _answer_in(self, text: str) -> str:
        if self.after is None:
            return text
        _, marker, rest = text.partition(self.after)
        if not marker:
            raise ConstraintError(
                f"The text does not hold the marker {self.after!r}.",
                place="text",
                remedy="If the marker is a special token, keep it when you decode the reply.",
            )
        gap = min(len(rest) - len(rest.lstrip(_GAP_CHARACTERS)), _LONGEST_GAP)
        answers = [rest[size:] for size in range(gap, -1, -1)]  # the constraint itself may want whitespace
        if gap and self._can_read_text():
            answers = [answer for answer in answers if self._read(self._answer, answer).matched] or answers
        return answers[0]

    def _value_of(self, answer: str) -> Any:
        return answer

    def captures(self, text: str) -> dict[str, list[Any]]:
        """For each name in the constraint, the values of the parts of a text that have it, in order."""
        self._check_readable(text)
        self._check_match(self._answer_in(text))
        return {}

    def parts(self, text: str) -> Part:
        """The tree of the parts of a whole text that matches: its reasoning, named parts and values."""
        return self._whole_part(text, 0, len(text))

    @property
    def has_values(self) -> bool:
        """True if it is or holds a JSON schema or tools, so that its parts may be values."""
        return any(schema is not None for _, schema in self._places())

    def _places(self) -> list[tuple[str, Any]]:
        """Its outermost places, each with the `JsonSchema` that stands there or None. `*` is any index."""
        return [("", self if self.kind == "json_schema" else None)]

    def _whole_part(self, text: str, start: int, end: int) -> Part:
        """The tree for `text[start:end]`, with the reasoning in front of `after`."""
        if self.after is None:
            return self._part(text, start, end)
        middle = end - len(self._answer_in(text[start:end]))
        return Part(
            "group", start, end, "", [Part("reasoning", start, middle), self._part(text, middle, end)]
        )

    def _part(self, text: str, start: int, end: int) -> Part:
        """The tree for `text[start:end]`, which is an answer that matches."""
        return Part("text", start, end)

    def _trace(self) -> Expression:
        """The text behind `after` as an expression in which the parts are `Marked`."""
        return Marked(self._answer, Embedded(self))

    def _trace_whole(self) -> Expression:
        if self.after is None:
            return self._trace()
        return Series([Marked(_reasoning(self.after), Embedded(None)), self._trace()])

    def _spans(self, expression: Expression, answer: str, choices: bool = False) -> list[Span]:
        found = spans(expression, answer, self.limits, choices=choices)
        if found is None:
            self._check_match(answer)
        assert found is not None
        return found

    def compile(self, vocabulary: Vocabulary) -> CompiledConstraint:
        """Bind it to a vocabulary. Doing so again is free, and shares the masks found so far."""
        return CompiledConstraint(self, vocabulary)


def _joined(kind: str, *pieces: object) -> Constraint:
    are_pieces = all(isinstance(piece, Constraint | str) for piece in pieces)
    return cast(Constraint, KINDS[kind](*pieces) if are_pieces else NotImplemented)


def _data(value: Any) -> Any:
    if isinstance(value, Constraint):
        return value.to_dict()
    return list(map(_data, value)) if type(value) is tuple else value


def _digest(inner: Constraint) -> list[str]:
    """Stands for an inner constraint in an identity, or each level would hold the text of all below it."""
    return [hashlib.sha256(json.dumps([*inner._identity, inner.after]).encode()).hexdigest()]


@cache
def _defaults(kind: type[Settings]) -> dict[str, Any]:
    return {name: field.default for name, field in kind.model_fields.items() if name != "after"}


def _behind(marker: str, answer: Fragment) -> Fragment:
    return Layout(Rule(Series([_reasoning(marker), answer]))).fragment()


def _reasoning(marker: str) -> Expression:
    """What `after=` puts in front of the answer: free text up to the marker, and a little whitespace."""
    free = Layout(Rule(intern(UntilMarker, marker.encode(), 0))).fragment()
    gap = Regular(repeat(chars(CharSet.of(_GAP_CHARACTERS)), 0, _LONGEST_GAP))
    return Series([free, gap])


def checked_text(text: str, place: str) -> str:
    """A text of a source as a plain `str`, which a member of a string enum is not."""
    if text.encode(errors="ignore").decode() != text:
        cause = "This holds a lone surrogate, which UTF-8 cannot write."
        raise ConstraintError(cause, place=place, remedy="Write the whole character.")
    return str.__str__(text)


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise ConfigError(
            f"The text must be a str, not {type(text).__name__}.", place="text", remedy="Decode it first."
        )
