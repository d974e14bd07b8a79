"""Regular expressions: text (`syntax`) becomes a tree (`tree`), and the tree a language (`assertions`)."""

from nobody_sampler.constraints.regex.constraints import Choice, Regex
from nobody_sampler.constraints.regex.patterns import ecma_search, full_match

__all__ = ["Choice", "Regex", "ecma_search", "full_match"]
