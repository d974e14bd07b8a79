"""Read a format off the turns that a template writes.

The words in a sample are known, so putting slots in their place gives a pattern. One call gives
`[<f name>{arguments}</f>]`. A second shows, by what stands between the two, which of that is repeated.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nobody_sampler.errors import ConfigError, ConstraintError, LimitError, UnsupportedError
from nobody_sampler.limits import Limits
from nobody_sampler.work import Work

from ..format import PLAIN, ToolFormat
from ..history import IDS, KEYS, NAMES, ONE_CALL, REPLY, TWO_CALLS, VALUES, Call
from ..markup import SLOT, TAG, common_end, common_start
from .framing import Framing
from .round_trip import check
from .samples import Samples, unsure
from .sandbox import PLACE, RenderError, Template

_NUMBER = re.compile(r"(?<![\w.])\d+(?!\w)")
_VALUE = f"(?:{'|'.join(VALUES)})"
_LONGEST_SAMPLE = 4096
_Fields = dict[str, Any]


def format_of(source: str, options: Mapping[str, Any], limits: Limits) -> ToolFormat:
    if not isinstance(source, str):
        cause = f"A template is text, not {type(source).__name__}."
        remedy = 'Pass tokenizer.chat_template; if that is a dict, its entry "tool_use" or "default".'
        raise ConfigError(cause, place=PLACE, remedy=remedy)
    source = source.removeprefix("\ufeff")
    with Work(limits, "max_compile_steps", PLACE):
        samples = Samples(Template(source, limits), options, has_tools=True)
        try:
            framing = Framing(samples, source)
            return check(_Inference(samples, framing).format(), samples, framing, limits)
        except RenderError as error:
            raise unsure(f"it fails on a turn ({error})") from None


def reasoning_of(source: str, options: Mapping[str, Any], limits: Limits) -> ToolFormat | None:
    """For a template whose calls are not known: a format with no call, if a pair of tags holds reasoning."""
    with suppress(RenderError, ConstraintError), Work(limits, "max_compile_steps", PLACE):
        framing = Framing(Samples(Template(source, limits), options, has_tools=False), source)
        format = ToolFormat(call=(), reasoning=framing.reasoning, reasoning_state=framing.state)
        return format if format.reasoning and not format.reasoning_markers[2] else None
    return None


class _Inference:
    def __init__(self, samples: Samples, framing: Framing) -> None:
        self._samples, self._framing = samples, framing

    def _body(self, calls: Sequence[Call] = (), **parts: Any) -> str:
        body = self._framing.body(self._samples.turn(calls, **parts))
        if len(body) > _LONGEST_SAMPLE or SLOT.search(body):
            raise unsure("it writes far more than the turn")
        return body

    def format(self) -> ToolFormat:
        framing, harmony = self._framing, ToolFormat.named("harmony")
        text = self._body(content=REPLY).replace(REPLY, PLAIN)
        text = PLAIN if text.strip() == PLAIN else text
        if text == harmony.text:  # the model also writes headers that the template does not
            return harmony
        style, arguments = self._style()
        fields = style | self._calls(arguments, text == PLAIN) | self._ids()
        fields |= {"text": text, "reasoning": framing.reasoning, "reasoning_state": framing.state}
        fields |= {"optional_close": framing.optional_close, "end_tokens": framing.end_tokens}
        try:
            return self._with_text(ToolFormat(**fields, preamble=None))
        except (LimitError, UnsupportedError):
            raise
        except ConstraintError as error:
            raise unsure(f"its {error.place.removeprefix('format.')} is of no known kind") from None

    def _style(self) -> tuple[_Fields, str]:
        """The fields for the arguments, and a regular expression for those of a sample."""
        one, key = self._body(ONE_CALL), KEYS[0]
        if re.search(found := rf'\{{\s*"{key}"\s*:\s*"{_VALUE}"\s*\}}', one):
            return {"style": "json"}, found
        if re.search(found := rf"""(?<=\(){key}=['"]{_VALUE}['"](?=\))""", one):
            return {"style": "python", "values": "python"}, found
        if quoted := re.search(rf"\{{{key}:(<[^<>]+>){_VALUE}\1\}}", one):
            return {"style": "gemma", "quote": quoted[1]}, _any_value(quoted[0])
        return self._tagged()

    def _tagged(self) -> tuple[_Fields, str]:
        both = self._body([(NAMES[0], dict(zip(KEYS, VALUES, strict=True)))])
        parts = re.split("|".join((*KEYS, *VALUES)), both)
        if len(parts) != 5 or not (closer := TAG.match(parts[2].lstrip())):
            raise unsure("its arguments are in no known style")
        before, middle, between, _, _ = parts
        cut = between.index(closer[0]) + len(closer[0])
        value_close, key_open = between[:cut], common_end(before, between[cut:])
        number = self._body([(NAMES[0], {KEYS[0]: 417})])
        other_middle = number.partition(KEYS[0])[2].partition("417")[0]
        sample = key_open + KEYS[0] + middle + VALUES[0] + value_close
        fields = {
            "style": "tagged",
            "argument": f"{key_open}{{key}}{middle}{{value}}{value_close}",
            "argument_separator": between[cut:].removesuffix(key_open),
        }
        if other_middle != middle:
            fields["other_argument"] = f"{key_open}{{key}}{other_middle}{{value}}{value_close}"
        head, _, tail = self._body(ONE_CALL).partition(sample)
        empty = self._body([(NAMES[0], {})])
        if empty.startswith(head) and empty.endswith(tail):
            fields["no_arguments"] = empty[len(head) : len(empty) - len(tail)]
        return fields, _any_value(sample)

    def _calls(self, arguments: str, is_plain: bool) -> _Fields:
        def slotted(body: str) -> str:
            body = re.sub("|".join(NAMES), "{name}", re.sub(arguments, "{arguments}", body))
            body = re.sub("|".join(IDS), "{id}", body)
            return body.strip() if is_plain else body

        one, two = slotted(self._body(ONE_CALL)), ""
        with suppress(RenderError):
            two = slotted(self._body(TWO_CALLS))
        if two.count("{arguments}") != 2:
            return {"call": one, "parallel": False}
        if _NUMBER.findall(two) in (["0", "1"], ["1", "2"]):
            one, two = _NUMBER.sub("{index}", one), _NUMBER.sub("{index}", two)
        before, *inner, after = SLOT.split(one)
        core = "".join(inner)
        if not (two.startswith(before + core) and two.endswith(core + after)):
            raise unsure("it writes a second call otherwise than the first")
        between = two[len(before + core) : len(two) - len(core + after)]
        head = common_end(before, between)
        tail = common_start(after, between.removesuffix(head))
        return {
            "open": before.removesuffix(head),
            "call": head + core + tail,
            "separator": between.removesuffix(head).removeprefix(tail),
            "close": after.removeprefix(tail),
        }

    def _ids(self) -> _Fields:
        body = self._body(ONE_CALL)
        if f"functions.{NAMES[0]}:0" in body:
            return {"id": "functions.{name}:{index}"}
        takes_any = IDS[0] not in body or IDS[0] + "longer" in self._samples.attempt(
            ONE_CALL, ids=[IDS[0] + "longer"]
        )
        return {} if takes_any else {"id_length": len(IDS[0])}

    def _with_text(self, format: ToolFormat) -> ToolFormat:
        """Add where text may stand beside the calls."""
        if format.first_characters:
            llama = ToolFormat.named("llama3")
            return llama if format.call[0] == llama.call[0] and "<|eot_id|>" in format.end_tokens else format
        if format.is_plain:
            if REPLY in self._samples.attempt(ONE_CALL, content=REPLY).partition(VALUES[0])[2]:
                return replace(format, preamble=PLAIN, text_after=True, optional_close="")
            is_apart = not (format.open or format.close or format.optional_close or format.separator.strip())
            is_closed = re.search(r"</[^<>]+>$", format.call[0]) is not None
            return replace(format, preamble=PLAIN, text_after=is_apart and is_closed and format.parallel)
        with suppress(RenderError):
            calls, both = self._body(ONE_CALL), self._body(ONE_CALL, content=REPLY)
            if both.endswith(calls) and REPLY in (preamble := both.removesuffix(calls)):
                return replace(format, preamble=preamble.replace(REPLY, PLAIN))
        return format


def _any_value(sample: str) -> str:
    return re.escape(sample).replace(VALUES[0], _VALUE)
