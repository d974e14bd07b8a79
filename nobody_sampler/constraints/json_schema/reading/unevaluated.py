"""`unevaluatedProperties` and `unevaluatedItems`.

What counts as evaluated depends on which subschemas hold, so we list the cases. Evaluating more only
allows more, so the cases need not exclude each other: each says "if these hold, at least this is
evaluated", and the keyword holds when it does in any case.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nobody_sampler.work import spend

from ..values.formula import AllOf, AtLeastOne
from ..values.shapes import ALL_VALUES, ANY_VALUE, ArrayShape, Atom, Members, ObjectShape, Schema
from ..values.string_sets import Strings
from .arguments import REFERENCES
from .document import Site
from .keywords import (
    KeywordReader,
    active_keywords,
    branches,
    has_key,
    listed,
    mapping,
    objects_like,
    positions,
)

UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")


@dataclass(frozen=True)
class _Case:
    """If the `conditions` hold, these keys or items are evaluated."""

    conditions: tuple[Schema, ...] = ()
    everything: bool = False
    names: frozenset[str] = frozenset()
    patterns: tuple[Strings, ...] = ()
    first_items: int = 0
    contained: tuple[Schema, ...] = ()

    def __add__(self, other: _Case) -> _Case:
        spend(10)
        return _Case(
            self.conditions + other.conditions,
            self.everything or other.everything,
            self.names | other.names,
            self.patterns + other.patterns,
            max(self.first_items, other.first_items),
            self.contained + other.contained,
        )

    def evaluates(self) -> bool:
        return replace(self, conditions=()) != _NOTHING


_NOTHING = _Case()


class Unevaluated:
    """Reads one of the two keywords."""

    def __init__(self, reader: KeywordReader, keyword: str) -> None:
        self._reader = reader
        self._keyword = keyword
        self._open: set[int] = set()

    def formula(self, site: Site) -> Schema:
        others = site.child(self._keyword)
        return AtLeastOne([AllOf([*case.conditions, self._rest(case, others)]) for case in self._cases(site)])

    def _rest(self, case: _Case, others: Schema) -> Schema:
        if case.everything:
            return ANY_VALUE
        if self._keyword == "unevaluatedItems":
            rest = AtLeastOne([others, *case.contained]) if case.contained else others
            return Atom(replace(ALL_VALUES, arrays=(ArrayShape((ANY_VALUE,) * case.first_items, rest),)))
        patterns = tuple((keys, ANY_VALUE) for keys in case.patterns)
        return objects_like(
            ObjectShape((Members(dict.fromkeys(sorted(case.names), ANY_VALUE), patterns, others),))
        )

    def _cases(self, site: Site) -> list[_Case]:
        """The cases of a schema that is known to hold."""
        keywords = active_keywords(site)
        cases = [self._own(site, keywords)]
        if cases[0].everything or id(site) in self._open:  # a cycle is refused when it is normalised
            return cases
        self._open.add(id(site))
        for options in self._choices(site, keywords):
            if any(option.evaluates() for option in options):
                cases = [case + option for case in cases for option in options]
        self._open.remove(id(site))
        return cases

    def _below(self, site: Site, schema: Schema, *conditions: Schema) -> list[_Case]:
        inner = site.document.sites.get(schema)
        if inner is None:
            return [_Case(conditions)]
        if self._keyword in active_keywords(inner):
            return [_Case(conditions, everything=True)]
        return [_Case(conditions) + case for case in self._cases(inner)]

    def _own(self, site: Site, keywords: set[str]) -> _Case:
        if self._keyword == "unevaluatedItems":
            prefix, rest = positions(site, keywords) if keywords & {"items", "prefixItems"} else ([], None)
            contained = (site.child("contains"),) if "contains" in keywords and site.draft != 2019 else ()
            return _Case(everything=rest is not None, first_items=len(prefix), contained=contained)
        if keywords.isdisjoint({"properties", "patternProperties", "additionalProperties"}):
            return _NOTHING
        members = self._reader.members(site)
        patterns = tuple(keys for keys, _ in members.patterns)
        return _Case((), members.additional is not None, frozenset(members.properties), patterns)

    def _choices(self, site: Site, keywords: set[str]) -> Iterator[list[_Case]]:
        """For each subschema that applies to the same value, the ways in which it can evaluate."""
        for keyword in sorted(keywords):
            if keyword in REFERENCES:
                yield self._below(site, site.referred(keyword))
            elif keyword == "allOf":
                yield from (self._below(site, part) for part in listed(site, keyword))
            elif keyword == "anyOf":
                yield from ([_NOTHING, *self._below(site, part, part)] for part in listed(site, keyword))
            elif keyword == "oneOf":
                yield [case for part in listed(site, keyword) for case in self._below(site, part, part)]
            elif keyword == "if":
                condition, then, otherwise = branches(site)
                held = [
                    a + b for a in self._below(site, condition, condition) for b in self._below(site, then)
                ]
                yield held + self._below(site, otherwise, ~condition)
            elif keyword == "dependentSchemas":
                for name in mapping(site, keyword):
                    yield [_NOTHING, *self._below(site, site.child(keyword, name), has_key(name))]
