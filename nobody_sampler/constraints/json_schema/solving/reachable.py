"""The schemas that a text can reach, and the characters that they need."""

from __future__ import annotations

from collections.abc import Iterator

from nobody_sampler.masking import languages
from nobody_sampler.masking.languages import CharSet

from ..spelling.literals import listed_strings
from ..values.shapes import ANY_VALUE, Schema, Values
from ..values.string_sets import encoded
from .context import Context
from .object_layout import ObjectLayout
from .shortest import live_layouts

_PRINTABLE = {CharSet((code, code + 1)) for code in range(0x20, 0x7F)}
_ESCAPED_OR_PRINTABLE = CharSet((0, 0x7F))


def explore(context: Context, root: Schema) -> list[Schema]:
    """Every schema that a text can reach. Visit them now, so that nothing is refused in mid-answer."""
    reachable, pending = [], [root]
    seen = {root, ANY_VALUE}
    for schema in pending:
        if context.solver.example(schema) is None:
            continue
        reachable.append(schema)
        assert schema.values is not None
        if schema.values.arrays or schema.values.objects:
            for inner in _inner_schemas(context, schema.values):
                if inner not in seen:
                    seen.add(inner)
                    pending.append(inner)
    return reachable


def _inner_schemas(context: Context, values: Values) -> Iterator[Schema]:
    arrays, objects = live_layouts(context, values)
    for items in arrays:
        items.check_supported()
        yield from items.item_schemas()
    for members in objects:
        yield from members.member_schemas()


def needed_charsets(context: Context, reachable: list[Schema]) -> set[CharSet]:
    """Printable ASCII, and what the patterns and listed strings need beyond it."""
    described, listed = [], set()
    for values in filter(None, (schema.values for schema in reachable)):
        described += [shape.strings.language() for shape in values.strings]
        listed.update(listed_strings(values))
        for shape in values.objects:
            layout = context.intern(ObjectLayout, context, shape)
            described += [each.language for each in layout.classes]
            listed.update(name for name in layout.names if encoded(name) is not None)
    singles = {CharSet.of(char) for char in set("".join(listed))}
    return _PRINTABLE | {
        charset - _ESCAPED_OR_PRINTABLE for charset in languages.charsets(described) | singles
    }
