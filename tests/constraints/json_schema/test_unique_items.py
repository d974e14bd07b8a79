"""`uniqueItems`: exact masks against brute force, and work that does not grow with the array."""

import itertools
import json
import random

import numpy as np
import pytest

from benchmarks.oracle import assert_valid, validator_for
from benchmarks.walks import STRADDLING, assert_mask_agrees_with_accept, bytes_and, straddling_vocabulary
from nobody_sampler import ConstraintError, JsonSchema, Limits, UnsupportedError, Vocabulary, build_sampler
from tests.constraints.json_schema.random_schemas import PATTERNS, random_schema, random_value
from tests.constraints.json_schema.shorthand import record, unique

SEEDS = range(16)
INTEGER, NUMBER, STRING = {"type": "integer"}, {"type": "number"}, {"type": "string"}
PIECES = [bytes([byte]) for byte in b'[]{},:"01abnul'] + [t for t in STRADDLING if b"\\" not in t]
PIECES += [b"0},", b'1,"b":1}', b"]],[", b'"a"]', b"null]", b'"},{"a":', b"[[", b"[0", b"],[]", b"}]"]
SMALL = Vocabulary(
    [*dict.fromkeys(PIECES), *(bytes([b]) for b in range(256) if bytes([b]) not in PIECES)], []
)
STRADDLED = straddling_vocabulary()
BYTES = bytes_and()


def finite(rng, depth):
    """A schema, and a list that holds all of its values, the objects in every order of their keys."""
    kind = rng.choice(["array", "object", "dict", "either"] * (depth > 0) + ["scalar"] * (depth < 2))
    if kind == "scalar":
        values = rng.sample([None, 0, 1, 10, "a", "ab"], rng.randint(1, 2))
        return {"type": ["null", "integer", "string"], "enum": values}, values
    (first, ones), (second, others) = finite(rng, depth - 1), finite(rng, rng.randrange(depth))
    if kind == "either":
        return {"anyOf": [first, second]}, ones + others

    def some(**options):
        return dict(rng.sample(sorted(options.items()), rng.randint(0, 2)))

    if kind == "array":
        more = some(uniqueItems=True, minItems=rng.randint(1, 2), prefixItems=[second], contains=first)
        arrays = [list(each) for size in range(3) for each in itertools.product(ones + others, repeat=size)]
        return {"type": "array", "items": first, "maxItems": 2, **more}, arrays
    pools = {"a": ones, "b": others if kind == "object" else ones}
    orders = [keys for size in range(3) for keys in itertools.permutations("ab", size)]
    objects = [dict(zip(k, v, strict=True)) for k in orders for v in itertools.product(*map(pools.get, k))]
    more = some(required=["b"], minProperties=1, maxProperties=1, **{"not": {"required": ["a", "b"]}})
    if kind == "object":
        return record(a=first, b=second) | {"required": []} | more, objects
    return {
        "type": "object",
        "propertyNames": {"enum": ["a", "b"]},
        "additionalProperties": first,
        **more,
    }, objects


def goes_on(text, items, used):
    """Can a valid array of these items start with `text`, which follows its bracket or a comma?"""
    for item, value in items.items():
        if value not in used:
            rest = text[len(item) :]
            if item.startswith(text) or (text.startswith(item) and rest == b"]"):
                return True
            if text.startswith(item + b",") and goes_on(rest[1:], items, used | {value}):
                return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_token_is_allowed_exactly_when_an_array_without_repeats_goes_on_that_way(seed):
    rng, items = random.Random(seed), {}
    while not 1 < len(items) < 40:
        schema, values = finite(rng, 2)
        is_refused = (
            '"contains"' in (text := json.dumps(schema)) and "prefixItems" in text and "unique" in text
        )
        valid = [] if is_refused or len(values) > 2000 else filter(validator_for(schema).is_valid, values)
        items = {json.dumps(v, separators=(",", ":")).encode(): json.dumps(v, sort_keys=True) for v in valid}
    schema = unique(schema, minItems=1)
    compiled = JsonSchema(schema, key_order="any", whitespace="compact").compile(SMALL)
    matcher, text, validator = compiled.matcher(), b"[", validator_for(schema)
    matcher.accept(SMALL.id_of(text))
    while not matcher.can_end:
        pieces = SMALL.texts[: len(set(PIECES))]
        viable = [token for token, more in enumerate(pieces) if goes_on(text[1:] + more, items, set())]
        assert [token for token in matcher.allowed_ids() if token < len(pieces)] == viable, (schema, text)
        assert_valid(validator, text + matcher.completion())
        # Go on until the values run out.
        token = rng.choice([t for t in viable if not is_json(text + pieces[t])] or viable)
        matcher.accept(token)
        text += pieces[token]
    assert_valid(validator, text)


def is_json(text):
    return text.count(b"[") == text.count(b"]")


def respelled(value, rng):
    if isinstance(value, dict):
        keys = rng.sample(list(value), len(value))
        return "{" + ", ".join(f"{json.dumps(key)}:{respelled(value[key], rng)}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(respelled(item, rng) for item in value) + "]"
    return json.dumps(value, ensure_ascii=rng.random() < 0.5)


@pytest.mark.parametrize("seed", SEEDS)
def test_items_of_random_schemas_are_allowed_once(seed):
    rng, values = random.Random(seed), []
    while len(values) < 6:
        items = random_schema(rng, 2, PATTERNS, rng.choice(["array", "object"]))
        is_valid = validator_for(items).is_valid
        values = [v for _ in range(60) if is_valid(v := random_value(rng)) and "\\n" not in json.dumps(v)]
        values = [] if "$ref" in json.dumps(items) else [v for v in values if isinstance(v, list | dict)]
    try:
        constraint = JsonSchema(unique(items), key_order="any")
    except UnsupportedError:
        constraint = JsonSchema(unique(True), key_order="any")
    validator, matcher, text = validator_for(constraint.schema), constraint.compile(STRADDLED).matcher(), b""
    written = []
    for value in values[:8] * 2:
        fork, more = matcher.fork(), (b"," if written else b"[") + respelled(value, rng).encode()
        for size, byte in enumerate(more):
            if rng.random() < 0.2:
                assert_mask_agrees_with_accept(fork, STRADDLED)
            assert_valid(validator, text + more[:size] + fork.completion())
            if byte not in fork.mask():
                assert not validator.is_valid([*written, value]), (items, text + more)
                break
            fork.accept(byte)
        else:
            matcher, text, written = fork, text + more, [*written, value]
    assert validator.is_valid(written)


@pytest.mark.parametrize(
    ("items", "first", "repeats", "others"),
    [
        (
            NUMBER,
            "0.25",
            ["0.250", "25e-2", "2.5E-01", "0.2500000000000000001"],
            ["0.251", "-0.25", "0.25e1"],
        ),
        (NUMBER, "0.3", ["0.29999999999999999", "3e-1"], ["0.30000000000000004", "0.29999999999999993"]),
        (NUMBER, "0", ["-0", "0.0", "-0.0e5"], ["0.0001", "-1"]),
        (NUMBER, "5e-324", ["6e-324"], ["1e-323"]),
        (NUMBER, "1e23", ["1" + "0" * 23], ["1e22"]),
        (INTEGER, str(2**60), [str(2**60)], [str(2**60 + 1)]),
        ({"enum": [1, 10, True]}, "1.0", ["1"], ["10", "true"]),
        ({"anyOf": [{"minimum": 1}, INTEGER]}, "1.0", ["1"], ["0", "1.5"]),
        (STRING, '"é/"', ['"\\u00E9\\/"'], ['"é"']),
    ],
)
@pytest.mark.parametrize("form", ["%s", "[%s]", '{"a":%s,"b":null}'])
def test_a_scalar_is_the_same_in_every_spelling(form, items, first, repeats, others):
    inner = {"%s": items, "[%s]": {"type": "array", "items": items, "maxItems": 1}}
    constraint = JsonSchema(unique(inner.get(form) or record(a=items, b={"type": "null"})))
    allowed = [text for text in repeats + others if constraint.matches(f"[{form % first},{form % text}]")]
    assert allowed == others


def test_a_number_that_could_only_repeat_is_not_begun():
    constraint = JsonSchema(unique({**NUMBER, "minimum": 0.5, "maximum": 1}))
    assert constraint.mismatch("[1,1.0]").offset == len("[1,")
    assert constraint.mismatch("[0.5,0.5" + "0" * 30 + "]").offset == len("[0.5,0.5") + 15


def test_an_object_may_begin_again_after_an_item_of_another_type():
    assert JsonSchema(unique({"maxProperties": 1})).matches('[{}, 1, {"a": ""}]')


def followed(schema, value, steps, vocabulary=BYTES, **options):
    """What a chain writes for a model that wants `value`, with this much work for each token."""
    constraint = JsonSchema(schema, limits=Limits(max_token_steps=steps), **options)
    matcher = constraint.compile(vocabulary).matcher(max_tokens=10**6)
    for byte in json.dumps(value).encode():
        assert byte in matcher.mask()
        assert matcher.fits(byte)
        matcher.accept(byte)
    return matcher


TAGS = [f"tag{index}" for index in range(20)]
MANY = {
    "rows": (record(id=INTEGER, name=STRING), lambda n: {"id": n, "name": "x"}),
    "rows that end alike": (
        record(id=INTEGER, ok={"type": "boolean"}),
        lambda n: {"id": n // 2, "ok": n % 2 > 0},
    ),
    "rows that start alike": (record(kind={"enum": ["a"]}, id=INTEGER), lambda n: {"kind": "a", "id": n}),
    "dicts": ({"type": "object", "maxProperties": 2}, lambda n: {"kind": n % 2, "id": n}),
    "bits": (
        {"type": "array", "items": {"enum": [0, 1]}, "minItems": 9, "maxItems": 9},
        lambda n: list(map(int, f"{n:09b}")),
    ),
    "floats": (NUMBER, lambda n: n / 7),
    "sets": (unique(STRING), lambda n: [*TAGS[: 20 * (n < 3)], str(n)]),
    "vectors": (record(v={"items": NUMBER}), lambda n: {"v": [0.5] * 384 * (n < 3) + [n]}),
}


@pytest.mark.parametrize("name", MANY)
def test_the_work_for_a_token_does_not_grow_with_the_array(name):
    items, make = MANY[name]
    matcher = followed(unique(items), list(map(make, range(300))), steps=40_000)
    assert matcher.can_end
    matcher.rollback(1)
    with pytest.raises(ValueError, match="breaks the constraint"):
        for byte in f",{json.dumps(make(150))}]".encode():
            matcher.accept(byte)


def generated(constraint, max_tokens, favourite):
    chain = build_sampler().constrain(constraint).may_shorten().max_tokens(max_tokens).greedy().compile(BYTES)
    logits = np.zeros(len(BYTES), np.float32)
    logits[list(favourite)] = range(len(favourite), 0, -1)
    while chain.finish_reason is None:
        chain.sample(logits)
    return chain.text


@pytest.mark.parametrize("items", [True, {"$ref": "#"}], ids=str)
def test_runaway_nesting_is_closed(items):
    constraint = JsonSchema(unique(items), limits=Limits(max_token_steps=40_000))
    text = generated(constraint, 1024, b"[]")
    assert text == "[" * (len(text) // 2) + "]" * (len(text) // 2)
    assert len(text) > 950


def test_deep_items_are_compared_to_the_bottom():
    constraint, deep = JsonSchema(unique(True)), "[" * 1500 + "%s" + "]" * 1500
    assert constraint.matches(f"[{deep % 1},{deep % 2}]")
    assert not constraint.matches(f"[{deep % 1},{deep % 1.0}]")


@pytest.mark.parametrize("items", [record(id=INTEGER, name=STRING), NUMBER, unique(STRING)], ids=str)
def test_a_budget_writes_as_many_different_items_as_are_needed(items):
    schema = unique(items, minItems=100)
    least = len(JsonSchema(schema).compile(BYTES).matcher().completion())
    assert_valid(validator_for(schema), generated(JsonSchema(schema), least + 60, b'1",}').encode())


def test_items_that_run_out_only_by_recursion_are_counted():
    def sets_of(size):
        return {"anyOf": [{"enum": [None, True]}, unique({"$ref": "#"}, minItems=size)]}

    assert JsonSchema(sets_of(2)).matches("[[null,true],[true,null]]")
    assert JsonSchema(sets_of(3)).mismatch("[").offset == 0
    with pytest.raises(ConstraintError, match="No value"):
        JsonSchema(unique(record(a={"type": "boolean"}, b={"enum": [1, 2]}), minItems=5))


def test_a_long_enum_runs_out_word_by_word():
    rng = random.Random(0)
    names = ["".join(each) for size in range(8) for each in itertools.product("ab", repeat=size)] + ["é"]
    spelled = {json.dumps(name, ensure_ascii=a).encode(): name for name in names for a in (False, True)}
    matcher = JsonSchema(unique({"enum": names}), whitespace="compact").compile(STRADDLED).matcher()
    matcher.accept(ord("["))
    for count, name in enumerate(rng.sample(names, len(names))):
        item = json.dumps(name).encode()
        for size, byte in enumerate(item):
            if count % 32 == 0 or count > len(names) - 8:
                pieces = enumerate(STRADDLED.texts[:-1])
                viable = [token for token, more in pieces if goes_on(item[:size] + more, spelled, set())]
                assert matcher.allowed_ids() == sorted(viable + [ord("]")] * (count == size == 0))
            matcher.accept(byte)
        spelled = {text: other for text, other in spelled.items() if other != name}
        matcher.accept(ord("," if spelled else "]"))
    assert matcher.can_end
