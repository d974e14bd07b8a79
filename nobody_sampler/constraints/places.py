"""The places that a constraint's texts can have, such as `/items/*/note`, with `*` for any index or key.

A place is followed one step at a time through all the schemas that may stand there. Only the schemas' normal
forms are read, so `$ref`, `anyOf` and recursion need no code here.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nobody_sampler.checks import nearest_name, shown
from nobody_sampler.errors import ConfigError
from nobody_sampler.work import spend

from .base import Constraint, compiling
from .json_schema import JsonSchema
from .json_schema.reading.document import escaped
from .json_schema.values.shapes import Schema, Values
from .parts import CONTAINERS, Part

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_ANNOTATIONS = ("title", "description", "default", "examples", "$defs")
_LONGEST_SCHEMA = 200
_MOST_SHOWN, _MOST_LEFT_OUT, _MOST_TRIED = 12, 4, 200


class _Fixed(NamedTuple):
    """The steps that still lead to a place of the constraint's own, and the schema that stands there."""

    steps: Sequence[str]
    schema: JsonSchema | None


class _InSchema(NamedTuple):
    """A value somewhere under the `owner`'s schema."""

    owner: JsonSchema
    schema: Schema

    def values(self) -> Values:
        builder, _ = self.owner._meaning
        with compiling(self.owner.limits, self.owner.kind), builder.solver.lock:
            return builder.algebra.normal_form(self.schema)


_Stop = _Fixed | _InSchema


def check_places(constraint: Constraint, places: Iterable[str]) -> None:
    """Raise a `ConfigError`, which suggests the nearest, for a place that no text of the constraint has."""
    starts: list[_Stop] = [_Fixed(tuple(place.split("/")), schema) for place, schema in constraint._places()]
    for index, place in enumerate(places):
        with compiling(constraint.limits, "may_shorten"):
            stops, taken = _followed(starts, place.split("/"))
            if len(taken) > place.count("/"):
                continue
            nearest = "/".join(_mended(starts, re.findall(r"[^/]+" if "/" in place else r"[^.\[\]]+", place)))
            choices = ["/".join([*taken, step]) for step in _steps_from(stops)] or ["/".join(taken)]
        guess = f"Did you mean {nearest!r}? " if nearest else ""
        more = ", ..." * (len(choices) > _MOST_SHOWN)
        raise ConfigError(
            f"The constraint has no place {shown(place)}.",
            place=f"may_shorten[{index}]",
            remedy=f"{guess}It has: {', '.join(map(repr, choices[:_MOST_SHOWN]))}{more}.",
        )


def _followed(stops: list[_Stop], steps: Iterable[str]) -> tuple[list[_Stop], list[str]]:
    """Where the longest possible start of the steps leads, and that start."""
    taken = []
    for step in steps:
        if not (following := _after(stops, step)):
            break
        stops = following
        taken.append(step)
    return stops, taken


def _mended(stops: list[_Stop], steps: Iterable[str]) -> list[str]:
    """The steps, as far as each can be respelled, or be put behind some that were left out."""
    taken: list[str] = []
    for step in steps:
        leads: list[list[str]] = [[]]
        for lead in leads:
            if len(lead) < _MOST_LEFT_OUT and len(leads) < _MOST_TRIED:
                leads += [[*lead, each] for each in _steps_from(_followed(stops, lead)[0])]
        ways = [[*lead, near] for lead in leads[:_MOST_TRIED] for near in _near(stops, lead, step)]
        way = max(ways, key=lambda way: way[-1] == step, default=["*"] * (["*"] in leads))
        if not way:
            break
        stops = _followed(stops, way)[0]
        taken += way
    return taken


def _near(stops: list[_Stop], lead: list[str], step: str) -> list[str]:
    """`step`, or the one that it misspells, if that can follow `lead`."""
    stops = _followed(stops, lead)[0]
    names = {each.lower(): each for each in _steps_from(stops)}
    if (near := nearest_name(step, names)) is not None:
        return [names[near]]
    return [step] * bool(not lead and _after(stops, step))


def _steps_from(stops: list[_Stop]) -> list[str]:
    """The declared keys and names that can follow, and `*` if an index or a key of the model's own can."""
    steps: list[str] = []
    for stop in stops:
        if isinstance(stop, _Fixed):
            steps += stop.steps[:1]
            continue
        members = [each for shape in stop.values().objects for each in shape.members]
        keys = [escaped(key) for each in members for key in each.properties]
        steps += [step for step in keys if _after([stop], step)]
        steps += ["*"] * bool(_after([stop], "0" if keys else "*"))
    return list(dict.fromkeys(steps))


def _after(stops: Iterable[_Stop], step: str, kinds: Collection[str] = CONTAINERS) -> list[_Stop]:
    """Where one step of a place can lead, through containers of these kinds."""
    found: dict[_Stop, None] = {}
    for stop in stops:
        spend(2)
        if isinstance(stop, _InSchema):
            builder, _ = stop.owner._meaning
            with builder.solver.lock:
                inner = [builder.algebra.all_of(each) for each in _members(stop.values(), step, kinds)]
            live = (each for each in inner if builder.solver.example(each) is not None)
            found |= dict.fromkeys(_InSchema(stop.owner, each) for each in live)
        elif stop.steps and _may_be(stop.steps[0], step):
            if len(stop.steps) > 1 or stop.schema is None:
                found[_Fixed(stop.steps[1:], stop.schema)] = None
            else:
                found[_InSchema(stop.schema, stop.schema._meaning[1].root)] = None
    return list(found)


def _may_be(own: str, step: str) -> bool:
    return step == own or (step == "*" and own != "") or (own == "*" and bool(_INDEX.fullmatch(step)))


def _members(values: Values, step: str, kinds: Collection[str]) -> Iterator[list[Schema]]:
    """For each member that the step can name, the schemas that it must meet.

    An object that declares keys and is silent on others counts as closed, so that a misspelt key is noticed.
    """
    for array in values.arrays if "array" in kinds else ():
        indexes = (
            range(len(array.prefix) + 1) if step == "*" else [int(step)] if _INDEX.fullmatch(step) else []
        )
        yield from ([array.item(at)] for at in indexes if array.max_items is None or at < array.max_items)
    for shape in values.objects if "object" in kinds else ():
        declared = [key for each in shape.members for key in each.properties]
        for key in declared if step == "*" else [step.replace("~1", "/").replace("~0", "~")]:
            if (schemas := shape.schemas_of(key, False)) or not declared or key in shape.required:
                yield schemas
        if step == "*":
            yield from ([schema] for each in shape.members for _, schema in each.patterns)
            others = [each.additional for each in shape.members if each.additional is not None]
            yield from [others] * bool(others or not declared)


def root_values(constraint: JsonSchema) -> Values:
    """The normal form of the whole schema."""
    return _InSchema(constraint, constraint._meaning[1].root).values()


def _schemas_at(part: Part) -> list[_InSchema]:
    """The schemas, of which a value must meet one. Its siblings are not looked at."""
    path = part.path()
    top = max(index for index, each in enumerate(path) if each.owner is not None)
    stops: list[_Stop] = [_InSchema(path[top].owner, path[top].owner._meaning[1].root)]
    with compiling(path[top].owner.limits, "text"):
        for outer, inner in pairwise(path[top:]):
            stops = _after(stops, inner.step[1:], [outer.kind])
    return [stop for stop in stops if isinstance(stop, _InSchema)]


def is_listed(part: Part) -> bool:
    """True if the schema allows only listed values of this scalar's kind at its place, as an `enum` does."""
    options = [stop.values() for stop in _schemas_at(part)]
    others = (each.numbers if part.kind == "number" else each.strings for each in options)
    return bool(options) and not any(others)


def schema_at(part: Part) -> str:
    """A value's schema for a message, such as `{"type":"integer","maximum":90}`; "" if it has several."""
    sites = [stop.owner._meaning[1].sites.get(stop.schema) for stop in _schemas_at(part)]
    if len(sites) != 1 or (site := sites[0]) is None:
        return ""
    keywords = dict(site.written)
    if "$ref" in keywords and (target := site.document.sites.get(site.referred("$ref"))):
        del keywords["$ref"]
        keywords = target.written | keywords
    keywords = {word: value for word, value in keywords.items() if word not in _ANNOTATIONS}
    text = json.dumps(keywords, ensure_ascii=False, separators=(",", ":"))
    return text if len(text) <= _LONGEST_SCHEMA else text[: _LONGEST_SCHEMA - 3] + "..."
