"""Schemas as OpenAPI, draft 3 and the authors of tools write them."""

import json
import pickle
import random

import pytest
from jsonschema import Draft3Validator

from benchmarks.oracle import validator_for
from nobody_sampler import ConstraintError, JsonSchema, SamplerConfig
from tests.constraints.json_schema.random_schemas import KEYS, random_value

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
MEANINGS = [
    *(({"type": name}, INTEGER) for name in ("int", "INTEGER", "long", "int64", "BigInt")),
    *(({"type": name}, {"type": "number"}) for name in ("float", "double", "float32", "decimal(10, 2)")),
    *(({"type": name}, STRING) for name in ("str", "STRING", "String", "varchar", "str, optional")),
    *(({"type": name}, {"type": "array"}) for name in ("list", "tuple", "ARRAY", "List[Any]")),
    *(({"type": name}, {"type": "object"}) for name in ("dict", "OBJECT", "HashMap", "Dict[str, Any]")),
    *(
        ({"type": name}, {"type": "array", "items": INTEGER})
        for name in ("list[int]", "typing.List[int]", "integer[]", "Array<int>", "tuple[int, ...]")
    ),
    *(
        ({"type": name}, {"type": ["string", "null"]})
        for name in ("Optional[str]", "str | None", "Union[str, None]", ["string", None], ["str", "none"])
    ),
    ({"type": "any"}, {}),
    ({"type": "bool"}, {"type": "boolean"}),
    ({"type": "uint8"}, {**INTEGER, "minimum": 0}),
    ({"type": "varchar(2)"}, {**STRING, "maxLength": 2}),
    ({"type": "date"}, {**STRING, "format": "date"}),
    ({"type": "date", "pattern": "^a"}, {**STRING, "pattern": "^a"}),
    ({"type": "set[int]"}, {"type": "array", "items": INTEGER, "uniqueItems": True}),
    ({"type": "dict[str, int]"}, {"type": "object", "additionalProperties": INTEGER}),
    ({"type": "list[int] | str"}, {"anyOf": [{"type": "array", "items": INTEGER}, STRING]}),
    (
        {"type": "tuple[int, str]"},
        {"type": "array", "prefixItems": [INTEGER, STRING], "minItems": 2, "maxItems": 2},
    ),
    ({"type": "integer", "minimum": "1", "maximum": " 4.5"}, {**INTEGER, "minimum": 1, "maximum": 4.5}),
    ({"minLength": "1", "maxItems": "2"}, {"minLength": 1, "maxItems": 2}),
    (
        {"$ref": "#/components/schemas/n", "components": {"schemas": {"n": {"type": "int"}}}},
        INTEGER,
    ),
]
NULLABLE = [
    ({"type": "string", "nullable": True}, {"type": ["string", "null"]}),
    ({"type": "string", "nullable": False}, STRING),
    ({"type": "string", "nullable": True, "enum": ["a", None]}, {"enum": ["a", None]}),
    ({"type": "string", "nullable": True, "enum": ["a"]}, {"const": "a"}),
    ({"not": {"type": "string", "nullable": True}}, {"not": {"type": ["string", "null"]}}),
    ({"const": {"a": 0}, "properties": {"nullable": True}}, {"const": {"a": 0}}),
]


def values():
    rng = random.Random(0)
    return [[1, "a"], [1, 1], {"a": 0}, *(random_value(rng) for _ in range(150))]


@pytest.mark.parametrize(("written", "standard"), MEANINGS + NULLABLE, ids=str)
def test_a_lenient_schema_means_its_standard_spelling(written, standard):
    constraint, validator = JsonSchema(written, dialect="lenient", key_order="any"), validator_for(standard)
    assert [v for v in values() if constraint.matches(json.dumps(v)) != validator.is_valid(v)] == []
    assert constraint.schema == written


@pytest.mark.parametrize("written", [written for written, _ in MEANINGS], ids=str)
def test_the_standard_dialect_refuses_it_and_names_the_option(written):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema(written)
    assert 'dialect="lenient"' in caught.value.remedy


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("list[str]", '"array"'),
        ("list[Person]", '"array"'),
        ("double", '"number"'),
        ("varchar", '"string"'),
        ("Optional[int]", '["integer", "null"]'),
        ("any", 'Leave out "type"'),
        ("interger", '"integer"?'),
    ],
)
def test_a_hint_points_at_the_type_that_was_meant(name, hint):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema({"type": name})
    assert hint in caught.value.remedy


@pytest.mark.parametrize(
    "schema",
    [
        *({"type": name} for name in ("Person", "list[Person]", "list[int] | list[str]", "dict[int, str]")),
        *({"type": name} for name in ("", 5, None, [["int"]], "list[", "list[" * 500 + "]" * 500)),
        *({"minimum": bound} for bound in ("five", "nan", "inf", "1e999", "")),
        {"minItems": "-1"},
    ],
    ids=lambda schema: str(schema)[:40],
)
def test_what_has_no_standard_spelling_is_refused(schema):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema({"items": schema}, dialect="lenient")
    assert caught.value.place == f"#/items/{next(iter(schema))}"
    assert "lenient" not in caught.value.remedy


def test_the_dialect_is_part_of_the_constraint():
    schema = {"type": "string", "nullable": True}
    lenient = pickle.loads(pickle.dumps(JsonSchema(schema, dialect="lenient")))
    assert lenient != JsonSchema(schema)
    assert (lenient.matches("null"), JsonSchema(schema).matches("null")) == (True, False)


def flagged_object(rng, depth):
    def member():
        inner = flagged_object(rng, depth - 1) if depth and rng.random() < 0.5 else {}
        return inner | rng.choice([{}, {"required": True}, {"required": False}])

    return {"properties": {key: member() for key in rng.sample(KEYS, 2)}}


@pytest.mark.parametrize("dialect", ["standard", "lenient"])
@pytest.mark.parametrize("seed", range(10))
def test_a_required_flag_means_what_it_does_in_draft_3(seed, dialect):
    schema = flagged_object(random.Random(seed), depth=2)
    constraint, validator = JsonSchema(schema, dialect=dialect, key_order="any"), Draft3Validator(schema)
    assert [v for v in values() if constraint.matches(json.dumps(v)) != validator.is_valid(v)] == []


def test_a_required_flag_joins_the_list():
    constraint = JsonSchema({"properties": {"a": {"required": True}, "required": True}, "required": ["b"]})
    texts = ['{"a":0}', '{"b":0}', '{"a":0,"b":0}']
    assert list(map(constraint.matches, texts)) == [False, False, True]


def test_the_dialect_survives_a_preset():
    config = SamplerConfig.from_yaml("constraint: {json_schema: {type: int}, dialect: lenient}")
    assert SamplerConfig.from_yaml(config.to_yaml()).constraint == JsonSchema(
        {"type": "int"}, dialect="lenient"
    )


def test_an_enum_on_an_array_lists_its_items():
    constraint = JsonSchema(
        {"type": "array", "items": {"type": "str"}, "enum": ["a", "b"]}, dialect="lenient"
    )
    assert constraint.matches('["b", "a"]')
    assert not constraint.matches('["c"]')


ARGUMENTS = {"properties": {"city": {"type": "string"}}}


@pytest.mark.parametrize(
    "schema",
    [
        ARGUMENTS,
        {"$ref": "#/$defs/a", "$defs": {"a": ARGUMENTS}},
        {"$ref": "#args", "$defs": {"a": {"$anchor": "args", **ARGUMENTS}}},
        {"$ref": "urn:args", "$defs": {"a": {"$id": "urn:args", **ARGUMENTS}}},
        {"$dynamicRef": "#args", "$defs": {"a": {"$dynamicAnchor": "args", **ARGUMENTS}}},
        {"anyOf": [{"$id": "urn:a", "$ref": "#/$defs/b", "$defs": {"b": ARGUMENTS}}]},
    ],
)
def test_a_tool_takes_only_the_arguments_that_it_names_behind_any_reference(schema):
    constraint = JsonSchema(schema, dialect="tool")
    assert constraint.matches('{"city": "Oslo"}')
    assert not any(map(constraint.matches, ['{"city": "Oslo", "admin": true}', '{"city": 1}', "1"]))
