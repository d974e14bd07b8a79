"""When a text without a constraint is over, and what of it can be streamed."""

import random

import pytest

from nobody_sampler.config import build_sampler
from nobody_sampler.errors import ConfigError
from nobody_sampler.vocabulary import Vocabulary

PIECES = [b"a", b"b", b"ab", b"bab", b" ", b" a", b"\xc3", b"\xa9", b"\xa9b"]
VOCABULARY = Vocabulary([*PIECES, b"<end>"], [9])


@pytest.mark.parametrize(
    ("tokens", "reason", "text"),
    [([0, 9], "stop", "a"), ([0, 4], "stop", "a"), ([0, 0, 1], "length", "aab"), ([0, 0, 9], "stop", "aa")],
)
def test_finish_reasons(tokens, reason, text):
    chain = build_sampler().max_tokens(3).stop(token_ids=[4]).dist().compile(VOCABULARY)
    for token in tokens:
        assert chain.finish_reason is None
        chain.accept(token)
    chain.accept(1)
    assert (chain.finish_reason, chain.text) == (reason, text)
    chain.rollback(1)
    assert chain.finish_reason == reason
    chain.rollback(1)
    assert chain.finish_reason is None


@pytest.mark.parametrize("strips", [False, True])
def test_stop_strings_agree_with_searching_the_decoded_text(strips):
    vocabulary = Vocabulary(VOCABULARY.tokens, [9], strips_leading_space=strips)
    stopped = 0
    for seed in range(200):
        rng = random.Random(seed)
        stops = ["".join(rng.choices("ab é", k=rng.randint(1, 4))) for _ in range(2)]
        chain = build_sampler().stop(strings=stops).dist().compile(vocabulary)
        tokens, streamed = [], []
        while chain.finish_reason is None and len(tokens) < 15:
            chain.fork().accept(3)
            chain.accept(rng.randrange(9))
            chain.rollback(1)
            tokens.append(rng.randrange(9))
            chain.accept(tokens[-1])
            whole = vocabulary.decode(tokens).decode(errors="replace")
            found = [whole.find(stop) for stop in stops if stop in whole]
            assert (chain.finish_reason == "stop") == bool(found)
            assert chain.text == whole[: min(found, default=None)]
            assert len(chain.text) - len(chain.settled_text) <= max(map(len, stops))
            streamed.append(chain.settled_text)
        assert all(chain.text.startswith(part) for part in streamed)
        if chain.finish_reason:
            assert chain.settled_text == chain.text
            stopped += 1
    assert 50 < stopped < 200


def test_text_and_stop_strings_need_a_vocabulary():
    with pytest.raises(ConfigError, match="stop_strings"):
        build_sampler().stop(strings="END").dist().compile()
    with pytest.raises(ConfigError, match="vocabulary"):
        print(build_sampler().dist().compile().text)
