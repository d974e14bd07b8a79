"""A `Matcher` behind SGLang's interface for grammars.

SGLang aborts one request if `accept_token` raises a `ValueError`, and dies of any other error. So a mask that
is too much work allows only the end token, and accepting that raises.
"""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser

from nobody_sampler.constraints import Constraint, Grammar, JsonSchema, Regex, structural_tag
from nobody_sampler.constraints.compiled import CompiledConstraint
from nobody_sampler.errors import ConfigError, LimitError, SamplerError
from nobody_sampler.masking.masks import TokenMask, word_count
from nobody_sampler.runtimes.calls import is_sglang_draft
from nobody_sampler.runtimes.following import check_end_token
from nobody_sampler.runtimes.vocabularies import served_vocabulary
from nobody_sampler.vocabulary import Vocabulary

_ANY_JSON = "$$ANY$$"

_log = logging.getLogger("sglang.nobody_sampler")


def backend_for(settings: Any, tokenizer: Any, eos_ids: Iterable[int] | None) -> Any:
    """The backend for a server with these settings. SGLang wraps only its own backends for reasoning."""
    for name in ("constrained_json_whitespace_pattern", "constrained_json_max_whitespace_cnt"):
        if getattr(settings, name, None) is not None:
            remedy = "Leave it out: whitespace is bounded anyway."
            raise ConfigError("This grammar backend has no such setting.", place=name, remedy=remedy)
    ends = sorted({*(eos_ids or ()), *(getattr(tokenizer, "additional_stop_token_ids", None) or ())})
    backend = Backend(served_vocabulary(tokenizer, ends), settings.constrained_json_disable_any_whitespace)
    if not settings.reasoning_parser:
        return backend
    parser = ReasoningParser(settings.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return ReasonerGrammarBackend(backend, parser, tokenizer, settings.enable_strict_thinking)


class _Masks:
    """Rows of packed masks, in xgrammar's layout. SGLang asks both a grammar and its backend for these."""

    vocabulary: Vocabulary

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> Any:
        words = word_count(max(vocab_size, len(self.vocabulary)))
        return torch.full((batch_size, words), -1, dtype=torch.int32, device="cpu")

    @staticmethod
    def reset_vocab_mask(vocab_mask: Any) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: Any, device: Any) -> Any:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: Any, vocab_mask: Any) -> None:
        packed = vocab_mask.view(torch.uint8)
        bits = 1 << torch.arange(8, dtype=torch.uint8, device=packed.device)
        barred = (packed[:, :, None] & bits == 0).flatten(1)[:, : logits.shape[1]]
        logits[:, : barred.shape[1]].masked_fill_(barred, -math.inf)


class RequestGrammar(_Masks, BaseGrammarObject):  # type: ignore[misc]
    """One request's way through a constraint."""

    def __init__(self, compiled: CompiledConstraint, grammar_stats: Any) -> None:
        super().__init__()
        self.vocabulary, self.grammar_stats = compiled.vocabulary, grammar_stats
        self._compiled, self._matcher = compiled, compiled.matcher()
        self._ignored = 0  # tokens after the end, or after a draft that could not be followed
        self._failure: LimitError | None = None  # of a mask; the next token that is no draft raises it

    def copy(self) -> RequestGrammar:
        stats = GrammarStats(dispatch_type=self.grammar_stats.dispatch_type, is_cache_hit=True)
        return RequestGrammar(self._compiled, stats)

    def is_terminated(self) -> bool:
        return self._matcher.finished or self._ignored > 0

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        row = vocab_mask[idx].numpy()
        try:
            self._matcher.fill_bitmask(row)
        except LimitError as error:
            _log.error("A request will be aborted: %s", error)
            self._failure = error
            row[:] = TokenMask.of(self.vocabulary.eos_ids[:1], 32 * len(row)).words

    def accept_token(self, token: int) -> None:
        if self.is_terminated():
            self._ignored += 1
            return
        try:
            if self._failure is not None:
                raise self._failure
            self._matcher.accept(token)
        except LimitError:
            if not is_sglang_draft():
                raise
            self._ignored += 1  # nothing catches an error among the drafts, and this one is rolled back
        else:
            self.current_token = token

    def rollback(self, k: int) -> None:
        ignored = min(k, self._ignored)
        self._matcher.rollback(k - ignored)
        self._ignored -= ignored

    def try_jump_forward(self, tokenizer: Any) -> None:
        return None


class Backend(_Masks, BaseGrammarBackend):  # type: ignore[misc]
    """Compiles what requests send. An error becomes that request's 400."""

    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, vocabulary: Vocabulary, has_fixed_whitespace: bool) -> None:
        super().__init__()
        check_end_token(vocabulary)
        Regex("").compile(vocabulary)  # builds the trie now, while no request is waiting
        self.vocabulary = vocabulary
        self._schema = partial(JsonSchema, whitespace="spaced" if has_fixed_whitespace else "bounded")

    def _compile(self, kind: str, read: Callable[[Any], Constraint], source: Any) -> Any:
        try:
            grammar = RequestGrammar(read(source).compile(self.vocabulary), GrammarStats(dispatch_type=kind))
            grammar._matcher.mask()  # here it holds up no other request, and can still be refused
        except SamplerError as error:
            return InvalidGrammarObject(str(error))
        return grammar

    def dispatch_json(self, key_string: str) -> Any:
        return self._compile("json", self._schema, True if key_string == _ANY_JSON else key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._compile("regex", Regex, key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._compile("ebnf", partial(Grammar, syntax="gbnf"), key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._compile("structural_tag", _structural_tag, key_string)


def _structural_tag(source: str) -> Constraint:
    try:
        data = json.loads(source)
    except ValueError:
        return structural_tag(source)  # which says where the fault is
    return structural_tag(_with_schemas(data))


def _with_schemas(data: Any) -> Any:
    """SGLang gives a tool that has no parameters the schema null, by which it means any value."""
    if isinstance(data, list):
        return list(map(_with_schemas, data))
    if not isinstance(data, dict):
        return data
    return {
        key: ({} if value is None else value) if key in ("schema", "json_schema") else _with_schemas(value)
        for key, value in data.items()
    }
