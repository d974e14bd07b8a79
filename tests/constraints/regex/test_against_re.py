"""Random patterns, against Python's `re` and the `regex` package's partial matching."""

import re
import warnings
from random import Random

import pytest
import regex

from nobody_sampler import ConstraintError, Limits, Regex, SamplerError, UnsupportedError, Vocabulary
from nobody_sampler.constraints.regex import ecma_search, full_match
from nobody_sampler.constraints.regex.edges import as_terminal
from nobody_sampler.constraints.regex.syntax import parse
from nobody_sampler.masking.languages.search import contains
from tests.constraints.brute_force import all_texts, check_masks, mutated, straddling_vocabulary
from tests.constraints.regex.random_patterns import ALPHABET, random_pattern

TEXTS = all_texts(ALPHABET, 4)
SEEDS = range(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_language_is_that_of_fullmatch(seed):
    random, compared = Random(seed), 0
    for _ in range(150):
        pattern = random_pattern(random, atomic=True)
        try:
            language = full_match(pattern)
        except UnsupportedError:  # an atomic loop whose body can match nothing
            continue
        compared += 1
        oracle = re.compile(pattern)
        for text in TEXTS:
            assert contains(language, text) == bool(oracle.fullmatch(text)), (pattern, text)
    assert compared > 130


@pytest.mark.parametrize("seed", SEEDS)
def test_masks_with_assertions_agree_with_brute_force(seed):
    random = Random(seed)
    vocabulary = straddling_vocabulary(ALPHABET, random)
    for _ in range(60):
        pattern = random_pattern(random)
        accepts = re.compile(pattern).fullmatch
        known = list(filter(accepts, TEXTS))
        try:
            constraint = Regex(pattern)
        except ConstraintError as error:
            assert "No text matches" in error.cause, pattern
            assert not known, pattern
        else:
            check_masks(constraint, vocabulary, ALPHABET, accepts, known, random, steps=3)


@pytest.mark.parametrize("seed", SEEDS)
def test_masks_are_exactly_the_partial_matches(seed):
    random = Random(seed)
    pieces = all_texts(ALPHABET, 2)[1:] + ["".join(random.choices(ALPHABET, k=4)) for _ in range(20)]
    tokens = [piece.encode() for piece in pieces] + [bytes([byte]) for byte in range(256)]
    vocabulary = Vocabulary([*tokens, b"<end>"], eos_ids=[len(tokens)])
    for _ in range(40):
        pattern = random_pattern(random, assertions=False)
        oracle = regex.compile(re.sub(r"(?<=[*+?}])\?", "", pattern))  # its lazy loops claim too much
        matcher, text = Regex(pattern).compile(vocabulary).matcher(), ""
        for _ in range(5):
            viable = [i for i, piece in enumerate(pieces) if oracle.fullmatch(text + piece, partial=True)]
            assert [token for token in matcher.allowed_ids() if token < len(pieces)] == viable, (
                pattern,
                text,
            )
            assert matcher.can_end == bool(oracle.fullmatch(text))
            if not viable:
                break
            matcher.accept(token := random.choice(viable))
            text += pieces[token]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_search_lies_between_its_inner_and_outer_languages(seed):
    random = Random(seed)
    for _ in range(60):
        pattern = random_pattern(random)
        inner, outer = (ecma_search(pattern, Limits(), outer) for outer in (False, True))
        oracle = re.compile(pattern)
        for text in TEXTS:
            found = bool(oracle.search(text))
            assert contains(inner, text) <= found <= contains(outer, text), (pattern, text)
            if text and set(text) <= set("ab "):  # here the two dialects agree
                assert contains(inner, text) == contains(outer, text), (pattern, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_terminal_ends_where_match_would_and_ignores_its_neighbours(seed):
    random, compared = Random(seed), 0
    for _ in range(150):
        pattern = random_pattern(random)
        tree = parse(pattern, 0, Limits(), "")
        try:
            language = as_terminal(tree)
        except UnsupportedError:
            continue
        compared += 1
        oracle = re.compile(pattern)
        for text in TEXTS:
            match = oracle.match(text) if tree.lazy else oracle.fullmatch(text)
            assert contains(language, text) == bool(match and match[0] == text), (pattern, text)
        if not tree.exact:
            between = re.compile(f"(?s:.)(?:{pattern})(?s:.)")
            for text in TEXTS:
                if len(text) >= 2:
                    assert bool(between.fullmatch(text)) == bool(oracle.fullmatch(text[1:-1])), (
                        pattern,
                        text,
                    )
    assert compared > 30


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_pattern_means_what_it_means_to_re_or_is_refused(seed):
    random, texts = Random(seed), all_texts("ab {,}-]", 2)
    marks = [*r"()[]{}|*+?\^$-,.#<>=!:01x", "(?x)", "(?P<", r"\N{", r"\u", "\ud800"]
    for _ in range(500):
        pattern = mutated(random_pattern(random, 2), random, marks)
        try:
            with warnings.catch_warnings(action="ignore"):
                oracle = re.compile(pattern)
        except re.error as error:
            if "fixed-width" in error.msg:  # we can do more
                continue
            oracle = None
        try:
            constraint = Regex(pattern)
        except SamplerError as error:
            if oracle and not isinstance(error, UnsupportedError):
                assert "No text matches" in error.cause, pattern
                assert not any(map(oracle.fullmatch, texts)), pattern
        else:
            assert oracle, pattern
            language = full_match(constraint.pattern)
            for text in texts:
                assert contains(language, text) == bool(oracle.fullmatch(text)), (pattern, text)
