"""The `json_schema` format: a schema, and the style in which its value is written."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pydantic import Field, StrictStr

from nobody_sampler.checks import Flag, ListOf, Text, unknown_name
from nobody_sampler.errors import ConstraintError, UnsupportedError
from nobody_sampler.masking.languages import avoiding, intersect, literal, union

from ..composites import AnyOf, Rounds
from ..json_schema import JsonSchema
from ..json_schema.values.shapes import Values
from ..places import root_values
from ..rules.expressions import Either, Expression, Regular, Series
from ..tokens import marker
from ..tools.styles import GAP, Style, StyledArguments
from .scope import Format, Scope

_WIDEST_BOUNDED = 65  # a line break and the longest indent of `whitespace="bounded"`
_REFUSED_STYLES = ("minimax_m3_xml", "cohere_xml")


def _tagged(opener: str, closer: str, other_opener: str = "") -> Style:
    """Whitespace may stand around an argument, and around a value that is not a string."""
    other = f"{GAP}{other_opener or opener}{GAP}{{value}}{GAP}{closer}"
    return Style("tagged", f"{GAP}{opener}{{value}}{closer}", other, last=GAP)


def _dsml(tag: str) -> Style:
    opener = f'<{tag} name="{{key}}" string='
    return _tagged(opener + '"true">', f"</{tag}>", opener + '"false">')


_KIMI = '<|open|>argument key="{key}" type="{type}"<|sep|>'
_STYLES = {
    "qwen_xml": _tagged("<parameter={key}>", "</parameter>")._replace(
        argument=f"{GAP}<parameter={{key}}>\n{{value}}\n</parameter>", loose_newlines=True
    ),
    "minimax_xml": _tagged('<parameter name="{key}">', "</parameter>"),
    "deepseek_xml": _dsml("｜DSML｜parameter"),
    "deepseek_v4_1_xml": _dsml("｜DSML｜ parameter"),
    "glm_xml": _tagged(f"<arg_key>{{key}}</arg_key>{GAP}<arg_value>", "</arg_value>"),
    "kimi_k3_xml": _tagged(_KIMI.replace("{type}", "string"), "<|close|>argument<|sep|>", _KIMI),
    "gemma": Style("gemma", quote='<|"|>'),
}


class SchemaFormat(Format):
    types = ("json_schema", "qwen_xml_parameter")
    json_schema: Any = Field(description="A JSON schema.")
    style: StrictStr | None = None
    any_order: Flag = False
    max_whitespace_cnt: Rounds | None = None
    excludes: ListOf[Text] = ()

    def expression(self, scope: Scope) -> Expression:
        if self.style in _REFUSED_STYLES:
            cause = f"Arguments in the style {self.style} cannot be enforced."
            raise scope.error(cause, f"Use one of: json, {', '.join(_STYLES)}.", UnsupportedError)
        if self.style not in (None, "json", *_STYLES):
            raise unknown_name(
                self.style, ["json", *_STYLES], "style", f"{scope.place}.style", ConstraintError
            )
        for index, word in enumerate(self.excludes):
            if '"' in word or "\\" in word:
                cause = "Strings are judged by value, so an excluded one cannot hold a quote or a backslash."
                remedy = "Say it with a pattern in the schema."
                raise scope.at(f"excludes[{index}]").error(cause, remedy, UnsupportedError)
        return self.value(scope.at("json_schema"))

    def value(self, scope: Scope) -> Expression:
        """The expression for a value of the schema, which stands at `scope`."""
        schema, most = self.json_schema, self.max_whitespace_cnt
        if self.excludes and (schema is True or isinstance(schema, dict)):
            schema = _excluding({} if schema is True else schema, self.excludes)
        elif self.excludes and schema is not False:
            raise scope.error("With excludes, the schema must be an object.", "Give it as JSON, not as text.")
        options: dict[str, Any] = {
            "key_order": "any" if self.any_order else "schema",
            "whitespace": "any" if most is None else "bounded" if most >= _WIDEST_BOUNDED else "compact",
            "extra_keys": False,
            "limits": scope.limits,
        }
        style = _STYLES.get(self.style or "qwen_xml" * (self.type == "qwen_xml_parameter"))
        if style is None and most and most < _WIDEST_BOUNDED:
            both = (options, options | {"whitespace": "spaced"})
            return scope.embedded(lambda: AnyOf(*(JsonSchema(schema, **each) for each in both)))
        if style is None:
            return scope.embedded(lambda: JsonSchema(schema, **options))
        if not (isinstance(schema, dict) and schema.get("type") == "object"):
            values = scope.built(lambda: root_values(JsonSchema(schema, **options)))
            if not values.objects and not values.arrays:
                return _scalar(scope, schema, values, style, options)
        spaced = style._replace(blanks=" \t\r\n", most_blanks=most)
        return scope.embedded(lambda: StyledArguments(schema, spaced, **options))


def _scalar(scope: Scope, schema: Any, values: Values, style: Style, options: dict[str, Any]) -> Expression:
    """A value by itself, as the style writes it in an argument: a string is bare, or in Gemma's quotes."""
    listed = [literal(each) for each in values.literals if isinstance(each, str)]
    strings = union([*listed, *(shape.language(outer=False) for shape in values.strings)])
    quote = style.quote if style.kind == "gemma" else ""
    closer = quote or style.argument.rpartition("{value}")[2].strip()
    ways = [Series([marker(quote), Regular(intersect([strings, avoiding([closer])])), marker(quote)])]
    if values.numbers or len(listed) < len(values.literals):
        others = {
            "allOf": [{"$id": "urn:value"} | (json.loads(schema) if isinstance(schema, str) else schema)],
            "not": {"type": "string"},
        }
        return Either([*ways, scope.embedded(lambda: JsonSchema(others, **options))])
    return ways[0]


def _excluding(schema: dict[str, Any], words: Sequence[str]) -> dict[str, Any]:
    """The schema, with none of the words in any string or key at any depth."""
    clean = {"$ref": "#/$defs/clean"}
    pattern = "|".join("".join(f"\\u{{{ord(char):x}}}" for char in word) for word in words)
    rule = {
        "not": {"type": "string", "pattern": pattern},
        "propertyNames": clean,
        "patternProperties": {"": clean},
        "items": clean,
    }
    # With an id of its own, the schema's references still start from its own root.
    return {"allOf": [{"$id": "urn:arguments"} | schema, clean], "$defs": {"clean": rule}}
