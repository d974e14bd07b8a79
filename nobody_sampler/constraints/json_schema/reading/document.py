"""A schema document: its draft, its references, and the place of each schema in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from referencing import Registry, Specification
from referencing import jsonschema as dialects
from referencing.exceptions import NoSuchAnchor, Unresolvable

from nobody_sampler.errors import ConstraintError, UnsupportedError
from nobody_sampler.work import spend

from ..values.formula import Deferred
from ..values.shapes import ANY_VALUE, NO_VALUE, Schema
from .arguments import REFERENCES, as_object, closed
from .dialects import Dialect, number_in, respelled

ANY_DRAFT = 0  # no "$schema": 2020-12, still reading the older spellings
_DIALECTS: dict[int, Specification[Any]] = {
    ANY_DRAFT: dialects.DRAFT202012,
    4: dialects.DRAFT4,
    6: dialects.DRAFT6,
    7: dialects.DRAFT7,
    2019: dialects.DRAFT201909,
    2020: dialects.DRAFT202012,
}
_DRAFT_URI = re.compile(
    r"https?://json-schema\.org/(?:draft-0(\d)|draft/(2019|2020)-\d\d)/(?:hyper-)?schema#?"
)
_NO_BASE = "urn:nobody-sampler:schema"  # the dynamic scope skips a resource whose URI is empty
# `referencing` trusts that a document is valid, and these are how it fails on one that is not.
_MALFORMED = (AttributeError, TypeError, ValueError, LookupError)
HOLD_BY_NAME = {
    "$defs",
    "definitions",
    "properties",
    "patternProperties",
    "dependencies",
    "dependentSchemas",
}
HOLD_DIRECTLY = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
}


def subschemas(contents: dict[str, Any]) -> list[dict[str, Any]]:
    parts: list[Any] = []
    for keyword, value in contents.items():
        if keyword in HOLD_BY_NAME and isinstance(value, dict):
            parts += value.values()
        elif keyword in HOLD_DIRECTLY:
            parts += value if isinstance(value, list) else [value]
    return [part for part in parts if isinstance(part, dict)]


def _own_id(contents: Any, draft: int) -> str | None:
    """The base address that a schema sets. One that starts with "#" only names the schema."""
    given = contents.get("id" if draft == 4 else "$id") if isinstance(contents, dict) else None
    return _DIALECTS[draft].id_of(contents) if isinstance(given, str) and not given.startswith("#") else None


def _specification(draft: int) -> Specification[Any]:
    """A draft for `referencing`, whose own trip over mixed `dependencies` and the older spellings."""
    dialect = _DIALECTS[draft]
    namers = [dialect, dialects.DRAFT7] if draft == ANY_DRAFT else [dialect]
    return Specification(  # type: ignore[call-arg]
        name=dialect.name,
        id_of=lambda contents: _own_id(contents, draft),
        subresources_of=subschemas,
        anchors_in=lambda _, contents: [anchor for namer in namers for anchor in namer.anchors_in(contents)],
        maybe_in_subresource=dialect.maybe_in_subresource,
    )


_SPECIFICATIONS = {draft: _specification(draft) for draft in _DIALECTS}


@dataclass(slots=True)
class Site:
    """One schema object in the document, with what its references resolve against.

    Attributes:
        written: the object as it stands in the document.
        contents: its keywords in their standard spelling.
    """

    document: Document
    written: dict[str, Any]
    contents: dict[str, Any]
    draft: int
    resolver: Any

    def read(self) -> Schema:
        return self.document.read(self)

    def pointer(self, *keys: str | int) -> str:
        return self.document.pointer_to(self.written) + "".join(f"/{escaped(key)}" for key in keys)

    def invalid(self, keyword: str, expected: str, *keys: str | int) -> ConstraintError:
        found = self.contents[keyword]
        for key in keys:
            found = found[key]
        is_quoted_number = "number" in expected and number_in(found) is not found
        return ConstraintError(
            f'"{keyword}" needs {expected} here, not {found!r:.80}.',
            place=self.pointer(keyword, *keys),
            remedy='Remove the quotes, or pass dialect="lenient".'
            if is_quoted_number
            else "Correct the value, or remove the keyword.",
        )

    def child(self, keyword: str, *keys: str | int) -> Schema:
        """The subschema at a path below this one."""
        contents = self.contents[keyword]
        for key in keys:
            contents = contents[key]
        if not isinstance(contents, dict | bool):
            raise self.invalid(keyword, "a schema (an object, true or false)", *keys)
        return self.document.schema(contents, self.draft, self.resolver, enter=True)

    def referred(self, keyword: str) -> Schema:
        reference = self.contents[keyword]
        if not isinstance(reference, str):
            raise self.invalid(keyword, "a string")
        spend(20)
        try:
            contents, resolver = self.document.look_up(self, keyword, reference)
        except (Unresolvable, *_MALFORMED):
            if reference.startswith("#"):
                raise ConstraintError(
                    f'"{keyword}" points to {reference!r}, and the document has nothing there.',
                    place=self.pointer(keyword),
                    remedy='Add the definition, or correct the path. An "$id" above changes what "#" is.',
                ) from None
            raise UnsupportedError(
                f'"{keyword}" points outside the document, to {reference!r}, and we never fetch anything.',
                place=self.pointer(keyword),
                remedy='Copy that schema into "$defs", keeping its "$id".',
            ) from None
        if not isinstance(contents, dict | bool):
            raise self.invalid(keyword, "a reference to a schema")
        return self.document.schema(contents, self.draft, resolver, enter=False)


class Document:
    def __init__(self, root: Any, text: str, dialect: Dialect, read: Callable[[Site], Schema]) -> None:
        """`text` is `root` as JSON, and `read` turns the keywords at a site into a formula."""
        self._root = root = as_object(root) if dialect == "tool" else root
        self.dialect, self.read = dialect, read
        self._schemas: dict[Hashable, Deferred] = {}
        self.sites: dict[Schema, Site] = {}
        self._dynamic = '"$dynamicAnchor"' in text or '"$recursiveAnchor"' in text
        draft = self._draft_of(root, ANY_DRAFT)
        resolver = self._root_resolver(draft) if 'ef"' in text else None  # "$ref", "$dynamicRef"...
        self.root = self.schema(root, draft, resolver, enter=False)
        if dialect == "tool" and (site := self.sites.get(self.root)):
            site.contents = closed([each.contents for each in _about_the_same_value(site)])

    def _root_resolver(self, draft: int) -> Any:
        resource = _SPECIFICATIONS[draft].create_resource(self._root)
        base = _own_id(self._root, draft) or (_NO_BASE if self._dynamic else "")
        registry: Registry[Any] = Registry().with_resource(base, resource)
        return registry.resolver(base.rstrip("#"))

    def schema(self, contents: dict[str, Any] | bool, draft: int, resolver: Any, enter: bool) -> Schema:
        if isinstance(contents, bool) or not contents:
            return NO_VALUE if contents is False else ANY_VALUE
        if "$schema" in contents:
            draft = self._draft_of(contents, draft)
        if enter and resolver is not None and _own_id(contents, draft):
            try:
                resolver = resolver.in_subresource(_SPECIFICATIONS[draft].create_resource(contents))
            except ValueError:
                site = Site(self, contents, contents, draft, resolver)
                raise site.invalid("id" if draft == 4 else "$id", "a URI") from None
        key = (id(contents), self._scope(resolver)) if self._dynamic else id(contents)
        schema = self._schemas.get(key)
        if schema is None:
            standard = contents if self.dialect == "standard" else respelled(contents)
            site = Site(self, contents, standard, draft, resolver)
            schema = self._schemas[key] = Deferred(site)
            self.sites[schema] = site
        return schema

    def _scope(self, resolver: Any) -> Hashable:
        """The resources entered so far, outermost first, which is all that a dynamic reference can see."""
        uris = [uri for uri, _ in resolver.dynamic_scope()] if resolver is not None else []
        return tuple(dict.fromkeys(reversed(uris)))

    def look_up(self, site: Site, keyword: str, reference: str) -> tuple[Any, Any]:
        if keyword == "$recursiveRef":
            resolved = dialects.lookup_recursive_ref(site.resolver)
        else:
            resolved = site.resolver.lookup(reference)
        address, _, anchor = reference.partition("#")
        if keyword == "$ref" and self._dynamic and anchor and not anchor.startswith("/"):
            resolved = _static_anchor(site, address, anchor) or resolved
        return resolved.contents, resolved.resolver

    def _draft_of(self, contents: Any, inherited: int) -> int:
        uri = contents.get("$schema") if isinstance(contents, dict) else None
        match = _DRAFT_URI.fullmatch(uri) if isinstance(uri, str) else None
        if match is None:
            return inherited
        draft = int(match[1] or match[2])
        if draft < 4:
            raise UnsupportedError(
                f'"$schema" names draft {draft}, whose keywords mean other things.',
                place=self.pointer_to(contents) + "/$schema",
                remedy="Convert the schema to draft 4 or later.",
            )
        return 4 if draft == 5 else draft if draft in _SPECIFICATIONS else inherited

    @cached_property
    def _pointers(self) -> dict[int, str]:
        pointers, pending = {}, [("#", self._root)]
        while pending:
            pointer, value = pending.pop()
            if isinstance(value, dict | list):
                pointers[id(value)] = pointer
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += [(f"{pointer}/{escaped(key)}", item) for key, item in items]
        return pointers

    def pointer_to(self, contents: Any) -> str:
        return self._pointers.get(id(contents), "#")  # the items of "list[int]" stand nowhere


def _about_the_same_value(root: Site) -> list[Site]:
    """The root, its branches and the targets of its references, at any depth."""
    sites, seen = [root], {id(root)}
    for site in sites:
        below = [site.referred(keyword) for keyword in REFERENCES if keyword in site.contents]
        below += [site.child(keyword) for keyword in ("if", "then", "else") if keyword in site.contents]
        for keyword in ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"):
            inner = site.contents.get(keyword)
            entries = (
                inner.items()
                if isinstance(inner, dict)
                else enumerate(inner)
                if isinstance(inner, list)
                else ()
            )
            below += [site.child(keyword, key) for key, each in entries if isinstance(each, dict)]
        for found in map(site.document.sites.get, below):
            if found is not None and id(found) not in seen:
                seen.add(id(found))
                sites.append(found)
    return sites


def _static_anchor(site: Site, address: str, name: str) -> Any:
    """`referencing` follows a dynamic anchor even from "$ref", which must take the nearest one."""
    resource = site.resolver.lookup(address + "#")
    found = _SPECIFICATIONS[site.draft].create_resource(resource.contents)
    base = found.id() or ""
    try:
        anchor = Registry().with_resource(base, found).anchor(base, name).value
    except NoSuchAnchor:
        return None
    return type(resource)(contents=anchor.resource.contents, resolver=resource.resolver)


def escaped(key: str | int) -> str:
    return str(key).replace("~", "~0").replace("/", "~1")
