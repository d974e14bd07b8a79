"""Lark and GBNF as people write them, and what is said when they write them wrong."""

import pickle

import pytest

from nobody_sampler import ConstraintError, Grammar, LimitError, UnsupportedError, Vocabulary
from tests.constraints.grammars.test_against_oracles import lark_oracle

AS_IN_LARK = [
    (r'start: "a\"\\\n\x41\u00e9\d" "b"i', ['a"\\\nAé\\dB'], ['a"\\\nAédB']),
    ('start: A B\nA: "a".."c"~2 ["x"]\nB: /b\\/./is | "0"+', ["acB/\n", "abx00"], ["ad0", "a0"]),
    ("start: /a # one\n b+/x", ["abb"], ["a b"]),
    (
        '?start: a -> x\n  // why\n\n  # why\n  | "b" \\\n "c"\n!?a.-2: "a"? _b\n_b: "!"',
        ["a!", "!", "bc"],
        ["b"],
    ),
    ('start: two{many, "a"}\ntwo{f, x}: f{x} "," f{x}\nmany{x}: x+', ["a,aa"], ["a,"]),
    ('start: nest{"a".."b"}\nnest{x}: x | "(" nest{x} ")"', ["b", "((a))"], ["(a"]),
    ('start: a\na: "a"\n%override a: "b"\n%extend a: "c"', ["b", "c"], ["a"]),
    ('start: INT\n%import common (INT, DIGIT)\n%extend DIGIT: "x"', ["1x"], ["y"]),
    ('start: INT DIGIT\n%import common (INT, DIGIT)\n%override DIGIT: "x"', ["12x"], ["xx", "11"]),
    ("start: S+\n%import common.ESCAPED_STRING -> S", ['"a\\"b""c\\\\"', '""'], ['"a"b"', '"a\\"', '"\n"']),
    ("start: NAME\n%import python.NAME", ["é_1"], ["1a"]),
    ("start: LONG_STRING\n%import python.LONG_STRING", ['r"""a"\n"""'], ['"""a""" """']),
    ('start: /<.+?>/ "x"', ["<a>x", "<>>x"], ["<a>b>x"]),
    ("start: /<.*?> */", ["<a>", "<a>  "], ["<a> >"]),
    ('start: "a" "b"\n%ignore /#.*/\n%ignore "\\n"', ["a#c\nb", "ab#b", "#\nab"], ["a#b", "a#cb"]),
    ('start: "a" NL "b"\nNL: "\\n"\n%ignore /#.*/\n%ignore " "', ["a #c\nb #"], ["a #cb", "a\n#b"]),
    ('start: "a" "\\nb"\n%import common.WS\n%ignore WS', ["a\nb "], ["a \nb"]),
    ('start: "a"?\n%ignore / #?/\n%ignore /#a+/', [" #a", "#a #"], [" #aa"]),
    ('start: "b" |\n%ignore / #?/\n%ignore /#a+/', ["", " #b#a"], [" #a"]),
    ('start:\n%ignore " "', ["", "  "], ["a"]),
    ('start: "a"~60..70 b~0 \nb: "b"', ["a" * 60, "a" * 70], ["a" * 59, "a" * 71]),
    ("start: /(?!--)[a-]{2,}(?<!-)/\n%declare UNUSED", ["-a", "a-a"], ["--a", "a-"]),
]
BEYOND_LARK = [
    ('start: "sk"i "é"i', ["SKÉ"], ["ſké"]),
    ("start: /a|ab/", ["a", "ab"], ["b"]),
    ('start: /a*/ "" "b"', ["b", "aab"], ["a"]),
    ('start: A\nA: /a|b/ "c"', ["ac", "bc"], ["a"]),
    (r'start: /[^\\"]\x2e/', ["a."], ["\\.", "ab"]),
    ('start: "x=" value\n%import json.value', ['x=[1, {"a": null}]'], ["x=[1,]"]),
    ('\ufeff  start: a\r\n    | "b" // c\r\n\r\n  a: "a"\r\n', ["a", "b"], ["c"]),
    ('// a ::= b\nstart: "::=" /#/', ["::=#"], [""]),
]
GBNF = [
    ('// start: "a"\nroot ::= /a//b/ // why', ["ab"], ["a"]),
    ('# start: "a"\nroot ::= "start: #" [#]', ["start: ##"], ["a"]),
    ('\ufeff  first ::= my_rule /[0-9]\\/x/i s\r\n  my_rule ::= "é"\r\n s ::= "s"', ["é1/Xs"], ["é1/X"]),
    ('other ::= "b"\nroot ::= "a"{,2}\n  other', ["b", "aab"], ["aaab"]),
    ('root ::= "\\"" chars "\\""\nchars ::= [^"] chars | ""', ['""', '"abc"'], ['"a"b"']),
    ('root ::= item ("," root)?\nitem ::= "a" | "[" root "]"', ["a,[a,a]"], ["a,"]),
    ('root ::= ("a" | "(" root ")"){3,1000000000}', ["aaa", "a(aaaa)a"], ["aa", "a(aa)a"]),
    ('root ::= (root? "x"?){2000} "y"', ["y", "xyxy"], ["x"]),
    ('root ::= "a" | endless\nendless ::= "b" endless', ["a"], ["b"]),
]


@pytest.mark.parametrize(("source", "accepted", "rejected"), AS_IN_LARK + BEYOND_LARK + GBNF)
def test_syntax(source, accepted, rejected):
    assert list(filter(Grammar(source).matches, accepted + rejected)) == accepted


@pytest.mark.parametrize(("source", "accepted", "rejected"), AS_IN_LARK)
def test_lark_gives_the_same_answers(source, accepted, rejected):
    assert list(filter(lark_oracle(source), accepted + rejected)) == accepted


@pytest.mark.parametrize(
    ("source", "kind", "position", "words"),
    [
        ('start: "a"\nb: ("c"\n', ConstraintError, (2, 4), "never closed"),
        ('start: "a\n', ConstraintError, (1, 8), "string is never closed"),
        ("start: 'a'", ConstraintError, (1, 8), "double quotes"),
        ('start "a"', ConstraintError, (1, 7), "cannot stand here"),
        ("start", ConstraintError, (1, 6), "not complete"),
        ('start: itme\nitem: "a"', ConstraintError, (1, 8), "Did you mean item"),
        ('start: "a"\nunused: gone', ConstraintError, (2, 9), "gone is not defined"),
        ("start: NUMBER", ConstraintError, (1, 8), "%import common.NUMBER"),
        ('start: "a"\nstart: "b"', ConstraintError, (2, 1), "defined twice"),
        ('start: A\nA: "a" B\nB: A?', ConstraintError, (2, 1), "contains itself"),
        ('start: A\nA: "a" start', ConstraintError, (2, 8), "rule cannot stand in a terminal"),
        ('start: "a"\n  | /b(c/', ConstraintError, (2, 7), "group is never closed"),
        ('start: "a"~3..2', ConstraintError, (1, 12), "not a range"),
        ('start: "z".."a"', ConstraintError, (1, 8), "not a range"),
        (r'start: "a\x4"', ConstraintError, (1, 10), "number of a character"),
        ('start: t{"a", "b"}\nt{x}: x', ConstraintError, (1, 8), "takes 1 argument,"),
        ("start: t\nt{x}: x", ConstraintError, (1, 8), "takes 1 argument,"),
        ('start: a\na: "x" a', ConstraintError, (2, 1), "a can never be finished"),
        ("start: A\n%import common.A", ConstraintError, (2, 16), "A is not defined"),
        ("start: A\n%import .mine.A", UnsupportedError, (2, 9), "never reads a file"),
        ("start: A\n%declare A", UnsupportedError, (2, 10), "only declared"),
        ('start: "c" /(?<!b)a/', UnsupportedError, (1, 13), "edge of its terminal"),
        ('start: "c"\n%ignore /a(?!b)/', UnsupportedError, (2, 11), "edge of its terminal"),
        (r"start: /\bif/", UnsupportedError, (1, 9), "edge of its terminal"),
        (r"start: /(a)\1/", UnsupportedError, (1, 12), "backreference"),
        ('root ::= "a"\nb ::= ("c"\nd ::= "e"', ConstraintError, (2, 7), "never closed"),
        ("root ::= [a-z", ConstraintError, (1, 10), "class is never closed"),
        (r"root ::= [a\d]", ConstraintError, (1, 12), "escape is unknown"),
        ('root ::= * "a"', ConstraintError, (1, 10), "cannot stand here"),
        ('root ::= "a"{2,1}', ConstraintError, (1, 13), "not a range"),
        ('root ::= "a"{}', ConstraintError, (1, 13), "not a count"),
        ('root ::= "a"\nb := "c"', ConstraintError, (2, 3), "cannot stand here"),
        ("root ::= <[3-1]>", ConstraintError, (1, 10), "not token ids"),
        ("root ::= root", ConstraintError, (1, 1), "root can never be finished"),
        ("root ::= " + "(" * 257, LimitError, (1, 266), "max_nesting"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_point_at_the_fault(source, kind, position, words):
    with pytest.raises(kind, match=words) as caught:
        Grammar(source)
    error = caught.value
    assert (type(error), error.place, (error.line, error.column)) == (kind, "grammar", position)
    assert error.remedy


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ((b"a",), "grammar"),
        (("", "gbnf"), "start"),
        (('main: "a"',), "start"),
        (('start: "a"', "ebnf"), "syntax"),
        (('start: "a"', "gbnf"), "grammar"),
        (('root ::= "a"', "auto", "other"), "start"),
        (('root ::= "a"', "auto", 1), "start"),
    ],
)
def test_bad_arguments(arguments, place):
    with pytest.raises(ConstraintError) as caught:
        Grammar(*arguments)
    assert caught.value.place == place


def test_a_grammar_is_a_value():
    text = 'start: "a"\nother: "b"'
    grammar = Grammar(text, "lark", "other")
    assert grammar.matches("b")
    assert grammar.to_dict() == {"grammar": text, "start": "other"}
    assert pickle.loads(pickle.dumps(grammar)) == grammar != Grammar(text)


def warnings_of(source):
    return [(warning.line, warning.cause) for warning in Grammar(source).warnings()]


def test_warnings_in_lark():
    source = """start: WORD | HEX | IF | INT "x" | loop
        WORD: /[a-z]+/
        HEX: /[0-9a-f]{2}/
        IF.2: "if"
        SPARE: "s"
        loop: "l" loop
        lost: lost "x"
        %import common (INT, WS)"""
    assert warnings_of(source) == [
        (3, "The terminals INT and HEX overlap: both match '00'."),
        (3, "The terminals WORD and HEX overlap: both match 'aa'."),
        (5, "SPARE is never used."),
        (6, "loop can never be finished."),
        (7, "lost is never used."),
    ]


def test_overlaps_are_found_beyond_ascii_and_huge_terminals_are_passed_over():
    source = "start: A | B | C\nA: /\\w+/\nB: /é|!/\nC: /(a|b)*a(a|b){24}/"
    assert warnings_of(source) == [(3, "The terminals A and B overlap: both match 'é'.")]


def test_warnings_in_gbnf():
    assert warnings_of('root ::= a\na ::= "1"\na ::= "2"\nb ::= a') == [
        (2, "A later a replaces this rule."),
        (4, "b is never used."),
    ]


VOCABULARY = Vocabulary([b"<end>", b"<think>", b"</think>", b"<", b"a", b"b", b"ab"], [0], special_ids=[1, 2])


def masks_along(source, tokens):
    matcher = Grammar(source).compile(VOCABULARY).matcher()
    masks = [matcher.allowed_ids()]
    for token in tokens:
        matcher.accept(token)
        masks.append(matcher.allowed_ids())
    return masks


def test_token_references():
    free = [2, 3, 4, 5, 6]
    assert masks_along('root ::= <think> !</think>* </think> "ab"', [1, 6, 2, 6]) == [
        [1],
        free,
        free,
        [4, 6],
        [0],
    ]
    assert masks_along("root ::= <[0-1,4]> !<[3-5]>", [4, 6]) == [[1, 4], [6], [0]]


def test_a_token_that_is_named_is_not_text():
    assert masks_along("root ::= [ab]+ <[6]>", [4, 6]) == [[4, 5], [4, 5, 6], [0]]


@pytest.mark.parametrize("reference", ["<missing>", "<[7]>", "!<[5-9]>", "<[0]>", "!<[0-6]>"])
def test_a_token_that_cannot_be_written_is_refused_at_compile(reference):
    grammar = Grammar(f"root ::= {reference}")
    with pytest.raises(ConstraintError) as caught:
        grammar.compile(VOCABULARY)
    assert caught.value.place == reference


def test_matches_refuses_token_references():
    with pytest.raises(UnsupportedError, match="token ids"):
        Grammar("root ::= <think>").matches("<think>")
