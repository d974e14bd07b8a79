"""The default key order: required keys in the schema's order, and every other key anywhere, once."""

import itertools
import json
import random

import numpy as np
import pytest

from nobody_sampler import JsonSchema, Vocabulary, build_sampler

from .test_exact_masks import assert_masks_are_exact, finite_schema, valid_texts

TEXT = {"type": "string"}
CONTACT = {
    "type": "object",
    "properties": {"name": TEXT, "email": TEXT, "city": TEXT, "phone": TEXT, "été": TEXT},
    "required": ["été", "city", "name"],
}
WORDS = [
    "name",
    "email",
    "city",
    "phone",
    "été",
    "ci",
    "ty",
    "type",
    "cit",
    "cityscape",
    'city":',
    'citys":"',
]
WORDS += ['"city', '{"city', ',"cit', '"ét', "té", 'y"', "y", "\\u0063", "\\u0079", '":"', '","']
PIECES = [bytes([byte]) for byte in range(256)] + [word.encode() for word in WORDS if len(word) > 1]
VOCABULARY = Vocabulary([*PIECES, b"<end>"], eos_ids=[len(PIECES)])


def is_in_order(keys, schema):
    required = [key for key in schema["properties"] if key in schema.get("required", ())]
    return [key for key in keys if key in required] == required


def test_only_required_keys_keep_their_order():
    constraint = JsonSchema(CONTACT)
    for keys in itertools.permutations([*CONTACT["properties"], "other"]):
        assert constraint.matches(json.dumps(dict.fromkeys(keys, ""))) == is_in_order(keys, CONTACT), keys
    for key in ("email", "other", "name"):
        assert not constraint.matches(f'{{"{key}":"","name":"","city":"","été":"","{key}":""}}')


@pytest.mark.parametrize("seed", range(60))
def test_masks_are_exact_under_keywords_that_tie_keys_together(seed):
    rng = random.Random(seed)
    while (schema := finite_schema(rng))["type"] != "object":
        pass
    schema["required"] = rng.sample(list(schema["properties"]), 2)
    if texts := {text for text in valid_texts(schema) if is_in_order(json.loads(text), schema)}:
        assert_masks_are_exact(JsonSchema(schema, whitespace="compact"), texts, rng)


def test_a_key_that_only_a_condition_requires_may_come_anywhere():
    conditions = [
        {"dependentRequired": {"phone": ["email"]}},
        {"if": {"required": ["phone"]}, "then": {"properties": {"email": TEXT}, "required": ["email"]}},
    ]
    for condition in conditions:
        constraint = JsonSchema(CONTACT | condition)
        assert constraint.matches('{"name":"","city":"","été":"","phone":"","email":""}')
        assert not constraint.matches('{"name":"","city":"","été":"","phone":""}')
        assert not constraint.matches('{"city":"","name":"","été":"","phone":"","email":""}')


def test_an_undeclared_key_does_not_start_with_a_required_key_that_must_wait():
    constraint = JsonSchema(CONTACT)
    assert not constraint.matches('{"city: ":"","name":"","city":"","été":""}')
    assert constraint.matches('{"cit":"","name":"","cityscape":"","city":"","été":""}')
    for start in ("", "{", '{"', '{"c', '{"ci', '{"cit', '{"\\u0063', '{"email":""', '{"name":"",', '{"é'):
        matcher = constraint.compile(VOCABULARY).matcher()
        for byte in start.encode():
            matcher.accept(byte)
        assert matcher.allowed_ids() == list(filter(matcher.fits, range(len(VOCABULARY)))), start


@pytest.mark.parametrize("extra_keys", [None, False])
def test_a_model_that_prefers_another_order_loses_no_key_and_makes_none_up(extra_keys):
    wanted = {"phone": "p", "été": "t", "city": "c", "email": "e", "name": "n"}
    sampler = build_sampler().constrain_with_json_schema(CONTACT, extra_keys=extra_keys, whitespace="compact")
    chain = sampler.greedy().compile(VOCABULARY)
    while chain.finish_reason is None:
        logits, strings = np.zeros(len(VOCABULARY)), chain.text.split('"')[1:]
        if len(strings) % 4 == 1 and not strings[-1]:  # at a key: those that are left, in its own order
            left = [key for key in wanted if key not in strings]
            logits[[PIECES.index(key.encode()) for key in left]] = range(9, 9 - len(left), -1)
        elif len(strings) % 4 == 3 and not strings[-1]:
            logits[ord(wanted.get(strings[-3], "?"))] = 9
        else:
            logits[[ord('"'), ord("," if len(strings) < 20 else "}"), -1]] = 3, 2, 1
        chain.sample(logits)
    assert json.loads(chain.text) == wanted
