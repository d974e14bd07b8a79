"""Tables that remember finished values, and can forget them all at any moment.

Forgetting never changes a result: a value built again is equal to the old one, though no longer
identical, which costs some sharing and nothing else. So code must never read a table and rely on
finding the key there again, nor take "not identical" for "different".

Threads need no lock. A value is published only when it is finished, in one dictionary operation.
"""

from __future__ import annotations

import weakref
from typing import Any, Protocol


class Forgetful(Protocol):
    def forget(self) -> None: ...


class Memo:
    """A group of tables with one estimate of their size in bytes, which their users keep up.

    A memo with a parent is counted and emptied with it, and dies with whatever owns it.
    """

    def __init__(self, parent: Memo | None = None) -> None:
        self.size = 0
        self._tables: list[dict[Any, Any]] = []
        self._holders: list[Forgetful] = []
        # Not a WeakSet: one cannot be listed while another thread adds to it, and a lock could be asked
        # for by a finaliser while it is held.
        self._children: set[weakref.ref[Memo]] = set()
        if parent is not None:
            parent._children.add(weakref.ref(self, parent._children.discard))

    def table(self) -> dict[Any, Any]:
        """A new table that `forget` empties."""
        table: dict[Any, Any] = {}
        self._tables.append(table)
        return table

    def hold(self, holder: Forgetful, size: int) -> None:
        """Note an object that keeps `size` bytes of remembered values in its own attributes."""
        self._holders.append(holder)
        self.size += size

    def children(self) -> list[Memo]:
        return [child for reference in self._children.copy() if (child := reference()) is not None]

    def forget(self) -> None:
        holders, self._holders = self._holders, []
        self.size = 0
        for table in self._tables:
            table.clear()
        for holder in (*holders, *self.children()):
            holder.forget()


class Ceiling:
    """Empties some memos, with their children, before together they pass a size."""

    def __init__(self, limit: int, *memos: Memo) -> None:
        self._limit = limit * 3 // 4  # the estimates miss garbage, and the gaps in the allocator's memory
        self._memos = memos
        self._children_size = 0
        self._countdown = 0

    def enforce(self) -> None:
        self._countdown -= 1
        if self._countdown < 0:  # adding up the children takes time, so do it now and then
            children = [child for memo in self._memos for child in memo.children()]
            self._children_size = sum(child.size for child in children)
            self._countdown = max(len(children), min(64, self._limit >> 20))
        size = self._children_size
        for memo in self._memos:
            size += memo.size
        if size > self._limit:
            self._children_size = 0
            for memo in self._memos:
                memo.forget()


SHARED = Memo()  # languages, terminals and nodes, which depend on no vocabulary
