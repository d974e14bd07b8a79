import enum
import pickle
import re
import sys

import pytest
import regex

from nobody_sampler import Choice, ConstraintError, LimitError, Limits, Regex, UnsupportedError
from nobody_sampler.constraints.regex import ecma_search, unicode
from nobody_sampler.masking.languages.charset import CharSet
from nobody_sampler.masking.languages.derivatives import Chars, Repetition
from nobody_sampler.masking.languages.search import contains

EVERY_CHARACTER = "".join(map(chr, range(sys.maxunicode + 1)))


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("", [""], ["a"]),
        (r"(?i)straße|ǆ", ["STRAẞE", "ſtraße", "ǅ"], ["STRASSE"]),
        (r"(?ai)k\w", ["Kz"], ["\u212az", "ké"]),
        (r"(?i)a(?-i:b)[^c]", ["Abd"], ["ABd", "abC"]),
        (r"(?s:.).", ["\na"], ["a\n"]),
        ("(?x) a b + # note\n [ ] \\  c", ["abb  c"], ["abab  c", "abbc"]),
        (r"ab(?#note)*", ["a", "abb"], ["abab"]),
        (r"\x41\u00e9\U0001F600\N{BULLET}\101\0[\b\1]", ["Aé😀•A\0\b", "Aé😀•A\0\1"], ["Aé😀•A\0b"]),
        (r"\p{Greek}+\p{Script=Han}\pN[^\p{L}\s]", ["αΩ語٤!"], ["a語4!", "α語4é"]),
        (r"\d\D", ["1a"], ["٤a", "1٤", "11"]),
        (r"[\d\D][^\W\d]", ["٤é"], ["a٤", "a1"]),
        (r"\bé\b.\B.", ["é  "], ["éa ", "é a"]),
        (r"(?m)^a$\n^b$", ["a\nb"], ["ab"]),
        (r"a$\n", ["a\n"], ["a"]),
        (r"(?:(?!ab).)*", ["", "ba", "aaa"], ["cab"]),
        (r"\w+(?<!a|bc)", ["ab", "cc"], ["ba", "abc"]),
        (r"a*+[ab]", ["b", "aab"], ["a", "aa"]),
        (r"a{1,3}+a?b", ["ab", "aaaab"], ["aaaaab"]),
        (r"(?>a|ab)c", ["ac"], ["abc"]),
        (r"(?:ab|c){20,30}", ["ab" * 20, "c" * 30], ["ab" * 19, "c" * 31]),
        (r"(?:a|aa){10,20}", ["a" * 10, "a" * 40], ["a" * 9, "a" * 41]),
        (r"x{0,999999999999999999}y", ["y", "xxxy"], ["x"]),
    ],
)
def test_syntax(pattern, accepted, rejected):
    constraint = Regex(pattern)
    assert [text for text in accepted + rejected if constraint.matches(text)] == accepted


@pytest.mark.parametrize(
    ("pattern", "kind", "column", "words"),
    [
        ("ab(c", ConstraintError, 3, "never closed"),
        ("ab)", ConstraintError, 3, "No group"),
        ("a[bc", ConstraintError, 2, "never closed"),
        ("a[z-a]", ConstraintError, 3, "not a range"),
        ("a**", ConstraintError, 3, "nothing here to repeat"),
        ("a{3,2}", ConstraintError, 2, "above the most"),
        ("a\\", ConstraintError, 2, "backslash"),
        (r"a\q", ConstraintError, 2, "not a known escape"),
        (r"\p{Klingon}", ConstraintError, 1, "not a Unicode property"),
        (r"\p{:}", ConstraintError, 1, "not a Unicode property"),
        (r"\U00110000", ConstraintError, 1, "No character"),
        ("a(?i)", ConstraintError, 2, "at its start"),
        ("(?<n>a)", ConstraintError, 1, "Python's syntax"),
        (r"(a)\1", UnsupportedError, 4, "backreference"),
        ("(?P<n>a)(?P=n)", UnsupportedError, 9, "backreference"),
        ("(a)?(?(1)b|c)", UnsupportedError, 5, "conditional"),
        ("a{" + "9" * 5000 + "}", LimitError, 2, "digits"),
        ("(" * 257 + ")" * 257, LimitError, 257, "max_nesting"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_point_at_the_fault(pattern, kind, column, words):
    with pytest.raises(kind, match=words) as caught:
        Regex(pattern)
    error = caught.value
    assert (type(error), error.place, error.line, error.column) == (kind, "regex", 1, column)
    assert error.remedy


@pytest.mark.parametrize("pattern", ["a^b", r"[^\s\S]", "(?=a)b", r"a\bb", "\ud800", "(?!)"])
def test_a_pattern_that_nothing_matches_is_an_error(pattern):
    with pytest.raises(ConstraintError, match="No text matches"):
        Regex(pattern)


@pytest.mark.parametrize("pattern", [None, b"a", re.compile("a")])
def test_a_pattern_must_be_text(pattern):
    with pytest.raises(ConstraintError, match="must be a valid string"):
        Regex(pattern)


def test_spaces_are_those_of_re():
    assert CharSet.of("".join(re.findall(r"\s", EVERY_CHARACTER))) == unicode.PYTHON_SPACES


def test_case_folding_is_that_of_re():
    cased = "".join(char for char in EVERY_CHARACTER if char.lower() != char or char.upper() != char)
    for char in cased[:700] + cased[700::5]:
        expected = CharSet.of("".join(re.findall(char, cased, re.IGNORECASE)))
        assert unicode.in_any_case(CharSet.of(char), ascii_only=False) == expected, char


@pytest.mark.parametrize(
    ("pattern", "both", "one", "neither"),
    [
        (r"^\d\w$", ["1a"], ["٤a", "1é", "1a\n"], ["a1"]),
        (r"^\D\W$", ["a!"], ["٤!", "aé"], ["1!"]),
        (r"^[^\d]$", ["a"], ["٤"], ["1"]),
        (r"^(?!\w).$", ["!"], ["é"], ["a"]),
        (r"^\s$", [" ", "\u2003"], ["\ufeff", "\x1c"], ["a"]),
        (r"^[\s\S][\w\W]$", ["\ufeffé", "\x1c\n"], [], ["a"]),
        (r"^.$", ["😀"], ["\r", "\u2028"], ["\n"]),
        (r"a\b", ["a", "ba!"], ["aé"], ["ab"]),
        (r"b+", ["abc"], [], ["ac"]),
        (r"^(?<x$>\cJ)\u{1F600}\ud83d\ude00[^]\-\_$", ["\n😀😀\n-_"], [], ["\n😀\n-_"]),
        (r"^[\w-.]+$", ["a-."], [], ["a,"]),
        (r"^a|[]", ["a"], [], ["b"]),
        (r"^[]a]$", ["]", "a"], [], ["b"]),
    ],
)
def test_a_schema_pattern_in_both_dialects(pattern, both, one, neither):
    inner, outer = ecma_search(pattern, Limits()), ecma_search(pattern, Limits(), outer=True)
    assert [text for text in both + one + neither if contains(inner, text)] == both
    assert [text for text in both + one + neither if contains(outer, text)] == both + one


@pytest.mark.parametrize("pattern", ["^a$|^b", "(^a|b$)", "^(^a$|(^b$)?)$", "(^|,)a(,|$)", "a*^b"])
def test_anchors_at_the_ends_leave_a_plain_language(pattern):
    assert ecma_search(pattern, Limits()).plain
    assert ecma_search(pattern, Limits(), outer=True).plain


def test_a_counted_class_stays_one_counter():
    language = ecma_search(r"^[a-z\d]{2,500}$", Limits())
    assert (type(language), type(language.body), language.low, language.high) == (Repetition, Chars, 2, 500)


def test_choices_are_literal_and_may_start_each_other(byte_vocabulary):
    choices = ["a", "ab", "abc", "a.", "", "é|"]
    constraint = Choice(choices)
    assert [text for text in [*choices, "ax", "é", "abcd"] if constraint.matches(text)] == choices
    matcher = constraint.compile(byte_vocabulary).matcher()
    matcher.accept(ord("a"))
    assert matcher.allowed_ids() == [ord("."), ord("b"), 256]


def test_choices_may_be_any_collection_of_strings():
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
    assert Choice(colour) == Choice(iter(["red", "blue"]))
    assert Choice({"b", "a"}).to_dict() == {"choice": ["a", "b"]}


@pytest.mark.parametrize(
    ("choices", "place"),
    [("ab", "choice"), ([], "choice"), (7, "choice"), (["a", 1], "choice[1]"), (["\ud800"], "choice[0]")],
)
def test_bad_choices(choices, place):
    with pytest.raises(ConstraintError) as caught:
        Choice(choices)
    assert caught.value.place == place


@pytest.mark.parametrize("constraint", [Regex("a+", after="</think>"), Choice(["a", "b"])])
def test_constraints_are_values(constraint):
    copy = pickle.loads(pickle.dumps(constraint))
    assert (copy, hash(copy)) == (constraint, hash(constraint))


@pytest.mark.parametrize(
    "name",
    [
        "alnum",
        "alpha",
        "ascii",
        "blank",
        "cntrl",
        "digit",
        "graph",
        "lower",
        "print",
        "punct",
        "space",
        "upper",
        "word",
        "xdigit",
    ],
)
def test_a_posix_class_means_what_it_does_elsewhere(name):
    characters = [*map(chr, range(128)), "é"]
    for pattern in (f"[[:{name}:]]", f"[^[:{name}:]_]", f"[[:^{name}:]]"):
        expected = regex.findall(f"(?a){pattern}", "".join(characters))
        assert list(filter(Regex(pattern).matches, characters)) == expected


def test_a_posix_class_may_lack_its_outer_brackets_and_an_escaped_one_is_text():
    assert Regex("[:digit:]+").matches("42")
    assert Regex(r"\[:digit:]").matches("[:digit:]")
