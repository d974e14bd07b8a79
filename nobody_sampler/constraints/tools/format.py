"""How a model writes its turn, as data. The constraint and the parser are both made from it.

ToolFormat(call='<call>{"name": "{name}", "arguments": {arguments}}</call>', separator="\\n")
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from nobody_sampler.checks import AnyText, Flag, Model, unknown_name, whole
from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

from .families import FAMILIES
from .markup import SLOT, TAG, common_start, first_tag, without_lead

StyleName = Literal["json", "tagged", "python", "gemma"]
ValueSpelling = Literal["json", "python", "mixed"]
ReasoningState = Literal["optional", "open", "closed"]

PLAIN = "{text}"
_LONGEST_TEXT, _MOST_ITEMS = 256, 32


def _with_slots(needed: Sequence[str], others: Sequence[str], pattern: str) -> str:
    """Check that a pattern has the `needed` slots in their order, and besides only `others`."""
    slots = SLOT.findall(pattern)
    own = [
        slot for at, slot in enumerate(slots) if slot not in others or slot in set(needed) - set(slots[:at])
    ]
    if own != list(needed):
        remedy = f"Give a pattern with {' and then '.join(needed)}." if needed else "Leave that slot out."
        raise ConstraintError(f"This cannot be {pattern!r:.60}.", remedy=remedy)
    return pattern


def _slots(needed: str = "", others: str = "") -> AfterValidator:
    return AfterValidator(partial(_with_slots, needed.split(), others.split()))


_Short = Annotated[AnyText, Field(max_length=_LONGEST_TEXT)]
_Fixed = Annotated[_Short, _slots()]
_AroundText = Annotated[_Short, _slots(PLAIN)]
_Argument = Annotated[_Short, _slots("{key} {value}")]
_Call = Annotated[_Short, _slots("{name} {arguments}", "{name} {id} {index}")]
_Id = Annotated[_Short, _slots("", "{name} {index}")]
_SOME = (
    Field(max_length=_MOST_ITEMS),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
)


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """The markup of a model's turn. Get one from `from_template` or `named`, or describe it yourself.

    Attributes:
        call: one call, with the slots `{name}` and `{arguments}`, and perhaps `{id}` or `{index}`; or a list.
            It is empty in the format of a turn that has only reasoning and text.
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
        reasoning_repeats: where each message has a header, whether several may be reasoning.
        id: what a call's id is made of, if the format fixes that.
        id_length: the length of `{id}`, if it is fixed.
        end_tokens: the tokens that end a turn. The text does not hold them.
    """

    call: Annotated[Sequence[_Call], *_SOME]
    open: _Fixed = ""
    separator: _Fixed = ""
    close: _Fixed = ""
    optional_close: _Fixed = ""
    parallel: Flag = True
    style: StyleName = "json"
    argument: _Argument | None = None
    other_argument: _Argument | None = None
    argument_separator: _Fixed = ""
    no_arguments: _Fixed = ""
    values: ValueSpelling = "json"
    quote: _Fixed = ""
    text: _AroundText = PLAIN
    preamble: _AroundText | None = PLAIN
    text_after: Flag = False
    reasoning: _AroundText | None = None
    reasoning_state: ReasoningState = "optional"
    reasoning_repeats: Flag = True
    id: _Id | None = None
    id_length: Annotated[int, *whole(1, _LONGEST_TEXT + 1)] | None = None
    end_tokens: Annotated[Sequence[_Fixed], *_SOME] = ()

    def __post_init__(self) -> None:
        try:
            checked = _checker()(**vars(self))
        except ConstraintError as error:
            error.place = "format." + error.place.partition("[")[0]
            raise
        vars(self).update((name, tuple(each) if type(each) is list else each) for name, each in checked)
        if problem := self._problem():
            raise ConstraintError(problem[1], place=f"format.{problem[0]}", remedy=problem[2])

    def _problem(self) -> tuple[str, str, str] | None:
        """The field at fault, the cause and the remedy, if the fields do not go together."""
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
            raise unknown_name(name, FAMILIES, "tool format", "format", ConstraintError)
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
        """Where a call has no marker, the characters with which one starts."""
        bare = [text for text in self.openings if text.startswith(("{", "[")) and not TAG.match(text)]
        return "".join(sorted({text[0] for text in bare})) if self.is_plain else ""

    @cached_property
    def triggers(self) -> list[str]:
        """Where a reply is just its text, the markers at which that ends and a call begins."""
        marked = [text for text in self.openings if TAG.match(text) or text[0] not in self.first_characters]
        return sorted({first_tag(text) for text in (*marked, *map(without_lead, marked))} - {""})

    @cached_property
    def reasoning_markers(self) -> tuple[str, str, str]:
        """What opens the reasoning, the tag that ends it, and the fixed text after that."""
        opener, closer = (self.reasoning or PLAIN).split(PLAIN)
        tag = first_tag(closer)
        return opener.strip(), tag, closer.partition(tag)[2] if tag else ""

    def reasoning_once(self) -> ToolFormat:
        """The format for a limit on reasoning, which a model must not meet with one more message of it."""
        if self.is_plain or self.reasoning is None:
            return self
        # Where a call may start as the reasoning does, a refused second message would have to become one.
        shared = len(common_start(self.reasoning, self.text))
        calls = [each for each in self.call if len(common_start(self.reasoning, self.open + each)) <= shared]
        return replace(self, reasoning_repeats=False, call=calls or self.call)

    def state_after(self, prompt: str) -> ReasoningState:
        """The state in which this prompt, or its last few hundred characters, leaves the reasoning."""
        (opener, closer, _), end = self.reasoning_markers, prompt.rstrip()
        if self.reasoning is None:
            return self.reasoning_state
        # Where each message has a header, the closer may also be what ends the user's.
        if end.endswith(closer) and (self.is_plain or end.removesuffix(closer).rstrip().endswith(opener)):
            return "closed"
        if not opener:  # only the template's own words open it
            return self.reasoning_state
        return "open" if end.endswith(opener) else "optional"


class _Checked(Model):
    error_type: ClassVar = ConstraintError


@cache
def _checker() -> type[Model]:
    """The settings model with the fields of `ToolFormat`, which is a dataclass so that `replace` works."""
    hints = get_type_hints(ToolFormat, include_extras=True)
    required: dict[str, Any] = {name: (hint, ...) for name, hint in hints.items()}
    return create_model("ToolFormat", __base__=_Checked, **required)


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
            raise unknown_name(key, known, "field of a tool format", f"format.{key}", ConstraintError)
    changes = dict(given)
    base = _fields_of(ToolFormat.named(changes.pop("name"))) if "name" in changes else {"call": ()}
    return ToolFormat(**base | changes)


def format_data(format: ToolFormat) -> str | dict[str, Any]:
    """What `format_from` reads back: its name, or else the fields that are not at their defaults."""
    return next((name for name in FAMILIES if _named(name) == format), None) or _fields_of(format)


def _fields_of(format: ToolFormat) -> dict[str, Any]:
    own = {f.name: getattr(format, f.name) for f in fields(format) if getattr(format, f.name) != f.default}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in own.items()}
