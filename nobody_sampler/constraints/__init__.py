"""The front ends: each turns a kind of source text into a grammar for the mask engine."""

from nobody_sampler.constraints.base import Constraint, compiling
from nobody_sampler.constraints.compiled import CompiledConstraint
from nobody_sampler.constraints.composites import AnyOf, Concat, Named, Repeat
from nobody_sampler.constraints.free_text import FreeText
from nobody_sampler.constraints.grammars import Grammar
from nobody_sampler.constraints.json_schema import JsonSchema
from nobody_sampler.constraints.regex import Choice, Regex
from nobody_sampler.constraints.structural_tags import structural_tag
from nobody_sampler.constraints.tokens import Token, named_special_tokens
from nobody_sampler.constraints.tools import ToolCall, ToolCalls, ToolFormat, Turn

__all__ = [
    "AnyOf",
    "Choice",
    "CompiledConstraint",
    "Concat",
    "Constraint",
    "FreeText",
    "Grammar",
    "JsonSchema",
    "Named",
    "Regex",
    "Repeat",
    "Token",
    "ToolCall",
    "ToolCalls",
    "ToolFormat",
    "Turn",
    "compiling",
    "named_special_tokens",
    "structural_tag",
]
