"""JSON Schema, in four passes with a folder each: `reading`, `algebra`, `solving` and `nodes`.

`values` holds what they hand to each other, `spelling` says how scalars are written, and `python_types` turns
a Python type into a schema first.
"""

from .constraint import JsonSchema

__all__ = ["JsonSchema"]
