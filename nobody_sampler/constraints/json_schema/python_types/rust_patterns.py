r"""Where pydantic's regex engine, which is Rust's, is stricter than the two that a schema's pattern follows.

To Rust a combining mark is part of a word, and it may know letters and digits that Python does not. So `\W`
must not match such a character, and `\b` cannot be trusted beside one.
"""

from __future__ import annotations

import re
from functools import cache

from ...regex import unicode
from .scalar_schemas import Json, refusal

_CLASS_OPERATOR = re.compile(r"(?<!\\)\[(?:\\.|[^\]\\])*?(?:\[|&&|~~|--)")
_ITEM = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\.", re.DOTALL)
_PROPERTIES = {"w": "Word", "d": "Nd"}


def for_rust(pattern: str) -> Json:
    """What a string must meet beside the pattern: the same pattern, with those characters kept away."""
    if _CLASS_OPERATOR.search(pattern):
        raise refusal(
            f"pydantic's regex engine reads a class in {pattern!r:.60} in a way of its own.",
            'List the characters of the class, and escape "[", "&", "~" and "-" in it.',
        )
    guarded = _ITEM.sub(lambda item: _guarded(item[0]), pattern)
    return {} if guarded == pattern else {"pattern": guarded}


def _guarded(item: str) -> str:
    if item in (r"\b", r"\B"):
        return f"{item}(?<!{_only_in_rust('w')})(?!{_only_in_rust('w')})"
    escapes, is_negated = set(re.findall(r"\\(.)", item, re.DOTALL)), item.startswith("[^")
    for letter in _PROPERTIES:
        if escapes & {letter, letter.upper()} == {letter if is_negated else letter.upper()}:
            item = f"(?:(?!{_only_in_rust(letter)}){item})"
    return item


@cache
def _only_in_rust(letter: str) -> str:
    r"""A class of what `\w` or `\d` matches only there. It is written out, since `re` has no `\p`."""
    members = unicode.with_property(_PROPERTIES[letter])
    assert members is not None
    ranges = (members - unicode.python_class(letter)).ranges()
    # U+FFFF is no character, and keeps the class from being empty.
    return "[" + "".join(f"{chr(first)}-{chr(last)}" for first, last in ranges) + "\uffff]"
