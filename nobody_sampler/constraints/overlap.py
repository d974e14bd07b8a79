"""Which of some languages share a string: for warnings about terminals and `patternProperties`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import Any

from nobody_sampler.errors import LimitError
from nobody_sampler.limits import Limits
from nobody_sampler.masking.languages import Language, partition, states
from nobody_sampler.work import Work, spend

_MOST_STATES = 300


def overlaps(languages: Sequence[Language], limits: Limits) -> list[tuple[int, int, str]]:
    """Pairs of indexes, each with a shortest string other than "" that both languages hold.

    It is advice, so it never fails: huge automata are left out, and it stops when its work is used up.
    """
    found: list[tuple[int, int, str]] = []
    with suppress(LimitError), Work(limits, "max_compile_steps", "overlaps"):
        found.extend(_overlapping(languages))
    return found


def _overlapping(languages: Sequence[Language]) -> Iterator[tuple[int, int, str]]:
    """interegular compares whole automata. Ours are handed to it, as its own reading of `\\w` is ASCII."""
    from interegular.fsm import FSM, Alphabet

    reached = {i: found for i, language in enumerate(languages) if (found := states(language, _MOST_STATES))}
    charsets = list(
        {charset for found in reached.values() for state in found for charset, _ in state.steps()}
    )
    blocks = partition(charsets)
    # Numbers as symbols, since the order of strings in a set, and so the example, differs between runs.
    alphabet = Alphabet({block.example(): key for key, (block, _) in enumerate(blocks)})
    keys: dict[object, list[int]] = {}
    for key, (_, members) in enumerate(blocks):
        for member in members:
            keys.setdefault(charsets[member], []).append(key)

    def automaton(found: list[Language]) -> Any:
        spend(len(found) * len(blocks) // 4)
        moves: dict[object, dict[int, Language]] = {
            state: {key: target for charset, target in state.steps() for key in keys[charset]}
            for state in found
        }
        moves["start"] = moves[found[0]]  # never final, which leaves out the empty string
        return FSM(alphabet, set(moves), "start", {state for state in found if state.nullable}, moves)

    automata = {index: automaton(found) for index, found in reached.items()}
    for (first, one), (second, other) in combinations(automata.items(), 2):
        spend(2)
        if not one.map["start"].keys().isdisjoint(other.map["start"]):
            sizes = len(one.states), len(other.states)
            spend(len(blocks) * (sum(sizes) + math.prod(sizes) // 50))
            both = one & other
            spend(len(both.states) ** 2 // 8)
            yield from ((first, second, "".join(map(chr, example))) for example in islice(both.strings(), 1))
