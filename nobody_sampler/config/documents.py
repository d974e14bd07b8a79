"""YAML and JSON text from strangers, read as plain data within `Limits`.

We take PyYAML's events and build the data ourselves. That gives YAML 1.2's scalars (PyYAML has 1.1's, in
which `no` is false and `1e-3` is a string), errors for repeated keys, a count of what aliases expand to
before anything walks them, and no tag that constructs an object. Keys are strings, as in JSON.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.steps.model import shown

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the same parser, where PyYAML has it compiled
_WORDS: dict[str, Any] = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))"
)


def plain_scalar(text: str) -> Any:
    """What a scalar without quotes means in YAML 1.2's core schema."""
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    if number["decimal"] or number["based"]:
        return int(text, 10 if number["decimal"] else 0)
    return float(text if number["float"] else text.replace(".", ""))


def _pointing(error: SamplerError, text: str, mark: Any, length: int = 1) -> SamplerError:
    line_start = sum(len(line) + 1 for line in text.split("\n", mark.line)[: mark.line])
    return error.pointing_at(text, line_start + mark.column, length)


class _Node(NamedTuple):
    data: Any
    size: int  # in characters, with aliases expanded
    height: int


class _YamlReader:
    def __init__(self, text: str, limits: Limits, wanted_place: str = "") -> None:
        self._text = text
        self._limits = limits
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, _Node] = {}
        self._size = 0
        self._wanted_place = wanted_place
        self.nearest: tuple[int, Any] = (0, None)  # the event whose place is the longest start of that one

    def read(self) -> Any:
        data, seen = None, False
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                if seen:
                    raise self._fault(event, "", "This starts a second document.", "Keep one in each file.")
                data, seen = self._node(next(self._events), "", 0).data, True
        return data

    def _fault(self, event: Any, place: str, cause: str, remedy: str) -> SamplerError:
        return _pointing(ConfigError(cause, place=place, remedy=remedy), self._text, event.start_mark)

    def _note(self, event: Any, place: str) -> None:
        if len(place) > self.nearest[0] and self._wanted_place.startswith(place):
            rest = self._wanted_place[len(place) :]
            if not rest or rest[0] in ".[,":
                self.nearest = (len(place), event)

    def _node(self, event: Any, place: str, depth: int) -> _Node:
        size_before = self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"*{event.anchor} does not name a value that is complete before it."
                raise self._fault(event, place, cause, "Define it earlier with &, or quote the text.")
            node = self._anchors[event.anchor]
            self._count(event, place, node.size, depth + node.height)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            cause = f"The tag {shown(event.tag)} is not supported."
            raise self._fault(event, place, cause, "Remove it, or quote the text if it starts with !.")
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, place, len(event.value) or 1, depth)
            data, height = self._scalar(event, place), 0
        else:
            self._count(event, place, 1, depth + 1)
            read = self._sequence if isinstance(event, yaml.SequenceStartEvent) else self._mapping
            data, height = read(place, depth + 1)
        node = _Node(data, self._size - size_before, height)
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node

    def _count(self, event: Any, place: str, size: int, depth: int) -> None:
        self._size += size
        limits = self._limits
        if self._size > limits.max_source_bytes:
            error = limits.exceeded("max_source_bytes", "With its aliases expanded the text is too long", "")
        elif depth > limits.max_nesting:
            error = limits.exceeded("max_nesting", "The source is nested too deeply", "")
        else:
            return
        raise _pointing(error, self._text, event.start_mark)

    def _scalar(self, event: Any, place: str) -> Any:
        try:
            return plain_scalar(event.value) if event.implicit[0] else event.value
        except ValueError:
            raise self._fault(
                event, place, "The number has too many digits.", "Write a smaller one."
            ) from None

    def _sequence(self, place: str, depth: int) -> tuple[Any, int]:
        items: list[Any] = []
        height = 0
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            inner = f"{place}[{len(items)}]"
            self._note(event, inner)
            node = self._node(event, inner, depth)
            items.append(node.data)
            height = max(height, node.height)
        return items, height + 1

    def _mapping(self, place: str, depth: int) -> tuple[Any, int]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        height = 0
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._fault(event, place, "A key must be plain text.", "Put it in quotes.")
            key = event.value
            inner = f"{place}.{key[:100]}" if place else key[:100]
            if key in entries:
                raise self._fault(event, inner, f"The key {shown(key)} is repeated.", "Keep one of the two.")
            self._note(event, inner)
            self._count(event, inner, len(key), depth)
            node = self._node(next(self._events), inner, depth)
            height = max(height, node.height)
            if key != "<<" or not event.implicit[0]:
                entries[key] = node.data
                continue
            for source in node.data if isinstance(node.data, list) else [node.data]:
                if not isinstance(source, dict):
                    raise self._fault(
                        event, inner, "<< merges mappings only.", "Give it one, or quote the key."
                    )
                for name, value in source.items():
                    merged.setdefault(name, value)
        return merged | entries, height + 1


def _prepared(text: object, limits: Limits) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"{shown(text)} is not text.", place="text", remedy="To read a file, use load.")
    limits.check_size(text, "text")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def read_yaml(text: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """One YAML document as dicts, lists, strings, numbers, bools and `None`."""
    text = _prepared(text, limits)
    try:
        return _YamlReader(text, limits).read()
    except yaml.MarkedYAMLError as error:
        if "maximum nesting depth" in str(error.problem):  # the compiled scanner reads ahead of our count
            raise _too_deep(limits) from None
        mark = error.problem_mark
        line = text.split("\n")[mark.line : mark.line + 1] if mark else []
        if line and re.match(r"[ -]*\t", line[0]):
            fault = ConfigError("This line is indented with a tab, which YAML forbids.", remedy="Use spaces.")
        else:
            fault = ConfigError(
                f"This is not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}.",
                remedy="Check the indentation, and put text with punctuation in 'single quotes'.",
            )
        raise (_pointing(fault, text, mark) if mark else fault) from None
    except (yaml.YAMLError, UnicodeError):
        fault = ConfigError(
            "YAML does not allow this character.", remedy='Remove it, or write it as "\\uXXXX".'
        )
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        raise fault.pointing_at(text, found.start() if found else 0) from None
    except RecursionError:
        raise _too_deep(limits) from None


def _too_deep(limits: Limits) -> SamplerError:
    return limits.exceeded("max_nesting", "The source is nested too deeply", "")


def read_json(text: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """JSON text as plain data."""
    text = _prepared(text, limits)

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            read_yaml(text.replace("\t", " "), limits)  # JSON is YAML, whose reader says where
            raise ConfigError(
                "A key is repeated.", place=shown([key for key, _ in pairs]), remedy="Keep one."
            )
        return entries

    try:
        data = json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        remedy = "JSON needs double quotes, and has no comments and no trailing commas."
        raise ConfigError(f"This is not valid JSON: {error.msg}.", remedy=remedy).pointing_at(
            text, error.pos
        ) from None
    except SamplerError:
        raise
    except ValueError:
        raise ConfigError(
            "A number has too many digits.", place="text", remedy="Write a smaller one."
        ) from None
    except RecursionError:
        raise _too_deep(limits) from None
    check_data(data, limits)
    return data


def check_data(data: object, limits: Limits) -> None:
    """Refuse data that would be past the limits as text. A part that is shared counts each time."""
    level, size = {id(data): (data, 1)}, 0
    for depth in range(1, limits.max_nesting + 3):
        below: dict[int, tuple[object, int]] = {}
        for value, uses in level.values():
            size += uses * (len(value) if isinstance(value, str) else 1)
            if isinstance(value, Mapping | list | tuple):
                limits.check_nesting(depth, "")
                for child in (*value, *value.values()) if isinstance(value, Mapping) else value:
                    below[id(child)] = (child, uses + below.get(id(child), (child, 0))[1])
        if size > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "The data is too large", "")
        if not below:
            return
        level = below


def located(error: SamplerError, text: str, limits: Limits = DEFAULT_LIMITS) -> SamplerError:
    """`error` with the line and column of its place in YAML or JSON `text`, unless it has its own."""
    if error.line is not None:
        return error
    text = _prepared(text, limits)
    reader = _YamlReader(text, limits, _dotted(error.place))
    try:
        reader.read()
    except (yaml.YAMLError, ValueError, RecursionError):  # the few JSON texts that are not YAML
        return error
    _, event = reader.nearest
    if event is None:
        return error
    return _pointing(error, text, event.start_mark, event.end_mark.column - event.start_mark.column)


def _dotted(place: str) -> str:
    """A place that may end in a JSON pointer into a schema, with that pointer spelt as keys and indexes."""
    pointer = re.search(r"(?:^|, )#(/.*)", place)
    if pointer is None:
        return place
    keys = (key.replace("~1", "/").replace("~0", "~") for key in pointer[1].split("/")[1:])
    path = "".join(f"[{key}]" if key.isdecimal() else f".{key}" for key in keys)
    return (place[: pointer.start()] + path).removeprefix(".")


def _scalar_event(value: object) -> yaml.ScalarEvent:
    if not isinstance(value, str):
        text = json.dumps(value)
        if isinstance(value, float) and not math.isfinite(value):
            text = str(value).replace("inf", ".inf").replace("nan", ".nan")
        elif isinstance(value, float) and "." not in text:
            text = text.replace("e", ".0e")  # for readers of YAML 1.1
        return yaml.ScalarEvent(None, None, (True, False), text)
    old_tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    is_plain = value not in _WORDS and not _NUMBER.fullmatch(value) and old_tag.endswith(":str")
    style = None if value.isprintable() else '"'
    if "\n" in value.strip() and value.replace("\n", "").isprintable():
        style = "|"
    return yaml.ScalarEvent(None, None, (is_plain, True), value, style=style)


def _events(data: object, *, in_line: bool) -> Iterator[yaml.Event]:
    if not isinstance(data, dict | list):
        yield _scalar_event(data)
        return
    children = list(data.values() if isinstance(data, dict) else data)
    is_flat = not any(isinstance(child, dict | list) or "\n" in str(child).strip() for child in children)
    flow = not children or (in_line and is_flat)
    if isinstance(data, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=flow)
        for key, value in data.items():
            yield _scalar_event(key)
            yield from _events(value, in_line=key not in ("steps", "terminal", "constraint"))
        yield yaml.MappingEndEvent()
    else:
        yield yaml.SequenceStartEvent(None, None, True, flow_style=flow)
        for item in data:
            yield from _events(item, in_line=in_line)
        yield yaml.SequenceEndEvent()


def write_yaml(data: dict[str, Any]) -> str:
    """A preset's data as YAML that `read_yaml` reads back exactly, keys in order."""
    opening = (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
    events = (*opening, *_events(data, in_line=False), yaml.DocumentEndEvent(), yaml.StreamEndEvent())
    text: str = yaml.emit(events, allow_unicode=True, width=110)
    return text
