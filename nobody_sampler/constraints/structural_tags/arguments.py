"""The `json_schema` format: a schema, and the style in which its value is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.limits import Limits

from ..base import Constraint
from ..composites import AnyOf
from ..json_schema import JsonSchema
from ..tools.styles import GAP, Style, StyledArguments
from .data import Value

_WIDEST_BOUNDED = 65  # a line break and the longest indent of `whitespace="bounded"`
_OTHER_STYLES = "minimax_m3_xml cohere_xml"


class Arguments(NamedTuple):
    """What the format says. `schema` already rules out the excluded strings."""

    schema: Any
    any_order: bool
    most_whitespace: int | None
    limits: Limits


def _as_json(arguments: Arguments) -> Constraint:
    def written(whitespace: Any) -> Constraint:
        order: Any = "any" if arguments.any_order else "schema"
        limits = arguments.limits
        return JsonSchema(
            arguments.schema, key_order=order, whitespace=whitespace, extra_keys=False, limits=limits
        )

    most = arguments.most_whitespace
    if most is None or most >= _WIDEST_BOUNDED:
        return written("any" if most is None else "bounded")
    return AnyOf(written("compact"), written("spaced")) if most else written("compact")


def _as_styled(style: Style, arguments: Arguments) -> Constraint:
    most = arguments.most_whitespace
    return StyledArguments(
        arguments.schema,
        style._replace(blanks=" \t\r\n", most_blanks=most),
        key_order="any" if arguments.any_order else "schema",
        whitespace="any" if most is None else "bounded" if most >= _WIDEST_BOUNDED else "compact",
        extra_keys=False,
        limits=arguments.limits,
    )


def _tagged(opener: str, closer: str, other_opener: str = "") -> Style:
    """Whitespace may stand around an argument, and around a value that is not a string."""
    other = f"{GAP}{other_opener or opener}{GAP}{{value}}{GAP}{closer}"
    return Style("tagged", f"{GAP}{opener}{{value}}{closer}", other, last=GAP)


def _dsml(tag: str) -> Style:
    opener = f'<{tag} name="{{key}}" string='
    return _tagged(opener + '"true">', f"</{tag}>", opener + '"false">')


_KIMI = '<|open|>argument key="{key}" type="{type}"<|sep|>'
_NOT_JSON = {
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
STYLES: dict[str, Callable[[Arguments], Constraint]] = {
    "json": _as_json,
    **{name: partial(_as_styled, style) for name, style in _NOT_JSON.items()},
}


def read_arguments(format: Value, key: str, style: str, limits: Limits) -> Callable[[], Constraint]:
    """Check a format whose schema is under `key`, and give what builds its constraint."""
    if style not in STYLES:
        if style not in _OTHER_STYLES.split():
            raise format.get("style").unknown(style, [*STYLES, *_OTHER_STYLES.split()], "style")
        cause = f"Arguments in the style {style} cannot be enforced."
        raise format.error(cause, f"Use one of: {', '.join(STYLES)}.", UnsupportedError)
    schema = format.get(key).data
    words = format.get("excludes", []).items()
    for word in words:
        if not {'"', "\\"}.isdisjoint(word.text(needed=True)):
            cause = (
                "Strings are judged by their value, so an excluded one cannot hold a quote or a backslash."
            )
            raise word.error(cause, "Say it with a pattern in the schema.", UnsupportedError)
    if words and schema is not False:
        schema = _excluding({} if schema is True else format.get(key).of(dict), [word.data for word in words])
    most_whitespace = format.get("max_whitespace_cnt", None).number()
    arguments = Arguments(schema, format.get("any_order", False).of(bool), most_whitespace, limits)
    return lambda: STYLES[style](arguments)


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
