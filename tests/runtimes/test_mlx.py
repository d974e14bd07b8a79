"""The mlx-lm adapter on the real loop, which runs a step ahead and rewinds for a draft model."""

import json

import jsonschema
import numpy as np
import pytest

from nobody_sampler import build_sampler
from nobody_sampler.runtimes.mlx import generate_kwargs
from tests.runtimes.models import PERSON, plain_loop, tiny_llama_folder, tokenizer

pytestmark = pytest.mark.runtimes

PROMPT = "one two three one two"
SCHEMA = build_sampler().constrain_with_json_schema(PERSON).may_shorten().max_tokens(24).dist()
MIROSTAT = (
    build_sampler()
    .constrain_with_regex("[a-z][a-z ]+")
    .may_shorten()
    .max_tokens(12)
    .mirostat_v2(tau=3, eta=0.5)
)
PLAIN = build_sampler().penalties(1.3).top_k(40).max_tokens(8).dist()


@pytest.fixture
def loaded():
    import mlx_lm

    return mlx_lm.load(str(tiny_llama_folder()))


def expected(config, loaded, vocabulary, prompt=None):
    import mlx.core as mx

    model, tokenizer = loaded
    return plain_loop(
        config,
        vocabulary,
        prompt or tokenizer.encode(PROMPT),
        lambda ids: np.array(model(mx.array([ids]))[0, -1]),
    )


@pytest.mark.parametrize("config", [PLAIN, MIROSTAT, SCHEMA])
def test_our_chain_alone_picks_and_the_arguments_can_be_reused(loaded, smollm2_vocabulary, config):
    import mlx_lm

    kwargs, wanted = generate_kwargs(config, loaded[1]), expected(config, loaded, smollm2_vocabulary)
    for _ in range(2):
        hot = mlx_lm.sample_utils.make_sampler(temp=5.0)
        assert mlx_lm.generate(*loaded, PROMPT, **kwargs, sampler=hot).strip() == wanted[0].strip()
        assert tuple(kwargs.answer()) == wanted


def test_a_bare_hugging_face_tokenizer_will_do(loaded, smollm2_vocabulary):
    import mlx_lm

    text = mlx_lm.generate(loaded[0], tokenizer(), PROMPT, **generate_kwargs(PLAIN, tokenizer()))
    assert text.strip() == expected(PLAIN, loaded, smollm2_vocabulary)[0].strip()


@pytest.mark.parametrize("config", [MIROSTAT, SCHEMA])
@pytest.mark.parametrize("scale", [1, 1.05, -1])
def test_a_draft_model_changes_nothing(loaded, smollm2_vocabulary, config, scale):
    import mlx_lm

    draft, _ = mlx_lm.load(str(tiny_llama_folder()))
    draft.lm_head.weight *= scale
    kwargs, wanted = generate_kwargs(config, loaded[1]), expected(config, loaded, smollm2_vocabulary)
    assert mlx_lm.generate(*loaded, PROMPT, **kwargs, draft_model=draft, num_draft_tokens=3) == wanted[0]
    assert tuple(kwargs.answer()) == wanted


@pytest.mark.parametrize("config", [SCHEMA, PLAIN])
@pytest.mark.parametrize("drafts", [False, True])
def test_the_calls_own_limit_is_a_budget(loaded, smollm2_vocabulary, config, drafts):
    import mlx_lm

    kwargs = generate_kwargs(config.replace(max_tokens=None), loaded[1])
    prompt = loaded[1].encode(PROMPT)[-1:]  # all that a draft model's loop shows the penalties
    more = {"draft_model": mlx_lm.load(str(tiny_llama_folder()))[0]} if drafts else {}
    text = mlx_lm.generate(*loaded, prompt, **kwargs, **more, max_tokens=17)
    bounded = config.replace(max_tokens=16 if config.constraint else 17)
    assert tuple(kwargs.answer()) == expected(bounded, loaded, smollm2_vocabulary, prompt)
    assert text.strip() == kwargs.answer().text.strip()


def test_a_prompt_that_is_the_last_output_begins_a_new_reply(loaded, smollm2_vocabulary):
    import mlx_lm

    kwargs, prompt = generate_kwargs(SCHEMA, loaded[1]), loaded[1].encode(PROMPT)
    written = []
    for response in mlx_lm.stream_generate(*loaded, prompt, **kwargs):
        written.append(response.token)
        assert dict(**kwargs) == kwargs  # looking changes nothing
    assert tuple(kwargs.answer()) == expected(SCHEMA, loaded, smollm2_vocabulary)
    mlx_lm.generate(*loaded, prompt + written[:4], **kwargs)
    assert tuple(kwargs.answer()) == expected(SCHEMA, loaded, smollm2_vocabulary, prompt + written[:4])


def test_bfloat16(loaded):
    import mlx.core as mx
    import mlx_lm

    loaded[0].set_dtype(mx.bfloat16)
    text = mlx_lm.generate(*loaded, PROMPT, **generate_kwargs(SCHEMA, loaded[1]))
    jsonschema.validate(json.loads(text), PERSON)


def test_a_stop_id_ends_the_text(loaded):
    import mlx_lm

    config = build_sampler().logit_bias({500: 100}).stop(token_ids=[500]).greedy()
    assert mlx_lm.generate(*loaded, PROMPT, **generate_kwargs(config, loaded[1])) == ""
