"""Sets of code points, as sorted ranges."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from nobody_sampler.masking.memo import SHARED
from nobody_sampler.masking.work import spend

# When any character will do, these read best and are in every vocabulary.
_PREFERRED = [(ord(first), ord(last)) for first, last in ("az", "09", "AZ", "#[", " !", "]~")]


class CharSet:
    """An immutable set. `bounds` holds start, end, start, end..., with each end left out."""

    __slots__ = ("_hash", "bounds")

    def __init__(self, bounds: tuple[int, ...]) -> None:
        self.bounds = bounds
        self._hash = hash(bounds)

    @staticmethod
    def of_ranges(ranges: Iterable[tuple[int, int]]) -> CharSet:
        """The union of (first, last) ranges, both ends included, in any order."""
        bounds: list[int] = []
        for first, last in sorted(ranges):
            if bounds and first <= bounds[-1]:
                bounds[-1] = max(bounds[-1], last + 1)
            elif first <= last:
                bounds += (first, last + 1)
        return CharSet(tuple(bounds))

    @staticmethod
    def of(text: str) -> CharSet:
        return CharSet.of_ranges((code, code) for code in map(ord, text))

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The (first, last) ranges, ascending."""
        return ((start, end - 1) for start, end in zip(self.bounds[::2], self.bounds[1::2], strict=True))

    def __iter__(self) -> Iterator[int]:
        return (code for first, last in self.ranges() for code in range(first, last + 1))

    def __contains__(self, code: int) -> bool:
        return bisect_right(self.bounds, code) & 1 == 1

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CharSet) and self.bounds == other.bounds

    def __repr__(self) -> str:
        return f"CharSet({self.bounds})"

    def __or__(self, other: CharSet) -> CharSet:
        return CharSet.of_ranges([*self.ranges(), *other.ranges()])

    def __and__(self, other: CharSet) -> CharSet:
        return self._block(other, (0, 1))

    def __sub__(self, other: CharSet) -> CharSet:
        return self._block(other, (0,))

    def __invert__(self) -> CharSet:
        return EVERY_CHAR - self

    def _block(self, other: CharSet, members: tuple[int, ...]) -> CharSet:
        return next((block for block, inside in partition((self, other)) if inside == members), NO_CHAR)

    def example(self) -> int:
        """The member to write when any will do."""
        for first, last in _PREFERRED:
            index = bisect_right(self.bounds, first)
            if index & 1:
                return first
            if index < len(self.bounds) and self.bounds[index] <= last:
                return self.bounds[index]
        return self.bounds[0]

    def by_leading_digit(self, bits: int) -> dict[int, CharSet]:
        """Group the members by `code >> bits`, keeping the low bits of each."""
        found: dict[int, CharSet] | None = _digits.get((self, bits))
        if found is None:
            groups: dict[int, list[int]] = {}
            for first, last in self.ranges():
                for digit in range(first >> bits, (last >> bits) + 1):
                    base = digit << bits
                    groups.setdefault(digit, []).extend(
                        (max(first - base, 0), min(last + 1 - base, 1 << bits))
                    )
            distinct = {bounds: CharSet(bounds) for bounds in set(map(tuple, groups.values()))}
            found = _digits[self, bits] = {digit: distinct[tuple(low)] for digit, low in groups.items()}
            SHARED.size += 300 + 60 * len(found) + 150 * len(distinct) + 40 * len(self.bounds)
        return found


Partition = tuple[tuple[CharSet, tuple[int, ...]], ...]

NO_CHAR = CharSet(())
EVERY_CHAR = CharSet((0, 0xD800, 0xE000, 0x110000))  # surrogates are not characters: UTF-8 cannot hold them

_digits = SHARED.table()
_partitions = SHARED.table()


def partition(sets: Sequence[CharSet]) -> Partition:
    """Cut the union of `sets` into blocks, ascending, each with the indexes of the sets that hold it."""
    key = tuple(sets)
    found: Partition | None = _partitions.get(key)
    if found is None:
        toggles: dict[int, list[int]] = {}
        for index, charset in enumerate(sets):
            spend(len(charset.bounds))
            for bound in charset.bounds:
                toggles.setdefault(bound, []).append(index)
        inside: set[int] = set()
        blocks: dict[tuple[int, ...], list[int]] = {}
        for start, end in pairwise(sorted(toggles)):
            inside.symmetric_difference_update(toggles[start])
            if inside:
                spend(len(inside) // 8)
                blocks.setdefault(tuple(sorted(inside)), []).extend((start, end))
        found = _partitions[key] = tuple((CharSet(tuple(bounds)), held) for held, bounds in blocks.items())
        SHARED.size += 250 + 250 * len(found) + 30 * len(toggles)
    return found
