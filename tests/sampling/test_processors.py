"""Users' own steps."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from nobody_sampler import steps
from nobody_sampler.config import build_sampler
from nobody_sampler.errors import ConfigError, LogitsError
from nobody_sampler.steps import (
    LogitsProcessor,
    ProcessorPriority,
    RepetitionPenaltyProcessor,
    SamplingContext,
)

LOGITS = np.array([4, -1, 2, 0], np.float32)


@dataclass
class Calling:
    """A processor by its shape alone, which is equal by value and cannot be hashed."""

    process: object
    name: str = "calling"
    priority: ProcessorPriority = ProcessorPriority.NORMAL


class Mute(LogitsProcessor):
    def process(self, ctx):
        ctx.mask_tokens([0, 99, -1])


def test_what_a_processor_is_given():
    seen = []

    def first(ctx):
        assert ctx.metadata == {}
        ctx.metadata["bonus"] = 10.0

    def second(ctx):
        seen.append((ctx.step, list(ctx.previous_tokens), dict(ctx.token_frequencies), ctx.logits.tolist()))
        assert (ctx.vocab_size, ctx.get_logit(4), ctx.get_logit(-1), ctx.set_logit(4, 1)) == (
            4,
            None,
            None,
            False,
        )
        assert ctx.set_logit(2, ctx.get_logit(2) + ctx.metadata["bonus"])
        assert ctx.sampling_params["steps"] == [{"top_k": 3}, "calling", "calling"]
        for read_only in (ctx.sampling_params, ctx.token_frequencies, ctx.previous_tokens):
            with pytest.raises(TypeError):
                read_only[0] = 1

    chain = build_sampler().top_k(3).step(Calling(first)).step(Calling(second)).greedy().compile()
    chain.reset([3, 3])
    assert [chain.sample(LOGITS), chain.sample(LOGITS)] == [2, 2]
    chain.rollback(2)
    chain.sample(LOGITS)
    given = [4, -math.inf, 2, 0]
    assert seen == [
        (0, [3, 3], {3: 2}, given),
        (1, [3, 3, 2], {3: 2, 2: 1}, given),
        (0, [3, 3], {3: 2}, given),
    ]
    assert LOGITS.tolist() == [4, -1, 2, 0]


def test_a_processor_can_ban_and_cannot_revive():
    chain = build_sampler().step(Mute()).step(Calling(lambda ctx: ctx.logits.fill(1))).dist().compile()
    assert chain.apply(LOGITS).tolist() == [-math.inf, 1, 1, 1]


@pytest.mark.parametrize(
    ("process", "error"),
    [
        (lambda ctx: 1 / 0, ZeroDivisionError),
        (lambda ctx: ctx.set_logit(1, math.nan), LogitsError),
        (lambda ctx: ctx.mask_tokens(range(4)), LogitsError),
        (lambda ctx: setattr(ctx, "logits", ctx.logits[:2]), LogitsError),
    ],
)
def test_a_failure_aborts_the_pick(process, error):
    chain = build_sampler().step(Calling(process)).max_tokens(1).dist().compile()
    with pytest.raises(error):
        chain.sample(LOGITS)
    assert chain.finish_reason is None


def test_only_processors_sorts_by_priority():
    low = Calling(print, "low", lambda: ProcessorPriority.LOW)
    given = [low, steps.Temperature(), Mute(), steps.TopK(), RepetitionPenaltyProcessor(1.1)]
    builder = build_sampler().step(low).processors(*given)
    names = ["low", "repetition_penalty", "Mute", "top_k", "low", "temperature"]
    assert builder.processor_names() == builder.dist().compile().processor_names() == names
    with pytest.raises(ConfigError, match="not a priority"):
        build_sampler().processors(Calling(print, priority="high"))


def test_the_repetition_processor_is_the_same_inside_and_outside_a_chain():
    processor = RepetitionPenaltyProcessor(2)
    assert (processor.penalty, processor.name, processor.priority) == (2, "repetition_penalty", 3)
    context = SamplingContext(LOGITS.copy(), previous_tokens=[0, 0, 1], token_frequencies={0: 2, 1: 1})
    processor.process(context)
    chain = build_sampler().step(processor).dist().compile()
    chain.reset([0, 0, 1])
    assert context.logits.tolist() == chain.apply(LOGITS).tolist() == [1, -2, 2, 0]


def test_a_processor_compares_by_identity_and_cannot_be_saved():
    processor = Calling(print)
    config = build_sampler().step(processor).dist()
    assert {config: 1}[build_sampler().step(processor).dist()] == 1
    assert config != build_sampler().step(Calling(print)).dist()
    with pytest.raises(ConfigError, match="custom processor"):
        config.to_yaml()


def test_whatever_has_process_is_a_logits_processor():
    class Duck:
        def process(self, ctx):
            ctx.mask_tokens([0])

    class Heir(Duck, LogitsProcessor):
        pass

    assert isinstance(Duck(), LogitsProcessor) and isinstance(Heir(), LogitsProcessor)
    assert not isinstance(object(), LogitsProcessor)
    assert Heir().priority == ProcessorPriority.NORMAL


def test_a_context_made_by_hand_counts_its_history():
    context = SamplingContext(np.array([4, -1, 2], np.float32), previous_tokens=[0, 0, 1])
    RepetitionPenaltyProcessor(2).process(context)
    assert context.logits.tolist() == [1, -2, 2]
