"""The shortest value of a schema: the best of those that each of its shapes can offer."""

from __future__ import annotations

from collections.abc import Iterator

from nobody_sampler.caches import intern
from nobody_sampler.masking.automata import Excluding, Lexeme, least_bytes, quote_body
from nobody_sampler.work import spend

from ..spelling.literals import bare_literals, listed_strings
from ..spelling.numerals import number_lexeme
from ..spelling.string_unions import string_lexemes
from ..values.examples import Example
from ..values.seen import Seen
from ..values.shapes import ArrayShape, ObjectShape, Schema, Values
from .array_layout import ArrayLayout
from .context import Context, Options
from .object_layout import ObjectLayout
from .rivals import Progress, against

_SHORT = 64  # bytes of a scalar that is not worth comparing with containers


def new_context(options: Options) -> Context:
    return Context(options, _best_example, _other_example)


def _best_example(context: Context, schema: Schema) -> Example | None:
    best = None
    for example in _examples(context, context.algebra.normal_form(schema)):
        if example is not None and (best is None or example.size < best.size):
            best = example
            if best.size == 1:
                break
    return best


def _examples(context: Context, values: Values) -> Iterator[Example | None]:
    if values.literals:
        spend(len(values.literals))
        texts = bare_literals(values)
        texts += [b'"' + quote_body(text) for text in listed_strings(values)]
        yield Example.of((min(sorted(texts), key=len),)) if texts else None
    for numbers in values.numbers:
        spend(8)
        if lexeme := number_lexeme(numbers, context.options.max_digits):
            yield _scalar_example(b"", lexeme)
    for lexeme in string_lexemes(values.strings):
        yield _scalar_example(b'"', lexeme)
    for array in values.arrays:
        items = context.intern(ArrayLayout, context, array)
        yield items.ending(items.start, b"[")
    for shape in values.objects:
        members = context.intern(ObjectLayout, context, shape)
        yield members.ending(members.start, b"{")


def _scalar_example(quote: bytes, lexeme: Lexeme) -> Example:
    """The example for a lexeme's shortest text. All schemas share it, if they share the lexeme."""
    fields = (quote, lexeme), len(quote) + least_bytes(lexeme)
    return intern(Example, *fields) if lexeme.shared else Example(*fields)


def _other_example(context: Context, schema: Schema, barred: Seen) -> Example | None:
    """A short value, of a schema that has one, that is none of those `barred`."""
    values = schema.values
    assert values is not None
    scalars = context.scalars(values, barred)
    found = [Example([lexeme], _rough_size(lexeme)) for lexeme in scalars.bare_lexemes()]
    found += [Example([b'"', lexeme], 1 + _rough_size(lexeme)) for lexeme in scalars.quoted_lexemes()]
    if all(example.size > _SHORT for example in found):
        found += [example for _, _, example in other_containers(context, values, barred)]
    return min(found, key=lambda example: example.size, default=None)


def _rough_size(lexeme: Lexeme) -> int:
    return least_bytes(lexeme.base) + 1 if isinstance(lexeme, Excluding) else least_bytes(lexeme)


def other_containers(
    context: Context, values: Values, barred: Seen
) -> Iterator[tuple[ArrayLayout | ObjectLayout, Progress, Example]]:
    """Each shape that has a value which is not `barred`: its layout, its start, and such a value."""
    for shape in (*values.arrays, *values.objects):
        spend(5)
        # Only the solver can tell whether a shape that holds its own kind has a value.
        if (example := context.solver.example(context.intern(_alone, shape))) is None:
            continue
        layout: ArrayLayout | ObjectLayout
        if is_object := isinstance(shape, ObjectShape):
            layout = context.intern(ObjectLayout, context, shape)
        else:
            layout = context.intern(ArrayLayout, context, shape)
        start = against(layout.start, barred.containers(is_object))
        if example := layout.ending(start, b"{" if is_object else b"[") if start.rivals else example:
            yield layout, start, example


def _alone(shape: ArrayShape | ObjectShape) -> Schema:
    return Schema(Values(arrays=(shape,)) if isinstance(shape, ArrayShape) else Values(objects=(shape,)))


def live_layouts(context: Context, values: Values) -> tuple[list[ArrayLayout], list[ObjectLayout]]:
    arrays = [context.intern(ArrayLayout, context, shape) for shape in values.arrays]
    objects = [context.intern(ObjectLayout, context, shape) for shape in values.objects]
    if len(arrays) + len(objects) == 1 and not (values.literals or values.numbers or values.strings):
        return arrays, objects  # the schema has a value, and only this shape can hold it
    return (
        [layout for layout in arrays if layout.ending(layout.start) is not None],
        [layout for layout in objects if layout.ending(layout.start) is not None],
    )
