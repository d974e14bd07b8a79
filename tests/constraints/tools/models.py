"""Stand-ins for a model: one that picks at random, and one that wants to write a given text."""

import re

import numpy as np

from benchmarks.walks import bytes_and
from nobody_sampler import build_sampler

from .writers import special_tokens

_PIECES = [
    '", "',
    '":',
    '"}',
    "}\n",
    ">\n",
    "\n</",
    "</",
    "',",
    "')",
    "=[",
    "],",
    '["',
    ":{",
    "},",
    ", ",
    "ab",
]


def vocabulary_for(family, special=True):
    """Every byte, some pieces that reach over a boundary, the family's tags, and last the end token."""
    tags, first_tag = special_tokens(family), 256 + len(_PIECES)
    special_ids = range(first_tag, first_tag + len(tags)) if special else ()
    return bytes_and(*map(str.encode, [*_PIECES, *tags]), special_ids=special_ids)


def spelled(vocabulary, tokens):
    return b"".join(vocabulary.tokens[token] for token in tokens if token not in vocabulary.eos_ids).decode(
        errors="replace"
    )


def encoded(vocabulary, text, most=None):
    """Always the longest token."""
    data, tokens = text.encode(), []
    while data and len(tokens) != most:
        size = next(
            size for size in range(min(len(data), 40), 0, -1) if vocabulary.id_of(data[:size]) is not None
        )
        tokens.append(vocabulary.id_of(data[:size]))
        data = data[size:]
    return tokens


def at_random(constraint, vocabulary, seed, max_tokens, **options):
    """Gives the text and the chain. Markup is likely, or no call would ever begin or end."""
    random = np.random.default_rng(seed)
    bias = np.array(
        [2 * text.isascii() + 2 * (len(text) > 1 or text in b"\"',:{}[]<=\n") for text in vocabulary.tokens]
    )
    return _run(
        constraint, vocabulary, max_tokens, options, lambda _: bias * 1.5 + random.gumbel(size=len(bias))
    )


def wanting(text, constraint, vocabulary, max_tokens, **options):
    """It follows the text. Once steered off it, it finds its place again if it can, or else wants to end."""
    wanted = [*encoded(vocabulary, text), *vocabulary.eos_ids]

    def logits(tokens):
        row = np.zeros(len(vocabulary))
        row[[*b")]}", wanted[-1]]] = 5, 5, 5, 10
        written, tight = (re.sub("([:,]) ", r"\1", each) for each in (spelled(vocabulary, tokens), text))
        if ending := next((written[at:] for at in range(len(written) - 1) if written[at:] in tight), None):
            for found in re.finditer(re.escape(ending), tight):
                row[encoded(vocabulary, tight[found.end() :][:40], 1)] = 15 - found.start() / len(tight)
        if wanted[: len(tokens)] == tokens:
            row[wanted[len(tokens)]] = 20
        return row

    return _run(constraint, vocabulary, max_tokens, options, logits)


def _run(constraint, vocabulary, max_tokens, options, logits):
    sampler = build_sampler().constrain(constraint).max_tokens(max_tokens).may_shorten()
    for name, value in options.items():
        if name != "max_reasoning_tokens" or constraint.format.reasoning:
            sampler = getattr(sampler, name)(value)
    chain, tokens = sampler.greedy().compile(vocabulary), []
    while not chain.finish_reason:
        tokens.append(chain.sample(logits(tokens).astype(np.float32)))
    assert chain.finish_reason != "length"
    return spelled(vocabulary, tokens), chain, tokens
