"""Sets of code points, as sorted ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from nobody_sampler.caches import PROCESS, LatestTable, Table
from nobody_sampler.work import spend

# When any character will do, these read best and are in every vocabulary.
_PREFERRED = [(ord(first), ord(last)) for first, last in ("az", "09", "AZ", "#[", " !", "]~")]
_MANY_BOUNDS = 256
_CUT = 0x530  # Latin, Greek and Cyrillic lie below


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
        found = _digits[self, bits]
        if found is None:
            groups: dict[int, list[int]] = {}
            for first, last in self.ranges():
                for digit in range(first >> bits, (last >> bits) + 1):
                    base = digit << bits
                    groups.setdefault(digit, []).extend(
                        (max(first - base, 0), min(last + 1 - base, 1 << bits))
                    )
            distinct = {bounds: CharSet(bounds) for bounds in set(map(tuple, groups.values()))}
            found = {digit: distinct[tuple(low)] for digit, low in groups.items()}
            _digits.put((self, bits), found, len(found) + 2 * len(distinct) + len(self.bounds))
        return found


Partition = tuple[tuple[CharSet, tuple[int, ...]], ...]

NO_CHAR = CharSet(())
EVERY_CHAR = CharSet((0, 0xD800, 0xE000, 0x110000))  # surrogates are not characters: UTF-8 cannot hold them

_digits: Table[tuple[CharSet, int], dict[int, CharSet]] = Table(PROCESS, 300, 60)
_partitions: Table[tuple[CharSet, ...], Partition] = LatestTable(PROCESS, 250, 30, 200)


def joined_blocks(blocks: Iterable[CharSet]) -> CharSet:
    """The union of disjoint sets. Where one ends and another starts, the two bounds cancel."""
    bounds: set[int] = set()
    for block in blocks:
        bounds.symmetric_difference_update(block.bounds)
    return CharSet(tuple(sorted(bounds)))


def partition(sets: Sequence[CharSet]) -> Partition:
    """Cut the union of `sets` into blocks, ascending, each with the indexes of the sets that hold it."""
    found = _partitions[key := tuple(sets)]
    if found is None:
        size = sum(len(charset.bounds) for charset in sets)
        is_large = size > _MANY_BOUNDS and any(c and c.bounds[0] < _CUT < c.bounds[-1] for c in sets)
        found = _partition_in_halves(sets) if is_large else _partition_by_sweep(sets)
        _partitions.put(key, found, 8 * len(found) + size // 2)
    return found


def _partition_by_sweep(sets: Sequence[CharSet]) -> Partition:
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
    return tuple((CharSet(tuple(bounds)), held) for held, bounds in blocks.items())


def _partition_in_halves(sets: Sequence[CharSet]) -> Partition:
    r"""`[^\Wa]` and `[^\Wb]` have the same 700 ranges above `_CUT`, which are thus cut up only once."""
    lows: list[CharSet] = []
    holders: dict[CharSet, list[int]] = {}
    for index, charset in enumerate(sets):
        bounds = charset.bounds
        spend(2 + len(bounds) // 64)
        below, above = bisect_left(bounds, _CUT), bisect_right(bounds, _CUT)
        lows.append(CharSet(bounds[:below] + (_CUT,) * (below & 1)))
        if above < len(bounds):
            holders.setdefault(CharSet((_CUT,) * (above & 1) + bounds[above:]), []).append(index)
    blocks, groups = {held: block.bounds for block, held in partition(lows)}, list(holders.values())
    for block, inside in partition(list(holders)):
        held = tuple(sorted(index for group in inside for index in groups[group]))
        low, high = blocks.get(held, ()), block.bounds
        blocks[held] = low[:-1] + high[1:] if low[-1:] == high[:1] else low + high
    return tuple((CharSet(bounds), held) for held, bounds in blocks.items())
