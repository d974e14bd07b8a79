"""Logits for many sequences from one pass of a transformers model.

The sequences form a tree, in which those that start alike share their start. Each token of the tree has a
slot in one pool of keys and values. A pass lays the new tokens of all the sequences side by side, and its
attention mask lets each see only the path that leads to it:

    Extract: ─┬─ Mara is 34 {"name       the pass runs   ":   age   ":
              └─ Tomas, 52 {"            at positions     7    6     7

So nothing is padded, and a shared start is run and stored once. A sequence goes back by naming a shorter
path, and the slots that no sequence names are used again.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.chat.model import Request
from nobody_sampler.chat.transformers_cache import CACHE_NAMES, STEP_COST, holds_keys_and_values, short_length
from nobody_sampler.extras import require

_Tree = dict[tuple[int, int], int]  # a slot, or _ROOT, and the token after it: that token's slot
_ROOT = -1
_LONGEST_PIECE = 512  # tokens; the mask has a row for each
_FULL, _SLIDING = "full_attention", "sliding_attention"
_DIFFER_IN_A_POOL = ("bert-generation", "dory", "moshi")  # in their logits, from a plain pass


class _Piece(NamedTuple):
    """New tokens, the slots of their sequence up to the last of them, and how many rows are wanted there."""

    tokens: list[int]
    path: list[int]
    wanted: int


def can_pool(model: Any, context_size: int) -> bool:
    """True if the model knows of earlier tokens only by their keys and values, the mask and the positions."""
    settings, accepted = (
        model.config.get_text_config(decoder=True),
        inspect.signature(model.forward).parameters,
    )
    return bool(
        {"attention_mask", "position_ids", "logits_to_keep"} <= accepted.keys()
        and accepted.keys() & CACHE_NAMES[:2]
        and model.is_backend_compatible()
        and settings._attn_implementation in ("sdpa", "eager")
        and set(getattr(settings, "layer_types", None) or ()) <= {_FULL, _SLIDING, "attention"}
        and not hasattr(settings, "type_vocab_size")  # BERT's kin count positions in their own ways
        and settings.model_type not in _DIFFER_IN_A_POOL
        and not 0 < short_length(settings) < context_size
        and holds_keys_and_values(require("transformers", "transformers").DynamicCache(config=settings))
    )


class TransformersPool:
    """The cache of one batch, for a model that `can_pool`."""

    def __init__(self, model: Any) -> None:
        self._torch, self._model = require("torch", "transformers"), model
        settings = model.config.get_text_config(decoder=True)
        self._cache = require("transformers", "transformers").DynamicCache(config=settings)
        self._cache.update = self._update
        self._cache_name = next(n for n in CACHE_NAMES if n in inspect.signature(model.forward).parameters)
        self._windows = {getattr(layer, "sliding_window", None) for layer in self._cache.layers}
        # A token's weights cost as much as attending to 6 keys for each of the model's dimensions.
        self._pass_cost = 6 * settings.hidden_size * STEP_COST * (1 if model.device.type == "cpu" else 16)
        self._tree: _Tree = {}
        self._pools: dict[tuple[int, int], Any] = {}  # the keys (0) and the values (1) of each layer
        self._written: Any = None  # the slots of this pass's tokens,
        self._seen: Any = None  # and all those that they attend to
        self._size = 0

    def __call__(self, requests: Sequence[Request]) -> list[NDArray[np.float32]]:
        """For each request, its rows of logits. What these sequences do not hold is forgotten."""
        rows = self._rows(requests)
        if len(requests) > 1 and any(np.isnan(each[:, 0]).any() for each in rows):
            for index, request in enumerate(requests):  # no mask stops a NaN, so one spoils its whole pass
                self._tree = {}
                rows[index] = self._rows([request])[0]
            self._tree = {}
        return rows

    def _rows(self, requests: Sequence[Request]) -> list[NDArray[np.float32]]:
        known, self._tree = self._tree, {}  # an interrupted pass leaves the pool half written
        tree, pieces = _planned(known, requests)
        self._size = max(max(piece.path) for piece in pieces) + 1
        with self._torch.inference_mode():
            rows = np.concatenate([self._run(group) for group in _groups(pieces, self._pass_cost)])
        self._tree = tree
        return np.split(rows, np.cumsum([count for _, count in requests[:-1]], dtype=int))

    def _run(self, group: list[_Piece]) -> NDArray[np.float32]:
        """One pass over these pieces."""
        torch, model = self._torch, self._model
        seen = np.unique(np.concatenate([piece.path for piece in group]))
        tokens = [token for piece in group for token in piece.tokens]
        distances = np.full(
            (len(tokens), len(seen)), -1, np.int32
        )  # how far back a slot is on a token's path
        positions, written, read = list[int](), list[int](), list[int]()
        for new, path, count in group:
            own, first = np.arange(len(path)), len(positions)
            positions += range(len(path) - len(new), len(path))
            written += path[-len(new) :]
            read += range(len(positions) - count, len(positions))
            distances[first : len(positions), np.searchsorted(seen, path)] = own[-len(new) :, None] - own

        def tensor(numbers: Any) -> Any:
            return torch.tensor(numbers, dtype=torch.long, device=model.device)

        self._written, self._seen = tensor(written), tensor(seen)
        masks = {_SLIDING if window else _FULL: self._mask(distances, window) for window in self._windows}
        output = model(
            input_ids=tensor([tokens]),
            attention_mask=masks if len(masks) > 1 else masks.popitem()[1],
            position_ids=tensor([positions]),
            logits_to_keep=tensor(read),
            use_cache=True,
            return_dict=True,
            **{self._cache_name: self._cache},
        )
        rows: NDArray[np.float32] = output.logits[0].float().cpu().numpy()
        return rows

    def _mask(self, distances: NDArray[np.int32], window: int | None) -> Any:
        torch, model = self._torch, self._model
        hidden = torch.from_numpy((distances < 0) | (distances >= (window or np.inf))).to(model.device)
        return (hidden.to(model.dtype) * torch.finfo(model.dtype).min)[None, None]

    def _update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        """What each layer calls: store its new keys and values, and give all that the pass attends to."""
        return self._stored((layer, 0), keys), self._stored((layer, 1), values)

    def _stored(self, name: tuple[int, int], new: Any) -> Any:
        pool = self._pools.get(name, new[:, :, :0])
        if (lacking := self._size - pool.shape[2]) > 0:
            pool = self._pools[name] = self._torch.nn.functional.pad(
                pool, (0, 0, 0, lacking + self._size // 4)
            )
        pool.index_copy_(2, self._written.to(new.device), new)
        return pool.index_select(2, self._seen.to(new.device))


def _planned(known: _Tree, requests: Sequence[Request]) -> tuple[_Tree, list[_Piece]]:
    """The tree of these sequences, and the pieces of it that `known` lacks, each after those before it."""
    tree: _Tree = {}
    for tokens, count in requests:
        path = _path(known, tokens[:-count])
        tree.update(zip(zip([_ROOT, *path], tokens, strict=False), path, strict=False))
    used, pieces = set(tree.values()), []
    free = (slot for slot in itertools.count() if slot not in used)
    for tokens, count in requests:
        path = _path(tree, tokens[:-count])
        starts = range(len(path), len(tokens), _LONGEST_PIECE)
        for token in tokens[len(path) :]:
            path.append(next(free))
            tree.setdefault((path[-2] if len(path) > 1 else _ROOT, token), path[-1])
        for start in starts:
            end = min(start + _LONGEST_PIECE, len(tokens))
            pieces.append(
                _Piece(tokens[start:end], path[:end], max(end - max(start, len(tokens) - count), 0))
            )
    return tree, pieces


def _path(tree: _Tree, tokens: list[int]) -> list[int]:
    """The slots of the first tokens, as far as the tree has them."""
    path, slot = [], _ROOT
    for token in tokens:
        if (slot := tree.get((slot, token), _ROOT)) == _ROOT:
            break
        path.append(slot)
    return path


def _groups(pieces: list[_Piece], pass_cost: int) -> Iterator[list[_Piece]]:
    """The pieces of each pass. A masked key costs as much as any, so a long text is better run apart."""
    group, seen, size = list[_Piece](), set[int](), 0
    for piece in pieces:
        added = len(set(piece.path) - seen)
        wasted = size * added + len(piece.tokens) * (len(seen) + added - len(piece.path))
        if group and (wasted > pass_cost or size >= _LONGEST_PIECE):
            yield group
            group, seen, size = [], set(), 0
        group.append(piece)
        seen.update(piece.path)
        size += len(piece.tokens)
    yield group
