"""Drafts in a chat: the tokens of a chat without them, in fewer passes."""

import copy

import numpy as np
import pytest

from nobody_sampler import Chat, ConfigError, build_sampler
from nobody_sampler.chat import passes
from nobody_sampler.chat.transformers_cache import TransformersCache
from nobody_sampler.sampling.drafting import Guess
from tests.chat.helpers import chat_with, record_evaluations, record_inputs, templated, user
from tests.chat.test_caches import KINDS, PROMPT, tiny
from tests.runtimes.models import PERSON, load_gguf, smollm2, smollm2_gguf, tiny_llama, tokenizer
from tests.vocabulary.gguf_files import write_random_model

EXTRACTION = build_sampler().constrain_with_json_schema(PERSON).max_tokens(40).may_shorten().greedy()
TEXTS = ["Extract as JSON: Mara Olsen is 34 years old.", "Extract as JSON: Tomas Vega turned 52 today."]
REPEATING = (
    build_sampler().constrain_with_regex("( one two three four)+").penalties(1.1).max_tokens(24).may_shorten()
)


def replies(chat, prompts):
    for prompt in prompts:
        chat.reset_history()
        reply = chat.ask(prompt, logprobs=1)
        pieces = list(reply)
        yield reply.token_ids, pieces, reply.altered, [each.logprob for each in reply.logprobs]


def test_a_real_extraction_takes_about_half_the_passes():
    model, seen = smollm2(), []
    wanted = list(replies(chat_with(model, EXTRACTION, drafts=False), TEXTS))
    with model.register_forward_pre_hook(lambda *_: seen.append(None)):
        found = list(replies(chat_with(model, EXTRACTION, drafts=True), TEXTS))
    assert [each[:3] for each in found] == [each[:3] for each in wanted]
    assert len(seen) <= 0.55 * sum(len(tokens) for tokens, *_ in found)


@pytest.mark.runtimes
def test_a_real_extraction_on_llama_cpp_takes_about_half_the_passes(monkeypatch):
    import llama_cpp

    llm, seen = load_gguf(smollm2_gguf()), []
    wanted = [each[0] for each in replies(Chat.from_llama(llm, EXTRACTION, drafts=False), TEXTS)]
    for owner, name in ((llama_cpp, "llama_decode"), (llm._ctx, "decode")):
        run = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, run=run: (seen.append(None), run(*given))[1])
    assert [each[0] for each in replies(Chat.from_llama(llm, EXTRACTION, drafts=True), TEXTS)] == wanted
    assert 4 < len(seen) <= 0.55 * sum(map(len, wanted))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("builder", [REPEATING, EXTRACTION.to_builder().top_k(20)], ids=["regex", "json"])
def test_sampled_replies_are_the_same(builder, seed):
    model, config = tiny_llama(), builder.seed(seed).mirostat_v2(5, 0.1)
    wanted = list(replies(chat_with(model, config, drafts=False), TEXTS))
    seen = record_inputs(model)
    for found, plain in zip(replies(chat_with(model, config, drafts=True), TEXTS), wanted, strict=True):
        assert found == (*plain[:3], pytest.approx(plain[3], abs=1e-3))
    assert any(1 < len(tokens) <= 17 for tokens in seen)


@pytest.mark.parametrize("kind", KINDS)
def test_the_room_for_a_draft_never_has_the_prompt_run_again(kind):
    model = tiny(kind)
    cache, rooms = TransformersCache(model), []
    seen = record_inputs(model)
    for length in (3, 39):
        cache.logits(PROMPT[:length], 1)
        rooms.append(room := cache.draft_room(length + 1, 8))
        seen.clear()
        if room:
            cache.logits([*PROMPT[: length + 1], *[7] * room], room + 1)
            cache.logits([*PROMPT[: length + 1], 8], 1)
            assert list(map(len, seen)) == [room + 1, 1]
    expected = dict.fromkeys(("llama", "gpt2", "bloom", "mpt"), (8, 8)) | {"phi3": (8, 2)}
    expected |= dict.fromkeys(("mistral", "gemma2", "llama4_text"), (3, 0))
    assert tuple(rooms) == expected.get(kind, (0, 0))


@pytest.mark.runtimes
def test_a_recurrent_gguf_model_gets_no_drafts(tmp_path):
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", architecture="mamba"))
    evaluated = record_evaluations(llm)
    reply = Chat.from_llama(llm, REPEATING.build(), drafts=True).ask("Hi")
    reply.completed()
    assert evaluated[1:] == [1] * (len(reply.token_ids) - 1)


def test_a_draft_stays_inside_the_context():
    size = len(templated([user("Hi")])) + 12
    model = tiny("gpt2", vocab_size=49152, max_position_embeddings=size)
    assert chat_with(model, REPEATING, drafts=True).ask("Hi").completed().endswith("four")


class TimedModel:
    """Its passes move a clock of its own."""

    def __init__(self, seconds, is_precise=True):
        self.seconds, self.is_precise, self.now = seconds, is_precise, 0.0

    def draft_room(self, length, wanted):
        return wanted

    def logits(self, tokens, count):
        self.now += self.seconds(count)
        return np.zeros((count, 1))


@pytest.mark.parametrize(
    ("model", "right", "least", "most"),
    [
        (TimedModel(lambda count: 0.02), 1.0, 0.1, 0.13),  # a GPU
        (TimedModel(lambda count: 0.04 + 0.01 * count), 0.8, 0.4, 0.7),  # a CPU
        (TimedModel(lambda count: 0.04 + 0.01 * count), 0.0, 1.0, 1.02),  # guesses that are never right
        (TimedModel(lambda count: 0.05 * count), 0.8, 1.0, 1.02),  # nothing to gain
        (TimedModel(lambda count: 0.001), 1.0, 1.0, 1.0),  # too quick to be worth guessing for
        (TimedModel(lambda count: 0.02, is_precise=False), 1.0, 1.0, 1.0),
    ],
)
def test_by_default_guesses_are_run_only_while_they_pay(model, right, least, most, monkeypatch):
    monkeypatch.setattr(passes, "perf_counter", lambda: model.now)
    source, tokens = passes.Passes(model, None, 4096), [0]
    for is_wrong in np.random.default_rng(0).random(1000) >= right:
        source.next_logits(tokens, iter([Guess(0, right)] * 8))
        tokens = [*tokens, int(is_wrong)]
    assert least <= round(model.now / (1000 * model.seconds(1)), 6) <= most


@pytest.mark.parametrize(("chance", "size"), [(0.3, 1), (0.9, 11)])
def test_an_unsure_guess_is_not_run_for_the_sake_of_sure_ones_behind_it(chance, size, monkeypatch):
    sizes = []
    model = TimedModel(lambda count: sizes.append(count) or (0.06 if count == 1 else 0.095 + 0.004 * count))
    monkeypatch.setattr(passes, "perf_counter", lambda: model.now)
    source, tokens = passes.Passes(model, None, 4096), [0]
    for sure in range(12):
        source.next_logits(tokens := [*tokens, 1], iter([Guess(0, 1.0)] * sure))
    source.next_logits([*tokens, 1], iter([Guess(0, chance), *[Guess(0, 1.0)] * 9]))
    assert sizes[-1] == size


def test_the_rows_of_a_draft_outlast_a_look_aside():
    model, prompt = tiny("llama"), PROMPT[:9]
    source, plain = passes.Passes(TransformersCache(model), True, 4096), TransformersCache(model)
    wanted = [plain.logits(prompt + reply, 1)[0] for reply in ([1, 2, 3], [1, 2, 3, 4])]
    source.next_logits(prompt, iter([]))
    seen = record_inputs(model)
    source.next_logits([*prompt, 1], iter([Guess(2, 1.0), Guess(3, 1.0)]))
    source.next_logits([*prompt, 1, 7], iter([]))
    found = [source.next_logits(prompt + reply, iter([])) for reply in ([1, 2, 3], [1, 2, 3, 4])]
    assert seen == [[1, 2, 3], [7], [2, 3, 4]]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_look_aside_is_guessed_from_an_earlier_one():
    model, wanted = tiny_llama(), tokenizer().encode('{"kind": ["dog", "cat", "bird"]}')
    schema = {"type": "object", "properties": {"kind": {"enum": ["dog", "cat"]}}, "required": ["kind"]}
    config = build_sampler().constrain_with_json_schema(schema).max_tokens(20).may_shorten().greedy()
    start, found = len(templated([user("Hi")])), []

    def follow_script(_, args, options, output):
        for row, position in enumerate(options["position_ids"][0, -output.logits.shape[1] :].tolist()):
            output.logits[0, row, wanted[min(position + 1 - start, len(wanted) - 1)]] += 1000

    model.register_forward_hook(follow_script, with_kwargs=True)
    seen, own = record_inputs(model), copy.copy(tokenizer())  # on which no other test has taught the drafter
    for drafts in (False, True, True):
        seen.clear()
        chat = Chat.from_transformers(model, own, config, drafts=drafts)
        found += [each[:3] for each in replies(chat, ["Hi"])]
    assert found[0] == found[1] == found[2]
    assert any(tokenizer().decode(tokens).startswith(' ["dog", "cat') for tokens in seen)


def test_half_precision_is_not_precise():
    assert chat_with(tiny_llama())._model.is_precise
    assert not chat_with(tiny_llama().bfloat16())._model.is_precise


def test_drafts_are_on_or_off():
    with pytest.raises(ConfigError, match="drafts"):
        Chat.from_path("never/loaded", drafts=4)
