"""Tool calls, in the format that a model was trained to write.

A `format` is data, and `families` has the named ones. `definitions` reads the tools. `calls` and `turns` make
a format's grammar, by which `reading` also parses and streams. `styles` has the ways to write arguments that
are not JSON, and `templates` works a format out from a chat template. `history` and `display` shape
messages and tools so that a template can write them.
"""

from .constraint import Reasoned, ToolCalls, TurnConstraint
from .format import ToolFormat
from .reading import ToolCall, Turn

__all__ = ["Reasoned", "ToolCall", "ToolCalls", "ToolFormat", "Turn", "TurnConstraint"]
