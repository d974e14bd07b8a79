"""xgrammar's structural tags: `data` checks the JSON, and `formats` gives each type of format its meaning."""

from .constraint import structural_tag

__all__ = ["structural_tag"]
