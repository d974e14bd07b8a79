"""Each type of format, as an expression.

Most are a series, a choice or a loop. The others are free text in which a trigger commits to what follows:
with the trigger `<f` and the tag `<f>1</f>`, that is `(free "<f>1</f>")* free`. No trigger may be complete
before the one that counts, so the free text in front of a tag is judged together with that tag's trigger.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StrictStr

from nobody_sampler.checks import AnyText, Flag, ListOf, Text
from nobody_sampler.errors import ConstraintError, UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import EMPTY, Language, avoiding, sized
from nobody_sampler.work import spend

from ..composites import Rounds, separated
from ..grammars import Grammar
from ..regex import Regex
from ..rules.expressions import NOTHING, Either, Expression, Loop, Regular, Rule, Series
from ..tokens import TokenName, after_markers, marker, one_token
from .arguments import SchemaFormat
from .scope import Data, Format, Scope

_SOME = Field(min_length=1)
_Tag = tuple["str | _Token", Expression]  # its `begin`, and all that follows it


class _ConstString(Format):
    types = ("const_string",)
    value: AnyText

    def expression(self, scope: Scope) -> Expression:
        return marker(self.value)


class _Regex(Format):
    types = ("regex",)
    pattern: StrictStr

    def expression(self, scope: Scope) -> Expression:
        return scope.at("pattern").embedded(lambda: _pattern(self.pattern, scope.limits))


class _Grammar(Format):
    types = ("grammar",)
    grammar: StrictStr
    syntax: Literal["ebnf", "lark"] = "ebnf"

    def expression(self, scope: Scope) -> Expression:
        syntax: Any = "xgrammar" if self.syntax == "ebnf" else "lark"
        return scope.at("grammar").embedded(lambda: Grammar(self.grammar, syntax, limits=scope.limits))


class _AnyText(Format):
    types = ("any_text",)
    excludes: ListOf[Text] = ()
    max_tokens: Rounds | None = None
    max_chars: Rounds | None = None

    def expression(self, scope: Scope) -> Expression:
        if self.max_tokens is not None:
            cause = "One token can reach over the end of a text, so its tokens cannot be counted exactly."
            remedy = "Use max_chars, or any_tokens with max_tokens."
            raise scope.at("max_tokens").error(cause, remedy, UnsupportedError)
        return Regular(sized(avoiding([*self.excludes, *scope.end_texts]), 0, self.max_chars))


class _Elements(Format):
    types = ("sequence", "or")
    elements: Annotated[ListOf[Data], _SOME]

    def expression(self, scope: Scope) -> Expression:
        items = [scope.at(f"elements[{index}]").read(each) for index, each in enumerate(self.elements)]
        return Either(items) if self.type == "or" else Series(items)


class _Loop(Format):
    types = ("optional", "star", "plus")
    content: Data

    def expression(self, scope: Scope) -> Expression:
        low, high = int(self.type == "plus"), 1 if self.type == "optional" else None
        return Loop(scope.at("content").read(self.content), low, high)


class _Repeat(Format):
    types = ("repeat",)
    min: Rounds
    max: Rounds | Literal[-1] = Field(description="For no bound, give -1.")
    content: Data

    def expression(self, scope: Scope) -> Expression:
        if -1 < self.max < self.min:
            raise scope.at("max").error("max is below min.", "Swap the two, or give -1 for no bound.")
        return Loop(scope.at("content").read(self.content), self.min, None if self.max == -1 else self.max)


class _Token(Format):
    types = ("token",)
    token: TokenName

    def expression(self, scope: Scope) -> Expression:
        return one_token([self.token])


class _ExcludeToken(Format):
    types = ("exclude_token",)
    exclude_tokens: ListOf[TokenName] = ()

    def expression(self, scope: Scope) -> Expression:
        return one_token([*self.exclude_tokens, *scope.end_tokens], negated=True)


class _AnyTokens(_ExcludeToken):
    types = ("any_tokens",)
    max_tokens: Rounds | None = None

    def expression(self, scope: Scope) -> Expression:
        return Loop(super().expression(scope), 0, self.max_tokens)


class _Bounds(Format):
    begin: AnyText | dict[str, Any]
    end: AnyText | Annotated[ListOf[AnyText], _SOME] | dict[str, Any]

    def bounds(self, scope: Scope) -> tuple[str | _Token, Scope, Expression]:
        """Its `begin`, the scope of its content, and its `end`."""
        begin = self.begin if isinstance(self.begin, str) else scope.at("begin").checked(_Token, self.begin)
        if isinstance(self.end, dict):
            end = scope.at("end").checked(_Token, self.end)
            return begin, scope._replace(end_texts=(), end_tokens=(end.token,)), end.expression(scope)
        texts = [self.end] if isinstance(self.end, str) else self.end
        inner = scope._replace(end_texts=tuple(filter(None, texts)), end_tokens=())
        return begin, inner, Either(list(map(marker, texts)))


class _ContentTag(_Bounds):
    types = ("tag",)
    content: Data

    def tag(self, scope: Scope) -> _Tag:
        begin, inner, end = self.bounds(scope)
        return begin, Series([inner.at("content").read(self.content), end])

    def expression(self, scope: Scope) -> Expression:
        return _any_tag([self.tag(scope)])


class _Structure(_Bounds):
    """A tag of the legacy form. As a field, `schema` would hide a method of pydantic's."""

    aliases: ClassVar = {"schema": "json_schema"}
    json_schema: Any

    def tag(self, scope: Scope) -> _Tag:
        begin, inner, end = self.bounds(scope)
        return begin, Series([SchemaFormat(json_schema=self.json_schema).value(inner.at("schema")), end])


class _Flagged(Format):
    at_least_one: Flag = False
    stop_after_first: Flag = False

    def around(self, calls: Sequence[Expression], free: Expression, up_to_call: Expression) -> Expression:
        """`at_least_one` also forbids text in front, and `stop_after_first` text behind."""
        if not self.at_least_one:
            return _dispatched(free, up_to_call, not self.stop_after_first)
        return Series(
            [Either(calls), NOTHING if self.stop_after_first else _dispatched(free, up_to_call, True)]
        )

    def triggered(
        self, triggers: Sequence[str], tags: Sequence[tuple[Scope, _Tag]], excluded: Sequence[str]
    ) -> Expression:
        groups: dict[str, list[_Tag]] = {trigger: [] for trigger in triggers}
        for scope, (begin, rest) in tags:
            own = [trigger for trigger in groups if isinstance(begin, str) and begin.startswith(trigger)]
            if len(own) != 1:
                cause = f"{len(own)} of the triggers start this text, and exactly one must."
                raise scope.at("begin").error(cause, "Make one trigger the start of it.")
            groups[own[0]].append((begin, rest))
        calls = {trigger: _any_tag(own) for trigger, own in groups.items()}
        return self.around(list(calls.values()), *_in_text(calls, excluded))


class _TagsWithSeparator(_Flagged):
    types = ("tags_with_separator",)
    tags: Annotated[ListOf[Data], _SOME]
    separator: AnyText

    def expression(self, scope: Scope) -> Expression:
        tag = _any_tag([tag for _, tag in _tags(scope, self.tags)])
        return separated(tag, marker(self.separator), self.at_least_one, 1 if self.stop_after_first else None)


class _TriggeredTags(_Flagged):
    types = ("triggered_tags",)
    triggers: Annotated[ListOf[Text], _SOME]
    tags: Annotated[ListOf[Data], _SOME]
    excludes: ListOf[Text] = ()

    def expression(self, scope: Scope) -> Expression:
        return self.triggered(self.triggers, _tags(scope, self.tags), [*self.excludes, *scope.end_texts])


class LegacyTag(_Flagged):
    """`triggered_tags` whose tags are called `structures`, and have a `schema` for their `content`."""

    triggers: Annotated[ListOf[Text], _SOME]
    structures: Annotated[ListOf[Data], _SOME]

    def expression(self, scope: Scope) -> Expression:
        return self.triggered(self.triggers, _tags(scope, self.structures, "structures", _Structure), ())


class _TokenTriggeredTags(_Flagged):
    types = ("token_triggered_tags",)
    trigger_tokens: Annotated[ListOf[TokenName], _SOME]
    tags: Annotated[ListOf[Data], _SOME]
    exclude_tokens: ListOf[TokenName] = ()

    def expression(self, scope: Scope) -> Expression:
        tags = _tags(scope, self.tags)
        for own, (begin, _) in tags:
            if isinstance(begin, str) or begin.token not in self.trigger_tokens:
                remedy = 'Write it as {"type": "token", "token": ...}, and list it in trigger_tokens alike.'
                raise own.at("begin").error("This token is not a trigger.", remedy)
        call = _any_tag([tag for _, tag in tags])
        free = _free_tokens([*self.trigger_tokens, *self.exclude_tokens, *scope.end_tokens])
        return self.around([call], free, Series([free, call]))


class _Dispatch(Format):
    types = ("dispatch",)
    rules: ListOf[tuple[Text, Data]] = Field(
        min_length=1, description="Each is a pair of a trigger and a format."
    )
    loop: Flag = True
    excludes: ListOf[Text] = ()

    def expression(self, scope: Scope) -> Expression:
        groups: dict[str, list[Expression]] = {}
        for index, (trigger, content) in enumerate(self.rules):
            rest = scope.at(f"rules[{index}][1]").read(content)
            groups.setdefault(trigger, []).append(Series([marker(trigger), rest]))
        calls = {trigger: Rule(Either(contents)) for trigger, contents in groups.items()}
        return _dispatched(*_in_text(calls, self.excludes), self.loop)


class _TokenDispatch(Format):
    types = ("token_dispatch",)
    rules: ListOf[tuple[TokenName, Data]] = Field(
        min_length=1, description="Each is a pair of a token and a format."
    )
    loop: Flag = True
    exclude_tokens: ListOf[TokenName] = ()

    def expression(self, scope: Scope) -> Expression:
        free = _free_tokens([*(token for token, _ in self.rules), *self.exclude_tokens])
        calls = [
            Series([one_token([token]), scope.at(f"rules[{index}][1]").read(content)])
            for index, (token, content) in enumerate(self.rules)
        ]
        return _dispatched(free, Series([free, Either(calls)]), self.loop)


def _pattern(source: str, limits: Limits) -> Regex:
    """To xgrammar a dot is any character, and the shorthand classes are ASCII."""
    try:
        return Regex("(?sa)" + source, limits=limits)
    except ConstraintError:
        Regex(source, limits=limits)  # its error points into the pattern as it was written
        raise


def _free_tokens(excluded: Sequence[str | int]) -> Expression:
    return Loop(one_token(excluded, negated=True), 0, None)


def _tags(
    scope: Scope, tags: Sequence[Data], key: str = "tags", kind: type[_ContentTag | _Structure] = _ContentTag
) -> list[tuple[Scope, _Tag]]:
    scopes = [scope.at(f"{key}[{index}]") for index in range(len(tags))]
    return [(own, own.checked(kind, tag).tag(own)) for own, tag in zip(scopes, tags, strict=True)]


def _any_tag(tags: Sequence[_Tag]) -> Rule:
    """It is a rule, since it may be used in several places."""
    by_token = [Series([one_token([begin.token]), rest]) for begin, rest in tags if isinstance(begin, _Token)]
    by_text = [(begin, rest) for begin, rest in tags if isinstance(begin, str)]
    return Rule(Either([*by_token, after_markers(by_text)]))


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
