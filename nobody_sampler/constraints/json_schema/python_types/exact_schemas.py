"""pydantic's schema of a type, tightened until it allows only what the validator accepts.

pydantic describes a type for people and editors: a `Decimal` is any string, the keys of a
`dict[int, ...]` are free, and a tag with a default may be left out. We add what is missing in standard
keywords, so the result can travel without the type, and refuse what no schema can say.
The user's own validators are code, and are left to `parse`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from nobody_sampler.errors import SamplerError

from . import scalar_schemas as scalars
from .pydantic_internals import OpenedGenerator, with_hook
from .rust_patterns import for_rust
from .scalar_schemas import BOUNDS, Core, Json, both, matching, refusal

_DICTS = ("dict", "ordered-dict", "counter", "frozendict")
_SETS = ("set", "frozenset")
_SIZED = ("str", "bytes", "list", "tuple", "deque", "url", *_SETS, *_DICTS)
_ORDERED = ("int", "float", "decimal", "date", "time", "datetime", "timedelta")
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}

# pydantic's types whose values no pattern describes, under the name of the function that checks them.
_REFUSED = {
    "PathType": "Whether a path exists",
    "PaymentCardNumber": "A card number's check digit",
    "Color": "The syntax of a Color",
    "import_string": "Whether a name can be imported",
    "validate_str_is_valid_iana_tz": "The list of time zones",
}

# What makes different JSON values different Python values, where that takes more than nothing.
_ONE_SPELLING: dict[str, Json] = {
    **{kind: {} for kind in ("int", "float", "bool", "none", "str", "bytes", "date", "enum", "literal")},
    "any": {"type": ["string", "integer", "null"]},
    "uuid": {"pattern": "^[^A-F]*$"},
    **dict.fromkeys(["datetime", "time"], {"pattern": r"^[^.]*\d\d:\d\d:\d\dZ?$"}),  # noqa: RUF024
    "decimal": {"type": "string", "pattern": r"^[^.]*(?:\.\d*[1-9])?$"},
}


def _function(core: Core) -> Any:
    """The function of pydantic's own that checks a value, if there is one."""
    holder = core.get("lax_schema", core).get("function")
    function = holder.get("function") if isinstance(holder, dict) else None
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return function if module.startswith("pydantic.") else None


def _function_name(core: Core) -> str:
    return getattr(_function(core), "__qualname__", "")


def _late_limits(core: Core) -> dict[str, Any]:
    """The limits that pydantic checks in a function, because they stand on a union or after a validator."""
    function = _function(core)
    is_limit = core["type"] == "function-after" and isinstance(function, partial)
    known = (*BOUNDS, "multiple_of", "min_length", "max_length", "max_digits", "decimal_places")
    return {name: value for name, value in function.keywords.items() if name in known} if is_limit else {}


def _wrapped_keys(core: Core) -> list[str]:
    """Where a schema that only wraps others keeps them."""
    if core["type"] in ("lax-or-strict", "json-or-python"):
        return [key for key in ("lax_schema", "strict_schema", "json_schema") if key in core]
    wrappers = ("nullable", "default", "custom-error", "function-before", "function-after", "function-wrap")
    return ["schema"] if core["type"] in wrappers else []


def _choices(core: Core) -> list[Core]:
    choices = core["choices"].values() if isinstance(core["choices"], dict) else core["choices"]
    return [choice[0] if isinstance(choice, tuple) else choice for choice in choices]


class ExactSchemas(OpenedGenerator):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._cores: dict[str, Core] = {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        """They tell of a default or a choice that is left out, which only narrows the schema."""

    def generate_inner(self, schema: Any) -> Json:
        if schema["type"] == "definitions":
            self._cores |= {core["ref"]: core for core in schema["definitions"]}
        # pydantic would write late limits over ours, at times under the wrong keyword.
        return super().generate_inner(with_hook(schema, self._tightened, bool(_late_limits(schema))))

    def _tightened(self, core: Core, handler: Any) -> Json:
        name = _function_name(core)
        if what := _REFUSED.get(name.partition(".")[0]):
            raise refusal(f"{what} cannot be enforced.")
        schema: Json = handler(core)
        if name == "fraction_validator":  # before 2.14, a Fraction has no schema of its own kind
            return {key: schema[key] for key in schema if key not in ("anyOf", "format")} | scalars.FRACTION
        if name.startswith("Encoded"):
            encoding = _function(core).__self__.encoder.get_json_format()
            if marks := {"base64": "+/", "base64url": "_-"}.get(encoding):
                return both(schema, scalars.base64(marks, text=name.endswith("_str")))
        if core["type"] in _DICTS and "keys_schema" in core:
            return both(schema, self._keys(core))
        if core["type"] in _SETS:
            items = self._members(core.get("items_schema", {"type": "any"}), core.get("min_length", 0) > 1)
            return schema | {"items": both(schema.get("items", {}), items)}
        return both(schema, scalars.CHECKED_IN_PYTHON.get(name, {}))

    # Strings and numbers

    def str_schema(self, schema: Any) -> Json:
        # Before 2.14, pydantic leaves out the lengths that a model's config sets.
        lengths = {"min_length": self.config.str_min_length or None, "max_length": self.config.str_max_length}
        schema = {name: size for name, size in lengths.items() if size is not None} | schema
        result, pattern = super().str_schema(schema), schema.get("pattern")
        if isinstance(pattern, re.Pattern):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags})" * bool(flags) + pattern.pattern
        elif pattern and self.config.regex_engine != "python-re":
            result = both(result, for_rust(pattern))
        strips = schema.get("strip_whitespace", self.config.str_strip_whitespace)
        if strips and (pattern or result.get("minLength")):  # they are checked on what is left
            result["not"] = {"pattern": r"^\s|\s$"}
        return both(result, matching(r"[\x00-\x7f]*")) if schema.get("ascii_only") else result

    def bytes_schema(self, schema: Any) -> Json:
        return scalars.binary(schema, self.config.val_json_bytes)

    def float_schema(self, schema: Any) -> Json:
        return both(super().float_schema(schema), scalars.float_limits(schema))

    def decimal_schema(self, schema: Any) -> Json:
        return scalars.decimal(schema)

    def complex_schema(self, schema: Any) -> Json:
        return dict(scalars.COMPLEX)

    def fraction_schema(self, schema: Any) -> Json:
        if schema.keys() & BOUNDS:
            raise refusal("Bounds on a Fraction cannot be enforced.", "Use a Decimal or a float.")
        return dict(scalars.FRACTION)

    def date_schema(self, schema: Any) -> Json:
        return scalars.calendar_date(schema)

    def datetime_schema(self, schema: Any) -> Json:
        return scalars.moment(schema)

    time_schema = datetime_schema

    def timedelta_schema(self, schema: Any) -> Json:
        return scalars.duration(schema)

    def uuid_schema(self, schema: Any) -> Json:
        return scalars.uuid(schema)

    def url_schema(self, schema: Any) -> Json:
        return scalars.url({"strict": self.config.strict, **schema})

    multi_host_url_schema = url_schema

    def json_schema(self, schema: Any) -> Json:
        raise refusal("JSON inside a string cannot be enforced.", "Use the inner type in place of Json[...].")

    def literal_schema(self, schema: Any) -> Json:
        return _readable(schema, super().literal_schema(schema))

    def enum_schema(self, schema: Any) -> Json:
        return _readable(schema, super().enum_schema(schema))

    def default_schema(self, schema: Any) -> Json:
        result = super().default_schema(schema)
        try:
            json.dumps(result.get("default"), allow_nan=False)
        except ValueError:
            del result["default"]
        return result

    # Limits that pydantic could not put on the type itself

    def function_after_schema(self, schema: Any) -> Json:
        limits = _late_limits(schema)
        return self.generate_inner(self._limited(schema["schema"], limits) if limits else schema["schema"])

    def _limited(self, core: Core, limits: dict[str, Any]) -> Core:
        core = {key: value for key, value in self._resolved(core).items() if key != "ref"}
        if core["type"] == "lax-or-strict":  # a secret's own hook would describe it without the limits
            core.pop("metadata", None)
        if keys := _wrapped_keys(core):
            return core | {key: self._limited(core[key], limits) for key in keys}
        if core["type"] == "chain":
            return core | {"steps": [self._limited(core["steps"][0], limits), *core["steps"][1:]]}
        if core["type"] == "union":
            return core | {"choices": [self._limited(choice, limits) for choice in _choices(core)]}
        for name, value in limits.items():
            fits = core["type"] in (_SIZED if name.endswith("length") else _ORDERED)
            if not fits or (name == "multiple_of" and name in core):
                raise refusal(f"{name} cannot be enforced on this {core['type']}.")
            if (core["type"], name) == ("url", "max_length"):
                value -= 1  # it is measured after the parser has added a "/"
            core[name] = (max if name in ("gt", "ge", "min_length") else min)(value, core.get(name, value))
        return core

    def chain_schema(self, schema: Any) -> Json:
        first, *rest = schema["steps"]
        result = self.generate_inner(first)
        for step in rest:
            if _function(step) and step.get("schema", {}).get("type") == "str":  # a late `pattern`
                result = both(result, self.generate_inner(step))
            elif step["type"] == "is-instance" and first["type"] == "any":  # `Hashable`
                result = both(result, self._members(first, distinct=False))
        return result

    # Objects

    def tagged_union_schema(self, schema: Any) -> Json:
        """The tag picks the choice, so it must be written even where it has a default."""
        result = super().tagged_union_schema(schema)
        result["anyOf"] = result.pop("oneOf")
        tag = schema["discriminator"]
        if not callable(tag):
            found = result.get("discriminator", {}).get("propertyName")
            result["required"] = [found or (tag if isinstance(tag, str) else tag[-1][0])]
        return result

    def fields_schema(self, named_required_fields: Any) -> Json:
        result: Json = {"type": "object", "properties": {}}
        by_name = self.config.populate_by_name or getattr(self.config, "validate_by_name", False)
        spellings = set()
        for name, required, field in named_required_fields:
            paths = _alias_paths(field)
            try:
                if paths and not by_name and not any(len(path) == 1 for path in paths):
                    raise refusal(
                        "An AliasPath cannot be enforced.", "Nest a model, or set populate_by_name."
                    )
                # Before 2.14, pydantic writes an alias even where it reads none.
                written = field if self.config.validate_by_alias else {**field, "validation_alias": name}
                one = super().fields_schema([(name, required, written)])
            except SamplerError as error:
                error.place = ".".join(filter(None, (name, error.place)))
                raise
            result["properties"] |= one["properties"]
            if "required" in one:
                result.setdefault("required", []).extend(one["required"])
            spellings |= {name, *(path[0] for path in paths)} if paths else set()
        if others := sorted(spellings - result["properties"].keys()):  # as extra keys they would go unchecked
            result["propertyNames"] = {"not": {"enum": others}}
        return result

    def _keys(self, core: Core) -> Json:
        """pydantic reads a key as its type reads a string."""
        forms = [self._key(choice) for choice in self._alternatives(core["keys_schema"])]
        names = forms[0] if len(forms) == 1 else {"anyOf": forms}
        if core.get("min_length", 0) > 1:
            if len(forms) > 1 or core["keys_schema"]["type"] == "float":
                raise refusal("min_length cannot be enforced, since different keys may be equal in Python.")
            names = both(names, self._members(core["keys_schema"], distinct=True))
        return {} if names in ({}, {"type": "string"}) else {"propertyNames": names}

    def dict_schema(self, schema: Any) -> Json:
        """Without its keys: pydantic would write their pattern in a way that leaves other keys free."""
        return super().dict_schema({key: value for key, value in schema.items() if key != "keys_schema"})  # type: ignore[arg-type]

    ordered_dict_schema = counter_schema = frozendict_schema = dict_schema

    def _alternatives(self, core: Core) -> Iterator[Core]:
        core = self._resolved(core)
        if core["type"] in ("union", "nullable"):
            for choice in _choices(core) if core["type"] == "union" else [core["schema"]]:
                yield from self._alternatives(choice)
        else:
            yield core

    def _key(self, core: Core) -> Json:
        if core["type"] in ("int", "float"):
            return scalars.number_as_key(core)
        if core["type"] == "bool":
            return {"enum": ["true", "false"]}
        if core["type"] in ("enum", "literal"):
            listed = (self.enum_schema if core["type"] == "enum" else self.literal_schema)(core)
            keys = [value if isinstance(value, str) else json.dumps(value) for value in _values(listed)]
            if all(_accepts({"type": "dict", "keys_schema": core}, {key: 0}) for key in keys):
                return {"enum": keys}
        elif (schema := self.generate_inner(core)).get("type", "string") == "string" and "$ref" not in schema:
            return schema
        raise refusal(
            f"pydantic cannot read the keys of this dict ({core['type']}) from JSON, where keys are strings.",
            "Use keys of type str, int or an Enum of either, or a list of pairs.",
        )

    # Sets

    def _resolved(self, core: Core) -> Core:
        while core["type"] == "definition-ref":
            core = self._cores[core["schema_ref"]]
        return core

    def _members(self, core: Core, distinct: bool, within: tuple[int, ...] = ()) -> Json:
        """What more a value needs to be hashable and, if `distinct`, to equal no other that is written."""
        core = self._resolved(core)
        if id(core) in within:
            return {}
        kind, inner = core["type"], partial(self._members, distinct=distinct, within=(*within, id(core)))
        if kind in ("list", "set", "deque", "typed-dict", *_DICTS) or (
            kind in ("model", "dataclass") and core["cls"].__hash__ is None
        ):
            raise refusal(f"The members of a set must be hashable, and this {kind} is not.", "Use a list.")
        if kind == "tuple":
            items = [inner(item) for item in core["items_schema"]]
            if not any(items):
                return {}
            return {"items": items[-1]} if "variadic_item_index" in core else {"prefixItems": items}
        if _wrapped_keys(core) and (kind == "nullable" or not distinct or _late_limits(core)):
            return inner(core[_wrapped_keys(core)[0]])
        if distinct and kind in _ONE_SPELLING and not self._folds(core):
            return _ONE_SPELLING[kind]
        parts = _choices(core) if kind.endswith("union") else _field_schemas(core)
        if distinct and not (
            (kind == "union" and {part["type"] for part in parts} <= {"int", "float", "str"})
            or (kind in ("model", "dataclass") and parts)
        ):
            raise refusal(
                "min_length cannot be enforced, since members that differ in JSON may be equal in Python.",
                "Use a list, or leave out min_length.",
            )
        if any([inner(part) for part in parts]):  # noqa: C419 (each part may refuse)
            raise refusal(
                f"A {kind} with such parts cannot be enforced as the member of a set.", "Use a list."
            )
        return {"type": ["string", "number", "boolean", "null"]} if kind == "any" else {}

    def _folds(self, core: Core) -> bool:
        changes = ("strip_whitespace", "to_lower", "to_upper")
        if core["type"] == "bytes":
            return bool(self.config.val_json_bytes == "hex")
        return core["type"] == "str" and any(core.get(c, getattr(self.config, f"str_{c}")) for c in changes)


def _field_schemas(core: Core) -> list[Core]:
    if core["type"] == "frozenset":
        return [core.get("items_schema", {"type": "any"})]
    while core["type"] in ("model", "dataclass") or _wrapped_keys(core) == ["schema"]:
        if core.get("root_model"):
            return [core["schema"]]
        core = core["schema"]
    fields = core.get("fields", [])
    return [field["schema"] for field in (fields.values() if isinstance(fields, dict) else fields)]


def _alias_paths(field: Core) -> list[list[Any]]:
    alias = field.get("validation_alias")
    if alias is None or isinstance(alias, str):
        return [] if alias is None else [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _values(listed: Json) -> list[Any]:
    return [listed["const"]] if "const" in listed else list(listed["enum"])


def _accepts(core: Any, value: Any) -> bool:
    try:
        SchemaValidator(core).validate_json(json.dumps(value))
    except ValidationError:
        return False
    return True


def _readable(core: Core, listed: Json) -> Json:
    """An enum or a literal, once we have seen pydantic read each member back."""
    values = _values(listed)
    if not _accepts({"type": "list", "items_schema": core}, values):
        raise refusal(
            f"pydantic cannot read all of the members {values!r:.60} from JSON.",
            "Use members that are strings or numbers. In a Literal, use members of a StrEnum or an IntEnum.",
        )
    if "type" not in listed and not any(isinstance(value, float) for value in values):
        return listed | {
            "type": ["string", "integer", "boolean", "null", "array", "object"]
        }  # no "1.0" for 1
    return listed
