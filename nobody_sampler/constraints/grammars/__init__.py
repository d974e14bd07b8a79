"""Context-free grammars, written in Lark's syntax or in llama.cpp's GBNF."""

from nobody_sampler.constraints.grammars.grammar import Grammar

__all__ = ["Grammar"]
