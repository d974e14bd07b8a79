"""Equal constraints have one fragment, and so share their masks.

A server builds a constraint for each request and then drops it, so a fragment must outlive its constraint for
a while. Each is thousands of objects for the garbage collector to walk, though, and many never come again. So
we keep only the last two small ones that were used once, and more of those that have come back.
"""

import weakref
from collections.abc import Callable, Hashable

from nobody_sampler.caches import PROCESS, LatestTable, Table
from nobody_sampler.masking.parsing import Fragment

_MOST_KEPT = {False: 2, True: 64}  # by whether the fragment had been asked for before
_LARGEST_KEPT_AT_ONCE = 100_000  # characters of source

_alive: weakref.WeakValueDictionary[Hashable, Fragment] = weakref.WeakValueDictionary()
_seen: Table[int, bool] = Table(PROCESS, 80)
_kept = {
    again: LatestTable[Hashable, Fragment](PROCESS, 20_000, 50, most) for again, most in _MOST_KEPT.items()
}


def shared_fragment(
    owner: object, key: Hashable, source_size: int, build: Callable[[], Fragment]
) -> Fragment:
    fragment = _alive.get(key) or _alive.setdefault(key, build())
    again = bool(_seen[hash(key)])
    _seen.put(hash(key), True)
    weakref.finalize(owner, _keep, key, fragment, source_size, again).atexit = False
    return fragment


def _keep(key: Hashable, fragment: Fragment, source_size: int, again: bool) -> None:
    if again or source_size <= _LARGEST_KEPT_AT_ONCE:
        _kept[again].put(key, fragment, source_size)
