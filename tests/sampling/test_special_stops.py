"""Stop strings that spell a special token, against a search of the spelled-out text."""

import random

from nobody_sampler import SamplerChain, Vocabulary

TOKENS = [b"a", b"b", b"ab", b"<", b"<T>", b"<U>", b"<end>"]
VOCABULARY = Vocabulary(TOKENS, eos_ids=[6], special_ids=[4, 5])


def outcome(tokens, stop):
    """The text, and whether it has stopped. A special token that the stop string does not name is unseen."""
    seen = "".join(TOKENS[t].decode() for t in tokens if t < 4 or TOKENS[t].decode() in stop)
    return seen.partition(stop)[0].replace("<T>", "").replace("<U>", ""), stop in seen


def test_a_stop_string_finds_special_tokens_through_rollbacks_and_forks():
    choose, stopped = random.Random(0), 0
    for _ in range(400):
        stop = "".join(choose.choices(["a", "b", "<T>", "<U>"], k=choose.randint(1, 3)))
        chain, tokens = SamplerChain(vocabulary=VOCABULARY, stop_strings=[stop]), []
        for _ in range(30):
            settled, chain = chain.settled_text, chain.fork()
            if tokens and (chain.finish_reason or choose.random() < 0.2):
                chain.rollback()
                tokens.pop()
            else:
                tokens.append(choose.randrange(6))
                chain.accept(tokens[-1])
                assert chain.text.startswith(settled)
            assert (chain.text, chain.finish_reason == "stop") == outcome(tokens, stop)
            stopped += chain.finish_reason == "stop" and "<" in stop
    assert stopped > 200


def test_part_of_a_special_tokens_spelling_stops_nothing():
    chain = SamplerChain(vocabulary=VOCABULARY, stop_strings=["T", ">a", "<T>b"])
    for token in (0, 4, 0):
        chain.accept(token)
    assert (chain.text, chain.finish_reason) == ("aa", None)
