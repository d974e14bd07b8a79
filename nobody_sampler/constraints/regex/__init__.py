"""Regular expressions: text (`syntax`) becomes a tree (`tree`), and the tree a language (`assertions`)."""

from .constraints import Choice, Regex
from .patterns import ecma_search, full_match
from .posix import posix_classes

__all__ = ["Choice", "Regex", "ecma_search", "full_match", "posix_classes"]
