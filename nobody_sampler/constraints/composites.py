"""Constraints that are made of others: `Concat("id=", Named("id", Regex("[0-9]+")))`.

A composite's rule only calls the fragments of its parts. So a part is checked and compiled once, and its
masks serve every composite that holds an equal part.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field, PlainValidator, StrictInt

from nobody_sampler.checks import ListOf, Text, shown
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.languages import literal
from nobody_sampler.masking.parsing import Fragment

from .base import STEPS_PER_CONSTRAINT, Constraint, Settings, checked_text
from .regex.syntax import MOST_DIGITS
from .rules.expressions import Capture, Either, Expression, Loop, Marked, Regular, Rule, Series
from .rules.folding import fold
from .rules.nodes import Layout
from .traced import Traced

Piece = Constraint | str
_Expressed = Callable[[Piece], Expression]

_LEVELS = 2  # what a composite adds to the nesting of a preset: a mapping, and a list in it
_STEPS_PER_TEXT = 20


def _checked(piece: object) -> Piece:
    if isinstance(piece, Constraint):
        return piece
    if isinstance(piece, str):
        return checked_text(piece, "")
    remedy = "Give a text, or a constraint such as Regex(...)."
    if isinstance(piece, list | tuple):
        remedy = "Give the parts one by one, or put * before their list."
    elif isinstance(piece, dict | type):
        remedy = "If it is a schema, write JsonSchema(...) around it."
    raise ConstraintError(f"{shown(piece)} cannot be a part.", remedy=remedy)


_Checked = Annotated[Any, PlainValidator(_checked)]
Rounds = Annotated[StrictInt, Field(ge=0, lt=10**MOST_DIGITS)]


class Composite(Traced):
    """A constraint with parts. A subclass says how they are put together."""

    def __init__(self, parts: Sequence[Piece], settings: Settings, limits: Limits) -> None:
        """In a chain, a part of the same kind gives up its own parts, so that `a + b + c` does not nest."""
        inner = [part for part in parts if isinstance(part, Constraint)]
        if limits is DEFAULT_LIMITS:
            limits = next((part.limits for part in inner if part.limits != limits), limits)
        flat: list[Piece] = []
        self._depth, self._steps, self._bytes = _LEVELS, STEPS_PER_CONSTRAINT, 0
        for part in parts:
            if isinstance(part, str):
                flat.append(part)
                self._add(0, _STEPS_PER_TEXT, len(part.encode()))
            elif isinstance(self, _Chain) and isinstance(part, type(self)) and part.after is None:
                flat += part._pieces
                self._add(part._depth - _LEVELS, part._steps - STEPS_PER_CONSTRAINT, part._bytes)
            else:
                flat.append(part)
                self._add(*_extent(part))
                part._both_fragments()  # now, so that building never recurses
        self._pieces: tuple[Piece, ...] = tuple(flat)
        limits.check_nesting(self._depth + 1, self.kind)
        if self._bytes > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "Together the parts are too long", self.kind)
        if self._steps > limits.max_compile_steps:
            raise limits.exceeded("max_compile_steps", "There are too many parts", self.kind)
        # Of `a + b + c + ...` only the last sum is ever used.
        self._builds_late = len(flat) > len(parts)
        super().__init__(settings, limits)

    def _add(self, depth: int, steps: int, size: int) -> None:
        self._depth = max(self._depth, depth + _LEVELS)
        self._steps += steps
        self._bytes += size

    @abstractmethod
    def _arranged(self, expressed: _Expressed) -> Expression:
        """The whole, given the expression for each part."""

    def _build(self) -> Fragment:
        rule = Rule(self._arranged(lambda part: _text(part) if isinstance(part, str) else part._fragment))
        fold(rule, join=True)
        return Layout(rule).fragment()

    def _marking(self) -> Expression:
        return self._arranged(lambda part: _text(part) if isinstance(part, str) else part._trace_whole())

    def _source_size(self) -> int:
        return self._bytes

    def _keys(self) -> Sequence[str]:
        """Where each part stands in a preset."""
        return [f"{self.kind}[{index}]" for index in range(len(self._pieces))]

    def warnings(self) -> list[ConstraintError]:
        """The warnings of its parts, each placed where that part first stands."""
        places: dict[Constraint, str] = {}
        for part, place in zip(self._pieces, self._keys(), strict=True):
            if isinstance(part, Constraint):
                places.setdefault(part, place)
        return [warning.within(place) for part, place in places.items() for warning in part.warnings()]

    def _value_of(self, answer: str) -> Any:
        self._check_match(answer)
        return answer


def _extent(part: Constraint) -> tuple[int, int, int]:
    if isinstance(part, Composite):
        return part._depth, part._steps, part._bytes
    return 1, STEPS_PER_CONSTRAINT, part._source_size()


def _text(part: str) -> Regular:
    return Regular(literal(part))


def _parsed(part: Piece, text: str) -> Any:
    return text if isinstance(part, str) else part.parse(text)


class _Chain(Composite):
    """A composite whose source is its list of parts."""

    def _source(self) -> tuple[Piece, ...]:
        return self._pieces

    _positional = _source


class _ConcatSettings(Settings):
    concat: ListOf[_Checked]


class Concat(_Chain):
    """Its parts, one after another. A part is a constraint, or a text that stands for itself.

    `a + b` is `Concat(a, b)`.
    """

    kind = "concat"

    def __init__(self, *parts: Piece, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        settings = _ConcatSettings(concat=parts, after=after)
        super().__init__(settings.concat, settings, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return Series(list(map(expressed, self._pieces)))


class _AnyOfSettings(Settings):
    any_of: ListOf[_Checked] = Field(min_length=1, description="The parts to choose from.")


class AnyOf(_Chain):
    """Any one of its parts. `parse` gives the value of the first that matches.

    `a | b` is `AnyOf(a, b)`.
    """

    kind = "any_of"

    def __init__(self, *parts: Piece, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        settings = _AnyOfSettings(any_of=parts, after=after)
        super().__init__(settings.any_of, settings, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return Either(list(map(expressed, self._pieces)))

    def _value_of(self, answer: str) -> Any:
        for part in self._pieces:
            if part == answer if isinstance(part, str) else part._can_read_text() and part.matches(answer):
                return _parsed(part, answer)
        return super()._value_of(answer)


class _RepeatSettings(Settings):
    repeat: _Checked
    min: Rounds = 0
    max: Rounds | None = Field(None, description="For no bound, leave max out.")
    separator: _Checked = ""


class Repeat(Composite):
    """A part from `min` to `max` times, with `separator` between one and the next. `max=None` is no bound."""

    kind = "repeat"

    def __init__(
        self,
        part: Piece,
        min: int = 0,
        max: int | None = None,
        separator: Piece = "",
        *,
        after: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        between = "" if separator is None else separator
        settings = _RepeatSettings(repeat=part, min=min, max=max, separator=between, after=after)
        if max is not None and max < min:
            raise ConstraintError(f"max is {max}, below min, {min}.", place="max", remedy="Swap the two.")
        self._low, self._high = min, max
        super().__init__([settings.repeat, settings.separator], settings, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        part, separator = self._pieces
        return separated(expressed(part), expressed(separator) if separator else None, self._low, self._high)

    def _keys(self) -> Sequence[str]:
        return "repeat", "separator"


def separated(part: Expression, separator: Expression | None, low: int, high: int | None) -> Expression:
    if separator is None or high in (0, 1):
        return Loop(part, low, high)
    others = Loop(Series([separator, part]), max(low - 1, 0), high and high - 1)
    return Loop(Series([part, others]), min(low, 1), 1)


class _NamedSettings(Settings):
    named: Text = Field(description='The name comes first: Named("who", part).')
    part: _Checked


class Named(Composite):
    """A part with a name, under which `captures` gives its value and `altered` lists it."""

    kind = "named"

    def __init__(
        self, name: str, part: Piece, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        settings = _NamedSettings(named=name, part=part, after=after)
        limits.check_size(name, "named")
        super().__init__([settings.part], settings, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return expressed(self._pieces[0])

    def _build(self) -> Fragment:
        (part,) = self._pieces
        return super()._build() if isinstance(part, str) else part._fragment

    def _marking(self) -> Expression:
        return Marked(super()._marking(), Capture(self._source(), partial(_parsed, self._pieces[0])))

    def _keys(self) -> Sequence[str]:
        return ("part",)

    def _value_of(self, answer: str) -> Any:
        return _parsed(self._pieces[0], super()._value_of(answer))
