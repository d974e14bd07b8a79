"""Python types as schemas, through pydantic."""

from __future__ import annotations

import pickle
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from nobody_sampler.errors import ConstraintError, UnsupportedError


class PythonType:
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation

    def schema(self) -> dict[str, Any]:
        try:
            return TypeAdapter(self._annotation).json_schema()
        except PydanticUserError as error:
            raise UnsupportedError(str(error), place="schema", remedy="Pass a schema.") from None

    def validate(self, text: str) -> Any:
        try:
            return TypeAdapter(self._annotation).validate_json(text)
        except ValidationError as error:
            raise ConstraintError(str(error), place="text", remedy="Check the type's validators.") from None

    def can_be_pickled(self) -> bool:
        try:
            pickle.dumps(self)
        except (pickle.PicklingError, AttributeError, TypeError):
            return False
        return True
