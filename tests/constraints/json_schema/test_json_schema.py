"""The options of `JsonSchema`, and what it says about schemas that it cannot use."""

import pickle

import pytest

from nobody_sampler import ConstraintError, JsonSchema, UnsupportedError

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
PAIR = {"type": "object", "properties": {"why": {"type": "string"}, "answer": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("options", "accepted", "rejected"),
    [
        ({}, ['{"x":0,"answer":1,"why":""}'], ['{"why":"","why":""}']),
        (
            {"key_order": "schema"},
            ['{"why":"","answer":1,"x":0}', '{"answer":1}'],
            ['{"answer":1,"why":""}', '{"x":0,"why":""}'],
        ),
        ({"key_order": "any"}, ['{"x":0,"answer":1,"why":""}'], ['{"why":"","why":""}']),
        ({"extra_keys": False}, ['{"why":""}'], ['{"why":"","x":0}']),
        ({"whitespace": "compact"}, ['{"why":"","answer":1}'], ['{"why": ""}', "{ }"]),
        ({"whitespace": "spaced"}, ['{"why": "", "x": [1, 2]}'], ['{"why":""}', '{"why": "","x": 0}']),
        ({}, ["{\n" + "\t" * 64 + '"why" : "" }'], ["{\n" + " " * 65 + "}", "{  }", "{\n\n}", "{}\n"]),
        ({"whitespace": "any"}, ['{\r\n\n  "why"   :""\t}'], [" {}"]),
        ({"max_digits": 3}, ['{"answer":-999,"x":1.125}'], ['{"answer":1000}', '{"x":1.0625}']),
    ],
)
def test_options(options, accepted, rejected):
    constraint = JsonSchema(PAIR, **options)
    assert [text for text in accepted + rejected if constraint.matches(text)] == accepted


def test_closing_an_object_keeps_the_keys_that_any_part_names():
    schema = {"allOf": [PAIR, {"properties": {"b": {}}, "patternProperties": {"^x": {}}, "required": ["c"]}]}
    constraint = JsonSchema(schema, extra_keys=False)
    assert constraint.matches('{"why":"","b":1,"x1":2,"c":3}')
    assert not constraint.matches('{"c":3,"d":4}')
    assert JsonSchema({**PAIR, "additionalProperties": True}, extra_keys=False).matches('{"d":4}')


def test_negation_takes_exact_meanings():
    assert not JsonSchema({"not": {"type": "integer"}}).matches("1.0")
    assert not JsonSchema({"not": {"const": "a"}}).matches('"\\u0061"')
    assert not JsonSchema({"not": {"pattern": "^\\d$"}}).matches('"٣"')
    assert not JsonSchema({"not": {"format": "email"}}).matches('"a b@c"')  # some validators take it for one
    assert JsonSchema({"not": {"format": "email"}}).matches('"a b"')


def test_many_dependencies_do_not_multiply():
    names = [f"k{index}" for index in range(40)]
    needs_kind = {"properties": {"kind": {"const": "full"}}, "required": ["kind"]}
    constraint = JsonSchema({"dependentSchemas": dict.fromkeys(names, needs_kind)}, key_order="any")
    assert constraint.matches('{"k39":1,"kind":"full"}')
    assert constraint.matches('{"kind":"other"}')
    assert not constraint.matches('{"k39":1,"kind":"other"}')
    assert not constraint.matches('{"k39":1}')


def test_unique_items_are_compared_as_values():
    constraint = JsonSchema({"uniqueItems": True}, key_order="any")
    repeats = [
        '[{"a":1,"b":[2]},{"b":[2.0],"a":1}]',
        "[0,-0]",
        "[0.1,0.10000000000000000001]",
        '["\\u0061","a"]',
    ]
    assert [text for text in repeats if constraint.matches(text)] == []
    assert constraint.matches('[1,true,[1],[true],{"a":"\\"]"},{"a":"\\\\"},"' + "x" * 500 + '"]')


def test_the_declared_draft_decides_which_keywords_count():
    schema = {
        "$schema": DRAFT_4,
        "definitions": {"n": {"type": "integer"}},
        "$ref": "#/definitions/n",
        "minimum": 5,
    }
    constraint = JsonSchema(schema)
    assert constraint.matches("1")
    assert [warning.place for warning in constraint.warnings()] == ["#/minimum"]
    del schema["$schema"]
    assert not JsonSchema(schema).matches("1")


def test_warnings_name_misspelt_keywords_and_overlapping_patterns():
    warnings = JsonSchema(
        {"minLenght": "1", "patternProperties": {"^ab": {}, "^a.c": {}, "^z": {}}}
    ).warnings()
    assert [warning.place for warning in warnings] == ["#/minLenght", "#/patternProperties/^a.c"]
    assert '"minLength"' in warnings[0].remedy
    assert "'abc'" in warnings[1].cause


@pytest.mark.parametrize(
    ("schema", "kind", "place", "words"),
    [
        ({"properties": {"a/b": {"type": "strng"}}}, ConstraintError, "#/properties/a~1b/type", '"string"?'),
        ({"properties": {"a": 5}}, ConstraintError, "#/properties/a", "needs a schema"),
        ({"required": "a"}, ConstraintError, "#/required", "list of property names"),
        ({"minLength": -1}, ConstraintError, "#/minLength", "whole number"),
        ({"maximum": "5"}, ConstraintError, "#/maximum", "a number"),
        ({"multipleOf": 0}, ConstraintError, "#/multipleOf", "above 0"),
        ({"items": {"pattern": "(a"}}, ConstraintError, "#/items/pattern", "("),
        ({"pattern": "(a)\\1"}, UnsupportedError, "#/pattern", "backreference"),
        ({"items": {"$ref": "#/$defs/x"}}, ConstraintError, "#/items/$ref", "nothing there"),
        ({"$ref": "https://example.com/s"}, UnsupportedError, "#/$ref", "never fetch"),
        ({"$ref": "#"}, ConstraintError, "#", "refers to itself"),
        ({"not": {"uniqueItems": True}}, UnsupportedError, "#/not/uniqueItems", '"anyOf"'),
        (
            {"uniqueItems": True, "contains": {}, "maxContains": 2},
            UnsupportedError,
            "#/uniqueItems",
            "maxContains",
        ),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, UnsupportedError, "#/$schema", "draft 4"),
        (
            {"type": "object", "required": ["a"], "properties": {"a": {"enum": []}}},
            ConstraintError,
            "#/properties/a",
            "No value",
        ),
        (
            {"type": "array", "minItems": 1, "items": {"$ref": "#"}},
            ConstraintError,
            "#/items",
            "could ever end",
        ),
        (
            {"type": "array", "minItems": 3, "uniqueItems": True, "items": {"type": "boolean"}},
            ConstraintError,
            "#",
            "No value",
        ),
        (False, ConstraintError, "#", "No value"),
        ({"const": float("nan")}, ConstraintError, "json_schema", "not JSON data"),
        ('{"type": "object",\n}', ConstraintError, "json_schema", "line 2"),
        ('{"type": "object", "type": "array"}', ConstraintError, "json_schema", "twice"),
        ("[]", ConstraintError, "#", "an object, true or false"),
    ],
)
def test_a_bad_schema_gets_place_cause_and_remedy(schema, kind, place, words):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema(schema)
    assert (type(caught.value), caught.value.place) == (kind, place)
    assert words in str(caught.value)
    assert caught.value.remedy


@pytest.mark.parametrize(
    "option", ["key_order", "whitespace", "extra_keys", "max_digits", "dialect", "after"]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ConstraintError) as caught:
        JsonSchema({}, **{option: []})
    assert caught.value.place == option


def test_a_schema_is_its_text():
    assert JsonSchema('\ufeff{ "const": 1 }') == JsonSchema({"const": 1}) != JsonSchema({"const": True})
    assert JsonSchema({"properties": {"a": {}, "b": {}}}) != JsonSchema({"properties": {"b": {}, "a": {}}})
    constraint = JsonSchema(PAIR, key_order="any", after="</think>")
    assert len({constraint, pickle.loads(pickle.dumps(constraint))}) == 1


def test_changing_the_dict_afterwards_changes_nothing():
    schema = {"items": {"enum": [1]}}
    constraint = JsonSchema(schema)
    schema["items"]["enum"].append(2)
    assert not constraint.matches("[2]")
