"""Declare a sampler once, run it in any Python runtime, and get a valid answer that is the model's own.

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
    from nobody_sampler.constraints import (
        AnyOf,
        Choice,
        CompiledConstraint,
        Concat,
        Constraint,
        FreeText,
        Grammar,
        JsonSchema,
        Named,
        Regex,
        Repeat,
        Token,
        ToolCall,
        ToolCalls,
        ToolFormat,
        structural_tag,
    )
    from nobody_sampler.errors import (
        BudgetWarning,
        ConfigError,
        ConstraintError,
        LimitError,
        LogitsError,
        OverruledError,
        SamplerError,
        TokenRejectedError,
        UnsupportedError,
    )
    from nobody_sampler.limits import Limits
    from nobody_sampler.masking.matching import Matcher
    from nobody_sampler.sampling import SamplerChain, sample_batch
    from nobody_sampler.steps import (
        LogitsProcessor,
        ProcessorPriority,
        RepetitionPenaltyProcessor,
        SamplingContext,
        register_step,
    )
    from nobody_sampler.vocabulary import Vocabulary

# From the lightest to the heaviest, since a name is looked for in each in turn.
_MODULES = (
    "errors",
    "limits",
    "vocabulary",
    "masking.matching",
    "constraints",
    "steps",
    "sampling",
    "config",
    "chat",
)
__all__ = [
    "AnyOf",
    "BudgetWarning",
    "Chat",
    "Choice",
    "CompiledConstraint",
    "Concat",
    "ConfigError",
    "Constraint",
    "ConstraintError",
    "ContextFullError",
    "FreeText",
    "Grammar",
    "JsonSchema",
    "LimitError",
    "Limits",
    "LlamaCppParams",
    "LogitsError",
    "LogitsProcessor",
    "Matcher",
    "Named",
    "OverruledError",
    "ProcessorPriority",
    "Regex",
    "Repeat",
    "RepetitionPenaltyProcessor",
    "Reply",
    "SamplerBuilder",
    "SamplerChain",
    "SamplerConfig",
    "SamplerError",
    "SamplerPresets",
    "SamplingContext",
    "SamplingParams",
    "Token",
    "TokenRejectedError",
    "ToolCall",
    "ToolCalls",
    "ToolFormat",
    "UnsupportedError",
    "Vocabulary",
    "build_sampler",
    "register_step",
    "sample_batch",
    "steps",
    "structural_tag",
]


if not typing.TYPE_CHECKING:  # or a type checker would take every misspelt name for a valid one

    def __getattr__(name: str) -> object:
        if name == "steps":
            return importlib.import_module(f"{__name__}.steps")
        for module in _MODULES if name in __all__ else ():
            if (value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None)) is not None:
                return globals().setdefault(name, value)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
