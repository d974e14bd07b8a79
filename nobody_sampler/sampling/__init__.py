"""Running a sampler: `SamplerChain`, and what it reports."""

from nobody_sampler.sampling.batch import sample_batch
from nobody_sampler.sampling.chain import SamplerChain
from nobody_sampler.sampling.constrained import FinishReason
from nobody_sampler.sampling.reports import LeadingToken, Perf, StepReport

__all__ = ["FinishReason", "LeadingToken", "Perf", "SamplerChain", "StepReport", "sample_batch"]
