"""Context-free grammars, written in Lark's syntax or in llama.cpp's GBNF."""

from .grammar import Grammar

__all__ = ["Grammar"]
