"""The mask engines behind one small interface, each driven by its cheapest public calls.

`engine.start(kind, source)` compiles a constraint and gives `(fill, accept, reset)`: `fill()` writes the
mask into `engine.mask`, and `accept(token)` moves on. `kind` is "json_schema" (with any
whitespace), "bounded_json" (with our default), "lark", "gbnf", or "tools" (in the hermes format).
"""

import gc
import json
import os
from contextlib import contextmanager
from functools import partial

import numpy as np

from nobody_sampler import Grammar, JsonSchema, ToolCalls, Vocabulary

BOUNDED_WHITESPACE = {"x-guidance": {"whitespace_pattern": r" |\n[ \t]{0,64}"}}  # our default, for llguidance


class Ours:
    name = "nobody-sampler"

    def __init__(self, encoding, end_ids):
        self.vocabulary = Vocabulary.from_tiktoken(encoding, end_ids)
        self.mask = np.zeros((len(self.vocabulary) + 31) // 32, np.int32)

    def start(self, kind, source):
        if kind == "json_schema":
            constraint = JsonSchema(source, whitespace="any")
        elif kind == "bounded_json":
            constraint = JsonSchema(source)
        elif kind == "tools":
            constraint = ToolCalls(source, "hermes")
        else:
            constraint = Grammar(source, syntax=kind)
        matcher = constraint.compile(self.vocabulary).matcher()
        # `reset` holds the constraint, so that it is freed after the text, as in a chain and in the peers.
        return partial(matcher.fill_bitmask, self.mask), matcher.accept, lambda _=constraint: matcher.reset()


class Llguidance:
    name = "llguidance"

    def __init__(self, encoding, end_ids):
        import llguidance.tiktoken

        self._tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(encoding, eos_token=end_ids[0])
        self.mask = np.zeros((encoding.n_vocab + 31) // 32, np.int32)

    def start(self, kind, source):
        import llguidance

        if kind == "json_schema":
            grammar = llguidance.LLMatcher.grammar_from_json_schema(source)
        elif kind == "bounded_json":
            grammar = llguidance.LLMatcher.grammar_from_json_schema(source | BOUNDED_WHITESPACE)
        else:
            grammar = llguidance.grammar_from(kind, source)
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        fill = partial(matcher.unsafe_compute_mask_ptr, self.mask.ctypes.data, self.mask.nbytes)
        return fill, matcher.consume_token, matcher.reset


class Xgrammar:
    name = "xgrammar"

    def __init__(self, encoding, end_ids, caches=False):
        import xgrammar

        texts = Vocabulary.from_tiktoken(encoding, end_ids).texts
        info = xgrammar.TokenizerInfo(list(texts), stop_token_ids=end_ids)
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=caches)
        self._tensor = xgrammar.allocate_token_bitmask(1, len(texts))
        self.mask = self._tensor.numpy()[0]

    def start(self, kind, source):
        import xgrammar

        if kind == "json_schema":
            compiled = self._compiler.compile_json_schema(json.dumps(source), strict_mode=False)
        elif kind == "tools":
            tag = xgrammar.get_model_structural_tag("qwen_3", source, reasoning="disabled")
            compiled = self._compiler.compile_structural_tag(tag)
        elif kind == "gbnf":
            compiled = self._compiler.compile_grammar(source)
        else:
            raise ValueError("xgrammar is not given Lark grammars here")
        matcher = xgrammar.GrammarMatcher(compiled)
        return partial(matcher.fill_next_token_bitmask, self._tensor), matcher.accept_token, matcher.reset


class Glrmask:
    name = "GLRMask"

    def __init__(self, encoding, end_ids):
        os.environ["RAYON_NUM_THREADS"] = "1"
        import glrmask

        texts = Vocabulary.from_tiktoken(encoding, end_ids).texts
        self._vocabulary = glrmask.Vocab.from_id_to_bytes({i: text for i, text in enumerate(texts) if text})
        self.mask = np.zeros((len(texts) + 31) // 32, np.int32)

    def start(self, kind, source):
        import glrmask

        compiled = glrmask.Grammar.from_json_schema(source).compile(self._vocabulary)
        state = compiled.start()

        def reset():
            nonlocal state
            state = compiled.start()

        return lambda: state.fill_mask(self.mask), lambda token: state.commit_token(token), reset


@contextmanager
def frozen():
    """Keep the objects that exist now out of the collections, as the manual tells a host to."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def replay(engine, calls, tokens, clock):
    """The time of each mask and accept along `tokens`, in nanoseconds; None if the engine refuses one."""
    fill, accept, reset = calls
    reset()
    mask, times = engine.mask, []
    for token in tokens:
        start = clock()
        fill()
        filled = clock()
        if not mask[token >> 5] >> (token & 31) & 1:
            return None
        checked = clock()
        accept(token)
        times.append(clock() - checked + filled - start)
    return times
