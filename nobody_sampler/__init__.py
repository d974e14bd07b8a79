"""Declare a sampler once, run it in any Python runtime, and get output that is always valid."""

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
