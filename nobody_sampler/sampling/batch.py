"""`sample_batch`: a token for each row of a batch, each from its own chain.

On the host, each chain reads its row in place. On a device, the masks and a top-k run there for all the rows
at once, and one transfer brings each row's leading tokens, under 1% of them, with their ids. The chains then
pick from those (`steps/device_view.py`). A chain that weighs every token, such as a temperature and a draw
with no cut, gets its whole row in that same transfer.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nobody_sampler.checks import shown
from nobody_sampler.errors import ConfigError, LimitError, LogitsError, SamplerError
from nobody_sampler.masking.masks import Ids, TokenMask, TrialMask
from nobody_sampler.masking.matching import quick_mask
from nobody_sampler.sampling.chain import SamplerChain
from nobody_sampler.sampling.picking import is_too_hard
from nobody_sampler.sampling.record import Moment
from nobody_sampler.sampling.setup import Setup
from nobody_sampler.steps import Greedy, MinP, ShiftStep, Temperature, TopK
from nobody_sampler.steps.candidates import LARGEST, Listed
from nobody_sampler.steps.device_view import DeviceRow, Head
from nobody_sampler.steps.filters import Filter
from nobody_sampler.steps.weights import Floats

_LEADING = 512  # tokens of each row, unless a top-k wants more
_FEWEST = 64  # however small the vocabulary
_SPARE = 128  # beyond a top-k, for ties and for the tokens that a penalty pushes down
_SHARE = 104  # never more than one token in so many, so that logits and ids together stay under 2%
_MOST_IDS = 2**24  # that a float32 holds exactly


def sample_batch(chains: Iterable[SamplerChain], logits: Any, accept: bool = True) -> list[int]:
    """The token that each chain picks from its row of `logits`, as its `sample` would.

    `logits` is a NumPy array or a torch tensor on any device, with a row for each chain, and is never
    changed. If a row raises, or Ctrl-C comes, either all the chains have accepted their tokens or none has.
    """
    chains = _checked(chains, logits, accept)
    batch, tokens, index = Batch(logits), [], 0
    try:
        if batch.is_remote:
            for index, chain in enumerate(chains):
                batch.expect(index, chain.setup, chain.now)
        for index, chain in enumerate(chains):
            tokens.append(chain.sample(batch.row(index), accept=False))
    except SamplerError as error:
        raise error.within(f"row {index}") from None
    if accept:
        before = [chain.now for chain in chains]
        try:
            for chain, token in zip(chains, tokens, strict=True):
                chain.accept(token)
        except BaseException:
            for chain, now in zip(chains, before, strict=True):
                chain.now = now
            raise
    return tokens


def _checked(chains: Any, logits: Any, accept: bool) -> list[SamplerChain]:
    listed = list(chains) if isinstance(chains, Iterable) else None
    if listed is None or not all(isinstance(chain, SamplerChain) for chain in listed):
        remedy = "Give one config.compile(vocabulary) for each row."
        raise ConfigError(f"{shown(chains)} is not a list of chains.", place="chains", remedy=remedy)
    if accept and len(set(map(id, listed))) < len(listed):
        remedy = "Give each row its own, as from chain.fork(stream=row)."
        raise ConfigError("One chain stands in two rows.", place="chains", remedy=remedy)
    if isinstance(logits, list | tuple):
        shape, fits = f"{len(logits):,} row(s)", len(logits) == len(listed)
    else:
        sizes = tuple(getattr(logits, "shape", ()))
        shape, fits = f"the shape {sizes}", len(sizes) == 2 and sizes[0] == len(listed)
    if not fits:
        raise LogitsError(
            f"The logits have {shape}, and there are {len(listed):,} chain(s).",
            place="logits",
            remedy="Pass one row for each chain. Of a model's output, that is logits[:, -1].",
        )
    return listed


class _Need(NamedTuple):
    """What a chain's next pick is likely to ask of its row."""

    size: int
    mask: TokenMask | None
    leading: int


class Batch:
    """Rows of logits, to be given to chains. The rows that it is told to `expect` come over together."""

    def __init__(self, logits: Any) -> None:
        self.is_remote = False
        if hasattr(logits, "detach"):  # so that torch is never imported here
            logits = logits.detach()
            is_plain = logits.is_floating_point() and logits.element_size() <= 4
            self.is_remote = not logits.is_cpu and is_plain and 0 < logits.shape[1] <= _MOST_IDS
            if logits.is_cpu and is_plain and logits.element_size() == 4:
                logits = logits.numpy()
        self._logits = logits
        self._expected: dict[int, _Need] = {}
        self._expected_whole: list[int] = []
        self._brought: dict[int, DeviceRow | Floats] = {}

    def expect(self, index: int, setup: Setup, now: Moment) -> None:
        """Note that the pick after `now` will be made from this row."""
        if not self.is_remote:
            return
        mask, width = _next_mask(setup, now), self._logits.shape[1]
        few = None if mask is None else mask.sparse_ids
        if _weighs_every_token(setup) and (few is None or len(few) >= _FEWEST):
            self._expected_whole.append(index)
        else:
            cuts = (part.top_k + _SPARE for part in setup.parts if isinstance(part, TopK))
            size = min(len(setup.vocabulary or ()) or width, width)
            self._expected[index] = _Need(size, mask, max(next(cuts, 0), _LEADING))

    def row(self, index: int) -> Any:
        """What to give to the chain's `sample`."""
        if not self.is_remote:
            return self._logits[index]
        if self._expected or self._expected_whole:
            self._bring()
        return self._brought[index]

    def _bring(self) -> None:
        logits, by_size = self._logits, dict[int, dict[int, _Need]]()
        for at, need in self._expected.items():
            by_size.setdefault(need.size, {})[at] = need
        tables = [_head_table(logits, needs, size) for size, needs in by_size.items()]
        whole, *tables = _transferred([_rows_of(logits, self._expected_whole), *tables])
        self._brought.update(zip(self._expected_whole, whole, strict=True))
        for (size, needs), table in zip(by_size.items(), tables, strict=True):
            for (at, need), head in zip(needs.items(), _heads(table, needs, size), strict=True):
                fetches = partial(_fetched, logits, at, size), partial(_head_under, logits, at, need)
                self._brought[at] = DeviceRow(logits.shape[1], size, head, *fetches)
        self._expected, self._expected_whole = {}, []


def _weighs_every_token(setup: Setup) -> bool:
    """True unless the chain's first look at the logits is one that the leading tokens can settle."""
    for part, slot in setup.running:
        if isinstance(part, Temperature) and part.temperature == 0:
            return False
        if slot is not None and (isinstance(part, Filter) or not isinstance(part, ShiftStep)):
            return not isinstance(part, TopK | MinP)
    return not isinstance(setup.terminal, Greedy)


def _rows_of(logits: Any, indices: list[int]) -> Any:
    return logits if indices == list(range(len(logits))) else logits[indices]


def _transferred(tables: list[Any]) -> list[Floats]:
    """These tensors in float32 on the host, by one transfer."""
    parts = [each.float().flatten() for each in tables if len(each)]
    flat = (parts[0] if len(parts) == 1 else sys.modules["torch"].cat(parts)).cpu().numpy()
    pieces = np.split(flat, np.cumsum([each.numel() for each in tables[:-1]], dtype=int))
    return [piece.reshape(each.shape) for piece, each in zip(pieces, tables, strict=True)]


def _next_mask(setup: Setup, now: Moment) -> TokenMask | None:
    """The mask of the next pick, unless it is slow to work out; then the pick tries the leading tokens."""
    if setup.guide is None:
        return None
    here = setup.position_of(now)
    try:
        mask = None if is_too_hard(now.steered, now) else quick_mask(setup.guide.router, here, _LEADING // 4)
    except LimitError:
        return None
    return None if isinstance(mask, TrialMask) else mask


def _head_table(logits: Any, needs: dict[int, _Need], size: int) -> Any:
    """For each of these rows, on its device: its peak, its leading logits, their ids, and the peak's id."""
    count = min(max(need.leading for need in needs.values()), max(size // _SHARE, _FEWEST), size)
    masks = [need.mask for need in needs.values()]
    rows = _rows_of(logits, list(needs))[:, :size]
    highest, best = rows.max(1, keepdim=True)  # of the barred tokens too, as it shows NaN and +inf
    if any(mask is not None for mask in masks):
        rows = rows.masked_fill(_barred(masks, rows), -math.inf)
    values, ids = rows.topk(count, sorted=False)
    ids, order = ids.sort()
    columns = (highest, values.gather(1, order), ids, best)
    return sys.modules["torch"].cat([each.float() for each in columns], 1)


def _heads(table: Floats, needs: dict[int, _Need], size: int) -> Iterator[Head | None]:
    """The head in each row of a `_head_table`."""
    count, masks = table.shape[1] // 2 - 1, [need.mask for need in needs.values()]
    all_logits, all_ids = table[:, 1 : count + 1].astype(np.float64), table[:, count + 1 : -1].astype(np.intp)
    for at, (mask, lowest) in enumerate(zip(masks, all_logits.min(1).tolist(), strict=True)):
        tokens = Listed(all_ids[at], all_logits[at])
        tokens = tokens.reaching(-LARGEST) if lowest == -math.inf else tokens
        is_usable = math.isfinite(table.item(at, 0))
        ceiling = lowest if count < size else -math.inf
        yield Head(mask, tokens, ceiling, int(table.item(at, -1))) if is_usable else None


def _head_under(logits: Any, index: int, need: _Need, mask: TokenMask | None) -> Head | None:
    needs = {index: need._replace(mask=mask)}
    return next(_heads(_transferred([_head_table(logits, needs, need.size)])[0], needs, need.size))


def _barred(masks: list[TokenMask | None], rows: Any) -> Any:
    """A flag for each logit of `rows`, on their device. Each distinct mask is sent once, packed."""
    torch, size = sys.modules["torch"], rows.shape[1]
    distinct = {mask: at for at, mask in enumerate(dict.fromkeys(masks))}
    packed = np.zeros((len(distinct), (size + 7) // 8), np.uint8)
    for mask, at in distinct.items():
        if mask is None:
            packed[at] = 255
        else:
            given = mask.words.view(np.uint8)[: packed.shape[1]]
            packed[at, : len(given)] = given
    sent = torch.from_numpy(packed).to(rows.device)[[distinct[mask] for mask in masks]]
    bits = sent.new_tensor([1 << bit for bit in range(8)])
    return (sent[:, :, None] & bits == 0).flatten(1)[:, :size]


def _fetched(logits: Any, index: int, size: int, ids: Ids | None) -> Floats:
    row = logits[index, :size]
    wanted = row if ids is None else row[sys.modules["torch"].tensor(ids, device=row.device)]
    return np.ascontiguousarray(wanted.cpu().float().numpy())
