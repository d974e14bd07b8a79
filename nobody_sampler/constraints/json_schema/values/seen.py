"""Values that have been written, and so must not come again under `uniqueItems`.

A `Seen` is its last value with a link to those before, so adding one copies nothing and a matcher can go
back. Whatever is worked out from it is a *view*, which is built on the view of the values before. After
`{"id":1}` and `{"id":2}`, the column "id" is the last one's column with a 2 added, at a cost that
does not grow.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

from nobody_sampler.work import spend

from .shapes import Scalar, scalar

_T = TypeVar("_T")
_PIECE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\w.+-]+|[\[\]{}]')
_NEAR_THE_TOP = 16  # the levels at which a container that is already known is looked for

Slot = str | int  # a key, or an index


class Container:
    """An array or an object, equal to another exactly when JSON Schema says so.

    It is compared by a digest, since it may nest deeper than Python's stack.
    """

    __slots__ = ("_digest", "is_object", "members")

    def __init__(self, members: dict[Slot, Value], is_object: bool) -> None:
        self.members, self.is_object = members, is_object
        self._digest = blake2b(ascii((is_object, sorted(members.items()))).encode(), digest_size=20).digest()

    def __repr__(self) -> str:
        return f"<{self._digest.hex()}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Container) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


Value = Scalar | Container


def read_value(text: str, known: Sequence[tuple[str, Value]] = ()) -> Value:
    """The value of a valid JSON text. Containers in it that are `known` by their text are not read again."""
    stack: list[list[Value]] = [[]]
    offset = 0
    while found := _PIECE.search(text, offset):
        piece, offset = found[0], found.end()
        if piece in "[{":
            candidates = known if len(stack) <= _NEAR_THE_TOP else ()
            if same := next((each for each in candidates if text.startswith(each[0], offset - 1)), None):
                stack[-1].append(same[1])
                offset += len(same[0]) - 1
            else:
                stack.append([])
        elif piece in "]}":
            parts: list[Any] = stack.pop()
            pairs = zip(parts[::2], parts[1::2], strict=True) if piece == "}" else enumerate(parts)
            stack[-1].append(Container(dict(pairs), piece == "}"))
        else:
            value = scalar(json.loads(piece))
            stack[-1].append(int(value) if isinstance(value, float) and value.is_integer() else value)
    return stack[0][0]


class Seen:
    """Some different values. It never changes, but for what is remembered about it."""

    __slots__ = ("earlier", "known", "last", "size")

    def __init__(self, earlier: Seen | None = None, last: Any = None) -> None:
        self.earlier, self.last = earlier, last
        self.size: int = 0 if earlier is None else earlier.size + 1
        self.known: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Value]:
        seen = self
        while seen.earlier is not None:
            yield seen.last
            seen = seen.earlier

    def __contains__(self, value: Value) -> bool:
        index: _Index = self.view("index", (), lambda index, seen: _with(index, seen.last, seen))
        return _find(index, value) is not NOTHING

    def __or__(self, other: Seen) -> Seen:
        larger, smaller = (self, other) if self.size >= other.size else (other, self)
        spend(smaller.size)
        for value in [value for value in smaller if value not in larger]:
            larger = Seen(larger, value)
        return larger

    def view(self, name: Hashable, start: _T, step: Callable[[_T, Seen], _T]) -> _T:
        """What `step` makes of `start`, when it is given the first value, then the first two, and so on."""
        pending, seen = [], self
        while seen.earlier is not None and name not in seen.known:
            pending.append(seen)
            seen = seen.earlier
        result: _T = seen.known.get(name, start)
        for seen in reversed(pending):
            spend(2)
            result = seen.known[name] = step(result, seen)
        return result

    def _where(self, name: Hashable, test: Callable[[Container], bool]) -> Seen:
        def step(kept: Seen, seen: Seen) -> Seen:
            if not (isinstance(seen.last, Container) and test(seen.last)):
                return kept
            return seen if kept is seen.earlier else Seen(kept, seen.last)

        return self.view(name, NOTHING, step)

    def containers(self, objects: bool) -> Seen:
        """The objects among them, or else the arrays."""
        return self._where(("kind", objects), lambda each: each.is_object == objects)

    def having(self, slot: Slot) -> Seen:
        return self._where(("having", slot), lambda each: slot in each.members)

    def of_length(self, length: int) -> Seen:
        return self._where(("length", length), lambda each: len(each.members) == length)

    def column(self, slot: Slot) -> Seen:
        """The values that the containers have in a slot."""
        return self._by_value(slot)[0]

    def group(self, slot: Slot, value: Value) -> Seen:
        """The containers that have this value in a slot."""
        return _find(self._by_value(slot)[1], value)

    def _by_value(self, slot: Slot) -> tuple[Seen, _Index]:
        def step(before: tuple[Seen, _Index], seen: Seen) -> tuple[Seen, _Index]:
            (column, index), value = before, seen.last.members[slot]
            group = _find(index, value)
            return column if group else Seen(column, value), _with(index, value, Seen(group, seen.last))

        start: tuple[Seen, _Index] = NOTHING, ()
        return self.having(slot).view(("column", slot), start, step)


NOTHING = Seen()

# A mapping in runs, the newest first. Their sizes double, so each new mapping shares nearly all of them.
_Index = tuple[dict[Value, Seen], ...]


def _with(index: _Index, key: Value, seen: Seen) -> _Index:
    run = {key: seen}
    while index and len(index[0]) <= len(run):
        run, index = index[0] | run, index[1:]
    return run, *index


def _find(index: _Index, key: Value) -> Seen:
    return next((run[key] for run in index if key in run), NOTHING)
