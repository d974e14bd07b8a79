"""Masks against brute force: list every valid text, and a token is allowed when one starts that way."""

import itertools
import json
import random

import pytest

from benchmarks.oracle import validator_for
from benchmarks.walks import straddling_vocabulary
from nobody_sampler import ConstraintError, JsonSchema

VOCABULARY = straddling_vocabulary()
SCALARS = [None, True, 1, 10, "a", "ab", "é", ""]
KEYS = ["a", "ab", "b"]


def finite_schema(rng):
    """Arrays and objects of few scalars, under keywords whose values can run out."""

    def listed():
        return {
            "type": ["null", "boolean", "integer", "string"],
            "enum": rng.sample(SCALARS, rng.randint(1, 3)),
        }

    def some(options):
        return dict(rng.sample(sorted(options.items()), rng.randint(0, 3)))

    def count():
        return rng.randint(0, 3)

    if rng.random() < 0.5:
        options = {
            "uniqueItems": True,
            "minItems": count(),
            "prefixItems": [listed(), listed()],
            "contains": listed(),
        }
        extra = some(options)
        return {"type": "array", "maxItems": 3, "items": listed(), **extra}
    schema = {"type": "object", "properties": {key: listed() for key in KEYS}, "additionalProperties": False}
    branches = [
        {"properties": {key: listed()}, "required": rng.sample(KEYS, 1)} for key in rng.sample(KEYS, 2)
    ]
    options = {
        "required": rng.sample(KEYS, 1),
        "minProperties": count(),
        "maxProperties": count(),
        "oneOf": branches,
    }
    return schema | some(options | {"dependentRequired": {"a": ["b"]}, "not": branches[0]})


def valid_texts(schema):
    """Every compact text that is valid, with "é" written either way."""
    validator = validator_for(schema)
    if schema["type"] == "array":
        values = [list(items) for size in range(4) for items in itertools.product(SCALARS, repeat=size)]
    else:
        orders = [keys for size in range(4) for keys in itertools.permutations(KEYS, size)]
        pools = {key: schema["properties"][key]["enum"] for key in KEYS}
        values = [dict(zip(k, v, strict=True)) for k in orders for v in itertools.product(*map(pools.get, k))]
    for value in filter(validator.is_valid, values):
        first, *rest = json.dumps(value, separators=(",", ":"), ensure_ascii=False).split("é")
        for marks in itertools.product(["é", "\\u00e9"], repeat=len(rest)):
            yield (first + "".join(mark + part for mark, part in zip(marks, rest, strict=True))).encode()


def assert_masks_are_exact(constraint, texts, rng):
    prefixes = {text[:size] for text in texts for size in range(len(text) + 1)}
    for _ in range(4):
        matcher, text = constraint.compile(VOCABULARY).matcher(), b""
        while True:
            viable = [
                token for token, more in enumerate(VOCABULARY.texts) if more and text + more in prefixes
            ]
            assert matcher.allowed_ids() == viable + [*VOCABULARY.eos_ids] * (text in texts), (
                constraint.text,
                text,
            )
            if not viable:
                break
            token = rng.choice(viable)
            matcher.accept(token)
            text += VOCABULARY.texts[token]


@pytest.mark.parametrize("seed", range(120))
def test_a_token_is_allowed_exactly_when_a_valid_text_goes_on_that_way(seed):
    rng = random.Random(seed)
    schema = finite_schema(rng)
    if {"uniqueItems", "prefixItems", "contains"} <= schema.keys():
        del schema["contains"]  # refused together
    if texts := set(valid_texts(schema)):
        assert_masks_are_exact(JsonSchema(schema, key_order="any", whitespace="compact"), texts, rng)
    else:
        with pytest.raises(ConstraintError, match="No value"):
            JsonSchema(schema, key_order="any")


def spellings(word):
    """Each character as itself, or escaped unless it is ASCII. No code here has a hexadecimal letter."""
    forms = [[char] if char.isascii() else [char, f"\\u{ord(char):04x}"] for char in word]
    return ['"' + "".join(chars) + '"' for chars in itertools.product(*forms)]


@pytest.mark.parametrize("container", ["keys", "items"])
def test_strings_that_run_out_are_compared_decoded(container):
    words = {"type": "string", "pattern": "^(a|aĀ|Ā)$"}
    schema = {
        "keys": {
            "type": "object",
            "propertyNames": words,
            "additionalProperties": {"type": "integer", "const": 1},
        },
        "items": {"type": "array", "items": words, "uniqueItems": True},
    }[container]
    texts = set()
    for chosen in (keys for size in range(4) for keys in itertools.permutations(["a", "aĀ", "Ā"], size)):
        for spelled in itertools.product(*map(spellings, chosen)):
            members = ",".join(word + ":1" * (container == "keys") for word in spelled)
            texts.add((f"{{{members}}}" if container == "keys" else f"[{members}]").encode())
    for seed in range(10):
        assert_masks_are_exact(JsonSchema(schema, whitespace="compact"), texts, random.Random(seed))
