"""What a structural tag means where xgrammar cannot be the oracle, and what is refused."""

import json

import pytest

from nobody_sampler import ConstraintError, LimitError, UnsupportedError, Vocabulary, structural_tag

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
LEGACY = {
    "type": "structural_tag",
    "structures": [{"begin": "<f=weather>", "schema": CITY, "end": "</f>"}],
    "triggers": ["<f="],
}
CALL = '<f=weather>{"city": "Oslo"}</f>'


def schema(schema, **options):
    return {"type": "json_schema", "json_schema": schema, **options}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def triggered(triggers, begins, **options):
    tags = [tag(begin, {"type": "regex", "pattern": "[0-9]"}, ";") for begin in begins]
    return {"type": "triggered_tags", "triggers": triggers, "tags": tags, **options}


TREE = {
    "type": "array",
    "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/word"}]},
    "$defs": {"word": {"type": "string"}},
}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"s": {"type": "string"}}}


@pytest.mark.parametrize(
    ("format", "accepted", "rejected"),
    [
        (LEGACY, ["", "a <f b", f"So {CALL}{CALL} ok"], ["<f=", "<f=other>", CALL.replace('"Oslo"', "1")]),
        (json.dumps(LEGACY | {"at_least_one": True}), [CALL, CALL + " ok"], ["", "So " + CALL]),
        (LEGACY | {"structures": [{"begin": "<f=", "schema": "true", "end": ">"}]}, ["<f=1>"], ["<f=>"]),
        (triggered(["aa"], ["aab"]), ["baab1;a"], ["aaab1;"]),
        (triggered(["ab", "bc"], ["ab", "bc"]), ["ab1;bc2;"], ["abc1;"]),
        (triggered(["<ab", "b"], ["<ab", "b!"]), ["<ab1;", "ab!1;"], ["<ab!1;"]),
        (triggered(["<f", "<g"], ["<f"], excludes=["x<"]), ["<f1;"], ["<g", "x<f1;"]),
        (tag("<", {"type": "any_text"}, ""), ["<", "<a>"], [""]),
        ({"type": "any_text", "max_chars": 2, "excludes": ["a"]}, ["", "éé"], ["ééé", "a"]),
        (
            schema(CITY, any_order=True),
            ['{"days":1,"city":""}'],
            ['{"days":1}', '{"city":"","city":""}', '{"days":1,"days":2}', '{"city":"","x":1}'],
        ),
        (
            schema({"type": "string", "minLength": 2, "maxLength": 4}, excludes=["</", "."]),
            ['"a<"', '"/<ab"'],
            ['"a"', '"abcde"', '"a</"', '"a<\\/"', '"a."'],
        ),
        (schema(True, excludes=["<"]), ['{"a":[{"b":"c"}]}'], ['{"<":1}', '{"a":[{"b":"<"}]}']),
        (schema(TREE, excludes=["<"]), ['[["a"],"b"]'], ['[["<"]]', "[1]"]),
        (
            schema(DRAFT_7 | {"items": {"$ref": "#/definitions/s"}}, excludes=["<"]),
            ['["a"]'],
            ['["<"]', "[1]"],
        ),
        (schema({"unevaluatedProperties": False}, excludes=["<"]), ["{}"], ['{"a":1}']),
        (schema({"type": "array"}), ["[ 1  ,\n\n2]"], [" []"]),
        (schema({"type": "array"}, max_whitespace_cnt=0), ["[1,2]"], ["[1, 2]"]),
        (schema({"type": "array"}, max_whitespace_cnt=1), ["[1,2]", "[1, 2]"], ["[1,  2]"]),
        (schema({"type": "array"}, max_whitespace_cnt=65), ["[1,\n  2]"], ["[1," + " " * 66 + "2]"]),
        (tag({"type": "token", "token": "<s>"}, {"type": "any_text"}, "."), ["<s>a."], ["a."]),
    ],
)
def test_meaning(format, accepted, rejected):
    assert list(filter(structural_tag(format).matches, accepted + rejected)) == accepted


def test_a_marker_comes_as_a_special_token_or_as_text():
    vocabulary = Vocabulary(
        [*(bytes([byte]) for byte in range(256)), b"<end>", b"<c>", b"|x|"], [256], special_ids=[257, 258]
    )
    compiled = structural_tag(triggered(["<c>"], ["<c>(|x|)", "<c>(|y|)"])).compile(vocabulary)
    for opening in ([257, *b"(", 258], [*b"<c>(", 258], [257, *b"(|y|"]):
        matcher = compiled.matcher()
        assert [token for token in matcher.allowed_ids() if token > 255] == [256, 257]
        for token in [*b"so ", *opening]:
            assert token in matcher.mask()
            matcher.accept(token)
        assert matcher.allowed_ids() == [ord(")")]


def test_any_tokens_can_be_counted(byte_vocabulary):
    matcher = structural_tag({"type": "any_tokens", "max_tokens": 2}).compile(byte_vocabulary).matcher()
    for token in b"ab":
        matcher.accept(token)
    assert matcher.allowed_ids() == [256]


@pytest.mark.parametrize(
    ("data", "kind", "place", "words"),
    [
        (3, ConstraintError, "", "not a structural tag"),
        ("[]", ConstraintError, "", "JSON object"),
        ("{'type': 1}", ConstraintError, "", "not valid JSON"),
        ({"type": "structural_tag"}, ConstraintError, ".format", "format has no default"),
        ({"type": "json_schema", "format": {}}, ConstraintError, ".type", "must be 'structural_tag'"),
        ({"format": {"type": "any_txt"}}, ConstraintError, ".format.type", "Did you mean 'any_text'"),
        ({"type": "any_text", "exclude": []}, ConstraintError, ".exclude", "Did you mean 'excludes'"),
        ({"type": "any_text", "excludes": "a"}, ConstraintError, ".excludes", "must be a list"),
        ({"type": "any_text", "max_tokens": 5}, UnsupportedError, ".max_tokens", "max_chars"),
        ({"type": "or", "elements": []}, ConstraintError, ".elements", "empty"),
        ({"type": "repeat", "min": 2, "max": 1, "content": {}}, ConstraintError, ".max", "below min"),
        ({"type": "dispatch", "rules": [["a"]]}, ConstraintError, ".rules[0][1]", "pair"),
        ({"type": "regex", "pattern": "(a"}, ConstraintError, ".pattern", r"1 \| \(a"),
        (triggered(["<f"], ["<g"]), ConstraintError, ".tags[0].begin", "0 of the triggers"),
        (triggered(["<", "<f"], ["<f"]), ConstraintError, ".tags[0].begin", "2 of the triggers"),
        (schema({"type": "list"}), ConstraintError, ".json_schema, #/type", "list"),
        (schema({}, style="cohere_xml"), UnsupportedError, "", "style cohere_xml"),
        ({"type": "grammar", "grammar": 'root ::= Regex("a")'}, UnsupportedError, ".grammar", "macro Regex"),
        (schema({}, style="xml"), ConstraintError, ".style", "no style named"),
        (schema({}, excludes=["\\u"]), UnsupportedError, ".excludes[0]", "backslash"),
        (
            {"type": "qwen_xml_parameter", "json_schema": {"type": "array"}},
            UnsupportedError,
            ".json_schema",
            "only objects",
        ),
        ('{"content":' * 300 + "{}" + "}" * 300, LimitError, "", "max_nesting"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors(data, kind, place, words):
    with pytest.raises(kind, match=words) as caught:
        structural_tag(data)
    assert (type(caught.value), caught.value.place) == (kind, "structural_tag" + place)


def test_the_deepest_tag_that_the_limits_allow():
    format = {"type": "const_string", "value": "a"}
    for _ in range(250):
        format = tag("(", format, ")")
    assert structural_tag(format).matches("(" * 250 + "a" + ")" * 250)


def test_warnings_are_those_of_the_schemas():
    (warning,) = structural_tag(tag("<", schema({"items": {"type": "null", "const": 1}}), ">")).warnings()
    assert warning.place.startswith("structural_tag.content.json_schema")
