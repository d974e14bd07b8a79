"""Work out a `ToolFormat` from a chat template.

The `sandbox` renders it. `samples` has it write turns with known words in them, `inference` reads the markup
around those words, and `round_trip` checks the result on harder calls than it was read from.
"""

from .inference import format_of, reasoning_of

__all__ = ["format_of", "reasoning_of"]
