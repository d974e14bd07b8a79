"""The methods of `build_sampler()`: one for each step and setting."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeVar

from nobody_sampler import steps
from nobody_sampler.checks import shown, taking_aliases
from nobody_sampler.config.usual_order import with_step
from nobody_sampler.constraints import Constraint, Grammar, JsonSchema, Regex
from nobody_sampler.errors import ConfigError
from nobody_sampler.sampling.options import ChainOptions, Part, check_addition
from nobody_sampler.steps.base import with_main
from nobody_sampler.steps.catalogue import KINDS, SHIFT_STEPS, built_step, step_kind
from nobody_sampler.steps.dry import DEFAULT_BREAKERS
from nobody_sampler.steps.processors import priority_of

_Config = TypeVar("_Config", bound=Any)  # `SamplerConfig`, which itself makes builders


@dataclass(frozen=True)
class BuilderMethods(Generic[_Config]):
    _draft: _Config
    _has_terminal: bool = False  # as opposed to the draft's default or inherited one

    def _with(self, **fields: Any) -> Self:
        return type(self)(self._draft.replace(**fields), self._has_terminal)

    def _adding(self, kind: type[steps.Step], **parameters: Any) -> Self:
        try:
            step = kind(**parameters)
        except ConfigError as error:
            error.place = f"{kind.name}.{error.place}"
            raise
        return self.step(step)

    def step(self, step: Part) -> Self:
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
            return type(self)(draft.replace(terminal=step), True)
        return self._with(steps=(*draft.steps, step))

    def add(
        self, step: str | steps.ShiftStep | steps.LogitsProcessor, main: Any = ..., /, **parameters: Any
    ) -> Self:
        """Add a shift step at its usual place, where `step` would put it last: `add("dry", 0.5, base=2)`."""
        draft = self._draft
        if isinstance(step, str):
            kind = step_kind(step, "add", SHIFT_STEPS)
            if main is not ...:
                parameters = with_main(kind, (main,), parameters)
            step = built_step(kind, parameters, step)
        elif parameters or main is not ...:
            remedy = "Give them to the step itself, or give the step's name."
            raise ConfigError("A step that is already made takes no parameters.", place="add", remedy=remedy)
        if isinstance(step, steps.Terminal | Constraint):
            return self.step(step)
        check_addition(draft, [], step, "add")
        return self._with(steps=with_step(draft.steps, step, "add"))

    def processors(self, *processors: steps.LogitsProcessor | steps.ShiftStep) -> Self:
        """Add processors and steps by priority, highest first, and equal ones in the order given."""
        builder = self
        for processor in sorted(processors, key=priority_of, reverse=True):
            builder = builder.step(processor)
        return builder

    def processor_names(self) -> list[str]:
        """The names of the shift steps and processors, in the order that they run."""
        return list(self._draft.processor_names())

    # Settings of the whole sampler

    def seed(self, seed: int | None) -> Self:
        """Fix the random numbers (the default is 1234), or with `None` take fresh ones at each reset."""
        return self._with(seed=seed)

    def max_tokens(self, max_tokens: int | None) -> Self:
        """Generate at most this many text tokens. A text that needs more is cut off."""
        return self._with(max_tokens=max_tokens)

    def may_shorten(self, *places: str) -> Self:
        """Let these values give way, so that a constrained text is whole within `max_tokens`.

        `may_shorten("/summary", "/items/*/note")` changes no other value. With no places, any value may give
        way, and the text is always valid.
        """
        return self._with(may_shorten=places or True)

    def reserve_tokens(self, reserve_tokens: int | None) -> Self:
        """Keep this much of `max_tokens` for each value still to come. It implies `may_shorten`."""
        return self._with(reserve_tokens=reserve_tokens)

    def max_reasoning_tokens(self, max_reasoning_tokens: int | None) -> Self:
        """Write the marker that ends the reasoning after this many tokens, if the model has not."""
        return self._with(max_reasoning_tokens=max_reasoning_tokens)

    def stop_loops(self, repeats: int = 3, *, min_length: int = 32, max_period: int = 1024) -> Self:
        """End a value or list that repeats itself, and go on with the next. With no constraint, end the text.

        A loop is `repeats` copies in a row, each of at most `max_period` bytes, and `min_length` in all.
        """
        return self._with(stop_loops={"repeats": repeats, "min_length": min_length, "max_period": max_period})

    def stop(
        self, token_ids: int | str | Iterable[int | str] = (), strings: str | Iterable[str] = ()
    ) -> Self:
        """Also end the text at any of these tokens or strings. The first argument takes both."""
        first, second = (
            list(each) if isinstance(each, Iterable) and not isinstance(each, str | bytes) else [each]
            for each in (token_ids, strings)
        )
        more = ChainOptions(
            stop_token_ids=[each for each in first if not isinstance(each, str)],
            stop_strings=[*(each for each in first if isinstance(each, str)), *second],
        )
        return self._with(
            stop_token_ids=self._draft.stop_token_ids + more.stop_token_ids,
            stop_strings=self._draft.stop_strings + more.stop_strings,
        )

    # Constraints, which run first wherever they are written

    def constrain(self, constraint: Constraint) -> Self:
        """Allow only texts that satisfy a `Regex`, `Choice`, `Grammar` or `JsonSchema`."""
        if not isinstance(constraint, Constraint):
            remedy = "Give a Regex, Choice, Grammar or JsonSchema, or use a constrain_with_ method."
            raise ConfigError(f"{shown(constraint)} is not a constraint.", place="constraint", remedy=remedy)
        return self.step(constraint)

    def constrain_with_regex(self, pattern: str, **options: Any) -> Self:
        """Allow only texts that match `pattern` in full. The options are those of `Regex`."""
        return self.constrain(Regex(pattern, **options))

    def constrain_with_json_schema(self, schema: Any, **options: Any) -> Self:
        """Allow only JSON that is valid for a schema or a Python type, with `JsonSchema`'s options."""
        return self.constrain(JsonSchema(schema, **options))

    def constrain_with_grammar(self, grammar: str, **options: Any) -> Self:
        """Allow only texts of a Lark or GBNF grammar. The options are those of `Grammar`."""
        return self.constrain(Grammar(grammar, **options))

    # Filters

    def top_k(self, top_k: int = 40) -> Self:
        """Keep the `top_k` most likely tokens."""
        return self._adding(steps.TopK, top_k=top_k)

    def top_p(self, top_p: float = 0.95, min_keep: int = 1) -> Self:
        """Keep the most likely tokens, until their probabilities add up to `top_p`."""
        return self._adding(steps.TopP, top_p=top_p, min_keep=min_keep)

    def min_p(self, min_p: float = 0.05, min_keep: int = 1) -> Self:
        """Keep the tokens that are at least `min_p` times as likely as the best."""
        return self._adding(steps.MinP, min_p=min_p, min_keep=min_keep)

    def typical_p(self, typ_p: float = 0.9, min_keep: int = 1) -> Self:
        """Keep the tokens whose surprise is nearest to the average, up to `typ_p` of the probability."""
        return self._adding(steps.TypicalP, typ_p=typ_p, min_keep=min_keep)

    def top_n_sigma(self, n: float = 1.0, *, anchor: Literal["max", "mean"] = "max") -> Self:
        """Drop the logits that are more than `n` standard deviations below the maximum, or the mean."""
        return self._adding(steps.TopNSigma, n=n, anchor=anchor)

    def xtc(self, xtc_probability: float = 0.5, xtc_threshold: float = 0.1, min_keep: int = 1) -> Self:
        """Now and then, drop all but the last of the tokens whose probability reaches the threshold."""
        return self._adding(
            steps.Xtc, xtc_probability=xtc_probability, xtc_threshold=xtc_threshold, min_keep=min_keep
        )

    def top_a(self, a: float, min_keep: int = 1) -> Self:
        """Keep the tokens whose probability is at least `a` times the square of the best one's."""
        return self._adding(steps.TopA, a=a, min_keep=min_keep)

    def tail_free(self, tfs: float, min_keep: int = 1) -> Self:
        """Cut where the sorted probabilities level out."""
        return self._adding(steps.TailFree, tfs=tfs, min_keep=min_keep)

    def epsilon_cutoff(self, epsilon: float, min_keep: int = 1) -> Self:
        """Keep the tokens whose probability is at least `epsilon`."""
        return self._adding(steps.EpsilonCutoff, epsilon=epsilon, min_keep=min_keep)

    def eta_cutoff(self, epsilon: float, min_keep: int = 1) -> Self:
        """Like `epsilon_cutoff`, with a lower cutoff where the entropy is high."""
        return self._adding(steps.EtaCutoff, epsilon=epsilon, min_keep=min_keep)

    def top_h(self, h: float, min_keep: int = 1) -> Self:
        """Keep the most likely tokens, up to the share `h` of the entropy."""
        return self._adding(steps.TopH, h=h, min_keep=min_keep)

    def infill(self) -> Self:
        """For fill-in-the-middle: end the text unless the model is fairly sure how it goes on."""
        return self._adding(steps.Infill)

    # Temperatures

    def temperature(self, temperature: float = 0.8) -> Self:
        """Divide the logits by `temperature`: below 1 is more focused, and 0 keeps only the best token."""
        return self._adding(steps.Temperature, temperature=temperature)

    def dynamic_temperature(
        self, temperature: float = 0.8, delta: float = 0.0, exponent: float = 1.0
    ) -> Self:
        """A temperature within `delta` of `temperature`, lower where the model is sure."""
        return self._adding(steps.DynamicTemperature, temperature=temperature, delta=delta, exponent=exponent)

    def smoothing(self, factor: float, curve: float = 1.0) -> Self:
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
        include_prompt: bool = True,
    ) -> Self:
        """Lower the logits of the tokens that are among the last `penalty_last_n` (-1: all)."""
        return self._adding(
            steps.Penalties,
            penalty_repeat=penalty_repeat,
            penalty_last_n=penalty_last_n,
            penalty_freq=penalty_freq,
            penalty_present=penalty_present,
            repeat_mode=repeat_mode,
            include_prompt=include_prompt,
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
        include_prompt: bool = True,
    ) -> Self:
        """Penalise the token that would extend a repeated phrase, more for each token of the phrase."""
        return self._adding(
            steps.Dry,
            multiplier=multiplier,
            base=base,
            allowed_length=allowed_length,
            penalty_last_n=penalty_last_n,
            seq_breakers=seq_breakers,
            strict_length=strict_length,
            include_prompt=include_prompt,
        )

    def lz_penalty(self, strength: float, *, window: int = 256) -> Self:
        """Penalise the tokens that would repeat a run of 3, 4 or 5 tokens."""
        return self._adding(steps.LzPenalty, strength=strength, window=window)

    def no_repeat_ngram(self, size: int) -> Self:
        """Ban the tokens that would repeat a run of `size` tokens."""
        return self._adding(steps.NoRepeatNgram, size=size)

    # Biases and bans

    def logit_bias(self, biases: Mapping[int, float] | Iterable[tuple[int, float]]) -> Self:
        """Add to the logits of some token ids. `-inf` bans a token."""
        return self._adding(steps.LogitBias, biases=biases)

    def bad_words(self, sequences: Iterable[Sequence[int]]) -> Self:
        """Never complete any of these sequences of token ids."""
        return self._adding(steps.BadWords, sequences=sequences)

    def ban_phrases(
        self, phrases: _Texts = (), case_sensitive: bool = False, stems: _Texts = (), patterns: _Texts = ()
    ) -> Self:
        """Keep these phrases out of the text, as whole words and in any tokenization."""
        lists = {"phrases": phrases, "stems": stems, "patterns": patterns}
        return self._adding(steps.BanPhrases, case_sensitive=case_sensitive, **lists)

    def ban_stems(self, stems: _Texts, case_sensitive: bool = False) -> Self:
        """Ban phrases whose last word may have any ending: `shiver` also bans `shivering`."""
        return self.ban_phrases((), case_sensitive, stems=stems)

    def ban_patterns(self, patterns: _Texts, case_sensitive: bool = False) -> Self:
        """Ban whatever `re.search` would find with one of these regular expressions."""
        return self.ban_phrases((), case_sensitive, patterns=patterns)

    def min_tokens(self, count: int) -> Self:
        """Ban the end tokens and the stop ids until `count` tokens have been generated."""
        return self._adding(steps.MinTokens, count=count)

    def ignore_eos(self) -> Self:
        """Ban the end tokens."""
        return self._adding(steps.IgnoreEos)

    # Terminals

    def build(self) -> _Config:
        """The config. Its terminal is `dist`, unless `step` or `to_builder` gave it another."""
        return self._draft

    def dist(self) -> _Config:
        """Draw a token at random, by its probability."""
        return self._adding(steps.Dist).build()

    def greedy(self) -> _Config:
        """Take the most likely token."""
        return self._adding(steps.Greedy).build()

    def mirostat_v1(self, tau: float = 5.0, eta: float = 0.1, m: int = 100) -> _Config:
        """Hold the text's surprise near `tau` bits, by a top-k that follows it."""
        return self._adding(steps.MirostatV1, tau=tau, eta=eta, m=m).build()

    def mirostat_v2(self, tau: float = 5.0, eta: float = 0.1) -> _Config:
        """Hold the text's surprise near `tau` bits, by a cut on surprise that follows it."""
        return self._adding(steps.MirostatV2, tau=tau, eta=eta).build()

    def adaptive_p(self, target: float, decay: float = 0.9) -> _Config:
        """Favour the tokens whose probability is near `target`. Put a filter such as `min_p` first."""
        return self._adding(steps.AdaptiveP, target=target, decay=decay).build()


_Texts = str | Iterable[str]


def _take_other_names() -> None:
    """Whatever a preset may call a step or a parameter works in the builder too, unknown to type checkers."""
    for kind in KINDS:
        if hasattr(BuilderMethods, kind.name):
            method = taking_aliases(kind)(getattr(BuilderMethods, kind.name))
            for name in (kind.name, *kind.other_names):
                setattr(BuilderMethods, name, method)


_take_other_names()
