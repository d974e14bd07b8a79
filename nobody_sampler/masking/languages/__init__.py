"""Floor 1: sets of strings, in characters. It knows no bytes and no tokens.

    digits = repeat(chars(CharSet.of("0123456789")), 1, 3)
    other = intersect([digits, complement(literal("0"))])
    shortest(other)  # "1"

A `Language` is a regular expression that may also use "and" and "not". `language.steps()` gives its
*derivatives*: for each set of first characters, the language of what may follow. Those are the states of an
automaton, and only the states that a text reaches are ever built. `[0-9]{1,1000000}` costs as little as
`[0-9]`.

`charset` has the sets of characters, `derivatives` the constructors, and `search` the questions that take a
search: is it empty, what is its shortest string, has it one of this length. `openings` has the fixed words
that a language begins with, `quoting` the runs of a given text, and `avoidance` the texts without some words.
"""

from .avoidance import avoiding
from .charset import EVERY_CHAR, NO_CHAR, CharSet, partition
from .derivatives import (
    ANY_CHAR,
    ANYTHING,
    EMPTY,
    EPSILON,
    Chars,
    Concatenation,
    Intersection,
    Language,
    Literal,
    Repetition,
    Sized,
    Steps,
    Union,
    chars,
    charsets,
    complement,
    concat,
    intersect,
    literal,
    merged_steps,
    overlay,
    repeat,
    sized,
    takes_any_prefix,
    tighter,
    union,
)
from .openings import Opening, left_after, openings_of
from .quoting import quotations
from .search import contains, derivative, factors, has_length, is_empty, live_steps, shortest, states, strings
