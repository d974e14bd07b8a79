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
from nobody_sampler.runtimes.calls import vllm_request
from nobody_sampler.runtimes.vllm import request_fields, sequences
from nobody_sampler.runtimes.vllm.admission import (
    SERVING_LIMITS,
    Served,
    admit,
    adopt,
    fitted,
    marks_of,
    preset_of,
)
from nobody_sampler.runtimes.vllm.sequences import UNTOUCHED, Row, Sequences
from nobody_sampler.runtimes.vocabularies import served_vocabulary
from tests.runtimes.models import PERSON

VOCABULARY = Vocabulary(
    [*(bytes([byte]) for byte in range(256)), b"<end>", b"<call>"], [256], special_ids=[257]
)
END, CALL, CONTEXT, PROMPT = 256, 257, 200, [*b"Hello"]
MARKS = ALLOWED, CUT_OFF, OVERRULED, FAILED, ALTERED = 0xFF, 0xFE, 0xFD, 0xFC, 0xFB
CHECKPOINT = {"repetition_penalty": 1.05, "presence_penalty": 1.5, "frequency_penalty": 0.5}
STORY = Regex(r"[a-e ]{3,}\.", after="!")


class Params(SimpleNamespace):
    def __post_init__(self):
        """vLLM checks this again where its engine decodes a request, and catches nothing there."""
        if len(self.stop) > 4 or len(self.stop_token_ids) > 128 or (self.stop and not self.detokenize):
            raise RuntimeError("Too many stops.")


def params_for(config, **fields):
    """What matters here of vLLM's `SamplingParams`."""
    text = config if isinstance(config, str | dict) else config.to_json()
    defaults = {"n": 1, "seed": None, "max_tokens": 60, "min_tokens": 0, "stop": [], "stop_token_ids": []}
    defaults |= {"ignore_eos": False, "repetition_penalty": 1.0, "skip_special_tokens": True}
    defaults |= {"presence_penalty": 0.0, "frequency_penalty": 0.0, "detokenize": True}
    return Params(**defaults | {"extra_args": {"nobody_sampler": text}} | fields)


def admitted(config, **fields):
    params = params_for(config, **fields)
    admit(params, SERVING_LIMITS, Served(VOCABULARY, CONTEXT - len(PROMPT), CHECKPOINT))
    return params


def model(tokens):
    logits = np.random.default_rng([len(tokens), *tokens[-3:]]).normal(0, 2, 260).astype(np.float32)
    logits[[*MARKS]], logits[END] = -50, len(tokens) / 10
    return logits


def alone(config, room=60, **start):
    """The tokens of the plain loop, with the last token that vLLM should give."""
    room -= bool(config.may_shorten)
    chain, tokens = config.replace(max_tokens=min(config.max_tokens or room, room)).compile(VOCABULARY), []
    chain.reset(PROMPT, **start)
    while chain.finish_reason is None:
        tokens.append(chain.sample(model(PROMPT + tokens)))
    if "/age" in chain.overruled:  # a random model seldom wants a number there
        return [*tokens[:-1], OVERRULED]
    return [*tokens[:-1], ALLOWED] if chain.finish_reason == "closed" else tokens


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
        config.replace(constraint=constraint, max_tokens=budget, seed=seed, may_shorten=bool(constraint))
        for config in terminals
        for constraint, budget in [
            (None, 25),
            (None, None),
            (JsonSchema(PERSON), 30),
            (STORY, None),
            (Regex("a+"), 50),
            (Regex("[a-z]{9,}!"), 10),
        ]
    ]
    expected = list(map(alone, configs))
    all_params = [admitted(config, future=tokens) for config, tokens in zip(configs, expected, strict=True)]
    assert Engine(all_params, seed, preempting=0.15).run() == expected
    assert {ALLOWED, END} <= {tokens[-1] for tokens in expected}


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
    assert engine.run() == [[*alone(config)[:-1], ALTERED]]


def test_an_error_ends_one_request_as_failed(caplog):
    good, unchecked = SamplerConfig.load("chat"), params_for("{", stop_token_ids=MARKS)
    plain = params_for("", extra_args=None)
    assert Engine([unchecked, admitted(good), plain]).run() == [[FAILED], alone(good), [UNTOUCHED]]
    engine = Engine([admitted(good)])
    engine.model = lambda tokens: model(tokens) * (np.nan if len(tokens) == len(PROMPT) + 2 else 1)
    assert engine.run() == [[*alone(good)[:2], FAILED]]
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
    assert (len(heavy), heavy[-1], len(light)) == (6, FAILED, 190)
    assert "holds up the other requests" in caplog.text


def test_seeds():
    config = build_sampler().ignore_eos().max_tokens(9).dist()
    for fields, seed in ({}, 1234), ({"seed": 7}, 7), ({"seed": -5}, 2**64 - 5):
        parent = admitted(config, n=3, **fields)
        admit(parent, SERVING_LIMITS, Served(VOCABULARY, 99))  # as for the next prompt of one call
        choices = [SimpleNamespace(**vars(parent) | {"seed": parent.seed + index}) for index in range(3)]
        assert Engine(choices).run() == [alone(config, seed=seed, stream=index) for index in range(3)]
    fresh = [admitted('{"steps": ["ignore_eos"], "max_tokens": 9}') for _ in range(2)]
    first, second = Engine(fresh).run()
    assert first != second
    assert Engine(fresh, seed=1, preempting=0.3).run() == [first, second]


def wanting(text, all_params):
    """Each request's tokens from a model that wants this text, and then the end."""

    def scripted(tokens):
        logits, done = np.zeros(260, np.float32), bytes(token % 256 for token in tokens[len(PROMPT) :])
        logits[[END, *b'"}']] = 9, 8, 7
        logits[[*text[len(done) :][:1]] if text.startswith(done) else []] = 20
        return logits

    engine = Engine(all_params)
    engine.model = scripted
    return engine.run()


def test_max_tokens_alone_changes_no_token():
    text, config = b'{"name":"Ada Lovelace","age":36}', SamplerConfig(constraint=JsonSchema(PERSON))
    for limit in range(1, len(text) + 3):
        (tokens,) = wanting(text, [admitted(config.to_builder().greedy(), max_tokens=limit)])
        assert tokens == [*text, END][:limit]  # vLLM says "length" unless the last is an end token
        (tokens,) = wanting(
            text, [admitted(config.to_builder().max_tokens(limit).greedy(), skip_special_tokens=False)]
        )
        assert tokens == ([*text, END] if limit >= len(text) else [*text[:limit], CUT_OFF])


def test_where_it_can_a_presets_limit_is_left_for_vllm_to_report():
    params = admitted(build_sampler().constrain_with_regex("a{9}").max_tokens(2).greedy())
    assert wanting(b"aaa", [params]) == [[*b"aa", CALL]] and params.max_tokens == 3


def test_each_cause_has_its_mark():
    record = build_sampler().constrain_with_json_schema(PERSON)
    young = {"type": "object", "properties": {"age": {"type": "integer", "maximum": 9}}}
    for config, text, mark in [
        (record.max_tokens(24).may_shorten(), b'{"name":"Ada Lovelace","age":36}', ALLOWED),
        (build_sampler().constrain_with_json_schema(young), b'{"age":36}', OVERRULED),
        (build_sampler().stop_loops(min_length=4), b"a" * 40, CUT_OFF),
    ]:
        assert wanting(text, [admitted(config.greedy())])[0][-1] == mark
    assert marks_of(SamplerConfig(), VOCABULARY).causes() == {
        CUT_OFF: None,
        OVERRULED: "overruled",
        FAILED: "failed",
        ALTERED: "altered",
    }


def test_admission_prepares_the_output():
    params = admitted(
        build_sampler().max_tokens(9).dist().replace(stop_strings=["x"]), stop=["y"], **CHECKPOINT
    )
    assert (params.max_tokens, params.stop) == (9, ["y", "x"])
    assert [getattr(params, name) for name in CHECKPOINT] == [1, 0, 0]
    assert (params.stop_token_ids, params.skip_special_tokens) == ([*MARKS], True)
    params = admitted(build_sampler().constrain(Token("<call>") + "a").dist(), repetition_penalty=1.2)
    assert (params.skip_special_tokens, params.repetition_penalty) == (False, 1.2)
    assert Engine([params]).run() == [[CALL, 97, END]]


def test_the_end_tokens_that_vllm_adds_later_count_towards_its_limit():
    vocabulary = Vocabulary(VOCABULARY.tokens, [END, CALL])
    with pytest.raises(SamplerError, match="Too many stops"):
        admit(params_for("chat", stop_token_ids=[*range(123)]), SERVING_LIMITS, Served(vocabulary, 99))


def constrained(config="", **constraint):
    cuts = {"temperature": 0.5, "top_k": 0, "top_p": 0.9, "min_p": 0.0}
    params = params_for(
        config, structured_outputs=SimpleNamespace(**constraint, _backend=None), **cuts, **CHECKPOINT
    )
    params.extra_args = params.extra_args if config else None
    return params


def test_a_plain_request_becomes_a_preset_and_keeps_its_penalties():
    params = constrained(json=PERSON, regex=None, disable_any_whitespace=False)
    adopt(params, SERVING_LIMITS, {"disable_any_whitespace": True}, "</think>")
    admit(params, SERVING_LIMITS, Served(VOCABULARY, 99, CHECKPOINT))
    schema = JsonSchema(PERSON, whitespace="compact", after="</think>")
    expected = build_sampler().constrain(schema).temperature(0.5).top_p(0.9).dist().replace(seed=None)
    assert preset_of(params, SERVING_LIMITS) == expected
    assert (params.structured_outputs, params.presence_penalty) == (None, 1.5)
    adopt(params := constrained("chat", regex="a"), SERVING_LIMITS, {}, None)
    assert preset_of(params, SERVING_LIMITS) == SamplerConfig.load("chat").replace(
        constraint=Regex("a"), seed=None
    )


@pytest.mark.parametrize("choice, is_demanded", [("auto", False), ("required", True), ("auto", True)])
def test_a_presets_tools_stand_in_for_vllms_tag_unless_that_asks_for_more(choice, is_demanded):
    call = {"type": "tag", "begin": "<tool_call>", "content": {"type": "any_text"}, "end": "</tool_call>"}
    tags = {
        "type": "triggered_tags",
        "triggers": ["<tool_call>"],
        "tags": [call],
        "at_least_one": is_demanded,
    }
    config = SamplerConfig(constraint=ToolCalls([{"name": "now"}], "hermes", choice=choice))
    params = constrained(config, structural_tag=json.dumps({"type": "structural_tag", "format": tags}))
    if is_demanded and choice == "auto":
        with pytest.raises(SamplerError, match="each hold a constraint"):
            adopt(params, SERVING_LIMITS, {}, None)
    else:
        adopt(params, SERVING_LIMITS, {}, None)
        assert (preset_of(params, SERVING_LIMITS), params.structured_outputs) == (config, None)


def test_a_request_that_is_not_on_the_stack_is_refused():
    with pytest.raises(SamplerError, match="version of vLLM"):
        vllm_request()


@pytest.mark.parametrize(
    ("preset", "fields", "message"),
    [
        ("presets/chat.yaml", {}, "extends"),
        ('{"constraint": {"file": "grammars/json.lark"}}', {}, "file"),
        ("", {"extra_args": {"nobody_sampler": 3}}, "not a preset"),
        (json.dumps({"stop_strings": [*"abcde"]}), {}, "VLLM_MAX_STOP_STRINGS"),
        ('{"stop_strings": ["e"]}', {"stop": [*"abcd"]}, "Too many stops"),
        ('{"stop_strings": ["e"]}', {"detokenize": False}, "Too many stops"),
        ("chat", {"stop_token_ids": [*range(128)]}, "Too many stops"),
        (json.dumps({"steps": ["dry"] * 33}), {}, "at most 32 steps"),
        (json.dumps({"steps": [{"no_repeat_ngram": 50_000}]}), {}, "at most 256"),
        (json.dumps({"description": "x" * 2**20}), {}, "max_source_bytes"),
        ('{"constraint": {"regex": "a{9}"}, "max_tokens": 5, "may_shorten": true}', {}, "at least 9"),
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


def test_the_marks_are_tokens_that_no_text_needs(smollm2_vocabulary, llama3_vocabulary):
    marks = marks_of(SamplerConfig(), llama3_vocabulary)
    assert [llama3_vocabulary.tokens[each] for each in marks] == [bytes([each]) for each in MARKS]
    marks = marks_of(SamplerConfig(constraint=Token("<empty_output>")), smollm2_vocabulary)
    assert len(set(marks)) == 5 and set(marks) < smollm2_vocabulary.special_ids - {0, 2, 16}
    one = marks_of(SamplerConfig(), Vocabulary([b"a", b"<end>", b"<pad>"], [1], special_ids=[2]))
    assert one.causes() == {2: "altered"}
    with pytest.raises(SamplerError, match="no spare token"):
        marks_of(SamplerConfig(), Vocabulary([b"a", b"<end>"], [1]))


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
