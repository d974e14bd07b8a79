"""Questions about a language that take a search of its derivatives: is it empty, what is in it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import count

from nobody_sampler.caches import PROCESS, Table
from nobody_sampler.work import spend

from .charset import CharSet
from .derivatives import (
    EMPTY,
    Chars,
    Concatenation,
    Language,
    Literal,
    Repetition,
    Sized,
    Steps,
    Union,
    sized,
)

_READABLE = CharSet.of_ranges([(ord("0"), ord("9")), (ord("a"), ord("z"))])

_empty: Table[Language, bool] = Table(PROCESS, 60)
_shortest: Table[Language, str] = Table(PROCESS, 120, 1)
# Whether a string has each length so far, and the length from which that list repeats, once it is known.
_lengths: Table[Language, tuple[list[bool], int | None]] = Table(PROCESS, 200, 8)


def derivative(language: Language, code: int) -> Language:
    """What may follow one character."""
    for charset, target in language.steps():
        if code in charset:
            return target
    return EMPTY


def contains(language: Language, text: str) -> bool:
    for code in map(ord, text):
        language = derivative(language, code)
        if language is EMPTY:
            return False
    return language.nullable


def states(language: Language, most: int | None = None) -> list[Language] | None:
    """The language and all its derivatives; None if there are more than `most`."""
    found, seen = [language], {language}
    for state in found:
        spend(1 + len(state.steps()))
        for _, target in state.steps():
            if target not in seen:
                seen.add(target)
                found.append(target)
        if most is not None and len(found) > most:
            return None
    return found


def live_steps(language: Language) -> Steps:
    """The steps after which a string can still be finished."""
    steps = language.steps()
    return steps if language.plain else tuple(step for step in steps if not is_empty(step[1]))


def is_empty(language: Language) -> bool:
    if language.plain or language.nullable:
        return False
    known = _empty[language]
    if known is None:
        if isinstance(language, Sized):
            known = not has_length(language.body, language.low, language.high)
        elif isinstance(language, Concatenation):
            known = any(map(is_empty, factors(language)))
        elif isinstance(language, Union):
            known = all(map(is_empty, language.members))
        elif isinstance(language, Repetition):
            known = is_empty(language.body)
        else:
            known = _search_finds_nothing(language)
        _empty.put(language, known)
    return known


def factors(language: Language) -> Iterator[Language]:
    """The parts of a concatenation, in order."""
    while isinstance(language, Concatenation):
        yield language.head
        language = language.tail
    yield language


def _search_finds_nothing(start: Language) -> bool:
    parents: dict[Language, Language | None] = {start: None}
    queue = [(start.least, 0, start)]
    while queue:
        language = heapq.heappop(queue)[2]
        for _, target in language.steps():
            spend(2)
            if target in parents:
                continue
            known = False if target.plain or target.nullable else _empty[target]
            if known is False:
                on_path: Language | None = language
                while on_path is not None:
                    _empty.put(on_path, False)
                    on_path = parents[on_path]
                return False
            if known is None:
                parents[target] = language
                heapq.heappush(queue, (target.least, -len(parents), target))
    for language in parents:
        _empty.put(language, True)
    return True


def has_length(language: Language, low: int, high: int | None) -> bool:
    """Does it hold a string of `low` to `high` characters?"""
    if high is not None and high < max(low, language.least):
        return False
    if low <= language.least and (language.plain or language.nullable):
        return True
    if isinstance(language, Repetition) and isinstance(language.body, Chars):
        return language.high is None or language.high >= low
    if is_empty(language):
        return False
    if low <= language.least and high is None:
        return True
    if low <= (least := len(shortest(language))):
        return high is None or least <= high
    return _some_length(language, low, high)


def _some_length(language: Language, low: int, high: int | None) -> bool:
    """Follow the set of states after 0, 1, 2... characters, which sooner or later repeats."""
    ends, cycle_start = _lengths[language] or ([], None)
    if cycle_start is None and not _settles(ends, low, high):
        ends, level = [], frozenset([language])
        seen: dict[frozenset[Language], int] = {}
        goal = max(2 * low, 32)  # look further than asked, as the next question will be similar
        while level not in seen and not (len(ends) > goal and _settles(ends, low, high)):
            seen[level] = len(ends)
            ends.append(any(state.nullable for state in level))
            spend(4 * len(level))
            level = frozenset(target for state in level for _, target in live_steps(state))
        cycle_start = seen.get(level)
        _lengths.put(language, (ends, cycle_start), len(ends))
    if cycle_start is None:
        return any(ends[low : None if high is None else high + 1])
    period = len(ends) - cycle_start
    last = max(low, cycle_start) + period if high is None else min(high, max(low, cycle_start) + period)
    return any(
        ends[length if length < cycle_start else cycle_start + (length - cycle_start) % period]
        for length in range(low, last + 1)
    )


def _settles(ends: list[bool], low: int, high: int | None) -> bool:
    return (high is not None and high < len(ends)) or any(ends[low:])


def shortest(language: Language) -> str:
    """A shortest string of a language that is not empty; always the same one."""
    if language.nullable:
        return ""
    spend(1 + language.least // 64)
    if isinstance(language, Chars):
        return chr(language.charset.example())
    if isinstance(language, Literal):
        return language.text[language.start :]
    if isinstance(language, Repetition):
        return shortest(language.body) * language.low
    if isinstance(language, Concatenation):
        return "".join(map(shortest, factors(language)))
    found = _shortest[language]
    if found is None:
        if isinstance(language, Union) and language.plain:
            found = min(shortest(member) for member in language.members if member.least == language.least)
        elif isinstance(language, Sized):
            found = _shortest_sized(language)
        else:
            found = _shortest_by_search(language)
        _shortest.put(language, found, len(found))
    return found


def _readable_first(steps: Steps) -> list[tuple[str, Language]]:
    examples = [(chr(charset.example()), target) for charset, target in steps]
    return sorted(examples, key=lambda step: (not step[0].isascii(), not step[0].isalnum(), step[0]))


def _shortest_sized(language: Sized) -> str:
    body, low, text = language.body, language.low, []
    if len(direct := shortest(body)) >= low:
        return direct
    left = next(length for length in count(low) if has_length(body, length, length))
    while left:
        spend(4)
        left -= 1
        char, body = next(step for step in _readable_first(body.steps()) if has_length(step[1], left, left))
        text.append(char)
    return "".join(text)


def _shortest_by_search(start: Language) -> str:
    """A*, with `least` as the estimate; among equals the deepest goes first."""
    order = count()
    queue = [(start.least, 0, 0, "", start)]
    depths = {start: 0}
    while True:
        *_, text, language = heapq.heappop(queue)
        if language.nullable:
            return text
        depth = len(text) + 1
        for char, target in _readable_first(language.steps()):
            spend(3)
            if depth < depths.get(target, depth + 1):
                depths[target] = depth
                heapq.heappush(queue, (depth + target.least, -depth, next(order), text + char, target))


def strings(language: Language) -> Iterator[str]:
    """Every string of a language, short ones first."""
    length = 0
    while has_length(language, length, None):
        exact = sized(language, length, length)
        stack = [] if is_empty(exact) else [iter([("", exact)])]
        while stack:
            spend(3)
            step = next(stack[-1], None)
            if step is None:
                stack.pop()
            elif len(step[0]) == length:
                yield step[0]
            else:
                stack.append(_extensions(*step))
        length = max(length + 1, language.least)


def _extensions(prefix: str, language: Language) -> Iterator[tuple[str, Language]]:
    steps = live_steps(language)
    for readable in (True, False):
        for charset, target in steps:
            for code in charset & _READABLE if readable else charset - _READABLE:
                yield prefix + chr(code), target
