"""Looking changes nothing, and Ctrl-C leaves nothing half done."""

import gc
import itertools
import sys

import numpy as np
import pytest

from nobody_sampler import Vocabulary, build_sampler, sample_batch
from nobody_sampler.sampling.picking import judges_of, options
from nobody_sampler.sampling.run import Run
from tests.sampling.seeded_runs import CASES, chain_for, logits_after

BYTES = Vocabulary([bytes([byte]) for byte in range(256)] + [b"<end>"], [256])


def favouring(text):
    logits = np.zeros(257, np.float32)
    logits[[*text.encode()] or [256]] = np.arange(max(len(text), 1), 0, -1) + 8
    return logits


@pytest.mark.parametrize("case", [case for case in CASES if case.endswith("-sample")][::4])
def test_no_look_at_other_logits_changes_what_follows(case):
    def outcome(looks):
        chain, tokens = chain_for(case), []
        while chain.finish_reason is None:
            logits = logits_after(case, tokens)
            tokens.append(chain.sample(logits, accept=False))
            if looks:
                chain.apply(-logits, best=2)
                chain.explain(-logits)
                if tokens[-1] != chain.fork().sample(-logits):
                    chain.sample(-logits, accept=False)
            chain.accept(tokens[-1])
        return tokens, chain.finish_reason, chain.steered, chain.altered

    assert outcome(looks=True) == outcome(looks=False)


def test_a_token_that_is_accepted_after_apply_was_chosen_elsewhere():
    chain = build_sampler().constrain_with_regex("a*b").max_tokens(2).reserve_tokens(1).build().compile(BYTES)
    for token in b"ab":
        assert chain.apply(favouring("a"), best=1).argmax() == token
        chain.accept(token)
    assert (chain.steered, chain.altered) == ([], [])


def test_a_search_is_kept_out_of_a_loop_and_told_so():
    chain = build_sampler().constrain_with_regex("[a-z]+!").stop_loops(min_length=8).build().compile(BYTES)
    for token in b"a" * 7:
        chain.accept(token)
    logits, steered = options(chain.setup, judges_of(chain.setup), chain.now, favouring("ab"), 257, 2)
    assert np.flatnonzero(logits > -np.inf).tolist() == [*b"!b"]
    assert {token: each.wanted for token, each in steered.items()} == dict.fromkeys(b"!b", ord("a"))


def is_interrupted(action, call):
    """Run it with a KeyboardInterrupt at the start of that function call. Say whether it came."""
    countdown = itertools.count(call, -1)

    def interrupt(frame, event, argument):
        if not frame.f_code.co_flags & 0x20 and next(countdown) == 0:  # a generator may be only closing
            raise KeyboardInterrupt

    gc.disable()  # a collection's callbacks would swallow the interrupt
    sys.settrace(interrupt)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    return False


def test_an_interrupted_batch_advances_all_rows_or_none():
    config = build_sampler().penalties(1.1).constrain_with_regex("a+").greedy()
    for call in itertools.count():
        chains = [config.compile(BYTES) for _ in range(3)]
        was_interrupted = is_interrupted(lambda: sample_batch(chains, np.stack([favouring("a")] * 3)), call)  # noqa: B023
        assert len({chain.text for chain in chains}) == 1, call
        if not was_interrupted:
            break
    assert (call > 50, chains[0].text) == (True, "a")


def test_an_interrupt_anywhere_in_a_rewind_changes_no_token():
    config, wanted = build_sampler().dry().ban_phrases("b c").greedy(), "a b c d"

    def finish(run):
        while not run.finished:
            written = bytes(run.tokens).decode()
            run.advance(
                favouring(
                    wanted[len(written) :][:1] + "x" * (written == "a ") if wanted.startswith(written) else ""
                )
            )
        return run.settled_text

    for call in itertools.count(0, 3):
        chain = config.compile(BYTES)
        run = Run(chain.setup, chain.now)
        was_interrupted = is_interrupted(lambda: finish(run), call)  # noqa: B023
        assert finish(run) == bytes(moment.token for moment in run.now.generated()[:-1]).decode() == "a x", (
            call
        )
        if not was_interrupted:
            break
    assert call > 300
