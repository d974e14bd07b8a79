"""The constraint on one tool's arguments in a style, and their way back from a text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.work import Work, spend

from ...json_schema import JsonSchema
from ...json_schema.answers import breach
from ...json_schema.nodes.altered import explained
from ...json_schema.nodes.notation import Notation
from ...json_schema.solving.context import Context
from ...json_schema.solving.reachable import needed_charsets
from ...json_schema.solving.shortest import live_layouts
from ...json_schema.values.shapes import ObjectShape, Schema, Values
from ...parts import Part
from ..format import ToolFormat
from ..markup import SLOT, TAG, markers_in
from .literals import Gemma, Keywords
from .notation import GAP, BareKeys, Style, pairs_in, past_markup, read
from .tagged import Argument, Tagged

_NOTATIONS: dict[str, Callable[[Notation, Style], BareKeys]] = {
    "tagged": Tagged,
    "python": Keywords,
    "gemma": Gemma,
}


def arguments_in(format: ToolFormat, schema: dict[str, Any], limits: Limits) -> JsonSchema:
    """The constraint on a tool's arguments. Its `parse` gives them as a dict."""
    options: dict[str, Any] = {"key_order": "any", "dialect": "tool", "limits": limits}
    if format.style == "json":
        return JsonSchema(schema, **options)
    tails = (pattern.partition("{arguments}")[2].lstrip() for pattern in format.call)
    ends = [tag[0] for tail in tails if format.style != "python" and (tag := TAG.match(tail))]
    if format.style == "tagged":
        opener = SLOT.split(format.argument or "")[0].strip()
        ends += [opener] * opener.startswith("<")
    style = Style(
        format.style,
        argument=format.argument or "",
        other_argument=format.other_argument or "",
        separator=format.argument_separator,
        no_arguments=format.no_arguments,
        values=format.values,
        quote=format.quote,
        ends=tuple(sorted(set(ends))),
        most_blanks=int(format.style == "python" or format.values == "python"),
    )
    return StyledArguments(schema, style, **options)


class StyledArguments(JsonSchema):
    """The objects of a schema, written in a style. The other arguments are those of `JsonSchema`."""

    def __init__(self, schema: Any, style: Style, **options: Any) -> None:
        self._style = style
        super().__init__(schema, **options)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"style": self._style}

    def _build(self) -> Fragment:
        context, document, reachable = self._solved()
        assert document.root.values is not None
        layouts = live_layouts(context, document.root.values)[1]
        if not layouts:
            cause = f"The {self._style.kind} style writes only objects, and this schema has none."
            raise UnsupportedError(cause, remedy='Put the schema under "properties", with a name.')
        notation = _NOTATIONS[self._style.kind](Notation(context), self._style)
        notation.check(layouts, reachable)
        objects = Schema(Values(objects=document.root.values.objects))
        context.solver.example(objects)
        texts = [self._style.quote, self._style.separator, self._style.argument, self._style.other_argument]
        markup = [piece for text in texts for part in SLOT.split(text)[::2] for piece in part.split(GAP)]
        return Fragment(
            notation.rule(objects), partial(_needed, context, reachable, markup), markers=markers_in(markup)
        )

    @cached_property
    def _reader(self) -> BareKeys:
        return _NOTATIONS[self._style.kind](Notation(self._meaning[0]), self._style)

    def _part(self, text: str, start: int, end: int) -> Part:
        reader = self._reader
        if isinstance(reader, Tagged):
            inner = [part for each in self._tagged(reader, text, start, end) for part in each[:2]]
            whole = Part("object", start, end, "", inner, notation="tagged")
        else:
            whole = reader.part(text, start, end)
        whole.read = self._value_of
        return explained(whole, text, self, past_markup)

    def _value_of(self, answer: str) -> dict[str, Any]:
        """Only for a text that is known to match."""
        pairs = pairs_in(self._part(answer, 0, len(answer)))
        return {read(key, answer): read(value, answer) for key, value in pairs}

    def _tagged(self, reader: Tagged, text: str, start: int, end: int) -> Sequence[Argument]:
        """Of the readings of some tagged arguments, the first that the schema takes."""
        first = None
        with Work(self.limits, "max_compile_steps", "text"):
            for arguments in self._readings(reader, text, start, end):
                first = arguments if first is None else first
                value = {read(key, text): read(value, text) for key, value, _ in arguments}
                if self._is_valid(self._meaning[1].root, value):
                    return arguments
        assert first is not None
        return first  # the check errs on the safe side where validators disagree, and the masks do not

    def _readings(self, reader: Tagged, text: str, start: int, end: int) -> Iterator[tuple[Argument, ...]]:
        pending: list[tuple[Argument, ...]] = [()]
        while pending:
            arguments = pending.pop()
            spend(20 + len(arguments) // 8)
            offset = arguments[-1].end if arguments else start
            options = reader.arguments_at(text, offset, end)
            if len(options) > 1:
                options = [each for each in options if self._may_stand(each, text)] or options
            elif not options and reader.is_end(text, offset, end):
                yield arguments
            pending += [(*arguments, option) for option in reversed(options)]

    @cached_property
    def _shapes(self) -> Sequence[ObjectShape]:
        context, document = self._meaning
        with context.solver.lock:
            return context.algebra.normal_form(document.root).objects

    def _may_stand(self, argument: Argument, text: str) -> bool:
        """Does some shape of the arguments allow this value, whatever the others are?"""
        key, value = read(argument.key, text), read(argument.value, text)
        return any(
            all(self._is_valid(each, value) for each in shape.schemas_of(key, False))
            for shape in self._shapes
        )

    def _is_valid(self, schema: Schema, value: Any) -> bool:
        return breach(self._meaning[0], schema, value, self.limits) is None


def _needed(context: Context, reachable: list[Schema], markup: Sequence[str]) -> set[CharSet]:
    return needed_charsets(context, reachable) | {CharSet.of(char) for char in "".join(markup) + "\n"}
