"""The common ground of other programs' settings: one flat set of values, and the step that each group makes.

A program's table (`programs.py`) says which of its keys is which value here, and in which order the stages
run. Every default here means "off".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FiniteFloat


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Number = Annotated[FiniteFloat, BeforeValidator(_not_a_bool)]
Whole = Annotated[int, BeforeValidator(_not_a_bool)]
OffBelowZero = AfterValidator(lambda value: max(value, 0))


class Settings(BaseModel):
    """Values are read leniently, since a Modelfile holds only strings. The steps check their ranges."""

    model_config = ConfigDict(defer_build=True)  # keeps `import nobody_sampler` quick

    do_sample: bool = True
    temperature: Annotated[Number, OffBelowZero] = 1.0
    dynatemp_range: Number = 0.0
    dynatemp_exponent: Number = 1.0
    dynatemp: bool = False  # the other way to say it: a switch, with the two ends of the range
    dynatemp_low: Number = 1.0
    dynatemp_high: Number = 1.0
    smoothing_factor: Number = 0.0
    smoothing_curve: Number = 1.0

    top_k: Whole = 0
    top_p: Number = 1.0
    min_p: Number = 0.0
    typical_p: Number = 1.0
    top_n_sigma: Number = 0.0
    top_h: Number | None = None
    top_a: Number = 0.0
    tfs: Number = 1.0
    epsilon_cutoff: Number = 0.0
    eta_cutoff: Number = 0.0
    xtc_probability: Number = 0.0
    xtc_threshold: Number = 0.1
    min_keep: Annotated[Whole, AfterValidator(lambda value: max(value, 1))] = 1

    repeat_penalty: Number = 1.0
    frequency_penalty: Number = 0.0
    presence_penalty: Number = 0.0
    penalty_window: Whole = -1
    dry_multiplier: Number = 0.0
    dry_base: Number = 1.75
    dry_allowed_length: Whole = 2
    dry_window: Annotated[Whole, AfterValidator(lambda value: max(value, -1))] = -1
    dry_breakers: list[str] = ["\n", ":", '"', "*"]
    no_repeat_ngram: Whole = 0
    logit_bias: list[tuple[Whole, float]] = []
    bad_words: list[list[Whole]] = []
    suppressed: list[list[Whole]] = []
    min_tokens: Whole = 0
    ignore_eos: bool = False

    mirostat: Whole = 0
    mirostat_tau: Number = 5.0
    mirostat_eta: Number = 0.1
    adaptive_target: Number = -1.0
    adaptive_decay: Annotated[Number, AfterValidator(lambda value: min(max(value, 0), 0.99))] = 0.9

    order: list[str] = []
    temperature_last: bool = False
    seed: Whole | None = None
    max_tokens: Whole = 0
    stop: list[str] = []
    grammar: str = ""
    json_schema: Any = None

    num_beams: Whole = 1
    penalty_alpha: Number = 0.0


class Stage(NamedTuple):
    """One of our steps: the setting behind each of its parameters, and when it is on."""

    step: str
    parameters: dict[str, str]
    is_on: Callable[[Settings], Any]


def _has_penalties(s: Settings) -> bool:
    return s.penalty_window != 0 and (s.repeat_penalty, s.frequency_penalty, s.presence_penalty) != (1, 0, 0)


_KEEP = {"min_keep": "min_keep"}
_MIROSTAT = {"tau": "mirostat_tau", "eta": "mirostat_eta"}
_PENALTIES = {
    "penalty_repeat": "repeat_penalty",
    "penalty_last_n": "penalty_window",
    "penalty_freq": "frequency_penalty",
    "penalty_present": "presence_penalty",
}
_DRY = {
    "multiplier": "dry_multiplier",
    "base": "dry_base",
    "allowed_length": "dry_allowed_length",
    "penalty_last_n": "dry_window",
    "seq_breakers": "dry_breakers",
}
_XTC = {"xtc_probability": "xtc_probability", "xtc_threshold": "xtc_threshold", **_KEEP}
_DYNATEMP = {"temperature": "temperature", "delta": "dynatemp_range", "exponent": "dynatemp_exponent"}
_SMOOTHING = {"factor": "smoothing_factor", "curve": "smoothing_curve"}

STAGES = {
    "ignore_eos": Stage("ignore_eos", {}, lambda s: s.ignore_eos),
    "logit_bias": Stage("logit_bias", {"biases": "logit_bias"}, lambda s: s.logit_bias),
    "bad_words": Stage("bad_words", {"sequences": "bad_words"}, lambda s: s.bad_words),
    "suppressed": Stage("bad_words", {"sequences": "suppressed"}, lambda s: s.suppressed),
    "min_tokens": Stage("min_tokens", {"count": "min_tokens"}, lambda s: s.min_tokens > 0),
    "no_repeat_ngram": Stage("no_repeat_ngram", {"size": "no_repeat_ngram"}, lambda s: s.no_repeat_ngram > 0),
    "penalties": Stage("penalties", _PENALTIES, _has_penalties),
    "dry": Stage("dry", _DRY, lambda s: s.dry_multiplier > 0 and s.dry_window != 0),
    "top_k": Stage("top_k", {"top_k": "top_k"}, lambda s: s.top_k > 0),
    "top_p": Stage("top_p", {"top_p": "top_p", **_KEEP}, lambda s: s.top_p < 1),
    "min_p": Stage("min_p", {"min_p": "min_p", **_KEEP}, lambda s: s.min_p > 0),
    "typ_p": Stage("typical_p", {"typ_p": "typical_p", **_KEEP}, lambda s: s.typical_p < 1),
    "top_n_sigma": Stage("top_n_sigma", {"n": "top_n_sigma"}, lambda s: s.top_n_sigma > 0),
    "top_h": Stage("top_h", {"h": "top_h"}, lambda s: s.top_h is not None),
    "top_a": Stage("top_a", {"a": "top_a"}, lambda s: s.top_a > 0),
    "tfs": Stage("tail_free", {"tfs": "tfs"}, lambda s: s.tfs < 1),
    "epsilon_cutoff": Stage("epsilon_cutoff", {"epsilon": "epsilon_cutoff"}, lambda s: s.epsilon_cutoff > 0),
    "eta_cutoff": Stage("eta_cutoff", {"epsilon": "eta_cutoff"}, lambda s: s.eta_cutoff > 0),
    "xtc": Stage("xtc", _XTC, lambda s: s.xtc_probability > 0 and s.xtc_threshold <= 0.5),
    "temperature": Stage(
        "temperature", {"temperature": "temperature"}, lambda s: s.temperature != 1 and s.dynatemp_range <= 0
    ),
    "dynamic_temperature": Stage("dynamic_temperature", _DYNATEMP, lambda s: s.dynatemp_range > 0),
    "smoothing": Stage("smoothing", _SMOOTHING, lambda s: s.smoothing_factor > 0),
    "infill": Stage("infill", {}, lambda s: "infill" in s.order),
    # Terminals
    "mirostat_v1": Stage("mirostat_v1", _MIROSTAT, lambda s: s.mirostat == 1),
    "mirostat_v2": Stage("mirostat_v2", _MIROSTAT, lambda s: s.mirostat == 2),
    "adaptive_p": Stage(
        "adaptive_p",
        {"target": "adaptive_target", "decay": "adaptive_decay"},
        lambda s: s.adaptive_target >= 0,
    ),
}
TERMINALS = ("mirostat_v1", "mirostat_v2", "adaptive_p")

# Steps that leave the best token the best, so that a greedy pick is the same without them.
KEEP_THE_BEST = frozenset(
    {"top_k", "top_p", "min_p", "top_n_sigma", "top_h", "top_a", "tail_free", "epsilon_cutoff", "eta_cutoff"}
    | {"temperature", "dynamic_temperature", "smoothing"}
)
