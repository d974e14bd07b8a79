"""Numbers against `Fraction` arithmetic, and against what a reader makes of them."""

import json
import math
import os
import random
import re
import sys
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest

from nobody_sampler import ConstraintError, JsonSchema
from tests.constraints.json_schema.texts import random_texts

SCHEMAS = int(os.environ.get("NOBODY_SAMPLER_WALKS", 12)) * 12
BOUNDS = [
    0,
    0.0,
    1,
    2,
    9,
    10,
    99,
    255,
    0.1,
    0.5,
    0.07,
    1.5,
    99.99,
    0.30000000000000004,
    1e-7,
    1.25e-30,
    5e-324,
]
BOUNDS += [
    2**31,
    2**53,
    2**53 + 1,
    2**63 - 1,
    2**63,
    2**64 - 1,
    1e15,
    1e16,
    1e23,
    1e308,
    sys.float_info.max,
    10**400,
]
STEPS = [1, 2, 3, 7, 10, 1000, 0.5, 0.1, 0.01, 0.07, 1.5, 2.5, 0.0001, 1e-8, 0.123456789, 2**32, 1e20, 1e308]
TESTS = {
    "minimum": lambda number, bound: number >= bound,
    "maximum": lambda number, bound: number <= bound,
    "exclusiveMinimum": lambda number, bound: number > bound,
    "exclusiveMaximum": lambda number, bound: number < bound,
    "multipleOf": lambda number, step: number % step == 0,
}


def as_written(number):
    return Fraction(repr(number))


def holds(schema, number, read=as_written):
    """`read` gives the value of a bound. A step is always the decimal that was written."""
    if "not" in schema and holds(schema["not"], number, read):
        return False
    if "oneOf" in schema and sum(holds(part, number, read) for part in schema["oneOf"]) != 1:
        return False
    if schema.get("type") == "integer" and number % 1:
        return False
    return all(
        test(Fraction(number), read(schema[word]))
        if word != "multipleOf"
        else test(decimal(number), as_written(schema[word]))
        for word, test in TESTS.items()
        if word in schema
    )


def decimal(number):
    return number if isinstance(number, Fraction) else as_written(number)


def random_part(rng):
    part = {
        word: rng.choice(BOUNDS) * rng.choice([1, 1, -1])
        for word in rng.sample(list(TESTS)[:4], rng.randint(0, 2))
    }
    if rng.random() < 0.35:
        part["multipleOf"] = rng.choice(STEPS)
    return part | ({"type": "integer"} if rng.random() < 0.3 else {})


def random_schema(rng):
    schema = {"type": "number"} | random_part(rng)
    return schema | rng.choice(
        [{}, {}, {"not": random_part(rng)}, {"oneOf": [random_part(rng), random_part(rng)]}]
    )


def ordinary_numerals(schema):
    """Around each number in the schema, as `json.dumps` would write them, with up to 15 digits."""
    anchors = [0, 1, *map(json.loads, re.findall(r"-?\d[\d.e+-]*", json.dumps(schema)))]
    with localcontext(prec=500):
        near = [
            Decimal(repr(a)) * k + Decimal(d)
            for a in anchors
            for k in (1, -1, 3)
            for d in ("0", "1", "-1", "0.01", "-0.5")
        ]
        texts = {f"{number.normalize() + 0:f}" for number in near}
    return [text for text in texts if len(text) <= 15]


def build(schema):
    try:
        return JsonSchema(schema)
    except ConstraintError as error:
        assert "No value" in error.cause, schema
        return None


@pytest.mark.parametrize("seed", range(4))
def test_random_schemas_in_both_directions(seed):
    rng = random.Random(seed)
    for _ in range(SCHEMAS // 4):
        schema = random_schema(rng)
        constraint = build(schema)
        for text in ordinary_numerals(schema):
            matched = constraint is not None and constraint.matches(text)
            assert matched == holds(schema, Fraction(text)), (schema, text)
        for text in random_texts(constraint, 4, 48, b"00099915.e-", seed) if constraint else ():
            assert math.isfinite(float(text)), (schema, text)
            assert holds(schema, Fraction(text)), (schema, text)
            assert holds(schema, json.loads(text), Fraction), (schema, text)
            if "multipleOf" not in json.dumps(schema) and not {"not", "oneOf"} & schema.keys():
                assert holds(schema, float(text), nearest_float), (schema, text)


def nearest_float(bound):
    return float(bound) if abs(bound) <= sys.float_info.max else math.inf * (1 if bound > 0 else -1)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, "0 -0 -12", "1.0 1e2 01 - +1"),
        ({"type": "number"}, "-0.0 1E+2 12.5e-07 1e308 5e-324 1.7976931348623157e+308",
         "1. .5 1e 1e309 1.8e308 NaN"),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
         f"{-(2**63)} {2**63 - 1}", f"{2**63} {-(2**63) - 1}"),
        ({"exclusiveMinimum": 0}, "5e-324 0.0001", "0 -0 0.0 1e-400 2e-324"),
        ({"exclusiveMaximum": 1}, "0.9999999999999999 -1e5", "1 0.99999999999999999 1e0"),
        ({"minimum": 0, "maximum": 1}, "0 1.000 1e-05 1e0", "1.0000000000000000001 2e0"),
        ({"minimum": 1e308}, "1e308 1.5e+308", "9e307"),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True,
          "maximum": 2, "exclusiveMaximum": False}, "1.1 2", "1 2.1"),
        ({"multipleOf": 0.01}, "0.07 19.99 1.100 -3", "0.075"),
        ({"multipleOf": 1e-8}, "0.00000003 12391239123", "0.000000001"),
        ({"type": "integer", "multipleOf": 1e308}, "0", "1"),
        ({"type": "number", "not": {"type": "integer"}}, "0.5", "1 1.0 1e1 1.00000000000000001"),
    ],
)  # fmt: skip
def test_edges(schema, good, bad):
    constraint = JsonSchema(schema)
    assert [text for text in f"{good} {bad}".split() if constraint.matches(text)] == good.split()


@pytest.mark.parametrize(
    "extra", [{}, {"minimum": -5}, {"multipleOf": 0.1}, {"multipleOf": 0.3}, {"not": {"multipleOf": 2}}]
)
@pytest.mark.parametrize("digits", [1, 3])
def test_no_run_of_digits_is_longer_than_max_digits(extra, digits):
    texts = random_texts(JsonSchema({"type": "number"} | extra, max_digits=digits), 15, 14, b"0019.e")
    assert max(len(run) for text in texts for run in re.findall(r"\d+", text)) == digits
