"""A chain's life-cycle, its inputs, and its state across rollback, fork and reset."""

import copy
import gc
import itertools
import math
import random
import sys

import numpy as np
import pytest

from nobody_sampler import steps
from nobody_sampler.config import SamplerConfig, build_sampler
from nobody_sampler.errors import ConfigError, LogitsError, TokenRejectedError
from nobody_sampler.sampling import SamplerChain
from nobody_sampler.vocabulary import Vocabulary
from tests.steps.generators import random_step, random_terminal

LOGITS = [0.0, 3.0, 2.0, 1.0]


def random_run(seed):
    rng = random.Random(seed)
    size = rng.choice([12, 12, 4200])
    chosen = [random_step(rng, [0, 1, 2]) for _ in range(3)]
    kept = [
        step
        for step in chosen
        if not isinstance(step, steps.NoRepeatNgram | steps.BadWords | steps.LogitBias)
    ]
    config = SamplerConfig(steps=[*kept, steps.Xtc()], terminal=random_terminal(rng), seed=seed)
    rows = np.random.default_rng(seed).normal(0, 1, (16, size)).astype(np.float32)
    rows[:, :4] += math.log(size)
    return rng, config.compile(), rows


@pytest.mark.parametrize("seed", range(40))
def test_rollback_fork_and_reset_restore_every_state(seed):
    rng, chain, rows = random_run(seed)
    original = rows.copy()
    chain.reset([0, 1, 2, 0, 1])
    picks = [chain.sample(row) for row in rows]
    position = rng.randrange(len(rows))
    chain.rollback(len(rows) - position)
    twin = chain.fork()
    for row in rows[::-1]:  # a detour, which must leave no trace on either
        chain.sample(row)
    assert [twin.sample(row) for row in rows[position:]] == picks[position:]
    chain.rollback(len(rows))
    assert [chain.sample(row) for row in rows[position:]] == picks[position:]
    chain.reset([0, 1, 2, 0, 1])
    assert [chain.sample(row) for row in rows] == picks
    assert np.array_equal(rows, original)


@pytest.mark.parametrize("seed", range(20))
def test_looking_changes_nothing(seed):
    _, chain, rows = random_run(seed)
    plain = chain.fork()
    for row in rows[:8]:
        chain.sample(rows[-1], accept=False)
        token = chain.sample(row, accept=False)
        chain.apply(rows[-2])
        chain.explain(rows[-3])
        chain = chain.fork()
        chain.accept(token)
        assert token == plain.sample(row)


def test_mirostat_moves_only_for_its_own_pick():
    chain = build_sampler().mirostat_v2(tau=1, eta=3).compile()
    before = chain.explain(LOGITS)[-1]
    token = chain.sample(LOGITS, accept=False)
    other = chain.fork()
    other.accept(0)
    chain.accept(token)
    assert other.explain(LOGITS)[-1] == before != chain.explain(LOGITS)[-1]


def test_prompt_tokens_are_history_and_nothing_else():
    config = build_sampler().penalties(penalty_present=9).max_tokens(2).stop(token_ids=[0]).dist()
    fed, reset = config.compile(), config.compile()
    for token in (0, 1):
        fed.accept(token, generated=False)
    reset.reset(prompt=np.array([0, 1]))
    assert fed.finish_reason is None
    assert fed.apply(LOGITS).tolist() == reset.apply(LOGITS).tolist() == [-9, -6, 2, 1]
    with pytest.raises(ConfigError, match="since the last reset"):
        fed.rollback(1)
    fed.accept(2)
    fed.accept(3, generated=False)
    fed.rollback(1)
    assert fed.apply(LOGITS).tolist() == [-9, -6, 2, 1]


def test_assembling_by_hand():
    penalty = steps.Penalties(penalty_freq=1)
    with SamplerChain() as chain:
        chain.add(steps.TopK(3)).add(penalty)
        with pytest.raises(ConfigError, match="no terminal"):
            chain.sample(LOGITS)
        chain.accept(1)
        chain.add(penalty).add(steps.Greedy())
        for late in (steps.TopK(), steps.Dist(), "top_k", steps.TopK):
            with pytest.raises(ConfigError):
                chain.add(late)
        chain.accept(2)
        assert chain.apply(LOGITS).tolist() == [-math.inf, 2, 0, 1]
        assert chain.remove(0) == steps.TopK(3)
        assert chain.apply(LOGITS).tolist() == [0, 2, 0, 1]
        chain.rollback(2)
        assert chain.apply(LOGITS).tolist() == LOGITS
        for index in (3, -1, "0", True):
            with pytest.raises(ConfigError, match="3 part"):
                chain.remove(index)
        assert chain.remove(0) is penalty
    chain.free()
    uses = [chain.reset, chain.fork, chain.print_perf, chain.reset_perf, chain.__enter__, chain.rollback]
    for use in (*uses, lambda: chain.sample(LOGITS), lambda: chain.accept(0), lambda: chain.add(penalty)):
        with pytest.raises(ConfigError, match="freed"):
            use()


def test_counters(capsys):
    chain, untimed = (build_sampler().dist().compile(no_perf=no_perf) for no_perf in (False, True))
    for one in (chain, untimed):
        one.sample(LOGITS)
        one.accept(0)
        one.reset([1, 2])
    assert chain.perf.accepts == untimed.perf.accepts == 2
    assert chain.perf.apply_ms > 0 and chain.perf.accept_ms > 0
    assert untimed.perf.apply_ms == untimed.perf.accept_ms == 0
    chain.print_perf()
    assert "2 tokens accepted" in capsys.readouterr().out
    chain.reset_perf()
    assert (chain.perf.accepts, chain.perf.apply_ms) == (0, 0)


def test_every_kind_of_logits():
    import torch

    chain = build_sampler().temperature(0.5).greedy().compile()
    rows = [[9.0, 0, 0, 0], LOGITS]
    arrays = [np.array(rows, dtype) for dtype in ("f2", "f4", "f8", ">f4", "i8")]
    tensors = [torch.tensor(rows, dtype=dtype) for dtype in (torch.bfloat16, torch.float16, torch.float64)]
    strided = np.asfortranarray(arrays[1])
    for logits in (rows, *arrays, *tensors, strided, torch.tensor(rows, requires_grad=True)):
        assert (chain.sample(logits), chain.sample(logits, 0), chain.sample(logits[1])) == (1, 0, 1)
        shifted = chain.apply(logits)
        assert shifted.dtype == np.float32 and shifted.tolist() == [0, 6, 4, 2]
    assert chain.sample([1e300, 0]) == 0


def test_apply_never_hands_back_the_callers_memory():
    logits = np.zeros(5000, np.float32)
    assert not np.shares_memory(build_sampler().dist().compile().apply(logits), logits)


@pytest.mark.parametrize("size", [7, 5003])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "builder",
    [
        build_sampler(),
        build_sampler().top_k(2),
        build_sampler().min_p(),
        build_sampler().logit_bias({6: -math.inf}),
    ],
)
def test_nan_and_infinity_are_refused_wherever_they_are(builder, bad, size):
    for config in (builder.dist(), builder.greedy()):
        chain = config.compile()
        for token in (0, 6, size - 1):
            logits = np.zeros(size, np.float32)
            logits[token] = bad
            with pytest.raises(LogitsError, match=f"token {token} is"):
                chain.sample(logits)
        with pytest.raises(LogitsError, match="Every logit is -inf"):
            chain.sample(np.full(size, -np.inf, np.float32))
        assert chain.perf.accepts == 0


@pytest.mark.parametrize(
    "logits",
    [[], 3.0, None, "text", ["a"], [[1.0], [1.0, 2.0]], np.zeros((1, 2, 3)), np.zeros((0, 3)), [1j], [True]],
)
def test_what_is_not_logits_is_refused(logits):
    with pytest.raises(LogitsError):
        build_sampler().dist().compile().sample(logits)


def test_a_missing_row_is_refused():
    for logits, index in (([LOGITS], 1), (LOGITS, 1), ([LOGITS], -2), ([LOGITS], 0.5)):
        with pytest.raises(LogitsError, match="no row"):
            build_sampler().dist().compile().sample(logits, index)


@pytest.mark.parametrize("token", [-1, 4, 1.0, True, None, "1", [1], 10**30])
def test_a_bad_token_changes_nothing(token):
    chain = build_sampler().penalties(2).greedy().compile()
    chain.sample(LOGITS)
    for refused in (
        lambda: chain.accept(token),
        lambda: chain.reset([2, token]),
        lambda: chain.reset("text"),
    ):
        with pytest.raises(TokenRejectedError):
            refused()
    with pytest.raises(ConfigError):
        chain.reset(seed=-1, stream=3)
    assert chain.apply(LOGITS).tolist() == [0, 1.5, 2, 1]


def test_ids_are_checked_once_the_size_is_known(byte_vocabulary):
    builder = build_sampler()
    for named in (builder.logit_bias({257: 1}), builder.bad_words([[257, 1]]), builder.stop(token_ids=[257])):
        with pytest.raises(ConfigError, match="257"):
            named.dist().compile(byte_vocabulary)
        with pytest.raises(LogitsError, match="257"):
            named.dist().compile().sample(np.zeros(257))


@pytest.mark.parametrize("size", [10, 6000])
def test_logits_wider_or_narrower_than_the_vocabulary(size):
    vocabulary = Vocabulary([b"%d" % token for token in range(size)], [size - 1])
    chain = build_sampler().penalties(0.5).ignore_eos().temperature(0.01).dist().compile(vocabulary)
    chain.reset([size - 2])
    assert chain.sample(np.arange(size + 8.0)) == size - 2
    shifted = chain.apply(np.zeros(size + 8))
    assert len(shifted) == size + 8 and np.isfinite(shifted).sum() == size - 1
    assert chain.sample(np.arange(size - 4.0) - size) == size - 5


def test_explain():
    vocabulary = Vocabulary([b"a", b"b", b"\xff", b"d"], [])
    chain = build_sampler().top_k(2).top_p(1).temperature(0.5).greedy().compile(vocabulary)
    reports = chain.explain(np.log([0.1, 0.3, 0.4, 0.2]), leading=3)
    labels = ["logits", "top_k(2)", "top_p(1.0)", "temperature(0.5)", "greedy()"]
    assert [report.label for report in reports] == labels
    assert [report.survivors for report in reports] == [4, 2, 2, 2, 1]
    assert [report.probability_kept for report in reports] == pytest.approx([1, 0.7, 0.7, 0.7, 0.4])
    assert reports[3].leading == ((2, "\\xff", pytest.approx(0.64)), (1, "b", pytest.approx(0.36)))
    assert reports[3].entropy == pytest.approx(-0.64 * math.log(0.64) - 0.36 * math.log(0.36))
    assert len(reports[0].leading) == 3


def interrupted_at(call, chain, logits):
    """Sample once, with a KeyboardInterrupt at that call or return. Say whether it came."""
    countdown = itertools.count(call, -1)

    def interrupt(frame, event, argument):
        if frame.f_code.co_name != "interrupted_at" and next(countdown) == 0:
            raise KeyboardInterrupt

    gc.disable()  # a collection's callbacks would swallow the interrupt
    sys.setprofile(interrupt)
    try:
        chain.sample(logits)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


@pytest.mark.parametrize("constrained", [True, False])
def test_an_interrupt_anywhere_leaves_the_chain_as_it_was_or_one_token_on(constrained):
    vocabulary = Vocabulary([b"a", b"b", b"c", b"!", b"<end>"], [4])
    builder = build_sampler().penalties(1.5).dry().lz_penalty(0.3).stop_loops().may_shorten().max_tokens(7)
    builder = builder.constrain_with_regex("[a-c]+!!") if constrained else builder.stop(strings="cab")
    config, logits = builder.mirostat_v2(), [1, 1, 1, -9, -9]

    def finished(chain):
        while chain.finish_reason is None:
            chain.sample(logits)
        return chain.text, chain.finish_reason, chain.altered, chain.steered

    start = config.compile(vocabulary)
    start.reset([0, 1, 2, 0])
    expected = finished(start.fork())
    while start.finish_reason is None:
        for call in itertools.count(0, 3):
            if not interrupted_at(call, chain := start.fork(), logits):
                break
            assert finished(chain) == expected, call
        assert call > 30
        start.sample(logits)


@pytest.mark.parametrize("make_copy", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_fork(make_copy):
    chain = build_sampler().constrain_with_regex("aaa").dry().greedy().compile(Vocabulary([b"a", b"."], [1]))
    chain.sample([1, 0])
    twin = make_copy(chain)
    twin.sample([1, 0])
    assert (chain.text, twin.text) == ("a", "aa")
