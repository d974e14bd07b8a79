"""The layout of an object shape: its keys, what each may hold, and how to finish from any point.

A key is *named* (declared, required, or mentioned by a shape that the object must be unlike), or belongs
to a *class* of other keys that match the same patterns. What is left to do is a `Progress`; sets of named
keys and of `unlike` shapes are bit masks.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from nobody_sampler.constraints.json_schema.algebra import Algebra
from nobody_sampler.constraints.json_schema.context import Context
from nobody_sampler.constraints.json_schema.examples import Example, size_of
from nobody_sampler.constraints.json_schema.formula import NO_VALUE, Schema
from nobody_sampler.constraints.json_schema.shapes import Members, ObjectShape
from nobody_sampler.constraints.json_schema.strings import Strings, encoded
from nobody_sampler.masking import languages, search
from nobody_sampler.masking.languages import Language
from nobody_sampler.masking.text import quote_body, spell
from nobody_sampler.masking.words import Exclusion
from nobody_sampler.masking.work import spend


class Variant(NamedTuple):
    """Some values of a key, and the `unlike` shapes that any of them breaks."""

    schema: Schema
    breaks: int = 0


@dataclass(frozen=True, slots=True)
class KeyClass:
    language: Language
    variants: list[Variant]

    def is_endless(self) -> bool:
        return self.language is languages.ANYTHING or search.has_length(self.language, 2**62, None)


class Progress(NamedTuple):
    """How far an object has come, without what no longer matters.

    Attributes:
        open: the named keys that may still come.
        missing: those that must.
        length: the members so far, counted only as far as a bound cares.
        unbroken: the `unlike` shapes that the object could still match.
        present: the keys so far that one of those requires.
        unused: for each class, its keys that have not come; None before the first.
    """

    open: int
    missing: int
    length: int
    unbroken: int
    present: int
    unused: tuple[Exclusion, ...] | None


Slot = tuple[int, int]  # (_NAMED, the key's index), or (a class's index, which of its new keys)
_NAMED = -1
_FEW_SHAPES = 4


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def spellings(text: str) -> set[bytes]:
    """A listed string after its opening quote, as `json.dumps` writes it with and without `ensure_ascii`."""
    if text.isascii() and "\x7f" not in text:
        return {quote_body(text)}
    return set() if encoded(text) is None else {quote_body(text), json.dumps(text)[1:].encode()}


class ObjectLayout:
    def __init__(self, context: Context, shape: ObjectShape) -> None:
        self.context, self.shape = context, shape
        declared = dict.fromkeys(name for each in shape.members if each.declares for name in each.properties)
        asked = [*shape.required, *(name for each in shape.members for name in each.properties)]
        asked += [name for other in shape.unlike for name in other.required]
        asked += [name for other in shape.unlike for each in other.members for name in each.properties]
        self.names = list(declared | dict.fromkeys(asked))
        self._indexes = {name: index for index, name in enumerate(self.names)}
        self.ordered = (1 << len(declared)) - 1 if context.options.key_order == "schema" else 0
        self._closed = (
            context.options.closed
            and any(each.declares for each in shape.members)
            and all(each.additional is None for each in shape.members)
        )
        self._patterns = list(
            dict.fromkeys(
                keys for s in (shape, *shape.unlike) for each in s.members for keys, _ in each.patterns
            )
        )
        spend(10 + 3 * len(self.names) + len(self.names) ** 2 // 10_000)  # the bit masks grow too
        with context.solver.lock:
            self.variants = [self._named_variants(name, name in declared) for name in self.names]
            self.classes = list(self._classes({}, languages.ANYTHING))
        self.needs = [self._mask(other.required) for other in shape.unlike]
        self.needed = self._mask([name for other in shape.unlike for name in other.required])
        self._most_counted = (
            shape.min_properties if shape.max_properties is None else shape.max_properties + 1
        )
        self._first_unused: tuple[Exclusion, ...] | None = None
        self._key_costs: dict[int, float] | None = None
        self._last_total: tuple[int, float] = 0, 1
        everything = (1 << len(self.names)) - 1
        self.start = Progress(
            everything, self._mask(shape.required), 0, (1 << len(shape.unlike)) - 1, 0, None
        )

    def _mask(self, names: list[str] | tuple[str, ...]) -> int:
        return sum(1 << self._indexes[name] for name in set(names))

    def _named_variants(self, name: str, declared: bool) -> list[Variant]:
        if not name.isascii() and encoded(name) is None:
            return []
        is_extra = self._closed and not declared and name not in self.shape.required
        if is_extra and not self._is_patterned(lambda keys: keys.holds(name)):
            return []
        return self._variants(lambda each, disputed: each.schemas_of(name, disputed))

    def _is_patterned(self, matches: Callable[[Strings], bool | None]) -> bool:
        return any(matches(keys) for each in self.shape.members for keys, _ in each.patterns)

    def _variants(self, schemas: Callable[[Members, bool], list[Schema]]) -> list[Variant]:
        """Split the values of a key by which `unlike` shapes they break."""
        algebra = self.context.algebra
        whole = algebra.all_of([schema for each in self.shape.members for schema in schemas(each, True)])
        variants: tuple[Variant, ...] = () if whole is NO_VALUE else (Variant(whole),)
        for index, other in enumerate(self.shape.unlike):
            asked = algebra.all_of([schema for each in other.members for schema in schemas(each, False)])
            if ~asked is not NO_VALUE:  # remembered, since each unique item adds one shape to the last's
                spend(3 + len(variants) // 16)
                variants = self.context.intern(_split, algebra, variants, asked, 1 << index)
        return list(variants)

    def _classes(self, matches: dict[Strings, bool], language: Language) -> Iterator[KeyClass]:
        """Split the other keys by one pattern after another. A key that readers dispute is left out."""
        if len(matches) == len(self._patterns):
            if variants := self._class_variants(matches):
                yield KeyClass(language, variants)
            return
        keys = self._patterns[len(matches)]
        for match in (True, False):
            spend(10)
            following = matches | {keys: match}
            if len(following) == len(self._patterns) and not self._class_variants(following):
                continue
            narrowed = languages.intersect([language, (keys if match else ~keys).language()])
            if not search.is_empty(narrowed):
                if not match and search.is_empty(languages.intersect([language, keys.language(outer=True)])):
                    narrowed = language
                yield from self._classes(following, narrowed)

    def _class_variants(self, matches: dict[Strings, bool]) -> list[Variant]:
        if self._closed and not self._is_patterned(matches.get):
            return []
        return self._variants(lambda each, disputed: each.schemas(None, matches.get, disputed))

    def live(self, variants: list[Variant]) -> list[Variant]:
        example = self.context.solver.example
        return [variant for variant in variants if example(variant.schema) is not None]

    def unused(self, progress: Progress) -> tuple[Exclusion, ...]:
        if progress.unused is not None:
            return progress.unused
        if self._first_unused is None:
            words = [word for name in self.names if (word := encoded(name)) is not None]
            self._first_unused = tuple(
                Exclusion(spell(each.language, quoted=True), quoted=True).plus(words) for each in self.classes
            )
        return self._first_unused

    def next_names(self, progress: Progress) -> int:
        """The named keys that may come now: in order, none may pass one that is required."""
        waiting = progress.missing & self.ordered
        return progress.open & (2 * (waiting & -waiting) - 1) if waiting else progress.open

    def after_name(self, progress: Progress, index: int, breaks: int) -> Progress:
        bit = 1 << index
        present = progress.present | bit & self.needed
        return self._after(progress, bit | (bit - 1) & self.ordered, present, breaks, progress.unused)

    def after_other(self, progress: Progress, class_index: int, key: bytes, breaks: int) -> Progress:
        unused = self.unused(progress)
        unused = (*unused[:class_index], unused[class_index].plus([key]), *unused[class_index + 1 :])
        return self._after(progress, self.ordered, progress.present, breaks, unused)

    def _after(
        self, progress: Progress, passed: int, present: int, breaks: int, unused: tuple[Exclusion, ...] | None
    ) -> Progress:
        still_open, unbroken = progress.open & ~passed, progress.unbroken & ~breaks
        for index in bits(unbroken) if unbroken else ():
            if self.needs[index] & ~(present | still_open):  # a key that it requires can no longer come
                unbroken &= ~(1 << index)
        count = min(progress.length + 1, self._most_counted)
        return Progress(still_open, progress.missing & ~passed, count, unbroken, unbroken and present, unused)

    def is_easy(self, progress: Progress) -> bool:
        """Is writing the missing keys all there is to do, whichever member comes next?"""
        shape = self.shape
        return (
            not progress.unbroken
            and shape.max_properties is None
            and (
                not shape.min_properties
                or progress.length + progress.missing.bit_count() >= shape.min_properties
            )
        )

    def can_close(self, progress: Progress) -> bool:
        return (
            not progress.missing
            and progress.length >= self.shape.min_properties
            and (
                not progress.unbroken
                or all(self.needs[i] & ~progress.present for i in bits(progress.unbroken))
            )
        )

    def cost_of_keys(self, missing: int) -> float:
        """The length of the ending that writes just these named keys."""
        if self._key_costs is None:
            marks = len(self.context.marks.comma_text + self.context.marks.colon_text) + 1
            self._key_costs = {
                index: marks + len(quote_body(self.names[index])) + _cheapest(self.live(self.variants[index]))
                for index in bits(self.start.missing)
            }
        last, total = self._last_total  # each token of a member asks the same
        if missing != last:
            total = 1 + sum([cost for index, cost in self._key_costs.items() if missing >> index & 1])
            self._last_total = missing, total
        return total

    def new_keys(self, progress: Progress, class_index: int, count: int) -> list[str]:
        """Up to `count` keys of a class that may still come."""
        unused = self.unused(progress)[class_index]
        keys = search.strings(self.classes[class_index].language)
        return list(islice((key for key in keys if key.encode() not in unused), count))

    def ending(self, progress: Progress, opening: bytes | None = None) -> Example | None:
        """The rest of the object after a member, or all of it after `opening`; None if there is no way."""
        members = _Planner(self, progress).members()
        if members is None:
            return None
        marks = self.context.marks
        parts: list[bytes | Schema] = []
        for name, schema in members:
            parts += marks.comma_text + b'"' + quote_body(name) + marks.colon_text, schema
        if opening is not None:
            first = parts.pop(0) if parts else marks.comma_text
            assert isinstance(first, bytes)
            parts.insert(0, opening + first.removeprefix(marks.comma_text))
        return Example.of([*parts, b"}"])


class _Planner:
    """Searches for members that finish an object. A plan maps each slot to the shapes that it must break."""

    def __init__(self, layout: ObjectLayout, progress: Progress) -> None:
        self._layout, self._progress = layout, progress
        self._keys: dict[int, list[str]] = {}

    def members(self) -> list[tuple[str, Schema]] | None:
        required = {(_NAMED, index): 0 for index in bits(self._progress.missing)}
        spend(3 + 2 * len(required))
        if None in [self._best(slot, 0) for slot in required]:
            return None
        plan = self._complete(required, 0)
        if plan is None:
            return None
        return [(self._key(slot) or "", self._best(slot, plan[slot]) or NO_VALUE) for slot in sorted(plan)]

    def _key(self, slot: Slot) -> str | None:
        kind, index = slot
        if kind == _NAMED:
            return self._layout.names[index]
        if index >= len(self._keys.get(kind, ())):
            self._keys[kind] = self._layout.new_keys(self._progress, kind, 2 * index + 1)
        return self._keys[kind][index] if index < len(self._keys[kind]) else None

    def _best(self, slot: Slot, breaking: int) -> Schema | None:
        """The schema with the shortest example among those that break some shapes."""
        layout = self._layout
        variants = layout.variants[slot[1]] if slot[0] == _NAMED else layout.classes[slot[0]].variants
        spend(len(variants))
        fitting = layout.live([variant for variant in variants if variant.breaks & breaking == breaking])
        return min((variant.schema for variant in fitting), key=size_of, default=None)

    def _new_slots(self, plan: dict[Slot, int], without: int) -> list[Slot]:
        slots = [
            (_NAMED, index) for index in bits(self._progress.open & ~without) if (_NAMED, index) not in plan
        ]
        for kind in range(len(self._layout.classes)):
            slot = (kind, sum(used[0] == kind for used in plan))
            if self._best(slot, 0) is not None and self._key(slot) is not None:
                slots.append(slot)
        return slots

    def _complete(self, plan: dict[Slot, int], declined: int) -> dict[Slot, int] | None:
        """Extend a plan until nothing is wanting, without adding the named keys `declined`."""
        layout, progress = self._layout, self._progress
        count = progress.length + len(plan)
        most = layout.shape.max_properties
        if most is not None and max(count, layout.shape.min_properties) > most:
            return None
        present, unbroken = progress.present, progress.unbroken
        if unbroken:
            spend(5 + len(plan))
            for (kind, index), breaking in plan.items():
                present |= (kind == _NAMED) << index
                unbroken &= ~breaking
            matched = [1 << index for index in bits(unbroken) if not layout.needs[index] & ~present]
            if matched:
                return self._break_one(plan, declined, matched)
        return plan if count >= layout.shape.min_properties else self._fill(plan, declined)

    def _break_one(self, plan: dict[Slot, int], declined: int, matched: list[int]) -> dict[Slot, int] | None:
        """Break the shape that there are fewest ways to break; or many at once, if one member can."""
        if len(matched) > _FEW_SHAPES:
            for slot, breaking in plan.items():
                at_once = plan | {slot: breaking | sum(matched)}
                if self._best(slot, at_once[slot]) and (found := self._complete(at_once, declined)):
                    return found
        slots = [*plan, *self._new_slots(plan, declined)]
        ways = [
            [(s, plan.get(s, 0) | bit) for s in slots if self._best(s, plan.get(s, 0) | bit)]
            for bit in matched
        ]
        for slot, breaking in min(ways, key=len):
            if (found := self._complete(plan | {slot: breaking}, declined)) is not None:
                return found
        return None

    def _fill(self, plan: dict[Slot, int], declined: int) -> dict[Slot, int] | None:
        """Add members until there are enough: first those that can make no `unlike` shape match."""
        layout = self._layout
        wanted = layout.shape.min_properties - self._progress.length
        risky = layout.needed if self._progress.unbroken else 0
        filled = dict(plan)
        slots = [slot for slot in self._new_slots(plan, declined) if self._best(slot, 0)]
        for kind, index in sorted(slots, key=lambda slot: size_of(self._best(slot, 0))):
            if kind == _NAMED and not risky >> index & 1 and len(filled) < wanted:
                filled[kind, index] = 0
            while kind != _NAMED and len(filled) < wanted and self._key((kind, index)) is not None:
                filled[kind, index] = 0
                index += 1
        if len(filled) >= wanted:
            return filled
        for kind, index in slots:
            if kind == _NAMED and risky >> index & 1:
                if (found := self._complete(plan | {(kind, index): 0}, declined)) is not None:
                    return found
                declined |= 1 << index
        return None


def _split(algebra: Algebra, variants: tuple[Variant, ...], asked: Schema, bit: int) -> tuple[Variant, ...]:
    """Part the values that are as `asked` from those that break the shape `bit`."""
    parted: list[Variant] = []
    for schema, breaks in variants:
        spend(5)
        alike = algebra.all_of([schema, asked])
        if algebra.is_surely_empty(alike):
            parted.append(Variant(schema, breaks | bit))
        elif algebra.is_surely_empty(unlike := algebra.all_of([schema, ~asked])):
            parted.append(Variant(schema, breaks))
        else:
            parted += Variant(alike, breaks), Variant(unlike, breaks | bit)
    return tuple(parted)


def _cheapest(variants: list[Variant]) -> float:
    example = min((variant.schema for variant in variants), key=size_of).example
    assert example is not None
    return example.cost()
