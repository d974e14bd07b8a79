"""Warnings for a schema that is valid, and cannot mean what its author meant.

`{"minimum": 2, "maximum": 1}` has no number. Slips that have one reading are mended in `reading/slips.py`.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from nobody_sampler.constraints.overlap import overlaps
from nobody_sampler.constraints.regex import ecma_search
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.work import Work

from .diagnosis import CONTRADICTION, empty_part, empty_path, mistyped_required, pointer_of
from .reading.document import Document, Site
from .reading.keywords import ASSERTIONS, active_keywords, is_property
from .solving.context import Context
from .values.shapes import ObjectShape, Schema, Word


def misreadings(
    document: Document, context: Context, reachable: list[Schema], limits: Limits
) -> list[ConstraintError]:
    found: list[ConstraintError] = []
    for site in list(document.sites.values()):
        found += (
            *_ignored_keywords(site),
            *_overlapping_patterns(site, limits),
            *filter(None, [mistyped_required(site)]),
        )
    # The masks may never have needed these answers, which can be too hard to get. Then there is no warning.
    with suppress(ConstraintError), Work(limits, "max_compile_steps", "json_schema"):
        for schema, site in list(document.sites.items()):
            if schema.values is not None:
                found += (*_idle_nullable(schema, site), *_without_value(schema, site, context))
        for schema in reachable:
            found += _keys_ruled_out(schema.values.objects if schema.values else (), context)
    return list({(each.place, each.cause): each for each in found}.values())


def _ignored_keywords(site: Site) -> Iterator[ConstraintError]:
    """Keywords that look as if they constrain, and do not."""
    active = active_keywords(site)
    for keyword, value in site.contents.items():
        if keyword == "required" and isinstance(value, bool):
            if value and not is_property(site) and site.pointer() != "#":
                yield ConstraintError(
                    '"required": true counts only on a schema that stands directly under "properties".',
                    place=site.pointer(keyword),
                    remedy='List the key in the "required" of its object.',
                )
        elif keyword in ASSERTIONS and keyword not in active:
            reason = 'beside "$ref"' if active == {"$ref"} else "at all"
            yield ConstraintError(
                f'The declared draft does not read "{keyword}" {reason}, so it has no effect.',
                place=site.pointer(keyword),
                remedy='Remove "$schema", or name draft 2020-12 there.',
            )
        elif keyword not in ASSERTIONS and (near := difflib.get_close_matches(keyword, ASSERTIONS, 1, 0.85)):
            yield ConstraintError(
                f'"{keyword}" is not a keyword, so it has no effect.',
                place=site.pointer(keyword),
                remedy=f'Did you mean "{near[0]}"?',
            )


def _overlapping_patterns(site: Site, limits: Limits) -> Iterator[ConstraintError]:
    if "patternProperties" not in active_keywords(site) or not isinstance(
        site.contents["patternProperties"], dict
    ):
        return
    patterns = list(site.contents["patternProperties"])
    try:
        with Work(limits, "max_compile_steps", site.pointer()):
            languages = [ecma_search(pattern, limits) for pattern in patterns]
    except ConstraintError:  # then nothing has read these patterns, or building the constraint had failed
        return
    for first, second, key in overlaps(languages, limits):
        yield ConstraintError(
            f"A key such as {key!r} also matches {patterns[first]!r}, so both schemas apply to it.",
            place=site.pointer("patternProperties", patterns[second]),
            remedy="If that is not meant, anchor the patterns or make them exclude each other.",
        )


def _idle_nullable(schema: Schema, site: Site) -> Iterator[ConstraintError]:
    if site.contents.get("nullable") is not True or (schema.values and Word.NULL in schema.values.literals):
        return
    if site.document.dialect == "standard":
        cause = '"nullable" is a word of OpenAPI, and not of JSON Schema, so null is not allowed here.'
        remedy = 'Pass dialect="lenient", or add "null" to the "type".'
    else:
        cause = '"nullable" only adds null to the "type" beside it, and another keyword still rules null out.'
        remedy = 'List null in the "enum", or write {"anyOf": [this schema, {"type": "null"}]}.'
    yield ConstraintError(cause, place=site.pointer("nullable"), remedy=remedy)


def _without_value(schema: Schema, site: Site, context: Context) -> Iterator[ConstraintError]:
    """A part that nothing satisfies, unless that is plainly meant or a part inside it is to blame."""
    is_meant = site.contents.get("not") in ({}, True) or active_keywords(site) == {"$ref"}
    if is_meant or context.solver.example(schema) is not None:
        return
    culprit = empty_part(schema, context)
    if culprit is None or pointer_of(culprit) is None or _requires_itself(schema, context):
        yield ConstraintError(
            "No value that we can write satisfies this part of the schema, so it is never used.",
            place=site.pointer(),
            remedy='To choose the items of an array from a list, put "enum" under "items".'
            if site.contents.get("type") == "array" and "enum" in site.contents
            else CONTRADICTION,
        )


def _requires_itself(schema: Schema, context: Context) -> bool:
    _, repeated = empty_path(schema, context)
    return repeated is not None and repeated.values is schema.values


def _keys_ruled_out(shapes: Sequence[ObjectShape], context: Context) -> Iterator[ConstraintError]:
    """Keys that one part of an `allOf` declares, and to which another leaves no value."""
    example, all_of = context.solver.example, context.algebra.all_of
    declaring = [each for each in shapes[0].members if each.declares] if len(shapes) == 1 else []
    for name in dict.fromkeys(name for each in declaring for name in each.properties if declaring[1:]):
        own = [each.properties[name] for each in declaring if name in each.properties]
        asked = [schema for each in declaring for schema in each.schemas_of(name, disputed=False)]
        if all(map(example, own)) and example(all_of(asked)) is None:
            yield ConstraintError(
                f"Several schemas apply to the key {name!r:.60}, and no value satisfies them all.",
                place=pointer_of(own[0]) or "#",
                remedy='Make them agree. An "additionalProperties" sees only the "properties" beside it.',
            )
