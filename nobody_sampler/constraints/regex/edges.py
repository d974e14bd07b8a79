"""A pattern as a terminal of a grammar, where it cannot see the text on either side of it."""

from __future__ import annotations

from nobody_sampler.constraints.regex.assertions import whole_text
from nobody_sampler.constraints.regex.priority import first_match
from nobody_sampler.constraints.regex.tree import Assertion, Look, Loop, Pattern, Series
from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.languages import ANY_CHAR, EPSILON, Language, concat, repeat
from nobody_sampler.masking.work import spend


def as_terminal(pattern: Pattern) -> Language:
    """What the terminal matches. If it has a lazy quantifier, it ends where Python's `re.match` would."""
    if crossing := _crossing(pattern):
        assert crossing.span is not None
        raise UnsupportedError(
            "This looks past the edge of its terminal, and a terminal cannot see the text beside it.",
            remedy="Leave it out, or move the neighbouring text into the same terminal.",
        ).pointing_at(*crossing.span)
    return whole_text(first_match(pattern) if pattern.lazy else pattern)


def _crossing(pattern: Pattern) -> Assertion | None:
    """An assertion whose outcome may depend on text outside the pattern."""
    pending = [(pattern, 0, EPSILON)]  # with the fewest characters before it, and what comes after it
    while pending:
        part, before, after = pending.pop()
        spend(3)
        if part.exact:
            continue
        if isinstance(part, Assertion):
            if part.span is None:
                continue
            if not isinstance(part, Look):
                return part
            body = part.body
            if body.most > before if part.behind else _undecided(body, after):
                return part
            if part.behind:
                pending.append((body, before - int(body.most), after))
            elif not body.exact:
                spare = repeat(ANY_CHAR, after.least - int(body.most), None)
                pending.append((body, before, spare))
        elif isinstance(part, Series):
            before += sum(child.language.least for child in part.children)
            for child in reversed(part.children):
                before -= child.language.least
                pending.append((child, before, after))
                after = concat([child.language, after])
        elif isinstance(part, Loop):
            more = repeat(part.body.language, 0, part.high and part.high - 1)
            pending.append((part.body, before, concat([more, after])))
        else:
            pending += [(child, before, after) for child in part.children]
    return None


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
