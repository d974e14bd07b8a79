"""A banned phrase is taken back to its start, and nothing that is taken back is ever shown."""

import re

import pytest

from nobody_sampler import Chat, build_sampler
from tests.chat.helpers import chat_with
from tests.runtimes.models import load_gguf, smollm2, smollm2_gguf, tiny_llama, tokenizer

QUESTION = "What is the capital of France?"
GREEDY = build_sampler().max_tokens(10)


def streamed(reply):
    """The text and the tokens, once it is checked that each only ever grew."""
    text, tokens = "", []
    for piece in reply:
        text += piece
        assert reply.token_ids[: len(tokens)] == tokens
        tokens = list(reply.token_ids)
    assert text == reply.text == tokenizer().decode(reply.token_ids, skip_special_tokens=True)
    assert [each.id for each in reply.logprobs] == reply.token_ids
    return text


@pytest.fixture(params=["transformers", pytest.param("gguf", marks=pytest.mark.runtimes)])
def real_chat(request):
    if request.param == "gguf":
        return Chat.from_llama(load_gguf(smollm2_gguf()), drafts=True)
    return chat_with(smollm2(), drafts=True)


def test_a_real_model_goes_back_to_where_the_phrase_began(real_chat):
    real_chat.set_sampler_config(GREEDY.greedy())
    assert real_chat.ask(QUESTION).completed() == "The capital of France is Paris."
    real_chat.reset_history()
    real_chat.set_sampler_config(GREEDY.ban_phrases(["capital of France is"]).greedy())
    text = streamed(real_chat.ask(QUESTION, logprobs=0))
    # Refusing only the last token would leave "The capital of France".
    assert text.startswith("The ") and not text.startswith("The capital")
    assert real_chat.history[-1]["content"] == text


@pytest.mark.parametrize("seed", range(3))
def test_beside_a_constraint_a_budget_and_drafts(seed):
    pattern, banned = r"( (red|old|cat|dog)){12,}\.", ["red cat", "old dog", "cat cat", "dog old", "old old"]
    config = (
        build_sampler()
        .constrain_with_regex(pattern)
        .ban_phrases(banned)
        .max_tokens(60)
        .may_shorten()
        .seed(seed)
        .dist()
    )
    model = tiny_llama()
    plain, drafted = (
        chat_with(model, config, drafts=drafts).ask("Hi", logprobs=0) for drafts in (False, True)
    )
    text = streamed(plain)
    assert streamed(drafted) == text and len(plain.token_ids) <= 61
    assert re.fullmatch(pattern, text) and not re.search("|".join(banned), text)
    assert plain._run._rewinds._taken_back


def test_a_stopped_reply_hides_the_phrase_that_it_stands_in():
    config = build_sampler().constrain_with_regex("a catalog").ban_phrases(["cat"]).greedy()
    for steps in range(1, 9):
        chat = chat_with(tiny_llama(), config)
        reply = chat.ask("Hi")
        for _ in range(steps):
            reply.advance()
        reply.stop()
        assert "a catalog".startswith(reply.text) and reply.text != "a cat"
