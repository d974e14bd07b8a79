"""Under `may_shorten(places)`: when the reserve was too small after all, go back and shorten them further.

Say `/summary` took 60 tokens and the text was then cut off in `/email`. The run goes back to the summary's
30th token and closes it there; if that does not do, to its 15th; and so on, until nothing is left to give.
"""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter

from nobody_sampler.constraints.parts import byte_offsets, is_covered
from nobody_sampler.errors import LimitError
from nobody_sampler.sampling.record import Errand, Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps.weights import Floats

_REACH = 1024  # it goes back only among the budget's last so many tokens, so that a long reply still streams


class Shortening:
    """A reviser. From the first token that lies in one of the places, nothing is settled until the end.

    It never goes back behind `start`, so a prefill stays whole.
    """

    def __init__(self, setup: Setup, start: Moment, max_tokens: int, places: tuple[str, ...]) -> None:
        self._setup, self._places, self._earliest = setup, places, max(max_tokens - _REACH, start.count)
        self._has_reached_a_place = False

    def settled(self, now: Moment) -> int:
        if now.count > self._earliest and not self._has_reached_a_place:
            inside = self._inside(now)
            self._earliest, self._has_reached_a_place = (
                (inside[0].count - 1, True) if inside else (now.count, False)
            )
        return min(now.count, self._earliest)

    def revise(self, picked: Moment, row: Floats) -> Errand[Moment | None]:
        yield from ()
        setup = self._setup
        inside = self._inside(picked) if picked.finish == "length" else []
        if not (
            inside := [each for each in inside if setup.deadline is None or each.count <= setup.deadline]
        ):
            return None
        back = inside[len(inside) // 2].before
        assert back is not None
        setup.deadline = back.count
        return back

    def _inside(self, now: Moment) -> list[Moment]:
        """The moments, not yet settled, whose token ends inside one of the places."""
        setup = self._setup
        while now.before is not None and now.token in setup.end_ids:
            now = now.before
        assert setup.guide and setup.constraint and now.position
        try:
            text, _ = setup.guide.decisions(now.position, (), setup.spelled)
            parts = [
                part for part in setup.constraint.parts(text).walk() if part.kind not in ("key", "reasoning")
            ]
        except LimitError:  # its ending is too long to write out
            return []
        offsets, moments, found = byte_offsets(text), now.generated(self._earliest), set[Moment]()
        dropped = now.size - len(setup.written(now))  # a first space, where the decoder drops one
        for part in parts:
            if any(is_covered(pointer, self._places) for pointer in part.pointers()):
                start, end = (offsets[at] + dropped + 1 for at in (part.start, part.end))
                first, last = (bisect_left(moments, size, key=attrgetter("size")) for size in (start, end))
                found.update(moments[first:last])
        return sorted(found, key=attrgetter("count"))
