"""Masks under a stop id that the constraint needs as text, so that other tokens must get round it."""

import json
import random
from functools import cache
from itertools import product

import pytest

from nobody_sampler import ConstraintError, JsonSchema, Vocabulary

BRACE = ord("}")
VALUES = [[True, False], [None, "x"], [True, "", "xy"], [[], False]]


def bytes_and(tokens):
    tokens = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *tokens]))
    return Vocabulary([*tokens, b"<end>"], [len(tokens)])


def random_object(rng, depth):
    """A schema whose keys are all required, and all of its values."""
    members = {
        key: random_object(rng, depth - 1)
        if depth and rng.random() < 0.4
        else ({"enum": (values := rng.choice(VALUES))}, values)
        for key in rng.sample(["a", "ab", "b", "long" * 20], 2)
    }
    properties = {key: schema for key, (schema, _) in members.items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*members],
        "additionalProperties": False,
    }
    return schema, [
        dict(zip(members, each, strict=True)) for each in product(*(v for _, v in members.values()))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_a_token_is_allowed_exactly_if_the_others_can_finish_a_valid_text(seed):
    rng = random.Random(seed)
    schema, values = random_object(rng, 2)
    texts = [json.dumps(value, separators=(",", ":")).encode() for value in values]
    braces = [(text, at) for text in texts for at, byte in enumerate(text) if byte == BRACE]
    cuts = [
        text[max(at - rng.randrange(7), 0) : at + rng.randint(1, 3)] for text, at in rng.choices(braces, k=6)
    ]
    vocabulary = bytes_and(cuts)
    usable = {piece: token for token, piece in enumerate(vocabulary.texts) if piece and token != BRACE}

    @cache
    def starts(rest):
        """The tokens with which a spelling of `rest` can start."""
        sizes = (size for size in range(1, min(len(rest), 9) + 1) if rest[:size] in usable)
        return {usable[rest[:size]] for size in sizes if size == len(rest) or starts(rest[size:])}

    compiled = JsonSchema(schema, whitespace="compact").compile(vocabulary)
    if not any(map(starts, texts)):
        with pytest.raises(ConstraintError, match="cannot spell"):
            compiled.matcher([BRACE])
        return
    for _ in range(3):
        matcher, written = compiled.matcher([BRACE]), b""
        while written not in texts:
            allowed = {t for text in texts if text.startswith(written) for t in starts(text[len(written) :])}
            assert matcher.allowed_ids() == sorted(allowed), written
            matcher.accept(token := rng.choice(sorted(allowed)))
            written += vocabulary.texts[token]


@pytest.mark.parametrize(("whitespace", "keys"), [("compact", 1), ("spaced", 1), ("compact", 40)])
def test_an_open_object_loses_no_other_token_since_one_more_key_gets_round(
    smollm2_vocabulary, whitespace, keys
):
    value = {f"key{number}": 0 for number in range(keys)}
    schema = {
        "type": "object",
        "properties": {key: {"type": "integer"} for key in value},
        "required": [*value],
    }
    compiled, brace = (
        JsonSchema(schema, whitespace=whitespace).compile(smollm2_vocabulary),
        smollm2_vocabulary.id_of(b"}"),
    )
    stopping, plain = compiled.matcher([brace]), compiled.matcher()
    for piece in b"{", b'"', b'"', b":":
        assert stopping.allowed_ids() == [token for token in plain.allowed_ids() if token != brace]
        for matcher in stopping, plain:
            matcher.accept(smollm2_vocabulary.id_of(piece))
