"""The completion wrappers and Chat on the real llama.cpp, with a tiny model that the tests write."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import jsonschema
import pytest

from nobody_sampler import Chat, ContextFullError, SamplerConfig, Vocabulary, build_sampler
from nobody_sampler.errors import BudgetWarning, ConfigError
from nobody_sampler.runtimes.llama_cache import LlamaCache
from nobody_sampler.runtimes.llama_cpp import create_chat_completion, create_completion
from tests.chat.helpers import Script, record_evaluations
from tests.runtimes.models import PERSON, every_gguf_logit, load_gguf, plain_loop
from tests.vocabulary.gguf_files import write_random_model

pytestmark = pytest.mark.runtimes

SCHEMA = build_sampler().constrain_with_json_schema(PERSON).max_tokens(30).may_shorten().dist()
MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("gguf") / "random.gguf")


@pytest.fixture
def llm(path):
    return load_gguf(path)


def uncached_logits(path):
    logits = every_gguf_logit(path)
    return lambda tokens: logits(tokens)[-1]


def completion(config, llm, *, stream=False):
    result = create_completion(config, llm, "Hi", stream=stream)
    choices = [chunk["choices"][0] for chunk in (result if stream else [result])]
    return "".join(choice["text"] for choice in choices), choices[-1]["finish_reason"]


@pytest.mark.parametrize("stream", [False, True])
def test_our_chain_alone_picks(path, llm, stream):
    read = Vocabulary.from_gguf(path)
    vocabulary = Vocabulary(read.tokens, read.eos_ids, special_ids=read.special_ids)
    for config in (
        SCHEMA,
        build_sampler().dry().constrain_with_regex("[a-zé ]{9,}").max_tokens(20).mirostat_v2(),
    ):
        wanted = plain_loop(config, vocabulary, llm.tokenize(b"Hi"), uncached_logits(path))
        assert completion(config, llm, stream=stream) == wanted


@pytest.mark.parametrize("stream", [False, True])
def test_chat_completion(llm, stream):
    result = create_chat_completion(SCHEMA, llm, MESSAGES, stream=stream)
    parts = (
        [chunk["choices"][0]["delta"] for chunk in result] if stream else [result["choices"][0]["message"]]
    )
    jsonschema.validate(json.loads("".join(part.get("content", "") for part in parts)), PERSON)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_is_raised_and_nothing_unconstrained_comes_out(llm, stream, error):
    class Faulty:
        name, priority = "faulty", 2

        def process(self, context):
            if context.step == 3:
                raise error("broken")

    config, text = build_sampler().step(Faulty()).constrain_with_regex("[0-9]{9}").build(), ""
    with pytest.raises(error, match="broken"):
        for chunk in create_completion(config, llm, "Hi", stream=stream):
            text += chunk["choices"][0]["text"]
            assert chunk["choices"][0]["finish_reason"] is None
    assert re.fullmatch("[0-9]{0,3}", text)
    assert llm.generate.__func__ is type(llm).generate


@pytest.mark.parametrize("name", ["logit_bias", "temperature", "grammar", "response_format", "max_tokens"])
def test_arguments_that_would_bypass_the_config_are_refused(llm, name):
    with pytest.raises(ConfigError, match=name):
        create_completion(SCHEMA, llm, "Hi", **{name: {}})


def test_a_draft_model_is_refused(path):
    from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

    with pytest.raises(ConfigError, match="draft"):
        create_completion(SCHEMA, load_gguf(path, draft_model=LlamaPromptLookupDecoding()), "Hi")


@pytest.mark.parametrize("stream", [False, True])
def test_a_token_over_32_bytes_is_not_lost(llm, stream):
    config = build_sampler().constrain_with_regex("x{80}").max_tokens(2).build()
    assert completion(config, llm, stream=stream)[0] == "x" * 80


def test_max_tokens_holds_inside_a_character(llm):
    config = build_sampler().logit_bias({3 + 0xF0: 100}).max_tokens(5).greedy()
    result = create_completion(config, llm, "Hi")
    assert (result["usage"]["completion_tokens"], result["choices"][0]["finish_reason"]) == (5, "length")


def test_stops(llm):
    always_ab = build_sampler().logit_bias({265: 100}).max_tokens(9)
    assert completion(always_ab.stop(strings=["ba"]).greedy(), llm) == ("a", "stop")
    assert completion(always_ab.stop(token_ids=[265]).greedy(), llm) == ("", "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_may_spell_a_special_token(llm, stream):
    script = Script([265, 1, 262, 263])  # ab <s> yes no
    config = build_sampler().step(script).max_tokens(4).stop(strings=["b<s>yes"]).greedy()
    assert completion(config, llm, stream=stream) == ("a", "stop")


def test_a_chat_formats_stop_string_ends_free_text_and_never_a_constrained_one(path):
    llm = load_gguf(path, chat_format="pygmalion")  # it stops at a line break
    config = build_sampler().constrain_with_regex("a\nb").build()
    assert create_chat_completion(config, llm, MESSAGES)["choices"][0]["message"]["content"] == "a\nb"
    breaks = build_sampler().logit_bias({3 + ord("\n"): 100}).max_tokens(5).greedy()
    (choice,) = create_chat_completion(breaks, llm, MESSAGES)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")


def test_echo(llm):
    config = build_sampler().constrain_with_regex("12").build()
    assert create_completion(config, llm, "Hi", echo=True)["choices"][0]["text"] == "Hi12"


def test_the_context_is_a_budget(llm):
    endless = (
        build_sampler().logit_bias({3 + ord("7"): 100}).constrain_with_regex("[0-9]+x").may_shorten().build()
    )
    text, reason = completion(endless, llm)
    assert (re.fullmatch("7{200,}x", text) is not None, reason) == (True, "closed")


def test_a_context_that_is_too_small_is_loud(llm):
    with pytest.warns(BudgetWarning) as caught:
        assert (
            completion(build_sampler().constrain_with_regex("[0-9]{300}").may_shorten().build(), llm)[1]
            == "length"
        )
    assert {warning.filename for warning in caught} == {__file__}


def test_open_streams_and_other_users_of_one_llama_do_not_disturb_each_other(llm):
    letters = build_sampler().constrain_with_regex("[a-z]{40}").max_tokens(40).dist()
    calls = [
        lambda: create_completion(SCHEMA, llm, "A rather longer prompt than the others", stream=True),
        lambda: create_completion(letters, llm, "Hi", stream=True),
        lambda: create_chat_completion(SCHEMA, llm, MESSAGES, stream=True),
    ]
    alone = [[chunk["choices"] for chunk in call()] for call in calls]
    others = [
        llm.reset,
        lambda: llm("x", max_tokens=2),
        lambda: Chat.from_llama(llm, SCHEMA).ask("?").completed(),
    ]
    together = []
    for turn, chunks in enumerate(zip_longest(*(call() for call in calls))):
        together.append(chunks)
        others[turn % 3]()
    assert [
        [chunk["choices"] for chunk in stream if chunk] for stream in zip(*together, strict=True)
    ] == alone
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda call: [chunk["choices"] for chunk in call()], calls)) == alone


def test_any_sequence_may_follow_any_other_and_only_its_new_tokens_are_run(path, llm, monkeypatch):
    rng, cache, oracle = random.Random(0), LlamaCache(llm), uncached_logits(path)
    tokens, run, evaluate = [1], [], llm.eval
    monkeypatch.setattr(llm, "eval", lambda new: run.extend(new) or evaluate(new))
    for _ in range(60):
        if rng.random() < 0.3:  # the model's owner uses it in between
            llm.reset()
            llm.eval([*tokens[: rng.randrange(len(tokens))], 9])
        tokens[rng.randint(1, len(tokens)) :] = rng.choices([7, 8, 9], k=rng.randrange(6))
        held = llm.input_ids[: llm.n_tokens].tolist()
        kept = max(size for size in range(len(tokens)) if tokens[:size] == held[:size])
        run.clear()
        assert cache.logits(tokens, 1)[0] == pytest.approx(oracle(tokens), abs=0.05)
        assert run == tokens[kept:]


@pytest.mark.parametrize("stream", [False, True])
def test_the_text_is_not_spelled_again_after_each_token(llm, stream, monkeypatch):
    spelled, detokenize, seen = [], llm.tokenizer_.detokenize, set()

    class Reader:
        name, priority = "reader", 2

        def process(self, context):
            seen.add(llm.detokenize([3 + ord("a")]))

    monkeypatch.setattr(
        llm.tokenizer_,
        "detokenize",
        lambda tokens, **options: spelled.extend(tokens) or detokenize(tokens, **options),
    )
    config = build_sampler().constrain_with_regex("[0-9]{50}").processors(Reader()).dist()
    assert re.fullmatch("[0-9]{50}", completion(config, llm, stream=stream)[0])
    assert seen == {b"a"}
    assert len(spelled) < 100


def test_a_handler_that_does_not_generate_is_refused(path):
    reply = {"choices": [{"message": {"content": "free"}, "finish_reason": "stop"}]}
    with pytest.raises(ConfigError, match="not applied"):
        create_chat_completion(SCHEMA, load_gguf(path, chat_handler=lambda **_: reply), MESSAGES)


def test_the_files_suppressed_tokens_are_never_picked(tmp_path):
    keys = {"add_array": ("tokenizer.ggml.suppress_tokens", [265])}
    llm = load_gguf(write_random_model(tmp_path / "m.gguf", keys=keys))
    config = build_sampler().logit_bias({265: 200, 262: 100}).max_tokens(2).greedy()
    assert completion(config, llm)[0] == Chat.from_llama(llm, config).ask("Hi").completed() == "yesyes"


def test_chat_is_the_plain_loop_and_reuses_the_cache(path, llm):
    evaluated = record_evaluations(llm)
    chat, vocabulary = Chat.from_llama(llm, SCHEMA), Vocabulary.from_gguf(path)
    template = "<s>[user]{}</s>[assistant]"
    question = "a long first question " * 3
    prompt = llm.tokenize(template.format(question).encode(), add_bos=False, special=True)
    first = chat.ask(question)
    assert (first.completed(), first.finish_reason) == plain_loop(
        SCHEMA, vocabulary, prompt, uncached_logits(path)
    )

    evaluated.clear()
    second = chat.ask("More").completed()
    whole = template.format(question) + first.text + "</s>[user]More</s>[assistant]"
    longer = llm.tokenize(whole.encode(), add_bos=False, special=True)
    assert second == plain_loop(SCHEMA, vocabulary, longer, uncached_logits(path))[0]
    assert evaluated[0] <= len(longer) - len(prompt)


def test_chat_fills_the_context_and_says_so(path):
    chat = Chat.from_path(path, build_sampler().ignore_eos().build(), context_size=64, n_threads=1)
    reply = chat.ask("Hi")
    reply.completed()
    assert (reply.finish_reason, reply.context_full) == ("length", True)
    with pytest.raises(ContextFullError):
        chat.ask("More")


def test_chat_uses_the_files_own_settings_or_else_the_default(path, tmp_path):
    tuned = write_random_model(tmp_path / "tuned.gguf", template=None, sampling={"top_k": 7, "temp": 0.6})
    chat = Chat.from_path(tuned, n_threads=1)
    assert chat.sampler_config == build_sampler().top_k(7).top_p(0.95).min_p(0.05).temperature(0.6).dist()
    chat.set_sampler_config(SCHEMA)
    jsonschema.validate(chat.ask("No template").parsed(strict=False), PERSON)
    assert Chat.from_path(path).sampler_config == SamplerConfig.load("default")


def test_a_file_that_is_no_model(tmp_path):
    (tmp_path / "text.gguf").write_text("not a model, only some text")
    for name in ("text.gguf", "missing.gguf"):
        with pytest.raises(ConfigError, match=name):
            Chat.from_path(tmp_path / name)
