"""Floor 2: lexemes, which read bytes.

A *lexeme* is a stretch of text that one automaton reads without the parser's help: a number, a comma with its
whitespace, the rest of a JSON string. It is what grammars call a terminal. A `Lexeme` object is one state.

    state = spell(literal("né"))
    state, _ = state.advance(b"n\\xc3", 0)  # half-way through the é, where a token may well stop
    state.shortest()  # b"\\xa9"

`spelling` writes a language in UTF-8, and `json_strings` and `python_strings` with escapes. `words` reads one
of a list, `exclusions` anything but some words, and `whole_tokens` a token by its id. A new kind subclasses
`Lexeme` and gives `_expand`, the next state for each byte; the floors above need nothing else.
"""

from .barring import MOST_BARRED, Barring
from .exclusions import Excluding, Exclusion
from .json_strings import QUOTE, Quoted, StringExclusion, quote_body, text_before_quote
from .kinds import WHITESPACE, Kind, is_prose, is_whole_value, sample_of
from .lexemes import ANY_BYTE, DONE, READABILITY, ByteSet, Lexeme, Unsure, bit_table, byte_set
from .python_strings import InDoubleQuotes, InSingleQuotes
from .spelling import (
    Counted,
    Spelling,
    can_finish,
    ends_character,
    fewest_characters,
    least_bytes,
    spell,
    uncounted,
)
from .whole_tokens import Marker, TokenLexeme, TokenReference, UntilMarker, UntilUnquoted
from .word_lists import WordList, WordRange
from .words import OneOf, prefix_free_layers
