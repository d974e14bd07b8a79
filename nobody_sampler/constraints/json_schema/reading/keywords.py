"""What each keyword means, as a formula. A keyword that is not here is an annotation."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from nobody_sampler.constraints.regex import ecma_search
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.masking import languages
from nobody_sampler.work import spend

from ..values.formula import AllOf, AtLeastOne, ExactlyOne, Implies
from ..values.number_sets import ANY_NUMBER, INTEGER, Bound, NumberShape, exact
from ..values.shapes import (
    ALL_VALUES,
    ANY_ARRAY,
    ANY_OBJECT,
    ANY_VALUE,
    NO_VALUE,
    ArrayShape,
    Atom,
    Contains,
    Members,
    ObjectShape,
    Scalar,
    Schema,
    Values,
    Word,
    constant,
    scalar,
)
from ..values.string_sets import ANY_STRING, Strings, StringShape
from .arguments import REFERENCES
from .dialects import TYPES, meant_by
from .document import ANY_DRAFT, Site
from .formats import format_strings

_BOUNDS = (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1))
_OF_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OF_STRINGS = {"minLength", "maxLength", "pattern", "format"}
_OF_ARRAYS = {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"}
_OF_OBJECTS = {
    *("properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties")
}
ENVELOPE_KEY = re.compile(r"(?!content)(\w*[sS]chema)|function|parameters|arguments|response_format")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")

# The drafts in which a keyword counts, where that is not all of them.
_DRAFTS = {
    **dict.fromkeys(["const", "contains", "propertyNames"], (6, 7, 2019, 2020)),
    **dict.fromkeys(["if", "then", "else"], (7, 2019, 2020)),
    **dict.fromkeys(["dependentRequired", "dependentSchemas", "minContains", "maxContains"], (2019, 2020)),
    **dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], (2019, 2020)),
    **dict.fromkeys(["prefixItems", "$dynamicRef"], (2020,)),
    "$recursiveRef": (2019,),
}
ASSERTIONS = frozenset(
    {*_OF_NUMBERS, *_OF_STRINGS, *_OF_ARRAYS, *_OF_OBJECTS, *REFERENCES, *DEPENDENCIES, *_DRAFTS}
    | {"type", "enum", "allOf", "anyOf", "oneOf", "not", "additionalItems"}
)
_IN_DRAFT = {
    draft: frozenset(word for word in ASSERTIONS if draft == ANY_DRAFT or draft in _DRAFTS.get(word, [draft]))
    for draft in (ANY_DRAFT, 4, 6, 7, 2019, 2020)
}


def active_keywords(site: Site) -> set[str]:
    """The keywords at a site that its draft gives a meaning."""
    if site.draft in (4, 6, 7) and "$ref" in site.contents:
        return {"$ref"}
    return site.contents.keys() & _IN_DRAFT[site.draft]


def listed(site: Site, keyword: str) -> list[Schema]:
    schemas = site.contents[keyword]
    if not isinstance(schemas, list):
        raise site.invalid(keyword, "a list of schemas")
    return [site.child(keyword, index) for index in range(len(schemas))]


def mapping(site: Site, keyword: str) -> dict[str, Any]:
    value = site.contents.get(keyword, {})
    if not isinstance(value, dict):
        raise site.invalid(keyword, "an object")
    return value


def objects_like(shape: ObjectShape) -> Atom:
    """Constrains objects, and lets every other value pass."""
    return Atom(replace(ALL_VALUES, objects=(shape,)))


def has_key(name: str) -> Atom:
    return Atom(Values(objects=(ObjectShape(required=(name,)),)))


def _names(site: Site, keyword: str, *keys: str) -> tuple[str, ...]:
    names = site.contents.get(keyword, [])
    for key in keys:
        names = names[key]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise site.invalid(keyword, "a list of property names", *keys)
    return tuple(dict.fromkeys(names))


def _count(site: Site, keyword: str) -> int | None:
    if keyword not in site.contents:
        return None
    value = site.contents[keyword]
    if type(value) not in (int, float) or value < 0 or value != int(value):
        raise site.invalid(keyword, "a whole number, 0 or more")
    return int(value)


@cache
def _words(booleans: bool, null: bool) -> frozenset[Scalar]:
    return frozenset([Word.TRUE, Word.FALSE] * booleans + [Word.NULL] * null)


def _types(site: Site) -> list[str]:
    given = site.contents["type"]
    types = given if isinstance(given, list) else [given]
    for name in types:
        if name not in TYPES:
            raise ConstraintError(
                f'"type" cannot be {name!r:.60}.', place=site.pointer("type"), remedy=_type_remedy(site, name)
            )
    return types


def _type_remedy(site: Site, name: Any) -> str:
    if path := _wrapped_schema(site.contents):
        return f"This is an envelope. Give only the schema inside it, which is at {site.pointer(*path)}."
    meaning = meant_by([name]) or meant_by(re.split(r"[\[<(]", str(name))[0])
    if meaning is None:
        near = difflib.get_close_matches(str(name).lower(), TYPES, n=1, cutoff=0.65)
        return "".join(f'Did you mean "{each}"? ' for each in near) + f"The types are {', '.join(TYPES)}."
    types = meaning["type"]
    written = json.dumps(types if types[1:] else types[0])
    advice = 'Leave out "type"' if len(types) == len(TYPES) else f"Write {written}"
    is_readable = site.document.dialect == "standard" and meant_by(site.contents["type"])
    return advice + (', or pass dialect="lenient".' if is_readable else ".")


def _wrapped_schema(contents: dict[str, Any]) -> tuple[str, ...]:
    """The path to the schema inside a tool's definition or a request's format; empty if this is none."""
    for key, inner in contents.items():
        if ENVELOPE_KEY.fullmatch(key) and isinstance(inner, dict):
            if below := _wrapped_schema(inner):
                return key, *below
            if not ASSERTIONS.isdisjoint(inner):
                return (key,)
    return ()


def _required(site: Site) -> tuple[str, ...]:
    """The listed keys, and those whose own schema says `"required": true`, as in draft 3."""
    properties = mapping(site, "properties").items()
    flagged = [name for name, each in properties if isinstance(each, dict) and each.get("required") is True]
    is_flag = isinstance(site.contents.get("required"), bool) and (
        site.document.dialect != "standard" or is_property(site)
    )
    return tuple(dict.fromkeys([*(() if is_flag else _names(site, "required")), *flagged]))


def is_property(site: Site) -> bool:
    return site.pointer().split("/")[-2:-1] == ["properties"]


def _numbers(site: Site, shape: NumberShape) -> NumberShape | None:
    contents = site.contents
    for keyword in sorted(_OF_NUMBERS & contents.keys()):
        is_draft_4_flag = keyword.startswith("exclusive") and isinstance(contents[keyword], bool)
        if not is_draft_4_flag and type(contents[keyword]) not in (int, float):
            raise site.invalid(keyword, "a number")
    if contents.get("multipleOf", 1) <= 0:
        raise site.invalid("multipleOf", "a number above 0")
    bounds = []
    for inclusive, exclusive, sign in _BOUNDS:
        given = (
            [Bound(sign * exact(contents[inclusive]), contents.get(exclusive) is True)]
            if inclusive in contents
            else []
        )
        if type(contents.get(exclusive)) in (int, float):
            given.append(Bound(sign * exact(contents[exclusive]), exclusive=True))
        bounds.append(max(given, default=None))
    step = exact(contents["multipleOf"]) if "multipleOf" in contents else None
    return NumberShape(bounds[0], multiple_of=step).intersect(
        NumberShape(None, bounds[1], shape.multiple_of, plain=shape.plain)
    )


def _enumerated(members: list[Any]) -> Schema:
    spend(len(members) // 4)
    scalars = Atom(
        Values(frozenset(scalar(member) for member in members if not isinstance(member, list | dict)))
    )
    containers = [constant(member) for member in members if isinstance(member, list | dict)]
    return AtLeastOne([scalars, *containers]) if containers else scalars


class KeywordReader:
    """Turns the keywords at a site into a formula, all but `unevaluated...`."""

    def __init__(self, normal_form: Callable[[Schema], Values], limits: Limits) -> None:
        self._normal_form = normal_form
        self._limits = limits
        self._patterns: dict[str, Strings] = {}

    def read(self, site: Site, keywords: set[str]) -> list[Schema]:
        """The schemas that must all hold, in the order written, which gives keys their order."""
        spend(15)
        parts: list[Schema] = []
        atom: Schema | None = self._atom(site, keywords)
        if keywords <= _PLAIN:
            return [atom or ANY_VALUE]
        anchor = "properties" if "properties" in keywords else None
        for keyword in site.contents:
            if atom is not None and anchor in (None, keyword):
                parts.append(atom)
                atom = None
            if keyword in keywords and keyword not in _PLAIN:
                parts += self._applied(site, keyword, keywords)
        return parts

    def _applied(self, site: Site, keyword: str, keywords: set[str]) -> Iterator[Schema]:
        value = site.contents[keyword]
        if keyword in REFERENCES:
            yield site.referred(keyword)
        elif keyword == "allOf":
            yield from listed(site, keyword)
        elif keyword in ("anyOf", "oneOf"):
            yield (AtLeastOne if keyword == "anyOf" else ExactlyOne)(listed(site, keyword))
        elif keyword == "not":
            yield ~site.child(keyword)
        elif keyword == "if" and keywords & {"then", "else"}:
            condition, then, otherwise = branches(site)
            both_ways = AtLeastOne([AllOf([condition, then]), AllOf([~condition, otherwise])])
            yield Implies(condition, then) if otherwise is ANY_VALUE else both_ways
        elif keyword == "const":
            yield constant(value)
        elif keyword == "enum":
            if not isinstance(value, list):
                raise site.invalid(keyword, "a list of values")
            yield _enumerated(value)
        elif keyword == "propertyNames":
            yield objects_like(ObjectShape((Members(patterns=((~self._keys(site), NO_VALUE),)),)))
        elif keyword in DEPENDENCIES:
            for name, needed in mapping(site, keyword).items():
                if keyword == "dependentSchemas" or (
                    keyword == "dependencies" and not isinstance(needed, list)
                ):
                    yield Implies(has_key(name), site.child(keyword, name))
                else:
                    for other in _names(site, keyword, name):
                        lacks_other = ObjectShape((Members({other: NO_VALUE}),), (name,))
                        yield ~Atom(Values(objects=(lacks_other,)))

    def _keys(self, site: Site) -> Strings:
        """The strings that `propertyNames` allows."""
        schema = site.child("propertyNames")

        def language(outer: bool) -> languages.Language:
            values = self._normal_form(schema)  # not sooner, since it may refer to this site
            texts = [languages.literal(literal) for literal in values.literals if isinstance(literal, str)]
            return languages.union([*texts, *(shape.language(outer) for shape in values.strings)])

        return Strings(language)

    def _atom(self, site: Site, keywords: set[str]) -> Atom | None:
        if keywords.isdisjoint(_PLAIN):
            return None
        types = _types(site) if "type" in keywords else TYPES

        def shapes(name: str, own: set[str], whole: Any, read: Callable[[], Any]) -> tuple[Any, ...]:
            shape = None if name not in types else whole if keywords.isdisjoint(own) else read()
            return () if shape is None else (shape,)

        number = ANY_NUMBER if "number" in types else INTEGER
        return Atom(
            Values(
                _words("boolean" in types, "null" in types),
                shapes(
                    "number" if "number" in types else "integer",
                    _OF_NUMBERS,
                    number,
                    lambda: _numbers(site, number),
                ),
                shapes("string", _OF_STRINGS, ANY_STRING, lambda: self._strings(site)),
                shapes("array", _OF_ARRAYS, ANY_ARRAY, lambda: self._arrays(site, keywords)),
                shapes("object", _OF_OBJECTS, ANY_OBJECT, lambda: self._objects(site)),
            )
        )

    def pattern(self, site: Site, pattern: str, *keys: str) -> Strings:
        def language(outer: bool) -> languages.Language:
            try:
                return ecma_search(pattern, self._limits, outer=outer)
            except ConstraintError as error:
                raise error.within(site.pointer(*keys)) from None

        if pattern not in self._patterns:
            self._patterns[pattern] = Strings(language)
            self._patterns[pattern].language()  # a bad pattern fails now
        return self._patterns[pattern]

    def _strings(self, site: Site) -> StringShape:
        contents, sets = site.contents, []
        least, most = _count(site, "minLength") or 0, _count(site, "maxLength")
        if least:
            sets.append(Strings.exactly(languages.repeat(languages.ANY_CHAR, least)))
        if most is not None:
            sets.append(Strings.exactly(languages.repeat(languages.ANY_CHAR, 0, most)))
        for keyword in ("pattern", "format"):
            if not isinstance(contents.get(keyword, ""), str):
                raise site.invalid(keyword, "a string")
        if "pattern" in contents:
            sets.append(self.pattern(site, contents["pattern"], "pattern"))
        if strings := format_strings(contents.get("format", "")):
            sets.append(strings)
        return StringShape(Strings.all_of(sets)) if sets else ANY_STRING

    def _arrays(self, site: Site, keywords: set[str]) -> ArrayShape:
        prefix, rest = positions(site, keywords)
        contains = []
        if "contains" in keywords:
            least, most = (
                _count(site, word) if word in keywords else None for word in ("minContains", "maxContains")
            )
            contains.append(Contains(site.child("contains"), 1 if least is None else least, most))
        unique = site.contents.get("uniqueItems", False)
        if not isinstance(unique, bool):
            raise site.invalid("uniqueItems", "true or false")
        return ArrayShape(
            tuple(prefix),
            rest or ANY_VALUE,
            _count(site, "minItems") or 0,
            _count(site, "maxItems"),
            tuple(each for each in contains if each.least or each.most is not None),
            (lambda: site.pointer("uniqueItems")) if unique else None,
        )

    def members(self, site: Site) -> Members:
        return Members(
            {name: site.child("properties", name) for name in mapping(site, "properties")},
            tuple(
                (
                    self.pattern(site, pattern, "patternProperties", pattern),
                    site.child("patternProperties", pattern),
                )
                for pattern in mapping(site, "patternProperties")
            ),
            site.child("additionalProperties") if "additionalProperties" in site.contents else None,
            declares="properties" in site.contents,
            required=_required(site),
        )

    def _objects(self, site: Site) -> ObjectShape:
        members = self.members(site)
        spend(2 * len(members.properties))
        return ObjectShape(
            (members,) if members.declares or members.patterns or members.additional else (),
            members.required,
            _count(site, "minProperties") or 0,
            _count(site, "maxProperties"),
        )


_PLAIN = {"type", "additionalItems", "minContains", "maxContains"}
_PLAIN |= _OF_NUMBERS | _OF_STRINGS | _OF_ARRAYS | _OF_OBJECTS


def branches(site: Site) -> tuple[Schema, Schema, Schema]:
    """The schemas of `if`, `then` and `else`."""
    then, otherwise = (site.child(word) if word in site.contents else ANY_VALUE for word in ("then", "else"))
    return site.child("if"), then, otherwise


def positions(site: Site, keywords: set[str]) -> tuple[list[Schema], Schema | None]:
    """The schemas of the first items, and of the others if one is given, in either spelling."""
    if isinstance(site.contents.get("items"), list):
        if "prefixItems" in keywords:
            raise site.invalid("items", 'one schema, since "prefixItems" is given')
        return listed(site, "items"), site.child("additionalItems") if "additionalItems" in keywords else None
    prefix = listed(site, "prefixItems") if "prefixItems" in keywords else []
    return prefix, site.child("items") if "items" in keywords else None
