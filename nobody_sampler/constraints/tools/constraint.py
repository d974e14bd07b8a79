"""The constraints on a whole turn: `ToolCalls`, and `Reasoned` for a turn that has no tools."""

from __future__ import annotations

import hashlib
import json
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf

from nobody_sampler.checks import Flag
from nobody_sampler.errors import ConstraintError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, Settings, compiling
from ..json_schema import JsonSchema
from ..json_schema.reading.source import canonical_text
from ..parts import Part
from ..rules.expressions import Expression, Marked, Rule
from ..rules.nodes import Layout
from ..rules.tracing import Span
from .calls import CallRules, check_name
from .definitions import openai_tools
from .display import shown_tools
from .format import ToolFormat, format_data, format_from
from .reading import ToolCall, Turn, TurnStream, said, stretches
from .styles import arguments_in
from .turns import ANSWER, CALL, REASONING, Allowed, TurnGrammar

_CHOICES = ("auto", "required", "none")
_ID_LENGTH = 9  # the only length that every template takes


class _TurnSettings(Settings):
    format: Annotated[Any, BeforeValidator(format_data)]
    choice: str = "auto"
    parallel: Flag = Field(True, description="Whether a turn may hold several calls.")
    answer: InstanceOf[Constraint] | None = Field(
        None, description="A constraint. If it is a schema, write JsonSchema(...) around it."
    )


class TurnConstraint(Constraint):
    """All that a model writes after its prompt, in some `format`. `answer` holds for a reply with no call."""

    format: ToolFormat
    answer: Constraint | None
    _content = "/content"  # the pointer of the reply's text

    @property
    @abstractmethod
    def _allowed(self) -> Allowed: ...

    def _build(self) -> Fragment:
        return Layout(Rule(TurnGrammar(self.format, self._allowed, False).whole())).fragment()

    @cached_property
    def _marked(self) -> Expression:
        with compiling(self.limits, self.kind):
            return TurnGrammar(self.format, self._allowed, True).whole()

    def replace(self, **changes: Any) -> Self:
        """A copy with these of the constructor's keyword arguments changed."""
        make, arguments = self.__reduce__()
        copy: Self = make(*arguments, **changes)
        return copy

    def stream(self) -> TurnStream:
        """A reader for one turn that is still being written."""
        return TurnStream(self.format, self._marked, self.limits)

    def parse_start(self, text: str) -> Turn:
        """The reasoning and the content that the start of a turn makes sure of. For many, use `stream`."""
        return self.stream().so_far(text)

    def turn(self, text: str) -> Turn:
        """The reasoning and the content of a whole turn."""
        self._check_readable(text)
        return said(self.format, text, stretches(self._spans(self._marked, text)), is_whole=True)

    def _places(self) -> list[tuple[str, Any]]:
        inner = [("", None)] if self.answer is None else self.answer._places()
        return [(self._content + place, schema) for place, schema in inner if not (place and self._content)]

    def _part(self, text: str, start: int, end: int) -> Part:
        root, calls = Part("group", start, end, between=partial(self._between, text)), 0
        if not self._can_read_text():
            return Part("text", start, end)
        for span in self._spans(self._marked, text[start:end]):
            label, first, last = _label(span), start + span.start, start + span.end
            if label == CALL:
                root.add(self._call_part(text, start, span)).step = f"/tool_calls/{calls}"
                calls += 1
            elif label == ANSWER and self.answer is not None:
                root.add(self.answer._whole_part(text, first, last)).step = self._content
            else:
                is_text = label != REASONING
                root.add(Part("text" if is_text else "reasoning", first, last, self._content * is_text))
        return root

    def _call_part(self, text: str, start: int, span: Span) -> Part:
        raise NotImplementedError

    def _between(self, text: str, root: Part, decision: Decision) -> Iterator[Part]:
        """A decision outside every part, or against what starts a call, may have left out text or a call."""
        offset, wanted, _ = decision
        around = [part for part in root.touching(offset) if part.holds(offset) or part.step == self._content]
        calls = sum(part.step.startswith("/tool_calls") for part in root.inner)
        if not around and not calls and self.answer is None:
            yield root.absent(self._content)
        is_in_text = any(part.kind == "text" and self.answer is None for part in around)
        begun = text[max(root.start, offset - 256) : offset].encode() + wanted
        markers = [each.encode() for each in (*self.format.openings, *self.format.triggers)]
        is_a_start = any(begun.endswith(each[:size]) for each in markers for size in range(1, len(each) + 1))
        ends = [part.end for part in root.inner if part.step.startswith("/tool_calls") and part.end <= offset]
        # Blanks behind a call are how the next one begins.
        is_a_start |= bool(ends) and not (text[ends[-1] : offset].encode() + wanted).strip()
        can_call = self._allowed.calls is not None and (self._allowed.many or not calls)
        if can_call and (not around or (is_in_text and is_a_start)):
            yield root.absent(f"/tool_calls/{calls}")


class Reasoned(TurnConstraint):
    """A turn without tools: any reasoning, and then the `answer` or free text. `Chat` makes it.

    Its values, and their pointers, are those of the answer.
    """

    kind = "reasoned"
    _content = ""

    def __init__(
        self,
        *,
        format: ToolFormat | Mapping[str, Any],
        answer: Constraint | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.format, self.answer = format_from(format), answer
        super().__init__(_TurnSettings(format=self.format, answer=answer), limits)

    def _source(self) -> Any:
        return None

    def _positional(self) -> tuple[Any, ...]:
        return ()

    @property
    def _allowed(self) -> Allowed:
        return Allowed(answer=None if self.answer is None else self.answer._fragment)

    def _value_of(self, answer: str) -> Any:
        content = self.turn(answer).content
        return content if self.answer is None else self.answer.parse(content)


class ToolCalls(TurnConstraint):
    """All that a model writes in one turn, without the end token: reasoning, text, and calls to these tools.

    Args:
        tools: OpenAI's or MCP's dicts, typed functions, or pydantic models.
        format: a `ToolFormat`, or the name of one.
        choice: "auto", "required", "none", or the name of the tool to call once. OpenAI's dict will also do.
        parallel: whether the turn may hold several calls, if the format can.
        answer: a constraint on the reply when there is no call.
    """

    kind = "tool_calls"

    def __init__(
        self,
        tools: Iterable[Any],
        format: ToolFormat | str | Mapping[str, Any],
        *,
        choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        answer: Constraint | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.format = format_from(format)
        if not self.format.call:
            remedy = 'Give one, as in "<call>{name} {arguments}</call>".'
            raise ConstraintError("There is no pattern for a call.", place="format.call", remedy=remedy)
        given: Any = list(tools) if isinstance(tools, Iterator) else tools
        self._text = _as_json(openai_tools(given, limits), limits)
        functions = [tool["function"] for tool in self.definitions]
        self._schemas = {function["name"]: function["parameters"] for function in functions}
        self._typed = {name: tool for name, tool in zip(self._schemas, given, strict=True) if callable(tool)}
        self.choice = _checked_choice(choice, list(self._schemas))
        settings = _TurnSettings(format=self.format, choice=self.choice, parallel=parallel, answer=answer)
        self.parallel, self.answer = settings.parallel, settings.answer
        super().__init__(settings, limits)

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools as they are enforced: a fresh list of OpenAI's wrapped dicts."""
        tools: list[dict[str, Any]] = json.loads(self._text)["tools"]
        return tools

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The `definitions` as a chat template takes them, with references unfolded and plain types."""
        return shown_tools(self.definitions)

    def replace(self, **changes: Any) -> Self:
        twin = super().replace(**changes)
        twin._typed.update(self._typed)
        return twin

    def _source(self) -> Any:
        return self.definitions

    def _source_text(self) -> str:
        return self._text

    def _source_size(self) -> int:
        return len(self._text) // 4  # most of it is descriptions, which take no room in the rules

    @cached_property
    def _arguments(self) -> dict[str, JsonSchema]:
        """The constraint on the arguments of each tool that may be called."""
        found = {}
        with compiling(self.limits, self.kind):
            for index, (name, schema) in enumerate(self._schemas.items()):
                if self.choice in ("auto", "required") or (self.choice == name != "none"):
                    try:
                        check_name(name, self.format)
                        found[name] = arguments_in(self.format, schema, self.limits)
                    except SamplerError as error:
                        raise error.within(_place(index, name)) from None
        return found

    @cached_property
    def _allowed(self) -> Allowed:
        format, must_call = self.format, self.choice not in ("auto", "none")
        many = self.parallel and format.parallel and self.choice in _CHOICES
        answer = None if self.answer is None or must_call else self.answer._fragment
        rules = {name: arguments._fragment for name, arguments in self._arguments.items()}
        calls = CallRules(format, rules, self.choice == "auto" and answer is None) if rules else None
        allowed = Allowed(calls, must_call, many, answer)
        if format.first_characters and self._schemas:  # also under "none", where no call may pass as text
            return allowed._replace(heads=CallRules(format, {}, False).heads(self._schemas))
        return allowed

    @property
    def may_mistake_calls(self) -> bool:
        """True if a call has no marker and text may start alike, so a wrong name is noticed late."""
        is_open = self.choice == "auto" and self.answer is None
        return is_open and bool(self.format.first_characters and self._schemas)

    def _places(self) -> list[tuple[str, Any]]:
        """The places of every tool, so that one sampler serves a conversation whatever a turn's choice."""
        tools = self if self.choice in ("auto", "required") else self.replace(choice="auto")
        calls = [("/tool_calls/*/arguments", each) for each in tools._arguments.values()]
        return [*super()._places(), *calls]

    def warnings(self) -> list[ConstraintError]:
        """The warnings of each tool's schema, and of the answer."""
        places = {name: _place(index, name) for index, name in enumerate(self._schemas)}
        parts: list[tuple[str, Constraint]] = [(places[name], each) for name, each in self._arguments.items()]
        parts += [] if self.answer is None else [("answer", self.answer)]
        return [warning.within(place) for place, part in parts for warning in part.warnings()]

    def parse(
        self,
        text: str,
        altered: Iterable[str] = (),
        overruled: Mapping[str, str] | None = None,
        *,
        taken: Collection[str] = (),
    ) -> Turn:
        """The reasoning, the content and the calls of a whole turn.

        Each call gets its own share of a chain's `altered` and `overruled`, and no id that is `taken`.
        """
        self._check_readable(text)
        spans, pointers, ids = self._spans(self._marked, text), list(altered), set(taken)
        calls: list[ToolCall] = []
        for span in (span for span in spans if _label(span) == CALL):
            name, where = _arguments_of(span)
            arguments = self._arguments[name].parse(text[where.start : where.end])
            slots = {_label(inner): text[inner.start : inner.end] for inner in span.inner}
            id = next(each for each in self._ids(name, slots, text, len(ids)) if each not in ids)
            ids.add(id)
            own = f"/tool_calls/{len(calls)}"
            within = [""] if {"", own} & set(pointers) else list(_within(own, dict.fromkeys(pointers, "")))
            wanted = _within(own, overruled or {})
            calls.append(ToolCall(name, arguments, id, within, wanted, _tool=self._typed.get(name)))
        return replace(said(self.format, text, stretches(spans), is_whole=True), tool_calls=calls)

    def _ids(self, name: str, slots: Mapping[object, str], text: str, earlier: int) -> Iterator[str]:
        """Yield possible ids for a call: the one that the model wrote, the format's pattern, then hashes.

        The caller takes the first that is free. `earlier` counts the conversation's calls before this one.
        """
        if "{id}" in slots:
            yield slots["{id}"]
        if self.format.id is not None:
            for index in (slots.get("{index}", earlier), *range(earlier, 2 * earlier + 1)):
                yield self.format.id.replace("{index}", str(index)).replace("{name}", name)
        for number in count(earlier):
            yield hashlib.sha256(f"{number} {text}".encode()).hexdigest()[:_ID_LENGTH]

    def _call_part(self, text: str, start: int, span: Span) -> Part:
        name, where = _arguments_of(span)
        call = Part("group", start + span.start, start + span.end, between=partial(self._between_call, name))
        call.add(
            self._arguments[name]._whole_part(text, start + where.start, start + where.end)
        ).step = "/arguments"
        return call

    def _between_call(self, name: str, call: Part, decision: Decision) -> Iterable[Part]:
        """A decision in front of the arguments chose the tool. One behind them may have ended them."""
        (arguments,), style = call.inner, self.format.style
        # If another name starts with this one, what follows a bare name also has a say in the tool.
        may_go_on = style == "tagged" and any(
            each != name and each.startswith(name) for each in self._arguments
        )
        if decision.offset < arguments.start + may_go_on:
            return [call]
        is_in_tail = arguments.end < decision.offset < call.end
        return arguments.between(arguments, decision) if is_in_tail and arguments.between else []


def _within(call: str, places: Mapping[str, str]) -> dict[str, str]:
    """The entries for the call with this pointer, by their pointers within its arguments."""
    own = (place for place in places if place.startswith(f"{call}/"))
    return {place.removeprefix(f"{call}/arguments"): places[place] for place in own}


def _label(span: Span) -> object:
    assert isinstance(span.part, Marked)
    return span.part.label


def _arguments_of(call: Span) -> tuple[str, Span]:
    """The name of the tool that a call is to, and where its arguments stand."""
    return next((label[0], span) for span in call.inner if isinstance(label := _label(span), tuple))


def _place(index: int, name: str) -> str:
    return f"tools[{index}] ({name:.60})"


def _as_json(tools: list[dict[str, Any]], limits: Limits) -> str:
    try:
        return canonical_text({"tools": tools}, limits)
    except ConstraintError as error:
        error.cause, error.place = error.cause.replace("The schema", "The list of tools"), "tools"
        raise


def _checked_choice(choice: object, names: list[str]) -> str:
    given = choice
    if isinstance(choice, Mapping) and choice.get("type") == "function":
        function = choice.get("function", choice)
        choice = function.get("name") if isinstance(function, Mapping) else None
        if choice in _CHOICES:
            raise ConstraintError(
                f"A tool named {choice} cannot be chosen.", place="choice", remedy="Rename it."
            )
    if not isinstance(choice, str) or choice not in (*_CHOICES, *names):
        remedy = f"Give {', '.join(_CHOICES)}, or a tool's name: {', '.join(names):.200}."
        raise ConstraintError(f"{given!r:.60} is no choice among these tools.", place="choice", remedy=remedy)
    if choice == "required" and not names:
        raise ConstraintError("A call is required, and there is no tool.", place="tools", remedy="Give one.")
    return choice
