"""Adapters that let one config pick the tokens in transformers, llama-cpp-python and mlx-lm.

Each is a module of its own, which imports its runtime only when it is used.
"""

from nobody_sampler.sampling.answers import Answer

__all__ = ["Answer"]
