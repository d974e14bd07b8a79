"""How much a source text may cost us before we refuse it."""

from __future__ import annotations

from dataclasses import dataclass, fields

from nobody_sampler.errors import ConfigError, LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on untrusted input. Past one, a `LimitError` comes quickly.

    Attributes:
        max_source_bytes: size of a preset, schema or grammar; for YAML, with its aliases expanded.
        max_values: values in a preset or a settings file: each item of a list or a mapping is one.
        max_nesting: depth of brackets, groups or mappings in a source.
        max_compile_steps: work to build one constraint.
        max_token_steps: work for one mask or one accepted token.
        max_cache_bytes: all caches of one vocabulary. Near it they are emptied, which changes no result.
    """

    max_source_bytes: int = 8 * 2**20
    max_values: int = 270_000  # a bias for each token of the largest vocabularies, which have 262,144
    max_nesting: int = 256
    max_compile_steps: int = 1_000_000
    max_token_steps: int = 1_000_000
    max_cache_bytes: int = 256 * 2**20

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int or value < 1:
                raise ConfigError(
                    f"A limit must be a whole number above 0, not {value!r}.",
                    place=f"Limits.{field.name}",
                    remedy=f"Leave it out to get the default, {field.default:,}.",
                )

    def check_size(self, source: str, place: str) -> None:
        """Refuse a source text that is too long."""
        limit = self.max_source_bytes
        if len(source) > limit or len(source.encode(errors="replace")) > limit:
            raise self.exceeded("max_source_bytes", "The text is too long", place)

    def check_nesting(self, depth: int, place: str) -> None:
        """Refuse a source that has reached `depth` levels of nesting, if that is too many."""
        if depth > self.max_nesting:
            raise self.exceeded("max_nesting", "The source is nested too deeply", place)

    def exceeded(self, limit: str, cause: str, place: str) -> LimitError:
        """Build the error for the field named `limit`."""
        return LimitError(
            f"{cause}: the limit {limit} is {getattr(self, limit):,}.",
            place=place,
            remedy=f"Simplify it or, if you trust it, pass limits=Limits({limit}=...).",
        )


DEFAULT_LIMITS = Limits()
