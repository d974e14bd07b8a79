"""Arguments that are not written as JSON: `s='hi', n=2`, `{s:<escape>hi<escape>}`, or a tag for each.

A schema is read, solved and laid out as for JSON, so it means the same in every style. Only the `Notation`
differs. `notation` has what all the styles share, `literals` has Python's and Gemma's, and `tagged` has the
one with a tag for each argument.
"""

from .arguments import StyledArguments, arguments_in
from .notation import GAP, Style

__all__ = ["GAP", "Style", "StyledArguments", "arguments_in"]
