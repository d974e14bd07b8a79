"""The front ends: each turns a kind of source text into a grammar for the mask engine."""

from nobody_sampler.constraints.base import CompiledConstraint, Constraint
from nobody_sampler.constraints.grammars import Grammar
from nobody_sampler.constraints.json_schema import JsonSchema
from nobody_sampler.constraints.regex import Choice, Regex

__all__ = ["Choice", "CompiledConstraint", "Constraint", "Grammar", "JsonSchema", "Regex"]
