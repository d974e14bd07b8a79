"""No error in mid-answer: hard patterns stay within the work for a token, and past it the choice narrows."""

import json
import random
import re

import numpy as np
import pytest

from benchmarks.llama3 import llama3_encoding
from benchmarks.logits import zipf_logits
from nobody_sampler import Concat, Grammar, JsonSchema, LimitError, Limits, Named, build_sampler

AMBIGUOUS = 'start: x "!"\nx: x x | x x x | /[a-z ]/'


def allows(constraint, vocabulary, text, stops=""):
    """By whole masks, which raise `LimitError` where a chain would narrow its choice."""
    encoding = llama3_encoding()
    matcher = constraint.compile(vocabulary).matcher(encoding.encode(stops))
    for token in encoding.encode(text):
        if token not in matcher.mask():
            return False
        matcher.accept(token)
    return matcher.can_end


@pytest.mark.parametrize("form", [r"\b(?:{})\b", "(?:{})", r"(?i)\b(?:{})\b"])
def test_a_long_blocklist(form, llama3_vocabulary):
    texts = llama3_vocabulary.texts[1000:40000]
    pool = sorted({text[1:].decode().lower() for text in texts if re.fullmatch(rb" [A-Za-z]{6,}", text)})
    words = random.Random(0).sample(pool, 100)
    pattern = form.format("|".join(words))
    constraint = JsonSchema({"type": "string", "not": {"pattern": pattern}})
    for text in ("It is a fine day", f"So {words[3]}, then", f"So {words[4]}ish", f"{words[5].upper()}!"):
        assert allows(constraint, llama3_vocabulary, json.dumps(text)) == (not re.search(pattern, text)), text


@pytest.mark.parametrize("format", ["hostname", "idn-hostname"])
@pytest.mark.parametrize("pattern", ["^[a-z0-9.-]{1,250}$", "^[a-z.-]{12,22}$", "^.{3,200}$"])
def test_a_hostname_beside_a_count(format, pattern, llama3_vocabulary):
    constraint = JsonSchema({"type": "string", "format": format, "pattern": pattern})
    for host in ("example.com", "eu-west.harbour.test", "api.staging.example.com", "DB.example.com"):
        assert allows(constraint, llama3_vocabulary, json.dumps(host)) == bool(re.search(pattern, host)), host
    assert not allows(constraint, llama3_vocabulary, '"harbour..example.com"')


@pytest.mark.parametrize("stop", [";", "\n"])
def test_a_stop_id_does_not_make_a_mask_read_every_token(stop, llama3_vocabulary):
    encoding = llama3_encoding()
    matcher = Grammar.builtin("sql_select").compile(llama3_vocabulary).matcher(encoding.encode(stop))
    for token in encoding.encode("SELECT name"):
        matcher.accept(token)
    assert len(matcher.allowed_ids()) > 20_000
    assert len(matcher._position[0].next) < 1000
    assert allows(Grammar.builtin("sql_select"), llama3_vocabulary, "SELECT a FROM b WHERE c > 3", stop)


@pytest.mark.parametrize(
    ("constraint", "text", "stop"),
    [
        (Grammar.builtin("sql_select"), "SELECT a FROM b", ";"),
        (JsonSchema({"type": "object"}), '{"ab": 1, "ab c": "x y"}', "."),
        (Grammar('start: /[a-z ]+/ ("." | <|python_tag|>)'), "one two", "."),
    ],
)
def test_masks_under_a_stop_id_agree_with_accept(constraint, text, stop, llama3_vocabulary):
    encoding, rng = llama3_encoding(), random.Random(0)
    matcher = constraint.compile(llama3_vocabulary).matcher(encoding.encode(stop))
    for token in encoding.encode(text):
        matcher.accept(token)
        tried = [*range(128), *rng.sample(range(len(llama3_vocabulary)), 100), *range(128_000, 128_012)]
        assert [each for each in tried if each in matcher.mask()] == list(filter(matcher.fits, tried))


@pytest.mark.parametrize("max_tokens", [None, 20])
def test_past_the_limit_a_chain_narrows_its_choice_and_says_so(max_tokens, smollm2_vocabulary):
    limits = Limits(max_token_steps=3000)
    constraint = Concat("so ", Named("words", Grammar(AMBIGUOUS, limits=limits)))
    config = build_sampler().constrain(constraint).dist().replace(may_shorten=True, max_tokens=max_tokens)
    chain, matcher = config.compile(smollm2_vocabulary), constraint.compile(smollm2_vocabulary).matcher()
    rows, tokens = zipf_logits(len(smollm2_vocabulary), 8), []
    while chain.finish_reason is None:
        tokens.append(chain.sample(rows[len(tokens) % 8]))
        assert len(tokens) < 200
    assert re.fullmatch("so [a-z ]+!", chain.text)
    assert (chain.finish_reason, "words" in chain.altered) == ("closed", True)
    with pytest.raises(LimitError, match="max_token_steps"):
        for token in tokens:
            matcher.fill_bitmask(np.empty(len(smollm2_vocabulary) // 32, np.int32))
            matcher.accept(token)
