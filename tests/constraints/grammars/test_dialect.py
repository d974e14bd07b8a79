"""What llguidance adds to Lark: its meaning, its captures, and what is refused."""

import json
import re
from contextlib import suppress
from random import Random

import pytest

from nobody_sampler import (
    Concat,
    ConstraintError,
    Grammar,
    LimitError,
    Named,
    Regex,
    SamplerError,
    UnsupportedError,
    Vocabulary,
)
from nobody_sampler.constraints.compiled import altered_values
from nobody_sampler.masking.matching import Decision
from tests.constraints.brute_force import all_texts, check_masks, mutated, straddling_vocabulary

CALLS = """
    start: (f | g)* TEXT
    TEXT: /(.|\\n)*/
    f: f-head "=" %json {"type": "array"} ">"
    f-head[lazy]: TEXT "<f"
    g: g-head /[0-9]/
    g-head[suffix="<g"]: TEXT
"""


@pytest.mark.parametrize(
    ("source", "accepted", "rejected"),
    [
        ('start: "a"{2} "b"{,1} C{ 1, }\nC: "c"{1,2}', ["aac", "aabccc"], ["ac", "aabbc", "aa"]),
        ('start: a-b->c\n?a-b: X-1 t-2{"y"}\nX-1: "x"\nt-2{p-q}: p-q', ["xy"], ["x"]),
        ('start: "a"~2 A\nA: /[a-c]/ & ~"b" | "b" ~ 2', ["aac", "aabb"], ["aab"]),
        ('start: A\nA: ~"a"+ & /.{2}/', ["ab", "bb", "aa"], ["a"]),
        ('start: "%json @x ::" /%lark/ // %if\n%llguidance {"no_forcing": true}', ["%json @x ::%lark"], [""]),
        ('start: </a> %json\n  {"const":\n "}//#"} <b>', ['</a>"}//#"<b>'], ['</a>"}"<b>']),
        ('start: "=" %json {"type": "array"}+\n%ignore " "', [" = [ ] [1] "], ["=", "=[1 2]"]),
        ('start: %json {"type": "array"}\n%ignore /#.*/\n%ignore "\\n"', ["#a\n[]#b"], ["#a[]"]),
        ('start: %json {"x-guidance": {"whitespace_flexible": false}}', ["[1,2]"], ["[1, 2]"]),
        (
            'start: %regex {"substring_words": "to be, or_not"}',
            ["", "be,", " or_not"],
            ["b", "or", "to be or"],
        ),
        ('start: Q\nQ: %regex {"substring_chars": "é😀a"} & /.+/', ["😀", "é😀a"], ["", "éa"]),
        (CALLS, ["", "a <", "a<f=[1]>b<g1<g2c"], ["<f", "a<f=1>", "<g<f=[]>", "<g1<f"]),
        ("start: a /.*/\na[lazy]: /[0-9]+/", ["1", "12x"], ["x"]),
    ],
)
def test_meaning(source, accepted, rejected):
    assert list(filter(Grammar(source).matches, accepted + rejected)) == accepted


def test_quotations_are_the_runs_of_the_pieces():
    random, alphabet = Random(0), "abé"
    vocabulary = straddling_vocabulary(alphabet, random)
    for _ in range(20):
        pieces = random.choices(all_texts(alphabet, 2), k=random.randint(0, 6))
        runs = {"".join(pieces[start:end]) for end in range(len(pieces) + 1) for start in range(end + 1)}
        grammar = Grammar(f"start: %regex {json.dumps({'substring_chunks': pieces})}")
        check_masks(grammar, vocabulary, alphabet, runs.__contains__, runs, random)


def test_a_lazy_rule_takes_the_text_from_its_rivals():
    random, alphabet = Random(0), "<f1é"
    grammar = Grammar('start: (head "1")* TEXT\nhead[lazy]: TEXT "<f"\nTEXT: /.*/')

    def accepts(text):
        return not re.search("<f(?!1)", text)

    for _ in range(5):
        known = filter(accepts, all_texts(alphabet, 5))
        check_masks(grammar, straddling_vocabulary(alphabet, random), alphabet, accepts, known, random)


def test_a_large_grammar_can_stand_inside_a_call():
    grammar = Grammar("""
        %import sql_select.start -> query
        start: (head query "</sql>")* TEXT
        head[lazy]: TEXT "<sql>"
        TEXT: /(?s:.*)/
    """)
    assert list(filter(grammar.matches, ["a <sql>SELECT 1</sql> b", "a <sql>DROP</sql>"])) == [
        "a <sql>SELECT 1</sql> b"
    ]


def test_tokens():
    vocabulary = Vocabulary([b"<end>", b"<s>", b"</t>", b"<", b"a", b""], [0], special_ids=[1])

    def first_mask(source):
        return Grammar(f"start: {source}").compile(vocabulary).matcher().allowed_ids()

    assert first_mask("<[*]>") == [1, 2, 3, 4]
    assert first_mask("<[^2-3]>") == [1, 4]
    assert first_mask("<[0-1, 4]>") == [1, 4]
    assert first_mask("/.*/ <s>") == [1, 2, 3, 4]
    matcher = Grammar('start: /.*/ </t> "a"').compile(vocabulary).matcher()
    matcher.accept(2)  # a text token, which the pattern must leave to the rule that names it
    assert matcher.allowed_ids() == [4]


def test_captures():
    grammar = Grammar("""
        start: (pair ",")+ rest?
        pair[capture="item"]: key "=" %json {"type": "integer"}
        key[capture]: /[a-z]+/
        rest[capture, suffix=/;+!/, stop_capture="end"]: /[0-9;]*/
        %ignore " "
    """)
    assert grammar.captures(" a = 1 , bc=2, 3;;! ") == {
        "item": ["a = 1", "bc=2"],
        "key": ["a", "bc"],
        "rest": ["3"],
        "end": [";;!"],
    }
    whole = Concat("<", Named("all", grammar), ">")
    assert whole.captures("<a=1, >") == {
        "all": ["a=1, "],
        "item": ["a=1"],
        "key": ["a"],
        "rest": [],
        "end": [],
    }


def test_a_decision_names_the_captures_that_it_bears_on():
    grammar = Grammar('start: a ";" b /!?/\na[capture]: /[0-9]+/\nb[capture]: /[a-z]+/')
    altered = [altered_values(grammar, "12;ab", [Decision(offset, b"", None)]) for offset in (2, 4, 5)]
    assert altered == [["a"], ["b"], ["b", ""]]
    assert altered_values(Grammar('start: "a"+'), "a", [Decision(1, b"", None)]) == [""]


@pytest.mark.parametrize(
    ("source", "kind", "column", "words"),
    [
        ('start: %lark {start: "a"}', UnsupportedError, 8, "%lark is not supported"),
        ("start: @other", UnsupportedError, 8, "@ is not supported"),
        ("start: %int_ranges {}", UnsupportedError, 8, "%int_ranges is not supported"),
        ("start: a::0x0", UnsupportedError, 9, ":: is not supported"),
        ('start: "a" %if true', UnsupportedError, 12, "%if is not supported"),
        ('start[stop="a"]: /.*/', UnsupportedError, 7, "stop is not supported"),
        ("start[max_tokens=3]: /.*/", UnsupportedError, 7, "max_tokens is not supported"),
        ("start[lazy, temperature=0.7]: /.*/", UnsupportedError, 13, "temperature is not supported"),
        ('%llguidance {"ignore_once": true}', UnsupportedError, 1, "ignore_once is not supported"),
        ('start: %json {"x-guidance": {"whitespace_pattern": " "}}', UnsupportedError, 8, "x-guidance"),
        ('start[lasy]: "a"', ConstraintError, 7, "not an attribute"),
        ('start[suffix=3]: "a"', ConstraintError, 7, "not an attribute"),
        ('start[stop_capture="a"]: "a"', ConstraintError, 1, "no suffix"),
        ("start[lazy]: start", ConstraintError, 14, "rule cannot stand"),
        ("A: %json {}", ConstraintError, 4, "%json cannot stand"),
        ("A: <s>", ConstraintError, 4, "token cannot stand"),
        ('start: "a" & "b"', ConstraintError, 1, "& works only in a terminal"),
        ("start: %json {'a': 1}", ConstraintError, 15, "not valid JSON"),
        ("start: %json", ConstraintError, 13, "not valid JSON"),
        ('start: %json {"type": "list"}', ConstraintError, 8, "#/type"),
        ('start: %regex {"substring": "a"}', ConstraintError, 8, "substring_words"),
        ('start: %regex {"substring_chars": "\\ud800"}', ConstraintError, 8, "surrogate"),
        ('start: "a"{3,2}', ConstraintError, 11, "not a range"),
        ("start: <[^]>", ConstraintError, 8, "not token ids"),
        ("start: %json " + "[" * 100_000, LimitError, 8, "too deeply"),
        ("root ::= [[:digit:]]+", ConstraintError, 11, "POSIX"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_point_at_the_fault(source, kind, column, words):
    with pytest.raises(kind, match=words) as caught:
        Grammar(source)
    assert (type(caught.value), caught.value.line, caught.value.column) == (kind, 1, column)


@pytest.mark.parametrize("seed", range(1))
def test_a_mutated_grammar_gives_a_result_or_a_sampler_error(seed, byte_vocabulary):
    random, built = Random(seed), 0
    others = """
        ?start: [a-b]{1,2} Q | t{"x"} | /<(?P<e>a+)-b(?P=e)/
        !a-b[capture="n", suffix=/;+/, stop_capture="s"]: /[a-z]*/ & ~"if"
        Q.2: %regex {"substring_words": "a b"} /c(?!d)/
        t{p}: p %json {"enum": [1]} -> u
        %ignore / +/
    """
    marks = [
        *'()[]{}|*+?~&.,:"/\\#<>!%-=@\n\ud800',
        "%json",
        "%regex",
        "lazy",
        "capture",
        "suffix",
        "TEXT",
        "1",
    ]
    for _ in range(300):
        source = mutated(random.choice([CALLS, others]), random, marks)
        with suppress(SamplerError):
            grammar = Grammar(source)
            text = grammar.compile(byte_vocabulary).matcher().completion().decode()
            built += 1
            assert grammar.matches(text), source
            assert grammar.tree(text).data
            assert all(grammar.captures(text))
            assert all(warning.line for warning in grammar.warnings())
    assert built > 10


def test_a_schemas_warnings_are_the_grammars():
    (warning,) = Grammar('start: a\na: %json {"items": {"type": "null", "const": 1}}').warnings()
    assert (warning.line, warning.column, warning.place) == (2, 4, "grammar, #/items")


@pytest.mark.parametrize(
    ("constraint", "column"),
    [
        (Grammar('root ::= "a" [:alpha:]'), 14),
        (Grammar("root ::= [:digit:]"), 10),
    ],
)
def test_a_posix_class_gets_a_warning(constraint, column):
    (warning,) = constraint.warnings()
    assert (warning.column, "POSIX" in warning.cause) == (column, True)


def test_what_only_looks_like_a_posix_class_gets_none():
    assert Regex(r"\[:digit:][:other:]").warnings() == Grammar('start: "[[:digit:]]"').warnings() == []
