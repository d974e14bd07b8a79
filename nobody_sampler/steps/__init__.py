"""The steps of a sampler, as frozen values: `TopK(top_k=40)`, `Dist()`. Running state lives in the chain."""

from nobody_sampler.steps.base import ProcessorPriority, ShiftStep, Step, Terminal
from nobody_sampler.steps.biases import BadWords, IgnoreEos, LogitBias, MinTokens
from nobody_sampler.steps.catalogue import register_step
from nobody_sampler.steps.dry import Dry
from nobody_sampler.steps.filters import (
    EpsilonCutoff,
    EtaCutoff,
    MinP,
    TailFree,
    TopA,
    TopH,
    TopK,
    TopNSigma,
    TopP,
    TypicalP,
    Xtc,
)
from nobody_sampler.steps.infill import Infill
from nobody_sampler.steps.penalties import LzPenalty, NoRepeatNgram, Penalties, RepetitionPenaltyProcessor
from nobody_sampler.steps.phrases import BanPhrases
from nobody_sampler.steps.processors import LogitsProcessor, SamplingContext
from nobody_sampler.steps.temperatures import DynamicTemperature, Smoothing, Temperature
from nobody_sampler.steps.terminals import AdaptiveP, Dist, Greedy, MirostatV1, MirostatV2

__all__ = [
    "AdaptiveP",
    "BadWords",
    "BanPhrases",
    "Dist",
    "Dry",
    "DynamicTemperature",
    "EpsilonCutoff",
    "EtaCutoff",
    "Greedy",
    "IgnoreEos",
    "Infill",
    "LogitBias",
    "LogitsProcessor",
    "LzPenalty",
    "MinP",
    "MinTokens",
    "MirostatV1",
    "MirostatV2",
    "NoRepeatNgram",
    "Penalties",
    "ProcessorPriority",
    "RepetitionPenaltyProcessor",
    "SamplingContext",
    "ShiftStep",
    "Smoothing",
    "Step",
    "TailFree",
    "Temperature",
    "Terminal",
    "TopA",
    "TopH",
    "TopK",
    "TopNSigma",
    "TopP",
    "TypicalP",
    "Xtc",
    "register_step",
]
