"""`chain.draft`: guesses that the constraint allows, and on which no pick depends."""

import copy
import gc
import json
import weakref

import numpy as np
import pytest

from nobody_sampler import ConfigError, Regex, Vocabulary, build_sampler
from tests.runtimes.models import PERSON, tokenizer

WORDS = [b"a", b"b", b"c", b"d", b" ", b"ab", b" ab", b"cd", b"<end>"]
A, B, C, D, SPACE, AB, SPACE_AB, CD, END = range(9)


@pytest.fixture
def vocabulary():
    return Vocabulary(WORDS, eos_ids=[END])


def started(builder, vocabulary, prompt=(), generated=()):
    chain = builder.greedy().compile(vocabulary)
    chain.reset(prompt)
    for token in generated:
        chain.accept(token)
    return chain


def test_the_prompt_is_copied_though_its_tokens_are_cut_elsewhere(vocabulary):
    assert started(build_sampler(), vocabulary, [SPACE_AB, CD, D, END], [A]).draft(8) == [B, CD, D]


def test_the_longest_match_decides_unless_the_constraint_forbids_it(vocabulary):
    prompt = [A, B, C, END, B, D, END]
    assert started(build_sampler(), vocabulary, prompt, [A, B]).draft(1) == [C]
    assert started(build_sampler().constrain_with_regex("ab[ad]"), vocabulary, prompt, [A, B]).draft(8) == [D]


def test_a_source_that_is_often_wrong_gives_way_to_one_that_is_right(vocabulary):
    builder, guessed = build_sampler().constrain_with_regex("[a-d]+"), []
    for _ in range(8):  # each reply is like the one before, and not like its prompt
        chain = started(builder, vocabulary, [D, A, B, END, SPACE])
        for token in (D, A, C, END):
            draft = chain.draft(1)
            guessed += draft if token == C else []
            chain.accept(token)
    assert guessed[1] == B and guessed[-3:] == [C, C, C]


def test_a_hint_that_only_looks_good_loses_its_chance(vocabulary):
    chances = []
    for _ in range(12):
        chain = started(build_sampler(), vocabulary, [A, B, C, D] * 4, [A])
        chances.append(next(chain.setup.guesses(chain.now)).chance)
        chain.accept(D), chain.draft(1)
    assert chances[0] > 0.5 and chances[-1] < 0.15


def test_forced_bytes_are_guessed_with_no_prompt(vocabulary):
    assert started(build_sampler().constrain_with_regex("abcd"), vocabulary).draft(8) == [AB, CD]


def written(builder, vocabulary, prompt, reply):
    """A chain that has written this after the prompt, and has been asked for a guess at each token."""
    encode = tokenizer().encode
    chain = started(builder, vocabulary, encode(prompt))
    for token in encode(reply):
        chain.draft(1)
        chain.accept(token)
    return chain


def test_a_forced_word_is_cut_as_the_tokenizer_cuts_it(smollm2_vocabulary):
    for word in ("stadium", "attendees", "goals", "Größe"):
        chain = started(build_sampler().constrain_with_regex(word), smollm2_vocabulary)
        assert chain.draft(8) == tokenizer().encode(word)


@pytest.mark.parametrize("layout", ['{{"name": "{}", "age": {}}}', '{{\n  "name": "{}",\n  "age": {}\n}}'])
def test_a_record_is_guessed_from_the_new_words_and_the_earlier_layout(layout):
    vocabulary = Vocabulary.from_tokenizer(copy.copy(tokenizer()))
    builder, prompt = build_sampler().constrain_with_json_schema(PERSON), "Extract this: {} is {}.\n"
    for person in (("Tomas Vega", 52), ("Ken Sato", 41), ("Ruth Adler", 67)):
        chain = written(builder, vocabulary, prompt.format(*person), layout.format(*person))
        chain.accept(vocabulary.eos_ids[0])
    draft = written(builder, vocabulary, prompt.format("Mara Olsen", 34), "").draft(32)
    assert draft == tokenizer().encode(layout.format("Mara Olsen", 34))


def test_an_earlier_reply_counts_under_its_own_constraint_only(vocabulary):
    builder = build_sampler().constrain_with_regex("[a-d]+")
    first = started(builder, vocabulary, [SPACE])
    assert first.draft(8) == []
    for token in (D, A, C, END):
        first.accept(token)
    assert first.draft(8) == []
    assert started(builder, vocabulary, [SPACE]).draft(8) == [D, A, C]
    assert started(build_sampler().constrain_with_regex("[a-d]*"), vocabulary, [SPACE]).draft(8) == []


def test_remembered_replies_keep_no_constraint_alive(vocabulary):
    constraint = Regex("a|bb")
    chain, alive = started(build_sampler().constrain(constraint), vocabulary), weakref.ref(constraint)
    chain.draft(1), chain.accept(A), chain.accept(END)
    del chain, constraint
    gc.collect()
    assert alive() is None


def test_guesses_follow_a_rollback_and_a_fork(vocabulary):
    chain = started(build_sampler(), vocabulary, [A, B, END, C, D, END], [A])
    twin = chain.fork()
    assert chain.draft(8) == [B]
    chain.rollback(1), chain.accept(C)
    assert (chain.draft(8), twin.draft(8)) == ([D], [B])


def test_no_guess_is_made_whose_row_could_not_be_used(vocabulary):
    assert started(build_sampler().max_tokens(4), vocabulary, [A] * 9, [A]).draft(8) == [A, A]
    limited = build_sampler().constrain_with_regex("a+").max_tokens(4)  # its end token does not count
    assert started(limited, vocabulary, [A] * 9, [A]).draft(8) == [A, A, A]


@pytest.mark.parametrize("seed", range(4))
def test_guesses_are_allowed_and_change_no_pick(smollm2_vocabulary, seed):
    config = (
        build_sampler()
        .constrain_with_json_schema(PERSON)
        .penalties(1.1)
        .max_tokens(30)
        .may_shorten()
        .seed(seed)
        .dist()
    )
    drafting, plain = config.compile(smollm2_vocabulary), config.compile(smollm2_vocabulary)
    random, guessed = np.random.default_rng(seed), 0
    while plain.finish_reason is None:
        guesses, ahead = drafting.draft(8), plain.fork()
        for token in guesses:
            ahead.accept(token)
        guessed += len(guesses)
        logits = random.normal(size=len(smollm2_vocabulary) + 64)
        assert drafting.sample(logits) == plain.sample(logits)
    assert guessed > 10 and drafting.altered == plain.altered and "age" in json.loads(drafting.text)


def test_bad_input(vocabulary):
    chain = started(build_sampler(), vocabulary, [A, A])
    assert chain.draft(0) == []
    for bad in (-1, 1.5, None, True):
        with pytest.raises(ConfigError, match="whole number"):
            chain.draft(bad)
    with pytest.raises(ConfigError, match="ocabulary"):
        build_sampler().greedy().compile().draft(1)
