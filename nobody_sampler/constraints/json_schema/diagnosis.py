"""Finding the part to blame when no value satisfies a schema."""

from __future__ import annotations

import unicodedata

from nobody_sampler.errors import ConstraintError

from .reading.document import Site
from .solving.context import Context
from .values.formula import Combination, Deferred
from .values.shapes import Not, Schema

CONTRADICTION = "Look for keywords that contradict each other. For a very long number, raise max_digits."


def why_empty(root: Schema, context: Context) -> ConstraintError:
    path, repeated = empty_path(root, context)
    place = next(filter(None, map(pointer_of, reversed(path))), "#")
    sites = (each.origin for each in path if isinstance(each, Deferred) and isinstance(each.origin, Site))
    if mistyped := next(filter(None, map(mistyped_required, sites)), None):
        return mistyped
    if repeated is not None:
        return ConstraintError(
            "This schema requires a value of its own kind inside itself, so no document could ever end.",
            place=place,
            remedy='Make that part optional, or allow another value such as null with "anyOf".',
        )
    return ConstraintError(
        "No value that we can write satisfies this schema"
        + (", and one is required here." if path[1:] else "."),
        place=place,
        remedy=CONTRADICTION,
    )


def mistyped_required(site: Site) -> ConstraintError | None:
    """The fault if a required key differs from a declared one only in case, spaces or its accents' form."""

    def plain(key: object) -> str:
        return unicodedata.normalize("NFKC", str(key)).casefold().strip()

    declared, required = site.contents.get("properties"), site.contents.get("required")
    if not (isinstance(declared, dict) and isinstance(required, list)):
        return None
    alike = {plain(key): key for key in declared}
    for key in required:
        if str(key) not in declared and plain(key) in alike:
            cause = f"The required key {key!a:.60} is not the declared key {alike[plain(key)]!a:.60}."
            return ConstraintError(cause, place=site.pointer("required"), remedy="Spell the two alike.")
    return None


def empty_path(root: Schema, context: Context) -> tuple[list[Schema], Schema | None]:
    """The required members and items down to the schema to blame, and the one that recurs, if any."""
    path = [root]
    while (part := empty_part(path[-1], context)) is not None and part not in path:
        path.append(part)
    return path, part


def empty_part(schema: Schema, context: Context) -> Schema | None:
    values, algebra = context.algebra.normal_form(schema), context.algebra
    parts = [algebra.all_of(s.schemas_of(name, disputed=True)) for s in values.objects for name in s.required]
    parts += [item for shape in values.arrays for item in (*shape.prefix, shape.rest)[: shape.min_items]]
    return next((part for part in parts if context.solver.example(part) is None), None)


def pointer_of(schema: Schema) -> str | None:
    if isinstance(schema, Not):
        return pointer_of(schema.inner)
    if isinstance(schema, Combination):
        return next(filter(None, map(pointer_of, schema.parts)), None)
    return schema.origin.pointer() if isinstance(schema, Deferred) else None
