"""Every use of a name that pydantic keeps private. Look here first when a new release breaks something."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from .scalar_schemas import Core, Json

_HOOKS, _UPDATES = "pydantic_js_annotation_functions", "pydantic_js_updates"
_ANNOTATIONS = ("title", "description", "examples", "deprecated")


def with_hook(core: Core, hook: Callable[[Core, Any], Json], annotations_only: bool) -> Any:
    """`core` with a hook that runs after the type's own hooks, and that `WithJsonSchema` overrules."""
    metadata = dict(core.get("metadata") or {})
    if annotations_only:
        metadata[_UPDATES] = {k: v for k, v in metadata.get(_UPDATES, {}).items() if k in _ANNOTATIONS}
    return {**core, "metadata": {**metadata, _HOOKS: [hook, *metadata.get(_HOOKS, ())]}}


class OpenedGenerator(GenerateJsonSchema):
    @property
    def config(self) -> Any:
        return self._config

    def fields_schema(self, named_required_fields: Any) -> Json:
        return super()._named_required_fields_schema(named_required_fields)

    def _named_required_fields_schema(self, named_required_fields: Any) -> Json:
        return self.fields_schema(named_required_fields)
