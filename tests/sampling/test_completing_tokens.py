"""The tokens that would complete a ban, from any byte of a text, against a search of the whole text."""

import codecs
import random
import re

import pytest
import regex

from nobody_sampler import Regex, build_sampler
from tests.sampling.test_banned_phrases import vocabulary_of

PIECES = [
    "cat",
    "Cat",
    "a",
    "n",
    "t",
    "é",
    "сон",
    *"    ,._",
    "__",
    "—",
    "\\n",
    "\\u0061",
    "\\u00e9",
    "\\\\",
    "\\",
]
PHRASES = ["cat", "a", "at", "cat a", "a, cat", "a cat a", "сон", "é n", "a_t", "cat.", ". a", "n a n"]
PATTERNS = [r"\bcat\W", r"a.{0,3}t", r"\Bé", r"n\s+\w\w", r"cat \w+ a", r"\ba\n", r"[^\\]{3}сон"]
LETTER = r"[^\W_]"


def as_pattern(phrase, is_stem, is_last):
    before = rf"(?<!{LETTER}_*)" * phrase[0].isalpha()
    after = r"(?=_*(?:\W|\Z))" if is_last else r"(?=_*\W)"
    return before + r"\s+".join(map(regex.escape, phrase.split())) + after * (phrase[-1].isalpha() > is_stem)


def readable(data, is_last, is_constrained):
    """The whole characters, and under a constraint also those with the finished escapes resolved."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data, is_last)

    def resolved(escape):
        return "" if escape["begun"] else codecs.decode(escape[0], "unicode_escape")

    escapes = (
        r"(?<begun>\\(u[\da-fA-F]{0,3}|x[\da-fA-F]?|U[\da-fA-F]{0,7})?\Z)|\\([\\abfnrtv\"']|u[\da-f]{4})"
    )
    return [text, regex.sub(escapes, resolved, text)] if is_constrained else [text]


@pytest.mark.parametrize("kind", ["phrases", "stems", "patterns"])
def test_they_are_exactly_those_after_which_the_text_holds_one(kind):
    dropped = 0
    for seed in range(60):
        rng = random.Random(seed)
        text = "".join(rng.choices(PIECES, k=200)).encode()
        cuts = (rng.randrange(len(text)) for _ in range(150))
        vocabulary = vocabulary_of(*(text[at : at + rng.randint(2, 12)] for at in cuts))
        is_constrained, is_last = seed % 3 == 0, seed % 3 == 1
        bans = rng.sample(PATTERNS if kind == "patterns" else PHRASES, 2)
        sources = bans if kind == "patterns" else [as_pattern(ban, kind == "stems", is_last) for ban in bans]
        oracle = (re if kind == "patterns" else regex).compile("|".join(sources), re.I)
        builder = build_sampler().ban_phrases(**{kind: bans})
        builder = builder.constrain(Regex(".*")) if is_constrained else builder
        guard = builder.dist().compile(vocabulary).setup.guard
        for at in rng.sample(range(len(text)), 6):
            start = text[at : at + rng.randrange(9)]
            readings, found = guard.read(guard.blank, start)
            if found:
                continue
            given = set(guard.completing(readings, is_last).tolist())
            for token, piece in enumerate(vocabulary.texts):
                texts = readable(start + piece, is_last, is_constrained)
                # A pattern is also found in half a character, if every way to finish that is a match.
                if piece and not (
                    kind == "patterns" and (start + piece).decode(errors="replace")[-1] == "\ufffd"
                ):
                    assert (token in given) == any(map(oracle.search, texts)), (seed, start, piece)
            dropped += len(given)
    assert dropped > 2000
