"""Constraints that are made of others: `Concat("id=", Named("id", Regex("[0-9]+")))`.

A composite's rule only calls the fragments of its parts. So a part is checked and compiled once, and its
masks serve every composite that holds an equal part.
"""

from __future__ import annotations

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.languages import literal
from nobody_sampler.masking.parsing import Fragment

from .base import STEPS_PER_CONSTRAINT, Constraint, checked_text
from .captures import Capture
from .regex.syntax import MOST_DIGITS
from .rules.expressions import Either, Expression, Loop, Marked, Regular, Rule, Series
from .rules.folding import fold
from .rules.nodes import Layout

Piece = Constraint | str
_Expressed = Callable[[Piece], Expression]

_LEVELS = 2  # what a composite adds to the nesting of a preset: a mapping, and a list in it
_STEPS_PER_TEXT = 20
_LONGEST_REPR = 200


class Composite(Constraint):
    """A constraint with parts. A subclass says how they are put together."""

    def __init__(
        self, parts: Sequence[Piece], after: str | None, limits: Limits, absorbs: bool = False
    ) -> None:
        """With `absorbs`, a part of the same kind gives up its own parts, so that a chain does not nest."""
        inner = [part for part in parts if isinstance(part, Constraint)]
        if limits is DEFAULT_LIMITS:
            limits = next((part.limits for part in inner if part.limits != limits), limits)
        flat: list[Piece] = []
        self._depth, self._steps, self._bytes = _LEVELS, STEPS_PER_CONSTRAINT, 0
        for part in parts:
            if isinstance(part, str):
                flat.append(part)
                self._add(0, _STEPS_PER_TEXT, len(part.encode()))
            elif absorbs and isinstance(part, type(self)) and part.after is None:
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
        super().__init__(after=after, limits=limits)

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

    def _trace(self) -> Expression:
        return self._arranged(lambda part: _text(part) if isinstance(part, str) else part._traced_whole())

    _part = Constraint._traced_part

    def _arguments(self) -> tuple[Any, ...]:
        """The constructor's positional arguments."""
        return self._pieces

    def _source(self) -> Any:
        return [_data(part) for part in self._pieces]

    @cached_property
    def _identity(self) -> tuple[str, str, str]:
        """A digest stands for the parts, or each level would hold the text of all that are below it."""
        text = json.dumps([self._arguments(), self._options()], default=lambda p: [*p._identity, p.after])
        return self.kind, hashlib.sha256(text.encode()).hexdigest(), ""

    def _source_size(self) -> int:
        return self._bytes

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self._arguments()[:_LONGEST_REPR]))
        arguments = [shown if len(shown) <= _LONGEST_REPR else shown[: _LONGEST_REPR - 3] + "..."]
        arguments += [f"{name}={value!r}" for name, value in self._all_options().items()]
        return f"{type(self).__name__}({', '.join(filter(None, arguments))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._all_options(), limits=self.limits), self._arguments()

    def _places(self) -> Sequence[str]:
        """Where each part stands in a preset."""
        return [f"{self.kind}[{index}]" for index in range(len(self._pieces))]

    def warnings(self) -> list[ConstraintError]:
        """Those of its parts."""
        places: dict[Constraint, str] = {}
        for part, place in zip(self._pieces, self._places(), strict=True):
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


def _data(part: Piece) -> Any:
    return part if isinstance(part, str) else part.to_dict()


def _checked(part: object, place: str) -> Piece:
    if isinstance(part, Constraint):
        return part
    if isinstance(part, str):
        return checked_text(part, place)
    remedy = "Give a text, or a constraint such as Regex(...)."
    if isinstance(part, list | tuple):
        remedy = "Give the parts one by one, or put * before their list."
    elif isinstance(part, dict | type):
        remedy = "If it is a schema, write JsonSchema(...) around it."
    raise ConstraintError(f"{part!r:.60} cannot be a part.", place=place, remedy=remedy)


def _parsed(part: Piece, text: str) -> Any:
    return text if isinstance(part, str) else part.parse(text)


class Concat(Composite):
    """Its parts, one after another. A part is a constraint, or a text that stands for itself.

    `a + b` is `Concat(a, b)`.
    """

    kind = "concat"

    def __init__(self, *parts: Piece, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        checked = [_checked(part, f"concat[{index}]") for index, part in enumerate(parts)]
        super().__init__(checked, after, limits, absorbs=True)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return Series(list(map(expressed, self._pieces)))


class AnyOf(Composite):
    """Any one of its parts. `parse` gives the value of the first that matches.

    `a | b` is `AnyOf(a, b)`.
    """

    kind = "any_of"

    def __init__(self, *parts: Piece, after: str | None = None, limits: Limits = DEFAULT_LIMITS) -> None:
        if not parts:
            raise ConstraintError(
                "There is nothing to choose from.", place="any_of", remedy="Give it a part."
            )
        checked = [_checked(part, f"any_of[{index}]") for index, part in enumerate(parts)]
        super().__init__(checked, after, limits, absorbs=True)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return Either(list(map(expressed, self._pieces)))

    def _value_of(self, answer: str) -> Any:
        for part in self._pieces:
            if part == answer if isinstance(part, str) else part._can_read_text() and part.matches(answer):
                return _parsed(part, answer)
        return super()._value_of(answer)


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
        for name, count in (("min", min), ("max", 0 if max is None else max)):
            if type(count) is not int or not 0 <= count < 10**MOST_DIGITS:
                remedy = f"Give a whole number, 0 or more, of up to {MOST_DIGITS} digits."
                remedy += " For no bound, leave max out." * (name == "max")
                raise ConstraintError(
                    f"This {type(count).__name__} is not a count.", place=name, remedy=remedy
                )
        if max is not None and max < min:
            raise ConstraintError(f"max is {max}, below min, {min}.", place="max", remedy="Swap the two.")
        self._low, self._high = min, max
        between = "" if separator is None else _checked(separator, "separator")
        super().__init__([_checked(part, "repeat"), between], after, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        part, separator = self._pieces
        return separated(expressed(part), expressed(separator) if separator else None, self._low, self._high)

    def _arguments(self) -> tuple[Any, ...]:
        return self._pieces[:1]

    def _options(self) -> dict[str, Any]:
        options = {"min": self._low or None, "max": self._high, "separator": self._pieces[1] or None}
        return {name: value for name, value in options.items() if value is not None}

    def _source(self) -> Any:
        return _data(self._pieces[0])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"separator": _data(self._pieces[1])} if self._pieces[1] else {})

    def _places(self) -> Sequence[str]:
        return "repeat", "separator"


def separated(part: Expression, separator: Expression | None, low: int, high: int | None) -> Expression:
    if separator is None or high in (0, 1):
        return Loop(part, low, high)
    others = Loop(Series([separator, part]), max(low - 1, 0), high and high - 1)
    return Loop(Series([part, others]), min(low, 1), 1)


class Named(Composite):
    """A part with a name, under which `captures` gives its value and `altered` lists it."""

    kind = "named"

    def __init__(
        self, name: str, part: Piece, *, after: str | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        if not isinstance(name, str) or not name:
            cause = f"A name must be text that is not empty, not {name!r:.60}."
            raise ConstraintError(cause, place="named", remedy='Give the name first: Named("who", part).')
        self._name = checked_text(name, "named")
        limits.check_size(name, "named")
        super().__init__([_checked(part, "part")], after, limits)

    def _arranged(self, expressed: _Expressed) -> Expression:
        return expressed(self._pieces[0])

    def _build(self) -> Fragment:
        (part,) = self._pieces
        return super()._build() if isinstance(part, str) else part._fragment

    def _trace(self) -> Expression:
        return Marked(super()._trace(), Capture(self._name, partial(_parsed, self._pieces[0])))

    def _arguments(self) -> tuple[Any, ...]:
        return self._name, *self._pieces

    def _source(self) -> str:
        return self._name

    def to_dict(self) -> dict[str, Any]:
        return {self.kind: self._name, "part": _data(self._pieces[0]), **self._all_options()}

    def _places(self) -> Sequence[str]:
        return ("part",)

    def _value_of(self, answer: str) -> Any:
        return _parsed(self._pieces[0], super()._value_of(answer))
