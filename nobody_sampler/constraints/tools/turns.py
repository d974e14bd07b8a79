"""A whole turn: reasoning, text and calls.

One expression says what may stand where. Laid out, it is the constraint. With its parts marked, it is the
parser: `Let me see.<call>f {}</call>` gives one span of text and one of a call.

Where the start of a call may as well be text, both readings go on, and the model's own next tokens decide.
So a call inside the reasoning is a call if the turn ends with it, and a draft if the model thinks on.
"""

from __future__ import annotations

from typing import NamedTuple

from nobody_sampler.caches import intern
from nobody_sampler.masking.automata import UntilMarker, UntilUnquoted
from nobody_sampler.masking.languages import (
    ANYTHING,
    EMPTY,
    CharSet,
    Language,
    avoiding,
    chars,
    complement,
    concat,
    intersect,
    literal,
    repeat,
    union,
)
from nobody_sampler.masking.parsing import Fragment

from ..rules.expressions import NOTHING, Either, Expression, Loop, Marked, Regular, Series
from .calls import CallRules
from .format import PLAIN, ToolFormat
from .markup import BLANKS, GAP, TAG, first_tag, fixed

REASONING, TEXT, ANSWER, CALL = "reasoning", "text", "answer", "call"
_BLANKS = repeat(chars(CharSet.of(BLANKS)))
_LINE_BREAKS = repeat(chars(CharSet.of("\r\n")), 0, 8)
_REST_OF_TAG = repeat(chars(CharSet.of_ranges([(48, 57), (62, 62), (65, 90), (95, 95), (97, 122)])))
_SURCHARGE = 2048  # more than the detour that a route may take to save tokens


class Allowed(NamedTuple):
    """What a turn may hold besides reasoning.

    Attributes:
        calls: None if there may be no call.
        must_call, many: whether there must be a call, and whether there may be several.
        answer: the reply without a call, if that is not free text.
        heads: where a call has no marker, the starts of a reply that make it one.
    """

    calls: CallRules | None = None
    must_call: bool = False
    many: bool = False
    answer: Fragment | None = None
    heads: Language = EMPTY


class TurnGrammar:
    """If it `is_marked`, each part that the parser must find has one of the four labels above."""

    def __init__(self, format: ToolFormat, allowed: Allowed, is_marked: bool) -> None:
        self._format, self._allowed, self._is_marked = format, allowed, is_marked
        self._gap = Regular(GAP) if format.is_plain else NOTHING

    def _mark(self, part: Expression, label: str) -> Expression:
        return Marked(part, label) if self._is_marked else part

    def whole(self) -> Expression:
        format, calls = self._format, self._allowed.calls
        if format.reasoning is None or format.reasoning_state == "closed":
            return self._reply(NOTHING)
        opener, closer, rest = format.reasoning_markers
        is_open = format.reasoning_state == "open"
        if not format.is_plain:  # each stretch of reasoning is a message, and there may be several
            inside = Series([self._mark(intern(UntilMarker, closer.encode(), 0), REASONING), _text(rest)])
            header = format.reasoning.split(PLAIN)[0]
            message = Series([_text(header), inside])
            more = Loop(message, 0, None) if opener and format.reasoning_repeats else NOTHING
            return Series([inside if is_open else Loop(message, 0, 1), more, self._reply(more)])
        lead, reply = NOTHING if is_open else Series([self._gap, _text(opener)]), self._reply(NOTHING)
        inside = Series([lead, self._mark(intern(UntilUnquoted, closer.encode(), 0, 0, 0), REASONING)])
        ways: list[Expression] = [Series([Loop(Series([inside, _text(rest)]), int(is_open), 1), reply])]
        if calls is not None and not format.first_characters:
            unclosed = self._mark(Regular(avoiding([closer]), gives_way=True), REASONING)
            ways.append(Series([lead, unclosed, self._calls(calls, _SURCHARGE)]))
        return Either(ways)

    def _reply(self, more_reasoning: Expression) -> Expression:
        format, (calls, must_call, many, answer, _) = self._format, self._allowed
        opener, closer = map(_text, format.text.split(PLAIN))
        if not format.is_plain and closer is NOTHING:  # the tag that ends other messages may end this one
            closer = Loop(_text(format.reasoning_markers[1]), 0, 1)
        if answer is not None:
            # No text may lead up to a call here, or a model that began with prose would have to make one up.
            ways = (
                [Series([self._gap, self._calls(calls, answer.start.cost() + _SURCHARGE)])] if calls else []
            )
            # Line breaks are the format's, and an indentation is the answer's if that can hold it.
            gap = [Regular(_LINE_BREAKS), Regular(GAP, gives_way=True)] * format.is_plain
            return Either([*ways, Series([*gap, opener, self._mark(answer, ANSWER), closer])])
        free = self._free_text(is_first=True)
        reply = Series([opener, free, closer])
        if calls is None:
            return reply
        if format.text_after and not must_call:
            call = self._call(calls, "", trims=True)
            return Series(
                [free, Loop(Series([call, self._free_text(is_first=False)]), 0, None if many else 1)]
            )
        # Where a call starts as a reply or the reasoning does, it must not be what lets that start fit.
        section = self._calls(calls, 0 if format.is_plain or must_call else _SURCHARGE)
        if must_call:
            return Series([self._gap, section])
        if format.first_characters and self._is_marked:  # text can hold such a call, so prefer the call
            return Either([Series([free, section]), free])
        if format.preamble == PLAIN or format.first_characters:
            return Series([free, Loop(section, 0, 1)])
        ways = [Series([self._gap, section]), reply]
        if format.preamble is None:
            return Either(ways)
        opener, closer = map(_text, format.preamble.split(PLAIN))
        # The turn may end within a preamble, or the budget would have to start a call after it.
        preambles = Loop(Series([opener, free, closer, more_reasoning]), 0, None)
        return Series([preambles, Either([*ways, Series([opener, free])])])

    def _free_text(self, *, is_first: bool) -> Expression:
        format = self._format
        opener, closer, _ = format.reasoning_markers
        if not format.is_plain:
            ends = [first_tag(each.split(PLAIN)[1]) for each in (format.text, format.preamble) if each]
            return self._mark(Regular(avoiding(filter(None, [*ends, closer]))), TEXT)
        language, starts = avoiding(format.triggers), chars(CharSet.of(format.first_characters))
        barred = [starts, *[literal(opener)] * bool(opener)] * is_first
        ways: list[Expression] = [Regular(_not_starting(language, concat([_BLANKS, union(barred)])))]
        if format.first_characters and is_first:
            # Only this way depends on the tools' names, and few tokens enter it.
            like_a_call = intersect([language, concat([starts, ANYTHING])])
            heads = self._allowed.heads
            ways.append(Series([Regular(_BLANKS), Regular(_not_starting(like_a_call, heads))]))
        mentions = [_quoted(marker, quote) for marker in format.triggers for quote in "`\"'"]
        more = Loop(Series([Either(mentions), Regular(language)]), 0, None) if mentions else NOTHING
        return self._mark(Series([Either(ways), more]), TEXT)

    def _call(self, calls: CallRules, lead: str, *, trims: bool, surcharge: float = 0) -> Expression:
        if self._is_marked:
            return Marked(calls.marked(lead, trims=trims), CALL)
        return calls.fragment(lead, trims=trims, surcharge=surcharge)

    def _calls(self, calls: CallRules, surcharge: float) -> Expression:
        format = self._format
        parts = [self._call(calls, format.open, trims=format.is_plain, surcharge=surcharge)]
        if self._allowed.many:
            # Whitespace after a call must not commit the model to another.
            is_loose = format.is_plain and not format.close and not format.separator.strip()
            call = self._call(calls, "" if is_loose else format.separator, trims=is_loose)
            parts.append(Loop(Series([self._gap, call]) if is_loose else call, 0, None))
        return Series([*parts, _text(format.close), Loop(_text(format.optional_close), 0, 1), self._gap])


def _text(text: str) -> Expression:
    return fixed(text) if text else NOTHING


def _not_starting(language: Language, start: Language) -> Language:
    return intersect([language, complement(concat([start, ANYTHING]))])


def _quoted(marker: str, quote: str) -> Expression:
    """A marker that text only mentions, as in `<tool_call>` or `<function=name>`."""
    rest = [] if TAG.fullmatch(marker) else [_REST_OF_TAG]
    return Series([Regular(literal(quote)), fixed(marker), Regular(concat([*rest, literal(quote)]))])
