"""A slip with one reading is read as meant, and an unknown annotation is left alone."""

import copy
import random
from contextlib import suppress

import pytest

from nobody_sampler import ConstraintError, JsonSchema, LimitError, Limits, SamplerConfig, build_sampler
from nobody_sampler.constraints.json_schema.reading.source import schema_text

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
CITY = {"type": "object", "properties": {"city": STRING}, "required": ["city"]}
LOOSE = {"type": "object", "properties": {"city": STRING}}
BY_REFERENCE = {"$ref": "#/$defs/city", "$defs": {"city": CITY}}


def holding(value):
    return {"type": "object", "properties": {"v": value}}


@pytest.mark.parametrize(
    "schema",
    [
        {"name": "City", "schema": CITY, "strict": True},
        {"name": "City", "schema": BY_REFERENCE},
        {"name": "City", "schema": {"$ref": "#/$defs/city"}, "$defs": {"city": CITY}},
        {"name": "f", "description": "Finds.", "outputSchema": INTEGER, "inputSchema": CITY},
        {"json_schema": {"name": "City", "schema": CITY}},
        {"function": {"name": "f", "parameters": CITY}},
        {"name": "f", "parameters": LOOSE, "required": ["city"]},
        {"name": "f", "parameters": {"city": "string"}},
        {"type": "object", "parameters": {"city": STRING}, "required": ["city"]},
        {"type": "object", "city": STRING, "required": ["city"]},
        {"type": "object", "properties": {"zip": STRING}, "city": STRING, "required": ["city"]},
        {"type": "object", "properties": {"city": STRING, "required": ["city"]}},
        {"type": "object", "properties": {"city": {**STRING, "required": ["city"]}}},
        {"Type": "object", "Properties": {"city": {"TYPE": "string"}}, "Required": ["city"]},
        {"type": "object", "propertes": {"city": STRING}, "requried": ["city"]},
        {"city": "string"},
        {"city": "str", "zip": "Optional[int]"},
        {"title": "A city", "city": "string"},
        {"city": "Bergen"},
    ],
)
def test_each_of_these_wants_a_city(schema):
    written = copy.deepcopy(schema)
    constraint = JsonSchema(schema)
    assert constraint.matches('{"city": "Oslo"}')
    assert not any(map(constraint.matches, ['"Oslo"', "{}", '{"city": 3}']))
    assert schema == written
    assert JsonSchema(constraint.schema) == constraint
    config = build_sampler().constrain(constraint).greedy()
    assert SamplerConfig.from_yaml(config.to_yaml()) == config


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        *(
            ({**STRING, key: 2}, '"ab"', '"abc"')
            for key in ("maxlength", "max_length", "MaxLength", "maxLenght")
        ),
        (holding({"type": "array", "uniqueitems": True}), '{"v": [1, 2]}', '{"v": [1, 1]}'),
        ({**LOOSE, "additional_properties": False}, "{}", '{"zip": 1}'),
        ({"anyof": [STRING, INTEGER]}, "1", "null"),
        ({"type": "array", "items": LOOSE, "required": ["city"]}, '[{"city": ""}]', "[{}]"),
        (holding({"in": "query", "schema": STRING}), '{"v": ""}', '{"v": 1}'),
        (holding({"city": STRING}), '{"v": {"city": ""}}', '{"v": {"city": 1}}'),
        (holding({"city": "string"}), '{"v": {"city": ""}}', '{"v": {"city": 1}}'),
        ({"title": "string", "year": "integer"}, '{"title": "", "year": 1}', '{"title": 1, "year": 1}'),
        ({"name": STRING, "type": INTEGER}, '{"name": "", "type": 1}', '{"name": "", "type": ""}'),
        ({"name": STRING, "arguments": LOOSE}, '{"name": "", "arguments": {}}', '{"name": 1}'),
        (
            {"to": {"zip": "int"}, "tags": ["string"]},
            '{"to": {"zip": 1}, "tags": []}',
            '{"to": {"zip": 1}, "tags": [1]}',
        ),
        ({"pattern": "^[[:digit:]]+$"}, '"12"', '"d]"'),
        ({"patternProperties": {"^[[:upper:]_]$": INTEGER}}, '{"A": 1}', '{"A": ""}'),
    ],
)
def test_a_slip_is_read_as_meant(schema, right, wrong):
    assert JsonSchema(schema).matches(right)
    assert not JsonSchema(schema).matches(wrong)


@pytest.mark.parametrize(
    "schema",
    [
        {"x-note": "Anything."},
        {"description": "Anything.", "units": "cm"},
        {
            **STRING,
            "javaType": "string",
            "_format": "date",
            "Type": "Widget",
            "Required": "yes",
            "ui": STRING,
        },
        {**STRING, "maxLength": 3, "maxlength": 2},
        {**CITY, "outputSchema": STRING, "name": "string"},
        {"type": "object", "name": "Record"},
        {"properties": {"schema": CITY, "parameters": CITY, "maxlength": INTEGER, "required": STRING}},
        {"type": "object", "shared": STRING, "additionalProperties": {"$ref": "#/shared"}},
        {"const": {"maxlength": 1}, "default": {"city": "string"}},
    ],
)
def test_annotations_and_data_stay_as_written(schema):
    assert JsonSchema(schema).schema == schema


def test_any_mix_of_slips_gives_a_settled_schema_or_our_error():
    rng = random.Random(0)
    keys = [
        "type",
        "properties",
        "required",
        "items",
        "schema",
        "parameters",
        "city",
        "title",
        "Enum",
        "max_length",
    ]
    leaves = [
        "string",
        "object",
        "array",
        "list[int]",
        "Oslo",
        2,
        True,
        None,
        [],
        ["city"],
        [{}],
        STRING,
        CITY,
    ]

    def value(depth):
        if not depth or rng.random() < 0.4:
            return rng.choice(leaves)
        return {key: value(depth - 1) for key in rng.sample(keys, rng.randint(0, 3))}

    for _ in range(1500):
        with suppress(ConstraintError):
            text = schema_text(value(3), Limits())
            assert schema_text(text, Limits()) == text  # or a preset would change when it is opened


def test_a_sample_that_is_too_deep_is_refused():
    with pytest.raises(LimitError, match="max_nesting"):
        JsonSchema('{"a":' * 250 + "1" + "}" * 250)
