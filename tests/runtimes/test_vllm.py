"""The vLLM adapter's logic, under a scheduler of our own that keeps to vLLM's contract and is more erratic.

The real engine runs in tests/engines.
"""

import copy
import gc
import json
import random
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.far_tensor import Far
from nobody_sampler import (
    JsonSchema,
    Regex,
    SamplerConfig,
    SamplerError,
    Token,
    ToolCalls,
    Vocabulary,
    build_sampler,
)
from nobody_sampler.runtimes.vllm import request_fields, sequences
from nobody_sampler.runtimes.vllm.admission import SERVING_LIMITS, Served, admit, fitted, mark_of
from nobody_sampler.runtimes.vllm.sequences import UNTOUCHED, Row, Sequences
from nobody_sampler.runtimes.vocabularies import served_vocabulary
from tests.runtimes.models import PERSON

VOCABULARY = Vocabulary(
    [*(bytes([byte]) for byte in range(256)), b"<end>", b"<call>"], [256], special_ids=[257]
)
END, CALL, MARK, CONTEXT, PROMPT = 256, 257, 0xFF, 200, [*b"Hello"]
STORY = Regex(r"[a-e ]{3,}\.", after="!")


def params_for(config, **fields):
    """What matters here of vLLM's `SamplingParams`."""
    text = config if isinstance(config, str | dict) else config.to_json()
    defaults = {"n": 1, "seed": None, "max_tokens": 60, "min_tokens": 0, "stop": [], "stop_token_ids": []}
    defaults |= {"ignore_eos": False, "repetition_penalty": 1.0, "skip_special_tokens": True}
    return SimpleNamespace(**defaults | {"extra_args": {"nobody_sampler": text}} | fields)


def admitted(config, **fields):
    params = params_for(config, **fields)
    admit(params, SERVING_LIMITS, Served(VOCABULARY, CONTEXT - len(PROMPT), 1.05))
    return params


def model(tokens):
    logits = np.random.default_rng([len(tokens), *tokens[-3:]]).normal(0, 2, 260).astype(np.float32)
    logits[[MARK, END]] = -50, len(tokens) / 10
    return logits


def alone(config, room=60, **start):
    """The tokens of the plain loop, with the last token that vLLM should give."""
    room -= config.constraint is not None
    chain, tokens = config.replace(max_tokens=min(config.max_tokens or room, room)).compile(VOCABULARY), []
    chain.reset(PROMPT, **start)
    while chain.finish_reason is None:
        tokens.append(chain.sample(model(PROMPT + tokens)))
    return [*tokens[:-1], MARK] if chain.finish_reason == "closed" else tokens


class Engine:
    """Slots that are reused, preemption, discarded steps, drafts, and a step past the end."""

    def __init__(self, all_params, seed=0, preempting=0.0, slots=3):
        self.sequences = Sequences(VOCABULARY, CONTEXT, SERVING_LIMITS)
        self.requests = [SimpleNamespace(params=each, tokens=[], is_over=False) for each in all_params]
        self.waiting, self.running, self.free = self.requests.copy(), {}, list(range(slots))
        self.rng, self.preempting, self.tokens_read, self.model = random.Random(seed), preempting, 0, model

    def history(self, slot, length):
        self.tokens_read += length
        return (PROMPT + self.running[slot].tokens)[:length]

    def drafts(self, request):
        """Often right, by the request's own past or by luck."""
        future = getattr(request.params, "future", [])[len(request.tokens) :][: self.rng.randrange(4)]
        return [token if self.rng.random() < 0.8 else self.rng.choice([-1, 97]) for token in future]

    def step(self):
        while self.waiting and self.free:
            slot = self.free.pop(self.rng.randrange(len(self.free)))
            self.running[slot] = self.waiting.pop(0)
            self.sequences.add(slot, copy.deepcopy(self.running[slot].params))
        rows, logits = [], []
        for slot in self.rng.sample(list(self.running), len(self.running)):
            request = self.running[slot]
            drafts = self.drafts(request)
            for count in range(len(drafts) + 1):
                tokens = PROMPT + request.tokens + drafts[:count]
                rows.append(Row(len(rows), slot, len(PROMPT), len(tokens) - len(PROMPT), tokens[-1]))
                logits.append(self.model([max(token, 0) for token in tokens]))
        ours = [row for row in rows if row.slot in self.sequences.slots]
        picks = self.sequences.pick(torch.from_numpy(np.stack(logits)).as_subclass(Far), ours, self.history)
        for slot, request in list(self.running.items()):
            is_preempted, was_over = self.rng.random() < self.preempting, request.is_over
            own = [row for row in rows if row.slot == slot]
            if not was_over and not (is_preempted and self.rng.random() < 0.5):
                self.commit(request, own, picks)
            if was_over or is_preempted:
                self.free.append(slot)
                self.waiting += [] if self.running.pop(slot).is_over else [request]

    def commit(self, request, rows, picks):
        for offset, row in enumerate(rows):
            if request.is_over or (offset and row.last != request.tokens[-1]):
                break
            request.tokens.append(token := picks[row.at])
            ends = (END, UNTOUCHED, *request.params.stop_token_ids)
            request.is_over = token in ends or len(request.tokens) == request.params.max_tokens

    def run(self):
        while self.waiting or self.running:
            self.step()
        return [request.tokens for request in self.requests]


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_scheduler_does_each_request_gets_its_own_tokens(seed):
    terminals = [
        build_sampler().mirostat_v2(3),
        build_sampler().dry().penalties(1.3).top_k(9).adaptive_p(0.3),
    ]
    configs = [
        config.replace(constraint=constraint, max_tokens=budget, seed=seed)
        for config in terminals
        for constraint, budget in [
            (None, 25),
            (None, None),
            (JsonSchema(PERSON), 30),
            (STORY, None),
            (Regex("a+"), 50),
        ]
    ]
    expected = list(map(alone, configs))
    all_params = [admitted(config, future=tokens) for config, tokens in zip(configs, expected, strict=True)]
    assert Engine(all_params, seed, preempting=0.15).run() == expected
    assert {MARK, END} <= {tokens[-1] for tokens in expected}


def test_a_step_reads_no_history_and_a_finished_request_keeps_no_tables():
    engine = Engine([admitted(build_sampler().dry().ignore_eos().dist(), max_tokens=150)])
    engine.step()
    table = weakref.ref(engine.sequences.slots[next(iter(engine.running))].line.setup.history.runners[0])
    assert len(engine.run()[0]) == 150
    gc.collect()
    assert (engine.tokens_read, table()) == (len(PROMPT), None)


def test_aborted_requests_leave_a_bounded_trace(monkeypatch):
    monkeypatch.setattr(sequences, "_MOST_UNFINISHED", 4)
    engine = Engine([admitted("chat") for _ in range(30)], slots=2)
    while engine.waiting:
        engine.step()
        engine.free, engine.running = [0, 1], {}
    assert len(engine.sequences._unfinished) == 4
    assert len(engine.sequences._slot_of) == len(engine.sequences.slots) == 2


def test_a_request_whose_record_is_lost_stays_valid_and_counts_as_changed():
    config = build_sampler().constrain_with_regex("[ab]{6}").greedy()
    engine = Engine([admitted(config)])
    engine.requests[0].tokens = alone(config)[:3]
    assert alone(config)[-1] == END
    assert engine.run() == [[*alone(config)[:-1], MARK]]


def test_an_error_ends_one_request_as_changed(caplog):
    good, unchecked = SamplerConfig.load("chat"), params_for("{", stop_token_ids=[MARK])
    plain = params_for("", extra_args=None)
    assert Engine([unchecked, admitted(good), plain]).run() == [[MARK], alone(good), [UNTOUCHED]]
    engine = Engine([admitted(good)])
    engine.model = lambda tokens: model(tokens) * (np.nan if len(tokens) == len(PROMPT) + 2 else 1)
    assert engine.run() == [[*alone(good)[:2], MARK]]
    assert "is nan" in caplog.text


def test_a_request_that_holds_up_the_others_is_cut_off(monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(sequences, "thread_time", lambda: now[0])

    def slow(self, *arguments, **options):
        now[0] += 1.0 if len(self.setup.parts) == 2 else 0.04
        return sample(self, *arguments, **options)

    sample = sequences.Line.pick
    monkeypatch.setattr(sequences.Line, "pick", slow)
    endless = build_sampler().ignore_eos()
    heavy, light = Engine(
        [admitted(each, max_tokens=190) for each in (endless.dist(), endless.top_k(9).dist())]
    ).run()
    assert (len(heavy), heavy[-1], len(light)) == (6, MARK, 190)
    assert "holds up the other requests" in caplog.text


def test_seeds():
    config = build_sampler().ignore_eos().max_tokens(9).dist()
    for fields, seed in ({}, 1234), ({"seed": 7}, 7), ({"seed": -5}, 2**64 - 5):
        parent = admitted(config, n=3, **fields)
        admit(parent, SERVING_LIMITS, None)  # as for the next prompt of one call
        choices = [SimpleNamespace(**vars(parent) | {"seed": parent.seed + index}) for index in range(3)]
        assert Engine(choices).run() == [alone(config, seed=seed, stream=index) for index in range(3)]
    fresh = [admitted(config.replace(seed=None)) for _ in range(2)]
    first, second = Engine(fresh).run()
    assert first != second
    assert Engine(fresh, seed=1, preempting=0.3).run() == [first, second]


def test_a_loop_that_is_cut_counts_as_changed():
    config = build_sampler().logit_bias({97: 99}).stop_loops(min_length=4).greedy()
    assert Engine([admitted(config)]).run() == [[*alone(config), MARK]]


def test_admission_prepares_the_output():
    params = admitted(
        build_sampler().max_tokens(9).dist().replace(stop_strings=["x"]), stop=["y"], repetition_penalty=1.05
    )
    assert (params.max_tokens, params.stop, params.repetition_penalty) == (9, ["y", "x"], 1)
    assert (params.stop_token_ids, params.skip_special_tokens) == ([MARK], True)
    params = admitted(build_sampler().constrain(Token("<call>") + "a").dist(), repetition_penalty=1.2)
    assert (params.skip_special_tokens, params.repetition_penalty) == (False, 1.2)
    assert Engine([params]).run() == [[CALL, 97, END]]


@pytest.mark.parametrize(
    ("preset", "fields", "message"),
    [
        ("presets/chat.yaml", {}, "extends"),
        ('{"constraint": {"file": "grammars/json.lark"}}', {}, "file"),
        ({"steps": []}, {}, "a string of JSON"),
        (json.dumps({"steps": ["dry"] * 33}), {}, "at most 32 steps"),
        (json.dumps({"steps": [{"no_repeat_ngram": 50_000}]}), {}, "at most 256"),
        (json.dumps({"description": "x" * 2**20}), {}, "max_source_bytes"),
        ('{"constraint": {"regex": "a{195}"}}', {"max_tokens": None}, "at least 195. The request's"),
        ("json", {"max_tokens": 1}, "only for the end token"),
        ("json", {"stop_token_ids": [ord("}")]}, "Token 125 is text"),
        ("json", {"thinking_token_budget": 0}, "max_reasoning_tokens"),
        ("json", {"bad_words": ["a"]}, "could break"),
        ("json", {"allowed_token_ids": [1]}, "could break"),
        ("chat", {"ignore_eos": True}, "the step ignore_eos"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(preset, fields, message):
    with pytest.raises(SamplerError, match=message):
        admitted(preset, **fields)


def test_a_tool_formats_own_end_token_ends_the_text():
    vocabulary = Vocabulary([*VOCABULARY.tokens, b"<|call|>"], [END], special_ids=[CALL, 258])
    config = SamplerConfig(constraint=ToolCalls([{"name": "f"}], "harmony"))
    assert fitted(config, params_for(config, stop_token_ids=[CALL]), vocabulary, 99).stop_token_ids == (
        CALL,
        258,
    )


def test_the_mark_is_a_token_that_no_text_needs(smollm2_vocabulary, llama3_vocabulary):
    assert llama3_vocabulary.tokens[mark_of(SamplerConfig(), llama3_vocabulary)] == b"\xff"
    assert smollm2_vocabulary.tokens[mark_of(SamplerConfig(), smollm2_vocabulary)] == b"<|im_start|>"
    naming = SamplerConfig(constraint=Token("<|im_start|>"))
    assert mark_of(naming, smollm2_vocabulary) in smollm2_vocabulary.special_ids - {0, 1, 2}
    with pytest.raises(SamplerError, match="no spare token"):
        mark_of(SamplerConfig(), Vocabulary([b"a", b"<end>"], [1]))


def test_a_served_reply_keeps_its_leading_space():
    from transformers import AutoTokenizer

    from tests.vocabulary.test_loaders import T5

    tokenizer = AutoTokenizer.from_pretrained(T5)
    vocabulary = served_vocabulary(tokenizer, [5, 10**6])
    assert Vocabulary.from_tokenizer(tokenizer).strips_leading_space
    assert vocabulary.decode(tokenizer.encode("Hi", add_special_tokens=False)) == b" Hi"
    assert vocabulary.eos_ids == (1, 5)


def test_a_client_needs_no_engine():
    config = build_sampler().constrain_with_regex("a+").max_tokens(9).dist()
    fields = request_fields(config)
    assert SamplerConfig.from_json(fields["extra_body"]["vllm_xargs"]["nobody_sampler"]) == config
    assert (fields["max_tokens"], list(request_fields("chat"))) == (10, ["extra_body"])
    script = "from nobody_sampler.runtimes.vllm import *; import nobody_sampler.runtimes.sglang, sys"
    script += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {"vllm", "sglang", "torch"}.isdisjoint(loaded.split())
