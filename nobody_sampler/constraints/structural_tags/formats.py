"""Each type of format, as an expression.

Most are a series, a choice or a loop. The others are free text in which a trigger commits to what follows:
with the trigger `<f` and the tag `<f>1</f>`, that is `(free "<f>1</f>")* free`. No trigger may be complete
before the one that counts, so the free text in front of a tag is judged together with that tag's trigger.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nobody_sampler.caches import intern
from nobody_sampler.errors import ConstraintError, SamplerError, UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.automata import TokenReference
from nobody_sampler.masking.languages import EMPTY, Language, avoiding, sized
from nobody_sampler.work import spend

from ..base import Constraint
from ..composites import separated
from ..grammars import Grammar
from ..regex import Regex
from ..rules.expressions import NOTHING, Either, Expression, Loop, Regular, Rule, Series
from ..tokens import after_markers, marker
from .arguments import read_arguments
from .data import Value

_Name = str | range  # of a token
_FLAGS = "at_least_one stop_after_first"
_KEYS = {
    "const_string": "value",
    "regex": "pattern",
    "grammar": "grammar syntax",
    "json_schema": "json_schema style any_order max_whitespace_cnt excludes",
    "qwen_xml_parameter": "json_schema",
    "any_text": "excludes max_tokens max_chars",
    "sequence": "elements",
    "or": "elements",
    "optional": "content",
    "star": "content",
    "plus": "content",
    "repeat": "min max content",
    "tag": "begin content end",
    "triggered_tags": f"triggers tags excludes {_FLAGS}",
    "tags_with_separator": f"tags separator {_FLAGS}",
    "dispatch": "rules loop excludes",
    "token": "token",
    "exclude_token": "exclude_tokens",
    "any_tokens": "exclude_tokens max_tokens",
    "token_triggered_tags": f"trigger_tokens tags exclude_tokens {_FLAGS}",
    "token_dispatch": "rules loop exclude_tokens",
}
_COUNTS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}
_SYNTAXES = {"ebnf": "gbnf", "lark": "lark"}


class Ends(NamedTuple):
    """What ends the nearest tag around a format. Free text there leaves it out."""

    texts: tuple[str, ...] = ()
    tokens: tuple[_Name, ...] = ()


class FormatReader:
    """`parts` holds the constraints that the formats read so far have in them, each with its place."""

    def __init__(self, limits: Limits, marked: bool = False) -> None:
        self._limits, self._marked = limits, marked
        self.parts: list[tuple[str, Constraint]] = []

    def read(self, format: Value, ends: Ends) -> Expression:
        if "structures" in format.of(dict):
            return self._triggered_tags(format.only(["structures", "triggers", *_FLAGS.split()]), ends)
        kind = format.get("type", "tag").of(str) if "begin" in format.data else format.get("type").of(str)
        if kind not in _KEYS:
            raise format.get("type").unknown(kind, _KEYS, "type")
        format.only(_KEYS[kind].split())
        if kind in _COUNTS:
            return Loop(self.read(format.get("content"), ends), *_COUNTS[kind])
        read: Callable[[Value, Ends], Expression] = getattr(self, f"_{kind}")
        return read(format, ends)

    def _part(self, source: Value, build: Callable[[], Constraint]) -> Expression:
        try:
            part = build()
        except SamplerError as error:
            error.place = "" if error.place in _KEYS else error.place
            raise error.within(source.place) from None
        self.parts.append((source.place, part))
        return part._traced if self._marked else part._fragment

    def _const_string(self, format: Value, ends: Ends) -> Expression:
        return marker(format.get("value").text())

    def _regex(self, format: Value, ends: Ends) -> Expression:
        source = format.get("pattern")
        return self._part(source, partial(_pattern, source.of(str), self._limits))

    def _grammar(self, format: Value, ends: Ends) -> Expression:
        source, syntax = format.get("grammar"), format.get("syntax", "ebnf")
        if syntax.of(str) not in _SYNTAXES:
            raise syntax.unknown(syntax.data, _SYNTAXES, "syntax")
        build: Callable[..., Constraint] = Grammar
        return self._part(source, partial(build, source.of(str), _SYNTAXES[syntax.data], limits=self._limits))

    def _json_schema(
        self, format: Value, ends: Ends, key: str = "json_schema", style: str = "json"
    ) -> Expression:
        style = format.get("style", style).of(str)
        return self._part(format.get(key), read_arguments(format, key, style, self._limits))

    def _qwen_xml_parameter(self, format: Value, ends: Ends) -> Expression:
        return self._json_schema(format, ends, style="qwen_xml")

    def _any_text(self, format: Value, ends: Ends) -> Expression:
        if (most := format.get("max_tokens", None)).data is not None:
            cause = "One token can reach over the end of a text, so its tokens cannot be counted exactly."
            raise most.error(cause, "Use max_chars, or any_tokens with max_tokens.", UnsupportedError)
        free = avoiding([*_excluded(format), *ends.texts])
        return Regular(sized(free, 0, format.get("max_chars", None).number()))

    def _sequence(self, format: Value, ends: Ends) -> Expression:
        return Series([self.read(element, ends) for element in format.get("elements").items(needed=True)])

    def _or(self, format: Value, ends: Ends) -> Expression:
        return Either([self.read(element, ends) for element in format.get("elements").items(needed=True)])

    def _repeat(self, format: Value, ends: Ends) -> Expression:
        low, most = format.get("min").number() or 0, format.get("max")
        high = None if most.of(int) == -1 else most.number()
        if high is not None and high < low:
            raise most.error("max is below min.", "Swap the two, or give -1 for no bound.")
        return Loop(self.read(format.get("content"), ends), low, high)

    def _tag(self, format: Value, ends: Ends) -> Expression:
        return _any_tag([(format.get("begin"), self._inside_tag(format))])

    def _inside_tag(self, format: Value) -> Expression:
        """All of a tag that follows its `begin`."""
        end = format.get("end")
        if isinstance(end.data, dict):
            closers, inner = [_token([_token_of(end)])], Ends(tokens=(_token_of(end),))
        else:
            texts = [
                each.text() for each in (end.items(needed=True) if isinstance(end.data, list) else [end])
            ]
            closers, inner = list(map(marker, texts)), Ends(texts=tuple(filter(None, texts)))
        if "schema" in format.data:
            return Series([self._json_schema(format, inner, "schema"), Either(closers)])
        return Series([self.read(format.get("content"), inner), Either(closers)])

    def _tags(self, format: Value) -> list[tuple[Value, Expression]]:
        """Each tag's `begin`, and what follows it."""
        key, content = ("structures", "schema") if "structures" in format.data else ("tags", "content")
        tags = [tag.only(["begin", content, "end"]) for tag in format.get(key).items(needed=True)]
        for tag in tags:
            if tag.get("type", "tag").data != "tag":
                raise tag.get("type").unknown(str(tag.data["type"]), ["tag"], "type")
            tag.get(content)
        return [(tag.get("begin"), self._inside_tag(tag)) for tag in tags]

    def _tags_with_separator(self, format: Value, ends: Ends) -> Expression:
        at_least_one, only_one = _flags(format)
        tag = _any_tag(self._tags(format))
        return separated(tag, marker(format.get("separator").text()), at_least_one, 1 if only_one else None)

    def _triggered_tags(self, format: Value, ends: Ends) -> Expression:
        triggers = format.get("triggers").items(needed=True)
        groups: dict[str, list[tuple[Value, Expression]]] = {
            trigger.text(needed=True): [] for trigger in triggers
        }
        for begin, tag in self._tags(format):
            own = [trigger for trigger in groups if begin.of(str).startswith(trigger)]
            if len(own) != 1:
                cause = f"{len(own)} of the triggers start this text, and exactly one must."
                raise begin.error(cause, "Make one trigger the start of it.")
            groups[own[0]].append((begin, tag))
        calls = {trigger: _any_tag(tags) for trigger, tags in groups.items()}
        return _flagged(format, list(calls.values()), *_in_text(calls, [*_excluded(format), *ends.texts]))

    def _dispatch(self, format: Value, ends: Ends) -> Expression:
        groups: dict[str, list[Expression]] = {}
        for trigger, content in _rules(format):
            text = trigger.text(needed=True)
            groups.setdefault(text, []).append(Series([marker(text), self.read(content, ends)]))
        calls = {trigger: Rule(Either(contents)) for trigger, contents in groups.items()}
        return _dispatched(*_in_text(calls, _excluded(format)), format.get("loop", True).of(bool))

    def _token(self, format: Value, ends: Ends) -> Expression:
        return _token([format.get("token").token()])

    def _exclude_token(self, format: Value, ends: Ends) -> Expression:
        return _token([*_excluded_tokens(format), *ends.tokens], negated=True)

    def _any_tokens(self, format: Value, ends: Ends) -> Expression:
        return Loop(self._exclude_token(format, ends), 0, format.get("max_tokens", None).number())

    def _token_triggered_tags(self, format: Value, ends: Ends) -> Expression:
        triggers = [trigger.token() for trigger in format.get("trigger_tokens").items(needed=True)]
        tags = self._tags(format)
        for begin, _ in tags:
            if _token_of(begin) not in triggers:
                raise begin.error(
                    "This token is not a trigger.", "List it in trigger_tokens, in the same way."
                )
        call = _any_tag(tags)
        free = Loop(_token([*triggers, *_excluded_tokens(format), *ends.tokens], negated=True), 0, None)
        return _flagged(format, [call], free, Series([free, call]))

    def _token_dispatch(self, format: Value, ends: Ends) -> Expression:
        rules = [(trigger.token(), self.read(content, ends)) for trigger, content in _rules(format)]
        free = Loop(_token([*(name for name, _ in rules), *_excluded_tokens(format)], negated=True), 0, None)
        call = Either([Series([_token([name]), content]) for name, content in rules])
        return _dispatched(free, Series([free, call]), format.get("loop", True).of(bool))


def _pattern(source: str, limits: Limits) -> Regex:
    """To xgrammar a dot is any character, and the shorthand classes are ASCII."""
    try:
        return Regex("(?sa)" + source, limits=limits)
    except ConstraintError:
        Regex(source, limits=limits)  # its error points into the pattern as it was written
        raise


def _excluded(format: Value) -> list[str]:
    return [word.text(needed=True) for word in format.get("excludes", []).items()]


def _excluded_tokens(format: Value) -> list[_Name]:
    return [token.token() for token in format.get("exclude_tokens", []).items()]


def _token(names: Sequence[_Name], negated: bool = False) -> Expression:
    return intern(TokenReference, tuple(dict.fromkeys(names)), negated)


def _token_of(format: Value) -> _Name:
    return format.only(["token"]).get("token").token()


def _any_tag(tags: Sequence[tuple[Value, Expression]]) -> Rule:
    """It is a rule, since it may be used in several places."""
    by_token = [
        Series([_token([_token_of(begin)]), rest]) for begin, rest in tags if isinstance(begin.data, dict)
    ]
    by_text = [(begin.text(), rest) for begin, rest in tags if not isinstance(begin.data, dict)]
    return Rule(Either([*by_token, after_markers(by_text)]))


def _flags(format: Value) -> tuple[bool, bool]:
    return format.get("at_least_one", False).of(bool), format.get("stop_after_first", False).of(bool)


def _rules(format: Value) -> list[list[Value]]:
    rules = format.get("rules").items(needed=True)
    for rule in rules:
        if len(rule.items()) != 2:
            raise rule.error("A rule is a pair.", "Give a trigger and a format.")
    return [rule.items() for rule in rules]


def _in_text(calls: dict[str, Rule], excluded: Sequence[str]) -> tuple[Expression, Expression]:
    """Free text with no trigger in it; and free text up to a trigger, with the call that starts there."""
    words = [*calls, *excluded]
    before: dict[Language, list[Expression]] = {}  # nearly always one text serves all the triggers
    for trigger, call in calls.items():
        before.setdefault(_in_front_of(trigger, words), []).append(call)
    return Regular(avoiding(words)), Either(
        [Series([Regular(free), Either(each)]) for free, each in before.items()]
    )


def _in_front_of(trigger: str, words: Sequence[str]) -> Language:
    """The texts after which the trigger is the first word to end. Of two that end together, the longer is."""
    spend(sum(min(len(word), len(trigger)) for word in words) // 4)
    if any(word in trigger[:-1] for word in words):
        return EMPTY
    cuts = ((word, at) for word in words for at in range(max(len(word) - len(trigger), 1), len(word)))
    return avoiding(words, [word[:at] for word, at in cuts if trigger.startswith(word[at:])])


def _dispatched(free: Expression, up_to_call: Expression, loops: bool) -> Expression:
    return Series([Loop(up_to_call, 0, None), free]) if loops else Either([up_to_call, free])


def _flagged(
    format: Value, calls: Sequence[Expression], free: Expression, up_to_call: Expression
) -> Expression:
    """`at_least_one` also forbids text in front, and `stop_after_first` text behind."""
    at_least_one, only_one = _flags(format)
    if not at_least_one:
        return _dispatched(free, up_to_call, not only_one)
    return Series([Either(calls), NOTHING if only_one else _dispatched(free, up_to_call, True)])
