"""Go back for a call that has no marker, and that named a tool which does not exist.

In Llama 3's format, `{"name": "Alice", "age": 3}` is text, so the mask lets any name pass. Once the text goes
on as `{"name": "get_wether", "parameters":`, it was a call. The mask refuses that last token, and the model
picks again from the start, under the masks of a turn that must call.
"""

from __future__ import annotations

import weakref

from nobody_sampler.constraints import ToolCalls
from nobody_sampler.masking.languages import EMPTY, derivative
from nobody_sampler.sampling.judges import best_of
from nobody_sampler.sampling.record import Errand, Moment
from nobody_sampler.sampling.run import Run
from nobody_sampler.steps.weights import Floats

_LONGEST_HEAD = 512  # bytes


class UnmarkedCalls:
    """A reviser for a run that has not begun."""

    def __init__(self, run: Run, calls: ToolCalls) -> None:
        self._run: Run = weakref.proxy(run)
        self._setup, self._start, self._calls = run.setup, run.now, calls

    def _is_call(self, now: Moment, more: bytes = b"") -> bool | None:
        """Whether the text, with `more` added, starts as a call does. None while it still may."""
        head = self._calls._allowed.heads
        for char in (self._setup.written(now, 0, _LONGEST_HEAD) + more).decode(errors="ignore").lstrip():
            head = derivative(head, ord(char))
            if head.nullable or head is EMPTY:
                return head.nullable
        return None if now.size < _LONGEST_HEAD else False

    def settled(self, now: Moment) -> int:
        return self._start.count if self._is_call(now) is None else now.count

    def revise(self, picked: Moment, row: Floats) -> Errand[Moment | None]:
        setup, before, vocabulary = self._setup, picked.before, self._setup.vocabulary
        if (
            picked.refused is None
            or before is None
            or vocabulary is None
            or self._is_call(before) is not None
        ):
            return None
        if not self._is_call(before, vocabulary.texts[picked.refused]) or self._is_call(picked):
            return None
        matcher = self._calls.replace(choice="required").compile(vocabulary).matcher(setup.end_ids)
        now, tokens = self._start.back_to(0), list[int]()
        for moment in before.generated():  # as far as a call to a real tool starts alike
            if moment.token not in matcher.mask():
                break
            matcher.accept(moment.token)
            now = moment
            tokens.append(moment.token)
        if now.count < self._start.count:  # the name is the prefill's
            return None
        while not self._is_call(now):
            token = best_of((yield tokens.copy()), matcher.mask())
            if (after := self._run.written(now, token)) is None or after.finish is not None:
                return after
            matcher.accept(token)
            now = after
            tokens.append(token)
        return now
