"""`build_sampler()`: declare a sampler by chaining methods, one for each step."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from nobody_sampler import steps
from nobody_sampler.config.config import SamplerConfig
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError
from nobody_sampler.sampling.options import ChainOptions, Part, check_addition
from nobody_sampler.steps.catalogue import KINDS
from nobody_sampler.steps.dry import DEFAULT_BREAKERS
from nobody_sampler.steps.model import shown, taking_aliases
from nobody_sampler.steps.processors import priority_of


@dataclass(frozen=True)
class SamplerBuilder:
    """An unfinished sampler. It is immutable: a shift step returns a new builder, and a terminal the config.

    Each step's class in `nobody_sampler.steps` gives its exact rule.
    """

    _draft: SamplerConfig = field(default_factory=SamplerConfig)
    _has_terminal: bool = False  # as opposed to the draft's default or inherited one

    def _with(self, **fields: Any) -> SamplerBuilder:
        return SamplerBuilder(self._draft.replace(**fields), self._has_terminal)

    def _adding(self, kind: type[steps.Step], **parameters: Any) -> SamplerBuilder:
        try:
            step = kind(**parameters)
        except ConfigError as error:
            error.place = f"{kind.name}.{error.place}"
            raise
        return self.step(step)

    def step(self, step: Part) -> SamplerBuilder:
        """Add any step, processor or constraint. After a terminal, finish with `build()`."""
        draft = self._draft
        earlier: list[Part] = [] if draft.constraint is None else [draft.constraint]
        if isinstance(step, Constraint):
            check_addition(draft, earlier, step, "constraint")
            return self._with(constraint=step)
        check_addition(
            draft, [draft.terminal] if self._has_terminal else [], step, f"steps[{len(draft.steps)}]"
        )
        if isinstance(step, steps.Terminal):
            return SamplerBuilder(draft.replace(terminal=step), True)
        return self._with(steps=(*draft.steps, step))

    def processors(self, *processors: steps.LogitsProcessor | steps.ShiftStep) -> SamplerBuilder:
        """Add processors and steps by priority, highest first, and equal ones in the order given."""
        builder = self
        for processor in sorted(processors, key=priority_of, reverse=True):
            builder = builder.step(processor)
        return builder

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return self._draft.processor_names()

    # Settings of the whole sampler

    def seed(self, seed: int | None) -> SamplerBuilder:
        """Fix the random numbers (the default is 1234), or with `None` take fresh ones at each reset."""
        return self._with(seed=seed)

    def max_tokens(self, max_tokens: int | None) -> SamplerBuilder:
        """Generate at most this many text tokens. A constrained text is finished within them."""
        return self._with(max_tokens=max_tokens)

    def stop(self, token_ids: Iterable[int] = (), strings: str | Iterable[str] = ()) -> SamplerBuilder:
        """Also end the text at any of these tokens or strings."""
        more = ChainOptions(
            stop_token_ids=token_ids, stop_strings=(strings,) if isinstance(strings, str) else strings
        )
        return self._with(
            stop_token_ids=self._draft.stop_token_ids + more.stop_token_ids,
            stop_strings=self._draft.stop_strings + more.stop_strings,
        )

    # Constraints, which run first wherever they are written

    def constrain(self, constraint: Constraint) -> SamplerBuilder:
        """Allow only texts that satisfy a `Regex`, `Choice`, `Grammar` or `JsonSchema`."""
        if not isinstance(constraint, Constraint):
            remedy = "Give a Regex, Choice, Grammar or JsonSchema, or use a constrain_with_ method."
            raise ConfigError(f"{shown(constraint)} is not a constraint.", place="constraint", remedy=remedy)
        return self.step(constraint)

    def constrain_with_regex(self, pattern: str, **options: Any) -> SamplerBuilder:
        """Allow only texts that match `pattern` in full. The options are those of `Regex`."""
        return self.constrain(Regex(pattern, **options))

    def constrain_with_json_schema(self, schema: Any, **options: Any) -> SamplerBuilder:
        """Allow only JSON that is valid for a schema or a Python type, with `JsonSchema`'s options."""
        return self.constrain(JsonSchema(schema, **options))

    def constrain_with_grammar(self, grammar: str, **options: Any) -> SamplerBuilder:
        """Allow only texts of a Lark or GBNF grammar. The options are those of `Grammar`."""
        return self.constrain(Grammar(grammar, **options))

    def grammar(self, grammar: str, **options: Any) -> SamplerBuilder:
        """Deprecated: use `constrain_with_grammar`."""
        warnings.warn("grammar is deprecated: use constrain_with_grammar.", DeprecationWarning, stacklevel=2)
        return self.constrain_with_grammar(grammar, **options)

    # Filters

    def top_k(self, top_k: int = 40) -> SamplerBuilder:
        """Keep the `top_k` most likely tokens."""
        return self._adding(steps.TopK, top_k=top_k)

    def top_p(self, top_p: float = 0.95, min_keep: int = 1) -> SamplerBuilder:
        """Keep the most likely tokens, until their probabilities add up to `top_p`."""
        return self._adding(steps.TopP, top_p=top_p, min_keep=min_keep)

    def min_p(self, min_p: float = 0.05, min_keep: int = 1) -> SamplerBuilder:
        """Keep the tokens that are at least `min_p` times as likely as the best."""
        return self._adding(steps.MinP, min_p=min_p, min_keep=min_keep)

    def typical_p(self, typ_p: float = 0.9, min_keep: int = 1) -> SamplerBuilder:
        """Keep the tokens whose surprise is nearest to the average, up to `typ_p` of the probability."""
        return self._adding(steps.TypicalP, typ_p=typ_p, min_keep=min_keep)

    def top_n_sigma(self, n: float = 1.0, *, anchor: Literal["max", "mean"] = "max") -> SamplerBuilder:
        """Drop the logits that are more than `n` standard deviations below the maximum, or the mean."""
        return self._adding(steps.TopNSigma, n=n, anchor=anchor)

    def xtc(
        self, xtc_probability: float = 0.5, xtc_threshold: float = 0.1, min_keep: int = 1
    ) -> SamplerBuilder:
        """Now and then, drop all but the last of the tokens whose probability reaches the threshold."""
        return self._adding(
            steps.Xtc, xtc_probability=xtc_probability, xtc_threshold=xtc_threshold, min_keep=min_keep
        )

    def top_a(self, a: float, min_keep: int = 1) -> SamplerBuilder:
        """Keep the tokens whose probability is at least `a` times the square of the best one's."""
        return self._adding(steps.TopA, a=a, min_keep=min_keep)

    def tail_free(self, tfs: float, min_keep: int = 1) -> SamplerBuilder:
        """Cut where the sorted probabilities level out."""
        return self._adding(steps.TailFree, tfs=tfs, min_keep=min_keep)

    def epsilon_cutoff(self, epsilon: float, min_keep: int = 1) -> SamplerBuilder:
        """Keep the tokens whose probability is at least `epsilon`."""
        return self._adding(steps.EpsilonCutoff, epsilon=epsilon, min_keep=min_keep)

    def eta_cutoff(self, epsilon: float, min_keep: int = 1) -> SamplerBuilder:
        """Like `epsilon_cutoff`, with a lower cutoff where the entropy is high."""
        return self._adding(steps.EtaCutoff, epsilon=epsilon, min_keep=min_keep)

    def top_h(self, h: float, min_keep: int = 1) -> SamplerBuilder:
        """Keep the most likely tokens, up to the share `h` of the entropy."""
        return self._adding(steps.TopH, h=h, min_keep=min_keep)

    def infill(self) -> SamplerBuilder:
        """For fill-in-the-middle: end the text unless the model is fairly sure how it goes on."""
        return self._adding(steps.Infill)

    # Temperatures

    def temperature(self, temperature: float = 0.8) -> SamplerBuilder:
        """Divide the logits by `temperature`: below 1 is more focused, and 0 keeps only the best token."""
        return self._adding(steps.Temperature, temperature=temperature)

    def dynamic_temperature(
        self, temperature: float = 0.8, delta: float = 0.0, exponent: float = 1.0
    ) -> SamplerBuilder:
        """A temperature within `delta` of `temperature`, lower where the model is sure."""
        return self._adding(steps.DynamicTemperature, temperature=temperature, delta=delta, exponent=exponent)

    def smoothing(self, factor: float, curve: float = 1.0) -> SamplerBuilder:
        """Bring the leading tokens closer together, and push the rest away."""
        return self._adding(steps.Smoothing, factor=factor, curve=curve)

    # Against repetition

    def penalties(
        self,
        penalty_repeat: float = 1.0,
        *,
        penalty_last_n: int = 64,
        penalty_freq: float = 0.0,
        penalty_present: float = 0.0,
        repeat_mode: Literal["once", "per_occurrence"] = "once",
    ) -> SamplerBuilder:
        """Lower the logits of the tokens that are among the last `penalty_last_n` (-1: all)."""
        return self._adding(
            steps.Penalties,
            penalty_repeat=penalty_repeat,
            penalty_last_n=penalty_last_n,
            penalty_freq=penalty_freq,
            penalty_present=penalty_present,
            repeat_mode=repeat_mode,
        )

    def dry(
        self,
        multiplier: float = 0.8,
        base: float = 1.75,
        allowed_length: int = 2,
        penalty_last_n: int = -1,
        seq_breakers: Sequence[str | int | Sequence[int]] = DEFAULT_BREAKERS,
        *,
        strict_length: bool = False,
    ) -> SamplerBuilder:
        """Penalise the token that would extend a repeated phrase, more for each token of the phrase."""
        return self._adding(
            steps.Dry,
            multiplier=multiplier,
            base=base,
            allowed_length=allowed_length,
            penalty_last_n=penalty_last_n,
            seq_breakers=seq_breakers,
            strict_length=strict_length,
        )

    def lz_penalty(self, strength: float, *, window: int = 256) -> SamplerBuilder:
        """Penalise the tokens that would repeat a run of 3, 4 or 5 tokens."""
        return self._adding(steps.LzPenalty, strength=strength, window=window)

    def no_repeat_ngram(self, size: int) -> SamplerBuilder:
        """Ban the tokens that would repeat a run of `size` tokens."""
        return self._adding(steps.NoRepeatNgram, size=size)

    # Biases and bans

    def logit_bias(self, biases: Mapping[int, float] | Iterable[tuple[int, float]]) -> SamplerBuilder:
        """Add to the logits of some token ids. `-inf` bans a token."""
        return self._adding(steps.LogitBias, biases=biases)

    def bad_words(self, sequences: Iterable[Sequence[int]]) -> SamplerBuilder:
        """Never complete any of these sequences of token ids."""
        return self._adding(steps.BadWords, sequences=sequences)

    def min_tokens(self, count: int) -> SamplerBuilder:
        """Ban the end tokens and the stop ids until `count` tokens have been generated."""
        return self._adding(steps.MinTokens, count=count)

    def ignore_eos(self) -> SamplerBuilder:
        """Ban the end tokens."""
        return self._adding(steps.IgnoreEos)

    # Terminals

    def build(self) -> SamplerConfig:
        """The config. Its terminal is `dist`, unless `step` or `to_builder` gave it another."""
        return self._draft

    def dist(self) -> SamplerConfig:
        """Draw a token at random, by its probability."""
        return self._adding(steps.Dist).build()

    def greedy(self) -> SamplerConfig:
        """Take the most likely token."""
        return self._adding(steps.Greedy).build()

    def mirostat_v1(self, tau: float = 5.0, eta: float = 0.1, m: int = 100) -> SamplerConfig:
        """Hold the text's surprise near `tau` bits, by a top-k that follows it."""
        return self._adding(steps.MirostatV1, tau=tau, eta=eta, m=m).build()

    def mirostat_v2(self, tau: float = 5.0, eta: float = 0.1) -> SamplerConfig:
        """Hold the text's surprise near `tau` bits, by a cut on surprise that follows it."""
        return self._adding(steps.MirostatV2, tau=tau, eta=eta).build()

    def adaptive_p(self, target: float, decay: float = 0.9) -> SamplerConfig:
        """Favour the tokens whose probability is near `target`. Put a filter such as `min_p` first."""
        return self._adding(steps.AdaptiveP, target=target, decay=decay).build()


def _take_other_names() -> None:
    """Whatever a preset may call a step or a parameter works in the builder too, unknown to type checkers."""
    for kind in KINDS:
        if hasattr(SamplerBuilder, kind.name):
            method = taking_aliases(kind)(getattr(SamplerBuilder, kind.name))
            for name in (kind.name, *kind.other_names):
                setattr(SamplerBuilder, name, method)


_take_other_names()

SamplerLike = SamplerConfig | SamplerBuilder | str | os.PathLike[str]


def build_sampler() -> SamplerBuilder:
    """An empty builder: `build_sampler().top_k(40).temperature(0.8).dist()`."""
    return SamplerBuilder()


def as_config(sampler: SamplerLike) -> SamplerConfig:
    """The config that a config, a builder, a bundled preset's name or a path stands for."""
    if isinstance(sampler, SamplerBuilder):
        return sampler.build()
    return sampler if isinstance(sampler, SamplerConfig) else SamplerConfig.load(sampler)
