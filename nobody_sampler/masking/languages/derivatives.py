"""Regular languages over characters, stepped by derivatives (Brzozowski 1964).

The derivative of a language by a character is what may follow that character: that of `ab{2,5}` by "a" is
`b{2,5}`, and that of `b{2,5}` by "b" is `b{1,4}`. The constructors here simplify and intern their results,
so the derivatives of a language are the states of a finite automaton.

`intersect` and `complement` can give a language that is empty without looking it: `search` tells.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from nobody_sampler.caches import PROCESS, Table, intern
from nobody_sampler.work import spend

from .charset import EVERY_CHAR, CharSet, joined_blocks, partition

Steps = tuple[tuple[CharSet, "Language"], ...]

_steps: Table[Language, Steps] = Table(PROCESS, 150, 70)


class Language:
    """A set of strings. A front end may add kinds of its own, built with `intern`.

    Attributes:
        nullable: it holds the empty string.
        least: no string in it is shorter.
        plain: it is built without `intersect` and `complement`, so it is not empty and `least` is exact.
    """

    __slots__ = ("least", "nullable", "plain")
    nullable: bool
    least: int
    plain: bool

    def steps(self) -> Steps:
        """Disjoint sets of first characters, each with its derivative, which may be empty in disguise."""
        found = _steps[self]
        if found is None:
            found = self._derive()
            spend(3 + len(found))
            _steps.put(self, found, len(found))
        return found

    def _derive(self) -> Steps:
        return ()

    def parts(self) -> Iterable[Language | CharSet]:
        """What it is built from. Characters that no part tells apart must behave alike."""
        return ()


def overlay(steps: Iterable[tuple[CharSet, Language]], join: Callable[[list[Language]], Language]) -> Steps:
    """Make overlapping steps disjoint: each character leads to the `join` of all its targets."""
    targets: dict[CharSet, list[Language]] = {}
    for charset, target in steps:
        targets.setdefault(charset, []).append(target)
    groups = list(targets.values())
    disjoint = []
    for block, members in partition(list(targets)):
        joined = [target for index in members for target in groups[index]]
        spend(1 + len(joined))
        disjoint.append((block, join(joined)))
    return merged_steps(disjoint)


def merged_steps(disjoint: Iterable[tuple[CharSet, Language]]) -> Steps:
    """One step for each target that is not `EMPTY`."""
    merged: dict[Language, list[CharSet]] = {}
    for block, target in disjoint:
        merged.setdefault(target, []).append(block)
    merged.pop(EMPTY, None)
    return tuple(
        (blocks[0] if len(blocks) == 1 else joined_blocks(blocks), target)
        for target, blocks in merged.items()
    )


class _Constant(Language):
    __slots__ = ()

    def __init__(self, nullable: bool) -> None:
        self.nullable = self.plain = nullable
        self.least = 0


class Chars(Language):
    __slots__ = ("charset",)

    def __init__(self, charset: CharSet) -> None:
        self.charset = charset
        self.nullable, self.least, self.plain = False, 1, True

    def _derive(self) -> Steps:
        return ((self.charset, EPSILON),)

    def parts(self) -> Iterable[CharSet]:
        return (self.charset,)


class Literal(Language):
    """`text[start:]`, kept whole so that a long text costs nothing until it is read."""

    __slots__ = ("start", "text")

    def __init__(self, text: str, start: int) -> None:
        self.text, self.start = text, start
        self.nullable, self.least, self.plain = False, len(text) - start, True

    def _derive(self) -> Steps:
        code = ord(self.text[self.start])
        rest = intern(Literal, self.text, self.start + 1) if self.least > 1 else EPSILON
        return ((CharSet((code, code + 1)), rest),)

    def parts(self) -> Iterable[CharSet]:
        return [CharSet((code, code + 1)) for code in map(ord, set(self.text[self.start :]))]


class Concatenation(Language):
    """`head` then `tail`. The head is never itself a `Concatenation`."""

    __slots__ = ("head", "tail")

    def __init__(self, head: Language, tail: Language) -> None:
        self.head, self.tail = head, tail
        self.nullable = head.nullable and tail.nullable
        self.least = head.least + tail.least
        self.plain = head.plain and tail.plain

    def _derive(self) -> Steps:
        steps: list[tuple[CharSet, Language]] = []
        rest: Language = self
        while isinstance(rest, Concatenation):
            steps += [(charset, _prepend(target, rest.tail)) for charset, target in rest.head.steps()]
            if not rest.head.nullable:
                return tuple(steps) if rest is self else overlay(steps, union)
            rest = rest.tail
        return overlay([*steps, *rest.steps()], union)

    def parts(self) -> Iterable[Language]:
        return self.head, self.tail


class Repetition(Language):
    __slots__ = ("body", "high", "low")

    def __init__(self, body: Language, low: int, high: int | None) -> None:
        self.body, self.low, self.high = body, low, high
        self.nullable, self.least, self.plain = low == 0, low * body.least, body.plain

    def after_one(self) -> Language:
        """What may follow one string of the body."""
        return repeat(self.body, *_one_less(self.low, self.high))

    def _derive(self) -> Steps:
        rest = self.after_one()
        return tuple((charset, _prepend(target, rest)) for charset, target in self.body.steps())

    def parts(self) -> Iterable[Language]:
        return (self.body,)


class Union(Language):
    __slots__ = ("members",)

    def __init__(self, members: frozenset[Language]) -> None:
        self.members = members
        self.nullable = any(member.nullable for member in members)
        self.least = min(member.least for member in members)
        self.plain = all(member.plain for member in members)
        PROCESS.hold(None, 200 + 60 * len(members))

    def _derive(self) -> Steps:
        return overlay((step for member in self.members for step in member.steps()), union)

    def parts(self) -> Iterable[Language]:
        return self.members


class Intersection(Language):
    __slots__ = ("members",)

    def __init__(self, members: frozenset[Language]) -> None:
        self.members = members
        self.nullable = all(member.nullable for member in members)
        self.least = max(member.least for member in members)
        self.plain = False
        PROCESS.hold(None, 200 + 60 * len(members))

    def _derive(self) -> Steps:
        def in_all(targets: list[Language]) -> Language:
            return intersect(targets) if len(targets) == len(self.members) else EMPTY

        return overlay((step for member in self.members for step in member.steps()), in_all)

    def parts(self) -> Iterable[Language]:
        return self.members


class Complement(Language):
    __slots__ = ("body",)

    def __init__(self, body: Language) -> None:
        self.body = body
        self.nullable, self.least, self.plain = not body.nullable, int(body.nullable), False

    def _derive(self) -> Steps:
        return overlay([(EVERY_CHAR, EMPTY), *self.body.steps()], lambda targets: complement(union(targets)))

    def parts(self) -> Iterable[Language | CharSet]:
        return self.body, EVERY_CHAR


class Sized(Language):
    """The strings of `body` that have from `low` to `high` characters."""

    __slots__ = ("body", "high", "low")

    def __init__(self, body: Language, low: int, high: int | None) -> None:
        self.body, self.low, self.high = body, low, high
        self.nullable, self.least, self.plain = low == 0 and body.nullable, max(low, body.least), False

    def _derive(self) -> Steps:
        bounds = _one_less(self.low, self.high)
        steps = ((charset, sized(target, *bounds)) for charset, target in self.body.steps())
        return tuple(step for step in steps if step[1] is not EMPTY)

    def parts(self) -> Iterable[Language]:
        return (self.body,)


EMPTY: Language = _Constant(nullable=False)  # no string at all
EPSILON: Language = _Constant(nullable=True)  # only the empty string
# These two are not interned, since `is` must still find them when the caches have been emptied.
ANY_CHAR: Language = Chars(EVERY_CHAR)
ANYTHING: Language = Repetition(ANY_CHAR, 0, None)


def _one_less(low: int, high: int | None) -> tuple[int, int | None]:
    return max(low - 1, 0), None if high is None else high - 1


def tighter(first: int | None, second: int | None) -> int | None:
    """The lower of two upper bounds, where None is no bound."""
    return second if first is None else first if second is None else min(first, second)


def chars(charset: CharSet) -> Language:
    """One character of a set."""
    if charset and charset.bounds[-1] > 0xD800:
        charset &= EVERY_CHAR
        if charset == EVERY_CHAR:
            return ANY_CHAR
    return intern(Chars, charset) if charset else EMPTY


def literal(text: str) -> Language:
    """Exactly `text`; empty if it holds a lone surrogate, which cannot be written."""
    if len(text) <= 1:
        return chars(CharSet.of(text)) if text else EPSILON
    writable = text.isascii() or all(ord(char) in EVERY_CHAR for char in set(text))
    return intern(Literal, text, 0) if writable else EMPTY


def concat(parts: Iterable[Language]) -> Language:
    result = EPSILON
    for part in reversed(list(parts)):
        result = _prepend(part, result)
    return result


def _prepend(head: Language, tail: Language) -> Language:
    if head is EPSILON or tail is EMPTY:
        return tail
    if tail is EPSILON or head is EMPTY:
        return head
    heads = []
    while isinstance(head, Concatenation):
        heads.append(head.head)
        head = head.tail
    spend(len(heads))
    for part in (head, *reversed(heads)):
        if not (part.nullable and tail is ANYTHING):
            tail = intern(Concatenation, part, tail)
    return tail


def repeat(body: Language, low: int = 0, high: int | None = None) -> Language:
    """From `low` to `high` strings of `body`; None is no bound."""
    if high is not None and high < low:
        return EMPTY
    if high == 0 or body is EPSILON:
        return EPSILON
    if body is EMPTY:
        return EMPTY if low else EPSILON
    if body.nullable:
        low = 0
    if high == 1 and (low == 1 or body.nullable):
        return body
    if isinstance(body, Repetition) and body.low <= 1:  # such nested counts leave no gaps
        most = None if high is None or body.high is None else high * body.high
        return repeat(body.body, low * body.low, most)
    return ANYTHING if body is ANY_CHAR and not low and high is None else intern(Repetition, body, low, high)


def union(languages: Iterable[Language]) -> Language:
    given = set(languages) - {EMPTY}
    if len(given) == 1:
        return given.pop()
    members: set[Language] = set()
    for language in given:
        if isinstance(language, Union):
            spend(len(language.members))
            members |= language.members
        else:
            members.add(language)
    if len(members) > 1:
        if ANYTHING in members:
            return ANYTHING
        _merge_alike(members)
    if len(members) <= 1:
        return members.pop() if members else EMPTY
    return intern(Union, frozenset(members))


def _merge_alike(members: set[Language]) -> None:
    """Join single characters into one set, and `h r{a,b} t` with `h r{c,d} t` where the counts touch.

    Without the second, the states of an ambiguous repeat would grow with the text.
    """
    singles = [member for member in members if isinstance(member, Chars)]
    if len(singles) > 1:
        members.difference_update(singles)
        members.add(chars(CharSet.of_ranges(r for single in singles for r in single.charset.ranges())))
    counted: dict[tuple[Language, Language, Language], list[tuple[Repetition, Language]]] = {}
    for member in members:
        first, rest = _uncons(member)
        second, tail = _uncons(rest)
        if isinstance(first, Repetition):
            counted.setdefault((EPSILON, first.body, rest), []).append((first, member))
        if isinstance(second, Repetition):
            counted.setdefault((first, second.body, tail), []).append((second, member))
    for (head, body, tail), group in counted.items():
        group = sorted((pair for pair in group if pair[1] in members), key=lambda pair: pair[0].low)
        if len(group) > 1:
            members.difference_update(member for _, member in group)
            spans = _joined_spans([counter for counter, _ in group])
            members.update(concat([head, repeat(body, low, high), tail]) for low, high in spans)


def _uncons(language: Language) -> tuple[Language, Language]:
    return (language.head, language.tail) if isinstance(language, Concatenation) else (language, EPSILON)


def _joined_spans(ascending: Sequence[Repetition]) -> list[tuple[int, int | None]]:
    spans = [(ascending[0].low, ascending[0].high)]
    for counter in ascending[1:]:
        low, high = spans[-1]
        if high is not None and counter.low > high + 1:
            spans.append((counter.low, counter.high))
        elif high is not None:
            spans[-1] = (low, None if counter.high is None else max(high, counter.high))
    return spans


def intersect(languages: Iterable[Language]) -> Language:
    """A count of characters, as in `[a-z]{1,250}`, becomes a size, so that it multiplies no states."""
    members: set[Language] = set()
    low, high = 0, None
    for language in languages:
        if isinstance(language, Sized) or (isinstance(language, Repetition) and _is_counted_run(language)):
            low, high = max(low, language.low), tighter(high, language.high)
            language = language.body if isinstance(language, Sized) else repeat(language.body)
        members |= language.members if isinstance(language, Intersection) else {language}
    members.discard(ANYTHING)
    if EMPTY in members or any(isinstance(m, Complement) and m.body in members for m in members):
        return EMPTY
    if EPSILON in members:
        return EPSILON if low == 0 and all(member.nullable for member in members) else EMPTY
    if len(members) <= 1:
        return sized(members.pop() if members else ANYTHING, low, high)
    return sized(intern(Intersection, frozenset(members)), low, high)


def _is_counted_run(run: Repetition) -> bool:
    return isinstance(run.body, Chars) and (run.low > 0 or run.high is not None)


def complement(language: Language) -> Language:
    if language is EMPTY or language is ANYTHING:
        return EMPTY if language is ANYTHING else ANYTHING
    if isinstance(language, Repetition) and language.body is ANY_CHAR:
        longer = EMPTY if language.high is None else repeat(ANY_CHAR, language.high + 1)
        return union([repeat(ANY_CHAR, 0, language.low - 1), longer])
    return language.body if isinstance(language, Complement) else intern(Complement, language)


def sized(body: Language, low: int, high: int | None) -> Language:
    """The strings of `body` that have from `low` to `high` characters."""
    if low <= body.least:
        low = 0
    if body is EMPTY or (low == 0 and high is None):
        return body
    if high is not None and high < max(low, body.least):
        return EMPTY
    if high == 0 or body is EPSILON:
        return EPSILON if body.nullable and low == 0 else EMPTY
    if isinstance(body, Sized):
        return sized(body.body, max(low, body.low), tighter(high, body.high))
    if isinstance(body, Repetition) and isinstance(body.body, Chars):
        return repeat(body.body, max(low, body.low), tighter(high, body.high))
    return intern(Sized, body, low, high)


def takes_any_prefix(language: Language) -> bool:
    """Does it show that every text can be extended to one of its strings?"""
    members = language.members if isinstance(language, Union) else [language]
    return any(
        isinstance(member, Concatenation) and member.head is ANYTHING and member.plain for member in members
    )


def charsets(languages: Iterable[Language]) -> set[CharSet]:
    """Every set of characters that these languages are built from."""
    seen: set[Language | CharSet] = set(languages)
    pending = list(seen)
    while pending:
        part = pending.pop()
        if isinstance(part, Language):
            new = set(part.parts()) - seen
            seen |= new
            pending += new
    return {part for part in seen if isinstance(part, CharSet)}
