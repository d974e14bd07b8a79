"""The constraint on one tool's arguments in a style, and their way back from a text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import CharSet
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import Fragment
from nobody_sampler.work import Work, spend

from ...json_schema import JsonSchema
from ...json_schema.answers import breach
from ...json_schema.nodes.altered import IN_NUMBER
from ...json_schema.nodes.builder import NodeBuilder
from ...json_schema.reading.document import escaped
from ...json_schema.solving.reachable import needed_charsets
from ...json_schema.solving.shortest import live_layouts
from ...json_schema.values.shapes import ObjectShape, Schema
from ..format import ToolFormat
from ..markup import SLOT, TAG, Ways, markers_in
from .literals import gemma_arguments, python_arguments
from .nodes import object_start
from .notation import GAP, Arguments, Member, Style
from .tagged import Tagged

_NOTATIONS: dict[str, Callable[[Style, NodeBuilder], Arguments]] = {
    "tagged": Tagged,
    "python": python_arguments,
    "gemma": gemma_arguments,
}


def arguments_in(format: ToolFormat, schema: dict[str, Any], limits: Limits) -> JsonSchema:
    """The constraint on a tool's arguments. Its `parse` gives them as a dict."""
    options: dict[str, Any] = {"key_order": "any", "dialect": "lenient", "limits": limits}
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
        builder, document, reachable = self._solved()
        assert document.root.values is not None
        layouts = live_layouts(builder, document.root.values)[1]
        if not layouts:
            cause = f"The {self._style.kind} style writes only objects, and this schema has none."
            raise UnsupportedError(cause, remedy='Put the schema under "properties", with a name.')
        pairs, top = _NOTATIONS[self._style.kind](self._style, builder), []
        for layout in layouts:
            for name, variants in zip(layout.names, layout.variants, strict=True):
                if layout.live(variants):
                    pairs.words(name)
            for variants in (*layout.variants, *(each.variants for each in layout.classes)):
                top += [variant.schema for variant in layout.live(variants)]
        pairs.check(reachable, top)
        start = Ways([(None, object_start(pairs, layout, layout.start)) for layout in layouts])
        start.cost()  # writes the shortest arguments, so that what cannot be written is refused now
        texts = [self._style.quote, self._style.separator, self._style.argument, self._style.other_argument]
        markup = [piece for text in texts for part in SLOT.split(text)[::2] for piece in part.split(GAP)]
        return Fragment(start, partial(_needed, builder, reachable, markup), markers=markers_in(markup))

    @cached_property
    def _reading(self) -> tuple[Arguments, NodeBuilder, Schema, Sequence[ObjectShape]]:
        builder, document = self._meaning
        with Work(self.limits, "max_compile_steps", "text"), builder.solver.lock:
            shapes = builder.algebra.normal_form(document.root).objects
        return _NOTATIONS[self._style.kind](self._style, builder), builder, document.root, shapes

    def _value_of(self, answer: str) -> dict[str, Any]:
        """Only for a text that is known to match."""
        return {member.key: member.value for member in self._members(answer)}

    def _members(self, text: str) -> Sequence[Member]:
        """Of the readings of a text, the first that the schema takes."""
        _, builder, root, _ = self._reading
        first = None
        with Work(self.limits, "max_compile_steps", "text"):
            for members in self._readings(text):
                first = members if first is None else first
                value = {member.key: member.value for member in members}
                if self._style.kind != "tagged" or breach(builder, root, value, self.limits) is None:
                    return members
        assert first is not None
        return first  # the check errs on the safe side where validators disagree, and the masks do not

    def _readings(self, text: str) -> Iterator[tuple[Member, ...]]:
        pairs = self._reading[0]
        pending: list[tuple[Member, ...]] = [()]
        while pending:
            members = pending.pop()
            spend(20 + len(members) // 8)
            offset = members[-1].end if members else 0
            options = list(pairs.members_at(text, offset))
            if len(options) > 1:
                options = list(filter(self._may_stand, options)) or options
            elif not options and not text[offset:].removeprefix(pairs.empty).strip("{} \t\r\n"):
                yield members
            pending += [(*members, option) for option in reversed(options)]

    def _may_stand(self, member: Member) -> bool:
        _, builder, _, shapes = self._reading
        return any(
            all(
                breach(builder, each, member.value, self.limits) is None
                for each in shape.schemas_of(member.key, False)
            )
            for shape in shapes
        )

    def _altered(self, answer: str, decisions: Sequence[Decision]) -> list[str]:
        """Whole arguments. A choice between two may have left out any that is not there."""
        members, shapes = self._members(answer), self._reading[3]
        declared = [key for shape in shapes for each in shape.members for key in each.properties]
        absent = [key for key in declared if all(member.key != key for member in members)]
        is_open = any(each.patterns for shape in shapes for each in shape.members) or (
            self.schema.get("additionalProperties") is not False
        )
        keys: list[str] = []
        for offset, wanted, _ in decisions:
            here = next((member for member in members if member.start <= offset < member.end), None)
            if here is not None and offset >= here.value_start:
                keys.append(here.key)
                continue
            if is_open:
                return [""]
            cut = [
                m for m in members if m.end == offset and answer[offset - 1].isdigit() and wanted in IN_NUMBER
            ]
            chosen = [here] if here and not all(here.key in shape.required for shape in shapes) else []
            keys += [member.key for member in (*cut, *chosen)] + absent
        return [f"/{escaped(key)}" for key in dict.fromkeys(keys)]


def _needed(builder: NodeBuilder, reachable: list[Schema], markup: Sequence[str]) -> set[CharSet]:
    return needed_charsets(builder, reachable) | {CharSet.of(char) for char in "".join(markup) + "\n"}
