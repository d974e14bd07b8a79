"""xgrammar's structural tags. Each type of format is a model, which checks its keys and gives its meaning."""

from .constraint import structural_tag

__all__ = ["structural_tag"]
