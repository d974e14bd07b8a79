"""A pattern as a terminal of a grammar, where it cannot see the text in front of it."""

from __future__ import annotations

from collections.abc import Iterator

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.languages import ANY_CHAR, EPSILON, Language, concat, repeat
from nobody_sampler.work import spend

from ..rules.expressions import Peeking, Regular
from .assertions import before_other_text, whole_text
from .priority import first_match
from .tree import Assertion, Look, Pattern, Quantified, Start, Succession


def as_terminal(pattern: Pattern) -> Language:
    """What the terminal matches. If it has a lazy quantifier, it ends where Python's `re.match` would."""
    for crossing in _crossings(pattern):
        raise _refusal(crossing, "and here it cannot see the text beside it")
    return whole_text(first_match(pattern) if pattern.lazy else pattern)


def as_leaf(pattern: Pattern) -> Regular | Peeking:
    """The pattern as a terminal of a rule, which may look at the text after it."""
    crossings = list(_crossings(pattern))
    for crossing in crossings:
        if isinstance(crossing, Start) or (isinstance(crossing, Look) and crossing.behind):
            raise _refusal(crossing, "which cannot see the text in front of it")
    ordered = first_match(pattern) if pattern.lazy else pattern
    return Peeking(before_other_text(ordered)) if crossings else Regular(whole_text(ordered))


def _refusal(crossing: Assertion, reason: str) -> UnsupportedError:
    assert crossing.span is not None
    return UnsupportedError(
        f"This looks past the edge of its terminal, {reason}.",
        remedy="Leave it out, or move the neighbouring text into the same terminal.",
    ).pointing_at(*crossing.span)


def _crossings(pattern: Pattern) -> Iterator[Assertion]:
    """The assertions whose outcome may depend on text outside the pattern."""
    pending = [(pattern, 0, EPSILON)]  # with the fewest characters before it, and what comes after it
    while pending:
        part, before, after = pending.pop()
        spend(3)
        if part.exact:
            continue
        if isinstance(part, Assertion):
            if part.span is None or (isinstance(part, Start) and before > 0):
                continue
            if not isinstance(part, Look):
                yield part
                continue
            body = part.body
            if body.most > before if part.behind else _undecided(body, after):
                yield part
            if part.behind:
                pending.append((body, int(max(before - body.most, 0)), after))
            elif not body.exact:
                spare = repeat(ANY_CHAR, int(max(after.least - body.most, 0)), None)
                pending.append((body, before, spare))
        elif isinstance(part, Succession):
            before += sum(child.language.least for child in part.children)
            for child in reversed(part.children):
                before -= child.language.least
                pending.append((child, before, after))
                after = concat([child.language, after])
        elif isinstance(part, Quantified):
            more = repeat(part.body.language, 0, part.high and part.high - 1)
            pending.append((part.body, before, concat([more, after])))
        else:
            pending += [(child, before, after) for child in part.children]


def _undecided(body: Pattern, after: Language) -> bool:
    """Can the terminal end while a lookahead has neither matched nor failed?"""
    if body.most <= after.least or not body.exact:
        return body.most > after.least
    pairs = [(body.language, after)]
    seen = set(pairs)
    for wanted, rest in pairs:
        if wanted.nullable:
            continue
        if rest.nullable:
            return True
        for first, still_wanted in wanted.steps():
            spend(3 * len(rest.steps()))
            new = {(still_wanted, following) for charset, following in rest.steps() if charset & first} - seen
            seen |= new
            pairs += new
    return False
