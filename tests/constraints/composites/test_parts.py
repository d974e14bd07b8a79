"""The tree of a text's parts, and the one pointer that a value has wherever its schema stands."""

import json
import re
from random import Random

import pytest

from nobody_sampler import (
    AnyOf,
    Concat,
    FreeText,
    Grammar,
    JsonSchema,
    Limits,
    Named,
    Regex,
    Repeat,
    structural_tag,
)
from nobody_sampler.constraints.parts import byte_offsets
from nobody_sampler.constraints.places import is_listed, schema_at
from tests.constraints.composites.test_altered import followed

INNER = {"type": "object", "properties": {"s": {"type": "string"}}, "required": ["s"]}
SCHEMA = {
    "type": "object",
    "properties": {"o": INNER | {"additionalProperties": False}, "n": {"type": "integer"}},
    "required": ["o", "n"],
    "additionalProperties": False,
}
VALUE = JsonSchema(SCHEMA, whitespace="compact")
LONG = '{"o":{"s":"' + "word " * 60 + '"},"n":12}'
TAG = {
    "type": "tag",
    "begin": "<a>",
    "content": {"type": "json_schema", "json_schema": SCHEMA},
    "end": "</a>",
}


@pytest.mark.parametrize(
    ("constraint", "script", "altered"),
    [
        (VALUE, LONG, ["/o/s"]),
        (JsonSchema(SCHEMA, after="é>"), "ré>\n" + LONG, ["/o/s"]),
        (Concat("é=", VALUE, ";"), f"é={LONG};", ["/o/s"]),
        (AnyOf("none", VALUE), LONG, ["/o/s"]),
        (Repeat(VALUE, min=1, max=1), LONG, ["/o/s"]),
        (structural_tag(TAG), f"<a>{LONG}</a>", ["/o/s"]),
        (Grammar(f'start: "PUT" %json {json.dumps(SCHEMA)} ";"\n%ignore " "'), f"PUT {LONG};", ["/o/s"]),
        (Concat("é=", Named("who", VALUE), ";"), f"é={LONG};", ["who"]),
    ],
)
def test_a_cut_string_has_one_pointer(constraint, script, altered):
    chain = followed(constraint, script, 120)
    assert chain.altered == altered
    assert '"n":12}' in chain.text


def test_parts_nest_with_their_pointers_and_bytes():
    report = Concat(FreeText(["{"], after="</t>"), Named("who", VALUE), Regex("!+"))
    text = 'hm</t>Voilà {"o":{"s":"é"},"n":7}!!'
    offsets, data = byte_offsets(text), text.encode()
    found = [
        (part.kind, part.pointer, data[offsets[part.start] : offsets[part.end]].decode())
        for part in report.parts(text).walk()
        if not part.inner
    ]
    assert found == [
        ("reasoning", "", "hm</t>"),
        ("text", "", "Voilà "),
        ("key", "who/o", '"o"'),
        ("key", "who/o/s", '"s"'),
        ("string", "who/o/s", '"é"'),
        ("key", "who/n", '"n"'),
        ("number", "who/n", "7"),
        ("text", "", "!!"),
    ]


def test_only_a_constraint_with_a_schema_in_it_has_values():
    with_values = [VALUE, "a" + Repeat(Named("x", VALUE)), structural_tag(TAG), Grammar("start: %json {}")]
    without = [Regex("a"), Named("x", FreeText()), Grammar('start[capture]: "%json"')]
    assert [each.has_values for each in with_values + without] == [True] * 4 + [False] * 3


def test_a_listed_value_is_known_behind_references():
    size = {"anyOf": [{"enum": [1, 2]}, {"type": "string"}]}
    schema = {
        "prefixItems": [{"$ref": "#/$defs/size"}] * 2,
        "items": {"type": "integer"},
        "$defs": {"size": size},
    }
    (array,) = ("=" + JsonSchema(schema)).parts('=[1,"big",2]').inner
    assert list(map(is_listed, array.inner)) == [True, False, False]
    assert list(map(schema_at, array.inner[1:])) == [json.dumps(size).replace(" ", ""), '{"type":"integer"}']


@pytest.mark.parametrize("most", [600, 300])
def test_the_work_for_a_character_does_not_grow_with_a_repeats_count(most):
    """Any line break may also be free text, so every count up to the present one is a possible reading."""
    lines = Repeat(Named("line", FreeText()), 1, most, "\n", limits=Limits(max_token_steps=1000))
    written = [str(index % 10) for index in range(600)]
    assert lines.matches("\n".join(written))
    assert lines.captures("\n".join(written))["line"] == [
        *written[: most - 1],
        "\n".join(written[most - 1 :]),
    ]


def test_a_count_is_divided_as_a_regular_expression_divides_it():
    random = Random(0)
    for _ in range(40):
        pattern, low = random.choice(["a+", "aaa|a", "[ab]*b", "ab?"]), random.randint(1, 4)
        high = low + random.choice([0, 1, 3])
        ours = Repeat(Named("x", Regex(pattern)), low, high) + "b"
        theirs = re.compile(f"({pattern})" * low + f"({pattern})?" * (high - low) + "b")
        for text in ("".join(random.choices("aab", k=random.randint(0, 12))) + "b" for _ in range(20)):
            found = theirs.fullmatch(text)
            assert ours.matches(text) == bool(found)
            if found:
                assert ours.captures(text)["x"] == list(filter(None, found.groups()))
