"""Find the value that a refusal concerns, and tell whether the value that was written says the same.

In `{"days": 36}`, a `5` that was refused in place of the `}` concerns `/days`: the model wanted `365`.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from os.path import commonprefix
from typing import NamedTuple

from nobody_sampler.constraints.parts import CONTAINERS, SCALARS, Part
from nobody_sampler.constraints.places import is_listed
from nobody_sampler.sampling.meaning.reading import Slot, Wanted, read_value
from nobody_sampler.sampling.meaning.respelling import NULLS, folded, spellings, wants_null

_MORE_NUMBER = r"[.eEkKM]|[, /]?\d|\s*(?:thousand|[mb]illion)"
_NUMBER_OR_TIME = re.compile(
    r"-?\d+(?:\.\d*)?|\d{4}-\d\d(?:-\d\d(?:[T ].*)?)?|\d\d:\d\d.*|-?P[\dT][\dTYMWDHS.]+"
)


class Values:
    """The JSON values and tool arguments in a whole text."""

    def __init__(self, text: str, root: Part) -> None:
        self.text = text
        self.parts = [part for part in root.walk() if part.kind in SCALARS or part.kind in CONTAINERS]

    def site(self, offset: int, refused: str) -> Site | None:
        """Where the model wanted `refused` at `offset`; None for a key, a mark, whitespace or free text."""
        text = self.text
        parting = offset + shared_length(text[offset : offset + len(refused)], refused)
        index = bisect_left(self.parts, parting, key=lambda part: part.start)
        for part in self.parts[index : index + 1]:
            behind = refused[parting - offset :].lstrip()
            if not text[parting : part.start].strip():
                is_value = _may_be_null(behind) or (part.kind in SCALARS and behind[:1] not in ",]})")
                return Site(part, text[part.start : part.end], parting, 0) if is_value else None
        for part in self.parts[max(index - 1, 0) : index]:
            gap = text[part.end : parting].strip()
            is_near = gap in ("", ",") or (part.notation == "tagged" and part.closer.startswith(gap))
            if part.kind in SCALARS and is_near:
                return Site(part, text[part.start : part.end], part.start, parting - part.start)
        return None


class Site(NamedTuple):
    """A value at which the model was refused.

    Attributes:
        written: the value's text.
        start: where the model's own value starts, but for whitespace.
        refused_at: how many characters of that the constraint allowed.
    """

    part: Part
    written: str
    start: int
    refused_at: int

    @property
    def is_alone(self) -> bool:
        return self.part.parent is None or self.part.parent.kind not in CONTAINERS

    @property
    def slot(self) -> Slot:
        part = self.part
        in_list = part.parent is not None and part.parent.kind == "array"
        key = part.pointer.rstrip("/0123456789").rpartition("/")[2]
        quote = "'" if self.written.startswith("'") else '"'
        return Slot(part.notation, part.closer, in_list, key, self.is_alone and part.kind == "number", quote)

    def is_other_text(self, own: str) -> bool:
        """True if the model is not writing this value, but `The sum is` or an object of its own design."""
        if self.refused_at or _may_be_null(own):
            return False
        if self.part.kind in CONTAINERS or re.match(r"\{|\[\s*[\[{]", own):
            return True
        if re.match(r"(?i)true|false", own) and re.match(r"\W*\d{4}-\d\d", self.written):
            return True  # it took a key such as `bought` for a question, and may well know the date
        prose = r"[^\W\d]{2}" if self.part.kind == "number" else r"[^\W\d]\S* [^\W\d]\S* [^\W\d]"
        return self.is_alone and bool(re.match(rf"[\[`*]|{prose}", own))

    def says(self, wanted: Wanted, ignoring_case: bool) -> bool:
        """True if the written value is the wanted one."""
        if wants_null(wanted) and wanted.text != self.written:
            return self.part.kind == "null"
        slot, fold = self.slot, folded if ignoring_case else str
        others = (read_value(each, slot, 0, True) or Wanted(each) for each in spellings(wanted, slot))
        written = self._written_value()
        if self.part.kind == "number" and "." in written and "e" not in written.lower():
            written = written.rstrip("0").rstrip(".")
        return wanted.text == self.written or any(fold(each.content) == fold(written) for each in others)

    def may_say(self, own: str) -> bool:
        """True if a value that begins with `own` could be the written one, as `"PA` could be `"paid"`."""
        if own.startswith(self.written):
            going_on = _MORE_NUMBER if self.part.kind == "number" else r"\s*[^\s,\]})/`<]"
            return not re.match(going_on, own[len(self.written) :])
        start = re.sub(r"""^["']?[$€£+]?|^[\[{].*""", "", own.removeprefix(self.part.closer)).lower()
        if own.strip().lower() in NULLS:
            return self.part.kind == "null"
        word = {"true": "yes", "false": "no"}.get(self.written.lower(), "")
        forms = (self._written_value(), self.written.lstrip("\"'"), word)
        return any(re.sub("[ _]", "-", each.lower()).startswith(re.sub("[ _]", "-", start)) for each in forms)

    def _written_value(self) -> str:
        is_quoted = self.part.kind == "string" and self.part.notation != "tagged"
        value = read_value(self.written, self.slot, 0, True) if is_quoted else None
        return value.content if value else self.written

    def as_json(self, wanted: Wanted) -> str:
        """A value in any notation, as JSON spells it."""
        if self.part.notation == "json":
            return wanted.text
        is_string = wanted.string is not None or (self.part.notation, self.part.kind) == ("tagged", "string")
        if is_string and not wants_null(wanted):
            return json.dumps(wanted.content, ensure_ascii=False)
        return {"True": "true", "False": "false", "None": "null"}.get(wanted.text, wanted.text)

    def is_invented(self, wanted: Wanted) -> bool:
        """True for an accident of digits, a stand-in for null, or a text that a tag cut short."""
        if wants_null(wanted) or (self.part.closer and re.search(r"<[^<>\s]+>", wanted.content)):
            return True
        if self.part.kind == "null":
            return any(map(str.isdigit, wanted.text))
        has_digits = self.part.kind == "number" or bool(_NUMBER_OR_TIME.fullmatch(self._written_value()))
        return has_digits and not is_listed(self.part)


def _may_be_null(text: str) -> bool:
    """True for `nu` and for `None,`, and not for `Note`."""
    word = re.split(r"\W", text := text.lower())[0]
    return word in NULLS or any(text and each.startswith(text) for each in NULLS)


def shared_length(first: str, second: str) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071  (these are no paths)
