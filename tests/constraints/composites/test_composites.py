"""Composites as values, what they give back, and what they refuse."""

import enum
import json
import pickle
import re
from functools import reduce
from operator import add, or_
from random import Random

import jsonschema
import pytest
from pydantic import BaseModel

from benchmarks.walks import bytes_and
from nobody_sampler import (
    AnyOf,
    Choice,
    Concat,
    ConfigError,
    ConstraintError,
    FreeText,
    Grammar,
    JsonSchema,
    LimitError,
    Limits,
    Named,
    Regex,
    Repeat,
    SamplerConfig,
    Token,
    build_sampler,
    structural_tag,
)
from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.masking.masks import Splitter
from nobody_sampler.masking.matching import Decision
from tests.config.generated import preset_schema
from tests.constraints.brute_force import all_texts


class Person(BaseModel):
    name: str


class Pet(BaseModel):
    legs: int


DIGITS = Regex("[0-9]+")
REPORT = Concat(FreeText(excluding=["```"]), "```json\n", Named("who", JsonSchema(Person)), "\n```")
DIFFERENT = [
    REPORT,
    Concat("a", "b"),
    Concat("b", "a"),
    Concat("a", "b", after="x"),
    Concat(Concat("a", after="x"), "b"),
    Concat(Regex("a"), "b"),
    Concat(Regex("a", after="x"), "b"),
    Concat(JsonSchema({}, whitespace="any")),
    Concat(JsonSchema({})),
    AnyOf("a", "b"),
    AnyOf("no", "1", "null"),
    Repeat("a"),
    Repeat("a", 1),
    Repeat("a", max=0),
    Repeat("a", max=1),
    Repeat("a", separator="\n"),
    Repeat("a", separator=Regex("\n")),
    Repeat("a", separator=Regex("\n", after="x")),
    Named("a", "b"),
    Named("b", "b"),
    FreeText(),
    FreeText(["a"]),
    FreeText(["a", " b\n"]),
    Token("12"),
    Token(12),
    Token(0),
    structural_tag({"type": "any_text"}, after="x"),
]


def test_constraints_that_differ_are_not_equal():
    assert len(set(DIFFERENT)) == len(set(map(repr, DIFFERENT))) == len(DIFFERENT)


@pytest.mark.parametrize("constraint", DIFFERENT, ids=lambda constraint: constraint.kind)
def test_it_survives_pickle_and_a_preset_that_the_schema_allows(constraint):
    config = build_sampler().constrain(constraint).dist()
    assert pickle.loads(pickle.dumps(constraint)) == constraint
    assert SamplerConfig.from_yaml(config.to_yaml()) == SamplerConfig.from_json(config.to_json()) == config
    jsonschema.validate(config.to_dict(), preset_schema())
    with pytest.raises(AttributeError, match="cannot be changed"):
        constraint.after = "y"


def test_the_operators_are_concat_and_any_of():
    assert Concat(DIGITS, "-", AnyOf(DIGITS, "none")) == DIGITS + "-" + (DIGITS | "none")
    assert Concat("a", DIGITS, DIGITS, "b") == "a" + DIGITS + (DIGITS + "b")
    assert AnyOf("a", DIGITS, "b") == "a" | DIGITS | "b"
    with pytest.raises(TypeError):
        DIGITS + 1


def test_a_text_stands_for_itself():
    class Mark(enum.StrEnum):
        STAR = ".*"

    assert list(filter(Concat(Mark.STAR, "[a]").matches, [".*[a]", "xa"])) == [".*[a]"]
    assert Concat(Mark.STAR) == Concat(".*")
    assert FreeText(".*") == FreeText([".*", ".*"])
    assert list(filter(FreeText(".*").matches, ["a.b*", "a.*"])) == ["a.b*"]


def test_free_text_holds_none_of_its_words():
    random, texts = Random(0), all_texts("abé", 5)
    for _ in range(40):
        words = random.sample(texts[1:121], random.randint(1, 5))
        assert list(filter(FreeText(words).matches, texts)) == [
            t for t in texts if not any(w in t for w in words)
        ]


def test_a_long_list_of_words_can_be_excluded(smollm2_vocabulary):
    texts = smollm2_vocabulary.texts
    words = Random(0).sample(
        [text[1:].decode() for text in texts if re.fullmatch(rb" [a-z]{4,}", text)], 1000
    )
    mask, banned = (
        FreeText(words).compile(smollm2_vocabulary).matcher().mask(),
        re.compile("|".join(words).encode()),
    )
    plain = [token for token, text in enumerate(texts) if text and text.isascii()]
    assert [token for token in plain if token in mask] == [
        token for token in plain if not banned.search(texts[token])
    ]


def test_long_chains_do_not_nest():
    words = [f"w{number}," for number in range(3000)]
    chain, options = reduce(add, words, DIGITS), reduce(or_, words, DIGITS)
    assert chain.matches("1" + "".join(words))
    assert options.matches("w2999,")
    assert pickle.loads(pickle.dumps(chain)) == chain


def test_the_deepest_composite_can_do_everything(byte_vocabulary):
    deep, depth = DIGITS, 0
    with pytest.raises(LimitError, match="max_nesting"):
        while True:
            deep, depth = (Concat("(", deep, ")") if depth % 2 else AnyOf(Named("n", "x"), deep)), depth + 1
    text = "(" * (depth // 2) + "x" + ")" * (depth // 2)
    config = build_sampler().constrain(deep).dist()
    assert depth > 100
    assert deep.captures(text) == {"n": ["x"]}
    assert pickle.loads(pickle.dumps(config)) == SamplerConfig.from_yaml(config.to_yaml()) == config
    assert deep.compile(byte_vocabulary).matcher().completion() in (b"x", b"(x)")
    assert deep.warnings() == []
    assert len(repr(deep)) < 300


def test_the_limits_hold_for_the_whole():
    doubled = DIGITS
    with pytest.raises(LimitError, match="max_compile_steps"):
        for _ in range(40):
            doubled = Repeat(doubled, separator=doubled)
    small = Limits(max_source_bytes=100)
    with pytest.raises(LimitError, match="max_source_bytes"):
        Concat("a" * 60, Regex("b" * 60), limits=small)
    with pytest.raises(LimitError, match="max_source_bytes"):
        Regex("b" * 60, limits=small) + "a" * 60


def test_the_parts_of_a_preset_share_one_allowance_of_work():
    limits = Limits(max_compile_steps=5000)
    parts = [{"regex": f"{number}" + "[ab]c?" * 30} for number in range(50)]
    assert SamplerConfig.from_dict({"constraint": {"concat": parts[:1]}}, limits=limits)
    with pytest.raises(LimitError, match="max_compile_steps"):
        SamplerConfig.from_dict({"constraint": {"concat": parts}}, limits=limits)


def test_a_parts_masks_serve_every_composite_that_holds_an_equal_one(monkeypatch):
    vocabulary = bytes_and(b'{"', b'":"')
    splits, split = [], Splitter.split
    monkeypatch.setattr(Splitter, "split", lambda *arguments: splits.append(1) or split(*arguments))

    def first_mask(*others):
        splits.clear()
        constraint = Concat(JsonSchema(Pet), *others)
        constraint.compile(vocabulary).matcher().mask()
        return constraint, len(splits)

    (_kept, cold), (_, warm) = first_mask("a"), first_mask("b", DIGITS)
    assert cold > warm == 0


def test_captures_give_each_parts_own_value():
    text = 'Here:\n```json\n{"name": "Zoë"}\n```'
    assert (
        REPORT.captures(text)
        == pickle.loads(pickle.dumps(REPORT)).captures(text)
        == {"who": [Person(name="Zoë")]}
    )
    untyped = Named("who", JsonSchema(JsonSchema(Person).schema, extra_keys=False))
    assert untyped == Named("who", JsonSchema(Person))
    assert untyped.captures('{"name":"A"}') == {"who": [{"name": "A"}]}
    either = Named("one", JsonSchema(Person) | JsonSchema(Pet) | "none")
    assert Repeat(either, separator="\n").captures('{"legs":4}\nnone') == {"one": [Pet(legs=4), "none"]}


@pytest.mark.parametrize(
    ("constraint", "text", "expected"),
    [
        (Named("a", DIGITS) + Named("b", Regex("[0-9]*")), "123", {"a": ["123"], "b": [""]}),
        (Named("a", FreeText()) + Named("b", DIGITS), "is 42", {"a": ["is "], "b": ["42"]}),
        (FreeText() + Repeat(Named("n", DIGITS) + FreeText()), "a 12 b 3.", {"n": ["12", "3"]}),
        (Named("a", DIGITS) | Named("b", FreeText()), "1", {"a": ["1"], "b": []}),
        (Repeat(Named("a", Regex("x?")), 2, 10**9), "x", {"a": ["x", ""]}),
        (Repeat(Named("a", Regex("x?")), separator=","), ",x,", {"a": ["", "x", ""]}),
        (Repeat(Named("a", Regex("x?")), separator=","), "", {"a": []}),
        (Named("a", Named("a", "é") + "😀"), "é😀", {"a": ["é😀", "é"]}),
        (Concat(Named("a", DIGITS), after="!"), "1! 2", {"a": ["2"]}),
        ("<" + Named("a", JsonSchema(int, after="!")), "<1!\n2", {"a": [2]}),
        ("<" + Named("a", DIGITS, after="!"), "<1!2", {"a": ["2"]}),
        (DIGITS, "1", {}),
    ],
)
def test_captures_of_an_ambiguous_text(constraint, text, expected):
    assert constraint.captures(text) == expected


def test_captures_of_a_long_text_take_steps_in_proportion():
    people = [Person(name=f"p{number}") for number in range(500)]
    limits = Limits(max_token_steps=300)  # for each character, however many came before it
    anywhere = Repeat(FreeText() + Named("who", JsonSchema(Person)) + FreeText(), limits=limits)
    text = "".join(f"Then {{ came {person.model_dump_json()}, " for person in people)
    assert anywhere.captures(text) == {"who": people}


@pytest.mark.parametrize("read", [REPORT.captures, REPORT.parse])
def test_a_text_that_does_not_match_is_an_error_with_its_place(read):
    with pytest.raises(ConstraintError, match="does not match") as caught:
        read('Here:\n```json\n{"nome": "A"}\n```')
    assert (caught.value.line, caught.value.column) == (3, 4)
    assert REPORT.mismatch('```json\n{"nome"').expected == ["'ame\"'"]


NUMBER, WORD = Named("number", DIGITS), Named("word", Regex("[a-z]+"))


@pytest.mark.parametrize(
    ("constraint", "text", "expected"),
    [
        (NUMBER + "; " + WORD, "1|2; ab", ["number"]),
        (NUMBER + "; " + WORD, "12|; ab", ["number"]),
        (NUMBER + "; " + WORD, "12; |ab", ["word"]),
        (NUMBER + "; " + WORD, "12|; ab|", ["number", "word"]),
        (NUMBER + WORD, "12|ab", ["number", "word"]),
        (NUMBER + "; " + Regex("[a-z]+"), "12; a|b", [""]),
        (NUMBER + Regex("[a-z]"), "12|a", ["number", ""]),
        (NUMBER + AnyOf("y", "n"), "12|n", ["number", ""]),
        (NUMBER + Repeat("!"), "12|", ["number", ""]),
        (FreeText() + NUMBER, "a|12", ["number", ""]),
        (NUMBER + Repeat(WORD), "12|", ["number", "word"]),
        (Repeat(NUMBER, separator=",") + "]", "1,2|]", ["number"]),
        (Repeat(WORD) + NUMBER, "|1", ["number", "word"]),
        (AnyOf("none", NUMBER), "|none", ["number", ""]),
        (Named("all", NUMBER + AnyOf("y", "n")), "12|n", ["all", "number"]),
        (NUMBER + Token("<x>"), "12|<x>", ["number"]),
        (NUMBER + ";" + WORD + Token(7), "1|2;a", ["number", "word", ""]),
        (Choice(["a", "b"]) + "c", "|ac", [""]),
    ],
)
def test_a_decision_names_the_parts_that_it_bears_on(constraint, text, expected):
    """Each | stands before a character that the budget chose."""
    offsets = [at - count for count, at in enumerate(at for at, char in enumerate(text) if char == "|")]
    decisions = [Decision(offset, b"", None) for offset in offsets]
    assert altered_values(constraint, text.replace("|", ""), decisions) == expected


def test_warnings_are_those_of_the_parts():
    grammar = Grammar('start: "a"\nspare: "b"')
    (warning,) = Concat("x", Repeat(Named("n", grammar)), "y").warnings()
    assert (warning.place, warning.line) == ("concat[1], repeat, part, grammar", 2)


@pytest.mark.parametrize(
    ("build", "place"),
    [
        (lambda: Concat("a", 1), "concat[1]"),
        (lambda: Concat(["a", "b"]), "concat[0]"),
        (lambda: AnyOf(Person), "any_of[0]"),
        (lambda: AnyOf("\ud800"), "any_of[0]"),
        (AnyOf, "any_of"),
        (lambda: Repeat("a", -1), "min"),
        (lambda: Repeat("a", True), "min"),
        (lambda: Repeat("a", 0, 10**5000), "max"),
        (lambda: Repeat("a", 2, 1), "max"),
        (lambda: Repeat("a", separator=0), "separator"),
        (lambda: Named("", "a"), "named"),
        (lambda: Named(DIGITS, "a"), "named"),
        (lambda: FreeText([""]), "free_text[0]"),
        (lambda: FreeText([Token(1)]), "free_text[0]"),
        (lambda: FreeText(3), "free_text"),
        (lambda: Token(""), "token"),
        (lambda: Token(-1), "token"),
        (lambda: Token(True), "token"),
    ],
)
def test_bad_arguments(build, place):
    with pytest.raises(ConstraintError) as caught:
        build()
    assert caught.value.place == place
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("yaml", "place", "line"),
    [
        ("concat:\n  - a\n  - 5", "constraint.concat[1]", 4),
        ("concat: a", "constraint.concat", 2),
        ("any_of:\n  - a\n  - repeat: b\n    min: -1", "constraint.any_of[1].min", 5),
        ("repeat:\n    regx: a", "constraint.repeat.regx", 3),
        ("named: a", "constraint.named", 2),
        ("named: a\n  part: {file: other.json}", "constraint.part.file", 3),
        (
            "structural_tag:\n    type: or\n    elements: [{type: nothing}]",
            "constraint.structural_tag.elements[0].type",
            4,
        ),
    ],
)
def test_an_error_in_a_preset_points_at_its_part(yaml, place, line):
    with pytest.raises((ConfigError, ConstraintError)) as caught:
        SamplerConfig.from_yaml(f"constraint:\n  {yaml}\n")
    assert (caught.value.place, caught.value.line) == (place, line)


def test_a_part_can_be_a_file_beside_the_preset(tmp_path):
    (tmp_path / "pet.json").write_text(json.dumps(Pet.model_json_schema()))
    (tmp_path / "pets.yaml").write_text('constraint:\n  repeat: {file: pet.json}\n  separator: "\\n"\n')
    expected = Repeat(JsonSchema(Pet.model_json_schema()), separator="\n")
    assert SamplerConfig.load(tmp_path / "pets.yaml").constraint == expected
