"""The parts of a text, as one tree. `constraint.parts('n={"a": [7]}')` gives:

    group
      object                 {"a": [7]}
        key        /a        "a"
        array      /a        [7]
          number   /a/0      7

Schemas and tool styles report their members, and composites and turns nest them. `captures`, `altered` and
the place of each token are walks over this tree, so they all spell a place alike.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import Any, Literal

from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import next_bytes

Kind = Literal["group", "text", "reasoning", "object", "array", "key", "string", "number", "boolean", "null"]
SCALARS = ("string", "number", "boolean", "null")
CONTAINERS = ("object", "array")
IN_NUMBER = b"0123456789.eE+-"


@dataclass(eq=False, slots=True)
class Part:
    """The characters `start` to `end` of a whole text, with the quotes or brackets that belong to them.

    Attributes:
        step: what it adds to its parent's pointer, such as `/a` or `/tool_calls/0`. A key has its value's.
        inner: the parts in it, in order. Use `add` for more.
        name: that of a `Named` part or a grammar's capture.
        notation: how a scalar or key is written. A "tagged" one is a whole argument between tags.
        closer: what ends a string that has no escapes, such as `</parameter>`.
        read: turns its text into its value.
        owner: on the outermost part of a schema's value, the `JsonSchema`.
        may_go_on: whether a text or a tagged string could have been longer.
        between: for a part with members, what a decision from its start to its end touched apart from
            members' own text: itself, a member, or one that is `absent`. By default, itself.
    """

    kind: Kind
    start: int
    end: int
    step: str = ""
    inner: list[Part] = field(default_factory=list)
    _: KW_ONLY
    name: str | None = None
    notation: Literal["json", "python", "gemma", "tagged"] = "json"
    closer: str = ""
    read: Callable[[str], Any] = field(default=str, repr=False)
    owner: Any = field(default=None, repr=False)
    may_go_on: bool = field(default=True, repr=False)
    between: Callable[[Part, Decision], Iterable[Part]] | None = field(default=None, repr=False)
    parent: Part | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for part in self.inner:
            part.parent = self

    def add(self, part: Part) -> Part:
        """Append an inner part, and return it."""
        part.parent = self
        self.inner.append(part)
        return part

    def absent(self, step: str = "", name: str | None = None) -> Part:
        """A stand-in for a member that was left out. It has a pointer, and is not in the tree."""
        return Part("text", self.end, self.end, step, name=name, parent=self)

    def path(self) -> list[Part]:
        """The parts from the root down to this one."""
        found = [self]
        while (parent := found[-1].parent) is not None:
            found.append(parent)
        return found[::-1]

    @property
    def pointer(self) -> str:
        """Its JSON Pointer, behind the innermost name if it has one: `/items/0`, `who`, `who/born`."""
        return self.pointers()[-1]

    def pointers(self) -> list[str]:
        """Its pointer from each name around it, outermost first. A name inside a turn does not count."""
        path = self.path()
        steps = "".join(part.step for part in path)
        return [name + steps for name in _names(path)] or [steps]

    def walk(self) -> Iterator[Part]:
        """It and all the parts in it, in the order of the text."""
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += reversed(part.inner)

    def touching(self, offset: int) -> list[Part]:
        """The inner parts that hold this character or end just before it."""
        first = bisect_left(self.inner, offset, key=attrgetter("end"))
        return self.inner[first : bisect_right(self.inner, offset, key=attrgetter("start"))]

    def holds(self, offset: int) -> bool:
        return self.start <= offset < self.end


def byte_offsets(text: str) -> Sequence[int]:
    """Where each character starts in UTF-8, and the length. A part's bytes start at `offsets[part.start]`."""
    if text.isascii():
        return range(len(text) + 1)
    return [0, *accumulate(len(char.encode(errors="surrogatepass")) for char in text)]


def _names(path: Sequence[Part]) -> Iterator[str]:
    for part in path:
        if part.step:
            return
        if part.name is not None:
            yield part.name


def touched(root: Part, decisions: Iterable[Decision]) -> list[Part]:
    """The parts that the decisions cut short, wrote or left out, without the members of one that is there."""
    found: dict[Part, None] = {}
    for decision in decisions:
        pending, around = [root], []
        while pending:
            if (part := pending.pop()).kind not in ("reasoning", "key"):
                around.append(part)
                pending += part.touching(decision.offset)
        for part in reversed(around):
            found |= dict.fromkeys(_touched_in(part, decision))
    return [part for part in found if not _is_member_of(part, found)]


def _touched_in(part: Part, decision: Decision) -> Iterable[Part]:
    offset, wanted, state = decision
    if part.between is not None:
        return part.between(part, decision)
    if part.holds(offset):
        return [part] * all(inner.kind == "key" or not inner.holds(offset) for inner in part.touching(offset))
    if part.kind == "number":
        return [part] * (wanted in IN_NUMBER and not next_bytes(state).isdisjoint(IN_NUMBER))
    is_bare = part.kind == "text" or (part.kind, part.notation) == ("string", "tagged")
    return [part] * (is_bare and part.may_go_on)


def _is_member_of(part: Part, others: dict[Part, None]) -> bool:
    while (outer := part.parent) is not None:
        if outer in others and (outer.kind in CONTAINERS or outer.step):
            return True
        part = outer
    return False


def is_covered(pointer: str, places: Iterable[str]) -> bool:
    """True if the pointer is one of the places or lies inside one: `/items/*` covers `/items/0/note`."""
    steps = pointer.split("/")
    for place in places:
        own = place.split("/")
        pairs = enumerate(zip(own, steps, strict=False))
        if len(own) <= len(steps) and all(a == b or (a == "*" and (at or b)) for at, (a, b) in pairs):
            return True
    return False


def listed(parts: Iterable[Part]) -> list[str]:
    """What `altered` calls these parts: the names around each, or else its pointer. "" comes last."""
    places = (place for part in parts for place in list(_names(part.path())) or [part.pointer])
    return sorted(dict.fromkeys(places), key=lambda place: not place)
