"""Telling the author what is wrong with a schema that is well formed."""

from __future__ import annotations

import difflib
from collections.abc import Iterator

from nobody_sampler.constraints.json_schema.document import Site
from nobody_sampler.constraints.json_schema.formula import Combination, Deferred, Not, Schema
from nobody_sampler.constraints.json_schema.keywords import ASSERTIONS, active_keywords
from nobody_sampler.constraints.json_schema.rules import Rules
from nobody_sampler.constraints.overlap import overlaps
from nobody_sampler.constraints.regex import ecma_search
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.work import Work


def why_empty(root: Schema, rules: Rules) -> ConstraintError:
    """Follow required members and items down to the schema that is to blame."""
    path = [root]
    while (culprit := _empty_part(path[-1], rules)) is not None and culprit not in path:
        path.append(culprit)
    place = next(filter(None, map(_pointer, reversed(path))), "#")
    if culprit is not None:
        return ConstraintError(
            "This schema requires a value of its own kind inside itself, so no document could ever end.",
            place=place,
            remedy='Make that part optional, or allow another value such as null with "anyOf".',
        )
    return ConstraintError(
        "No value that we can write satisfies this schema"
        + (", and one is required here." if path[1:] else "."),
        place=place,
        remedy="Look for keywords that contradict each other. For a very long number, raise max_digits.",
    )


def _empty_part(schema: Schema, rules: Rules) -> Schema | None:
    values, algebra = rules.algebra.normal_form(schema), rules.algebra
    parts = [algebra.all_of(s.schemas_of(name, disputed=True)) for s in values.objects for name in s.required]
    parts += [item for shape in values.arrays for item in (*shape.prefix, shape.rest)[: shape.min_items]]
    return next((part for part in parts if rules.solver.example(part) is None), None)


def _pointer(schema: Schema) -> str | None:
    if isinstance(schema, Not):
        return _pointer(schema.inner)
    if isinstance(schema, Combination):
        return next(filter(None, map(_pointer, schema.parts)), None)
    return schema.origin.pointer() if isinstance(schema, Deferred) else None


def overlapping_patterns(site: Site, limits: Limits) -> Iterator[ConstraintError]:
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


def ignored_keywords(site: Site) -> Iterator[ConstraintError]:
    """Keywords that look as if they constrain, and do not."""
    active = active_keywords(site)
    for keyword in site.contents:
        if keyword in ASSERTIONS and keyword not in active:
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
