"""JSON Schema, in three passes.

1. `document` reads keywords into a formula of schemas (`formula`), lazily, following references.
2. `algebra` pushes and, or and not down until a schema is a list of simple shapes per type (`shapes`).
3. `rules` finds which shapes have a value at all, and turns those into rules for the mask engine.

Meanings stay exact through the first two. Only the third narrows how a value is spelled.
"""

from nobody_sampler.constraints.json_schema.constraint import JsonSchema

__all__ = ["JsonSchema"]
