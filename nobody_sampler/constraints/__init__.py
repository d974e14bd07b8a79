"""The front ends: each turns a kind of source text into a grammar for the mask engine."""

from nobody_sampler.constraints.base import CompiledConstraint, Constraint

__all__ = ["CompiledConstraint", "Constraint"]
