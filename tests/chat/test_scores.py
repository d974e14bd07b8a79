"""`logprobs` and `classify` against a plain forward pass, and `partials`."""

import json
import math
from itertools import pairwise

import pytest
import torch

from nobody_sampler import Chat, ContextFullError, JsonSchema, build_sampler
from nobody_sampler.errors import ConfigError
from tests.chat.helpers import Script, chat_with, templated, user
from tests.chat.test_caches import tiny
from tests.runtimes.models import PERSON, every_gguf_logit, load_gguf, smollm2, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model

SCHEMA = (
    build_sampler()
    .penalties(1.3)
    .temperature(2)
    .constrain_with_json_schema(PERSON)
    .max_tokens(30)
    .may_shorten()
    .dist()
)


@pytest.fixture(params=["llama", "mamba", pytest.param("gguf", marks=pytest.mark.runtimes)])
def runtime(request, tmp_path):
    """A chat, its prompt for "Hi", its tokenizer, a plain pass's log-probabilities, and their precision."""
    if request.param == "gguf":
        path = write_random_model(tmp_path / "m.gguf")
        llm, logits = load_gguf(path), every_gguf_logit(path)
        return (
            Chat.from_llama(llm, SCHEMA),
            llm.tokenize(b"[user]Hi</s>[assistant]", special=True),
            lambda text: llm.tokenize(text.encode(), add_bos=False),
            lambda tokens: torch.tensor(logits(tokens)).log_softmax(-1),
            0.02,  # llama.cpp keeps keys and values in float16
        )
    model = tiny(request.param, vocab_size=49152 + 64)
    model.generation_config.suppress_tokens = list(range(1000, 20_000))
    plain = torch.no_grad()(
        lambda tokens: model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)
    )
    return chat_with(model, SCHEMA), templated([user("Hi")]), tokenizer().encode, plain, 1e-4


def test_logprobs_are_those_of_a_plain_pass(runtime):
    chat, prompt, _, plain, precision = runtime
    reply = chat.ask("Hi", logprobs=3)
    text = reply.completed()
    assert [entry.id for entry in reply.logprobs] == reply.token_ids
    assert b"".join(entry.bytes for entry in reply.logprobs[:-1]).decode().strip() == text.strip()
    for entry, row in zip(reply.logprobs, plain(prompt + reply.token_ids)[len(prompt) - 1 : -1], strict=True):
        assert entry.logprob == pytest.approx(row[entry.id].item(), abs=precision)
        found = [each.logprob for each in entry.alternatives]
        assert found == pytest.approx(row.topk(3).values.tolist(), abs=precision)
        assert found == pytest.approx([row[each.id].item() for each in entry.alternatives], abs=precision)


def test_classify_is_that_of_a_plain_pass(runtime):
    chat, prompt, encode, plain, precision = runtime
    labels = ["no", "no idea at all", "no idea", "yes", "é🦙"]
    scores = []
    for label in labels:
        whole = [*prompt, *encode(label), 2]
        rows = plain(whole)
        scores.append(sum(rows[at - 1, whole[at]].item() for at in range(len(prompt), len(whole))))
    found = chat.classify("Hi", labels)
    assert list(found) == labels
    assert sum(found.values()) == pytest.approx(1)
    wanted = torch.tensor(scores, dtype=torch.float64).log_softmax(0).tolist()
    assert list(map(math.log, found.values())) == pytest.approx(wanted, abs=5 * precision)
    assert chat.history == []


def test_asking_for_logprobs_or_classifying_meanwhile_changes_no_token():
    model = tiny_llama()
    plain, chat = chat_with(model, SCHEMA).ask("Hi"), chat_with(model, SCHEMA)
    scored = chat.ask("Hi", logprobs=0)
    for _ in scored:
        chat.classify("Well?", ["yes", "no"])
    assert (scored.text, plain.logprobs) == (plain.completed(), None)
    assert {entry.alternatives for entry in scored.logprobs} == {()}


def test_a_real_model_classifies_after_examples():
    chat = Chat.from_transformers(smollm2(), tokenizer())
    chat.history = [
        {"role": "system", "content": "Say whether each review is positive or negative."},
        *(user("A waste of money."), {"role": "assistant", "content": "negative"}),
        *(user("Wonderful in every way."), {"role": "assistant", "content": "positive"}),
    ]
    assert chat.classify("I loved it.", ["positive", "negative"])["positive"] > 0.5
    assert chat.classify("Terrible, I hated it.", ["positive", "negative"])["negative"] > 0.5


def test_bad_labels():
    chat = chat_with(tiny_llama())
    for labels in ("yes", [], ["yes", ""], ["yes", "yes"], ["yes", 1], None, ["\udcff"]):
        with pytest.raises(ConfigError, match="labels"):
            chat.classify("Hi", labels)
    with pytest.raises(ContextFullError):
        chat.classify("Hi", ["word " * 600])


def scripted(text, constraint):
    """A reply that is this text, a character or so at a time."""
    tokens = [token for character in text for token in tokenizer().encode(character)] + [2]
    config = build_sampler().step(Script(tokens)).constrain(constraint).greedy()
    return chat_with(tiny_llama(), config).ask("Hi")


def is_start_of(part, whole):
    if isinstance(whole, dict):
        return list(part) == list(whole)[: len(part)] and is_start_of(
            list(part.values()), list(whole.values())
        )
    if isinstance(whole, list):
        return not part or (
            part[:-1] == whole[: len(part) - 1] and is_start_of(part[-1], whole[len(part) - 1])
        )
    return whole.startswith(part) if isinstance(whole, str) else repr(part) == repr(whole)


@pytest.mark.parametrize(
    "text",
    [
        r'{"a": "12 \"3\\", "total": 296, "b": [true, null, -1.5e3, {"é": "🦙\n"}, []], "c": 10}',
        '"text 12"',
        "296",
        "null",
        "[]",
    ],
)
@pytest.mark.parametrize("reasoning", ["", 'Say {"a": 1}.</think>\n'])
def test_partials_only_grow_and_never_show_part_of_a_number(text, reasoning):
    reply = scripted(reasoning + text, JsonSchema(True, after="</think>" if reasoning else None))
    partials = list(reply.partials())
    assert reply.text == reasoning + text
    assert partials[-1] == json.loads(text)
    assert all(is_start_of(part, later) and part != later for part, later in pairwise(partials))


def test_partials_stream_and_a_stopped_reply_has_no_last_number():
    reply = scripted('{"name": "Al", "age": 34}', JsonSchema(PERSON))
    partials = reply.partials()
    assert [next(partials) for _ in range(4)] == [{}, {"name": ""}, {"name": "A"}, {"name": "Al"}]
    while reply._run.now.text != b"3":
        reply.advance()
    reply.stop()
    assert list(partials) == []
    with pytest.raises(ConfigError, match="not under a JSON schema"):
        chat_with(tiny_llama()).ask("Hi").partials()
