"""Take a shape apart into the single things that it asks, so that each can be negated by itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nobody_sampler.errors import UnsupportedError

from ..values.shapes import ANY_ARRAY, ANY_VALUE, NO_VALUE, ArrayShape, Contains, Members, ObjectShape


def implication(conditions: Sequence[ObjectShape], consequences: Sequence[ObjectShape]) -> ObjectShape | None:
    """One shape for the objects that have the consequence if they meet the condition, where both are simple.

    Such an object is unlike each that meets the condition and fails one part of the consequence.
    """
    if len(conditions) != 1 or len(consequences) != 1:
        return None
    condition, consequence = conditions[0], consequences[0]
    if any(s.unlike or s.min_properties or s.max_properties is not None for s in (condition, consequence)):
        return None
    if any(each.patterns or each.additional not in (None, ANY_VALUE) for each in consequence.members):
        return None
    failures = [ObjectShape((Members({name: NO_VALUE}),)) for name in consequence.required]
    for each in consequence.members:
        failures += [
            ObjectShape((Members({name: ~asked}),), (name,)) for name, asked in each.properties.items()
        ]
    declared = [name for each in consequence.members if each.declares for name in each.properties]
    return ObjectShape(
        (Members(dict.fromkeys(declared, ANY_VALUE), declares=True),) if declared else (),
        unlike=tuple(
            ObjectShape(condition.members + f.members, condition.required + f.required) for f in failures
        ),
    )


def array_conditions(atom: ArrayShape) -> Iterator[tuple[ArrayShape, ArrayShape]]:
    """Each thing that an atom asks of an array, with its negation."""
    if atom.min_items:
        yield ArrayShape(min_items=atom.min_items), ArrayShape(max_items=atom.min_items - 1)
    if atom.max_items is not None:
        yield ArrayShape(max_items=atom.max_items), ArrayShape(min_items=atom.max_items + 1)
    for index, item in enumerate(atom.prefix):
        before = (ANY_VALUE,) * index
        yield ArrayShape((*before, item)), ArrayShape((*before, ~item), min_items=index + 1)
    if atom.rest is not ANY_VALUE:
        start = len(atom.prefix)
        broken = ArrayShape(min_items=start + 1, contains=(Contains(~atom.rest, start=start),))
        yield ArrayShape((ANY_VALUE,) * start, atom.rest), broken
    for schema, least, most, _ in atom.contains:
        if least:
            yield (
                ArrayShape(contains=(Contains(schema, least),)),
                ArrayShape(contains=(Contains(schema, 0, least - 1),)),
            )
        if most is not None:
            yield (
                ArrayShape(contains=(Contains(schema, 0, most),)),
                ArrayShape(contains=(Contains(schema, most + 1),)),
            )
    if (place := atom.unique) is not None:
        yield ANY_ARRAY, ArrayShape(min_items=2, refusal=lambda: _negated_uniqueness(place()))


def _negated_uniqueness(place: str) -> UnsupportedError:
    return UnsupportedError(
        '"uniqueItems" is negated here by "not", "oneOf" or "if", which asks for a repeated item. '
        "We cannot enforce that.",
        place=place,
        remedy='Use "anyOf" in place of "oneOf", or move "uniqueItems" out of the negated part.',
    )
