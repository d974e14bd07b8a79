"""The `JsonSchema` constraint."""

from __future__ import annotations

import json
import weakref
from functools import cached_property, partial
from typing import Any

from pydantic import Field

from nobody_sampler.checks import Flag, Length
from nobody_sampler.constraints.base import Constraint, Settings
from nobody_sampler.constraints.parts import Part
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.work import Work

from .answers import breach
from .diagnosis import why_empty
from .misreadings import misreadings
from .nodes.altered import explained
from .nodes.notation import Notation
from .nodes.syntax import JSON
from .python_types import PythonType
from .reading.dialects import Dialect
from .reading.document import Document, Site
from .reading.keywords import KeywordReader, active_keywords
from .reading.source import schema_text
from .reading.unevaluated import UNEVALUATED, Unevaluated
from .solving.context import Context, KeyOrder, Options
from .solving.reachable import explore, needed_charsets
from .solving.shortest import new_context
from .spelling.punctuation import Whitespace
from .values.formula import AllOf
from .values.shapes import Schema
from .values.strict_json import read_answer


class _SchemaSettings(Settings):
    key_order: KeyOrder = Field("required", description="The orders in which an object's keys may come.")
    whitespace: Whitespace = Field("bounded", description="What may stand between JSON's tokens.")
    extra_keys: Flag | None = Field(None, description="False rules out keys that an object does not declare.")
    max_digits: Length = Field(40, description="The longest run of digits in a number.")
    dialect: Dialect = Field("standard", description="Which spellings of a schema are read.")


class JsonSchema(Constraint):
    """JSON that is valid under a schema of draft 4 to 2020-12.

    Args:
        schema: a dict, a bool, JSON text, or any type that pydantic can describe.
        key_order: "required" keeps required keys in the schema's order, and lets the others come anywhere.
            "schema" writes all declared keys in order and then any others; "any" allows every order.
        whitespace: what may stand between JSON tokens: "bounded", "compact", "spaced" or "any".
        extra_keys: False closes every object that declares properties and is silent on other keys.
            That is the default for a Python type; True leaves such a type open.
        max_digits: the longest run of digits in a number.
        dialect: "lenient" also reads OpenAPI's `nullable`, types such as `int` and `list[str]`, and bounds
            that are written as strings. "tool" is lenient, and allows only the arguments that it names.

    Attributes:
        text: the schema as JSON, in its own key order.
    """

    kind = "json_schema"

    def __init__(
        self,
        schema: Any,
        *,
        key_order: KeyOrder = "required",
        whitespace: Whitespace = "bounded",
        extra_keys: bool | None = None,
        max_digits: int = 40,
        dialect: Dialect = "standard",
        after: str | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        settings = _SchemaSettings(
            key_order=key_order,
            whitespace=whitespace,
            extra_keys=extra_keys,
            max_digits=max_digits,
            dialect=dialect,
            after=after,
        )
        self._type = None if isinstance(schema, dict | bool | str) else PythonType(schema)
        self.text = schema_text(schema if self._type is None else self._type.schema(), limits)
        self.key_order, self.whitespace = settings.key_order, settings.whitespace
        self.max_digits, self.dialect = settings.max_digits, settings.dialect
        closed = settings.extra_keys is False or (extra_keys is None and self._type is not None)
        self.extra_keys = False if closed else None
        super().__init__(settings, limits)

    @property
    def schema(self) -> Any:
        """A fresh copy of the schema, as a dict or a bool."""
        return json.loads(self.text)

    def _source(self) -> Any:
        return self.schema

    def _options(self) -> dict[str, Any]:
        """`extra_keys` as it came out for the type, since a preset saves the type's schema."""
        options = super()._options() | {"extra_keys": self.extra_keys}
        return {name: value for name, value in options.items() if value is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_type": self._type} if self._type is not None and self._type.can_be_pickled() else None
        return *super().__reduce__(), state

    def _source_text(self) -> str:
        return self.text

    def _document(self) -> tuple[Context, Document]:
        closed = self.extra_keys is False
        context = new_context(Options(self.key_order, self.whitespace, closed, self.max_digits))
        reader = KeywordReader(context.algebra.normal_form, self.limits)

        def read(site: Site) -> Schema:
            keywords = active_keywords(site)
            parts = reader.read(site, keywords)
            parts += [Unevaluated(reader, word).formula(site) for word in UNEVALUATED if word in keywords]
            return parts[0] if len(parts) == 1 else AllOf(parts)

        return context, Document(self.schema, self.text, self.dialect, read)

    def _solved(self) -> tuple[Context, Document, list[Schema]]:
        context, document = self._document()
        if context.solver.example(document.root) is None:
            raise why_empty(document.root, context)
        return context, document, explore(context, document.root)

    def _build(self) -> Fragment:
        context, document, reachable = self._solved()
        fragment = Fragment(
            Notation(context).rule(document.root), partial(needed_charsets, context, reachable)
        )
        weakref.finalize(fragment, _release, weakref.ref(context)).atexit = False
        return fragment

    def warnings(self) -> list[ConstraintError]:
        with Work(self.limits, "max_compile_steps", self.kind):
            context, document, reachable = self._solved()
        return misreadings(document, context, reachable, self.limits)

    def _part(self, text: str, start: int, end: int) -> Part:
        return explained(JSON.part(text, start, end), text, self)

    def _value_of(self, answer: str) -> Any:
        if self._type is not None:
            return self._type.validate(answer)
        value = read_answer(answer)
        context, document = self._meaning
        error = breach(context, document.root, value, self.limits)
        if error is not None and not self._read(self._answer, answer).matched:
            raise error
        return value

    @cached_property
    def _meaning(self) -> tuple[Context, Document]:
        return self._document()


def _release(context: weakref.ref[Context]) -> None:
    """Nodes form cycles, which would otherwise wait for the collector."""
    if (alive := context()) is not None:
        alive.cache.forget()
