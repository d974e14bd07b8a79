"""Bans by stem and by pattern, judged by `re`, whatever the tokens and however the text ends."""

import random
import re

import numpy as np
import pytest

from nobody_sampler import JsonSchema, SamplerConfig, SamplerError, Vocabulary, build_sampler
from nobody_sampler.sampling.run import Run
from tests.sampling.test_banned_phrases import random_case, vocabulary_of, wanting, written

ATOMS = [
    "cat",
    "a",
    "t",
    "ca[ft]",
    "é",
    "сон",
    "(down|at)",
    r"\w",
    r"\w+",
    r"\W",
    r"\d",
    r"\s+",
    ".{0,6}",
    ".*",
    "s?",
]
EDGES = ["", "", r"\b", r"\b", r"\B"]


def random_pattern(rng):
    start = rng.choice([*EDGES, "^", "(?m)^", "(?<=[ ,])", "(?<!a)"])
    middle = [rng.choice(ATOMS[:7]), *rng.choices(ATOMS, k=rng.randrange(3))]
    return start + "".join(rng.sample(middle, len(middle))) + rng.choice(EDGES)


def is_refused(config, text):
    """Does the chain refuse a text that comes byte by byte? It must say the same of it as one token."""
    verdicts = set()
    for vocabulary in (vocabulary_of(), vocabulary_of(text)):
        chain, whole = config.compile(vocabulary), vocabulary.id_of(text.encode())
        tokens = [*(text.encode() if whole is None else [whole]), *vocabulary.eos_ids]
        verdicts.add(any(chain.sample(np.eye(1, len(vocabulary), token)[0]) != token for token in tokens))
    assert len(verdicts) == 1, (config.steps, text)
    return verdicts.pop()


def test_a_text_is_refused_exactly_if_re_finds_the_pattern():
    verdicts = []
    for seed in range(150):
        rng, text, _, _ = random_case(seed)
        pattern, is_cased = random_pattern(rng), rng.random() < 0.3
        verdicts.append(is_refused(build_sampler().ban_patterns(pattern, is_cased).greedy(), text.decode()))
        assert verdicts[-1] == bool(re.search(pattern, text.decode(), 0 if is_cased else re.I)), (
            seed,
            pattern,
        )
    assert 30 < sum(verdicts) < 120


def test_a_text_is_refused_exactly_if_a_word_has_the_stem():
    verdicts = []
    for seed in range(100):
        rng, text, _, _ = random_case(seed)
        stem = rng.choice(["ca", "cat", "cats", "café", "со", "do", "don't", "a c", "at a", "t", "x", "cat."])
        verdicts.append(is_refused(build_sampler().ban_phrases("zebra", stems=stem).greedy(), text.decode()))
        pattern = r"(?<!\w)" + r"\s+".join(map(re.escape, stem.split()))
        assert verdicts[-1] == bool(re.search(pattern, text.decode(), re.I)), (seed, stem)
    assert 20 < sum(verdicts) < 80


@pytest.mark.parametrize(("way", "count"), [("sample", 40), ("rewind", 30), ("apply", 8)])
def test_nothing_that_is_banned_appears_under_random_tokenizations(way, count):
    tempted = 0
    for seed in range(count):
        rng, text, _, vocabulary = random_case(seed)
        pattern, stem = random_pattern(rng), rng.choice(["ca", "со", "do", "x"])
        free = build_sampler().seed(seed).max_tokens(rng.choice((rng.randint(1, 12), 40))).top_k(20)
        chain = written(free.ban_patterns(pattern).ban_stems(stem).dist(), text, vocabulary, rng, way)
        for banned in (pattern, rf"\b{stem}"):
            assert not re.search(banned, chain.text, re.I), (seed, banned, chain.text)
        tempted += bool(re.search(pattern, written(free.dist(), text, vocabulary, rng).text, re.I))
    assert tempted > count / 6


def test_apply_drops_exactly_the_tokens_that_complete_a_match():
    dropped = 0
    for seed in range(60):
        rng, text, _, vocabulary = random_case(seed)
        pattern, is_last = (
            rng.choice([r"\bca\w", r"a.{0,5}t", "сон", r"t\W+\w", r"\Ba", "[é😀]"]),
            seed % 3 == 0,
        )
        if re.search(pattern, (start := text[: rng.randrange(12)]).decode(errors="replace"), re.I):
            continue
        config = build_sampler().ban_patterns(pattern).max_tokens(len(start) + (1 if is_last else 9)).dist()
        chain = config.compile(vocabulary)
        for byte in start:
            chain.accept(byte)
        logits = chain.apply(np.zeros(len(vocabulary)))
        for token, piece in enumerate(vocabulary.texts):
            if piece and not (whole := (start + piece).decode(errors="replace")).endswith("\ufffd"):
                assert (logits[token] == -np.inf) == bool(re.search(pattern, whole, re.I)), (seed, piece)
                dropped += logits[token] == -np.inf
    assert dropped > 200


def test_a_word_may_outgrow_a_pattern_and_a_star_in_a_phrase_is_a_star():
    short_word, star = (
        build_sampler().ban_patterns(r"\bcat\w{0,3}\b").greedy(),
        build_sampler().ban_phrases("cat*"),
    )
    assert [is_refused(short_word, text) for text in ("cattle.", "catalog.")] == [True, False]
    assert [is_refused(star.greedy(), text) for text in ("cat*", "cats", "cat")] == [True, False, False]


def test_a_character_that_can_only_be_a_banned_one_is_never_begun():
    chain = (
        build_sampler().ban_patterns(r"[^\x00-\xff]", True).greedy().compile(vocabulary := vocabulary_of())
    )
    logits = chain.apply(np.zeros(len(vocabulary)))
    assert [byte for byte in range(0xC2, 0xF5) if logits[byte] == 0] == [0xC2, 0xC3]


def test_the_text_starts_behind_a_space_that_the_decoder_drops():
    vocabulary = Vocabulary([b" Sure", b"Sure", b"  Sure", b" No", b"<end>"], [4], strips_leading_space=True)
    chain = build_sampler().ban_patterns("^sure").greedy().compile(vocabulary)
    assert np.isinf(chain.apply(np.zeros(5))).tolist() == [True, True, False, False, False]
    assert [chain.sample([3, 2, 0, 1, 0]) for _ in range(2)] == [3, 0]


def test_an_escape_hides_no_match():
    config = build_sampler().ban_patterns("a\nb").constrain(JsonSchema({"type": "string"})).greedy()
    assert [is_refused(config, text) for text in (r'"a\nb"', r'"a\u000Ab"', r'"a\\nb"')] == [
        True,
        True,
        False,
    ]
    chain = config.compile(vocabulary := vocabulary_of("nb", "nc"))
    for byte in b'"a\\':
        chain.accept(byte)
    logits = chain.apply(np.zeros(len(vocabulary)))
    assert [logits[vocabulary.id_of(piece)] for piece in (b"nb", b"nc")] == [-np.inf, 0]


@pytest.mark.parametrize(
    "ban", [{"patterns": r"\bnot (just|only) .{1,40} but\b"}, {"stems": "not just a cat, b"}]
)
def test_a_rewind_goes_back_to_the_start_of_the_match(ban):
    pieces = ["It is", " not", " just", " a cat,", " but", " more", " a lion"]
    vocabulary = Vocabulary([*(piece.encode() for piece in pieces), b"<end>"], [7])
    choices = {None: [0], 0: [1, 6], 1: [2], 2: [3], 3: [4], 4: [5], 5: [7], 6: [7]}
    chain = build_sampler().ban_phrases(**ban).greedy().compile(vocabulary)
    run, shown = Run(chain.setup, chain.now), {}
    while not run.finished:
        logits = np.full(8, -np.inf)
        wanted = choices[run.tokens[-1] if run.tokens else None]
        logits[wanted] = [2, 1][: len(wanted)]
        run.advance(logits)
        shown[run.settled_text] = None
    assert [text for text in shown if text] in (["It is a lion"], ["It is", "It is a lion"])


def test_an_open_pattern_holds_back_only_so_many_tokens_and_still_never_appears():
    text, vocabulary = (
        b"not just " + bytes(random.Random(0).choices(b"xyz ", k=300)) + b" but",
        vocabulary_of(),
    )
    chain = build_sampler().ban_patterns("not just.*but").max_tokens(320).greedy().compile(vocabulary)
    run, held = Run(chain.setup, chain.now), []
    while not run.finished:
        run.advance(wanting(text, vocabulary, vocabulary.decode(run.tokens)))
        held.append(run.now.count - run.settled.count)
    assert max(held) == 64
    assert run.settled_text.startswith(text[:-1].decode()) and "but" not in run.settled_text


def test_they_are_saved_in_a_preset():
    preset = "steps:\n- ban_phrases:\n    stems: [shiver]\n    patterns: ['\\bnot (just|only): #\\w+']\n"
    config = SamplerConfig.from_yaml(preset)
    assert config.steps[0].patterns == (r"\bnot (just|only): #\w+",)
    assert SamplerConfig.from_yaml(config.to_yaml()) == SamplerConfig.from_json(config.to_json()) == config
    assert "version: 1" in config.to_yaml()


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("'(cat'", "never closed"),
        ("'(a)\\1'", "ackreference"),
        ("'s*'", "matches the empty text"),
        ("'cat$'", "text after it"),
        ("'cat(?! food)'", "text after it"),
        ('"\\bcat"', "single quotes"),
        ("c\u200bat", r"U\+200B"),
    ],
)
def test_a_pattern_that_cannot_be_banned_is_pointed_at(pattern, said):
    with pytest.raises(SamplerError, match=said) as caught:
        SamplerConfig.from_yaml(f"steps:\n- ban_phrases:\n    patterns:\n    - dog\n    - {pattern}")
    assert (caught.value.place, caught.value.line) == ("steps[0].ban_phrases.patterns[1]", 5)
