"""A scripted model under a budget: whatever differs from its script is named in `altered`."""

from random import Random

import numpy as np
import pytest
from pydantic import BaseModel

from nobody_sampler import (
    Concat,
    ConfigError,
    FreeText,
    Grammar,
    JsonSchema,
    Named,
    Regex,
    Repeat,
    Token,
    Vocabulary,
    build_sampler,
)
from tests.constraints.composites.random_composites import random_composite

END, CALL = 256, 257
VOCABULARY = Vocabulary([*(bytes([b]) for b in range(256)), b"<end>", b"<call>"], [END], special_ids=[CALL])


def followed(constraint, script, budget):
    """The chain of a model that writes its script, and picks it up again wherever that is allowed."""
    chain = (
        build_sampler().constrain(constraint).may_shorten().max_tokens(budget).greedy().compile(VOCABULARY)
    )
    wanted = [*script.encode().replace(b"<call>", b"\xff"), END]
    wanted = [CALL if token == 0xFF else token for token in wanted]
    while chain.finish_reason is None:
        logits = np.zeros(len(VOCABULARY), np.float32)
        logits[wanted[0]] = 9
        token = chain.sample(logits)
        wanted = (wanted[wanted.index(token) + 1 :] if token in wanted else wanted) or [END]
    return chain


class Count(BaseModel):
    n: int


PROSE = "word " * 40
SAY = Named("say", FreeText(["|"]))


@pytest.mark.parametrize(
    ("constraint", "script", "altered", "kept"),
    [
        (
            Concat(SAY, "|", Named("who", JsonSchema(Count))),
            PROSE + '|{"n":12}',
            ["say"],
            {"who": [Count(n=12)]},
        ),
        (SAY + Token("<call>") + Named("n", Regex("[0-9]+")), PROSE + "<call>12", ["say"], {"n": ["12"]}),
        (Named("n", Regex("[0-9]+")) + "|" + FreeText(), "12|" + PROSE, [""], {"n": ["12"]}),
        (Named("n", Regex("[0-9]")) + Repeat(Named("x", Regex("x"))), "1" + "x" * 99, ["x"], {"n": ["1"]}),
        (
            Grammar('start: n "|" say\nn[capture]: /[0-9]+/\nsay[capture]: /.*/'),
            "12|" + PROSE,
            ["say"],
            {"n": ["12"]},
        ),
    ],
)
def test_only_what_was_cut_short_is_named(constraint, script, altered, kept):
    chain = followed(constraint, script, 60)
    assert chain.altered == altered
    assert constraint.captures(chain.text).items() >= kept.items()
    whole = followed(constraint, script, 1000)
    assert (whole.text, whole.altered) == (script, [])


@pytest.mark.parametrize("wrapped", [lambda c: c, lambda c: Named("verdict", c), lambda c: Concat(c, ".")])
def test_shortened_reasoning_is_not_listed(wrapped):
    constraint = wrapped(Regex("yes|no", after="</think>"))
    chain = followed(constraint, PROSE + "</think>yes" + "." * isinstance(constraint, Concat), 60)
    assert chain.finish_reason == "closed"
    assert "</think>yes" in chain.text
    assert chain.altered == []


@pytest.mark.parametrize("seed", range(1))
def test_a_text_that_differs_from_the_script_says_so(seed):
    random, changed = Random(seed), 0
    for _ in range(150):
        constraint, readings, example = random_composite(random, named=True)
        script = example(random)
        try:
            chain = followed(constraint, script, random.randint(1, len(script.encode()) + 1))
        except ConfigError:
            continue
        assert readings(chain.text)
        if readings(script) and chain.text != script:
            changed += 1
            has_reasoning = any(part.kind == "reasoning" for part in constraint.parts(chain.text).walk())
            assert chain.altered or has_reasoning, (constraint, script, chain.text)
            assert set(chain.altered) <= {"", *constraint.captures(script)}
    assert changed > 20
