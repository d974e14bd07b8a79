"""Check a schema as the user gave it, and write it in one canonical way."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from nobody_sampler.errors import ConstraintError
from nobody_sampler.limits import Limits
from nobody_sampler.pasted import json_error

from .slips import mended

_PLACE = "json_schema"
_CONTAINERS = (dict, list, tuple)
# `_check_extent` has refused any cycle by then.
_ENCODER = json.JSONEncoder(check_circular=False, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def schema_text(schema: Any, limits: Limits) -> str:
    """The schema that was meant as compact JSON, given as JSON text or as data."""
    text = canonical_text(schema, limits)
    try:
        while (meant := mended(text)) is not None:  # until it is settled, or a saved schema would change
            text = canonical_text(meant, limits)
    except RecursionError:
        raise limits.exceeded("max_nesting", "The schema is nested too deeply", _PLACE) from None
    return text


def canonical_text(schema: Any, limits: Limits) -> str:
    """An object as compact JSON, given as JSON text or as data."""
    try:
        if isinstance(schema, str):
            schema = _parsed(schema.removeprefix("\ufeff"), limits)
        if not isinstance(schema, dict | bool):
            raise ConstraintError(
                f"A schema is an object, true or false, not {schema!r:.60}.",
                place="#",
                remedy='Write, for example, {"type": "object"}.',
            )
        _check_extent(schema, limits)
        text = _ENCODER.encode(schema)
    except RecursionError:
        raise limits.exceeded("max_nesting", "The schema is nested too deeply", _PLACE) from None
    except (TypeError, ValueError) as error:
        if isinstance(error, ConstraintError):
            raise
        raise ConstraintError(
            f"The schema is not JSON data: {error}.",
            place=_PLACE,
            remedy="Use only dicts, lists, strings, finite numbers, booleans and None.",
        ) from None
    limits.check_size(text, _PLACE)
    return text


def _parsed(text: str, limits: Limits) -> Any:
    limits.check_size(text, _PLACE)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise json_error(error, ConstraintError, _PLACE) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ConstraintError(
            f"The key {key!r} stands twice in one object, so one of the two would be lost.",
            place=_PLACE,
            remedy='Keep one of them, or put the two under "allOf".',
        )
    return members


def _check_extent(schema: Any, limits: Limits) -> None:
    """Measure the data before writing it out: parts that are shared could make its text enormous."""
    level: list[Any] = [schema] if isinstance(schema, dict) else []
    depth = size = 0
    while level:
        depth += 1
        limits.check_nesting(depth, _PLACE)
        below = []
        for each in level:
            size += 2 * len(each)
            for item in each.values() if isinstance(each, dict) else each:
                if isinstance(item, str):
                    size += len(item)
                elif isinstance(item, _CONTAINERS):
                    below.append(item)
            if size > limits.max_source_bytes:
                raise limits.exceeded("max_source_bytes", "The schema is too long", _PLACE)
        level = below
