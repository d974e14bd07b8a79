"""A schema that cannot mean what its author meant gets a warning or an error."""

import pytest

from nobody_sampler import ConstraintError, JsonSchema

STRING = {"type": "string"}
INNER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
ENUM = {"type": "string", "enum": ["a"], "nullable": True}


def holding(value):
    return {"type": "object", "properties": {"v": value}}


@pytest.mark.parametrize(
    ("schema", "place", "words"),
    [
        (holding({**STRING, "nullable": True}), "#/properties/v/nullable", 'dialect="lenient"'),
        ({**INNER, "required": ["N"]}, "#/required", "not the declared key 'n'"),
        ({"items": {**STRING, "required": True}}, "#/items/required", "List the key"),
        (holding({"type": "array", "enum": ["x"]}), "#/properties/v", 'under "items"'),
        (holding({"type": "integer", "enum": ["1"]}), "#/properties/v", "No value"),
        (holding({"type": "integer", "minimum": 2, "maximum": 1}), "#/properties/v", "No value"),
        (holding({**INNER, "properties": {"n": {"enum": []}}}), "#/properties/v/properties/n", "No value"),
        (holding({**INNER, "required": ["m"], "additionalProperties": False}), "#/properties/v", "No value"),
        ({"items": {**STRING, "minLength": 2, "maxLength": 1}}, "#/items", "No value"),
        ({"anyOf": [STRING, {"type": "null", "const": 1}]}, "#/anyOf/1", "No value"),
        ({"allOf": [holding(STRING), holding({"type": "null"})]}, "#/allOf/0/properties/v", "them all"),
        (
            {"allOf": [holding(STRING), {**INNER, "additionalProperties": False}]},
            "#/allOf/0/properties/v",
            '"additionalProperties" sees only',
        ),
    ],
)
def test_one_warning_names_the_place_and_the_remedy(schema, place, words):
    (warning,) = JsonSchema(schema).warnings()
    assert warning.place == place
    assert words in str(warning)


def test_nullable_that_does_nothing_is_named_in_the_lenient_dialect_too():
    (warning,) = JsonSchema(ENUM, dialect="lenient").warnings()
    assert 'List null in the "enum"' in warning.remedy
    assert JsonSchema({**ENUM, "enum": ["a", None]}, dialect="lenient").warnings() == []


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"title": "Anything", "description": "At all.", "$comment": "Yes."},
        {"properties": {"schema": INNER, "parameters": INNER, "nullable": True}},
        {**INNER, "outputSchema": STRING},
        {**STRING, "contentSchema": INNER, "x-ui": STRING, "default": STRING},
        {"type": ["string", "null"], "nullable": True},
        {"properties": {"a": False, "b": {"not": {}}, "c": {**STRING, "required": True}}},
        {"allOf": [holding(STRING), holding(False)]},
        {"pattern": r"\[:digit:]"},
    ],
)
def test_what_is_meant_gets_no_warning(schema):
    assert JsonSchema(schema).warnings() == []


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "function", "function": {"name": "f", "parameters": INNER}}, "at #/function/parameters."),
        ({"type": "json_schema", "json_schema": {"name": "f", "schema": INNER}}, "at #/json_schema/schema."),
        ('```json\n{"type": "object"}\n```', "Markdown fence"),
        ('{"type":\xa0"object"}', "no-break space"),
        ('{"type": "object" // the root\n}', "comment"),
        ({**holding(STRING), "required": ["\uff56"], "additionalProperties": False}, "Spell the two alike"),
        ('{"type": "object",}', "trailing comma"),
        ("{“type”: “object”}", "curly quotes"),
        ("{'type': 'object'}", "Python's spelling"),
    ],
)
def test_an_error_names_the_usual_cause(schema, words):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema(schema)
    assert words in caught.value.remedy
