"""How a model writes its turn, as data. The constraint and the parser are both made from it.

ToolFormat(call='<call>{"name": "{name}", "arguments": {arguments}}</call>', separator="\\n")
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any, Literal, get_args

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

from ..base import checked_text
from .families import FAMILIES
from .markup import SLOT, TAG, first_tag

StyleName = Literal["json", "tagged", "python", "gemma"]
ValueSpelling = Literal["json", "python", "mixed"]
ReasoningState = Literal["optional", "open", "closed"]

PLAIN = "{text}"
_LONGEST_TEXT, _MOST_ITEMS = 256, 32
_CHOICES = {"style": StyleName, "values": ValueSpelling, "reasoning_state": ReasoningState}
# For each pattern: the slots that it must have, in order, and those that it may have besides.
_SLOTS = {
    "call": ("name arguments", "name id index"),
    "argument": ("key value", ""),
    "other_argument": ("key value", ""),
    "text": ("text", ""),
    "preamble": ("text", ""),
    "reasoning": ("text", ""),
    "id": ("", "name index"),
}


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """The markup of a model's turn. Get one from `from_template` or `named`, or describe it yourself.

    Attributes:
        call: one call, with the slots `{name}` and `{arguments}`, and perhaps `{id}` or `{index}`; or a list.
        open, separator, close: what stands before the first call, between two, and after the last.
        optional_close: a last tag that may be left out, since the model may have it as an end token.
        parallel: whether a turn can hold several calls.
        style: how the arguments are written.
        argument: in the tagged style one argument, with the slots `{key}` and `{value}`.
        other_argument: the same for a value that is not a string, if that differs.
        argument_separator, no_arguments: what stands between two of those, and what may stand for none.
        values: how the tagged and Python styles write what is not a string. "mixed" is JSON in which a whole
            value may also be Python's: `True` or `None` when tagged, and any in the Python style.
        quote: what the Gemma style puts around a string.
        text: a reply without a call, with the slot `{text}`.
        preamble: text in front of the calls, in the same way. None if there is none.
        text_after: whether text may also stand between and after the calls.
        reasoning: the reasoning, with the slot `{text}`. None if there is none.
        reasoning_state: whether the model may open it, or the prompt has opened it, or has closed it.
        id: what a call's id is made of, if the format fixes that.
        id_length: the length of `{id}`, if it is fixed.
        end_tokens: the tokens that end a turn. The text does not hold them.
    """

    call: str | Sequence[str]
    open: str = ""
    separator: str = ""
    close: str = ""
    optional_close: str = ""
    parallel: bool = True
    style: StyleName = "json"
    argument: str | None = None
    other_argument: str | None = None
    argument_separator: str = ""
    no_arguments: str = ""
    values: ValueSpelling = "json"
    quote: str = ""
    text: str = PLAIN
    preamble: str | None = PLAIN
    text_after: bool = False
    reasoning: str | None = None
    reasoning_state: ReasoningState = "optional"
    id: str | None = None
    id_length: int | None = None
    end_tokens: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _checked(field.name, getattr(self, field.name), field.default)
            object.__setattr__(self, field.name, value)
        if problem := self._problem():
            raise ConstraintError(problem[1], place=f"format.{problem[0]}", remedy=problem[2])

    def _problem(self) -> tuple[str, str, str] | None:
        if not self.call:
            return (
                "call",
                "There is no pattern for a call.",
                'Give one, as in "<call>{name} {arguments}</call>".',
            )
        if self.style == "gemma" and not (
            len(self.quote) > 2 and self.quote[0] == "<" and self.quote[-1] == ">"
        ):
            return (
                "quote",
                "The Gemma style needs a tag to put around strings.",
                'Give one, as in "<escape>".',
            )
        if self.style == "tagged":
            parts = [
                SLOT.split(each) for each in (self.argument or "", self.other_argument) if each is not None
            ]
            if any(
                len(each) != 5 or not (each[0] and each[2] and TAG.match(each[4].lstrip())) for each in parts
            ):
                cause = "The tagged style needs text before a key, text after it, and a tag after a value."
                return "argument", cause, 'Give a pattern such as "<arg={key}>{value}</arg>".'
            if (
                parts[0][0] != parts[-1][0]
                or parts[0][2][0] != parts[-1][2][0]
                or parts[0][4] != parts[-1][4]
            ):
                cause = "This differs from argument elsewhere than between the key and the value."
                return "other_argument", cause, "Make them start and end alike."
        if self.reasoning is not None:
            opener, closer = self.reasoning.split(PLAIN)
            if not closer.strip() or not (opener.strip() or self.reasoning_state != "optional"):
                return (
                    "reasoning",
                    "Reasoning needs its markers.",
                    'Give them, as in "<think>{text}</think>".',
                )
        elif self.reasoning_state == "open":
            return "reasoning_state", "There is no reasoning to be open.", "Give its pattern as reasoning."
        if self.is_plain and not all(self.openings):
            return "call", "Nothing tells a call from text.", "Start the pattern with a marker, or give open."
        if self.is_plain and self.preamble not in (None, PLAIN):
            return (
                "preamble",
                "Only the preamble has markers, and a reply has none.",
                "Give text its markers.",
            )
        if self.preamble == PLAIN and (self.first_characters or not self.is_plain):
            return (
                "preamble",
                "No marker would show where the text ends.",
                "Give None, or a pattern with one.",
            )
        if self.text_after and (self.open or self.close or self.separator.strip() or self.preamble != PLAIN):
            return "text_after", "Text can follow only calls that stand by themselves.", "Leave it out."
        return None

    @staticmethod
    def named(name: str) -> ToolFormat:
        """The format of a family of models, such as "hermes". `dataclasses.replace` gives a variant."""
        if not isinstance(name, str) or name not in FAMILIES:
            raise _unknown(name, list(FAMILIES), "tool format", "format")
        return _named(name)

    @staticmethod
    def from_template(source: str, /, *, limits: Limits = DEFAULT_LIMITS, **options: Any) -> ToolFormat:
        """Work the format out from a chat template, or raise `UnsupportedError` if that is not sure.

        `options` are the template's variables, such as `enable_thinking`.
        """
        from importlib import import_module  # it checks its result with `ToolCalls`, which needs this module

        format: ToolFormat = import_module(f"{__package__}.templates").format_of(source, options, limits)
        return format

    @property
    def is_plain(self) -> bool:
        """Is a reply just its text? Otherwise each kind of message has a header."""
        return self.text == PLAIN

    @cached_property
    def openings(self) -> list[str]:
        """For each pattern, the fixed text with which the first call begins."""
        return [(self.open + SLOT.split(pattern)[0]).lstrip() for pattern in self.call]

    @cached_property
    def first_characters(self) -> str:
        """Where a call has no marker, a reply that starts with one of these is a call."""
        bare = [text for text in self.openings if text.startswith(("{", "[")) and not TAG.match(text)]
        return "".join(sorted({text[0] for text in bare})) if self.is_plain else ""

    @cached_property
    def stops(self) -> list[str]:
        """The markers that text cannot hold, since it ends there."""
        if self.is_plain:
            found = [
                text for text in self.openings if TAG.match(text) or text[0] not in self.first_characters
            ]
            found += [self.reasoning.split(PLAIN)[0]] if self.reasoning else []
        else:
            found = [each.split(PLAIN)[1] for each in (self.text, self.preamble) if each]
        return sorted({first_tag(text) for text in found} - {""})


@cache
def _named(name: str) -> ToolFormat:
    return ToolFormat(**FAMILIES[name])


def format_from(given: object) -> ToolFormat:
    """A format from its name or its fields. With `name` among the fields, the others change that format."""
    if isinstance(given, ToolFormat):
        return given
    if not isinstance(given, Mapping):
        return ToolFormat.named(given)  # type: ignore[arg-type]
    known = ["name", *(field.name for field in fields(ToolFormat))]
    for key in given:
        if key not in known:
            raise _unknown(key, known, "field of a tool format", f"format.{key}")
    changes = dict(given)
    base = _fields_of(ToolFormat.named(changes.pop("name"))) if "name" in changes else {"call": ()}
    return ToolFormat(**base | changes)


def format_data(format: ToolFormat) -> str | dict[str, Any]:
    """What `format_from` reads back: its name, or else the fields that are not at their defaults."""
    return next((name for name in FAMILIES if _named(name) == format), None) or _fields_of(format)


def _fields_of(format: ToolFormat) -> dict[str, Any]:
    own = {f.name: getattr(format, f.name) for f in fields(format) if getattr(format, f.name) != f.default}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in own.items()}


def _unknown(name: object, known: Sequence[str], what: str, place: str) -> ConstraintError:
    close = get_close_matches(str(name)[:80], known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
    return ConstraintError(f"{name!r:.60} is not a {what}.", place=place, remedy=remedy)


def _checked(name: str, value: Any, default: Any) -> Any:
    def refusal(expected: str) -> ConstraintError:
        return ConstraintError(
            f"This cannot be {value!r:.60}.", place=f"format.{name}", remedy=f"Give {expected}."
        )

    def text(each: object) -> str:
        if not isinstance(each, str) or len(each) > _LONGEST_TEXT:
            raise refusal(f"a text of up to {_LONGEST_TEXT} characters")
        needed, allowed = ([f"{{{slot}}}" for slot in part.split()] for part in _SLOTS.get(name, ("", "")))
        slots = SLOT.findall(each)
        own = [
            slot
            for at, slot in enumerate(slots)
            if slot not in allowed or slot in set(needed) - set(slots[:at])
        ]
        if own != needed:
            raise refusal(
                f"a pattern with {' and then '.join(needed)}" if needed else "a text without that slot"
            )
        return checked_text(each, f"format.{name}")

    if value is None and (default is None or name == "preamble"):
        return None
    if name in _CHOICES:
        if value not in get_args(_CHOICES[name]):
            raise refusal(f"one of {', '.join(get_args(_CHOICES[name]))}")
    elif isinstance(default, bool):
        if not isinstance(value, bool):
            raise refusal("true or false")
    elif name == "id_length":
        if type(value) is not int or not 0 < value <= _LONGEST_TEXT:
            raise refusal(f"a whole number from 1 to {_LONGEST_TEXT}")
    elif default is MISSING or default == ():
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > _MOST_ITEMS:
            raise refusal(f"up to {_MOST_ITEMS} texts")
        return tuple(map(text, items))
    else:
        return text(value)
    return value
