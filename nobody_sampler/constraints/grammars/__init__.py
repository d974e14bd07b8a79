"""Context-free grammars, written in Lark's syntax, llama.cpp's GBNF or xgrammar's EBNF.

`source` parses the text, and `gbnf` or the `lark_` modules turn it into the expressions of `rules/`.
`ignoring`, `lazy`, `lookahead` and `heredocs` each rewrite those for one feature of Lark.
`trees` gives a text's parse tree.
"""

from .grammar import Grammar

__all__ = ["Grammar"]
