"""Find the runtime's own call, from inside the logits hook that it runs. No other module reads the stack.

A hook is shown tokens and logits. It is not told that a new call has begun, and a prompt that repeats the
last output looks just like the next step. Nor is it told how many tokens the call allows, which it must know
to finish a constrained text in time. Both are on the stack, in the frame of the runtime's generate function.

Where no such frame is found, as in a loop of the user's own, the hook goes by the history alone.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from nobody_sampler.errors import ConfigError

_NOTES = "<nobody_sampler call>"
_thread = threading.local()

Notes = WeakKeyDictionary[Any, Any]


class Call(NamedTuple):
    """One call of a generate function.

    Attributes:
        notes: where a hook keeps its state for this call, so that threads can share the hook.
        room: how many tokens it lets through. It is read at the call's first step.
        runs_ahead: it asks for a pick before it hands out the token before, so its last pick is not used.
    """

    notes: Notes
    room: int | None = None
    runs_ahead: bool = False


def running(module: str, functions: Collection[str]) -> Iterator[tuple[Notes, Mapping[str, Any]]]:
    """The notes and the variables of each call of these functions that is under way, innermost first."""
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__") == module:
            variables = frame.f_locals
            # A frame keeps an extra name for as long as it lives. Keeping the frame would keep its cache.
            yield variables.setdefault(_NOTES, Notes()), variables


def own_loop() -> Call:
    """Stands for a call whose frame is not found. Each thread has one."""
    return Call(vars(_thread).setdefault("notes", Notes()))


def transformers_call(length: int) -> tuple[Call, Any]:
    """The `generate` that is running on sequences of this length, and its settings if it is found."""
    for notes, variables in running("transformers.generation.utils", ("generate",)):
        settings: Any = variables.get("generation_config")
        if getattr(settings, "max_length", None) is not None and not settings.is_assistant:
            # Beside `max_new_tokens`, which a config sets, transformers ignores a `max_length`.
            given = variables["kwargs"].get("max_length")
            if not notes and given is not None and length < given < settings.max_length:
                settings.max_length = given
                for criterion in variables["prepared_stopping_criteria"]:
                    if hasattr(criterion, "max_position_embeddings"):
                        criterion.max_length = given
            return Call(notes, settings.max_length - length), settings
    return own_loop(), None


def is_paged() -> bool:
    """True inside a `generate` that is about to hand over to continuous batching, which runs no hook."""
    calls = running("transformers.generation.utils", ("generate",))
    return any(variables["kwargs"].get("cache_implementation") == "paged" for _, variables in calls)


def mlx_call() -> Call:
    """The call of mlx-lm that is running."""
    for notes, variables in running("mlx_lm.generate", ("generate_step", "speculative_generate_step")):
        if variables.get("input_embeddings") is not None and not len(variables["prompt"]):
            raise ConfigError(
                "With input_embeddings and an empty prompt, mlx-lm picks the first token without the config.",
                place="prompt",
                remedy="Pass a prompt with one token for each embedding. Any ids will do.",
            )
        limit = variables.get("max_tokens", -1)
        return Call(notes, limit if limit > 0 else None, runs_ahead="draft_model" not in variables)
    return own_loop()


def vllm_request() -> tuple[Any, Any]:
    """The `InputProcessor` and the prompt of the request that vLLM is checking. Its hook gets neither."""
    for _, variables in running("vllm.v1.engine.input_processor", ("process_inputs",)):
        return variables["self"], variables["prompt"]
    remedy = "Send a whole prompt, and use a version of vLLM that the manual names."
    raise ConfigError("A preset cannot be fitted to this request.", place="vLLM", remedy=remedy)


def is_sglang_draft() -> bool:
    """True while SGLang walks a tree of drafts, where it catches no error."""
    return any(running("sglang.srt.speculative.spec_utils", ("traverse_tree",)))
