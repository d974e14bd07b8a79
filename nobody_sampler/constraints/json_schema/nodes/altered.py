"""From the budget's decisions in a JSON text to the pointers of the values that they touched.

In `{"tags":["a"],"n":2}`, a decision at the `]` ended the list, which gives `/tags`. One at the `}` may have
done two things: cut the number short, which gives `/n`, and left out the keys that could still have come.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nobody_sampler.caches import Cache
from nobody_sampler.masking.matching import Decision
from nobody_sampler.masking.parsing import Parser, State, next_bytes

from ..reading.document import escaped
from .object_nodes import KeyNode, OtherKey

_PIECE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\w.+-]+|\S', re.DOTALL)
IN_NUMBER = b"0123456789.eE+-"


@dataclass(eq=False, slots=True)
class _Value:
    """A value of the text. `members` has the keys or indexes within it."""

    parent: _Value | None
    name: str
    is_object: bool = False
    members: dict[str, _Value] = field(default_factory=dict)

    def member(self, name: str) -> _Value:
        return self.members.get(name) or _Value(self, name)

    def path(self) -> list[_Value]:
        found = [self]
        while (parent := found[-1].parent) is not None:
            found.append(parent)
        return found[::-1]


@dataclass(slots=True)
class _Piece:
    """A scalar or an opening bracket with its value, a key with the value that it names, or a mark."""

    start: int
    text: str
    container: _Value | None
    value: _Value | None = None
    is_key: bool = False


def altered_pointers(text: str, decisions: Sequence[Decision]) -> list[str]:
    """The pointers in the order of the decisions, without those that lie under another."""
    pieces, parser = list(_pieces(text)), Parser(Cache())
    starts = [piece.start for piece in pieces]
    touched: dict[_Value, None] = {}
    for decision in decisions:
        index = max(bisect_right(starts, decision.offset) - 1, 0)
        touched |= dict.fromkeys(_touched(text, pieces[index], pieces[max(index - 1, 0)], decision, parser))
    paths = (value.path() for value in touched if not _is_under(value, touched))
    names = ("".join("/" + escaped(each.name) for each in path[1:]) for path in paths)
    return list(dict.fromkeys(names))


def _is_under(value: _Value, others: dict[_Value, None]) -> bool:
    while (parent := value.parent) is not None and parent not in others:
        value = parent
    return parent is not None


def _pieces(text: str) -> Iterator[_Piece]:
    container, named = None, None
    for found in _PIECE.finditer(text):
        piece = _Piece(found.start(), found[0], container)
        if found[0] in "]}" and container is not None:
            container = container.parent
        elif found[0] not in ",:":
            if container is not None and named is None:
                name = json.loads(found[0]) if container.is_object else str(len(container.members))
                named = container.members[name] = _Value(container, name)
                piece.is_key = container.is_object
            piece.value = named or _Value(None, "")
            named = named if piece.is_key else None
            if found[0] in "[{":
                container, piece.value.is_object = piece.value, found[0] == "{"
        yield piece


def _touched(
    text: str, piece: _Piece, previous: _Piece, decision: Decision, parser: Parser
) -> Iterator[_Value]:
    offset, wanted, state = decision
    options, container = next_bytes(state), piece.container
    is_at_start = offset == piece.start
    could_go_on = previous.start + len(previous.text) == offset and not options.isdisjoint(IN_NUMBER)
    if is_at_start and could_go_on and previous.value and previous.text[-1].isdigit() and wanted in IN_NUMBER:
        yield previous.value
    if piece.value is not None and not piece.is_key:
        is_first = is_at_start and ord("]") in options and container is not None
        yield container if is_first and container and wanted in b"] " else piece.value
    elif container is None or wanted == piece.text.encode():
        return
    elif piece.is_key and not is_at_start:
        yield from _keys_passed_over(state, container, piece.value, wanted)
    elif piece.text == "}":
        before = text[:offset].encode()
        ahead = (parser.feed(state, mark, lambda size: before)[0] for mark in (b'"', b',"', b', "'))
        if following := next(filter(None, ahead), None):
            yield from _keys_passed_over(following, container, None, wanted)
    elif piece.text == "]":
        yield from [container] * (ord(",") in options or previous.text == "[")
    elif not options.isdisjoint(b"]}"):
        yield container  # the model might have closed it here


def _keys_passed_over(state: State, container: _Value, written: _Value | None, wanted: bytes) -> list[_Value]:
    """The keys that could have come and did not, and the one that did unless it had to."""
    found, others = [], []
    for _, node, _ in state.threads:
        if isinstance(node, OtherKey):
            others.append(node)
        elif isinstance(node, KeyNode):
            for word in node.words():
                value = container.member(json.loads(b'"' + word))
                if value.name not in container.members or (value is written and not node.is_required(word)):
                    found.append(value)
    # A key that the schema does not name has no pointer, so its object stands for it.
    was_after_one = written is not None or (wanted in (b",", b'"') and not found)
    return [container] if any(was_after_one or node.is_data() for node in others) else found
