"""Follow a beam search, which reorders, copies and drops rows without notice.

Each row's moment comes from the one that stood for the same tokens, less the last, in the step before. The
scores are log-probabilities, and the search itself picks from what the steps and the judges leave of them.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.config import SamplerConfig
from nobody_sampler.errors import TokenRejectedError
from nobody_sampler.runtimes.calls import Call
from nobody_sampler.runtimes.following import Hook, Ids, not_our_call, started, text_tokens
from nobody_sampler.runtimes.room import within
from nobody_sampler.sampling.answers import Answer, answer_at
from nobody_sampler.sampling.picking import judges_of, options
from nobody_sampler.sampling.record import Moment, Steered
from nobody_sampler.vocabulary import Vocabulary

# A search starts all beams but the first at -1e9, and gives that score to the empty rows of its result too.
# Lifted a little, those beams fill the surplus rows with copies of valid texts.
_SPARE_BEAM_LIFT = 1e9 - 1e6


class _Tree:
    """All the beams that have grown from one prompt."""

    def __init__(
        self, config: SamplerConfig, vocabulary: Vocabulary, prompt: Ids, pad_ids: Collection[int]
    ) -> None:
        self.setup, self.start = started(config, vocabulary, prompt, pad_ids)
        self.judges = judges_of(self.setup)
        self.next: dict[tuple[Moment, int], Moment] = {}
        self._steered: dict[Moment, dict[int, Steered]] = {}
        self._refused: dict[Moment, int] = {}

    def shifted(self, now: Moment, logits: Any, most_taken: int) -> NDArray[np.float32]:
        """What a beam may go on with. Under a budget, only the `most_taken` best are judged and kept."""
        setup = self.setup
        raw, width = setup.read(now, logits)
        best = most_taken if setup.guide is not None and setup.guide.budget is not None else None
        shifted, steered = options(setup, self.judges, now, raw, width, best)
        if steered:
            self._steered[now] = steered
        if (mask := setup.mask(now)) is not None and (wanted := int(raw.argmax())) not in mask:
            self._refused[now] = wanted
        return shifted

    def after(self, now: Moment | None, token: int) -> Moment | None:
        """A finished beam stays as it is. None stands for one that is kept only to fill a row."""
        if now is None or now.finish is not None:
            return now
        if (now, token) not in self.next:
            with suppress(TokenRejectedError):  # fewer tokens were allowed than there are beams
                steered = self._steered.get(now, {}).get(token)
                self.next[now, token] = self.setup.after(now, token, steered, self._refused.get(now))
        return self.next.get((now, token))

    def last(self, tokens: list[int]) -> Moment:
        """Where these tokens lead, up to the first that is not allowed."""
        now = self.start
        for token in tokens:
            if (after := self.after(now, token)) is None:
                break
            now = after
        return now

    def has_reached(self, tokens: list[int]) -> bool:
        """True if a beam has stood at these tokens."""
        now: Moment | None = self.start
        for token in tokens:
            now = self.next.get((now, token)) if now else None
        return now is not None


class _Search:
    """One call's trees, and the moments of its last rows."""

    def __init__(self, trees: list[_Tree], prompts: Ids) -> None:
        self.trees, self.prompts = trees, prompts
        self.rows: dict[tuple[int, bytes], Moment | None] = {}  # by prompt and history
        self.steps = 1


class Beams(Hook[_Search]):
    def reset(self, call: Call) -> None:
        """Take the next histories as the start of a new search."""
        call.notes.pop(self, None)

    def shift(self, histories: Ids, scores: Any, call: Call, beams: int) -> NDArray[np.float32]:
        """The scores after the constraint and the shift steps. Each prompt has `beams` rows in a run."""
        search = self._moved(histories, call, beams)
        ends, shifted = list(self.vocabulary.eos_ids), np.full(scores.shape, -np.inf, np.float32)
        for index, (row, history, logits) in enumerate(zip(shifted, histories, scores, strict=True)):
            tree, now = search.trees[index // beams], search.rows[index // beams, history.tobytes()]
            if now is None or now.finish is not None:
                row[ends] = logits[ends]
            else:
                row[:] = tree.shifted(now, logits, (1 + len(ends)) * len(histories))
        if search.steps == 1 and self.config.constraint is not None:
            shifted[np.arange(len(shifted)) % beams > 0] += _SPARE_BEAM_LIFT
        return shifted

    def _moved(self, histories: Ids, call: Call, beams: int) -> _Search:
        """The call's search, with its rows at these histories."""
        search: _Search | None = call.notes.get(self)
        rows = [(index // beams, history) for index, history in enumerate(histories)]
        if search is not None and all((at, each[:-1].tobytes()) in search.rows for at, each in rows):
            search.rows = {
                (at, each.tobytes()): search.trees[at].after(
                    search.rows[at, each[:-1].tobytes()], int(each[-1])
                )
                for at, each in rows
            }
            search.steps += 1
            return search
        config, prompts = within(self.config, self.vocabulary, call.room), histories[::beams].copy()
        search = _Search(
            [_Tree(config, self.vocabulary, prompt, self.pad_ids) for prompt in prompts], prompts
        )
        search.rows = {(at, each.tobytes()): search.trees[at].start for at, each in rows}
        return self.begin(call, search)

    def answers(self, histories: Ids) -> list[Answer]:
        """The answer in each row of a search's result, which has as many rows for each prompt."""
        for search in self.latest():
            count, length = search.prompts.shape
            if len(histories) % count:
                continue
            prompts = np.arange(count).repeat(len(histories) // count)
            trees, rows = [search.trees[at] for at in prompts], histories[:, length:].tolist()
            if not np.array_equal(histories[:, :length], search.prompts[prompts]):
                rows = [self._restored(search, bare) for bare in histories.tolist()]
                if not all(tree.has_reached(row[:-1]) for tree, row in zip(trees, rows, strict=True)):
                    continue
            return [answer_at(tree.setup, tree.last(row)) for tree, row in zip(trees, rows, strict=True)]
        raise not_our_call()

    def _restored(self, search: _Search, bare: list[int]) -> list[int]:
        """Put back the end token, which Whisper leaves out of its result along with the prompt."""
        ends = self.vocabulary.eos_ids
        tokens = text_tokens(bare, {*ends, *self.pad_ids})
        return tokens if len(tokens) == search.steps else [*tokens, ends[0]]
