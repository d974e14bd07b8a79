"""YAML and JSON text from strangers, read as plain data within `Limits`, and data written as YAML."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import yaml

from nobody_sampler import pasted
from nobody_sampler.checks import shown
from nobody_sampler.config.yaml_reader import NUMBER, WORDS, YamlFinder, YamlReader, offset_of
from nobody_sampler.errors import ConfigError, LimitError, SamplerError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

_SCALARS = (str, int, float)
_TAB_INDENT = re.compile(r"[ -]*+\t")
_MOST_SEARCHED = 30_000  # values; an error further into a text is not worth reading it a second time


def _prepared(text: object, limits: Limits) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"{shown(text)} is not text.", place="text", remedy="To read a file, use load.")
    limits.check_size(text, "text")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def read_yaml(text: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """One YAML document as dicts, lists, strings, numbers, bools and `None`."""
    text = _prepared(text, limits)
    try:
        return YamlReader(text, limits).read()
    except yaml.MarkedYAMLError as error:
        if "maximum nesting depth" in str(error.problem):  # the compiled scanner reads ahead of our count
            raise _too_deep(limits) from None
        offset = offset_of(error.problem_mark, text) if error.problem_mark else 0
        if _TAB_INDENT.match(text, text.rfind("\n", 0, offset) + 1):
            fault = ConfigError("This line is indented with a tab, which YAML forbids.", remedy="Use spaces.")
        else:
            cause = f"This is not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}."
            fault = ConfigError(cause, remedy=pasted.yaml_remedy(text, offset))
        raise fault.pointing_at(text, offset) from None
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
            with suppress(LimitError):  # JSON is YAML, whose reader says where
                read_yaml(text.replace("\t", " "), replace(limits, max_values=_MOST_SEARCHED))
            raise ConfigError(
                "A key is repeated.", place=shown([key for key, _ in pairs]), remedy="Keep one."
            )
        return entries

    try:
        data = json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        raise pasted.json_error(error) from None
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
    level, size, values, depth = [data], 0, 1, 0
    while level:
        size += sum(len(value) if isinstance(value, str) else 1 for value in level)
        if size > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "The data is too large", "")
        parts = [value for value in level if not isinstance(value, _SCALARS)]
        mappings = [part for part in parts if isinstance(part, Mapping)]
        lists = [part for part in parts if isinstance(part, list | tuple)]
        depth += bool(mappings or lists)
        limits.check_nesting(depth, "")
        values += sum(map(len, mappings)) + sum(map(len, lists))
        if values > limits.max_values:
            raise limits.exceeded("max_values", "There are too many values", "")
        level = list(chain(*lists, *mappings, *(mapping.values() for mapping in mappings)))


def located(error: SamplerError, text: str, limits: Limits = DEFAULT_LIMITS) -> SamplerError:
    """`error` with the line and column of its place in YAML or JSON `text`, unless it has its own."""
    if error.line is not None:
        return error
    text = _prepared(text, limits)
    try:
        found = YamlFinder(text, replace(limits, max_values=_MOST_SEARCHED)).find(_dotted(error.place))
    except (
        yaml.YAMLError,
        ValueError,
        RecursionError,
    ):  # too far in, or one of the few JSON texts that are not YAML
        return error
    if found is None:
        return error
    start, end = found[0].start_mark, found[0].end_mark
    error = error.pointing_at(text, offset_of(start, text), end.column - start.column)
    unquoted = [event.value for event in found if isinstance(event, yaml.ScalarEvent) and event.implicit[0]]
    if isinstance(error, ConfigError):  # in a pattern, such marks may well be meant
        error.remedy = next(filter(None, map(pasted.scalar_remedy, unquoted)), error.remedy)
    return error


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
    old_tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))
    is_plain = value not in WORDS and not NUMBER.fullmatch(value) and old_tag.endswith(":str")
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
