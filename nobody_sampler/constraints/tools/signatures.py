"""A Python callable as a tool: its name, its description, its schema, and its typed arguments."""

from __future__ import annotations

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import Field, create_model
from pydantic.fields import FieldInfo

from nobody_sampler.errors import ConstraintError, UnsupportedError

from ..json_schema.python_types import PythonType
from ..json_schema.reading.arguments import SPEAKS_OF_OTHER_KEYS
from ..json_schema.reading.document import subschemas

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\s*\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)


class Signature:
    """A function, a `functools.partial`, a callable object, or a class whose fields are the arguments.

    What a `partial` has bound is no argument: the model can neither see it nor change it.
    """

    def __init__(self, tool: Callable[..., Any]) -> None:
        inner = tool
        while isinstance(inner, functools.partial):
            inner = inner.func
        names = [getattr(each, key, None) for key in ("__name__", "name") for each in (tool, inner)]
        self.name = next((name for name in names if isinstance(name, str)), type(inner).__name__)
        self._tool, self._inner = tool, inner
        self._parameters = {} if isinstance(tool, type) else self._read_parameters()
        self._type = PythonType(tool if isinstance(tool, type) else self._model())

    def _read_parameters(self) -> dict[str, tuple[Any, Any]]:
        """The type and the default of each."""
        tool, bound = self._tool, {}
        if isinstance(tool, functools.partial):  # a fresh one, as `signature` would follow a `__wrapped__`
            tool = functools.partial(tool.func, *tool.args, **tool.keywords)
            bound = tool.keywords
        try:
            parameters = [
                each for key, each in inspect.signature(tool).parameters.items() if key not in bound
            ]
            written = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
            function = inspect.unwrap(self._inner)
            scope = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
            hints = get_type_hints(SimpleNamespace(__annotations__=written), scope, include_extras=True)
        except (NameError, TypeError, ValueError, LookupError, AttributeError) as error:
            remedy = "Define the types that it names at the top of its module, or describe it as a dict."
            raise ConstraintError(
                f"The signature of {self.name} cannot be read: {error}.", remedy=remedy
            ) from None
        for each in parameters:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                cause = f"The parameter {each.name} of {self.name} cannot be given by its name."
                raise ConstraintError(cause, remedy="Give the function only named parameters.")
            if each.name not in hints:
                cause = f"The parameter {each.name} of {self.name} has no type."
                raise ConstraintError(cause, remedy=f"Write {each.name}: str.")
        return {
            each.name: (hints[each.name], ... if each.default is each.empty else each.default)
            for each in parameters
        }

    def _model(self) -> type:
        # Aliases, since a field may not be named `_id` or `model_config`.
        fields: dict[str, Any] = {
            f"field_{index}": (Annotated[hint, Field(alias=key)], default)
            for index, (key, (hint, default)) in enumerate(self._parameters.items())
        }
        try:
            return create_model(self.name, **fields)
        except Exception as error:  # pydantic runs the types' own hooks, which may raise anything
            cause = (
                f"pydantic cannot describe the parameters of {self.name}: {str(error).partition('. ')[0]}."
            )
            raise UnsupportedError(cause, remedy="Use types that pydantic can read from JSON.") from error

    def definition(self) -> dict[str, Any]:
        """OpenAI's dict of a function, without the titles and the limits on keys that never come."""
        schema = self._type.schema()
        if SPEAKS_OF_OTHER_KEYS.isdisjoint(schema):
            schema.pop("propertyNames", None)
        for each in (pending := [schema]):
            each.pop("title", None)
            pending += subschemas(each)
        if isinstance(self._tool, type):
            description, notes = schema.pop("description", ""), dict[str, str]()
            hints = dict(getattr(self._tool, "__annotations__", {}))
            hints |= {key: each.rebuild_annotation() for key, (_, each) in _fields_of(self._tool).items()}
        else:
            hints = {key: hint for key, (hint, _) in self._parameters.items()}
            description, notes = _documented(
                self._docstring(), {*hints, *getattr(self._tool, "keywords", ())}
            )
        for key, each in schema.get("properties", {}).items():
            said = [each.get("description"), *_remarks_in(hints.get(key)), notes.get(key)]
            if any(said):
                each["description"] = " ".join(dict.fromkeys(filter(None, said)))
        return {"name": self.name, "description": description, "parameters": schema}

    def _docstring(self) -> str:
        inner = self._inner
        if own := getattr(self._tool, "__dict__", {}).get("__doc__"):
            return inspect.cleandoc(own)
        if inspect.isroutine(inner) or isinstance(inner, type):
            return inspect.getdoc(inner) or ""
        both = (inner.__doc__, type(inner).__call__.__doc__)
        return "\n\n".join(inspect.cleandoc(each) for each in both if each)

    def typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments in JSON's types, as the annotations type them and with their validators run."""
        try:
            value = self._type.validate(json.dumps(arguments))
        except ConstraintError as error:
            error.place = error.place.replace("text", self.name, 1)
            error.cause = error.cause.replace(
                "The text is not a valid value of the type", "The arguments are not valid"
            )
            raise
        if isinstance(value, dict):
            return value
        names = {key: name for key, (name, _) in _fields_of(type(value)).items()}
        made = [key for key, (_, default) in self._parameters.items() if isinstance(default, FieldInfo)]
        return {key: getattr(value, names.get(key, key), arguments.get(key)) for key in (*arguments, *made)}


def _fields_of(kind: type) -> dict[str, tuple[str, FieldInfo]]:
    """The name and the field behind each key, if the class is one of pydantic's."""
    found: dict[str, tuple[str, FieldInfo]] = {}
    for name, field in getattr(kind, "__pydantic_fields__", {}).items():
        keys = getattr(field.validation_alias, "choices", [field.validation_alias or name])
        found |= {key: (name, field) for key in keys if isinstance(key, str)}
    return found


def _documented(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """A docstring without its section `Args:`, and what that says of each parameter.

    What the section says of anything else stays in the docstring.
    """
    section = _SECTION.search(docstring)
    if section is None:
        return docstring, {}
    first, *entries = re.split(
        r"^(\w+)(?: \(.*?\))?:", inspect.cleandoc("\n" + section[1]), flags=re.MULTILINE
    )
    notes = {key: " ".join(note.split()) for key, note in zip(entries[::2], entries[1::2], strict=True)}
    others = [first.strip(), *(f"{key}: {note}" for key, note in notes.items() if key not in parameters)]
    pieces = (docstring[: section.start()].strip(), *others, docstring[section.end() :].strip())
    return "\n\n".join(filter(None, pieces)), notes


def _remarks_in(hint: Any) -> list[str]:
    """The texts in `Annotated[int, "in cents"]` and `Annotated[int, Doc("in cents")] | None`."""
    if get_origin(hint) in (Union, UnionType):
        return [remark for option in get_args(hint) for remark in _remarks_in(option)]
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    return [text for each in notes if isinstance(text := getattr(each, "documentation", each), str)]
