"""Parse trees, against those of lark."""

from random import Random

import lark
import pytest
from lark import Token, Tree

from nobody_sampler import ConstraintError, Grammar, Limits
from tests.constraints.brute_force import all_texts
from tests.constraints.grammars.random_grammars import ALPHABET, as_lark, random_grammar
from tests.constraints.grammars.test_library import TEXTS

SEEDS = range(1)
SUMS = """
    ?start: sum
    ?sum: product | sum "+" product -> add | sum "-" product -> subtract
    ?product: atom | product TIMES atom
    ?atom: NUMBER | "-" atom -> negate | "(" sum ")" | call
    call: NAME "(" [_list{sum}] ")" [";" NAME flag]
    _list{item}: item (_COMMA item)*
    !flag: "+" | "on" | "*" | /[@]/
    TIMES: "*"
    _COMMA: ","
    %import common.CNAME -> NAME
    %import common (NUMBER, WS)
    %ignore WS
"""


def larks_tree(source, text):
    return lark.Lark(source, parser="earley", lexer="dynamic").parse(text)


def places(tree):
    tokens = tree.scan_values(lambda value: isinstance(value, Token))
    return [(token.start_pos, token.end_pos, token.line, token.column) for token in tokens]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (SUMS, " 1 - 22\n + 3 * (4 - -x()) "),
        (SUMS, "f(1, g(); y on, 2); z + * h();a * * k();b@"),
        ('start: a b\na: "x"?\nb: [a "y" C~2] _d\n_d: C\nC: "c"', "c"),
        ("start: a | b\na: X\nb.2: X\nX: /x/", "x"),
        ("start: NAME | IF\nNAME: /[a-z]+/\nIF.2: /if/", "if"),
        ("start: name\n%import lark.name", "abc"),
        ("start: import_path\n%import lark.import_path", ".a.B"),
    ],
)
def test_the_tree_is_larks(source, text):
    ours, theirs = Grammar(source).tree(text), larks_tree(source, text)
    assert ours == theirs
    assert places(ours) == places(theirs)


def test_a_rule_with_a_priority_wins_over_a_terminal():
    # This is lark 1.3's tree. lark 1.2 overlooks the priority here, so it cannot be the oracle.
    tree = Grammar("start: A | b\nA: /x/\nb.2: /x/").tree("x")
    assert tree == Tree("start", [Tree("b", [Token("A", "x")])])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tree_of_an_unambiguous_text_is_larks(seed):
    random, compared = Random(seed), 0
    for _ in range(60):
        source = "start: top\n" + as_lark(random_grammar(random, left_recursion=False)).replace(
            "~0..10", "~0..2"
        )
        source = source.replace("/[ab]/", "AB").replace("/[bé]/", "_BE") + "AB: /[ab]/\n_BE: /[bé]/"
        source = source.replace("one:", random.choice(["?one:", "!one:"])).replace(
            "two", random.choice(["two", "_two"])
        )
        try:
            ours, theirs = Grammar(source), lark.Lark(source, ambiguity="explicit")
        except (ConstraintError, lark.GrammarError):
            continue
        for text in list(filter(ours.matches, all_texts(ALPHABET, 3)))[:8]:
            tree, expected = ours.tree(text), theirs.parse(text)
            if not any(expected.find_data("_ambig")) and "()" not in source:
                compared += 1
                assert tree == expected, (source, text)
    assert compared > 40


@pytest.mark.parametrize("name", TEXTS)
def test_the_bundled_grammars_give_trees_whose_tokens_are_in_the_text(name):
    for text in TEXTS[name][0]:
        tokens = list(Grammar.builtin(name).tree(text).scan_values(lambda value: value is not None))
        assert [text[token.start_pos : token.end_pos] for token in tokens] == tokens


def test_the_trees_of_gbnf_and_of_llguidances_lark():
    gbnf = Grammar('root ::= key "=" [0-9]\nkey ::= "a"', after="!")
    assert gbnf.tree("so! a=1") == Tree("root", [Tree("key", [Token("TEXT", "a")]), "=", "1"])
    dialect = Grammar("start: head <call> %json {}\nhead[lazy]: /.*:/")
    expected = [Tree("head", ["f:"]), Token("<call>", "<call>"), Token("JSON", "[1]")]
    assert dialect.tree("f:<call>[1]") == Tree("start", expected)
    assert Grammar('?start: A\nA: "a"').tree("a") == Tree("start", ["a"])


@pytest.mark.parametrize(
    "source",
    [
        'start: (word | mark)*\nword: /[a-z ]+/\nmark: ","',
        'start: start "," word | word\nword: /[a-z ]+/',
        'start: word ("," start)?\nword: /[a-z]+/+\n%ignore " "',
    ],
)
def test_a_long_text_takes_steps_in_proportion(source):
    grammar = Grammar(source, limits=Limits(max_token_steps=300))  # for each character
    text = ",".join(["so on"] * 1500 + ["a" * 3000])
    assert sum(tree.data == "word" for tree in grammar.tree(text).iter_subtrees()) == 1501


def test_a_text_that_does_not_match_is_an_error():
    with pytest.raises(ConstraintError, match="does not match") as caught:
        Grammar(SUMS).tree("1 +\n* 2")
    assert (caught.value.line, caught.value.column) == (2, 1)
