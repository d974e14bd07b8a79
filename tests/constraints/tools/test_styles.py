"""Every style means what JSON Schema says, as the `jsonschema` package judges it."""

from random import Random

import pytest

from benchmarks.oracle import validator_for
from benchmarks.walks import straddling_vocabulary, walk
from nobody_sampler import ConstraintError, JsonSchema, ToolCalls, ToolFormat, UnsupportedError
from nobody_sampler.constraints.structural_tags.arguments import _STYLES
from nobody_sampler.constraints.tools.styles import StyledArguments, arguments_in
from nobody_sampler.limits import DEFAULT_LIMITS

from ..json_schema.random_schemas import PATTERNS, random_schema, random_value
from .models import at_random, encoded, vocabulary_for, wanting
from .writers import ONE_OF_EACH_STYLE, WRITERS, pairs, read_by_python, same, written

ROUNDS = 12
STRADDLING = straddling_vocabulary()
EVERYTHING = {
    "text": " a 'b' \"c\" \\ <b> & é 🌵\n\tz ",
    "digits": "12",
    "empty": "",
    "count": -3,
    "ratio": 2.5e-07,
    "yes": True,
    "nothing": None,
    "items": ["x", 1, False, None, [], {"k": "v"}],
    "options": {"a key": {"c": [1.5]}, "b": "]}"},
}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def one_tool(schema, family, **options):
    return ToolCalls([{"name": "f", "parameters": schema}], family, **options)


@pytest.mark.parametrize("family", WRITERS)
def test_each_family_takes_its_own_calls_as_text_and_as_tokens(family):
    properties = {key: {"type": TYPES.get(type(value), "null")} for key, value in EVERYTHING.items()}
    tools = [{"name": "get", "parameters": {"properties": properties}}, {"name": "get.all-2"}]
    calls, backwards = ToolCalls(tools, family), dict(reversed(EVERYTHING.items()))
    turns = [[("get", EVERYTHING)], [("get.all-2", {})], [("get", backwards), ("get.all-2", {}), ("get", {})]]
    for turn in turns[: 2 if WRITERS[family][2] is None else 3]:
        text = written(family, *turn)
        parsed = calls.parse(text)
        assert same(pairs(parsed), turn)
        assert (parsed.content, parsed.reasoning) == ("", "")
        assert len({call.id for call in parsed.tool_calls}) == len(turn)
        for vocabulary in (vocabulary_for(family), vocabulary_for(family, special=False)):
            matcher = calls.compile(vocabulary).matcher()
            for token in encoded(vocabulary, text):
                assert token in matcher.mask()
                matcher.accept(token)
            assert matcher.can_end
    assert not calls.matches(written(family, ("got", {})))
    assert not calls.matches(written(family, ("get", {"count": "x"})))
    assert not calls.matches(written(family, ("get", {"other": 1})))
    assert not calls.matches(written(family, ("get", {"count": 1}))[:-1])


def random_tool(random):
    """Half are objects with keywords of every kind, and half have one argument of any schema."""
    if random.random() < 0.5:
        schema = random_schema(random, 2, PATTERNS, "object")
        schema = schema if isinstance(schema, dict) else {}
        return {"additionalProperties": True, **schema, "type": "object"}
    inner = random_schema(random, 2, PATTERNS)
    return {"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": False}


@pytest.mark.parametrize("family", ONE_OF_EACH_STYLE)
def test_random_schemas_mean_the_same_in_every_style(family):
    random, vocabulary, checked = Random(family), vocabulary_for(family), 0
    for seed in range(ROUNDS):
        schema = random_tool(random)
        try:
            calls = one_tool(schema, family, choice="f")
        except UnsupportedError as error:  # Python has no empty name, and JSON refuses some schemas too
            if "cannot write the key ''" not in error.cause:
                with pytest.raises(UnsupportedError):
                    JsonSchema(schema)
            continue
        except ConstraintError:
            with pytest.raises(ConstraintError):
                JsonSchema(schema)
            continue
        validator, as_json = validator_for(schema), one_tool(schema, "hermes")
        shortest = len(calls.compile(vocabulary).matcher().completion())
        for budget in (shortest + 8, shortest + 70):
            text, _, _ = at_random(calls, vocabulary, seed, budget, max_reasoning_tokens=2)
            ((_, arguments),) = pairs(calls.parse(text))
            assert validator.is_valid(arguments), (schema, text)
            assert family != "pythonic" or same(read_by_python(text), [("f", arguments)])
        for _ in range(20):
            value = random_value(random)
            arguments = (
                value if isinstance(value, dict) and "a" not in schema.get("required", ()) else {"a": value}
            )
            text = written(family, ("f", arguments))
            if as_json.matches(written("hermes", ("f", arguments))):
                is_name = family not in ("pythonic", "lfm2") or all(
                    key.isascii() and key for key in arguments
                )
                assert calls.matches(text) or not is_name, (schema, text)
                checked += 1
            if calls.matches(text):  # it may be the same text as another value's, but then as a valid one's
                ((_, parsed),) = pairs(calls.parse(text))
                assert validator.is_valid(parsed), (schema, text)
                assert same(parsed, arguments) or family in ("qwen_xml", "glm"), (schema, text)
    assert checked > ROUNDS


UNIQUE = {"type": "array", "uniqueItems": True}
HARD = {
    "tags": UNIQUE | {"items": {"enum": ["a", "b", 1, True]}},
    "words": UNIQUE | {"items": {"type": "string", "maxLength": 1}},
    "points": UNIQUE | {"items": {"type": "object", "additionalProperties": {"type": "boolean"}}},
    "rows": UNIQUE | {"items": {"type": "array", "items": {"type": "boolean"}, "maxItems": 1}},
    "map": {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 2},
}


@pytest.mark.parametrize("family", ONE_OF_EACH_STYLE)
def test_masks_agree_with_accept_where_the_text_is_read_back(family):
    schema = {"properties": HARD, "additionalProperties": {"type": "integer"}}
    calls, vocabulary = one_tool(schema, family, choice="f"), vocabulary_for(family)
    good = {"tags": ["a", 1, True], "words": ["a", "'"], "x": 1, "xy": 2, "map": {"a": 1, "ab": 2}}
    good |= {"points": [{"a": True}, {"a": True, "b": False}, {}], "rows": [[True], [], [False]]}
    matcher = calls.compile(vocabulary).matcher()
    for token in encoded(vocabulary, written(family, ("f", good))):
        candidates = [*b"a'\",]}=:<\n", *range(256, len(vocabulary))]
        assert [t for t in candidates if t in matcher.mask()] == list(filter(matcher.fits, candidates))
        matcher.accept(token)
    assert matcher.can_end
    repeats = {"tags": [1, 1.0], "words": ["a", "b", "a"], "rows": [[], []]}
    for key, value in (*repeats.items(), ("points", [{"a": True, "b": False}, {"b": False, "a": True}])):
        assert calls.matches(written(family, ("f", {key: value[:-1]})))
        assert not calls.matches(written(family, ("f", {key: value})))
    for arguments in ({"zz": 1, "zy": 2}, {"map": {"zz": 1, "zy": 2}}):
        text = written(family, ("f", arguments))
        assert calls.matches(text)
        assert not calls.matches(text.replace("zy", "zz"))
        matcher.reset()
        with pytest.raises(ValueError, match="breaks the constraint"):
            for token in encoded(vocabulary, text.replace("zy", "zz")):
                matcher.accept(token)
    for seed in range(4):
        text, _, _ = at_random(calls, vocabulary, seed, 150, max_reasoning_tokens=2)
        assert validator_for(schema).is_valid(calls.parse(text).tool_calls[0].arguments), text


def test_python_strings_have_the_escapes_of_python():
    calls = one_tool({"properties": {"s": {"type": "string", "maxLength": 3}}}, "pythonic")
    for literal in (r"'\x41\u00e9\U0001f335'", r'"\'\"\\"', r"'\a\v\n'", "'\t\"'"):
        text = f"[f(s={literal})]"
        assert pairs(calls.parse(text)) == read_by_python(text)
    for literal in (r"'\/'", r"'\ud83c\udf35'", r"'\U00110000'", "'a\nb'", "'abcd'", "'a\""):
        assert not calls.matches(f"[f(s={literal})]")
    assert not one_tool({"properties": {"b": {}}}, "pythonic").matches("[f(b=true)]")
    assert pairs(
        one_tool({"properties": {"b": {}}}, "lfm2").parse(
            '<|tool_call_start|>[f(b={"a": null})]<|tool_call_end|>'
        )
    ) == [("f", {"b": {"a": None}})]


def test_a_value_that_could_be_a_string_is_read_as_the_whole_schema_needs():
    either = {"type": ["string", "integer"]}
    by_kind = [{"properties": {"kind": {"const": kind}, "id": {"type": kind}}} for kind in either["type"]]
    calls = one_tool({"properties": {"id": either, "kind": {}}, "oneOf": by_kind}, "glm")
    for arguments in ({"id": 7, "kind": "integer"}, {"id": "7", "kind": "string"}):
        assert same(pairs(calls.parse(written("glm", ("f", arguments)))), [("f", arguments)])


@pytest.mark.parametrize(
    ("family", "properties"),
    [
        ("qwen_xml", {"a": {"enum": ["x", "</parameter>"]}}),
        ("minimax", {"a": {"type": "string", "pattern": "</parameter>"}}),
        ("qwen_xml", {"a>b": {}}),
        ("pythonic", {"a=b": {}}),
        ("gemma", {"a": {"properties": {"b:c": {}}}}),
        ("gemma", {"a": {"items": {"const": '<|"|>'}}}),
    ],
)
def test_what_a_style_cannot_write_is_refused(family, properties):
    with pytest.raises(UnsupportedError, match="has no escapes") as caught:
        one_tool({"properties": properties}, family)
    assert caught.value.place == "tools[0] (f)"
    one_tool({"properties": properties}, "hermes")


NESTED = {"properties": {"o": {"properties": {"s": {"type": "string"}, "l": {"type": "array"}}}, "n": {}}}


@pytest.mark.parametrize("family", ONE_OF_EACH_STYLE)
def test_every_style_reports_its_members_as_parts(family):
    value = {"o": {"s": "a ]} 'b'", "l": [1.5, None, {"k/": True}]}, "n": "é"}
    arguments = arguments_in(ToolFormat.named(family), NESTED, DEFAULT_LIMITS)
    text = arguments_text(family, value)
    found = {part.pointer: part for part in arguments.parts(text).walk() if part.kind != "key"}
    kinds = {"": "object", "/o": "object", "/o/s": "string", "/o/l": "array", "/o/l/0": "number"}
    kinds |= {"/o/l/1": "null", "/o/l/2": "object", "/o/l/2/k~1": "boolean", "/n": "string"}
    assert {pointer: part.kind for pointer, part in found.items()} == kinds
    for pointer, wanted in (("", value), ("/o/l", value["o"]["l"]), ("/o/s", value["o"]["s"]), ("/n", "é")):
        assert same(found[pointer].read(text[found[pointer].start : found[pointer].end]), wanted)


def arguments_text(family, value):
    """What stands in the place of `{arguments}` in the family's call."""
    pattern = ToolFormat.named(family).call[0].replace("{name}", "f")
    head, _, tail = pattern.partition("{arguments}")
    return written(family, ("f", value)).partition(head.lstrip())[2].rpartition(tail)[0]


@pytest.mark.parametrize("family", ONE_OF_EACH_STYLE)
def test_a_cut_string_has_the_same_pointer_in_every_style(family):
    inner = {"properties": {"s": {"type": "string"}}, "required": ["s"], "additionalProperties": False}
    schema = {"type": "object", "properties": {"o": inner | {"type": "object"}}, "required": ["o"]}
    calls, vocabulary = one_tool(schema, family, choice="f"), vocabulary_for(family)
    wanted = written(family, ("f", {"o": {"s": "word " * 60}})).lstrip()
    _, chain, _ = wanting(wanted, calls, vocabulary, len(encoded(vocabulary, wanted)) - 100)
    assert chain.altered == ["/tool_calls/0/arguments/o/s"]


@pytest.mark.parametrize("family", ["qwen_xml", "glm", "minimax"])
def test_a_tagged_number_that_would_lose_its_text_stays_a_string(family):
    def read(kind, text):
        calls = one_tool({"properties": {"v": {"type": kind}}}, family)
        return calls.parse(written(family, ("f", {"v": text}))).tool_calls[0].arguments["v"]

    for text in ("1.10", "4521e10", "12e4567", "12e999", "-0", "1E5", "007", "0.1000000000000000055", "NaN"):
        assert read(["string", "number"], text) == text
    for number in (7, -3, 1.1, 2.0, 2.5e-07, 12345678901234567890):
        assert same(read(["string", "number"], str(number)), number)
    assert same(read("number", "1.10"), 1.1)


LOOSE_STYLES = {name: style._replace(blanks=" \t\r\n", most_blanks=2) for name, style in _STYLES.items()}


def check_walks(name, seed, thorough):
    """Every text that the masks allow is read back as a valid value. Returns how many there were."""
    random = Random(seed)
    schema = random_tool(random)
    order = random.choice(["required", "schema", "any"])
    try:
        arguments = StyledArguments(schema, LOOSE_STYLES[name], key_order=order)
    except ConstraintError:
        return 0
    compiled, validator = arguments.compile(STRADDLING), validator_for(schema)
    texts = [text.decode() for text in walk(compiled, random, 40, thorough)]
    for text in texts:
        assert arguments.matches(text), (schema, text)
        assert validator.is_valid(arguments.parse(text)), (schema, text)
    return len(texts)


@pytest.mark.parametrize("name", LOOSE_STYLES)
def test_styles_with_whitespace_in_their_markup_are_read_back(name):
    assert sum(check_walks(name, f"{name} {seed}", thorough=seed == 0) for seed in range(8)) > 8
