"""NobodyWho's presets as methods. The values are in the bundled YAML files, and nowhere else."""

from __future__ import annotations

from functools import cache
from typing import Any

from nobody_sampler.checks import taking_aliases
from nobody_sampler.config.config import SamplerConfig
from nobody_sampler.steps import Step, Temperature, TopK, TopP


@cache
def _bundled(name: str) -> SamplerConfig:
    return SamplerConfig.load(name)


def _default_with(new: Step) -> SamplerConfig:
    default = _bundled("default")
    return default.replace(steps=[new if type(step) is type(new) else step for step in default.steps])


class SamplerPresets:
    """Ready-made configs. `SamplerConfig.load` takes the name of any bundled preset."""

    @staticmethod
    def default() -> SamplerConfig:
        """NobodyWho's default: top-k, top-p and a low temperature."""
        return _bundled("default")

    @staticmethod
    def greedy() -> SamplerConfig:
        """Always the most likely token."""
        return _bundled("greedy")

    @staticmethod
    def dry() -> SamplerConfig:
        """A penalty on repeated phrases, and then the default."""
        return _bundled("dry")

    @staticmethod
    def json() -> SamplerConfig:
        """Any JSON object, sampled as by default."""
        return _bundled("json")

    @staticmethod
    def factual() -> SamplerConfig:
        """For questions with one right answer."""
        return _bundled("factual")

    @staticmethod
    def chat() -> SamplerConfig:
        """For conversation."""
        return _bundled("chat")

    @staticmethod
    def creative() -> SamplerConfig:
        """For stories and ideas."""
        return _bundled("creative")

    @staticmethod
    def llama_cpp() -> SamplerConfig:
        """llama.cpp's default chain."""
        return _bundled("llama_cpp")

    @staticmethod
    @taking_aliases(Temperature)
    def temperature(temperature: float) -> SamplerConfig:
        """The default, with this temperature."""
        return _default_with(Temperature(temperature=temperature))

    @staticmethod
    @taking_aliases(TopK)
    def top_k(top_k: int) -> SamplerConfig:
        """The default, with this top-k."""
        return _default_with(TopK(top_k=top_k))

    @staticmethod
    @taking_aliases(TopP)
    def top_p(top_p: float) -> SamplerConfig:
        """The default, with this top-p."""
        return _default_with(TopP(top_p=top_p))

    @staticmethod
    def constrain_with_json_schema(schema: Any, **options: Any) -> SamplerConfig:
        """The default, allowing only JSON that is valid for a schema or a Python type."""
        return _bundled("default").to_builder().constrain_with_json_schema(schema, **options).build()

    @staticmethod
    def constrain_with_regex(pattern: str, **options: Any) -> SamplerConfig:
        """The default, allowing only texts that match `pattern` in full."""
        return _bundled("default").to_builder().constrain_with_regex(pattern, **options).build()

    @staticmethod
    def constrain_with_grammar(grammar: str, **options: Any) -> SamplerConfig:
        """The default, allowing only texts of a Lark or GBNF grammar."""
        return _bundled("default").to_builder().constrain_with_grammar(grammar, **options).build()
