"""The keys of an object shape, what each may hold, and how far an object has come.

Take `{"properties": {"a": ..., "b": ...}, "required": ["b"], "patternProperties": {"^x": ...}}`. The keys "a"
and "b" are *named*. The others fall into two *classes*: those that start with x, and the rest. After "a", the
`ObjectProgress` says that "b" is still open and still missing. Sets of named keys are bit masks.

Under `not` or `oneOf` an object must also be *unlike* some shapes. A member *breaks* such a shape when its
value is one that the shape forbids, and the object may close only once it can match none of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from nobody_sampler.masking import languages
from nobody_sampler.masking.automata import Exclusion, Quoted, StringExclusion, spell
from nobody_sampler.masking.languages import Language
from nobody_sampler.work import spend

from ..algebra.normal_form import Algebra
from ..values.shapes import NO_VALUE, Members, ObjectShape, Schema
from ..values.string_sets import Strings, encoded
from .context import Context
from .rivals import Rivals


class Variant(NamedTuple):
    """Some values of a key, and the `unlike` shapes that any of them breaks."""

    schema: Schema
    breaks: int = 0


@dataclass(frozen=True, slots=True)
class KeyClass:
    language: Language
    variants: Sequence[Variant]

    def is_endless(self) -> bool:
        return self.language is languages.ANYTHING or languages.has_length(self.language, 2**62, None)


class ObjectProgress(NamedTuple):
    """How far an object has come, without what no longer matters.

    Attributes:
        open: the named keys that may still come.
        missing: those that must.
        length: the members so far, counted only as far as a bound cares.
        unbroken: the `unlike` shapes that the object could still match.
        present: the keys so far that one of those requires.
        unused: for each class, its keys that have not come; None before the first.
        rivals: under `uniqueItems`, the earlier objects that this one could still become.
    """

    open: int
    missing: int
    length: int
    unbroken: int
    present: int
    unused: tuple[Exclusion, ...] | None
    rivals: Rivals | None = None


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class ObjectKeys:
    def __init__(self, context: Context, shape: ObjectShape) -> None:
        self.context, self.shape = context, shape
        declared = dict.fromkeys(name for each in shape.members if each.declares for name in each.properties)
        asked = [*shape.required, *(name for each in shape.members for name in each.properties)]
        asked += [name for other in shape.unlike for name in other.required]
        asked += [name for other in shape.unlike for each in other.members for name in each.properties]
        self.names = tuple(declared | dict.fromkeys(asked))
        self._indexes = {name: index for index, name in enumerate(self.names)}
        order = context.options.key_order
        self._in_line = (1 << len(declared)) - 1 if order == "schema" else 0  # none may follow a later key
        self._in_turn = self._mask(_always_required(shape)) if order == "required" else 0
        self._closed = context.options.closed and shape.can_be_closed()
        self._patterns = tuple(
            dict.fromkeys(
                keys for s in (shape, *shape.unlike) for each in s.members for keys, _ in each.patterns
            )
        )
        spend(10 + 3 * len(self.names) + len(self.names) ** 2 // 10_000)  # the bit masks grow too
        with context.solver.lock:
            named = [self._named_variants(name, name in declared) for name in self.names]
            self.classes = tuple(self._classes({}, languages.ANYTHING))
        # Most keys have one variant, which breaks nothing. Its schema alone spares the collector two objects.
        self._named = [each[0].schema if len(each) == 1 and not each[0].breaks else each for each in named]
        self.needs = tuple(self._mask(other.required) for other in shape.unlike)
        self.needed = self._mask([name for other in shape.unlike for name in other.required])
        self._most_counted = (
            shape.min_properties if shape.max_properties is None else shape.max_properties + 1
        )
        self._first_unused: tuple[Exclusion, ...] | None = None
        everything = (1 << len(self.names)) - 1
        self.start = ObjectProgress(
            everything, self._mask(shape.required), 0, (1 << len(shape.unlike)) - 1, 0, None
        )

    def _mask(self, names: Sequence[str]) -> int:
        return sum(1 << self._indexes[name] for name in set(names))

    def _named_variants(self, name: str, declared: bool) -> Sequence[Variant]:
        if not name.isascii() and encoded(name) is None:
            return ()
        is_extra = self._closed and not declared and name not in self.shape.required
        if is_extra and not self._is_patterned(lambda keys: keys.holds(name)):
            return ()
        return self._variants(lambda each, disputed: each.schemas_of(name, disputed))

    def _is_patterned(self, matches: Callable[[Strings], bool | None]) -> bool:
        return any(matches(keys) for each in self.shape.members for keys, _ in each.patterns)

    def _variants(self, schemas: Callable[[Members, bool], list[Schema]]) -> Sequence[Variant]:
        """Split the values of a key by which `unlike` shapes they break."""
        algebra = self.context.algebra
        whole = algebra.all_of([schema for each in self.shape.members for schema in schemas(each, True)])
        variants: tuple[Variant, ...] = () if whole is NO_VALUE else (Variant(whole),)
        for index, other in enumerate(self.shape.unlike):
            asked = algebra.all_of([schema for each in other.members for schema in schemas(each, False)])
            if ~asked is not NO_VALUE:  # remembered, since each unique item adds one shape to the last's
                spend(3 + len(variants) // 16)
                variants = self.context.intern(_split, algebra, variants, asked, 1 << index)
        return variants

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
            if not languages.is_empty(narrowed):
                if not match and languages.is_empty(
                    languages.intersect([language, keys.language(outer=True)])
                ):
                    narrowed = language
                yield from self._classes(following, narrowed)

    def _class_variants(self, matches: dict[Strings, bool]) -> Sequence[Variant]:
        if self._closed and not self._is_patterned(matches.get):
            return ()
        return self._variants(lambda each, disputed: each.schemas(None, matches.get, disputed))

    def live(self, variants: Sequence[Variant]) -> list[Variant]:
        example = self.context.solver.example
        return [variant for variant in variants if example(variant.schema) is not None]

    def variants(self, index: int) -> list[Variant]:
        """The variants of a named key that have a value."""
        if isinstance(named := self._named[index], Schema):
            return [Variant(named)] if self.context.solver.example(named) else []
        return self.live(named)

    def member_schemas(self) -> Iterator[Schema]:
        """Every schema that a member can be read by, whether or not it has a value."""
        for each in (*self._named, *(keys.variants for keys in self.classes)):
            yield from [each] if isinstance(each, Schema) else (variant.schema for variant in each)

    def unused(self, progress: ObjectProgress) -> tuple[Exclusion, ...]:
        if progress.unused is not None:
            return progress.unused
        if self._first_unused is None:
            words = [word for name in self.names if (word := encoded(name)) is not None]
            self._first_unused = tuple(
                StringExclusion(spell(each.language, Quoted)).plus(words) for each in self.classes
            )
        return self._first_unused

    def next_names(self, progress: ObjectProgress) -> int:
        """The named keys that may come now. One that keeps an order waits for the missing ones before it."""
        if missing := progress.missing & self._in_line:
            return progress.open & (2 * (missing & -missing) - 1)
        return progress.open & ~self.waiting(progress)

    def waiting(self, progress: ObjectProgress) -> int:
        """Under `key_order="required"`, the required keys whose turn has not come."""
        missing = progress.missing & self._in_turn
        return missing & missing - 1

    def takes_others(self, progress: ObjectProgress) -> bool:
        """May a key that the schema does not name come now?"""
        return bool(self.classes) and not progress.missing & self._in_line

    def after_name(self, progress: ObjectProgress, index: int, breaks: int) -> ObjectProgress:
        bit = 1 << index
        present = progress.present | bit & self.needed
        return self._after(progress, bit | (bit - 1) & self._in_line, present, breaks, progress.unused)

    def after_other(
        self, progress: ObjectProgress, class_index: int, key: bytes, breaks: int
    ) -> ObjectProgress:
        unused = self.context.intern(_without_key, self.unused(progress), class_index, key)
        return self._after(progress, self._in_line, progress.present, breaks, unused)

    def _after(
        self,
        progress: ObjectProgress,
        passed: int,
        present: int,
        breaks: int,
        unused: tuple[Exclusion, ...] | None,
    ) -> ObjectProgress:
        still_open, unbroken = progress.open & ~passed, progress.unbroken & ~breaks
        for index in bits(unbroken) if unbroken else ():
            if self.needs[index] & ~(present | still_open):  # a key that it requires can no longer come
                unbroken &= ~(1 << index)
        count = min(progress.length + 1, self._most_counted)
        return ObjectProgress(
            still_open, progress.missing & ~passed, count, unbroken, unbroken and present, unused
        )

    def is_easy(self, progress: ObjectProgress) -> bool:
        """Is writing the missing keys all there is to do, whichever member comes next?"""
        shape = self.shape
        return (
            not (progress.unbroken or progress.rivals)
            and shape.max_properties is None
            and (
                not shape.min_properties
                or progress.length + progress.missing.bit_count() >= shape.min_properties
            )
        )

    def can_close(self, progress: ObjectProgress) -> bool:
        return (
            not progress.missing
            and progress.length >= self.shape.min_properties
            and (
                not progress.unbroken
                or all(self.needs[i] & ~progress.present for i in bits(progress.unbroken))
            )
            and not (progress.rivals and progress.rivals.forbid_closing())
        )

    def new_keys(self, progress: ObjectProgress, class_index: int) -> Iterator[str]:
        """The keys of a class that may still come, short ones first."""
        unused = self.unused(progress)[class_index]
        return (
            key for key in languages.strings(self.classes[class_index].language) if key.encode() not in unused
        )

    def first_new_key(self, progress: ObjectProgress, class_index: int) -> str | None:
        language, unused = self.classes[class_index].language, self.unused(progress)[class_index]
        return next(iter(self.context.intern(_first_key, language, unused)), None)


def _first_key(language: Language, unused: Exclusion) -> list[str]:
    return list(islice((key for key in languages.strings(language) if key.encode() not in unused), 1))


def _always_required(shape: ObjectShape) -> list[str]:
    """The keys that are required by the schema that declares them first.

    One that only a branch requires, as under `dependentRequired`, keeps no order. If it did, writing a later
    key first would rule out that branch, and with it keys that the model has yet to write.
    """
    is_required: dict[str, bool] = {}
    for each in reversed(shape.members):
        required = set(each.required)
        is_required |= {name: name in required for name in each.properties if each.declares}
    return [name for name, always in is_required.items() if always]


def _without_key(unused: tuple[Exclusion, ...], class_index: int, key: bytes) -> tuple[Exclusion, ...]:
    return *unused[:class_index], unused[class_index].plus([key]), *unused[class_index + 1 :]


def _split(algebra: Algebra, variants: tuple[Variant, ...], asked: Schema, bit: int) -> tuple[Variant, ...]:
    """Divide a key's values by whether they satisfy `asked`, which the `unlike` shape number `bit` asks.

    If the key holds an integer and `asked` is "at most 5", the variants are the integers up to 5, and those
    above 5. The second has `bit` set in its `breaks`: an object with such a value cannot match that shape.
    """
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
