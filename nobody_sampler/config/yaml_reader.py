"""YAML as plain data, built from PyYAML's events.

Building it ourselves gives YAML 1.2's scalars (PyYAML has 1.1's, in which `no` is false and `1e-3` is a
string), errors for repeated keys, a count of what aliases expand to before anything walks them, and no tag
that constructs an object. Keys are strings, as in JSON.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from nobody_sampler.checks import shown
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.limits import Limits
from nobody_sampler.pasted import odd_space_remedy

WORDS: dict[str, Any] = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]++)|(?P<based>0o[0-7]++|0x[0-9a-fA-F]++)"
    r"|(?P<float>[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the same parser, where PyYAML has it compiled
_MOST_DIRECTIVES = 100


def plain_scalar(text: str) -> Any:
    """What a scalar without quotes means in YAML 1.2's core schema. Too many digits are a `ValueError`."""
    number = NUMBER.fullmatch(text)
    if number is None:
        return WORDS.get(text, text)
    if number.lastgroup == "decimal":
        return int(text)
    if number.lastgroup == "based":
        return int(str(int(text, 0)))  # Python counts only decimal digits
    return float(text if number.lastgroup == "float" else text.replace(".", ""))


def offset_of(mark: Any, text: str) -> int:
    """Where one of PyYAML's marks stands in the text."""
    return len(text) - len(text.split("\n", mark.line)[-1]) + int(mark.column)


class _Anchored(NamedTuple):
    data: Any
    size: int  # in characters, with aliases expanded
    values: int
    height: int


class YamlReader:
    """Reads one text, within the limits."""

    def __init__(self, text: str, limits: Limits) -> None:
        self._text = text
        self._limits = limits
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, _Anchored] = {}
        self._path: list[str | int] = []
        self._size = self._values = self._deepest = 0

    def read(self) -> Any:
        if self._text.count("%TAG") > _MOST_DIRECTIVES:  # the parser compares each with all the others
            error = ConfigError("%TAG is not supported.", remedy="Remove these lines.")
            raise error.pointing_at(self._text, self._text.index("%TAG"), 4)
        data, seen = None, False
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                if seen:
                    raise self._fault(event, "This starts a second document.", "Keep one in each file.")
                data, seen = self._node(next(self._events)), True
        return data

    def _place(self) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in self._path)
        return "".join(parts).removeprefix(".")

    def _fault(self, event: Any, cause: str, remedy: str) -> SamplerError:
        return self._at(event, ConfigError(cause, place=self._place(), remedy=remedy))

    def _at(self, event: Any, error: SamplerError) -> SamplerError:
        return error.pointing_at(self._text, offset_of(event.start_mark, self._text))

    def _node(self, event: Any, key: Any = None) -> Any:
        """The value that starts with `event`, after the event `key` if it is in a mapping."""
        # Two frames for each level keep `max_nesting` within what Python allows.
        kind, depth = type(event), len(self._path)
        if kind is yaml.AliasEvent:
            return self._aliased(event)
        if event.tag is not None and event.tag != "tag:yaml.org,2002:str":
            cause = f"The tag {shown(event.tag)} is not supported."
            raise self._fault(event, cause, "Remove it, or quote the text if it starts with !.")
        if event.anchor is not None:
            size, values, deepest, self._deepest = self._size, self._values, self._deepest, depth
        if kind is yaml.ScalarEvent:
            data: Any = self._text_of(event, 1)
            try:
                data = plain_scalar(data) if event.implicit[0] else data
            except ValueError:
                raise self._fault(event, "The number has too many digits.", "Write a smaller one.") from None
        else:
            self._count(event, 1, 1)
            self._reach(event, depth + 1)
            data = self._sequence() if kind is yaml.SequenceStartEvent else self._mapping()
        if event.anchor is not None:
            height, self._deepest = self._deepest - depth, max(self._deepest, deepest)
            self._anchors[event.anchor] = _Anchored(data, self._size - size, self._values - values, height)
        return data

    def _aliased(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            cause = f"*{event.anchor} does not name a value that is complete before it."
            raise self._fault(event, cause, "Define it earlier with &, or quote the text.")
        data, size, values, height = self._anchors[event.anchor]
        self._count(event, size, values)
        self._reach(event, len(self._path) + height)
        return data

    def _text_of(self, event: Any, values: int) -> str:
        text: str = event.value
        self._count(event, len(text) or 1, values)
        is_suspect = not text.isascii() and event.implicit[0] and self._path != ["description"]
        if is_suspect and (remedy := odd_space_remedy(text)):
            raise self._fault(event, f"{shown(text)} has a character that only looks like a space.", remedy)
        return text

    def _count(self, event: Any, size: int, values: int) -> None:
        self._size += size
        self._values += values
        limits = self._limits
        if self._size > limits.max_source_bytes:
            cause = "With its aliases expanded the text is too long"
            raise self._at(event, limits.exceeded("max_source_bytes", cause, ""))
        if self._values > limits.max_values:
            raise self._at(event, limits.exceeded("max_values", "There are too many values", ""))

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > self._limits.max_nesting:
                raise self._at(
                    event, self._limits.exceeded("max_nesting", "The source is nested too deeply", "")
                )

    def _sequence(self) -> list[Any]:
        items: list[Any] = []
        self._path.append(0)
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            self._path[-1] = len(items)
            items.append(self._node(event))
        self._path.pop()
        return items

    def _mapping(self) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._fault(event, "A key must be plain text.", "Put it in quotes.")
            key = self._text_of(event, 0)
            self._path.append(key)
            if key in entries:
                raise self._fault(event, f"The key {shown(key)} is repeated.", "Keep one of the two.")
            data = self._node(next(self._events), event)
            if key != "<<" or not event.implicit[0]:
                entries[key] = data
            else:
                for source in data if isinstance(data, list) else [data]:
                    if not isinstance(source, dict):
                        raise self._fault(event, "<< merges mappings only.", "Give it one, or quote the key.")
                    for name, value in source.items():
                        merged.setdefault(name, value)
            self._path.pop()
        return merged | entries if merged else entries


class _Found(Exception):
    """The rest of the text cannot hold a nearer entry."""


class YamlFinder(YamlReader):
    """Finds the entry whose place is the longest start of a place such as `steps[1].top_k`."""

    def find(self, place: str) -> tuple[Any, Any] | None:
        """The events at which that entry and its value start."""
        self._wanted = place
        self._nearest: tuple[Any, Any] | None = None
        self._nearest_depth = 0
        with suppress(_Found):
            self.read()
        return self._nearest

    def _node(self, event: Any, key: Any = None) -> Any:
        if len(self._path) != self._nearest_depth + 1 or not self._leads_there():
            return super()._node(event)
        self._nearest, self._nearest_depth = (key or event, event), len(self._path)
        if self._place() != self._wanted:
            super()._node(event)
        raise _Found

    def _leads_there(self) -> bool:
        place = self._place()
        return self._wanted.startswith(place) and self._wanted[len(place) : len(place) + 1] in ".[,"
