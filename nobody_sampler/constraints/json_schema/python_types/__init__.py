"""A Python type as a constraint: its schema going in (`exact_schemas`), and its instance coming out."""

from __future__ import annotations

import os
import pickle
import warnings
from functools import cached_property
from typing import Any, get_origin

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

from nobody_sampler.errors import ConstraintError, SamplerError, UnsupportedError

_PLACE = "json_schema"


class PythonType:
    def __init__(self, annotation: Any) -> None:
        is_alias = type(annotation).__module__ in ("typing", "typing_extensions")  # NewType, `type X = ...`
        if not (isinstance(annotation, type) or get_origin(annotation) or is_alias):
            raise ConstraintError(
                f"A schema is a dict, a bool, JSON text or a Python type, not {annotation!r:.60}.",
                place=_PLACE,
                remedy=_what_was_meant(annotation),
            )
        self._annotation = annotation

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonType, (self._annotation,)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        with warnings.catch_warnings(action="ignore"):
            return TypeAdapter(self._annotation)

    @property
    def _name(self) -> str:
        return self._annotation.__name__ if isinstance(self._annotation, type) else _PLACE

    def schema(self) -> dict[str, Any]:
        """Standard JSON Schema that allows only what the type's own checks let pass."""
        from .exact_schemas import ExactSchemas

        try:
            return self._adapter.json_schema(schema_generator=ExactSchemas)
        except SamplerError as error:
            error.place = ".".join(filter(None, (self._name, error.place)))
            raise
        except Exception as error:  # pydantic runs the type's own hooks, which may raise anything
            reason = str(getattr(error, "message", error)).partition("\n\n")[0]
            if isinstance(error, PydanticSchemaGenerationError):
                reason = reason.partition(". Set `")[0]  # its advice would not give a JSON form either
            raise UnsupportedError(
                f"pydantic cannot describe this type as JSON: {reason.rstrip('.')}.",
                place=self._name,
                remedy="Use types that pydantic can read from JSON, or pass a schema.",
            ) from error

    def validate(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            raise ConstraintError(
                f"The text is not a valid value of the type: {first['msg'].rstrip('.')}.",
                place=", ".join(filter(None, ("text", ".".join(map(str, first["loc"]))))),
                remedy="Parse only a reply that has finished."
                if first["type"] == "json_invalid"
                else "Masks cannot run a type's own validators. State the rule in Field(...), or ask again.",
            ) from error

    def can_be_pickled(self) -> bool:
        try:
            pickle.dumps(self)
        except (pickle.PicklingError, AttributeError, TypeError):
            return False
        return True


def _what_was_meant(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return "Read the file, and pass its text."
    if isinstance(value, bytes | bytearray):
        return "Decode the bytes first."
    if isinstance(value, list | tuple | set):
        return 'For one of several values, write {"enum": [...]}; for an array, a type such as list[int].'
    if hasattr(value, "__pydantic_validator__") or hasattr(value, "__dataclass_fields__"):
        return f"Pass the class, {type(value).__name__}, in place of an instance."
    return 'Write, for example, {"type": "object"}.'
