"""Banned phrases, judged by `re` on the finished text, whatever the tokens and however the text ends."""

import gc
import json
import random
import re
import tracemalloc

import numpy as np
import pytest

from nobody_sampler import (
    ConfigError,
    ConstraintError,
    JsonSchema,
    Limits,
    LogitsError,
    Regex,
    SamplerConfig,
    Vocabulary,
    build_sampler,
)
from nobody_sampler.sampling.run import Run

WORDS = ["cat", "Cat", "CAT", "cats", "a", "at", "café", "CAFÉ", "сон", "Сон", "down", "don't", "x1"]
GAPS = [" ", " ", " ", ", ", ".", "—", "\n", "!", "", '"', "😀"]
BYTES = [bytes([byte]) for byte in range(256)]


def found(phrases, text, case_sensitive=False):
    """The phrases that stand in the text as whole words."""

    def pattern(phrase):
        before, after = (bool(re.match(r"\w", edge)) for edge in (phrase[0], phrase[-1]))
        return r"(?<!\w)" * before + r"\s+".join(map(re.escape, phrase.split())) + r"(?!\w)" * after

    return [phrase for phrase in phrases if re.search(pattern(phrase), text, 0 if case_sensitive else re.I)]


def vocabulary_of(*pieces):
    tokens = list(dict.fromkeys([*BYTES, *(p if isinstance(p, bytes) else p.encode() for p in pieces)]))
    return Vocabulary([*tokens, b"<pad>", b"<end>"], [len(tokens) + 1], special_ids=[len(tokens)])


def random_case(seed):
    """A text full of phrases, and a vocabulary that cuts it at random bytes, inside characters too."""
    rng = random.Random(seed)
    parts = [part for _ in range(8) for part in (rng.choice(WORDS), rng.choice(GAPS))][: rng.choice((15, 16))]
    starts = [2 * rng.randrange(7) for _ in range(rng.randint(1, 3))]
    phrases = ["".join(parts[at : at + rng.choice((1, 1, 2, 3))]).strip() for at in starts]
    text = "".join(parts).encode()
    cuts = (rng.randrange(len(text)) for _ in range(40))
    return rng, text, phrases, vocabulary_of(*(text[at : at + rng.randint(2, 9)] for at in cuts))


def wanting(text, vocabulary, written, rng=None):
    """The logits of a model that goes on with `text` from where the written bytes best fit in it."""
    shared = next(size for size in range(len(written), -1, -1) if written[len(written) - size :] in text)
    rest = text[text.index(written[len(written) - shared :]) + shared :]
    logits = np.array([20.0 * bool(each and rest.startswith(each)) for each in vocabulary.texts], np.float32)
    logits[vocabulary.eos_ids[0]] = 2 if rest else 30
    if rng is None:
        return logits + (logits > 5) * np.float32([len(each) for each in vocabulary.texts])
    logits[vocabulary.eos_ids[0] - 1] = 18  # a special token, which leaves no trace in the text
    return logits + np.random.default_rng(rng.getrandbits(32)).normal(0, 1, len(logits)).astype(np.float32)


def written(config, text, vocabulary, rng=None, way="sample"):
    """The finished chain. `way` is how the tokens are picked."""
    chain, tokens, shown = config.compile(vocabulary), [], ""
    run = Run(chain.setup, chain.now)
    while chain.finish_reason is None:
        logits = wanting(text, vocabulary, vocabulary.decode(run.tokens if way == "rewind" else tokens), rng)
        if way == "rewind":
            run.advance(logits)
            assert run.settled_text.startswith(shown)
            chain.now, shown = run.now, run.settled_text
            continue
        if way == "sample":
            tokens.append(chain.sample(logits, accept=False))
        else:
            tokens.append(int(chain.apply(logits, best=2 if way == "beam" else None).argmax()))
        chain.accept(tokens[-1])
    assert chain.text.startswith(shown)
    return chain


@pytest.mark.parametrize(("way", "count"), [("sample", 400), ("rewind", 100), ("apply", 20)])
def test_no_phrase_appears_under_random_tokenizations(way, count):
    tempted = 0
    for seed in range(count):
        rng, text, phrases, vocabulary = random_case(seed)
        is_cased = rng.random() < 0.3
        free = build_sampler().seed(seed).max_tokens(rng.choice((rng.randint(1, 12), 60))).top_k(20)
        if rng.random() < 0.4:
            free = free.stop(strings=rng.choice(["s", "s ", "a", "wn", "!", "1", "<pad>"]))
        if rng.random() < 0.2:
            free = free.stop_loops(2, min_length=4)
        chain = written(free.ban_phrases(phrases, is_cased).dist(), text, vocabulary, rng, way)
        assert found(phrases, chain.text, is_cased) == [], (seed, chain.text)
        tempted += bool(found(phrases, written(free.dist(), text, vocabulary, rng).text, is_cased))
    assert tempted > count / 3


def test_a_text_without_the_phrases_is_written_unchanged():
    checked = 0
    for seed in range(400):
        rng, text, _, vocabulary = random_case(seed)
        phrases = [phrase for phrase in ("cat", "a", "at a", "caf", "сон", "x", "do") if rng.random() < 0.5]
        phrases = [phrase for phrase in phrases if not found([phrase], text.decode())]
        chain, tokens = build_sampler().ban_phrases(phrases).greedy().compile(vocabulary), []
        while rest := text[len(vocabulary.decode(tokens)) :]:
            tokens.append(
                rng.choice([t for t, each in enumerate(vocabulary.texts) if each and rest.startswith(each)])
            )
            assert chain.sample(np.eye(1, len(vocabulary), tokens[-1])[0]) == tokens[-1], (
                seed,
                phrases,
                text,
            )
        checked += any(phrase in text.decode() for phrase in phrases)
    assert checked > 200


def test_apply_drops_exactly_the_tokens_that_complete_a_phrase():
    for seed in range(60):
        rng, text, phrases, vocabulary = random_case(seed)
        start = text.decode()[: rng.randrange(12)].encode()
        if found(phrases, start.decode() + "z"):
            continue
        is_last = seed % 2
        config = build_sampler().ban_phrases(phrases).max_tokens(len(start) + (1 if is_last else 9)).dist()
        chain = config.compile(vocabulary)
        for byte in start:
            chain.accept(byte)
        logits = chain.apply(np.zeros(len(vocabulary)))
        for token, piece in enumerate(vocabulary.texts):
            whole = (start + piece).decode(errors="replace")
            if piece and piece != b"_" and "\ufffd" not in whole:
                assert (logits[token] == -np.inf) == bool(found(phrases, whole + "z" * (not is_last))), seed


@pytest.mark.parametrize("way", ["sample", "rewind", "beam"])
def test_beside_a_constraint_and_a_budget_the_text_is_valid_and_clean(way):
    steered = 0
    for seed in range(6 if way == "beam" else 60):
        rng, text, phrases, vocabulary = random_case(seed)
        phrases = [*phrases, "red"]
        properties = {"s": {"type": "string"}, "e": {"type": "string", "pattern": "^(red|dark red|purple)$"}}
        schema = {"type": "object", "properties": properties, "required": ["s", "e"]}
        wanted = json.dumps({"s": text.decode(), "e": rng.choice(["red", "dark red"])}, ensure_ascii=seed % 2)
        config = (
            build_sampler().seed(seed).ban_phrases(phrases).constrain(JsonSchema(schema, extra_keys=False))
        )
        budget = rng.randint(22, 70)
        chain = written(config.may_shorten().max_tokens(budget).dist(), wanted.encode(), vocabulary, rng, way)
        data = json.loads(chain.text)
        assert chain.finish_reason in ("stop", "closed")
        assert data["e"] == "purple"
        assert found(phrases, chain.text) == found(phrases, data["s"]) == [], (seed, chain.text)
        steered += bool(chain.steered)
    assert bool(steered) == (way != "beam")  # a token that is accepted after `apply` was chosen elsewhere


@pytest.mark.parametrize(
    ("phrase", "text", "is_banned"),
    [
        ("shivers down", "Shivers \n down!", True),
        ("shivers down", "_shivers down_", True),
        ("shivers down", "shivers downward", False),
        (" cat \r\n", "cat.", True),
        ("name", "first_name name_2", False),
        ("couldn't help", "couldn’t help", True),
        ("café", "cafe\u0301", True),
        ("cafe", "café", False),
        ("straße", "STRASSE", True),
        ("οδός", "ΟΔΌΣ", True),
        ("ılık", "ILIK", True),
        ("कम", "कमी", False),
        ("不禁", "他不禁笑了", True),
        ("cat", "猫cat猫", True),
        ("cat", "❤️cat", True),
        ("—", "so—yes", True),
        (" - ", "well-known", False),
        (" - ", "well - known", True),
        ("a.b", "axb", False),
        ("\u200bcat\u2060", "a cat.", True),
        ("tap\xadestry", "tapestry", True),
        ("shivers \u200b down", "shivers down", True),
        ("\u200b", "a\u200bb", True),
        ("\u200b", "a b", False),
        ("a a b", "a a a b", True),
    ],
)
def test_what_counts_as_the_phrase(phrase, text, is_banned):
    for vocabulary in (vocabulary_of(), vocabulary_of(text)):
        chain, rest = build_sampler().ban_phrases(phrase).greedy().compile(vocabulary), text.encode()
        whole = vocabulary.id_of(rest)
        tokens = [*(rest if whole is None else [whole]), *vocabulary.eos_ids]
        picks = [chain.sample(np.eye(1, len(vocabulary), token)[0]) for token in tokens]
        assert (picks != tokens) == is_banned


def test_a_dead_end_under_a_constraint_is_never_entered():
    vocabulary = vocabulary_of("a big ", "cat")
    for constraint in (Regex("a big cat|the dog"), Regex("a [a-z]+ cat|the dog")):
        config = build_sampler().constrain(constraint).ban_phrases(["cat"]).greedy()
        chain = written(config, b"a big cat", vocabulary)
        assert (chain.text, chain.finish_reason, chain.altered) == ("the dog", "stop", [])


def test_a_closing_token_that_would_complete_a_phrase_is_replaced_and_reported():
    config = (
        build_sampler().constrain(Regex("[a-z ]*(cat|tiger)")).ban_phrases("cat").may_shorten().max_tokens(8)
    )
    chain = written(config.greedy(), b"one two three four", vocabulary_of("cat", " cat"))
    assert re.fullmatch("[a-z ]*(cat|tiger)", chain.text) and not found(["cat"], chain.text)
    assert (chain.finish_reason, chain.altered) == ("closed", [""])


def test_a_constraint_that_needs_a_phrase_is_refused_before_the_model_runs():
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    config = build_sampler().constrain_with_json_schema(schema).ban_phrases(["Name"]).dist()
    with pytest.raises(ConstraintError, match="'Name'"):
        config.compile(vocabulary_of())


def test_when_nothing_else_is_possible_there_is_an_error():
    vocabulary = vocabulary_of("cat.")
    chain = build_sampler().ban_phrases("cat").dist().compile(vocabulary)
    logits = np.where(np.arange(len(vocabulary)) == vocabulary.id_of(b"cat."), 0, -np.inf)
    for call in (chain.sample, chain.apply):
        with pytest.raises(LogitsError, match="banned phrase"):
            call(logits)


def test_the_other_tokens_keep_their_odds():
    vocabulary = Vocabulary([b"x", b"cat.", b"y", b"z", b"<end>"], [4])
    logits = np.array([*np.log([0.05, 0.8, 0.05, 0.1]), -np.inf])
    chain = build_sampler().ban_phrases("cat").dist().compile(vocabulary)
    counts = np.bincount([chain.fork(seed=seed).sample(logits) for seed in range(2000)])
    assert counts / 2000 == pytest.approx([0.25, 0, 0.25, 0.5], abs=0.04)


def test_rollback_fork_and_the_prompt():
    vocabulary = vocabulary_of("shivers", " down.", " up.")
    shivers, down, up = map(vocabulary.id_of, (b"shivers", b" down.", b" up."))
    logits = np.zeros(len(vocabulary))
    logits[[down, up]] = 2, 1
    chain = build_sampler().top_k(1).ban_phrases("shivers down").greedy().compile(vocabulary)
    chain.reset(prompt=[shivers])
    assert chain.sample(logits, accept=False) == down
    chain.accept(shivers)
    twin = chain.fork()
    assert [report.name for report in chain.explain(logits)] == ["logits", "ban_phrases", "top_k", "greedy"]
    chain.rollback()
    assert (chain.sample(logits), twin.sample(logits)) == (down, up)


def test_a_rewind_goes_back_to_the_start_and_never_shows_it():
    vocabulary = vocabulary_of("It sent", " shivers", " down", " her", " a chill")
    sent, shivers, down, her, chill = range(256, 261)
    choices = {None: [sent], sent: [shivers, chill], shivers: [down], down: [her], chill: vocabulary.eos_ids}
    chain = build_sampler().ban_phrases("shivers down").greedy().compile(vocabulary)
    run, shown = Run(chain.setup, chain.now), []
    while not run.finished:
        logits = np.full(len(vocabulary), -np.inf)
        wanted = list(choices[run.tokens[-1] if run.tokens else None])
        logits[wanted] = [2, 1][: len(wanted)]
        run.advance(logits)
        shown.append(run.settled_text)
    assert list(dict.fromkeys(shown)) == ["It sent", "It sent a chill"]


def test_the_list_is_checked_and_saved():
    config = build_sampler().ban_phrases({"no", "1.5", "a: b", "#x"}, case_sensitive=True).dist()
    assert SamplerConfig.from_yaml(config.to_yaml()) == config
    for phrases in (["cat", " \n"], ["cat", 5], ["cat", "a" * 1001], ["cat", "\ud800"]):
        with pytest.raises(ConfigError, match=r"ban_phrases.phrases\[1\]"):
            build_sampler().ban_phrases(phrases)
    with pytest.raises(ConfigError, match="vocabulary is needed"):
        config.compile()
    for written_as, said in (
        (": [cat, 1984]", "in quotes"),
        (": [true]", "in quotes"),
        (":", "nothing to ban"),
    ):
        with pytest.raises(ConfigError, match=said):
            SamplerConfig.from_yaml(f"steps:\n- ban_phrases{written_as}")


def test_the_lists_of_dropped_configs_count_towards_the_cache_limit():
    vocabulary = Vocabulary([*BYTES, b"<end>"], [256], limits=Limits(max_cache_bytes=2**22))
    build_sampler().ban_phrases("warm").greedy().compile(vocabulary)
    tracemalloc.start()
    try:
        for index in range(8):  # each takes 2 MB
            phrases = [f"{index} {at}" + ".," * 490 for at in range(8)]
            build_sampler().ban_phrases(phrases).greedy().compile(vocabulary)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2**22
    finally:
        tracemalloc.stop()
