"""`parse()` gives a valid value however it is spelled, and raises on any other."""

import json
import random

import pytest

from benchmarks.corpus import maskbench, official_suite
from benchmarks.oracle import validator_for
from nobody_sampler import ConstraintError, JsonSchema
from tests.constraints.json_schema.random_schemas import PATTERNS, random_schema, random_value


def parses(constraint, text):
    try:
        assert constraint.parse(text) == json.loads(text)
    except ConstraintError:
        return False
    return True


def oddly_spelled(value, rng):
    """Keys shuffled, every character escaped, whole numbers with a point or an exponent, and wide gaps."""
    if isinstance(value, dict):
        keys = rng.sample(list(value), len(value))
        return (
            "{  " + ",".join(f"{oddly_spelled(k, rng)}  :{oddly_spelled(value[k], rng)}" for k in keys) + "}"
        )
    if isinstance(value, list):
        return "[" + "\r\n,".join(oddly_spelled(item, rng) for item in value) + "]"
    if isinstance(value, str) and value.isascii():
        return '"' + "".join(f"\\u{ord(char):04X}" for char in value) + '"'
    return f"{value}{rng.choice(['', '.0', '.0e0'])}" if type(value) is int else json.dumps(value)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_it_agrees_with_the_validator_in_any_spelling(first):
    verdicts = []
    for rng in map(random.Random, range(first, first + 100)):
        schema = random_schema(rng, patterns=PATTERNS)
        try:
            constraint, validator = JsonSchema(schema, whitespace="compact"), validator_for(schema)
        except ConstraintError:
            continue
        for value in (random_value(rng) for _ in range(30)):
            text, expected = f" {oddly_spelled(value, rng)}\n", validator.is_valid(value)
            is_disputed = "\\n" in json.dumps(value) and "$" in constraint.text
            assert parses(constraint, text) == expected or (is_disputed and not expected), (schema, text)
            verdicts.append(expected)
    assert min(verdicts.count(True), verdicts.count(False)) > 500


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"pattern": r"^\w+$"}, '"é"'),
        ({"format": "date-time"}, '"2024-01-01t00:00:00z"'),
        ({"format": "email"}, '"\\"a b\\"@c.de"'),
        ({"maxLength": 1}, '"\\ud800"'),
        ({"type": "integer"}, "1" * 300),
        ({"items": {"$ref": "#"}}, "[" * 600 + "]" * 600),
    ],
    ids=lambda part: str(part)[:30],
)
def test_a_value_that_some_validator_accepts_is_given(schema, text):
    assert parses(JsonSchema(schema), text)


PERSON = {"properties": {"age": {"maximum": 150}, "tags": {"uniqueItems": True}}, "required": ["age"]}


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ('{"age": 2e2}', "text, /age", "200.0 breaks the schema at #/properties/age"),
        ("{}", "text", "lacks the key 'age'"),
        ('{"tags": [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}], "age": 1}', "text, /tags", "stands twice"),
        ('{"age": 1, "x": 2}', "text", "the key 'x'"),
        ('{"age": 200, "age": 1}', "text", "'age' stands twice"),
        ('{"age": NaN}', "text", "not a finite number"),
        ('{"age": -1e999}', "text", "not a finite number"),
        ('{"age": 1', "text", "not JSON"),
    ],
)
def test_the_error_names_the_value_and_the_cause(text, place, words):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema(PERSON, extra_keys=False, after="|").parse("thoughts|" + text)
    assert caught.value.place == place
    assert words in caught.value.cause


@pytest.mark.corpus
def test_it_agrees_with_the_labels_of_the_outside_data(data_dir):
    verdicts = []
    for case in (*official_suite(data_dir), *maskbench(data_dir, every=10)):
        try:
            constraint = JsonSchema(case.schema)
        except ConstraintError:
            continue
        for text, valid in case.tests:
            verdicts.append(parses(constraint, text))
            # Validators differ on formats and on some patterns, and there one that accepts is enough.
            may_differ = not valid and ('"format"' in constraint.text or '"pattern' in constraint.text)
            assert verdicts[-1] == valid or may_differ, (case.name, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 500
