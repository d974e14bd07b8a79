"""The `ToolCalls` constraint."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from nobody_sampler.errors import ConstraintError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import Fragment

from ..base import Constraint, compiling
from ..json_schema import JsonSchema
from ..json_schema.reading.source import canonical_text
from ..rules.expressions import Expression, Marked, Rule
from ..rules.nodes import Layout
from ..rules.tracing import Span
from .calls import CallRules, CallText, check_name
from .definitions import closed_arguments, openai_tools
from .format import ToolFormat, format_data, format_from
from .styles import arguments_in
from .turns import (
    ANSWER,
    BLANKS,
    CALL,
    REASONING,
    TEXT,
    Allowed,
    ToolCall,
    Turn,
    TurnGrammar,
    reasoning_markers,
    settled,
)

_CHOICES = ("auto", "required", "none")
_ID_LENGTH = 9  # the only length that every template takes


class ToolCalls(Constraint):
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
        self._text = _as_json(openai_tools(tools), limits)
        self._schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in self.tools}
        self.choice = _checked_choice(choice, list(self._schemas))
        if not isinstance(parallel, bool):
            raise ConstraintError(
                f"This cannot be {parallel!r:.60}.", place="parallel", remedy="Give a bool."
            )
        if not isinstance(answer, Constraint | None):
            remedy = "Give a constraint. If it is a schema, write JsonSchema(...) around it."
            raise ConstraintError(f"{answer!r:.60} is not a constraint.", place="answer", remedy=remedy)
        self.parallel, self.answer = parallel, answer
        super().__init__(limits=limits)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools as a chat template takes them: a fresh list of OpenAI's wrapped dicts."""
        tools: list[dict[str, Any]] = json.loads(self._text)["tools"]
        return tools

    def _source(self) -> Any:
        return self.tools

    def _source_text(self) -> str:
        return self._text

    def _source_size(self) -> int:
        return len(self._text) // 4  # most of it is descriptions, which take no room in the rules

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"format": format_data(self.format)}
        options |= {} if self.choice == "auto" else {"choice": self.choice}
        options |= {} if self.parallel else {"parallel": False}
        return options | ({} if self.answer is None else {"answer": self.answer.to_dict()})

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = self._options() | {"answer": self.answer}
        return partial(ToolCalls, **options, limits=self.limits), (self.tools,)

    @cached_property
    def _arguments(self) -> dict[str, JsonSchema]:
        """The constraint on the arguments of each tool that may be called."""
        found = {}
        with compiling(self.limits, self.kind):
            for index, (name, schema) in enumerate(self._schemas.items()):
                if self.choice in ("auto", "required") or (self.choice == name != "none"):
                    try:
                        check_name(name, self.format)
                        found[name] = arguments_in(self.format, closed_arguments(schema), self.limits)
                    except SamplerError as error:
                        raise error.within(_place(index, name)) from None
        return found

    @cached_property
    def _allowed(self) -> Allowed:
        rules = {name: arguments._fragment for name, arguments in self._arguments.items()}
        must_call = self.choice not in ("auto", "none")
        many = self.parallel and self.format.parallel and self.choice in _CHOICES
        answer = None if self.answer is None or must_call else self.answer._fragment
        return Allowed(CallRules(self.format, rules) if rules else None, must_call, many, answer)

    def _build(self) -> Fragment:
        return Layout(Rule(TurnGrammar(self.format, self._allowed, lambda part, _: part).whole())).fragment()

    def _trace(self) -> Expression:
        return TurnGrammar(self.format, self._allowed, Marked).whole()

    def warnings(self) -> list[ConstraintError]:
        """Those of the tools' schemas, and of the answer."""
        places = {name: _place(index, name) for index, name in enumerate(self._schemas)}
        parts: list[tuple[str, Constraint]] = [(places[name], each) for name, each in self._arguments.items()]
        parts += [] if self.answer is None else [("answer", self.answer)]
        return [warning.within(place) for place, part in parts for warning in part.warnings()]

    def parse(self, text: str, altered: Iterable[str] = ()) -> Turn:
        """The reasoning, the content and the calls of a whole turn.

        Give a chain's `altered`, and each call gets its own part of it.
        """
        self._check_readable(text)
        parts, pointers = self._parts_of(text), list(altered)
        reasoning, pieces = "", []
        calls: list[ToolCall] = []
        for label, span in parts:
            piece = text[span.start : span.end]
            if label == REASONING:
                reasoning = piece.removesuffix(reasoning_markers(self.format)[1]).strip(BLANKS)
            elif label == CALL:
                calls.append(self._call_at(text, span, calls, pointers))
            else:
                pieces.append(piece)
        labels = {label for label, _ in parts}
        if pieces and ANSWER not in labels:
            pieces[0] = pieces[0].lstrip(BLANKS if REASONING in labels and self.format.is_plain else "\n")
            if calls or len(pieces) > 1:
                pieces = [pieces[0].rstrip(BLANKS), *(piece.strip(BLANKS) for piece in pieces[1:])]
        return Turn(reasoning, "\n".join(filter(None, pieces)), calls)

    def parse_start(self, text: str) -> Turn:
        """For streaming: the reasoning and content that are sure so far. Those of `parse` will start so.

        It holds back what may become a marker, and everything from the first call on.
        """
        return settled(self.format, text, self._allowed.answer is not None)

    def _parts_of(self, text: str) -> list[tuple[object, Span]]:
        spans = self._spans(self._traced, text)
        return [(span.part.label, span) for span in spans if isinstance(span.part, Marked)]

    def _written(self, text: str, span: Span) -> CallText:
        assert self._allowed.calls is not None
        return self._allowed.calls.read(text, span.start, span.end)

    def _call_at(self, text: str, span: Span, earlier: Sequence[ToolCall], altered: list[str]) -> ToolCall:
        written = self._written(text, span)
        arguments = self._arguments[written.name].parse(text[written.start : written.end])
        own = f"/tool_calls/{len(earlier)}"
        within = [each.removeprefix(f"{own}/arguments") for each in altered if each.startswith(f"{own}/")]
        call = ToolCall(written.name, arguments, "", [""] if {"", own} & set(altered) else within)
        taken = {each.id for each in earlier}
        ids = self._ids(written, f"{len(earlier)} {text}", len(earlier))
        return replace(call, id=next(each for each in ids if each not in taken))

    def _ids(self, written: CallText, seed: str, position: int) -> Iterator[str]:
        """The model's own first. It may have used that for another call."""
        if written.id is not None:
            yield written.id
        if self.format.id is not None:
            for index in (written.number or position, *range(position + 1)):
                yield self.format.id.replace("{index}", str(index)).replace("{name}", written.name)
        yield hashlib.sha256(seed.encode()).hexdigest()[:_ID_LENGTH]

    def _altered(self, answer: str, decisions: Sequence[Decision]) -> list[str]:
        """Pointers into the `Turn`. A call that may have been left out has the index after the last."""
        if not self._can_read_text():
            return [""]
        parts, pointers, explained = self._parts_of(answer), [], set()
        calls = [span for label, span in parts if label == CALL]
        for label, span in parts:
            end = span.end + (label in (TEXT, ANSWER))  # a choice at the end of a text has cut it short
            inside = [each for each in decisions if span.start <= each.offset < end]
            if label == CALL:
                inner = self._altered_in_call(answer, span, inside)
                pointers += [f"/tool_calls/{calls.index(span)}{pointer}" for pointer in inner]
            elif label == ANSWER and inside and isinstance(self.answer, JsonSchema) and not self.answer.after:
                shifted = [each._replace(offset=each.offset - span.start) for each in inside]
                pointers += [
                    f"/content{p}" for p in self.answer._altered(answer[span.start : span.end], shifted)
                ]
            elif label != REASONING and inside:
                pointers.append("/content")
            starts = {opening[:1].encode() for opening in self.format.openings} if label == TEXT else set()
            explained |= {each.offset for each in inside if each.wanted not in starts}
        if any(each.offset not in explained for each in decisions):
            can_call = self._allowed.calls is not None and (self._allowed.many or not calls)
            pointers += ["/content"] * (not calls and self.answer is None) + [
                f"/tool_calls/{len(calls)}"
            ] * can_call
        return list(dict.fromkeys(pointers))

    def _altered_in_call(self, text: str, span: Span, decisions: Sequence[Decision]) -> list[str]:
        if not decisions:
            return []
        name, start, end, _, _ = self._written(text, span)
        if min(each.offset for each in decisions) < start + (
            self.format.style == "tagged" and self._may_go_on(name)
        ):
            return [""]
        # After JSON only an id can be chosen. In the other styles the call's tail is what ends the arguments.
        inside = [
            each for each in decisions if each.offset < end or self.format.style in ("tagged", "python")
        ]
        shifted = [each._replace(offset=min(each.offset, end) - start) for each in inside]
        pointers = self._arguments[name]._altered(text[start:end], shifted) if shifted else []
        return [""] if "" in pointers else [f"/arguments{pointer}" for pointer in pointers]

    def _may_go_on(self, name: str) -> bool:
        """Does another name start with this one? Then what follows the name has a say in the tool."""
        return any(other != name and other.startswith(name) for other in self._arguments)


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
