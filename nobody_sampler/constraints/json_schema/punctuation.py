"""JSON's punctuation, each mark fused with the whitespace that may stand around it.

No key or value is fused in, so these terminals are the same for all schemas and their masks are shared.
"""

from __future__ import annotations

from functools import cache
from typing import Literal

from nobody_sampler.masking.charset import CharSet
from nobody_sampler.masking.grammar import END
from nobody_sampler.masking.languages import EPSILON, Language, chars, concat, literal, repeat, union
from nobody_sampler.masking.terminals import Terminal
from nobody_sampler.masking.text import spell

Whitespace = Literal["bounded", "compact", "spaced", "any"]
_LONGEST_INDENT = 64


class Punctuation:
    """Terminals; but `object_end` and `array_end` are whole edges, and `..._text` the shortest spellings."""

    def __init__(self, whitespace: Whitespace) -> None:
        gap = after_mark = EPSILON
        if whitespace == "bounded":
            indent = repeat(chars(CharSet.of(" \t")), 0, _LONGEST_INDENT)
            gap = after_mark = union([EPSILON, literal(" "), concat([literal("\n"), indent])])
        elif whitespace == "any":
            gap = after_mark = repeat(chars(CharSet.of(" \t\n\r")))
        elif whitespace == "spaced":
            after_mark = literal(" ")

        def terminal(*parts: str | Language) -> Terminal:
            return spell(concat(literal(part) if isinstance(part, str) else part for part in parts))

        self.quote = terminal('"')
        self.empty_object = terminal("{", gap, "}")
        self.first_key = terminal("{", gap, '"')
        self.next_key = terminal(gap, ",", after_mark, '"')
        self.colon = terminal(gap, ":", after_mark)
        self.object_end = (terminal(gap, "}"), END)
        self.empty_array = terminal("[", gap, "]")
        self.open_array = terminal("[", gap)
        self.comma = terminal(gap, ",", after_mark)
        self.array_end = (terminal(gap, "]"), END)
        self.comma_text, self.colon_text = self.comma.shortest(), self.colon.shortest()


punctuation = cache(Punctuation)
