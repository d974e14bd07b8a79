"""Everything that the engine remembers, how large it is, and what goes first when there is too much.

    _shortest: Table[Language, str] = Table(PROCESS, entry_bytes=120, item_bytes=1)

    text = _shortest[language]  # None if it is not there
    if text is None:
        text = search(language)
        _shortest.put(language, text, items=len(text))

A `Table` belongs to a `Cache`: that of the process, of a vocabulary, or of one constraint. A `Ceiling` keeps
their sum under `max_cache_bytes` by dropping what was used least lately.

Any entry may vanish at any moment, and that never changes a result. A value that is built again is equal to
the old one but not identical, so never take "not identical" for "different".

Tables need no lock, since a value is published only when it is finished, in one dictionary operation.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from nobody_sampler.work import spend

_K = TypeVar("_K")
_V = TypeVar("_V")
_clock = itertools.count()


class Holder(Protocol):
    """An object that keeps remembered values in its own attributes, where a table would be too slow."""

    def forget(self) -> None: ...


class Table(dict[_K, _V | None]):
    """A dictionary that charges its cache for each entry, and for each item within an entry.

    `table[key]` gives None for a key that is not there. It also looks among the older entries (see
    `Cache.age`). A constraint's tables have none of those, so the quicker `get` does as well for them.
    """

    __slots__ = ("_cache", "_entry_bytes", "_item_bytes", "_items", "_older")

    def __init__(self, cache: Cache, entry_bytes: int, item_bytes: int = 0) -> None:
        self._cache, self._entry_bytes, self._item_bytes = cache, entry_bytes, item_bytes
        self._items: dict[_K, int] = {}  # only of the large entries
        self._older: tuple[dict[_K, _V | None], dict[_K, int]] | None = None
        cache.tables.append(self)

    def put(self, key: _K, value: _V, items: int = 0) -> _V:
        if (size := items * self._item_bytes) > self._entry_bytes:
            self._items[key] = items
        self._cache.size += self._entry_bytes + size
        self[key] = value
        return value

    def remove(self, key: _K) -> _V | None:
        if (value := self.pop(key, None)) is not None:
            self._cache.size -= self._entry_bytes + self._items.pop(key, 0) * self._item_bytes
        return value

    def __missing__(self, key: _K) -> _V | None:
        if (older := self._older) is None or (value := older[0].pop(key, None)) is None:
            return None
        return self.put(key, value, older[1].get(key, 0))

    def age(self) -> None:
        self._older, self._items = (self.copy(), self._items), {}
        self.clear()

    def drop_older(self) -> None:
        self._older = None


class LatestTable(Table[_K, _V]):
    """Keeps only the entries that were put last, since every object lengthens a full collection."""

    __slots__ = ("_most",)

    def __init__(self, cache: Cache, entry_bytes: int, item_bytes: int, most: int) -> None:
        super().__init__(cache, entry_bytes, item_bytes)
        self._most = most

    def put(self, key: _K, value: _V, items: int = 0) -> _V:
        self.remove(key)
        super().put(key, value, items)
        self._items[key] = items
        for old in list(self)[: -self._most] if len(self) > self._most else ():
            self.remove(old)
        return value


class Cache:
    """Some tables and holders, with an estimate of their size in bytes.

    A constraint's cache has a parent. It is counted with that, and dies with the constraint.
    """

    def __init__(self, parent: Cache | None = None) -> None:
        self.size = self.older_size = 0
        self.last_used = next(_clock)
        self.tables: list[Table[Any, Any]] = []
        self._holders: list[Holder] = []
        # Not a WeakSet, which cannot be listed while another thread adds to it.
        self._children: set[weakref.ref[Cache]] = set()
        if parent is not None:
            parent._children.add(weakref.ref(self, parent._children.discard))

    def hold(self, holder: Holder | None, size: int) -> None:
        """Count `size` bytes that an object keeps. Name the object the first time, and give None after."""
        if holder is not None:
            self._holders.append(holder)
        self.size += size

    def touch(self) -> None:
        self.last_used = next(_clock)

    def children(self) -> list[Cache]:
        return [child for reference in self._children.copy() if (child := reference()) is not None]

    def age(self) -> None:
        """Drop the older entries, and make the others older. One that is read again becomes recent again.

        Holders and children are emptied. They are quick to refill from the tables, and doing so is what
        shows which entries are still in use.
        """
        holders, self._holders = self._holders, []
        self.size, self.older_size = 0, self.size
        for table in self.tables:
            table.age()
        for holder in (*holders, *self.children()):
            holder.forget()

    def drop_older(self) -> None:
        self.older_size = 0
        for table in self.tables:
            table.drop_older()

    def forget(self) -> None:
        self.age()
        self.drop_older()


class Ceiling:
    """Keeps some caches, with their children, under a size."""

    def __init__(self, limit: int, *caches: Cache) -> None:
        self._limit = limit * 3 // 4  # the estimates miss garbage, and the gaps in the allocator's memory
        self._caches = caches
        self._children_size = self._countdown = 0

    def enforce(self) -> None:
        self._countdown -= 1
        if self._countdown < 0:  # adding up the children takes time, so do it now and then
            children = self._children()
            self._children_size = sum(child.size for child in children)
            self._countdown = max(len(children), min(64, self._limit >> 20))
        recent = older = 0
        for cache in self._caches:
            recent, older = recent + cache.size, older + cache.older_size
        if recent > self._limit // 2:
            max(self._caches, key=lambda cache: cache.size).age()
            self._countdown = 0
        if recent + older + self._children_size > self._limit:
            self._make_room()

    def _children(self) -> list[Cache]:
        return [child for cache in self._caches for child in cache.children()]

    def _make_room(self) -> None:
        """Go down to three quarters of the limit, so that this is not needed again at once."""
        children = sorted(self._children(), key=lambda child: child.last_used)
        excess = sum(cache.size + cache.older_size for cache in (*self._caches, *children))
        excess -= self._limit * 3 // 4
        for cache in self._caches:
            if excess > 0:
                excess -= cache.older_size
                cache.drop_older()
        for child in children:
            if excess > 0:
                excess -= child.size
                child.forget()
        self._countdown = 0


class Interner(Table[Hashable, Any]):
    """`intern(kind, *fields)` gives the one `kind(*fields)`, so that all its users share its caches."""

    __slots__ = ()

    def intern(self, kind: Callable[..., _V], *fields: Hashable) -> _V:
        found: _V | None = self[key := (kind, *fields)]
        if found is None:
            spend(2)
            found = self.put(key, kind(*fields))
        return found


PROCESS = Cache()  # languages, lexemes and nodes, which depend on no vocabulary
intern = Interner(PROCESS, entry_bytes=260).intern
