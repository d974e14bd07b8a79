"""Arguments that are not written as JSON: `s='hi', n=2`, `{s:<escape>hi<escape>}`, or a tag for each.

A schema is read and solved as for JSON, so it means the same in every style. Only the last pass differs: the
`nodes` here follow the same layouts, in a `notation`'s punctuation. `tagged` is the notation with a tag for
each argument, and `literals` has Python's and Gemma's.
"""

from .arguments import StyledArguments, arguments_in
from .notation import GAP, Style

__all__ = ["GAP", "Style", "StyledArguments", "arguments_in"]
