"""Running a sampler.

A sequence is a line of immutable moments (`record.py`), which a `Setup` makes and reads. `picking.py` gives
the next moment from a row of logits, under `judges.py` and the bans. `SamplerChain` holds the present moment
for a loop of the user's own, and `run.py` is our own loop, which can go back.
"""

from nobody_sampler.sampling.batch import sample_batch
from nobody_sampler.sampling.chain import SamplerChain
from nobody_sampler.sampling.record import FinishReason
from nobody_sampler.sampling.reports import LeadingToken, Perf, StepReport

__all__ = ["FinishReason", "LeadingToken", "Perf", "SamplerChain", "StepReport", "sample_batch"]
