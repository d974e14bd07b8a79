"""A program's own processors, as presets name them.

    @register_step
    @dataclass
    class Boost:          # `- Boost: {token: 5}` in a preset
        token: int
        def process(self, ctx): ...

For each we make a *form*: a `Step` with the same name and parameters. Presets are read into and written from
the form, so they get the built-in steps' checks and errors, and a config holds the program's own object.
"""

from __future__ import annotations

import dataclasses
import inspect
from contextlib import suppress
from typing import Any, ClassVar, get_type_hints

from pydantic import BaseModel, Field, PydanticUserError, ValidationError, create_model

from nobody_sampler.errors import ConfigError
from nobody_sampler.steps.base import Step
from nobody_sampler.steps.processors import name_of

_NOT_PARAMETERS = ("name", "priority")


class Form(Step):
    """The parameters of a processor of the class `made`."""

    made: ClassVar[type]

    def processor(self) -> Any:
        try:
            if issubclass(self.made, BaseModel):  # whose constructor would ignore a field that has an alias
                return self.made.model_validate(dict(self), by_alias=False, by_name=True)
            return self.made(**dict(self))
        except (AssertionError, TypeError, ValueError) as error:  # from the class's own checks
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            raise ConfigError(
                f"{self.name} refuses these parameters: {cause.rstrip('.') or 'a check failed'}.",
                remedy="Correct them.",
            ) from error

    @classmethod
    def filled_from(cls, processor: object) -> Form:
        for field in cls.model_fields:
            if not hasattr(processor, field):
                raise ConfigError(
                    f"{cls.name} cannot be saved, since it does not keep its parameter {field}.",
                    place=cls.name,
                    remedy="Keep each parameter as an attribute of the same name, as a dataclass does.",
                )
        return cls(**{field: getattr(processor, field) for field in cls.model_fields})


def declared_name(made: type) -> object:
    """The class's `name`, as an attribute, a field or a method, or else what the class is called."""
    if field := getattr(made, "model_fields", {}).get("name"):
        return field.default
    name = getattr(made, "name", made.__name__)
    if callable(name) or isinstance(name, property):
        with suppress(AttributeError, TypeError):  # it depends on the parameters
            return name_of(object.__new__(made))
    return name


def form_of(made: type, name: str) -> type[Form]:
    """The form for a dataclass, a pydantic model, or any class whose constructor takes keywords."""
    try:
        fields = {field: value for field, value in _fields(made).items() if field not in _NOT_PARAMETERS}
        form = create_model(made.__name__, __base__=Form, __module__=made.__module__, **fields)
        form.model_rebuild(force=True)
    except (NameError, PydanticUserError) as error:
        raise ConfigError(
            f"A preset cannot give the parameters of {made.__name__}: {str(error).splitlines()[0]}",
            place="register_step",
            remedy="Annotate them with types that YAML can hold, imported at the top of the module.",
        ) from None
    form.name, form.made = name, made
    return form


def _fields(made: type) -> dict[str, Any]:
    if issubclass(made, BaseModel):
        return {
            name: (field.rebuild_annotation(), ... if field.is_required() else _default_of(field))
            for name, field in made.model_fields.items()
        }
    parameters = [
        each
        for each in inspect.signature(made).parameters.values()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    defaults = {each.name: ... if each.default is each.empty else each.default for each in parameters}
    if dataclasses.is_dataclass(made):
        hints = get_type_hints(made, include_extras=True)
        for field in dataclasses.fields(made):
            if field.init and field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
    else:
        hints = get_type_hints(inspect.getattr_static(made, "__init__"), include_extras=True)
    return {name: (hints.get(name, Any), default) for name, default in defaults.items()}


def _default_of(field: Any) -> Any:
    return Field(field.get_default(call_default_factory=True), description=field.description)
