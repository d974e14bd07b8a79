"""Schemas at the limits: deep, huge, recursive, or hostile."""

import json
import random

import pytest

from nobody_sampler import ConfigError, ConstraintError, JsonSchema, LimitError, Limits
from tests.constraints.json_schema.shorthand import unique
from tests.masking.test_budget import VOCABULARY, least_budget, spend_it

INTEGER = {"type": "integer"}


def nested(wrap, depth, innermost):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


@pytest.mark.parametrize(
    ("wrap", "opening", "closing"),
    [
        (lambda inner: {"type": "array", "minItems": 1, "items": inner}, b"[", b"]"),
        (lambda inner: {"type": "array", "contains": inner}, b"[", b"]"),
        (lambda inner: {"type": "object", "required": ["a"], "additionalProperties": inner}, b'{"a":', b"}"),
    ],
)
def test_a_value_nested_to_the_limit_is_completed(wrap, opening, closing):
    compiled = JsonSchema(nested(wrap, 254, INTEGER)).compile(VOCABULARY)
    assert compiled.matcher().completion() == opening * 254 + b"0" + closing * 254
    assert least_budget(compiled) >= 254


@pytest.mark.parametrize(
    "wrap",
    [lambda inner: {"not": inner, "minimum": 1}, lambda inner: {"if": {"minimum": 1}, "then": inner}],
)
def test_logic_nested_to_the_limit_keeps_its_meaning(wrap):
    constraint = JsonSchema(nested(wrap, 254, INTEGER))
    assert [constraint.matches(text) for text in ("2", "2.5", '"a"')] == [True, False, False]


def chain(length, last):
    links = {str(index): {"$ref": f"#/$defs/{index + 1}"} for index in range(length)}
    return {"$ref": "#/$defs/0", "$defs": {**links, str(length): last}}


def test_a_long_chain_of_references_is_followed():
    constraint = JsonSchema(chain(2000, INTEGER))
    assert constraint.matches("1")
    assert not constraint.matches("null")


@pytest.mark.parametrize("length", [1, 39, 40, 41, 100])
def test_a_long_cycle_of_references_is_named(length):
    with pytest.raises(ConstraintError, match="refers to itself without stepping"):
        JsonSchema(chain(length, {"$ref": "#/$defs/0"}))


@pytest.mark.parametrize("count", [10**9, 10**400], ids=["1e9", "1e400"])
@pytest.mark.parametrize(("kind", "keyword"), [("array", "minItems"), ("string", "minLength")])
def test_a_budget_steers_clear_of_a_value_too_long_to_write(kind, keyword, count):
    schema = {"anyOf": [{"type": kind, keyword: count}, {"enum": ["a", [1]]}]}
    compiled = JsonSchema(schema).compile(VOCABULARY)
    texts = {spend_it(compiled, 12, random.Random(seed)) for seed in range(4)}
    assert {"".join(text.decode().split()).replace(".0", "") for text in texts} == {'"a"', "[1]"}


def test_a_dead_end_under_contains_is_seen_without_counting_to_max_items():
    schema = {"prefixItems": [{}], "items": INTEGER, "contains": {"type": "null"}, "maxItems": 10**9}
    constraint = JsonSchema(schema)
    assert constraint.matches("[null, 1]")
    assert constraint.mismatch("[1, 1]").offset == 1


@pytest.mark.parametrize(
    "schema",
    [
        unique(INTEGER, prefixItems=[INTEGER], minItems=10**9),
        {"required": [f"k{index}" for index in range(30_000)]},
        {"allOf": [{"required": [f"k{index}"]} for index in range(1000)]},
    ],
    ids=["unique tuple", "required", "allOf"],
)
def test_work_that_grows_faster_than_the_source_is_counted(schema):
    with pytest.raises(LimitError):
        JsonSchema(schema, limits=Limits(max_compile_steps=150_000))


def test_unique_items_may_be_of_their_own_kind():
    sets = JsonSchema(unique({"$ref": "#"}))
    assert sets.matches("[[], [[]], [[], [[]]]]")
    assert not sets.matches("[[[]], [], [[]]]")
    assert not sets.matches("[[[], []]]")


def test_unique_items_with_contains_may_stand_inside_a_unique_item():
    constraint = JsonSchema(unique({"uniqueItems": True, "contains": INTEGER}))
    texts = ["[[1, null], [null, 1]]", "[[1, null], [1, null]]", "[[1, 1]]", "[[null]]"]
    assert list(map(constraint.matches, texts)) == [True, False, False, False]


def test_property_names_may_refer_to_their_own_schema():
    constraint = JsonSchema({"maxLength": 2, "propertyNames": {"$ref": "#"}})
    assert constraint.matches('{"ab": 1}')
    assert not constraint.matches('{"abc": 1}')


@pytest.mark.parametrize(
    "schema",
    [
        {"definitions": {"n": {"$id": "#n", **INTEGER}}, "items": {"$ref": "#n"}},
        {"definitions": {"n": INTEGER}, "items": {"$id": "#/items", "allOf": [{"$ref": "#/definitions/n"}]}},
        {"$defs": {"n": {"$anchor": "n", **INTEGER}}, "items": [{"$ref": "#n"}]},
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "dependencies": {"a": {}, "b": ["a"]},
            "definitions": {"n": {"$id": "#n", **INTEGER}},
            "items": {"$ref": "#n"},
        },
    ],
)
def test_references_resolve_among_the_older_spellings(schema):
    constraint = JsonSchema(schema)
    assert constraint.matches("[1]")
    assert not constraint.matches("[null]")


def test_an_id_that_is_no_uri_is_named():
    with pytest.raises(ConstraintError, match="needs a URI") as error:
        JsonSchema({"$id": "urn:a", "items": {"$id": "http://[", "$ref": "#"}})
    assert error.value.place == "#/items/$id"


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_a_listed_string_with_delete_matches_as_json_writes_it(ensure_ascii):
    assert JsonSchema({"const": "\x7f"}).matches(json.dumps("\x7f", ensure_ascii=ensure_ascii))


def test_parse_names_what_it_cannot_read():
    with pytest.raises(LimitError, match="nests more deeply"):
        JsonSchema(True).parse("[" * 100_000 + "]" * 100_000)
    with pytest.raises(ConfigError, match="must be a str"):
        JsonSchema(True).parse(None)


def test_many_unique_objects_stay_within_the_work_for_one_token():
    record = {"properties": {"id": INTEGER, "name": {"type": "string"}}, "required": ["id", "name"]}
    constraint = JsonSchema(unique({"type": "object", **record}), limits=Limits(max_token_steps=50_000))
    records = [{"id": index, "name": str(index)} for index in range(50)]
    text = json.dumps([*records, records[7]])
    assert constraint.mismatch(text).offset == len(text) - len("}]")


def test_unique_integers_are_completed_with_new_ones():
    compiled = JsonSchema(unique({**INTEGER, "minimum": 6}, minItems=4)).compile(VOCABULARY)
    assert compiled.matcher().completion() == b"[6,7,8,9]"
    assert len(set(json.loads(spend_it(compiled, least_budget(compiled), random.Random(0))))) == 4
