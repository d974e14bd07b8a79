"""Terminals that look at the text after them, and here-documents, against `re` and lark."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

import lark
import pytest

from nobody_sampler import Concat, ConstraintError, Grammar, LimitError, Limits, UnsupportedError
from tests.constraints.brute_force import all_texts, check_masks, mutated, straddling_vocabulary
from tests.constraints.grammars.random_grammars import as_lark, random_grammar
from tests.constraints.grammars.test_against_oracles import lark_oracle

SEEDS = range(1)
ALPHABET = "ab(é"
PEEKING = [
    "a(?!b)",
    "a(?=b)",
    "a+(?!a)",
    "b(?!ab|é)",
    r"[ab](?=a*\()",
    r"\w+\b",
    r"(?!ab\b)[ab]+",
    "é$",
    r"(?:(?!a\()[ab])+",
    "a?(?!a)",
]


def ends(rules, text):
    """For each rule and offset, where the rule can end: a least fixpoint, with `re` on the whole text."""
    known = {(name, start): set() for name in rules for start in range(len(text) + 1)}

    def after(expression, starts):
        match expression:
            case "pattern", pattern:
                stops = range(len(text) + 1)
                return {j for i in starts for j in stops if _ending_at(pattern, len(text) - j).match(text, i)}
            case "text", members:
                return {i + len(member) for i in starts for member in members if text.startswith(member, i)}
            case "call", name:
                return {end for start in starts for end in known[name, start]}
            case "either", items:
                return set().union(*(after(item, starts) for item in items))
            case "series", items:
                for item in items:
                    starts = after(item, starts)
                return starts
        _, body, low, high = expression
        found = set()
        for rounds in range(low + len(text) + 1 if high is None else high + 1):
            found |= starts if rounds >= low else set()
            starts = after(body, starts)
        return found

    while (grown := {(name, start): after(rules[name], {start}) for name, start in known}) != known:
        known = grown
    return known


@cache
def _ending_at(pattern, left):
    return re.compile(rf"(?:{pattern})(?=.{{{left}}}\Z)")


def with_patterns(expression, patterns, random):
    match expression:
        case "text", _:
            return ("pattern", random.choice(patterns)) if random.random() < 0.45 else expression
        case "call", _:
            return expression
        case "loop", body, low, high:
            return "loop", with_patterns(body, patterns, random), low, high
    return expression[0], [with_patterns(item, patterns, random) for item in expression[1]]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_grammars_agree_with_re(seed):
    random, built = Random(seed), 0
    vocabulary, texts = straddling_vocabulary(ALPHABET, random), all_texts(ALPHABET, 3)
    for _ in range(40):
        patterns = random.sample(PEEKING, 2)
        rules = {name: with_patterns(body, patterns, random) for name, body in random_grammar(random).items()}
        accepts = cache(lambda text, rules=rules: len(text) in ends(rules, text)["top", 0])
        known, source = list(filter(accepts, texts)), as_lark(rules)
        try:
            grammar = Grammar(source, start="top", limits=Limits(max_token_steps=10_000))
        except ConstraintError as error:
            assert "No text matches" in error.cause and not known, source
            continue
        with suppress(LimitError):  # some are so ambiguous that they would take minutes
            assert list(filter(grammar.matches, texts)) == known, source
            assert all(grammar.tree(text).data == "top" for text in known[:10])
            check_masks(grammar, vocabulary, ALPHABET, accepts, known, random, steps=2)
            built += 1
    assert built > 20


@pytest.mark.parametrize(
    ("source", "accepted", "rejected"),
    [
        ('start: /a(?! )/ "b" | /c(?= )/ "b"\n%ignore " "', ["ab", "c b", "ab "], ["a b", "cb"]),
        ("start: /x(?!y)/ /[xy]/\n%ignore /#x*/", ["xx", "x#y", "x#xy"], ["xy", "x#x"]),
        ('start: /if\\b/ NAME\nNAME: /(?!if\\b)[a-z]+/\n%ignore " "', ["if iffy"], ["ifa", "if if"]),
        ("start: STRING+\n%import python.STRING", ['"a"', "''", "rb'\\''\"\""], ['"""a"', '"a', '"a"b"']),
        ("start: DEC_NUMBER+\n%import python.DEC_NUMBER", ["0", "10", "1_0"], ["01"]),
    ],
)
def test_lark_gives_the_same_answers(source, accepted, rejected):
    assert list(filter(Grammar(source).matches, accepted + rejected)) == accepted
    assert list(filter(lark_oracle(source), accepted + rejected)) == accepted


def test_a_lookahead_stops_at_the_end_of_its_grammar_and_at_a_token():
    assert Concat(Grammar("root ::= /a(?!b)/"), "b").matches("ab")
    assert Grammar("start: /a(?!<)/ <x>").matches("a<x>")


def test_a_lookahead_before_json_is_enforced_or_refused():
    grammar = Grammar('start: /a\\b/ (%json {"type": "array"} | %json {"const": 1})')
    assert list(filter(grammar.matches, ["a[]", "a1"])) == ["a[]"]
    with pytest.raises(UnsupportedError, match="inside %json"):
        Grammar("start: /a\\b/ %json {}")


def test_larks_own_grammar_reads_larks_grammars():
    folder = Path(lark.__file__).parent / "grammars"
    grammar = Grammar((folder / "lark.lark").read_text())
    assert grammar.matches((folder / "common.lark").read_text())
    assert grammar.matches('a: b? "c"')
    assert not grammar.matches('a: "b"?_c?d "e"??')


HERE = r"<-(?P<end>[a-]+)\n(?:.|\n)*?\n(?P=end)\n"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_here_document_agrees_with_re(seed):
    random, alphabet = Random(seed), "<-a\né"

    def accepts(text):
        while found := re.match(HERE, text):
            text = text[found.end() :]
        return not text

    grammar = Grammar(f"start: /{HERE}/*")
    whole = ["<-a\n\na\n", "<--a\né\na\n-a\n<-aa\na\n\naa\n"]
    texts = [*whole, *(mutated(random.choice(whole), random, alphabet) for _ in range(300))]
    known = list(filter(accepts, texts))
    assert list(filter(grammar.matches, texts)) == known
    for _ in range(5):
        check_masks(
            grammar, straddling_vocabulary(alphabet, random), alphabet, accepts, known, random, steps=9
        )


@pytest.mark.parametrize("pattern", [r"a(?P<x>[ab]+)-(?P=x)", r"<(?P<x>a+)a-(?P=x)", r"<(?P<x>a)-(?P=x)|b"])
def test_other_backreferences_are_refused(pattern):
    with pytest.raises(UnsupportedError, match="backreference"):
        Grammar(f"start: /{pattern}/")


@pytest.mark.corpus
def test_the_grammar_of_hcl(data_dir, smollm2_vocabulary):
    source = (data_dir / "grammars" / "hcl2" / "hcl2.lark").read_text()
    grammar, theirs = Grammar(source), lark.Lark(source, parser="lalr")
    text = (
        'host "web" {\n  name = "a$b-${var.id}"\n  big = n >= 2 ? [1, 2] : []\n  note = <<EOT\nhi\nEOT\n}\n'
    )
    assert theirs.parse(text).data == grammar.tree(text).data
    for broken in (text.replace("id}", "id"), text.replace("\nEOT", "\nEOF"), "a == 1", "a = b ? c :: d"):
        assert not grammar.matches(broken)
    matcher, data = grammar.compile(smollm2_vocabulary).matcher(), text.encode()
    while data:
        token = next(
            t for size in range(12, 0, -1) if (t := smollm2_vocabulary.id_of(data[:size])) is not None
        )
        assert token in matcher.mask()
        matcher.accept(token)
        data = data[len(smollm2_vocabulary.tokens[token]) :]
        assert grammar.matches(text.encode().removesuffix(data).decode() + matcher.completion().decode())
    assert matcher.can_end
