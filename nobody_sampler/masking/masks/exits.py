"""What is left of the tokens that go on past a lexeme's end, in the trie or on its way into lanes.

After `.`, 6,000 tokens go on, nearly all with a letter. If only a digit may follow, none needs a lane.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.caches import Cache, Table
from nobody_sampler.masking.automata import ByteSet, bit_table
from nobody_sampler.vocabulary.trie import Nodes, Trie
from nobody_sampler.work import spend

from .lanes import Lanes
from .token_mask import TokenMask
from .token_sets import TokenSet, words_of

_FEWEST_WIDE = 1000  # tokens below a frontier, for it to stay in the trie
_MANY_RESTS = 1000  # fewer are always laid out together, so that all their users share the streams
_FEW_WANTED = 1 / 8  # of more, up to this share gets lanes of its own

Frontier = bytes
"""Some nodes of the trie. It stands for the tokens below them, with the bytes above already read.

The nodes are packed as an array of int32, which is equal by value and invisible to the garbage collector.
"""
ROOT: Frontier = array("i", [0]).tobytes()


class Leftovers:
    """The rests of some tokens, which are laid out in lanes only if what follows can begin one of them.

    Attributes:
        size: about how many bytes it takes.
    """

    __slots__ = ("_all", "_exits", "_next_bytes", "_starts", "size")

    def __init__(self, exits: Exits, tokens: Nodes, depths: Nodes) -> None:
        self._exits, trie = exits, exits.trie
        self._next_bytes = trie.text.take(trie.starts.take(tokens) + depths).tobytes()
        self._starts = tokens * trie.longest + depths
        self._all: Lanes | None = None
        self.size = 400 + 9 * len(tokens)

    def lanes(self, first_bytes: ByteSet) -> tuple[Lanes | None, bool]:
        """Lanes with at least the rests that begin so, or None if none does; and whether they hold all."""
        flags = self._next_bytes.translate(bit_table(first_bytes))
        if 1 not in flags:
            return None, False
        if len(flags) > _MANY_RESTS and flags.count(1) < len(flags) * _FEW_WANTED:
            return self._exits.lanes(self._starts[np.frombuffer(flags, np.bool_)]), False
        if self._all is None:
            self._all = self._exits.lanes(self._starts)
        return self._all, True


Marked = tuple[Lanes, int]  # some places in lanes
Rest = Frontier | Leftovers | Marked  # what is left of some tokens


class Exits:
    """Makes and remembers the leftovers and the lanes of one vocabulary."""

    def __init__(self, trie: Trie, cache: Cache) -> None:
        self.trie, self._cache = trie, cache
        self._below: Table[Frontier, Leftovers] = Table(cache, 100, 1)
        self._lanes: Table[bytes, Lanes] = Table(cache, 2500, 12)

    def for_lanes(self, rest: Rest, inside: TokenSet | None) -> Sequence[Rest]:
        """The same as leftovers, without the tokens whose bits are `inside`. Very many stay in the trie."""
        if not isinstance(rest, bytes):
            return (rest,)
        if inside is None and (known := self._below[rest]):
            return (known,)
        trie, nodes = self.trie, np.frombuffer(rest, np.int32)
        most, counts = max(len(trie.node_of) // 6, _FEWEST_WIDE), trie.count_below.take(nodes)
        if counts.item(at := int(counts.argmax())) > most:  # such as a space, which all grammars share
            others = rest[: 4 * at] + rest[4 * at + 4 :]
            return nodes[at].tobytes(), *(self.for_lanes(others, inside) if others else ())
        is_level = trie.depths[nodes[0]] == trie.depths[nodes[-1]]
        if counts.sum() > (most if is_level else 30 * most):  # else most are inside, as after a name
            return (rest,)
        flags = None if inside is None else TokenMask(words_of(inside)).flags(len(trie.node_of))
        if (found := self.leftovers(*trie.below(nodes), flags)) is None:
            return ()
        return (found if inside else self._below.put(rest, found, found.size),)

    def leftovers(self, tokens: Nodes, depths: Nodes, inside: NDArray[np.bool_] | None) -> Leftovers | None:
        """What is left of some tokens from those depths on, unless they are `inside`; None if nothing is."""
        spend(10 + len(tokens) // 100)
        if inside is not None:
            left = (~inside.take(tokens)).nonzero()[0]
            tokens, depths = tokens.take(left), depths.take(left)
        return Leftovers(self, tokens, depths) if len(tokens) else None

    def lanes(self, starts: Nodes) -> Lanes:
        starts = np.sort(starts)
        lanes = self._lanes[key := starts.tobytes()]
        if lanes is None:
            lanes = Lanes(self.trie, starts, self._cache)
            self._lanes.put(key, lanes, lanes.size)
        return lanes
