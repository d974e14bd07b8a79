"""Sharing the budget among the values, and saying which it changed."""

import json
import random

import jsonschema
import pytest

from benchmarks.walks import bytes_and, straddling_vocabulary
from nobody_sampler import ConfigError, Grammar, JsonSchema, Limits, Regex, build_sampler
from tests.constraints.json_schema.shorthand import array, record
from tests.sampling.scripted import continuation, run, run_json

BYTES = bytes_and()
WORDS = [
    "the",
    "harbour",
    "office",
    "confirmed",
    "that",
    "every",
    "crate",
    "had",
    "arrived",
    "in",
    "Tromsø",
    "before",
    "noon",
]
STORY = " ".join(WORDS * 40)
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


@pytest.fixture(params=["bytes", "smollm2"])
def vocabulary(request):
    return BYTES if request.param == "bytes" else request.getfixturevalue("smollm2_vocabulary")


def budget_for(vocabulary, tokens):
    """A budget that is about as tight with single bytes as it is with a real model's tokens."""
    return tokens * (3 if vocabulary is BYTES else 1)


def answer(vocabulary, schema, script, tokens, indent=0, builder=None, **options):
    builder = (builder or build_sampler()).constrain_with_json_schema(schema, **options)
    chain = (
        builder.may_shorten()
        .max_tokens(tokens and budget_for(vocabulary, tokens))
        .greedy()
        .compile(vocabulary)
    )
    run_json(chain, vocabulary, script, indent)
    return json.loads(chain.text), chain.altered


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_prose_gives_way_between_words_and_later_values_are_whole(vocabulary, indent):
    closed = {
        "total": 296,
        "due": "2031-07-19",
        "state": "awaiting_confirmation",
        "paid": False,
        "by": "Mara",
    }
    schema = record(
        note=TEXT,
        total=INTEGER,
        due={"type": "string", "format": "date"},
        state={"enum": ["ok", "awaiting_confirmation"]},
        paid={"type": "boolean"},
        by=TEXT,
    )
    value, altered = answer(vocabulary, schema, {"note": STORY, **closed}, 100, indent)
    note = value.pop("note")
    assert value == closed and altered == ["/note"]
    assert note.count(" ") >= 5 and STORY.startswith(note + " ")


def test_with_no_reserve_the_number_is_lost_and_that_is_said(vocabulary):
    script, builder = {"note": STORY, "total": 296}, build_sampler().reserve_tokens(0)
    value, altered = answer(vocabulary, record(note=TEXT, total=INTEGER), script, 40, builder=builder)
    assert value["total"] != 296 and altered == ["/note", "/total"]


@pytest.mark.parametrize("tokens", range(50, 90, 7))
@pytest.mark.parametrize(
    ("items", "item"),
    [(TEXT, "Tomasz Wolski"), (INTEGER, 40417), (record(who=TEXT, n=INTEGER), {"who": "Ana Silva", "n": 12})],
)
def test_a_long_list_ends_after_a_whole_item(vocabulary, items, item, tokens):
    script = {"items": [item] * 200, "total": 296}
    value, altered = answer(vocabulary, record(items=array(items), total=INTEGER), script, tokens)
    assert value["items"] and all(each == item for each in value["items"])
    assert value["total"] == 296 and altered == ["/items"]


def test_an_optional_field_gets_its_turn(vocabulary):
    schema = record(note=TEXT, city=TEXT, age=INTEGER, tags=array(TEXT), optional=("city", "age", "tags"))
    later = {"city": "Oslo", "age": 34, "tags": ["ski"]}
    value, altered = answer(vocabulary, schema, {"note": STORY, **later}, 90)
    assert value.items() > later.items() and altered == ["/note"]


def test_optional_fields_that_do_not_fit_are_named():
    schema = record(a=INTEGER, second_field=TEXT, third_field=TEXT, optional=("second_field", "third_field"))
    value, altered = answer(BYTES, schema, {"a": 12, "second_field": "x", "third_field": "y"}, 5, None)
    assert value == {"a": 12} and altered == ["/second_field", "/third_field"]


def test_an_open_object_is_listed_only_if_the_model_wanted_another_key():
    schema, builder = (
        {"properties": {"a": TEXT}, "required": ["a"], "type": "object"},
        build_sampler().reserve_tokens(0),
    )
    assert answer(BYTES, schema, {"a": STORY}, 9, None, builder)[1] == ["/a"]
    assert answer(BYTES, schema, {"a": "x", "some_other_key_than_that": 1}, 4, None, builder) == (
        {"a": "x"},
        [""],
    )


def test_whitespace_goes_before_content():
    script = {"a": {"name": "Mara Olsen", "sizes": [31, 42], "ok": True}, "b": {"age": 34, "city": "Oslo"}}
    schema = record(
        a=record(name=TEXT, sizes=array(INTEGER), ok={"type": "boolean"}), b=record(age=INTEGER, city=TEXT)
    )
    assert len(json.dumps(script, indent=8)) > 250
    assert answer(BYTES, schema, script, 55, indent=8) == (script, [])


def test_a_pointer_escapes_its_keys():
    value, altered = answer(
        BYTES, record(**{"a/b~": array(record(t=TEXT), maxItems=1)}), {"a/b~": [{"t": STORY}]}, 30
    )
    assert altered == ["/a~1b~0/0/t"] and STORY.startswith(value["a/b~"][0]["t"])


def following(parts):
    """A model that wants each part in turn, and skips to the next once that part's first byte is written."""

    def wanted(written):
        rest = written.decode(errors="ignore")
        begun = max(index for index, part in enumerate(parts) if not index or part[0] in rest)
        start = written.index(parts[begun][0].encode()) if begun else 0
        return "".join(parts[begun:]).encode()[len(written) - start :]

    return wanted


@pytest.mark.parametrize(
    "constraint",
    [
        Regex(r"[^\n]*\nTotal: \d+;Due: \d{4}-\d\d"),
        Grammar('start: NOTE "\\nTotal: " INT ";Due: " /\\d{4}-\\d\\d/\nNOTE: /[^\\n]+/\n%import common.INT'),
        Grammar('root ::= [^\\n]+ "\\nTotal: " [0-9]+ ";Due: " [0-9]{4} "-" [0-9]{2}'),
    ],
    ids=["regex", "lark", "gbnf"],
)
def test_room_is_kept_under_every_kind_of_constraint(vocabulary, constraint):
    chain = (
        build_sampler()
        .constrain(constraint)
        .may_shorten()
        .max_tokens(budget_for(vocabulary, 60))
        .greedy()
        .compile(vocabulary)
    )
    run(chain, vocabulary, following([STORY, "\nTotal: 29650", ";Due: 2031-07"]))
    note, _, rest = chain.text.partition("\n")
    assert rest == "Total: 29650;Due: 2031-07" and STORY.startswith(note + " ")
    assert chain.altered == [""]


def test_reasoning_leaves_room_for_the_answer_and_is_not_listed(vocabulary):
    constraint = JsonSchema(record(name=TEXT, total=INTEGER), after="</think>")
    chain = (
        build_sampler()
        .constrain(constraint)
        .may_shorten()
        .max_tokens(budget_for(vocabulary, 80))
        .greedy()
        .compile(vocabulary)
    )
    script = {"name": "Mara Olsen", "total": 296}

    def wanted(written):
        _, marker, rest = written.partition(b"</think>")
        return continuation(rest, script, 0) if marker else following([STORY, "</think>"])(written)

    run(chain, vocabulary, wanted)
    assert constraint.parse(chain.text) == script
    assert (chain.finish_reason, chain.altered) == ("closed", [])
    assert STORY.startswith(chain.text.partition("</think>")[0] + " ")


@pytest.mark.parametrize("limit", range(8))
@pytest.mark.parametrize("max_tokens", [None, 500])
def test_the_marker_comes_after_at_most_so_many_tokens_on_a_character_boundary(limit, max_tokens):
    builder = (
        build_sampler().constrain(Regex("yes|no", after="</think>")).may_shorten().max_tokens(max_tokens)
    )
    chain = builder.max_reasoning_tokens(limit).greedy().compile(BYTES)
    run(chain, BYTES, following(["aé🌵" * 50, "</think>yes"]))
    assert chain.text == ("aé🌵" * 2).encode()[:limit].decode(errors="ignore") + "</think>yes"
    assert chain.altered == []


def test_reasoning_that_ends_by_itself_at_the_limit_is_left_alone():
    chain = (
        build_sampler().constrain(Regex("no", after="</t>")).max_reasoning_tokens(3).greedy().compile(BYTES)
    )
    run(chain, BYTES, following(["abc", "</t>no"]))
    assert (chain.text, chain.finish_reason) == ("abc</t>no", "stop")


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_loop_ends_its_own_list_or_string_and_the_rest_goes_on(vocabulary, indent):
    row = {"who": "Ana Silva", "n": 12}
    schema = record(rows=array(record(who=TEXT, n=INTEGER)), note=TEXT, zeros=array(INTEGER), total=INTEGER)
    script = {"rows": [row] * 30, "note": "It goes" + " on and" * 60, "zeros": [0, 0, 0], "total": 296}
    value, altered = answer(vocabulary, schema, script, None, indent, build_sampler().stop_loops())
    assert value["rows"] == [row] * 3 and value["zeros"] == [0, 0, 0] and value["total"] == 296
    assert len(value["note"]) < 60 and script["note"].startswith(value["note"] + " ")
    assert altered == ["/rows", "/note"]


def test_repeats_that_the_constraint_asks_for_are_no_loop():
    script = ["the same thing again"] * 9
    builder = build_sampler().stop_loops()
    assert answer(BYTES, array(TEXT, minItems=9), script, None, builder=builder) == (script, [])


def test_a_loop_in_the_reasoning_ends_it():
    chain = build_sampler().constrain(Regex("yes|no", after="</think>")).stop_loops().greedy().compile(BYTES)
    run(chain, BYTES, following(["Hm." + " Wait, let me check." * 50, "</think>yes"]))
    assert chain.text.count("Wait") == 3 and chain.text.endswith("</think>yes") and chain.altered == []


@pytest.mark.parametrize("with_vocabulary", [True, False])
def test_with_no_constraint_a_loop_ends_the_text(with_vocabulary):
    chain = build_sampler().stop_loops(4).greedy().compile(BYTES if with_vocabulary else None)
    text, count = b"Start: " + b"round and about; " * 9, 0
    while chain.finish_reason is None:
        chain.accept(text[count])
        count += 1
    assert chain.finish_reason == "length" and count in range(4 * 17, 4 * 17 + 8)
    chain.rollback()
    assert chain.finish_reason is None


def test_altered_follows_a_rollback_and_a_fork():
    chain = (
        build_sampler()
        .constrain_with_json_schema(record(a=TEXT))
        .may_shorten()
        .max_tokens(40)
        .greedy()
        .compile(BYTES)
    )
    tokens = run_json(chain, BYTES, {"a": STORY})
    twin = chain.fork()
    chain.rollback(len(tokens) + 1 - chain.steered[0])
    assert (chain.altered, chain.steered, twin.altered) == ([], [], ["/a"])


def random_case(rng, depth=0):
    """A schema, and a value of it."""
    kinds = ["text", "text", "integer", "number", "boolean", "enum", "date", "nullable"]
    kind = rng.choice(kinds * bool(depth) + ["object", "object", "array", "map"] * (depth < 3))
    if kind == "object":
        fields = {name: random_case(rng, depth + 1) for name in rng.sample(WORDS, rng.randint(1, 5))}
        optional = [name for name in fields if rng.random() < 0.35]
        schema = record(optional, **{name: field for name, (field, _) in fields.items()})
        value = {
            name: each for name, (_, each) in fields.items() if name not in optional or rng.random() < 0.7
        }
        if rng.random() < 0.3:
            del schema["additionalProperties"]
            value |= {"extra": 7} if rng.random() < 0.3 else {}
        return schema, value
    if kind in ("array", "map"):
        seed, count = rng.random(), rng.choice([0, 1, 2, 3, 12])
        schema, item = random_case(random.Random(seed), depth + 1)
        if kind == "map":
            return {"type": "object", "additionalProperties": schema}, dict.fromkeys(WORDS[:count], item)
        return array(schema, minItems=rng.choice([0, 0, min(count, 2)])), [item] * count
    if kind == "nullable":
        schema, value = random_case(rng, depth + 1)
        return {"anyOf": [schema, {"type": "null"}]}, rng.choice([value, value, None])
    return {
        "text": (TEXT, " ".join(rng.choices([*WORDS, 'a "b"', "c,\n"], k=rng.choice([0, 1, 2, 5, 30])))),
        "integer": (INTEGER, rng.choice([0, -7, 296, 1234567890])),
        "number": ({"type": "number"}, rng.choice([0.5, -12.25, 296, 1e-07])),
        "boolean": ({"type": "boolean"}, rng.random() < 0.5),
        "enum": (
            {"enum": ["a", "approved", "awaiting review"]},
            rng.choice(["a", "approved", "awaiting review"]),
        ),
        "date": ({"type": "string", "format": "date"}, "2031-07-19"),
    }[kind]


def differences(script, value, pointer=""):
    """The deepest pointers at which two values differ."""
    if type(script) is type(value) and isinstance(script, dict | list):
        first, second = (
            each if isinstance(each, dict) else dict(enumerate(each)) for each in (script, value)
        )
        for key in first | second:
            if key in first and key in second:
                yield from differences(first[key], second[key], f"{pointer}/{key}")
            else:
                yield f"{pointer}/{key}"
    elif json.dumps(script) != json.dumps(value):
        yield pointer


def check_scripted(seed, vocabulary):
    rng = random.Random(seed)
    (schema, script), indent = random_case(rng), rng.choice([None, 0, 2])
    if len(json.dumps(script, indent=indent or None)) > 500:
        return 0
    builder = build_sampler().constrain_with_json_schema(schema, key_order=rng.choice(["schema", "any"]))
    builder = builder.reserve_tokens(rng.choice([None, None, None, 0, 3, 40]))
    chain = builder.greedy().compile(vocabulary)
    whole = run_json(chain, vocabulary, script, indent)
    assert json.loads(chain.text) == script
    chain = builder.may_shorten().max_tokens(2 * len(whole)).greedy().compile(vocabulary)
    assert run_json(chain, vocabulary, script, indent) == whole
    assert (chain.finish_reason, chain.altered) == ("stop", [])
    changed = 0
    for share in (0.25, 0.5, 0.75, 1):
        budget = max(int(share * len(whole)), 1)
        try:
            chain = builder.may_shorten().max_tokens(budget).greedy().compile(vocabulary)
        except ConfigError:
            continue
        assert len(run_json(chain, vocabulary, script, indent)) <= budget
        jsonschema.Draft202012Validator(schema).validate(value := json.loads(chain.text))
        for pointer in differences(script, value):
            covers = [each for each in chain.altered if f"{pointer}/".startswith(f"{each}/")]
            # A key that the schema only tolerates counts as left out only once the model has made for it.
            assert covers or pointer.endswith("/extra"), (seed, pointer, chain.altered, chain.text)
        changed += value != script
    return changed


def test_scripted_answers_are_valid_in_time_and_never_changed_in_silence(smollm2_vocabulary):
    vocabularies = [BYTES, straddling_vocabulary(), smollm2_vocabulary]
    assert sum(check_scripted(seed, vocabularies[seed % 3]) for seed in range(120)) > 120


@pytest.mark.parametrize("reserve", [None, 0])
def test_closing_deep_nesting_takes_the_same_work_for_each_token(reserve):
    schema = JsonSchema({}, limits=Limits(max_token_steps=5_000))
    matcher = schema.compile(BYTES).matcher(max_tokens=12_000, reserve_tokens=reserve)
    text = bytearray()
    while not matcher.can_end:
        text.append(ord("[") if matcher.fits(ord("[")) else matcher.closing_token())
        matcher.accept(text[-1])
    assert text.startswith(b"[" * 5_900) and text.count(b"[") == text.count(b"]")
