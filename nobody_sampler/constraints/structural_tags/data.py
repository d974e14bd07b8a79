"""The JSON of a structural tag. Each value knows where it stands, so that an error can say so.

The legacy form, `{"structures": [{"begin", "schema", "end"}], "triggers": [...]}`, is `triggered_tags` whose
tags have a `schema` in place of their `content`.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.work import spend

from ..base import checked_text
from ..json_schema.reading import source
from ..regex.syntax import MOST_DIGITS
from ..tokens import Token

PLACE = "structural_tag"
_T = TypeVar("_T")
_NEEDED = object()
_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false", int: "a whole number"}


def canonical_text(data: Any, limits: Limits) -> str:
    """The tag as compact JSON. It is checked as a schema is, since it holds schemas."""
    data = (
        data.model_dump(by_alias=True) if hasattr(data, "model_dump") and not isinstance(data, type) else data
    )
    remedy = 'Write, for example, {"type": "structural_tag", "format": {"type": "any_text"}}.'
    if not isinstance(data, dict | str):
        raise ConstraintError(f"{data!r:.60} is not a structural tag.", place=PLACE, remedy=remedy)
    try:
        return source.canonical_text(data, limits)
    except ConstraintError as error:
        if error.place == "#":
            raise ConstraintError("A structural tag is a JSON object.", place=PLACE, remedy=remedy) from None
        error.cause, error.place = error.cause.replace("The schema", "The structural tag"), PLACE
        raise


class Value(NamedTuple):
    data: Any
    place: str

    def error(
        self, cause: str, remedy: str, kind: type[ConstraintError] = ConstraintError
    ) -> ConstraintError:
        return kind(cause, place=self.place, remedy=remedy)

    def of(self, kind: type[_T]) -> _T:
        spend(1)
        if type(self.data) is not kind:
            raise self.error(f"This cannot be {json.dumps(self.data):.60}.", f"Give {_KINDS[kind]}.")
        return self.data

    def get(self, key: str, default: Any = _NEEDED) -> Value:
        """The value under a key. With a default, null is as good as no key."""
        found = self.of(dict).get(key)
        if found is None and default is _NEEDED:
            raise self.error(f"The key {key} is missing.", "Add it.")
        return Value(default if found is None else found, f"{self.place}.{key}")

    def only(self, keys: Collection[str]) -> Value:
        """Itself, once it is known to have no other keys than these and `type`."""
        for key in self.of(dict):
            if key != "type" and key not in keys:
                raise self.get(key, None).unknown(key, keys, "key")
        return self

    def unknown(self, name: str, known: Collection[str], what: str) -> ConstraintError:
        close = get_close_matches(name[:80], list(known), n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
        return self.error(f"{name!r:.60} is not a {what} here.", remedy)

    def items(self, *, needed: bool = False) -> list[Value]:
        if not self.of(list) and needed:
            raise self.error("This list is empty.", "Give it at least one item.")
        return [Value(item, f"{self.place}[{index}]") for index, item in enumerate(self.data)]

    def text(self, *, needed: bool = False) -> str:
        if not self.of(str) and needed:
            raise self.error("Every text holds the empty one.", "Give at least one character.")
        return checked_text(self.data, self.place)

    def token(self) -> str | range:
        name = Token(self.data)._source()
        return name if isinstance(name, str) else range(name, name + 1)

    def number(self) -> int | None:
        if self.data is not None and not 0 <= self.of(int) < 10**MOST_DIGITS:
            raise self.error("This is not a count.", f"Give 0 or more, in up to {MOST_DIGITS} digits.")
        return None if self.data is None else int(self.data)


def top_format(data: Any) -> Value:
    """The outermost format, with or without the request around it."""
    top = Value(data, PLACE)
    if "structures" in top.of(dict):
        return top
    is_wrapped = "format" in data or data.get("type") == PLACE
    if is_wrapped and top.get("type", PLACE).data != PLACE:
        raise top.get("type").unknown(str(data["type"]), [PLACE], "type")
    return top.only(["format"]).get("format") if is_wrapped else top
