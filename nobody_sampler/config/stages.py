"""The common ground of other programs' settings: one flat set of values, and the step that each group makes.

`Settings(top_p=0.9, min_keep=2)` switches on the *stage* "top_p", which makes `TopP(0.9, min_keep=2)`. Every
default here means "off", and so does a value past that end of its range, such as a `top_k` of -1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FailFast, Field, FiniteFloat

from nobody_sampler.config.lengths import MOST_BREAKERS
from nobody_sampler.steps import Smoothing, Step
from nobody_sampler.steps.catalogue import step_kind
from nobody_sampler.steps.dry import DEFAULT_BREAKERS
from nobody_sampler.steps.processors import name_of


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


_T = TypeVar("_T")
Items = Annotated[list[_T], FailFast()]
Number = Annotated[FiniteFloat, BeforeValidator(_not_a_bool)]
Whole = Annotated[int, BeforeValidator(_not_a_bool)]
OffBelowZero = AfterValidator(lambda value: max(value, 0))
Amount = Annotated[Number, OffBelowZero]
Count = Annotated[Whole, OffBelowZero]
Share = Annotated[Number, AfterValidator(lambda value: min(value, 1))]


class Settings(BaseModel):
    """Values are read leniently, since a Modelfile holds only strings. The steps check their ranges."""

    model_config = ConfigDict(defer_build=True)  # keeps `import nobody_sampler` quick

    do_sample: bool = True
    temperature: Amount = 1.0
    dynatemp_range: Amount = 0.0
    dynatemp_exponent: Number = 1.0
    dynatemp: bool = False  # the other way to say it: a switch, with the two ends of the range
    dynatemp_low: Number = 1.0
    dynatemp_high: Number = 1.0
    smoothing_factor: Amount = 0.0
    smoothing_curve: Number = 1.0

    top_k: Count = 0
    top_p: Share = 1.0
    min_p: Amount = 0.0
    typical_p: Share = 1.0
    top_n_sigma: Amount = 0.0
    top_h: Number | None = None
    top_a: Amount = 0.0
    tfs: Share = 1.0
    epsilon_cutoff: Amount = 0.0
    eta_cutoff: Amount = 0.0
    xtc_probability: Amount = 0.0
    xtc_threshold: Number = 0.1
    min_keep: Annotated[Whole, AfterValidator(lambda value: max(value, 1))] = 1

    repeat_penalty: Number = 1.0
    frequency_penalty: Number = 0.0
    presence_penalty: Number = 0.0
    penalty_window: Whole = -1
    dry_multiplier: Amount = 0.0
    dry_base: Number = 1.75
    dry_allowed_length: Whole = 2
    dry_window: Annotated[Whole, AfterValidator(lambda value: max(value, -1))] = -1
    dry_breakers: Annotated[Items[str], Field(max_length=MOST_BREAKERS)] = list(DEFAULT_BREAKERS)
    no_repeat_ngram: Count = 0
    logit_bias: Items[tuple[Whole, float]] = []
    bad_words: Items[Items[Whole]] = []
    suppressed: Items[Items[Whole]] = []
    min_tokens: Count = 0
    ignore_eos: bool = False

    mirostat: Whole = 0
    mirostat_tau: Number = 5.0
    mirostat_eta: Number = 0.1
    adaptive_target: Number = -1.0
    adaptive_decay: Annotated[Number, AfterValidator(lambda value: min(max(value, 0), 0.99))] = 0.9

    order: Annotated[Items[str], Field(max_length=64)] = []
    temperature_last: bool = False
    seed: Whole | None = None
    max_tokens: Whole = 0
    stop: Items[str] = []
    stop_token_ids: Items[Whole] = []

    num_beams: Whole = 1
    penalty_alpha: Number = 0.0


class Stage(NamedTuple):
    """One of our steps, the setting behind each of its parameters, and any switch that it has beside them."""

    step: str
    parameters: dict[str, str]
    switch: Callable[[Settings], Any] = lambda settings: True

    def _values(self, settings: Settings) -> dict[str, Any]:
        return {parameter: getattr(settings, setting) for parameter, setting in self.parameters.items()}

    def unchecked(self, settings: Settings) -> Step:
        """The step with its values as they are. A bad one matters only if the step comes to run."""
        return step_kind(self.step, self.step).model_construct(**self._values(settings))

    def is_on(self, settings: Settings) -> bool:
        return bool(self.switch(settings)) and not getattr(self.unchecked(settings), "is_off", False)

    def make(self, settings: Settings) -> Step:
        return step_kind(self.step, self.step)(**self._values(settings))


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
    "logit_bias": Stage("logit_bias", {"biases": "logit_bias"}),
    "bad_words": Stage("bad_words", {"sequences": "bad_words"}),
    "suppressed": Stage("bad_words", {"sequences": "suppressed"}),
    "min_tokens": Stage("min_tokens", {"count": "min_tokens"}),
    "no_repeat_ngram": Stage("no_repeat_ngram", {"size": "no_repeat_ngram"}),
    "penalties": Stage("penalties", _PENALTIES),
    "dry": Stage("dry", _DRY),
    "top_k": Stage("top_k", {"top_k": "top_k"}),
    "top_p": Stage("top_p", {"top_p": "top_p", **_KEEP}),
    "min_p": Stage("min_p", {"min_p": "min_p", **_KEEP}),
    "typ_p": Stage("typical_p", {"typ_p": "typical_p", **_KEEP}),
    "top_n_sigma": Stage("top_n_sigma", {"n": "top_n_sigma"}),
    "top_h": Stage("top_h", {"h": "top_h"}, lambda s: s.top_h is not None),
    "top_a": Stage("top_a", {"a": "top_a"}),
    "tfs": Stage("tail_free", {"tfs": "tfs"}),
    "epsilon_cutoff": Stage("epsilon_cutoff", {"epsilon": "epsilon_cutoff"}),
    "eta_cutoff": Stage("eta_cutoff", {"epsilon": "eta_cutoff"}),
    "xtc": Stage("xtc", _XTC),
    "temperature": Stage("temperature", {"temperature": "temperature"}, lambda s: not s.dynatemp_range),
    "dynamic_temperature": Stage("dynamic_temperature", _DYNATEMP, lambda s: s.dynatemp_range),
    "smoothing": Stage("smoothing", _SMOOTHING),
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
BEFORE_ANY_LIST = ("ignore_eos", "logit_bias", "bad_words", "min_tokens")
LLAMA_ORDER = ("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature")
# llama.cpp's other names for stages, without `_` or `-`.
LLAMA_NAMES = {"nucleus": "top_p", "temp": "temperature"} | dict.fromkeys(
    ("typ", "typical", "typicalp"), "typ_p"
)

_KEEP_THE_BEST = frozenset(
    {"top_k", "top_p", "min_p", "top_n_sigma", "top_h", "top_a", "tail_free", "epsilon_cutoff", "eta_cutoff"}
    | {"temperature", "dynamic_temperature"}
)


def keeps_the_best(step: object) -> bool:
    """Is a greedy pick the same without this step? Smoothing keeps the tokens' order only at some curves."""
    if isinstance(step, Smoothing):
        return 1 <= step.curve <= 3
    return isinstance(step, Step) and name_of(step) in _KEEP_THE_BEST


def llama_order(listed: Sequence[str], settings: Settings) -> list[str]:
    """The stages that llama.cpp runs for a list of samplers. Mirostat replaces it, and its dynamic range."""
    if settings.mirostat:
        settings.dynatemp_range = 0
        return ["temperature", "mirostat_v1", "mirostat_v2"]
    renamed = {"temperature": "dynamic_temperature"} if settings.dynatemp_range else {}
    return sorted((renamed.get(stage, stage) for stage in listed), key=lambda stage: stage in TERMINALS)
