"""One call to any of some tools: the rule that reads it, and its parts in a text that this rule has read.

Both come from the format's pattern. With `<f={name}>{arguments}</f>`, the rule reads `<f=`, one of the names,
and then what that name selects: `>`, the tool's own rule, and `</f>`. So a tool is compiled by itself, and
its masks serve every request that holds it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from nobody_sampler.errors import UnsupportedError
from nobody_sampler.masking.automata import spell
from nobody_sampler.masking.languages import CharSet, chars, repeat
from nobody_sampler.masking.parsing import END, Edge, Ending, Fragment, Node, fork

from .format import ToolFormat
from .markup import SLOT, TAG, Ways, Words, behind, calling, markers_in

_DIGITS = "0123456789"
_ALPHANUMERIC = _DIGITS + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_LONGEST_INDEX, _LONGEST_ID = 4, 64


class CallText(NamedTuple):
    """A call as it was written. Its arguments stand from `start` to `end`."""

    name: str
    start: int
    end: int
    id: str | None
    number: str | None


class CallRules:
    """`tools` has the rule for the arguments of each name."""

    def __init__(self, format: ToolFormat, tools: Mapping[str, Fragment]) -> None:
        self._format, self._names, self._rules = format, list(tools), list(tools.values())
        self._patterns = [SLOT.split(pattern) for pattern in format.call]
        length = format.id_length
        self._runs = {
            "{index}": (_DIGITS, 1, _LONGEST_INDEX),
            "{id}": (_ALPHANUMERIC, length, length) if length else (_ALPHANUMERIC + "_-", 1, _LONGEST_ID),
        }

    @cached_property
    def _from_name(self) -> list[Node]:
        """For each pattern, the rule from its name on."""
        nodes: list[Node] = []
        for parts in self._patterns:
            at = parts.index("{name}")
            labels = {_spelled(name, parts, at).encode(): index for index, name in enumerate(self._names)}
            nodes.append(Words(labels, partial(self._after_name, parts, at)))
        return nodes

    def _after_name(self, parts: Sequence[str], name_at: int, tool: int) -> Node:
        node = END
        for at in range(len(parts) - 1, name_at, -1):
            if parts[at] == "{arguments}":
                node = calling(self._rules[tool].start, node)
            elif parts[at] == "{name}":
                node = Words({_spelled(self._names[tool], parts, at).encode(): 0}, [node].__getitem__)
            else:
                node = self._before(parts[at], node)
        return node

    def _before(self, part: str, node: Node) -> Node:
        if part not in self._runs:
            return behind(part, node)
        characters, low, high = self._runs[part]
        return fork((spell(repeat(chars(CharSet.of(characters)), low, high)), node))

    def fragment(self, lead: str, *, trims: bool = False, surcharge: float = 0) -> Fragment:
        """A call behind the text `lead`. If it `trims`, the whitespace at its start is left out.

        With a `surcharge` it seems longer by so many bytes, and so the budget never picks it as a way out.
        """
        edges: list[Edge] = []
        texts: list[str] = []
        for parts, node in zip(self._patterns, self._from_name, strict=True):
            first = (lead + parts[0]).lstrip() if trims else lead + parts[0]
            for part in reversed([first, *parts[1 : parts.index("{name}")]]):
                node = self._before(part, node)
            edges.append((node, _Surcharge(surcharge)) if surcharge else (None, node))
            texts += first, *parts[2::2]
        rules = tuple(self._rules)
        written = "".join([*texts, *self._names, _ALPHANUMERIC, "_-"])

        def needed() -> set[CharSet]:
            return {CharSet.of(char) for char in set(written)}.union(*(rule.charsets() for rule in rules))

        markers = dict.fromkeys([*markers_in(texts), *(each for rule in rules for each in rule.markers)])
        return Fragment(Ways(edges), needed, (), list(markers), rules)

    def read(self, text: str, start: int, end: int) -> CallText:
        """The parts of a call that stands there, perhaps with its lead."""
        for reader, names in self._readers:
            if found := reader.fullmatch(text, start, end):
                groups = found.groupdict()
                return CallText(
                    names[found["name"]], *found.span("arguments"), groups.get("id"), groups.get("index")
                )
        raise AssertionError("the rule and the reader come from one pattern")

    @cached_property
    def _readers(self) -> list[tuple[re.Pattern[str], dict[str, str]]]:
        """Those with more fixed text come first, since any text will do as the arguments."""
        ordered = sorted(self._patterns, key=lambda parts: -sum(map(len, parts[::2])))
        return [self._reader(parts) for parts in ordered]

    def _reader(self, parts: Sequence[str]) -> tuple[re.Pattern[str], dict[str, str]]:
        names = {_spelled(name, parts, parts.index("{name}")): name for name in self._names}
        slots = {
            "{name}": "|".join(map(re.escape, sorted(names, key=len, reverse=True))),
            "{arguments}": r"\{.*\}" if self._format.style in ("json", "gemma") else ".*",
            **{slot: f"[{re.escape(run)}]{{{low},{high}}}" for slot, (run, low, high) in self._runs.items()},
        }
        heads = [lead + parts[0] for lead in (self._format.open, self._format.separator, "")]
        pieces = [f"(?:{'|'.join(re.escape(each) for head in heads for each in (head, head.lstrip()))})"]
        for at, part in enumerate(parts[1:], 1):
            if part not in slots:
                pieces.append(re.escape(part))
            elif part in parts[:at]:
                pieces.append(".+?" if part == "{name}" else f"(?:{slots[part]})")
            else:
                pieces.append(f"(?P<{part[1:-1]}>{slots[part]})")
        return re.compile("".join(pieces), re.DOTALL), names


def _is_in_json(parts: Sequence[str], at: int) -> bool:
    return re.search(r'[{:]\s*"$', parts[at - 1]) is not None and parts[at + 1].startswith('"')


def _spelled(name: str, parts: Sequence[str], at: int) -> str:
    return json.dumps(name, ensure_ascii=False)[1:-1] if _is_in_json(parts, at) else name


def check_name(name: str, format: ToolFormat) -> None:
    """Outside a JSON string nothing is escaped, so refuse a name that would be read as markup."""
    for parts in map(SLOT.split, format.call):
        for at in range(1, len(parts), 2):
            if parts[at] == "{name}" and not _is_in_json(parts, at):
                ends = '<>"' + parts[at + 1][:1] + "{" * (format.style in ("json", "gemma"))
                if (
                    TAG.search(name)
                    or name != name.strip()
                    or not name.isprintable()
                    or set(ends) & set(name)
                ):
                    raise UnsupportedError(
                        f"In this format, the name {name!r:.60} could be taken for markup.",
                        remedy="Name the tool with letters, digits, dots, hyphens and underscores.",
                    )


class _Surcharge(Node):
    __slots__ = ("_cost",)
    may_loop = False

    def __init__(self, cost: float) -> None:
        self._cost = cost

    def edges(self) -> Sequence[Edge]:
        return ((None, END),)

    def ending(self) -> Ending:
        return ()

    def cost(self) -> float:
        return self._cost
