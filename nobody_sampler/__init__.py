"""Declare a sampler once, run it in any Python runtime, and get output that is always valid.

Each name is imported when it is first used, so a program loads only the parts that it needs.
"""

import importlib
import typing

if typing.TYPE_CHECKING:
    from nobody_sampler import steps
    from nobody_sampler.chat import Chat, ContextFullError, Reply
    from nobody_sampler.config import (
        LlamaCppParams,
        SamplerBuilder,
        SamplerConfig,
        SamplerPresets,
        SamplingParams,
        build_sampler,
    )
    from nobody_sampler.constraints import Choice, CompiledConstraint, Constraint, Grammar, JsonSchema, Regex
    from nobody_sampler.errors import (
        ConfigError,
        ConstraintError,
        LimitError,
        LogitsError,
        SamplerError,
        TokenRejectedError,
        UnsupportedError,
    )
    from nobody_sampler.limits import Limits
    from nobody_sampler.masking.matcher import Matcher
    from nobody_sampler.sampling import SamplerChain
    from nobody_sampler.steps import (
        LogitsProcessor,
        ProcessorPriority,
        RepetitionPenaltyProcessor,
        SamplingContext,
    )
    from nobody_sampler.vocabulary import Vocabulary

_NAMES_BY_MODULE = {
    "chat": ["Chat", "ContextFullError", "Reply"],
    "config": [
        "LlamaCppParams",
        "SamplerBuilder",
        "SamplerConfig",
        "SamplerPresets",
        "SamplingParams",
        "build_sampler",
    ],
    "constraints": ["Choice", "CompiledConstraint", "Constraint", "Grammar", "JsonSchema", "Regex"],
    "errors": [
        "ConfigError",
        "ConstraintError",
        "LimitError",
        "LogitsError",
        "SamplerError",
        "TokenRejectedError",
        "UnsupportedError",
    ],
    "limits": ["Limits"],
    "masking.matcher": ["Matcher"],
    "sampling": ["SamplerChain"],
    "steps": ["LogitsProcessor", "ProcessorPriority", "RepetitionPenaltyProcessor", "SamplingContext"],
    "vocabulary": ["Vocabulary"],
}
__all__ = [
    "Chat",
    "Choice",
    "CompiledConstraint",
    "ConfigError",
    "Constraint",
    "ConstraintError",
    "ContextFullError",
    "Grammar",
    "JsonSchema",
    "LimitError",
    "Limits",
    "LlamaCppParams",
    "LogitsError",
    "LogitsProcessor",
    "Matcher",
    "ProcessorPriority",
    "Regex",
    "RepetitionPenaltyProcessor",
    "Reply",
    "SamplerBuilder",
    "SamplerChain",
    "SamplerConfig",
    "SamplerError",
    "SamplerPresets",
    "SamplingContext",
    "SamplingParams",
    "TokenRejectedError",
    "UnsupportedError",
    "Vocabulary",
    "build_sampler",
    "steps",
]


if not typing.TYPE_CHECKING:  # or a type checker would take every misspelt name for a valid one

    def __getattr__(name: str) -> object:
        if name == "steps":
            return importlib.import_module(f"{__name__}.steps")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
