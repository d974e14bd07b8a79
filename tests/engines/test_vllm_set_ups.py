"""What needs vLLM's own classes, but no running engine: refused set-ups, and reasoning parsers."""

import asyncio
from types import SimpleNamespace

import pytest
from vllm import SamplingParams
from vllm.config import ModelConfig, ParallelConfig, StructuredOutputsConfig
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.sampling_params import StructuredOutputsParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine.input_processor import InputProcessor

from nobody_sampler import ConfigError
from nobody_sampler.runtimes.vllm import Sampler, plugin, sampling_params
from nobody_sampler.runtimes.vllm.admission import SERVING_LIMITS, preset_of
from tests.engines.servers import model_folder

FLAG = "nobody_sampler.runtimes.vllm:Sampler"


@pytest.fixture(scope="module")
def model():
    return ModelConfig(model_folder(), dtype="float32")


@pytest.mark.parametrize(
    "processors, variables, message",
    [
        ([FLAG], {}, "VLLM_PLUGINS=nobody_sampler"),
        ([FLAG], {"VLLM_PLUGINS": "nobody_sampler"}, "without --logits-processors"),
        ([Sampler], {"VLLM_PLUGINS": "other,nobody_sampler"}, "leave that variable unset"),
        (None, {"VLLM_USE_RUST_FRONTEND": "1"}, "Rust front end"),
    ],
)
def test_a_set_up_that_would_hide_a_change_does_not_start(processors, variables, message, model, monkeypatch):
    monkeypatch.setattr(model, "logits_processors", processors)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        Sampler(SimpleNamespace(model_config=model, parallel_config=ParallelConfig()), None)


def test_a_runner_that_skips_the_processor_does_not_start(monkeypatch):
    monkeypatch.setattr(type(current_platform), "uses_standalone_cpu_model_runner", lambda _: True)
    with pytest.raises(ConfigError, match="Without Triton"):
        asyncio.run(plugin.Front().init_state(None, None, None))


def test_without_the_plugin_a_preset_is_refused_and_nothing_else_is_touched(model):
    assert plugin.Processor is plugin.Idle
    front = SimpleNamespace(model_config=model, _validate_params=lambda p, _: plugin.Idle.validate_params(p))
    with pytest.raises(ConfigError, match="VLLM_PLUGINS=nobody_sampler"):
        InputProcessor.process_inputs(front, "id", "Hi", sampling_params("chat"), ("generate",))
    plugin.Idle.validate_params(SamplingParams())


@pytest.mark.parametrize(
    "parser, prompt, has_ended, after",
    [
        ("", "Hi", None, None),
        ("olmo3", "Hi<think>", False, "</think>"),
        ("olmo3", "Hi<think>", None, "</think>"),
        ("olmo3", "Hi<think>a </think>", None, None),
        ("olmo3", "Hi<think>", True, None),
        ("openai_gptoss", "Hi", None, None),
        ("openai_gptoss", "Hi", False, VLLMValidationError),
    ],
)
def test_a_constraint_starts_where_vllms_own_would(parser, prompt, has_ended, after, model):
    tokenizer, sent = cached_tokenizer_from_config(model), []

    async def generate(prompt, params, request_id, **options):
        sent.append(params)
        yield SimpleNamespace(outputs=[])

    async def ask():
        await plugin.Front().init_state(engine, None, None)
        params = SamplingParams(structured_outputs=StructuredOutputsParams(regex="a"))
        tokens = {"prompt_token_ids": tokenizer.encode(prompt)}
        return [each async for each in engine.generate(tokens, params, "id", reasoning_ended=has_ended)]

    engine = SimpleNamespace(
        generate=generate,
        input_processor=SimpleNamespace(tokenizer=tokenizer, generation_config_fields={}),
        vllm_config=SimpleNamespace(
            structured_outputs_config=StructuredOutputsConfig(reasoning_parser=parser)
        ),
    )
    if after is VLLMValidationError:
        with pytest.raises(after, match="names no marker"):
            asyncio.run(ask())
    else:
        asyncio.run(ask())
        assert preset_of(sent[0], SERVING_LIMITS).constraint.after == after
