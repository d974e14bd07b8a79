"""The choices that the budget made in the model's place.

A `Change` says only that another token was written. Say the pick was `96` after `{"total": 2`, and we wrote
`,"ok":`. Ending the number was a `Decision`. The key after it was not, if no other key could have come.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from nobody_sampler.masking.parsing import State

from .masker import Masker, Position
from .probes import Probe


class Change(NamedTuple):
    """The token at index `at` is not the model's pick, `wanted`. That is None if the pick is not known."""

    at: int
    wanted: int | None


class Decision(NamedTuple):
    """One character at which the text could have gone on in several ways, and the budget chose.

    Attributes:
        offset: of that character in the text; the text's length if the budget chose to end it.
        wanted: the byte that the model had picked there; a space if it had picked only whitespace, and
            nothing if it was never asked.
        state: the parser's, before that character.
    """

    offset: int
    wanted: bytes
    state: State


def decisions(
    masker: Masker,
    last: Position,
    ending: Iterable[int],
    changes: Sequence[Change],
    spelled: Container[int],
) -> tuple[str, list[Decision]]:
    """The text up to `last` and then `ending`, with the special tokens `spelled`, and its decisions."""
    positions = [last]
    while (previous := positions[-1].before) is not None:
        positions.append(previous)
    positions.reverse()
    vocabulary = masker.vocabulary

    def piece(token: int) -> bytes:
        is_end = token in masker.end_ids
        return b"" if is_end else vocabulary.tokens[token] if token in spelled else vocabulary.texts[token]

    pieces = [piece(position.token) for position in positions[1:]]
    starts, written = [0, *accumulate(map(len, pieces))], b"".join(pieces)
    whole = written + b"".join(map(piece, ending))
    skipped = int(vocabulary.strips_leading_space and whole.startswith(b" "))
    found = []
    for at, wanted in changes:
        here, start = positions[at], starts[at]
        probe = Probe(masker.parser, here.state, masker.recent(here))
        picked = b"" if wanted is None else vocabulary.tokens[wanted]
        is_text = at < len(pieces) and bool(pieces[at]) and bool(vocabulary.texts[positions[at + 1].token])
        ours = len(pieces[at]) if is_text else 0
        ahead = whole[start : start + ours + len(picked)] if is_text else b""
        for offset, byte, state in masker.run(_departures, probe, ahead, ours, picked):
            found.append(Decision(len(whole[skipped : start + offset].decode(errors="replace")), byte, state))
    return whole[skipped:].decode(errors="replace"), found


def _departures(probe: Probe, written: bytes, ours: int, picked: bytes) -> list[tuple[int, bytes, State]]:
    """Compare the pick with what was `written` from there on, of which we wrote the first `ours` bytes.

    `no` for the pick `not` agrees in every byte, and departs where the text ends.
    """
    found, offset, agrees, paused = [], 0, bool(picked), False
    current: Probe | None = probe
    while current is not None and (offset < max(ours, 1) or (agrees and picked and offset <= len(written))):
        byte = written[offset : offset + 1]
        if agrees and picked and byte == picked[:1]:
            picked, paused = picked[1:], False
        elif agrees and current.is_padding(picked[:1]):
            picked, paused = picked[1:], True
            continue
        elif not _leaves_all_open(current, byte):
            if (agrees and picked) or len(current.choices()) > 1:
                found.append((offset, (picked[:1] if agrees else b"") or b" " * paused, current.state))
            agrees = paused = False
        current, offset = current.after(byte) if byte else None, offset + 1
    return found


def _leaves_all_open(probe: Probe, byte: bytes) -> bool:
    """A space after `29` is padding, and yet it decides that the number is over."""
    after = probe.after(byte) if probe.is_padding(byte) else None
    return after is not None and after.choices() == probe.choices()
