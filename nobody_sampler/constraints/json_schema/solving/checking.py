"""Whether a value satisfies a schema, however it was spelled. `parse()` asks this.

Under `{"items": {"maximum": 5}}`, the value `[1, 9]` has the fault "/1". Masks allow a string only if every
validator would; here a string is at fault only if every validator would say so.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..values.shapes import ANY_VALUE, ArrayShape, ObjectShape, Schema, Values, Word, scalar
from .context import Context


class Fault(NamedTuple):
    """The value at `path` breaks `schema`. `detail` is a clause that says how, where that is simple."""

    schema: Schema
    path: tuple[str | int, ...] = ()
    detail: str = ""


class Checker:
    """Checks one value. `normal_form` is the algebra's, under a limit on its work."""

    def __init__(self, context: Context, normal_form: Callable[[Schema], Values]) -> None:
        self._context, self._normal_form = context, normal_form
        self._faults: dict[tuple[Schema, int], Fault | None] = {}

    def fault(self, schema: Schema, value: Any) -> Fault | None:
        if schema is ANY_VALUE:
            return None
        values = schema.values or self._normal_form(schema)
        if not isinstance(value, list | dict):
            return None if _has_scalar(values, value) else Fault(schema)
        if (key := (schema, id(value))) not in self._faults:
            if isinstance(value, list):
                faults = [self._in_array(schema, shape, value) for shape in values.arrays]
            else:
                faults = [self._in_object(schema, shape, value) for shape in values.objects]
            self._faults[key] = None if None in faults else faults[0] if len(faults) == 1 else Fault(schema)
        return self._faults[key]

    def _in_array(self, schema: Schema, shape: ArrayShape, items: list[Any]) -> Fault | None:
        if shape.refusal or not _is_within(len(items), shape.min_items, shape.max_items):
            return Fault(schema, detail=f"its length is {len(items)}")
        for index, item in enumerate(items):
            if fault := self.fault(shape.item(index), item):
                return fault._replace(path=(index, *fault.path))
        for wanted, least, most, start in shape.contains:
            if not self._has_count(wanted, items[start:], least, most):
                return Fault(schema, detail="too few or too many of its items are of the kind that it needs")
        if shape.unique and len(set(map(_identity, items))) < len(items):
            return Fault(schema, detail="an item stands twice")
        return None

    def _has_count(self, wanted: Schema, items: list[Any], least: int, most: int | None) -> bool:
        if sum(self.fault(wanted, item) is None for item in items) < least:
            return False
        return most is None or sum(self.fault(~wanted, item) is not None for item in items) <= most

    def _in_object(self, schema: Schema, shape: ObjectShape, members: dict[str, Any]) -> Fault | None:
        if missing := [name for name in shape.required if name not in members]:
            return Fault(schema, detail=f"it lacks the key {missing[0]!r:.60}")
        if not _is_within(len(members), shape.min_properties, shape.max_properties):
            return Fault(schema, detail=f"its number of keys is {len(members)}")
        is_closed = self._context.options.closed and shape.can_be_closed()
        for name, value in members.items():
            schemas = shape.schemas_of(name, disputed=False)
            if is_closed and name not in shape.required and not shape.schemas_of(name, disputed=True):
                return Fault(schema, detail=f"it has the key {name!r:.60}, and extra_keys is off")
            if fault := self.fault(self._context.algebra.all_of(schemas), value):
                return fault._replace(path=(name, *fault.path))
        return Fault(schema) if any(self._surely_has(other, members) for other in shape.unlike) else None

    def _surely_has(self, shape: ObjectShape, members: dict[str, Any]) -> bool:
        return all(name in members for name in shape.required) and all(
            self.fault(~asked, value)
            for name, value in members.items()
            for asked in shape.schemas_of(name, disputed=True)
        )


def _is_within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)


def _has_scalar(values: Values, value: Any) -> bool:
    if (literal := scalar(value)) in values.literals:
        return True
    if isinstance(literal, str):
        text = literal.encode(errors="replace").decode()  # languages hold no lone surrogate
        return any(shape.holds(text) is not False for shape in values.strings)
    return not isinstance(literal, Word) and any(shape.holds(literal) for shape in values.numbers)


def _identity(value: Any) -> Any:
    """Equal exactly when JSON Schema says that the values are."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else scalar(value)
