"""The two entry points behind `VLLM_PLUGINS=nobody_sampler vllm serve MODEL`.

Every endpoint turns `response_format`, `structured_outputs` and `tools` into one field of its parameters, and
then calls `EngineClient.generate`, before vLLM has checked that field. `Front` wraps that call. Going in, the
constraint becomes a preset. Coming out, a text that ended on a mark gets the finish reason "length".

vLLM loads `Processor` wherever this package is installed, so it is `Idle` unless the plugin is named.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.runtimes.calls import vllm_request
from nobody_sampler.runtimes.requests import PRESET_KEY
from nobody_sampler.runtimes.vllm import admission
from nobody_sampler.runtimes.vllm.processor import USE_THE_PLUGIN, Sampler, is_plugin_on, vocabulary_of


class Front:
    """The endpoint plugin."""

    name, required_tasks = PRESET_KEY, ("generate",)

    def attach_router(self, app: Any) -> None:
        """Or vLLM would leave the arguments of a tool that is not `strict` free."""
        app.state.args.tool_strict_level = app.state.args.tool_strict_level or "parameter"

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        from vllm.platforms import current_platform

        if (
            current_platform.uses_standalone_cpu_model_runner()
        ):  # it never makes a `Sampler` that could refuse
            raise ConfigError(
                "Without Triton, vLLM's CPU runner skips the plugin's logits processor.",
                place="VLLM_PLUGINS",
                remedy="Install Triton, or use nobody-sampler serve.",
            )
        vocabulary_of(engine_client.input_processor)  # read now, while no request is waiting
        engine_client.generate = partial(_generate, engine_client, engine_client.generate)


async def _generate(
    engine: Any, generate: Any, prompt: Any, sampling_params: Any, *others: Any, **options: Any
) -> AsyncIterator[Any]:
    params, causes = sampling_params, {}
    if params.structured_outputs is not None or admission.is_ours(params):
        params = params.clone()
        try:
            causes = await asyncio.to_thread(_take_over, engine, prompt, params, options)
        except SamplerError as error:
            raise VLLMValidationError(str(error)) from None
    async with aclosing(generate(prompt, params, *others, **options)) as outputs:
        async for output in outputs:
            for choice in output.outputs if causes else ():
                if choice.stop_reason in causes:
                    choice.finish_reason, choice.stop_reason = "length", causes[choice.stop_reason]
            yield output


def _take_over(engine: Any, prompt: Any, params: Any, options: Mapping[str, Any]) -> dict[int, str | None]:
    """Move the request's constraint into its preset. Returns the cause of each mark that is a "length"."""
    if params.structured_outputs is not None:
        settings = engine.vllm_config.structured_outputs_config
        defaults = {name: getattr(settings, name) for name in admission.SCHEMA_OPTIONS}
        admission.adopt(params, Sampler.limits, defaults, _end_of_reasoning(engine, prompt, options))
    config = admission.preset_of(params, Sampler.limits)
    return admission.marks_of(config, vocabulary_of(engine.input_processor)).causes()


def _end_of_reasoning(engine: Any, prompt: Any, options: Mapping[str, Any]) -> str | None:
    """The marker after which vLLM's own engine would enforce a constraint, or None for at once."""
    from vllm.reasoning import ReasoningParserManager

    settings = engine.vllm_config.structured_outputs_config
    has_ended = options.get("reasoning_ended")
    if has_ended or settings.enable_in_reasoning or not settings.reasoning_parser:
        return None
    kind = ReasoningParserManager.get_reasoning_parser(settings.reasoning_parser)
    parser = kind(tokenizer=engine.input_processor.tokenizer, **options.get("reasoning_parser_kwargs") or {})
    if has_ended is None and parser.is_reasoning_end(prompt.get("prompt_token_ids") or []):
        return None
    if not parser.reasoning_end_str:
        raise ConfigError(
            f"The reasoning parser {settings.reasoning_parser} names no marker at which reasoning ends.",
            place="--reasoning-parser",
            remedy="Send a preset whose constraint has after, in the place of this constraint.",
        )
    return str(parser.reasoning_end_str)


class Idle(LogitsProcessor):  # type: ignore[misc]
    """Touches no request, and refuses a preset that nothing would run."""

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if admission.is_ours(sampling_params) and not vllm_request()[0].model_config.logits_processors:
            raise ConfigError("This server would ignore a preset.", place=PRESET_KEY, remedy=USE_THE_PLUGIN)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return False

    def apply(self, logits: Any, ctx: Any) -> Any:
        return logits


Processor = Sampler if is_plugin_on() else Idle
