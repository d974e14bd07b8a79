"""Logits from a `llama_cpp.Llama`, running only the tokens that are not in its cache.

A `Llama` has one cache, which chats, streams and its owner's own calls may all have written. So every request
names its whole sequence, and the cache is brought to it.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from nobody_sampler.errors import LogitsError
from nobody_sampler.extras import require
from nobody_sampler.runtimes.following import shared_length

_LOCKS: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


class LlamaCache:
    """A `Llama` as a function from tokens to logits.

    Attributes:
        context_size: the most tokens in a sequence.
        suppressed: the tokens that the file says must never be picked.
        can_cut_back: the last few tokens can be taken off the cache, which a recurrent state does not allow.
        lock: held by whoever uses the `Llama`, since two threads inside it abort the process.
    """

    def __init__(self, llm: Any) -> None:
        self._llama_cpp = llama_cpp = require("llama_cpp", "llama-cpp")
        self._llm = llm
        self.context_size: int = min(llm.n_ctx(), len(llm.input_ids))  # llama.cpp rounds its own size up
        handle, count = llama_cpp.llama_model_get_vocab(llm.model), ctypes.c_int32()
        listed = llama_cpp.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed: list[int] = [listed[index] for index in range(count.value)]
        self.can_cut_back = not (
            llama_cpp.llama_model_is_recurrent(llm.model) or llama_cpp.llama_model_is_hybrid(llm.model)
        )
        self.lock = _LOCKS.setdefault(llm, threading.RLock())
        self._last = list[int](), np.zeros(0, np.intc)  # the tokens that were last asked for, in both forms

    def logits(self, tokens: list[int], count: int) -> NDArray[np.float32]:
        """A row of logits after each of the last `count` tokens."""
        llm, first = self._llm, len(tokens) - count
        with self.lock:
            self._cut_back(min(self._cached_length(tokens), first))
            if count == 1:
                llm.eval(tokens[llm.n_tokens :])
                return self._last_rows(1)
            llm.eval(tokens[llm.n_tokens : first])
            starts = range(first, len(tokens), llm.n_batch)
            return np.concatenate([self._each_row(tokens[start : start + llm.n_batch]) for start in starts])

    def _cached_length(self, tokens: list[int]) -> int:
        """How many of these tokens the cache starts with. Only those that are new are made an array."""
        last, ids = self._last
        known = shared_length(last, tokens)
        ids = np.append(ids[:known], np.array(tokens[known:], np.intc))
        self._last = tokens.copy(), ids
        size = min(self._llm.n_tokens, len(ids))
        return int(np.append(self._llm.input_ids[:size] != ids[:size], True).argmax())

    def _cut_back(self, length: int) -> None:
        """Keep the first `length` tokens, or none if the cache cannot go back to them."""
        llama_cpp, llm = self._llama_cpp, self._llm
        memory, window = llama_cpp.llama_get_memory(llm.ctx), llama_cpp.llama_model_n_swa(llm.model)
        # A sliding window's cache lets itself be cut back even when it has forgotten what came before.
        oldest = llama_cpp.llama_memory_seq_pos_min(memory, 0)
        has_forgotten = window and length < llm.n_tokens and oldest > max(0, length - window)
        if length and not has_forgotten and llama_cpp.llama_memory_seq_rm(memory, 0, length, -1):
            llm.n_tokens = length
        else:
            llm.reset()

    def _each_row(self, tokens: list[int]) -> NDArray[np.float32]:
        """Like `Llama.eval`, which keeps the logits of the last token only."""
        llama_cpp, llm, start = self._llama_cpp, self._llm, self._llm.n_tokens
        batch = llama_cpp.llama_batch_init(len(tokens), 0, 1)
        try:
            batch.n_tokens = len(tokens)
            for index, token in enumerate(tokens):
                batch.token[index], batch.pos[index], batch.logits[index] = token, start + index, True
                batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
            status = llama_cpp.llama_decode(llm.ctx, batch)
        finally:
            llama_cpp.llama_batch_free(batch)
        if status != 0:
            remedy = "Load the model with verbose=True to see its reason."
            raise LogitsError(f"llama_decode returned {status}.", place="model", remedy=remedy)
        llm.input_ids[start : start + len(tokens)] = tokens
        llm.n_tokens += len(tokens)
        return self._last_rows(len(tokens))

    def _last_rows(self, count: int) -> NDArray[np.float32]:
        rows = (self._llama_cpp.llama_get_logits_ith(self._llm.ctx, index) for index in range(-count, 0))
        return np.stack([np.ctypeslib.as_array(row, shape=(self._llm.n_vocab(),)) for row in rows])
