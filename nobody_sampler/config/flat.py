"""Flat sets of parameters, as Metrale and llama.cpp have them, each with its program's order of steps."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator

from nobody_sampler import steps
from nobody_sampler.checks import (
    Count,
    Flag,
    Integer,
    Length,
    Model,
    NonNegative,
    Number,
    Positive,
    Seed,
    TokenId,
    unknown_name,
    whole,
)
from nobody_sampler.config.config import SamplerConfig
from nobody_sampler.config.stages import (
    BEFORE_ANY_LIST,
    LLAMA_NAMES,
    LLAMA_ORDER,
    STAGES,
    TERMINALS,
    Settings,
    llama_order,
)
from nobody_sampler.steps.biases import Biases
from nobody_sampler.steps.dry import DEFAULT_BREAKERS, BreakerList

_AtMostOne = Annotated[Number, Field(le=1)]


class SamplingParams(Model):
    """Metrale's parameters. The penalties and the bias apply also at temperature 0, which is greedy."""

    temperature: NonNegative = Field(default=1.0, description="0 is greedy.")
    top_k: Count = Field(default=0, description="0 is off.")
    top_p: NonNegative = Field(default=1.0, description="1 or more is off.")
    top_n_sigma: Number = Field(default=0.0, description="Measured from the mean; 0 or less is off.")
    min_p: Annotated[NonNegative, Field(le=1)] = Field(default=0.0, description="0 is off.")
    logit_bias: Biases = ()
    repetition_penalty: Number = Field(
        default=1.0, description="For each occurrence; 1, or 0 or less, is off."
    )
    repetition_penalty_window: Count = Field(
        default=0, description="For all three penalties; 0 is everything."
    )
    presence_penalty: Number = Field(default=0.0, description="0 is off.")
    frequency_penalty: Number = Field(default=0.0, description="0 is off.")
    lz_penalty: Number = Field(default=0.0, description="0 or less is off.")
    dry_multiplier: Number = Field(default=0.0, description="0 or less is off.")
    dry_base: Annotated[Number, Field(ge=1)] = Field(
        default=1.75, description="The growth of the DRY penalty."
    )
    dry_allowed_length: Count = Field(default=2, description="Only longer matches are penalised.")
    dry_sequence_breakers: tuple[TokenId, ...] = Field(default=(), description="A list of token ids.")
    max_tokens: Length | None = Field(default=None, description="The most tokens to generate.")
    stop_token_ids: tuple[TokenId, ...] = Field(default=(), description="A list of tokens that end the text.")
    seed: Seed | None = Field(default=None, description="None takes a fresh one at each reset.")

    @classmethod
    def greedy(cls, max_tokens: int | None = None) -> Self:
        """Always the most likely token, with no filter and no penalty."""
        return cls(temperature=0.0, max_tokens=max_tokens)

    @property
    def is_greedy(self) -> bool:
        """Whether the temperature is 0."""
        return self.temperature == 0

    def to_config(self) -> SamplerConfig:
        """The chain that Metrale runs for these parameters, without the steps that are off."""
        chain: list[steps.ShiftStep] = [
            steps.Penalties(
                penalty_repeat=self.repetition_penalty if self.repetition_penalty > 0 else 1.0,
                penalty_last_n=self.repetition_penalty_window or -1,
                penalty_freq=self.frequency_penalty,
                penalty_present=self.presence_penalty,
                repeat_mode="per_occurrence",
            ),
            steps.LzPenalty(strength=max(self.lz_penalty, 0)),
            steps.Dry(
                multiplier=max(self.dry_multiplier, 0),
                base=self.dry_base,
                allowed_length=self.dry_allowed_length,
                seq_breakers=self.dry_sequence_breakers,
                strict_length=True,
            ),
            steps.LogitBias(biases=self.logit_bias),
        ]
        if not self.is_greedy:
            chain += [
                steps.TopNSigma(n=max(self.top_n_sigma, 0), anchor="mean"),
                steps.Temperature(temperature=self.temperature),
                steps.TopK(top_k=self.top_k),
                steps.MinP(min_p=self.min_p),
                steps.TopP(top_p=min(self.top_p, 1)),
            ]
        return SamplerConfig(
            steps=[step for step in chain if not step.is_off],
            terminal=steps.Greedy() if self.is_greedy else steps.Dist(),
            seed=self.seed,
            max_tokens=self.max_tokens,
            stop_token_ids=self.stop_token_ids,
        )


SAMPLER_LETTERS = {
    "e": "penalties",
    "d": "dry",
    "s": "top_n_sigma",
    "k": "top_k",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "x": "xtc",
    "t": "temperature",
    "i": "infill",
    "a": "adaptive_p",
}
_SAMPLERS = (*SAMPLER_LETTERS.values(), "logit_bias")
_SPELLINGS = {name.replace("_", ""): name for name in _SAMPLERS} | LLAMA_NAMES
RANDOM_SEED = 2**32 - 1  # llama.cpp's spelling, beside -1


def _squeezed(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


class LlamaCppParams(Model):
    """llama.cpp's and yzma's parameters, with their defaults and their spellings of "off"."""

    aliases: ClassVar = {
        "temperature": "temp",
        "typical_p": "typ_p",
        "repeat_penalty": "penalty_repeat",
        "repeat_last_n": "penalty_last_n",
        "frequency_penalty": "penalty_freq",
        "presence_penalty": "penalty_present",
    }

    samplers: Annotated[tuple[str, ...], Field(min_length=1)] = Field(
        default=LLAMA_ORDER,
        description="The steps in order: a list of names, names joined by ';', or letters as in 'edskypmxt'.",
    )
    temp: Number = Field(default=0.8, description="0 or less keeps only the best token.")
    dynatemp_range: Number = Field(default=0.0, description="0 or less is off.")
    dynatemp_exponent: NonNegative = Field(
        default=1.0, description="The exponent of the dynamic temperature."
    )
    top_k: Integer = Field(default=40, description="0 or less is off.")
    top_p: NonNegative = Field(default=0.95, description="1 or more is off.")
    min_p: _AtMostOne = Field(default=0.05, description="0 or less is off.")
    typ_p: NonNegative = Field(default=1.0, description="1 or more is off.")
    top_n_sigma: Number = Field(default=-1.0, description="0 or less is off.")
    min_keep: Integer = Field(default=0, description="For top_p, min_p, typ_p and xtc.")
    xtc_probability: _AtMostOne = Field(default=0.0, description="0 or less is off.")
    xtc_threshold: Annotated[NonNegative, Field(le=1)] = Field(default=0.1, description="Above 0.5 is off.")
    penalty_last_n: Integer = Field(default=64, description="0 or less is off.")
    penalty_repeat: Positive = Field(default=1.0, description="1 is off.")
    penalty_freq: Number = Field(default=0.0, description="0 is off.")
    penalty_present: Number = Field(default=0.0, description="0 is off.")
    dry_multiplier: NonNegative = Field(default=0.0, description="0 is off.")
    dry_base: Number = Field(default=1.75, description="Below 1 is off.")
    dry_allowed_length: Count = Field(default=2, description="The length of the shortest match.")
    dry_penalty_last_n: Integer = Field(default=64, description="0 is off; below 0 is everything.")
    dry_sequence_breakers: BreakerList = DEFAULT_BREAKERS
    mirostat: Annotated[int, *whole(0, 3)] = Field(
        default=0, description="0 is off; 1 or 2 replaces the list."
    )
    mirostat_tau: Positive = Field(default=5.0, description="The surprise to aim for, in bits.")
    mirostat_eta: NonNegative = Field(default=0.1, description="How quickly mirostat follows the error.")
    adaptive_target: _AtMostOne = Field(
        default=-1.0, description="Used if adaptive_p is listed; below 0 is off."
    )
    adaptive_decay: Number = Field(default=0.9, description="Held to the range from 0 to 0.99.")
    logit_bias: Biases = ()
    ignore_eos: Flag = Field(default=False, description="Ban the end tokens.")
    seed: Annotated[int, *whole(-1, 2**64)] | None = Field(
        default=None, description="None, -1 and 4294967295 take a fresh one at each reset."
    )
    no_perf: Flag = Field(default=False, description="For `compile(no_perf=...)`; a config does not hold it.")

    @field_validator("samplers", mode="before")
    @classmethod
    def _split(cls, samplers: Any) -> Any:
        if not isinstance(samplers, str):
            return samplers
        if _squeezed(samplers) not in _SPELLINGS and set(samplers) <= set(SAMPLER_LETTERS):
            return [SAMPLER_LETTERS[letter] for letter in samplers]
        return [name for name in samplers.split(";") if name.strip()]

    @field_validator("samplers")
    @classmethod
    def _spell(cls, samplers: tuple[str, ...]) -> tuple[str, ...]:
        for index, name in enumerate(samplers):
            if _squeezed(name) not in _SPELLINGS:
                raise unknown_name(name, _SAMPLERS, "llama.cpp sampler", f"samplers[{index}]")
        return tuple(_SPELLINGS[_squeezed(name)] for name in samplers)

    def to_config(self) -> SamplerConfig:
        """The chain that llama.cpp runs for these parameters, without the steps that are off."""
        values = {theirs: getattr(self, ours) for theirs, ours in self.aliases.items()} | dict(self)
        settings = Settings.model_validate(values | {"logit_bias": []})
        settings.penalty_window, settings.dry_window = (
            max(self.penalty_last_n, 0),
            max(self.dry_penalty_last_n, -1),
        )
        settings.dry_multiplier *= self.dry_base >= 1
        as_given = {"logit_bias": self.logit_bias, "dry_breakers": self.dry_sequence_breakers}
        settings = settings.model_copy(update=as_given | {"order": self.samplers})
        listed = llama_order([name for name in self.samplers if name != "logit_bias"], settings)
        running = [name for name in (*BEFORE_ANY_LIST, *listed) if STAGES[name].is_on(settings)]
        # llama.cpp ends in adaptive_p whenever that is listed, even with a target that turns it off.
        last = next((name for name in (*running, *listed[-1:]) if name in TERMINALS), None)
        return SamplerConfig(
            steps=[STAGES[name].make(settings) for name in running if name not in TERMINALS],
            terminal=steps.Dist() if last is None else STAGES[last].make(settings),
            seed=None if self.seed in (-1, RANDOM_SEED) else self.seed,
        )
